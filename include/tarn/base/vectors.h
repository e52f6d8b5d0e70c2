/* vectors.h - what every call of ISA-L must be followed by. */
#ifndef TARN_BASE_VECTORS_H
#define TARN_BASE_VECTORS_H

/* ISA-L 2.30 returns with the upper halves of the vector registers in use. Until they are cleared, Intel's
 * processors run all SSE code slowly: CRC-64 at a quarter of its rate, and SHA-256 at two thirds. */
static inline void vectors_clear_upper_halves(void)
{
#if defined(__x86_64__) && !defined(__AVX__)
    if (__builtin_cpu_supports("avx"))
        __asm__ volatile("vzeroupper");
#elif defined(__x86_64__)
    __builtin_ia32_vzeroupper(); /* the compiler may have values there, so it must know */
#endif
}

#endif
