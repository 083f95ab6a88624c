# `models.boolean.circuit.Program` on probabilities, for 32 cases at a time.

cdef extern from *:
    ctypedef double* Unaliased "double* __restrict"


cdef inline void run_gate(
    Unaliased value, const double* selector, const double* low, const double* high, const double* base, int count
) noexcept nogil:
    cdef int case
    for case in range(count):
        value[case] = low[case] + selector[case] * (high[case] - base[case])


cdef inline void run_gates(const int32_t[:, ::1] gates, int last, double* places, Py_ssize_t first, int count) noexcept nogil:
    """The gates before `last`. The inputs' places, below `first`, are filled in."""
    cdef Py_ssize_t gate
    cdef const int32_t* operands
    for gate in range(last):
        operands = &gates[gate, 0]
        run_gate(
            places + LANES * (first + gate),
            places + LANES * operands[0],
            places + LANES * operands[1],
            places + LANES * operands[2],
            places + LANES * operands[3],
            count,
        )
