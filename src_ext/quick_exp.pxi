# An exponential that the compiler can put in vector lanes.

from libc.string cimport memcpy


cdef inline float power_of_two(int32_t exponent) noexcept nogil:
    cdef int32_t bits = (exponent + 127) << 23
    cdef float value
    memcpy(&value, &bits, 4)
    return value


cdef inline float quick_exp(float x) noexcept nogil:
    """Within 3e-6, for x within 60."""
    y = x * <float>1.442695041
    cdef int32_t whole = <int32_t>(y + <float>128.5) - 128
    z = (y - whole) * <float>0.693147181
    cubic = <float>0.5 + z * (<float>0.16666667 + z * (<float>0.04191 + z * <float>0.008374))
    return power_of_two(whole) * (<float>1 + z * (<float>1 + z * cubic))
