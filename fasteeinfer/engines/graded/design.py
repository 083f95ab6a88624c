"""A problem and its data as the arrays that the sampler reads."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from fasteeinfer.core import Data
from fasteeinfer.models.graded.interventions import FREE, OFF, ON, Landmarks
from fasteeinfer.models.graded.model import GradedModel
from fasteeinfer.models.graded.scale import Scale, column_means, stray_cells, varies
from fasteeinfer.models.graded.streams import FOUND_PUSH, SHAPES, STRAIGHT, Push, Streams, shapes_over
from fasteeinfer.utils import Floats, Indices, Integers, Mask

from .columns import Columns
from .courses import Courses, find_courses, largest_factor_sd
from .timeline import START, Clock, Timeline, find_cultures

COMPONENTS_A_CAUSE = 40
CAUSES = 3, 24  # the least and most. The last keeps one level in a trajectory, as a batch does.
START_VARIANCE = 2.0  # before any first reading is seen
ABSENCE = 0.25  # how far `none` lies below the least logarithm, as a share of their range
MARGIN = 2.0  # how far a simulated level may pass the readings, in standard deviations
MOST_GROWTH = 10.0  # and for a logarithm, by what factor at most
NONE_SD = 2.0  # of the prior on the level that means "none", where the scale has no zero
FREE_FACTOR = 2.0  # the sd of the logarithm of a total that says nothing
LEAST_CULTURES = 3
SWINGING = 0.65  # minus the correlation between readings that are one or two samples apart
LEAST_ROUTED = 6  # fewer treatments share no routes, and a cause would only take the place of their edges
MANY_READINGS = 20
FOOTHOLD = 1.0  # how far an undetected logarithm may lie below the least that was read
ZERO_SD = 0.5  # of the logarithm behind a zero count: half of its distance from a count of one
SCREENED_SHARE = 0.25
UNMEASURED = ndtri(np.linspace(0.02, 0.98, 49))  # stands for the levels of what has no readings


class WeightPriors(NamedTuple):
    """Each [component, column]."""

    chance: NDArray[np.float32]  # of being present; NaN where it is learnt with the rest of its column
    positive: NDArray[np.float32]  # the chance of a positive sign
    size: NDArray[np.float32]  # its sd, as a multiple of its column's


class Observations:
    """Readings as noisy levels. Each array is [component, sample], with the samples in the data's order."""

    def __init__(self, scale: Scale, data: Data, timeline: Timeline) -> None:
        is_off = timeline.done.hold[:, timeline.row_of_sample] == OFF
        values = data.values.T
        self.levels = scale.levels(data).T.copy()
        self.censored = (values == 0) & (scale.power == 0)  # `levels` is then only a bound from above
        self.sampling_variance = np.zeros(values.shape)
        if scale.observation.uses_depth:
            self.sampling_variance = 1 / (np.abs(np.nan_to_num(values)) + 0.5) / scale.unit[:, None] ** 2
        elif self.censored.any() and not scale.load:
            self.levels[self.censored] = np.fmax(self.levels, _sample_limits(scale, values))[self.censored]
        if data.below is not None:
            self.censored |= data.below.T
        self.levels[is_off] = np.nan
        self.censored &= ~np.isnan(self.levels)


def _sample_limits(scale: Scale, values: Floats) -> Floats:
    """[component, sample]: half the least of a sample's readings, where it has enough to show what it could
    detect."""
    positive = np.where((values > 0) & ~scale.is_input[:, None], values, np.nan)
    least = np.where((positive > 0).sum(0) >= MANY_READINGS, np.fmin.reduce(positive), np.nan)
    return (np.log(least / 2) - scale.centre[:, None]) / scale.unit[:, None]


class GradedDesign:
    """Arrays are [component, row] or [component, sample], with the samples in the order of their rows."""

    def __init__(self, problem: GradedModel, data: Data) -> None:
        self.problem = problem
        self.data = data
        self.clock = Clock.of(problem, data)
        apart = Timeline(problem, data, self.clock)
        self._choose_scale(apart)
        seen = Observations(self.scale, data, apart)
        self.strays &= not problem.is_genome  # there, a wild reading is only reined in
        usual = np.where(self.strays.T, np.nan, seen.levels)
        self.unreadable = np.isnan(self.scale.levels(data)) & ~np.isnan(data.values) & ~self.scale.is_input
        self.measured = np.asarray(~np.isnan(usual).all(1), np.uint8)
        self.movable = (~self.scale.is_input).astype(np.uint8)
        self.timeline = timeline = Timeline(
            problem, data, self.clock, find_cultures(data, usual.T, problem.inputs)
        )
        self.done = timeline.done
        self.readings = np.ascontiguousarray(seen.levels[:, timeline.samples])
        self.censored = seen.censored[:, timeline.samples]
        self.sampling_variance = np.ascontiguousarray(seen.sampling_variance[:, timeline.samples])
        self.least_readings = np.full(len(usual), -np.inf)
        if self.scale.power == 0:
            self.least_readings = np.fmin.reduce(self.readings, 1) - FOOTHOLD / self.scale.unit
        self.has_free_factor = self.free_factors(data)[timeline.samples]
        self.rough_levels = timeline.row_means(usual)
        self.landmarks = self._find_landmarks(usual)
        self._lay_out_streams(apart, usual)
        self._lay_out_rows()
        self._lay_out_priors()
        # A knock-out's large responses are the signal, so only the readings that no response could give are
        # bad.
        is_screened = self._find_screened_rows()[timeline.row_of_sample]
        self.is_screen = bool(is_screened.any())
        self.may_be_bad = ~is_screened[timeline.samples]
        self.unreadable |= self.strays & is_screened[:, None]
        self.readings[self.unreadable.T[:, timeline.samples]] = np.nan
        self.censored &= ~np.isnan(self.readings)

    def _choose_scale(self, timeline: Timeline) -> None:
        problem, data = self.problem, self.data
        inputs = list(problem.inputs)
        done = timeline.done.take(timeline.row_of_sample)
        measurements = np.where((done.hold == OFF).T, np.nan, data.values)
        measurements[:, inputs] = np.nan
        self.strays = stray_cells(problem.observation, replace(data, values=measurements))
        disturbed = done.disturbed.any(0) | (timeline.conditions[timeline.row_of_sample] >= 0)
        self.strays &= ~(disturbed[:, None] & _is_plausible(measurements, self.strays))
        known = np.where((done.hold == OFF).T, 0, measurements)  # so that shares still add up
        scale = Scale.of(
            problem.observation, replace(data, values=known), self.strays | np.isnan(measurements)
        )

        stated = np.vstack([data.values, done.dose.T])
        self.full_dose = np.nan_to_num(np.fmax.reduce(stated), nan=1.0)
        self.full_dose[self.full_dose <= 0] = 1
        self.usual_doses = np.nan_to_num(
            np.clip(0, np.fmin.reduce(data.values), np.fmax.reduce(data.values))
        )[inputs]
        self.scale = scale.with_inputs(
            problem.inputs, np.hstack(timeline.doses(self.full_dose, self.usual_doses)).T
        )

    def input_levels(self, timeline: Timeline) -> Floats:
        """[in the gap that ends at the row or from the row on, input, row]."""
        doses = np.zeros((2, len(timeline), self.problem.n_components))
        doses[..., self.problem.inputs] = np.swapaxes(timeline.doses(self.full_dose, self.usual_doses), 1, 2)
        return self.scale.input_levels(doses)[..., self.problem.inputs].swapaxes(1, 2)

    def _find_landmarks(self, usual: Floats) -> Landmarks:
        scale = self.scale
        least, low, high, most = _quantiles(usual, [0, 0.05, 0.95, 1])
        held_on = column_means(np.where(self.done.hold == ON, self.rough_levels, np.nan).T)
        high = np.where(held_on != 0, held_on, high)
        stated = np.where(self.measured, scale.stated_levels(), np.nan)
        low, high = np.where(np.isnan(stated), [low, high], stated)
        has_zero = (
            scale.power != 1 or not (np.fmin.reduce(usual, 1) < -scale.centre / scale.unit - 1e-9).any()
        )
        if scale.power == 0:
            margin = np.minimum(MARGIN, np.log(MOST_GROWTH) / scale.unit)
            none = least - np.max(
                [ABSENCE * (most - least), 1.5 * margin, np.log(MOST_GROWTH) / scale.unit], 0
            )
            floor = least - margin
        else:
            margin = np.maximum(1, (most - least) / 4)
            none = np.where(has_zero & self.measured, -scale.centre / scale.unit, least - 1)
            floor = none if has_zero else least - 2 * margin
        inputs = scale.is_input
        none = np.where(inputs, scale.input_levels(0 * none), none)
        high = np.where(inputs, scale.input_levels(self.full_dose), high)
        is_unknown = ~inputs & ~(has_zero & (self.measured > 0)) & (self.done.seen == OFF).any(1)
        self.none_prior = np.stack([none, NONE_SD * is_unknown], 1)
        middle = (np.where(inputs, none, low) + high) / 2
        return Landmarks(scale, none, middle, high, floor, most + margin, bool(has_zero))

    def _lay_out_streams(self, apart: Timeline, usual: Floats) -> None:
        problem, timeline = self.problem, self.timeline
        sources = problem.edges.sources[problem.edges.present.any(0)]
        if problem.is_genome:  # the dependence between its samples stands for all that is unrecorded
            stated = Streams.of(problem, sources)
            self.courses = Courses(stated.knots, [], [])
            pushes = [push._replace(own=False) for push in stated.pushes]
        else:
            stated = Streams.of(problem, sources, int(np.clip(len(usual) // COMPONENTS_A_CAUSE, *CAUSES)))
            explained = np.vstack([self.input_levels(apart)[0], push_values(stated, apart)])
            self.courses = find_courses(problem, apart, apart.row_means(usual).T, explained.T)
            pushes = [*stated.pushes, *self.courses.pushes]
            if timeline.continues.any() and all(push.targets for push in pushes if push.kind == "action"):
                pushes.append(Push("found", FOUND_PUSH, own=True))
        self.streams = streams = replace(stated, pushes=tuple(pushes), knots=self.courses.knots)
        self.inputs = self.input_levels(timeline)
        self.pushes = push_values(streams, timeline)
        self.columns = Columns(streams, timeline, self.pushes)

        none = self.landmarks.none
        self.seen_inputs = np.where(
            self.done.inhibited[streams.inputs], none[streams.inputs, None], self.inputs[0]
        )
        self.treatments = streams.treatments(self.done.seen == OFF, self.seen_inputs, self.pushes)
        self.shapes = streams.shapes(np.array(STRAIGHT) if problem.is_genome else self._fit_shapes())

    def _fit_shapes(self) -> Floats:
        streams = self.streams
        activities = np.where(self.done.seen == OFF, self.landmarks.none[:, None], self.rough_levels)
        activities[streams.inputs] = self.seen_inputs
        shapes = []
        for source in streams.sources:
            sample = activities[source, ~np.isnan(activities[source])]
            if not (self.measured[source] or source in streams.inputs):
                sample = np.append(sample, UNMEASURED)
            low, high = np.quantile(sample, [0.01, 0.99])
            low = sample.min() if (self.done.seen[source] == OFF).any() else low
            is_logarithm = self.scale.power == 0 and source not in streams.inputs
            shapes.append(shapes_over(sample, low, high, self.scale.unit[source] if is_logarithm else None))
        return np.reshape(shapes, (len(shapes), len(SHAPES), 4))

    def _lay_out_rows(self) -> None:
        timeline, streams, scale = self.timeline, self.streams, self.scale
        self.held = np.ascontiguousarray(self.done.hold != FREE, np.uint8)
        self.pinned = np.zeros((streams.hidden, len(timeline)), np.uint8)
        self.pinned[: len(streams.regulators)] = self.done.seen[streams.regulators]
        self.multiplier, self.shift = map(np.ascontiguousarray, self.landmarks.resting_terms(self.done))
        starts = timeline.kind_of_row == START
        firsts = self.rough_levels[:, starts]
        seen = (~np.isnan(firsts)).sum(1)
        self.start_mean = np.nansum(firsts, 1) / (seen + 0.5)
        self.start_variance = (
            np.nansum((firsts - self.start_mean[:, None]) ** 2, 1) + 2 * START_VARIANCE
        ) / (seen + 2)
        self.multiplier[:, starts] = 0
        self.shift[:, starts] = np.where(
            self.held[:, starts], self.shift[:, starts], self.start_means(timeline.conditions[starts])
        )
        # How each level moves with the logarithm of the amount of material in a sample
        is_amount = scale.power > 0 and self.landmarks.has_zero
        loading = (scale.power * scale.centre if is_amount else 1) / scale.unit * self.measured
        self.loading_size = float(np.sqrt(np.sum(loading**2) / max(self.measured.sum(), 1))) or 1.0
        self.loading = loading / self.loading_size
        # A factor would take the treatments' shared route, which a cause can forecast.
        self.largest_factor_sd = 0.0
        if not (self.problem.is_genome or len(self.routed_treatments)):
            self.largest_factor_sd = largest_factor_sd(
                timeline, self.rough_levels.T, self.loading, self.treatments[self.common_treatments].T
            )

    @cached_property
    def without_depth(self) -> Floats:
        """A genome's `rough_levels`. A zero stands for its sample's limit of detection, so faint genes would
        all seem to move together with the depth. Each loses the part that is quadratic in that limit."""
        limits = centred(np.where(self.censored, self.readings, np.nan))
        limit = (limits.sum(0) / np.maximum(self.censored.sum(0), 1)).round(9)
        trends = centred(np.vstack([limit, limit**2]))
        slopes = np.linalg.lstsq(trends.T, centred(self.readings).T)[0]
        # Zeros also scatter, or else two genes with one read in the same sample would look alike.
        scatter = np.random.default_rng(0).normal(0, ZERO_SD, self.readings.shape) / self.scale.unit[:, None]
        levels = self.readings - slopes.T @ trends + scatter * (self.censored & (self.scale.power == 0))
        return self.timeline.row_means(levels[:, np.argsort(self.timeline.samples)])

    def free_factors(self, data: Data) -> Mask:
        """[sample]: whether its readings are shares of a total that was not measured."""
        loads = np.full(len(data), np.nan) if data.load is None else data.load
        return np.isnan(loads) & (self.scale.whole is not None and self.scale.power == 0)

    def factor_sds(self, data: Data, usual: float) -> Floats:
        """[sample]: of what all its readings share."""
        return np.where(self.free_factors(data), FREE_FACTOR * self.loading_size, usual + 1e-6)

    @cached_property
    def common_treatments(self) -> Indices:
        """The rows of `treatments` that several cultures had, and whose targets are open."""
        is_given = self.treatments != np.median(self.treatments, 1, keepdims=True)
        is_common = self.timeline.cultures_with(is_given) >= LEAST_CULTURES
        pushes = self.streams.pushes
        is_common[-len(pushes) :] &= [
            push.kind == "action" and not push.own and not push.targets for push in pushes
        ]
        return np.flatnonzero(is_common)

    @cached_property
    def routed_treatments(self) -> Indices:
        """Those of them that may act through the hidden causes."""
        edges = self.problem.edges
        is_open = np.isin(np.arange(len(edges.opened)), edges.sources[edges.opened.any(0)])
        is_open = np.r_[is_open, is_open[self.streams.inputs], np.ones(len(self.streams.pushes), bool)]
        routed = self.common_treatments[is_open[self.common_treatments]]
        return routed if len(routed) >= LEAST_ROUTED else routed[:0]

    @cached_property
    def swinging(self) -> Mask:
        """[component]: whether it keeps to a rhythm of about five samples or fewer, undisturbed."""
        levels = self.rough_levels.T - column_means(self.rough_levels.T)
        variance = column_means(levels**2) + 1e-12
        culture = self.timeline.culture
        swings = np.zeros(len(variance), bool)
        for lag in (1, 2):
            rows = np.flatnonzero(culture[lag:] == culture[:-lag])
            correlation = column_means(levels[rows] * levels[rows + lag]) / variance
            swings |= correlation < -max(SWINGING, 3 / np.sqrt(len(rows) + 1))
        return swings & ~self.done.disturbed.any(1)

    def _find_screened_rows(self) -> Mask:
        """[row]: whether something is disturbed there that few cultures have disturbed."""
        is_disturbed = self.done.disturbed
        for values, push in zip(self.pushes, self.streams.pushes, strict=True):
            is_disturbed[push.targets or (), :] |= (values > 0) & (push.kind == "scale")
        is_rare = self.timeline.cultures_with(is_disturbed) < SCREENED_SHARE * len(self.timeline.firsts)
        return is_disturbed[is_rare].sum(0) > 0

    @property
    def usual_inputs(self) -> Floats:
        """[input]: its level where nothing says otherwise."""
        doses = np.zeros(self.problem.n_components)
        doses[self.streams.inputs] = self.usual_doses
        return self.scale.input_levels(doses)[self.streams.inputs]

    def start_means(self, conditions: Integers) -> Floats:
        """[component, trajectory]. A stated chance of starting on puts the mean between low and high."""
        chances = np.tile(self.problem.initial, (len(self.problem.conditions) + 1, 1))
        for own, condition in zip(chances, self.problem.conditions.values(), strict=False):
            own[list(condition.initial)] = list(condition.initial.values())
        middle, high = self.landmarks.middle, self.landmarks.high
        return np.where(chances == 0.5, self.start_mean, middle + (2 * chances - 1) * (high - middle))[
            conditions
        ].T

    def _unjudged(self) -> Mask:
        """Of `SignedEdges`: those that keep their prior, as nothing suggests that one end varies."""
        edges = self.problem.edges
        levels = self.rough_levels.copy()
        levels[self.streams.inputs] = self.seen_inputs
        values = np.where(self.scale.is_input, levels.T[self.timeline.row_of_sample], self.data.values)
        still = ~varies(values)
        still &= self.scale.is_input | ~self.done.disturbed.any(1)
        still[[target for push in self.streams.pushes for target in push.targets or ()]] = False
        is_known = np.isin(np.arange(len(still)), edges.sources[(edges.present == 1).any(0)])
        still &= (self.measured > 0) | self.scale.is_input | ~(edges.present.any(1) | is_known)
        return still[edges.sources] | still[:, None]

    def _lay_out_priors(self) -> None:
        problem, edges, streams = self.problem, self.problem.edges, self.streams
        shape = problem.n_components, len(self.columns)
        priors = WeightPriors(*(np.full(shape, value, np.float32) for value in (np.nan, 0.5, 1)))
        self.silent = self._unjudged() & (edges.present > 0) & (edges.present < 1)
        chances = np.where(self.silent, 0, np.where(edges.opened, np.nan, edges.present))
        places = self.columns.stream_of_component[edges.sources]
        priors.chance[:, streams.of_sources] = 0
        priors.chance[:, places[places >= 0]] = chances[:, places >= 0]
        priors.positive[:, places[places >= 0]] = edges.positive[:, places >= 0]
        sizes = iter(self.courses.sizes)
        for stream, push in enumerate(streams.pushes, streams.first_push):
            columns = self.columns.stream_of_column == stream
            if push.targets is not None:
                priors.chance[:, columns] = np.isin(np.arange(shape[0]), push.targets)[:, None]
            if push.own:
                priors.chance[:, stream] = push.kind == "bias"
            if push.kind == "course":
                size = next(sizes)
                priors.chance[:, stream] = size > 0
                priors.size[:, stream] = np.where(size > 0, size, 1)
        priors.chance[self.measured == 0, streams.of_causes] = 0  # its own noise is a cause
        priors.chance[self.movable == 0] = 0
        self.weight_priors = priors
        self.max_in_degree = shape[0] if problem.max_in_degree is None else problem.max_in_degree


def push_values(streams: Streams, timeline: Timeline) -> Floats:
    """[push, row]. An action that was not recorded counts as each, in proportion to how often that was
    taken."""
    values = streams.push_values(timeline.arrived_by, timeline.conditions, timeline.clock, np.zeros((2, 1)))
    recorded = max((timeline.arrived_by >= 0).sum(), 1)
    for row, push in zip(values, streams.pushes, strict=True):
        if push.action is not None:
            row += timeline.unrecorded * row.sum() / recorded
    return values


def centred(values: Floats) -> Floats:
    """Along the last of two axes, with 0 for NaN."""
    return np.nan_to_num(values - column_means(values.T)[:, None])


def _quantiles(levels: Floats, shares: list[float]) -> Floats:
    """[share, component]."""
    ordered = np.sort(levels)
    counts = (~np.isnan(levels)).sum(1)
    places = (np.array(shares)[:, None] * np.maximum(counts - 1, 0)).round().astype(np.intp)
    return np.where(counts > 0, ordered[np.arange(len(levels)), places], np.array([[-2], [-1], [1], [2]]))


def _is_plausible(values: Floats, strays: Mask) -> Mask:
    """An intervention may move a component far, but hardly beyond twice the range of all the readings."""
    usual = values[~strays & ~np.isnan(values)]
    if not usual.size:
        return np.zeros(values.shape, bool)
    return (usual.min() - np.ptp(usual) <= values) & (values <= usual.max() + np.ptp(usual))
