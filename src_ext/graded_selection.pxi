# Spike-and-slab regression from a Gram matrix, with the included weights integrated out.

cdef class Regression:
    """Columns are whitened. A column is a slot of `whitened`, over all trajectories or over one.

    A weight whose prior favours one sign cannot be integrated out: it is drawn, and taken off the response.
    A weight may also have a noisy copy, which is one more observation of that weight alone.
    """

    cdef double[:, ::1] whitened, gram, covariance
    cdef double[::1] score, squares, mean, projection, sums, precision, positive, weight, copy_precision, copy_score
    cdef long long[::1] slot, trajectory, members, position, same_copy
    cdef unsigned char[::1] included, has_gram
    cdef const long long[::1] starts
    cdef Py_ssize_t slots, columns, size
    cdef double last_precision, last_score  # of the column last passed to `log_bayes_factor`

    def __init__(self, starts, rows, slots, columns):
        self.starts, self.whitened = starts, np.zeros((rows + 1, slots + 1))  # the last row stays 0
        self.gram, self.covariance = np.zeros((2, columns, columns))
        self.score, self.squares, self.mean, self.projection = np.zeros((4, columns))
        self.precision, self.positive, self.weight, self.copy_precision, self.copy_score = np.zeros((5, columns))
        self.sums = np.zeros(slots + 1)
        self.slot, self.trajectory, self.members, self.position, self.same_copy = np.zeros((5, columns), np.longlong)
        self.included, self.has_gram = np.zeros((2, columns), np.uint8)

    cdef void products(self, Py_ssize_t slot, Py_ssize_t only, double* out) noexcept nogil:
        """Every column's product with a slot (or with itself, if -1), over one trajectory (or all, if -1)."""
        cdef Py_ssize_t r, t, c, end, slots = self.slots
        cdef Py_ssize_t first = max(only, 0), last = self.starts.shape[0] - 1 if only < 0 else only + 1
        cdef double* sums = &self.sums[0]
        cdef const double* rows[4]
        cdef const double* w
        cdef const double* x
        cdef const double* y
        cdef const double* z
        cdef double at_w, at_x, at_y, at_z
        for c in range(self.columns):
            out[c] = 0
        for r in range(first, last):
            for c in range(slots):
                sums[c] = 0
            end = self.starts[r + 1]
            for t in range(self.starts[r], end, 4):  # four rows at a time, to store the sums less often
                for c in range(4):
                    rows[c] = &self.whitened[t + c if t + c < end else self.whitened.shape[0] - 1, 0]
                w, x, y, z = rows[0], rows[1], rows[2], rows[3]
                if slot < 0:
                    for c in range(slots):
                        sums[c] += (w[c] * w[c] + x[c] * x[c]) + (y[c] * y[c] + z[c] * z[c])
                else:
                    at_w, at_x, at_y, at_z = w[slot], x[slot], y[slot], z[slot]
                    for c in range(slots):
                        sums[c] += (at_w * w[c] + at_x * x[c]) + (at_y * y[c] + at_z * z[c])
            for c in range(self.columns):
                if self.trajectory[c] < 0 or self.trajectory[c] == r:
                    out[c] += sums[self.slot[c]]

    cdef void begin(self) noexcept nogil:
        """Start from `weight`, once `whitened` holds the slots and, after them, what the weights leave over."""
        cdef Py_ssize_t c
        self.size = 0
        self.products(self.slots, -1, &self.score[0])
        self.products(-1, -1, &self.squares[0])
        for c in range(self.columns):
            self.score[c] += self.copy_score[c]
            self.squares[c] += self.copy_precision[c]
            self.has_gram[c], self.included[c], self.position[c] = False, self.weight[c] != 0, -1
        for c in range(self.columns):
            if self.included[c] and self.positive[c] == 0.5:
                self.set_weight(c, 0)
                self.log_bayes_factor(c)
                self.integrate(c)

    cdef void need_gram(self, Py_ssize_t c) noexcept nogil:
        if not self.has_gram[c]:
            self.products(self.slot[c], self.trajectory[c], &self.gram[c, 0])
            self.gram[c, c] += self.copy_precision[c]
            if self.same_copy[c] >= 0:
                self.gram[c, self.same_copy[c]] += self.copy_precision[c]
            self.has_gram[c] = True

    cdef void share_copy(self, Py_ssize_t c, Py_ssize_t original) noexcept nogil:
        """For a column that is another form of the same weight."""
        self.copy_precision[c], self.copy_score[c] = self.copy_precision[original], self.copy_score[original]
        self.same_copy[c], self.same_copy[original] = original, c

    cdef void set_weight(self, Py_ssize_t c, double weight) noexcept nogil:
        cdef Py_ssize_t other
        self.need_gram(c)
        for other in range(self.columns):
            self.score[other] -= (weight - self.weight[c]) * self.gram[c, other]
        self.weight[c] = weight
        self.solve()

    cdef void solve(self) noexcept nogil:
        cdef Py_ssize_t a, b
        cdef double total
        for a in range(self.size):
            total = 0
            for b in range(self.size):
                total += self.covariance[a, b] * self.score[self.members[b]]
            self.mean[a] = total

    cdef double log_bayes_factor(self, Py_ssize_t c) noexcept nogil:
        """For including a column that is now excluded."""
        cdef Py_ssize_t a, b
        cdef double left = self.squares[c], score = self.score[c], total, z, factor
        for a in range(self.size):
            total = 0
            for b in range(self.size):
                total += self.covariance[a, b] * self.gram[self.members[b], c]
            self.projection[a] = total
            left -= total * self.gram[self.members[a], c]
            score -= self.mean[a] * self.gram[self.members[a], c]
        self.last_precision, self.last_score = max(left, 0.0) + self.precision[c], score
        z = score / sqrt(self.last_precision)
        factor = 0.5 * log(self.precision[c] / self.last_precision)
        if self.positive[c] == 0.5:
            return factor + 0.5 * z * z
        return factor + log_add(log_half(self.positive[c], z), log_half(1 - self.positive[c], -z))

    cdef void integrate(self, Py_ssize_t c) noexcept nogil:
        cdef Py_ssize_t a, b, k = self.size
        cdef double variance = 1 / self.last_precision
        self.need_gram(c)
        for a in range(k):
            for b in range(k):
                self.covariance[a, b] += self.projection[a] * self.projection[b] * variance
            self.covariance[a, k] = self.covariance[k, a] = -self.projection[a] * variance
        self.covariance[k, k], self.members[k], self.position[c], self.size = variance, c, k, k + 1
        self.solve()

    cdef double draw_weight(self, Py_ssize_t c, Random random) noexcept nogil:
        """The weight of the column last passed to `log_bayes_factor`, were it included."""
        cdef double sd = 1 / sqrt(self.last_precision), z = self.last_score * sd, odds, sign
        if self.positive[c] == 0.5:
            return sd * (z + random.normal())
        odds = log_half(self.positive[c], z) - log_half(1 - self.positive[c], -z)
        sign = 1 if random.uniform() < logistic(odds) else -1
        return sign * sd * positive_normal(sign * z, random)

    cdef void add(self, Py_ssize_t c, Random random) noexcept nogil:
        self.log_bayes_factor(c)
        self.included[c] = True
        if self.positive[c] == 0.5:
            self.integrate(c)
        else:
            self.set_weight(c, self.draw_weight(c, random))

    cdef void drop(self, Py_ssize_t c) noexcept nogil:
        cdef Py_ssize_t a, b, at = self.position[c], last = self.size - 1
        cdef double share
        self.included[c] = False
        if at < 0:
            self.set_weight(c, 0)
            return
        for a in range(self.size):
            if a != at:
                share = self.covariance[a, at] / self.covariance[at, at]
                for b in range(self.size):
                    if b != at:
                        self.covariance[a, b] -= share * self.covariance[at, b]
        for a in range(self.size):
            self.covariance[at, a] = self.covariance[last, a]
        for a in range(self.size):
            self.covariance[a, at] = self.covariance[a, last]
        self.members[at] = self.members[last]
        self.position[self.members[at]] = at
        self.position[c], self.size = -1, last
        self.solve()

    cdef void draw_weights(self, Random random) noexcept nogil:
        """Each integrated weight in turn, given those already drawn."""
        cdef Py_ssize_t last, c
        cdef double weight
        while self.size:
            last = self.size - 1
            c = self.members[last]
            weight = self.mean[last] + sqrt(max(self.covariance[last, last], 0.0)) * random.normal()
            self.drop(c)
            self.set_weight(c, weight)


cdef inline double logistic(double log_odds) noexcept nogil:
    return 1 / (1 + exp(-log_odds))


cdef inline double log_add(double a, double b) noexcept nogil:
    return max(a, b) + log(1 + exp(-fabs(a - b)))


cdef inline double log_half(double share, double z) noexcept nogil:
    """log(2 share Phi(z)) + z^2 / 2: the evidence for the slab's positive half, which has this prior share."""
    if z < -30:
        return log(share * sqrt(2 / M_PI) / -z)
    return log(share * erfc(-z / sqrt(2.0))) + 0.5 * z * z if share > 0 else -INFINITY


cdef double positive_normal(double mean, Random random) noexcept nogil:
    """A unit normal above zero. The tail is drawn by rejection from an exponential (Robert 1995)."""
    cdef double draw, rate = 0.5 * (sqrt(mean * mean + 4) - mean)
    while True:
        if mean > 0:
            draw = mean + random.normal()
            if draw > 0:
                return draw
        else:
            draw = -log(random.uniform()) / rate
            if random.accepts(-0.5 * (draw - mean - rate) * (draw - mean - rate)):
                return draw
