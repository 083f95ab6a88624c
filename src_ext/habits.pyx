"""Dirichlet-multinomial evidence for actions that depend on some context, but not on the model."""

from libc.stdint cimport int32_t, int64_t
from libcpp.vector cimport vector

import numpy as np

cdef enum:
    CONCENTRATIONS = 3


def context_evidence(
    const int64_t[:, :] contexts,
    const int64_t[::1] rows,
    const int32_t[::1] actions,
    int64_t n_actions,
    const int64_t[:, ::1] stops,
    const double[:, :, ::1] logs,
):
    """[context, concentration, experimenter, stage]: the log-probability of their actions through that stage.

    contexts: [context, row], each row's kind. rows: those with a choice, by experimenter and stage, each of
    which ends at its entry in `stops`. logs: [count, concentration], log(count + alpha) and
    log(count + n_actions * alpha).
    """
    result = np.empty((contexts.shape[0], CONCENTRATIONS, stops.shape[0], stops.shape[1]))
    cdef double[:, :, :, ::1] out = result
    cdef vector[int32_t] counts
    cdef double totals[CONCENTRATIONS]
    cdef Py_ssize_t context, experimenter, stage, alpha, choice, first, action
    cdef int64_t kinds
    cdef int32_t* seen
    with nogil:
        for context in range(contexts.shape[0]):
            kinds = choice = 0
            for first in range(rows.shape[0]):
                kinds = max(kinds, contexts[context, rows[first]] + 1)
            counts.assign(kinds * (n_actions + 1), 0)
            for experimenter in range(stops.shape[0]):
                first = choice
                totals[:] = [0, 0, 0]
                for stage in range(stops.shape[1]):
                    while choice < stops[experimenter, stage]:
                        seen, action = &counts[contexts[context, rows[choice]] * (n_actions + 1)], actions[rows[choice]]
                        for alpha in range(CONCENTRATIONS):
                            totals[alpha] += logs[seen[action], alpha, 0] - logs[seen[n_actions], alpha, 1]
                        seen[action] += 1
                        seen[n_actions] += 1
                        choice += 1
                    for alpha in range(CONCENTRATIONS):
                        out[context, alpha, experimenter, stage] = totals[alpha]
                for first in range(first, choice):
                    seen = &counts[contexts[context, rows[first]] * (n_actions + 1)]
                    seen[actions[rows[first]]] = seen[n_actions] = 0
    return result
