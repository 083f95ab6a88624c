# cython: initializedcheck=False
"""Gibbs sweeps over a graded network: each component's kinetics, regulators and hidden path in turn.

A component's regulators are drawn with both their weights and its own path integrated out. The Kalman filter
whitens every candidate regulator, which leaves an ordinary spike-and-slab regression.
"""

import numpy as np

from libc.math cimport INFINITY, M_PI, NAN, erfc, exp, fabs, isnan, log, pow, sqrt
from libc.stdint cimport int64_t, uint64_t
from libcpp.algorithm cimport copy_n, fill

include "graded_random.pxi"
include "graded_curves.pxi"
include "graded_holds.pxi"
include "graded_transitions.pxi"
include "graded_paths.pxi"
include "graded_selection.pxi"
include "graded_regulators.pxi"


cdef class Sweeper(RegulatorSampler):
    """Works in place on the arrays of a `GradedDesign`, a `Position` and its `Conditionals`."""

    def __init__(self, design, state):
        Columns.__init__(self, design)
        self.starts, self.gap_of_row, self.gaps = design.starts, design.gap_of_row, design.gaps
        self.start_mean, self.start_variance, self.held = design.start_mean, design.start_variance, design.held
        self.positive, self.counted, self.max_in_degree = design.positive, design.counted, design.max_in_degree
        self.levels, self.kinetics, self.weights = state.levels, state.kinetics, state.weights
        self.readings, self.bad, self.forms, self.spread = state.readings, state.bad, state.forms, state.spread
        self.rows, self.recording = state.levels.shape[1], True

        self.residual, self.gain, self.variance = np.zeros((3, 2 * self.components, self.rows))
        self.features = np.zeros((self.rows, self.components, 2 * self.shapes))
        self.child_precision, self.child_shift = np.zeros((2, self.shapes, self.rows))
        self.by_gap = np.zeros((len(design.gaps), 3))
        self.drive, self.decay, self.constant, self.pseudo, self.pseudo_variance = np.zeros((5, self.rows))
        self.filtered, self.filtered_variance = np.zeros((2, self.rows))
        slots = 2 * self.components + self.shared + self.local
        columns = slots + BLOCK * self.local
        self.fit = Regression(design.starts, self.rows, slots, columns)
        self.column, self.form, self.offset, self.twin_of = np.zeros((4, columns), np.longlong)
        self.response = np.zeros(columns)

    def prepare(self, given, seed):
        """Before any of the moves, and again whenever the position has been changed from outside."""
        cdef Py_ssize_t i
        self.inputs, self.bad_odds, self.bad_density = given.inputs, given.bad_odds, given.bad_density
        self.kinetics_mean, self.kinetics_sd = given.kinetics_mean, given.kinetics_sd
        self.log_odds, self.slab_precision, self.form_cdf = given.log_odds, given.slab_precision, given.form_cdf
        self.moments = np.zeros((*given.log_odds.shape, 4))
        self.counter = seed
        with nogil:
            for i in range(2 * self.components):
                self.set_features(i)
            for i in range(2 * self.components):
                self.set_drive(i)
                self.set_transitions(i)
                self.set_residual(i)

    def sweep(self, Py_ssize_t sweeps, const long long[::1] components):
        """Updates these components and their relays.

        Returns [component, column, 4], averaged over the sweeps: each weight's conditional chance of being
        present, and of being positive; then its first two moments, with 0 for an absent one.
        """
        cdef Py_ssize_t k, _
        with nogil:
            self.begin_sweeps()
            for _ in range(sweeps):
                for k in range(components.shape[0]):
                    self.visit(components[k])
                    self.visit(components[k] + self.components)
        return np.divide(self.moments, sweeps)

    def transitions(self):
        """[component, row]: each step's residual, the drive's gain and the variance, after the last sweep."""
        return np.array([self.residual, self.gain, self.variance])[:, : self.components]

    cdef void begin_sweeps(self) noexcept nogil:
        pass

    cdef void visit(self, Py_ssize_t i) noexcept nogil:
        if i < self.components:
            self.update(i)
        else:
            self.update_relay(i)

    cdef void update(self, Py_ssize_t i) noexcept nogil:
        self.shift_targets(i, 1)
        self.listen_to_targets(i)
        self.set_drive(i)
        self.draw_kinetics(i, False, 1)
        self.list_columns(i)
        self.whiten(i)
        self.draw_regulators(i, FORMS | FLIPS | SWAPS, False)
        self.set_drive(i)
        if not self.pinned:
            self.draw_path(i, NULL)
        else:
            self.draw_cells(i, 0, 1)
        if self.pinned or self.uniform() < 0.3:  # after a whole path, this only finds the bad cells
            self.draw_cells(i, 0, 1)
        self.set_residual(i)
        if self.uniform() < 0.5:
            self.draw_spread(i)
        self.set_features(i)
        self.shift_targets(i, -1)

    cdef void update_relay(self, Py_ssize_t i) noexcept nogil:
        """A relay that regulates nothing is left out of its component's update, and drawn from the prior."""
        cdef Py_ssize_t k
        self.shift_targets(i, 1)
        self.listen_to_targets(i)
        self.set_drive(i)
        if self.regulates(i):
            self.draw_kinetics(i, False, 1)
        else:
            for k in range(2):
                self.kinetics[i, k] = self.kinetics_mean[i, k] + self.kinetics_sd[i, k] * self.normal()
            self.set_transitions(i)
        if self.pinned:
            for k in range(3):
                self.draw_cells(i, 0, 1)
        else:
            self.draw_path(i, NULL)
        self.set_residual(i)
        self.set_features(i)
        self.shift_targets(i, -1)


include "graded_lookahead.pxi"
include "graded_choices.pxi"
include "graded_expert.pxi"
