"""Dirichlet-multinomial evidence for actions that depend on some context, but not on the model."""

from libc.math cimport INFINITY, exp, log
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
                        seen = &counts[contexts[context, rows[choice]] * (n_actions + 1)]
                        action = actions[rows[choice]]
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


cdef inline double _log_evidence(
    const int32_t* counts, int64_t n_actions, Py_ssize_t alpha, const double[:, :, ::1] rising
) noexcept nogil:
    """Of one kind of step, from its count of each action and then their sum."""
    cdef double total = -rising[counts[n_actions], alpha, 1]
    cdef Py_ssize_t action
    for action in range(n_actions):
        total += rising[counts[action], alpha, 0]
    return total


cdef double _averaged_over_cuts(
    const int32_t* counts, vector[char]& met, int64_t n_actions, Py_ssize_t alpha, const double[:, :, ::1] rising
) noexcept nogil:
    """From counts [bin, action and sum]. A cut follows each bin that was `met`; bin 0 stands apart."""
    cdef int64_t n_bins = met.size(), width = n_actions + 1, cuts = 0
    cdef vector[int32_t] below, above
    cdef double top = -INFINITY, total = 0, term = 0, here
    cdef const int32_t* own
    cdef Py_ssize_t place, action
    below.resize(width)
    above.resize(width)
    for place in range(1, n_bins):
        for action in range(width):
            above[action] += counts[place * width + action]
    for place in range(1, n_bins):
        own = counts + place * width
        if not met[place]:
            continue
        if own[n_actions] or not cuts:  # otherwise this cut splits the counts as the last did
            for action in range(width):
                below[action] += own[action]
                above[action] -= own[action]
            here = _log_evidence(below.data(), n_actions, alpha, rising)
            here += _log_evidence(above.data(), n_actions, alpha, rising)
            if here > top:
                total *= exp(top - here)
                top = here
            term = exp(here - top)
        total += term
        cuts += 1
    return _log_evidence(counts, n_actions, alpha, rising) + (top + log(total / cuts) if cuts else 0)


def threshold_evidence(
    const int64_t[:, :] bins,
    const int64_t[::1] memory,
    const int64_t[::1] rows,
    const int32_t[::1] actions,
    int64_t n_actions,
    const int64_t[:, ::1] stops,
    const double[:, :, ::1] rising,
):
    """As `context_evidence`, for actions whose chances change where a column's reading crosses a threshold.

    bins: [column, row], the reading's place in order, or 0 if it is missing. Rows with different `memory` have
    their own thresholds and chances. rising: [count, concentration], the sum of `logs` below that count.
    """
    result = np.zeros((bins.shape[0], CONCENTRATIONS, stops.shape[0], stops.shape[1]))
    cdef double[:, :, :, ::1] out = result
    cdef int64_t n_bins = np.max(bins) + 1, kinds = np.max(memory) + 1, width = n_actions + 1
    cdef vector[int32_t] counts
    cdef vector[char] changed, met
    cdef vector[double] evidence
    cdef Py_ssize_t column, experimenter, stage, alpha, choice, kind, row, first
    with nogil:
        changed.resize(kinds)
        for column in range(bins.shape[0]):
            choice = 0
            for experimenter in range(stops.shape[0]):
                counts.assign(kinds * n_bins * width, 0)
                met.assign(n_bins, False)
                evidence.assign(kinds * CONCENTRATIONS, 0)
                for stage in range(stops.shape[1]):
                    while choice < stops[experimenter, stage]:
                        row = rows[choice]
                        first = (memory[row] * n_bins + bins[column, row]) * width
                        counts[first + actions[row]] += 1
                        counts[first + n_actions] += 1
                        changed[memory[row]] = True
                        if not met[bins[column, row]]:  # a new cut, for every memory
                            met[bins[column, row]] = True
                            changed.assign(kinds, True)
                        choice += 1
                    for kind in range(kinds):
                        for alpha in range(CONCENTRATIONS):
                            if changed[kind]:
                                evidence[kind * CONCENTRATIONS + alpha] = _averaged_over_cuts(
                                    &counts[kind * n_bins * width], met, n_actions, alpha, rising
                                )
                            out[column, alpha, experimenter, stage] += evidence[kind * CONCENTRATIONS + alpha]
                        changed[kind] = False
    return result
