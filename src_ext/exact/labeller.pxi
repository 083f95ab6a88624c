cdef enum:
    LANES = 8
    LOW_BITS = 10  # states are labelled this many bits' worth at a time, in the first-level cache

cdef enum Pass:
    STATES, PAIRS, SAMPLES, RENAMING


@cython.final
cdef class Share:
    """One thread's part of a pass. It numbers its own range, and the parts' numbers are then made to agree."""

    cdef Numbering numbering
    cdef vector[uint32_t] examples
    cdef vector[int32_t] renamed
    cdef vector[uint8_t] seen
    cdef size_t first, last
    cdef int64_t estimate  # of the number of states, if it stopped at the limit

    def __init__(self):
        self.numbering = Numbering()


@cython.final
cdef class Labeller:
    """The passes over all 2^d states, or all of a level's columns, which take most of a large diagram's time.

    Labels are in order of first sight, however many threads share a pass.
    """

    cdef int d, low_bits, threads
    cdef size_t shared_from
    cdef const uint32_t[::1] sources  # [component]: a mask of the bits that its rule reads
    cdef vector[uint32_t] low_rows  # [component, low bits of a state]: their part of the truth table's row
    cdef const uint8_t* tables[MAX_LEVELS]  # 0 or 1 where the lanes agree, else a bit for each lane
    cdef int value_bits[MAX_LEVELS]  # 1, or LANES
    cdef int32_t[::1] memory
    cdef int32_t* labels
    cdef int32_t* written  # where a pass puts its labels
    cdef Share whole  # the first share, which ends up with every label
    cdef list shares
    cdef object over_ranges
    # What the current pass works on:
    cdef const int32_t* apart
    cdef int first_component, last_component, bits
    cdef int64_t limit
    cdef size_t place, drawn
    cdef uint32_t remaining  # the bits that no level has read yet
    cdef size_t distinct[MAX_LEVELS]

    def __init__(self, sources, threads, over_ranges, shared_from):
        cdef int component, bit
        cdef uint32_t low, row
        self.sources, self.d, self.over_ranges, self.shared_from = sources, len(sources), over_ranges, shared_from
        self.threads = threads if 1 << self.d >= shared_from else 1
        self.shares = [Share() for _ in range(self.threads)]
        self.whole, self.memory = self.shares[0], np.empty((3 if self.threads > 1 else 2) << self.d >> 1, np.int32)
        self.low_bits = min(self.d, LOW_BITS)
        self.low_rows.assign(self.d << self.low_bits, 0)
        for component in range(self.d):
            for bit in range(self.low_bits):
                row = gather_bits(1U << bit, self.sources[component])
                for low in range(component << self.low_bits, (component << self.low_bits) + (1U << bit)):
                    self.low_rows[low + (1U << bit)] = self.low_rows[low] | row

    cdef int64_t label_states(self, const int32_t* apart, int64_t limit) except -1 nogil:
        """Give two states one label if every lane sends both to one point. Stops early past the limit."""
        cdef int used
        self.labels = self.written = &self.memory[0]
        self.apart, self.limit, self.last_component = apart, limit, 0
        self.remaining = (1U << self.d) - 1
        while self.last_component < self.d:
            self.first_component, used = self.last_component, self.d if self.apart else 0
            while self.last_component < self.d and used + self.value_bits[self.last_component] <= 64:
                used += self.value_bits[self.last_component]
                self.last_component += 1
            self.run(STATES, 1U << (self.d - self.low_bits), 1U << self.d)
            if self.whole.estimate:
                return self.whole.estimate
            self.apart = self.labels
        return self.whole.numbering.keys.size()

    cdef int sum_out(self, int bit, int bits, size_t expected) except -1 nogil:
        """Leaves 2^bits columns, each labelled by the pair of labels that it had with this bit off and on."""
        cdef int32_t* start = &self.memory[0]
        self.place, self.drawn = gather_bits(1U << bit, self.remaining), expected
        self.remaining &= ~(1U << bit)
        if self.threads > 1:  # one thread would overwrite what another has yet to read
            self.written = start + (<size_t>1 << self.d) if self.labels == start else start
        self.run(PAIRS, <size_t>1 << bits, <size_t>1 << bits)
        self.labels = self.written
        return 0

    cdef int count_pairs(self, int bits, size_t drawn) except -1 nogil:
        """Sets `distinct`: for each remaining bit, how many labels `sum_out` would give a sample of columns."""
        self.bits, self.drawn = bits, drawn
        return self.run(SAMPLES, bits + 1, drawn * bits)

    cdef int run(self, Pass kind, size_t count, size_t work) except -1 nogil:
        if self.threads == 1 or work < self.shared_from:
            self.whole.first, self.whole.last = 0, count
            return self.take(self.whole, kind)
        with gil:
            for index, share in enumerate(self.shares):
                (<Share>share).first = count * index // self.threads
                (<Share>share).last = count * (index + 1) // self.threads
            self.over_ranges(partial(self.take_shares, kind), self.threads, self.threads)
            if kind != SAMPLES:
                for share in self.shares[1:]:
                    self.adopt(share, kind)
                self.over_ranges(partial(self.take_shares, RENAMING), self.threads, self.threads)
        return 0

    def take_shares(self, Pass kind, int first, int last):
        cdef Share share
        for share in self.shares[first:last]:
            with nogil:
                self.take(share, kind)

    cdef int take(self, Share share, Pass kind) except -1 nogil:
        cdef size_t column
        if kind == STATES:
            share.first, share.last = share.first << self.low_bits, share.last << self.low_bits
            self.number_states(share)
        elif kind == PAIRS:
            self.number_pairs(share)
        elif kind == SAMPLES:
            self.sample_pairs(share)
        elif share is not self.whole and not self.whole.estimate:
            for column in range(share.first, share.last):
                self.written[column] = share.renamed[self.written[column]]
        return 0

    cdef int adopt(self, Share share, Pass kind) except -1:
        cdef size_t label
        self.whole.estimate = max(self.whole.estimate, share.estimate)
        share.renamed.resize(share.numbering.keys.size())
        for label in range(share.renamed.size()):
            share.renamed[label] = self.whole.numbering.number(share.numbering.keys[label])
            if kind == STATES and <size_t>share.renamed[label] == self.whole.examples.size():
                self.whole.examples.push_back(share.examples[label])
        return 0

    cdef int number_states(self, Share share) except -1 nogil:
        cdef uint64_t keys[1 << LOW_BITS]  # some components' values in each lane
        cdef const uint8_t* shown[MAX_LEVELS]  # the part of each truth table that `keys` has now
        cdef size_t batch = 1U << self.low_bits, low, start = share.first
        cdef int component, shift
        cdef int32_t label
        cdef int32_t* labels = self.labels
        cdef const int32_t* apart = self.apart
        cdef const uint8_t* table
        cdef const uint32_t* rows
        share.numbering.restart(min(batch, <size_t>256))
        share.examples.clear()
        share.estimate = 0
        memset(keys, 0, 8 * batch)
        while start < share.last:
            if <int64_t>share.numbering.keys.size() > self.limit:
                share.estimate = share.numbering.keys.size() * ((<size_t>1 << self.d) // (start - share.first))
                break
            shift = self.d if apart else 0
            for component in range(self.first_component, self.last_component):
                table = self.tables[component] + gather_bits(start, self.sources[component])
                rows = self.low_rows.data() + component * batch
                if start == share.first:
                    for low in range(batch):
                        keys[low] |= <uint64_t>table[rows[low]] << shift
                elif table != shown[component]:  # from one batch to the next, few read a bit that changed
                    for low in range(batch):
                        keys[low] ^= <uint64_t>(table[rows[low]] ^ shown[component][rows[low]]) << shift
                shown[component], shift = table, shift + self.value_bits[component]
            for low in range(batch):
                label = share.numbering.number(keys[low] | (apart[start + low] if apart else 0))
                labels[start + low] = label
                if <size_t>label == share.examples.size():
                    share.examples.push_back(start + low)
            start += batch
        return 0

    cdef int number_pairs(self, Share share) except -1 nogil:
        cdef size_t column, place = self.place
        cdef const int32_t* labels = self.labels
        cdef int32_t* written = self.written
        share.numbering.restart(min(self.drawn, share.last - share.first))
        for column in range(share.first, share.last):
            written[column] = share.numbering.number(_pair_at(labels, column, place))
        return 0

    cdef int sample_pairs(self, Share share) except -1 nogil:
        """For the share's range of the remaining bits. Pairs are told apart by their hashes."""
        cdef int bits = self.bits, hash_bits = 6, position
        cdef size_t columns = <size_t>1 << bits, drawn = self.drawn, draw, column, slot, distinct
        cdef uint64_t step = <uint64_t>1 << 63 - bits if drawn == columns else GOLDEN >> 1
        cdef const int32_t* labels = self.labels
        while <size_t>1 << hash_bits < 16 * drawn:
            hash_bits += 1
        share.seen.assign(<size_t>1 << hash_bits, MAX_LEVELS)
        cdef uint8_t* seen = share.seen.data()  # the last position whose sample had each hash
        for position in range(share.first, share.last):
            distinct = 0
            for draw in range(drawn):
                column = (draw * step >> (63 - bits)) & (columns - 1)
                slot = _pair_at(labels, column, <size_t>1 << position) * GOLDEN >> (64 - hash_bits)
                distinct += seen[slot] != position
                seen[slot] = position
            self.distinct[position] = distinct
        return 0


cdef inline uint64_t _pair_at(const int32_t* labels, size_t column, size_t place) noexcept nogil:
    """The labels of a column with the bit at `place` put in, off and on."""
    cdef size_t off = column + (column & ~(place - 1))
    return <uint64_t>labels[off] << 32 | labels[off + place]
