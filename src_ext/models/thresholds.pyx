"""Truth tables of one threshold rule, equation (35), under settings of its unknowns."""

from libc.stdint cimport int64_t, uint8_t

import numpy as np


def truth_tables(const int64_t[:, :] weights):
    """[setting, row], from weights [setting, bias or source]. The first source is a row's top bit."""
    count = weights.shape[1] - 1
    cdef int64_t total
    cdef uint8_t[:, ::1] tables = np.empty((weights.shape[0], 1 << count), np.uint8)
    with nogil:
        for setting in range(tables.shape[0]):
            total = weights[setting, 0]
            for row in range(tables.shape[1]):
                tables[setting, row] = total > 0
                place = count
                while row >> count - place & 1:  # counting up turns these sources off, and the next one on
                    total -= weights[setting, place]
                    place -= 1
                total += weights[setting, place]
    return np.asarray(tables)
