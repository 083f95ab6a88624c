# One component's regulators, drawn with its weights and its own path integrated out.
#
# The Kalman filter whitens every candidate's effect, which leaves an ordinary spike-and-slab regression. An edge
# that is absent is tried in a shape drawn from the prior. One that is present gets a *twin* of another shape.

cdef enum:  # the moves
    RESHAPES = 1
    FLIPS = 2
    SWAPS = 4
cdef enum:
    MOST_TWINS = 16
    MOST_SWAPS = 2
cdef enum:  # a column's state
    ABSENT, STRONG, WEAK
cdef enum:  # a weight's moments
    PRESENT, POSITIVE, MEAN, SQUARE, MOMENTS
cdef enum:  # the rows of `by_slot`, after the shape
    MOVES_IN_GAP = SHAPE_SIZE
    SOURCE, LAST_EFFECT, CARRIED, SLOT_FIELDS


cdef Vectorised whiten_row(
    const double* slots, Index stride, Out last, Out carried, Out squares, Out out, Index count,
    double decay, double early, double late, double scale, double shrink,
) noexcept nogil:
    """One step of the filter on each slot's effect. `carried` is what it has added to the filtered mean."""
    cdef Index c
    cdef double effect, predicted
    for c in range(count):
        effect = sigmoid((slots[SOURCE * stride + c] - slots[CENTRE * stride + c]) * slots[STEEPNESS * stride + c])
        effect = slots[HEIGHT * stride + c] * effect - slots[OFFSET * stride + c]
        predicted = decay * carried[c] + (early + late) * effect
        predicted += early * slots[MOVES_IN_GAP * stride + c] * (last[c] - effect)
        last[c] = effect
        carried[c] = shrink * predicted
        out[c] = scale * predicted
        squares[c] += out[c] * out[c]


cdef class Regulators(Levels):
    cdef Regression fit
    cdef double[:, ::1] by_slot
    cdef double[::1] odds, pull
    cdef long long[::1] column_of, shape, stream_of_slot
    cdef unsigned char[::1] state, usable
    cdef Index stream_count, twins, degree
    cdef float[:, :, ::1] moments
    cdef double recorded_share  # of this visit in `moments`

    def __init__(self, design, position):
        Levels.__init__(self, design, position)
        self.stream_count = len(position.streams)
        slots = self.stream_count + MOST_TWINS
        columns = self.columns + MOST_TWINS
        self.fit = Regression(self.rows + 1, slots, columns)  # the last row is for the determinant
        self.by_slot = np.zeros((SLOT_FIELDS, slots))
        self.odds = np.zeros(columns)
        self.pull = np.zeros(self.rows)
        self.column_of, self.shape, self.stream_of_slot = np.zeros((3, columns), np.longlong)
        self.state, self.usable = np.zeros((2, columns), np.uint8)

    cdef inline double chance_of(self, Index i, Index column) noexcept nogil:
        """Of a strong weight."""
        return self.chance[column] if isnan(self.stated_chance[i, column]) else self.stated_chance[i, column]

    cdef inline Index draw_shape(self) noexcept nogil:
        cdef Index shape = 0
        cdef double u = self.uniform()
        while shape + 1 < self.shape_count and u > self.shape_cdf[shape]:
            shape += 1
        return shape

    cdef void list_column(self, Index c, Index column, Index slot, Index shape) noexcept nogil:
        cdef Index k, stream = self.stream_of_column[column]
        self.column_of[c] = column
        self.shape[c] = shape
        self.state[c] = ABSENT
        self.usable[c] = c == column
        self.stream_of_slot[slot] = stream
        self.fit.slot[c] = slot
        self.fit.first_row[c] = self.first_row[column]
        self.fit.end_row[c] = self.end_row[column] + (column < self.stream_count)
        self.by_slot[MOVES_IN_GAP, slot] = stream < self.hidden
        for k in range(SHAPE_SIZE):
            self.by_slot[k, slot] = self.shapes[stream, shape, k]

    cdef void list_columns(self, Index i) noexcept nogil:
        cdef Index column, shape, place, first = <Index>(self.uniform() * self.stream_count)
        for column in range(self.columns):
            shape = self.shape_of(i, column)
            if self.weights[i, column] == 0:
                shape = self.draw_shape() if self.is_edge[self.stream_of_column[column]] else 0
            self.list_column(column, column, self.stream_of_column[column], shape)
        self.twins = 0
        for place in range(first, first + self.stream_count):
            column = place % self.stream_count
            if self.is_edge[column] and self.weights[i, column] != 0 and self.twins < MOST_TWINS:
                self.list_column(self.columns + self.twins, column, self.stream_count + self.twins, self.draw_shape())
                self.twins += 1
        self.fit.columns = self.columns + self.twins
        self.fit.width = self.stream_count + self.twins + 1

    cdef void whiten(self, Index i) noexcept nogil:
        """The filter must have been run: its gains do not depend on the weights."""
        cdef Index t, slot, count = self.fit.width - 1
        cdef double mean = 0, scale, error
        cdef double* row
        clear(&self.by_slot[CARRIED, 0], count)
        clear(&self.fit.by_slot[0], count)
        for t in range(self.rows):
            copy_n(&self.streams_by_row[t, 0], self.stream_count, &self.by_slot[SOURCE, 0])
            for slot in range(self.stream_count, count):
                self.by_slot[SOURCE, slot] = self.streams_by_row[t, self.stream_of_slot[slot]]
            scale = sqrt(self.observed_precision[t] * self.shrink[t])
            row = &self.fit.whitened[t * self.fit.width]
            whiten_row(
                &self.by_slot[0, 0], self.by_slot.shape[1], &self.by_slot[LAST_EFFECT, 0], &self.by_slot[CARRIED, 0],
                &self.fit.by_slot[0], row, count,
                self.decay[i, t], self.early[i, t], self.late[i, t], scale, self.shrink[t],
            )
            mean = self.decay[i, t] * mean + (1 - self.decay[i, t]) * self.shift[i, t]
            error = self.observed[t] - mean
            row[count] = scale * error
            mean += (1 - self.shrink[t]) * error
        self.expand_determinant(i)
        self.fit.begin()

    cdef void expand_determinant(self, Index i) noexcept nogil:
        """To second order about the present weights, its logarithm is one more row of the regression."""
        cdef Index c, t, stream, slot, count = 0, response = self.fit.width - 1
        cdef double* row = &self.fit.whitened[self.rows * self.fit.width]
        cdef double total
        clear(row, self.fit.width)
        if self.origin < 0:
            return
        for t in range(self.rows):
            self.pull[t] = self.late[i, t] / (1 - min(self.late[i, t] * self.returned[t], MOST_LOOP_GAIN))
            count += self.late[i, t] != 0
        row[response] = -sqrt(count)
        for c in range(self.fit.columns if count else 0):
            stream = self.column_of[c]
            if self.set_along(stream):
                for t in range(self.rows):
                    self.along[t] *= self.pull[t]
                total = dot(&self.along[0], &self.slopes[stream, self.shape[c], 0], self.rows)
                slot = self.fit.slot[c]
                row[slot] = total / sqrt(count)
                self.fit.by_slot[slot] += row[slot] ** 2
                if c == stream:
                    row[response] += row[slot] * self.weights[i, stream]

    cdef void shorten_steps(self, Index i, double tightness) noexcept nogil:
        """Conditions on a noisy copy of each weight, which is valid whatever its noise."""
        cdef Index c, twin = self.columns
        cdef double inverse_sd, score
        for c in range(self.columns):
            inverse_sd = tightness * (0.1 if self.uniform() < 0.25 else 1)
            score = inverse_sd * (inverse_sd * self.weights[i, c] + self.normal())
            self.fit.information[c] += inverse_sd**2
            self.fit.score[c] += score
            for twin in range(self.columns, self.fit.columns):
                if self.column_of[twin] == c:
                    self.fit.information[twin] += inverse_sd**2
                    self.fit.score[twin] += score

    cdef inline bint is_signed(self, Index i, Index c) noexcept nogil:
        """A weight whose prior favours one sign cannot be integrated out."""
        return self.positive[i, self.column_of[c]] != 0.5

    cdef void set_state(self, Index i, Index c, int state, double weight) noexcept nogil:
        if self.is_signed(i, c):
            self.fit.set_weight(c, weight if state != ABSENT else 0)
        elif state != self.state[c]:
            if self.state[c] != ABSENT:
                self.fit.drop(c)
            if state != ABSENT:
                self.fit.add(c, self.precision_of(i, self.column_of[c], state == WEAK))
        self.degree += self.counts(i, c) * ((state == STRONG) - (self.state[c] == STRONG))
        self.state[c] = state

    cdef inline bint counts(self, Index i, Index c) noexcept nogil:
        """Towards `max_in_degree`."""
        cdef Index column = self.column_of[c]
        return column < self.stream_count and self.is_edge[column] and self.stated_chance[i, column] != 1

    cdef inline double log_bayes_factor(self, Index i, Index c, bint weak) noexcept nogil:
        cdef double information, score, prior = self.precision_of(i, self.column_of[c], weak)
        information, score = self.fit.evidence(c)
        cdef double z = score / sqrt(information + prior)
        return 0.5 * (z * z + log(prior / (information + prior))) + log_sign_factor(self.positive[i, self.column_of[c]], z)

    cdef double signed_weight(self, Index i, Index c) noexcept nogil:
        """A draw, were it present."""
        if not self.is_signed(i, c):
            return 0
        cdef double information, score
        information, score = self.fit.evidence(c)
        cdef double sd = 1 / sqrt(information + self.precision_of(i, self.column_of[c], False))
        cdef double sign = 1 if self.uniform() < positive_share(self.positive[i, self.column_of[c]], score * sd) else -1
        return sign * sd * self.positive_normal(sign * score * sd)

    cdef void reshape(self, Index i, Index twin) noexcept nogil:
        cdef Index own = self.column_of[twin], chosen = own
        cdef int state = self.state[own]
        if self.shape[twin] == self.shape[own]:
            return
        self.set_state(i, own, ABSENT, 0)
        if self.accepts(self.log_bayes_factor(i, twin, state == WEAK) - self.log_bayes_factor(i, own, state == WEAK)):
            chosen = twin
            self.usable[own] = False
            self.usable[twin] = True
        self.set_state(i, chosen, state, self.signed_weight(i, chosen))

    cdef void flip(self, Index i, Index c) noexcept nogil:
        """A Gibbs draw among absent, strong and weak."""
        cdef Index column = self.column_of[c]
        cdef double chance = self.chance_of(i, column), information, score
        cdef double weak_chance = self.weak_chance[column] if isnan(self.stated_chance[i, column]) else 0
        if self.state[c] != STRONG and self.counts(i, c) and self.degree >= self.max_in_degree:
            chance = 0
        if self.state[c] == ABSENT and (chance + weak_chance == 0 or self.fit.size == MOST_MEMBERS):
            return
        information, score = self.fit.evidence(c)
        cdef double prior = self.precision_of(i, column, False), variance = 1 / (information + prior)
        cdef double z = score * sqrt(variance), weak = 0, weak_variance
        cdef double exponent = 0.5 * z * z + log_sign_factor(self.positive[i, column], z)
        # All three are divided by e to that power.
        cdef double absent = (1 - chance) * (1 - weak_chance) * exp(-max(exponent, -600.0))
        cdef double strong = chance * sqrt(prior * variance)
        if weak_chance > 0:
            weak_variance = 1 / (information + self.weak_precision)
            weak = (1 - chance) * weak_chance * sqrt(self.weak_precision * weak_variance)
            weak *= exp(min(0.5 * score * score * weak_variance - exponent, 600.0))
        cdef double total = absent + strong + weak + 1e-300, u = self.uniform() * total
        cdef int state = STRONG if u < strong else WEAK if u < strong + weak else ABSENT
        cdef double weight = self.signed_weight(i, c)
        if self.is_signed(i, c):
            self.record(i, column, strong / total, weight, 0)
        else:
            self.record(i, column, strong / total, score * variance, variance)
        self.set_state(i, c, state, weight)

    cdef inline void record(self, Index i, Index column, double chance, double mean, double variance) noexcept nogil:
        chance *= self.recorded_share
        self.moments[i, column, PRESENT] += chance
        self.moments[i, column, POSITIVE] += chance * (0.5 + 0.5 * sigmoid(0.8 * mean / sqrt(variance + 1e-300)))
        self.moments[i, column, MEAN] += chance * mean
        self.moments[i, column, SQUARE] += chance * (mean * mean + variance)

    cdef inline bint may_swap(self, Index i, Index c) noexcept nogil:
        cdef Index column = self.column_of[c]
        return self.usable[c] and self.counts(i, c) and not self.is_signed(i, c) and 0 < self.chance_of(i, column) < 1

    cdef void swap(self, Index i) noexcept nogil:
        """Takes one strong edge away, and draws any in its place."""
        cdef Index c, column, count = 0, chosen = -1
        cdef double largest = -INFINITY, total = 0, chance
        for c in range(self.fit.columns):
            if self.state[c] == STRONG and self.may_swap(i, c):
                count += 1
                if self.uniform() * count < 1:
                    chosen = c
        if chosen < 0:
            return
        self.set_state(i, chosen, ABSENT, 0)
        for c in range(self.fit.columns):
            self.odds[c] = -INFINITY
            if self.state[c] == ABSENT and self.may_swap(i, c):
                self.odds[c] = self.log_bayes_factor(i, c, False)
                largest = max(largest, self.odds[c])
        for c in range(self.fit.columns):
            if self.odds[c] > largest - 30:
                column = self.column_of[c]
                chance = self.chance_of(i, column)
                chance /= (1 - chance) * (1 - self.weak_chance[column] if isnan(self.stated_chance[i, column]) else 1)
                chance *= exp(self.odds[c] - largest)
                total += chance
                if self.uniform() * total < chance:
                    chosen = c
        self.set_state(i, chosen, STRONG, 0)

    cdef void draw_regulators(self, Index i, int moves, double tightness) noexcept nogil:
        """One kind of move, in a random direction, is reversible. It can then serve as a proposal."""
        cdef Index c, place, _
        cdef bint backwards = self.uniform() < 0.5
        self.set_transitions(i)
        self.run_filter(i)
        self.list_columns(i)
        self.whiten(i)
        if tightness:
            self.shorten_steps(i, tightness)
        self.degree = 0
        for c in range(self.columns):
            if self.weights[i, c] != 0:
                self.set_state(i, c, WEAK if self.is_weak(i, c) else STRONG, self.weights[i, c])
        for place in range(self.twins if moves & RESHAPES else 0):
            self.reshape(i, self.fit.columns - 1 - place if backwards else self.columns + place)
        for _ in range(MOST_SWAPS if moves & SWAPS else 0):
            self.swap(i)
        for place in range(self.fit.columns if moves & FLIPS else 0):
            c = self.fit.columns - 1 - place if backwards else place
            if self.usable[c]:
                self.flip(i, c)
        self.fit.draw_weights(self)
        for c in range(self.fit.columns):
            if self.usable[c]:
                self.weights[i, self.column_of[c]] = self.fit.weight[c]
                self.forms[i, self.column_of[c]] = 2 * self.shape[c] + (self.state[c] == WEAK)
        self.set_drive(i)
        self.set_returned(i)
        self.set_transitions(i)


cdef inline double positive_share(double prior, double z) noexcept nogil:
    """The chance of a positive weight, from its prior chance and the weight's standard score."""
    if prior == 0 or prior == 1:
        return prior
    cdef double above = prior * erfc(-z / sqrt(2.0))
    return above / (above + (1 - prior) * erfc(z / sqrt(2.0)))


cdef inline double log_sign_factor(double prior, double z) noexcept nogil:
    """What a prior chance of being positive does to the log evidence for a weight."""
    if prior == 0.5:
        return 0
    cdef double factor = prior * erfc(-z / sqrt(2.0)) + (1 - prior) * erfc(z / sqrt(2.0))
    return log(factor) if factor > 1e-200 else -0.5 * z * z - log(fabs(z) * sqrt(M_PI / 2))
