"""Which components have a course of their own in time, as replicates show it.

Replicates that share a course cannot tell "B follows A" from "B has its own course", and an edge is much the
cheaper explanation. So the size of a course is settled first, from how alike the replicates move. Edges must
then earn their place from what differs between the series.
"""

from typing import NamedTuple

import numpy as np

from fasteeinfer.core import Condition
from fasteeinfer.models.graded.model import GradedModel
from fasteeinfer.models.graded.scale import column_means
from fasteeinfer.models.graded.streams import Push
from fasteeinfer.utils import Floats, Indices

from .timeline import STEADY, Timeline, group_means, spaced

MOST_KNOTS, MOST_COURSE_COLUMNS = 32, 96
STANDARD_ERRORS = 2.5
LEAST_REPLICATES = 6  # at one time, for their mean to be taken out of a sample's factor
ROOM = 2.0  # how many times its apparent size the prior sd of a course is, so that it leaves edges nothing


class Courses(NamedTuple):
    knots: Floats
    pushes: list[Push]
    sizes: list[Floats]  # for each push, [component]: the prior sd of its weight, or 0


def find_courses(problem: GradedModel, timeline: Timeline, levels: Floats, stated: Floats) -> Courses:
    """From levels [row, component], and the streams [row, any] of whatever the problem says was done."""
    rows = np.flatnonzero(timeline.continues & (timeline.kind_of_row != STEADY))
    labels = [
        number
        for number, condition in enumerate(problem.conditions.values())
        if condition == Condition(settle=condition.settle) and (timeline.conditions[rows] == number).any()
    ]
    labels = labels if 1 < len(labels) < MOST_COURSE_COLUMNS // 2 else []  # they differ only in name
    times = np.unique(timeline.clock[rows].round(6))
    knots = times[spaced(len(times), min(MOST_KNOTS, MOST_COURSE_COLUMNS // (1 + len(labels))))]
    if len(np.unique(timeline.culture[rows])) < 2:
        return Courses(knots, [], [])
    errors = _innovations(levels[rows], levels[rows - 1], stated[rows])
    bins = np.interp(timeline.clock[rows], knots, np.arange(len(knots))).round().astype(np.intp)
    cultures = timeline.culture[rows]
    sizes: dict[int | None, Floats] = {None: _shared_sd(errors, bins, cultures)} if len(knots) > 1 else {}
    labelled = np.isin(timeline.conditions[rows], labels)
    for label in labels:
        own = timeline.conditions[rows] == label
        others = group_means(errors[labelled], bins[labelled], len(knots))
        sizes[label] = _shared_sd(errors[own] - others[bins[own]], bins[own], cultures[own])
    sizes = {label: ROOM * size for label, size in sizes.items() if size.any()}
    pushes = [
        Push("course", "course", condition=label, knot=knot) for label in sizes for knot in range(len(knots))
    ]
    return Courses(knots, pushes, [sizes[push.condition] for push in pushes])


def largest_factor_sd(timeline: Timeline, levels: Floats, loading: Floats, treatments: Floats) -> float:
    """The most that the amount of material can vary between samples; 0 if chance could give as much.

    That is what levels [row, component] share beyond their last readings, the time and the treatments [row,
    any]. Left free, a sample's factor would also take what a treatment does to all of them, and forecasts
    would lose it.
    """
    rows = np.flatnonzero(~np.isnan(levels).all(1))
    follows = np.diff(timeline.culture[rows], prepend=-1) == 0
    before = np.where(follows[:, None], np.roll(levels[rows], 1, 0), np.nan)
    _, time_of_row, counts = np.unique(timeline.clock[rows].round(6), return_inverse=True, return_counts=True)
    times = time_of_row[:, None] == np.flatnonzero(counts >= LEAST_REPLICATES)[:MOST_KNOTS]
    stated = np.column_stack(
        [np.ones(len(rows)), follows, times, treatments[rows] * (follows | ~follows.any())[:, None]]
    )
    errors = _innovations(levels[rows], before, stated)
    weights = np.where(np.isnan(errors), 0, loading)
    errors = weights * np.nan_to_num(errors)
    products = errors.sum(1) ** 2 - (errors**2).sum(1)
    if products.sum() <= STANDARD_ERRORS * np.sqrt(products @ products):
        return 0.0
    return float(np.sqrt(products.sum() / ((weights**2).sum(1) ** 2 - (weights**4).sum(1)).sum()))


def _unexplained(levels: Floats, stated: Floats) -> Floats:
    filled = np.where(np.isnan(levels), column_means(levels), levels)
    return levels - stated @ np.linalg.lstsq(stated, filled)[0]


def _innovations(now: Floats, before: Floats, stated: Floats) -> Floats:
    """What the last reading and the stated streams leave unexplained."""
    errors = _unexplained(now, stated)
    before = np.nan_to_num(_unexplained(before, stated)) + 0 * now
    kept = column_means(errors * before) / (column_means(before**2) + 1e-9)
    return errors - kept * before


def _shared_sd(errors: Floats, bins: Indices, cultures: Indices) -> Floats:
    """[component]: of what the cultures have in common at one time; 0 if chance could give as much."""
    pairs, pair_of_row = np.unique([bins, cultures], axis=1, return_inverse=True)
    means = group_means(errors, pair_of_row.ravel(), pairs.shape[1])
    firsts = np.unique(pairs[0], return_index=True)[1]
    totals, squares, counts = (
        np.add.reduceat(np.nan_to_num(each), firsts) for each in (means, means**2, 0 * means + 1)
    )
    products = np.maximum((counts * (counts - 1)).sum(0), 1)
    covariance = (totals**2 - squares).sum(0) / products
    standard_error = column_means(means**2) * np.sqrt(2 / products)
    return np.sqrt(np.where(covariance > STANDARD_ERRORS * standard_error, covariance, 0))
