"""Copies a general HMM's rows of probabilities into the kernels' layout, checking them on the way."""

from libc.math cimport INFINITY


cdef inline double _total(const double* row, Py_ssize_t length, double* least) noexcept nogil:
    """Also lowers `least` to the row's least entry. Four at a time, so that no step waits for the last."""
    cdef double a = 0, b = 0, c = 0, d = 0, low = least[0]
    cdef Py_ssize_t at, whole = length - length % 4
    for at in range(0, whole, 4):
        a = a + row[at]
        b = b + row[at + 1]
        c = c + row[at + 2]
        d = d + row[at + 3]
        low = min(low, min(min(row[at], row[at + 1]), min(row[at + 2], row[at + 3])))
    for at in range(whole, length):
        a = a + row[at]
        low = min(low, row[at])
    least[0] = low
    return (a + b) + (c + d)


def normalise(const double[:, :, ::1] given, double[:, :, :, :] out, double[:, ::1] sums, int first, int last):
    """Scale given[candidate, row] to sum to 1, into out[block, member, row] for blocks `first` to `last`.

    Spare members repeat the last candidate. Notes each row's sum, and returns the least entry.
    """
    cdef Py_ssize_t block, row, member, at, candidate
    cdef Py_ssize_t members = out.shape[1], length = given.shape[2], stride = out.strides[3] // 8
    cdef const double* source
    cdef double* target
    cdef double scale, least = INFINITY
    with nogil:
        for block in range(first, last):
            for row in range(given.shape[1]):
                for member in range(members):
                    candidate = min(block * members + member, given.shape[0] - 1)
                    source = &given[candidate, row, 0]
                    target = &out[block, member, row, 0]
                    sums[candidate, row] = _total(source, length, &least)
                    scale = 1 / sums[candidate, row]
                    for at in range(length):
                        target[at * stride] = source[at] * scale
    return least
