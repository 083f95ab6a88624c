"""The product with a tabular model's transition matrices (13), stored as sparse rows of lanes.

INTERLEAVED entries hold eight candidates' probabilities of one transition. WIDE entries hold eight
neighbouring columns of one candidate, whose matrix alone fills the cache; its lanes all agree.
"""

from typing import Any

from fasteeinfer.kernels.lanes import stored, zero
from fasteeinfer.kernels.launch import inner
from fasteeinfer.kernels.layout import WIDE, Desk
from fasteeinfer.kernels.memory import at, doubles_of
from fasteeinfer.kernels.vector_math import WIDTH


@inner
def push_rows(desk: Desk, block: Any, action: int) -> None:
    """From the points to the states."""
    program, entries = at(desk.program, block.base), at(desk.entries, block.first_entry)
    starts, columns = at(program, block.step_plan + action * block.states), at(program, block.sweep_plan)
    target = desk.private if desk.kind == WIDE else desk.shared
    for state in range(block.states):
        target[state] = zero(target)
    for point in range(block.points):
        mass = desk.shared[block.points_at + point]
        for entry in range(starts[point], starts[point + 1]):
            target[columns[entry]] += entries[entry] * mass
    if desk.kind == WIDE:
        for state in range(block.states):
            desk.shared[state] = stored(target, doubles_of(target)[state])


@inner
def pull_rows(desk: Desk, block: Any, first_action: int, actions: int) -> None:
    """From the states to the points, for one action after another."""
    program, entries = at(desk.program, block.base), at(desk.entries, block.first_entry)
    starts = at(program, block.step_plan + first_action * block.states)
    columns = at(program, block.sweep_plan)
    source = desk.private if desk.kind == WIDE else desk.shared
    if desk.kind == WIDE:
        source[block.states // WIDTH] = zero(source)
        for state in range(block.states):
            doubles_of(source)[state] = doubles_of(desk.shared)[WIDTH * state]
    for row in range(actions * block.states):
        total, result = zero(source), at(desk.shared, block.points_at + row)
        for entry in range(starts[row], starts[row + 1]):
            total += entries[entry] * source[columns[entry]]
        result[0] = total
        if desk.kind == WIDE:
            total = zero(source)
            for lane in range(WIDTH):
                total += stored(source, doubles_of(result)[lane])
            result[0] = total
