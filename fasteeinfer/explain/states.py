"""The data row by row: the hidden states behind them, and the steps that were least expected."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fasteeinfer.core import Data, Posterior, StateEstimator
from fasteeinfer.inference.unrelated_actions import unrelated_evidence
from fasteeinfer.io.tables.writer import save_frame
from fasteeinfer.utils import Floats, counted, generator, log, whole_number

from .fit import forecaster, subjects


def row_index(data: Data) -> pd.MultiIndex:
    trajectories = np.array(data.trajectories, object)[data.owners]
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
        problem = result.problem
        settings = None if candidates is None else problem.settings_of(candidates)
        self._estimator = estimator = result.engine.state_estimator(result, settings)
        self._cells = result.data.recorded(), slice(len(problem.state_names))
        self._axes = row_index(result.data.as_recorded()), problem.state_names
        self.models = len(estimator.weights)
        self.covered = estimator.covered
        self.accounts = estimator.accounts

    def _table(self, by_row: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(by_row[self._cells], *self._axes)

    @cached_property
    def filtered(self) -> pd.DataFrame:
        """Given the readings up to each row, and the actions before it."""
        return self._table(self._estimator.filtered())

    @cached_property
    def smoothed(self) -> pd.DataFrame:
        """Given all the data."""
        return self._table(self._estimator.smoothed())

    @cached_property
    def activities(self) -> pd.DataFrame:
        """Of a graded network's regulators, in standard units: what their targets respond to."""
        return pd.DataFrame(self._estimator.activities(), row_index(self._estimator.data)).iloc[
            self._cells[0]
        ]

    @cached_property
    def path(self) -> pd.DataFrame:
        """The most likely sequence under the best model: 0 or 1 for each component, or one column, `state`.

        Unrecorded actions are chosen along with it.
        """
        chosen = self._table(self._estimator.path())
        return chosen if self._estimator.problem.by_component else chosen.idxmax(axis=1).to_frame("state")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the three tables side by side, as CSV."""
        parts = {"filtered": self.filtered, "smoothed": self.smoothed, "path": self.path}
        table = pd.concat([part.add_prefix(f"{name}:") for name, part in parts.items()], axis=1).reset_index()
        save_frame(table, path)

    def __repr__(self) -> str:
        title = f"Smoothed states, averaged over {counted(self.models, 'model')}"
        return f"{title}\n{self.smoothed.round(3)!r}"


def surprises(result: Posterior, count: int | None) -> pd.DataFrame:
    """kind, trajectory, time, row, subject, value, surprise (in nats).

    A measurement's surprise is the sum over its readings of -log p(reading | the past), less what was
    expected of that; `subject` and `value` are those of the reading that added most. An action's is
    -log p(action | the past) under the experimenter's account; `subject` is its name, `value` that chance.
    """
    data = result.data
    estimator = forecaster(result)
    count = None if count is None else whole_number(count, 1, "count")
    excess = estimator.forecast(generator(0)).excess.sum(0)
    by_column = excess.shape[1] == len(data.columns)
    worst = np.where(by_column & np.isnan(data.values[:, : excess.shape[1]]), -np.inf, excess).argmax(1)
    chances = _action_chances(estimator)
    kinds = {
        "measurement": (
            np.array(subjects(result.problem), object)[worst],
            np.where(by_column and data.symbols is None, data.values[data.row_numbers, worst], np.nan),
            np.where(np.isnan(data.values).all(1), np.nan, excess.sum(1)),
        ),
        "action": (np.array(data.action_names, object)[data.actions.clip(0)], chances, -log(chances)),
    }
    places = row_index(data).to_frame(index=False).assign(row=data.recorded().cumsum() - 1)
    tables = []
    for kind, (subject, value, surprise) in kinds.items():
        table = places.assign(subject=subject, value=value, surprise=surprise).dropna(subset="surprise")
        table.insert(0, "kind", kind)
        tables.append(table.sort_values("surprise", ascending=False, kind="stable")[:count])
    return pd.concat(tables, ignore_index=True)


def _action_chances(estimator: StateEstimator) -> Floats:
    """[row]: the probability of its action given the past; NaN if that was not scored as a choice."""
    data = estimator.data
    chances = estimator.action_chances()
    for who, account in estimator.accounts.items():
        if account == "protocol":
            is_own = np.array(data.people) == who
            own = data.select(np.flatnonzero(is_own))
            # An action counts with the measurement after it, so one in a last row has no step of its own.
            followed = own.followed()
            own = replace(own, chosen=own.chosen & followed)
            running = unrelated_evidence(estimator.problem, own, own.row_numbers, (1, len(own)))[0]
            steps = np.diff(running, append=running[-1])
            chances[is_own[data.owners]] = np.where(followed, np.exp(steps), np.nan)
    return np.where(data.known_choices, chances, np.nan)
