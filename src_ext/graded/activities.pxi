# One hidden stream: a regulator's activity, or a hidden cause. Its targets see it through curved effects, so it
# moves by Metropolis steps. Each is made in place, scored row by row in `gains`, and undone where it is rejected.

cdef enum:
    BLOCK = 16  # rows of a curved activity that move together


cdef class Activities(Choices):
    # For each shape, the targets' log-likelihood is quadratic in the effect: tridiagonal, over the rows.
    cdef double[:, ::1] linear, diagonal, beside
    cdef double[:, ::1] fed_back  # [shape, row]: the gain of the loops through the activity, per unit of slope
    cdef bint in_loops
    cdef unsigned char[::1] shape_is_used, frozen
    cdef double[:, ::1] trial_effects, trial_slopes
    cdef double[::1] gains, kept_activity, innovations, gradient, pivots, couplings
    cdef bint is_near
    cdef Index in_hand  # the component whose level or activity is being moved

    def __init__(self, design, position, plans):
        Choices.__init__(self, design, position, plans)
        shape = [self.shape_count, self.rows + 1]  # the last row stays 0
        self.linear, self.diagonal, self.beside, self.trial_effects, self.trial_slopes = np.zeros((5, *shape))
        self.fed_back = np.zeros(shape)
        self.shape_is_used = np.zeros(self.shape_count, np.uint8)
        self.frozen = np.zeros(self.rows, np.uint8)
        self.gains, self.kept_activity, self.innovations = np.zeros((3, self.rows))
        self.gradient, self.pivots, self.couplings = np.zeros((3, self.rows + 1))

    cdef bint listen_to_targets(self, Index stream) noexcept nogil:
        """Returns whether it has any."""
        any = False
        self.shape_is_used[:] = False
        self.in_loops = False
        for i in range(self.components):
            if self.weights[i, stream] == 0:
                continue
            shape = self.shape_of(i, stream)
            if not self.shape_is_used[shape]:
                self.shape_is_used[shape] = any = True
                clear(&self.linear[shape, 0], self.rows)
                clear(&self.diagonal[shape, 0], self.rows)
                clear(&self.beside[shape, 0], self.rows)
                clear(&self.fed_back[shape, 0], self.rows)
            if stream < self.regulators and self.activity_of(i) >= 0:
                self.add_feedback(stream, self.activity_of(i), self.weights[i, stream], &self.fed_back[shape, 0])
            add_target(
                self.weights[i, stream], &self.early[i, 0], &self.late[i, 0], &self.variance[i, 0],
                &self.residual[i, 0], self.effect(stream, shape),
                &self.linear[shape, 0], &self.diagonal[shape, 0], &self.beside[shape, 0], self.rows,
            )
        return any

    cdef void add_feedback(self, Index stream, Index target, double weight, double* out) noexcept nogil:
        cdef Index steady
        cdef double gains[2]
        for steady in range(2):
            gains[steady] = self.responses[steady, target, stream] / self.responses[steady, stream, stream]
            gains[steady] *= weight * self.mean_gain[steady, target]
        if fabs(gains[0]) + fabs(gains[1]) > 1e-3:
            self.in_loops = True
            for t in range(self.rows):
                out[t] += gains[self.kind_of_row[t] == STEADY] * self.passed_on[target, t] * self.passed_on[stream, t]

    cdef Vectorised tell_targets(self, Index stream) noexcept nogil:
        """Brings their residuals up to date with the activity."""
        for shape in range(self.shape_count):
            if self.shape_is_used[shape]:
                copy_n(self.effect(stream, shape), self.rows, &self.trial_effects[shape, 0])
        self.forget_effects(stream)
        for shape in range(self.shape_count):
            if self.shape_is_used[shape]:
                add_scaled(-1, self.effect(stream, shape), &self.trial_effects[shape, 0], self.rows)
        for i in range(self.components):
            if self.weights[i, stream] != 0:
                change = &self.trial_effects[self.shape_of(i, stream), 0]
                add_product(self.weights[i, stream], &self.late[i, 0], change, &self.residual[i, 0], self.rows)
                add_product(self.weights[i, stream], &self.early[i, 0] + 1, change, &self.residual[i, 0] + 1, self.rows - 1)

    cdef Vectorised add_targets_fit(self, Index stream, double sign) noexcept nogil:
        """With the determinant, which depends on how steep the effects are where the activity is."""
        clear(&self.along[0], self.rows)
        for shape in range(self.shape_count):
            if self.shape_is_used[shape]:
                set_effect(
                    &self.shapes[stream, shape, 0], &self.streams[stream, 0],
                    &self.trial_effects[shape, 0], &self.trial_slopes[shape, 0], self.rows,
                )
                add_quadratic(
                    sign, &self.linear[shape, 0], &self.diagonal[shape, 0], &self.beside[shape, 0],
                    &self.trial_effects[shape, 0], &self.gains[0], self.rows,
                )
                if self.in_loops:
                    add_product(1, &self.fed_back[shape, 0], &self.trial_slopes[shape, 0], &self.along[0], self.rows)
        if self.in_loops:
            add_log_complement(sign, &self.along[0], &self.gains[0], self.rows)

    cdef void begin_move(self, Index stream) noexcept nogil:
        """`stream` is -1 for a component that has none."""
        clear(&self.gains[0], self.rows)
        if stream >= 0:
            copy_n(&self.streams[stream, 0], self.rows, &self.kept_activity[0])
            self.add_targets_fit(stream, -1)

    cdef void score_move(self, Index stream) noexcept nogil:
        if stream >= 0:
            self.add_targets_fit(stream, 1)
        if self.is_near:
            self.note_move(self.in_hand)
            self.score(self.proposed_terms)
            for t in range(self.rows):
                self.gains[t] += self.proposed_terms[t] - self.terms[t]

    cdef bint decide(self, Index stream, Index first, Index end, double gain) noexcept nogil:
        """On these rows, with any further gain in the log density."""
        for t in range(first, end):
            gain += self.gains[t]
        if self.accepts(gain):
            if self.is_near:
                copy_n(&self.proposed_terms[first], end - first, &self.terms[first])
            return True
        if stream >= 0:
            copy_n(&self.kept_activity[first], end - first, &self.streams[stream, first])
        return False

    cdef Vectorised find_innovations(self, Index stream) noexcept nogil:
        """As standard scores."""
        self.set_surprises(stream)
        for t in range(self.rows):
            self.innovations[t] = self.surprises[t] * self.activity_sd[t] * self.activity_precision[t]

    cdef void follow_innovations(self, Index stream) noexcept nogil:
        activity = 0.0
        activities = &self.streams[stream, 0]
        levels = self.followed(stream)
        for t in range(self.rows):
            if self.pinned[stream, t]:
                activity = activities[t]
            else:
                activity *= self.activity_decay[t]
                activity += self.activity_gain[t] * levels[t] + self.activity_sd[t] * self.innovations[t]
                activities[t] = activity

    cdef void draw_from_prior(self, Index stream) noexcept nogil:
        """For a stream with no targets."""
        cdef Index k
        node = self.components + stream
        for k in range(KINETICS):
            self.kinetics[node, k] = self.kinetics_mean[node, k] + self.kinetics_sd[node, k] * self.normal()
        self.set_activity_transitions(stream)
        for t in range(self.rows):
            self.innovations[t] = self.normal()
        self.follow_innovations(stream)
        self.forget_effects(stream)

    cdef Vectorised linearise(self, Index stream, double sign) noexcept nogil:
        """Factors the Gauss-Newton precision of a step, and adds the activity's own log prior to `gains`.

        `add_targets_fit` must have been run at this activity.
        """
        self.set_surprises(stream)
        for t in range(self.rows):
            self.gradient[t] = -self.activity_precision[t] * self.surprises[t]
            self.gains[t] += sign * 0.5 * self.gradient[t] * self.surprises[t]
            self.pivots[t] = self.activity_precision[t]
            self.couplings[t] = -self.activity_precision[t] * self.activity_decay[t]
        for t in range(1, self.rows):
            self.gradient[t - 1] -= self.couplings[t] * self.surprises[t]
            self.pivots[t - 1] -= self.couplings[t] * self.activity_decay[t]
        for shape in range(self.shape_count):
            if self.shape_is_used[shape]:
                add_linearised(
                    &self.linear[shape, 0], &self.diagonal[shape, 0], &self.beside[shape, 0],
                    &self.trial_effects[shape, 0], &self.trial_slopes[shape, 0],
                    &self.gradient[0], &self.pivots[0], &self.couplings[0], self.rows,
                )
        for t in range(1, self.rows):
            if self.frozen[t] or self.frozen[t - 1]:
                self.couplings[t] = 0
            else:
                factor = self.couplings[t] / self.pivots[t - 1]
                self.pivots[t] = max(self.pivots[t] - factor * self.couplings[t], 1e-9)
                self.gradient[t] -= factor * self.gradient[t - 1]

    cdef void move_blocks(self, Index stream) noexcept nogil:
        """A frozen row ends each block, so that the blocks are accepted one by one."""
        first = 0
        phase = <Index>(self.uniform() * BLOCK)
        cdef double z
        step = 0.0
        forward_sd = &self.innovations[0]
        logs = LogSum(0, 1)
        for t in range(self.rows):
            self.frozen[t] = self.pinned[stream, t] or (self.is_edge[stream] and t % BLOCK == phase)
        self.begin_move(stream)
        self.linearise(stream, -1)
        for t in range(self.rows - 1, -1, -1):
            if self.frozen[t]:
                step = 0
                continue
            z = self.normal()
            forward_sd[t] = 1 / sqrt(self.pivots[t])
            step = (self.gradient[t] - self.couplings[t + 1] * step) / self.pivots[t] + forward_sd[t] * z
            self.streams[stream, t] += step
            self.gains[t] += 0.5 * z * z
        self.score_move(stream)
        self.linearise(stream, 1)
        for t in range(self.rows):
            if not self.frozen[t]:  # the density of the step back
                step = 0 if t + 1 == self.rows else self.kept_activity[t + 1] - self.streams[stream, t + 1]
                sd = 1 / sqrt(self.pivots[t])
                z = (self.kept_activity[t] - self.streams[stream, t]) / sd
                z -= (self.gradient[t] - self.couplings[t + 1] * step) * sd
                self.gains[t] -= 0.5 * z * z
                add_log(&logs, forward_sd[t] / sd)
            if self.frozen[t] or t + 1 == self.rows or self.kind_of_row[t + 1] < FIRST_GAP:
                self.decide(stream, first, t + 1, log_sum(logs))
                first = t + 1
                logs = LogSum(0, 1)

    cdef double own_fit(self, Index stream) noexcept nogil:
        squares = 0.0
        logs = LogSum(0, 1)
        self.set_surprises(stream)
        for t in range(self.rows):
            if not self.pinned[stream, t]:
                squares += self.surprises[t] ** 2 * self.activity_precision[t]
                add_log(&logs, self.activity_precision[t])
        return 0.5 * (log_sum(logs) - squares)

    cdef void move_activity_kinetics(self, Index stream, Index k) noexcept nogil:
        """The path either stays, or keeps its innovations. Each way mixes where the other sticks (Yu and Meng 2011)."""
        node = self.components + stream
        if self.kinetics_sd[node, k] == 0:
            return
        cdef bint stays = self.uniform() < 0.4
        step = self.step_for(node, k) * (1 if stays else 3 * self.uniform())
        gain = self.prior_gain(node, k, step)
        cdef bint changes_loops = self.is_edge[stream] and k == KEPT
        if gain == -INFINITY:
            return
        self.begin_move(-1 if stays else stream)
        if stays:
            gain -= self.own_fit(stream)
        else:
            self.find_innovations(stream)
        if changes_loops:
            gain -= self.log_determinant(&self.loop_gain[stream, 0], &self.activity_gain[0])
        self.kinetics[node, k] += step
        self.set_activity_transitions(stream)
        if changes_loops:
            gain += self.log_determinant(&self.loop_gain[stream, 0], &self.activity_gain[0])
        if stays:
            gain += self.own_fit(stream)
        else:
            self.follow_innovations(stream)
        self.score_move(-1 if stays else stream)
        if not self.decide(-1 if stays else stream, 0, self.rows, gain):
            self.kinetics[node, k] -= step
            self.set_activity_transitions(stream)

    cdef void move_none(self, Index stream) noexcept nogil:
        """The level that means "none", where the readings' scale has no zero."""
        i = self.component_of_stream[stream]
        if i < 0 or self.none_prior[i, 1] == 0:
            return
        old = self.none[i]
        step = self.normal() * self.none_prior[i, 1] * exp(-3 * self.uniform())
        gain = -step * (old - self.none_prior[i, 0] + step / 2) / self.none_prior[i, 1] ** 2
        self.begin_move(stream)
        self.find_innovations(stream)
        self.none[i] += step
        for t in range(self.rows):
            if self.pinned[stream, t] == AT_NONE:
                self.streams[stream, t] = self.none[i]
        self.follow_innovations(stream)
        self.score_move(stream)
        if not self.decide(stream, 0, self.rows, gain):
            self.none[i] = old


cdef Vectorised add_target(
    double weight, const double* early, const double* late, const double* variance, const double* residual,
    const double* effect, Out linear, Out diagonal, Out beside, Index rows,
) noexcept nogil:
    """The first row has no early part, so its two ends are taken apart from the others'."""
    linear[0] += weight * late[0] * (residual[0] + weight * late[0] * effect[0]) / variance[0]
    diagonal[0] += (weight * late[0]) ** 2 / variance[0]
    for t in range(1, rows):
        without = residual[t] + weight * (early[t] * effect[t - 1] + late[t] * effect[t])
        linear[t] += weight / variance[t] * late[t] * without
        diagonal[t] += weight / variance[t] * weight * late[t] * late[t]
        beside[t] += weight / variance[t] * weight * late[t] * early[t]
    for t in range(1, rows):
        without = residual[t] + weight * (early[t] * effect[t - 1] + late[t] * effect[t])
        linear[t - 1] += weight / variance[t] * early[t] * without
        diagonal[t - 1] += weight / variance[t] * weight * early[t] * early[t]


cdef Vectorised add_quadratic(
    double sign, const double* linear, const double* diagonal, const double* beside, const double* effect,
    Out out, Index rows,
) noexcept nogil:
    out[0] += sign * effect[0] * (linear[0] - 0.5 * diagonal[0] * effect[0])
    for t in range(1, rows):
        out[t] += sign * effect[t] * (linear[t] - 0.5 * diagonal[t] * effect[t] - beside[t] * effect[t - 1])


cdef Vectorised add_linearised(
    const double* linear, const double* diagonal, const double* beside, const double* effect, const double* slope,
    Out gradient, Out pivots, Out couplings, Index rows,
) noexcept nogil:
    for t in range(rows):
        gradient[t] += slope[t] * (linear[t] - diagonal[t] * effect[t] - beside[t + 1] * effect[t + 1])
        pivots[t] += slope[t] * slope[t] * diagonal[t]
    for t in range(1, rows):
        gradient[t] -= slope[t] * beside[t] * effect[t - 1]
        couplings[t] += slope[t] * slope[t - 1] * beside[t]
