"""Fitting a network's noise and measurement parameters under one timing.

`Fitter.fit` alternates between finding the `best_models` and EM under the best, on a `ParticleFilter`.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

import fasteeinfer._evidence as _evidence
from fasteeinfer._particles import Particles
from fasteeinfer.core.data import Data
from fasteeinfer.core.job import Job, Method
from fasteeinfer.core.model import Model
from fasteeinfer.core.protocols import Engine
from fasteeinfer.core.space import Settings
from fasteeinfer.engines.exact.boolean_compiler import BooleanCompiler
from fasteeinfer.engines.exact.cache import ModelCache
from fasteeinfer.engines.exact.cost import count_classes
from fasteeinfer.engines.exact.scorer import Scorer
from fasteeinfer.engines.shared.series import Series
from fasteeinfer.engines.shared.walkers import LANES, WarmStart
from fasteeinfer.inference.climbing import HillClimber
from fasteeinfer.models.boolean.dynamics import (
    NOISE_SPREAD,
    USUAL_NOISE,
    action_masks,
    candidate_successors,
    move_table,
    noise_level,
    timing_of,
)
from fasteeinfer.models.boolean.model import BooleanModel, require_network
from fasteeinfer.models.boolean.network import mask
from fasteeinfer.utils.budget import Budget
from fasteeinfer.utils.logspace import Floats, Int32s, log_sum
from fasteeinfer.utils.progress import Tick, part_of, silent

# Some data, ready for the particle filter under any candidate, timing and noise.

LEAST_FLIP = 1e-4  # even of an input, or particles that all began wrong would stay so
LEAST_DENSITY = -1e4  # as a log: differences of these must be finite
Trial = tuple[float, int, float]  # inertia, substeps and noise


class ParticleFilter:
    def __init__(self, problem: BooleanModel, data: Data) -> None:
        series = Series.of(data, np.arange(len(data.trajectories)))
        self._problem = problem
        self._steps = series.table
        self._measured = series.rows >= 0
        self.rows = len(data)
        self._readings = series.readings(0, len(series.table))
        masks = action_masks(problem.actions, len(problem.components))
        designs = [problem.condition(name) for name in series.conditions]
        flips = [np.maximum(problem.flip_probabilities(level), LEAST_FLIP) for level in (0.0, 0.5)]
        moves = np.array([[move_table(problem, each, masks, design) for design in designs] for each in flips])
        quiet, noisy = np.concatenate([moves, moves[:, :, :-1].mean(2, keepdims=True)], 2)
        self._moves = quiet.reshape(*quiet.shape[:3], 4)
        self._slopes = 2 * (noisy - quiet).reshape(self._moves.shape)
        self._successors: dict[bytes, Int32s] = {}  # of the latest candidate
        flippable = int(np.count_nonzero(flips[1] - flips[0]))
        self.cells = (len(data) - len(data.trajectories)) * flippable

    def measure_by(self, problem: BooleanModel) -> Floats:
        """Use its measurement parameters from now on. Returns the log densities [row, component, value]."""
        densities = problem.log_densities(self._readings)
        self._evidence = densities.copy()
        _evidence.rescale(self._evidence, False, np.zeros(len(densities)))
        return np.maximum(densities if self._measured.all() else densities[self._measured], LEAST_DENSITY)

    def race(self, settings: Int32s, trials: list[Trial], count: int, margin: float) -> Floats:
        """Each trial's log-likelihood, less a constant; -inf if it fell `margin` behind the first's."""
        return self._particles(settings, count).race(trials, margin)

    def smooth(self, settings: Int32s, trial: Trial, count: int) -> tuple[Floats, float]:
        """The probability [row, component] of being on, and the log-likelihood's derivative in the noise."""
        on, score = self._particles(settings, count).smooth(trial)
        return on[self._measured], score

    def _particles(self, settings: Int32s, count: int) -> Particles:
        if settings.tobytes() not in self._successors:
            problem = self._problem
            successors = candidate_successors(problem, settings.tolist()).astype(np.int32)
            if drivers := mask(problem.drivers, len(problem.components)):  # they last through a step
                successors ^= (successors ^ np.arange(len(successors), dtype=np.int32)) & drivers
            self._successors = {settings.tobytes(): successors}
        successors = self._successors[settings.tobytes()]
        return Particles(successors, self._moves, self._slopes, self._steps, self._evidence, count)


# Expectation-maximisation of a network's noise and measurement parameters, under one good model.
# The hidden states come from a particle smoother with fixed random numbers, so the result is repeatable, and
# a wide network costs little more than a narrow one. Actions are taken as given.

LEAST_NOISE = 1e-4
MOST_NOISE = 0.45
SLOWEST = 0.85  # the most that an EM step for the noise is taken to leave undone
ROUNDS = 12
# A round that gains less log posterior than both together is the last.
SETTLED = 0.4
SETTLED_PER_ROW = 5e-4
# The least and most; and how many, times the rows, are usual.
PARTICLES = (64, 256)
PARTICLE_STEPS = 100_000


def gain(before: BooleanModel, after: BooleanModel, settings: Int32s, particles: ParticleFilter) -> float:
    """Roughly what other measurement parameters add to the log-likelihood."""
    log_probs = []
    trial = *timing_of(before, settings.tolist()), noise_level(before, settings.tolist())
    for problem in before, after:
        scale = particles.measure_by(problem).max(2).sum()
        log_probs.append(scale + particles.race(settings, [trial], PARTICLES[0], math.inf)[0])
    return float(log_probs[1] - log_probs[0])


def particle_count(problem: BooleanModel, rows: int) -> int:
    """More where the search will cost far more anyway."""
    least, most = PARTICLES
    return most if problem.n_states > 4 * most else min(max(PARTICLE_STEPS // rows // least, 1) * least, most)


def log_noise_prior(noise: float) -> float:
    return -0.5 * (math.log(noise / USUAL_NOISE) / NOISE_SPREAD) ** 2


class _NoiseSteps:
    """EM alone crawls where flips are hard to tell from misreadings, so a secant stretches each step."""

    def __init__(self, value: float) -> None:
        self.value = value
        self._undone = 0.4

    def restart(self, cells: int) -> None:
        """On data with this many chances of a flip."""
        self._cells = cells
        self._last: tuple[float, float] | None = None  # the log of the noise, and EM's step from it

    def step(self, score: float) -> float:
        """From the log-likelihood's derivative. Returns about what the step gains."""
        noise = self.value
        here = math.log(self.value)
        slope = score * noise * (1 - noise) - math.log(noise / USUAL_NOISE) / NOISE_SPREAD**2
        plain = math.log(max(1 + slope / (self._cells * noise + NOISE_SPREAD**-2), 0.1))
        if self._last is not None and abs(here - self._last[0]) > 1e-3:
            self._undone = min(max(1 + (plain - self._last[1]) / (here - self._last[0]), 0.0), SLOWEST)
        self.value = min(
            max(noise * math.exp(min(max(plain / (1 - self._undone), -1.5), 1.5)), LEAST_NOISE), MOST_NOISE
        )
        self._last = here, plain
        return slope * (math.log(self.value) - here) / 2


# A few good models, found quickly and again after each change to the parameters.

LEADERS = 8
FAR_BEHIND = 12.0  # in log posterior
FEW_CLASSES = 256  # a climb would score nearly as many
SECONDS_PER_STATE = 1e-10  # of one class's filter, for one row
QUICK_SCAN = 0.003  # seconds that are not worth saving
SWEEPS = 3, 160  # of annealing: the least and the most


class BestModels(NamedTuple):
    """The best first."""

    settings: Settings
    log_prior: Floats  # of its whole class, if the classes were listed


def is_mostly_known(problem: Model) -> bool:
    """So that the best model hardly depends on the parameters, or they on it."""
    return 2 * len(problem.unknowns) < 3 * len(problem.components)


def best_models(scorer: Scorer, seconds: float, earlier: BestModels | None, anneals: bool) -> BestModels:
    """By scoring every class if that is cheap, and otherwise by a climb from the `earlier` ones or afresh.

    `seconds` are estimated from the work, and no clock is read.
    """
    problem = scorer.problem
    each = SECONDS_PER_STATE * max(scorer.cache.compiler.breadth, 64) * len(scorer.data)
    affordable = max(LEADERS, seconds / 3 / each, min(FEW_CLASSES, 10 * seconds / each))
    size = count_classes(problem, hurried=True) or math.inf
    is_listed = size <= affordable
    a_climb = 4 * sum(len(unknown.values) - 1 for unknown in problem.unknowns)
    if is_listed and (not is_mostly_known(problem) or size <= max(a_climb, QUICK_SCAN / each)):
        classes = np.arange(problem.space.size)
        log_prior = problem.space.log_mass_of(classes)
        found = scorer.score(classes).log_likelihood + log_prior
        best = np.argsort(-found.round(6), kind="stable")[:LEADERS]
        best = best[found[best] >= found[best[0]] - FAR_BEHIND]
        return BestModels(problem.space.settings_of(best), log_prior[best])

    starts = [] if earlier is None else [earlier.settings]
    if is_listed and not starts:  # few unknowns, so the prior's favourite will do
        likeliest = [[factor.log_mass.argmax() for factor in problem.space.factors]]
        starts = [problem.space.settings(np.array(likeliest))]
    elif anneals and not is_listed:
        starts.append(_annealed(scorer, seconds))
    start = np.concatenate(starts)
    climber = HillClimber(scorer, math.inf if is_listed else seconds / 2 / each)
    climber.climb(start[[climber.log_posteriors(start).argmax()]] if len(start) > 1 else start)
    met, found = climber.met()
    settings = met[found >= found[0] - FAR_BEHIND][:LEADERS] if len(met) else start[:1]
    return BestModels(settings, problem.log_prior(settings))


def _annealed(scorer: Scorer, seconds: float) -> Settings:
    """Starts for the climb, which cannot by itself reach a rule that needs several edges at once."""
    rng = np.random.default_rng(0)
    settings = scorer.problem.draw_settings(LANES, rng)
    if (paths := WarmStart.of(scorer.problem, scorer.data)) is None:
        return settings
    walkers = paths.start(settings, rng)
    sweeps = int(np.clip(seconds / (LANES * paths.seconds), *SWEEPS))
    for heat in np.linspace(1, -1, sweeps).clip(0):
        walkers = paths.sweep(walkers, heat, rng, scorer.threads)
    return walkers["settings"]


# Fits a network's noise and measurement parameters, under one timing at a time.

MOST_ROWS = 20_000  # that EM reads
RANKING_ROWS = 300, 1000  # that models and timings are compared on: the least, and the most
RANKED = 32  # models that a fit scores, at the least
# For each search for the best models; and how many share a budget.
USUAL_SECONDS = 0.5
SEARCHES = 6
SCANS = 3
CONVINCING = 2.3  # the gain at which the network may split what the readings alone left flat


class Fit(NamedTuple):
    problem: BooleanModel  # complete
    leaders: BestModels


class Fitter:
    """Longer data than it can afford are sampled, evenly from all the trajectories."""

    def __init__(self, engine: Engine, job: Job, threads: int, budget: Budget) -> None:
        self._engine = engine
        self._threads = threads
        self.budget = budget
        self._alike = False
        self._seconds = min(USUAL_SECONDS, budget.seconds / SEARCHES)
        self.given = require_network(job.problem)
        self.data = job.data
        self.fits_noise = not self.given.noise_levels
        self._fits_levels = not self.given.observation.complete
        self.rows = self.data.stretches(MOST_ROWS)[0]
        self._particles = ParticleFilter(
            self.given if self.rows is self.data else self.given.with_any_start(), self.rows
        )
        self.afford(self.given)

    def can_afford(self, problem: BooleanModel) -> bool:
        """To fit under that problem's timing, in the time that is left."""
        rows = min(len(self.data), RANKING_ROWS[0])
        return RANKED * SECONDS_PER_STATE * BooleanCompiler(problem).breadth * rows < self.budget.left

    def afford(self, problem: BooleanModel) -> None:
        """From now on, compare on as many rows as that problem's timing allows."""
        models = min(max(problem.n_candidates, RANKED), FEW_CLASSES)
        count = self._seconds / (models * SECONDS_PER_STATE * BooleanCompiler(problem).breadth)
        self._ranking_rows, rows = self.data.stretches(int(np.clip(count, *RANKING_ROWS)))
        self._joins = (
            len(rows) < len(self.data)
            and not np.isin(rows[self._ranking_rows.starts[:-1]], self.data.starts).all()
        )
        is_whole = self._ranking_rows is self.data
        self.ranking_particles = (
            self._particles if is_whole else ParticleFilter(self._suited(self.given), self._ranking_rows)
        )

    def first_fit(self, network: Mapping[str, float], tick: Tick) -> Fit:
        """From the readings alone, under these keys of `[network]`."""
        given = self.given
        levels = given.observation.fit(self.rows)
        start = given.with_parameters(
            {**network, "noise": USUAL_NOISE} if self.fits_noise else network, levels
        )
        fit = self.fit(start, part_of(tick, 0, 2))
        if not (self._fits_levels and levels.flat and self.budget.left):
            return fit
        # Levels that overlap may show only through the network.
        alike = given.observation.fit(self.rows, alike=True)
        if alike.flat == levels.flat:
            return fit
        start = fit.problem.with_parameters({}, alike)
        best = fit.leaders.settings[0]
        is_mostly_flat = 2 * len(levels.flat) > len(given.components)  # so the best models mean little
        if not (is_mostly_flat or gain(fit.problem, start, best, self.ranking_particles) > 0):
            return fit
        self._alike = True
        if is_mostly_flat:
            other = self.fit(start, part_of(tick, 1, 2))
        else:
            other = Fit(self._refined(start, best), fit.leaders)
        self._alike = self.log_posterior(other) > self.log_posterior(fit) + CONVINCING
        return other if self._alike else fit

    def fit(self, problem: BooleanModel, tick: Tick = silent, earlier: BestModels | None = None) -> Fit:
        """Alternates between finding the best models and refining the parameters for the best."""
        leaders = best_models(self._scorer(problem), self._seconds, earlier, anneals=True)
        for done in range(SCANS if self.fits_noise or self._fits_levels else 0):
            tick(done / SCANS)
            best = leaders.settings[0]
            problem = self._refined(problem, best)
            if is_mostly_known(problem) or not self.budget.left:
                break
            leaders = best_models(self._scorer(problem), self._seconds, leaders, anneals=False)
            if (leaders.settings[0] == best).all():
                break
        return Fit(problem, leaders)

    def log_posterior(self, fit: Fit) -> float:
        """Summed over its leaders, up to a constant."""
        scores = self._scorer(fit.problem).score(fit.leaders.settings).log_likelihood
        log_prior = log_noise_prior(fit.problem.noise_levels[0]) if self.fits_noise else 0.0
        return float(log_sum(scores + fit.leaders.log_prior)) + log_prior

    def _suited(self, problem: BooleanModel) -> BooleanModel:
        """To the ranking rows, which may join a trajectory part of the way through."""
        return problem.with_any_start() if self._joins else problem

    def _refined(self, problem: BooleanModel, best: Int32s) -> BooleanModel:
        """With a better noise and measurement parameters. On long data the noise starts on a sample."""
        noise = _NoiseSteps(noise_level(problem, best.tolist()))
        if self.fits_noise and 4 * self.ranking_particles.rows < self._particles.rows:
            self._em(problem, best, self.ranking_particles, noise, fits_levels=False)
        problem = self._em(problem, best, self._particles, noise, self._fits_levels)
        return problem.with_parameters({"noise": float(f"{noise.value:.2g}")}) if self.fits_noise else problem

    def _em(
        self,
        problem: BooleanModel,
        best: Int32s,
        particles: ParticleFilter,
        noise: _NoiseSteps,
        fits_levels: bool,
    ) -> BooleanModel:
        timing = timing_of(problem, best.tolist())
        densities = particles.measure_by(problem)
        count = particle_count(problem, particles.rows)
        noise.restart(particles.cells)
        for _ in range(ROUNDS):
            on, score = particles.smooth(best, (*timing, noise.value), count)
            gained = noise.step(score) if self.fits_noise else 0.0
            if fits_levels:
                levels = self.given.observation.fit(self.rows, on, alike=self._alike)
                problem = problem.with_parameters({}, levels)
                before = densities
                densities = particles.measure_by(problem)
                change = densities - before
                gained += float(change[..., 0].sum() + np.vdot(on, change[..., 1] - change[..., 0]))
            if gained < SETTLED + SETTLED_PER_ROW * particles.rows:
                break
        return problem

    def _scorer(self, problem: BooleanModel) -> Scorer:
        job = Job(self._suited(problem), self._ranking_rows, Method("conventional"))
        return Scorer(self._engine, ModelCache(job.problem, self._threads), job)
