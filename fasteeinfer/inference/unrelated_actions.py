"""The account in which actions say nothing about the model: schedules, habits and reactions to readings.

Each *context* sorts the steps into kinds, and gives each kind its own unknown chances of the actions. The
evidence is the average over contexts of a Dirichlet-multinomial's, and is the same for every candidate.
Four families share the prior equally: schedules, habits, reactions to high or low readings, and thresholds.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import fasteeinfer._habits as _habits
from fasteeinfer.core.data import Data
from fasteeinfer.utils.logspace import Floats, Indices, Integers, log_sum

Contexts = Iterator[tuple[Any, Any]]  # each one's share of its group's prior, and kinds [context, row]

CONCENTRATIONS = np.array([0.02, 0.5, 8.0])  # a strict rule, anything, and nearly a coin
PERIODS = np.arange(2, 49)  # longer ones are found as the time since the last change of action
STRONG = 2.0  # log-odds at which a reading is clearly high or low
RUNNING = 5  # readings in a running mean
THRESHOLDS = 256  # the most on one column, evenly spaced among its distinct readings
AT_ONCE = 1 << 18  # contexts x rows


def _joined(*parts: Indices) -> Indices:
    """One kind for each combination, in a range no larger than the rows need."""
    kinds = parts[0]
    for part in parts[1:]:
        kinds = _compact(kinds * (int(part.max()) + 1) + part)
    return kinds


def _compact(kinds: Indices) -> Indices:
    return kinds if kinds.max() < 4 * len(kinds) + 4096 else np.unique(kinds, return_inverse=True)[1]


def _earlier(values: Indices, step: Indices) -> Indices:
    """Values from 1 up, a row before; 0 at a trajectory's start."""
    return np.where(step > 0, values[..., np.arange(-1, len(step) - 1)] + 1, 0)


def _in_pieces(shares: Floats, rows: int, make: Callable[[slice], Indices]) -> Contexts:
    size = max(1, AT_ONCE // rows)
    for first in range(0, len(shares), size):
        yield shares[first : first + size], make(slice(first, first + size))


def _schedules(step: Indices) -> Contexts:
    yield (0.3, 0.2), (0 * step, step)  # the second is one protocol for all trajectories
    yield from _in_pieces(
        0.5 / PERIODS / (1 / PERIODS).sum(), len(step), lambda some: step % PERIODS[some, None]
    )


def _habits_of(previous: Indices, step: Indices) -> Contexts:
    rows = np.arange(len(step))
    second = _earlier(previous, step)
    changed = np.maximum.accumulate(np.where(previous + 1 != second, rows, 0))
    running = _joined(previous, rows - changed)
    yield (
        (0.4, 0.2, 0.2, 0.2),
        (previous, _joined(previous, second), running, _joined(running, second[changed])),
    )


def _reactions_to(seen: Floats, previous: Indices, step: Indices, share: float, lagged: bool) -> Contexts:
    """`seen` is [column, row]. Four equal groups: the whole reading, its extremes, columns, and pairs."""
    high = (seen > 0).astype(np.int8)
    columns = len(seen)
    whole = _joined(*((1 << np.arange(len(part))) @ part for part in np.split(high, range(30, columns, 30))))
    whole = _compact(whole)
    first_high = np.where(high.any(0), high.argmax(0) + 1, 0)
    summaries = [whole, high.sum(0), _joined(whole, previous), seen.argmax(0), seen.argmin(0), first_high]
    graded = (1 + high + (seen > -STRONG) + (seen > STRONG)) * (seen != 0)
    left, right = np.triu_indices(columns, min(1, columns - 1))
    groups: tuple[tuple[int, float, Callable[[slice], Any]], ...] = (
        (6, 0.5, lambda some: np.array(summaries[some])),
        (columns, 0.125, lambda some: high[some]),
        (columns, 0.125, lambda some: graded[some]),
        (len(left), 0.25, lambda some: 2 * high[left[some]] + high[right[some]]),
    )
    for count, part, make in groups:
        for shares, kinds in _in_pieces(np.full(count, share * part / count), len(step), make):
            yield shares, _earlier(kinds, step) if lagged else kinds


def _reactions(log_odds: Floats, previous: Indices, step: Indices) -> Contexts:
    latest = np.where(np.isnan(log_odds), 0, log_odds).clip(-50, 50).T
    yield from _reactions_to(latest, previous, step, 0.7, lagged=False)
    yield from _reactions_to(latest, previous, step, 0.15, lagged=True)
    running = latest.copy()
    for lag in range(1, min(RUNNING, len(step))):
        running[:, lag:] += latest[:, :-lag] * (step[lag:] >= lag)
    yield from _reactions_to(running, previous, step, 0.15, lagged=False)


def _ranks(data: Data) -> Indices:
    """[column, row]: each reading's place in its column, or -1 if missing. Counts show as shares too."""
    values = data.values
    if data.depth is not None:
        values = np.hstack([values, values / data.depth[:, None]])
    ranks = np.full(values.shape[::-1], -1, np.int64)
    for column, own in zip(values.T, ranks, strict=True):
        measured = ~np.isnan(column)
        distinct, places = np.unique(column[measured], return_inverse=True)
        own[measured] = places * THRESHOLDS // max(len(distinct), THRESHOLDS)
    return ranks


def unrelated_evidence(data: Data, log_odds: Floats, slot_of: Integers, shape: tuple[int, int]) -> Floats:
    """log p(chosen actions) through each [experimenter, stage]; `slot_of` numbers those pairs by row."""
    step = np.arange(len(data)) - data.starts[:-1].repeat(np.diff(data.starts))
    previous = _earlier(np.maximum(data.actions, -1).astype(np.int64) + 1, step)
    rows = np.flatnonzero(data.chosen & (data.actions >= 0))
    slots = slot_of[rows + np.append(step[1:] > 0, False)[rows]]  # an action counts with the next measurement
    rows = rows[np.argsort(slots, kind="stable")]
    stops = np.bincount(slots, minlength=math.prod(shape)).cumsum(dtype=np.int64).reshape(shape)
    actions = np.ascontiguousarray(data.actions, np.int32)
    count = len(data.action_names)
    logs = np.log(np.arange(len(rows) + 1)[:, None, None] + CONCENTRATIONS[:, None] * (1, count))

    pending: list[Floats] = []

    def include(evidence: Floats, priors: Any) -> None:
        pending.append((evidence + np.log(priors).reshape(-1, 1, 1, 1)).reshape(-1, *shape))
        if sum(part.size for part in pending) > AT_ONCE:
            pending[:] = [log_sum(np.concatenate(pending))[None]]

    families = _schedules(step), _habits_of(previous, step), _reactions(log_odds, previous, step)
    for priors, kinds in itertools.chain(*families):
        include(
            _habits.context_evidence(np.asarray(kinds, np.int64), rows, actions, count, stops, logs), priors
        )
    # A threshold on the latest reading or the one before. Hysteresis gives each previous action its own.
    ranks = _ranks(data)
    rising = logs.cumsum(0) - logs
    for bins, share in ((ranks + 1, 0.8), (_earlier(ranks, step), 0.2)):
        for memory in (0 * previous, previous):
            evidence = _habits.threshold_evidence(bins, memory, rows, actions, count, stops, rising)
            include(evidence, share / 2 / len(bins))
    return log_sum(np.concatenate(pending)) - math.log((len(families) + 1) * len(CONCENTRATIONS))
