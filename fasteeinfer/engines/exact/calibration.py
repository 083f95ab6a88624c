"""Calibration: what a Boolean problem leaves out, settled before the search. It starts at `estimate`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fasteeinfer.core.job import SUBSTANTIAL, Job, Request, Timings
from fasteeinfer.core.protocols import Engine
from fasteeinfer.engines.exact.boolean_compiler import MAX_INERT
from fasteeinfer.engines.exact.fitter import BestModels, Fit, Fitter, ParticleFilter
from fasteeinfer.kernels.particles import IN_TURN
from fasteeinfer.measurement.base import Measurement
from fasteeinfer.models.boolean.dynamics import USUAL_NOISE, noise_level, timing_of
from fasteeinfer.models.boolean.model import BooleanModel
from fasteeinfer.utils.errors import DeclinedError
from fasteeinfer.utils.logspace import log_sum
from fasteeinfer.utils.progress import Tick, part_of, silent

# Which other timings the data ask for, judged by a particle filter on the best models.

FEW_PARTICLES = 64
MANY_PARTICLES = 128
PARTICLE_STEPS = 64_000
HOPELESS = 15.0  # a trial this far behind in log-likelihood is given up
UNLIKELY = 3.0  # and one that ends this far behind gets no second look
NOISE_FACTORS = 1.0, 0.35  # a wrong timing passes for noise, so the right one may need less
MODELS = 4


class Option(NamedTuple):
    """One way to fill in a timing that was left out."""

    network: Mapping[str, float]  # keys of `[network]`
    log_prior: float
    noise: float = math.nan  # the best that was tried
    log_odds: float = 0.0  # on the timing that the parameters were fitted under


def screen(
    problem: BooleanModel,
    leaders: BestModels,
    options: Sequence[Option],
    particles: ParticleFilter,
    fits_noise: bool,
) -> list[Option]:
    """The options that might hold some of the posterior, best first. The first given is the problem's own.

    A rough race on the best model rules out most. The rest are tried again, more finely, on several models.
    """
    best = leaders.settings[0]
    own = timing_of(problem, best.tolist())
    noise = noise_level(problem, best.tolist())
    levels = [noise * factor for factor in NOISE_FACTORS] if fits_noise else [noise]
    tried = [options[0]._replace(noise=noise)]
    tried += [option._replace(noise=level) for option in options[1:] for level in levels]
    trials = [
        (each.network["inertia"], int(each.network.get("substeps", own.substeps)), each.noise)
        for each in tried
    ]
    particles.measure_by(problem)
    scores = particles.race(best, trials, FEW_PARTICLES, HOPELESS)
    likeliest = 1 + len(levels) * np.arange(len(options) - 1) + scores[1:].reshape(-1, len(levels)).argmax(1)
    hopeful = [0, *likeliest[scores[likeliest] > scores[0] - UNLIKELY].tolist()]
    if len(hopeful) <= 1:
        return []
    tried = [tried[index] for index in hopeful]
    trials = [trials[index] for index in hopeful]
    count = max(FEW_PARTICLES, min(MANY_PARTICLES, PARTICLE_STEPS // particles.rows))
    by_model = [particles.race(settings, trials, count, HOPELESS) for settings in leaders.settings[:MODELS]]
    log_probs = log_sum(by_model + leaders.log_prior[:MODELS, None]) + [option.log_prior for option in tried]
    order = 1 + np.argsort(-log_probs[1:], kind="stable")
    return [tried[index]._replace(log_odds=float(log_probs[index] - log_probs[0])) for index in order]


def log_odds_of_turns(best: Fit, leaders: BestModels, particles: ParticleFilter, fits_noise: bool) -> float:
    """The log Bayes factor of updates in a random order under one of these models, against `best`."""
    settings = best.leaders.settings[0]
    noise = noise_level(best.problem, settings.tolist())
    trials = [(*timing_of(best.problem, settings.tolist()), noise)]
    trials += [(1.0, IN_TURN, noise * factor) for factor in NOISE_FACTORS[: 1 + fits_noise]]
    particles.measure_by(best.problem)
    own = particles.race(settings, trials, FEW_PARTICLES, HOPELESS)
    is_hopeless = leaders is best.leaders and own[1:].max() < own[0] - UNLIKELY
    others = () if is_hopeless else leaders.settings[:MODELS]
    found = [particles.race(each, trials[1:], FEW_PARTICLES, HOPELESS).max() for each in others]
    return float(max([own[1:].max(), *found]) - own[0])


# The few timings that a search averages over, where a problem leaves its timing out.

# A timing's log-odds.
WORTH_FITTING = -1.0
WORTH_WEIGHING = -8.0
WORTH_KEEPING = -3.5
MOST_TIMINGS = 4
SLOWEST_SCREENED = 0.6  # at first: data that ask for more inertia also prefer this much to none
SLOW = 0.4  # an inertia to try where the best models could be imitating one
SUSPICIOUS_NOISE = 0.1  # an estimate this high may stand in for a wrong timing
# No engine computes updates in turn, and the timing that fits such data best often has wrong edges. This one
# fits them worse, but gave a wrong edge in 2% of 120 networks of five components, against 18%.
LIKE_TURNS = {"inertia": 0.5, "substeps": 3}
MOST_IN_TURN = 10  # components: with more, the particles miss most orders, and wrong edges are rare anyway


class TimedFit(NamedTuple):
    fit: Fit
    option: Option
    log_posterior: float = 0.0


class TimingChoice:
    def __init__(self, fitter: Fitter, options: list[Option]) -> None:
        """The first option is the paper's timing."""
        self._fitter = fitter
        self._options = options
        self.is_hurried = False  # some timing was judged by the screen alone, for want of time

    def likely(self, usual: Fit, tick: Tick) -> list[TimedFit]:
        """The best first; none if the data ask for no other timing than `usual` was fitted under."""
        fitter = self._fitter
        others = self._screened(usual, self._options[0], SLOWEST_SCREENED)
        if not (trials := self._trials(usual, others)):
            return []
        fitter.afford(self._under(usual, max(trials, key=lambda trial: trial.network["inertia"])))
        tried = [self._weighed(usual, self._options[0])]
        for done, trial in enumerate(trials):
            if not self._may_fit(usual, trial):
                continue
            fit = fitter.fit(self._under(usual, trial), part_of(tick, done, len(trials)), usual.leaders)
            tried.append(self._weighed(fit, trial))
        best = max(tried, key=lambda each: each.log_posterior)
        if best.fit is not usual:  # other models may lead now, and they may prefer yet another timing
            others = self._screened(best.fit, best.option)
        level = max([0.0, *(other.log_odds for other in others)]) + WORTH_WEIGHING
        for other in others[:MOST_TIMINGS]:
            is_new = all(other.network != each.option.network for each in tried)
            if is_new and other.log_odds > level and self._may_fit(best.fit, other):
                fit = fitter.fit_noise(self._under(best.fit, other), best.fit.leaders)
                tried.append(self._weighed(fit, other))
        if all(each.log_posterior < tried[0].log_posterior + WORTH_FITTING for each in tried[1:]):
            return []
        papers, *_ = tried
        tried.sort(key=lambda each: -each.log_posterior)
        top = tried[0].log_posterior
        kept = [each for each in tried[:MOST_TIMINGS] if each.log_posterior > top + WORTH_KEEPING]
        # These odds leave out the actions, and perhaps most of the rows, so the paper's gets more slack.
        if papers.log_posterior > top + WORTH_WEIGHING and all(each is not papers for each in kept):
            kept = [*kept[: MOST_TIMINGS - 1], papers]
        return kept

    def in_turn(self, best: TimedFit) -> TimedFit | None:
        """The timing that stands for updates in a random order, if those are clearly likelier than `best`."""
        fitter = self._fitter
        option = next((each for each in self._options if each.network == LIKE_TURNS), None)
        if option is None or len(best.fit.problem.components) > MOST_IN_TURN:
            return None
        needed = best.option.log_prior - option.log_prior + math.log(SUBSTANTIAL)

        def is_likelier(fit: Fit) -> bool:
            return (
                log_odds_of_turns(best.fit, fit.leaders, fitter.ranking_particles, fitter.fits_noise) > needed
            )

        is_plain = is_likelier(best.fit)
        start = option._replace(noise=USUAL_NOISE, log_odds=float(is_plain))
        if not ((is_plain or self._is_suspicious(best.fit)) and self._may_fit(best.fit, start)):
            return None
        fit = fitter.fit(self._under(best.fit, start), earlier=best.fit.leaders)
        return TimedFit(fit, option) if is_plain or is_likelier(fit) else None

    def _is_suspicious(self, fit: Fit) -> bool:
        return self._fitter.fits_noise and fit.problem.noise_levels[0] > SUSPICIOUS_NOISE

    def _trials(self, usual: Fit, others: list[Option]) -> list[Option]:
        """The timings to seek the best models under, since those of a wrong timing can hide the right one."""
        fitter = self._fitter
        rest = [option._replace(noise=USUAL_NOISE) for option in self._options[1:]]
        trials = [option for option in others[:1] if option.log_odds > WORTH_FITTING]
        is_open = _is_mostly_open(fitter.given)
        if trials or is_open or self._is_suspicious(usual):
            trials += [option for option in rest if not option.network["inertia"]]
        if is_open and not any(trial.network["inertia"] for trial in trials):
            trials += [option for option in rest if option.network["inertia"] == SLOW]
        trials = [trial for trial in trials if self._may_fit(usual, trial)]
        return [
            trial for index, trial in enumerate(trials) if not index or trial.network != trials[0].network
        ]

    def _screened(self, fit: Fit, own: Option, slowest: float = 1.0) -> list[Option]:
        fitter = self._fitter
        options = sorted(self._options, key=lambda option: option.network != own.network)
        options = [option for option in options if option.network["inertia"] <= slowest]
        return screen(fit.problem, fit.leaders, options, fitter.ranking_particles, fitter.fits_noise)

    def _may_fit(self, fit: Fit, option: Option) -> bool:
        """Whether there is time. To pass over a timing that the data favour would be to assume it away."""
        budget = self._fitter.budget
        is_favoured = option.log_odds > 0
        is_too_wide = option.network["inertia"] and len(fit.problem.components) > MAX_INERT
        is_late = not is_favoured and budget.left < budget.seconds / 2
        if not (is_too_wide or is_late) and self._fitter.can_afford(self._under(fit, option)):
            return True
        if is_favoured:
            raise DeclinedError(
                f"{fit.problem.name}: the data favour a timing that the exact engine cannot afford here: "
                'use engine="paths", allow more `seconds`, or state the timing'
            )
        self.is_hurried = True
        return False

    def _under(self, fit: Fit, option: Option) -> BooleanModel:
        network = {**option.network, "noise": option.noise} if self._fitter.fits_noise else option.network
        return fit.problem.with_parameters(network)

    def _weighed(self, fit: Fit, option: Option) -> TimedFit:
        return TimedFit(fit, option, self._fitter.log_posterior(fit) + option.log_prior)


def _is_mostly_open(problem: BooleanModel) -> bool:
    """Such a network's best models can imitate another timing: inertia, by edges to themselves."""
    loops = sum(unknown.kind == "edge" and unknown.source == unknown.target for unknown in problem.unknowns)
    return 2 * loops >= max(len(problem.components) - len(problem.drivers) - len(problem.inputs), 1)


# What a network's problem leaves out, settled before the search: measurement parameters, noise and timing.
# The readings alone give a first fit, which the best few models then refine under the paper's timing. Other
# timings are fitted, and averaged over by the search, only if a quick screen finds that the data ask for
# them.

# Of a time budget, and seconds more.
BUDGET_SHARE = 0.3
GRACE = 0.3
HURRIED = "Some timings that a quick screen did not favour were set aside, for want of time to fit them."
TAKE_TURNS = (
    "The components seem to update one at a time, in a random order. Three slow updates a step stand for "
    "that, since timings that fit such data better give wrong edges."
)


def estimate(engine: Engine, request: Request, infers_timing: bool, tick: Tick = silent) -> Job:
    """The job with everything filled in, and notes that say what was."""
    job = request.job
    notes = []
    fitter = Fitter(engine, job, request.threads, request.budget.share(BUDGET_SHARE, GRACE))
    options = [Option(network, math.log(prior)) for network, prior in fitter.given.open_timings]
    usual = options[0] if options else Option({}, 0.0)
    kept = [TimedFit(fitter.first_fit(usual.network, part_of(tick, 0, 2)), usual)]
    if infers_timing:
        choice = TimingChoice(fitter, options)
        kept = choice.likely(kept[0].fit, part_of(tick, 1, 2)) or kept
        if stand_in := choice.in_turn(kept[0]):
            kept = [stand_in]
            notes.append(TAKE_TURNS)
        if choice.is_hurried:
            notes.append(HURRIED)
            timing = job.assumptions.get("timing", {}) | {"status": "set aside"}
            job = replace(job, assumptions=job.assumptions | {"timing": timing})
    networks = [dict(each.option.network) for each in kept]
    for network, each in zip(networks, kept, strict=True):
        if fitter.fits_noise:
            network["noise"] = each.fit.problem.noise_levels[0]
    problem = fitter.given.with_parameters(networks[0], kept[0].fit.problem.observation)
    job = replace(job, problem=problem, notes=(*job.notes, *_notes(fitter, problem), *notes))
    if len(kept) == 1:
        return job
    log_prior = np.array([each.option.log_prior for each in kept])
    return replace(job, timings=Timings(networks, log_prior - log_sum(log_prior)))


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
