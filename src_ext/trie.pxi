cdef enum:
    MAX_LEVELS = 32
    HELD = 32  # a word's high half marks the components that are held


@cython.final
cdef class Trie:
    """The distinct prefixes of some words, reading one bit of the state a level.

    A node is 4 * its parent + its symbol: 0 and 1 for a bit before the noise, 2 and 3 for one held off or on.
    """

    cdef vector[uint64_t] words
    cdef vector[int32_t] leaf  # [word]
    cdef vector[vector[int32_t]] nodes  # [level][node], by parent
    cdef vector[vector[int32_t]] first_child  # [level][parent], then the number of nodes
    cdef vector[int32_t] children
    cdef vector[uint64_t] sample, differing

    cdef int grow(self, int levels, int* order, bint choose_order) except -1 nogil:
        cdef size_t word, parents = 1, code
        cdef int level, bit
        cdef uint32_t remaining = (1U << levels) - 1
        self.nodes.resize(levels)
        self.first_child.resize(levels)
        self.leaf.assign(self.words.size(), 0)
        for level in range(levels):
            if choose_order:
                order[level] = self.least_dividing_bit(parents, levels, remaining)
            bit = order[level]
            remaining ^= 1U << bit
            self.children.assign(4 * parents, 0)
            for word in range(self.words.size()):
                code = 4 * self.leaf[word] + (self.words[word] >> bit & 1) + 2 * (self.words[word] >> (HELD + bit) & 1)
                self.leaf[word] = code
                self.children[code] = 1
            parents = self.number_children(level, parents)
            for word in range(self.words.size()):
                self.leaf[word] = self.children[self.leaf[word]]
        return 0

    cdef int32_t number_children(self, int level, size_t parents) except -1 nogil:
        cdef int32_t count = 0, present
        cdef size_t parent, code
        self.nodes[level].resize(min(4 * parents, self.words.size()) + 1)
        self.first_child[level].resize(parents + 1)
        for parent in range(parents):
            self.first_child[level][parent] = count
            for code in range(4 * parent, 4 * parent + 4):
                present = self.children[code]
                self.children[code] = count
                self.nodes[level][count] = code
                count += present
        self.first_child[level][parents] = count
        self.nodes[level].resize(count)
        return count

    cdef int least_dividing_bit(self, size_t parents, int levels, uint32_t remaining) except -1 nogil:
        """Greedy, and it makes the products two to three times smaller than the natural order does."""
        cdef size_t word, parent
        cdef int bit, best = -1
        cdef uint32_t divided
        cdef int32_t splits[MAX_LEVELS]
        self.sample.resize(parents)
        self.differing.assign(parents, 0)
        for word in range(self.words.size()):
            self.sample[self.leaf[word]] = self.words[word]
        for word in range(self.words.size()):
            self.differing[self.leaf[word]] |= self.words[word] ^ self.sample[self.leaf[word]]
        for bit in range(levels):
            splits[bit] = 0
        for parent in range(parents):
            divided = self.differing[parent] | self.differing[parent] >> HELD
            if divided:
                for bit in range(levels):
                    splits[bit] += divided >> bit & 1
        for bit in range(levels):
            if remaining >> bit & 1 and (best < 0 or splits[bit] < splits[best]):
                best = bit
        return best
