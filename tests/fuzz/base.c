/* base.c - the text and field decoders. */
#include "tarn/base/field.h"
#include "tarn/base/text.h"
#include "tarn/catalog.h"
#include "tests/fuzz/fuzz.h"

static void add_percent(struct buffer *out, struct slice bytes)
{
    text_add_percent(out, bytes, bytes.size % 2);
}

static bool decode_percent(struct slice text, struct buffer *out)
{
    return text_decode_percent(text, text.size % 2, out);
}

static void check_encoding(struct slice input, void (*encode)(struct buffer *, struct slice),
                           bool (*decode)(struct slice, struct buffer *))
{
    SCOPED(buffer) text = {0};
    SCOPED(buffer) bytes = {0};

    CHECK(decode(input, &bytes) ? bytes.size <= input.size : bytes.size == 0);
    bytes.size = 0;
    encode(&text, input);
    CHECK(decode(buffer_slice(&text), &bytes) && slice_equal(buffer_slice(&bytes), input));
}

static void check_quantities(struct slice input, struct arena *arena)
{
    struct profile profile;
    struct error err;
    uint64_t number, again;
    int64_t duration_ms;

    if (text_parse_u64(input, &number))
        CHECK(text_parse_u64(slice_from(arena_printf(arena, "%llu", (unsigned long long)number)), &again) &&
              again == number);
    if (text_parse_size(input, &number, &err) == 0)
        CHECK(text_size(number).text[0]);
    if (text_parse_duration(input, &duration_ms, &err) == 0)
        CHECK(duration_ms >= 0 && text_duration(duration_ms).text[0]);
    if (profile_parse(input, &profile, &err) == 0)
        CHECK(profile.k > 0 && profile.k <= PROFILE_SHARDS_MAX &&
              profile.m <= PROFILE_SHARDS_MAX - profile.k);
}

static void run_text(struct slice input, struct arena *arena)
{
    SCOPED(buffer) printable = {0};

    check_encoding(input, text_add_hex, text_decode_hex);
    check_encoding(input, text_add_base64, text_decode_base64);
    check_encoding(input, add_percent, decode_percent);
    check_quantities(input, arena);
    text_add_printable(&printable, input);
    CHECK(text_is_utf8(buffer_slice(&printable)));
    for (size_t i = 0; i < printable.size; i++)
        CHECK(printable.data[i] >= ' ');
    CHECK(text_distance(slice_take(input, input.size / 2), slice_skip(input, input.size / 2)) <= input.size);
}

const struct target text_target = {
    "text",
    run_text,
    .samples = (const char *const[]){"00ff", "aGVsbG8=", "a%2Fb+c", "18446744073709551615", "1.5 GiB",
                                     "1h30m", "2 days", "8+4", "\xe2\x82\xac", NULL},
};

static int recode_fields(struct slice input, struct arena *arena, struct buffer *out, struct error *err)
{
    struct unknown_fields unknown = {0};
    struct slice message;

    if (field_unseal(input, "TEST", 1, &message, err) < 0)
        return err->code;
    size_t sealed = field_begin_sealed(out, "TEST", 1);
    struct field_reader in = field_read(message);
    while (field_next(&in)) {
        uint32_t number = in.number | (in.critical ? FIELD_CRITICAL : 0);

        if (in.number % 3 == 0)
            field_keep(&in, arena, &unknown);
        else if (in.is_bytes)
            field_put_bytes(out, number, field_bytes(&in));
        else
            field_put_uint(out, number, in.number % 2 ? field_at_most(&in, UINT32_MAX) : field_u64(&in));
    }
    buffer_add(out, unknown.raw);
    field_end_sealed(out, sealed);
    return field_finish(&in, "a message", err);
}

static void run_field(struct slice input, struct arena *arena)
{
    fuzz_round_trip(recode_fields, input, arena);
    for (uint64_t value, again; varint_take(&input, &value);) {
        SCOPED(buffer) bytes = {0};

        varint_put(&bytes, value);
        struct slice rest = buffer_slice(&bytes);
        CHECK(varint_take(&rest, &again) && again == value && rest.size == 0);
    }
}

static void seed_field(struct arena *arena)
{
    SCOPED(buffer) input = {0};
    size_t sealed = field_begin_sealed(&input, "TEST", 1);

    field_put_uint(&input, 2, UINT64_MAX);
    field_put_bytes(&input, 3 | FIELD_CRITICAL, sample_blob(arena));
    field_put_bytes(&input, 1000, SLICE("bytes"));
    field_end_sealed(&input, sealed);
    fuzz_seed(&input);
}

const struct target field_target = {"field", run_field, .seed = seed_field};
