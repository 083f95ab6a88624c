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
cdef enum:  # the fields of `by_slot`, after the shape
    MOVES_IN_GAP = SHAPE_SIZE
    SLOT_FIELDS


cdef class Regulators(Levels):
    cdef Selection fit
    cdef double[:, :, ::1] by_slot, sources  # [block of slots, field or row, lane]
    cdef double[::1] pull, scale
    cdef long long[::1] shape, slot_of_stream, version_in_slot
    cdef Index stream_count, twins, slots

    def __init__(self, design, position):
        Levels.__init__(self, design, position)
        self.stream_count = len(position.streams)
        slots = VECTOR * vectors_for(self.stream_count + MOST_TWINS + 1)
        columns = self.columns + MOST_TWINS
        # The last row is for the determinant.
        self.fit = Selection(self.rows + 1, slots, columns, design.max_in_degree)
        self.fit.streams = self.stream_count
        self.by_slot = aligned(slots // VECTOR, SLOT_FIELDS, VECTOR)
        self.sources = aligned(slots // VECTOR, self.rows, VECTOR)
        self.pull, self.scale = np.zeros((2, self.rows))
        self.shape, self.slot_of_stream, self.version_in_slot = np.zeros((3, columns + slots), np.longlong)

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
        self.fit.slot[c] = slot
        self.fit.first_row[c] = self.first_row[column]
        self.fit.end_row[c] = self.end_row[column] + (column < self.stream_count)
        if slot < self.fit.squares.shape[0] - 1:
            self.fill_slot(slot, stream, shape)

    cdef inline void fill_slot(self, Index slot, Index stream, Index shape) noexcept nogil:
        """With what `whiten_block` reads. The last component has often left the right stream there."""
        cdef Index k, t
        cdef double* fields = slot_in(&self.by_slot[0, 0, 0], SLOT_FIELDS, slot)
        cdef double* values = slot_in(&self.sources[0, 0, 0], self.rows, slot)
        fields[MOVES_IN_GAP * VECTOR] = stream < self.hidden
        for k in range(SHAPE_SIZE):
            fields[k * VECTOR] = self.shapes[stream, shape, k]
        if self.version_in_slot[slot] != self.versions[stream]:
            self.version_in_slot[slot] = self.versions[stream]
            for t in range(self.rows):
                values[t * VECTOR] = self.streams[stream, t]

    cdef void list_columns(self, Index i) noexcept nogil:
        """A stream that cannot act on this component gets a spare slot, which is not whitened."""
        cdef Index stream, column, shape, place, first = <Index>(self.uniform() * self.stream_count)
        self.slots = 0
        for stream in range(self.stream_count):
            self.slot_of_stream[stream] = self.fit.squares.shape[0] - 1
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
        self.fit.width = VECTOR * vectors_for(self.slots + self.twins + 1)
        self.fit.expected = &self.weights[i, 0]

    cdef Vectorised whiten_block(self, Index i, Index block, Out out, Out squares) noexcept nogil:
        """Runs the filter on each slot's effect. `carried` is what that has added to the filtered mean."""
        cdef Index t, lane
        cdef const double* fields = &self.by_slot[block, 0, 0]
        cdef double[VECTOR] last, carried
        cdef double effect, predicted
        for lane in range(VECTOR):
            last[lane] = carried[lane] = squares[lane] = 0
        for t in range(self.rows):
            for lane in range(VECTOR):
                effect = self.sources[block, t, lane] - fields[CENTRE * VECTOR + lane]
                effect = sigmoid(effect * fields[STEEPNESS * VECTOR + lane])
                effect = fields[HEIGHT * VECTOR + lane] * effect - fields[OFFSET * VECTOR + lane]
                predicted = (self.early[i, t] + self.late[i, t]) * effect
                predicted += self.early[i, t] * fields[MOVES_IN_GAP * VECTOR + lane] * (last[lane] - effect)
                predicted += self.decay[i, t] * carried[lane]
                last[lane] = effect
                carried[lane] = self.shrink[t] * predicted
                out[t * VECTOR + lane] = self.scale[t] * predicted
                squares[lane] += out[t * VECTOR + lane] ** 2

    cdef Vectorised whiten(self, Index i) noexcept nogil:
        """The filter must have been run: its gains do not depend on the weights."""
        cdef Index t, block
        cdef double mean = 0, error
        cdef double* response = self.fit.values_of(self.fit.width - 1)
        for t in range(self.rows):
            self.scale[t] = sqrt(self.observed_precision[t] * self.shrink[t])
        for block in range(self.fit.width // VECTOR):
            self.whiten_block(i, block, &self.fit.whitened[block, 0, 0], &self.fit.squares[block * VECTOR])
        for t in range(self.rows):
            error = self.observed[t] - (1 - self.decay[i, t]) * self.shift[i, t] - self.decay[i, t] * mean
            response[t * VECTOR] = self.scale[t] * error
            mean = self.observed[t] - self.shrink[t] * error
        self.expand_determinant(i)
        self.fit.begin()

    cdef Vectorised expand_determinant(self, Index i) noexcept nogil:
        """To second order about the present weights, its logarithm is one more row of the regression.

        No Metropolis step corrects this, so within a loop the draw is approximate.
        """
        cdef Index c, t, block, stream, slot, count = 0, response = self.fit.width - 1, last = self.rows * VECTOR
        cdef double gradient, target
        for block in range(self.fit.width // VECTOR):
            clear(&self.fit.whitened[block, self.rows, 0], VECTOR)
        if self.origin < 0:
            return
        for t in range(self.rows):
            self.pull[t] = self.late[i, t] / (1 - min(self.late[i, t] * self.returned[t], MOST_LOOP_GAIN))
            count += self.late[i, t] != 0
        target = -sqrt(count)
        for c in range(self.fit.columns if count else 0):
            stream = self.fit.column_of[c]
            slot = self.fit.slot[c]
            if slot < response and self.set_along(stream):
                for t in range(self.rows):
                    self.along[t] *= self.pull[t]
                gradient = dot(&self.along[0], self.slope(stream, self.shape[c]), self.rows) / sqrt(count)
                self.fit.values_of(slot)[last] = gradient
                self.fit.squares[slot] += gradient**2
                if c == stream:
                    target += gradient * self.weights[i, stream]
        self.fit.values_of(response)[last] = target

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
        self.set_constant(i)
