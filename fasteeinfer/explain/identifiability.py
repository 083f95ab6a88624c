"""Before any data: what can never be told apart, and which unknowns an expert's actions can reveal."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fasteeinfer.core import Engine, Expert, Model, Settings, Unknown, by_row
from fasteeinfer.core.immutable import immutable
from fasteeinfer.utils import (
    AT_ONCE,
    FEW,
    ROUNDING,
    SEVERAL,
    Floats,
    Tick,
    counted,
    frame_text,
    generator,
    listed,
    printable,
    value_text,
)

MOST_CANDIDATES = 10**6  # candidates, and settings of one rule
MOST_WORK = 1 << 24  # solved models x hidden states
SAMPLES = 10, 200  # the least and most settings of the other unknowns
Policies = Callable[[Settings], Floats]


@immutable
class Identifiability:
    """
    Attributes:
        unknowns: for each, among `settings` of the other unknowns, in how many its value `changes_dynamics`
            and `changes_policy`, and the latter's `policy_share`. With no expert those two are NaN.
        twins: `unknowns` that act together, and a list of their `values` that all give the same dynamics.
        classes: the number of classes of identical dynamics; None if the problem is too large to count them.
        sampled: whether the settings were drawn from the prior, and not listed.
        candidates: how many there are.
    """

    unknowns: pd.DataFrame
    twins: pd.DataFrame
    classes: int | None
    sampled: bool
    candidates: int

    def __repr__(self) -> str:
        lines = ["There are too many candidates to count their classes of identical dynamics."]
        if self.classes:
            dynamics = counted(self.classes, "distinct dynamics", "distinct dynamics")
            lines = [f"{counted(self.candidates, 'candidate')} have {dynamics}."]
        if len(self.twins):
            lines.append("No data can tell these values apart:")
        for names, values in self.twins[:SEVERAL].to_numpy():
            spelt = [" ".join(map(value_text, option)) for option in values]
            lines.append(printable(f"  {', '.join(names)}: {listed(spelt, FEW, ' | ')}"))
        if len(self.twins) > SEVERAL:
            lines.append(f"  and {len(self.twins) - SEVERAL:,} more groups")
        table = self.unknowns
        shown = table[["unknown"]].copy()
        for changes in "dynamics", "policy":
            pairs = table[[f"changes_{changes}", "settings"]].dropna().to_numpy()
            if len(pairs):
                shown[f"to the {changes}"] = [f"{count:,} of {total:,}" for count, total in pairs]
        if len(table):
            how = ", in a sample from the prior" if self.sampled else ""
            lines += [
                f"\nHow often each unknown matters, over the settings of the others{how}:",
                frame_text(shown),
            ]
        return "\n".join(lines)


def assess(problem: Model, engine: Engine, threads: int | None, seed: int, tick: Tick) -> Identifiability:
    """See `fasteeinfer.identifiability`."""
    moves = sum(problem.shape)
    countable = problem.n_candidates <= MOST_CANDIDATES or problem.small_space is not None
    affordable = MOST_WORK // max(problem.n_states, 64)
    policies = partial(_policies, problem, engine, threads, tick)
    samples = int(np.clip(affordable // max(moves, 1), *SAMPLES))
    sampled = problem.n_candidates > MOST_CANDIDATES or problem.space.size > max(affordable, samples * moves)
    varied = _sampled(problem, samples, generator(seed), policies) if sampled else _listed(problem, policies)
    rows = [_counts(*each, problem.expert) for each in zip(problem.unknowns, varied, strict=True)]
    columns = [
        "unknown",
        "source",
        "target",
        "settings",
        "changes_dynamics",
        "changes_policy",
        "policy_share",
    ]
    twins = pd.DataFrame(_twins(problem) if countable else [], columns=["unknowns", "values"])
    classes = problem.space.size if countable else None
    return Identifiability(pd.DataFrame(rows, columns=columns), twins, classes, sampled, problem.n_candidates)


def _counts(unknown: Unknown, signatures: Floats, expert: Expert | None) -> tuple[Any, ...]:
    """From signatures [dynamics or policy, value, others' setting], NaN where the prior rules one out."""
    signatures = signatures[..., ~np.isnan(signatures[0]).all(0)]
    dynamics, policy = (np.nanmax(signatures, 1) - np.nanmin(signatures, 1) > ROUNDING).sum(1).tolist()
    policy = np.nan if expert is None else policy
    count = signatures.shape[2]
    return unknown.name, unknown.source, unknown.target, count, dynamics, policy, policy / count


def _listed(problem: Model, policies: Policies) -> list[Floats]:
    space = problem.space
    by_class = np.array([space.classes, policies(space.settings_of(space.classes))])
    grid = space.per_candidate(by_class).reshape(2, *problem.shape)
    return [np.moveaxis(grid, 1 + axis, 1).reshape(2, size, -1) for axis, size in enumerate(problem.shape)]


def _sampled(problem: Model, samples: int, rng: np.random.Generator, policies: Policies) -> list[Floats]:
    # Each sample is repeated with every unknown at every one of its values.
    shape = problem.shape
    axes = np.arange(len(shape)).repeat(shape)
    around = problem.draw_settings(samples, rng)[:, None].repeat(len(axes), 1)
    around[:, range(len(axes)), axes] = np.concatenate([*map(range, shape)])
    around = by_row(around)
    _, firsts, classes = np.unique(problem.behaviours(around), axis=0, return_index=True, return_inverse=True)
    signatures = np.array([classes, policies(around[firsts])[classes]])
    signatures[:, problem.log_prior(around) == -np.inf] = np.nan
    by_move = signatures.reshape(2, samples, -1).mT
    return [by_move[:, axes == axis] for axis in range(len(shape))]


def _policies(problem: Model, engine: Engine, threads: int | None, tick: Tick, settings: Settings) -> Floats:
    """A number for each candidate's policy: a random projection, so that no policy need be kept."""
    expert = problem.expert
    size = max(1, AT_ONCE // (problem.n_actions * max(problem.n_states, 256)))
    if expert is None:
        return np.zeros(len(settings))
    ties = expert.ties[:, None, None]
    signatures = []
    planner = engine.planner(problem, threads)
    for first in range(0, len(settings), size):
        tick(first / len(settings))
        gaps = planner.action_values(settings[first : first + size])
        gaps -= gaps.max(2, keepdims=True)
        policies = gaps >= -ties if expert.policy == "epsilon-greedy" else gaps * (1e-6 / ties)
        signatures.append(np.einsum("cgas,gas->c", policies, generator(0).normal(size=gaps.shape[1:])))
    return np.concatenate(signatures)


def _twins(problem: Model) -> list[tuple[Any, Any]]:
    rows = []
    for factor in problem.space.factors:
        unknowns = [problem.unknowns[index] for index in factor.unknowns]
        for index in np.flatnonzero(np.bincount(factor.class_of) > 1):
            options = factor.options[factor.members(int(index))].tolist()
            values = [tuple(u.values[i] for u, i in zip(unknowns, option, strict=True)) for option in options]
            rows.append((tuple(unknown.name for unknown in unknowns), values))
    return rows
