# The bounded shapes of effects (see models/graded/dynamics.py), and the vector loops that use them.

cdef extern from *:
    ctypedef double* Out "double* __restrict"  # overlaps no other argument, so that loops vectorise

cdef enum:  # of a shape
    CENTRE, STEEPNESS, HEIGHT, OFFSET, SHAPE_SIZE
cdef double LEVEL_FROM = 3  # as a constant, it would be compiled to masks, which are slower than min and max


cdef inline double clipped(double z) noexcept nogil:
    return max(min(z, LEVEL_FROM), -LEVEL_FROM)


cdef inline double sigmoid(double z) noexcept nogil:
    """Within 0.03 of tanh, and level beyond 3."""
    z = clipped(z)
    return z * (27 + z * z) / (27 + 9 * z * z)


cdef Vectorised add_effect(const double* shape, double weight, const double* source, Out out, Index count) noexcept nogil:
    centre = shape[CENTRE]
    steepness = shape[STEEPNESS]
    height = weight * shape[HEIGHT]
    offset = weight * shape[OFFSET]
    for t in range(count):
        out[t] += height * sigmoid((source[t] - centre) * steepness) - offset


cdef Vectorised set_effect(const double* shape, const double* source, Out effect, Out slope, Index count) noexcept nogil:
    """`sigmoid` and its slope, which share a division."""
    centre = shape[CENTRE]
    steepness = shape[STEEPNESS]
    height = shape[HEIGHT]
    offset = shape[OFFSET]
    for t in range(count):
        z = clipped((source[t] - centre) * steepness)
        inverse = 1 / (27 + 9 * z * z)
        effect[t] = height * z * (27 + z * z) * inverse - offset
        slope[t] = 9 * height * steepness * ((9 - z * z) * inverse) ** 2


cdef inline void add_scaled(double factor, const double* values, Out out, Index count) noexcept nogil:
    for t in range(count):
        out[t] += factor * values[t]


cdef inline void add_product(double factor, const double* first, const double* second, Out out, Index count) noexcept nogil:
    for t in range(count):
        out[t] += factor * first[t] * second[t]


cdef inline double dot(const double* first, const double* second, Index count) noexcept nogil:
    """Or the sum of the first, if the second is NULL. Four partial sums let it run in vector lanes."""
    cdef Index lane
    cdef double sums[4]
    sums[:] = [0, 0, 0, 0]
    for t in range(0, count - 3, 4):
        for lane in range(4):
            sums[lane] += first[t + lane] * (1 if second == NULL else second[t + lane])
    for t in range(count - count % 4, count):
        sums[0] += first[t] * (1 if second == NULL else second[t])
    return (sums[0] + sums[1]) + (sums[2] + sums[3])


cdef inline void clear(double* out, Index count) noexcept nogil:
    fill(out, out + count, 0.0)


cdef inline double logistic(double log_odds) noexcept nogil:
    return 1 / (1 + exp(-log_odds))
