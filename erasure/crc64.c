/* crc64.c - CRC-64/NVME, which ISA-L 2.30 lacks.
 *
 * The CRC is reflected: bit 63 of a value is the coefficient of x^0. The fast path folds: 16 bytes that lie d
 * bits before others can be replaced by their product with x^d mod P, added to those others, and the CRC
 * stays the same. What is left in the end goes through the tables. */
#include "erasure/crc.h"
#include "tarn/base/bytes.h"
#include "tarn/digest.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

/* tables[n][b] is the effect of byte b followed by n zero bytes. Written once, before main. */
static uint64_t tables[8][256];

__attribute__((constructor)) static void build_tables(void)
{
    for (unsigned byte = 0; byte < 256; byte++) {
        uint64_t state = byte;
        for (size_t n = 0; n < COUNT_OF(tables); n++) {
            for (int bit = 0; bit < 8; bit++)
                state = (state >> 1) ^ (state & 1 ? CRC64NVME_POLYNOMIAL : 0);
            tables[n][byte] = state;
        }
    }
}

static uint64_t advance_by_table(uint64_t state, const uint8_t *at, size_t size)
{
    for (; size >= 8; at += 8, size -= 8) {
        uint64_t word = state ^ load_le64(at);
        state = 0;
#pragma GCC unroll 8
        for (unsigned n = 0; n < 8; n++)
            state ^= tables[7 - n][(word >> (8 * n)) & 0xff];
    }
    for (; size > 0; at++, size--)
        state = (state >> 8) ^ tables[0][(state ^ *at) & 0xff];
    return state;
}

uint64_t crc64nvme_portable(uint64_t crc, struct slice bytes)
{
    return ~advance_by_table(~crc, bytes.data, bytes.size);
}

#if defined(__x86_64__)

#define LANES 8
#define LANE_BYTES sizeof(__m128i)
#define ROUND_BYTES (LANES * LANE_BYTES)

static __m128i by_one_lane, by_one_round;

/* The half that comes first is 64 bits further away. A reflected carry-less product comes out multiplied by
 * x, hence the 1 less. */
static __m128i fold_factors(uint64_t distance_bits)
{
    const struct crc_kind kind = {CRC64NVME_POLYNOMIAL, 64};

    return _mm_set_epi64x((long long)crc_power_of_x(kind, distance_bits - 1),
                          (long long)crc_power_of_x(kind, distance_bits + 64 - 1));
}

__attribute__((constructor)) static void build_fold_factors(void)
{
    by_one_lane = fold_factors(8 * LANE_BYTES);
    by_one_round = fold_factors(8 * ROUND_BYTES);
}

__attribute__((target("pclmul"))) static inline __m128i fold(__m128i earlier, __m128i factors, __m128i later)
{
    return _mm_clmulepi64_si128(earlier, factors, 0x00) ^ _mm_clmulepi64_si128(earlier, factors, 0x11) ^
           later;
}

static inline __m128i load_lane(const uint8_t *round, size_t lane)
{
    return _mm_loadu_si128((const __m128i_u *)(round + lane * LANE_BYTES));
}

/* Independent lanes hide the multiplier's latency. */
__attribute__((target("pclmul"))) static uint64_t advance_by_folding(uint64_t state, const uint8_t *at,
                                                                     size_t rounds)
{
    __m128i lanes[LANES];

    for (size_t i = 0; i < LANES; i++)
        lanes[i] = load_lane(at, i);
    lanes[0] ^= _mm_cvtsi64_si128((long long)state);
    while (--rounds > 0) {
        at += ROUND_BYTES;
#pragma GCC unroll 8
        for (size_t i = 0; i < LANES; i++)
            lanes[i] = fold(lanes[i], by_one_round, load_lane(at, i));
    }

    __m128i rest = lanes[0];
    for (size_t i = 1; i < LANES; i++)
        rest = fold(rest, by_one_lane, lanes[i]);
    return advance_by_table(0, (const uint8_t *)&rest, sizeof rest);
}

uint64_t crc64nvme(uint64_t crc, struct slice bytes)
{
    size_t rounds = bytes.size / ROUND_BYTES;

    if (rounds == 0 || !__builtin_cpu_supports("pclmul"))
        return crc64nvme_portable(crc, bytes);
    return crc64nvme_portable(~advance_by_folding(~crc, bytes.data, rounds),
                              slice_skip(bytes, rounds * ROUND_BYTES));
}

#else

uint64_t crc64nvme(uint64_t crc, struct slice bytes)
{
    return crc64nvme_portable(crc, bytes);
}

#endif
