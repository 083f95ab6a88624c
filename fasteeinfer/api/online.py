"""An inference that takes one step at a time."""

from dataclasses import replace

from fasteeinfer.api.data import Data
from fasteeinfer.api.planner import plan_search, settled
from fasteeinfer.api.result import Result
from fasteeinfer.core.job import Job, Request
from fasteeinfer.core.method import Method
from fasteeinfer.core.posterior import guarded_posterior
from fasteeinfer.engines.exact.online import OnlineFilter
from fasteeinfer.utils.logspace import Floats


class Online(OnlineFilter):
    """Make one with `solve(problem).online()`, then call `update` at each step.

    At any moment it agrees with `infer` on the data so far. If the problem leaves its timing or drivers to
    the data, each score that is read is therefore a new inference.
    """

    @property
    def data(self) -> Data:
        """The data so far."""
        return Data.of(super().data)

    def _is_settled(self) -> bool:
        """Whether the running filters hold the model that `infer` would fit."""
        problem = self._cache.problem
        is_literal = self._method.is_literal
        if problem.open_timings and not is_literal:
            return False
        return not problem.drivers or problem.adapted_to(self.data, is_literal)[0] is problem

    def result(self) -> Result:
        """The full result for the data so far."""
        problem = self._cache.problem
        # An account may be pinned for someone who has yet to act, which a new request would refuse.
        request = Request(Job(problem, self.data, Method("conventional")), self._cache.threads)
        request = request.with_job(replace(request.job, method=self._method))
        if not self._is_settled():
            return Result.of(plan_search(request, self._engine).run(request.threads))
        found = self.conclude()
        found.job = replace(found.job, assumptions=settled(request).job.assumptions)
        return Result.of(found)

    @property
    def log_likelihood(self) -> Floats:
        """One for each candidate, in candidate order."""
        return self.running_scores()[0] if self._is_settled() else self.result().log_likelihood

    @property
    def posterior(self) -> Floats:
        """One for each candidate, in candidate order; all 0 if the data are impossible."""
        if not self._is_settled():
            return self.result().posterior
        return guarded_posterior(self._cache.problem, self._method, self.running_scores())
