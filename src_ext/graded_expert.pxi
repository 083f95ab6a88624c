# Sweeps in which a look-ahead expert's choices count too.
#
# A level that can reach the reward is proposed as if there were no expert, and accepted by the ratio of the
# choices' probabilities. Hundreds of choices leave little room, so most proposals are short steps.

# Rounds of moves in a sweep, for a measured and an unmeasured component, by its distance from the reward
cdef int[2][3] ROUNDS = [[3, 1, 1], [8, 2, 1]]


cdef class ExpertSweeper(Sweeper):
    cdef readonly Choices choices
    cdef const unsigned char[::1] measured
    cdef int[::1] distances
    cdef double[::1] terms, proposed, scores, old_levels, old_weights
    cdef double old_kinetics[3]
    cdef unsigned char[::1] old_forms, old_bad

    def __init__(self, design, state, goals):
        Sweeper.__init__(self, design, state)
        self.choices, self.measured = Choices(design, state, goals), design.measured.astype(np.uint8)
        self.distances = np.zeros(2 * self.components, np.intc)
        self.terms, self.proposed, self.scores, self.old_levels = np.zeros((4, self.rows))
        self.old_weights, self.old_forms = state.weights[0].copy(), state.forms[0].copy()
        self.old_bad = state.bad[0].copy()

    cdef void begin_sweeps(self) noexcept nogil:
        self.choices.mark_all()
        self.choices.score(self.terms)
        self.choices.find_distances(self.distances)

    cdef void visit(self, Py_ssize_t i) noexcept nogil:
        """No move changes the distance of the level that it moves, so that may decide which moves are made."""
        if self.distances[i] == FAR:
            Sweeper.visit(self, i)
            self.choices.mark(i)
            return
        cdef bint unmeasured = i < self.measured.shape[0] and not self.measured[i]
        cdef Py_ssize_t _, rounds = ROUNDS[unmeasured][min(self.distances[i], 2)] if i < self.components else 1
        self.shift_targets(i, 1)
        self.listen_to_targets(i)
        self.set_drive(i)
        self.set_transitions(i)
        for _ in range(rounds):
            self.move_level(i, unmeasured, 1.0 / rounds)
        self.set_residual(i)
        if i < self.components:
            self.draw_spread(i)
        self.set_features(i)
        self.shift_targets(i, -1)
        self.choices.find_distances(self.distances)

    cdef void move_level(self, Py_ssize_t i, bint unmeasured, double share) noexcept nogil:
        """`share` is how much of this sweep's moments the outcome makes up."""
        cdef Py_ssize_t k, column, first = self.uniform() < 0.5
        for k in range(3 if unmeasured else 2 if i < self.components else 1):
            self.move_parameters(i, unmeasured)
        for column in range(self.weights.shape[1] if i < self.components else 0):
            if self.weights[i, column] != 0:
                self.record(i, column, share, self.weights[i, column])
        if self.uniform() < 0.3:
            self.move_trajectories(i)
        self.move_cells(i, first)
        if unmeasured:
            self.move_cells(i, 1 - first)

    cdef double gain_over(self, Py_ssize_t i, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
        """What the proposal left out of its log ratio: the choices, and the bends in i's effects."""
        cdef Py_ssize_t t
        cdef double gain = 0
        for t in range(first, end):
            gain += self.proposed[t] - self.terms[t]
            if self.pinned and self.levels[i, t] != self.old_levels[t]:
                gain += self.bend(i, t, self.levels[i, t]) - self.bend(i, t, self.old_levels[t])
        return gain

    cdef void decide(self, Py_ssize_t i, Py_ssize_t first, Py_ssize_t end, bint accepted) noexcept nogil:
        cdef Py_ssize_t t
        for t in range(first, end):
            if accepted:
                self.terms[t] = self.proposed[t]
            else:
                self.levels[i, t], self.bad[i, t] = self.old_levels[t], self.old_bad[t]

    cdef inline void keep_path(self, Py_ssize_t i) noexcept nogil:
        copy_n(&self.levels[i, 0], self.rows, &self.old_levels[0])
        copy_n(&self.bad[i, 0], self.rows, &self.old_bad[0])

    cdef inline void score_proposal(self, Py_ssize_t i) noexcept nogil:
        self.choices.mark(i)
        self.choices.score(self.proposed)

    cdef void move_parameters(self, Py_ssize_t i, bint unmeasured) noexcept nogil:
        """The path either stays, or follows the parameters by keeping its standard scores.

        A path that stays would hold back parameters that its readings leave free. One that is drawn afresh would
        lose its fit to the choices. See Yu and Meng (2011) on using both.
        """
        cdef bint stays = self.uniform() < 0.25, backwards = self.uniform() < 0.5, accepted
        cdef double u = self.uniform()
        self.keep_path(i)
        copy_n(&self.kinetics[i, 0], 3, &self.old_kinetics[0])
        if i < self.components:
            copy_n(&self.weights[i, 0], self.weights.shape[1], &self.old_weights[0])
            copy_n(&self.forms[i, 0], self.components, &self.old_forms[0])
        self.set_pseudo_readings(i, stays)
        if not stays:
            self.find_scores(i, &self.scores[0])
        if unmeasured and self.uniform() < 0.25:
            self.rescale(i)
        elif u < 0.25 or i >= self.components:
            self.draw_kinetics(i, backwards, exp(-2 * self.uniform()))
        else:
            self.propose_regulators(i, FORMS if u < 0.4 else SWAPS if u < 0.5 else FLIPS, backwards, unmeasured)
        if not stays:
            self.draw_path(i, &self.scores[0])
        self.score_proposal(i)
        accepted = self.accepts(self.gain_over(i, 0, self.rows))
        self.decide(i, 0, self.rows, accepted)
        if not accepted:
            self.restore_parameters(i)
            self.choices.mark(i)

    cdef void rescale(self, Py_ssize_t i) noexcept nogil:
        """Multiplies the weights, and changes the noise or the decay to match: the choices hardly tell those apart."""
        cdef Py_ssize_t column
        cdef double step = self.normal() * exp(-2 * self.uniform()), factor, weight
        cdef Py_ssize_t k = self.uniform() < 0.5
        cdef double old = self.kinetics[i, k], mean = self.kinetics_mean[i, k], sd = self.kinetics_sd[i, k]
        if sd == 0 or fabs(old + step) > WIDEST:
            return
        factor = exp(step / 2) if k else logistic(-old) / logistic(-old - step)
        cdef double gain = -self.run_filter(i) - step * (2 * (old - mean) + step) / (2 * sd * sd)
        for column in range(self.weights.shape[1]):
            weight = self.weights[i, column]
            if weight != 0:
                gain += log(factor) - 0.5 * self.slab_precision[i, column] * weight * weight * (factor * factor - 1)
                self.weights[i, column] *= factor
        self.kinetics[i, k] += step
        self.set_drive(i)
        self.set_transitions(i)
        if not self.accepts(gain + self.run_filter(i)):
            self.restore_parameters(i)

    cdef void restore_parameters(self, Py_ssize_t i) noexcept nogil:
        copy_n(&self.old_kinetics[0], 3, &self.kinetics[i, 0])
        if i < self.components:
            copy_n(&self.old_weights[0], self.weights.shape[1], &self.weights[i, 0])
            copy_n(&self.old_forms[0], self.components, &self.forms[i, 0])
            self.set_drive(i)
        self.set_transitions(i)

    cdef void propose_regulators(self, Py_ssize_t i, int moves, bint backwards, bint unmeasured) noexcept nogil:
        """The usual draw, given also a noisy copy of each weight. The less noise, the shorter the step."""
        cdef Py_ssize_t c
        cdef double inverse_sd, typical = exp(4 * self.uniform() - 0.5)
        if not unmeasured and self.uniform() < 0.5:  # readings make the usual step short already
            typical = 0
        self.recording = False
        self.list_columns(i)
        self.whiten(i)
        for c in range(self.fit.columns):
            if self.sources <= c < self.twins:
                self.fit.share_copy(c, self.twin_of[c])
            else:
                inverse_sd = typical * (0.1 if self.uniform() < 0.25 else 1)
                self.fit.copy_precision[c], self.fit.copy_score[c] = inverse_sd**2, inverse_sd * self.normal()
        self.draw_regulators(i, moves, backwards)
        self.set_drive(i)
        self.recording = True

    cdef void move_trajectories(self, Py_ssize_t i) noexcept nogil:
        """Draws a random share of each trajectory's standard scores afresh (Neal 1998)."""
        cdef Py_ssize_t r, t
        cdef double fresh, kept
        self.keep_path(i)
        self.set_pseudo_readings(i, False)
        self.find_scores(i, &self.scores[0])
        for r in range(self.trajectories):
            fresh = min(1.0, exp(0.5 - 3 * self.uniform()))
            kept = sqrt(1 - fresh * fresh)
            for t in range(self.starts[r], self.starts[r + 1]):
                self.scores[t] = kept * self.scores[t] + fresh * self.normal()
        self.draw_path(i, &self.scores[0])
        self.score_proposal(i)
        for r in range(self.trajectories):
            t = self.starts[r]
            self.decide(i, t, self.starts[r + 1], self.accepts(self.gain_over(i, t, self.starts[r + 1])))
        self.choices.mark(i)

    cdef void move_cells(self, Py_ssize_t i, Py_ssize_t first) noexcept nogil:
        """Every second row. Those do not touch each other, so each is accepted by its own choice."""
        cdef Py_ssize_t t
        self.keep_path(i)
        self.draw_cells(i, first, 2)
        self.score_proposal(i)
        for t in range(first, self.rows, 2):
            self.decide(i, t, t + 1, self.accepts(self.proposed[t] - self.terms[t]))
        self.choices.mark(i)
