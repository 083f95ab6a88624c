"""Lays trajectories out as the filter's steps."""

from libc.stdint cimport int32_t, int64_t, uint8_t

import numpy as np


def lay_out(
    const int64_t[:] starts,
    const int32_t[:] actions,
    const uint8_t[:] chosen,
    const int64_t[:] slot_of,
    const int64_t[:] trajectories,
    list designs,
    int32_t n_actions,
):
    """`Series.table` and `Series.rows`. `designs` has an entry for each of these trajectories, or none."""
    cdef Py_ssize_t step = 0
    cdef int64_t row
    cdef int32_t design
    for index in range(trajectories.shape[0]):
        first = starts[trajectories[index]]
        end = starts[trajectories[index] + 1]
        step += end - first + (actions[end - 1] >= 0 and chosen[end - 1] != 0)
    table = np.empty((step, 4), np.int32)
    rows = np.empty(step, np.int64)
    cdef int32_t[:, ::1] steps = table
    cdef int64_t[::1] measured = rows
    step = 0
    for index in range(trajectories.shape[0]):
        first = starts[trajectories[index]]
        end = starts[trajectories[index] + 1]
        design = designs[index] if designs else 0
        for row in range(first, end + (actions[end - 1] >= 0 and chosen[end - 1] != 0)):
            steps[step, 0] = actions[row - 1] if row > first else n_actions
            steps[step, 1] = row > first and chosen[row - 1] != 0
            steps[step, 2] = design
            steps[step, 3] = slot_of[min(row, end - 1)]
            measured[step] = row if row < end else -1
            step += 1
    return table, rows
