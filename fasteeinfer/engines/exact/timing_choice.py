"""The few timings that a search averages over, where a problem leaves its timing out."""

import math
from typing import NamedTuple

from fasteeinfer.core.method import SUBSTANTIAL
from fasteeinfer.engines.exact.boolean_compiler import MAX_INERT
from fasteeinfer.engines.exact.fitter import Fit, Fitter
from fasteeinfer.engines.exact.timing_screen import Option, log_odds_of_turns, screen
from fasteeinfer.models.boolean.dynamics import USUAL_NOISE
from fasteeinfer.models.boolean.model import BooleanModel
from fasteeinfer.utils.errors import DeclinedError
from fasteeinfer.utils.progress import Tick, part_of

WORTH_FITTING, WORTH_WEIGHING, WORTH_KEEPING = -1.0, -8.0, -3.5  # a timing's log-odds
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
        self._fitter, self._options = fitter, options

    def likely(self, usual: Fit, tick: Tick) -> list[TimedFit]:
        """The best first; none if the data ask for no other timing than `usual` was fitted under."""
        fitter, others = self._fitter, self._screened(usual, self._options[0], SLOWEST_SCREENED)
        if not (trials := self._trials(usual, others)):
            return []
        fitter.afford(self._under(usual, max(trials, key=lambda trial: trial.network["inertia"])))
        tried = [self._weighed(usual, self._options[0])]
        for done, trial in enumerate(trials):
            self._require_affordable(usual, trial)
            fit = fitter.fit(self._under(usual, trial), part_of(tick, done, len(trials)), usual.leaders)
            tried.append(self._weighed(fit, trial))
        best = max(tried, key=lambda each: each.log_posterior)
        if best.fit is not usual:  # other models may lead now, and they may prefer yet another timing
            others = self._screened(best.fit, best.option)
        level = max([0.0, *(other.log_odds for other in others)]) + WORTH_WEIGHING
        for other in others[:MOST_TIMINGS]:
            is_new = all(other.network != each.option.network for each in tried)
            if is_new and other.log_odds > level:
                self._require_affordable(best.fit, other)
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
        start = option._replace(noise=USUAL_NOISE)
        needed = best.option.log_prior - option.log_prior + math.log(SUBSTANTIAL)

        def is_likelier(fit: Fit) -> bool:
            return (
                log_odds_of_turns(best.fit, fit.leaders, fitter.ranking_particles, fitter.fits_noise) > needed
            )

        is_plain = is_likelier(best.fit)
        if not (is_plain or self._is_suspicious(best.fit)):
            return None
        self._require_affordable(best.fit, start)
        fit = fitter.fit(self._under(best.fit, start), earlier=best.fit.leaders)
        return TimedFit(fit, option) if is_plain or is_likelier(fit) else None

    def _is_suspicious(self, fit: Fit) -> bool:
        return self._fitter.fits_noise and fit.problem.noise_levels[0] > SUSPICIOUS_NOISE

    def _trials(self, usual: Fit, others: list[Option]) -> list[Option]:
        """The timings to seek the best models under, since those of a wrong timing can hide the right one."""
        fitter, rest = self._fitter, [option._replace(noise=USUAL_NOISE) for option in self._options[1:]]
        trials = [option for option in others[:1] if option.log_odds > WORTH_FITTING]
        is_open = _is_mostly_open(fitter.given)
        if trials or is_open or self._is_suspicious(usual):
            trials += [option for option in rest if not option.network["inertia"]]
        if is_open and not any(trial.network["inertia"] for trial in trials):
            trials += [option for option in rest if option.network["inertia"] == SLOW]
        for trial in trials:
            self._require_affordable(usual, trial)
        return [
            trial for index, trial in enumerate(trials) if not index or trial.network != trials[0].network
        ]

    def _screened(self, fit: Fit, own: Option, slowest: float = 1.0) -> list[Option]:
        fitter = self._fitter
        options = sorted(self._options, key=lambda option: option.network != own.network)
        options = [option for option in options if option.network["inertia"] <= slowest]
        return screen(fit.problem, fit.leaders, options, fitter.ranking_particles, fitter.fits_noise)

    def _require_affordable(self, fit: Fit, option: Option) -> None:
        """To pass over a timing that the data allow would be to assume it away."""
        is_too_wide = option.network["inertia"] and len(fit.problem.components) > MAX_INERT
        if is_too_wide or not self._fitter.can_afford(self._under(fit, option)):
            raise DeclinedError(
                f"{fit.problem.name}: the data allow a timing that the exact engine cannot afford here: "
                'use engine="paths", allow more `seconds`, or state the timing'
            )

    def _under(self, fit: Fit, option: Option) -> BooleanModel:
        network = {**option.network, "noise": option.noise} if self._fitter.fits_noise else option.network
        return fit.problem.with_parameters(network)

    def _weighed(self, fit: Fit, option: Option) -> TimedFit:
        return TimedFit(fit, option, self._fitter.log_posterior(fit) + option.log_prior)


def _is_mostly_open(problem: BooleanModel) -> bool:
    """Such a network's best models can imitate another timing: inertia, by edges to themselves."""
    loops = sum(unknown.kind == "edge" and unknown.source == unknown.target for unknown in problem.unknowns)
    return 2 * loops >= max(len(problem.components) - len(problem.drivers) - len(problem.inputs), 1)
