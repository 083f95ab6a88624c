"""A few good models, found quickly and again after each change to the parameters."""

from typing import NamedTuple

import numpy as np

from fasteeinfer.core.model import Model
from fasteeinfer.core.space import Settings
from fasteeinfer.engines.exact.cost import is_slow_to_list
from fasteeinfer.engines.exact.scorer import Scorer
from fasteeinfer.engines.paths.warm_start import WarmStart
from fasteeinfer.inference.climbing import HillClimber
from fasteeinfer.utils.logspace import Floats

LEADERS = 8
FAR_BEHIND = 12.0  # in log posterior
MOST_SCANNED = 10**7  # candidates whose classes are worth listing
FEW_CLASSES = 256  # a climb would score nearly as many
SECONDS_PER_STATE = 1e-10  # of one class's filter, for one row
SCAN_SHARE, CLIMB_SHARE = 0.3, 0.5  # of the shortlist's seconds; annealing may take them all
QUICK_SCAN = 0.003  # seconds that are not worth saving
CLIMBS = 4  # the rounds that a climb is expected to take
SWEEPS = 3, 40  # of annealing: the least and the most


class BestModels(NamedTuple):
    """The best first."""

    settings: Settings
    log_prior: Floats  # of its whole class, if the classes were listed


def is_mostly_known(problem: Model) -> bool:
    """So that the best model hardly depends on the parameters, or they on it."""
    return 2 * len(problem.unknowns) < 3 * len(problem.components)


class Shortlist:
    """Scans every class if that is cheap, and otherwise climbs from where the last climb ended.

    `seconds` are estimated from the work, and no clock is read. A climb may start from `earlier` leaders.
    """

    def __init__(self, seconds: float, earlier: BestModels | None = None) -> None:
        self._seconds, self._climbing_left = seconds, CLIMB_SHARE * seconds
        self._earlier = earlier
        self._here: Settings | None = None

    def leaders(self, scorer: Scorer) -> BestModels:
        problem = scorer.problem
        each = SECONDS_PER_STATE * max(scorer.cache.compiler.breadth, 64) * len(scorer.data)
        affordable = max(
            LEADERS, SCAN_SHARE * self._seconds / each, min(FEW_CLASSES, 10 * self._seconds / each)
        )
        if problem.n_candidates > MOST_SCANNED or is_slow_to_list(problem) or problem.space.size > affordable:
            climber = HillClimber(scorer, self._climbing_left / each)
            self._here = climber.climb(self._annealed(climber) if self._here is None else self._here)
            self._climbing_left = climber.budget * each
            return BestModels(self._here, problem.log_prior(self._here))
        moves = sum(len(unknown.values) - 1 for unknown in problem.unknowns)
        if is_mostly_known(problem) and problem.space.size > max(CLIMBS * moves, QUICK_SCAN / each):
            climber, likeliest = (
                HillClimber(scorer),
                [[factor.log_mass.argmax() for factor in problem.space.factors]],
            )
            climber.climb(problem.space.settings(np.array(likeliest)))
            settings, found = (each[:LEADERS] for each in climber.met())
            if len(settings):  # otherwise the data rule out all that it met
                settings = settings[found >= found[0] - FAR_BEHIND]
                return BestModels(settings, problem.log_prior(settings))
        classes = np.arange(problem.space.size)
        choices = problem.space.choices(classes)
        log_prior = problem.space.log_mass(choices)
        log_posteriors = scorer.score(classes).log_likelihood + log_prior
        best = np.argsort(-log_posteriors.round(6), kind="stable")[:LEADERS]
        best = best[log_posteriors[best] >= log_posteriors[best[0]] - FAR_BEHIND]
        return BestModels(problem.space.settings(choices[best]), log_prior[best])

    def _annealed(self, climber: HillClimber) -> Settings:
        """A start for the climb, which cannot by itself reach a rule that needs several edges at once."""
        likelihood = climber.likelihood
        problem, rng = likelihood.problem, np.random.default_rng(0)
        settings = problem.draw_settings(LEADERS, rng)
        if (paths := WarmStart.of(problem, likelihood.job.data)) is not None:
            walkers, sweeps = paths.start(settings, rng), self._seconds / (LEADERS * paths.seconds)
            for heat in np.linspace(1, -1, int(np.clip(sweeps, *SWEEPS))).clip(0):
                walkers = paths.sweep(walkers, heat, rng, likelihood.threads)
            settings = walkers["settings"]
        if self._earlier is not None:
            settings = np.concatenate([settings, self._earlier.settings])
        return settings[[climber.log_posteriors(settings).argmax()]]
