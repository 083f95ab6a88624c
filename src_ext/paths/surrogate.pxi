# Many quick steps on a threshold rule with many unknown edges, under a surrogate for its score.
#
# The surrogate takes the target's last value to be the one that its reading and its readers favour. A score is
# then a sum over the rows in which the rule is on, and a walker's rule is evaluated for 32 rows at a time. It is
# exact unless the target's own past matters, and `BlockSampler` corrects for the difference.

cdef enum:
    MOST_TERMS = 10  # a rule with more regulators is left to the exact steps


cdef inline void transpose(Word* words) noexcept nogil:
    """32 x 32 bits, in place."""
    cdef Word mask = 0xFFFF, swap
    cdef int width = 16, row
    while width:
        row = 0
        while row < LANES:
            swap = (words[row] >> width ^ words[row + width]) & mask
            words[row] ^= swap << width
            words[row + width] ^= swap
            row = (row + width + 1) & ~width
        width >>= 1
        mask ^= mask << width


@cython.final
cdef class SurrogateSampler:
    cdef Paths paths
    cdef RuleProposals proposals
    cdef int words, first, links
    cdef vector[Word] sources  # [lane, link of the target, word]: a bit for each row, from the row before
    cdef vector[float] gains  # [lane, row]: the log-odds that the row gives for the rule being on
    cdef Word[:, ::1] scratch  # off, on, the current rule's values, and two for each term
    cdef const Word* term_bits[MOST_TERMS]
    cdef int64_t weights[MOST_TERMS]
    cdef int64_t least[MOST_TERMS + 1]  # that the terms from this one on can add
    cdef int64_t most[MOST_TERMS + 1]

    def __init__(self, Paths paths, RuleProposals proposals):
        self.paths = paths
        self.proposals = proposals
        self.words = (paths.rows + LANES - 1) // LANES
        self.scratch = np.zeros((4 + 2 * MOST_TERMS, self.words), np.uint32)
        self.scratch[1, :] = EVERY_LANE

    cdef void prepare(self, int target, const Row* chain, Word* favoured) noexcept nogil:
        cdef Word block[LANES]
        cdef int row, lane, link, word, source, rows = self.paths.rows
        cdef float if_off, if_on
        cdef const Word* states
        cdef const Site* site
        cdef const Law* law
        self.first = self.paths.rules.first_link[target]
        self.links = self.paths.rules.first_link[target + 1] - self.first
        self.sources.resize(<size_t>LANES * self.links * self.words)
        self.gains.assign(<size_t>LANES * LANES * self.words, 0)
        for row in range(rows):
            site = self.paths.site(target, row)
            favoured[row] = 0
            law = &self.paths.laws[site.law]
            for lane in range(LANES):
                favoured[row] |= <Word>(chain[row].odds[lane] > 1) << lane
            for lane in range(LANES if row else 0):
                if_off = chance_on(law, site, 0, favoured[row - 1], lane)
                if_on = chance_on(law, site, EVERY_LANE, favoured[row - 1], lane)
                self.gains[<size_t>lane * LANES * self.words + row] = logf(
                    (<float>1 - if_on + if_on * chain[row].odds[lane]) / (<float>1 - if_off + if_off * chain[row].odds[lane])
                )
        for link in range(1, self.links):
            source = self.paths.rules.links[self.first + link, SOURCE]
            states = favoured if source == target else &self.paths.states[source, 0]
            for word in range(self.words):
                for lane in range(LANES):
                    row = LANES * word + lane
                    block[lane] = states[row - 1] if 0 < row < rows else 0
                transpose(block)
                for lane in range(LANES):
                    self.sources[(<size_t>lane * self.links + link) * self.words + word] = block[lane]

    cdef const Word* outputs(self, int lane) noexcept nogil:
        """Of the lane's rule as its settings stand; NULL if it has too many terms."""
        cdef const int32_t* links = &self.paths.rules.links[self.first, 0]
        cdef const int32_t* settings = &self.paths.rules.settings[lane, 0]
        cdef const int64_t* weights = &self.paths.rules.weights[0]
        cdef int64_t weight
        cdef int link, unknown, terms = 0
        for link in range(1, self.links):
            unknown = links[4 * link + UNKNOWN]
            weight = weights[links[4 * link + FIRST_WEIGHT] + (settings[unknown] if unknown >= 0 else 0)]
            if weight:
                if terms == MOST_TERMS:
                    return NULL
                self.weights[terms] = weight
                self.term_bits[terms] = &self.sources[(<size_t>lane * self.links + link) * self.words]
                terms += 1
        self.least[terms] = self.most[terms] = 0
        for link in reversed(range(terms)):
            self.least[link] = self.least[link + 1] + min(self.weights[link], <int64_t>0)
            self.most[link] = self.most[link + 1] + max(self.weights[link], <int64_t>0)
        return self.decide(0, self.paths.rules.weight(self.first, lane), 3)

    cdef inline const Word* decide(self, int term, int64_t total, int place) noexcept nogil:
        if total + self.least[term] > 0:
            return &self.scratch[1, 0]
        if total + self.most[term] <= 0:
            return &self.scratch[0, 0]
        return self.branch(term, total, place)

    cdef const Word* branch(self, int term, int64_t total, int place) noexcept nogil:
        cdef const Word* low = self.decide(term + 1, total, 4 + 2 * term)
        cdef const Word* high = self.decide(term + 1, total + self.weights[term], 5 + 2 * term)
        cdef const Word* selector = self.term_bits[term]
        cdef Word* out = &self.scratch[place, 0]
        cdef int word, words = self.words
        for word in range(words):
            out[word] = blend(selector[word], low[word], high[word])
        return out

    cdef double wander(self, int lane, int tries) noexcept nogil:
        """Metropolis-Hastings steps from the lane's kept settings. Returns the change in the surrogate."""
        cdef Word* current = &self.scratch[2, 0]
        cdef const Word* trial = self.outputs(lane)
        cdef const float* gains = &self.gains[<size_t>lane * LANES * self.words]
        cdef double total = 0
        cdef float change
        cdef int word
        cdef Word rows
        if trial == NULL:
            return 0
        memcpy(current, trial, self.words * sizeof(Word))
        for _ in range(tries):
            if not self.proposals.vary(lane):
                continue
            trial = self.outputs(lane)
            change = 0
            for word in range(self.words if trial else 0):
                rows = trial[word] & ~current[word]
                while rows:
                    change = change + gains[LANES * word + lowest(rows)]
                    rows = rows & (rows - 1)
                rows = current[word] & ~trial[word]
                while rows:
                    change = change - gains[LANES * word + lowest(rows)]
                    rows = rows & (rows - 1)
            if trial and (change >= 0 or (change > -SUREST and self.paths.uniform() < exp(change))):
                memcpy(current, trial, self.words * sizeof(Word))
                total += change
                self.proposals.keep(BIT[lane])
            else:
                self.proposals.put_back(lane)
        return total
