"""The program that `kernels/folded.py` runs, for one Boolean network whose states do not lump."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate, chain

import numpy as np
from numpy.typing import NDArray

import fasteeinfer._transitions as _transitions
from fasteeinfer.kernels.lanes import WIDTH, LaneArray
from fasteeinfer.kernels.layout import BLOCK
from fasteeinfer.models.boolean.dynamics import Masks
from fasteeinfer.utils import Bytes, Indices, Int32s, Ints, over_ranges

LANE_BITS = 3
# Bits of a vector's index: for the first-level cache, and for one task.
SMALL_TILE = 8
LARGE_TILE = 14
Stage = Ints
Phase = list[list[Stage]]  # [task]


class _Product:
    """Of the first `vectors` of shared memory, into those from `target` on. Held components have no noise."""

    def __init__(self, d: int, held: int, target: int) -> None:
        self._bits = d - LANE_BITS
        self._target = target
        self._identity = 8 * d + 4
        matrices = [8 * (d - 1 - bit) + 4 * (held >> bit & 1) for bit in range(d)]
        self._in_lanes = matrices[LANE_BITS - 1 :: -1]
        self._matrices = matrices[LANE_BITS:]
        self._inner = min(LARGE_TILE, (self._bits - 2) // 2 * 2)

    def phases(self) -> list[Phase]:
        tile = 1 << self._inner
        run = min(
            1 << SMALL_TILE, tile
        )  # vectors that lie together in each row of a task on the highest bits
        return [
            [list(self._within(start, self._inner)) for start in range(0, 1 << self._bits, tile)],
            [list(self._across(start, run)) for start in range(0, tile, run)],
        ]

    def _within(self, start: int, bits: int) -> Iterator[Stage]:
        """The lanes and the lowest bits, depth first."""
        target = self._target + start
        lows = range(0, bits, 2)
        if bits > SMALL_TILE:
            lows = lows[-1:]
            for quarter in range(4):
                yield from self._within(start + (quarter << bits - 2), bits - 2)
        else:
            yield target, start, 0, 1, 0, 1 << bits, *self._in_lanes
        for low in lows:
            stride = 1 << low
            pair = (self._matrices[low + 1], self._matrices[low])
            yield target, 0, stride, 1 << bits - low - 2, stride, stride, *pair, 0

    def _across(self, start: int, run: int) -> Iterator[Stage]:
        """The highest bits. An odd one is paired with a bit that is done, which it leaves alone."""
        rows = 1 << self._bits - self._inner - 2
        for bit in range(self._inner, self._bits, 2):
            low = min(bit, self._bits - 2)
            pair = self._matrices[low + 1], self._matrices[low] if low == bit else self._identity
            yield self._target + start, 0, 1 << low, rows, 1 << self._inner, run, *pair, 0


def _write_plan(program: list[int], phases: list[Phase]) -> int:
    """As `team.run_plan` reads it. Returns its offset."""
    starts = [len(program)]
    for task in chain(*phases):
        program += chain(*task)
        starts.append(len(program))
    bounds = list(accumulate(map(len, phases), initial=len(program)))
    program += [*starts, len(phases), *bounds]
    return len(program) - len(bounds) - 1


def _outcome(product: int, flip: int, held: int, on: int) -> list[int]:
    """An action's row, of `kernels.folded.OUTCOME` words."""
    changes = [lane ^ ((lane ^ flip) & ~held | on) for lane in range(WIDTH)]
    lanes = [
        sum((change >> bit & 1) << lane for lane, change in enumerate(changes)) for bit in range(LANE_BITS)
    ]
    return [product, flip >> LANE_BITS, ~held >> LANE_BITS, on >> LANE_BITS, *lanes]


@lru_cache(4)
def _plans(d: int, actions: tuple[tuple[int, int, int], ...]) -> tuple[LaneArray, Int32s]:
    """All that does not depend on the rules: the block, and its program up to the successors."""
    vectors = 1 << d - LANE_BITS
    holds = sorted({held for _, held, _ in actions})
    program = [word for masks in actions for word in _outcome(holds.index(masks[1]) * vectors, *masks)]
    step = _Product(d, 0, 0).phases()
    # The product that overwrites the values comes last.
    products = [_Product(d, held, index * vectors) for index, held in enumerate(holds)][::-1]
    block = np.zeros(1, BLOCK)
    block["step_plan"] = _write_plan(program, step)
    block["sweep_plan"] = _write_plan(program, [phase for each in products for phase in each.phases()])
    block["states"] = block["points"] = vectors
    block["links"] = len(program)
    block["shared"] = len(holds) * vectors
    block["step_work"] = d * vectors
    block["sweep_work"] = d * vectors * len(holds)
    return block, np.array(program, np.int32)


def folded_program(
    sources: NDArray[np.uint32],
    tables: Bytes,
    starts: Indices,
    actions: Masks,
    threads: int,
) -> tuple[LaneArray, Int32s]:
    """A block for each candidate, and their program, from the same arrays as `_diagrams.build`.

    All have the same points, and so share their rewards.
    """
    states = 1 << len(sources)
    count = len(starts)
    block, plans = _plans(len(sources), tuple(map(tuple, actions.tolist())))
    program = np.empty((count, len(plans) + states), np.int32)
    piece = min(WIDTH << LARGE_TILE, states)
    program[:, : len(plans)] = plans
    blocks = block.repeat(count)
    blocks["base"], blocks["first_state"] = np.outer([program.shape[1], states // WIDTH], range(count))

    def fill(first: int, last: int) -> None:
        found = np.empty(piece, np.int64)
        for index in range(first, last):
            candidate, state = divmod(index * piece, states)
            _transitions.successors(sources, tables, starts[candidate], state, found)
            program[candidate, len(plans) + state :][:piece] = found

    over_ranges(fill, count * states // piece, threads)
    return blocks, program.ravel()
