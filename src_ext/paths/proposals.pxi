# Changes to one target's rule, a lane at a time. How often each kind is tried affects only the speed.

cdef int FEW_SLOTS = 3  # a rule with no more is often redrawn whole
cdef int POOL_DRAWS = 8  # of a pair of walkers, to find two whose rules differ


cdef struct Edit:
    int lane, unknown, before


@cython.final
cdef class RuleProposals:
    cdef Paths paths
    cdef Rules rules
    cdef const int32_t* slots  # the target's unknowns
    cdef int count
    cdef int tries[LANES]  # that are left
    cdef vector[Edit] edits  # since `begin`
    cdef size_t latest  # where those of the last `propose` start

    def __init__(self, Paths paths):
        self.paths = paths
        self.rules = paths.rules

    cdef void begin(self, int target, int tries) noexcept nogil:
        for lane in range(LANES):
            self.tries[lane] = tries
        self.slots = &self.rules.slots[self.rules.first_slot[target]]
        self.count = self.rules.first_slot[target + 1] - self.rules.first_slot[target]
        self.edits.clear()

    cdef Word propose(self) noexcept nogil:
        """Each lane uses up tries until one changes its rule. Returns the lanes in which one did."""
        cdef Word changed = 0
        cdef size_t first
        self.latest = self.edits.size()
        for lane in range(LANES):
            first = self.edits.size()
            while self.tries[lane] and self.edits.size() == first:
                self.tries[lane] -= 1
                if self.paths.pool.shape[0] and self.paths.below(2 + self.count // 8) == 0:  # a wide rule seldom matches a pair
                    self.follow_pool(lane)
                else:
                    self.vary(lane)
                if self.edits.size() > first and self.has_too_many_edges(lane):
                    self.undo(EVERY_LANE, first)
                    self.edits.resize(first)
            changed |= <Word>(self.edits.size() > first) << lane
        return changed

    cdef void undo(self, Word lanes, size_t first) noexcept nogil:
        cdef size_t index = self.edits.size()
        while index > first:
            index -= 1
            edit = self.edits[index]
            if lanes & BIT[edit.lane]:
                self.rules.assign(edit.lane, edit.unknown, edit.before)

    cdef inline void edit(self, int lane, int unknown, int setting) noexcept nogil:
        if setting != self.rules.settings[lane, unknown]:
            self.edits.push_back(Edit(lane, unknown, self.rules.settings[lane, unknown]))
            self.rules.assign(lane, unknown, setting)

    cdef inline int size(self, int unknown) noexcept nogil:
        return self.rules.first_value[unknown + 1] - self.rules.first_value[unknown]

    cdef inline double prior(self, int unknown, int setting) noexcept nogil:
        return self.rules.prior[self.rules.first_value[unknown] + setting]

    cdef inline bint has_too_many_edges(self, int lane) noexcept nogil:
        cdef int unknown, degree = 0
        if self.rules.most_edges >= self.count:
            return False
        for slot in range(self.count):
            unknown = self.slots[slot]
            degree += self.rules.is_edge[self.rules.first_value[unknown] + self.rules.settings[lane, unknown]]
        return degree > self.rules.most_edges

    cdef inline void redraw(self, int lane, int unknown) noexcept nogil:
        """From the prior."""
        left = self.paths.uniform() - self.prior(unknown, 0)
        cdef int setting = 0
        while left >= 0 and setting + 1 < self.size(unknown):
            setting += 1
            left -= self.prior(unknown, setting)
        self.edit(lane, unknown, setting)

    cdef void follow_pool(self, int lane) noexcept nogil:
        """Takes two earlier walkers whose rules differ. Where they do, a lane that is like one becomes like the other.

        So the proposal is a likely rule, however many places it differs in, and the same pair undoes it.
        """
        cdef int unknown
        differ = False
        odds = 1.0
        for _ in range(POOL_DRAWS):
            one = &self.paths.pool[self.paths.below(self.paths.pool.shape[0]), 0]
            other = &self.paths.pool[self.paths.below(self.paths.pool.shape[0]), 0]
            for slot in range(self.count):
                unknown = self.slots[slot]
                if one[unknown] != other[unknown]:
                    if not differ and self.rules.settings[lane, unknown] == other[unknown]:
                        one, other = other, one
                    if self.rules.settings[lane, unknown] != one[unknown]:
                        return
                    differ = True
                    odds *= self.prior(unknown, other[unknown]) / self.prior(unknown, one[unknown])
            if differ:
                break
        if self.paths.uniform() < odds:
            for slot in range(self.count):
                unknown = self.slots[slot]
                if one[unknown] != other[unknown]:
                    self.edit(lane, unknown, other[unknown])

    cdef void vary(self, int lane) noexcept nogil:
        """A step that is reversible under the prior."""
        cdef int one = self.slots[self.paths.below(self.count)]
        cdef int two = self.slots[self.paths.below(self.count)]
        cdef int bias = self.slots[self.count - 1]
        kind = self.paths.uniform()
        if self.paths.uniform() < (0.5 if self.count <= FEW_SLOTS else 0.02):
            for slot in range(self.count):
                self.redraw(lane, self.slots[slot])
            return
        if kind < 0.6 or one == two or self.size(one) != self.size(two):
            self.redraw(lane, one)
            if kind < 0.2 and one != two:
                self.redraw(lane, two)
        elif not self.exchange(lane, one, two, kind < 0.8):
            return
        # A change of regulators often needs another threshold.
        if bias != one and bias != two and self.paths.uniform() < 0.3:
            self.redraw(lane, bias)

    cdef inline bint exchange(self, int lane, int one, int two, bint opposite) noexcept nogil:
        """One regulator for another, perhaps of the opposite sign. Returns whether the prior accepts."""
        cdef int first = self.rules.settings[lane, one]
        cdef int second = self.rules.settings[lane, two]
        before = self.prior(one, first) * self.prior(two, second)
        if opposite:
            first = self.size(one) - 1 - first
            second = self.size(one) - 1 - second
        if self.paths.uniform() * before >= self.prior(one, second) * self.prior(two, first):
            return False
        self.edit(lane, one, second)
        self.edit(lane, two, first)
        return True
