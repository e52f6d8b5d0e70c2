#include "erasure/crc.h"

static uint64_t one(struct crc_kind kind)
{
    return 1ULL << (kind.bits - 1);
}

static uint64_t multiply(struct crc_kind kind, uint64_t a, uint64_t b)
{
    uint64_t product = 0;

    for (uint64_t term = one(kind); term != 0; term >>= 1) {
        product ^= a & term ? b : 0;
        b = (b >> 1) ^ (b & 1 ? kind.polynomial : 0);
    }
    return product;
}

static uint64_t power(struct crc_kind kind, uint64_t base, uint64_t exponent)
{
    uint64_t result = one(kind);

    for (; exponent != 0; exponent >>= 1) {
        if (exponent & 1)
            result = multiply(kind, result, base);
        base = multiply(kind, base, base);
    }
    return result;
}

uint64_t crc_power_of_x(struct crc_kind kind, uint64_t exponent)
{
    return power(kind, one(kind) >> 1, exponent);
}

/* These CRCs start from and end with the same all-ones mask, so the masks cancel. */
uint64_t crc_combine(struct crc_kind kind, uint64_t first, uint64_t second, uint64_t second_size)
{
    return multiply(kind, first, power(kind, one(kind) >> 8, second_size)) ^ second;
}
