# Levels act on one another within a gap, so their density has the determinant of I less the Jacobian. As a function
# of one component's parameters, that is 1 less the gain of all the loops through it. A loop of two is followed row
# by row. Longer ones are taken at their mean slopes: over the steady states, and over the other rows. The slopes are
# those of each component's last update, so the term is approximate.

cdef double MOST_LOOP_GAIN = 0.95  # higher gains count as this, and summary.py leaves out the draws that are unstable


cdef class Loops(State):
    cdef readonly double[:, :, ::1] jacobian  # [is steady, activity, activity]
    cdef double[:, :, ::1] responses  # the inverse of I less that, transposed: [is steady, origin, activity]
    cdef double[:, ::1] passed_on  # [activity, row]: its gain on its late drive, over the mean of that
    cdef double[:, ::1] mean_gain  # [is steady, activity]
    cdef double[:, ::1] loop_gain  # [activity, row], per unit of the activity's own gain
    cdef double[:, ::1] row_weights  # [is steady, row], for the means
    cdef double[::1] row_counts, returned, along, change, spread_change, reach
    cdef Index origin  # the activity in hand; -1 if no loop can pass through it

    def __init__(self, design, position):
        State.__init__(self, design, position)
        self.jacobian, self.responses = np.zeros((2, 2, self.regulators, self.regulators))
        self.passed_on, self.loop_gain = np.zeros((2, self.regulators, self.rows))
        self.mean_gain = np.zeros((2, self.regulators))
        self.returned, self.along = np.zeros((2, self.rows))
        self.change, self.spread_change, self.reach = np.zeros((3, self.regulators))
        kinds = design.timeline.kind_of_row
        counted = np.array([kinds >= FIRST_GAP, kinds == STEADY])
        self.row_counts = np.maximum(counted.sum(1), 1.0)
        self.row_weights = counted / np.asarray(self.row_counts)[:, None]

    cdef void forget_loops(self) noexcept nogil:
        self.jacobian[...] = 0
        self.responses[...] = 0
        for stream in range(self.regulators):
            self.responses[0, stream, stream] = self.responses[1, stream, stream] = 1

    cdef Vectorised set_loops(self, Index stream) noexcept nogil:
        """Once the transitions of an activity and of its level are set, by Sherman and Morrison's formula."""
        cdef Index steady
        i = self.component_of_stream[stream]
        row = &self.change[0]
        clear(&self.passed_on[stream, 0], self.rows)
        for steady in range(2):
            for t in range(self.rows):
                self.along[t] = self.row_weights[steady, t] * self.activity_gain[t] * self.late[i, t]
            mean = self.mean_gain[steady, stream] = dot(&self.along[0], NULL, self.rows)
            if mean == 0:
                continue
            add_scaled(self.row_counts[steady] / mean, &self.along[0], &self.passed_on[stream, 0], self.rows)
            for source in range(self.regulators):
                row[source] = self.weights[i, source]
                if row[source] != 0:
                    row[source] *= dot(&self.along[0], self.slope(source, self.shape_of(i, source)), self.rows)
            gain = dot(row, &self.responses[steady, stream, 0], self.regulators) / self.responses[steady, stream, stream]
            scale = MOST_LOOP_GAIN / gain if gain > MOST_LOOP_GAIN else 1
            for source in range(self.regulators):
                row[source] = scale * row[source] - self.jacobian[steady, stream, source]
                self.jacobian[steady, stream, source] += row[source]
            copy_n(&self.responses[steady, stream, 0], self.regulators, &self.spread_change[0])
            total = 1 - dot(row, &self.spread_change[0], self.regulators)
            clear(&self.reach[0], self.regulators)
            for source in range(self.regulators):
                for origin in range(self.regulators if row[source] != 0 else 0):
                    self.reach[origin] += row[source] * self.responses[steady, origin, source]
            for origin in range(self.regulators):
                if self.reach[origin] != 0:
                    gain = self.reach[origin] / total
                    add_scaled(gain, &self.spread_change[0], &self.responses[steady, origin, 0], self.regulators)

    cdef bint set_along(self, Index stream) noexcept nogil:
        """[row]: how an activity responds to the level in hand within one gap. Returns whether it does at all."""
        if self.origin < 0 or stream >= self.regulators:
            return False
        cdef Index steady
        i = self.component_of_stream[stream]
        direct = self.weights[i, self.origin]
        cdef double indirect[2]
        for steady in range(2):
            indirect[steady] = self.responses[steady, self.origin, stream] / self.responses[steady, self.origin, self.origin]
            indirect[steady] -= self.jacobian[steady, stream, self.origin]
        if direct == 0 and fabs(indirect[0]) + fabs(indirect[1]) < 1e-3:
            return False
        self.pass_along(stream, indirect, direct, self.slope(self.origin, self.shape_of(i, self.origin)), &self.along[0])
        return True

    cdef Vectorised pass_along(
        self, Index stream, const double* indirect, double direct, const double* slopes, Out out
    ) noexcept nogil:
        in_gap = direct * self.mean_gain[0, stream]
        at_rest = direct * self.mean_gain[1, stream]
        for t in range(self.rows):
            out[t] = indirect[1] + at_rest * slopes[t] if self.row_weights[1, t] != 0 else indirect[0] + in_gap * slopes[t]
            out[t] *= self.activity_gain[t] * self.passed_on[stream, t]

    cdef Vectorised set_returned(self, Index i) noexcept nogil:
        """[row]: how much of a change in the level comes back in its late drive."""
        clear(&self.returned[0], self.rows)
        for stream in range(self.regulators):
            if self.weights[i, stream] != 0 and self.set_along(stream):
                slopes = self.slope(stream, self.shape_of(i, stream))
                add_product(self.weights[i, stream], slopes, &self.along[0], &self.returned[0], self.rows)

    cdef double log_determinant(self, const double* gains, const double* others) noexcept nogil:
        """Of loops whose gain in each row is the product of the two."""
        logs = LogSum(0, 1)
        for t in range(self.rows):
            add_log(&logs, 1 - min(gains[t] * others[t], MOST_LOOP_GAIN))
        return log_sum(logs)


cdef Vectorised add_log_complement(double sign, const double* gains, Out out, Index rows) noexcept nogil:
    """Adds log(1 - gain), as the series of an inverse hyperbolic tangent: within 1% for gains of -2 to 0.7, and 11% above."""
    for t in range(rows):
        gain = gains[t] if gains[t] < MOST_LOOP_GAIN else MOST_LOOP_GAIN
        z = gain / (gain - 2)
        out[t] += sign * 2 * z * (1 + z * z * (1.0 / 3 + z * z * (0.2 + z * z / 7)))
