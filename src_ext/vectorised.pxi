# A function that returns `Vectorised` is compiled for AVX2 as well, and the processor picks when it is loaded.
# Neither version fuses multiplications with additions, so both give the same bits.

cdef extern from *:
    """
    #if defined(__x86_64__) && defined(__GLIBC__) && defined(__GNUC__) && !defined(__clang__)
    #define VECTORISED __attribute__((target_clones("avx512f", "avx2", "default"))) void
    #else
    #define VECTORISED void
    #endif
    """
    ctypedef void Vectorised "VECTORISED"
