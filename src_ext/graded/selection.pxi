# Spike-and-slab regression: Gibbs draws of which columns have a weight.

cdef enum:  # a column's state
    ABSENT, STRONG, WEAK
cdef enum:  # a weight's moments
    PRESENT, POSITIVE, MEAN, SQUARE, MOMENTS
cdef enum:
    MOST_SWAPS = 2


cdef class Selection(Regression):
    # The prior, by column
    cdef double[::1] chance, weak_chance, slab_precision, positive
    cdef double[::1] offered  # the chance that a column is listed at all, if it is absent
    cdef unsigned char[::1] counts  # towards `max_degree`
    cdef double weak_precision
    cdef Index max_degree
    # The draw
    cdef unsigned char[::1] state, usable
    cdef Index degree
    cdef double[::1] odds
    cdef long long[::1] column_of  # the row of `moments` that a column adds to
    cdef float* moments
    cdef double recorded_share  # of this draw in `moments`

    def __init__(self, cuts, blocks, columns, max_degree):
        Regression.__init__(self, cuts, blocks, columns)
        self.max_degree = max_degree
        self.chance, self.weak_chance, self.slab_precision, self.positive, self.odds = np.zeros((5, columns))
        self.offered = np.ones(columns)
        self.counts, self.state, self.usable = np.zeros((3, columns), np.uint8)
        self.column_of = np.arange(columns, dtype=np.longlong)

    cdef inline bint is_signed(self, Index c) noexcept nogil:
        """If its prior favours one sign, its weight cannot be integrated out."""
        return self.positive[c] != 0.5

    cdef void set_state(self, Index c, int state, double weight) noexcept nogil:
        if self.is_signed(c):
            self.set_weight(c, weight if state != ABSENT else 0)
        elif state != self.state[c]:
            if self.state[c] != ABSENT:
                self.drop(c)
            if state != ABSENT:
                self.add(c, self.weak_precision if state == WEAK else self.slab_precision[c])
        self.degree += self.counts[c] * ((state == STRONG) - (self.state[c] == STRONG))
        self.state[c] = state

    cdef inline double log_bayes_factor(self, Index c, bint weak) noexcept nogil:
        prior = self.weak_precision if weak else self.slab_precision[c]
        information, score = self.evidence(c)
        z = score / sqrt(information + prior)
        return 0.5 * (z * z + log(prior / (information + prior))) + log_sign_factor(self.positive[c], z)

    cdef double signed_weight(self, Index c) noexcept nogil:
        """A draw, were it present."""
        if not self.is_signed(c):
            return 0
        information, score = self.evidence(c)
        sd = 1 / sqrt(information + self.slab_precision[c])
        cdef double sign = 1 if self.uniform() < positive_share(self.positive[c], score * sd) else -1
        return sign * sd * self.positive_normal(sign * score * sd)

    cdef void flip(self, Index c) noexcept nogil:
        """A Gibbs draw among absent, strong and weak."""
        chance = self.chance[c]
        weak_chance = self.weak_chance[c]
        if self.state[c] != STRONG and self.counts[c] and self.degree >= self.max_degree:
            chance = 0
        if self.state[c] == ABSENT and (chance + weak_chance == 0 or self.size == MOST_MEMBERS):
            return
        information, score = self.evidence(c)
        prior = self.slab_precision[c]
        variance = 1 / (information + prior)
        z = score * sqrt(variance)
        weak = 0.0
        exponent = 0.5 * z * z + log_sign_factor(self.positive[c], z)
        # All three are divided by e to that power.
        absent = (1 - chance) * (1 - weak_chance) * self.offered[c] * exp(-max(exponent, -600.0))
        strong = chance * sqrt(prior * variance)
        if weak_chance > 0:
            weak_variance = 1 / (information + self.weak_precision)
            weak = (1 - chance) * weak_chance * sqrt(self.weak_precision * weak_variance)
            weak *= exp(min(0.5 * score * score * weak_variance - exponent, 600.0))
        total = absent + strong + weak + 1e-300
        u = self.uniform() * total
        state = STRONG if u < strong else WEAK if u < strong + weak else ABSENT
        weight = self.signed_weight(c)
        if self.is_signed(c):
            self.record(self.column_of[c], strong / total, weight, 0)
        else:
            self.record(self.column_of[c], strong / total, score * variance, variance)
        self.set_state(c, state, weight)

    cdef inline void record(self, Index column, double chance, double mean, double variance) noexcept nogil:
        moments = self.moments + column * MOMENTS
        chance *= self.recorded_share
        moments[<Index>PRESENT] += chance
        moments[<Index>POSITIVE] += chance * (0.5 + 0.5 * sigmoid(0.8 * mean / sqrt(variance + 1e-300)))
        moments[<Index>MEAN] += chance * mean
        moments[<Index>SQUARE] += chance * (mean * mean + variance)

    cdef inline bint may_swap(self, Index c) noexcept nogil:
        return self.usable[c] and self.counts[c] and not self.is_signed(c) and 0 < self.chance[c] < 1

    cdef void swap(self) noexcept nogil:
        """Takes one strong edge away, and draws any in its place."""
        cdef Index count = 0
        chosen = -1
        largest = -INFINITY
        total = 0.0
        for c in range(self.columns):
            if self.state[c] == STRONG and self.may_swap(c):
                count += 1
                if self.uniform() * count < 1:
                    chosen = c
        if chosen < 0:
            return
        self.set_state(chosen, ABSENT, 0)
        for c in range(self.columns):
            self.odds[c] = -INFINITY
            if self.state[c] == ABSENT and self.may_swap(c):
                self.odds[c] = self.log_bayes_factor(c, False)
                largest = max(largest, self.odds[c])
        for c in range(self.columns):
            if self.odds[c] > largest - 30:
                odds = self.chance[c] / ((1 - self.chance[c]) * (1 - self.weak_chance[c]) * self.offered[c])
                odds *= exp(self.odds[c] - largest)
                total += odds
                if self.uniform() * total < odds:
                    chosen = c
        self.set_state(chosen, STRONG, 0)


cdef inline double positive_share(double prior, double z) noexcept nogil:
    """The chance of a positive weight, from its prior chance and the weight's standard score."""
    if prior == 0 or prior == 1:
        return prior
    above = prior * erfc(-z / sqrt(2.0))
    return above / (above + (1 - prior) * erfc(z / sqrt(2.0)))


cdef inline double log_sign_factor(double prior, double z) noexcept nogil:
    """What a prior chance of being positive does to the log evidence for a weight."""
    if prior == 0.5:
        return 0
    factor = prior * erfc(-z / sqrt(2.0)) + (1 - prior) * erfc(z / sqrt(2.0))
    return log(factor) if factor > 1e-200 else -0.5 * z * z - log(fabs(z) * sqrt(M_PI / 2))
