"""Reduced-rank extrapolation: from an iteration's last few changes, a jump towards its limit."""

from typing import Any

from fasteeinfer.kernels.folded import pooled_sum
from fasteeinfer.kernels.lanes import larger, splat, where
from fasteeinfer.kernels.launch import inline, inner
from fasteeinfer.kernels.layout import Workspace
from fasteeinfer.kernels.memory import at

WINDOW = 6  # changes that one jump is fitted to
ROOM = WINDOW * (WINDOW + 1)  # lanes for the fit's equations


@inline
def _fit(workspace: Workspace, changes: Any, size: int, unit: Any, gram: Any, weights: Any) -> None:
    """Weights in proportion to those, adding up to 1, that make the changes' weighted sum shortest."""
    for cell in range(WINDOW * WINDOW):
        gram[cell] = splat(0.0)
    for entry in range(size):
        for row in range(WINDOW):
            scaled = changes[row * size + entry] * unit * unit
            for column in range(row, WINDOW):
                gram[row * WINDOW + column] += scaled * changes[column * size + entry]
    for cell in range(WINDOW * WINDOW):
        gram[cell] = pooled_sum(workspace, gram[cell])
    for row in range(WINDOW):  # the ridge keeps the equations solvable when the changes are parallel
        gram[row * WINDOW + row] = gram[row * WINDOW + row] * (1 + 1e-13) + 1e-100
        weights[row] = splat(1.0)
    for pivot in range(WINDOW):
        for row in range(pivot + 1, WINDOW):
            factor = gram[pivot * WINDOW + row] / gram[pivot * WINDOW + pivot]
            weights[row] = weights[row] - factor * weights[pivot]
            for column in range(row, WINDOW):
                gram[row * WINDOW + column] = (
                    gram[row * WINDOW + column] - factor * gram[pivot * WINDOW + column]
                )
    for row in range(WINDOW - 1, -1, -1):
        for column in range(row + 1, WINDOW):
            weights[row] = weights[row] - gram[row * WINDOW + column] * weights[column]
        weights[row] = weights[row] / gram[row * WINDOW + row]


@inner
def extrapolate(workspace: Workspace, values: Any, changes: Any, size: int, reach: Any, room: Any) -> None:
    """Move `values` on from `changes` [WINDOW, size], in each lane where no entry would go beyond `reach`."""
    _fit(workspace, changes, size, where(reach > 0.0, 1.0 / reach, 0.0), at(room, WINDOW), room)
    for row in range(1, WINDOW):
        room[row] += room[row - 1]
    unit = 1.0 / room[WINDOW - 1]
    too_far = splat(0.0)
    for entry in range(size):
        back = splat(0.0)
        for row in range(1, WINDOW):
            back += room[row - 1] * changes[row * size + entry]
        back = changes[entry] = back * unit
        too_far += where(larger(back, 0.0 - back) < reach, 0.0, 1.0)  # NaN is too far
    too_far = pooled_sum(workspace, too_far)
    for entry in range(size):
        values[entry] = values[entry] - where(too_far > 0.0, 0.0, changes[entry])
