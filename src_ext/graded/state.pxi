# A chain's position, and what follows from it. engines/graded/design.py describes the arrays.

cdef enum:  # a level's or an activity's kinetics
    KEPT, PROCESS_NOISE, READING_NOISE, SETTLED_NOISE, PROMPTNESS, KINETICS
cdef enum:  # the kinds of row that come before those with a gap
    START, STEADY, FIRST_GAP
cdef enum:  # how an activity is held
    FREE, AT_NONE
cdef enum:  # the columns of `by_kind`
    SHARE_KEPT, SHARE_LOST, LATE_SHARE, VARIANCE, SD, PRECISION, KIND_FIELDS
cdef double HELD_VARIANCE = 1e-6
cdef double WIDEST = 12  # of any of the kinetics


cdef class State(Random):
    """A level is `decay` times the last, plus a constant, plus noise.

    The constant has each effect `early` times as the gap starts, and `late` times as it ends.
    """

    # The design
    cdef Index components, regulators, hidden, rows, columns, shape_count
    cdef const long long[::1] starts, kind_of_row, first_sample, row_of_sample
    cdef const long long[::1] stream_of_component, component_of_stream, stream_of_column, first_row, end_row
    cdef const double[::1] gaps, start_variance, loading
    cdef const double[:, ::1] multiplier, shift, sampling_variance, none_prior
    cdef const double[:, :, ::1] shapes
    cdef const unsigned char[:, ::1] held, pinned
    cdef const unsigned char[::1] movable, measured, may_be_bad, is_edge, is_per_step
    cdef const float[:, ::1] stated_chance, positive, size
    # The position
    cdef double[:, ::1] levels, cause_levels, streams, readings, spread, kinetics, weights
    cdef double[::1] factors, none
    cdef unsigned char[:, ::1] forms, bad
    # The priors that a sweep takes as given
    cdef double[::1] chance, weak_chance, slab_precision, shape_cdf, factor_precision
    cdef double[:, ::1] kinetics_mean, kinetics_sd
    cdef double bad_odds
    cdef Selection fit  # of the component in hand
    # What follows from them
    cdef double[:, ::1] decay, early, late, variance, residual
    cdef double[:, :, ::1] effects  # [stream, shape, row then row]: each effect, then its slope
    cdef unsigned char[:, ::1] is_current  # [stream, shape]
    cdef double[::1] drive_early, drive_late, constant  # of the component in hand
    cdef double[::1] activity_decay, activity_gain, activity_precision, activity_sd, surprises  # of the activity in hand
    cdef double[:, ::1] by_kind
    cdef const int[:, ::1] kinds  # [level then activity, row]. The last kind is that of a row where it is held.

    def __init__(self, design, position):
        self.components, self.rows = design.held.shape
        self.regulators = len(design.streams.regulators)
        self.hidden = design.streams.hidden
        self.columns = position.weights.shape[1]
        self.shape_count = design.shapes.shape[1]
        self.starts = design.timeline.starts
        self.kind_of_row = design.timeline.kind_of_row
        self.first_sample = design.timeline.first_sample
        self.row_of_sample = design.timeline.sampled_rows.astype(np.longlong)
        self.gaps = design.timeline.gaps
        self.stream_of_component = design.columns.stream_of_component
        self.component_of_stream = design.columns.component_of_stream
        self.stream_of_column = design.columns.stream_of_column
        self.first_row, self.end_row = design.columns.ranges
        self.is_edge = design.columns.is_edge
        self.is_per_step = design.columns.is_per_step
        self.start_variance = design.start_variance
        self.loading = design.loading
        self.multiplier = design.multiplier
        self.shift = design.shift
        self.sampling_variance = design.sampling_variance
        self.none_prior = design.none_prior
        self.shapes = design.shapes
        self.held = design.held
        self.pinned = design.pinned
        self.movable = design.movable
        self.measured = design.measured
        self.may_be_bad = design.may_be_bad
        self.stated_chance, self.positive, self.size = design.weight_priors

        self.levels = position.levels
        self.cause_levels = position.cause_levels
        self.streams = position.streams
        self.readings = position.readings
        self.spread = position.spread
        self.kinetics = position.kinetics
        self.weights = position.weights
        self.factors = position.factors
        self.none = position.none
        self.forms = position.forms
        self.bad = position.bad

        self.decay, self.early, self.late, self.variance, self.residual = np.zeros((5, self.components, self.rows))
        self.effects = np.empty((len(position.streams), self.shape_count, 2 * self.rows))
        self.is_current = np.zeros((len(position.streams), self.shape_count), np.uint8)
        self.drive_early, self.drive_late, self.constant = np.zeros((3, self.rows))
        self.activity_decay, self.activity_gain, self.activity_precision, self.activity_sd = np.zeros((4, self.rows))
        self.surprises = np.zeros(self.rows)
        self.by_kind = np.zeros((FIRST_GAP + len(self.gaps) + 1, KIND_FIELDS))
        is_held = np.vstack([design.held, design.pinned])
        self.kinds = np.where(is_held, len(self.by_kind) - 1, self.kind_of_row).astype(np.intc)

    cdef inline Index shape_of(self, Index i, Index column) noexcept nogil:
        return self.forms[i, column] >> 1

    cdef inline bint is_weak(self, Index i, Index column) noexcept nogil:
        return self.forms[i, column] & 1

    cdef inline double precision_of(self, Index i, Index column, bint weak) noexcept nogil:
        """A course or an action has its size by what it adds in one step, however slowly the level relaxes."""
        if self.is_per_step[column]:
            return self.slab_precision[column] * (logistic(-self.kinetics[i, KEPT]) / self.size[i, column]) ** 2
        return self.fit.weak_precision if weak else self.slab_precision[column]

    cdef bint regulates(self, Index stream) noexcept nogil:
        for i in range(self.components):
            if self.weights[i, stream] != 0:
                return True
        return False

    cdef inline const double* effect(self, Index stream, Index shape) noexcept nogil:
        """[row]. Most shapes are in no use, so each is computed when it is first asked for."""
        effect = &self.effects[stream, shape, 0]
        if not self.is_current[stream, shape]:
            set_effect(&self.shapes[stream, shape, 0], &self.streams[stream, 0], effect, effect + self.rows, self.rows)
            self.is_current[stream, shape] = True
        return effect

    cdef inline const double* slope(self, Index stream, Index shape) noexcept nogil:
        return self.effect(stream, shape) + self.rows

    cdef inline void forget_effects(self, Index stream) noexcept nogil:
        """Once the stream has moved."""
        memset(&self.is_current[stream, 0], False, self.shape_count)

    cdef Vectorised set_drive(self, Index i) noexcept nogil:
        """What is set from outside keeps its value throughout a gap. What is hidden moves from its last."""
        clear(&self.drive_late[0], self.rows)
        for column in range(self.columns):
            if column == self.hidden:
                copy_n(&self.drive_late[0], self.rows - 1, &self.drive_early[0] + 1)
            if self.weights[i, column] != 0:
                first = self.first_row[column]
                effect = self.effect(self.stream_of_column[column], self.shape_of(i, column)) + first
                add_scaled(self.weights[i, column], effect, &self.drive_late[first], self.end_row[column] - first)
                if column >= self.hidden:
                    add_scaled(self.weights[i, column], effect, &self.drive_early[first], self.end_row[column] - first)

    cdef void set_kinds(self, Index node) noexcept nogil:
        """For each kind of row: the share that is kept, the late share of the drive, and the noise."""
        rate = log(1 + exp(-self.kinetics[node, KEPT]))
        stationary = exp(self.kinetics[node, PROCESS_NOISE]) / (1 - exp(-2 * rate))
        promptness = min(max(self.kinetics[node, PROMPTNESS], 0.0), 1.0)
        for kind in range(FIRST_GAP):
            self.by_kind[kind, SHARE_LOST] = self.by_kind[kind, LATE_SHARE] = 1
            self.by_kind[kind, VARIANCE] = exp(self.kinetics[node, SETTLED_NOISE])
        for kind in range(FIRST_GAP, self.by_kind.shape[0] - 1):
            elapsed = rate * self.gaps[kind - FIRST_GAP]
            lost = self.by_kind[kind, SHARE_LOST] = -expm1(-elapsed)
            self.by_kind[kind, SHARE_KEPT] = 1 - lost
            self.by_kind[kind, LATE_SHARE] = (1 / lost - 1 / elapsed) * promptness
            self.by_kind[kind, VARIANCE] = stationary * lost * (2 - lost)

    cdef Vectorised set_transitions(self, Index i) noexcept nogil:
        self.set_kinds(i)
        self.by_kind[START, VARIANCE] = self.start_variance[i]
        self.by_kind[self.by_kind.shape[0] - 1, VARIANCE] = HELD_VARIANCE
        for t in range(self.rows):
            kind = &self.by_kind[self.kinds[i, t], 0]
            self.decay[i, t] = kind[<Index>SHARE_KEPT]
            self.late[i, t] = kind[<Index>LATE_SHARE]
            self.variance[i, t] = kind[<Index>VARIANCE] * self.spread[i, t]
        for t in range(self.rows):
            self.early[i, t] = self.multiplier[i, t] * (1 - self.decay[i, t])
            self.late[i, t] *= self.early[i, t]
            self.early[i, t] -= self.late[i, t]
        self.set_constant(i)

    cdef Vectorised set_constant(self, Index i) noexcept nogil:
        for t in range(self.rows):
            self.constant[t] = (
                (1 - self.decay[i, t]) * self.shift[i, t]
                + self.early[i, t] * self.drive_early[t]
                + self.late[i, t] * self.drive_late[t]
            )

    cdef Vectorised set_residual(self, Index i) noexcept nogil:
        self.residual[i, 0] = self.levels[i, 0] - self.constant[0]
        for t in range(1, self.rows):
            self.residual[i, t] = self.levels[i, t] - self.decay[i, t] * self.levels[i, t - 1] - self.constant[t]

    cdef void set_activity_transitions(self, Index stream) noexcept nogil:
        """An activity is `decay` times the last, plus `gain` times its level, plus noise. Where held, all are 0."""
        node = self.components + stream
        self.set_kinds(node)
        for place in range(self.by_kind.shape[0] - 1):
            self.by_kind[place, SD] = sqrt(self.by_kind[place, VARIANCE])
            self.by_kind[place, PRECISION] = 1 / self.by_kind[place, VARIANCE]
        for t in range(self.rows):
            kind = &self.by_kind[self.kinds[node, t], 0]
            self.activity_decay[t] = kind[<Index>SHARE_KEPT]
            self.activity_gain[t] = kind[<Index>SHARE_LOST]
            self.activity_sd[t] = kind[<Index>SD]
            self.activity_precision[t] = kind[<Index>PRECISION]

    cdef inline const double* followed(self, Index stream) noexcept nogil:
        """[row]: the level towards which a hidden stream relaxes."""
        i = self.component_of_stream[stream]
        return &self.levels[i, 0] if i >= 0 else &self.cause_levels[stream - self.regulators, 0]

    cdef Vectorised set_surprises(self, Index stream) noexcept nogil:
        """[row]: the noise in each of an activity's steps. It means nothing where the activity is held."""
        levels = self.followed(stream)
        activities = &self.streams[stream, 0]
        self.surprises[0] = activities[0] - self.activity_gain[0] * levels[0]
        for t in range(1, self.rows):
            self.surprises[t] = activities[t] - self.activity_decay[t] * activities[t - 1] - self.activity_gain[t] * levels[t]

    cdef inline double step_for(self, Index node, Index k) noexcept nogil:
        """For a random walk in the kinetics. Its size is random too, since no one size suits all data."""
        usual = 0.4 if k == PROMPTNESS and node < self.components else 3 / sqrt(self.rows)
        return self.normal() * min(self.kinetics_sd[node, k], usual) * exp(2 * self.uniform() - 0.5)

    cdef inline double prior_gain(self, Index node, Index k, double step) noexcept nogil:
        gap = self.kinetics[node, k] - self.kinetics_mean[node, k]
        if fabs(self.kinetics[node, k] + step) > WIDEST:
            return -INFINITY
        return -step * (gap + step / 2) / self.kinetics_sd[node, k] ** 2


cdef struct LogSum:  # a sum of logarithms that seldom takes one
    double total
    double product


cdef inline void add_log(LogSum* logs, double value) noexcept nogil:
    logs.product *= value
    if not 1e-100 < logs.product < 1e100:
        logs.total += log(logs.product)
        logs.product = 1


cdef inline double log_sum(LogSum logs) noexcept nogil:
    return logs.total + log(logs.product)
