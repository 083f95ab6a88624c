"""Truth tables of one threshold rule, equation (35), under settings of its unknowns."""

from libc.stdint cimport int32_t, uint8_t
from libcpp.vector cimport vector

import numpy as np


cdef class Tabulator:
    cdef vector[double] known  # a weight for each source, then the bias
    cdef vector[int] places  # [slot]: which of those it sets
    cdef vector[vector[double]] values  # [slot][setting]

    def __init__(self, tuple sources, known, double bias, double tie, slots, keeper):
        """`keeper` is the target, if it keeps its state at a tie. A slot with no source is the bias."""
        self.known = [known.get(source, 0) for source in sources] + [bias - tie]
        for slot in slots:
            self.places.push_back(len(sources) if slot.source is None else sources.index(slot.source))
            self.values.push_back(slot.values)
        if keeper is not None:
            self.known[sources.index(keeper)] += 2 * tie

    def tables(self, const int32_t[:, :] settings):
        cdef Py_ssize_t count = self.known.size() - 1, split = count // 2, row, slot, top, low
        result = np.empty((settings.shape[0], 1 << count), np.uint8)
        cdef uint8_t[:, ::1] out = result
        cdef vector[double] weights, tops = vector[double](1 << split), lows = vector[double](1 << count - split)
        cdef double needed
        cdef const double* sums = lows.data()
        cdef Py_ssize_t width = lows.size()
        cdef uint8_t* cells
        for row in range(settings.shape[0]):
            for slot in range(<Py_ssize_t>self.places.size()):
                if not 0 <= settings[row, slot] < <int32_t>self.values[slot].size():
                    raise IndexError("a setting is out of range")
        with nogil:
            for row in range(settings.shape[0]):
                weights = self.known
                for slot in range(<Py_ssize_t>self.places.size()):
                    weights[self.places[slot]] += self.values[slot][settings[row, slot]]
                # Comparing two half sums fills a table without ever holding 2^count doubles.
                _subset_sums(weights.data(), split, tops.data())
                _subset_sums(weights.data() + split, count - split, lows.data())
                for top in range(<Py_ssize_t>tops.size()):
                    needed = -tops[top] - weights[count]
                    cells = &out[row, top * width]
                    for low in range(width):
                        cells[low] = sums[low] > needed
        return result


cdef void _subset_sums(const double* weights, Py_ssize_t count, double* sums) noexcept nogil:
    """The first weight is the top bit."""
    cdef Py_ssize_t bit, subset
    sums[0] = 0
    for bit in range(count):
        for subset in range(<Py_ssize_t>1 << bit):
            sums[subset + (1 << bit)] = sums[subset] + weights[count - 1 - bit]
