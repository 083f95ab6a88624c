"""Scales the update vector (14) so that the filter's products stay in range."""

from libc.math cimport INFINITY, exp
from libc.stdint cimport int32_t


def rescale(double[:, :, ::1] densities, bint keep_logs, double[::1] removed):
    """Divide each factor of log densities [step, factor, value] by its largest, in place.

    Adds the logs of the divisors to `removed`, and returns the least log that a step's product can have
    without being zero.
    """
    cdef double top, low
    least = 0.0
    with nogil:
        for step in range(densities.shape[0]):
            product = 0
            for factor in range(densities.shape[1]):
                top = -INFINITY
                low = 0
                for value in range(densities.shape[2]):
                    top = max(top, densities[step, factor, value])
                if top == -INFINITY:
                    top = 0
                for value in range(densities.shape[2]):
                    entry = densities[step, factor, value] - top
                    if entry > -INFINITY:
                        low = min(low, entry)
                    densities[step, factor, value] = entry if keep_logs else exp(entry) if entry else 1
                removed[step] += top
                product += low
            least = min(least, product)
    return least


def add_by_slot(double[:, ::1] totals, const int32_t[:] slots, const double[:, :] removed):
    """As `numpy.add.at`, which alone would take a fifth of an online update."""
    for step in range(slots.shape[0]):
        for column in range(totals.shape[1]):
            totals[slots[step], column] += removed[step, min(column, removed.shape[1] - 1)]
