cdef enum:
    MAX_LEVELS = 32
    MARKS = 32  # a word's high half marks the components that take their second matrix: held, or changing


@cython.final
cdef class Trie:
    """The distinct prefixes of some words, reading one bit of the state a level.

    A node is 4 * its parent + its symbol: 0 and 1 for a bit before the noise, 2 and 3 for one that is marked.
    """

    cdef vector[uint64_t] words
    cdef bint marks  # whether any word has a mark
    cdef vector[int32_t] leaf  # [word]
    cdef vector[vector[int32_t]] nodes  # [level][node], by parent
    cdef vector[vector[int32_t]] first_child  # [level][parent], then the number of nodes
    cdef vector[int32_t] children
    cdef vector[uint64_t] sample, differing

    cdef int restart(self, int levels) except -1 nogil:
        self.nodes.resize(levels)
        self.first_child.resize(levels)
        self.leaf.assign(self.words.size(), 0)
        return 0

    cdef inline size_t parents(self, int level) noexcept nogil:
        return self.nodes[level - 1].size() if level else 1

    cdef inline int32_t first_below(self, int tier, size_t parent) noexcept nogil:
        """Its first descendant, two levels down."""
        return self.first_child[2 * tier + 1][self.first_child[2 * tier][parent]]

    cdef int grow(self, int level, int bit) except -1 nogil:
        cdef size_t word, code
        parents = self.parents(level)
        cdef int32_t count = 0
        self.children.assign(4 * parents, 0)
        for word in range(self.words.size()):
            shifted = self.words[word] >> bit
            code = 4 * self.leaf[word] + (shifted & 1) + 2 * (shifted >> MARKS & 1)
            self.leaf[word] = code
            self.children[code] = 1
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
        for word in range(self.words.size()):
            self.leaf[word] = self.children[self.leaf[word]]
        return 0

    cdef int count_children(self, int level, int levels, int32_t* counts) except -1 nogil:
        """About how many nodes the level would have, for each bit that it might read."""
        cdef size_t word
        parents = self.parents(level)
        cdef uint32_t divided
        self.sample.resize(parents)
        self.differing.assign(parents, 0)
        for word in range(self.words.size()):
            self.sample[self.leaf[word]] = self.words[word]
        for word in range(self.words.size()):
            self.differing[self.leaf[word]] |= self.words[word] ^ self.sample[self.leaf[word]]
        for bit in range(levels):
            counts[bit] = parents
        for parent in range(parents):
            divided = self.differing[parent] | self.differing[parent] >> MARKS
            if divided:
                for bit in range(levels):
                    counts[bit] += divided >> bit & 1
        return 0
