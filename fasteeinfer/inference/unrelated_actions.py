"""The account in which actions say nothing about the model: schedules, habits and reactions to readings.

Each *context* sorts the steps into kinds, and gives each kind its own unknown chances of the actions. The
evidence is the average over contexts of a Dirichlet-multinomial's, and is the same for every candidate.
Four families share the prior equally: schedules, habits, reactions to high or low readings, and thresholds.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import fasteeinfer._habits as _habits
from fasteeinfer.core import Data, Model, Readings
from fasteeinfer.utils import Floats, Indices, Integers

# Some contexts: each one's share of the prior; their kinds [context, row]; and any readings to threshold.
Contexts = Iterator[tuple[Any, Any, Indices | None]]

CONCENTRATIONS = np.array([0.02, 0.5, 8.0])  # a strict rule, anything, and nearly a coin
PERIODS = np.arange(2, 49)  # longer ones are found as the time since the last change of action
STRONG = 2.0  # log-odds at which a reading is clearly high or low
RUNNING = 5  # readings in a running mean
THRESHOLDS = 256  # the most on one column, evenly spaced among its distinct readings


def _joined(*parts: Indices) -> Indices:
    """One kind for each combination, in a range no larger than the rows need."""
    kinds = 0 * parts[0]
    for part in parts:
        kinds = kinds * (part.max() + 1) + part
        if kinds.max() > len(kinds):
            kinds = np.unique(kinds, return_inverse=True)[1]
    return kinds


def _earlier(values: Indices, step: Indices) -> Indices:
    """Values from 1 up, a row before; 0 at a trajectory's start."""
    return np.where(step > 0, np.roll(values, 1, -1) + 1, 0)


def _schedules(step: Indices) -> Contexts:
    yield (0.3, 0.2), (0 * step, step), None  # the second is one protocol for all trajectories
    for periods in np.array_split(PERIODS, 6):  # a few at a time, to spare memory
        yield 0.5 / periods / (1 / PERIODS).sum(), step % periods[:, None], None


def _habits_of(previous: Indices, step: Indices) -> Contexts:
    rows = np.arange(len(step))
    second = _earlier(previous, step)
    changed = np.maximum.accumulate(np.where(previous + 1 != second, rows, 0))
    running = _joined(previous, rows - changed)
    kinds = previous, _joined(previous, second), running, _joined(running, second[changed])
    yield (0.4, 0.2, 0.2, 0.2), kinds, None


def _views_of(seen: Floats, previous: Indices) -> Iterator[tuple[float, Indices]]:
    """Of readings [column, row]: each of some contexts' share, and their kinds. The whole reading and its
    extremes have half, single columns a quarter, and pairs of columns a quarter."""
    high = (seen > 0).astype(int)
    columns = len(seen)
    whole = _joined(*((1 << np.arange(len(part))) @ part for part in np.split(high, range(30, columns, 30))))
    first_high = np.where(high.any(0), high.argmax(0) + 1, 0)
    summaries = [whole, high.sum(0), _joined(whole, previous), seen.argmax(0), seen.argmin(0), first_high]
    yield 0.5 / len(summaries), np.array(summaries)
    yield 0.125 / columns, high
    yield 0.125 / columns, (1 + high + (seen > -STRONG) + (seen > STRONG)) * (seen != 0)
    if columns == 1:
        yield 0.25, high
    for first in range(columns - 1):
        yield 0.25 / math.comb(columns, 2), 2 * high[first] + high[first + 1 :]


def _reactions(log_odds: Floats, previous: Indices, step: Indices) -> Contexts:
    """To the latest readings, to those before, and to their running mean."""
    latest = np.nan_to_num(log_odds).clip(-50, 50).T.copy()
    for share, kinds in _views_of(latest, previous):
        yield 0.7 * share, kinds, None
        yield 0.15 * share, _earlier(kinds, step), None
    running = latest.copy()
    for lag in range(1, min(RUNNING, len(step))):
        running[:, lag:] += latest[:, :-lag] * (step[lag:] >= lag)
    for share, kinds in _views_of(running, previous):
        yield 0.15 * share, kinds, None


def _thresholds(data: Data, previous: Indices, step: Indices) -> Contexts:
    """On the latest reading or the one before; counts show as shares too. With hysteresis, each previous
    action has its own threshold."""
    values = data.values
    if data.depth is not None:
        values = np.hstack([values, values / data.depth[:, None]])
    ranks = np.full(values.shape[::-1], -1, np.int64)
    for column, own in zip(values.T, ranks, strict=True):
        measured = ~np.isnan(column)
        distinct, places = np.unique(column[measured], return_inverse=True)
        own[measured] = places * THRESHOLDS // max(len(distinct), THRESHOLDS)
    for bins, share in (ranks + 1, 0.8), (_earlier(ranks, step), 0.2):
        for kinds in 0, previous:
            yield share / 2 / len(bins), np.broadcast_to(kinds, bins.shape), bins


def unrelated_evidence(problem: Model, data: Data, slot_of: Integers, shape: tuple[int, int]) -> Floats:
    """log p(chosen actions) through each [experimenter, stage]; `slot_of` numbers those pairs by row."""
    step = data.row_numbers - data.starts[data.owners]
    actions = data.actions.astype(np.int64)
    previous = _earlier(np.maximum(actions, -1) + 1, step)
    rows = np.flatnonzero(data.known_choices)
    slots = slot_of[rows + data.followed()[rows]]  # an action counts with the next measurement
    rows = rows[np.argsort(slots, kind="stable")]
    stops = np.bincount(slots, minlength=math.prod(shape)).cumsum(dtype=np.int64).reshape(shape)
    count = len(data.action_names)
    logs = np.log(np.arange(len(rows) + 1)[:, None, None] + CONCENTRATIONS[:, None] * (1, count))
    choices = actions, rows, stops, count, logs.cumsum(0) - logs
    families = (
        _schedules(step),
        _habits_of(previous, step),
        _reactions(problem.log_odds(Readings(data.values, data.depth)), previous, step),
        _thresholds(data, previous, step),
    )
    totals = np.full(shape, -np.inf)
    for priors, kinds, bins in itertools.chain(*families):
        log_priors = np.log(np.full(len(kinds), priors))
        _habits.add_evidence(totals, log_priors, np.asarray(kinds, np.int64), bins, *choices)
    return totals - math.log(len(families) * len(CONCENTRATIONS))
