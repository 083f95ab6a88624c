# cython: initializedcheck=False
"""Samples a Boolean network's rules together with its hidden paths, in time linear in components and rows."""

from libc.math cimport M_LN2, exp, fabsf, log, logf
from libc.string cimport memcpy, memset
from libcpp.vector cimport vector

from fasteeinfer.utils.resources import aligned_zeros

include "vectorised.pxi"
include "rules.pxi"
include "circuit.pxi"
include "state.pxi"
include "expert.pxi"
include "proposals.pxi"
include "lanes.pxi"
include "surrogate.pxi"
include "blocks.pxi"
include "chain.pxi"
include "groups.pxi"
include "cascades.pxi"
