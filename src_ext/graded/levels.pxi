# One component's levels, which are a scalar linear Gaussian chain given all the activities.

cdef double BAD_SCALE = 2  # a bad reading is Cauchy about the middle level, with this scale


cdef inline double bad_density(double reading) noexcept nogil:
    return 1 / (M_PI * BAD_SCALE * (1 + min(fabs(reading / BAD_SCALE), 1e100) ** 2))


cdef class Levels(Loops):
    cdef double[::1] observed, observed_precision, filtered, filtered_variance, shrink
    cdef double[::1] back_mean, back_gain, back_sd  # a level is the mean, plus the gain times the next, plus noise
    cdef double[::1] level_means, level_variances, reading_variances  # [component], for one sample
    cdef double scatter  # the part of the log-likelihood that the levels cannot change
    cdef double[:, ::1] echo, echo_precision  # [component, row]: its activity, as one more reading

    def __init__(self, design, position):
        Loops.__init__(self, design, position)
        self.observed, self.observed_precision, self.filtered, self.filtered_variance = np.zeros((4, self.rows))
        self.shrink, self.back_mean, self.back_gain, self.back_sd = np.zeros((4, self.rows))
        self.level_means, self.level_variances, self.reading_variances = np.zeros((3, self.components))
        self.echo, self.echo_precision = np.zeros((2, self.regulators, self.rows))

    cdef inline Index activity_of(self, Index i) noexcept nogil:
        """Its stream; -1 if it can regulate nothing, or is an input."""
        return self.stream_of_component[i] if self.stream_of_component[i] < self.hidden else -1

    cdef inline bint is_read(self, Index i, Index sample) noexcept nogil:
        return not (isnan(self.readings[i, sample]) or self.bad[i, sample])

    cdef inline double corrected(self, Index i, Index sample) noexcept nogil:
        return self.readings[i, sample] - self.loading[i] * self.factors[sample]

    cdef Vectorised set_echo(self, Index stream, bint heard) noexcept nogil:
        """An activity that regulates nothing is integrated out, and must then be drawn afresh.

        The transitions of one that is heard must be set.
        """
        clear(&self.echo_precision[stream, 0], self.rows)
        clear(&self.echo[stream, 0], self.rows)
        if not heard:
            return
        self.set_surprises(stream)
        levels = self.followed(stream)
        for t in range(self.rows):
            self.echo_precision[stream, t] = self.activity_gain[t] ** 2 * self.activity_precision[t]
            self.echo[stream, t] = levels[t] + self.surprises[t] / (self.activity_gain[t] + (self.activity_gain[t] == 0))

    cdef Vectorised observe(self, Index i) noexcept nogil:
        """Pools each row's readings, and its echo, into one observation."""
        stream = self.activity_of(i)
        noise = exp(self.kinetics[i, READING_NOISE])
        cdef double squares = 0
        logs = LogSum(0, 1)
        clear(&self.observed_precision[0], self.rows)
        clear(&self.observed[0], self.rows)
        if stream >= 0:
            copy_n(&self.echo_precision[stream, 0], self.rows, &self.observed_precision[0])
            copy_n(&self.echo[stream, 0], self.rows, &self.observed[0])
        for sample in range(self.readings.shape[1]):
            if self.is_read(i, sample):
                t = self.row_of_sample[sample]
                variance = noise + self.sampling_variance[i, sample]
                error = self.corrected(i, sample) - self.observed[t]
                share = 1 / (1 + self.observed_precision[t] * variance)
                squares += self.observed_precision[t] * share * error * error
                self.observed[t] += share * error
                self.observed_precision[t] += 1 / variance
                add_log(&logs, variance)
        self.scatter = -0.5 * (log_sum(logs) + squares)

    cdef double run_filter(self, Index i) noexcept nogil:
        """The Kalman filter. Returns the log-likelihood of the observations.

        The variance is carried as a fraction, and the terms are ordered, so that a row waits little for the last.
        """
        cdef double mean = 0, numerator = 0
        cdef double denominator = 1
        cdef double squares = 0
        logs = 0.0
        for t in range(self.rows):
            decay = self.decay[i, t]
            precision = self.observed_precision[t]
            before = denominator
            denominator = (precision * decay * decay) * numerator + (1 + precision * self.variance[i, t]) * before
            numerator = (decay * decay) * numerator + self.variance[i, t] * before
            inverse = 1 / denominator
            shrink = before * inverse
            error = self.observed[t] - self.constant[t]
            squares += (error - decay * mean) ** 2 * precision * shrink
            mean = (self.observed[t] - shrink * error) + (shrink * decay) * mean
            self.shrink[t] = shrink
            self.filtered[t] = mean
            self.filtered_variance[t] = numerator * inverse
            if denominator > 1e100:
                logs += log(denominator)
                numerator *= inverse
                denominator = 1
        return self.scatter - 0.5 * (logs + log(denominator) + squares)

    cdef Vectorised set_backward_steps(self, Index i) noexcept nogil:
        """Runs the filter, and finds each level's distribution given that and the next level."""
        last = self.rows - 1
        self.run_filter(i)
        for t in range(last):
            decay = self.decay[i, t + 1]
            ahead = self.filtered_variance[t] / (decay * decay * self.filtered_variance[t] + self.variance[i, t + 1])
            self.back_gain[t] = decay * ahead
            self.back_mean[t] = self.filtered[t] - decay * ahead * (decay * self.filtered[t] + self.constant[t + 1])
            self.back_sd[t] = sqrt(self.variance[i, t + 1] * ahead)
        self.back_mean[last] = self.filtered[last]
        self.back_sd[last] = sqrt(self.filtered_variance[last])

    cdef void draw_path(self, Index i, const double* scores) noexcept nogil:
        """Backward sampling: with these standard scores, or with new ones if NULL."""
        level = 0.0
        for t in range(self.rows - 1, -1, -1):
            score = self.normal() if scores == NULL else scores[t]
            level = self.levels[i, t] = self.back_mean[t] + self.back_sd[t] * score + self.back_gain[t] * level

    cdef Vectorised find_scores(self, Index i, Out scores) noexcept nogil:
        """Those from which `draw_path` would give the present path."""
        last = self.rows - 1
        for t in range(last):
            scores[t] = (self.levels[i, t] - self.back_mean[t] - self.back_gain[t] * self.levels[i, t + 1]) / self.back_sd[t]
        scores[last] = (self.levels[i, last] - self.back_mean[last]) / self.back_sd[last]

    cdef double log_evidence(self, Index i) noexcept nogil:
        """Of its parameters, with its path integrated out."""
        self.set_transitions(i)
        if self.origin < 0:
            return self.run_filter(i)
        return self.run_filter(i) + self.log_determinant(&self.late[i, 0], &self.returned[0])

    cdef double weights_log_prior(self, Index i) noexcept nogil:
        """As a density of their logarithms, so that scaling them needs no Jacobian."""
        cdef double total = 0
        logs = LogSum(0, 1)
        for column in range(self.columns):
            if self.weights[i, column] != 0:
                square = self.precision_of(i, column, self.is_weak(i, column)) * self.weights[i, column] ** 2
                total += square
                add_log(&logs, square)
        return 0.5 * (log_sum(logs) - total)

    cdef Vectorised scale_weights(self, Index i, double factor) noexcept nogil:
        for column in range(self.columns):
            self.weights[i, column] *= factor
        for t in range(self.rows):
            self.drive_early[t] *= factor
            self.drive_late[t] *= factor
            self.returned[t] *= factor

    cdef (double, double) trade_noises(self, Index i, double step) noexcept nogil:
        """Steps for the reading and the process noise that keep their sum, which is all that readings show well.

        A level with no memory fits as well with the two exchanged, and short steps seldom get there.
        """
        log_ratio = self.kinetics[i, PROCESS_NOISE] - self.kinetics[i, READING_NOISE]
        turn = -2 * log_ratio if self.uniform() < 0.15 else 3 * step
        step = log(logistic(-log_ratio - turn) / logistic(-log_ratio))
        return step, step + turn

    cdef double move_kinetics(self, Index i, Index k, double current, double length) noexcept nogil:
        """A Metropolis step from the log evidence `current`, which returns the new one.

        Short gaps show only the weights times the share that is lost, so a change of rate may keep that product.
        """
        if self.kinetics_sd[i, k] == 0:
            return current
        old = self.kinetics[i, k]
        old_noise = self.kinetics[i, PROCESS_NOISE]
        step = length * self.step_for(i, k)
        factor = 1.0
        gain = 0.0
        noise_step = 0.0
        if k == READING_NOISE and self.kinetics_sd[i, PROCESS_NOISE] and self.uniform() < 0.7:
            step, noise_step = self.trade_noises(i, step)
            gain = self.prior_gain(i, PROCESS_NOISE, noise_step)
        gain += self.prior_gain(i, k, step)
        if gain == -INFINITY:
            return current
        if k == KEPT:
            gain -= self.weights_log_prior(i)
            if self.uniform() < 0.5:
                factor = logistic(-old) / logistic(-old - step)
                self.scale_weights(i, factor)
        self.kinetics[i, k] += step
        self.kinetics[i, PROCESS_NOISE] += noise_step
        if k == KEPT:
            gain += self.weights_log_prior(i)
        if k == READING_NOISE:
            self.observe(i)
        proposed = self.log_evidence(i)
        if self.accepts(gain + proposed - current):
            return proposed
        self.kinetics[i, k] = old
        self.kinetics[i, PROCESS_NOISE] = old_noise
        if factor != 1:
            self.scale_weights(i, 1 / factor)
        if k == READING_NOISE:
            self.observe(i)
        return current

    cdef (double, double) given_neighbours(self, Index i, Index t, Index sample) noexcept nogil:
        """A level's mean and variance given all else, but for one of its readings."""
        stream = self.activity_of(i)
        cdef double precision = 1 / self.variance[i, t]
        level = self.levels[i, t]
        cdef double pull = -precision * self.residual[i, t]
        if t + 1 < self.rows:
            weight = self.decay[i, t + 1] / self.variance[i, t + 1]
            precision += weight * self.decay[i, t + 1]
            pull += weight * self.residual[i, t + 1]
        if stream >= 0:
            precision += self.echo_precision[stream, t]
            pull += self.echo_precision[stream, t] * (self.echo[stream, t] - level)
        for other in range(self.first_sample[t], self.first_sample[t + 1]):
            if other != sample and self.is_read(i, other):
                weight = 1 / (exp(self.kinetics[i, READING_NOISE]) + self.sampling_variance[i, other])
                precision += weight
                pull += weight * (self.corrected(i, other) - level)
        return level + pull / precision, 1 / precision

    cdef void draw_sample(self, Index t, Index sample, const unsigned char* fixed) noexcept nogil:
        """Its factor, and then which of its readings are bad, with the levels integrated out unless `fixed`."""
        means = &self.level_means[0]
        variances = &self.level_variances[0]
        noise = &self.reading_variances[0]
        cdef double precision = self.factor_precision[sample], pull = 0
        for i in range(self.components):
            if isnan(self.readings[i, sample]):
                continue
            means[i] = self.levels[i, t]
            variances[i] = 0
            if not fixed[i]:
                means[i], variances[i] = self.given_neighbours(i, t, sample)
            if not self.bad[i, sample]:
                total = variances[i] + noise[i] + self.sampling_variance[i, sample]
                precision += self.loading[i] ** 2 / total
                pull += self.loading[i] * (self.readings[i, sample] - means[i]) / total
        self.factors[sample] = pull / precision + self.normal() / sqrt(precision)
        for i in range(self.components):
            if isnan(self.readings[i, sample]):
                continue
            mean = means[i]
            variance = variances[i]
            total = variance + noise[i] + self.sampling_variance[i, sample]
            error = self.corrected(i, sample) - mean
            good = exp(-0.5 * error * error / total) / sqrt(2 * M_PI * total)
            # An unmeasured component's readings only guide the burn-in, so none is bad.
            bad = self.measured[i] * self.may_be_bad[sample] * self.bad_odds * bad_density(self.readings[i, sample])
            self.bad[i, sample] = self.uniform() * (good + bad) > good
            if not self.bad[i, sample]:
                mean += variance / total * error
                variance *= 1 - variance / total
            change = mean + sqrt(variance) * self.normal() - self.levels[i, t]
            self.levels[i, t] += change
            self.residual[i, t] += change
            if t + 1 < self.rows:
                self.residual[i, t + 1] -= self.decay[i, t + 1] * change
