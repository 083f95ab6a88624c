"""Calibration: what a Boolean problem leaves out, settled before the search. `calibrate` has the steps.

To *fit* a timing is to find the best models, the noise and the levels under it: see `fitter.py`. To *race*
timings is far quicker: a particle filter scores each on a model that was fitted under another.
"""

import math
from dataclasses import replace

import numpy as np

from fasteeinfer._particles import IN_TURN
from fasteeinfer.core.job import SUBSTANTIAL, Job, Request, Timings
from fasteeinfer.core.protocols import Engine
from fasteeinfer.engines.exact.boolean_compiler import MAX_INERT
from fasteeinfer.engines.exact.fitter import Fit, Fitter, Option
from fasteeinfer.measurement.base import Measurement
from fasteeinfer.models.boolean.dynamics import USUAL_NOISE
from fasteeinfer.models.boolean.model import BooleanModel
from fasteeinfer.utils.budget import GRACE, SIDE_SHARE
from fasteeinfer.utils.errors import DeclinedError
from fasteeinfer.utils.logspace import log_sum
from fasteeinfer.utils.progress import Tick, part_of, silent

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
        is_small = len(fit.problem.components) <= MOST_CALIBRATED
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
        is_too_wide = option.network["inertia"] and len(fit.problem.components) > MAX_INERT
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
