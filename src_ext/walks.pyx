"""Random walks of the hidden state. NumPy draws every random number, so a seed fixes the walk.

Arrays are [trajectory, step]. `states` has one step more, and comes with its first filled in. Where an action
is negative, it is drawn with `dice` from the running sums `policy[row_of[state], action]`.
"""

from libc.stdint cimport int32_t, int64_t, uint32_t


cdef inline Py_ssize_t pick(const double* sums, Py_ssize_t count, double die) noexcept nogil:
    """The first running sum above that share of the total: never an outcome of probability 0."""
    cdef double mark = die * sums[count - 1]
    cdef Py_ssize_t first = 0, half
    while count > 1:
        half = count // 2
        first += half * (sums[first + half - 1] <= mark)
        count -= half
    return first


def walk_network(
    const int64_t[::1] successors,
    const uint32_t[:, ::1] effects,
    const int64_t[:, :] noise,
    const int64_t[:, :] stuck,  # the bits that inertia keeps from following their rules
    const int32_t[::1] row_of,
    const double[:, ::1] policy,
    const double[:, :] dice,
    int32_t[:, :] actions,
    int64_t[:, :] states,
):
    """Equation (35). effects[action] holds the bits that it flips, those that it holds, and those held on."""
    cdef Py_ssize_t run, step, action
    cdef int64_t state
    with nogil:
        for run in range(actions.shape[0]):
            state = states[run, 0]
            for step in range(actions.shape[1]):
                action = actions[run, step]
                if action < 0:
                    action = actions[run, step] = pick(&policy[row_of[state], 0], policy.shape[1], dice[run, step])
                state ^= (state ^ successors[state]) & ~stuck[run, step]
                state = state ^ effects[action, 0] ^ noise[run, step]
                state = states[run, step + 1] = state & ~<int64_t>effects[action, 1] | effects[action, 2]


def walk_chain(
    const int64_t[:, ::1] starts,
    const int64_t[::1] targets,
    const double[::1] sums,
    const double[:, :] luck,
    const int32_t[::1] row_of,
    const double[:, ::1] policy,
    const double[:, :] dice,
    int32_t[:, :] actions,
    int64_t[:, :] states,
):
    """Any chain: from starts[action, state] on lie its next states, and their probabilities' running sums."""
    cdef Py_ssize_t run, step, action, first
    cdef int64_t state
    with nogil:
        for run in range(actions.shape[0]):
            state = states[run, 0]
            for step in range(actions.shape[1]):
                action = actions[run, step]
                if action < 0:
                    action = actions[run, step] = pick(&policy[row_of[state], 0], policy.shape[1], dice[run, step])
                first = starts[action, state]
                state = targets[first + pick(&sums[first], starts[action, state + 1] - first, luck[run, step])]
                states[run, step + 1] = state
