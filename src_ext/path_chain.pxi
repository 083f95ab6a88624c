# The inner loops of `BlockSampler`: one target's chain of two states, in every lane.

cdef Vectorised weigh_rows(BlockSampler self, int target) noexcept nogil:
    cdef int row, lane, link, reader, rows = self.paths.rows, first = self.paths.first_reader[target]
    cdef Word lanes, if_on, matches, changes
    cdef Word* sensitive
    cdef const Site* site
    cdef const Law* law
    cdef float total[LANES]
    cdef float gain, other
    for link in range(first, self.paths.first_reader[target + 1]):
        reader, sensitive = self.paths.rules.links[self.paths.readers[link], TARGET], &self.sensitive[link - first, 0]
        lanes = self.paths.rules.present[self.paths.readers[link]] if reader != target else 0
        self.paths.evaluate(reader, lanes, target, sensitive)
        for row in range(rows):
            sensitive[row] = (sensitive[row] ^ self.paths.outputs[reader, row]) & lanes
    for row in range(rows):
        gain = self.paths.log_odds[target, row]
        for lane in range(LANES):
            total[lane] = gain
        for link in range(first, self.paths.first_reader[target + 1] if row + 1 < rows else first):
            lanes = self.sensitive[link - first, row + 1]
            if not lanes:
                continue
            reader = self.paths.rules.links[self.paths.readers[link], TARGET]
            site = self.paths.site(reader, row + 1)
            law = &self.paths.laws[site.law]
            if_on = self.paths.outputs[reader, row + 1] ^ ~self.paths.states[target, row]
            matches = ~(if_on ^ site.inverted ^ self.paths.states[reader, row + 1])
            changes, lanes = ~(if_on ^ self.paths.states[reader, row] ^ matches), lanes & law.follows & ~site.held
            if law.inert:
                for lane in range(LANES):
                    gain, other = law.gain[0][lane], law.gain[1][lane]
                    gain = pick(changes, lane, gain, other)
                    total[lane] += pick(lanes, lane, 0, pick(matches, lane, -gain, gain))
            else:
                for lane in range(LANES):
                    gain = law.gain[0][lane]
                    total[lane] += pick(lanes, lane, 0, pick(matches, lane, -gain, gain))
        for lane in range(LANES):
            gain = total[lane]
            gain = gain if gain < SUREST else SUREST
            total[lane] = gain if gain > -SUREST else -SUREST
        for lane in range(LANES):
            self.chain[row].odds[lane] = quick_exp(total[lane])


cdef Vectorised forward(BlockSampler self, int target, double* scores) noexcept nogil:
    """The filter. Fills `scores`, if given, with the log of the sum over the target's paths."""
    cdef float off[LANES]
    cdef float on[LANES]
    cdef float product[LANES]
    cdef int32_t exponent[LANES]
    cdef int32_t bits
    cdef float miss, other, to_on, to_off, scale
    cdef int row, lane
    cdef Word after_off, after_on, if_off, if_on, held
    cdef const Site* site
    cdef const Law* law
    cdef Row here
    cdef Row* stored
    for lane in range(LANES):
        off[lane], on[lane], product[lane], exponent[lane] = 1, 0, 1, 0
    for row in range(self.paths.rows):
        site, stored, if_off, if_on = self.paths.site(target, row), &self.chain[row], self.rule[0, row], self.rule[1, row]
        law, held = &self.paths.laws[site.law], site.held
        after_off, after_on = asked(law, site, if_off), asked(law, site, if_on)
        if law.inert or held:
            for lane in range(LANES):
                miss, other = law.miss[0][lane], law.miss[1][lane]
                here.off[lane] = pick(held, lane, pick(if_off, lane, miss, other), 0)
                here.on[lane] = pick(held, lane, pick(if_on, lane, other, miss), 0)
            for lane in range(LANES):
                here.after_off[lane] = fabsf(pick(after_off, lane, 0, 1) - here.off[lane])
                here.after_on[lane] = fabsf(pick(after_on, lane, 0, 1) - here.on[lane])
        else:
            for lane in range(LANES):
                here.after_off[lane] = fabsf(pick(after_off, lane, 0, 1) - law.miss[0][lane])
                here.after_on[lane] = fabsf(pick(after_on, lane, 0, 1) - law.miss[0][lane])
        for lane in range(LANES):
            to_on = (off[lane] * here.after_off[lane] + on[lane] * here.after_on[lane]) * stored.odds[lane]
            to_off = off[lane] * (<float>1 - here.after_off[lane]) + on[lane] * (<float>1 - here.after_on[lane])
            scale = <float>1 / (to_on + to_off)
            off[lane], on[lane], here.odds[lane] = to_off * scale, to_on * scale, scale
        if scores:
            for lane in range(LANES):  # the product's exponent is kept apart, so that it cannot overflow
                scale = product[lane] * here.odds[lane]
                memcpy(&bits, &scale, 4)
                exponent[lane] += (bits >> 23) - 127
                product[lane] = scale * power_of_two(127 - (bits >> 23))
        else:
            memcpy(stored.after_off, here.after_off, sizeof(off))
            memcpy(stored.after_on, here.after_on, sizeof(off))
            memcpy(stored.off, off, sizeof(off))
            memcpy(stored.on, on, sizeof(off))
    for lane in range(LANES if scores else 0):
        scores[lane] = -log(product[lane]) - exponent[lane] * M_LN2


cdef Vectorised backward(BlockSampler self) noexcept nogil:
    cdef uint32_t dice[LANES]
    cdef float from_off[LANES]
    cdef float from_on[LANES]
    cdef uint32_t die, shift = 0
    cdef int row, lane
    cdef float off, on, stays_off
    cdef Word drawn
    cdef const Row* here
    for lane in range(LANES):
        dice[lane], from_off[lane], from_on[lane] = self.paths.random_bits() | 1, 1, 1
    for row in reversed(range(self.paths.rows)):
        here, drawn, shift = &self.chain[row], 0, shift + 0x9E3779B9U
        for lane in range(LANES):
            off, on = here.off[lane] * from_off[lane], here.on[lane] * from_on[lane]
            die = toss(&dice[lane], shift, off, on)
            drawn |= BIT[lane] & die
            stays_off = <float><int32_t>(die + 1U)
            from_off[lane], from_on[lane] = fabsf(stays_off - here.after_off[lane]), fabsf(stays_off - here.after_on[lane])
        self.drawn[row] = drawn


cdef Vectorised draw_rows(BlockSampler self, int target) noexcept nogil:
    cdef uint32_t dice[LANES]
    cdef uint32_t shift = 0
    cdef int row, lane
    cdef float on
    cdef Word drawn, wanted, held
    cdef const Site* site
    cdef const Law* law
    cdef const Row* here
    for lane in range(LANES):
        dice[lane] = self.paths.random_bits() | 1
    for row in range(self.paths.rows):
        site, here, drawn, shift = self.paths.site(target, row), &self.chain[row], 0, shift + 0x9E3779B9U
        law, held = &self.paths.laws[site.law], site.held
        wanted = asked(law, site, self.rule[0, row])
        for lane in range(LANES):
            on = fabsf(pick(wanted, lane, 0, 1) - law.miss[0][lane])
            drawn |= BIT[lane] & toss(&dice[lane], shift, <float>1 - on, on * here.odds[lane])
        self.drawn[row] = blend(held, drawn, wanted)
