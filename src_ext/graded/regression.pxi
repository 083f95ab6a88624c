# Bayesian regression on a changing set of columns, by the sweep operator (Goodnight 1979).

cdef enum:
    MOST_MEMBERS = 200
    VECTOR = 8  # numbers in the widest one
    TOGETHER = 4  # slots whose products are summed in one pass over the rows


cdef inline Index vectors_for(Index count) noexcept nogil:
    return (count + VECTOR - 1) // VECTOR


def aligned(*shape):
    """Zeros that start where a vector does."""
    count = np.prod(shape)
    zeros = np.zeros(count + VECTOR)
    return zeros[-zeros.ctypes.data // 8 % VECTOR :][:count].reshape(shape)


cdef inline double* slot_in(double* blocks, Index length, Index slot) noexcept nogil:
    """Of an array [block, length, lane]. A slot's values are `VECTOR` apart."""
    return blocks + slot // VECTOR * length * VECTOR + slot % VECTOR


cdef class Regression(Random):
    """The weights of the *members* are integrated out. Any other column has the weight in `weight`.

    A column is a slot of `whitened`, over a range of rows. For a member, `score` is the posterior mean of its
    weight and `information` is minus the variance. For another column they are its product with what the
    members leave unexplained, and with itself.
    """

    cdef double[:, :, ::1] whitened  # [block of slots, row, lane]; the last slot within `width` is the response
    cdef double[:, ::1] swept  # [member, column]
    cdef double[::1] score, information, precision, weight, row
    cdef double[::1] squares, known_products  # each slot's product with itself, and with each of `known`
    cdef Index known[TOGETHER]
    cdef const double* expected  # [stream]: not 0 if its column is about to be added
    cdef Index streams
    cdef long long[::1] slot, first_row, end_row, members, place
    cdef Index rows, width, columns, size

    def __init__(self, rows, slots, columns):
        self.rows = rows
        self.whitened = aligned(slots // VECTOR, rows, VECTOR)
        self.squares = aligned(slots)
        self.known_products = aligned(TOGETHER * slots)
        self.swept = np.zeros((min(columns, MOST_MEMBERS), columns))
        self.score, self.information, self.precision, self.weight, self.row = np.zeros((5, columns))
        self.slot, self.first_row, self.end_row, self.members, self.place = np.zeros((5, columns), np.longlong)

    cdef inline double* values_of(self, Index slot) noexcept nogil:
        return slot_in(&self.whitened[0, 0, 0], self.rows, slot)

    cdef inline double product(self, Index slot, Index other, Index first, Index end) noexcept nogil:
        cdef Index t
        cdef const double* values = self.values_of(slot)
        cdef const double* others = self.values_of(other)
        cdef double total = 0
        for t in range(first, end):
            total += values[t * VECTOR] * others[t * VECTOR]
        return total

    cdef Vectorised find_known_products(self, Index first, Index end) noexcept nogil:
        """The sums stay in registers while the rows pass."""
        cdef Index block, t, k, lane
        cdef const double* known[TOGETHER]
        cdef double sums[TOGETHER][VECTOR]
        for k in range(TOGETHER):
            known[k] = self.values_of(self.known[k])
        for block in range(self.width // VECTOR):
            clear(sums[0], TOGETHER * VECTOR)
            for t in range(first, end):
                for lane in range(VECTOR):
                    for k in range(TOGETHER):
                        sums[k][lane] += known[k][t * VECTOR] * self.whitened[block, t, lane]
            for k in range(TOGETHER):
                copy_n(sums[k], VECTOR, &self.known_products[k * self.width + block * VECTOR])

    cdef inline bint is_whole(self, Index c) noexcept nogil:
        return self.end_row[c] - self.first_row[c] == self.rows

    cdef void set_products(self, Index slot, Index first, Index end, double* out) noexcept nogil:
        """With each column, over these rows."""
        cdef Index c
        cdef const double* products = self.products_with(slot, first, end)
        for c in range(self.columns):
            if self.is_whole(c):
                out[c] = products[self.slot[c]]
            else:
                out[c] = self.product(slot, self.slot[c], max(first, self.first_row[c]), min(end, self.end_row[c]))

    cdef const double* products_with(self, Index slot, Index first, Index end) noexcept nogil:
        """[slot]. The same pass serves the next columns that are expected."""
        cdef Index k, c, count = 1
        cdef double* sums = &self.known_products[0]
        cdef bint is_whole = end - first == self.rows
        for k in range(TOGETHER if is_whole else 0):
            if self.known[k] == slot:
                return sums + k * self.width
        fill(&self.known[0], &self.known[0] + TOGETHER, slot)
        for c in range(self.streams if is_whole else 0):
            if self.expected[c] != 0 and self.place[c] < 0 and self.slot[c] != slot and count < TOGETHER:
                self.known[count] = self.slot[c]
                count += 1
        self.find_known_products(first, end)
        if not is_whole:
            fill(&self.known[0], &self.known[0] + TOGETHER, -1)
        return sums

    cdef void begin(self) noexcept nogil:
        """With no members and no weights. `squares` must be set."""
        cdef Index c
        self.size = 0
        fill(&self.known[0], &self.known[0] + TOGETHER, -1)
        for c in range(self.columns):
            self.place[c] = -1
            self.weight[c] = 0
            if self.is_whole(c):
                self.information[c] = self.squares[self.slot[c]]
            else:
                self.information[c] = self.product(self.slot[c], self.slot[c], self.first_row[c], self.end_row[c])
        self.set_products(self.width - 1, 0, self.rows, &self.score[0])

    cdef void find_row(self, Index c) noexcept nogil:
        """The swept matrix's row for a column that is not a member."""
        cdef Index a
        cdef double products[MOST_MEMBERS]
        self.set_products(self.slot[c], self.first_row[c], self.end_row[c], &self.row[0])
        for a in range(self.size):
            products[a] = self.row[self.members[a]]
        for a in range(self.size):
            add_scaled(-products[a], &self.swept[a, 0], &self.row[0], self.columns)
        for a in range(self.size):
            self.row[self.members[a]] = self.swept[a, c]

    cdef void pivot(self, Index c, double pivot, double direction) noexcept nogil:
        """Sweeps on column c, whose row is in `row`. A direction of -1 undoes that."""
        cdef Index a
        cdef double factor, solved = self.score[c] / pivot
        for a in range(self.size):
            factor = self.row[self.members[a]] / pivot
            add_scaled(-factor, &self.row[0], &self.swept[a, 0], self.columns)
            self.swept[a, c] = direction * factor
        add_product(-1 / pivot, &self.row[0], &self.row[0], &self.information[0], self.columns)
        add_scaled(-solved, &self.row[0], &self.score[0], self.columns)
        self.information[c] = -1 / pivot
        self.score[c] = direction * solved

    cdef void add(self, Index c, double precision) noexcept nogil:
        cdef double pivot = max(self.information[c], 0.0) + precision
        self.find_row(c)
        self.pivot(c, pivot, 1)
        clear(&self.swept[self.size, 0], self.columns)
        add_scaled(1 / pivot, &self.row[0], &self.swept[self.size, 0], self.columns)
        self.swept[self.size, c] = -1 / pivot
        self.members[self.size] = c
        self.place[c] = self.size
        self.precision[c] = precision
        self.size += 1

    cdef void drop(self, Index c) noexcept nogil:
        cdef Index place = self.place[c]
        copy_n(&self.swept[place, 0], self.columns, &self.row[0])
        self.size -= 1
        copy_n(&self.swept[self.size, 0], self.columns, &self.swept[place, 0])
        self.members[place] = self.members[self.size]
        self.place[self.members[place]] = place
        self.place[c] = -1
        self.pivot(c, self.information[c], -1)
        self.information[c] -= self.precision[c]

    cdef void set_weight(self, Index c, double weight) noexcept nogil:
        """Of a column that is not a member."""
        if weight != self.weight[c]:
            self.find_row(c)
            self.row[c] = self.information[c]
            add_scaled(self.weight[c] - weight, &self.row[0], &self.score[0], self.columns)
            self.weight[c] = weight

    cdef inline (double, double) evidence(self, Index c) noexcept nogil:
        """The information and the score that a column would have if it were absent."""
        if self.place[c] < 0:
            return max(self.information[c], 0.0), self.score[c] + self.information[c] * self.weight[c]
        cdef double precision = -1 / self.information[c]
        return max(precision - self.precision[c], 0.0), self.score[c] * precision

    cdef void draw_weights(self) noexcept nogil:
        """Each member's in turn, given those already drawn. This uses up the swept matrix."""
        cdef Index last, a, b, c
        cdef double variance, surprise, pull
        for last in range(self.size - 1, -1, -1):
            c = self.members[last]
            variance = max(-self.swept[last, c], 1e-300)
            surprise = sqrt(variance) * self.normal()
            self.weight[c] = self.score[c] + surprise
            for a in range(last):
                pull = -self.swept[last, self.members[a]] / variance
                self.score[self.members[a]] += pull * surprise
                for b in range(a + 1):
                    self.swept[a, self.members[b]] -= pull * self.swept[last, self.members[b]]
