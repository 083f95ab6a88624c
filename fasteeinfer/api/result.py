"""What an inference returns."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, cast

from fasteeinfer.api.data import Data
from fasteeinfer.api.network import Network
from fasteeinfer.api.registry import pack_posterior, unpack_posterior
from fasteeinfer.api.result_tables import ResultTables
from fasteeinfer.core import suspects
from fasteeinfer.core.posterior import Posterior
from fasteeinfer.explain import forecasts, tables
from fasteeinfer.explain.parameters import choices
from fasteeinfer.inference import course
from fasteeinfer.io.stored import store
from fasteeinfer.models.network_tables import NetworkTables
from fasteeinfer.utils.errors import ConvergenceWarning, InputError

if TYPE_CHECKING:
    import pandas as pd

    from fasteeinfer.explain.advice import Advice
    from fasteeinfer.explain.fit import Check
    from fasteeinfer.explain.states import States
    from fasteeinfer.explain.verdict import Verdict


class Result(ResultTables):
    """The posterior over a problem's candidates. Printing it gives a summary; each table is a DataFrame.

    Attributes:
        problem: the problem, with any parameters that were left out filled in.
        data: what it was inferred from.
        likelihood: the name of the one that was used.
        search: how the answer was found, such as "exhaustive" or "sample".
        seed: of any random draws.
    """

    @classmethod
    def of(cls, found: Posterior) -> Self:
        job = found.job if isinstance(found.data, Data) else replace(found.job, data=Data.of(found.data))
        return cls(job, found.engine, found.search, found.summarise, found.scores, found.threads)

    @property
    def data(self) -> Data:
        return cast(Data, self.job.data)

    def course(self, candidates: Sequence[Any] | None = None) -> course.Course:
        """The log-likelihood, its terms and the posterior after each row: for these candidates, or all."""
        settings = None if candidates is None else self.problem.settings_of(candidates)
        return course.course(self, settings)

    def states(self, candidates: Sequence[Any] | None = None) -> "States":
        """The hidden states, `filtered`, `smoothed` and as a `path`: over the posterior, or under these."""
        from fasteeinfer.explain.states import States

        self._warn_if_unconverged()
        return States(self, candidates)

    def forecast(self, data: Data, given: int | None = 1, *, seed: int = 0) -> "pd.DataFrame":
        """trajectory, time, component, reading, mean, median, low, high: what these trajectories should do.

        They need not have been fitted. Their conditions, actions and inputs are taken as given. `mean` and
        `median` are those of the hidden level, in the table's units. `low` and `high` hold the reading with
        probability 0.9.

        Args:
            data: from `read_data`. Readings may be blank.
            given: how many of each trajectory's first times are shown. With None, all those before each.
        """
        self._warn_if_unconverged()
        return forecasts.forecast(self, data, given, seed)

    def forecast_draws(self, data: Data, given: int | None = 1, *, seed: int = 0) -> forecasts.ForecastDraws:
        """The `levels` and `readings` of a forecast. After the given times, a draw is one possible future."""
        self._warn_if_unconverged()
        return forecasts.forecast_draws(self, data, given, seed)

    def choices(self) -> "pd.DataFrame":
        """For a general HMM: how often each action was chosen in each run of states, and expected."""
        return self._frame(choices(self), ("states", "action", "choices", "observed", "expected"))

    def surprises(self, count: int | None = 5) -> "pd.DataFrame":
        """The `count` most surprising measurements, then as many actions; None gives every step's."""
        from fasteeinfer.explain.surprises import surprises

        self._warn_if_unconverged()
        return surprises(self, count)

    @property
    def suspect_cells(self) -> "pd.DataFrame":
        """Readings that are far from every level, and whether they were `discounted` for it."""
        return tables.frame(self.suspects.rows(), suspects.COLUMNS)

    @property
    def verdict(self) -> "Verdict":
        """How far to trust the result, as the terminal, the JSON summary and the page all say it."""
        from fasteeinfer.explain.verdict import verdict

        return verdict(self)

    def check(self, level: float = 0.01, seed: int = 0) -> "Check":
        """Whether the leading models could have produced the data. `level` is the rate of false alarms."""
        from fasteeinfer.explain.fit import check

        self._warn_if_unconverged()
        return check(self, level, seed)

    def next_action(
        self, trajectory: int | str = -1, *, horizon: int = 2, samples: int = 500, seed: int = 0
    ) -> "Advice":
        """The best action for the goal at the end of a trajectory, and the one expected to teach most.

        What an action teaches is averaged over `samples` imagined futures of `horizon` steps.
        """
        from fasteeinfer.explain.advice import next_action

        self._warn_if_unconverged()
        return next_action(self, trajectory, horizon, samples, seed)

    def to_dict(self) -> dict[str, Any]:
        """The summary that `--json` prints. Numbers that are not finite become None."""
        return tables.summary(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the result, its problem, data and seed, for `load_result`."""
        store.write(path, "result", self.to_dict() | pack_posterior(self))

    def network(self, model: Any = None) -> Network:
        """The most probable network, or that of a row of `models`. Drivers have no rule, so become inputs.

        If networks that behave differently are tied for first place, none is picked: it is an error.
        """
        from fasteeinfer.explain.best import best_settings

        problem = self.problem
        problem.description.require_network()
        assert isinstance(problem, NetworkTables)
        if model is None:
            settings, cautions = best_settings(self)
            for caution in cautions:
                kind = ConvergenceWarning if caution == self.diagnostics.get("warning") else UserWarning
                warnings.warn(caution, kind, stacklevel=2)
            model = problem.values_of(settings)
        elif hasattr(model, "keys") and "rank" in model:
            model = {unknown.name: model[unknown.name] for unknown in problem.unknowns}
        return Network.of(problem.network(model))

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page."""
        from fasteeinfer.report.page import save_page

        save_page(self, path)

    def _repr_html_(self) -> str:
        from fasteeinfer.report.document import summary
        from fasteeinfer.report.page import as_html

        return as_html("fragment.html", sections=summary(self))

    def __repr__(self) -> str:
        from fasteeinfer.report.document import summary
        from fasteeinfer.report.text import as_text

        return as_text(summary(self))


def load_result(path: str | os.PathLike[str]) -> Result:
    """A result that `Result.save` or `fasteeinfer infer --out` wrote."""
    content = store.read(path, "result")
    try:
        return Result.of(unpack_posterior(content))
    except (KeyError, TypeError) as error:
        raise InputError(f"{path}: this saved result is damaged: {error!r}") from None
