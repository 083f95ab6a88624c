# Redraws a target's rule together with the whole paths of a group: the target and some of its neighbours.
#
# A hidden neighbour's path was drawn to suit the last rule, and holds the rule back as the target's own would.
# Given all the other paths, the group is a Markov chain. Its *joint* value has a bit for each member, the
# target's lowest. So the forward algorithm scores a rule with the members' paths summed out.

cdef enum:
    MOST_JOINTS = 64

cdef float FAINTEST = -45  # the log of the least filtered chance that is kept for a possible value


cdef struct Lanes:
    float of[LANES]


@cython.final
cdef class GroupSampler:
    cdef Paths paths
    cdef ExpertTerm expert
    cdef RuleProposals proposals
    cdef int members, joints
    cdef vector[int] affected  # the members, then the other components that read one
    cdef vector[Word] reading  # [affected]: the lanes in which it does
    cdef vector[Word] rule  # [affected, joint value in the row before, row]
    # Each [row, joint value]: logs from the readings and the next row's other sites, and from the expert;
    cdef vector[Lanes] evidence, choices
    cdef vector[Lanes] filtered, trial  # and the filter under the kept rule, and under the proposed one

    def __init__(self, Paths paths, ExpertTerm expert):
        self.paths = paths
        self.expert = expert
        self.proposals = RuleProposals(paths)

    def visit(self, vector[int] group, int count):
        """The first of the group is the target, whose rule gets so many proposals."""
        with nogil:
            self.begin(group)
            self.apply_rules(self.affected.size())
            weigh_group(self)
            self.redraw_rule(count)
            draw_group(self)
            self.adopt()

    cdef inline Word* outputs(self, int place, int joint) noexcept nogil:
        return &self.rule[<size_t>(self.joints * place + joint) * self.paths.rows]

    cdef void begin(self, vector[int]& group) noexcept nogil:
        cdef int member, link, reader
        cdef size_t place
        self.members = group.size()
        self.joints = 1 << self.members
        self.affected = group
        self.reading.assign(self.members, EVERY_LANE)
        for member in group:
            for link in range(self.paths.first_reader[member], self.paths.first_reader[member + 1]):
                reader = self.paths.reader(link)
                place = 0
                while place < self.affected.size() and self.affected[place] != reader:
                    place += 1
                if place == self.affected.size():
                    self.affected.push_back(reader)
                    self.reading.push_back(0)
                self.reading[place] |= self.paths.present(link)
        self.evidence.resize(self.joints * self.paths.rows)
        self.choices = self.evidence
        memset(self.choices.data(), 0, self.choices.size() * sizeof(Lanes))
        self.filtered.resize(self.evidence.size())
        self.trial.resize(self.evidence.size())
        self.rule.resize(self.affected.size() * self.evidence.size())

    cdef void suppose(self, int joint) noexcept nogil:
        """Overwrites the members' paths with one joint value."""
        cdef int member
        for member in range(self.members):
            memset(&self.paths.states[self.affected[member], 0], -(joint >> member & 1), self.paths.rows * sizeof(Word))

    cdef void apply_rules(self, int count) noexcept nogil:
        """Of the first so many of the affected."""
        cdef int joint, place
        for joint in range(self.joints):
            self.suppose(joint)
            for place in range(count):
                evaluate(self.paths, self.affected[place], self.reading[place], NOBODY, self.outputs(place, joint))

    cdef void consult_expert(self, Word lanes) noexcept nogil:
        """Fills `choices` in these lanes. Members that the expert does not read make no difference."""
        cdef int joint, member, row, lane, read = 0
        cdef Lanes* logs
        for member in range(self.members):
            read |= self.expert.reads_state[self.affected[member]] << member
        for joint in range(self.joints):
            if joint & read == joint:
                self.suppose(joint)
                self.expert.rescore_all(lanes)
            for row in self.expert.stale_rows:
                logs = &self.choices[row * self.joints]
                for lane in range(LANES):
                    if joint & read != joint:
                        logs[joint].of[lane] = logs[joint & read].of[lane]
                    elif self.expert.stale[row] >> lane & 1:
                        logs[joint].of[lane] = self.expert.gain(row, lane)
        self.expert.commit(0)

    cdef void redraw_rule(self, int count) noexcept nogil:
        """Metropolis-Hastings steps, which leave `filtered` and `rule` as they are under the last rule."""
        cdef double here[LANES]
        cdef double there[LANES]
        cdef Word proposed
        self.proposals.begin(self.affected[0], count)
        if self.expert is not None:
            self.consult_expert(EVERY_LANE)
        filter_group(self, here)
        self.filtered.swap(self.trial)
        while True:
            proposed = self.proposals.propose()
            self.apply_rules(1)
            if not proposed:
                return
            if self.expert is not None and self.expert.reads_rule[self.affected[0]]:
                self.consult_expert(proposed)
            filter_group(self, there)
            keep_trial(self, self.proposals.judge(proposed, here, there))

    cdef void adopt(self) noexcept nogil:
        """Brings what follows from the drawn paths up to date."""
        cdef int component
        for component in self.affected:
            evaluate(self.paths, component, EVERY_LANE, NOBODY, &self.paths.outputs[component, 0])
        if self.expert is not None:
            self.expert.rescore_all(EVERY_LANE)
            self.expert.commit(EVERY_LANE)

    cdef inline void chances(self, int member, int joint, int row, float* on) noexcept nogil:
        """That it is on, after this joint value."""
        chances_on(self.paths, self.affected[member], row, self.outputs(member, joint)[row], EVERY_LANE * (joint >> member & 1), on)


cdef Vectorised weigh_group(GroupSampler self) noexcept nogil:
    cdef int row, joint, member, rows = self.paths.rows
    cdef size_t place
    cdef Word output, differs
    cdef float* total
    memset(self.evidence.data(), 0, self.evidence.size() * sizeof(Lanes))
    for row in range(rows):
        for joint in range(1, self.joints):
            total = self.evidence[row * self.joints + joint].of
            for member in range(self.members):
                if joint >> member & 1:
                    self.paths.add_reading(self.affected[member], row, total)
            for place in range(self.members, self.affected.size() if row + 1 < rows else 0):
                output = self.outputs(place, joint)[row + 1]
                differs = (output ^ self.outputs(place, 0)[row + 1]) & self.reading[place]
                add_gains(self.paths, self.affected[place], row + 1, output, differs, total)


cdef inline void predict(GroupSampler self, int row, int joint, Lanes chance, Lanes* predicted) noexcept nogil:
    """Adds what follows from one joint value in the row before. Given that, the members are independent."""
    cdef Lanes shares[MOST_JOINTS]
    cdef float on[LANES]
    cdef float part
    cdef int member, value, lane
    shares[0] = chance
    for member in range(self.members):
        self.chances(member, joint, row, on)
        for value in range(1 << member):
            for lane in range(LANES):
                part = shares[value].of[lane]
                shares[value + (1 << member)].of[lane] = part * on[lane]
                shares[value].of[lane] = part * (<float>1 - on[lane])
    for value in range(self.joints):
        for lane in range(LANES):
            predicted[value].of[lane] += shares[value].of[lane]


cdef Vectorised filter_group(GroupSampler self, double* scores) noexcept nogil:
    """Fills `trial`, and `scores` with the log of the sum over the members' paths."""
    cdef Lanes predicted[MOST_JOINTS]
    cdef Lanes logs[MOST_JOINTS]
    cdef Lanes first, top
    cdef Lanes* now
    cdef int row, joint, lane, exponent, place
    cdef float chance, total
    for lane in range(LANES):
        first.of[lane] = 1
        scores[lane] = 0
    for row in range(self.paths.rows):
        now = &self.trial[row * self.joints]
        memset(predicted, 0, self.joints * sizeof(Lanes))
        for joint in range(self.joints if row else 1):
            predict(self, row, joint, now[joint - self.joints] if row else first, predicted)
        # The scale is set by the likeliest value after the evidence, and never by one that cannot be.
        for lane in range(LANES):
            top.of[lane] = -1e6
        for joint in range(self.joints):
            place = row * self.joints + joint
            for lane in range(LANES):
                chance = predicted[joint].of[lane]
                exponent = exponent_of(chance)
                total = self.evidence[place].of[lane] + self.choices[place].of[lane] + exponent * <float>M_LN2
                predicted[joint].of[lane] = chance * power_of_two(-exponent)
                logs[joint].of[lane] = total
                top.of[lane] = larger(top.of[lane], total if chance > 0 else <float>-1e6)
        for joint in range(self.joints):
            for lane in range(LANES):
                total = -larger(top.of[lane] - logs[joint].of[lane], 0)
                now[joint].of[lane] = predicted[joint].of[lane] * quick_exp(larger(total, FAINTEST))
        for lane in range(LANES):
            scores[lane] += top.of[lane]
    for lane in range(LANES):
        total = 0
        for joint in range(self.joints):
            total += now[joint].of[lane]
        scores[lane] += log(total)


cdef Vectorised keep_trial(GroupSampler self, Word lanes) noexcept nogil:
    cdef Lanes* kept = self.filtered.data()
    cdef const Lanes* trial = self.trial.data()
    cdef size_t place
    cdef int lane
    cdef float old, new
    for place in range(self.trial.size() if lanes else 0):
        for lane in range(LANES):
            old = kept[place].of[lane]
            new = trial[place].of[lane]
            kept[place].of[lane] = pick(lanes, lane, old, new)


cdef Vectorised draw_group(GroupSampler self) noexcept nogil:
    """Backwards. In each row, a joint value replaces those before it with its share of their running total."""
    cdef float on[LANES]
    cdef Lanes weight, total
    cdef Dice dice = self.paths.dice()
    cdef int row, joint, member, lane
    cdef Word after, replaced
    cdef Word* path
    for row in reversed(range(self.paths.rows)):
        memset(&total, 0, sizeof(Lanes))
        for joint in range(self.joints):
            weight = self.filtered[row * self.joints + joint]
            for member in range(self.members if row + 1 < self.paths.rows else 0):
                self.chances(member, joint, row + 1, on)
                after = self.paths.states[self.affected[member], row + 1]
                for lane in range(LANES):
                    weight.of[lane] *= fabsf(pick(after, lane, 1, 0) - on[lane])
            replaced = toss(&dice, total.of, weight.of)
            for lane in range(LANES):
                total.of[lane] += weight.of[lane]
            for member in range(self.members):
                path = &self.paths.states[self.affected[member], row]
                path[0] = blend(replaced, path[0], EVERY_LANE * (joint >> member & 1))
