# One component's transitions, given every other component's path, and what its targets say of it.

cdef double PINNED = 1e-30  # the variance of a pseudo-reading that fixes a level
cdef double HELD = 1e-3  # the variance of a level that is held
cdef double WIDEST = 14  # kinetics lie within this of 0, on their log or logit scale


cdef class Transitions(Columns):
    """Arrays are [component, row], where a row is one time of one trajectory, and are updated in place.

    The components' relays follow them, so that component i's is `i + components`.
    """

    # Fixed by the data: see engines/graded/design.py
    cdef const long long[::1] starts, gap_of_row
    cdef const double[::1] gaps, start_variance
    cdef const double[:, ::1] held, start_mean
    # The chain's state: see engines/graded/chain.py
    cdef double[:, ::1] levels, kinetics, weights, spread, residual, gain, variance
    cdef const double[:, ::1] readings, inputs, kinetics_mean, kinetics_sd, bad_density
    cdef double bad_odds
    cdef unsigned char[:, ::1] bad, forms
    # Workspace
    cdef double[:, :, ::1] features
    cdef double[:, ::1] child_precision, child_shift, by_gap
    cdef double[::1] drive, decay, constant, pseudo, pseudo_variance, filtered, filtered_variance
    cdef Py_ssize_t rows
    cdef bint pinned

    cdef void set_drive(self, Py_ssize_t i) noexcept nogil:
        """The weighted sum of i's regulators and inputs."""
        cdef Py_ssize_t j, t, r, form
        cdef double w
        if i >= self.components:
            for t in range(self.rows):
                self.drive[t] = self.levels[i - self.components, t]
            return
        self.drive[:] = 0
        for j in range(self.components):
            w = self.weights[i, j]
            if w != 0:
                form = self.forms[i, j]
                for t in range(1, self.rows):
                    self.drive[t] += w * self.features[t - 1, j, form]
        for j in range(self.shared):
            w = self.weights[i, self.components + j]
            if w != 0:
                for t in range(self.rows):
                    self.drive[t] += w * self.inputs[t, j]
        for r in range(self.trajectories):
            for j in range(self.local):
                w = self.weights[i, self.local_column(r, j)]
                if w != 0:
                    for t in range(self.starts[r], self.starts[r + 1]):
                        self.drive[t] += w * self.inputs[t, self.shared + j]

    cdef void set_transitions(self, Py_ssize_t i) noexcept nogil:
        """level[t] = decay level[t - 1] + gain drive + constant + noise, integrated over each gap."""
        cdef Py_ssize_t t, g, r
        cdef double kept = 1 / (1 + exp(-self.kinetics[i, 0])), noise = exp(self.kinetics[i, 1]), decay
        for g in range(self.gaps.shape[0]):
            decay = pow(kept, self.gaps[g])
            self.by_gap[g, 0] = decay
            self.by_gap[g, 1] = 1 - decay
            self.by_gap[g, 2] = noise * (1 - decay * decay) / (1 - kept * kept)
        for t in range(self.rows):
            g = self.gap_of_row[t]
            self.decay[t], self.gain[i, t], self.constant[t] = self.by_gap[g, 0], self.by_gap[g, 1], 0
            self.variance[i, t] = self.by_gap[g, 2] * self.spread[i, t]
        for r in range(self.trajectories):
            t = self.starts[r]
            self.decay[t], self.gain[i, t], self.variance[i, t] = 0, 0, self.start_variance[i]
            self.constant[t] = self.start_mean[i, r]
            if i >= self.components:
                self.gain[i, t], self.variance[i, t] = 1, noise / (1 - kept * kept)
        for t in range(self.rows):
            if not isnan(self.held[i, t]):
                self.decay[t], self.gain[i, t], self.variance[i, t] = 0, 0, HELD
                self.constant[t] = self.held[i, t]

    cdef inline double expected(self, Py_ssize_t i, Py_ssize_t t, double before) noexcept nogil:
        return self.decay[t] * before + self.gain[i, t] * self.drive[t] + self.constant[t]

    cdef void set_residual(self, Py_ssize_t i) noexcept nogil:
        cdef Py_ssize_t t
        for t in range(self.rows):
            self.residual[i, t] = self.levels[i, t] - self.expected(i, t, self.levels[i, max(t - 1, 0)])

    cdef void set_features(self, Py_ssize_t i) noexcept nogil:
        cdef Py_ssize_t t, j = i % self.components, first = i // self.components * self.shapes
        for t in range(self.rows):
            self.set_curves(j, self.levels[i, t], &self.features[t, j, first])

    cdef inline double weight_on(self, Py_ssize_t target, Py_ssize_t i) noexcept nogil:
        """The weight of i's own effect, where i is a component or a relay."""
        cdef Py_ssize_t j = i % self.components
        return self.weights[target, j] if self.forms[target, j] // self.shapes == i // self.components else 0

    cdef bint regulates(self, Py_ssize_t i) noexcept nogil:
        cdef Py_ssize_t target
        for target in range(self.components):
            if self.weight_on(target, i) != 0:
                return True
        return False

    cdef void shift_targets(self, Py_ssize_t i, double sign) noexcept nogil:
        """Take i's effect out of its targets' residuals (+1), or put it back (-1)."""
        cdef Py_ssize_t target, t, form, j = i % self.components
        cdef double w
        for target in range(self.components):
            w, form = sign * self.weight_on(target, i), self.forms[target, j]
            if w != 0:
                for t in range(1, self.rows):
                    self.residual[target, t] += w * self.gain[target, t] * self.features[t - 1, j, form]
        if i == j:
            target = i + self.components
            for t in range(self.rows):
                self.residual[target, t] += sign * self.gain[target, t] * self.levels[i, t]

    cdef void listen(self, Py_ssize_t target, double weight, Py_ssize_t shape, Py_ssize_t lag) noexcept nogil:
        cdef Py_ssize_t t
        cdef double slope
        for t in range(lag, self.rows):
            slope = weight * self.gain[target, t] / self.variance[target, t]
            self.child_precision[shape, t - lag] += slope * weight * self.gain[target, t]
            self.child_shift[shape, t - lag] += slope * self.residual[target, t]
        self.pinned |= shape != 0

    cdef void listen_to_targets(self, Py_ssize_t i) noexcept nogil:
        """What i's targets say of its levels: a quadratic in each shape, and a Gaussian pseudo-reading.

        A curved effect is not Gaussian in the level, so then the pseudo-readings pin the path where it is.
        """
        cdef Py_ssize_t target, j = i % self.components
        self.child_precision[:, :] = 0
        self.child_shift[:, :] = 0
        self.pinned = False
        for target in range(self.components):
            if self.weight_on(target, i) != 0:
                self.listen(target, self.weights[target, j], self.forms[target, j] % self.shapes, 1)
        if i == j and self.regulates(i + self.components):
            self.listen(i + self.components, 1, 0, 0)
        self.set_pseudo_readings(i, self.pinned)

    cdef void set_pseudo_readings(self, Py_ssize_t i, bint pin) noexcept nogil:
        """Unless they `pin` the path, they take every effect as straight."""
        cdef Py_ssize_t t, shape
        cdef double precision, shift
        for t in range(self.rows):
            if pin:
                self.pseudo[t], self.pseudo_variance[t] = self.levels[i, t], PINNED
                continue
            precision = shift = 0
            for shape in range(self.shapes if self.pinned else 1):
                precision, shift = precision + self.child_precision[shape, t], shift + self.child_shift[shape, t]
            if precision > 1e-12:
                self.pseudo_variance[t] = 1 / precision
                self.pseudo[t] = shift * self.pseudo_variance[t]
            else:
                self.pseudo[t] = NAN
