cdef enum:
    SHARED_WORK = 20000  # a product this large is worth several threads
    MIN_TASKS = 16
    STAGE = 10  # as in `kernels/diagram.py`
    NODE = 5
    SEGMENT = 64  # as in `kernels/layout.py`

cdef struct Tier:  # two levels of the tries
    int32_t first, second  # the components that it reads
    int32_t width, parent_width, first_segment
    int64_t stride, parent_stride  # from row to row, with room for a segment's repeats

cdef struct Segment:  # of a tier's columns
    int32_t cells, repeats


@cython.final
cdef class Planner:
    """Cuts a product into phases of independent tasks, and tasks into stages (see `kernels/diagram.py`).

    The first tiers keep their whole tables in shared memory. Below them each task takes one row through
    all the tiers that are left, in a thread's private memory, whose offsets are written as complements.
    """

    cdef vector[int32_t] program
    cdef vector[Tier] tiers
    cdef vector[Segment] segments
    cdef int64_t base, shared, private, work
    cdef vector[int32_t] stages, tasks, phases, repeated
    cdef bint inert

    cdef inline int32_t here(self) noexcept nogil:
        return self.program.size() - self.base

    cdef int add_tier(self, int first, int second, vector[int32_t]& cells, int32_t parent_width, bint padded) except -1 nogil:
        """From each column's four cells in the row above. If `padded`, the second component is a dummy.

        Each segment lists its cells, the places that it writes going forward, and the cells that it repeats.
        With inertia a row has several nodes, so a second set of segments, in which all repeat, adds to it.
        """
        tier = Tier(first, second, cells.size() // 4, parent_width, self.segments.size(), 1, parent_width)
        cdef int32_t start, end
        cdef vector[uint8_t] written = vector[uint8_t](parent_width)
        for _ in range(1 + self.inert):
            end = cells.size()
            while end:
                start = end - 4 * min(end // 4, <int32_t>SEGMENT)
                self.segments.push_back(Segment(self.here(), 0))
                self.program.insert(self.program.end(), cells.begin() + start, cells.begin() + end)
                self.repeated.clear()
                for corner in range(start, end):
                    if padded and corner & 1:
                        self.program.push_back(parent_width + 2)  # never added in
                    elif written[cells[corner]]:
                        self.program.push_back(parent_width + self.repeated.size())
                        self.repeated.push_back(cells[corner])
                    else:
                        self.program.push_back(cells[corner])
                        written[cells[corner]] = True
                self.program.insert(self.program.end(), self.repeated.begin(), self.repeated.end())
                self.segments.back().repeats = self.repeated.size()
                end = start
                tier.parent_stride = max(tier.parent_stride, parent_width + (3 if padded else self.segments.back().repeats))
        if self.tiers.size():
            self.tiers.back().stride = tier.parent_stride
        self.tiers.push_back(tier)
        return 0

    cdef int32_t plan(self, Trie trie) except -1 nogil:
        """Appends the plan and returns its offset. The states come first in shared memory, then the leaves."""
        cdef int tier, top = 0, last = self.tiers.size() - 1
        table = 0
        source = 0
        cdef int64_t spare = self.tiers[0].parent_stride + trie.parents(2 * last + 2)
        self.stages.clear()
        self.tasks.clear()
        self.phases.clear()
        self.work = 0
        for tier in range(last + 1):
            self.work += 8 * trie.parents(2 * tier) * self.tiers[tier].width
        while self.work >= SHARED_WORK and trie.parents(2 * top) < MIN_TASKS and top < last:
            table = max(table, <int64_t>trie.parents(2 * top + 2) * self.tiers[top].stride)
            top += 1
        self.shared = max(self.shared, spare + 2 * table)

        for tier in range(top + 1):
            self.phases.push_back(self.tasks.size())
            target = spare + tier % 2 * table if tier < top else self.tiers[0].parent_stride
            for row in range(<int64_t>trie.parents(2 * tier)):
                self.add_task(trie, tier, tier if tier < top else last, row, source, target)
            source = target
        self.phases.push_back(self.tasks.size())
        self.tasks.push_back(self.stages.size())
        return self.write()

    cdef int add_task(self, Trie trie, int top, int bottom, int64_t first, int64_t source, int64_t table) except -1 nogil:
        """From one row of the table at `source`, through the tiers from `top` to `bottom`, into `table`."""
        cdef int64_t below
        end = first + 1
        used = 0
        cdef int tier
        self.tasks.push_back(self.stages.size())
        source += first * self.tiers[top].parent_stride
        for tier in range(top, bottom + 1):
            below = trie.first_below(tier, first)
            target = table + below * self.tiers[tier].stride if tier == bottom else ~used
            self.add_stages(trie, tier, first, end, source, target)
            self.private = max(self.private, used)
            source = target
            first = below
            end = trie.first_below(tier, end)
            used += (end - first) * self.tiers[tier].stride
        return 0

    cdef int add_stages(
        self, Trie trie, int index, int64_t first, int64_t last, int64_t source, int64_t target
    ) except -1 nogil:
        """One for each segment and each way to mark the two components, so that its matrices stay in registers.

        Going forward they run last to first. The unmarked ones come first then, and write every row.
        """
        tier = self.tiers[index]
        uppers = trie.nodes[2 * index].data()
        lowers = trie.nodes[2 * index + 1].data()
        below = trie.first_below(index, first)
        cdef int32_t segments = (tier.width - 1) // SEGMENT + 1
        cdef int32_t parent, count, marks, segment, column
        cdef int32_t* node = NULL
        cdef int32_t stage[STAGE]
        cdef bint matches
        for marks in range(3 if trie.marks else 0, -1, -1):
            start = self.here()
            count = 0
            parent = -1
            self.program.resize(self.program.size() + NODE * (last - first), -1)
            for row in range(below, trie.first_below(index, last)):
                upper = uppers[lowers[row] >> 2]
                matches = ((upper & 2) | (lowers[row] >> 1 & 1)) == marks
                if upper >> 2 != parent and (matches or not marks):
                    parent = upper >> 2
                    node = &self.program[self.base + start + NODE * count]
                    node[0] = (parent - first) * tier.parent_stride
                    count = count + 1
                if matches:
                    node[1 + 2 * (upper & 1) + (lowers[row] & 1)] = (row - below) * tier.stride
            self.program.resize(self.base + start + NODE * count)
            for segment in range(segments - 1 if count else -1, -1, -1):
                end = tier.width - segment * SEGMENT
                column = max(end - SEGMENT, 0)
                own = self.segments[tier.first_segment + segment + (segments if marks and self.inert else 0)]
                stage[:] = [
                    8 * tier.first + 2 * (marks & 2), 8 * tier.second + 4 * (marks & 1), own.cells, end - column,
                    tier.parent_width, own.repeats, start, count, source, target + (column if target >= 0 else -column),
                ]
                self.stages.insert(self.stages.end(), &stage[0], &stage[0] + STAGE)
        return 0

    cdef int32_t write(self) except -1 nogil:
        stages = self.here()
        self.program.insert(self.program.end(), self.stages.begin(), self.stages.end())
        tasks = self.here()
        for offset in self.tasks:
            self.program.push_back(stages + offset)
        plan = self.here()
        self.program.push_back(self.phases.size() - 1)
        for offset in self.phases:
            self.program.push_back(tasks + offset)
        return plan
