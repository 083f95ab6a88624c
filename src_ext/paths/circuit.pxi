# `models.boolean.circuit.Program` on probabilities, for several cases at a time.

cdef enum:
    CASES = 16  # so few that the places of a usual circuit stay in the processor's nearest cache

cdef extern from *:
    ctypedef double* Unaliased "double* __restrict"


cdef inline void run_gates(const int32_t[:, ::1] gates, int last, double* places, Py_ssize_t first) noexcept nogil:
    """The gates before `last`, on places [place, case]. Those of the inputs, below `first`, are filled in."""
    cdef Py_ssize_t gate
    for gate in range(last):
        operands = &gates[gate, 0]
        run_gate(
            places + CASES * (first + gate),
            places + CASES * operands[0],
            places + CASES * operands[1],
            places + CASES * operands[2],
            places + CASES * operands[3],
        )


cdef inline void run_gate(
    Unaliased value, const double* selector, const double* low, const double* high, const double* base
) noexcept nogil:
    for case in range(CASES):
        value[case] = low[case] + selector[case] * (high[case] - base[case])
