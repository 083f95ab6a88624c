"""The product with a Boolean network's transition matrix (35), which is never built.

Noise, flips, holds and measurements all act on one component at a time, as 2 x 2 matrices. The product
applies two components' matrices at each tier, to a table whose rows are the distinct prefixes of the
points and whose columns are the distinct ways that the remaining components can still matter. With no
structure to find, that is the d 2^d butterflies of a Kronecker product; most networks need about 2^d.
`src_ext/exact/diagrams.pyx` cuts the tiers into stages, and tasks that threads can share.
"""

from typing import Any

from .lanes import at, doubles_of, stored
from .launch import inline, inner
from .layout import Workspace

# A column is four cells of the parent row, and a node is that row and its four children, or -1 for none.
FIRST, SECOND, CELLS, WIDTH, PARENT_WIDTH, REPEATS, NODES, NODE_COUNT, PARENTS, CHILDREN, STAGE = range(11)
NODE = 5


@inline
def _table(offset: int, shared: Any, private: Any) -> Any:
    return at(shared, offset) if offset >= 0 else at(private, ~offset)


@inline
def _rows(table: Any, node: Any, absent: Any) -> Any:
    return (
        at(table, node[1]) if node[1] >= 0 else absent,
        at(table, node[2]) if node[2] >= 0 else absent,
        at(table, node[3]) if node[3] >= 0 else absent,
        at(table, node[4]) if node[4] >= 0 else absent,
    )


@inline
def _weight(weights: Any, cell: int) -> Any:
    """It is the same in every lane. Told so, LLVM keeps it in one register where the lanes take several."""
    return stored(weights, doubles_of(at(weights, cell))[0])


@inline
def matrix_of(weights: Any, transposed: bool) -> Any:
    return (
        _weight(weights, 0),
        _weight(weights, 1 + transposed),
        _weight(weights, 2 - transposed),
        _weight(weights, 3),
    )


@inline
def butterfly(first: Any, second: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """The Kronecker product of two 2 x 2 matrices, times four values."""
    a, c = first[0] * a + first[1] * c, first[2] * a + first[3] * c
    b, d = first[0] * b + first[1] * d, first[2] * b + first[3] * d
    a, b = second[0] * a + second[1] * b, second[2] * a + second[3] * b
    c, d = second[0] * c + second[1] * d, second[2] * c + second[3] * d
    return a, b, c, d


@inner
def run_task(workspace: Workspace, owner: int, base: int, task: int, forward: bool) -> None:
    """A task's stages on `owner`'s vectors: from states towards points, or `forward` for the transpose.

    Going forward, a cell that several columns share is written once, and its repeats go past the end of the
    row, to be added in afterwards: that is quicker than clearing the row and adding to every cell.
    """
    program = at(workspace.program, base)
    shared = at(workspace.shared, (owner - workspace.thread) * workspace.stride)
    weights = at(workspace.weights, (owner - workspace.thread) * workspace.stride)
    start = program[task]
    last = program[task + 1] - STAGE
    for offset in range(0, last - start + 1, STAGE):
        stage = at(program, last - offset if forward else start + offset)
        parents = _table(stage[PARENTS], shared, workspace.private)
        children = _table(stage[CHILDREN], shared, workspace.private)
        first = matrix_of(at(weights, stage[FIRST]), forward)
        second = matrix_of(at(weights, stage[SECOND]), forward)
        cells = at(program, stage[CELLS])
        nodes = at(program, stage[NODES])
        width = stage[WIDTH]
        if not forward:
            for index in range(stage[NODE_COUNT]):
                node = at(nodes, NODE * index)
                parent = at(parents, node[0])
                a, b, c, d = _rows(children, node, workspace.waste)
                for column in range(width):
                    cell = at(cells, 4 * column)
                    values = parent[cell[0]], parent[cell[1]], parent[cell[2]], parent[cell[3]]
                    a[column], b[column], c[column], d[column] = butterfly(first, second, *values)
            continue
        places = at(cells, 4 * width)
        repeated = at(cells, 8 * width)
        parent_width = stage[PARENT_WIDTH]
        repeats = stage[REPEATS]
        for index in range(stage[NODE_COUNT]):
            node = at(nodes, NODE * index)
            parent = at(parents, node[0])
            a, b, c, d = _rows(children, node, workspace.blank)
            for column in range(width):
                place = at(places, 4 * column)
                p, q, r, s = place[0], place[1], place[2], place[3]
                values = a[column], b[column], c[column], d[column]
                parent[p], parent[q], parent[r], parent[s] = butterfly(first, second, *values)
            for repeat in range(repeats):
                parent[repeated[repeat]] += parent[parent_width + repeat]
