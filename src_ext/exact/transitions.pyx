"""Tables of a Boolean network's transitions. The large ones are filled a range at a time, without the GIL."""

from libc.math cimport log
from libc.string cimport memmove
from libcpp.string cimport string
from libcpp.unordered_map cimport unordered_map

import numpy as np

include "bits.pxi"


def successors(
    const uint32_t[::1] sources, const uint8_t[::1] tables, const int64_t[::1] starts, int64_t first, int64_t[::1] out
):
    """f(x) of equation (35), for the states from `first` on."""
    d = sources.shape[0]
    done = 0
    cdef uint32_t low_rows[32][256]
    with nogil:
        for component in range(d):
            for row in range(min(256, <Py_ssize_t>1 << d)):
                low_rows[component][row] = gather_bits(row, sources[component])
        while done < out.shape[0]:
            batch = min(256 - (first + done) % 256, out.shape[0] - done)
            out[done : done + batch] = 0
            for component in range(d):
                table = &tables[starts[component] + gather_bits((first + done) & ~255, sources[component])]
                rows = &low_rows[component][(first + done) % 256]
                for row in range(batch):
                    out[done + row] = 2 * out[done + row] + table[rows[row]]
            done += batch


def move_table(const double[::1] flips, const uint32_t[:, ::1] actions, const double[::1] initial):
    """P(next value | the rule's value) as [action, component, 2, 2]: flip, then noise, then holds.

    actions: the masks of what each flips, holds, and holds on. One more move, the last, draws the first state.
    With inertia, `flips` and the table go through the components twice.
    """
    cdef Py_ssize_t value
    d = initial.shape[0]
    count = actions.shape[0]
    cdef int bit, on
    result = np.empty((count + 1, flips.shape[0], 2, 2))
    cdef double[:, :, :, ::1] table = result
    for component in range(flips.shape[0]):
        bit = d - 1 - component % d
        for value in range(2):
            table[count, component, value, 0] = 1 - initial[component % d]
            table[count, component, value, 1] = initial[component % d]
            for action in range(count):
                if actions[action, 1] >> bit & 1:
                    on = actions[action, 2] >> bit & 1
                    table[action, component, value, on] = 1
                    table[action, component, value, 1 - on] = 0
                else:
                    on = value ^ (actions[action, 0] >> bit & 1)
                    table[action, component, value, on] = 1 - flips[component]
                    table[action, component, value, 1 - on] = flips[component]
    return result


def expected_rewards(const int32_t[::1] points, const double[:, :, :, ::1] moves, vector[double] costs, terms):
    """[point, action]: each term's expectation over the next state, less the action's cost."""
    d = moves.shape[1]
    cdef Py_ssize_t place, count = costs.size()
    cdef vector[int] sources
    cdef vector[double] earned, table
    result = np.empty(points.shape[0] * count)
    cdef double[::1] out = result
    for point in range(points.shape[0]):
        for action in range(count):
            out[point * count + action] = -costs[action]
    for term in terms:
        sources = term.sources
        earned = term.table.tolist()
        with nogil:
            table.resize(earned.size() * count)  # [the sources' values before the noise, action]
            for action in range(count):
                for row in range(<Py_ssize_t>earned.size()):
                    table[row * count + action] = earned[row]
                for axis in range(<Py_ssize_t>sources.size()):
                    place = 1 << (sources.size() - 1 - axis)
                    move = &moves[action, sources[axis], 0, 0]
                    for row in range(<Py_ssize_t>earned.size()):
                        if not row & place:
                            off = table[row * count + action]
                            on = table[(row + place) * count + action]
                            table[row * count + action] = move[0] * off + move[1] * on
                            table[(row + place) * count + action] = move[2] * off + move[3] * on
            for point in range(points.shape[0]):
                row = 0
                for axis in range(<Py_ssize_t>sources.size()):
                    row = 2 * row + (points[point] >> (d - 1 - sources[axis]) & 1)
                for action in range(count):
                    out[point * count + action] += table[row * count + action]
    return result


def log_products(const int32_t[:, :] settings, vector[vector[double]] chances):
    """The log of the product of each row's chances."""
    result = np.zeros(settings.shape[0])
    cdef double[::1] out = result
    for axis in range(settings.shape[1]):
        for row in range(<Py_ssize_t>chances[axis].size()):
            chances[axis][row] = log(chances[axis][row])
        for row in range(settings.shape[0]):
            out[row] += chances[axis].at(settings[row, axis])
    return result


cdef class Classifier:
    """Numbers truth tables in order of first sight: two settings with one table have identical dynamics."""

    cdef unordered_map[string, int32_t] seen

    def __len__(self):
        return self.seen.size()

    def classify(self, uint8_t[:, ::1] tables, int32_t[::1] out):
        """Also moves the tables that are new to the front, in order."""
        rows = tables.shape[1]
        packed = string((rows + 7) // 8, 0)
        cdef uint8_t bits
        cdef int32_t known, before = self.seen.size()
        with nogil:
            for table in range(tables.shape[0]):
                for byte in range((rows + 7) // 8):
                    bits = 0
                    for row in range(8 * byte, min(8 * byte + 8, rows)):
                        bits = 2 * bits + tables[table, row]
                    packed[byte] = bits
                known = self.seen.size()
                if self.seen.count(packed) == 0:
                    self.seen[packed] = known
                    memmove(&tables[known - before, 0], &tables[table, 0], rows)
                out[table] = self.seen[packed]
