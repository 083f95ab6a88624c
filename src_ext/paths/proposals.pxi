# Changes to one target's rule, a lane at a time.

cdef int FEW_SLOTS = 3  # a rule with no more is often redrawn whole
cdef double POOLED_SHARE = 0.5  # of the proposals
cdef int POOL_DRAWS = 8  # of a pair of walkers, to find two whose rules differ


@cython.final
cdef class RuleProposals:
    cdef Paths paths
    cdef Rules rules
    cdef int target, first, count  # the target's stretch of `slots`
    cdef int32_t[:, ::1] kept  # [lane, slot of the target]: the settings to go back to
    cdef int tries[LANES]  # that are left

    def __init__(self, Paths paths):
        self.paths = paths
        self.rules = paths.rules
        self.kept = np.empty((LANES, 1 + np.diff(self.rules.first_slot).max()), np.int32)

    cdef void begin(self, int target, int tries) noexcept nogil:
        cdef int lane
        for lane in range(LANES):
            self.tries[lane] = tries
        self.target = target
        self.first = self.rules.first_slot[target]
        self.count = self.rules.first_slot[target + 1] - self.first
        self.keep(EVERY_LANE)

    cdef inline int32_t* setting(self, int lane, int slot) noexcept nogil:
        return &self.rules.settings[lane, self.rules.slots[self.first + slot]]

    cdef inline int size(self, int slot) noexcept nogil:
        return self.rules.first_value[self.rules.slots[self.first + slot] + 1] - self.value(slot, 0)

    cdef inline int value(self, int slot, int setting) noexcept nogil:
        return self.rules.first_value[self.rules.slots[self.first + slot]] + setting

    cdef void keep(self, Word lanes) noexcept nogil:
        cdef int lane, slot
        while lanes:
            lane = lowest(lanes)
            lanes = lanes & (lanes - 1)
            for slot in range(self.count):
                self.kept[lane, slot] = self.setting(lane, slot)[0]

    cdef void save(self, int32_t[:, ::1] copy) noexcept nogil:
        memcpy(&copy[0, 0], &self.kept[0, 0], LANES * self.kept.shape[1] * sizeof(int32_t))

    cdef Word restore(self, const int32_t[:, ::1] copy) noexcept nogil:
        """Makes saved settings the ones to go back to. Returns the lanes that have left them."""
        cdef int lane, slot
        cdef Word moved = 0
        for lane in range(LANES):
            for slot in range(self.count):
                moved |= <Word>(copy[lane, slot] != self.kept[lane, slot]) << lane
                self.kept[lane, slot] = copy[lane, slot]
        return moved

    cdef inline void put_back(self, int lane) noexcept nogil:
        cdef int32_t* settings = &self.rules.settings[lane, 0]
        cdef const int32_t* slots = &self.rules.slots[self.first]
        cdef const int32_t* kept = &self.kept[lane, 0]
        cdef int slot
        for slot in range(self.count):
            settings[slots[slot]] = kept[slot]

    cdef void revert(self, Word lanes) noexcept nogil:
        cdef Word left = lanes
        while left:
            self.put_back(lowest(left))
            left &= left - 1
        self.rules.wire(self.target, lanes)

    cdef inline bint redraw(self, int lane, int slot) noexcept nogil:
        """From the prior. Returns whether it differs from the kept one."""
        cdef double left = self.paths.uniform()
        cdef int setting = 0
        while setting < self.size(slot) - 1:
            left -= self.rules.prior[self.value(slot, setting)]
            if left < 0:
                break
            setting += 1
        self.setting(lane, slot)[0] = setting
        return setting != self.kept[lane, slot]

    cdef bint follow_pool(self, int lane) noexcept nogil:
        """Takes two earlier walkers whose rules differ. Where they do, a lane that is like one becomes like the other.

        So the proposal is a likely rule, however many places it differs in, and the same pair undoes it.
        """
        cdef const int32_t* one
        cdef const int32_t* other
        cdef const int32_t* slots = &self.rules.slots[self.first]
        cdef int slot, unknown, swapped, differences = 0, like_one = 0, like_other = 0
        cdef double odds = 1
        for _ in range(POOL_DRAWS):
            one = &self.paths.pool[<int>(self.paths.uniform() * self.paths.pool.shape[0]), 0]
            other = &self.paths.pool[<int>(self.paths.uniform() * self.paths.pool.shape[0]), 0]
            for slot in range(self.count):
                unknown = slots[slot]
                if one[unknown] != other[unknown]:
                    differences += 1
                    like_one += one[unknown] == self.kept[lane, slot]
                    like_other += other[unknown] == self.kept[lane, slot]
            if differences:
                break
        if not differences or max(like_one, like_other) < differences:
            return False
        for slot in range(self.count):
            unknown = slots[slot]
            if one[unknown] != other[unknown]:
                swapped = self.setting(lane, slot)[0] = other[unknown] if like_one else one[unknown]
                odds *= self.rules.prior[self.value(slot, swapped)] / self.rules.prior[self.value(slot, self.kept[lane, slot])]
        if self.paths.uniform() < odds:
            return True
        self.put_back(lane)
        return False

    cdef bint vary(self, int lane) noexcept nogil:
        """A step that is reversible under the prior. Returns whether it changed the lane's settings."""
        cdef int one = <int>(self.paths.uniform() * self.count), two = <int>(self.paths.uniform() * self.count)
        cdef int slot, mine, theirs, degree = 0, top = self.size(one) - 1, bias = self.count - 1
        cdef double kind = self.paths.uniform()
        cdef const double* prior = &self.rules.prior[0]
        cdef bint changed = False, whole = self.paths.uniform() < (0.5 if self.count <= FEW_SLOTS else 0.02)
        if self.paths.pool.shape[0] and self.paths.uniform() < POOLED_SHARE:
            changed = whole = self.follow_pool(lane)
            if not changed:
                return False
        elif whole:
            for slot in range(self.count):
                changed |= self.redraw(lane, slot)
        elif kind < 0.6 or one == two or self.size(two) != top + 1:  # one regulator, or two
            changed = self.redraw(lane, one)
            if kind < 0.2 and one != two:
                changed |= self.redraw(lane, two)
        else:  # one for another, perhaps of the opposite sign
            mine = self.kept[lane, two]
            theirs = self.kept[lane, one]
            if kind < 0.8:
                mine = top - mine
                theirs = top - theirs
            if (
                self.paths.uniform() * prior[self.value(one, self.kept[lane, one])] * prior[self.value(two, self.kept[lane, two])]
                >= prior[self.value(one, mine)] * prior[self.value(two, theirs)]
            ):
                return False
            self.setting(lane, one)[0] = mine
            self.setting(lane, two)[0] = theirs
            changed = mine != self.kept[lane, one] or theirs != self.kept[lane, two]
        # A change of regulators often needs another threshold.
        if not whole and bias != one and bias != two and self.paths.uniform() < 0.3:
            changed |= self.redraw(lane, bias)
        if changed and self.rules.most_edges < self.count:
            for slot in range(self.count):
                degree += self.rules.is_edge[self.value(slot, self.setting(lane, slot)[0])]
            if degree > self.rules.most_edges:
                self.put_back(lane)
                return False
        return changed

    cdef Word propose(self) noexcept nogil:
        """Each lane uses up tries until one changes its rule. Returns the lanes in which one did."""
        cdef Word changed = 0
        cdef int lane
        for lane in range(LANES):
            while self.tries[lane] > 0 and not changed >> lane & 1:
                self.tries[lane] -= 1
                changed |= <Word>self.vary(lane) << lane
        self.rules.wire(self.target, changed)
        return changed

    cdef Word judge(self, Word proposed, double* here, const double* there) noexcept nogil:
        """Keeps or reverts the proposed rules by their scores. Returns the lanes that keep them."""
        cdef Word accepted = 0
        cdef int lane
        for lane in range(LANES):
            if proposed >> lane & 1 and self.paths.uniform() < exp(there[lane] - here[lane]):
                accepted |= BIT[lane]
                here[lane] = there[lane]
        self.keep(accepted)
        self.revert(proposed & ~accepted)
        return accepted
