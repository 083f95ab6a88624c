"""Calibration: what a Boolean problem leaves out, settled before the search. `calibrate` has the steps.

1. A `Fitter` estimates the measurement parameters and the noise, under the paper's timing.
2. A particle filter races the other timings on the best model. Usually none comes close, and that is all.
3. Otherwise the likeliest are fitted in the same way, and the search averages over those that remain.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fasteeinfer._particles import IN_TURN
from fasteeinfer.core.job import SUBSTANTIAL, Job, Request, Timings
from fasteeinfer.core.protocols import Engine
from fasteeinfer.engines.exact.boolean_compiler import MAX_INERT
from fasteeinfer.engines.exact.fitter import PARTICLES, Fit, Fitter
from fasteeinfer.measurement.base import Measurement
from fasteeinfer.models.boolean.dynamics import USUAL_NOISE, noise_level, timing_of
from fasteeinfer.models.boolean.model import BooleanModel
from fasteeinfer.utils.budget import GRACE
from fasteeinfer.utils.errors import DeclinedError
from fasteeinfer.utils.logspace import log_sum
from fasteeinfer.utils.progress import Tick, part_of, silent

# A timing's log-odds against the best. These and the next were chosen on the `WrongTiming` benchmark.
WORTH_FITTING = -1.0
WORTH_KEEPING = -3.5
HOPELESS = -8.0
MOST_TIMINGS = 4
LESS_NOISE = 0.35  # a wrong timing passes for noise, so each other one is also raced with this share of it
SLOW = 0.4  # an inertia to try where the best models could be imitating one
# No engine computes updates in turn, and the timing that fits such data best often has wrong edges. This one
# fits them worse, but gave a wrong edge in 2% of 120 networks of five components, against 18%.
LIKE_TURNS = {"inertia": 0.5, "substeps": 3}
MOST_IN_TURN = 10  # components: with more, the particles miss most orders, and wrong edges are rare anyway
BUDGET_SHARE = 0.3
HURRIED = "Some timings that a quick screen did not favour were set aside, for want of time to fit them."
TAKE_TURNS = (
    "The components seem to update one at a time, in a random order. Three slow updates a step stand for "
    "that, since timings that fit such data better give wrong edges."
)


class Option(NamedTuple):
    """One way to fill in a timing that was left out."""

    network: Mapping[str, float]  # keys of `[network]`
    log_prior: float
    noise: float = USUAL_NOISE  # the best that was raced
    log_odds: float = 0.0  # in that race


class TimedFit(NamedTuple):
    fit: Fit
    option: Option
    log_posterior: float = 0.0


def calibrate(engine: Engine, request: Request, infers_timing: bool, tick: Tick = silent) -> Job:
    """The job with everything filled in, and notes that say what was."""
    job = request.job
    fitter = Fitter(engine, job, request.threads, request.budget.share(BUDGET_SHARE, GRACE))
    options = [Option(network, math.log(prior)) for network, prior in fitter.given.open_timings]
    usual = options[0] if options else Option({}, 0.0)
    first = TimedFit(fitter.first_fit(usual.network, part_of(tick, 0, 2)), usual)
    choice = TimingChoice(fitter, options)
    kept = choice.likely(first, part_of(tick, 1, 2)) if infers_timing else [first]

    networks = [dict(each.option.network) for each in kept]
    for network, each in zip(networks, kept, strict=True):
        if fitter.fits_noise:
            network["noise"] = each.fit.problem.noise_levels[0]
    problem = fitter.given.with_parameters(networks[0], kept[0].fit.problem.observation)
    job = replace(job, problem=problem, notes=(*job.notes, *_notes(fitter, problem), *sorted(choice.notes)))
    if HURRIED in choice.notes:
        timing = job.assumptions.get("timing", {}) | {"status": "set aside"}
        job = replace(job, assumptions=job.assumptions | {"timing": timing})
    if len(kept) == 1:
        return job
    log_prior = np.array([each.option.log_prior for each in kept])
    return replace(job, timings=Timings(networks, log_prior - log_sum(log_prior)))


class TimingChoice:
    def __init__(self, fitter: Fitter, options: list[Option]) -> None:
        """The first option is the paper's timing."""
        self._fitter = fitter
        self._options = options
        self.notes: set[str] = set()

    def likely(self, usual: TimedFit, tick: Tick) -> list[TimedFit]:
        """The timings to average over, the best first."""
        fitter = self._fitter
        best = usual
        raced, turns = self._race(usual)
        tried = []
        if trials := self._trials(usual.fit, raced[0]):
            fitter.afford(self._under(usual.fit, max(trials, key=lambda trial: trial.network["inertia"])))
            usual = self._weighed(usual.fit, usual.option)
            for done, trial in enumerate(trials):
                if self._may_fit(usual.fit, trial):
                    start = self._under(usual.fit, trial)
                    fit = fitter.fit(start, part_of(tick, done, len(trials)), usual.fit.leaders)
                    tried.append(self._weighed(fit, trial))
            best = max([usual, *tried], key=lambda each: each.log_posterior)
        if best is not usual:  # other models may lead now, and they may prefer yet another timing
            raced, turns = self._race(best)
        if turns is not None and self._may_fit(best.fit, turns):
            self.notes.add(TAKE_TURNS)
            return [TimedFit(fitter.fit(self._under(best.fit, turns), earlier=best.fit.leaders), turns)]

        least = max(0.0, raced[0].log_odds) + WORTH_KEEPING
        for other in raced[:MOST_TIMINGS] if tried else ():
            is_new = all(other.network != each.option.network for each in (usual, *tried))
            if is_new and other.log_odds > least and self._may_fit(best.fit, other):
                tried.append(self._weighed(Fit(self._under(best.fit, other), best.fit.leaders), other))
        return _kept(usual, tried)

    def _race(self, own: TimedFit) -> tuple[list[Option], Option | None]:
        """The other options with their odds on this one, the best first.

        Also the option that stands for updates in a random order, if those are clearly likelier.
        """
        problem = own.fit.problem
        best = own.fit.leaders.settings[0]
        timing = timing_of(problem, best.tolist())
        noise = noise_level(problem, best.tolist())
        levels = [noise, noise * LESS_NOISE] if self._fitter.fits_noise else [noise]
        others = [option for option in self._options if option.network != own.option.network]
        timings = [
            (each.network["inertia"], int(each.network.get("substeps", timing.substeps))) for each in others
        ]
        turns = next((each for each in self._options if each.network == LIKE_TURNS), None)
        if turns is not None and len(problem.components) <= MOST_IN_TURN:
            others.append(turns)
            timings.append((1.0, IN_TURN))
        trials = [(*timing, noise), *((*each, level) for each in timings for level in levels)]

        particles = self._fitter.ranking_particles
        particles.measure_by(problem)
        scores = particles.race(best, trials, PARTICLES[0], -2 * HOPELESS)
        gains = (scores[1:] - scores[0] - own.option.log_prior).reshape(len(others), -1)
        raced = [
            option._replace(noise=levels[gain.argmax()], log_odds=float(gain.max()) + option.log_prior)
            for option, gain in zip(others, gains, strict=True)
        ]
        turns = raced.pop()._replace(noise=USUAL_NOISE) if timings[-1][1] == IN_TURN else None
        raced.sort(key=lambda option: -option.log_odds)
        return raced, turns if turns and turns.log_odds > math.log(SUBSTANTIAL) else None

    def _trials(self, usual: Fit, winner: Option) -> list[Option]:
        """The timings to seek the best models under, since those of a wrong timing can hide the right one."""
        trials = [winner] if winner.log_odds > WORTH_FITTING else []
        is_open = _is_mostly_open(self._fitter.given)
        rest = [option for option in self._options[1:] if not trials or option.network != winner.network]
        if trials or is_open:
            trials += [option for option in rest if not option.network["inertia"]]
        if is_open and not any(trial.network["inertia"] for trial in trials):
            trials += [option for option in rest if option.network["inertia"] == SLOW]
        return [trial for trial in trials if self._may_fit(usual, trial)]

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
        self.notes.add(HURRIED)
        return False

    def _under(self, fit: Fit, option: Option) -> BooleanModel:
        network = {**option.network, "noise": option.noise} if self._fitter.fits_noise else option.network
        return fit.problem.with_parameters(network)

    def _weighed(self, fit: Fit, option: Option) -> TimedFit:
        return TimedFit(fit, option, self._fitter.log_posterior(fit) + option.log_prior)


def _kept(usual: TimedFit, others: list[TimedFit]) -> list[TimedFit]:
    if all(each.log_posterior < usual.log_posterior + WORTH_FITTING for each in others):
        return [usual]
    ranked = sorted([usual, *others], key=lambda each: -each.log_posterior)
    top = ranked[0].log_posterior
    kept = [each for each in ranked[:MOST_TIMINGS] if each.log_posterior > top + WORTH_KEEPING]
    # These odds leave out the actions, and perhaps most of the rows, so the paper's gets more slack.
    if usual.log_posterior > top + HOPELESS and all(each is not usual for each in kept):
        return [*kept[: MOST_TIMINGS - 1], usual]
    return kept


def _is_mostly_open(problem: BooleanModel) -> bool:
    """Such a network's best models can imitate another timing: inertia, by edges to themselves."""
    loops = sum(unknown.kind == "edge" and unknown.source == unknown.target for unknown in problem.unknowns)
    return 2 * loops >= max(len(problem.components) - len(problem.drivers) - len(problem.inputs), 1)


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
