# A function that returns `Vectorised` is compiled for AVX2 and AVX-512 too, and the processor picks when it is loaded.
# No version fuses multiplications with additions, so all give the same bits.

cdef extern from *:
    """
    #if defined(__x86_64__) && defined(__GLIBC__) && defined(__GNUC__) && !defined(__clang__)
    #pragma GCC diagnostic ignored "-Wattributes"  // they are repeated in each class's table of methods
    #define VECTORISED __attribute__((target_clones("avx512f", "avx2", "default"), optimize("fp-contract=off"))) void
    #else
    #define VECTORISED void
    #endif
    """
    ctypedef void Vectorised "VECTORISED"
