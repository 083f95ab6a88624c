"""Truth tables of one threshold rule, equation (35), under settings of its unknowns."""

from libc.stdint cimport uint8_t
from libcpp.vector cimport vector

import numpy as np


def truth_tables(const double[:, :] weights):
    """[setting, row], from weights [setting, bias or source]. The first source is a row's top bit."""
    cdef Py_ssize_t count = weights.shape[1] - 1, split = count // 2, setting, top, low
    cdef Py_ssize_t width = 1 << count - split
    cdef vector[double] tops = vector[double](1 << split), lows = vector[double](width)
    cdef const double* sums = lows.data()
    cdef double needed
    cdef uint8_t* cells
    result = np.empty((weights.shape[0], 1 << count), np.uint8)
    cdef uint8_t[:, ::1] tables = result
    with nogil:
        for setting in range(weights.shape[0]):
            # Comparing two half sums fills a table without ever holding 2^count doubles.
            subset_sums(weights, setting, split, tops)
            subset_sums(weights, setting, count, lows)
            for top in range(1 << split):
                needed = -tops[top] - weights[setting, 0]
                cells = &tables[setting, top * width]
                for low in range(width):
                    cells[low] = sums[low] > needed
    return result


cdef inline void subset_sums(const double[:, :] weights, Py_ssize_t setting, Py_ssize_t last, vector[double]& sums) noexcept nogil:
    """Of as many weights as fill `sums`. The `last` one is the lowest bit."""
    cdef size_t subset, size = 1
    while size < sums.size():
        for subset in range(size):
            sums[size + subset] = sums[subset] + weights[setting, last]
        size *= 2
        last -= 1
