# Redraws one target's rule and its whole path together, given every other component's path.
#
# Given the others, the target is a chain of two states. So a rule is scored with the target's own path summed
# out, and is not held back by a path that was drawn to fit the last rule.

@cython.final
cdef class BlockSampler:
    cdef Paths paths
    cdef ExpertTerm expert
    cdef RuleProposals proposals
    cdef double[:, ::1] room  # that `chain` lies in, on whole cache lines
    cdef Row* chain
    cdef Word[:, ::1] sensitive  # [reader, row]: the lanes in which its rule turns on the target's value
    cdef Word[:, ::1] rule  # [the target's last value, row]
    cdef Word[::1] drawn  # [row]: the new path, and then where it differs from the old
    cdef Word[::1] former  # [row]: the outputs of the target's rule before the move
    cdef Word[::1] refused  # [row]: where a stretch ends that the expert's term refuses

    def __init__(self, Paths paths, ExpertTerm expert):
        self.paths = paths
        self.expert = expert
        self.proposals = RuleProposals(paths)
        self.room = aligned_zeros(paths.rows, sizeof(Row) // sizeof(double))
        self.chain = <Row*>&self.room[0, 0]
        self.sensitive = np.zeros((1 + np.diff(paths.first_reader).max(), paths.rows), np.uint32)
        self.rule = np.zeros((2, paths.rows), np.uint32)
        self.drawn, self.former, self.refused = np.zeros((3, paths.rows), np.uint32)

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
        same = &self.rule[0, 0]
        opposite = &self.rule[1, 0]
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
        for row in range(self.paths.rows):
            if self.rule[0, row] != self.rule[1, row] or self.paths.laws[self.paths.site(target, row).law].inert:
                return True
        return False

    cdef Word redraw_rule(self, int target, int count) noexcept nogil:
        """Metropolis-Hastings steps on the rule. Returns the lanes in which one was accepted."""
        cdef double here[LANES]
        cdef double there[LANES]
        cdef Word rewired = 0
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
        """Writes the drawn path, or as much of it as the expert's term accepts."""
        for row in range(self.paths.rows):
            self.drawn[row] ^= self.paths.states[target, row]
            self.former[row] = self.paths.outputs[target, row]
        self.invert(target, 0)
        if self.expert is not None and self.touch_expert(target, rewired):
            self.invert(target, self.consult_expert(rewired))

    cdef void invert(self, int target, Word unchanged) noexcept nogil:
        """The target's path wherever `drawn` says, and what follows from it. `unchanged` lanes get their `former` outputs."""
        rows = self.paths.rows
        cdef int row, link, first = self.paths.first_reader[target]
        path = &self.paths.states[target, 0]
        outputs = &self.paths.outputs[target, 0]
        moved = &self.drawn[0]
        for row in range(rows):
            path[row] ^= moved[row]
        for row in range(1, rows):
            outputs[row] = blend(unchanged, blend(path[row - 1], self.rule[0, row], self.rule[1, row]), self.former[row])
        for link in range(first, self.paths.first_reader[target + 1]):
            outputs = &self.paths.outputs[self.paths.reader(link), 0]
            for row in range(1, rows):
                outputs[row] ^= self.sensitive[link - first, row] & moved[row - 1]

    cdef bint touch_expert(self, int target, Word rewired) noexcept nogil:
        """Wherever the move changed something that an expert reads. Returns whether it did anywhere."""
        rows = self.paths.rows
        cdef int row, link, first = self.paths.first_reader[target]
        of_state = self.expert.reads[<int>STATE, target]
        of_output = self.expert.reads[<int>OUTPUT, target]
        self.expert.touch_all(rewired & self.expert.reads[<int>SETTING, target])
        for row in range(1, rows if of_state | of_output else 0):
            self.expert.touch(row - 1, self.drawn[row - 1] & of_state | (self.paths.outputs[target, row] ^ self.former[row]) & of_output)
        for link in range(first, self.paths.first_reader[target + 1]):
            of_output = self.expert.reads[<int>OUTPUT, self.paths.reader(link)]
            for row in range(1, rows if of_output else 0):
                self.expert.touch(row - 1, self.drawn[row - 1] & self.sensitive[link - first, row] & of_output)
        return not self.expert.stale_rows.empty()

    cdef Word consult_expert(self, Word rewired) noexcept nogil:
        """Leaves in `drawn` the changes that are to be taken back.

        A new rule stands or falls with its whole path; returns the lanes in which it fell. Under the same rule, each
        stretch between two rows where the old and new paths meet is judged alone.
        """
        cdef double gains[LANES]
        rows = self.paths.rows
        cdef Word left, at_stake = 0
        rejected = rewired & ~self.expert.judge(rewired)
        self.expert.rescore(~rewired)
        memset(gains, 0, sizeof(gains))
        for row in range(rows):
            left = self.expert.stale[row] & ~rewired
            while left:
                lane = pop_lane(&left)
                gains[lane] += self.expert.gain(row, lane)
                at_stake |= <Word>(gains[lane] != 0) << lane
            ending = at_stake & ~self.drawn[row + 1] if row + 1 < rows else at_stake
            at_stake ^= ending
            self.refused[row] = 0
            while ending:
                lane = pop_lane(&ending)
                self.refused[row] |= <Word>(self.paths.uniform() >= exp(gains[lane])) << lane
                gains[lane] = 0
        left = 0
        for row in reversed(range(rows)):  # from the end of each refused stretch to its start
            left = (left | self.refused[row]) & self.drawn[row]
            self.expert.stale[row] &= ~left
            self.drawn[row] &= left | rejected
        self.expert.commit(~rejected)
        if rejected:
            self.proposals.undo(rejected, 0)
        return rejected
