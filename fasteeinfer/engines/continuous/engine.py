"""The engine for general HMMs with continuous unknowns.

Its results hold a problem with those unknowns filled in, which the exact engine then explains.
"""

from collections.abc import Mapping
from typing import Any

from numpy.random import Generator

from fasteeinfer.core.environment import Draw
from fasteeinfer.core.estimators import Controller
from fasteeinfer.core.job import Cost, Job, Request
from fasteeinfer.core.posterior import Posterior
from fasteeinfer.core.protocols import Delegating, Search
from fasteeinfer.engines.continuous.likelihood import TabularLikelihood
from fasteeinfer.engines.continuous.maximum import FitOptions, maximise
from fasteeinfer.engines.continuous.results import as_listed
from fasteeinfer.models.tabular.functions import ONE_PROCESS
from fasteeinfer.models.tabular.problem import TabularProblem
from fasteeinfer.utils.errors import InputError, TooLargeError
from fasteeinfer.utils.progress import Tick, silent

MOST_CANDIDATES = 2000  # each gets a fit of its own


class ContinuousEngine(Delegating):
    name = "continuous"

    def refusal(self, request: Request) -> InputError | None:
        problem = request.job.problem
        return None if problem.parameters else InputError(f"{problem.name} has no continuous unknown")

    def is_plainly_best(self, request: Request) -> bool:
        return True

    def cost(self, request: Request) -> Cost:
        seconds = 1e-7 * len(request.job.data) * request.job.problem.n_states * 4000
        return Cost("sample", seconds, 20 * seconds, 0.0)

    def _likelihood(self, request: Request) -> TabularLikelihood:
        problem = request.job.problem
        if not (isinstance(problem, TabularProblem) and problem.parameters):
            raise InputError(f"{problem.name} has no continuous unknown to fit, so use `infer`")
        if problem.n_candidates > MOST_CANDIDATES:
            raise TooLargeError(
                f"{problem.name} lists {problem.n_candidates:,} candidates, and beside continuous unknowns "
                f"the limit is {MOST_CANDIDATES:,}. Give a continuous prior to those that are numbers."
            )
        return TabularLikelihood.of(problem, request.job.data, request.job.method, request.threads)

    def fit(self, request: Request, options: FitOptions, tick: Tick = silent) -> Posterior:
        return maximise(self, request.job, self._likelihood(request), options, tick)

    def draws(
        self, posterior: Posterior, count: int, rng: Generator, trajectory: int | None = None
    ) -> list[Draw]:
        """A fit has no posterior, so its draws are at the estimate."""
        if "sample" not in posterior.summary.draws:
            return self.exact.draws(posterior, count, rng, trajectory)
        listed, settings = as_listed(posterior)
        return [
            draw._replace(settings=settings[draw.settings[0]])
            for draw in self.exact.draws(listed, count, rng, trajectory)
        ]

    def controller(
        self, posterior: Posterior, goal: int, condition: str | None, rng: Generator
    ) -> Controller | None:
        listed = as_listed(posterior)[0] if "sample" in posterior.summary.draws else posterior
        return self.exact.controller(listed, goal, condition, rng)

    def plan(self, request: Request, tick: Tick = silent) -> Search[Any]:
        likelihood = self._likelihood(request)
        if request.spread:
            raise InputError(f"{request.job.problem.name}: {ONE_PROCESS}")
        if request.search == "exhaustive":
            raise InputError(f"{likelihood.box.names[0]} is continuous, so the search cannot be exhaustive")
        from fasteeinfer.engines.continuous.sampling import ParameterSampler

        return ParameterSampler(self, request, likelihood, tick)

    def restore(self, job: Job, search: str, options: Mapping[str, Any]) -> Search[Any]:
        raise InputError(f"{job.problem.name}: {ONE_PROCESS}")
