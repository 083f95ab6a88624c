# cython: initializedcheck=False
"""Samples a Boolean network's rules together with its hidden paths, in time linear in components and rows."""

from libc.math cimport M_LN2, exp, fabsf, log, logf
from libc.string cimport memcpy
from libcpp.vector cimport vector

from fasteeinfer.utils.resources import aligned_zeros

include "vectorised.pxi"
include "rules.pxi"
include "circuit.pxi"
include "path_state.pxi"
include "path_expert.pxi"
include "path_proposals.pxi"
include "path_lanes.pxi"
include "path_surrogate.pxi"
include "path_blocks.pxi"
include "path_chain.pxi"
include "path_pairs.pxi"
include "path_cascades.pxi"
