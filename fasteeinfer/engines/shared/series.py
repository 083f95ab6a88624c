"""Data as the filter's steps: each an action, and the measurement that follows it."""

from collections.abc import Hashable
from dataclasses import field, replace
from typing import NamedTuple

import numpy as np

import fasteeinfer._steps as _steps
from fasteeinfer.core import Data, Readings
from fasteeinfer.core.immutable import immutable
from fasteeinfer.kernels.filter import SLOT
from fasteeinfer.utils import Floats, Indices, Int32s, Integers

WORK_PER_THREAD = 250_000  # any less is quicker done than handed over


class Evidence(NamedTuple):
    """The update vectors (14) of some steps, scaled to at most 1."""

    table: Floats  # `Steps.evidence`
    by_lane: bool
    removed: Floats  # [step, 1 or candidate]: the log of the scale
    least: float  # the log of the least entry above 0
    by_action: int = 0  # `Steps.by_action`


@immutable
class Series:
    data: Data
    table: Int32s  # `Steps.table`
    rows: Indices  # [step]: the row that it measures; -1 for an action in a trajectory's last row
    conditions: tuple[str | None, ...]  # by design
    slots: int
    kept: dict[Hashable, Evidence] = field(default_factory=dict)  # of some stretches

    @classmethod
    def of(
        cls, data: Data, trajectories: Indices, slot_of: Integers | None = None, slots: int = 1
    ) -> "Series":
        """These trajectories. A step's scores go to the slot of the row that it measures, or else acts in."""
        numbers: dict[str | None, int] = {}
        designs = []
        if data.conditions:
            designs = [numbers.setdefault(data.conditions[index], len(numbers)) for index in trajectories]
        table, rows = _steps.lay_out(
            np.asarray(data.starts, np.int64),
            np.asarray(data.actions, np.int32),
            data.chosen.view(np.uint8),
            np.zeros(len(data), np.int64) if slot_of is None else np.asarray(slot_of, np.int64),
            np.asarray(trajectories, np.int64),
            designs,
            len(data.action_names),
        )
        return cls(data, table, rows, tuple(numbers) or (None,), slots)

    def by_step(self) -> "Series":
        """With a slot for each step."""
        table = self.table.copy()
        table[:, SLOT] = np.arange(len(table))
        return replace(self, table=table, slots=len(table))

    def readings(self, first: int, last: int) -> Readings:
        rows = self.rows[first:last]
        readings = self.data.readings.rows(rows)
        unmeasured = rows < 0
        readings.values[unmeasured] = np.nan
        if readings.labels is not None:
            readings.labels[unmeasured] = -1
        return readings
