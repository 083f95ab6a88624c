# A genome's targets. Given the activities they are independent, and share the columns' products.

cdef double SLAB_PRECISION = 4  # a target and an activity each have a variance of 1
cdef double LEAST_NOISE = 0.02


cdef class Targets(Selection):
    cdef const double[:, ::1] products
    cdef double noise  # the variance of the target in hand
    cdef double[::1] weights
    cdef unsigned char[::1] last_state
    cdef double samples, weak_share
    cdef readonly double weak_count, weak_squares  # of the targets' last draws

    def __init__(self, products, is_edge, samples, max_degree, weak_share, weak_sd, seed):
        Selection.__init__(self, [0], 0, len(products), max_degree)
        self.products = products
        self.counts = is_edge
        self.samples = samples
        self.weak_share = weak_share
        self.weak_precision = weak_sd**-2
        self.counter = seed
        self.last_state = np.zeros(len(products), np.uint8)
        self.columns = len(products)
        self.weights = np.zeros(self.columns)
        self.slab_precision[:] = SLAB_PRECISION
        self.usable[:] = True

    cdef void set_products(self, Index c, double* out) noexcept nogil:
        clear(out, self.columns)
        add_scaled(1 / self.noise, &self.products[c, 0], out, self.columns)

    def sample(self, const double[:, ::1] scores, chances, positives, Index burn_in, Index iterations, Index draws):
        """From [target, column]: their products, and priors. Returns `Sweeper.sweep`'s moments, and draws."""
        cdef const double[:, ::1] chance = chances, positive = positives
        cdef float[:, :, ::1] moments = np.zeros((*chances.shape, MOMENTS), np.float32)
        cdef double[:, :, ::1] drawn = np.zeros((draws, *chances.shape))
        with nogil:
            for i in range(scores.shape[0]):
                for c in range(self.columns):
                    self.chance[c] = chance[i, c]
                    self.weak_chance[c] = self.weak_share * self.counts[c] * (chance[i, c] > 0)
                    self.positive[c] = positive[i, c]
                    self.weak_chance[c] *= not self.is_signed(c)
                    self.state[c] = ABSENT
                self.moments = &moments[i, 0, 0]
                self.noise = 1
                for iteration in range(-burn_in, iterations):
                    self.recorded_share = (iteration >= 0) / <double>iterations
                    self.draw_weights_given_noise(&scores[i, 0])
                    self.draw_noise(&scores[i, 0])
                    copy_n(&self.weights[0], self.columns, &drawn[max(iteration, 0) * draws // iterations, i, 0])
                for c in range(self.columns):
                    if self.state[c] == WEAK:
                        self.weak_count += 1
                        self.weak_squares += self.weights[c] ** 2
        return np.asarray(moments), np.asarray(drawn)

    cdef void draw_weights_given_noise(self, const double* scores) noexcept nogil:
        first = <Index>(self.uniform() * self.columns)
        self.size = self.degree = 0
        for c in range(self.columns):
            self.place[c] = -1
            self.last_state[c] = self.state[c]
            self.state[c] = ABSENT
            self.weight[c] = 0
            self.information[c] = self.products[c, c] / self.noise
            self.score[c] = scores[c] / self.noise
        for c in range(self.columns):
            if self.last_state[c] != ABSENT:
                self.set_state(c, self.last_state[c], self.weights[c])
        self.swap()
        for place in range(first, first + self.columns):
            self.flip(place if place < self.columns else place - self.columns)
        self.draw_weights()
        copy_n(&self.weight[0], self.columns, &self.weights[0])

    cdef void draw_noise(self, const double* scores) noexcept nogil:
        """Its prior is worth two samples."""
        squares = self.samples + 1
        for c in range(self.columns):
            if self.weights[c] != 0:
                squares += self.weights[c] * (dot(&self.products[c, 0], &self.weights[0], self.columns) - 2 * scores[c])
        self.noise = max(squares / self.chi_squared(self.samples + 2), LEAST_NOISE)
