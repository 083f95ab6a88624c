"""A quick look for good candidates, made before the real search so that every part of it agrees."""

from collections.abc import Sequence

import numpy as np

from fasteeinfer.data import Data
from fasteeinfer.engine.bank import Bank
from fasteeinfer.engine.space import Settings
from fasteeinfer.inference.beliefs import Believed
from fasteeinfer.inference.method import Method
from fasteeinfer.inference.scorer import Scorer
from fasteeinfer.logspace import Floats
from fasteeinfer.progress import Tick, part_of, silent
from fasteeinfer.unknowns import Unknown

ALL_BELIEFS = 512, 1 << 16  # the most classes, and classes x hidden states, for every belief to be tried
KEPT_BELIEFS = 8
LISTED = 10**9  # candidates whose classes are worth listing
SCANNED = 5_000  # classes that are quicker to scan than to climb through
CLIMBS = 3


def climb(scorer: Scorer, tick: Tick = silent) -> tuple[Settings, Floats]:
    """Every candidate met while climbing the posterior one unknown at a time, and their log posteriors."""
    family, rng = scorer.bank.family, np.random.default_rng(0)
    unknowns = family.problem.unknowns
    moves = np.array(
        [(i, value) for i, unknown in enumerate(unknowns) for value in range(len(unknown.values))]
    )
    likeliest = np.array([np.argmax(unknown.prior) for unknown in unknowns], np.int32)
    seen: dict[bytes, float] = {}

    def heights(settings: Settings) -> Floats:
        fresh = np.array([row for row in settings if row.tobytes() not in seen], np.int32).reshape(
            -1, len(unknowns)
        )
        for first in range(0, len(fresh), scorer.batch_size):
            some = fresh[first : first + scorer.batch_size]
            found = scorer.score(some).log_likelihood + family.log_prior(some)
            seen.update(zip(map(np.ndarray.tobytes, some), found.tolist(), strict=True))
        return np.array([seen[row.tobytes()] for row in settings])

    for attempt in range(CLIMBS):
        drawn = np.array([rng.choice(len(unknown.prior), p=unknown.prior) for unknown in unknowns], np.int32)
        here, height = drawn if attempt else likeliest, -np.inf
        while True:
            tick(attempt / CLIMBS)
            around = np.tile(here, (len(moves), 1))
            around[np.arange(len(moves)), moves[:, 0]] = moves[:, 1]
            found = heights(around).round(6)  # so that every processor takes the same path
            if not found.max() > height + 1e-9:
                break
            here, height = around[found.argmax()], found.max()
    settings = np.frombuffer(b"".join(seen), np.int32).reshape(len(seen), -1)
    return settings, np.array(list(seen.values()))


def prior_draws(unknowns: Sequence[Unknown], count: int) -> Settings:
    """From each unknown's own prior, and the same every time."""
    rng = np.random.default_rng(0)
    return np.stack([rng.choice(len(u.prior), count, p=u.prior) for u in unknowns], 1).astype(np.int32)


def choose_beliefs(bank: Bank, data: Data | None, method: Method, tick: Tick = silent) -> Believed | None:
    """Every class if that is cheap. Otherwise those that a faithful expert's actions would point to most:
    they are the ones that a biased expert could mislead us into. With no data, None unless it is every class.
    """
    names = (data.experimenters if data else None) or [None]
    if not any("biased" in method.accounts(name) for name in set(names)):
        return None
    family, expert = bank.family, bank.problem.expert
    listed = family.problem.n_candidates <= LISTED
    size = family.space.size if listed else LISTED
    if size <= KEPT_BELIEFS or (size <= ALL_BELIEFS[0] and size * family.n_states <= ALL_BELIEFS[1]):
        return _classes(bank, np.arange(size), complete=True)
    if data is None:
        return None
    typical = 0.75 if expert.policy == "epsilon-greedy" else 10 / (expert.goals[0].reward_range or 1)
    scorer = Scorer(bank, data, Method("exact", confidence=typical if expert.confidence is None else None))
    if size <= SCANNED:
        starts, found = range(0, size, scorer.batch_size), []
        for index, first in enumerate(starts):
            classes = range(first, min(first + scorer.batch_size, size))
            found.append(scorer.score(classes, part_of(tick, index, len(starts))).log_likelihood)
        heights = np.concatenate(found) + family.space.log_mass(family.space.choices(np.arange(size)))
        return _classes(bank, _highest(heights)[:KEPT_BELIEFS], complete=False)
    settings, heights = climb(scorer, tick)
    settings = settings[_highest(heights)]
    settings = settings[family.log_prior(settings) > -np.inf]
    if listed:
        distinct = list(dict.fromkeys(family.space.classes_of(settings).tolist()))
        return _classes(bank, np.array(distinct[:KEPT_BELIEFS]), complete=False)
    return Believed(settings[:KEPT_BELIEFS], family.log_prior(settings[:KEPT_BELIEFS]), False, False)


def _highest(heights: Floats) -> np.ndarray:
    return np.argsort(-heights.round(6), kind="stable")  # rounded, so that every processor picks the same


def _classes(bank: Bank, classes: np.ndarray, complete: bool) -> Believed:
    space = bank.family.space
    choices = space.choices(classes)
    log_mass = space.log_mass(choices)
    return Believed(space.settings(choices)[log_mass > -np.inf], log_mass[log_mass > -np.inf], True, complete)
