"""An inference that takes one step at a time."""

from fasteeinfer.api.data import Data
from fasteeinfer.api.inference import infer
from fasteeinfer.api.result import Result
from fasteeinfer.engines.exact.online import OnlineFilter


class Online(OnlineFilter):
    """Make one with `solve(problem).online()`, then call `update` at each step.

    At any moment it agrees with `infer` on the data so far. Only `result` can adapt to drivers that were
    poorly seen, or inputs that change: the running scores take them as the problem states them.
    """

    @property
    def data(self) -> Data:
        """The data so far."""
        return Data.of(super().data)

    def result(self) -> Result:
        """The full result for the data so far."""
        problem, method, data = self._cache.problem, self._method, self.data
        if problem.adapted_to(data, method.is_literal)[0] is not problem:
            return infer(problem, data, method.likelihood, account=method.account)
        return Result.of(self.conclude())
