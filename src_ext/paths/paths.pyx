# cython: initializedcheck=False
"""Samples a Boolean network's rules together with its hidden paths, in time linear in components and rows."""

from libc.math cimport INFINITY, M_LN2, exp, fabsf, log

from fasteeinfer.utils.resources import aligned_zeros

include "rules.pxi"
include "circuit.pxi"
include "state.pxi"
include "expert.pxi"
include "proposals.pxi"
include "lanes.pxi"
include "blocks.pxi"
include "chain.pxi"
include "cascades.pxi"

cdef enum:  # as in `engines/shared/walkers.py`
    BLOCK_MOVE, RULE_CASCADE, SITE_CASCADE, ACTION_CASCADE


def run(BlockSampler blocks, CascadeSampler cascades, const int32_t[:, ::1] moves, bint greedy):
    """[move]: its kind, its component, and its row or number of proposals. `greedy` cascades are not reversible."""
    cascades.most = INFINITY if greedy else 1 / GIVE_UP
    with nogil:
        for move in range(moves.shape[0]):
            if moves[move, 0] == BLOCK_MOVE:
                blocks.visit(moves[move, 1], moves[move, 2])
            elif moves[move, 0] == RULE_CASCADE:
                cascades.from_rule(moves[move, 1])
            elif moves[move, 0] == SITE_CASCADE:
                cascades.from_site(moves[move, 1], moves[move, 2])
            else:
                cascades.from_action(moves[move, 2])
