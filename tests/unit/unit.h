/* unit.h - cmocka with the headers that it needs first, and what most tests assert. */
#ifndef TARN_TESTS_UNIT_H
#define TARN_TESTS_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "tarn/base/slice.h"

#define assert_slice(actual, expected)                                               \
    do {                                                                             \
        struct slice got_ = (actual), wanted_ = slice_from(expected);                \
        if (!slice_equal(got_, wanted_))                                             \
            fail_msg("'%.*s' is not '%.*s'", SLICE_ARGS(got_), SLICE_ARGS(wanted_)); \
    } while (0)

#endif
