cdef enum:
    TILE = 256  # lanes that a stage may write: with its input, they stay in the first-level cache
    SHARED_WORK = 20000  # a product this large is worth several threads
    MIN_TASKS = 16
    MAX_TASKS = 48


@cython.final
cdef class Planner:
    """Cuts a product into phases of independent tasks, and tasks into stages (see `kernels/diagram.py`).

    The first levels keep their whole tables in shared memory. Below them each task goes depth first through
    a thread's private memory, whose offsets are written as complements.
    """

    cdef vector[int32_t] program
    cdef int levels
    cdef int order[MAX_LEVELS]  # the bit of the state that each level reads
    cdef int64_t widths[MAX_LEVELS + 1]
    cdef int32_t pairs[MAX_LEVELS]
    cdef int64_t base, shared, private, work
    cdef int64_t buffers[MAX_LEVELS]
    cdef vector[int32_t] stages, tasks, phases

    cdef inline int32_t here(self) noexcept nogil:
        return self.program.size() - self.base

    cdef int32_t plan(self, Trie trie) except -1 nogil:
        """Appends the plan and returns its offset. The states come first in shared memory, then the leaves."""
        cdef int level, top = 0
        cdef int64_t parents = 1, table = 0, parent, task, tasks, size, used = 0, source = 0, target
        cdef int64_t spare = self.widths[0] + trie.nodes[self.levels - 1].size()
        self.stages.clear()
        self.tasks.clear()
        self.phases.clear()
        self.work = 0
        for level in range(self.levels):
            self.work += trie.nodes[level].size() * self.widths[level + 1]
        while self.work >= SHARED_WORK and parents < MIN_TASKS and top < self.levels - 1:
            parents = trie.nodes[top].size()
            top += 1
            table = max(table, parents * self.widths[top])
        self.shared = max(self.shared, spare + 2 * table)
        for level in range(top, self.levels - 1):
            self.buffers[level] = used
            size = max(<int64_t>TILE, self.most_children(trie, level) * self.widths[level + 1])
            used += min(size, <int64_t>trie.nodes[level].size() * self.widths[level + 1])
        self.private = max(self.private, used)

        for level in range(top):
            self.phases.push_back(self.tasks.size())
            target = spare + level % 2 * table
            for parent in range(<int64_t>trie.first_child[level].size() - 1):
                self.tasks.push_back(self.stages.size())
                size = trie.first_child[level][parent] * self.widths[level + 1]
                self.add_stage(trie, level, parent, parent + 1, source + parent * self.widths[level], target + size)
            source = target
        self.phases.push_back(self.tasks.size())
        tasks = min(parents, <int64_t>MAX_TASKS)
        for task in range(tasks):
            self.tasks.push_back(self.stages.size())
            parent = parents * task // tasks
            self.descend(trie, top, parent, parents * (task + 1) // tasks, source + parent * self.widths[top])
        self.phases.push_back(self.tasks.size())
        self.tasks.push_back(self.stages.size())
        return self.write()

    cdef int64_t most_children(self, Trie trie, int level) noexcept nogil:
        cdef size_t parent
        cdef int32_t most = 0
        for parent in range(trie.first_child[level].size() - 1):
            most = max(most, trie.first_child[level][parent + 1] - trie.first_child[level][parent])
        return most

    cdef int descend(self, Trie trie, int level, int64_t first, int64_t last, int64_t source) except -1 nogil:
        cdef const int32_t* child = trie.first_child[level].data()
        cdef int64_t end, skipped
        if level == self.levels - 1:
            return self.add_stage(trie, level, first, last, source, self.widths[0] + child[first])
        while first < last:
            end = first + 1
            while end < last and (child[end + 1] - child[first]) * self.widths[level + 1] <= TILE:
                end += 1
            self.add_stage(trie, level, first, end, source, ~self.buffers[level])
            self.descend(trie, level + 1, child[first], child[end], ~self.buffers[level])
            skipped = (end - first) * self.widths[level]
            source += skipped if source >= 0 else -skipped
            first = end
        return 0

    cdef int add_stage(
        self, Trie trie, int level, int64_t first, int64_t last, int64_t source, int64_t target
    ) except -1 nogil:
        """Siblings go in twos, to share their parent's loads and stores."""
        cdef int32_t node = trie.first_child[level][first], stop = trie.first_child[level][last]
        cdef int32_t stage[8]
        cdef int32_t elder, younger, twins, start = self.here()
        while node < stop:
            elder = trie.nodes[level][node]
            twins = node + 1 < stop and trie.nodes[level][node + 1] >> 2 == elder >> 2
            younger = trie.nodes[level][node + twins]
            self.program.push_back(((elder >> 2) - first) << 5 | twins << 4 | (younger & 3) << 2 | elder & 3)
            node += 1 + twins
        stage[:] = [
            self.levels - 1 - self.order[level], self.pairs[level], self.widths[level], self.widths[level + 1],
            start, self.here() - start, source, target,
        ]
        self.stages.insert(self.stages.end(), &stage[0], &stage[0] + 8)
        return 0

    cdef int32_t write(self) except -1 nogil:
        cdef int32_t offset, stages = self.here(), tasks, plan
        self.program.insert(self.program.end(), self.stages.begin(), self.stages.end())
        tasks = self.here()
        for offset in self.tasks:
            self.program.push_back(stages + offset)
        plan = self.here()
        self.program.push_back(self.phases.size() - 1)
        for offset in self.phases:
            self.program.push_back(tasks + offset)
        return plan
