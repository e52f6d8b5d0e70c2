#include "tarn/base/clock.h"
#include "tarn/base/text.h"
#include "tests/unit/unit.h"

static void sizes_are_read_as_people_type_them(void **state)
{
    static const struct {
        const char *text;
        uint64_t bytes;
    } good[] = {
        {"0", 0},
        {"4096", 4096},
        {"256k", 256 * KIB},
        {" 256 KiB ", 256 * KIB},
        {"256KB", 256 * KIB},
        {"1.5g", 1536 * MIB},
        {"2\xc2\xa0Mi", 2 * MIB},
        {"12 bytes", 12},
    };
    static const char *const bad[] = {"",
                                      "k",
                                      "-1",
                                      "1.",
                                      "4.096",
                                      "4,096",
                                      "1 2",
                                      "1kk",
                                      "0x10",
                                      "1e3",
                                      "18446744073709551616",
                                      "16777216 TiB"};
    struct error err;
    uint64_t bytes;

    (void)state;
    for (size_t i = 0; i < COUNT_OF(good); i++) {
        assert_int_equal(text_parse_size(slice_from(good[i].text), &bytes, &err), 0);
        assert_int_equal(bytes, good[i].bytes);
    }
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_int_equal(text_parse_size(slice_from(bad[i]), &bytes, &err), ERR_INVALID);
    assert_string_equal(text_size(1536 * MIB).text, "1.5 GiB");
    assert_string_equal(text_size(16 * KIB).text, "16 KiB");
    assert_string_equal(text_size(UINT64_MAX).text, "16.0 EiB");
}

static void durations_are_read_as_people_type_them(void **state)
{
    static const struct {
        const char *text;
        int64_t ms;
    } good[] = {
        {"30", 30000},
        {"250ms", 250},
        {"10 M", 10 * MINUTE_MS},
        {"1h 30m", 90 * MINUTE_MS},
        {"0.5 days", 12 * HOUR_MS},
    };
    static const char *const bad[] = {"", "soon", "-1s", "1h30", "5 months", "99999999999999d"};
    struct error err;
    int64_t ms;

    (void)state;
    for (size_t i = 0; i < COUNT_OF(good); i++) {
        assert_int_equal(text_parse_duration(slice_from(good[i].text), &ms, &err), 0);
        assert_int_equal(ms, good[i].ms);
    }
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_int_equal(text_parse_duration(slice_from(bad[i]), &ms, &err), ERR_INVALID);
    assert_string_equal(text_duration(90 * MINUTE_MS).text, "1h 30m");
    assert_string_equal(text_duration(999).text, "999ms");
}

static void encodings_round_trip_every_byte_and_length(void **state)
{
    uint8_t bytes[256];

    (void)state;
    for (size_t size = 0; size < sizeof bytes; size++) {
        SCOPED(buffer) hex = {0};
        SCOPED(buffer) base64 = {0};
        SCOPED(buffer) percent = {0};
        SCOPED(buffer) back = {0};
        struct slice original = slice_of(bytes, size + 1);

        bytes[size] = (uint8_t)size;
        text_add_hex(&hex, original);
        text_add_base64(&base64, original);
        text_add_percent(&percent, original, false);
        assert_true(text_decode_hex(buffer_slice(&hex), &back));
        assert_true(text_decode_base64(buffer_slice(&base64), &back));
        assert_true(text_decode_percent(buffer_slice(&percent), true, &back));
        assert_int_equal(back.size, 3 * original.size);
        for (size_t i = 0; i < 3; i++)
            assert_memory_equal(back.data + i * original.size, bytes, original.size);
    }
}

static void broken_encodings_are_refused_and_append_nothing(void **state)
{
    SCOPED(buffer) out = {0};

    (void)state;
    assert_false(text_decode_hex(SLICE("abc"), &out));
    assert_false(text_decode_hex(SLICE("0g"), &out));
    assert_false(text_decode_base64(SLICE("YQ="), &out));
    assert_false(text_decode_base64(SLICE("Y=Q="), &out));
    assert_false(text_decode_base64(SLICE(" YQ="), &out));
    assert_false(text_decode_percent(SLICE("a%4"), false, &out));
    assert_false(text_decode_percent(SLICE("%zz"), false, &out));
    assert_int_equal(out.size, 0);
}

static void printable_text_keeps_letters_and_escapes_controls(void **state)
{
    SCOPED(buffer) out = {0};

    (void)state;
    text_add_printable(&out, SLICE("é\n\x1b[0m\xff\xc2\x9b"));
    assert_slice(buffer_slice(&out), "é\\x0a\\x1b[0m\\xff\\xc2\\x9b");
    assert_true(text_is_utf8(SLICE("a€😀")));
    assert_false(text_is_utf8(SLICE("\xc0\xaf")));
    assert_false(text_is_utf8(SLICE("\xed\xa0\x80")));
    assert_false(text_is_utf8(SLICE("\xe2\x82")));
    assert_int_equal(text_distance(SLICE("kitten"), SLICE("sitting")), 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_are_read_as_people_type_them),
        cmocka_unit_test(durations_are_read_as_people_type_them),
        cmocka_unit_test(encodings_round_trip_every_byte_and_length),
        cmocka_unit_test(broken_encodings_are_refused_and_append_nothing),
        cmocka_unit_test(printable_text_keeps_letters_and_escapes_controls),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
