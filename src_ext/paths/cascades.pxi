# Moves that change many components together: a change of one site, rule or action, and its consequences.
#
# In time order, each site whose law the change has altered is drawn afresh from that law and its own reading.
# The reverse move would redraw the same sites, so the Metropolis-Hastings ratio is the product, over them, of
# the reading's probability under the new law against that under the old. No noise has to be paid for on the
# way, so a chain of hidden components can turn over at once, however low the noise is.
#
# A site's draw also leans as its `guide` says, and the ratio takes that out again. Otherwise it would be blind to
# the readings that follow, and would undo the flips that explain them.

cdef double GIVE_UP = 1e-8  # a cascade is abandoned once its ratio is this far from 1


cdef struct Change:
    int component, row
    Word state, output  # the lanes that it inverted


@cython.final
cdef class CascadeSampler:
    cdef Paths paths
    cdef ExpertTerm expert
    cdef RuleProposals proposals
    cdef vector[Change] changes
    cdef vector[int] due  # the components to look at in the next row
    cdef Word[::1] prompted, moved  # [component]: the lanes in which a source, or it itself, changed a row before
    cdef float[:, :, ::1] tallies  # [component, row, off or on]: how often a site had that value, against expectation
    cdef Word alive
    cdef double ratio[LANES]
    cdef double most  # a lane gives up if its ratio passes this

    def __init__(self, Paths paths, ExpertTerm expert, tallies):
        self.tallies = tallies
        self.paths = paths
        self.expert = expert
        self.proposals = RuleProposals(paths)
        self.prompted, self.moved = np.zeros((2, paths.components), np.uint32)

    def learn(self):
        """Adds the walkers to the `tallies`. The first one's laws stand for all, since any guide is valid."""
        cdef int case
        cdef Word output, before
        with nogil:
            for component in range(self.paths.components):
                for row in range(self.paths.rows):
                    site = self.paths.site(component, row)
                    state = self.paths.states[component, row]
                    odds = self.paths.odds(component, row, 0)
                    for case in range(4):
                        output = EVERY_LANE * (case % 2)
                        before = EVERY_LANE * (case // 2)
                        lanes = ~(output ^ self.paths.outputs[component, row] | before ^ self.paths.before(component, row))
                        if lanes:
                            on = chance_on(&self.paths.laws[site.law], site, output, before, 0)
                            on = on * odds / (1 - on + on * odds)
                            self.tallies[component, row, 0] += on * ones(lanes & ~state)
                            self.tallies[component, row, 1] += (1 - on) * ones(lanes & state)

    cdef inline double guide(self, int component, int row) noexcept nogil:
        """The odds that later sites give for this one being on, as Mantel and Haenszel (1959) estimate an odds ratio."""
        return (1 + self.tallies[component, row, 1]) / (1 + self.tallies[component, row, 0])

    cdef inline void begin(self, Word lanes) noexcept nogil:
        self.alive = lanes
        for lane in range(LANES):
            self.ratio[lane] = 1

    cdef void from_site(self, int component, int row) noexcept nogil:
        site = self.paths.site(component, row)
        law = &self.paths.laws[site.law]
        cdef Word flipped = 0
        state = self.paths.states[component, row]
        before = self.paths.before(component, row)
        guide = self.guide(component, row)
        self.begin(EVERY_LANE)
        for lane in range(LANES):
            on = chance_on(law, site, self.paths.outputs[component, row], before, lane)
            off = 1 - on
            on = on * guide * self.paths.odds(component, row, lane)
            self.ratio[lane] = guide if state >> lane & 1 else 1 / guide
            if state >> lane & 1:
                off, on = on, off  # now the weights of staying and of flipping
            if law.follows:
                flipped |= <Word>(self.paths.uniform() * (off + on) < on) << lane
            elif on > 0 and self.paths.uniform() < 0.8:  # much may hang on a first state, whatever its reading
                flipped = flipped | BIT[lane]
                self.ratio[lane] *= on / off
        if flipped:
            self.alive = flipped
            self.record(component, row, flipped, 0)
            self.spread(row, NOBODY)
            self.decide()

    cdef void from_rule(self, int target) noexcept nogil:
        self.proposals.begin(target, 1)
        proposed = self.proposals.propose()
        self.begin(proposed)
        self.spread(0, target)
        if self.expert is not None:
            self.expert.touch_all(self.alive & self.expert.reads[<int>SETTING, target])
        self.proposals.undo(proposed & ~self.decide(), 0)

    cdef void from_action(self, int row) noexcept nogil:
        cdef int32_t kept[LANES]
        actions = &self.paths.actions[row - self.paths.substeps, 0]
        cdef int index, component
        cdef Word proposed = 0
        for lane in range(LANES):
            kept[lane] = actions[lane]
            actions[lane] = self.paths.below(self.paths.effects.shape[1])
            proposed |= <Word>(kept[lane] != actions[lane]) << lane
        self.begin(proposed)
        for index in range(self.paths.acted_on.shape[0]):
            component = self.paths.acted_on[index]
            new = self.paths.site(component, row)
            old = new[0]
            self.paths.apply_actions(component, row)
            self.redraw(component, row, (old.held ^ new.held) | (old.inverted ^ new.inverted), &old, 0, 0)
        self.spread(row, NOBODY)
        if self.expert is not None:
            self.expert.touch(row - self.paths.substeps, proposed)
        lanes = self.decide()
        for lane in range(LANES):
            actions[lane] = actions[lane] if lanes >> lane & 1 else kept[lane]
        for index in range(self.paths.acted_on.shape[0]):
            self.paths.apply_actions(self.paths.acted_on[index], row)

    cdef inline void record(self, int component, int row, Word state, Word output) noexcept nogil:
        if state | output:
            self.paths.states[component, row] ^= state
            self.paths.outputs[component, row] ^= output
            self.changes.push_back(Change(component, row, state, output))

    cdef inline void prompt(self, int component, Word lanes) noexcept nogil:
        if lanes and not self.prompted[component]:
            self.due.push_back(component)
        self.prompted[component] |= lanes

    cdef void spread(self, int row, int rewired) noexcept nogil:
        """On from the changes in this row. A rewired target is looked at in every row."""
        cdef int link
        cdef size_t done = 0
        while row + 1 < self.paths.rows and self.alive and (rewired >= 0 or done < self.changes.size()):
            row += 1
            while done < self.changes.size():
                component = self.changes[done].component
                lanes = self.changes[done].state & self.alive
                done = done + 1
                if lanes and self.paths.laws[self.paths.site(component, row).law].inert:
                    self.moved[component] = lanes
                    self.prompt(component, lanes)
                for link in range(self.paths.first_reader[component], self.paths.first_reader[component + 1] if lanes else 0):
                    self.prompt(self.paths.reader(link), lanes & self.paths.present(link))
            if rewired >= 0:
                self.prompt(rewired, self.alive)
            for component in self.due:
                lanes = self.prompted[component]
                moved = self.moved[component]
                site = self.paths.site(component, row)
                self.prompted[component] = self.moved[component] = 0
                output = (self.paths.output_at(component, row, lanes) ^ self.paths.outputs[component, row]) & lanes
                if output | moved:
                    lanes = (output | moved) & self.paths.laws[site.law].follows & ~site.held
                    self.redraw(component, row, lanes, site, output, moved)
            self.due.clear()

    cdef inline void redraw(self, int component, int row, Word lanes, const Site* old, Word output, Word moved) noexcept nogil:
        """`output` and `moved` are the lanes in which the rule's value, and the site before this one, have changed."""
        site = self.paths.site(component, row)
        law = &self.paths.laws[site.law]
        was = self.paths.outputs[component, row]
        before = self.paths.before(component, row)
        state = self.paths.states[component, row]
        guide = self.guide(component, row)
        cdef bint is_on
        if site.law == BETWEEN and law.certain:  # nothing to draw, and no reading
            state = blend(lanes, state, was ^ output)
            lanes = 0
        while lanes:
            lane = pop_lane(&lanes)
            on = chance_on(law, site, was ^ output, before, lane)
            old_on = chance_on(law, old, was, before ^ moved, lane)
            odds = guide * self.paths.odds(component, row, lane)
            total = 1 - on + on * odds
            self.ratio[lane] *= total / (1 - old_on + old_on * odds)
            is_on = self.paths.uniform() * total >= 1 - on
            if is_on != state >> lane & 1:
                self.ratio[lane] *= 1 / guide if is_on else guide
                state ^= BIT[lane]
            if not GIVE_UP < self.ratio[lane] <= self.most:
                self.alive &= ~BIT[lane]
        self.record(component, row, state ^ self.paths.states[component, row], output)

    cdef Word decide(self) noexcept nogil:
        """Undoes the move where it is rejected, and returns the other lanes.

        By delayed acceptance, the expert's costly term is needed only where the readings accept.
        """
        cdef Word accepted = 0
        lanes = self.alive
        while lanes:
            lane = pop_lane(&lanes)
            accepted |= <Word>(self.paths.uniform() < self.ratio[lane]) << lane
        if self.expert is not None:
            for change in self.changes:
                self.expert.touch(change.row, accepted & change.state & self.expert.reads[<int>STATE, change.component])
                self.expert.touch(change.row - 1, accepted & change.output & self.expert.reads[<int>OUTPUT, change.component])
            accepted = self.expert.judge(accepted)
            self.expert.commit(accepted)
        for change in self.changes:
            self.paths.states[change.component, change.row] ^= change.state & ~accepted
            self.paths.outputs[change.component, change.row] ^= change.output & ~accepted
        self.changes.clear()
        return accepted
