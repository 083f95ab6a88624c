# Redraws one target's rule and its whole path together, given every other component's path.
#
# Given the others, the target is a chain of two states. So a rule is scored with the target's own path summed
# out, and is not held back by a path that was drawn to fit the last rule.

cdef double SURROGATE_SHARE = 0.8  # of the visits to a rule that is a weighted sum
cdef int CORRECTIONS = 3  # in such a visit
cdef int EXACT_FRACTION = 4  # the other visits have this many times fewer tries


@cython.final
cdef class BlockSampler:
    cdef Paths paths
    cdef ExpertTerm expert
    cdef RuleProposals proposals
    cdef SurrogateSampler surrogate
    cdef vector[Row] chain
    cdef Word[:, ::1] sensitive  # [reader, row]: the lanes in which its rule turns on the target's value
    cdef Word[:, ::1] rule  # [the target's last value, row]
    cdef Word[::1] drawn
    cdef int32_t[:, ::1] original, last  # [lane, slot]

    def __init__(self, Paths paths, ExpertTerm expert):
        self.paths = paths
        self.expert = expert
        self.proposals = RuleProposals(paths)
        self.chain.resize(paths.rows)
        self.sensitive = np.zeros((1 + np.diff(paths.first_reader).max(), paths.rows), np.uint32)
        self.rule = np.zeros((2, paths.rows), np.uint32)
        self.drawn = np.zeros(paths.rows, np.uint32)
        self.original = np.empty_like(self.proposals.kept)
        self.last = np.empty_like(self.proposals.kept)
        self.surrogate = SurrogateSampler(paths, self.proposals)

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

    cdef inline void score(self, int target, double* scores) noexcept nogil:
        if self.remembers(target):
            forward(self, target, scores)
        else:
            score_rows(self, target, scores)

    cdef Word redraw_rule(self, int target, int count) noexcept nogil:
        """Metropolis-Hastings steps on the rule. Returns the lanes in which it ends up changed."""
        cdef double here[LANES]
        cdef double there[LANES]
        cdef Word proposed
        cdef bint is_sum = self.paths.rules.output[target] < 0
        self.proposals.begin(target, 1 + count // EXACT_FRACTION if is_sum else count)
        self.proposals.save(self.original)
        self.apply_rule(target, 0)
        self.score(target, here)
        if is_sum and self.paths.uniform() < SURROGATE_SHARE:
            self.surrogate_steps(target, count, here)
            return self.proposals.restore(self.original)
        while True:
            proposed = self.proposals.propose()
            if not proposed:
                return self.proposals.restore(self.original)
            self.apply_rule(target, proposed)
            self.score(target, there)
            self.proposals.judge(proposed, here, there)

    cdef void surrogate_steps(self, int target, int count, double* here) noexcept nogil:
        """A run of steps under the surrogate is one proposal, which must gain what the surrogate expects."""
        cdef double expected[LANES]
        cdef double there[LANES]
        cdef int lane
        cdef Word proposed, accepted
        self.surrogate.prepare(target, &self.chain[0], &self.drawn[0])
        for _ in range(CORRECTIONS):
            self.proposals.save(self.last)
            for lane in range(LANES):
                expected[lane] = here[lane] + self.surrogate.wander(lane, 1 + count // CORRECTIONS)
            proposed = self.proposals.restore(self.last)
            if proposed:
                self.paths.rules.wire(target, proposed)
                self.apply_rule(target, proposed)
                self.score(target, there)
                accepted = self.proposals.judge(proposed, expected, there)
                for lane in range(LANES):
                    if accepted >> lane & 1:
                        here[lane] = there[lane]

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
                lane = lowest(left)
                left = left & (left - 1)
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
            self.proposals.revert(rejected)
        return rejected
