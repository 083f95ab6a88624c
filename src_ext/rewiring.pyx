# cython: initializedcheck=False
"""Redraws one target's rule and its hidden path together, given every other component's path.

Given the others, the target is a chain of two states. So a rule is scored with the target's own path summed
out, in a few operations a row however many components there are, and is not held back by a path that was
drawn to fit the last rule. Each visit is reversible under the conventional posterior of rules and paths.
"""

cimport cython
from libc.math cimport exp, log
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset

import numpy as np

include "wired.pxi"

cdef enum:
    UNRECORDED = -1
    REMEMBERED = 512  # scores of rules, within one visit

cdef double FAINT = 1e-50  # a chain's two weights are scaled up once they fall below this


cdef inline uint64_t scrambled(uint64_t bits) noexcept nogil:
    """The output function of SplitMix64."""
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL
    return bits ^ (bits >> 31)


cdef inline void rescale(double* off, double* on, double* log_scale) noexcept nogil:
    cdef double total = off[0] + on[0]
    if 0 < total < FAINT:
        off[0], on[0], log_scale[0] = off[0] / total, on[0] / total, log_scale[0] + log(total)


@cython.final
cdef class Workshop:
    """One thread's work space. A *pattern* is a state of the other components that some row follows."""

    cdef Rules rules
    cdef const double[:, :, ::1] evidence  # [row, component, value]
    cdef const int32_t[::1] actions, designs  # [row]: the action that leads to it, as in `Steps.table`
    cdef const double[:, :, :, :, ::1] moves  # [noise level, design, action, component, 2 x 2]
    cdef int rows, patterns, noise_axis
    cdef int inert  # how far on in `moves` a component's matrix for a change is; 0 with no inertia
    cdef bint any_unrecorded
    cdef uint64_t seed
    cdef int32_t* settings
    cdef uint32_t* path
    cdef Wired wired[MOST]
    cdef double[:, ::1] weights  # [row, 4 x previous value + 2 x rule's value + next value]
    cdef double[:, ::1] beliefs
    cdef int32_t[::1] pattern_of, found_at, trial
    cdef uint32_t[::1] states
    cdef uint32_t[:, ::1] successors  # [pattern, the target's value]
    cdef uint8_t[::1] outputs  # [pattern]: the rule's value with the target off, plus twice that with it on
    cdef uint64_t keys[REMEMBERED]
    cdef double scores[REMEMBERED]

    def __init__(self, Rules rules, evidence, actions, designs, moves, int noise_axis):
        self.rules, self.evidence, self.actions, self.designs = rules, evidence, actions, designs
        self.moves, self.noise_axis, self.rows = moves, noise_axis, len(actions)
        self.inert = moves.shape[3] - rules.components
        self.any_unrecorded = (actions == UNRECORDED).any()
        self.weights, self.beliefs = np.empty((self.rows, 8)), np.empty((self.rows, 2))
        self.pattern_of = np.empty(self.rows, np.int32)
        self.trial = np.empty(len(rules.first_value), np.int32)
        self.found_at = np.empty(2 << int(self.rows).bit_length(), np.int32)
        self.states, self.successors = np.empty(self.rows, np.uint32), np.empty((self.rows, 2), np.uint32)
        self.outputs = np.empty(self.rows, np.uint8)

    def walk(
        self,
        int32_t[:, ::1] settings,
        uint32_t[:, ::1] paths,
        const int32_t[:, ::1] targets,
        const uint64_t[::1] seeds,
        double[::1] fits,
        const int32_t[::1] tries,
    ):
        """Visit targets [walker, visit], of which the one past the last is the noise level."""
        cdef Py_ssize_t walker, visit
        cdef int target
        with nogil:
            for walker in range(len(seeds)):
                self.settings, self.path, self.seed = &settings[walker, 0], &paths[walker, 0], seeds[walker]
                for target in range(self.rules.components):
                    self.rules.wire(target, self.settings, &self.wired[target])
                for visit in range(targets.shape[1]):
                    target = targets[walker, visit]
                    if target < self.rules.components:
                        self.find_patterns(target)
                        self.weigh_rows(target)
                        self.redraw_rule(target, tries[target])
                        self.redraw_path(target)
                    else:
                        self.redraw_noise()
                fits[walker] = self.fit(self.level())

    cdef inline double uniform(self) noexcept nogil:
        self.seed += 0x9E3779B97F4A7C15ULL
        return (scrambled(self.seed) >> 11) * (1.0 / 9007199254740992.0)

    cdef inline int drawn(self, int unknown) noexcept nogil:
        """From the prior."""
        cdef double left = self.uniform()
        cdef int setting
        for setting in range(self.rules.size(unknown) - 1):
            left -= self.rules.chance(unknown, setting)
            if left < 0:
                return setting
        return self.rules.size(unknown) - 1

    cdef inline uint32_t successor(self, uint32_t state, uint32_t among) noexcept nogil:
        cdef uint32_t found = 0
        cdef int component = 0
        while among >> component:
            if among >> component & 1:
                found |= <uint32_t>output(&self.wired[component], state) << component
            component += 1
        return found

    cdef inline int level(self) noexcept nogil:
        return self.settings[self.noise_axis] if self.noise_axis >= 0 else 0

    cdef inline const double* move(self, int level, int row, int action) noexcept nogil:
        return &self.moves[level, self.designs[row], action, 0, 0]

    cdef inline double chance_of(self, const double* move, uint32_t point, int row, uint32_t among) noexcept nogil:
        """That these components go from the rules' values to the row's."""
        cdef uint32_t state = self.path[row], changing = point ^ self.path[max(row - 1, 0)]
        cdef double chance = 1
        cdef int component = 0, matrix
        while among >> component:
            if among >> component & 1:
                matrix = component + self.inert * (changing >> component & 1)
                chance *= move[4 * matrix + 2 * (point >> component & 1) + (state >> component & 1)]
            component += 1
        return chance

    cdef void find_patterns(self, int target) noexcept nogil:
        cdef uint32_t state, bit = 1 << target, wanted = 0, last = len(self.found_at) - 1
        cdef int row, place, other
        for other in range(self.rules.components):  # the rest weigh both of the target's values alike
            if other != target and (self.any_unrecorded or self.wired[other].reads & bit):
                wanted |= 1 << other
        memset(&self.found_at[0], -1, len(self.found_at) * sizeof(int32_t))
        self.patterns = 0
        for row in range(self.rows):
            state = self.path[max(row - 1, 0)] & ~bit
            place = (state * 0x9E3779B97F4A7C15ULL >> 32) & last
            while self.found_at[place] >= 0 and self.states[self.found_at[place]] != state:
                place = (place + 1) & last
            if self.found_at[place] < 0:
                self.found_at[place], self.states[self.patterns] = self.patterns, state
                self.successors[self.patterns, 0] = self.successor(state, wanted)
                self.successors[self.patterns, 1] = self.successor(state | bit, wanted)
                self.patterns += 1
            self.pattern_of[row] = self.found_at[place]

    cdef void weigh_rows(self, int target) noexcept nogil:
        """The chance of each row's reading of the target and of the others' values, up to a constant."""
        cdef uint32_t others = ((1 << self.rules.components) - 1) & ~(1 << target), among
        cdef int row, action, entry, first, last, changing
        cdef const uint32_t* points
        cdef const double* move
        cdef double* weights
        cdef double off, on, seen
        for row in range(self.rows):
            points, weights = &self.successors[self.pattern_of[row], 0], &self.weights[row, 0]
            first, last, among = self.actions[row], self.actions[row] + 1, points[0] ^ points[1]
            if first == UNRECORDED:
                first, last, among = 0, self.moves.shape[2] - 1, others
            memset(weights, 0, 8 * sizeof(double))
            for action in range(first, last):
                move = self.move(self.level(), row, action)
                off = self.chance_of(move, points[0], row, among)
                on = self.chance_of(move, points[1], row, among)
                if off + on == 0:  # a hold rules this out, though a walker may start there
                    off = on = FAINT * FAINT * FAINT
                for entry in range(4):
                    seen, changing = self.evidence[row, target, entry & 1], self.inert * (entry >> 1)
                    weights[entry] += off * seen * move[4 * (target + changing) + entry]
                    weights[4 + entry] += on * seen * move[4 * (target + self.inert - changing) + entry]

    cdef uint64_t apply(self, const Wired* rule, int target) noexcept nogil:
        """Fills `outputs`, and returns their hash: rules that agree on every pattern score the same."""
        cdef uint64_t key = 1, word = 0
        cdef uint32_t bit = 1 << target
        cdef int pattern, off, both
        for pattern in range(self.patterns):
            off = output(rule, self.states[pattern])
            both = off + 2 * (output(rule, self.states[pattern] | bit) if rule.reads & bit else off)
            self.outputs[pattern], word = both, 4 * word + both
            if pattern % 32 == 31:
                key = scrambled(key ^ word)
        return scrambled(key ^ word) | 1ULL << 63  # 0 marks a free place

    cdef inline const double* step(self, int row, int previous) noexcept nogil:
        """The weights of the target's next values."""
        return &self.weights[row, 4 * previous + 2 * (self.outputs[self.pattern_of[row]] >> previous & 1)]

    cdef double score(self, const Wired* rule, int target) noexcept nogil:
        """The log of the sum over the target's paths. Working from both ends hides the latency."""
        cdef uint64_t key = self.apply(rule, target)
        cdef int row, place = key % REMEMBERED
        cdef double off = 1, on = 0, back_off = 1, back_on = 1, log_scale = 0
        cdef const double* a
        cdef const double* b
        if self.keys[place] == key:
            return self.scores[place]
        for row in range((self.rows + 1) // 2):
            a, b = self.step(row, 0), self.step(row, 1)
            off, on = off * a[0] + on * b[0], off * a[1] + on * b[1]
            rescale(&off, &on, &log_scale)
            if 2 * row + 1 < self.rows:
                a, b = self.step(self.rows - 1 - row, 0), self.step(self.rows - 1 - row, 1)
                back_off, back_on = back_off * a[0] + back_on * a[1], back_off * b[0] + back_on * b[1]
                rescale(&back_off, &back_on, &log_scale)
        self.keys[place], self.scores[place] = key, log(off * back_off + on * back_on) + log_scale
        return self.scores[place]

    cdef double vary(self, int target) noexcept nogil:
        """Changes `trial`, and returns its Metropolis-Hastings ratio but for the likelihood."""
        cdef int first = self.rules.first_slot[target], count = self.rules.first_slot[target + 1] - first
        cdef int one = self.rules.unknown_of[first + <int>(self.uniform() * count)]
        cdef int two = self.rules.unknown_of[first + <int>(self.uniform() * count)]
        cdef int slot, top = self.rules.size(one) - 1, bias = self.rules.unknown_of[first + count - 1]
        cdef double kind = self.uniform(), ratio = 1
        if kind < 0.02:  # the whole rule
            for slot in range(first, first + count):
                self.trial[self.rules.unknown_of[slot]] = self.drawn(self.rules.unknown_of[slot])
        elif kind < 0.6:  # one regulator, or two
            self.trial[one] = self.drawn(one)
            if kind < 0.2:
                self.trial[two] = self.drawn(two)
        elif one != two and self.rules.size(two) == top + 1:  # one for another, perhaps of the opposite sign
            self.trial[one], self.trial[two] = self.settings[two], self.settings[one]
            if kind < 0.8:
                self.trial[one], self.trial[two] = top - self.trial[one], top - self.trial[two]
            ratio = self.rules.chance(one, self.trial[one]) * self.rules.chance(two, self.trial[two])
            ratio /= self.rules.chance(one, self.settings[one]) * self.rules.chance(two, self.settings[two])
        if bias != one and bias != two and self.uniform() < 0.3:  # a change often needs another threshold
            self.trial[bias] = self.drawn(bias)
        return ratio

    cdef void redraw_rule(self, int target, int tries) noexcept nogil:
        cdef int first = self.rules.first_slot[target], last = self.rules.first_slot[target + 1]
        cdef int slot, unknown
        cdef double ratio, there, here
        cdef bint changed, taken
        cdef Wired rule
        if first == last:
            return
        memset(self.keys, 0, sizeof(self.keys))
        memcpy(&self.trial[0], self.settings, (len(self.trial) - 1) * sizeof(int32_t))
        here = self.score(&self.wired[target], target)
        for _ in range(tries):
            ratio, changed, taken = self.vary(target), False, False
            for slot in range(first, last):
                unknown = self.rules.unknown_of[slot]
                changed |= self.trial[unknown] != self.settings[unknown]
            # The prior has its say first, since that costs nothing.
            if changed and self.uniform() < ratio and self.rules.wire(target, &self.trial[0], &rule):
                there = self.score(&rule, target)
                taken = there >= here or self.uniform() < exp(there - here)
            if taken:
                self.wired[target], here = rule, there
            for slot in range(first, last):
                unknown = self.rules.unknown_of[slot]
                if taken:
                    self.settings[unknown] = self.trial[unknown]
                self.trial[unknown] = self.settings[unknown]

    cdef void redraw_path(self, int target) noexcept nogil:
        cdef double off = 1, on = 0, log_scale = 0
        cdef const double* a
        cdef const double* b
        cdef int row, value
        self.apply(&self.wired[target], target)
        for row in range(self.rows):
            self.beliefs[row, 0], self.beliefs[row, 1] = off, on
            a, b = self.step(row, 0), self.step(row, 1)
            off, on = off * a[0] + on * b[0], off * a[1] + on * b[1]
            rescale(&off, &on, &log_scale)
        for row in reversed(range(self.rows)):
            value = self.uniform() * (off + on) < on
            self.path[row] = self.path[row] & ~(1 << target) | value << target
            off = self.beliefs[row, 0] * self.step(row, 0)[value]
            on = self.beliefs[row, 1] * self.step(row, 1)[value]

    cdef double fit(self, int level) noexcept nogil:
        """The log probability of the paths and the readings, up to a constant."""
        cdef uint32_t point, everything = (1 << self.rules.components) - 1
        cdef int row, action, first, last, component
        cdef double chance, total = 0
        for row in range(self.rows):
            point, chance = self.successor(self.path[max(row - 1, 0)], everything), 0
            first, last = self.actions[row], self.actions[row] + 1
            if first == UNRECORDED:
                first, last = 0, self.moves.shape[2] - 1
            for action in range(first, last):
                chance += self.chance_of(self.move(level, row, action), point, row, everything)
            for component in range(self.rules.components):
                chance *= self.evidence[row, component, self.path[row] >> component & 1]
            total += log(chance) if chance else log(FAINT)  # as a walker may be at the start
        return total

    cdef void redraw_noise(self) noexcept nogil:
        cdef int level = self.drawn(self.noise_axis)
        if level != self.level() and self.uniform() < exp(self.fit(level) - self.fit(self.level())):
            self.settings[self.noise_axis] = level
