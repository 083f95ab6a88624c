"""A particle filter and smoother for one Boolean network. A step's cost does not grow with the states.

A step's last update, its noise and its readings are summed over exactly, so only the earlier updates and the
choice among the states that remain likely are left to chance.
"""

cimport cython
from libc.math cimport INFINITY, log
from libc.stdint cimport int32_t, int64_t, uint64_t
from libcpp.vector cimport vector

import numpy as np

include "vectorised.pxi"

cpdef enum:
    IN_TURN = 0  # as `substeps`, with an inertia of 1: each component updates once, in a random order

cdef enum:
    ACTION = 0  # columns of `Steps.table`
    DESIGN = 2
    LAG = 8  # a step is smoothed by this many later ones, or up to twice as many; beyond, particles share ancestors
    DICE = 1 << 14

cdef double FLOOR = 1e-30  # of a particle's weight, so that the filter recovers when all of them are ruled out
# Evenly spaced and shuffled: by chance, rare flips would be too many or too few at every step.
cdef float[::1] faces = np.tile((np.random.default_rng(0).permutation(DICE) + 0.5) / DICE, 2).astype(np.float32)

ctypedef (double, int, double) Trial  # inertia, substeps and noise

cdef struct Table:  # one component's in one step, by its own value and then its rule's
    float likelihood[4]
    float chance_on[4]
    float score_off[4]  # the derivative in the noise of the log-probability of that next value
    float score_on[4]


cdef inline const float* _roll(uint64_t draw) noexcept nogil:
    """A die for each particle. They are the same for every trial, so chance largely cancels from the differences."""
    cdef int64_t mixed = draw * 0x2545F4914F6CDD1DULL
    return &faces[(mixed ^ mixed >> 29) * 0x2545F4914F6CDD1DULL >> 40 & (DICE - 1)]


cdef inline float _entry(const float* entries, int32_t own, int32_t ruled) noexcept nogil:
    """All four are read, since a choice among them vectorises and an index does not."""
    a = entries[0]
    b = entries[1]
    c = entries[2]
    d = entries[3]
    from_off = b if ruled else a
    from_on = d if ruled else c
    return from_on if own else from_off


cdef Vectorised _weigh(
    int count, Table table, int32_t bit, const int32_t* states, const int32_t* points, float* weights
) noexcept nogil:
    for particle in range(count):
        weights[particle] *= _entry(table.likelihood, states[particle] & bit, points[particle] & bit)


cdef Vectorised _draw(
    int count, Table table, int32_t bit, const float* dice, const int32_t* old, const int32_t* points, int32_t* states, float* scores
) noexcept nogil:
    """One component's next value."""
    cdef bint is_on
    for particle in range(count):
        own = old[particle] & bit
        ruled = points[particle] & bit
        is_on = dice[particle] < _entry(table.chance_on, own, ruled)
        states[particle] |= bit if is_on else 0
        if scores:
            if_off = _entry(table.score_off, own, ruled)
            if_on = _entry(table.score_on, own, ruled)
            scores[particle] += if_on if is_on else if_off


cdef Vectorised _hold_back(
    int count, int32_t bit, const float* dice, float inertia, const int32_t* states, int32_t* points
) noexcept nogil:
    for particle in range(count):
        points[particle] ^= (points[particle] ^ states[particle]) & (bit if dice[particle] < inertia else 0)


cdef Vectorised _share_on(int count, int32_t bit, const int32_t* states, const int32_t* copies, double* share) noexcept nogil:
    cdef int32_t on = 0
    for particle in range(count):
        on += copies[particle] * (states[particle] & bit != 0)
    share[0] = <double>on / count


cdef double _resample(int count, const float* weights, double reached, int32_t* parents) noexcept nogil:
    """Systematically, from one die. Returns the mean weight."""
    total = 0.0
    for particle in range(count):
        total += weights[particle] + FLOOR
        parents[particle] = 0
    scale = count / total
    for particle in range(count):  # a particle with no offspring is overwritten by the next
        if reached < count:
            parents[<int>reached] = particle
        reached += (weights[particle] + FLOOR) * scale
    cdef int32_t parent = 0
    for particle in range(count):
        parent = parents[particle] = max(parent, parents[particle])
    return total / count


@cython.final
cdef class Particles:
    """For one network and some data.

    moves: [design, action, component, rule's value and next value], at no noise; the last action is unrecorded.
    slopes: what those gain with each unit of noise. evidence: [step, component, value].
    """

    cdef const int32_t[::1] successors
    cdef const double[:, :, :, ::1] moves, slopes
    cdef const int32_t[:, ::1] steps
    cdef const double[:, :, ::1] evidence
    cdef int count, components
    cdef Table tables[32]
    cdef vector[int32_t] points, old, copies, earlier
    cdef vector[float] weights
    cdef int32_t[:, ::1] drawn, parents  # of the latest steps, as [step modulo 2 LAG, particle]
    cdef float[:, ::1] scores

    def __init__(self, successors, moves, slopes, steps, evidence, count):
        self.successors = successors
        self.moves = moves
        self.slopes = slopes
        self.steps = steps
        self.evidence = evidence
        self.count = count
        self.components = evidence.shape[1]
        self.points.resize(count)
        self.old.resize(count)
        self.drawn, self.parents = np.empty((2, 2 * LAG, count), np.int32)
        self.scores = np.empty((2 * LAG, count), np.float32)

    def race(self, vector[Trial] trials, double margin):
        """Each one's log-likelihood, less a constant; -inf if it fell `margin` behind the first's."""
        cdef vector[double] totals = [0] * trials.size()
        cdef int32_t[:, ::1] states = np.zeros((trials.size(), self.count), np.int32)
        with nogil:
            for row in range(self.steps.shape[0]):
                for index in range(trials.size()):
                    if totals[index] < totals[0] - margin:
                        totals[index] = -INFINITY
                    else:
                        totals[index] += log(self.take_step(trials[index], &states[index, 0], row, False))
        return np.array(totals)

    def smooth(self, Trial trial):
        """The probability [step, component] of being on, and the log-likelihood's derivative in the noise."""
        cdef Py_ssize_t settled = 0
        rows = self.steps.shape[0]
        cdef vector[int32_t] states = vector[int32_t](self.count)
        cdef double[:, ::1] on = np.empty((rows, self.components))
        cdef double[::1] scores = np.empty(rows)
        with nogil:
            for row in range(rows):
                self.take_step(trial, states.data(), row, True)
                for particle in range(self.count):
                    self.drawn[row % (2 * LAG), particle] = states[particle]
                if row + 1 == rows or row + 1 - settled == 2 * LAG:
                    self.look_back(row, settled, rows if row + 1 == rows else settled + LAG, on, scores)
                    settled += LAG
        return np.asarray(on), np.sum(scores)

    cdef double take_step(self, Trial trial, int32_t* states, uint64_t row, bint smooths) noexcept nogil:
        """Returns the step's likelihood."""
        inertia, substeps, noise = trial
        count = self.count
        draw = row << 12
        points = self.points.data()
        old = self.old.data()
        parents = &self.parents[row % (2 * LAG), 0]
        scores = &self.scores[row % (2 * LAG), 0]
        if substeps == IN_TURN:
            self.update_in_turn(states, draw + 64)
        for update in range(1, substeps):
            self.apply_rules(states)
            for place in range(self.components if inertia else 0):
                _hold_back(count, 1 << place, _roll(draw + 64 * update + place), inertia, states, points)
            for particle in range(count):
                states[particle] = points[particle]
        self.tabulate(inertia, noise, row, smooths)
        self.apply_rules(states)
        self.weights.assign(count, 1)
        for component in range(self.components):
            _weigh(count, self.tables[component], self.bit(component), states, points, self.weights.data())
        likelihood = _resample(count, self.weights.data(), _roll(draw + 63)[0], parents)
        for particle in range(count):
            old[particle] = states[parents[particle]]
        self.apply_rules(old)
        for particle in range(count):
            scores[particle] = states[particle] = 0
        for component in range(self.components):
            dice = _roll(draw + component)
            _draw(count, self.tables[component], self.bit(component), dice, old, points, states, scores if smooths else NULL)
        return likelihood

    cdef inline int32_t bit(self, int component) noexcept nogil:
        return 1 << self.components - 1 - component

    cdef void apply_rules(self, const int32_t* states) noexcept nogil:
        successors = &self.successors[0]
        points = self.points.data()
        for particle in range(self.count):
            points[particle] = successors[states[particle]]

    cdef void update_in_turn(self, int32_t* states, uint64_t draw) noexcept nogil:
        waiting = self.points.data()
        self.points.assign(self.count, (1 << self.components) - 1)
        for turn in range(self.components):
            dice = _roll(draw + turn)
            for particle in range(self.count):
                others = waiting[particle]
                for _ in range(<int>(<double>dice[particle] * (self.components - turn))):
                    others &= others - 1
                bit = others & -others
                waiting[particle] ^= bit
                states[particle] ^= (self.successors[states[particle]] ^ states[particle]) & bit

    cdef void tabulate(self, double inertia, double noise, Py_ssize_t row, bint smooths) noexcept nogil:
        design = self.steps[row, DESIGN]
        action = self.steps[row, ACTION] if self.steps[row, ACTION] >= 0 else self.moves.shape[1] - 1
        for component in range(self.components):
            move = &self.moves[design, action, component, 0]
            slope = &self.slopes[design, action, component, 0]
            reading = &self.evidence[row, component, 0]
            table = &self.tables[component]
            for pair in range(4):
                own = (pair & 2) + 1
                ruled = 2 * (pair & 1) + 1
                gain = slope[ruled] + inertia * (slope[own] - slope[ruled])
                on = move[ruled] + inertia * (move[own] - move[ruled]) + noise * gain
                likelihood = (1 - on) * reading[0] + on * reading[1] + FLOOR
                table.likelihood[pair] = likelihood
                table.chance_on[pair] = on * reading[1] / likelihood
                if smooths:
                    table.score_off[pair] = -gain / (1 - on + FLOOR)
                    table.score_on[pair] = gain / (on + FLOOR)

    cdef void look_back(self, int now, int first, int last, double[:, ::1] on, double[::1] scores) noexcept nogil:
        """Smooths steps `first` to `last`, by the ancestors of the particles that there are `now`."""
        cdef double score
        self.copies.assign(self.count, 1)
        for row in range(now, first - 1, -1):
            slot = row % (2 * LAG)
            for component in range(self.components if row < last else 0):
                _share_on(self.count, self.bit(component), &self.drawn[slot, 0], self.copies.data(), &on[row, component])
            self.earlier.assign(self.count, 0)
            score = 0.0
            for particle in range(self.count):
                score += <double>self.copies[particle] * self.scores[slot, particle]
                self.earlier[self.parents[slot, particle]] += self.copies[particle]
            scores[row] = score / self.count
            self.copies.swap(self.earlier)
