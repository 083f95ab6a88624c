# Random numbers. The standard library's would take a quarter of a sweep's time.

cdef enum:
    LAYERS = 256
# The ziggurat of Marsaglia and Tsang (2000): layers of equal area under a normal density, the lowest with its tail
cdef double TAIL = 3.6541528853610088, LAYER_AREA = 0.00492867323399
cdef double[LAYERS + 1] half_widths, heights
half_widths[1] = TAIL
heights[1] = exp(-TAIL * TAIL / 2)
half_widths[0] = LAYER_AREA / heights[1]
for above in range(2, LAYERS + 1):
    heights[above] = min(1.0, heights[above - 1] + LAYER_AREA / half_widths[above - 1])
    half_widths[above] = sqrt(-2 * log(heights[above]))


cdef double log_sum_exp(const double* values, Index count) noexcept nogil:
    total = 0.0
    largest = -INFINITY
    for k in range(count):
        largest = max(largest, values[k])
    for k in range(count):
        total += exp(values[k] - largest)
    return largest + log(total)


cdef class Random:
    cdef uint64_t counter

    def __init__(self, seed):
        self.counter = seed

    cdef inline int64_t bits(self) noexcept nogil:
        self.counter += 0x9E3779B97F4A7C15ULL
        return scrambled(self.counter)

    cdef inline double uniform(self) noexcept nogil:
        """Strictly between 0 and 1."""
        return 0.5 + ((self.bits() >> 12) + 0.5) * 2.0**-52

    cdef inline double normal(self) noexcept nogil:
        bits = self.bits()
        layer = bits & (LAYERS - 1)
        draw = bits * 2.0**-63 * half_widths[layer]
        return draw if fabs(draw) < half_widths[layer + 1] else self.normal_at_rim(draw, layer)

    cdef double normal_at_rim(self, double draw, Index layer) noexcept nogil:
        if layer == 0:
            return copysign(TAIL + self.positive_normal(-TAIL), draw)
        height = heights[layer] + self.uniform() * (heights[layer + 1] - heights[layer])
        return draw if height < exp(-draw * draw / 2) else self.normal()

    cdef double chi_squared(self, double degrees) noexcept nogil:
        """Twice a gamma draw (Marsaglia and Tsang 2000)."""
        if degrees < 2:
            return self.chi_squared(degrees + 2) * self.uniform() ** (2 / degrees)
        shape = degrees / 2 - 1.0 / 3
        spread = 1 / sqrt(9 * shape)
        while True:
            z = self.normal()
            u = self.uniform()
            cube = (1 + spread * z) * (1 + spread * z) ** 2
            if u < 1 - 0.0331 * (z * z) ** 2 or (cube > 0 and log(u) < z * z / 2 + shape * (1 - cube + log(cube))):
                return 2 * shape * cube

    cdef double beta(self, double a, double b) noexcept nogil:
        first = self.chi_squared(2 * a)
        return first / (first + self.chi_squared(2 * b))

    cdef Index choose(self, const double* log_weights, Index count) noexcept nogil:
        u = self.uniform()
        total = log_sum_exp(log_weights, count)
        for chosen in range(count):
            u -= exp(log_weights[chosen] - total)
            if u < 0:
                break
        return chosen

    cdef inline bint accepts(self, double log_ratio) noexcept nogil:
        """Metropolis's rule. Bounds on the exponential settle most cases."""
        u = self.uniform()
        return u < 1 + log_ratio or (u * (1 - log_ratio) < 1 and u < exp(log_ratio))

    cdef double positive_normal(self, double mean) noexcept nogil:
        """A unit normal above zero. The tail is drawn by rejection from an exponential (Robert 1995)."""
        rate = 0.5 * (sqrt(mean * mean + 4) - mean)
        while True:
            if mean > 0:
                draw = mean + self.normal()
                if draw > 0:
                    return draw
            else:
                draw = -log(self.uniform()) / rate
                if self.accepts(-0.5 * (draw - mean - rate) * (draw - mean - rate)):
                    return draw
