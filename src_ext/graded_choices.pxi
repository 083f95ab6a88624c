# The probability of the experts' choices, given a look ahead from every row.

cdef int FAR = 1 << 30  # the distance of a level that does not reach the reward
cdef double LEAST_TERM = -200  # IMPOSSIBLE in inference/lookahead.py


cdef class Choices(LookAhead):
    cdef public double rounding  # see engines/graded/expert.py
    cdef const long long[::1] taken, goal_of_row, goals_in_use
    cdef const double[::1] confidence, ties
    cdef double heat, cost_range
    cdef bint greedy

    def __init__(self, design, state, goals):
        LookAhead.__init__(self, design, state, goals)
        self.greedy, self.ties, self.cost_range = goals.greedy, goals.ties, np.ptp(goals.costs)
        self.taken = design.data.actions.clip(0).astype(np.longlong)

    def explain(self, goal_of_row, confidence, double heat):
        """A row's goal is -1 unless an expert chose there. The choices' log-probability is multiplied by `heat`."""
        self.goal_of_row, self.confidence, self.heat = goal_of_row, confidence, heat
        self.goals_in_use = np.unique(goal_of_row[goal_of_row >= 0])

    def log_terms(self):
        """[row], at the position as it is now."""
        cdef double[::1] terms = np.empty(self.rows)
        with nogil:
            self.mark_all()
            self.score(terms)
        return np.asarray(terms)

    def shares_of_best(self):
        """[goal, row]: the chance that an expert who takes a best action takes the recorded one."""
        cdef Py_ssize_t goal, t
        cdef double[:, ::1] shares = np.empty((self.horizons.shape[0], self.rows))
        with nogil:
            self.mark_all()
            for goal in range(shares.shape[0]):
                self.set_values(goal)
                for t in range(self.rows):
                    shares[goal, t] = self.share_of_best(goal, t)
        return np.asarray(shares)

    cdef inline (double, double) extremes(self, Py_ssize_t goal, Py_ssize_t t) noexcept nogil:
        cdef Py_ssize_t action
        cdef double worst = INFINITY, best = -INFINITY
        for action in range(self.idle):
            worst, best = min(worst, self.values[goal, action, t]), max(best, self.values[goal, action, t])
        return worst, best

    cdef inline double share_of_best(self, Py_ssize_t goal, Py_ssize_t t) noexcept nogil:
        """An action's weight is 1 if it ties with the best, and falls nearly exponentially with its shortfall."""
        cdef Py_ssize_t action
        cdef double worst, best, scale, weight, total = 0, chosen = 0
        worst, best = self.extremes(goal, t)
        scale = 0.25 / (self.rounding * (best - worst + self.cost_range) + 1e-300)
        for action in range(self.idle):
            weight = 1 / (1 + scale * max(best - self.values[goal, action, t] - self.ties[goal], 0.0))
            weight = (weight * weight) * (weight * weight)
            total, chosen = total + weight, weight if action == self.taken[t] else chosen
        return chosen / total

    cdef inline double log_softmax(self, Py_ssize_t goal, Py_ssize_t t) noexcept nogil:
        cdef Py_ssize_t action
        cdef double total = 0, best = self.extremes(goal, t)[1]
        for action in range(self.idle):
            total += exp(self.confidence[t] * (self.values[goal, action, t] - best))
        return self.confidence[t] * (self.values[goal, self.taken[t], t] - best) - log(total)

    cdef void score(self, double[::1] terms) noexcept nogil:
        """[row]: equations (6) and (7), as `log_policy` has them."""
        cdef Py_ssize_t t, goal
        cdef double term
        for t in range(self.goals_in_use.shape[0]):
            self.set_values(self.goals_in_use[t])
        for t in range(self.rows):
            goal = self.goal_of_row[t]
            if goal < 0:
                term = 0
            elif self.greedy:
                term = log((1 - self.confidence[t]) / self.idle + self.confidence[t] * self.share_of_best(goal, t))
            else:
                term = self.log_softmax(goal, t)
            terms[t] = self.heat * max(term, LEAST_TERM)

    cdef void find_distances(self, int[::1] distances) noexcept nogil:
        """[level]: the steps that it takes to act on a reward that somebody is after."""
        cdef Py_ssize_t place, goal, term, k
        cdef int horizon = 0
        distances[:] = FAR
        for place in range(self.goals_in_use.shape[0]):
            horizon = max(horizon, self.horizons[self.goals_in_use[place]])
        for place in range(self.goals_in_use.shape[0]):
            goal = self.goals_in_use[place]
            for term in range(self.first_term[goal], self.first_term[goal + 1]):
                for k in range(self.arity[term]):
                    self.lower_distances(self.sources[term, k], 0, horizon, &distances[0])

    cdef void lower_distances(self, Py_ssize_t i, int distance, int horizon, int* distances) noexcept nogil:
        cdef Py_ssize_t k
        if distance > horizon or distance >= distances[i]:
            return
        distances[i] = distance
        if i >= self.components:
            self.lower_distances(i - self.components, distance, horizon, distances)
        else:
            for k in range(self.degree[i]):
                self.lower_distances(self.regulators[i, k], distance + 1, horizon, distances)
