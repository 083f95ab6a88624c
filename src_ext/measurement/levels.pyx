"""Expectation-maximisation for each component's off and on levels, from normal readings or from counts."""

import numpy as np

from libc.math cimport INFINITY, M_PI, exp, expm1, fabs, fmax, isnan, lgamma, log, log1p, sqrt
from libc.stdint cimport int8_t, int32_t, uint8_t

include "quick_exp.pxi"
include "vectorised.pxi"

# The rows of a table of parameters. SPREAD is the sd, or the dispersion, which is 0 for Poisson counts.
cdef enum:
    BASELINE, SHIFT, SPREAD, ZERO_OFF, ZERO_ON

# The rows of a table of sums over each component's readings. Those in pairs are for off, then on.
cdef enum:
    WEIGHT = 0, TOTAL = 2, EXPOSURE = 4, ZEROS = 6, N_SUMS = 8

cdef int MOST_STEPS = 60  # of EM, or of an M-step for counts
cdef double TINY = 1e-9  # keeps a level with no readings from dividing by zero
cdef double LEAST_LOG = -1e100  # given parameters can rule a reading out at both levels
cdef double LEAST_ODDS = -60  # as a logarithm
cdef double STRAY_READS = 0.1  # imagined at each level, so that one that is all zeros has a finite log
cdef double TYPICAL_DISPERSION = 0.2  # the centre of a wide log-normal prior
cdef double DISPERSION_PRECISION = 0.25


cdef inline double unless_given(double given, double estimate) noexcept nogil:
    return estimate if isnan(given) else given


cdef Vectorised set_relative(const double* log_odds, float* out, Py_ssize_t rows) noexcept nogil:
    for row in range(rows):
        ratio = quick_exp(max(-fabs(log_odds[row]), LEAST_ODDS))
        out[row] = ratio if log_odds[row] > 0 else 1
        out[rows + row] = 1 if log_odds[row] > 0 else ratio


cdef class Levels:
    """Readings [component, row], NaN where missing, and the parameters [5, component] fitted to them.

    `given` is NaN where a parameter is free, and all components share the free ones that are `tied`.
    `on` [component, row] holds the probabilities of being on, which `fit_mixture` rewrites.
    """

    cdef const double[:, ::1] readings, given
    cdef const double[::1] depth
    cdef const int8_t[:, ::1] labels  # known states, or -1
    cdef const uint8_t[::1] tied
    cdef double[:, ::1] on, values, sums
    cdef double[:, ::1] pooled  # `sums`, over all the components that share a parameter
    cdef double[::1] numerators, denominators  # of each component's estimate of one parameter
    cdef float[:, ::1] relative  # [off or on, row]: the density, over that of the likelier level
    cdef uint8_t[::1] active  # components that share nothing converge one by one
    cdef Py_ssize_t size, rows
    cdef bint started

    def __init__(self, readings, depth, labels, on, given, tied, start=None):
        self.readings = readings
        self.depth = depth
        self.labels = labels
        self.on = on
        self.given = given
        self.tied = tied
        self.size, self.rows = readings.shape
        self.started = start is not None
        self.values = np.array(start if self.started else given, order="C")
        self.sums, self.pooled = np.zeros((2, N_SUMS, self.size))
        self.numerators, self.denominators = np.zeros((2, self.size))
        self.relative = np.empty((2, self.rows), np.float32)
        self.active = np.ones(self.size, np.uint8)

    def maximise(self):
        """The parameters that are best for `on`."""
        with nogil:
            for step in range(MOST_STEPS):
                if self.m_step() < 1e-4:
                    break
        return np.asarray(self.values)

    def expect(self):
        """Bring `on` up to date, and return each component's log-likelihood."""
        return np.array([self.e_step(column) for column in range(self.size)])

    def log_odds(self):
        """Overwrite `on` with each reading's log-odds, and return it with the sums of `log_densities`."""
        sums = [self.log_densities(column, &self.on[column, 0]) for column in range(self.size)]
        return np.asarray(self.on), np.array(sums)

    def fit_mixture(self, double tolerance):
        """Alternate both steps. Returns the parameters, and each component's log-likelihood."""
        cdef double[::1] fits = np.full(self.size, -INFINITY)
        cdef bint shares = any(self.tied)
        cdef Py_ssize_t iteration
        with nogil:
            for iteration in range(MOST_STEPS):
                self.m_step()
                moved = False
                for column in range(self.size):
                    if self.active[column]:
                        fit = self.e_step(column)
                        if fabs(fit - fits[column]) >= tolerance:
                            moved = True
                        elif not shares:
                            self.active[column] = False
                        fits[column] = fit
                if not moved:
                    break
        return np.asarray(self.values), np.asarray(fits)

    cdef double m_step(self) noexcept nogil:
        """Improve `values`, and return the largest change that another step could follow."""
        return 0

    cdef double log_densities(self, Py_ssize_t column, double *log_odds) noexcept nogil:
        """Write log p(reading | on) - log p(reading | off) by row; return the sum under the likelier level."""
        return 0

    cdef double e_step(self, Py_ssize_t column) noexcept nogil:
        cdef const double *y = &self.readings[column, 0]
        cdef double *on = &self.on[column, 0]
        share = 0.5
        count = 1.0
        cdef double product = 1
        cdef int label
        for row in range(self.rows):
            if not isnan(y[row]):
                share += on[row]
                count += 1
        share /= count
        fit = self.log_densities(column, on)
        set_relative(on, &self.relative[0, 0], self.rows)
        for row in range(self.rows):
            if isnan(y[row]):
                continue
            label = self.labels[column, row]
            if label >= 0:
                fit += min(on[row], 0) + log(share) if label else min(-on[row], 0) + log1p(-share)
                on[row] = label
                continue
            off_part = (1 - share) * self.relative[0, row]
            on_part = share * self.relative[1, row]
            on[row] = on_part / (off_part + on_part)
            product *= off_part + on_part  # one logarithm serves many rows
            if product < 1e-200:
                fit += log(product)
                product = 1
        return fit + log(product)

    cdef inline double level(self, Py_ssize_t column, int on) noexcept nogil:
        return self.values[BASELINE, column] + on * self.values[SHIFT, column]

    cdef inline void add_up(self, Py_ssize_t column, int level, double excess) noexcept nogil:
        """One level's sums. An overdispersed count weighs less, by its `excess` of variance at a depth of 1."""
        weights = 0.0
        cdef double total = 0
        exposure = 0.0
        zeros = 0.0
        for row in range(self.rows):
            reading = self.readings[column, row]
            weight = fabs(1 - level - self.on[column, row])
            if excess:
                weight /= 1 + excess * self.depth[row]
            if reading > -INFINITY:
                weights += weight
                total += weight * reading
                exposure += weight * self.depth[row]
            elif not isnan(reading):
                zeros += weight
        self.sums[WEIGHT + level, column] = weights
        self.sums[TOTAL + level, column] = total
        self.sums[EXPOSURE + level, column] = exposure
        self.sums[ZEROS + level, column] = zeros

    cdef void pool_estimates(self, int parameter) noexcept nogil:
        self.pool(&self.numerators[0], self.tied[parameter])
        self.pool(&self.denominators[0], self.tied[parameter])

    cdef void pool(self, double *by_component, bint shared) noexcept nogil:
        """Replace each component's sum by everyone's, if they share the parameter."""
        total = 0.0
        if shared:
            for column in range(self.size):
                total += by_component[column]
            for column in range(self.size):
                by_component[column] = total

    cdef double solve_levels(self) noexcept nogil:
        """Baseline and shift by weighted least squares, from WEIGHT and TOTAL. Returns the largest change."""
        cdef double mean
        change = 0.0
        cdef double *off = &self.pooled[WEIGHT, 0]
        cdef double *on = &self.pooled[WEIGHT + 1, 0]
        cdef Py_ssize_t level, row
        for column in range(self.size):
            mean = self.sums[TOTAL, column] + self.sums[TOTAL + 1, column]
            mean /= max(self.sums[WEIGHT, column] + self.sums[WEIGHT + 1, column], TINY)
            for level in range(2):  # so that one with no readings lies at the other
                self.pooled[WEIGHT + level, column] = self.sums[WEIGHT + level, column] + TINY
                self.pooled[TOTAL + level, column] = self.sums[TOTAL + level, column] + TINY * mean
        for row in range(EXPOSURE):
            self.pool(&self.pooled[row, 0], self.tied[BASELINE])
        for column in range(self.size):
            baseline = self.given[BASELINE, column]
            shift = self.pooled[TOTAL + 1, column] / on[column] - unless_given(baseline, self.pooled[TOTAL, column] / off[column])
            self.denominators[column] = on[column] * (off[column] / (off[column] + on[column]) if isnan(baseline) else 1)
            self.numerators[column] = shift * self.denominators[column]
        self.pool_estimates(SHIFT)
        for column in range(self.size):
            shift = max(self.numerators[column] / self.denominators[column], 0)
            change = max(change, self.update(SHIFT, column, shift))
            self.numerators[column] = self.values[SHIFT, column] * (self.sums[WEIGHT + 1, column] + TINY)
        self.pool(&self.numerators[0], self.tied[BASELINE])
        for column in range(self.size):
            baseline = self.pooled[TOTAL, column] + self.pooled[TOTAL + 1, column] - self.numerators[column]
            change = max(change, self.update(BASELINE, column, baseline / (off[column] + on[column])))
        return change

    cdef double update(self, Py_ssize_t parameter, Py_ssize_t column, double estimate) noexcept nogil:
        """Unless it was given. Returns the size of the change."""
        before = self.values[parameter, column]
        self.values[parameter, column] = unless_given(self.given[parameter, column], estimate)
        return fabs(self.values[parameter, column] - before)


include "normal_levels.pxi"
include "count_levels.pxi"
