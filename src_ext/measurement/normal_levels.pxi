cdef class NormalLevels(Levels):
    """Normal readings. For a log-normal model they are logarithms, and a zero is -inf."""

    cdef double m_step(self) noexcept nogil:
        for column in range(self.size):
            if self.active[column]:
                self.add_up(column, 0, 0)
                self.add_up(column, 1, 0)
        self.solve_levels()
        self.solve_sd()
        self.solve_zeros()
        return 0

    cdef void solve_sd(self) noexcept nogil:
        cdef double squares
        for column in range(self.size):
            shift = self.values[SHIFT, column]
            # One imagined reading, a twentieth of the shift out, keeps readings of two values from giving sd 0.
            squares = shift * shift / 400
            for row in range(self.rows if self.active[column] else 0):
                apart = self.readings[column, row] - self.level(column, 0)
                if apart > -INFINITY:
                    squares += apart * apart + self.on[column, row] * shift * (shift - 2 * apart)
            self.numerators[column] = squares
            self.denominators[column] = max(self.sums[WEIGHT, column] + self.sums[WEIGHT + 1, column] - 1, 1)
        self.pool_estimates(SPREAD)
        for column in range(self.size):
            if self.active[column]:
                sd = sqrt(self.numerators[column] / self.denominators[column])
                size = fabs(self.level(column, 0))
                self.update(SPREAD, column, sd if sd > 1e-12 * size else max(size, 1))  # readings may be constant

    cdef void solve_zeros(self) noexcept nogil:
        cdef double[2] zeros, counts
        cdef Py_ssize_t level, row
        for row in range(N_SUMS):
            self.pool(&self.sums[row, 0], self.tied[ZERO_OFF])
        for column in range(self.size):
            for level in range(2):
                zeros[level] = self.sums[ZEROS + level, column]
                counts[level] = zeros[level] + self.sums[WEIGHT + level, column]
            overall = (zeros[0] + zeros[1] + 0.01) / (counts[0] + counts[1] + 0.02)
            # Imagined readings keep both rates inside (0, 1), and lean to "a zero means off".
            off = unless_given(self.given[ZERO_OFF, column], (zeros[0] + overall) / (counts[0] + 1))
            # Readings alone cannot tell at which level a zero arose, and EM could never leave a rate near 0.
            on = max((zeros[1] + 0.1 * overall) / (counts[1] + 1), 0.05 * overall)
            on = unless_given(self.given[ZERO_ON, column], min(on, off))
            self.values[ZERO_OFF, column] = max(off, on)
            self.values[ZERO_ON, column] = on

    cdef double log_densities(self, Py_ssize_t column, double *log_odds) noexcept nogil:
        cdef const double *y = &self.readings[column, 0]
        low = self.level(column, 0)
        high = self.level(column, 1)
        sd = self.values[SPREAD, column]
        precision = 0.5 / (sd * sd)
        total = 0.0
        cdef double[2] zero, peak
        cdef Py_ssize_t level
        for level in range(2):
            zero[level] = max(log(self.values[ZERO_OFF + level, column]), LEAST_LOG)
            peak[level] = max(log((1 - self.values[ZERO_OFF + level, column]) / sd / sqrt(2 * M_PI)), LEAST_LOG)
        for row in range(self.rows):
            if y[row] > -INFINITY:
                off = peak[0] - precision * (y[row] - low) * (y[row] - low)
                on = peak[1] - precision * (y[row] - high) * (y[row] - high)
            elif isnan(y[row]):
                continue
            else:
                off = zero[0]
                on = zero[1]
            log_odds[row] = on - off
            total += max(off, on)
        return total
