"""The account in which actions say nothing about the model: schedules, habits and reactions to readings.

Each *context* sorts the steps into kinds, and gives each kind its own unknown chances of the actions. The
evidence is the average over contexts of a Dirichlet-multinomial's, and is the same for every candidate.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from fasteeinfer import _habits
from fasteeinfer.data import Data
from fasteeinfer.logspace import Floats, log_sum

Ints = NDArray[np.int64]
Contexts = Iterator[tuple[float, Ints]]  # a share of the group's prior, and each row's kind

CONCENTRATIONS = np.array([0.02, 0.5, 8.0])  # a strict rule, anything, and nearly a coin
LONGEST_PERIOD = 48  # longer ones are found as the time since the last change of action
STRONG = 2.0  # log-odds at which a reading is clearly high or low
RUNNING = 5  # readings in a running mean


def _joined(*parts: Ints) -> Ints:
    """One kind for each combination, in a range no larger than the rows need."""
    kinds = np.zeros(len(parts[0]), np.int64)
    for part in parts:
        kinds = kinds * (int(part.max()) + 1) + part
        if kinds.max() > 4 * len(kinds):
            kinds = np.unique(kinds, return_inverse=True)[1]
    return kinds


def _earlier(values: Ints, step: Ints, lag: int) -> Ints:
    """Values from 1 up, `lag` rows before; 0 before a trajectory's start."""
    return np.where(step >= lag, values[np.maximum(np.arange(len(step)) - lag, 0)] + 1, 0)


def _schedules(step: Ints) -> Contexts:
    yield 0.3, 0 * step
    yield 0.2, step  # one protocol for all trajectories
    weights = 1 / np.arange(2, LONGEST_PERIOD + 1)
    for period, weight in enumerate(0.5 * weights / weights.sum(), 2):
        yield weight, step % period


def _habits_of(previous: Ints, step: Ints) -> Contexts:
    rows = np.arange(len(step))
    changed = np.maximum.accumulate(np.where((step == 0) | (previous != np.roll(previous, 1)), rows, 0))
    before = np.where(step[changed] > 0, previous[changed - 1], 0)  # the action before the present run
    yield 0.4, previous
    yield 0.2, _joined(previous, _earlier(previous, step, 1))
    yield 0.2, _joined(previous, rows - changed)
    yield 0.2, _joined(previous, rows - changed, before)


def _reactions(leanings: Floats, previous: Ints, step: Ints) -> Contexts:
    known, rows = np.clip(np.nan_to_num(leanings), -50, 50), np.arange(len(step))
    sums = np.vstack([np.zeros(known.shape[1]), known]).cumsum(0)
    running = sums[rows + 1] - sums[rows - np.minimum(step, RUNNING - 1)]
    for share, seen, lag in ((0.7, known, 0), (0.15, known, 1), (0.15, running, 0)):
        high = (seen > 0).astype(np.int64).T
        graded = (high + (seen > -STRONG).T + (seen > STRONG).T) * (seen != 0).T + (seen != 0).T
        pairs = list(itertools.combinations(high, 2)) or [(high[0],)]
        groups = [
            [_joined(*high), high.sum(0), _joined(*high, previous)],
            [seen.argmax(1), seen.argmin(1), np.where(high.any(0), high.argmax(0) + 1, 0)],
            [*high, *graded],
            [_joined(*pair) for pair in pairs] if seen is known and not lag else [],
        ]
        for group in filter(None, groups):
            for kinds in group:
                yield share / sum(map(bool, groups)) / len(group), _earlier(kinds, step, lag)


def unrelated_evidence(
    data: Data, leanings: Floats, slot_of: NDArray[np.integer], shape: tuple[int, int]
) -> Floats:
    """log p(chosen actions) [experimenter, stage], through each stage; `slot_of` numbers those pairs by row."""
    step = np.arange(len(data)) - data.starts[:-1].repeat(np.diff(data.starts))
    previous = _earlier(np.maximum(data.actions, -1).astype(np.int64) + 1, step, 1)
    rows = np.flatnonzero(data.chosen & (data.actions >= 0))
    slots = slot_of[rows + np.append(step[1:] > 0, False)[rows]]  # an action counts with the next measurement
    rows = rows[np.argsort(slots, kind="stable")]
    stops = np.bincount(slots, minlength=math.prod(shape)).cumsum(dtype=np.int64)
    actions, count = np.ascontiguousarray(data.actions[rows], np.int32), len(data.action_names)
    logs = np.log(np.arange(len(rows) + 1)[:, None, None] + CONCENTRATIONS[:, None] * (1, count))

    groups = _schedules(step), _habits_of(previous, step), _reactions(leanings, previous, step)
    total, pending = np.full(shape, -np.inf), []
    for weight, kinds in itertools.chain(*groups):
        evidence = np.empty((len(CONCENTRATIONS), *shape))
        _habits.context_evidence(kinds[rows], kinds.max() + 1, actions, count, stops, logs, evidence)
        pending.append(evidence + math.log(weight / len(groups) / len(CONCENTRATIONS)))
        if len(pending) * evidence.size > 1 << 20:
            total, pending = log_sum(np.concatenate([total[None], *pending])), []
    return np.asarray(log_sum(np.concatenate([total[None], *pending])))
