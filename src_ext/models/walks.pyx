# cython: initializedcheck=False
"""Random walks of the hidden state. NumPy draws every random number, so a seed fixes the walk.

Arrays are [trajectory, step]. `states` has one step more, and comes with its first filled in. Where an action
is negative, it is drawn with `dice` from the running sums `policy[row_of[state], action]`.
"""

from libcpp.algorithm cimport upper_bound

include "rules.pxi"


cdef inline Py_ssize_t pick(const double* sums, Py_ssize_t count, double die) noexcept nogil:
    """The first running sum above that share of the total: never an outcome of probability 0."""
    return upper_bound(sums, sums + count - 1, die * sums[count - 1]) - sums


def walk_network(
    Rules rules,
    const uint8_t[:, ::1] effects,  # [action, component]
    const uint8_t[::1] driven,  # [component]: whether it is drawn afresh
    const uint8_t[:, :, ::1] noise,  # [trajectory, step, component]
    const uint8_t[:, :, :, :] stuck,  # [trajectory, step, substep, component]: inertia keeps it from its rule
    const int32_t[::1] row_of,
    const double[:, ::1] policy,
    const double[:, :] dice,
    int32_t[:, :] actions,
    uint8_t[:, :, :] states,
):
    """Equation (35), for a trajectory in each lane. It keeps the GIL, since threads may share `rules`."""
    cdef Word[:, ::1] words = np.empty((2, rules.components), np.uint32)
    cdef Py_ssize_t index, first = 0
    cdef int lanes, effect
    d = rules.components
    cdef Word kept
    while first < actions.shape[0]:
        lanes = min(<Py_ssize_t>LANES, actions.shape[0] - first)
        for step in range(actions.shape[1]):
            words[0, :] = 0
            for lane in range(lanes):
                run = first + lane
                index = 0
                for component in range(d):
                    words[0, component] |= <Word>states[run, step, component] << lane
                if actions[run, step] < 0:
                    for component in range(d):
                        index = 2 * index + states[run, step, component]
                    actions[run, step] = pick(&policy[row_of[index], 0], policy.shape[1], dice[run, step])
            for substep in range(stuck.shape[2]):
                for component in range(d):
                    rules.apply(component, &words[0, 0], 1, 1, EVERY_LANE >> (LANES - lanes), NOBODY, &words[1, component])
                for component in range(d):
                    kept = 0
                    for lane in range(lanes):
                        kept |= <Word>stuck[first + lane, step, substep, component] << lane
                    words[0, component] = blend(kept, words[1, component], words[0, component])
            for lane in range(lanes):
                run = first + lane
                for component in range(d):
                    effect = effects[actions[run, step], component]
                    states[run, step + 1, component] = effect & FLIPS ^ (
                        0 if effect & HOLDS else (words[0, component] >> lane & 1 & ~driven[component]) ^ noise[run, step, component]
                    )
        first += LANES


def run_circuit(const int32_t[:, ::1] gates, double[:, ::1] places):
    """Fills in the last of a `Program`'s places [place, case], which are its gates'."""
    first = places.shape[0] - gates.shape[0]
    cdef int selector, low, high, base
    with nogil:
        for gate in range(gates.shape[0]):
            selector = gates[gate, 0]
            low = gates[gate, 1]
            high = gates[gate, 2]
            base = gates[gate, 3]
            for case in range(places.shape[1]):
                places[first + gate, case] = places[low, case] + places[selector, case] * (places[high, case] - places[base, case])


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
    cdef Py_ssize_t first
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
