"""The product with a Boolean network's transition matrix (35), which is never built.

Noise, flips, holds and measurements all act on one component at a time, as 2 x 2 matrices. The product
applies one component's matrix at each level, to a table whose rows are the distinct prefixes of the
points and whose columns are the distinct ways that the remaining components can still matter. With no
structure to find, that is the d 2^d butterflies of a Kronecker product; most networks need about 2^d.
`src_ext/diagrams.pyx` cuts the levels into stages that fit the cache, and tasks that threads can share.
"""

from typing import Any

from fasteeinfer.kernels.lanes import zero
from fasteeinfer.kernels.launch import inline, inner
from fasteeinfer.kernels.layout import Desk
from fasteeinfer.kernels.memory import at

COMPONENT, PAIRS, PARENT_WIDTH, WIDTH, NODES, NODE_COUNT, PARENT_COUNT, PARENTS, CHILDREN, STAGE = range(10)


@inline
def _table(offset: int, shared: Any, private: Any) -> Any:
    return at(shared, offset) if offset >= 0 else at(private, ~offset)


@inner
def run_task(desk: Desk, owner: int, base: int, task: int, forward: bool) -> None:
    """A task's stages on `owner`'s vectors: from states towards points, or `forward` for the transpose."""
    program = at(desk.program, base)
    shared = at(desk.shared, (owner - desk.thread) * desk.stride)
    weights = at(desk.weights, (owner - desk.thread) * desk.stride)
    first, last = program[task], program[task + 1] - STAGE
    for offset in range(0, last - first + 1, STAGE):
        stage = at(program, last - offset if forward else first + offset)
        parents = _table(stage[PARENTS], shared, desk.private)
        children = _table(stage[CHILDREN], shared, desk.private)
        matrix = at(weights, 8 * stage[COMPONENT])
        pairs, nodes = at(program, stage[PAIRS]), at(program, stage[NODES])
        width, parent_width = stage[WIDTH], stage[PARENT_WIDTH]
        if forward:
            for cell in range(stage[PARENT_COUNT] * parent_width):
                parents[cell] = zero(parents)
        for node in range(stage[NODE_COUNT]):
            parent, child = at(parents, (nodes[node] >> 2) * parent_width), at(children, node * width)
            if_off, if_on = matrix[2 * (nodes[node] & 3)], matrix[2 * (nodes[node] & 3) + 1]
            if forward:
                for column in range(width):
                    off, on, mass = pairs[2 * column], pairs[2 * column + 1], child[column]
                    parent[off] += if_off * mass
                    parent[on] += if_on * mass
            else:
                for column in range(width):
                    child[column] = if_off * parent[pairs[2 * column]] + if_on * parent[pairs[2 * column + 1]]
