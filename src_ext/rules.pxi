# Every rule of a network, for 32 lanes at once: each bit of a word is a lane, with settings of its own.
# The arrays are those of `models/boolean/rules.py`.

cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset
from libcpp.vector cimport vector

import numpy as np

include "scrambled.pxi"
include "vectorised.pxi"

ctypedef uint32_t Word

cdef enum:
    LANES = 32
    BLOCK = 64  # rows that a rule is evaluated for at a time
    NOBODY = -2  # as a source

cdef enum:  # `circuit.Kind`
    GATE = -1
    STATE, SETTING, OUTPUT, NOISE, INERTIA, HELD

cdef enum:  # what an action does to a component
    FLIPS = 1
    HOLDS = 2  # with FLIPS, it holds it on

cdef enum:  # the columns of `links`
    SOURCE, TARGET, UNKNOWN, FIRST_WEIGHT

cdef Word EVERY_LANE = 0xFFFFFFFFU
cdef Word DE_BRUIJN = 0x077CB531U  # each of its shifts starts with five other bits
cdef Word[LANES] BIT
cdef int[LANES] SHIFT_OF
for _lane in range(LANES):
    BIT[_lane] = 1U << _lane
    SHIFT_OF[<Word>(BIT[_lane] * DE_BRUIJN) >> 27] = _lane


cdef inline int pop_lane(Word* lanes) noexcept nogil:
    """Takes out the lowest."""
    lowest = lanes[0] & -lanes[0]
    lanes[0] ^= lowest
    return SHIFT_OF[<Word>(lowest * DE_BRUIJN) >> 27]


cdef inline int ones(Word bits) noexcept nogil:
    bits -= bits >> 1 & 0x55555555U
    bits = (bits & 0x33333333U) + (bits >> 2 & 0x33333333U)
    return <Word>((bits + (bits >> 4) & 0x0F0F0F0FU) * 0x01010101U) >> 24


cdef inline Word blend(Word selector, Word low, Word high) noexcept nogil:
    return low ^ (selector & (low ^ high))


cdef inline Word with_lane(Word word, int lane, bint value) noexcept nogil:
    return word & ~(1U << lane) | <Word>(value != 0) << lane


@cython.final
cdef class Rules:
    """Holds its lanes' settings and some scratch space, so it serves one thread."""

    cdef int components, most_edges
    cdef const int32_t[::1] first_instruction, output, first_link, first_slot, slots, first_value, link_of
    cdef const int32_t[:, ::1] instructions, links
    cdef const int64_t[::1] weights
    cdef const double[::1] prior
    cdef const uint8_t[::1] is_edge
    cdef int32_t[:, ::1] settings  # [lane, unknown]
    cdef Word[::1] selected  # [value]: the lanes that have it
    cdef Word[::1] present  # [link]: the lanes in which it can matter
    cdef Word[:, ::1] places  # [place in a circuit, row of a block]
    cdef double[::1] chances  # [place in a circuit]

    def __init__(self, arrays, int32_t[:, ::1] settings):
        cdef int unknown
        self.first_instruction = arrays.first_instruction
        self.instructions = arrays.instructions
        self.first_link = arrays.first_link
        self.links = arrays.links
        self.weights = arrays.weights
        self.first_slot = arrays.first_slot
        self.slots = arrays.slots
        self.first_value = arrays.first_value
        self.link_of = arrays.link_of
        self.output = arrays.output
        self.prior = arrays.prior
        self.is_edge = arrays.is_edge
        self.components = len(self.output)
        self.most_edges = arrays.most_edges
        self.settings = settings
        self.selected = np.zeros(len(self.prior), np.uint32)
        self.present = np.full(len(self.links), EVERY_LANE, np.uint32)
        self.chances = np.ones(2 + np.diff(arrays.first_instruction).max())
        self.places = np.full((len(self.chances), BLOCK), EVERY_LANE, np.uint32)
        self.places[0, :] = 0
        self.chances[0] = 0
        for lane in range(LANES):
            for unknown in range(settings.shape[1]):
                self.assign(lane, unknown, settings[lane, unknown])

    cdef inline int64_t weight(self, int link, int lane) noexcept nogil:
        cdef int unknown = self.links[link, UNKNOWN]
        return self.weights[self.links[link, FIRST_WEIGHT] + (self.settings[lane, unknown] if unknown >= 0 else 0)]

    cdef inline void assign(self, int lane, int unknown, int setting) noexcept nogil:
        cdef int link = self.link_of[unknown]
        selected = &self.selected[self.first_value[unknown]]
        selected[self.settings[lane, unknown]] &= ~BIT[lane]
        selected[setting] |= BIT[lane]
        self.settings[lane, unknown] = setting
        if link >= 0:
            self.present[link] = with_lane(self.present[link], lane, self.weight(link, lane) != 0)

    cdef inline void apply(
        self, int target, const Word* states, Py_ssize_t stride, int count, Word lanes, int inverted, Word* out
    ) noexcept nogil:
        """The rule's values in `lanes`, for up to BLOCK states[component * stride + row], with one source inverted."""
        cdef int step, place = 2
        cdef Word other
        cdef const Word* low
        if self.output[target] < 0:
            add_up(self, target, states, stride, count, lanes, inverted, out)
            return
        for step in range(self.first_instruction[target], self.first_instruction[target + 1]):
            instruction = &self.instructions[step, 0]
            value = &self.places[place, 0]
            place += 1
            if instruction[0] == GATE:
                selector = &self.places[instruction[1], 0]
                low = &self.places[instruction[2], 0]
                high = &self.places[instruction[3], 0]
                for row in range(count):
                    value[row] = blend(selector[row], low[row], high[row])
            elif instruction[0] == STATE:
                low = states + instruction[1] * stride
                other = EVERY_LANE if instruction[1] == inverted else 0
                for row in range(count):
                    value[row] = low[row] ^ other
            else:
                other = self.selected[instruction[1]]
                for row in range(count):
                    value[row] = other
        value = &self.places[self.output[target], 0]
        for row in range(count):
            out[row] = value[row]

    cdef double chance(self, int target, int lane, const double* levels) noexcept nogil:
        """That one lane's rule is on, if its regulators are independent and have these probabilities."""
        cdef int step, place = 2, bias = self.first_link[target]
        value = &self.chances[0]
        if self.output[target] < 0:
            return self.chance_of_sum(bias + 1, self.first_link[target + 1], lane, levels, self.weight(bias, lane), 1)
        for step in range(self.first_instruction[target], self.first_instruction[target + 1]):
            instruction = &self.instructions[step, 0]
            if instruction[0] == GATE:
                value[place] = value[instruction[2]] + value[instruction[1]] * (value[instruction[3]] - value[instruction[2]])
            else:
                value[place] = levels[instruction[1]] if instruction[0] == STATE else self.selected[instruction[1]] >> lane & 1
            place += 1
        return value[self.output[target]]

    cdef double chance_of_sum(
        self, int first, int last, int lane, const double* levels, int64_t total, double reached
    ) noexcept nogil:
        """Branches on each regulator, but follows only the likelier value once a branch is improbable."""
        for link in range(first, last):
            level = levels[self.links[link, SOURCE]] if self.present[link] & BIT[lane] else 0
            if 0 < level < 1 and reached > 1e-3:
                if_on = self.chance_of_sum(link + 1, last, lane, levels, total + self.weight(link, lane), reached * level)
                return level * if_on + (1 - level) * self.chance_of_sum(link + 1, last, lane, levels, total, reached * (1 - level))
            if level > 0.5:
                total += self.weight(link, lane)
        return total > 0


cdef Vectorised add_up(
    Rules rules, int target, const Word* states, Py_ssize_t stride, int count, Word lanes, int inverted, Word* out
) noexcept nogil:
    """`Rules.apply` for a weighted sum, whose first link is its bias."""
    cdef int64_t shortfall[LANES][BLOCK]  # below 0 where the rule is on
    cdef int link, bias = rules.first_link[target]
    cdef Word other
    left = lanes
    while left:
        lane = pop_lane(&left)
        weight = rules.weight(bias, lane)
        for row in range(count):
            shortfall[lane][row] = -weight
    for link in range(bias + 1, rules.first_link[target + 1]):
        left = lanes & rules.present[link]
        while left:
            lane = pop_lane(&left)
            source = states + rules.links[link, SOURCE] * stride
            other = rules.links[link, SOURCE] == inverted
            weight = rules.weight(link, lane)
            for row in range(count):
                shortfall[lane][row] -= weight & -<int64_t>(source[row] >> lane & 1U ^ other)
    memset(out, 0, count * sizeof(Word))
    while lanes:
        lane = pop_lane(&lanes)
        for row in range(count):
            out[row] |= <Word>(<uint64_t>shortfall[lane][row] >> 63) << lane
