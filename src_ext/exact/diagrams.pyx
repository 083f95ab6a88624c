"""Turns blocks of Boolean networks into the programs that `kernels/diagram.py` runs."""

cimport cython
from libc.string cimport memcpy, memset
from libcpp.string cimport string
from libcpp.unordered_map cimport unordered_map

import numpy as np

include "bits.pxi"
include "numbering.pxi"
include "trie.pxi"
include "planner.pxi"
include "labeller.pxi"

cdef enum:
    ORDERED_FROM = 6  # below this many components, choosing an order costs more than it saves

cdef struct Block:  # `kernels.layout.BLOCK`
    int64_t base, states, points, first_state, first_point, links, link_count, outcomes
    int64_t step_plan, points_at, sweep_plan, first_entry, shared, private, step_work, sweep_work


@cython.final
cdef class Builder:
    cdef int d, substeps
    cdef bint swept  # whether one product serves all the actions, as it does under the paper's timing
    cdef const uint32_t[::1] sources
    cdef const uint32_t[:, ::1] actions
    cdef vector[vector[uint8_t]] merged
    cdef vector[int32_t] links, cells
    cdef vector[uint64_t] halves  # the columns of a tier's first level
    cdef int32_t width  # the columns of the last level
    cdef vector[uint32_t] examples, points
    cdef Labeller labeller
    cdef Numbering numbering  # the labeller's
    cdef Trie step, sweep
    cdef Planner planner

    def __init__(self, sources, actions, bint inert, int substeps):
        self.labeller = Labeller(sources)
        self.numbering = self.labeller.numbering
        self.sources = sources
        self.actions = actions
        self.d = len(sources)
        self.step = Trie()
        self.sweep = Trie()
        self.planner = Planner()
        self.step.marks = self.sweep.marks = self.planner.inert = inert
        self.substeps = substeps
        self.swept = not inert and substeps == 1
        self.merged.resize(self.d)

    cdef int merge_tables(self, const uint8_t* tables, const int64_t* starts, int count) except -1 nogil:
        """Spare lanes repeat the last candidate."""
        cdef size_t rows
        for component in range(self.d):
            self.labeller.value_bits[component] = 1
            for lane in range(count):
                if starts[lane * self.d + component] != starts[component]:
                    self.labeller.value_bits[component] = LANES
            self.labeller.tables[component] = tables + starts[component]
            if self.labeller.value_bits[component] > 1:
                rows = gather_bits(self.sources[component], self.sources[component]) + 1
                self.merged[component].assign(rows, 0)
                self.labeller.tables[component] = merged = self.merged[component].data()
                for lane in range(LANES):
                    table = tables + starts[min(lane, count - 1) * self.d + component]
                    for row in range(rows):
                        merged[row] |= table[row] << lane
        return 0

    cdef int link_states(self, Block* block) except -1 nogil:
        cdef uint32_t point[LANES]
        cdef uint32_t common, value, lanes, linked
        cdef uint64_t word
        self.numbering.restart(block.states)
        self.links.clear()
        for state in range(block.states):
            common = linked = 0
            example = self.examples[block.first_state + state]
            for lane in range(LANES):
                point[lane] = 0
            for component in range(self.d):
                value = self.labeller.tables[component][gather_bits(example, self.sources[component])]
                if self.labeller.value_bits[component] > 1:
                    for lane in range(LANES):
                        point[lane] |= (value >> lane & 1) << (self.d - 1 - component)
                else:
                    common |= value << (self.d - 1 - component)
            for lane in range(LANES):
                if not linked >> lane & 1:
                    lanes = 0
                    for other in range(LANES):
                        lanes |= <uint32_t>(point[other] == point[lane]) << other
                    linked |= lanes
                    self.links.push_back(state)
                    word = common | point[lane]
                    self.links.push_back(self.numbering.number(word | (word ^ example) * self.step.marks << MARKS))
                    self.links.push_back(lanes)
        self.step.words = self.numbering.keys
        block.points = self.step.words.size()
        block.link_count = self.links.size() // 3
        return 0

    cdef int grow_tries(self, Block* block) except -1 nogil:
        """Numbers the points as the leaves of the one-action trie, so that its product needs no gather."""
        actions = self.actions.shape[0]
        cdef uint64_t flip, held, on
        self.sweep.words = self.step.words  # the order of the levels is chosen for this trie
        if self.swept:
            self.sweep.words.resize(block.points * actions)
        for action in range(actions if self.swept else 0):
            flip = self.actions[action, 0]
            held = self.actions[action, 1]
            on = self.actions[action, 2]
            self.sweep.marks |= held != 0
            for point in range(block.points):
                self.sweep.words[point * actions + action] = (self.step.words[point] ^ flip) & ~held | on | held << MARKS
        self.grow_tiers(block.states)
        block.points_at = self.planner.tiers[0].parent_stride
        for link in range(block.link_count):
            self.links[3 * link + 1] = self.step.leaf[self.links[3 * link + 1]]
        block.links = self.planner.here()
        self.planner.program.insert(self.planner.program.end(), self.links.begin(), self.links.end())
        block.outcomes = self.planner.here()
        self.planner.program.resize(self.planner.program.size() + block.points * actions)
        self.points.resize(block.first_point + block.points)
        for point in range(block.points):
            self.points[block.first_point + self.step.leaf[point]] = self.step.words[point]
            for action in range(actions if self.swept else 0):
                self.planner.program[block.base + block.outcomes + self.step.leaf[point] * actions + action] = (
                    block.points_at + self.sweep.leaf[point * actions + action]
                )
        return 0

    cdef int grow_tiers(self, int32_t states) except -1 nogil:
        """Two levels each. A dummy component, which is always off, makes up an odd number."""
        cdef int level
        self.width = states
        self.planner.tiers.clear()
        self.planner.segments.clear()
        self.step.restart(self.d + 1)
        self.sweep.restart(self.d + 1)
        for level in range(0, self.d, 2):
            states = self.width
            first = self.grow_level(level)
            self.halves.swap(self.numbering.keys)
            second = self.grow_level(level + 1)
            self.cells.clear()
            for pair in self.numbering.keys:
                self.cells.push_back(self.halves[pair >> 32] >> 32)
                self.cells.push_back(self.halves[<uint32_t>pair] >> 32)
                self.cells.push_back(<int32_t>self.halves[pair >> 32])
                self.cells.push_back(<int32_t>self.halves[<uint32_t>pair])
            self.planner.add_tier(first, second, self.cells, states, second == self.d)
        return 0

    cdef int grow_level(self, int level) except -1 nogil:
        """Sum out one component, and return it. A column is a distinct pair of the columns with it off and on."""
        bit = self.d if level == self.d else self.best_bit(level) if self.d >= ORDERED_FROM else level
        self.step.grow(level, bit)
        self.sweep.grow(level, bit)
        self.labeller.sum_out(bit, max(self.d - 1 - level, 0), self.width)
        self.width = self.numbering.keys.size()
        return self.d if level == self.d else self.d - 1 - bit

    cdef int best_bit(self, int level) except -1 nogil:
        """The one that leaves the fewest rows x columns, judging the columns from a sample's hashes.

        This is greedy, and makes the products two to four times smaller than the natural order does. Near
        ties go to the higher bit, which keeps neighbouring states' points together in memory.
        """
        cdef int32_t rows[MAX_LEVELS]
        cdef int bit, best = 0, bits = self.d - 1 - level, position = bits
        least = ~<size_t>0
        self.labeller.count_pairs(bits, min(<size_t>1 << bits, <size_t>max(self.width, 512)))
        self.sweep.count_children(level, self.d, rows)
        for bit in range(self.d - 1, -1, -1):
            if self.labeller.remaining >> bit & 1:
                size = rows[bit] * self.labeller.distinct[position]
                position = position - 1
                if size < least:
                    best = bit
                    least = size * 63 // 64
        return best

    cdef int write_block(self, Block* block) except -1 nogil:
        block.base = self.planner.base = self.planner.program.size()
        block.first_state = self.examples.size()
        block.first_point = self.points.size()
        self.examples.insert(self.examples.end(), self.labeller.examples.begin(), self.labeller.examples.end())
        self.planner.shared = self.planner.private = 0
        self.link_states(block)
        self.grow_tries(block)
        block.step_plan = self.planner.plan(self.step)
        block.step_work = self.substeps * self.planner.work
        if self.swept:
            block.sweep_plan = self.planner.plan(self.sweep)
            block.sweep_work = self.planner.work
        else:  # the outcomes go beyond all that the one-action product uses
            for pair in range(block.points * self.actions.shape[0]):
                self.planner.program[block.base + block.outcomes + pair] = self.planner.shared + pair
            self.planner.shared += block.points * self.actions.shape[0]
            block.sweep_work = block.step_work * self.actions.shape[0]
        block.shared = self.planner.shared
        block.private = self.planner.private
        return 0


cdef object _copy(const void* words, size_t count):
    array = np.empty(count, np.int32)
    cdef int32_t[::1] view = array
    if count:
        memcpy(&view[0], words, 4 * count)
    return array


def split_labels(int32_t[::1] labels, const int32_t[::1] state_of, const int32_t[::1] kinds):
    """Relabel the hidden states by their label and their state's kind. Returns the two for each new label."""
    numbering = Numbering()
    with nogil:
        numbering.restart(64)
        for hidden in range(labels.shape[0]):
            labels[hidden] = numbering.number(<uint64_t>labels[hidden] << 32 | kinds[state_of[hidden]])
    pairs = _copy(numbering.keys.data(), 2 * numbering.keys.size()).view(np.int64)
    return pairs >> 32, pairs & 0xFFFFFFFF


def build(
    sources,
    const uint32_t[:, ::1] actions,
    const uint8_t[::1] tables,
    const int64_t[:, ::1] starts,
    bint inert,
    int substeps,
    const int32_t[::1] apart,
    int64_t limit,
    int64_t[:, ::1] blocks,
    int32_t[:, ::1] state_of,
):
    """Fill `blocks`, and return their program, an example of each state, and each point.

    sources: [component], a mask of the bits that its rule reads.
    actions: [action], the masks of what it flips, holds, and holds on.
    starts: [candidate, component], where its truth table is in `tables`.
    inert: a point also marks the components that its state's rules would change, so all must be `apart`.
    apart: None, or labels of the 2^d states that must not be lumped together. state_of: None, or
    [block, 2^d] to fill. If a block has more than `limit` states, only its `states` is set, to an estimate.
    """
    builder = Builder(sources, actions, inert, substeps)
    initial = &apart[0] if apart is not None else NULL
    kept = &state_of[0, 0] if state_of is not None else NULL
    with nogil:
        for index in range(blocks.shape[0]):
            block = <Block*>&blocks[index, 0]
            builder.merge_tables(&tables[0], &starts[LANES * index, 0], min(LANES, starts.shape[0] - LANES * index))
            block.states = builder.labeller.label_states(initial, limit)
            if block.states > limit:
                break
            if kept:
                memcpy(kept + (index << builder.d), &builder.labeller.labels[0], <size_t>4 << builder.d)
            builder.write_block(block)
    return (
        _copy(builder.planner.program.data(), builder.planner.program.size()),
        _copy(builder.examples.data(), builder.examples.size()),
        _copy(builder.points.data(), builder.points.size()),
    )
