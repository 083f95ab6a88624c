# One component's regulators, drawn with its weights and its own path integrated out.
#
# The Kalman filter whitens every candidate's effect, which leaves an ordinary spike-and-slab regression. An edge
# that is absent is tried in a shape drawn from the prior. One that is present gets a *twin* of another shape.
#
# Where many edges are open, each draw is offered those that are present and a random share of the others. That
# list is an auxiliary variable: given it, a listed edge's prior odds are divided by the share, so nothing is lost.

cdef enum:  # the moves
    RESHAPES = 1
    FLIPS = 2
    SWAPS = 4
cdef enum:
    MOST_TWINS = 16


cdef class Regulators(Levels):
    cdef double[::1] pull, scale
    cdef const float[:, ::1] offered
    cdef long long[::1] shape, original  # [column of the fit]. A twin's original is the column that it may replace.
    cdef long long[::1] slot_of_stream, stream_of_slot, shape_of_slot, first_cut, end_cut
    cdef Index stream_count, first_twin, slots

    def __init__(self, design, position):
        Levels.__init__(self, design, position)
        self.stream_count = len(position.streams)
        self.offered = position.offered
        blocks = vectors_for(self.stream_count + MOST_TWINS + 1)
        columns = self.columns + MOST_TWINS + 1
        cuts = np.unique(np.append(design.columns.ranges, self.rows + 1))  # the last row is for the determinant
        self.first_cut, self.end_cut = cuts.searchsorted(design.columns.ranges).astype(np.longlong)
        self.fit = Selection(cuts, blocks, columns, design.max_in_degree)
        self.pull, self.scale = np.zeros((2, self.rows))
        self.shape, self.original, self.slot_of_stream = np.zeros((3, columns), np.longlong)
        self.stream_of_slot, self.shape_of_slot = np.zeros((2, blocks * VECTOR), np.longlong)

    cdef inline Index draw_shape(self) noexcept nogil:
        cdef Index shape = 0
        u = self.uniform()
        for below in range(self.shape_count - 1):
            shape += u > self.shape_cdf[below]
        return shape

    cdef inline void place_column(self, Index slot, Index first, Index end) noexcept nogil:
        c = self.fit.columns
        self.fit.slot[c] = slot
        self.fit.first_cut[c] = first
        self.fit.end_cut[c] = end
        self.fit.is_known[c] = False

    cdef void list_column(self, Index i, Index column, bint is_twin) noexcept nogil:
        """Unless it is absent, and either impossible or not offered."""
        c = self.fit.columns
        stream = self.stream_of_column[column]
        cdef double stated = self.stated_chance[i, column]
        cdef bint is_present = self.weights[i, column] != 0, is_edge = self.is_edge[stream]
        self.fit.chance[c] = self.chance[column] if isnan(stated) else stated
        self.fit.weak_chance[c] = self.weak_chance[column] if isnan(stated) else 0
        self.fit.offered[c] = self.offered[i, column] if isnan(stated) and is_edge else 1
        if not is_present and (self.fit.chance[c] + self.fit.weak_chance[c] == 0 or self.uniform() > self.fit.offered[c]):
            return
        self.shape[c] = self.draw_shape() if is_edge and (is_twin or not is_present) else self.shape_of(i, column)
        self.fit.column_of[c] = column
        self.fit.state[c] = ABSENT
        self.fit.usable[c] = not is_twin
        self.fit.is_expected[c] = is_present and not is_twin
        self.fit.slab_precision[c] = self.precision_of(i, column, False)
        self.fit.positive[c] = self.positive[i, column]
        self.fit.counts[c] = is_edge and stated != 1
        if is_twin or self.slot_of_stream[stream] < 0:
            self.slot_of_stream[stream] = self.slots
            self.stream_of_slot[self.slots] = stream
            self.shape_of_slot[self.slots] = self.shape[c]
            self.slots += 1
        self.place_column(self.slot_of_stream[stream], self.first_cut[column], self.end_cut[column] + (column == stream))
        self.fit.columns += 1

    cdef void list_columns(self, Index i) noexcept nogil:
        """Then the twins, from a random place in the list, and the response."""
        self.slots = self.fit.columns = 0
        fill(&self.slot_of_stream[0], &self.slot_of_stream[self.stream_count], -1)
        for column in range(self.columns):
            self.list_column(i, column, False)
        self.first_twin = self.fit.columns
        first = <Index>(self.uniform() * self.first_twin)
        for place in range(first, first + self.first_twin):
            c = place if place < self.first_twin else place - self.first_twin
            column = self.fit.column_of[c]
            if self.fit.is_expected[c] and self.is_edge[self.stream_of_column[column]]:
                if self.fit.columns - self.first_twin < MOST_TWINS:
                    self.original[self.fit.columns] = c
                    self.list_column(i, column, True)
        self.place_column(self.slots, 0, self.fit.cuts.shape[0] - 1)
        self.fit.blocks = vectors_for(self.slots + 1)

    cdef Vectorised whiten_block(self, Index i, Index block, Out out, Out squares) noexcept nogil:
        """Runs the filter on each slot's effect. `carried` is what that has added to the filtered mean."""
        cdef Index lane
        cdef const double* sources[VECTOR]
        cdef double[VECTOR] centre, steepness, height, offset, moves_in_gap, last, carried
        cdef double added, whitened
        for lane in range(VECTOR):
            stream = self.stream_of_slot[block * VECTOR + lane]
            shape = &self.shapes[stream, self.shape_of_slot[block * VECTOR + lane], 0]
            sources[lane] = &self.streams[stream, 0]
            centre[lane] = shape[CENTRE]
            steepness[lane] = shape[STEEPNESS]
            height[lane] = shape[HEIGHT]
            offset[lane] = shape[OFFSET]
            moves_in_gap[lane] = stream < self.hidden
            last[lane] = carried[lane] = squares[lane] = 0
        for t in range(self.rows):
            for lane in range(VECTOR):
                out[t * VECTOR + lane] = sources[lane][t]
        for t in range(self.rows):
            early = self.early[i, t]
            gain = early + self.late[i, t]
            decay = self.decay[i, t]
            shrink = self.shrink[t]
            scale = self.scale[t]
            for lane in range(VECTOR):
                effect = height[lane] * sigmoid((out[t * VECTOR + lane] - centre[lane]) * steepness[lane]) - offset[lane]
                added = gain * effect + early * moves_in_gap[lane] * (last[lane] - effect)
                whitened = out[t * VECTOR + lane] = scale * (added + decay * carried[lane])
                squares[lane] += whitened**2
                carried[lane] = shrink * added + (shrink * decay) * carried[lane]
                last[lane] = effect

    cdef Vectorised whiten(self, Index i) noexcept nogil:
        """The filter must have been run: its gains do not depend on the weights."""
        cdef double mean = 0
        response = self.fit.values_of(self.fit.columns)
        for t in range(self.rows):
            self.scale[t] = sqrt(self.observed_precision[t] * self.shrink[t])
        for block in range(self.fit.blocks):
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
        cdef Index count = 0
        last = self.rows * VECTOR
        cdef double target
        for block in range(self.fit.blocks):
            clear(&self.fit.whitened[block, self.rows, 0], VECTOR)
        if self.origin < 0:
            return
        for t in range(self.rows):
            self.pull[t] = self.late[i, t] / (1 - min(self.late[i, t] * self.returned[t], MOST_LOOP_GAIN))
            count += self.late[i, t] != 0
        target = -sqrt(count)
        for c in range(self.fit.columns if count else 0):
            stream = self.fit.column_of[c]
            if self.set_along(stream):
                for t in range(self.rows):
                    self.along[t] *= self.pull[t]
                gradient = dot(&self.along[0], self.slope(stream, self.shape[c]), self.rows) / sqrt(count)
                self.fit.values_of(c)[last] = gradient
                self.fit.squares[self.fit.slot[c]] += gradient**2
                if c < self.first_twin:
                    target += gradient * self.weights[i, stream]
        self.fit.values_of(self.fit.columns)[last] = target

    cdef void shorten_steps(self, Index i, double tightness) noexcept nogil:
        """Conditions on a noisy copy of each weight, which is valid whatever its noise."""
        for c in range(self.first_twin):
            inverse_sd = tightness * (0.1 if self.uniform() < 0.25 else 1)
            score = inverse_sd * (inverse_sd * self.weights[i, self.fit.column_of[c]] + self.normal())
            self.fit.information[c] += inverse_sd**2
            self.fit.score[c] += score
            for twin in range(self.first_twin, self.fit.columns):
                if self.original[twin] == c:
                    self.fit.information[twin] += inverse_sd**2
                    self.fit.score[twin] += score

    cdef void reshape(self, Index twin) noexcept nogil:
        own = self.original[twin]
        chosen = own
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
        cdef Index _
        cdef bint backwards = self.uniform() < 0.5
        self.set_transitions(i)
        self.run_filter(i)
        self.list_columns(i)
        self.whiten(i)
        if tightness:
            self.shorten_steps(i, tightness)
        self.fit.degree = 0
        for c in range(self.first_twin):
            column = self.fit.column_of[c]
            if self.weights[i, column] != 0:
                self.fit.set_state(c, WEAK if self.is_weak(i, column) else STRONG, self.weights[i, column])
        for place in range(self.fit.columns - self.first_twin if moves & RESHAPES else 0):
            self.reshape(self.fit.columns - 1 - place if backwards else self.first_twin + place)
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
