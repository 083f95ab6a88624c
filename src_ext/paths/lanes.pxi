# Arithmetic for loops over lanes, written so that the compiler turns them into vector instructions.
# Without its cast, Cython would make a constant a double.

include "quick_exp.pxi"

cdef float SUREST = 30  # log-odds; flips are far likelier than anything beyond


cdef inline float pick(Word lanes, int lane, float low, float high) noexcept nogil:
    return high if lanes & BIT[lane] else low


cdef inline int32_t exponent_of(float value) noexcept nogil:
    """A long product keeps these apart, so that it cannot overflow."""
    cdef int32_t bits
    memcpy(&bits, &value, 4)
    return (bits >> 23) - 127


cdef inline Word toss(uint64_t key, const float* off, const float* on) noexcept nogil:
    """A bit for each lane, with these weights. The dice are Wellons's "lowbias32" hash of a random sequence."""
    cdef uint32_t die, first = key, stride = key >> 32 | 1
    cdef Word drawn = 0
    for lane in range(LANES):
        die = first + lane * stride
        die = (die ^ die >> 16) * 0x7FEB352DU
        die = (die ^ die >> 15) * 0x846CA68BU
        uniform = (<float><int32_t>(die >> 9) + <float>0.5) * <float>(1.0 / 8388608)
        drawn |= BIT[lane] & -<uint32_t>(uniform * (off[lane] + on[lane]) < on[lane])
    return drawn


cdef inline float larger(float one, float other) noexcept nogil:
    return one if one > other else other


cdef inline void chances_on(Paths paths, int component, int row, Word output, Word before, float* on) noexcept nogil:
    """`chance_on` in every lane."""
    site = paths.site(component, row)
    law = &paths.laws[site.law]
    wanted = asked(law, site, output)
    held = site.held
    change = output ^ before
    for lane in range(LANES):
        miss = law.miss[0][lane]
        other = law.miss[1][lane]
        on[lane] = pick(held, lane, pick(change, lane, miss, other), 0)
    for lane in range(LANES):
        on[lane] = fabsf(pick(wanted, lane, 0, 1) - on[lane])


cdef inline void add_gains(Paths paths, int component, int row, Word output, Word lanes, float* total) noexcept nogil:
    """In these lanes, the log-odds that a site gives for its rule's value being `output` and not the other."""
    if not lanes:
        return
    site = paths.site(component, row)
    law = &paths.laws[site.law]
    matches = ~(output ^ site.inverted ^ paths.states[component, row])
    changes = ~(output ^ paths.states[component, row - 1] ^ matches)
    cdef float gain
    lanes &= law.follows & ~site.held
    for lane in range(LANES):
        gain = law.gain[0][lane]
        other = law.gain[1][lane]
        gain = pick(changes, lane, gain, other)
        total[lane] += pick(lanes, lane, 0, pick(matches, lane, -gain, gain))


cdef struct Row:  # of the target's chain
    float odds[LANES]  # on against off, from its reading and from the next row's other sites
    float after_off[LANES]  # the chance of on
    float after_on[LANES]
    float off[LANES]  # filtered
    float on[LANES]
