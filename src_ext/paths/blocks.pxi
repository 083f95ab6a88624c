# Redraws one target's rule and its whole path together, given every other component's path.
#
# Given the others, the target is a chain of two states. So a rule is scored with the target's own path summed
# out, and is not held back by a path that was drawn to fit the last rule.

@cython.final
cdef class BlockSampler:
    cdef Paths paths
    cdef ExpertTerm expert
    cdef RuleProposals proposals
    cdef vector[Row] chain
    cdef Word[:, ::1] sensitive  # [reader, row]: the lanes in which its rule turns on the target's value
    cdef Word[:, ::1] rule  # [the target's last value, row]
    cdef Word[::1] drawn

    def __init__(self, Paths paths, ExpertTerm expert):
        self.paths = paths
        self.expert = expert
        self.proposals = RuleProposals(paths)
        self.chain.resize(paths.rows)
        self.sensitive = np.zeros((1 + np.diff(paths.first_reader).max(), paths.rows), np.uint32)
        self.rule = np.zeros((2, paths.rows), np.uint32)
        self.drawn = np.zeros(paths.rows, np.uint32)

    cdef void visit(self, int target, int count) noexcept nogil:
        """Its rule gets so many proposals."""
        weigh_rows(self, target)
        cdef Word rewired = self.redraw_rule(target, count) if count else 0
        self.apply_rule(target, rewired)
        if self.remembers(target):
            forward(self, target, NULL)
            backward(self)
        else:
            draw_rows(self, target)
        self.adopt(target, rewired)

    cdef void apply_rule(self, int target, Word lanes) noexcept nogil:
        """Fills `rule`: in these lanes afresh, and in the others as it was on the paths."""
        cdef Word* same = &self.rule[0, 0]
        cdef Word* opposite = &self.rule[1, 0]
        cdef Word swap
        cdef int row
        if lanes:
            evaluate(self.paths, target, lanes, NOBODY, same)
        for row in range(self.paths.rows):
            opposite[row] = same[row] = blend(lanes, self.paths.outputs[target, row], same[row])
        lanes = self.paths.reads_itself(target)
        if lanes:
            evaluate(self.paths, target, lanes, target, opposite)
            for row in range(1, self.paths.rows):
                swap = (same[row] ^ opposite[row]) & lanes
                same[row] ^= swap & self.paths.states[target, row - 1]
                opposite[row] = same[row] ^ swap

    cdef bint remembers(self, int target) noexcept nogil:
        """Whether the target's own last value matters in any row. For most components it does not."""
        cdef int row
        for row in range(self.paths.rows):
            if self.rule[0, row] != self.rule[1, row] or self.paths.laws[self.paths.site(target, row).law].inert:
                return True
        return False

    cdef Word redraw_rule(self, int target, int count) noexcept nogil:
        """Metropolis-Hastings steps on the rule. Returns the lanes in which one was accepted."""
        cdef double here[LANES]
        cdef double there[LANES]
        cdef Word proposed, rejected, rewired = 0
        cdef int lane
        self.proposals.begin(target, count)
        self.apply_rule(target, 0)
        forward(self, target, here)
        while True:
            rejected = proposed = self.proposals.propose()
            if not proposed:
                return rewired
            self.apply_rule(target, proposed)
            forward(self, target, there)
            while proposed:
                lane = pop_lane(&proposed)
                if self.paths.uniform() < exp(there[lane] - here[lane]):
                    here[lane] = there[lane]
                    rejected ^= BIT[lane]
                    rewired |= BIT[lane]
            self.proposals.undo(rejected, self.proposals.latest)

    cdef void adopt(self, int target, Word rewired) noexcept nogil:
        """Writes the drawn path, or as much of it as the expert's term accepts, and what follows from it."""
        cdef int row, link, reader, rows = self.paths.rows, first = self.paths.first_reader[target]
        cdef Word* path = &self.paths.states[target, 0]
        cdef Word* moved = &self.drawn[0]
        cdef Word* outputs = &self.paths.outputs[target, 0]
        cdef Word rejected = 0
        for row in range(rows):
            moved[row] ^= path[row]
            path[row] ^= moved[row]
        if self.expert is not None:
            rejected = self.consult_expert(target, rewired)
        for row in range(1, rows):
            outputs[row] = blend(rejected, blend(path[row - 1], self.rule[0, row], self.rule[1, row]), outputs[row])
        for link in range(first, self.paths.first_reader[target + 1]):
            outputs = &self.paths.outputs[self.paths.reader(link), 0]
            for row in range(1, rows):
                outputs[row] ^= self.sensitive[link - first, row] & moved[row - 1]

    cdef Word consult_expert(self, int target, Word rewired) noexcept nogil:
        """A new rule stands or falls with its whole path; returns the lanes in which it fell.

        Under the same rule, each stretch between two rows where the old and new paths meet is judged alone.
        """
        cdef double gains[LANES]
        cdef int row, lane, back, rows = self.paths.rows
        cdef Word left, rejected, always = rewired & self.expert.reads_rule[target]
        cdef Word watched = self.expert.reads_state[target]
        if not always | watched:
            return 0
        for row in range(rows):
            self.expert.touch(row, self.drawn[row] & watched | always)
        rejected = rewired & ~self.expert.judge(rewired)
        self.expert.rescore(~rewired)
        memset(gains, 0, sizeof(gains))
        for row in range(rows):
            self.paths.states[target, row] ^= self.drawn[row] & rejected
            self.drawn[row] &= ~rejected
            left = self.drawn[row] & watched & ~rewired
            while left:
                lane = pop_lane(&left)
                if self.expert.stale[row] >> lane & 1:
                    gains[lane] += self.expert.gain(row, lane)
                if row + 1 == rows or not self.drawn[row + 1] >> lane & 1:
                    back = row if gains[lane] < 0 and self.paths.uniform() >= exp(gains[lane]) else -1
                    while back >= 0 and self.drawn[back] >> lane & 1:
                        self.paths.states[target, back] ^= BIT[lane]
                        self.drawn[back] ^= BIT[lane]
                        self.expert.stale[back] &= ~BIT[lane]
                        back -= 1
                    gains[lane] = 0
        self.expert.commit(~rejected)
        if rejected:
            self.proposals.undo(rejected, 0)
        return rejected
