cdef class NormalLevels(Levels):
    """Normal readings. For a log-normal model they are logarithms, and a zero is -inf."""

    cdef double m_step(self) noexcept nogil:
        cdef Py_ssize_t column
        for column in range(self.size):
            if self.active[column]:
                self.add_up(column)
        self.solve_levels()
        self.solve_sd()
        self.solve_zeros()
        return 0

    cdef void add_up(self, Py_ssize_t column) noexcept nogil:
        """SQUARES are about each level's own mean."""
        cdef const double *y = &self.readings[column, 0]
        cdef const double *on = &self.on[column, 0]
        cdef double[2] weight = [0, 0], total = [0, 0], squares = [0, 0], zeros = [0, 0]
        cdef double origin = 0, apart, mean
        cdef Py_ssize_t row, level
        for row in range(self.rows):
            if y[row] > -INFINITY:
                origin = y[row]  # any reading will do, to keep a large baseline out of the squares
                break
        for row in range(self.rows):
            if y[row] > -INFINITY:
                apart = y[row] - origin
                weight[0] += 1 - on[row]
                weight[1] += on[row]
                total[0] += (1 - on[row]) * apart
                total[1] += on[row] * apart
                squares[0] += (1 - on[row]) * apart * apart
                squares[1] += on[row] * apart * apart
            elif not isnan(y[row]):
                zeros[0] += 1 - on[row]
                zeros[1] += on[row]
        for level in range(2):
            mean = total[level] / max(weight[level], 1e-300)
            self.sums[WEIGHT + level, column] = weight[level]
            self.sums[TOTAL + level, column] = total[level] + origin * weight[level]
            self.sums[SQUARES + level, column] = max(squares[level] - mean * total[level], 0)
            self.sums[ZEROS + level, column] = zeros[level]

    cdef void solve_sd(self) noexcept nogil:
        cdef double *squares = &self.gaps[0]
        cdef double *counts = &self.precisions[0]
        cdef double weight, apart, sd, baseline, shift
        cdef Py_ssize_t column, level
        for column in range(self.size):
            baseline = self.values[BASELINE, column]
            shift = self.values[SHIFT, column]
            # One imagined reading, a twentieth of the shift out, keeps readings of two values from giving sd 0.
            squares[column] = shift * shift / 400
            for level in range(2):
                weight = self.sums[WEIGHT + level, column]
                apart = self.sums[TOTAL + level, column] / max(weight, 1e-300) - baseline - level * shift
                squares[column] += self.sums[SQUARES + level, column] + weight * apart * apart
            counts[column] = max(self.sums[WEIGHT, column] + self.sums[WEIGHT + 1, column] - 1, 1)
        self.pool(squares, self.tied[SPREAD])
        self.pool(counts, self.tied[SPREAD])
        for column in range(self.size):
            sd = sqrt(squares[column] / counts[column])
            baseline = fabs(self.values[BASELINE, column])
            if not sd > 1e-12 * baseline:  # constant readings
                sd = max(baseline, 1)
            self.update(SPREAD, column, sd)

    cdef void solve_zeros(self) noexcept nogil:
        cdef double[2] zeros, counts
        cdef double overall, off, on
        cdef Py_ssize_t column, level, row
        memcpy(&self.pooled[0, 0], &self.sums[0, 0], N_SUMS * self.size * sizeof(double))
        for row in range(N_SUMS):
            self.pool(&self.pooled[row, 0], self.tied[ZERO_OFF])
        for column in range(self.size):
            for level in range(2):
                zeros[level] = self.pooled[ZEROS + level, column]
                counts[level] = zeros[level] + self.pooled[WEIGHT + level, column]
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
        cdef double low = self.values[BASELINE, column], high = low + self.values[SHIFT, column]
        cdef double sd = self.values[SPREAD, column], precision = 0.5 / (sd * sd), off, on, total = 0
        cdef double[2] zero, peak
        cdef Py_ssize_t row, level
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
