from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libcpp.vector cimport vector


cdef inline uint32_t gather_bits(uint32_t state, uint32_t mask) noexcept nogil:
    """The state's bits under the mask, closed up: its row in a truth table."""
    cdef uint32_t row = 0, bit = 1
    while mask:
        if state & mask & (~mask + 1):
            row |= bit
        bit <<= 1
        mask &= mask - 1
    return row
