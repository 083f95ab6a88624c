# Redraws a target's rule together with two whole paths: its own and a neighbour's.
#
# A hidden neighbour's path was drawn to suit the last rule, and can hold the rule back as the target's own
# would. Given all the others, the two are a chain of four *joint* values: 1 for the target, plus 2 for the
# neighbour.

cdef struct PairRow:
    float odds[4][LANES]  # from the two readings and from the next row's other sites
    float filtered[4][LANES]


@cython.final
cdef class PairSampler:
    cdef Paths paths
    cdef ExpertTerm expert
    cdef RuleProposals proposals
    cdef vector[PairRow] chain
    cdef vector[int] affected  # the two members, then the other components that read either
    cdef vector[Word] reading  # [affected]: the lanes in which it does
    cdef vector[Word] rule  # [affected, joint value in the row before, row]
    cdef vector[Word] old  # [member, row]
    cdef int32_t[:, ::1] original

    def __init__(self, Paths paths, ExpertTerm expert):
        self.paths, self.expert, self.proposals = paths, expert, RuleProposals(paths)
        self.original = np.empty_like(self.proposals.kept)

    def visit(self, const int32_t[:, ::1] visits):
        """[visit]: the target, its neighbour, and how many proposals the target's rule gets."""
        cdef Py_ssize_t visit
        cdef Word rewired
        with nogil:
            for visit in range(visits.shape[0]):
                self.begin(visits[visit, 0], visits[visit, 1])
                self.apply_rules(0, self.affected.size())
                weigh_pair(self)
                rewired = self.redraw_rule(visits[visit, 2])
                filter_pair(self, NULL)
                draw_pair(self)
                self.adopt(rewired)

    cdef inline Word* outputs(self, int place, int joint) noexcept nogil:
        return &self.rule[<size_t>(4 * place + joint) * self.paths.rows]

    cdef void begin(self, int target, int neighbour) noexcept nogil:
        cdef int member, link, reader, rows = self.paths.rows
        cdef size_t place
        self.affected.assign(2, target)
        self.affected[1] = neighbour
        self.reading.assign(2, EVERY_LANE)
        self.old.resize(2 * rows)
        self.chain.resize(rows)
        for member in range(2):
            memcpy(&self.old[member * rows], &self.paths.states[self.affected[member], 0], rows * sizeof(Word))
            for link in range(self.paths.first_reader[self.affected[member]], self.paths.first_reader[self.affected[member] + 1]):
                reader, place = self.paths.rules.links[self.paths.readers[link], TARGET], 0
                while place < self.affected.size() and self.affected[place] != reader:
                    place += 1
                if place == self.affected.size():
                    self.affected.push_back(reader)
                    self.reading.push_back(0)
                self.reading[place] |= self.paths.rules.present[self.paths.readers[link]]
        self.rule.resize(4 * self.affected.size() * rows)

    cdef void apply_rules(self, int first, int last) noexcept nogil:
        """Of these among the affected. It overwrites the members' paths."""
        cdef int joint, member, row, place, rows = self.paths.rows
        cdef Word* path
        for joint in range(4):
            for member in range(2):
                path = &self.paths.states[self.affected[member], 0]
                for row in range(rows):
                    path[row] = EVERY_LANE * (joint >> member & 1)
            for place in range(first, last):
                evaluate(self.paths, self.affected[place], self.reading[place], NOBODY, self.outputs(place, joint))

    cdef Word redraw_rule(self, int count) noexcept nogil:
        """Returns the lanes in which it ends up changed."""
        cdef double here[LANES]
        cdef double there[LANES]
        cdef int tries[LANES]
        cdef int lane
        cdef Word proposed, accepted
        self.proposals.begin(self.affected[0])
        self.proposals.save(self.original)
        filter_pair(self, here)
        for lane in range(LANES):
            tries[lane] = count
        while True:
            proposed, accepted = self.proposals.propose(tries), 0
            self.apply_rules(0, 1)
            if not proposed:
                return self.proposals.restore(self.original)
            filter_pair(self, there)
            for lane in range(LANES):
                if proposed >> lane & 1 and self.paths.uniform() < exp(there[lane] - here[lane]):
                    accepted, here[lane] = accepted | BIT[lane], there[lane]
            self.proposals.keep(accepted)
            self.proposals.revert(proposed & ~accepted)

    cdef void adopt(self, Word rewired) noexcept nogil:
        """The new rule and paths stand or fall together, by the expert's term."""
        cdef int row, lane, member, rows = self.paths.rows
        cdef size_t place
        cdef Word kept = EVERY_LANE, value
        cdef Word* first = &self.paths.states[self.affected[0], 0]
        cdef Word* second = &self.paths.states[self.affected[1], 0]
        cdef Word* outputs
        if self.expert is not None:
            for row in range(rows):
                value = rewired if self.expert.reads_rule[self.affected[0]] else 0
                for member in range(2):
                    if self.expert.reads_state[self.affected[member]]:
                        value |= self.paths.states[self.affected[member], row] ^ self.old[member * rows + row]
                self.expert.touch(row, value)
            self.expert.rescore(EVERY_LANE)
            for lane in range(LANES):
                kept = with_lane(kept, lane, self.paths.uniform() < exp(self.expert.change[lane]))
            self.expert.commit(kept)
            self.proposals.revert(rewired & ~kept)
            for row in range(rows):
                first[row], second[row] = blend(kept, self.old[row], first[row]), blend(kept, self.old[rows + row], second[row])
        for place in range(self.affected.size()):
            outputs = &self.paths.outputs[self.affected[place], 0]
            for row in range(1, rows):
                value = blend(
                    second[row - 1],
                    blend(first[row - 1], self.outputs(place, 0)[row], self.outputs(place, 1)[row]),
                    blend(first[row - 1], self.outputs(place, 2)[row], self.outputs(place, 3)[row]),
                )
                outputs[row] = blend(kept & self.reading[place], outputs[row], value)

    cdef inline void chances(self, int member, int joint, int row, float* on) noexcept nogil:
        """That it is on, after this joint value."""
        chances_on(self.paths, self.affected[member], row, self.outputs(member, joint)[row], EVERY_LANE * (joint >> member & 1), on)


cdef Vectorised weigh_pair(PairSampler self) noexcept nogil:
    cdef float total[4][LANES]
    cdef float top[2][LANES]
    cdef float own[LANES]
    cdef float other[LANES]
    cdef const Site* site
    cdef float gain
    cdef int row, joint, lane, reader, rows = self.paths.rows
    cdef size_t place
    cdef Word output, held, wanted
    for row in range(rows):
        for joint in range(4):
            gain = (joint & 1) * self.paths.log_odds[self.affected[0], row] + (joint >> 1) * self.paths.log_odds[self.affected[1], row]
            for lane in range(LANES):
                total[joint][lane] = gain
            for place in range(2, self.affected.size() if joint and row + 1 < rows else 2):
                reader, output = self.affected[place], self.outputs(place, joint)[row + 1]
                add_gains(self.paths, reader, row + 1, output, (output ^ self.outputs(place, 0)[row + 1]) & self.reading[place], total[joint])
        # Odds are cut off, so a value that cannot be must not set the scale for those that can. The target
        # has noise unless it is held, but the neighbour may have none.
        site = self.paths.site(self.affected[0], row)
        held, wanted = site.held, site.inverted
        for joint in range(0, 4, 2):
            for lane in range(LANES if held else 0):
                if held >> lane & 1:
                    total[joint][lane] = total[joint + 1][lane] = total[joint + (wanted >> lane & 1)][lane]
            for lane in range(LANES):
                top[joint >> 1][lane] = larger(total[joint][lane], total[joint + 1][lane])
        for joint in range(4):
            for lane in range(LANES):
                own[lane] = larger(total[joint][lane] - top[joint >> 1][lane], -SUREST)
                other[lane] = larger(top[joint >> 1][lane] - larger(top[0][lane], top[1][lane]), -SUREST)
            for lane in range(LANES):
                self.chain[row].odds[joint][lane] = quick_exp(own[lane] + other[lane])


cdef Vectorised filter_pair(PairSampler self, double* scores) noexcept nogil:
    """Fills `scores`, if given, with the log of the sum over both paths."""
    cdef float last[4][LANES]
    cdef float now[4][LANES]
    cdef float first[LANES]
    cdef float second[LANES]
    cdef int32_t exponent[LANES]
    cdef float off, on
    cdef int row, joint, lane
    cdef PairRow* here
    for lane in range(LANES):
        last[0][lane], last[1][lane], last[2][lane], last[3][lane], exponent[lane] = 1, 0, 0, 0, 0
    for row in range(self.paths.rows):
        here = &self.chain[row]
        for lane in range(LANES):
            now[0][lane] = now[1][lane] = now[2][lane] = now[3][lane] = 0
        for joint in range(4):
            self.chances(0, joint, row, first)
            self.chances(1, joint, row, second)
            for lane in range(LANES):
                off, on = last[joint][lane] * (<float>1 - second[lane]), last[joint][lane] * second[lane]
                now[0][lane] += off * (<float>1 - first[lane])
                now[1][lane] += off * first[lane]
                now[2][lane] += on * (<float>1 - first[lane])
                now[3][lane] += on * first[lane]
        for joint in range(4):
            for lane in range(LANES):
                now[joint][lane] *= here.odds[joint][lane]
        for lane in range(LANES):
            on = now[0][lane] + now[1][lane] + now[2][lane] + now[3][lane]
            exponent[lane] += exponent_of(on)
            first[lane] = power_of_two(-exponent_of(on))
        for joint in range(4):
            for lane in range(LANES):
                last[joint][lane] = now[joint][lane] * first[lane]
        if not scores:
            memcpy(here.filtered, last, sizeof(last))
    for lane in range(LANES if scores else 0):
        scores[lane] = log(last[0][lane] + last[1][lane] + last[2][lane] + last[3][lane]) + exponent[lane] * M_LN2


cdef Vectorised draw_pair(PairSampler self) noexcept nogil:
    cdef float weight[4][LANES]
    cdef float on[LANES]
    cdef uint32_t dice[LANES]
    cdef uint32_t shift = 0
    cdef int row, joint, member, lane
    cdef Word drawn[2]
    cdef Word word, other
    cdef float low, high
    for lane in range(LANES):
        dice[lane] = self.paths.random_bits() | 1
    for row in reversed(range(self.paths.rows)):
        memcpy(weight, self.chain[row].filtered, sizeof(weight))
        for joint in range(4 if row + 1 < self.paths.rows else 0):
            for member in range(2):
                self.chances(member, joint, row + 1, on)
                word = drawn[member]
                for lane in range(LANES):
                    weight[joint][lane] *= fabsf(pick(word, lane, 1, 0) - on[lane])
        word, other, shift = 0, 0, shift + 0x9E3779B9U
        for lane in range(LANES):
            word |= BIT[lane] & toss(&dice[lane], shift, weight[0][lane] + weight[2][lane], weight[1][lane] + weight[3][lane])
        for joint in range(0, 4, 2):
            for lane in range(LANES):
                low, high = weight[joint][lane], weight[joint + 1][lane]
                weight[joint][lane] = pick(word, lane, low, high)
        shift += 0x9E3779B9U
        for lane in range(LANES):
            other |= BIT[lane] & toss(&dice[lane], shift, weight[0][lane], weight[2][lane])
        self.paths.states[self.affected[0], row] = drawn[0] = word
        self.paths.states[self.affected[1], row] = drawn[1] = other
