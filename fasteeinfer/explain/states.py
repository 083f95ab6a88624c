"""The hidden states behind the data."""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fasteeinfer.core.data import Data
from fasteeinfer.core.posterior import Posterior
from fasteeinfer.io.tables.writer import save_frame
from fasteeinfer.utils.formatting import counted


def row_index(data: Data) -> pd.MultiIndex:
    trajectories = np.array(data.trajectories, object).repeat(np.diff(data.starts))
    return pd.MultiIndex.from_arrays([trajectories, data.times], names=["trajectory", "time"])


class States:
    """Tables with a row for each row of the data, indexed by trajectory and time. Each is made on first use.

    A network has a column for each component, which holds its probability of being on. A general model has
    one for each state.

    Attributes:
        models: how many models are averaged.
        covered: the share of the posterior that they stand for; NaN if you chose them.
        accounts: for each experimenter, the account under which their actions were read.
    """

    def __init__(self, result: Posterior, candidates: Sequence[Any] | None = None) -> None:
        self._problem = result.problem
        settings = None if candidates is None else result.problem.settings_of(candidates)
        self._estimator = estimator = result.engine.state_estimator(result, settings)
        self._cells = result.data.recorded(), slice(len(result.problem.state_names))
        self._index, self._names = row_index(result.data.as_recorded()), list(result.problem.state_names)
        self.models = len(estimator.weights)
        self.covered = estimator.covered
        self.accounts = estimator.accounts

    @cached_property
    def filtered(self) -> pd.DataFrame:
        """Given the readings up to each row, and the actions before it."""
        return pd.DataFrame(self._estimator.filtered()[self._cells], self._index, self._names)

    @cached_property
    def smoothed(self) -> pd.DataFrame:
        """Given all the data."""
        return pd.DataFrame(self._estimator.smoothed()[self._cells], self._index, self._names)

    @cached_property
    def path(self) -> pd.DataFrame:
        """The most likely sequence under the best model: 0 or 1 for each component, or one column, `state`.

        Unrecorded actions are chosen along with it.
        """
        chosen = self._estimator.path()[self._cells]
        if self._problem.by_component:
            return pd.DataFrame(chosen, self._index, self._names)
        return pd.DataFrame({"state": [self._names[state] for state in chosen.argmax(1)]}, self._index)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the three tables side by side, as CSV."""
        parts = {"filtered": self.filtered, "smoothed": self.smoothed, "path": self.path}
        table = pd.concat([part.add_prefix(f"{name}:") for name, part in parts.items()], axis=1).reset_index()
        save_frame(table, path)

    def __repr__(self) -> str:
        title = f"Smoothed states, averaged over {counted(self.models, 'model')}"
        return f"{title}\n{self.smoothed.round(3)!r}"
