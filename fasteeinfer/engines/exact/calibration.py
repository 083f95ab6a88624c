"""Calibration: what a Boolean problem leaves out, settled before the search. `calibrate` has the steps.

To *fit* a timing is to find the best models, the noise and the levels under it: see `Fitter`. To *race*
timings is far quicker: a particle filter scores each on a model that was fitted under another.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

import fasteeinfer._evidence as _evidence
from fasteeinfer._particles import IN_TURN, Particles
from fasteeinfer.core import SUBSTANTIAL, Data, Engine, Job, Method, Request, Settings, Timings
from fasteeinfer.engines.shared.series import Series
from fasteeinfer.inference.climbing import HOPELESS, climb
from fasteeinfer.kernels.lanes import WIDTH
from fasteeinfer.measurement.base import Measurement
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
from fasteeinfer.utils import (
    GRACE,
    SIDE_SHARE,
    Budget,
    DeclinedError,
    Floats,
    Indices,
    Int32s,
    Ints,
    Tick,
    descending,
    log_sum,
    part_of,
    silent,
)

from .boolean_compiler import MAX_INERT, BooleanCompiler
from .cache import ModelCache
from .cost import SECONDS_PER_OPERATION, count_classes
from .scorer import Scorer

LEAST_NOISE = 1e-4  # even of an input, or particles that all began wrong would stay so
MOST_NOISE = 0.45
MOST_UNDONE = 0.85  # of the way, that a step of EM is taken to leave
FEW_PARTICLES = 64  # enough to compare trials, which share their random numbers
Trial = tuple[float, int, float]  # inertia, substeps and noise


class ParticleFilter:
    """Some data, ready for the particle filter under any candidate, timing and noise."""

    def __init__(self, problem: BooleanModel, data: Data) -> None:
        self._problem = problem
        self._series = series = Series.of(data, np.arange(len(data.trajectories)))
        self.rows = len(data)
        self.is_measured = series.rows >= 0
        self._readings = series.readings(0, len(series.table))
        self._successors = lru_cache(1)(self._successors_of)
        # Transitions are linear in the noise, so those at 0 and at 0.5 give them all.
        masks = action_masks(problem.actions, problem.n_components)
        designs = [problem.condition(name) for name in series.conditions]
        flips = [np.maximum(problem.flip_probabilities(level), LEAST_NOISE) for level in (0.0, 0.5)]
        moves = np.array([[move_table(problem, each, masks, design) for design in designs] for each in flips])
        unrecorded = moves[:, :, :-1].mean(2, keepdims=True)  # the mean over the actions
        self._moves, at_half = np.concatenate([moves, unrecorded], 2).reshape(
            2, len(designs), -1, len(flips[0]), 4
        )
        self._slopes = 2 * (at_half - self._moves)
        self.chances_to_flip = data.followed().sum() * np.count_nonzero(flips[1] - flips[0])

    def measure_by(self, problem: BooleanModel) -> Floats:
        """Use its measurement parameters from now on. Returns the log densities [row, component, value]."""
        densities = problem.log_densities(self._readings)
        self._evidence = densities.copy()
        _evidence.rescale(self._evidence, False, np.zeros(len(densities)))
        return np.maximum(densities[self.is_measured], -1e4)  # so that their differences are finite

    def under(self, settings: Int32s, count: int = FEW_PARTICLES) -> Particles:
        """So many particles of one candidate."""
        successors = self._successors(tuple(settings))
        return Particles(successors, self._moves, self._slopes, self._series.table, self._evidence, count)

    def _successors_of(self, settings: Ints) -> Int32s:
        problem = self._problem
        successors = candidate_successors(problem, settings).astype(np.int32)
        if drivers := mask(problem.drivers, problem.n_components):  # they last through a step
            successors ^= (successors ^ np.arange(len(successors), dtype=np.int32)) & drivers
        return successors


class _NoiseSteps:
    """EM for the log of the noise. EM crawls where flips are hard to tell from misreadings: each step leaves
    undone a steady share of the way. The last two steps show that share, so the next can make up for it."""

    def __init__(self, noise: float) -> None:
        self.noise = noise
        self._undone = 0.4

    def restart(self, chances_to_flip: int) -> None:
        """On other data."""
        self._chances_to_flip = chances_to_flip
        self._last: tuple[float, float] | None = None  # the log of the noise, and EM's step from it

    def step(self, slope: float) -> float:
        """From the log-likelihood's derivative in the noise. Returns about what the step gains."""
        noise = self.noise
        here = math.log(noise)
        pull_of_prior = math.log(noise / USUAL_NOISE) / NOISE_SPREAD**2
        excess_flips = slope * noise * (1 - noise) - pull_of_prior
        expected_flips = self._chances_to_flip * noise + NOISE_SPREAD**-2
        em_step = math.log(max(1 + excess_flips / expected_flips, 0.1))
        if self._last is not None and abs(here - self._last[0]) > 1e-3:
            self._undone = np.clip(1 + (em_step - self._last[1]) / (here - self._last[0]), 0, MOST_UNDONE)
        self._last = here, em_step
        step = np.clip(em_step / (1 - self._undone), -1.5, 1.5)
        self.noise = min(max(noise * math.exp(step), LEAST_NOISE), MOST_NOISE)
        return excess_flips * (math.log(self.noise) - here) / 2


class Option(NamedTuple):
    """One way to fill in a timing that was left out."""

    network: Mapping[str, float]  # keys of `[network]`
    log_prior: float = 0.0
    noise: float = USUAL_NOISE  # to start from
    log_odds: float = 0.0  # on the timing that it was raced against


class Fit(NamedTuple):
    problem: BooleanModel  # with nothing left out
    timing: Option
    leaders: Settings  # the best first; none before the first search
    log_priors: Floats = np.zeros(0)  # of each leader; of its whole class, if the classes were listed
    alike: bool = False  # whether the components' levels are taken to be alike: see `Measurement.fit`
    log_posterior: float = 0.0  # once `weighed`

    @property
    def trial(self) -> Trial:
        """The best model's."""
        best = self.leaders[0].tolist()
        return *timing_of(self.problem, best), noise_level(self.problem, best)


MOST_ROWS = 20_000  # that EM reads
ROUNDS = 12  # of EM, at the most
# A round that gains fewer nats than both together is the last.
SETTLED = 0.4
SETTLED_PER_ROW = 5e-4
PARTICLE_STEPS = 100_000  # particles x rows in a round, if that makes from one to four times `FEW_PARTICLES`

# The search for leaders is fitted to estimates of its seconds, and reads no clock.
SEARCHES = 4  # in one fit, at the most
SEARCH_SECONDS = 0.5  # of one search, unless the budget has no room for one and a half fits
QUICK_SCAN = 0.003  # seconds of scoring every class, which a climb is not worth saving
RANKING_ROWS = 300, 1000  # that models and timings are compared on: the least, and the most
SCORED = 32, 256  # the classes that one search usually scores: the least, and the most
SWEEPS = 3, 160  # of annealing: the least and the most


class Fitter:
    """Fits the noise and the measurement parameters under one timing, with the actions taken as given.

    `fit` alternates between two steps. The exact filter finds the best few models, the *leaders*, under the
    current parameters. Then EM refines the parameters under the very best. Its E-step is a particle smoother
    with fixed random numbers, so it is repeatable, and a wide network costs little more than a narrow one.
    Longer data than it can afford are sampled, evenly from all the trajectories.
    """

    def __init__(self, engine: Engine, job: Job, threads: int, budget: Budget) -> None:
        self._engine = engine
        self._threads = threads
        self.budget = budget
        self._seconds = min(SEARCH_SECONDS, budget.seconds / (1.5 * SEARCHES))
        self.given = given = require_network(job.problem)
        self.data = job.data
        self.fits_noise = not given.noise_levels
        self.fits_levels = not given.observation.complete
        # The best model of such a network hardly depends on the parameters, or they on it.
        self._is_mostly_known = 2 * len(given.unknowns) < 3 * len(given.components)
        self.rows = self.data.stretches(MOST_ROWS)[0]
        self._particles = ParticleFilter(
            given if self.rows is self.data else given.with_any_start(), self.rows
        )
        self.choose_ranking_rows(given)

    def can_afford(self, problem: BooleanModel) -> bool:
        """To fit under that problem's timing, in the time that is left."""
        rows = min(len(self.data), RANKING_ROWS[0])
        return SCORED[0] * _seconds_per_row(problem) * rows < self.budget.left

    def choose_ranking_rows(self, problem: BooleanModel) -> None:
        """From now on, compare on as many rows as that problem's timing allows."""
        classes = min(max(problem.n_candidates, SCORED[0]), SCORED[1])
        count = self._seconds / (classes * _seconds_per_row(problem))
        self._ranking_rows, rows = self.data.stretches(int(np.clip(count, *RANKING_ROWS)))
        self._starts_midway = not set(rows[self._ranking_rows.starts[:-1]]) <= set(self.data.starts)
        self.ranking_particles = self._particles
        if self._ranking_rows is not self.data:
            self.ranking_particles = ParticleFilter(self._for_ranking(self.given), self._ranking_rows)

    def _for_ranking(self, problem: BooleanModel) -> BooleanModel:
        return problem.with_any_start() if self._starts_midway else problem

    def _scorer(self, fit: Fit) -> Scorer:
        job = Job(self._for_ranking(fit.problem), self._ranking_rows, Method("conventional"))
        return Scorer(self._engine, ModelCache(job.problem, self._threads), job)

    def under(self, fit: Fit, timing: Option) -> Fit:
        """A start for another timing."""
        network = {**timing.network, "noise": timing.noise} if self.fits_noise else timing.network
        return fit._replace(problem=fit.problem.with_parameters(network), timing=timing)

    def first_guess(self, timing: Option) -> Fit:
        """With levels from the readings alone."""
        problem = self.given.with_parameters({}, self.given.observation.fit(self.rows))
        return self.under(Fit(problem, timing, np.zeros((0, len(problem.unknowns)), np.int32)), timing)

    def fit(self, fit: Fit, tick: Tick) -> Fit:
        """From this start, until the best model stays the same."""
        classes = count_classes(fit.problem, hurried=True) or math.inf
        seconds_each = _seconds_per_row(fit.problem) * len(self._ranking_rows)
        affordable = self._seconds / seconds_each  # classes
        is_few = classes <= max(WIDTH, affordable / 3, min(SCORED[1], 10 * affordable))
        a_climb = 4 * sum(len(unknown.values) - 1 for unknown in self.given.unknowns)  # candidates scored
        is_quick = classes <= max(a_climb, QUICK_SCAN / seconds_each)
        for done in range(SEARCHES):
            tick(done / SEARCHES)
            earlier = fit.leaders
            scorer = self._scorer(fit)
            if is_few and (is_quick or not self._is_mostly_known):
                fit = _with_best_classes(fit, scorer)
            else:
                starts = earlier if done else self._starts(fit, is_few)
                met, log_posteriors = climb(scorer, starts, math.inf if is_few else affordable / 2)
                leaders = met[_leading(log_posteriors)] if len(met) else starts[:1]
                fit = fit._replace(leaders=leaders, log_priors=fit.problem.log_prior(leaders))
            is_settled = done and (fit.leaders[0] == earlier[0]).all()
            if is_settled or not (self.fits_noise or self.fits_levels):
                break
            fit = self.refined(fit)
            if self._is_mostly_known or not self.budget.left:
                break
        return fit

    def _starts(self, fit: Fit, is_few: bool) -> Settings:
        """For a first climb. It cannot reach a rule that needs several edges at once, so among many classes
        it starts from walkers that were annealed along with their hidden paths."""
        problem = self._for_ranking(fit.problem)
        if is_few:
            likeliest = [[factor.log_mass.argmax() for factor in problem.space.factors]]
            return fit.leaders if len(fit.leaders) else problem.space.settings(np.array(likeliest))
        from fasteeinfer.engines.shared.walkers import LANES, WarmStart

        rng = np.random.default_rng(0)
        settings = problem.draw_settings(LANES, rng)
        if paths := WarmStart.of(problem, self._ranking_rows):
            walkers = paths.start(settings, rng)
            sweeps = int(np.clip(self._seconds / (LANES * paths.seconds), *SWEEPS))
            for heat in np.linspace(1, -1, sweeps).clip(0):
                walkers = paths.sweep(walkers, heat, rng, self._threads)
            settings = walkers["settings"]
        return np.concatenate([fit.leaders, settings])

    def refined(self, fit: Fit) -> Fit:
        """With the parameters from EM under the best model. On long data the noise starts on a sample."""
        steps = _NoiseSteps(fit.trial[2])
        if self.fits_noise and 4 * self.ranking_particles.rows < self._particles.rows:
            self._em(fit, self.ranking_particles, steps, fits_levels=False)
        problem = self._em(fit, self._particles, steps, self.fits_levels)
        if self.fits_noise:
            problem = problem.with_parameters({"noise": float(f"{steps.noise:.2g}")})
        return fit._replace(problem=problem)

    def _em(self, fit: Fit, particles: ParticleFilter, steps: _NoiseSteps, fits_levels: bool) -> BooleanModel:
        """Leaves the noise in `steps`, and returns the problem with its new levels."""
        problem = fit.problem
        inertia, substeps, _ = fit.trial
        steps.restart(particles.chances_to_flip)
        is_wide = problem.n_states > 16 * FEW_PARTICLES  # so the search will cost far more anyway
        multiple = 4 if is_wide else np.clip(PARTICLE_STEPS // particles.rows // FEW_PARTICLES, 1, 4)
        densities = particles.measure_by(problem)
        for _ in range(ROUNDS):
            trial = inertia, substeps, steps.noise
            by_step, slope = particles.under(fit.leaders[0], multiple * FEW_PARTICLES).smooth(trial)
            on = by_step[particles.is_measured]
            gained = steps.step(slope) if self.fits_noise else 0.0
            if fits_levels:
                problem = problem.with_parameters(
                    {}, self.given.observation.fit(self.rows, on, alike=fit.alike)
                )
                before = densities
                densities = particles.measure_by(problem)
                change = densities - before
                gained += float((change[..., 0] + on * (change[..., 1] - change[..., 0])).sum())
            if gained < SETTLED + SETTLED_PER_ROW * particles.rows:
                break
        return problem

    def weighed(self, fit: Fit) -> Fit:
        """With its log posterior: summed over its leaders, and up to a constant."""
        log_posteriors = self._scorer(fit).score(fit.leaders).log_likelihood + fit.log_priors
        total = float(log_sum(log_posteriors)) + fit.timing.log_prior
        if self.fits_noise:
            total -= (math.log(fit.problem.noise_levels[0] / USUAL_NOISE) / NOISE_SPREAD) ** 2 / 2
        return fit._replace(log_posterior=total)

    def rough_log_likelihood(self, fit: Fit) -> float:
        """Of the best model."""
        scale = self.ranking_particles.measure_by(fit.problem).max(2).sum()
        return scale + self.ranking_particles.under(fit.leaders[0]).race([fit.trial], math.inf)[0]


def _seconds_per_row(problem: BooleanModel) -> float:
    return SECONDS_PER_OPERATION * max(BooleanCompiler(problem).breadth, 64)


def _leading(log_posteriors: Floats) -> Indices:
    """The best, and up to a block of them in all."""
    best = descending(log_posteriors.round(6))[:WIDTH]
    return best[log_posteriors[best] >= log_posteriors[best[0]] - HOPELESS]


def _with_best_classes(fit: Fit, scorer: Scorer) -> Fit:
    space = fit.problem.space
    classes = space.classes
    log_priors = space.log_mass_of(classes)
    best = _leading(scorer.score(classes).log_likelihood + log_priors)
    return fit._replace(leaders=space.settings_of(best), log_priors=log_priors[best])


# The choice of timings.

CLEAR_LEAD = math.log(SUBSTANTIAL)  # a timing that is less far behind is worth fitting
# Log-odds against the best timing. These and the next were chosen on the `WrongTiming` benchmark.
WORTH_KEEPING = -3.5
PAPER_WORTH_KEEPING = -8.0  # lower, since the odds leave out the actions, and perhaps most of the rows
MOST_TIMINGS = 4
LESS_NOISE = 0.35  # a wrong timing passes for noise, so each other one is also raced with this share of it
SLOW = 0.4  # an inertia to try where the best models could be imitating one
# No engine computes updates in turn, and the timing that fits such data best often has wrong edges. This one
# fits them worse, but gave a wrong edge in 2% of 120 networks of five components, against 18%.
LIKE_TURNS = {"inertia": 0.5, "substeps": 3}
# Components of a network that is calibrated here for every engine, and that is raced against updates in turn.
# With more, the filter costs more than sampling, the particles miss most orders, and wrong edges are rare.
MOST_CALIBRATED = 10
CONVINCING = 2.3  # nats, from which the network may split readings that alone show one level
HURRIED = "Some timings that a quick screen did not favour were set aside, for want of time to fit them."
TAKE_TURNS = (
    "The components seem to update one at a time, in a random order. Three slow updates a step stand for "
    "that, since timings that fit such data better give wrong edges."
)


def calibrate(engine: Engine, request: Request, tick: Tick = silent, infers_timing: bool = True) -> Job:
    """The job with everything filled in, and notes that say what was."""
    job = request.job
    infers_timing = infers_timing and bool(job.problem.open_timings) and not job.method.is_literal
    if job.problem.complete and not infers_timing:
        return job
    fitter = Fitter(engine, job, request.threads, request.budget.share(SIDE_SHARE, GRACE))
    choice = TimingChoice(fitter)

    # 1. Fit the paper's timing.
    guess = fitter.first_guess(choice.options[0])
    paper = fitter.fit(guess, part_of(tick, 0, 3))

    # 2. Levels that overlap may show only through the network, so try taking the components' to be alike.
    flat = guess.problem.observation.flat
    if fitter.fits_levels and flat and fitter.budget.left:
        levels = fitter.given.observation.fit(fitter.rows, alike=True)
        start = paper._replace(problem=paper.problem.with_parameters({}, levels), alike=True)
        splits_more = levels.flat != flat
        if splits_more and 2 * len(flat) > len(levels.components):  # the models so far mean little
            paper = _more_convincing(fitter, paper, fitter.fit(start, part_of(tick, 1, 3)))
        elif splits_more and fitter.rough_log_likelihood(start) > fitter.rough_log_likelihood(paper):
            paper = _more_convincing(fitter, paper, fitter.refined(start))
    if not infers_timing:
        return _filled_in(job, choice, [paper])

    # 3. Race the other timings, and fit those that come close. Usually none does.
    raced, in_turn = choice.race(paper)
    fits = [paper]
    if trials := choice.worth_fitting(paper, raced[0]):
        slowest = max(trials, key=lambda trial: trial.network["inertia"])
        fitter.choose_ranking_rows(fitter.under(paper, slowest).problem)
        fits = [fitter.weighed(paper)]
        for trial in trials:
            if choice.may_fit(paper, trial):
                fits.append(fitter.weighed(fitter.fit(fitter.under(paper, trial), part_of(tick, 2, 3))))

    # 4. Under a better timing other models may lead, and they may prefer yet another: race again.
    best = max(fits, key=lambda each: each.log_posterior)
    if best is not fits[0]:
        raced, in_turn = choice.race(best)
    if in_turn and choice.may_fit(best, in_turn):
        choice.notes.add(TAKE_TURNS)
        return _filled_in(job, choice, [fitter.fit(fitter.under(best, in_turn), silent)])

    # 5. Keep the best of the fits and of their close rivals, which borrow the best fit's models.
    least = max(0.0, raced[0].log_odds) + WORTH_KEEPING
    for rival in raced[:MOST_TIMINGS] if len(fits) > 1 else ():
        is_new = all(rival.network != each.timing.network for each in fits)
        if is_new and rival.log_odds > least and choice.may_fit(best, rival):
            fits.append(fitter.weighed(fitter.under(best, rival)))
    return _filled_in(job, choice, _worth_keeping(*fits))


def _more_convincing(fitter: Fitter, plain: Fit, other: Fit) -> Fit:
    gain = fitter.weighed(other).log_posterior - fitter.weighed(plain).log_posterior
    return other if gain > CONVINCING else plain


class TimingChoice:
    """Which timings to fit. `notes` say what the user should know of it."""

    def __init__(self, fitter: Fitter) -> None:
        self.fitter = fitter
        # The paper's is first. A stated timing is the only one.
        self.options = [Option(network, math.log(prior)) for network, prior in fitter.given.open_timings]
        self.options = self.options or [Option({})]
        self.notes: set[str] = set()

    def race(self, fit: Fit) -> tuple[list[Option], Option | None]:
        """The other options with their odds on this fit's, the best first.

        Also the option that stands for updates in a random order, if those are clearly likelier.
        """
        _, substeps, noise = fit.trial
        noises = [noise, noise * LESS_NOISE] if self.fitter.fits_noise else [noise]
        others = [option for option in self.options if option.network != fit.timing.network]
        timings = [(each.network["inertia"], int(each.network.get("substeps", substeps))) for each in others]
        is_small = fit.problem.n_components <= MOST_CALIBRATED
        stand_ins = [each for each in self.options if each.network == LIKE_TURNS and is_small]
        timings += [(1.0, IN_TURN)] * len(stand_ins)
        trials = [fit.trial, *((*timing, level) for timing in timings for level in noises)]

        particles = self.fitter.ranking_particles
        particles.measure_by(fit.problem)
        scores = particles.under(fit.leaders[0]).race(trials, -2 * PAPER_WORTH_KEEPING)
        gains = (scores[1:] - scores[0] - fit.timing.log_prior).reshape(-1, len(noises))
        raced = [
            option._replace(noise=noises[gain.argmax()], log_odds=float(gain.max()) + option.log_prior)
            for option, gain in zip(others + stand_ins, gains, strict=True)
        ]
        in_turn = raced.pop()._replace(noise=USUAL_NOISE) if stand_ins else None
        raced.sort(key=lambda option: -option.log_odds)
        return raced, in_turn if in_turn and in_turn.log_odds > CLEAR_LEAD else None

    def worth_fitting(self, paper: Fit, winner: Option) -> list[Option]:
        """The race's winner if it came close, and timings that the best models of a wrong one can hide."""
        trials = [winner] if winner.log_odds > -CLEAR_LEAD else []
        is_open = _is_mostly_open(self.fitter.given)
        rest = [option for option in self.options[1:] if not trials or option.network != winner.network]
        if trials or is_open:
            trials += [option for option in rest if not option.network["inertia"]]
        if is_open and not any(trial.network["inertia"] for trial in trials):
            trials += [option for option in rest if option.network["inertia"] == SLOW]
        return [trial for trial in trials if self.may_fit(paper, trial)]

    def may_fit(self, fit: Fit, option: Option) -> bool:
        """Whether there is time. To pass over a timing that the data favour would be to assume it away."""
        fitter = self.fitter
        is_favoured = option.log_odds > 0
        is_too_wide = option.network["inertia"] and fit.problem.n_components > MAX_INERT
        is_late = not is_favoured and fitter.budget.left < fitter.budget.seconds / 2
        if not (is_too_wide or is_late) and fitter.can_afford(fitter.under(fit, option).problem):
            return True
        if is_favoured:
            raise DeclinedError(
                f"{fit.problem.name}: the data favour a timing that the exact engine cannot afford here: "
                'use engine="paths", allow more `seconds`, or state the timing'
            )
        self.notes.add(HURRIED)
        return False


def _worth_keeping(paper: Fit, *others: Fit) -> list[Fit]:
    """The best first."""
    if all(each.log_posterior < paper.log_posterior - CLEAR_LEAD for each in others):
        return [paper]
    ranked = sorted([paper, *others], key=lambda each: -each.log_posterior)
    top = ranked[0].log_posterior
    kept = [each for each in ranked[:MOST_TIMINGS] if each.log_posterior > top + WORTH_KEEPING]
    if paper.log_posterior > top + PAPER_WORTH_KEEPING and all(each is not paper for each in kept):
        return [*kept[: MOST_TIMINGS - 1], paper]
    return kept


def _filled_in(job: Job, choice: TimingChoice, fits: list[Fit]) -> Job:
    """With the first fit's parameters, and the others' timings to average over."""
    fitter = choice.fitter
    networks = [dict(each.timing.network) for each in fits]
    for network, each in zip(networks, fits, strict=True):
        if fitter.fits_noise:
            network["noise"] = each.problem.noise_levels[0]
    problem = fitter.given.with_parameters(networks[0], fits[0].problem.observation)
    job = replace(job, problem=problem, notes=(*job.notes, *_notes(fitter, problem), *sorted(choice.notes)))
    if HURRIED in choice.notes:
        timing = job.assumptions.get("timing", {}) | {"status": "set aside"}
        job = replace(job, assumptions=job.assumptions | {"timing": timing})
    if len(fits) == 1:
        return job
    log_prior = np.array([each.timing.log_prior for each in fits])
    return replace(job, timings=Timings(networks, log_prior - log_sum(log_prior)))


def _is_mostly_open(problem: BooleanModel) -> bool:
    """Such a network's best models can imitate another timing: inertia, by edges to themselves."""
    loops = sum(unknown.kind == "edge" and unknown.source == unknown.target for unknown in problem.unknowns)
    return 2 * loops >= max(problem.n_components - len(problem.drivers) - len(problem.inputs), 1)


def _notes(fitter: Fitter, fitted: BooleanModel) -> list[str]:
    observation = fitted.observation
    names = [name for name, values in fitter.given.observation.values.items() if np.isnan(values).any()]
    parts = [f"{name} {_span(observation, name)}" for name in names]
    if fitter.fits_noise:
        parts.append(f"flip noise {fitted.noise_levels[0]:g}")
    if not parts:
        return []
    notes = [
        f"Estimated from the data: {', '.join(parts)}. "
        "These values are shared by all candidates, and were fixed before the search."
    ]
    if fitter.rows is not fitter.data:
        notes.append(f"Estimation ran the network over {len(fitter.rows):,} rows, from all over the data.")
    if observation.flat:
        notes.append(
            f"No sign of two levels in {', '.join(observation.flat)}: those readings were not split, and say "
            "nothing. To overrule this, give their `shift`."
        )
    return notes


def _span(observation: Measurement, name: str) -> str:
    fitted = observation.estimated[name]
    split = fitted & [component not in observation.flat for component in observation.components]
    values = observation.values[name][split if split.any() else fitted]
    low = f"{values.min():.3g}"
    high = f"{values.max():.3g}"
    return low if low == high else f"{low} to {high}"
