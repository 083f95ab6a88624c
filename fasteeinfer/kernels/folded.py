"""One Boolean network whose states do not lump, with a state's three lowest bits folded into the lanes.

A diagram's tables would save nothing here, so the product is the plain Kronecker butterflies, in place.
`engines/exact/folded_program.py` cuts them into stages that fit the cache, and tasks that threads can share.
"""

from typing import Any

from .diagram import butterfly, matrix_of
from .lanes import WIDTH, at, doubles_of, first_lane, lane_swapper, lanes_in, smaller, stored, where, zero
from .launch import inline, inner
from .layout import Workspace, is_folded

# A stage takes ROWS runs of LENGTH vectors, PITCH apart, through the two bits from STRIDE up. With a STRIDE
# of 0 it takes one run from SOURCE through the three bits in the lanes. FIRST to THIRD are in `weights`.
TARGET, SOURCE, STRIDE, ROWS, PITCH, LENGTH, FIRST, SECOND, THIRD, STAGE = range(10)
# An action's row of `outcomes`: the product that it reads, what it does to a vector's index, and for each bit
# in the lanes, the lanes whose bit it changes.
PRODUCT, FLIPPED, KEPT, HELD_ON, LOW, MIDDLE, HIGH, OUTCOME = range(8)
LOW_ON = 0b10101010  # the lanes in which each bit is on
MIDDLE_ON = 0b11001100
HIGH_ON = 0b11110000
_swap_low, _swap_middle, _swap_high = map(lane_swapper, (1, 2, 4))


@inner
def sum_of_lanes(value: Any) -> Any:
    value += _swap_low(value)
    value += _swap_middle(value)
    return value + _swap_high(value)


@inline
def pooled_sum(workspace: Workspace, value: Any) -> Any:
    """Completes a sum over a candidate's states, which may lie in several lanes."""
    return sum_of_lanes(value) if is_folded(workspace) else value


@inline
def pooled_least(workspace: Workspace, value: Any) -> Any:
    if is_folded(workspace):
        value = smaller(value, _swap_low(value))
        value = smaller(value, _swap_middle(value))
        value = smaller(value, _swap_high(value))
    return value


@inner
def merge_folded(workspace: Workspace, block: Any, mass: Any) -> None:
    successors = at(workspace.program, block.base + block.links)
    points = doubles_of(workspace.shared)
    for point in range(block.points):
        workspace.shared[point] = zero(mass)
    for state in range(WIDTH * block.states):
        point = successors[state]
        points[point] = first_lane(stored(mass, points[point]) + stored(mass, doubles_of(mass)[state]))


@inline
def spread_folded(workspace: Workspace, block: Any, at_points: Any, at_states: Any) -> None:
    successors = at(workspace.program, block.base + block.links)
    for state in range(WIDTH * block.states):
        doubles_of(at_states)[state] = doubles_of(at_points)[successors[state]]


@inline
def folded_outcome(workspace: Workspace, outcome: Any, point: int) -> Any:
    """The expected next value. Flips commute with the noise, so actions that hold alike share a product."""
    value = workspace.shared[
        outcome[PRODUCT] + ((point ^ outcome[FLIPPED]) & outcome[KEPT] | outcome[HELD_ON])
    ]
    value = where(lanes_in(outcome[LOW]), _swap_low(value), value)
    value = where(lanes_in(outcome[MIDDLE]), _swap_middle(value), value)
    return where(lanes_in(outcome[HIGH]), _swap_high(value), value)


@inline
def _lane_weights(matrix: Any, on: int) -> Any:
    """What a lane keeps of its own value, and takes of its partner's."""
    return where(lanes_in(on), matrix[3], matrix[0]), where(lanes_in(on), matrix[2], matrix[1])


@inner
def run_folded_task(workspace: Workspace, owner: int, base: int, task: int, forward: bool) -> None:
    """The components' matrices commute, so going `forward` only transposes them."""
    program = at(workspace.program, base)
    shared = at(workspace.shared, (owner - workspace.thread) * workspace.stride)
    weights = at(workspace.weights, (owner - workspace.thread) * workspace.stride)
    for offset in range(program[task], program[task + 1], STAGE):
        stage = at(program, offset)
        target = at(shared, stage[TARGET])
        stride = stage[STRIDE]
        first = matrix_of(at(weights, stage[FIRST]), forward)
        second = matrix_of(at(weights, stage[SECOND]), forward)
        if stride == 0:
            source = at(shared, stage[SOURCE])
            third = matrix_of(at(weights, stage[THIRD]), forward)
            high = _lane_weights(first, HIGH_ON)
            middle = _lane_weights(second, MIDDLE_ON)
            low = _lane_weights(third, LOW_ON)
            for index in range(stage[LENGTH]):
                value = source[index]
                value = high[0] * value + high[1] * _swap_high(value)
                value = middle[0] * value + middle[1] * _swap_middle(value)
                target[index] = low[0] * value + low[1] * _swap_low(value)
            continue
        for row in range(stage[ROWS]):
            start = row * stage[PITCH]
            a = at(target, start + 3 * (start & -stride))  # with the two bits put in, off
            b = at(a, stride)
            c = at(a, 2 * stride)
            d = at(a, 3 * stride)
            for index in range(stage[LENGTH]):
                values = a[index], b[index], c[index], d[index]
                a[index], b[index], c[index], d[index] = butterfly(first, second, *values)
