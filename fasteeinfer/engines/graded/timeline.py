"""The hidden rows behind a table: one for each culture and time, however many samples were taken then."""

from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from fasteeinfer.core import UNRECORDED, Data
from fasteeinfer.models.graded.interventions import Interventions
from fasteeinfer.models.graded.model import GradedModel
from fasteeinfer.models.graded.scale import column_means
from fasteeinfer.utils import Floats, Indices, Integers, Ints, Mask

START, STEADY, FIRST_GAP = range(3)  # kinds of row
NO_ACTION = -1
MOST_UNSEEN = 8  # rows before a culture's only sample
LEAST_ALIKE = 0.75  # the correlation of two series that may be one culture
MOST_NOISE = 0.5  # between them, as a share of a typical step
LEAST_TIMES = 7  # to tell noise that has no memory
MOST_COMPARED = 2000  # series of one design


class Clock(NamedTuple):
    """How a study's times become steps since the start."""

    step: float
    origin: float | None  # None if each trajectory starts at its own first time
    unseen: Floats  # times through which a culture that is sampled once has passed

    @classmethod
    def of(cls, problem: GradedModel, data: Data) -> "Clock":
        firsts = data.times[data.firsts]
        lasts = data.times[data.starts[1:] - 1]
        once = _is_sampled_once(problem, data)
        unseen = np.unique(np.append(lasts[once], 0)) if once.any() else np.zeros(0)
        unseen = unseen[spaced(len(unseen), MOST_UNSEEN)]
        is_followed = data.followed() & ~once[data.owners]
        gaps = np.append(np.diff(data.times)[is_followed[:-1]], np.diff(unseen))
        step = float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else 1.0
        overlap = once.all() or firsts[~once].max() < lasts[~once].min()
        return cls(step, float(np.append(firsts, unseen).min()) if overlap else None, unseen)


class Timeline:
    """Arrays are [row], unless they say otherwise. A sample is a row of the data."""

    def __init__(
        self, problem: GradedModel, data: Data, clock: Clock, cultures: Indices | None = None
    ) -> None:
        """`cultures` gives each trajectory the first that is the same culture."""
        self._problem = problem
        self._data = data
        self._once = _is_sampled_once(problem, data)
        count = len(data.trajectories)
        cultures = np.arange(count) if cultures is None else cultures
        self.trajectories, self.culture_of_trajectory = np.unique(cultures, return_inverse=True)
        names = [data.conditions[each] if data.conditions else None for each in self.trajectories]
        pieces = [
            self._times_of(each, name, clock) for each, name in zip(self.trajectories, names, strict=True)
        ]
        lengths = list(map(len, pieces))
        self.times = np.concatenate(pieces)
        self.starts = np.cumsum([0, *lengths], dtype=np.longlong)
        self.firsts = self.starts[:-1]
        self.lasts = self.starts[1:] - 1
        self.culture = np.arange(len(pieces)).repeat(lengths)
        numbers = {name: number for number, name in enumerate(problem.conditions)}
        self.conditions = np.array([numbers.get(name or "", -1) for name in names])[self.culture]
        self.row_of_sample = np.concatenate(
            [
                self.starts[culture] + np.searchsorted(pieces[culture], data.times[first:end])
                for culture, first, end in zip(
                    self.culture_of_trajectory, data.starts, data.starts[1:], strict=False
                )
            ]
        )
        self.samples = np.argsort(self.row_of_sample, kind="stable")  # in the order of their rows
        self.sampled_rows = self.row_of_sample[self.samples]
        self.first_sample = self.sampled_rows.searchsorted(range(len(self) + 1)).astype(np.longlong)
        self.is_read = np.diff(self.first_sample) > 0

        origins = self.times[self.firsts][self.culture] if clock.origin is None else clock.origin
        self.clock = (self.times - origins) / clock.step
        self.continues = np.diff(self.culture, prepend=-1) == 0
        steps = (np.diff(self.times, prepend=0) / clock.step).round(9).clip(1e-6)
        self.gaps, gap_of_row = np.unique(steps[self.continues], return_inverse=True)
        self.kind_of_row = np.array(
            [STEADY if problem.steady(name) else START for name in names], np.longlong
        )[self.culture]
        self.kind_of_row[self.continues] = FIRST_GAP + gap_of_row
        self.steps = np.where(self.continues, steps, np.inf)

    def __len__(self) -> int:
        return len(self.times)

    def _times_of(self, trajectory: int, condition: str | None, clock: Clock) -> Floats:
        """A culture that is sampled once was not followed, but it did start with the others."""
        times = np.unique(self._data.times[slice(*self._data.starts[trajectory : trajectory + 2])])
        if not self._once[trajectory]:
            return times
        scheduled = list(self._problem.condition(condition).schedule)
        earlier = (
            np.r_[clock.unseen, scheduled, [] if clock.origin is None else clock.origin]
            if scheduled or len(times) > 1 or not self._problem.steady(condition)
            else times
        )
        return np.union1d(earlier[earlier < times[-1]], times)

    @cached_property
    def actions(self) -> Indices:
        """The one taken after each row. NO_ACTION also stands for one that was not recorded."""
        actions = np.full(len(self), NO_ACTION)
        actions[self.row_of_sample] = np.maximum(self._data.actions, NO_ACTION)  # the last replicate's
        names = [*self._problem.conditions, None]
        for row in np.flatnonzero(~self.is_read):  # an action lasts until the next
            if scheduled := self._problem.condition(names[self.conditions[row]]).schedule.get(
                self.times[row]
            ):
                actions[row] = self._problem.action_names.index(scheduled)
            elif self.continues[row]:
                actions[row] = actions[row - 1]
        return actions

    @property
    def arrived_by(self) -> Indices:
        """The action of the gap that ends at each row."""
        return np.where(self.continues, np.roll(self.actions, 1), NO_ACTION)

    @property
    def unrecorded(self) -> Floats:
        """Whether that action was not recorded."""
        unrecorded = np.zeros(len(self))
        unrecorded[self.row_of_sample] = self._data.actions == UNRECORDED
        return np.roll(unrecorded, 1) * self.continues

    def under(self, actions: Indices) -> Interventions:
        """What each row's condition does, with these actions [row]."""
        count = self._problem.n_components
        throughout = Interventions.of(list(self._problem.conditions.values()), count).take(self.conditions)
        return throughout.over(Interventions.of(self._problem.actions, count).take(actions))

    @cached_property
    def done(self) -> Interventions:
        """In the gap that ends at each row."""
        return self.under(self.arrived_by)

    def row_means(self, values: Floats) -> Floats:
        """[component, row], from [component, sample in the data's order]; NaN where there is none."""
        return group_means(values.T, self.row_of_sample, len(self)).T.copy()

    def cultures_with(self, flags: Mask) -> Indices:
        """[any]: how many have a row that is flagged [any, row]."""
        return np.logical_or.reduceat(flags, self.firsts, 1).sum(1)

    def doses(self, on: Floats, usual: Floats) -> tuple[Floats, Floats]:
        """[input, row]: its value in the gap that ends at the row, and from the row on.

        `on` [component] is the dose that `on` gives, and `usual` [input] stands in if a culture has none.
        """
        problem, inputs = self._problem, list(self._problem.inputs)
        read = np.full((len(inputs), len(self)), np.nan)
        for place, readings in enumerate(self._data.values[:, inputs].T):
            read[place, self.row_of_sample[~np.isnan(readings)]] = readings[~np.isnan(readings)]
        throughout = self.under(np.full(len(self), NO_ACTION)).doses(on)[inputs]
        by_action = self.done.doses(on)[inputs]
        stated = np.array([problem.stated_initial.get(each, np.nan) for each in inputs])
        conditions = [*problem.conditions.values(), problem.condition(None)]
        before, after = np.empty((2, *read.shape))
        for first, end in zip(self.firsts, self.starts[1:] if inputs else (), strict=False):
            own = np.array([conditions[self.conditions[first]].initial.get(each, np.nan) for each in inputs])
            earliest = read[np.arange(len(inputs)), first + np.isnan(read[:, first:end]).argmin(1)]
            now = by_action[:, first] = _first_known(own, throughout[:, first], stated, earliest, usual)
            for row in range(first, end):
                before[:, row] = _first_known(by_action[:, row], now)
                after[:, row] = now = _first_known(throughout[:, row], read[:, row], before[:, row])
        return before, after


def _is_sampled_once(problem: GradedModel, data: Data) -> Mask:
    """[trajectory]: whether only its last time has readings, and it has no other but its start."""
    is_first = data.times == data.times[data.starts[data.owners]]
    is_last = data.times == data.times[data.starts[data.owners + 1] - 1]
    is_blank = np.isnan(np.delete(data.values, problem.inputs, 1)).all(1)
    return np.logical_and.reduceat(is_last | (is_blank & is_first), data.firsts)


def _first_known(first: Floats, *others: Floats) -> Floats:
    return np.where(np.isnan(first), _first_known(*others), first) if others else first


def group_means(values: Floats, groups: Integers, count: int) -> Floats:
    """[group, component], from [any, component]; NaN where there is none."""
    places = np.arange(len(values))
    adding = csr_array((np.ones(len(places)), (groups, places)), (count, len(places)))
    counts = adding @ ~np.isnan(values)
    return adding @ np.nan_to_num(values) / np.where(counts > 0, counts, np.nan)


def spaced(count: int, most: int) -> Indices:
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)


def find_cultures(data: Data, levels: Floats, inputs: Ints) -> Indices:
    """[trajectory]: the first that is the same culture, read again.

    Two such series wander together, and all that differs is their reading noise, which has no memory.
    """
    designs = defaultdict(list)
    for trajectory, rows in enumerate(map(slice, data.firsts, data.starts[1:])):
        condition = data.conditions and data.conditions[trajectory]
        done = data.times[rows], data.actions[rows], data.values[rows, list(inputs)]
        if len(np.unique(data.times[rows])) == rows.stop - rows.start >= LEAST_TIMES:
            designs[condition, *(each.tobytes() for each in done)].append(trajectory)
    cultures = np.arange(len(data.trajectories))
    for alike in designs.values():
        if 1 < len(alike) <= MOST_COMPARED:
            series = np.array([levels[data.starts[each] : data.starts[each + 1]] for each in alike])
            groups = connected_components(_read_twice(series))[1]
            cultures[alike] = np.array(alike)[np.unique(groups, return_index=True)[1][groups]]
    return cultures


def _read_twice(series: Floats) -> Floats:
    """[series, series], from levels [series, time, component]."""
    seen = ~np.isnan(series)
    means = column_means(series.swapaxes(0, 1))
    centred = np.nan_to_num(series - means[:, None]).reshape(len(series), -1)
    centred /= np.linalg.norm(centred, axis=1, keepdims=True) + 1e-12
    cells = seen.sum((1, 2)).min()
    by_chance = np.tanh((3 + np.sqrt(4 * np.log(len(series)))) / np.sqrt(cells + 1))
    alike = np.triu(centred @ centred.T > max(LEAST_ALIKE, by_chance), 1)
    for first in np.flatnonzero(alike.any(1)):
        differences = np.nan_to_num(series[alike[first]] - series[first])
        if series.shape[2] > 2:  # the amount in each sample has no memory either, and would hide the rest's
            differences -= differences.mean(2, keepdims=True)
        memory = (differences[:, 1:] * differences[:, :-1]).sum((1, 2))
        is_noise = memory <= 2 / np.sqrt(cells) * (differences**2).sum((1, 2))
        steps = np.abs(np.diff(series[first], axis=0))
        is_small = np.median(np.abs(differences[:, seen[first]]), 1) < MOST_NOISE * np.ma.median(
            np.ma.masked_invalid(steps)
        )
        alike[first, alike[first].copy()] = is_noise & np.ma.filled(is_small, False)
    return np.asarray(alike)
