# The shapes of a graded network's effects (see models/graded/curves.py), and the layout of its weights.

cdef inline double interpolate(const double* table, Py_ssize_t last, double at) noexcept nogil:
    """Between a table's points, which are numbered up to `last`. It is level beyond its ends."""
    at = min(max(at, 0.0), last - 1e-6)
    cdef Py_ssize_t k = <Py_ssize_t>at
    return table[k] + (at - k) * (table[k + 1] - table[k])


cdef class Curves(Random):
    cdef const double[:, :, ::1] curves
    cdef const double[:, ::1] curve_grid
    cdef Py_ssize_t components, shapes

    def __init__(self, curves):
        self.curves, self.curve_grid = curves.table, curves.grid
        self.components, self.shapes = len(curves.table), curves.shapes

    cdef inline void set_curves(self, Py_ssize_t i, double level, double* out) noexcept nogil:
        """What a level of i does to its targets under each shape. The first is straight."""
        cdef double at = (level - self.curve_grid[i, 0]) / self.curve_grid[i, 1]
        cdef Py_ssize_t shape
        out[0] = level
        for shape in range(1, self.shapes):
            out[shape] = interpolate(&self.curves[i, shape, 0], self.curves.shape[2] - 1, at)

    cdef inline void add_effect(
        self, Py_ssize_t i, Py_ssize_t shape, double weight, const double* levels, double* out, Py_ssize_t count
    ) noexcept nogil:
        """Adds what each of these levels of i does through one edge."""
        cdef Py_ssize_t t, last = self.curves.shape[2] - 1
        cdef double first = self.curve_grid[i, 0], scale = 1 / self.curve_grid[i, 1]
        cdef const double* table = &self.curves[i, shape, 0]
        if shape == 0:
            for t in range(count):
                out[t] += weight * levels[t]
        else:
            for t in range(count):
                out[t] += weight * interpolate(table, last, (levels[t] - first) * scale)


cdef class Columns(Curves):
    """The columns of the weights are the components, the shared inputs, then each trajectory's own inputs."""

    cdef Py_ssize_t trajectories, shared, local

    def __init__(self, design):
        Curves.__init__(self, design.curves)
        self.trajectories, self.shared, self.local = len(design.starts) - 1, design.inputs.shared, design.inputs.local

    cdef inline Py_ssize_t local_column(self, Py_ssize_t trajectory, Py_ssize_t k) noexcept nogil:
        return self.components + self.shared + trajectory * self.local + k

    cdef inline Py_ssize_t input_column(self, Py_ssize_t trajectory, Py_ssize_t k) noexcept nogil:
        return self.components + k if k < self.shared else self.local_column(trajectory, k - self.shared)
