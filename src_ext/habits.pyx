"""Dirichlet-multinomial evidence for actions that depend on some context, but not on the model."""

from libc.stdint cimport int32_t, int64_t
from libcpp.vector cimport vector


def context_evidence(
    const int64_t[::1] contexts,
    int64_t n_contexts,
    const int32_t[::1] actions,
    int64_t n_actions,
    const int64_t[::1] stops,
    const double[:, :, ::1] logs,
    double[:, :, ::1] out,
):
    """out[concentration, experimenter, stage]: the log-probability of their actions up to that stage's stop.

    logs[count, concentration] holds log(count + alpha) and log(count + n_actions * alpha).
    """
    cdef vector[int32_t] counts = vector[int32_t](n_contexts * (n_actions + 1))
    cdef Py_ssize_t experimenter, stage, alpha, row = 0, first
    cdef int32_t* seen
    with nogil:
        for experimenter in range(out.shape[1]):
            first = row
            for stage in range(out.shape[2]):
                for alpha in range(out.shape[0]):
                    out[alpha, experimenter, stage] = out[alpha, experimenter, stage - 1] if stage else 0
                while row < stops[experimenter * out.shape[2] + stage]:
                    seen = &counts[contexts[row] * (n_actions + 1)]
                    for alpha in range(out.shape[0]):
                        out[alpha, experimenter, stage] += logs[seen[actions[row]], alpha, 0] - logs[seen[n_actions], alpha, 1]
                    seen[actions[row]] += 1
                    seen[n_actions] += 1
                    row += 1
            for first in range(first, row):
                seen = &counts[contexts[first] * (n_actions + 1)]
                seen[actions[first]] = seen[n_actions] = 0
