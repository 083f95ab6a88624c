cdef double digamma(double x) noexcept nogil:
    total = 0.0
    while x < 8:
        total -= 1 / x
        x += 1
    square = 1 / (x * x)
    return total + log(x) - 0.5 / x - square * (1.0 / 12 - square * (1.0 / 120 - square / 252))


cdef class CountLevels(Levels):
    """Poisson or negative binomial counts. Log-likelihoods leave out the terms that no parameter changes."""

    cdef double m_step(self) noexcept nogil:
        for column in range(self.size):
            if not self.started:
                self.update(SPREAD, column, TYPICAL_DISPERSION)
            if self.active[column]:
                self.linearise(column, 0)
                self.linearise(column, 1)
        change = self.solve_levels()
        if not self.started:
            change = INFINITY
        self.started = True
        return max(change, self.step_dispersion())

    cdef void linearise(self, Py_ssize_t column, int level) noexcept nogil:
        """The weight and total of a step of iteratively reweighted least squares, on the log scale."""
        log_rate = self.level(column, level)
        excess = self.values[SPREAD, column] * exp(log_rate) if self.started else 0
        mean_count = 0.0
        mean_depth = 0.0
        self.add_up(column, level, excess)
        for row in range(self.rows):
            mean_count += fmax(self.readings[column, row], 0) / self.rows
            mean_depth += self.depth[row] / self.rows
        reads = STRAY_READS / (1 + self.values[SPREAD, column] * mean_count) * min(self.sums[WEIGHT + level, column], 1)
        reads += self.sums[TOTAL + level, column] + TINY
        own = log(reads / (self.sums[EXPOSURE + level, column] + TINY * mean_depth))
        # With this weight, the pull towards the level's own rate equals the score, reads - expected.
        gap = min(max(log_rate - own, -30), 30) if self.started else 0
        self.sums[WEIGHT + level, column] = reads * (expm1(gap) / gap if gap else 1)
        self.sums[TOTAL + level, column] = self.sums[WEIGHT + level, column] * own

    cdef double step_dispersion(self) noexcept nogil:
        """A scoring step for the log of the dispersion, with the squared scores as the information."""
        change = 0.0
        for column in range(self.size):
            if self.active[column] and isnan(self.given[SPREAD, column]):
                self.add_up_scores(column)
        self.pool_estimates(SPREAD)
        for column in range(self.size):
            if self.active[column] and isnan(self.given[SPREAD, column]):
                dispersion = self.values[SPREAD, column]
                step = self.numerators[column] - DISPERSION_PRECISION * log(dispersion / TYPICAL_DISPERSION)
                step = min(max(step / (self.denominators[column] + DISPERSION_PRECISION), -1), 1)
                self.values[SPREAD, column] = dispersion * exp(step)
                change = max(change, fabs(step))
        return change

    cdef void add_up_scores(self, Py_ssize_t column) noexcept nogil:
        size = 1 / self.values[SPREAD, column]
        at_zero = digamma(size)
        cdef double[2] rate = [exp(self.level(column, 0)), exp(self.level(column, 1))]
        cdef Py_ssize_t level
        self.numerators[column] = self.denominators[column] = 0
        for row in range(self.rows):
            count = self.readings[column, row]
            common = digamma(count + size) - at_zero
            for level in range(0 if isnan(count) else 2):
                mean = self.depth[row] * rate[level]
                score = -size * (common - log1p(mean / size) + (mean - count) / (size + mean))
                weight = fabs(1 - level - self.on[column, row])
                self.numerators[column] += weight * score
                self.denominators[column] += weight * max(score * score, fabs(score))

    cdef double log_densities(self, Py_ssize_t column, double *log_odds) noexcept nogil:
        size = 1 / self.values[SPREAD, column]
        at_zero = lgamma(size)
        cdef double total = 0
        cdef double[2] density, rate = [exp(self.level(column, 0)), exp(self.level(column, 1))]
        cdef Py_ssize_t level
        for row in range(self.rows):
            count = self.readings[column, row]
            if isnan(count):
                continue
            for level in range(2):
                mean = self.depth[row] * rate[level]
                density[level] = count * self.level(column, level)
                density[level] -= (count + size) * log1p(mean / size) if size < INFINITY else mean
            log_odds[row] = density[1] - density[0]
            total += max(density[0], density[1])
            if size < INFINITY:
                total += lgamma(count + size) - at_zero - count * log(size)
        return total
