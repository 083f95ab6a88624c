"""Data as the filter's steps: each an action, and the measurement that follows it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.data import Data
from fasteeinfer.engine.family import Readings
from fasteeinfer.kernels.filter import ACTION, CHOSEN, DESIGN, SLOT, STEP


@dataclass(frozen=True, eq=False)
class Series:
    data: Data
    table: NDArray[np.int32]  # `Steps.table`
    rows: NDArray[np.int64]  # [step]: the row that it measures; -1 for an action in a trajectory's last row
    conditions: tuple[str | None, ...]  # by design
    slots: int

    @classmethod
    def of(
        cls, data: Data, trajectories: NDArray[np.intp], slot_of: NDArray[np.integer], slots: int
    ) -> "Series":
        """These trajectories. A step's scores go to the slot of the row that it measures, or else acts in."""
        firsts, ends = data.starts[trajectories], data.starts[trajectories + 1]
        extra = (data.actions[ends - 1] >= 0) & data.chosen[ends - 1]
        lengths = ends - firsts + extra
        stops = lengths.cumsum()
        starts = stops - lengths
        rows = np.arange(stops[-1]) + (firsts - starts).repeat(lengths)
        table = np.zeros((len(rows), STEP), np.int32)
        table[:, ACTION], table[:, CHOSEN] = data.actions[rows - 1], data.chosen[rows - 1]
        table[starts, ACTION], table[starts, CHOSEN] = len(data.action_names), 0
        unmeasured = stops[extra] - 1
        rows[unmeasured] -= 1
        table[:, SLOT] = slot_of[rows]
        rows[unmeasured] = -1
        designs: dict[str | None, int] = {None: 0}
        if data.conditions is not None:
            designs = {}
            design = [designs.setdefault(data.conditions[index], len(designs)) for index in trajectories]
            table[:, DESIGN] = np.repeat(design, lengths)
        return cls(data, table, rows, tuple(designs), slots)

    def readings(self, first: int, last: int) -> Readings:
        data, rows = self.data, self.rows[first:last]
        depth = None if data.depth is None else data.depth[rows]
        readings = Readings(data.values[rows], depth, None if data.labels is None else data.labels[rows])
        unmeasured = rows < 0
        readings.values[unmeasured] = np.nan
        if readings.labels is not None:
            readings.labels[unmeasured] = -1
        return readings
