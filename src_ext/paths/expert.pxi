# The look-ahead expert's term: pi(action | state) in each row, kept up to date where a move touches it.
# The arrays are those of `engines/shared/path_layout.py`. A *case* is one row in one lane.
#
# The expert's first update is the one that the paths take to the next row. So the circuit starts from the rules'
# outputs there, and a move that changes none of those costs nothing.

cdef double LEAST_CHANCE = exp(IMPOSSIBLE)


@cython.final
cdef class ExpertTerm:
    cdef Paths paths
    cdef object choices
    cdef const int32_t[:, ::1] inputs, gates  # inputs[input]: its `Kind`, and its component or value
    cdef const int32_t[:, ::1] outputs  # [goal, action]
    cdef const int32_t[:, ::1] needs  # [goal]: how many inputs, and how many gates
    cdef const double[:, ::1] constants  # [design, input]
    cdef const int32_t[::1] person  # [row]: who chose the action after it, or -1
    cdef const double[::1] ties  # [goal]
    cdef bint smooth
    cdef double power  # below 1 while the term is tempered in
    cdef const double[:, ::1] confidence  # [person, lane]
    cdef const double[:, ::1] dynamics  # [noise or inertia, lane]
    cdef Word[:, ::1] reads  # [STATE, SETTING or OUTPUT, component]: the lanes in which an expert looks so far ahead
    cdef Word[::1] deciding  # [person]: the lanes in which they are an expert
    cdef Word[:, ::1] pursuing  # [goal, person]: those in which they have that goal
    cdef double[:, ::1] places
    cdef readonly double[:, ::1] current, trial  # [row, lane]: the action's probability, before and after a move
    cdef Word[::1] stale  # [row]
    cdef vector[int] stale_rows
    cdef int rows[CASES]
    cdef int lanes[CASES]
    cdef double change[LANES]

    def __init__(self, Paths paths, choices):
        self.paths = paths
        self.choices = choices
        self.inputs = choices.inputs
        self.gates = choices.gates
        self.outputs = choices.outputs
        self.needs = choices.needs
        self.constants = choices.constants
        self.person = choices.person
        self.ties = choices.ties
        self.smooth = choices.smooth
        places = aligned_zeros(2 + len(self.inputs) + len(self.gates), CASES)
        places[1] = 1
        places[2 : 2 + len(self.inputs)] = choices.constants[0, :, None]
        self.places = places
        self.current, self.trial = np.ones((2, paths.rows, LANES))
        self.stale = np.zeros(paths.rows, np.uint32)

    def action_values(self, dynamics):
        """Q[goal, action, row, lane] on the paths as they are, up to a constant in each row."""
        cdef double[:, :, :, ::1] values = np.zeros((*self.choices.outputs.shape, self.paths.rows, LANES))
        cdef int lane, goal, action
        self.dynamics = dynamics
        with nogil:
            for row in range(self.paths.rows):
                for lane in range(LANES if self.person[row] >= 0 else 0):
                    self.rows[lane % CASES] = row
                    self.lanes[lane % CASES] = lane
                    if (lane + 1) % CASES == 0:
                        look_ahead(self, self.outputs.shape[0] - 1)
                        for goal in range(self.outputs.shape[0]):
                            for action in range(self.outputs.shape[1]):
                                memcpy(&values[goal, action, row, lane + 1 - CASES], self.value(goal, action), CASES * sizeof(double))
        return np.asarray(values)

    def assume(self, goal, confidence, double power):
        """Sets each lane's account of each person. It follows `action_values`."""
        self.confidence = confidence
        self.power = power
        pursuing = (goal == np.arange(self.outputs.shape[0])[:, None, None]) @ (1 << np.arange(LANES))
        self.pursuing = pursuing.astype(np.uint32)
        self.deciding = pursuing.sum(0).astype(np.uint32)
        self.reads = np.bitwise_or.reduce(self.choices.reads * np.bitwise_or.reduce(self.pursuing, 1), -1)
        with nogil:
            self.touch_all(EVERY_LANE)
            self.rescore(EVERY_LANE)
            self.commit(EVERY_LANE)

    def accepts(self, dynamics):
        """The lanes in which the term accepts this noise and inertia. `action_values` and `assume` must follow."""
        self.dynamics = dynamics
        self.touch_all(EVERY_LANE)
        return self.judge(EVERY_LANE)

    cdef inline const double* value(self, int goal, int action) noexcept nogil:
        """[case]: Q, as `look_ahead` left it."""
        return &self.places[self.outputs[goal, action], 0]

    cdef inline void touch(self, int row, Word lanes) noexcept nogil:
        if lanes and self.person[row] >= 0:
            lanes &= self.deciding[self.person[row]]
            if lanes and not self.stale[row]:
                self.stale_rows.push_back(row)
            self.stale[row] |= lanes

    cdef void touch_all(self, Word lanes) noexcept nogil:
        cdef int row
        for row in range(self.paths.rows if lanes else 0):
            self.touch(row, lanes)

    cdef void rescore(self, Word among) noexcept nogil:
        """Fills `trial` where it was touched in these lanes, and each lane's total `change`."""
        cdef int goal, count
        memset(self.change, 0, sizeof(self.change))
        for goal in range(self.outputs.shape[0]):  # a short horizon needs far fewer gates
            count = 0
            for row in self.stale_rows:
                left = self.stale[row] & among & self.pursuing[goal, self.person[row]]
                while left:
                    self.rows[count] = row
                    self.lanes[count] = pop_lane(&left)
                    count += 1
                    if count == CASES:
                        score_cases(self, goal, count)
                        count = 0
            if count:
                score_cases(self, goal, count)

    cdef Word judge(self, Word lanes) noexcept nogil:
        """A Metropolis-Hastings test of what was touched in these lanes. Returns those that pass."""
        if self.stale_rows.empty():
            return lanes
        self.rescore(lanes)
        for lane in range(LANES):
            if self.change[lane] < 0 and self.paths.uniform() >= exp(self.change[lane]):
                lanes &= ~BIT[lane]
        return lanes

    cdef inline double gain(self, int row, int lane) noexcept nogil:
        before = self.current[row, lane]
        after = self.trial[row, lane]
        return 0 if after == before else self.power * log(after / before)

    cdef void commit(self, Word accepted) noexcept nogil:
        for row in self.stale_rows:
            left = self.stale[row] & accepted
            self.stale[row] = 0
            while left:
                lane = pop_lane(&left)
                self.current[row, lane] = self.trial[row, lane]
        self.stale_rows.clear()


cdef Vectorised score_cases(ExpertTerm self, int goal, int count) noexcept nogil:
    """Equations (6) and (7), for the first so many cases."""
    cdef int actions = self.outputs.shape[1]
    cdef double chance
    look_ahead(self, goal)
    for case in range(count):
        row = self.rows[case]
        lane = self.lanes[case]
        confidence = self.confidence[self.person[row], lane]
        best = -INFINITY
        for action in range(actions):
            best = max(best, self.value(goal, action)[case])
        total = chance = 0
        for action in range(actions):
            gap = best - self.value(goal, action)[case]
            weight = exp(-confidence * gap) if self.smooth else <double>(gap <= self.ties[goal])
            total += weight
            chance += weight * (action == self.paths.actions[row, lane])
        chance = chance / total if self.smooth else (1 - confidence) / actions + confidence * chance / total
        self.trial[row, lane] = max(chance, LEAST_CHANCE)
        self.change[lane] += self.gain(row, lane)


cdef Vectorised look_ahead(ExpertTerm self, int goal) noexcept nogil:
    """Runs as much of the circuit as this goal needs. Cases that are left from before do no harm."""
    cdef int place, kind, index
    cdef Unaliased loaded
    for place in range(self.needs[goal, 0]):
        kind = self.inputs[place, 0]
        index = self.inputs[place, 1]
        loaded = &self.places[2 + place, 0]
        if kind == STATE or kind == OUTPUT:
            words = &self.paths.states[index, 0] if kind == STATE else &self.paths.outputs[index, 1]
            for case in range(CASES):
                loaded[case] = <int>(words[self.rows[case]] >> self.lanes[case] & 1)
        elif kind == SETTING:
            selected = self.paths.rules.selected[self.paths.rules.first_value[index] + self.inputs[place, 2]]
            for case in range(CASES):
                loaded[case] = <int>(selected >> self.lanes[case] & 1)
        elif kind == NOISE or kind == INERTIA:
            for case in range(CASES):
                loaded[case] = self.dynamics[kind - NOISE, self.lanes[case]]
        elif kind == HELD:
            for case in range(CASES):
                loaded[case] = self.constants[self.paths.design[self.rows[case]], place]
    run_gates(self.gates, self.needs[goal, 1], &self.places[0, 0], 2 + self.inputs.shape[0])
