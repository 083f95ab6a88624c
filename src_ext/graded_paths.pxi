# Draws of one component's hidden path, which is a scalar linear Gaussian chain given all the others.

cdef class PathSampler(Transitions):
    cdef inline bint is_read(self, Py_ssize_t i, Py_ssize_t t) noexcept nogil:
        return not (isnan(self.readings[i, t]) or self.bad[i, t])

    cdef double run_filter(self, Py_ssize_t i) noexcept nogil:
        """The Kalman filter. Returns the log-likelihood of the readings and pseudo-readings."""
        cdef Py_ssize_t t
        cdef double mean = 0, var = 0, squares = 0, logs = 0, product = 1, error, inverse
        cdef double noise = exp(self.kinetics[i, 2])
        for t in range(self.rows):
            mean, var = self.expected(i, t, mean), self.decay[t] * self.decay[t] * var + self.variance[i, t]
            if self.is_read(i, t):
                error, inverse = self.readings[i, t] - mean, 1 / (var + noise)
                squares, product = squares + error * error * inverse, product * inverse
                mean, var = mean + var * inverse * error, var * noise * inverse
            if not isnan(self.pseudo[t]):
                error, inverse = self.pseudo[t] - mean, 1 / (var + self.pseudo_variance[t])
                squares, product = squares + error * error * inverse, product * inverse
                mean, var = mean + var * inverse * error, var * self.pseudo_variance[t] * inverse
            self.filtered[t], self.filtered_variance[t] = mean, var
            if t % 8 == 7:  # one logarithm serves several rows
                logs, product = logs + log(product), 1
        return 0.5 * (logs + log(product) - squares)

    cdef void draw_kinetics(self, Py_ssize_t i, bint backwards, double scale) noexcept nogil:
        """Metropolis steps on decay, process noise and reading noise, with the path integrated out."""
        cdef Py_ssize_t k, place
        cdef double old, new, proposed, mean, sd, current
        self.set_transitions(i)
        current = self.run_filter(i)
        for place in range(3):
            k = 2 - place if backwards else place
            old, mean, sd = self.kinetics[i, k], self.kinetics_mean[i, k], self.kinetics_sd[i, k]
            new = old + scale * self.normal() * min(sd, 3 / sqrt(self.rows)) * exp(1.5 * self.uniform())
            if sd == 0 or fabs(new) > WIDEST:
                continue
            self.kinetics[i, k] = new
            self.set_transitions(i)
            proposed = self.run_filter(i)
            if self.accepts(proposed - current + (old - new) * (old + new - 2 * mean) / (2 * sd * sd)):
                current = proposed
            else:
                self.kinetics[i, k] = old
        self.set_transitions(i)

    cdef inline (double, double) given_next(self, Py_ssize_t i, Py_ssize_t t) noexcept nogil:
        """A level's mean and sd, given the filter and the next level."""
        cdef double mean = self.filtered[t], var = self.filtered_variance[t], ahead, pull
        if t + 1 < self.rows:
            ahead = 1 / (self.decay[t + 1] * self.decay[t + 1] * var + self.variance[i, t + 1])
            pull = var * self.decay[t + 1] * ahead
            mean += pull * (self.levels[i, t + 1] - self.expected(i, t + 1, mean))
            var *= self.variance[i, t + 1] * ahead
        return mean, sqrt(var)

    cdef void draw_path(self, Py_ssize_t i, const double* scores) noexcept nogil:
        """Forward filtering, backward sampling: with these standard scores, or with new ones if NULL."""
        cdef Py_ssize_t t
        cdef double mean, sd
        self.run_filter(i)
        for t in range(self.rows - 1, -1, -1):
            mean, sd = self.given_next(i, t)
            self.levels[i, t] = mean + sd * (self.normal() if scores == NULL else scores[t])

    cdef void find_scores(self, Py_ssize_t i, double* scores) noexcept nogil:
        """Those from which `draw_path` would give the present path."""
        cdef Py_ssize_t t
        cdef double mean, sd
        self.run_filter(i)
        for t in range(self.rows):
            mean, sd = self.given_next(i, t)
            scores[t] = (self.levels[i, t] - mean) / sd

    cdef inline double curved_fit(self, Py_ssize_t i, Py_ssize_t t, double level) noexcept nogil:
        cdef Py_ssize_t shape
        cdef double total = 0
        cdef double values[8]
        self.set_curves(i - self.components * (i >= self.components), level, values)
        for shape in range(1, self.shapes):
            total += values[shape] * (self.child_shift[shape, t] - 0.5 * self.child_precision[shape, t] * values[shape])
        return total

    cdef inline double bend(self, Py_ssize_t i, Py_ssize_t t, double level) noexcept nogil:
        """How much better the targets fit than they would if the curved effects were straight."""
        cdef Py_ssize_t shape
        cdef double total = self.curved_fit(i, t, level)
        for shape in range(1, self.shapes):
            total -= level * (self.child_shift[shape, t] - 0.5 * self.child_precision[shape, t] * level)
        return total

    cdef void draw_cells(self, Py_ssize_t i, Py_ssize_t first, Py_ssize_t stride) noexcept nogil:
        """Each level in turn, jointly with whether its reading is bad. Curved effects enter by Metropolis."""
        cdef Py_ssize_t t
        cdef double precision, shift, mean, var, error, good, old, new, fit, proposed, step
        cdef double noise = exp(self.kinetics[i, 2])
        cdef bint bad
        for t in range(first, self.rows):
            if stride == 2 and (t - first) & 1:
                continue
            old = self.levels[i, t]
            precision = 1 / self.variance[i, t]
            shift = precision * self.expected(i, t, self.levels[i, max(t - 1, 0)]) + self.child_shift[0, t]
            precision += self.child_precision[0, t]
            if t + 1 < self.rows:
                step = self.decay[t + 1] / self.variance[i, t + 1]
                precision += step * self.decay[t + 1]
                shift += step * (self.levels[i, t + 1] - self.expected(i, t + 1, 0))
            var, bad = 1 / precision, False
            mean = shift * var
            if not isnan(self.readings[i, t]):
                error = self.readings[i, t] - mean
                good = exp(-0.5 * error * error / (var + noise)) / sqrt(2 * M_PI * (var + noise))
                bad = self.uniform() * (good + self.bad_odds * self.bad_density[i, t]) > good
                if not bad:
                    mean, var = mean + var / (var + noise) * error, var * noise / (var + noise)
            new = mean + sqrt(var) * self.normal()
            if not self.pinned:
                self.levels[i, t], self.bad[i, t] = new, bad
                continue
            fit = self.curved_fit(i, t, old)
            if self.uniform() < 0.6:
                if self.accepts(self.curved_fit(i, t, new) - fit):
                    self.levels[i, t], self.bad[i, t] = new, bad
                continue
            # Many targets make that proposal too wide, so a short random step sometimes takes its place.
            if self.is_read(i, t):
                precision, shift = precision + 1 / noise, shift + self.readings[i, t] / noise
            new = old + self.normal() / sqrt(precision) * self.uniform()
            proposed = self.curved_fit(i, t, new) + (new - old) * (shift - 0.5 * precision * (new + old))
            self.levels[i, t] = new if self.accepts(proposed - fit) else old

    cdef void draw_spread(self, Py_ssize_t i) noexcept nogil:
        """Process noise is Student's t with 4 degrees of freedom: a normal whose variance is drawn."""
        cdef Py_ssize_t t
        cdef double usual, z
        for t in range(self.rows):
            if self.gain[i, t] > 0:
                usual, z = self.variance[i, t] / self.spread[i, t], self.normal()
                self.spread[i, t] = (4 + self.residual[i, t] * self.residual[i, t] / usual) / (
                    z * z - 2 * log(self.uniform() * self.uniform())
                )
                self.variance[i, t] = usual * self.spread[i, t]
