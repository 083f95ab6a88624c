# The look-ahead expert's term: log pi(action | state) in each row, kept up to date where a move touches it.
# The arrays are those of `engines/shared/path_layout.py`.

@cython.final
cdef class ExpertTerm:
    cdef Paths paths
    cdef const int32_t[:, ::1] inputs, gates  # inputs[input]: its `Kind`, and its component or value
    cdef const int32_t[:, ::1] outputs  # [goal, action]
    cdef const int32_t[:, ::1] needs  # [goal]: how many inputs, and how many gates
    cdef const double[:, ::1] constants  # [design, input]
    cdef const int32_t[::1] person  # [row]: who chose the action after it, or -1
    cdef object choices
    cdef Word[::1] reads_state, reads_rule  # [component]: the lanes in which an expert looks so far ahead
    cdef const double[::1] ties  # [goal]
    cdef bint smooth
    cdef double power  # below 1 while the term is tempered in
    cdef const int32_t[:, ::1] goal  # [person, lane]: -1 for a protocol
    cdef const double[:, ::1] confidence  # [person, lane]
    cdef const double[:, ::1] dynamics  # [noise or inertia, lane]
    cdef Word[::1] deciding  # [person]: the lanes in which they are an expert
    cdef Word[:, ::1] pursuing  # [goal, person]: those in which they have that goal
    cdef double[:, ::1] places, current, trial  # the last two are [row, lane]
    cdef double[:, :, :, ::1] values  # [goal, action, row, lane]: Q, as `refresh` found it
    cdef Word[::1] stale  # [row]
    cdef vector[int] stale_rows
    cdef double change[LANES]

    def __init__(self, Paths paths, choices):
        self.paths = paths
        self.inputs = choices.inputs
        self.gates = choices.gates
        self.outputs = choices.outputs
        self.constants = choices.constants
        self.person = choices.person
        self.ties = choices.ties
        self.smooth = choices.smooth
        self.choices = choices
        self.needs = choices.needs
        self.places = aligned_zeros(2 + len(self.inputs) + len(self.gates), LANES)
        self.places[1, :] = 1
        self.current, self.trial = np.zeros((2, paths.rows, LANES))
        self.values = np.zeros((*choices.outputs.shape, paths.rows, LANES))
        self.stale = np.zeros(paths.rows, np.uint32)

    def refresh(self, dynamics):
        """Q[goal, action, row, lane] on the paths as they are, up to a constant in each row."""
        cdef int row, lane, goal, action
        cdef int rows[LANES]
        cdef int lanes[LANES]
        self.dynamics = dynamics
        with nogil:
            for row in range(self.paths.rows):
                if self.person[row] >= 0:
                    for lane in range(LANES):
                        rows[lane] = row
                        lanes[lane] = lane
                    look_ahead(self, rows, lanes, LANES, self.inputs.shape[0], self.gates.shape[0])
                    for goal in range(self.outputs.shape[0]):
                        for action in range(self.outputs.shape[1]):
                            for lane in range(LANES):
                                self.values[goal, action, row, lane] = self.places[self.outputs[goal, action], lane]
        return np.asarray(self.values)

    def assume(self, goal, confidence, double power):
        """Sets each lane's account of each person. It follows `refresh`."""
        cdef int row, lane, action, mine
        self.goal = goal
        self.confidence = confidence
        self.power = power
        pursuing = (goal == np.arange(self.outputs.shape[0])[:, None, None]) @ (1 << np.arange(LANES))
        self.pursuing = pursuing.astype(np.uint32)
        self.deciding = pursuing.sum(0).astype(np.uint32)
        by_goal = np.bitwise_or.reduce(self.pursuing, 1)
        self.reads_state, self.reads_rule = np.bitwise_or.reduce(self.choices.reads * by_goal, -1)
        with nogil:
            for row in range(self.paths.rows):
                for lane in range(LANES if self.person[row] >= 0 else 0):
                    mine = self.goal[self.person[row], lane]
                    if mine >= 0:
                        for action in range(self.outputs.shape[1]):
                            self.places[self.outputs[mine, action], 0] = self.values[mine, action, row, lane]
                        self.current[row, lane] = self.log_choice(row, lane, 0)

    cdef double log_choice(self, int row, int lane, int case) noexcept nogil:
        """Equations (6) and (7)."""
        cdef int action, count = self.outputs.shape[1], goal = self.goal[self.person[row], lane]
        cdef double confidence = self.confidence[self.person[row], lane], total = 0
        cdef double taken = self.places[self.outputs[goal, self.paths.actions[row, lane]], case], best = taken
        for action in range(count):
            best = max(best, self.places[self.outputs[goal, action], case])
        if self.smooth:
            for action in range(count):
                total += exp(confidence * (self.places[self.outputs[goal, action], case] - best))
            return confidence * (taken - best) - log(total)
        for action in range(count):
            total += best - self.places[self.outputs[goal, action], case] <= self.ties[goal]
        return safe_log((1 - confidence) / count + (best - taken <= self.ties[goal]) * confidence / total)

    cdef inline void touch(self, int row, Word lanes) noexcept nogil:
        if self.person[row] >= 0:
            lanes &= self.deciding[self.person[row]]
            if lanes and not self.stale[row]:
                self.stale_rows.push_back(row)
            self.stale[row] |= lanes

    cdef void rescore(self, Word among) noexcept nogil:
        """Fills `trial` where it was touched in these lanes, and each lane's total `change`."""
        cdef int rows[LANES]
        cdef int lanes[LANES]
        cdef int row, goal, count = 0
        cdef Word left
        for row in range(LANES):
            self.change[row] = 0
        for goal in range(self.outputs.shape[0]):  # a short horizon needs far fewer gates
            for row in self.stale_rows:
                left = self.stale[row] & among & self.pursuing[goal, self.person[row]]
                while left:
                    rows[count] = row
                    lanes[count] = pop_lane(&left)
                    count += 1
                    if count == LANES:
                        self.score_cases(goal, rows, lanes, count)
                        count = 0
            if count:
                self.score_cases(goal, rows, lanes, count)
                count = 0

    cdef Word judge(self, Word lanes) noexcept nogil:
        """A Metropolis-Hastings test of what was touched in these lanes. Returns those that pass."""
        cdef int lane
        self.rescore(lanes)
        for lane in range(LANES):
            if self.change[lane] < 0 and self.paths.uniform() >= exp(self.change[lane]):
                lanes &= ~BIT[lane]
        return lanes

    cdef void score_cases(self, int goal, const int* rows, const int* lanes, int count) noexcept nogil:
        cdef int case
        look_ahead(self, rows, lanes, count, self.needs[goal, 0], self.needs[goal, 1])
        for case in range(count):
            self.trial[rows[case], lanes[case]] = self.log_choice(rows[case], lanes[case], case)
            self.change[lanes[case]] += self.gain(rows[case], lanes[case])

    cdef inline double gain(self, int row, int lane) noexcept nogil:
        return self.power * (self.trial[row, lane] - self.current[row, lane])

    cdef void commit(self, Word accepted) noexcept nogil:
        cdef int row, lane
        cdef Word left
        for row in self.stale_rows:
            left = self.stale[row] & accepted
            self.stale[row] = 0
            while left:
                lane = pop_lane(&left)
                self.current[row, lane] = self.trial[row, lane]
        self.stale_rows.clear()


cdef Vectorised look_ahead(ExpertTerm self, const int* rows, const int* lanes, int count, int inputs, int gates) noexcept nogil:
    """Runs the first so many of the circuit's inputs and gates, for these cases."""
    cdef int place, kind, index, value, case, unknowns = self.paths.rules.settings.shape[1]
    cdef const int32_t* settings
    cdef double* loaded
    cdef const Word* states
    for place in range(inputs):
        kind = self.inputs[place, 0]
        index = self.inputs[place, 1]
        value = self.inputs[place, 2]
        loaded = &self.places[2 + place, 0]
        if kind == STATE:
            states = &self.paths.states[index, 0]
            for case in range(count):
                loaded[case] = <int>(states[rows[case]] >> lanes[case] & 1)
        elif kind == SETTING:
            settings = &self.paths.rules.settings[0, index]
            for case in range(count):
                loaded[case] = settings[lanes[case] * unknowns] == value
        elif kind == NOISE or kind == INERTIA:
            for case in range(count):
                loaded[case] = self.dynamics[kind - NOISE, lanes[case]]
        else:
            for case in range(count):
                loaded[case] = self.constants[self.paths.design[rows[case]], place]
    if count > 8:  # a width that is known unrolls the loops; the other cases hold old values, which do no harm
        run_gates(self.gates, gates, &self.places[0, 0], 2 + self.inputs.shape[0], LANES)
    else:
        run_gates(self.gates, gates, &self.places[0, 0], 2 + self.inputs.shape[0], 8)
