/* md5_lanes.h - MD5 of several messages at once. Each step of MD5 waits for the last, so one message leaves
 * most of a core idle, and a vector register takes eight through it in about the time of one. Pure. */
#ifndef TARN_ERASURE_MD5_LANES_H
#define TARN_ERASURE_MD5_LANES_H

#include "tarn/digest.h"

#define MD5_BLOCK_BYTES 64
#define MD5_LANES_MAX 8

/* How many messages this processor takes at once: 1 or MD5_LANES_MAX. */
size_t md5_lanes(void);
/* Adds `size` bytes to each of 1 to md5_lanes() running MD5 digests. Both that and what each has had so far
 * are whole blocks. */
void md5_add_together(struct digest *const digests[], const uint8_t *const bytes[], size_t count,
                      size_t size);

#endif
