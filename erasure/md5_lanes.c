/* md5_lanes.c - RFC 1321's block function on vectors, working on the state that OpenSSL keeps. */
#define OPENSSL_SUPPRESS_DEPRECATED

#include "erasure/md5_lanes.h"

#if defined(__x86_64__)

#include <math.h>
#include <openssl/md5.h>
#include <string.h>

#define STEPS 64
#define INLINE static inline __attribute__((always_inline, target("avx2")))

/* One word of each message. */
typedef uint32_t words __attribute__((vector_size(4 * MD5_LANES_MAX)));

/* Written once, before main. */
static uint32_t sines[STEPS];

__attribute__((constructor)) static void build_sines(void)
{
    for (int step = 0; step < STEPS; step++)
        sines[step] = (uint32_t)(fabs(sin(step + 1)) * 0x1p32);
}

/* Eight words of each message, so that out[i] holds everyone's i-th. Three perfect shuffles transpose. */
INLINE void load_words(const uint8_t *const bytes[], size_t offset, words out[MD5_LANES_MAX])
{
#pragma GCC unroll 8
    for (size_t lane = 0; lane < MD5_LANES_MAX; lane++)
        memcpy(&out[lane], bytes[lane] + offset, sizeof(words));
#pragma GCC unroll 3
    for (int pass = 0; pass < 3; pass++) {
        const words in[] = {out[0], out[1], out[2], out[3], out[4], out[5], out[6], out[7]};

#pragma GCC unroll 4
        for (size_t i = 0; i < 4; i++) {
            out[2 * i] = __builtin_shufflevector(in[i], in[i + 4], 0, 8, 1, 9, 2, 10, 3, 11);
            out[2 * i + 1] = __builtin_shufflevector(in[i], in[i + 4], 4, 12, 5, 13, 6, 14, 7, 15);
        }
    }
}

INLINE void add_block(words state[4], const words block[16])
{
    static const struct {
        uint8_t first_word, stride, shifts[4];
    } rounds[] = {
        {0, 1, {7, 12, 17, 22}},
        {1, 5, {5, 9, 14, 20}},
        {5, 3, {4, 11, 16, 23}},
        {0, 7, {6, 10, 15, 21}},
    };
    words a = state[0], b = state[1], c = state[2], d = state[3];

#pragma GCC unroll 64
    for (unsigned step = 0; step < STEPS; step++) {
        unsigned round = step / 16, shift = rounds[round].shifts[step % 4];
        words sum = a + sines[step] + block[(rounds[round].first_word + rounds[round].stride * step) % 16];

        /* Keeps the compiler from moving these additions behind `b`, which is the last to be known. */
        __asm__("" : "+x"(sum));
        sum += round == 0   ? d ^ (b & (c ^ d))
               : round == 1 ? c ^ (d & (b ^ c))
               : round == 2 ? b ^ c ^ d
                            : c ^ (b | ~d);
        a = d;
        d = c;
        c = b;
        b += sum << shift | sum >> (32 - shift);
    }
    state[0] += a;
    state[1] += b;
    state[2] += c;
    state[3] += d;
}

INLINE void add_blocks(words state[4], const uint8_t *const bytes[], size_t size)
{
    for (size_t offset = 0; offset < size; offset += MD5_BLOCK_BYTES) {
        words block[16];

        load_words(bytes, offset, block);
        load_words(bytes, offset + sizeof(words), block + 8);
        add_block(state, block);
    }
}

__attribute__((target("avx2"))) static void add_with_avx2(words state[4], const uint8_t *const bytes[],
                                                          size_t size)
{
    add_blocks(state, bytes, size);
}

/* The same code, where a rotation and a function of three words each take one instruction. */
__attribute__((target("avx512vl"))) static void add_with_avx512(words state[4], const uint8_t *const bytes[],
                                                                size_t size)
{
    add_blocks(state, bytes, size);
}

static void add_in_lanes(struct digest *const digests[], const uint8_t *const bytes[], size_t count,
                         size_t size)
{
    const uint8_t *lanes[MD5_LANES_MAX];
    words state[4];

    for (size_t lane = 0; lane < MD5_LANES_MAX; lane++) {
        const MD5_CTX *own = (const MD5_CTX *)digests[lane % count]->state;

        lanes[lane] = bytes[lane % count];
        state[0][lane] = own->A;
        state[1][lane] = own->B;
        state[2][lane] = own->C;
        state[3][lane] = own->D;
    }
    (__builtin_cpu_supports("avx512vl") ? add_with_avx512 : add_with_avx2)(state, lanes, size);
    for (size_t lane = 0; lane < count; lane++) {
        MD5_CTX *own = (MD5_CTX *)digests[lane]->state;
        uint64_t bits = ((uint64_t)own->Nh << 32 | own->Nl) + 8 * size;

        own->A = state[0][lane];
        own->B = state[1][lane];
        own->C = state[2][lane];
        own->D = state[3][lane];
        own->Nl = (uint32_t)bits;
        own->Nh = (uint32_t)(bits >> 32);
    }
}

size_t md5_lanes(void)
{
    return __builtin_cpu_supports("avx2") ? MD5_LANES_MAX : 1;
}

void md5_add_together(struct digest *const digests[], const uint8_t *const bytes[], size_t count, size_t size)
{
    if (count == 1)
        digest_add(digests[0], slice_of(bytes[0], size));
    else
        add_in_lanes(digests, bytes, count, size);
}

#else

size_t md5_lanes(void)
{
    return 1;
}

void md5_add_together(struct digest *const digests[], const uint8_t *const bytes[], size_t count, size_t size)
{
    for (size_t i = 0; i < count; i++)
        digest_add(digests[i], slice_of(bytes[i], size));
}

#endif
