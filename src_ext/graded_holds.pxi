# One network's course under many sets of holds, which share their noise: `LevelDynamics.step`, for screens.

cdef Py_ssize_t CASES = 128  # followed together, so that their levels stay in the cache


cdef class HeldCourses(Curves):
    """Arrays of levels are [..., component then relay]. Only the `needed` levels are followed."""

    cdef const double[:, ::1] weights
    cdef const unsigned char[:, ::1] forms
    cdef const long long[::1] needed, first_edge, sources
    cdef const double[::1] kept

    def __init__(self, dynamics, needed):
        Curves.__init__(self, dynamics.curves)
        self.weights, self.forms, self.kept = dynamics.weights, dynamics.forms, dynamics.over(1)[0]
        self.needed = np.flatnonzero(needed).astype(np.longlong)
        targets, sources = np.nonzero(dynamics.weights)
        self.sources = sources.astype(np.longlong)
        self.first_edge = np.searchsorted(targets, np.arange(self.components + 1)).astype(np.longlong)

    def follow(
        self,
        const double[::1] start,
        const double[:, ::1] pushes,
        const double[:, ::1] shocks,
        const double[:, ::1] step_holds,
        const int[:, ::1] held,
        const double[:, ::1] held_at,
        bint from_start,
        const int[::1] watched,
        double[:, :, ::1] out,
    ):
        """Fills out[case, step, watched]. Case c keeps components held[c] at levels held_at[c], or none if -1."""
        cdef Py_ssize_t block, first, count, step, k, c, i, size = self.components
        cdef double[:, :, ::1] levels = np.empty((2, 2 * size, CASES))
        cdef double* now
        cdef const double* before
        with nogil:
            for block in range((held.shape[0] + CASES - 1) // CASES):
                first = block * CASES
                count = min(CASES, held.shape[0] - first)
                for step in range(pushes.shape[0] + 1):
                    now, before = &levels[step % 2, 0, 0], &levels[1 - step % 2, 0, 0]
                    if step:
                        self.move(before, now, count, &pushes[step - 1, 0], &shocks[step - 1, 0], &step_holds[step - 1, 0])
                    else:
                        for i in range(2 * size):
                            fill(now + i * CASES, now + i * CASES + count, start[i])
                    for c in range(count if step or from_start else 0):
                        for k in range(held.shape[1]):
                            if held[first + c, k] >= 0:
                                now[held[first + c, k] * CASES + c] = held_at[first + c, k]
                                if step == 0:
                                    now[(held[first + c, k] + size) * CASES + c] = held_at[first + c, k]
                    if step:
                        self.move_relays(before, now, count, &shocks[step - 1, 0])
                    for c in range(count):
                        for k in range(watched.shape[0]):
                            out[first + c, step, k] = now[watched[k] * CASES + c]

    cdef void move(
        self,
        const double* before,
        double* after,
        Py_ssize_t count,
        const double* push,
        const double* shock,
        const double* holds,
    ) noexcept nogil:
        cdef Py_ssize_t place, i, j, edge, c, read
        cdef double kept, constant, weight
        cdef double* out
        for place in range(self.needed.shape[0]):
            i = self.needed[place]
            if i >= self.components:
                return
            out, kept = after + i * CASES, self.kept[i]
            if not isnan(holds[i]):
                fill(out, out + count, holds[i])
                continue
            constant = shock[i] + (1 - kept) * push[i]
            for c in range(count):
                out[c] = kept * before[i * CASES + c] + constant
            for edge in range(self.first_edge[i], self.first_edge[i + 1]):
                j = self.sources[edge]
                read = (j + self.components * (self.forms[i, j] >= self.shapes)) * CASES
                weight = (1 - kept) * self.weights[i, j]
                self.add_effect(j, self.forms[i, j] % self.shapes, weight, before + read, out, count)

    cdef void move_relays(self, const double* before, double* after, Py_ssize_t count, const double* shock) noexcept nogil:
        cdef Py_ssize_t place, i, c
        cdef double kept, noise
        for place in range(self.needed.shape[0]):
            i = self.needed[place]
            if i >= self.components:
                kept, noise = self.kept[i], shock[i]
                for c in range(i * CASES, i * CASES + count):
                    after[c] = kept * before[c] + (1 - kept) * after[c - self.components * CASES] + noise
