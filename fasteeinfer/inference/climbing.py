"""Hill climbing on the posterior, for a few good candidates before the real search."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from fasteeinfer.core import Likelihood, Settings, Unknown
from fasteeinfer.utils import Floats, Tick, descending, silent

STARTS = 3  # of a search for the maximum, by default
HOPELESS = 12.0  # nats behind the best, from which a score cannot matter


def climb(
    likelihood: Likelihood, starts: Settings | None = None, budget: float = math.inf, tick: Tick = silent
) -> tuple[Settings, Floats]:
    """The possible candidates that are met on the way up, best first, and their log posteriors.

    It sets out from the best of `starts`; by default, from the prior's favourite and from a few of its
    draws. It scores no candidate twice, and about `budget` at most.
    """
    problem = likelihood.problem
    if starts is None:
        attempts = problem.draw_settings(STARTS, np.random.default_rng(0))[:, None]
        attempts[0] = [np.argmax(unknown.prior) for unknown in problem.unknowns]
    else:
        attempts = starts[None]
    seen: dict[bytes, float] = {}
    for attempt in attempts:
        for trials in _trials(problem.unknowns, attempt, seen, budget):
            tick(0)
            if fresh := {key: row for row, key in enumerate(map(bytes, trials)) if key not in seen}:
                some = trials[list(fresh.values())]
                found = likelihood.score(some).log_likelihood + problem.log_prior(some)
                # Rounded, so that every processor takes the same path.
                seen.update(zip(fresh, found.round(6).tolist(), strict=True))
    settings = np.frombuffer(b"".join(seen), np.int32).reshape(-1, len(problem.unknowns))
    found = np.array(list(seen.values()))
    order = descending(found)[: np.isfinite(found).sum()]
    return settings[order], found[order]


def _trials(
    unknowns: Sequence[Unknown], here: Settings, seen: Mapping[bytes, float], budget: float
) -> Iterator[Settings]:
    """The candidates of one climb, a batch at a time. Each batch's scores must be `seen` before the next.

    It tries every change of one unknown, and then the best change to each target's rule at once: where the
    readings pin the hidden states down, targets hardly interact.
    """
    axes, values = np.array([(i, v) for i, u in enumerate(unknowns) for v in range(len(u.values))]).T
    targets = np.array([str(unknown.target) for unknown in unknowns])[axes]
    while len(here):
        if len(here) > 1:
            yield here
            here = max(here, key=lambda row: seen[bytes(row)])[None]
        if len(seen) + len(axes) > budget:
            return
        moves = np.flatnonzero(values != here[0, axes])
        around = here.repeat(1 + len(moves), 0)
        around[1 + np.arange(len(moves)), axes[moves]] = values[moves]
        yield around
        found = np.array([seen[bytes(row)] for row in around])
        gainful = moves[descending(found[1:])[: (found > found[0]).sum()]]
        chosen = gainful[np.sort(np.unique(targets[gainful], return_index=True)[1])]
        here = here.repeat(len(chosen), 0)
        for position, move in enumerate(chosen):
            here[position:, axes[move]] = values[move]
