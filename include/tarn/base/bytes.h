/* bytes.h - integers in a fixed byte order. Big-endian ones sort as their bytes do. */
#ifndef TARN_BASE_BYTES_H
#define TARN_BASE_BYTES_H

#include <endian.h>
#include <stdint.h>
#include <string.h>

#define DEFINE_BYTE_ORDER(order, bits)                                        \
    static inline uint##bits##_t load_##order##bits(const uint8_t *at)        \
    {                                                                         \
        uint##bits##_t value;                                                 \
        memcpy(&value, at, sizeof value);                                     \
        return order##bits##toh(value);                                       \
    }                                                                         \
    static inline void store_##order##bits(uint8_t *at, uint##bits##_t value) \
    {                                                                         \
        value = hto##order##bits(value);                                      \
        memcpy(at, &value, sizeof value);                                     \
    }

DEFINE_BYTE_ORDER(be, 16)
DEFINE_BYTE_ORDER(be, 32)
DEFINE_BYTE_ORDER(be, 64)
DEFINE_BYTE_ORDER(le, 32)
DEFINE_BYTE_ORDER(le, 64)

#endif
