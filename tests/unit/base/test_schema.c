/* test_schema.c - the one encoder and decoder, against bytes that are put by hand. */
#include "tarn/base/schema.h"
#include "tests/unit/unit.h"

struct inner {
    uint16_t small;
};

struct sample {
    uint64_t large;
    int64_t negative;
    uint32_t bounded, zero;
    bool flag;
    struct slice bytes;
    uint8_t fixed[2];
    char text[4];
    uint64_t packed[2];
    struct inner inner;
    VECTOR(struct inner) inners;
    VECTOR(uint32_t) numbers;
    int letter;
    struct unknown_fields unknown;
};

static void encode_letter(const void *member, struct buffer *out)
{
    if (*(const int *)member != 0)
        buffer_add_byte(out, (uint8_t) * (const int *)member);
}

static bool decode_letter(struct slice bytes, struct arena *arena, void *member)
{
    (void)arena;
    *(int *)member = bytes.size == 1 ? bytes.data[0] : 0;
    return bytes.size == 1;
}

static bool sample_is_sound(const void *sample)
{
    return ((const struct sample *)sample)->large != 13;
}

static const struct codec letter_codec = {encode_letter, decode_letter};

static const struct field inner_fields[] = {FIELD(1, inner, small)};
static SCHEMA(inner_schema, inner, inner_fields, "an inner", .format = "TEST");

static const struct field sample_fields[] = {
    FIELD(2, sample, large),
    FIELD(1, sample, negative),
    FIELD(3 | FIELD_CRITICAL, sample, bounded, .max = 9),
    FIELD(4, sample, zero, .always = true),
    FIELD(5, sample, flag),
    FIELD(6, sample, bytes, .max = 3),
    FIELD(7, sample, fixed),
    FIELD(8, sample, text),
    FIELD(9, sample, packed),
    FIELD(10, sample, inner, .schema = &inner_schema),
    REPEATED(11, sample, inners, .schema = &inner_schema),
    REPEATED(12, sample, numbers, .count_max = 2),
    FIELD(13, sample, letter, .codec = &letter_codec),
};
static SCHEMA(sample_schema, sample, sample_fields, "a sample", .unknown = KEPT_IN(sample, unknown),
              .is_sound = sample_is_sound);

static int decode(const struct buffer *message, struct arena *arena, struct sample *out)
{
    struct error err;

    return schema_decode(&sample_schema, buffer_slice(message), arena, out, &err);
}

static void test_every_type_is_read_and_written_back_as_it_came(void **state)
{
    SCOPED(arena) arena = {0};
    SCOPED(buffer) message = {0};
    SCOPED(buffer) again = {0};
    struct sample sample;

    (void)state;
    field_put_uint(&message, 2, UINT64_MAX);
    field_put_uint(&message, 1, (uint64_t)-5);
    field_put_uint(&message, 3 | FIELD_CRITICAL, 9);
    field_put_uint(&message, 4, 0);
    field_put_uint(&message, 5, 1);
    field_put_bytes(&message, 6, SLICE("abc"));
    field_put_bytes(&message, 7, SLICE("\0\1"));
    field_put_bytes(&message, 8, SLICE("xyz"));
    field_put_bytes(&message, 9, SLICE("\x01\x80\x01"));
    field_put_bytes(&message, 10, SLICE("\x04\x07"));
    field_put_bytes(&message, 11, SLICE(""));
    field_put_bytes(&message, 11, SLICE("\x04\x08"));
    field_put_uint(&message, 12, 0);
    field_put_uint(&message, 12, 6);
    field_put_bytes(&message, 13, SLICE("q"));
    field_put_bytes(&message, 99 | FIELD_CRITICAL, SLICE("later"));

    assert_int_equal(decode(&message, &arena, &sample), 0);
    assert_true(sample.large == UINT64_MAX && sample.negative == -5 && sample.bounded == 9 && sample.flag);
    assert_true(slice_is(sample.bytes, "abc") && sample.fixed[1] == 1 && sample.packed[1] == 128);
    assert_string_equal(sample.text, "xyz");
    assert_true(sample.inner.small == 7 && sample.inners.count == 2 && sample.inners.items[1].small == 8);
    assert_true(sample.numbers.items[1] == 6 && sample.letter == 'q' && sample.unknown.critical);
    schema_encode(&sample_schema, &sample, &again);
    assert_true(slice_equal(buffer_slice(&again), buffer_slice(&message)));
}

static void test_what_is_empty_is_left_out(void **state)
{
    SCOPED(buffer) message = {0};
    SCOPED(buffer) expected = {0};

    (void)state;
    field_put_uint(&expected, 4, 0);
    field_put_bytes(&expected, 7, SLICE("\0\0"));
    field_put_bytes(&expected, 9, SLICE("\0\0"));
    schema_encode(&sample_schema, &(struct sample){0}, &message);
    assert_true(slice_equal(buffer_slice(&message), buffer_slice(&expected)));
}

static void test_what_does_not_fit_its_member_is_damage(void **state)
{
    static const struct {
        uint32_t number;
        uint64_t value;
        const char *bytes;
        int repeats;
    } cases[] = {
        {3, .value = 10},   {4, .value = 1ULL << 32}, {5, .value = 2},
        {5, .bytes = "x"},  {6, .value = 1},          {6, .bytes = "abcd"},
        {7, .bytes = "x"},  {8, .bytes = "wxyz"},     {9, .bytes = "\x80"},
        {10, .value = 1},   {10, .bytes = "\x04"},    {11, .bytes = "\x04\x80\x80\x04"},
        {12, .repeats = 2}, {13, .bytes = "qq"},      {2, .value = 13},
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        SCOPED(arena) arena = {0};
        SCOPED(buffer) message = {0};
        struct sample sample;

        for (int n = 0; n <= cases[i].repeats; n++)
            if (cases[i].bytes)
                field_put_bytes(&message, cases[i].number, slice_from(cases[i].bytes));
            else
                field_put_uint(&message, cases[i].number, cases[i].value);
        assert_int_equal(decode(&message, &arena, &sample), ERR_CORRUPT);
    }
}

static void test_an_unknown_field_is_skipped_unless_it_is_critical(void **state)
{
    SCOPED(buffer) message = {0};
    struct inner inner;
    struct error err;

    (void)state;
    for (uint32_t critical = 0; critical < 2; critical++) {
        message.size = 0;
        size_t mark = field_begin_sealed(&message, "TEST", 1);
        field_put_uint(&message, 50 | (critical ? FIELD_CRITICAL : 0), 1);
        field_end_sealed(&message, mark);
        assert_int_equal(schema_decode(&inner_schema, buffer_slice(&message), NULL, &inner, &err),
                         critical ? ERR_UNSUPPORTED : 0);
    }
    message.size = 0;
    schema_encode(&inner_schema, &(struct inner){300}, &message);
    assert_int_equal(schema_decode(&inner_schema, buffer_slice(&message), NULL, &inner, &err), 0);
    assert_int_equal(inner.small, 300);
    message.data[6] ^= 1;
    assert_int_equal(schema_decode(&inner_schema, buffer_slice(&message), NULL, &inner, &err), ERR_CORRUPT);
}

struct option {
    bool has_limit;
    uint32_t limit;
    struct slice prefix;
};

static int check_option(const void *option, struct error *err)
{
    return ((const struct option *)option)->limit == 13 ? error_set(err, ERR_TOO_LARGE, "unlucky") : 0;
}

static const struct field option_fields[] = {
    FIELD(1, option, limit, .present = KEPT_IN(option, has_limit)),
    FIELD(2, option, prefix, .nullable = true),
};
static SCHEMA(option_schema, option, option_fields, "an option", .check = check_option);

static void test_absent_can_differ_from_empty(void **state)
{
    SCOPED(buffer) message = {0};
    struct option option;
    struct error err;

    (void)state;
    schema_encode(&option_schema, &(struct option){.limit = 5}, &message);
    assert_int_equal(message.size, 0);
    schema_encode(&option_schema, &(struct option){.has_limit = true, .prefix = SLICE("")}, &message);
    assert_true(slice_equal(buffer_slice(&message), SLICE("\x04\x00\x09\x00")));
    assert_int_equal(schema_decode(&option_schema, buffer_slice(&message), NULL, &option, &err), 0);
    assert_true(option.has_limit && option.prefix.data);
    assert_int_equal(schema_decode(&option_schema, SLICE("\x04\x0d"), NULL, &option, &err), ERR_TOO_LARGE);
}

static void test_decoding_more_fills_the_room_that_is_there(void **state)
{
    uint32_t room[2] = {7};
    struct sample sample = {.numbers = {room, 1, 2}};
    struct error err;

    (void)state;
    assert_int_equal(schema_decode_more(&sample_schema, SLICE("\x30\x08"), NULL, &sample, &err), 0);
    assert_true(sample.numbers.count == 2 && room[0] == 7 && room[1] == 8);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_type_is_read_and_written_back_as_it_came),
        cmocka_unit_test(test_what_is_empty_is_left_out),
        cmocka_unit_test(test_what_does_not_fit_its_member_is_damage),
        cmocka_unit_test(test_an_unknown_field_is_skipped_unless_it_is_critical),
        cmocka_unit_test(test_absent_can_differ_from_empty),
        cmocka_unit_test(test_decoding_more_fills_the_room_that_is_there),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
