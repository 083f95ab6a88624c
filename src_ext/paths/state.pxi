# The hidden paths of 32 walkers, and the law of each *site*: one component in one row.
# The arrays are those of `engines/shared/path_layout.py`.

cdef int BETWEEN = 1  # the law of the updates between two rows of the data
cdef float IMPOSSIBLE = -200  # the log of 0, kept finite so that a walker who starts there can leave


cdef struct Law:
    Word follows  # no lanes if the site ignores its rule, as a first state does
    bint certain  # whether it never misses
    bint inert  # whether the two sets of `miss` differ
    float miss[2][LANES]  # the chance of the other value than the one asked for: [does the rule ask for a change]
    float gain[2][LANES]  # log-odds for the rule's value that the site matches: [does that value ask for a change]


cdef struct Site:
    int32_t law
    Word held, inverted  # by the action


cdef inline Word asked(const Law* law, const Site* site, Word output) noexcept nogil:
    return output & law.follows & ~site.held ^ site.inverted


cdef inline double chance_on(const Law* law, const Site* site, Word output, Word before, int lane) noexcept nogil:
    cdef double miss = 0 if site.held >> lane & 1 else law.miss[(output ^ before) >> lane & 1][lane]
    return 1 - miss if asked(law, site, output) >> lane & 1 else miss


cdef inline float safe_log(double chance) noexcept nogil:
    return log(chance) if chance > 0 else IMPOSSIBLE


@cython.final
cdef class Paths:
    cdef Rules rules
    cdef int components, rows, substeps
    cdef uint64_t seed
    cdef Word[:, ::1] states, outputs  # [component, row]: the value, and its rule's value on the row before
    cdef int32_t[:, ::1] actions  # [row, lane]: the one taken after that row
    cdef const int32_t[::1] design, acted_on
    cdef const int32_t[::1] first_reader, readers  # the links out of each component
    cdef const uint8_t[:, :, ::1] effects  # [design, action, component]
    cdef const float[:, :, ::1] log_odds  # [component, row, one for all or lane]: of the reading, on against off
    cdef public const int32_t[:, ::1] pool  # [walker, unknown]: earlier settings, which guide proposals
    cdef vector[Site] sites
    cdef vector[Law] laws

    def __init__(self, layout, settings, states, actions):
        cdef const int32_t[:, ::1] laws = layout.laws, effects = layout.fixed_effects
        cdef int component, row
        self.rules = Rules(layout.rules, settings)
        self.states = states
        self.actions = actions
        self.components, self.rows = states.shape
        self.substeps = layout.substeps
        self.design = layout.design
        self.acted_on = layout.acted_on
        self.first_reader = layout.first_reader
        self.readers = layout.readers
        self.effects = layout.effects
        self.log_odds = layout.log_odds
        self.outputs = np.zeros_like(states)
        self.pool = np.zeros((0, 0), np.int32)
        self.sites.resize(states.size)
        self.laws.resize(len(layout.follows))
        for row, follows in enumerate(layout.follows):
            self.laws[row].follows = EVERY_LANE if follows else 0
        with nogil:
            for component in range(self.components):
                for row in range(self.rows):
                    self.site(component, row)[0] = Site(
                        laws[component, row],
                        EVERY_LANE if effects[row, component] & HOLDS else 0,
                        EVERY_LANE if effects[row, component] & FLIPS else 0,
                    )
                evaluate(self, component, EVERY_LANE, NOBODY, &self.outputs[component, 0])
        for row in layout.unrecorded:
            for component in layout.acted_on:
                self.apply_actions(component, row)

    def set_laws(self, const double[:, :, ::1] miss, uint64_t seed):
        """miss: [law, does the rule ask for a change, lane]."""
        cdef int number, change
        self.seed = seed
        for number in range(miss.shape[0]):
            law = &self.laws[number]
            law.inert = False
            law.certain = True
            for lane in range(LANES):
                law.inert |= miss[number, 0, lane] != miss[number, 1, lane]
                for change in range(2):
                    law.certain &= miss[number, change, lane] == 0
                    law.miss[change][lane] = miss[number, change, lane]
                    law.gain[change][lane] = safe_log(1 - miss[number, change, lane]) - safe_log(miss[number, 1 - change, lane])

    cdef inline Site* site(self, int component, int row) noexcept nogil:
        return &self.sites[<Py_ssize_t>component * self.rows + row]

    cdef inline Word before(self, int component, int row) noexcept nogil:
        return self.states[component, row - 1] if row else 0

    cdef inline int reader(self, int link) noexcept nogil:
        return self.rules.links[self.readers[link], TARGET]

    cdef inline Word present(self, int link) noexcept nogil:
        return self.rules.present[self.readers[link]]

    cdef inline double odds(self, int component, int row, int lane) noexcept nogil:
        reading = self.log_odds[component, row, lane if self.log_odds.shape[2] > 1 else 0]
        return exp(reading) if reading else 1

    cdef inline void copy_reading(self, int component, int row, float* total) noexcept nogil:
        readings = &self.log_odds[component, row, 0]
        shared = readings[0]
        if self.log_odds.shape[2] > 1:
            memcpy(total, readings, LANES * sizeof(float))
        else:
            for lane in range(LANES):
                total[lane] = shared

    cdef inline uint64_t random_bits(self) noexcept nogil:
        self.seed += 0x9E3779B97F4A7C15ULL
        return scrambled(self.seed)

    cdef inline double uniform(self) noexcept nogil:
        return <int64_t>(self.random_bits() >> 11) * (1.0 / 9007199254740992.0)

    cdef inline int below(self, int count) noexcept nogil:
        """A random index."""
        return (self.random_bits() >> 32) * count >> 32

    cdef inline Word output_at(self, int target, int row, Word lanes) noexcept nogil:
        cdef Word output = 0
        if row:
            self.rules.apply(target, &self.states[0, row - 1], self.rows, 1, lanes, NOBODY, &output)
        return output

    cdef void apply_actions(self, int component, int row) noexcept nogil:
        """Takes in each lane's guess at an action that was not recorded."""
        site = self.site(component, row)
        cdef int effect
        for lane in range(LANES):
            effect = self.effects[self.design[row], self.actions[row - self.substeps, lane], component]
            site.held = with_lane(site.held, lane, effect & HOLDS)
            site.inverted = with_lane(site.inverted, lane, effect & FLIPS)

    def draw_forward(self, bint everywhere):
        """Draws sites from their rules and readings, in time order: all, or only those that cannot be as they are."""
        with nogil:
            for row in range(self.rows):
                for component in range(self.components):
                    site = self.site(component, row)
                    before = self.before(component, row)
                    law = &self.laws[site.law]
                    output = self.outputs[component, row] = self.output_at(component, row, EVERY_LANE)
                    lanes = EVERY_LANE if everywhere or not law.follows else asked(law, site, output) ^ self.states[component, row]
                    while lanes:
                        lane = pop_lane(&lanes)
                        on = chance_on(law, site, output, before, lane)
                        if everywhere or on == 0 or on == 1:
                            self.states[component, row] = with_lane(
                                self.states[component, row], lane,
                                self.uniform() * (1 - on + on * self.odds(component, row, lane)) >= 1 - on,
                            )

    def count_misses(self):
        """[law, does the rule ask for a change, did the site miss, lane], of the sites that no action holds."""
        result = np.zeros((self.laws.size(), 4, LANES), np.int32)
        cdef int32_t[:, :, ::1] counts = result
        with nogil:
            tally_misses(self, &counts[0, 0, 0])
        return result.reshape(-1, 2, 2, LANES)

    def filter(self, int lane, bint along_path, double[:, ::1] predicted):
        """The log evidence under one lane's rules and laws, if components were independent given past readings.

        Fills predicted[row, component]: the chance of being on, before that row's readings. If `along_path`,
        that is given the lane's own state in the row before.
        """
        cdef double[:, ::1] levels = np.zeros((2, self.components))
        cdef int value
        cdef double on
        total = 0.0
        with nogil:
            for row in range(self.rows):
                last = &levels[~row & 1, 0]
                for component in range(self.components):
                    site = self.site(component, row)
                    was = last[component]
                    on = 0
                    law = &self.laws[site.law]
                    for value in range(2):
                        levels[~row & 1, component] = value  # its own last value is not averaged over too soon
                        if value == 0 or self.reads_itself(component):
                            rule = self.rules.chance(component, lane, last)
                        on += (was if value else 1 - was) * (
                            rule * chance_on(law, site, EVERY_LANE, value * EVERY_LANE, lane)
                            + (1 - rule) * chance_on(law, site, 0, value * EVERY_LANE, lane)
                        )
                    levels[~row & 1, component] = was
                    on = min(max(on, 0.0), 1.0)
                    predicted[row, component] = on
                    weight = on * self.odds(component, row, lane)
                    levels[row & 1, component] = weight / (1 - on + weight)
                    if along_path:
                        levels[row & 1, component] = self.states[component, row] >> lane & 1
                    total += log(1 - on + weight)
        return total

    cdef inline Word reads_itself(self, int component) noexcept nogil:
        """The lanes in which it does."""
        cdef int link
        for link in range(self.first_reader[component], self.first_reader[component + 1]):
            if self.reader(link) == component:
                return self.present(link)
        return 0


cdef Vectorised tally_misses(Paths paths, int32_t* counts) noexcept nogil:
    cdef int kind
    for component in range(paths.components):
        for row in range(paths.rows):
            site = paths.site(component, row)
            change = paths.outputs[component, row] ^ paths.before(component, row)
            missed = asked(&paths.laws[site.law], site, paths.outputs[component, row]) ^ paths.states[component, row]
            for kind in range(4):
                lanes = (change if kind & 2 else ~change) & (missed if kind & 1 else ~missed) & ~site.held
                tally = counts + (4 * site.law + kind) * LANES
                if lanes:
                    for lane in range(LANES):
                        tally[lane] += lanes & BIT[lane] != 0


cdef Vectorised evaluate(Paths paths, int target, Word lanes, int inverted, Word* out) noexcept nogil:
    """The rule's value for every row, in these lanes."""
    cdef int row = 0
    out[0] = 0
    while row + 1 < paths.rows:
        paths.rules.apply(
            target, &paths.states[0, row], paths.rows, min(<int>BLOCK, paths.rows - 1 - row), lanes, inverted, out + row + 1
        )
        row += BLOCK
