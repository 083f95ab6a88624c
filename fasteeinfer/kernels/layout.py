"""The arrays that describe a chunk of candidates' dynamics, and a thread's view of them.

Candidates go eight to a *block*, one in each lane. A block's *states* are the sets of hidden states that
none of its candidates tells apart, and its *points* are where they go before the noise: f(x) in a
Boolean network, x itself in a tabular model. *Links* join each state to its point in each lane.
A *folded* block has one candidate, lumps nothing, and counts its states and points in vectors of eight.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from fasteeinfer.utils import Indices, Int32s

from .lanes import LaneArray, at, from_plain, zero
from .launch import inline

# `src_ext/exact/diagrams.pyx` writes this record. Fields marked * count from the block's `base` in `program`.
BLOCK = np.dtype(
    [
        (name, np.int64)
        for name in (
            "base",
            "states",
            "points",
            "first_state",  # in arrays that run over the whole chunk
            "first_point",
            "links",  # * triples of state, point and lane bits
            "link_count",
            "outcomes",  # * [point, action]: where `expect` leaves that pair's value in `shared`
            "step_plan",  # * the product for one action
            "points_at",  # where that product keeps the points in `shared`; states come first
            "sweep_plan",  # * the product for all actions
            "first_entry",  # in `entries`
            "shared",  # the scratch that it needs, in lanes
            "private",
            "step_work",  # vector operations in each product
            "sweep_work",
        )
    ]
)

DIAGRAM, INTERLEAVED, WIDE = range(3)  # a Boolean network; eight small matrices; one large matrix
MAX_LEVELS = 32
WEIGHTS = 8 * MAX_LEVELS  # [component, symbol, next value]
SEGMENT = 64  # the most columns in a stage of a diagram's product
BOARD_ROW = 16  # a cache line and its neighbour


class Dynamics(NamedTuple):
    kind: int
    actions: int
    components: int
    blocks: NDArray[np.void]
    program: Int32s
    entries: LaneArray  # a tabular model's probabilities
    noises: int = 1  # of each component; with inertia, a second applies when its rule asks for a change
    substeps: int = 1  # updates in a step; all but the last are free of noise and actions
    inertia: float = 0.0
    folded: bool | None = None  # None and not False, since its type is what `is_folded` reads

    def version(self, arithmetic: str) -> str:
        """The name under which a `Kernel` keeps its code for these dynamics."""
        return f"{arithmetic}_folded" if self.folded else arithmetic


class Scratch(NamedTuple):
    memory: LaneArray  # [thread, weights + blank + waste + private + shared + spare]
    private: int
    shared: int
    board: Indices  # [1 + thread, BOARD_ROW]: see `team`


class Workspace(NamedTuple):
    """One thread's pointers."""

    kind: int
    actions: int
    components: int
    noises: int
    substeps: int
    inertia: float
    folded: bool | None
    thread: int
    stride: int  # from one thread's memory to the next
    program: Any
    entries: Any
    board: Any
    weights: Any
    blank: Any  # a row of zeros, and one that is never read: they stand in for a diagram's absent rows
    waste: Any
    private: Any
    shared: Any  # other threads read and write it while they help
    spare: Any


@intrinsic
def is_folded(_: Any, workspace: Any) -> Any:
    """A constant of the compiled code: tested as it runs, it slowed small networks by a tenth."""
    folded = workspace.types[workspace.fields.index("folded")] != types.none
    return types.boolean(workspace), lambda context, *_: context.get_constant(types.boolean, folded)


@inline
def open_workspace(thread: int, dynamics: Dynamics, scratch: Scratch) -> Workspace:
    stride = scratch.memory.shape[1]
    weights = at(scratch.memory, thread * stride)
    blank = at(weights, WEIGHTS)
    shared = at(blank, 2 * SEGMENT + scratch.private)
    for column in range(SEGMENT):
        blank[column] = zero(blank)
    for cell in range(8):  # to pad an odd number of components: one that is always off, then an identity
        is_one = cell == 0 or cell == 4 or cell == 7
        weights[8 * dynamics.components + cell] = from_plain(weights, 1.0 if is_one else 0.0)
    return Workspace(
        dynamics.kind,
        dynamics.actions,
        dynamics.components,
        dynamics.noises,
        dynamics.substeps,
        dynamics.inertia,
        dynamics.folded,
        thread,
        stride,
        at(dynamics.program, 0),
        at(dynamics.entries, 0),
        at(scratch.board, 0),
        weights,
        blank,
        at(blank, SEGMENT),
        at(blank, 2 * SEGMENT),
        shared,
        at(shared, scratch.shared),
    )
