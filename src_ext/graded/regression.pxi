# Bayesian regression on a changing set of columns, by the sweep operator (Goodnight 1979).

cdef enum:
    MOST_MEMBERS = 200
    VECTOR = 8  # numbers in the widest one
    TOGETHER = 4  # columns whose products are summed in one pass over the rows


cdef inline Index vectors_for(Index count) noexcept nogil:
    return (count + VECTOR - 1) // VECTOR


def aligned(*shape):
    """Zeros that start where a vector does."""
    count = np.prod(shape)
    zeros = np.zeros(count + VECTOR)
    return zeros[-zeros.ctypes.data // 8 % VECTOR :][:count].reshape(shape)


cdef class Regression(Random):
    """The weights of the *members* are integrated out. Any other column has the weight in `weight`.

    A column is a slot of `whitened`, between two of the `cuts` in its rows. The response comes after the last column.
    For a member, `score` is the posterior mean of its weight and `information` is minus the variance.
    For another column they are its product with what the members leave unexplained, and with itself.
    """

    cdef double[:, :, ::1] whitened  # [block of slots, row, lane]
    cdef double[::1] squares  # [slot]
    cdef double[:, ::1] gram  # [column, column]: their products, in the rows that are known
    cdef unsigned char[::1] is_known, is_expected  # [column]. One that is expected will soon be a member.
    cdef double[:, ::1] swept  # [member, column]
    cdef double[::1] score, information, precision, weight, row
    cdef long long[::1] cuts, slot, first_cut, end_cut, members, place, place_in_batch
    cdef Index blocks, columns, size
    cdef double[:, :, ::1] running  # [slot of a batch, cut, slot]: the sums of their products so far

    def __init__(self, cuts, blocks, columns):
        self.cuts = np.array(cuts, np.longlong)
        self.whitened = aligned(blocks, max(cuts), VECTOR)
        self.squares = aligned(blocks * VECTOR)
        self.gram = np.zeros((columns, columns))
        self.is_known, self.is_expected = np.zeros((2, columns), np.uint8)
        self.swept = np.zeros((min(columns, MOST_MEMBERS), columns))
        self.score, self.information, self.precision, self.weight, self.row = np.zeros((5, columns))
        self.slot, self.first_cut, self.end_cut = np.zeros((3, columns), np.longlong)
        self.members, self.place, self.place_in_batch = np.zeros((3, columns), np.longlong)
        self.running = aligned(TOGETHER, len(cuts), blocks * VECTOR)

    cdef inline double* values_of(self, Index c) noexcept nogil:
        """They are `VECTOR` apart."""
        return &self.whitened[self.slot[c] // VECTOR, 0, self.slot[c] % VECTOR]

    cdef double square(self, Index c) noexcept nogil:
        if self.end_cut[c] == self.cuts.shape[0] - 1:
            return self.squares[self.slot[c]]
        values = self.values_of(c)
        total = 0.0
        for t in range(self.cuts[self.first_cut[c]], self.cuts[self.end_cut[c]]):
            total += values[t * VECTOR] ** 2
        return total

    cdef Vectorised multiply(self, double** batch, Index first, Index end) noexcept nogil:
        """With every slot, from the first cut to each later one. The sums stay in registers while the rows pass."""
        cdef Index k, lane
        cdef double sums[TOGETHER][VECTOR]
        for block in range(self.blocks):
            clear(sums[0], TOGETHER * VECTOR)
            for cut in range(first, end + 1):
                for t in range(self.cuts[max(cut - 1, first)], self.cuts[cut]):
                    for k in range(TOGETHER):
                        add_scaled(batch[k][t * VECTOR], &self.whitened[block, t, 0], sums[k], VECTOR)
                for k in range(TOGETHER):
                    for lane in range(VECTOR):
                        self.running[k, cut, block * VECTOR + lane] = sums[k][lane]

    cdef void find_products(self, Index c) noexcept nogil:
        """Its row of `gram`. The same pass serves the columns that are expected in that slot and in the next few."""
        cdef Index k, count = 1
        cdef double* slots[TOGETHER]
        batch = &slots[0]
        first = self.first_cut[c]
        end = self.end_cut[c]
        fill(batch, batch + TOGETHER, self.values_of(c))
        self.is_expected[c] = True
        for c in range(self.columns + 1):
            self.place_in_batch[c] = TOGETHER
            if self.is_expected[c] > self.is_known[c]:
                k = self.place_in_batch[c] = find(batch, batch + count, self.values_of(c)) - batch
                if k < TOGETHER:
                    batch[k] = self.values_of(c)
                    count = max(count, k + 1)
                    first = min(first, self.first_cut[c])
                    end = max(end, self.end_cut[c])
        self.multiply(batch, first, end)
        for c in range(self.columns + 1):
            k = self.place_in_batch[c]
            if k < TOGETHER:
                self.is_known[c] = True
                for other in range(self.columns):
                    first = min(max(self.first_cut[c], self.first_cut[other]), self.end_cut[c])
                    end = max(min(self.end_cut[c], self.end_cut[other]), first)
                    self.gram[c, other] = self.running[k, end, self.slot[other]] - self.running[k, first, self.slot[other]]

    cdef void set_products(self, Index c, double* out) noexcept nogil:
        """With each column."""
        if not self.is_known[c]:
            self.find_products(c)
        copy_n(&self.gram[c, 0], self.columns, out)

    cdef void begin(self) noexcept nogil:
        """With no members and no weights. `squares` must be set."""
        self.size = 0
        for c in range(self.columns):
            self.place[c] = -1
            self.weight[c] = 0
            self.information[c] = self.square(c)
        self.set_products(self.columns, &self.score[0])

    cdef Vectorised find_row(self, Index c) noexcept nogil:
        """The swept matrix's row for a column that is not a member."""
        cdef double products[MOST_MEMBERS]
        self.set_products(c, &self.row[0])
        for a in range(self.size):
            products[a] = self.row[self.members[a]]
        for a in range(self.size):
            add_scaled(-products[a], &self.swept[a, 0], &self.row[0], self.columns)
        for a in range(self.size):
            self.row[self.members[a]] = self.swept[a, c]

    cdef Vectorised pivot(self, Index c, double pivot, double direction) noexcept nogil:
        """Sweeps on column c, whose row is in `row`. A direction of -1 undoes that."""
        solved = self.score[c] / pivot
        for a in range(self.size):
            factor = self.row[self.members[a]] / pivot
            add_scaled(-factor, &self.row[0], &self.swept[a, 0], self.columns)
            self.swept[a, c] = direction * factor
        add_product(-1 / pivot, &self.row[0], &self.row[0], &self.information[0], self.columns)
        add_scaled(-solved, &self.row[0], &self.score[0], self.columns)
        self.information[c] = -1 / pivot
        self.score[c] = direction * solved

    cdef Vectorised add(self, Index c, double precision) noexcept nogil:
        pivot = max(self.information[c], 0.0) + precision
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
        place = self.place[c]
        copy_n(&self.swept[place, 0], self.columns, &self.row[0])
        self.size -= 1
        copy_n(&self.swept[self.size, 0], self.columns, &self.swept[place, 0])
        self.members[place] = self.members[self.size]
        self.place[self.members[place]] = place
        self.place[c] = -1
        self.pivot(c, self.information[c], -1)
        self.information[c] -= self.precision[c]

    cdef Vectorised set_weight(self, Index c, double weight) noexcept nogil:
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
        precision = -1 / self.information[c]
        return max(precision - self.precision[c], 0.0), self.score[c] * precision

    cdef void draw_weights(self) noexcept nogil:
        """Each member's in turn, given those already drawn. This uses up the swept matrix."""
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
