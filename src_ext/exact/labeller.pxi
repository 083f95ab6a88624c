cdef enum:
    LANES = 8
    LOW_BITS = 10  # states are labelled this many bits' worth at a time, in the first-level cache
    REMEMBERED = 1 << 24  # bytes, of what batches read


@cython.final
cdef class Labeller:
    """The passes over all 2^d states, or all of a level's columns, which take most of a large diagram's time."""

    cdef int d, low_bits
    cdef const uint32_t[::1] sources  # [component]: a mask of the bits that its rule reads
    cdef vector[uint32_t] low_rows  # [component, low bits of a state]: their part of the truth table's row
    cdef const uint8_t* tables[MAX_LEVELS]  # 0 or 1 where the lanes agree, else a bit for each lane
    cdef int value_bits[MAX_LEVELS]  # 1, or LANES
    cdef int32_t[::1] labels
    cdef Numbering numbering
    cdef vector[uint32_t] examples  # [label]: the first state that has it
    cdef vector[uint8_t] seen
    cdef uint32_t remaining  # the bits that no level has read yet
    cdef size_t distinct[MAX_LEVELS]

    def __init__(self, sources):
        cdef uint32_t low
        self.sources = sources
        self.d = len(sources)
        self.numbering = Numbering()
        self.labels = np.empty(1 << self.d, np.int32)
        self.low_bits = min(self.d, LOW_BITS)
        self.low_rows.assign(self.d << self.low_bits, 0)
        for component in range(self.d):
            for bit in range(self.low_bits):
                row = gather_bits(1U << bit, self.sources[component])
                for low in range(component << self.low_bits, (component << self.low_bits) + (1U << bit)):
                    self.low_rows[low + (1U << bit)] = self.low_rows[low] | row

    cdef int64_t label_states(self, const int32_t* apart, int64_t limit) except -1 nogil:
        """Give two states one label if every lane sends both to one point, and return how many there are."""
        cdef int used, last = 0
        count = 0
        self.remaining = (1U << self.d) - 1
        while last < self.d and count <= limit:
            first = last
            used = self.d if apart else 0
            while last < self.d and used + self.value_bits[last] <= 64:
                used += self.value_bits[last]
                last += 1
            count = self.number_states(first, last, apart, limit)
            apart = &self.labels[0]
        return count

    cdef int64_t number_states(self, int first, int last, const int32_t* apart, int64_t limit) except -1 nogil:
        """By these components' next values. Past the limit it stops, and estimates the count.

        A batch's labels follow from the parts of the truth tables that it reads, and most batches repeat another's.
        """
        cdef uint64_t keys[1 << LOW_BITS]  # their values in each lane
        cdef const uint8_t* parts[MAX_LEVELS]
        cdef const uint8_t* shown[MAX_LEVELS]  # the parts that `keys` has now
        cdef string contents
        cdef unordered_map[string, size_t] first_with
        cdef size_t batch = 1U << self.low_bits, states = self.labels.shape[0]
        start = 0
        cdef int shift
        labels = &self.labels[0]
        self.numbering.restart(min(batch, <size_t>256))
        self.examples.clear()
        memset(keys, 0, 8 * batch)
        while start < states and <int64_t>self.examples.size() <= limit:
            contents.assign(<const char*>(apart + start), 4 * batch if apart else 0)
            for component in range(first, last):
                parts[component] = self.tables[component] + gather_bits(start, self.sources[component])
                contents.append(<const char*>parts[component], self.low_rows[(component + 1) * batch - 1] + 1)
            if first_with.count(contents):
                memcpy(labels + start, labels + first_with[contents], 4 * batch)
                start += batch
                continue
            if first_with.size() * contents.size() < REMEMBERED:
                first_with[contents] = start
            shift = self.d if apart else 0
            for component in range(first, last):
                table = parts[component]
                rows = self.low_rows.data() + component * batch
                if not start:
                    for low in range(batch):
                        keys[low] |= <uint64_t>table[rows[low]] << shift
                elif table != shown[component]:  # from one batch to the next, few read a bit that changed
                    for low in range(batch):
                        keys[low] ^= <uint64_t>(table[rows[low]] ^ shown[component][rows[low]]) << shift
                shown[component] = table
                shift += self.value_bits[component]
            for low in range(batch):
                label = self.numbering.number(keys[low] | (apart[start + low] if apart else 0))
                labels[start + low] = label
                if <size_t>label == self.examples.size():
                    self.examples.push_back(start + low)
            start += batch
        return self.examples.size() * (states // start)

    cdef int sum_out(self, int bit, int bits, size_t expected) except -1 nogil:
        """Leaves 2^bits columns, each labelled by the pair of labels that it had with this bit off and on."""
        columns = <size_t>1 << bits
        cdef size_t place = gather_bits(1U << bit, self.remaining)
        labels = &self.labels[0]
        self.remaining &= ~(1U << bit)
        self.numbering.restart(min(expected, columns))
        for column in range(columns):
            labels[column] = self.numbering.number(_pair_at(labels, column, place))
        return 0

    cdef int count_pairs(self, int bits, size_t drawn) except -1 nogil:
        """Sets `distinct`: for each remaining bit, how many labels `sum_out` would give a sample of columns.

        Pairs are told apart by their hashes.
        """
        cdef int position, hash_bits = 6
        cdef size_t column, slot, distinct
        columns = <size_t>1 << bits
        step = <uint64_t>1 << 63 - bits if drawn == columns else GOLDEN >> 1
        labels = &self.labels[0]
        while <size_t>1 << hash_bits < 16 * drawn:
            hash_bits += 1
        self.seen.assign(<size_t>1 << hash_bits, MAX_LEVELS)
        cdef uint8_t* seen = self.seen.data()  # the last position whose sample had each hash
        for position in range(bits + 1):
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
    off = column + (column & ~(place - 1))
    return <uint64_t>labels[off] << 32 | labels[off + place]
