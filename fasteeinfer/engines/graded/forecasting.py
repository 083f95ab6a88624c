"""Following any trajectories with an ensemble of a posterior's draws, which is an ensemble Kalman filter."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from fasteeinfer.core import Data, Forecast, Posterior, StateEstimator, moments, time_numbers, with_settling
from fasteeinfer.models.graded.dynamics import READING_NOISE, SETTLED_NOISE, TIE, State, Step
from fasteeinfer.models.graded.interventions import FREE
from fasteeinfer.models.graded.model import MOST_FOLLOWED
from fasteeinfer.utils import Floats, Indices, Mask, TooLargeError

from .design import GradedDesign, Observations
from .draws import StoredDraw
from .timeline import START, Timeline

MODELS, MEMBERS = 64, 16  # of a forecast: the draws, and the trajectories that each simulates
FILTER_MODELS = 16
LEVELS_AT_ONCE = 1 << 21
CHANCE = 2.5  # standard errors, within which a correlation among the members is taken for none
MOST_COUPLED = 300  # readings that correct one another's levels
SAMPLE, DEGREES_OF_FREEDOM = 20_000, 4  # for the surprise that heavy-tailed errors give
WILD = 4.0  # standard deviations from its forecast, beyond which the reading is blamed, and not the dynamics


class Followed(NamedTuple):
    """One row of several trajectories. Levels are [draw and member, trajectory, component]."""

    rows: Indices
    before: Floats  # its own readings
    after: Floats


class Ensemble:
    """States are [draw, part, trajectory, member]."""

    def __init__(self, draws: list[StoredDraw], data: Data, shown: Mask, rng: Generator) -> None:
        """`shown` [sample, component] marks the readings that may be used."""
        self._draws = draws
        self._design = design = draws[0].design
        self._rng = rng
        self.timeline = timeline = Timeline(design.problem, data, design.clock)
        self.seen = Observations(design.scale, data, timeline)
        self._shown = shown.T & ~np.isnan(self.seen.levels)
        self._done = timeline.under(timeline.arrived_by)
        self._done.hold[design.streams.inputs] = FREE
        self._done.dose[design.streams.inputs] = timeline.doses(design.full_dose, design.usual_doses)[0]
        self._inputs = design.input_levels(timeline)[1]
        count = design.problem.n_components
        self.noise = (
            np.exp([draw["kinetics"][:count, READING_NOISE] for draw in draws]).repeat(MEMBERS, 0)
            * design.movable
        )
        self.factor_sd = float(np.sqrt(np.mean([draw["factor_sd"] ** 2 for draw in draws])))
        self._factor_sds = design.factor_sds(data, self.factor_sd)

    def __iter__(self) -> Iterator[Followed]:
        timeline = self.timeline
        lengths = np.diff(timeline.starts)
        width = State.width(self._design.streams) * len(self._draws) * MEMBERS
        for batch in np.array_split(
            np.argsort(-lengths), min(len(lengths), 1 + width * len(lengths) // LEVELS_AT_ONCE)
        ):
            states = np.array([self._start(draw, timeline.starts[batch]) for draw in self._draws])
            for place in range(lengths[batch[0]]):
                rows = timeline.starts[batch[lengths[batch] > place]] + place
                states = states[:, :, : len(rows)]
                self._advance(states, rows)
                before = self._levels(states)
                for trajectory, row in enumerate(rows):
                    for sample in timeline.samples[slice(*timeline.first_sample[row : row + 2])]:
                        self._correct(states[:, :, trajectory], sample)
                yield Followed(rows, before, self._levels(states))

    def _levels(self, states: Floats) -> Floats:
        levels = states[:, : self._design.problem.n_components].transpose(0, 3, 2, 1)
        return np.array(levels.reshape(-1, *levels.shape[2:]))

    def _step(self, rows: Indices) -> Step:
        timeline = self.timeline
        members = rows.repeat(MEMBERS)
        return Step(
            self._done.take(members),
            timeline.arrived_by[members],
            timeline.conditions[members],
            timeline.steps[members],
        )

    def _start(self, draw: StoredDraw, rows: Indices) -> Floats:
        """From the prior. What no one recorded is like that of a fitted trajectory, or else its reverse."""
        design, streams, rng = self._design, self._design.streams, self._rng
        members = rows.repeat(MEMBERS)
        states = np.zeros((State.width(streams), len(members)))
        start = State.of(states, streams)
        means = design.start_means(self.timeline.conditions[members])
        start.levels[:] = rng.normal(means, np.sqrt(design.start_variance)[:, None]).clip(
            *(each[:, None] for each in (design.landmarks.floor, design.landmarks.ceiling))
        )
        kinetics = draw["kinetics"][streams.components :, :, None]
        start.hidden[:] = np.exp(kinetics[:, SETTLED_NOISE] / 2) * rng.standard_normal(start.hidden.shape)
        start.hidden[: len(streams.regulators)] += (
            kinetics[: len(streams.regulators), TIE] * start.levels[streams.regulators]
        )
        fitted = draw["weights"][:, len(streams) :]
        for place in np.unique(design.columns.own_place):
            own = fitted[:, design.columns.own_place == place]
            start.own[place] = np.take_along_axis(own, rng.choice(own.shape[1], start.levels.shape), 1)
            if streams.pushes[streams.own[place] - streams.first_push].kind != "action":
                reversal = 0.5 / (np.count_nonzero(own, 1) + 1)  # under Jeffreys's prior on the sign
                start.own[place][rng.random(start.levels.shape) < reversal[:, None]] *= -1
        start.clock[:] = self.timeline.clock[members]
        start.window[:] = rng.choice(draw["window"], len(members)).T
        draw.dynamics.begin(start, self._step(rows))
        return states.reshape(len(states), len(rows), MEMBERS)

    def _advance(self, states: Floats, rows: Indices) -> None:
        timeline = self.timeline
        moves = timeline.kind_of_row[rows] != START
        step = self._step(rows[moves])
        for draw, own in zip(self._draws, states, strict=True) if moves.any() else ():
            shocks = draw.dynamics.shocks(len(step.gaps), self._rng)
            own[:, moves] = draw.dynamics.step(own[:, moves].reshape(len(own), -1), step, shocks).reshape(
                len(own), -1, MEMBERS
            )
        states[:, self._design.streams.inputs] = self._inputs[:, rows, None]

    def _correct(self, states: Floats, sample: int) -> None:
        """States [draw, part, member], by one sample's readings, each of which is perturbed by its noise."""
        read = np.flatnonzero(self._shown[:, sample])
        for some in np.array_split(read, -(-len(read) // MOST_COUPLED)) if len(read) else ():
            design, rng = self._design, self._rng
            parts = np.arange(states.shape[1] - 3)
            if design.problem.is_genome:  # its readings tell only of their own levels and of the activities
                parts = np.r_[some, parts[len(design.held) :]]
            members = states[:, parts].swapaxes(0, 1).reshape(len(parts), -1)
            places = parts.searchsorted(some)
            noise = self.noise.T[some] + self.seen.sampling_variance[some, sample, None]
            shared = design.loading[some, None] * self._factor_sds[sample]
            expected = rng.normal(members[places], np.sqrt(noise)) + shared * rng.standard_normal(
                noise.shape[1]
            )
            errors = self.seen.levels[some, sample, None] - expected
            errors = np.where(self.seen.censored[some, sample, None], np.minimum(errors, 0), errors)
            covariances = _thinned_covariances(members, places)
            spreads, axes = np.linalg.eigh(covariances[places])
            total = axes * spreads.clip(0) @ axes.T + np.diag(noise.mean(1)) + shared @ shared.T
            members = members + covariances @ np.linalg.solve(total, errors)
            landmarks = design.landmarks
            is_free = design.movable > self._done.hold[:, self.timeline.row_of_sample[sample]]
            free = np.flatnonzero(is_free[parts[parts < len(is_free)]])
            members[free] = members[free].clip(
                landmarks.none[parts[free], None] + 1e-3 if landmarks.has_zero else -np.inf
            )
            states[:, parts] = members.reshape(len(members), len(states), -1).swapaxes(0, 1)


def _thinned_covariances(members: Floats, read: Indices) -> Floats:
    """[part, read part]. Correlations that chance could give are left out, since hundreds would add up."""
    centred = members - members.mean(1, keepdims=True)
    sds = np.sqrt((centred**2).mean(1, keepdims=True))
    covariances = centred @ centred[read].T / members.shape[1]
    return np.where(
        np.abs(covariances) * np.sqrt(members.shape[1]) > CHANCE * sds * sds[read].T, covariances, 0
    )


def forecast(
    design: GradedDesign, posterior: Posterior, data: Data, given: int | None, rng: Generator
) -> tuple[Floats, Floats]:
    """See `Engine.forecast`."""
    numbers = time_numbers(data)
    data = with_settling(design.problem, data)
    recorded = data.recorded()
    shown = np.zeros(data.values.shape, bool)
    shown[recorded] = True if given is None else (numbers <= given)[:, None]
    ensemble = Ensemble(StoredDraw.spaced(design, posterior.summary, MODELS), data, shown, rng)
    levels = np.empty((len(ensemble.noise), len(ensemble.timeline), len(data.columns)))
    for rows, before, after in ensemble:
        levels[:, rows] = before if given is None else after
    levels = levels[:, ensemble.timeline.row_of_sample[recorded]]
    data = data.as_recorded()
    scale, landmarks = design.scale, design.landmarks
    values = landmarks.values(levels)
    errors = np.sqrt(ensemble.noise[:, None]) * rng.standard_normal(levels.shape)
    if scale.whole is None:
        errors += design.loading * rng.normal(0, ensemble.factor_sd, (*levels.shape[:2], 1))
    noisy = np.where((values == 0) & (scale.power == 0), 0, scale.values(levels + errors))
    return scale.as_read(values, data.depth), scale.detected(scale.as_read(noisy, data.depth), rng)


def affordable_rows(components: int) -> int:
    """In about a second."""
    if components > MOST_FOLLOWED:
        raise TooLargeError("following a genome takes minutes, so it is left to `cross_validate`")
    return max(8, 8000 // (40 + components))


def rows_in_whole(posterior: Posterior) -> Indices:
    """Where each row of its data lies in those that it was inferred from."""
    data, whole = posterior.data, posterior.whole or posterior.data
    if data is whole:
        return data.row_numbers
    numbers = {name: number for number, name in enumerate(whole.trajectories)}
    rows = []
    for name, first, end in zip(data.trajectories, data.starts, data.starts[1:], strict=False):
        begin, stop = whole.starts[numbers[name] : numbers[name] + 2]
        rows.append(
            begin + np.searchsorted(whole.times[begin:stop], data.times[first]) + np.arange(end - first)
        )
    return np.concatenate(rows)


class LevelEstimator(StateEstimator):
    """Levels are in the readings' units."""

    def __init__(self, posterior: Posterior, design: Callable[[], GradedDesign]) -> None:
        self.problem = posterior.problem
        self.data = posterior.data
        self.settings = posterior.summary.by_posterior.settings
        self.weights = np.full(len(self.settings), 1 / len(self.settings))
        self.covered = np.nan
        self._posterior = posterior
        self._design = design
        self._rows = rows_in_whole(posterior)

    @cached_property
    def _followed(self) -> tuple[Ensemble, Floats]:
        """With [sample, component] the predicted level, the variance of its reading, and the filtered
        level."""
        summary = self._posterior.summary
        draws = StoredDraw.spaced(self._design(), summary, FILTER_MODELS)
        ensemble = Ensemble(
            draws, self.data, summary.draws["bad"][self._rows] < 0.5, np.random.default_rng(0)
        )
        found = np.empty((3, len(ensemble.timeline), len(self.data.columns)))
        for rows, before, after in ensemble:
            found[:, rows] = before.mean(0), before.var(0) + ensemble.noise.mean(0), after.mean(0)
        return ensemble, found[:, ensemble.timeline.row_of_sample]

    def predicted(self) -> Floats:
        return self._design().landmarks.values(self._followed[1][0])

    def filtered(self) -> Floats:
        return self._design().landmarks.values(self._followed[1][2])

    def smoothed(self) -> Floats:
        return self._posterior.summary.draws["smoothed"][self._rows]

    def activities(self) -> dict[str, Floats]:
        draws = self._posterior.summary.draws
        if "activities" not in draws:
            return super().activities()
        names = [self.problem.components[regulator] for regulator in draws["regulators"]]
        return dict(zip(names, draws["activities"][self._rows].T, strict=True))

    def path(self) -> Floats:
        """Levels are continuous, so their posterior mean stands for the likeliest path."""
        return self.smoothed()

    def forecast(self, rng: Generator) -> Forecast:
        """A forecast's errors lie between normal and Student's t, so the wider of the two is expected."""
        design = self._design()
        ensemble, (predicted, variance, _) = self._followed
        variance = variance + ensemble.seen.sampling_variance.T + (design.loading * ensemble.factor_sd) ** 2
        errors = ensemble.seen.levels.T - predicted
        ratios = np.ma.masked_invalid(errors / np.where(design.loading > 0, design.loading, np.nan))
        errors -= np.outer(np.ma.median(ratios, 1).filled(0) * design.free_factors(self.data), design.loading)
        errors /= np.sqrt(variance + 1e-12)
        errors[ensemble.seen.censored.T & (errors > 0)] = 0  # it was expected to be below its limit
        drawn = rng.standard_t(DEGREES_OF_FREEDOM, SAMPLE) / np.sqrt(2), rng.standard_normal(SAMPLE)
        heavy, light = (moments(np.zeros(2), _surprise(each), np.array(1 / SAMPLE), 1) for each in drawn)
        expected = np.array([np.minimum(heavy.excess, light.excess), *np.maximum(heavy[1:], light[1:])])
        parts = np.broadcast_to(expected[..., None, None], (3, 2, *errors.shape)).copy()
        parts[0] += _surprise(errors)
        return Forecast(*np.where(np.isnan(errors), 0, parts))


def _surprise(errors: Floats) -> Floats:
    """Its two parts, for standardised errors."""
    whole, usual = (2.5 * np.log1p(each**2 / 2) for each in (errors, errors.clip(-WILD, WILD)))
    return np.array([whole - usual, usual])
