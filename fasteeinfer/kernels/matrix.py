"""The product with a tabular model's transition matrices (13), stored as sparse rows of lanes.

INTERLEAVED entries hold eight candidates' probabilities of one transition. WIDE entries hold eight
neighbouring columns of one candidate, whose matrix alone fills the cache; its lanes all agree.
"""

from typing import Any

from fasteeinfer.kernels.lanes import stored, zero
from fasteeinfer.kernels.launch import inline, inner
from fasteeinfer.kernels.layout import WIDE, Workspace
from fasteeinfer.kernels.memory import at, doubles_of
from fasteeinfer.kernels.vector_math import WIDTH

BUNDLE = 4  # full rows that are read side by side, which keeps the sums in registers
BANDS = WIDTH  # of a WIDE matrix's rows; their sums take `states + BANDS` private lanes


@inline
def _full_length(workspace: Workspace, block: Any, starts: Any, rows: int) -> int:
    """The entries in each of these rows if none is left out of any, and otherwise 0."""
    length = (block.states + WIDTH - 1) // WIDTH if workspace.kind == WIDE else block.states
    return length if starts[rows] - starts[0] == rows * length else 0


@inline
def _push(
    workspace: Workspace, block: Any, action: int, first: int, last: int, target: Any, size: int
) -> None:
    """The mass of points `first` to `last`, into `size` entries of the target."""
    program = at(workspace.program, block.base)
    entries = at(workspace.entries, block.first_entry)
    starts = at(program, block.step_plan + action * block.states)
    columns = at(program, block.sweep_plan)
    length = _full_length(workspace, block, at(starts, first), last - first)
    masses = at(workspace.shared, block.points_at)
    for column in range(size):
        target[column] = zero(target)
    bundled = last - (last - first) % BUNDLE if length else first
    for point in range(first, bundled, BUNDLE):
        a, b, c, d = masses[point], masses[point + 1], masses[point + 2], masses[point + 3]
        row = at(entries, starts[point])
        for column in range(length):
            cell = at(row, column)
            target[column] += (cell[0] * a + cell[length] * b) + (cell[2 * length] * c + cell[3 * length] * d)
    for point in range(bundled, last):
        mass = masses[point]
        for entry in range(starts[point], starts[point + 1]):
            target[columns[entry]] += entries[entry] * mass


@inline
def push_rows(workspace: Workspace, block: Any, action: int) -> None:
    """From the points to the states."""
    if workspace.kind != WIDE:
        _push(workspace, block, action, 0, block.points, workspace.shared, block.states)
        return
    # Each product walks the bands in the opposite order to the last, so that it starts with those still in
    # the cache. Their sums are kept apart and added in one order, so the direction cannot change the answer.
    groups = (block.states + WIDTH - 1) // WIDTH
    sums = workspace.private
    backwards = doubles_of(at(sums, BANDS * groups))
    backwards[0] = 0.0 if backwards[0] else 1.0
    for turn in range(BANDS):
        band = BANDS - 1 - turn if backwards[0] else turn
        first = block.points * band // BANDS
        last = block.points * (band + 1) // BANDS
        _push(workspace, block, action, first, last, at(sums, band * groups), groups)
    for band in range(1, BANDS):
        for group in range(groups):
            sums[group] += sums[band * groups + group]
    for state in range(block.states):
        workspace.shared[state] = stored(sums, doubles_of(sums)[state])


@inner
def pull_rows(workspace: Workspace, block: Any, first_action: int, actions: int) -> None:
    """From the states to the points, for one action after another."""
    program = at(workspace.program, block.base)
    entries = at(workspace.entries, block.first_entry)
    starts = at(program, block.step_plan + first_action * block.states)
    columns = at(program, block.sweep_plan)
    source = workspace.private if workspace.kind == WIDE else workspace.shared
    if workspace.kind == WIDE:
        source[block.states // WIDTH] = zero(source)
        for state in range(block.states):
            doubles_of(source)[state] = doubles_of(workspace.shared)[WIDTH * state]
    rows = actions * block.states
    results = at(workspace.shared, block.points_at)
    length = _full_length(workspace, block, starts, rows)
    bundled = rows - rows % BUNDLE if length else 0
    for row in range(0, bundled, BUNDLE):
        a = b = c = d = zero(source)
        for column in range(length):
            cell = at(entries, starts[0] + row * length + column)
            value = source[column]
            a = a + cell[0] * value
            b = b + cell[length] * value
            c = c + cell[2 * length] * value
            d = d + cell[3 * length] * value
        results[row], results[row + 1], results[row + 2], results[row + 3] = a, b, c, d
    for row in range(bundled, rows):
        total = zero(source)
        for entry in range(starts[row], starts[row + 1]):
            total += entries[entry] * source[columns[entry]]
        results[row] = total
    for row in range(rows if workspace.kind == WIDE else 0):
        total = zero(source)
        for lane in range(WIDTH):
            total += stored(source, doubles_of(results)[WIDTH * row + lane])
        results[row] = total
