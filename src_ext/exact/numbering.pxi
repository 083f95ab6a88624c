cdef uint64_t GOLDEN = 0x9E3779B97F4A7C15ULL  # 2^64 over the golden ratio: its multiples spread evenly


@cython.final
cdef class Numbering:
    """Numbers 64-bit keys 0, 1, 2, ... in order of first sight."""

    cdef vector[uint64_t] keys
    cdef vector[int32_t] slots
    cdef int bits

    cdef int restart(self, size_t expected) except -1 nogil:
        self.keys.clear()
        self.bits = 5
        while (<size_t>1 << self.bits) < 3 * expected:
            self.bits += 1
        self.slots.assign(<size_t>1 << self.bits, -1)
        return 0

    cdef inline size_t slot_of(self, uint64_t key) noexcept nogil:
        cdef size_t slot = (key * GOLDEN) >> (64 - self.bits)
        while self.slots[slot] >= 0 and self.keys[self.slots[slot]] != key:
            slot = (slot + 1) & (self.slots.size() - 1)
        return slot

    cdef inline int32_t number(self, uint64_t key) except -1 nogil:
        slot = self.slot_of(key)
        if self.slots[slot] >= 0:
            return self.slots[slot]
        self.slots[slot] = self.keys.size()
        self.keys.push_back(key)
        if 3 * self.keys.size() > self.slots.size():
            self.grow()
        return self.keys.size() - 1

    cdef int grow(self) except -1 nogil:
        cdef size_t known
        self.bits += 1
        self.slots.assign(<size_t>1 << self.bits, -1)
        for known in range(self.keys.size()):
            self.slots[self.slot_of(self.keys[known])] = known
        return 0
