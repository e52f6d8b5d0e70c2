/* crc.h - arithmetic on reflected CRCs, as polynomials over GF(2) modulo the CRC's own. */
#ifndef TARN_ERASURE_CRC_H
#define TARN_ERASURE_CRC_H

#include "tarn/base/slice.h"

#define CRC32_POLYNOMIAL 0xedb88320U
#define CRC32C_POLYNOMIAL 0x82f63b78U
#define CRC64NVME_POLYNOMIAL 0x9a6c9329ac4bc9b5U

struct crc_kind {
    uint64_t polynomial;
    unsigned bits;
};

uint64_t crc_power_of_x(struct crc_kind kind, uint64_t exponent);
uint64_t crc_combine(struct crc_kind kind, uint64_t first, uint64_t second, uint64_t second_size);

/* What crc64nvme falls back on, where the processor has no carry-less multiplication. */
uint64_t crc64nvme_portable(uint64_t crc, struct slice bytes);

#endif
