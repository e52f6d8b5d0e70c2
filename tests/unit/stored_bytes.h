/* stored_bytes.h - compares an encoding with the bytes that users' disks hold. Never change those in a test.
 */
#ifndef TARN_TESTS_STORED_BYTES_H
#define TARN_TESTS_STORED_BYTES_H

#include "tarn/base/text.h"
#include "tests/unit/unit.h"

/* Field 77 of some later release. */
#define LATER_FIELD                                  \
    {                                                \
        .raw = {(const uint8_t *)"\xb4\x02\x09", 3 } \
    }

static inline void assert_stored(struct slice bytes, const char *expected_hex)
{
    SCOPED(buffer) hex = {0};

    text_add_hex(&hex, bytes);
    assert_string_equal(buffer_string(&hex), expected_hex);
}

#endif
