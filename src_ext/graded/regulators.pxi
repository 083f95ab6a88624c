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
    cdef Selection fit
    cdef double[:, ::1] by_slot
    cdef double[::1] pull
    cdef long long[::1] shape, stream_of_slot, slot_of_stream
    cdef Index stream_count, twins, slots

    def __init__(self, design, position):
        Levels.__init__(self, design, position)
        self.stream_count = len(position.streams)
        slots = whole_vectors(self.stream_count + MOST_TWINS + 1)
        columns = self.columns + MOST_TWINS
        # The last row is for the determinant.
        self.fit = Selection(self.rows + 1, slots, columns, design.max_in_degree)
        self.fit.streams = self.stream_count
        self.by_slot = aligned(SLOT_FIELDS * slots).reshape(SLOT_FIELDS, slots)
        self.pull = np.zeros(self.rows)
        self.shape, self.stream_of_slot, self.slot_of_stream = np.zeros((3, columns + slots), np.longlong)

    cdef inline Index draw_shape(self) noexcept nogil:
        cdef Index shape = 0
        cdef double u = self.uniform()
        while shape + 1 < self.shape_count and u > self.shape_cdf[shape]:
            shape += 1
        return shape

    cdef void list_column(self, Index i, Index c, Index column, Index slot, Index shape) noexcept nogil:
        cdef Index k, stream = self.stream_of_column[column]
        cdef double stated = self.stated_chance[i, column]
        self.shape[c] = shape
        self.fit.column_of[c] = column
        self.fit.state[c] = ABSENT
        self.fit.usable[c] = c == column
        self.fit.chance[c] = self.chance[column] if isnan(stated) else stated
        self.fit.weak_chance[c] = self.weak_chance[column] if isnan(stated) else 0
        self.fit.slab_precision[c] = self.precision_of(i, column, False)
        self.fit.positive[c] = self.positive[i, column]
        self.fit.counts[c] = column == stream and self.is_edge[stream] and stated != 1
        self.stream_of_slot[slot] = stream
        self.fit.slot[c] = slot
        self.fit.first_row[c] = self.first_row[column]
        self.fit.end_row[c] = self.end_row[column] + (column < self.stream_count)
        self.by_slot[MOVES_IN_GAP, slot] = stream < self.hidden
        for k in range(SHAPE_SIZE):
            self.by_slot[k, slot] = self.shapes[stream, shape, k]

    cdef void list_columns(self, Index i) noexcept nogil:
        """A stream that cannot act on this component gets a spare slot, which is not whitened."""
        cdef Index stream, column, shape, place, first = <Index>(self.uniform() * self.stream_count)
        self.slots = 0
        for stream in range(self.stream_count):
            self.slot_of_stream[stream] = self.by_slot.shape[1] - 1
            if self.stated_chance[i, stream] != 0 or not self.is_edge[stream] or stream == self.activity_of(i):
                self.slot_of_stream[stream] = self.slots
                self.slots += 1
        for column in range(self.columns):
            stream = self.stream_of_column[column]
            shape = self.shape_of(i, column)
            if self.weights[i, column] == 0:
                shape = self.draw_shape() if self.is_edge[stream] else 0
            self.list_column(i, column, column, self.slot_of_stream[stream], shape)
        self.twins = 0
        for place in range(first, first + self.stream_count):
            column = place % self.stream_count
            if self.is_edge[column] and self.weights[i, column] != 0 and self.twins < MOST_TWINS:
                self.list_column(i, self.columns + self.twins, column, self.slots + self.twins, self.draw_shape())
                self.twins += 1
        self.fit.columns = self.columns + self.twins
        self.fit.width = whole_vectors(self.slots + self.twins + 1)
        self.fit.expected = &self.weights[i, 0]

    cdef void whiten(self, Index i) noexcept nogil:
        """The filter must have been run: its gains do not depend on the weights."""
        cdef Index t, slot, count = self.fit.width
        cdef Index in_order = self.slots if self.slots == self.stream_count else 0
        cdef double mean = 0, scale, error
        cdef double* row
        clear(&self.by_slot[CARRIED, 0], count)
        clear(&self.fit.squares[0], count)
        for t in range(self.rows):
            copy_n(&self.streams_by_row[t, 0], in_order, &self.by_slot[SOURCE, 0])
            for slot in range(in_order, self.slots + self.twins):
                self.by_slot[SOURCE, slot] = self.streams_by_row[t, self.stream_of_slot[slot]]
            scale = sqrt(self.observed_precision[t] * self.shrink[t])
            row = &self.fit.whitened[t * self.fit.width]
            whiten_row(
                &self.by_slot[0, 0], self.by_slot.shape[1], &self.by_slot[LAST_EFFECT, 0], &self.by_slot[CARRIED, 0],
                &self.fit.squares[0], row, count,
                self.decay[i, t], self.early[i, t], self.late[i, t], scale, self.shrink[t],
            )
            mean = self.decay[i, t] * mean + (1 - self.decay[i, t]) * self.shift[i, t]
            error = self.observed[t] - mean
            row[count - 1] = scale * error
            mean += (1 - self.shrink[t]) * error
        self.expand_determinant(i)
        self.fit.begin()

    cdef void expand_determinant(self, Index i) noexcept nogil:
        """To second order about the present weights, its logarithm is one more row of the regression.

        No Metropolis step corrects this, so within a loop the draw is approximate.
        """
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
            stream = self.fit.column_of[c]
            slot = self.fit.slot[c]
            if slot < response and self.set_along(stream):
                for t in range(self.rows):
                    self.along[t] *= self.pull[t]
                total = dot(&self.along[0], self.slope(stream, self.shape[c]), self.rows)
                row[slot] = total / sqrt(count)
                self.fit.squares[slot] += row[slot] ** 2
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
                if self.fit.column_of[twin] == c:
                    self.fit.information[twin] += inverse_sd**2
                    self.fit.score[twin] += score

    cdef void reshape(self, Index twin) noexcept nogil:
        cdef Index own = self.fit.column_of[twin], chosen = own
        cdef int state = self.fit.state[own]
        if self.shape[twin] == self.shape[own]:
            return
        self.fit.set_state(own, ABSENT, 0)
        if self.accepts(self.fit.log_bayes_factor(twin, state == WEAK) - self.fit.log_bayes_factor(own, state == WEAK)):
            chosen = twin
            self.fit.usable[own] = False
            self.fit.usable[twin] = True
        self.fit.set_state(chosen, state, self.fit.signed_weight(chosen))

    cdef void draw_regulators(self, Index i, int moves, double tightness) noexcept nogil:
        """Outside loops, one kind of move in a random direction is reversible. It can then serve as a proposal."""
        cdef Index c, place, _
        cdef bint backwards = self.uniform() < 0.5
        self.set_transitions(i)
        self.run_filter(i)
        self.list_columns(i)
        self.whiten(i)
        if tightness:
            self.shorten_steps(i, tightness)
        self.fit.degree = 0
        for c in range(self.columns):
            if self.weights[i, c] != 0:
                self.fit.set_state(c, WEAK if self.is_weak(i, c) else STRONG, self.weights[i, c])
        for place in range(self.twins if moves & RESHAPES else 0):
            self.reshape(self.fit.columns - 1 - place if backwards else self.columns + place)
        for _ in range(MOST_SWAPS if moves & SWAPS else 0):
            self.fit.swap()
        for place in range(self.fit.columns if moves & FLIPS else 0):
            c = self.fit.columns - 1 - place if backwards else place
            if self.fit.usable[c]:
                self.fit.flip(c)
        self.fit.draw_weights()
        for c in range(self.fit.columns):
            if self.fit.usable[c]:
                self.weights[i, self.fit.column_of[c]] = self.fit.weight[c]
                self.forms[i, self.fit.column_of[c]] = 2 * self.shape[c] + (self.fit.state[c] == WEAK)
        self.set_drive(i)
        self.set_returned(i)
        self.set_transitions(i)
