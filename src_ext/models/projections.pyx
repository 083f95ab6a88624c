# cython: initializedcheck=False
"""Where a Boolean network goes: its mean course over many trajectories, and the attractor of every state."""

include "rules.pxi"


cdef inline Word coins(double chance, uint64_t key) noexcept nogil:
    """A coin for each lane, fixed by the key. Lanes compare random digits with the chance's until they differ."""
    cdef Word heads = 0
    undecided = EVERY_LANE
    key = scrambled(key)
    while undecided and chance > 0:
        key += 0x9E3779B97F4A7C15ULL
        digits = <Word>scrambled(key)
        chance = 2 * chance
        if chance >= 1:
            heads = heads | undecided & digits
            undecided = undecided & ~digits
            chance = chance - 1
        else:
            undecided &= digits
    return heads


cdef inline void toss(double chance, uint64_t key, const int64_t* word, int count, Word* out) noexcept nogil:
    """Rows that simulate the same word of trajectories meet the same luck."""
    tossed = coins(chance, key + word[0])
    if word[0] == word[count - 1]:
        for row in range(count):
            out[row] = tossed
        return
    for row in range(count):
        if row and word[row] != word[row - 1]:
            tossed = coins(chance, key + word[row])
        out[row] = tossed


def count_on(
    Rules rules,
    const uint8_t[:, ::1] effects,  # [action, component]
    const uint8_t[::1] driven,  # [component]: whether it is drawn afresh
    const double[::1] noise,  # [component]
    double inertia,
    int substeps,
    const Word[:, ::1] starts,  # [component, word]: a trajectory in each lane
    const int32_t[::1] actions,
    const int32_t[:, ::1] holds,  # `Scenarios.holds`
    const int32_t[::1] watched,
    bint holds_first,  # whether they apply to the first state too
    uint64_t seed,
    double[:, :, :, ::1] counts,  # [case, batch of words, step, watched]
):
    """Adds up the trajectories in which each watched component is on. A row of a block is one case of one word."""
    cdef int row, count, place, code, effect
    d = rules.components
    cdef Word[:, :, ::1] work = np.empty((4, d, BLOCK), np.uint32)
    now = &work[0, 0, 0]
    asked = &work[1, 0, 0]
    held = &work[2, 0, 0]
    held_on = &work[3, 0, 0]
    cdef Word luck[BLOCK]
    cdef int64_t word[BLOCK]
    cdef int64_t case[BLOCK]
    cdef int64_t batch[BLOCK]
    cdef int64_t first = 0
    words = starts.shape[1]
    total = words * holds.shape[0]
    with nogil:
        while first < total:
            count = min(<int64_t>BLOCK, total - first)
            key = seed
            memset(held, 0, 2 * d * BLOCK * sizeof(Word))
            for row in range(count):
                word[row] = (first + row) // holds.shape[0]
                case[row] = (first + row) % holds.shape[0]
                batch[row] = word[row] * counts.shape[1] // words
                for component in range(d):
                    now[component * BLOCK + row] = starts[component, word[row]]
                for place in range(holds.shape[1]):
                    code = holds[case[row], place]
                    if code >= 0:
                        held[code // 2 * BLOCK + row] = EVERY_LANE
                        held_on[code // 2 * BLOCK + row] = -<Word>(code % 2)
            for step in range(actions.shape[0] + 1):
                if step or holds_first:
                    for place in range(d * BLOCK):
                        now[place] = now[place] & ~held[place] | held_on[place]
                for row in range(count):
                    for place in range(watched.shape[0]):
                        counts[case[row], batch[row], step, place] += ones(now[watched[place] * BLOCK + row])
                if step == actions.shape[0]:
                    break
                for substep in range(substeps):
                    for component in range(d):
                        rules.apply(component, now, BLOCK, count, EVERY_LANE, NOBODY, asked + component * BLOCK)
                    if inertia == 0:
                        now, asked = asked, now
                        continue
                    for component in range(d):
                        key = key + words
                        place = component * BLOCK
                        toss(inertia, key, word, count, luck)
                        for row in range(count):
                            now[place + row] = blend(luck[row], asked[place + row], now[place + row])
                for component in range(d):
                    key = key + words
                    place = component * BLOCK
                    effect = effects[actions[step], component]
                    toss(noise[component], key, word, count, luck)
                    kept = -<Word>(driven[component] == 0)
                    free = -<Word>(effect & HOLDS == 0)
                    flipped = -<Word>(effect & FLIPS)
                    for row in range(count):
                        now[place + row] = (now[place + row] & kept ^ luck[row]) & free ^ flipped
            first += BLOCK


def label_basins(const int64_t[::1] successors):
    """Each state's attractor, numbered from 0; and a state on each attractor."""
    result = np.full(successors.shape[0], -1, np.int32)
    cdef int32_t[::1] labels = result
    cdef vector[int64_t] examples
    cdef int32_t label, on_this_path = -2
    with nogil:
        for first in range(successors.shape[0]):
            state = first
            while labels[state] == -1:
                labels[state] = on_this_path
                state = successors[state]
            label = labels[state]
            if label == on_this_path:
                label = examples.size()
                examples.push_back(state)
            state = first
            while labels[state] == on_this_path:
                labels[state] = label
                state = successors[state]
    return result, np.array(<int64_t[:examples.size()]>examples.data())
