# cython: initializedcheck=False, cpow=True
"""A graded network's simulator, and Gibbs sweeps over its posterior.

Each row t of a trajectory adds these to the joint density, for component i with level x and activity a:

    drive[t]   = sum over the columns c of weight[i, c] * effect(stream[c][t])
    x[t]       ~ Normal(decay * x[t-1] + early * drive[t-1] + late * drive[t] + shift, variance * spread[t])
    a[t]       ~ Normal(activity_decay * a[t-1] + activity_gain * x[t], activity_variance)
    reading[t] ~ Normal(x[t] + loading * factor, noise), or Cauchy if it is bad

A stream is an activity, a hidden cause, an input or a push. Since drive[t] depends on the same row's
activities, the row also has a determinant (loops.pxi). An expert adds the probability of each choice.

So components act on one another only through their activities. Given those, each component's parameters and
path are drawn by themselves; given all the levels, each activity is. pooling.pxi and engines/graded/chain.py draw the rest.

Each class adds one step to the one before: State, Loops, Levels, Regulators, Choices, Activities, Pooling, Sweeper.
They share work space for the component "in hand". `set_drive`, `set_returned`, `observe` and `set_transitions`
fill it, and a rejected move leaves it stale, so each step starts with those that it reads.
"""

import numpy as np

from libc.math cimport INFINITY, M_PI, copysign, erfc, exp, expm1, fabs, isnan, lgamma, log, sqrt
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memset
from libcpp.algorithm cimport copy_n, fill, find
from libcpp.vector cimport vector

ctypedef Py_ssize_t Index

include "scrambled.pxi"
include "vectorised.pxi"
include "graded/random.pxi"
include "graded/effects.pxi"
include "graded/solver.pxi"
include "graded/regression.pxi"
include "graded/selection.pxi"
include "graded/genome.pxi"
include "graded/state.pxi"
include "graded/loops.pxi"
include "graded/levels.pxi"
include "graded/regulators.pxi"
include "graded/choices.pxi"
include "graded/activities.pxi"
include "graded/pooling.pxi"

cdef enum:  # rounds of short moves in a sweep, for a component that readings do not hold in place
    UNMEASURED_ROUNDS = 4
    REWARDED_ROUNDS = 2


cdef class Sweeper(Pooling):
    """Works in place on a `Position`."""

    cdef double[::1] scores, kept_levels, kept_weights
    cdef unsigned char[::1] kept_forms

    def __init__(self, design, position, priors, plans=None):
        Pooling.__init__(self, design, position, priors, plans)
        self.scores, self.kept_levels = np.zeros((2, self.rows))
        self.kept_weights = position.weights[0].copy()
        self.kept_forms = position.forms[0].copy()

    def sweep(self, Index sweeps, uint64_t seed):
        """Returns [component, column, 4], averaged over the sweeps.

        These are each weight's conditional chance of being strong, and strong and positive; then its first two
        moments, with 0 unless it is strong.
        """
        cdef float[:, :, ::1] moments = np.zeros((self.components, self.columns, MOMENTS), np.float32)
        self.counter = seed
        self.fit.counter = ~seed
        with nogil:
            self.catch_up()
            self.draw_samples()
            self.note_all_moved()
            for _ in range(sweeps):
                for i in range(self.components):
                    if self.movable[i]:
                        self.fit.moments = &moments[i, 0, 0]
                        self.update_component(i, 1.0 / sweeps)
                        self.note_move(i)
                for stream in range(self.hidden):
                    self.update_activity(stream)
                    if stream < self.regulators:
                        self.note_move(self.component_of_stream[stream])
        return np.asarray(moments)

    def transitions(self):
        """[component, row]: each step's gain on the drive, and its variance."""
        self.catch_up()
        return np.add(self.early, self.late), np.asarray(self.variance)

    def draw_spread(self, const unsigned char[:, ::1] is_noisy, const double[::1] options):
        """After a sweep. Process noise is Student's t: a normal whose variance is drawn for each step.

        Returns its degrees of freedom, which are drawn first from these options.
        """
        cdef double[::1] log_likelihood = np.empty(len(options)), squares = np.empty(is_noisy.size)
        cdef Index count = 0
        with nogil:
            for i in range(self.components):
                for t in range(self.rows):
                    if is_noisy[i, t]:
                        self.variance[i, t] /= self.spread[i, t]
                        squares[count] = self.residual[i, t] ** 2 / self.variance[i, t]
                        count += 1
            for k in range(options.shape[0]):
                degrees = options[k]
                logs = LogSum(0, 1)
                for step in range(count):
                    add_log(&logs, degrees + squares[step])
                log_likelihood[k] = count * (lgamma((degrees + 1) / 2) - lgamma(degrees / 2) + degrees / 2 * log(degrees))
                log_likelihood[k] -= (degrees + 1) / 2 * log_sum(logs)
            degrees = options[self.choose(&log_likelihood[0], options.shape[0])]
            step = 0
            for i in range(self.components):
                for t in range(self.rows):
                    if is_noisy[i, t]:
                        self.spread[i, t] = (degrees + squares[step]) / self.chi_squared(degrees + 1)
                        self.variance[i, t] *= self.spread[i, t]
                        step += 1
        return degrees

    cdef void catch_up(self) noexcept nogil:
        """With whatever was changed from outside."""
        for stream in range(self.stream_count):
            self.forget_effects(stream)
        self.forget_loops()
        for i in range(self.components):
            self.set_drive(i)
            self.set_transitions(i)
            self.set_residual(i)
            if self.activity_of(i) >= 0:
                self.set_activity_transitions(self.activity_of(i))
                self.set_echo(self.activity_of(i), self.regulates(self.activity_of(i)))
                self.set_loops(self.activity_of(i))
        self.note_all_moved()
        if self.goals.shape[0]:
            self.score(self.terms)

    cdef void draw_samples(self) noexcept nogil:
        for i in range(self.components):
            self.reading_variances[i] = exp(self.kinetics[i, READING_NOISE])
        for t in range(self.rows):
            for sample in range(self.first_sample[t], self.first_sample[t + 1]):
                self.draw_sample(t, sample, &self.near[0])
        for stream in range(self.hidden):
            if not self.regulates(stream):
                self.draw_from_prior(stream)

    cdef void update_component(self, Index i, double share) noexcept nogil:
        cdef Index k
        stream = self.activity_of(i)
        cdef bint heard = stream >= 0 and self.regulates(stream)
        self.is_near = self.near[i]
        self.in_hand = i
        self.origin = stream if heard else -1
        if heard:
            self.set_activity_transitions(stream)
        if stream >= 0:
            self.set_echo(stream, heard)
        self.set_drive(i)
        self.set_returned(i)
        if not self.is_near:
            self.fit.recorded_share = share
            self.observe(i)
            evidence = self.log_evidence(i)
            for k in range(KINETICS):
                evidence = self.move_kinetics(i, k, evidence, 1)
            self.draw_regulators(i, RESHAPES | SWAPS | FLIPS, 0)
            self.set_backward_steps(i)
            self.draw_path(i, NULL)
        if heard or self.is_near:
            self.move_with_activity(i, stream if heard else -1, share)
        self.set_residual(i)
        if stream < 0:
            return
        if not heard:
            self.draw_from_prior(stream)
        self.set_loops(stream)
        for t in range(self.rows):  # per unit of the activity's gain, which its own moves change
            self.loop_gain[stream, t] = self.late[i, t] * self.returned[t] / (self.activity_gain[t] + 1e-300)

    cdef void move_with_activity(self, Index i, Index stream, double share) noexcept nogil:
        """An activity that follows its level closely would hold it still, so here the two move together.

        Each move is proposed from the readings and regulators, and accepted by the targets and any expert.
        """
        cdef Index rounds = 0 if self.measured[i] else UNMEASURED_ROUNDS
        if self.is_near:
            rounds += 2 + REWARDED_ROUNDS * (self.distance[i] == 0)
        if stream >= 0:
            self.listen_to_targets(stream)
            self.set_echo(stream, False)
        self.fit.recorded_share = 0
        self.observe(i)
        if self.is_near:
            self.set_transitions(i)
        self.move_trajectories(i, stream)
        for _ in range(rounds):
            self.move_parameters(i, stream)
            self.move_parameters(i, stream)
            self.move_trajectories(i, stream)
        if stream >= 0:
            self.tell_targets(stream)
        self.fit.recorded_share = share
        for column in range(self.columns if self.is_near else 0):
            if self.weights[i, column] != 0 and not self.is_weak(i, column):
                self.fit.record(column, 1, self.weights[i, column], 0)

    cdef void begin_joint_move(self, Index i, Index stream) noexcept nogil:
        copy_n(&self.levels[i, 0], self.rows, &self.kept_levels[0])
        self.set_backward_steps(i)
        self.find_scores(i, &self.scores[0])
        self.begin_move(stream)
        if stream >= 0:
            self.find_innovations(stream)

    cdef void score_joint_move(self, Index i, Index stream) noexcept nogil:
        self.draw_path(i, &self.scores[0])
        if stream >= 0:
            self.follow_innovations(stream)
        self.score_move(stream)

    cdef void move_trajectories(self, Index i, Index stream) noexcept nogil:
        """Draws a random share of each trajectory's standard scores afresh (Neal 1998)."""
        self.begin_joint_move(i, stream)
        for trajectory in range(self.starts.shape[0] - 1):
            fresh = min(1.0, exp(0.5 - 3 * self.uniform()))
            for t in range(self.starts[trajectory], self.starts[trajectory + 1]):
                self.scores[t] = sqrt(1 - fresh * fresh) * self.scores[t] + fresh * self.normal()
        self.score_joint_move(i, stream)
        for trajectory in range(self.starts.shape[0] - 1):
            first = self.starts[trajectory]
            end = self.starts[trajectory + 1]
            if not self.decide(stream, first, end, 0):
                copy_n(&self.kept_levels[first], end - first, &self.levels[i, first])

    cdef void move_parameters(self, Index i, Index stream) noexcept nogil:
        """The path follows the parameters by keeping its standard scores."""
        cdef double kept_kinetics[KINETICS]
        u = self.uniform()
        tightness = exp(4 * self.uniform() - 0.5)
        copy_n(&self.kinetics[i, 0], KINETICS, &kept_kinetics[0])
        copy_n(&self.weights[i, 0], self.columns, &self.kept_weights[0])
        copy_n(&self.forms[i, 0], self.columns, &self.kept_forms[0])
        self.begin_joint_move(i, stream)
        if u < 0.35:
            self.move_kinetics(i, <Index>(self.uniform() * KINETICS), self.log_evidence(i), exp(1 - 2 * self.uniform()))
            self.set_transitions(i)
        else:
            if self.measured[i] and self.uniform() < 0.5:  # readings make the usual step short already
                tightness = 0
            self.draw_regulators(i, RESHAPES if u < 0.45 else SWAPS if u < 0.55 else FLIPS, tightness)
            self.find_distances()
        self.set_backward_steps(i)
        self.score_joint_move(i, stream)
        if self.decide(stream, 0, self.rows, 0):
            return
        copy_n(&kept_kinetics[0], KINETICS, &self.kinetics[i, 0])
        copy_n(&self.kept_weights[0], self.columns, &self.weights[i, 0])
        copy_n(&self.kept_forms[0], self.columns, &self.forms[i, 0])
        copy_n(&self.kept_levels[0], self.rows, &self.levels[i, 0])
        self.find_distances()
        self.observe(i)
        self.set_drive(i)
        self.set_returned(i)
        self.set_transitions(i)

    cdef void update_activity(self, Index stream) noexcept nogil:
        cdef Index k
        i = self.component_of_stream[stream]
        if not self.listen_to_targets(stream):
            if i < 0:  # a regulator's was drawn with its level
                self.draw_from_prior(stream)
            return
        self.is_near = i >= 0 and self.near[i]
        self.in_hand = i
        self.set_activity_transitions(stream)
        self.move_blocks(stream)
        for k in range(KINETICS):
            self.move_activity_kinetics(stream, k)
        self.move_none(stream)
        self.tell_targets(stream)
