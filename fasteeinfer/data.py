"""Time series on the model's step grid."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

UNRECORDED = -1  # an action was taken, and nobody wrote down which
NO_ACTION = -2  # only in a trajectory's last row


@dataclass(frozen=True, eq=False)
class Data:
    """Trajectories laid end to end, one row a step. A row's action is taken after its measurement."""

    columns: tuple[str, ...]  # the problem's components, in its order
    action_names: tuple[str, ...]  # the problem's actions, in its order
    values: NDArray[np.float64]  # [row, column]; NaN is missing
    actions: NDArray[np.int32]  # [row]: an index into action_names, UNRECORDED or NO_ACTION
    chosen: NDArray[np.bool_]  # [row]: the experimenter chose this action; False if scheduled or filled in
    starts: NDArray[np.int64]  # [trajectory + 1]: each trajectory's first row, then the number of rows
    times: NDArray[np.float64]  # [row], in the file's units
    trajectories: tuple[str, ...]
    experimenters: tuple[str, ...] | None = None  # [trajectory]
    conditions: tuple[str | None, ...] | None = None  # [trajectory]: a key of problem.conditions
    depth: NDArray[np.float64] | None = None  # [row]: sequencing depth, for count models
    labels: NDArray[np.int32] | None = None  # [row, column]: the known hidden value, or -1
    source: str = "data"  # the file's name, for messages
    lines: NDArray[np.int64] | None = None  # [row]: where in the file, from 1; 0 for a step with no sample
    notes: tuple[str, ...] = ()  # how the file was read: unused columns, mapped times
    seed: int | None = None  # of simulated data
