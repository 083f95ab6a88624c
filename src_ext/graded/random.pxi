# Random numbers. The standard library's normal draws would take a quarter of a sweep's time.

cdef class Random:
    cdef uint64_t counter

    cdef inline double uniform(self) noexcept nogil:
        """SplitMix64 (Steele, Lea and Flood 2014), strictly between 0 and 1."""
        self.counter += 0x9E3779B97F4A7C15ULL
        cdef uint64_t z = (self.counter ^ (self.counter >> 30)) * 0xBF58476D1CE4E5B9ULL
        z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL
        return (<int64_t>((z ^ (z >> 31)) >> 12) + 0.5) * (1.0 / 4503599627370496.0)

    cdef inline double normal(self) noexcept nogil:
        """By the ratio of uniforms, with Leva's (1992) quadratic bounds, which nearly always save the logarithm."""
        cdef double u, v, x, y, q
        while True:
            u, v = self.uniform(), 1.7156 * (self.uniform() - 0.5)
            x, y = u - 0.449871, fabs(v) + 0.386595
            q = x * x + y * (0.196 * y - 0.25472 * x)
            if q < 0.27597 or (q <= 0.27846 and v * v <= -4 * u * u * log(u)):
                return v / u

    cdef inline bint accepts(self, double log_ratio) noexcept nogil:
        """Metropolis's rule. Bounds on the exponential settle most cases."""
        cdef double u = self.uniform()
        return u < 1 + log_ratio or (u * (1 - log_ratio) < 1 and u < exp(log_ratio))

    cdef double positive_normal(self, double mean) noexcept nogil:
        """A unit normal above zero. The tail is drawn by rejection from an exponential (Robert 1995)."""
        cdef double draw, rate = 0.5 * (sqrt(mean * mean + 4) - mean)
        while True:
            if mean > 0:
                draw = mean + self.normal()
                if draw > 0:
                    return draw
            else:
                draw = -log(self.uniform()) / rate
                if self.accepts(-0.5 * (draw - mean - rate) * (draw - mean - rate)):
                    return draw
