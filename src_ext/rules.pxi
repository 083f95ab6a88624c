# Every rule of a network, for 32 lanes at once: each bit of a word is a lane, with settings of its own.
# The arrays are those of `models/boolean/rules.py`.

cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t

import numpy as np

ctypedef uint32_t Word

cdef enum:
    LANES = 32
    BLOCK = 64  # rows that a rule is evaluated for at a time
    NOBODY = -2  # as a source

cdef enum:  # `circuit.Kind`
    GATE = -1
    STATE, SETTING, NOISE, INERTIA

cdef enum:  # what an action does to a component
    FLIPS = 1
    HOLDS = 2  # with FLIPS, it holds it on

cdef enum:  # the columns of `links`
    SOURCE, TARGET, UNKNOWN, FIRST_WEIGHT

cdef Word EVERY_LANE = 0xFFFFFFFFU
cdef int[32] DE_BRUIJN = [
    0, 1, 28, 2, 29, 14, 24, 3, 30, 22, 20, 15, 25, 17, 4, 8, 31, 27, 13, 23, 21, 19, 16, 7, 26, 12, 18, 6, 11, 5, 10, 9
]


cdef inline int lowest(Word lanes) noexcept nogil:
    return DE_BRUIJN[<Word>((lanes & (~lanes + 1U)) * 0x077CB531U) >> 27]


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
    cdef const int32_t[::1] first_instruction, output, first_link, first_slot, slots, first_value
    cdef const int32_t[:, ::1] instructions, links
    cdef const int64_t[::1] weights
    cdef const double[::1] prior
    cdef const uint8_t[::1] is_edge
    cdef int32_t[:, ::1] settings  # [lane, unknown]
    cdef Word[::1] selected  # [value]: the lanes that have it
    cdef Word[::1] present  # [link]: the lanes in which it can matter
    cdef int32_t[:, ::1] terms, term_count  # [lane, link] and [lane, target]: a sum's links that are present
    cdef Word[:, ::1] places  # [place in a circuit, row of a block]
    cdef double[::1] chances  # [place in a circuit]

    def __init__(self, arrays, int32_t[:, ::1] settings):
        cdef int target
        self.first_instruction = arrays.first_instruction
        self.instructions = arrays.instructions
        self.first_link = arrays.first_link
        self.links = arrays.links
        self.weights = arrays.weights
        self.first_slot = arrays.first_slot
        self.slots = arrays.slots
        self.first_value = arrays.first_value
        self.output = arrays.output
        self.prior = arrays.prior
        self.is_edge = arrays.is_edge
        self.components = len(self.output)
        self.most_edges = arrays.most_edges
        self.settings = settings
        self.selected = np.zeros(len(self.prior), np.uint32)
        self.present = np.full(len(self.links), EVERY_LANE, np.uint32)
        self.terms = np.empty((LANES, len(self.links)), np.int32)
        self.term_count = np.empty((LANES, self.components), np.int32)
        self.chances = np.ones(2 + np.diff(arrays.first_instruction).max())
        self.places = np.full((len(self.chances), BLOCK), EVERY_LANE, np.uint32)
        self.places[0, :] = 0
        self.chances[0] = 0
        for target in range(self.components):
            self.wire(target, EVERY_LANE)

    cdef inline int64_t weight(self, int link, int lane) noexcept nogil:
        cdef int unknown = self.links[link, UNKNOWN]
        return self.weights[self.links[link, FIRST_WEIGHT] + (self.settings[lane, unknown] if unknown >= 0 else 0)]

    cdef void wire(self, int target, Word lanes) noexcept nogil:
        """Takes in these lanes' settings."""
        cdef int lane, slot, unknown, value, link, count, first = self.first_link[target]
        while lanes:
            lane = lowest(lanes)
            lanes = lanes & (lanes - 1)
            if self.output[target] >= 0:
                for slot in range(self.first_slot[target], self.first_slot[target + 1]):
                    unknown = self.slots[slot]
                    for value in range(self.first_value[unknown], self.first_value[unknown + 1]):
                        self.selected[value] = with_lane(
                            self.selected[value], lane, value - self.first_value[unknown] == self.settings[lane, unknown]
                        )
                continue
            count = 0
            for link in range(first + 1, self.first_link[target + 1]):  # the bias comes first
                self.present[link] = with_lane(self.present[link], lane, self.weight(link, lane) != 0)
                self.terms[lane, first + count] = link
                count += self.present[link] >> lane & 1
            self.term_count[lane, target] = count

    cdef inline void apply(
        self, int target, const Word* states, Py_ssize_t stride, int count, Word lanes, int inverted, Word* out
    ) noexcept nogil:
        """The rule's values in `lanes`, for up to BLOCK states[component * stride + row], with one source inverted."""
        cdef int row, step, place = 2
        cdef Word other
        cdef Word* value
        cdef const Word* selector
        cdef const Word* low
        cdef const Word* high
        cdef const int32_t* instruction
        if self.output[target] < 0:
            self.add_up(target, states, stride, count, lanes, inverted, out)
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

    cdef inline void add_up(
        self, int target, const Word* states, Py_ssize_t stride, int count, Word lanes, int inverted, Word* out
    ) noexcept nogil:
        cdef int64_t shortfall[BLOCK]  # below 0 where the rule is on
        cdef int64_t weight
        cdef int row, lane, term, link, first = self.first_link[target]
        cdef const Word* source
        cdef Word other
        for row in range(count):
            out[row] = 0
        while lanes:
            lane = lowest(lanes)
            lanes = lanes & (lanes - 1)
            weight = self.weight(first, lane)
            for row in range(count):
                shortfall[row] = -weight
            for term in range(first, first + self.term_count[lane, target]):
                link = self.terms[lane, term]
                source = states + self.links[link, SOURCE] * stride
                weight = self.weight(link, lane)
                other = self.links[link, SOURCE] == inverted
                for row in range(count):
                    shortfall[row] -= weight & -<int64_t>(source[row] >> lane & 1U ^ other)
            for row in range(count):
                out[row] |= <Word>(<uint64_t>shortfall[row] >> 63) << lane

    cdef double chance(self, int target, int lane, const double* levels) noexcept nogil:
        """That one lane's rule is on, if its regulators are independent and have these probabilities."""
        cdef int step, place = 2, first = self.first_link[target]
        cdef double* value = &self.chances[0]
        cdef const int32_t* instruction
        if self.output[target] < 0:
            return self.chance_of_sum(first, first + self.term_count[lane, target], lane, levels, self.weight(first, lane), 1)
        for step in range(self.first_instruction[target], self.first_instruction[target + 1]):
            instruction = &self.instructions[step, 0]
            if instruction[0] == GATE:
                value[place] = value[instruction[2]] + value[instruction[1]] * (value[instruction[3]] - value[instruction[2]])
            else:
                value[place] = levels[instruction[1]] if instruction[0] == STATE else self.selected[instruction[1]] >> lane & 1
            place += 1
        return value[self.output[target]]

    cdef double chance_of_sum(
        self, int term, int last, int lane, const double* levels, int64_t total, double reached
    ) noexcept nogil:
        """Branches on each regulator, but follows only the likelier value once a branch is improbable."""
        cdef int link
        cdef double level
        while term < last:
            link = self.terms[lane, term]
            term = term + 1
            level = levels[self.links[link, SOURCE]]
            if 0 < level < 1 and reached > 1e-3:
                return level * self.chance_of_sum(
                    term, last, lane, levels, total + self.weight(link, lane), reached * level
                ) + (1 - level) * self.chance_of_sum(term, last, lane, levels, total, reached * (1 - level))
            if level > 0.5:
                total += self.weight(link, lane)
        return total > 0
