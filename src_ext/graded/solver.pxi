# Simulation: the levels at the end of a gap, which depend on one another through their activities.

cdef enum:
    LANES = 32  # trajectories that are solved together
    UNDAMPED_PASSES = 6
    MOST_PASSES = 100
cdef double TOLERANCE = 2e-3  # in standard deviations of a level


cdef class Regulation:
    """One network's edges, by target. The other arrays are [component or stream, trajectory]."""

    cdef const long long[::1] first_edge, streams, stream_of_component
    cdef const double[::1] weights
    cdef const double[:, ::1] shapes

    def __init__(self, first_edge, streams, weights, shapes, stream_of_component):
        self.first_edge = first_edge
        self.streams = streams
        self.weights = weights
        self.shapes = shapes
        self.stream_of_component = stream_of_component

    cdef void set_drive(self, Index i, const double* streams, Index stride, double* out, Index count) noexcept nogil:
        clear(out, count)
        for edge in range(self.first_edge[i], self.first_edge[i + 1]):
            add_effect(&self.shapes[edge, 0], self.weights[edge], streams + stride * self.streams[edge], out, count)

    def drives(self, const double[:, ::1] streams):
        count = streams.shape[1]
        cdef double[:, ::1] out = np.empty((self.stream_of_component.shape[0], count))
        with nogil:
            for i in range(out.shape[0]):
                self.set_drive(i, &streams[0, 0], count, &out[i, 0], count)
        return np.asarray(out)

    def solve(self, double[:, ::1] levels, double[:, ::1] streams, level_terms, activity_terms):
        """Relaxes both in place, and so towards a stable solution.

        A level is `constant + gain * drive`, between `floor` and `ceiling`. An activity is `constant + gain * level`.
        """
        cdef const double[:, ::1] constant, gain, floor, ceiling, activity_constant, activity_gain
        constant, gain, floor, ceiling = level_terms
        activity_constant, activity_gain = activity_terms
        cdef Index passes
        total = levels.shape[1]
        cdef double change
        cdef double drive[LANES]
        with nogil:
            for block in range((total + LANES - 1) // LANES):
                first = block * LANES
                count = min(LANES, total - first)
                for passes in range(MOST_PASSES):
                    damping = 1 if passes < UNDAMPED_PASSES else <double>UNDAMPED_PASSES / (passes + UNDAMPED_PASSES)
                    largest = 0
                    for i in range(levels.shape[0]):
                        self.set_drive(i, &streams[0, first], total, drive, count)
                        for t in range(first, first + count):
                            change = constant[i, t] + gain[i, t] * drive[t - first]
                            change = min(max(change, floor[i, t]), ceiling[i, t]) - levels[i, t]
                            levels[i, t] += damping * change
                            largest = max(largest, fabs(change))
                        j = self.stream_of_component[i]
                        if j >= 0:
                            for t in range(first, first + count):
                                streams[j, t] = activity_constant[j, t] + activity_gain[j, t] * levels[i, t]
                    if largest < TOLERANCE:
                        break
