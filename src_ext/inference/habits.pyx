"""Dirichlet-multinomial evidence for actions that depend on some context, but not on the model."""

from libc.math cimport INFINITY, exp, fabs, log, log1p
from libc.stdint cimport int32_t, int64_t
from libcpp.vector cimport vector


cdef inline double _log_evidence(
    const int32_t* counts, int64_t n_actions, Py_ssize_t alpha, const double[:, :, ::1] rising
) noexcept nogil:
    """Of one kind of step, from its count of each action and then their sum."""
    cdef double total = -rising[counts[n_actions], alpha, 1]
    for action in range(n_actions):
        total += rising[counts[action], alpha, 0]
    return total


cdef double _averaged_over_cuts(
    const int32_t* counts, vector[int32_t]& met, int64_t n_actions, Py_ssize_t alpha, const double[:, :, ::1] rising
) noexcept nogil:
    """From counts [bin, action and sum]. A cut follows each bin that was `met`; bin 0 stands apart."""
    cdef int64_t n_bins = met.size()
    width = n_actions + 1
    cdef int64_t cuts = 0
    cdef vector[int32_t] below, above
    top = -INFINITY
    total = 0.0
    term = 0.0
    if n_bins > 1:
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


def add_evidence(
    double[:, ::1] totals,
    const double[:] log_priors,
    const int64_t[:, :] contexts,
    const int64_t[:, :] bins,
    const int64_t[::1] actions,
    const int64_t[::1] rows,
    const int64_t[:, ::1] stops,
    int64_t n_actions,
    const double[:, :, ::1] rising,
):
    """Adds to the logs in `totals` [experimenter, stage] the prior of each context times the probability of
    their actions through that stage, at each concentration.

    contexts: [context, row], each row's kind. bins: None, or likewise a reading's place in order, with 0 if it
    is missing; each kind's chances then change at a threshold of its own. rows: those with a choice, by
    experimenter and stage, each of which ends at its entry in `stops`. rising: [count, concentration], the log
    of the rising factorials of alpha and of n_actions * alpha.
    """
    cdef bint is_new_cut, has_bins = bins is not None
    width = n_actions + 1
    cdef int64_t n_bins = bins.base.max() + 1 if has_bins else 1
    cdef vector[int32_t] counts, met, is_stale
    cdef vector[int64_t] stale  # the kinds whose evidence has changed in this stage
    cdef vector[double] by_kind, sums
    cdef Py_ssize_t choice
    alphas = rising.shape[1]
    cdef int64_t kinds, kind
    with nogil:
        for context in range(contexts.shape[0]):
            kinds = choice = 0
            for row in range(contexts.shape[1]):
                kinds = max(kinds, contexts[context, row] + 1)
            is_stale.assign(kinds, False)
            for experimenter in range(stops.shape[0]):
                counts.assign(kinds * n_bins * width, 0)
                met.assign(n_bins, False)
                by_kind.assign(kinds * alphas, 0)
                sums.assign(alphas, log_priors[context])
                for stage in range(stops.shape[1]):
                    while choice < stops[experimenter, stage]:
                        row = rows[choice]
                        kind = contexts[context, row]
                        place = bins[context, row] if has_bins else 0
                        own = &counts[(kind * n_bins + place) * width]
                        own[actions[row]] += 1
                        own[n_actions] += 1
                        is_new_cut = place and not met[place]  # for every kind
                        met[place] = True
                        for kind in range(0 if is_new_cut else kind, kinds if is_new_cut else kind + 1):
                            if not is_stale[kind]:
                                is_stale[kind] = True
                                stale.push_back(kind)
                        choice += 1
                    for kind in stale:
                        for alpha in range(alphas):
                            evidence = _averaged_over_cuts(&counts[kind * n_bins * width], met, n_actions, alpha, rising)
                            sums[alpha] += evidence - by_kind[kind * alphas + alpha]
                            by_kind[kind * alphas + alpha] = evidence
                        is_stale[kind] = False
                    stale.clear()
                    for evidence in sums:
                        total = totals[experimenter, stage]
                        totals[experimenter, stage] = max(total, evidence) + log1p(exp(-fabs(total - evidence)))
