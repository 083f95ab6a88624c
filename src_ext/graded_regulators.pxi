# Draws of one component's regulators and inputs, with its path integrated out.

cdef Py_ssize_t BLOCK = 12  # how many trajectories' own inputs are redrawn together
cdef enum:
    FORMS = 1
    FLIPS = 2
    SWAPS = 4


cdef class RegulatorSampler(PathSampler):
    cdef const double[:, ::1] log_odds, slab_precision, positive, form_cdf
    cdef const unsigned char[:, ::1] counted
    cdef double[:, :, ::1] moments
    cdef Regression fit
    cdef long long[::1] column, form, offset, twin_of
    cdef double[::1] response
    cdef Py_ssize_t sources, twins, max_in_degree
    cdef bint recording  # not while the draws are only proposals

    cdef Py_ssize_t draw_form(self, Py_ssize_t source) noexcept nogil:
        cdef Py_ssize_t form = 0
        cdef double u = self.uniform()
        while form + 1 < self.form_cdf.shape[1] and u > self.form_cdf[source, form]:
            form += 1
        return form

    cdef void add_column(self, Py_ssize_t i, Py_ssize_t column, Py_ssize_t slot, Py_ssize_t only) noexcept nogil:
        cdef Py_ssize_t c = self.fit.columns
        self.column[c], self.fit.slot[c], self.fit.trajectory[c] = column, slot, only
        self.fit.precision[c], self.fit.positive[c] = self.slab_precision[i, column], self.positive[i, column]
        self.fit.weight[c] = self.weights[i, column]
        self.fit.copy_precision[c], self.fit.copy_score[c], self.fit.same_copy[c] = 0, 0, -1
        self.fit.columns += 1

    cdef void list_columns(self, Py_ssize_t i) noexcept nogil:
        """The possible regulators; a twin of each present one, in another form; and the inputs."""
        cdef Py_ssize_t j, c, k, r, first = <Py_ssize_t>(self.uniform() * self.trajectories)
        self.fit.columns = 0
        for j in range(self.components):
            if self.log_odds[i, j] > -INFINITY:
                c = self.fit.columns
                self.form[c] = self.forms[i, j] if self.weights[i, j] != 0 else self.draw_form(j)
                self.add_column(i, j, c, -1)
        self.sources = self.fit.columns
        for k in range(self.sources):
            if self.fit.weight[k] != 0:
                c = self.fit.columns
                self.add_column(i, self.column[k], c, -1)
                self.form[c], self.twin_of[c], self.fit.weight[c] = self.draw_form(self.column[k]), k, 0
        self.twins = self.fit.columns
        self.fit.slots = self.twins + self.shared + self.local
        for k in range(self.shared):
            self.add_column(i, self.components + k, self.twins + k, -1)
        for r in range(self.trajectories):
            for k in range(self.local):
                j = self.local_column(r, k)
                if (r + first) % self.trajectories < BLOCK:
                    self.add_column(i, j, self.twins + self.shared + k, r)
                else:
                    self.record(i, j, self.weights[i, j] != 0, self.weights[i, j])

    cdef void record(self, Py_ssize_t i, Py_ssize_t column, double chance, double weight) noexcept nogil:
        cdef double* moments = &self.moments[i, column, 0]
        chance *= self.recording
        moments[0] += chance
        moments[1] += chance * (weight > 0)
        moments[2] += chance * weight
        moments[3] += chance * weight * weight

    cdef void whiten(self, Py_ssize_t i) noexcept nogil:
        """The filter's standardised innovations, and how much each slot's weight would explain of them."""
        cdef Py_ssize_t t, c, twins = self.twins, slots = self.fit.slots
        cdef double mean = 0, var = 0, noise = exp(self.kinetics[i, 2]), precision, shift, kept, scale, value
        cdef double decay, gain
        cdef double* response = &self.response[0]
        cdef double* row
        cdef long long* offset = &self.offset[0]
        cdef const double* before
        for c in range(twins):
            offset[c] = self.column[c] * 2 * self.shapes + self.form[c]
        for c in range(slots):
            response[c] = 0
        for t in range(self.rows):
            decay, gain, row = self.decay[t], self.gain[i, t], &self.fit.whitened[t, 0]
            mean, var = self.expected(i, t, mean), decay * decay * var + self.variance[i, t]
            precision = shift = 0
            if self.is_read(i, t):
                precision, shift = 1 / noise, self.readings[i, t] / noise
            if not isnan(self.pseudo[t]):
                precision += 1 / self.pseudo_variance[t]
                shift += self.pseudo[t] / self.pseudo_variance[t]
            kept = 1 / (1 + var * precision)
            scale = sqrt(precision * kept)
            before = &self.features[max(t - 1, 0), 0, 0]
            for c in range(twins):
                value = decay * response[c] + gain * before[offset[c]]
                row[c], response[c] = value * scale, value * kept
            for c in range(twins, slots):
                value = decay * response[c] + gain * self.inputs[t, c - twins]
                row[c], response[c] = value * scale, value * kept
            row[slots] = (shift / precision - mean) * scale if precision > 0 else 0
            mean, var = (mean + var * shift) * kept, var * kept

    cdef void draw_regulators(self, Py_ssize_t i, int moves, bint backwards) noexcept nogil:
        cdef Py_ssize_t c, k, place, degree = 0
        cdef double chance
        self.fit.begin()
        for place in range(self.sources, self.twins):  # an edge's form; the loser takes no further part
            c = self.sources + self.twins - 1 - place if backwards else place
            k = self.twin_of[c]
            if moves & FORMS:
                self.fit.drop(k)
                if self.uniform() < logistic(self.fit.log_bayes_factor(c) - self.fit.log_bayes_factor(k)):
                    k, c = c, k
                self.fit.add(k, self)
            self.column[c] = -1
            degree += self.is_counted(i, k)
        for place in range(self.fit.columns if moves & FLIPS else 0):
            c = self.fit.columns - 1 - place if backwards else place
            if self.column[c] >= 0:
                if self.fit.included[c]:
                    self.fit.drop(c)
                    degree -= self.is_counted(i, c)
                if degree >= self.max_in_degree and self.is_counted(i, c):
                    continue
                chance = logistic(self.log_odds[i, self.column[c]] + self.fit.log_bayes_factor(c))
                self.record(i, self.column[c], chance, self.fit.draw_weight(c, self))
                if self.uniform() < chance:
                    self.fit.add(c, self)
                    degree += self.is_counted(i, c)
        for k in range(2 if moves & SWAPS else 0):
            self.swap_regulator(i)
        self.fit.draw_weights(self)
        for c in range(self.fit.columns):
            if self.column[c] >= 0:
                self.weights[i, self.column[c]] = self.fit.weight[c]
                if c < self.twins:
                    self.forms[i, self.column[c]] = self.form[c]

    cdef inline bint is_counted(self, Py_ssize_t i, Py_ssize_t c) noexcept nogil:
        """Whether a column is an unknown edge, to which `max_in_degree` applies."""
        return self.column[c] >= 0 and self.counted[i, self.column[c]]

    cdef void swap_regulator(self, Py_ssize_t i) noexcept nogil:
        """Drop one regulator and choose among all who could replace it: look-alikes seldom trade by flips."""
        cdef Py_ssize_t c, chosen = -1, present = 0
        cdef double best = -INFINITY, key
        for c in range(self.twins):
            if self.fit.included[c] and self.is_counted(i, c):
                present += 1
                if self.uniform() * present < 1:
                    chosen = c
        if chosen < 0:
            return
        self.fit.drop(chosen)
        for c in range(self.twins):
            if not self.fit.included[c] and self.is_counted(i, c):
                key = self.log_odds[i, self.column[c]] + self.fit.log_bayes_factor(c) - log(-log(self.uniform()))
                if key > best:  # the Gumbel-max trick
                    best, chosen = key, c
        self.fit.add(chosen, self)
