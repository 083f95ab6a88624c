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

COMPONENT, PAIRS, PARENT_WIDTH, WIDTH, NODES, NODE_COUNT, PARENTS, CHILDREN, STAGE = range(9)
NOTHING = 2  # in one action's product, the symbol whose weights are zero


@inline
def _table(offset: int, shared: Any, private: Any) -> Any:
    return at(shared, offset) if offset >= 0 else at(private, ~offset)


@inner
def run_task(desk: Desk, owner: int, base: int, task: int, forward: bool) -> None:
    """A task's stages on `owner`'s vectors: from states towards points, or `forward` for the transpose.

    A node is a parent row, whether it has two children here, and their symbols. Going forward, an only
    child is its own weightless sibling, and no parent has more than one node.
    """
    program = at(desk.program, base)
    shared = at(desk.shared, (owner - desk.thread) * desk.stride)
    weights = at(desk.weights, (owner - desk.thread) * desk.stride)
    first, last = program[task], program[task + 1] - STAGE
    for offset in range(0, last - first + 1, STAGE):
        stage = at(program, last - offset if forward else first + offset)
        parents = _table(stage[PARENTS], shared, desk.private)
        elder = _table(stage[CHILDREN], shared, desk.private)
        matrix = at(weights, 8 * stage[COMPONENT])
        pairs, nodes = at(program, stage[PAIRS]), at(program, stage[NODES])
        width, parent_width = stage[WIDTH], stage[PARENT_WIDTH]
        for index in range(stage[NODE_COUNT]):
            node = nodes[index]
            parent, twins = at(parents, (node >> 5) * parent_width), node >> 4 & 1
            younger = at(elder, twins * width)
            elder_off, elder_on = matrix[2 * (node & 3)], matrix[2 * (node & 3) + 1]
            symbol = node >> 2 & 3 if twins else NOTHING
            younger_off, younger_on = matrix[2 * symbol], matrix[2 * symbol + 1]
            if not forward:
                for column in range(width):
                    off, on = parent[pairs[2 * column]], parent[pairs[2 * column + 1]]
                    elder[column] = elder_off * off + elder_on * on
                    if twins:
                        younger[column] = younger_off * off + younger_on * on
            elif parent_width == 2 * width:  # every cell is written once
                for column in range(width):
                    first_mass, second_mass = elder[column], younger[column]
                    parent[pairs[2 * column]] = elder_off * first_mass + younger_off * second_mass
                    parent[pairs[2 * column + 1]] = elder_on * first_mass + younger_on * second_mass
            else:
                for cell in range(parent_width):
                    parent[cell] = zero(parent)
                for column in range(width):
                    first_mass, second_mass = elder[column], younger[column]
                    parent[pairs[2 * column]] += elder_off * first_mass + younger_off * second_mass
                    parent[pairs[2 * column + 1]] += elder_on * first_mass + younger_on * second_mass
            elder = at(younger, width)
