# The inner loops of `BlockSampler`: one target's chain of two states, in every lane.

cdef Vectorised weigh_rows(BlockSampler self, int target) noexcept nogil:
    rows = self.paths.rows
    cdef int row, link, first = self.paths.first_reader[target]
    cdef Word lanes
    path = &self.paths.states[target, 0]
    chain = self.chain
    for row in range(rows):
        self.paths.copy_reading(target, row, chain[row].odds)
    for link in range(first, self.paths.first_reader[target + 1]):
        reader = self.paths.reader(link)
        sensitive = &self.sensitive[link - first, 0]
        lanes = self.paths.present(link) if reader != target else 0
        outputs = &self.paths.outputs[reader, 0]
        if lanes:
            evaluate(self.paths, reader, lanes, target, sensitive)
        for row in range(rows):
            sensitive[row] = (sensitive[row] ^ outputs[row]) & lanes
        for row in range(1, rows if lanes else 1):
            add_gains(self.paths, reader, row, outputs[row] ^ ~path[row - 1], sensitive[row], chain[row - 1].odds)
    for row in range(rows):
        for lane in range(LANES):
            chain[row].odds[lane] = larger(chain[row].odds[lane] if chain[row].odds[lane] < SUREST else SUREST, -SUREST)
        for lane in range(LANES):
            chain[row].odds[lane] = quick_exp(chain[row].odds[lane])


cdef Vectorised forward(BlockSampler self, int target, double* scores) noexcept nogil:
    """The filter. Fills `scores` with the log of the sum over the target's paths, or else fills the `chain`."""
    cdef int32_t exponent[LANES]
    cdef Row here
    cdef float to_on, to_off
    cdef int lane
    for lane in range(LANES):
        here.off[lane] = 1
        here.on[lane] = 0
        exponent[lane] = 0
    for row in range(self.paths.rows):
        stored = &self.chain[row]
        chances_on(self.paths, target, row, self.rule[0, row], 0, here.after_off)
        chances_on(self.paths, target, row, self.rule[1, row], EVERY_LANE, here.after_on)
        for lane in range(LANES):
            to_on = (here.off[lane] * here.after_off[lane] + here.on[lane] * here.after_on[lane]) * stored.odds[lane]
            to_off = here.off[lane] * (<float>1 - here.after_off[lane]) + here.on[lane] * (<float>1 - here.after_on[lane])
            exponent[lane] += exponent_of(to_on + to_off)
            scale = power_of_two(-exponent_of(to_on + to_off))
            here.off[lane] = to_off * scale
            here.on[lane] = to_on * scale
        if not scores:
            stored[0] = here
    for lane in range(LANES if scores else 0):
        scores[lane] = log(here.off[lane] + here.on[lane]) + exponent[lane] * M_LN2


cdef Vectorised backward(BlockSampler self) noexcept nogil:
    cdef float off[LANES]
    cdef float on[LANES]
    for lane in range(LANES):
        off[lane] = on[lane] = 1
    for row in reversed(range(self.paths.rows)):
        here = &self.chain[row]
        for lane in range(LANES):
            off[lane] *= here.off[lane]
            on[lane] *= here.on[lane]
        drawn = self.drawn[row] = toss(self.paths.random_bits(), off, on)
        for lane in range(LANES):
            stays_off = pick(drawn, lane, 1, 0)
            off[lane] = fabsf(stays_off - here.after_off[lane])
            on[lane] = fabsf(stays_off - here.after_on[lane])


cdef Vectorised draw_rows(BlockSampler self, int target) noexcept nogil:
    """As `forward` and `backward`, for a target that does not remember."""
    cdef float off[LANES]
    cdef float on[LANES]
    for row in range(self.paths.rows):
        here = &self.chain[row]
        chances_on(self.paths, target, row, self.rule[0, row], 0, on)
        for lane in range(LANES):
            off[lane] = <float>1 - on[lane]
            on[lane] *= here.odds[lane]
        self.drawn[row] = toss(self.paths.random_bits(), off, on)
