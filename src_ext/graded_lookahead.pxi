# A look-ahead expert's values in every row of a chain's position, as models/graded/lookahead.py defines them.

cdef class LookAhead(Columns):
    """Works out again only what depends on a level that was marked as changed, as `make` does with files.

    A level is a component or a relay. Values are relative to taking no action, which is numbered last, so
    whatever an action cannot reach is never needed.
    """

    # The position, and what the data fix: see engines/graded/expert.py
    cdef const double[:, ::1] levels, kinetics, weights, action_holds, condition_holds, tables
    cdef const unsigned char[:, ::1] forms, acts
    cdef const long long[::1] starts, horizons, first_term, arity
    cdef const long long[:, ::1] sources
    cdef const double[::1] middle, costs, discounts, normal_cdf
    cdef double normal_limit
    cdef Py_ssize_t rows, idle
    # Ticks of a clock: when each level last changed, and the latest change that each result reflects
    cdef long long clock
    cdef long long[::1] changed
    cdef long long[:, ::1] traced, latest
    cdef long long[:, :, ::1] course_as_of, reward_as_of
    # Results, by [step, level or term, action, row]
    cdef double[:, :, :, ::1] courses, rewards
    cdef unsigned char[:, :, ::1] reached
    cdef int[:, ::1] regulators
    cdef int[::1] degree
    cdef double[:, ::1] chances
    cdef double[:, :, ::1] values

    def __init__(self, design, state, goals):
        Columns.__init__(self, design)
        self.levels, self.kinetics, self.weights, self.forms = state.levels, state.kinetics, state.weights, state.forms
        self.starts, self.middle, self.acts, self.costs = design.starts, goals.middle, goals.acts, goals.costs
        self.action_holds, self.condition_holds = goals.action_holds, goals.condition_holds
        self.horizons, self.discounts, self.first_term = goals.horizons, goals.discounts, goals.first_term
        self.sources, self.arity, self.tables = goals.sources, goals.arity, goals.tables
        self.normal_cdf, self.normal_limit = goals.normal_cdf, goals.normal_limit
        self.rows, self.idle = state.levels.shape[1], len(goals.costs)
        shape = max(goals.horizons) + 1, 2 * self.components, self.idle + 1
        by_term = shape[0], len(goals.arity), self.idle + 1
        self.changed, self.degree = np.zeros(shape[1], np.longlong), np.zeros(self.components, np.intc)
        self.traced, self.latest = np.zeros((2, *shape[:2]), np.longlong)
        self.course_as_of, self.reward_as_of = np.zeros(shape, np.longlong), np.zeros(by_term, np.longlong)
        self.courses, self.rewards = np.empty((*shape, self.rows)), np.empty((*by_term, self.rows))
        self.reached, self.regulators = np.zeros(shape, np.uint8), np.empty(state.forms.shape, np.intc)
        self.chances = np.empty((goals.sources.shape[1], self.rows))
        self.values = np.zeros((len(goals.horizons), self.idle, self.rows))

    def all_values(self):
        """Q[goal, action, row], up to a constant for each goal and row."""
        cdef Py_ssize_t goal
        with nogil:
            self.mark_all()
            for goal in range(self.horizons.shape[0]):
                self.set_values(goal)
        return np.array(self.values)

    cdef void mark_all(self) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(2 * self.components):
            self.mark(i)

    cdef void mark(self, Py_ssize_t i) noexcept nogil:
        """After any change to this level's path or parameters."""
        cdef Py_ssize_t j
        self.clock += 1
        self.changed[i] = self.clock
        if i < self.components:
            self.degree[i] = 0
            for j in range(self.components):
                if self.weights[i, j] != 0:
                    self.regulators[i, self.degree[i]] = j + self.components * (self.forms[i, j] >= self.shapes)
                    self.degree[i] += 1

    cdef long long trace(self, Py_ssize_t step, Py_ssize_t i) noexcept nogil:
        """The latest change on which this expected level depends. It also finds which actions reach it."""
        cdef Py_ssize_t k, action
        cdef long long latest
        cdef bint reached
        if step == 0:
            return self.changed[i]
        if self.traced[step, i] == self.clock:
            return self.latest[step, i]
        latest = self.trace(step - 1, i)
        if i >= self.components:
            latest = max(latest, self.trace(step, i - self.components))
        else:
            for k in range(self.degree[i]):
                latest = max(latest, self.trace(step - 1, self.regulators[i, k]))
        for action in range(self.idle if latest != self.latest[step, i] else 0):
            reached = self.reached[step - 1, i, action]
            if i >= self.components:
                reached |= self.reached[step, i - self.components, action]
            elif step == 1:
                reached = self.is_moved_by(i, action)
            else:
                for k in range(self.degree[i]):
                    reached |= self.reached[step - 1, self.regulators[i, k], action]
            self.reached[step, i, action] = reached
        self.traced[step, i], self.latest[step, i] = self.clock, latest
        return latest

    cdef bint is_moved_by(self, Py_ssize_t i, Py_ssize_t action) noexcept nogil:
        cdef Py_ssize_t k, r
        for k in range(self.shared + self.local):
            if self.acts[action, k] and not self.acts[self.idle, k]:
                for r in range(self.trajectories):
                    if self.weights[i, self.input_column(r, k)] != 0:
                        return True
        return not isnan(self.action_holds[action, i])

    cdef const double* course(self, Py_ssize_t step, Py_ssize_t i, Py_ssize_t action) noexcept nogil:
        """[row]: the expected level so many steps after the action. It must have been traced."""
        if step == 0:
            return &self.levels[i, 0]
        if not self.reached[step, i, action]:
            action = self.idle
        cdef double* out = &self.courses[step, i, action, 0]
        if self.course_as_of[step, i, action] == self.latest[step, i]:
            return out
        self.course_as_of[step, i, action] = self.latest[step, i]
        cdef Py_ssize_t t, rows = self.rows
        cdef double kept = logistic(self.kinetics[i, 0])
        cdef const double* before = self.course(step - 1, i, action)
        cdef const double* drive = out
        if i >= self.components:
            drive = self.course(step, i - self.components, action)
        elif step == 1 and not isnan(self.action_holds[action, i]):
            kept = 0
            for t in range(rows):
                out[t] = self.action_holds[action, i]
        else:
            self.set_drive(step, i, action, out)
        for t in range(rows):
            out[t] = kept * before[t] + (1 - kept) * drive[t]
        for t in range(self.trajectories if i < self.components else 0):
            if not isnan(self.condition_holds[i, t]):
                fill(out + self.starts[t], out + self.starts[t + 1], self.condition_holds[i, t])
        return out

    cdef void set_drive(self, Py_ssize_t step, Py_ssize_t i, Py_ssize_t action, double* out) noexcept nogil:
        cdef Py_ssize_t r, k, j, acting = action if step == 1 else self.idle
        cdef double push
        cdef const double* source
        for r in range(self.trajectories):
            push = 0
            for k in range(self.shared + self.local):
                push += self.acts[acting, k] * self.weights[i, self.input_column(r, k)]
            fill(out + self.starts[r], out + self.starts[r + 1], push)
        for k in range(self.degree[i]):
            source, j = self.course(step - 1, self.regulators[i, k], action), self.regulators[i, k] % self.components
            self.add_effect(j, self.forms[i, j] % self.shapes, self.weights[i, j], source, out, self.rows)

    cdef const double* reward(self, Py_ssize_t step, Py_ssize_t term, Py_ssize_t action, long long latest) noexcept nogil:
        """[row]. A component is on by its chance, given a step's noise, of being above its middle level."""
        cdef Py_ssize_t k, i, t, last = self.normal_cdf.shape[0] - 1
        cdef double* out = &self.rewards[step, term, action, 0]
        cdef double* chances
        cdef const double* level
        cdef double scale, shift
        if self.reward_as_of[step, term, action] == latest:
            return out
        self.reward_as_of[step, term, action] = latest
        for k in range(self.arity[term]):
            i, chances = self.sources[term, k], &self.chances[k, 0]
            level, scale = self.course(step, i, action), exp(-self.kinetics[i, 1] / 2) * last / (2 * self.normal_limit)
            shift = last / 2.0 - self.middle[i] * scale
            for t in range(self.rows):
                chances[t] = interpolate(&self.normal_cdf[0], last, level[t] * scale + shift)
        for t in range(self.rows):
            out[t] = expectation(&self.tables[term, 0], self.arity[term], &self.chances[0, t], self.rows)
        return out

    cdef void set_values(self, Py_ssize_t goal) noexcept nogil:
        cdef Py_ssize_t action, step, term, k, t, rows = self.rows
        cdef long long latest
        cdef double weight = 1
        cdef double* values
        cdef const double* acted
        cdef const double* idle
        for action in range(self.idle):
            fill(&self.values[goal, action, 0], &self.values[goal, action, 0] + rows, -self.costs[action])
        for step in range(1, self.horizons[goal] + 1):
            for term in range(self.first_term[goal], self.first_term[goal + 1]):
                latest = 0
                for k in range(self.arity[term]):
                    latest = max(latest, self.trace(step, self.sources[term, k]))
                for action in range(self.idle):
                    if self.reaches_term(step, term, action):
                        acted, idle = self.reward(step, term, action, latest), self.reward(step, term, self.idle, latest)
                        values = &self.values[goal, action, 0]
                        for t in range(rows):
                            values[t] += weight * (acted[t] - idle[t])
            weight *= self.discounts[goal]

    cdef inline bint reaches_term(self, Py_ssize_t step, Py_ssize_t term, Py_ssize_t action) noexcept nogil:
        cdef Py_ssize_t k
        for k in range(self.arity[term]):
            if self.reached[step, self.sources[term, k], action]:
                return True
        return False


cdef inline double expectation(const double* table, Py_ssize_t count, const double* chances, Py_ssize_t stride) noexcept nogil:
    """Of a truth table over so many independent components, the first being the top bit."""
    if count == 1:
        return table[0] + chances[0] * (table[1] - table[0])
    cdef double low = expectation(table, count - 1, chances + stride, stride)
    return low + chances[0] * (expectation(table + (1 << count - 1), count - 1, chances + stride, stride) - low)
