# One component's rule under one walker's settings, read a state at a time: no truth table is needed.
# Here component k is bit k of a state. The meaning of the numbers is that of `boolean/rules.py`.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t

cdef enum:
    MOST = 32  # components, and one more place for a bias or a choice among formulas


cdef struct Wired:
    uint32_t reads
    int terms
    int sources[MOST]
    double weights[MOST]
    double bias
    const uint8_t* formula  # its truth table over `sources`, the first as top bit; NULL for a threshold
    uint32_t dropped, activators, repressors


cdef inline int output(const Wired* rule, uint32_t state) noexcept nogil:
    cdef double total = rule.bias
    cdef uint32_t row = 0
    cdef int term
    if rule.formula == NULL:
        for term in range(rule.terms):
            total += rule.weights[term] * ((state >> rule.sources[term]) & 1)
        return total > 0
    for term in range(rule.terms):
        row = 2 * row + (((state & ~rule.dropped) >> rule.sources[term]) & 1)
    return (rule.formula[row] | (state & rule.activators != 0)) & (state & rule.repressors == 0)


@cython.final
cdef class Rules:
    """Every rule, and where each unknown enters one. See `sampling.rewiring._rules` for the arrays."""

    cdef int components, most_edges
    cdef const double[:, ::1] fixed
    cdef const uint32_t[::1] edges, named
    cdef const int32_t[::1] first_formula, first_slot, unknown_of, place_of, first_value
    cdef const int64_t[::1] table_starts
    cdef const uint8_t[::1] tables
    cdef const double[::1] values, prior

    def __init__(
        self, *, fixed, edges, first_formula, named, table_starts, tables, first_slot, unknown_of, place_of,
        first_value, values, prior, most_edges,
    ):
        self.components, self.most_edges, self.fixed, self.edges = len(fixed), most_edges, fixed, edges
        self.first_formula, self.named = first_formula, named
        self.table_starts, self.tables = table_starts, tables
        self.first_slot, self.unknown_of, self.place_of = first_slot, unknown_of, place_of
        self.first_value, self.values, self.prior = first_value, values, prior

    cdef inline int size(self, int unknown) noexcept nogil:
        return self.first_value[unknown + 1] - self.first_value[unknown]

    cdef inline double chance(self, int unknown, int setting) noexcept nogil:
        return self.prior[self.first_value[unknown] + setting]

    cdef bint wire(self, int target, const int32_t* settings, Wired* rule) noexcept nogil:
        """Returns whether the limit on the in-degree allows the rule."""
        cdef double weights[MOST]
        cdef double value
        cdef int source, slot, unknown, formula, degree = 0, d = self.components
        for source in range(d + 1):
            weights[source] = self.fixed[target, source]
        for slot in range(self.first_slot[target], self.first_slot[target + 1]):
            unknown = self.unknown_of[slot]
            value = self.values[self.first_value[unknown] + settings[unknown]]
            weights[self.place_of[slot]] += value
            degree += self.place_of[slot] < d and value != 0
        rule.terms, rule.bias = 0, weights[d]
        rule.formula = NULL
        rule.reads = rule.dropped = rule.activators = rule.repressors = 0
        if self.first_formula[target] == self.first_formula[target + 1]:
            for source in range(d):
                rule.sources[rule.terms], rule.weights[rule.terms] = source, weights[source]
                rule.reads |= <uint32_t>(weights[source] != 0) << source
                rule.terms += weights[source] != 0
            return degree <= self.most_edges
        formula = self.first_formula[target] + <int>weights[d]
        rule.formula = &self.tables[self.table_starts[formula]]
        for source in range(d):
            if self.named[formula] >> source & 1:
                rule.sources[rule.terms] = source
                rule.terms += 1
                rule.dropped |= self.edges[target] & (<uint32_t>(weights[source] == 0) << source)
            else:
                rule.activators |= <uint32_t>(weights[source] > 0) << source
                rule.repressors |= <uint32_t>(weights[source] < 0) << source
        rule.reads = self.named[formula] | rule.activators | rule.repressors
        return degree <= self.most_edges
