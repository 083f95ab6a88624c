cdef double digamma(double x) noexcept nogil:
    cdef double total = 0, square
    while x < 8:
        total -= 1 / x
        x += 1
    square = 1 / (x * x)
    return total + log(x) - 0.5 / x - square * (1.0 / 12 - square * (1.0 / 120 - square / 252))


cdef class CountLevels(Levels):
    """Poisson or negative binomial counts. Log-likelihoods leave out each count's factorial."""

    cdef double m_step(self) noexcept nogil:
        cdef Py_ssize_t column
        cdef double change
        for column in range(self.size):
            if not self.started:
                self.update(SPREAD, column, TYPICAL_DISPERSION)
            if self.active[column]:
                self.add_up(column)
        change = self.solve_levels()
        if not self.started:
            change = INFINITY
        self.started = True
        return max(change, self.step_dispersion())

    cdef void add_up(self, Py_ssize_t column) noexcept nogil:
        """The weights and totals of a step of iteratively reweighted least squares, on the log scale."""
        cdef const double *y = &self.readings[column, 0]
        cdef const double *on = &self.on[column, 0]
        cdef double dispersion = self.values[SPREAD, column], log_rate, excess, weight, own, gap
        cdef double weights, reads, exposure, all_reads, all_depth
        cdef Py_ssize_t row, level
        for level in range(2):
            log_rate = self.values[BASELINE, column] + level * self.values[SHIFT, column]
            excess = dispersion * exp(log_rate) if self.started else 0
            weights = reads = exposure = all_reads = all_depth = 0
            for row in range(self.rows):
                all_depth += self.depth[row]
                if not isnan(y[row]):
                    weight = (on[row] if level else 1 - on[row]) / (1 + excess * self.depth[row])
                    weights += weight
                    reads += weight * y[row]
                    exposure += weight * self.depth[row]
                    all_reads += y[row]
            reads += STRAY_READS / (1 + dispersion * all_reads / self.rows) * min(weights, 1) + TINY
            own = log(reads / (exposure + TINY * all_depth / self.rows))
            # With this weight, the pull towards the level's own rate equals the score, reads - expected.
            gap = min(max(log_rate - own, -30), 30) if self.started else 0
            weight = reads * (expm1(gap) / gap if gap else 1)
            self.sums[WEIGHT + level, column] = weight
            self.sums[TOTAL + level, column] = weight * own

    cdef double step_dispersion(self) noexcept nogil:
        """A scoring step for the log of the dispersion, with the squared scores as the information."""
        cdef double step, dispersion, change = 0
        cdef Py_ssize_t column
        for column in range(self.size):
            if self.active[column] and isnan(self.given[SPREAD, column]):
                self.add_up_scores(column)
        self.pool(&self.sums[SCORE, 0], self.tied[SPREAD])
        self.pool(&self.sums[INFORMATION, 0], self.tied[SPREAD])
        for column in range(self.size):
            if self.active[column] and isnan(self.given[SPREAD, column]):
                dispersion = self.values[SPREAD, column]
                step = self.sums[SCORE, column] - DISPERSION_PRECISION * log(dispersion / TYPICAL_DISPERSION)
                step = min(max(step / (self.sums[INFORMATION, column] + DISPERSION_PRECISION), -1), 1)
                self.values[SPREAD, column] = dispersion * exp(step)
                change = max(change, fabs(step))
        return change

    cdef void add_up_scores(self, Py_ssize_t column) noexcept nogil:
        cdef const double *y = &self.readings[column, 0]
        cdef const double *on = &self.on[column, 0]
        cdef double size = 1 / self.values[SPREAD, column], at_zero = digamma(size), depth = -1
        cdef double score = 0, information = 0, common, each, weight
        cdef double[2] rate, mean, log_ratio
        cdef Py_ssize_t row, level
        self.rates(column, rate)
        for row in range(self.rows):
            if isnan(y[row]):
                continue
            if self.depth[row] != depth:
                depth = self.depth[row]
                for level in range(2):
                    mean[level] = depth * rate[level]
                    log_ratio[level] = log1p(mean[level] / size)
            common = digamma(y[row] + size) - at_zero
            for level in range(2):
                each = -size * (common - log_ratio[level] + (mean[level] - y[row]) / (size + mean[level]))
                weight = on[row] if level else 1 - on[row]
                score += weight * each
                information += weight * max(each * each, fabs(each))
        self.sums[SCORE, column] = score
        self.sums[INFORMATION, column] = information

    cdef void rates(self, Py_ssize_t column, double *rate) noexcept nogil:
        rate[0] = exp(self.values[BASELINE, column])
        rate[1] = exp(self.values[BASELINE, column] + self.values[SHIFT, column])

    cdef double log_densities(self, Py_ssize_t column, double *log_odds) noexcept nogil:
        cdef const double *y = &self.readings[column, 0]
        cdef double dispersion = self.values[SPREAD, column], depth = -1, total = 0, off, on, log_depth, excess
        cdef double size = 1 / dispersion if dispersion else 0, at_zero = lgamma(size) if dispersion else 0
        cdef double[2] rate, slope, offset  # a log density is linear in the count, but for the number of ways
        cdef Py_ssize_t row, level
        self.rates(column, rate)
        for row in range(self.rows):
            if isnan(y[row]):
                continue
            if self.depth[row] != depth:
                depth = self.depth[row]
                log_depth = log(depth)
                for level in range(2):
                    excess = log1p(dispersion * depth * rate[level]) if dispersion else 0
                    slope[level] = self.values[BASELINE, column] + level * self.values[SHIFT, column]
                    slope[level] += log_depth - excess
                    offset[level] = -size * excess if dispersion else -depth * rate[level]
            off = offset[0] + slope[0] * y[row]
            on = offset[1] + slope[1] * y[row]
            log_odds[row] = on - off
            total += max(off, on)
            if dispersion:
                total += lgamma(y[row] + size) - at_zero - y[row] * log(size)
        return total
