"""Tables of a Boolean network's transitions. Each function fills a range of rows without the GIL."""

from libcpp.string cimport string
from libcpp.unordered_map cimport unordered_map

include "bits.pxi"


def successors(
    const uint32_t[::1] sources, const uint8_t[::1] tables, const int64_t[::1] starts, int64_t first, int64_t[::1] out
):
    """f(x) of equation (35), for the states from `first` on."""
    cdef Py_ssize_t component, row, d = sources.shape[0], done = 0, batch
    cdef uint32_t low_rows[32][256]
    cdef const uint8_t* table
    cdef const uint32_t* rows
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


def dense_rows(const int64_t[::1] points, const double[:, :, ::1] move, double[:, ::1] out):
    """P[x, x'] as the product over components of move[component, bit of f(x), bit of x']."""
    cdef Py_ssize_t state, bit, column, size, d = move.shape[0]
    cdef double off, on
    cdef double* row
    with nogil:
        for state in range(points.shape[0]):
            row = &out[state, 0]
            row[0] = 1
            for bit in range(d):
                off, on = move[d - 1 - bit, points[state] >> bit & 1, 0], move[d - 1 - bit, points[state] >> bit & 1, 1]
                size = <Py_ssize_t>1 << bit
                for column in range(size):
                    row[size + column] = row[column] * on
                    row[column] *= off


def add_terms(
    const int32_t[::1] points,
    const uint32_t[::1] sources,
    const int64_t[::1] starts,
    const double[:, ::1] tables,
    double[:, ::1] out,
):
    """out[point, action] += each term's table at the point's values of that term's sources."""
    cdef Py_ssize_t point, term, action
    cdef const double* row
    with nogil:
        for point in range(points.shape[0]):
            for term in range(sources.shape[0]):
                row = &tables[starts[term] + gather_bits(points[point], sources[term]), 0]
                for action in range(out.shape[1]):
                    out[point, action] += row[action]


cdef class Classifier:
    """Numbers truth tables in order of first sight: two settings with one table have identical dynamics."""

    cdef unordered_map[string, int32_t] seen

    def __len__(self):
        return self.seen.size()

    def classify(self, const uint8_t[:, ::1] tables, int32_t[::1] out):
        cdef Py_ssize_t table, byte, row, rows = tables.shape[1]
        cdef string packed = string((rows + 7) // 8, 0)
        cdef uint8_t bits
        cdef int32_t known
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
                out[table] = self.seen[packed]
