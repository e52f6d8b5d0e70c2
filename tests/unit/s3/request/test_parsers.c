#include <string.h>

#include "server/s3/documents/tags.h"
#include "server/s3/request/bucket_name.h"
#include "server/s3/request/copy_source.h"
#include "server/s3/request/preconditions.h"
#include "server/s3/request/range.h"
#include "tarn/date.h"
#include "tests/unit/unit.h"

#define SOME_TIME_MS 784111777000LL
#define AT_THAT_TIME "Sun, 06 Nov 1994 08:49:37 GMT"
#define A_SECOND_BEFORE "Sun, 06 Nov 1994 08:49:36 GMT"

static void dates_are_read_in_every_form(void **state)
{
    static const char *const http[] = {AT_THAT_TIME, "Sunday, 06-Nov-94 08:49:37 GMT",
                                       "Sun Nov  6 08:49:37 1994", "Sun, 06 Nov 1994 09:49:37 +0100",
                                       "Sun, 6 Nov 1994 08:49:37 UTC"};
    static const char *const bad[] = {"",
                                      "yesterday",
                                      "Mon, 30 Feb 1994 08:49:37 GMT",
                                      "1994-13-06T08:49:37Z",
                                      "Sun, 06 Nov 1994 08:49:37 GMT x",
                                      "1994-11-06T08:49:37",
                                      "19941106T084937"};
    int64_t time_ms;

    (void)state;
    for (size_t i = 0; i < COUNT_OF(http); i++) {
        assert_true(date_parse_http(slice_from(http[i]), &time_ms));
        assert_int_equal(time_ms, SOME_TIME_MS);
    }
    assert_true(date_parse_compact(SLICE("19941106T084937Z"), &time_ms));
    assert_int_equal(time_ms, SOME_TIME_MS);
    assert_true(date_parse_iso(SLICE("1994-11-06T07:49:37.123456-01:00"), &time_ms));
    assert_int_equal(time_ms, SOME_TIME_MS + 123);
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        struct slice text = slice_from(bad[i]);

        assert_false(date_parse_http(text, &time_ms) || date_parse_iso(text, &time_ms) ||
                     date_parse_compact(text, &time_ms));
    }
    assert_string_equal(date_format_http(SOME_TIME_MS + 999).text, AT_THAT_TIME);
    assert_string_equal(date_format_iso(SOME_TIME_MS + 999).text, "1994-11-06T08:49:37.000Z");
}

static void ranges_become_spans(void **state)
{
    static const struct {
        const char *header;
        enum object_span span;
        uint64_t first, last, suffix_size;
        bool for_copy;
    } cases[] = {
        {NULL, SPAN_WHOLE, 0, 0, 0, false},
        {"0-2", SPAN_WHOLE, 0, 0, 0, false},
        {"lines=0-2", SPAN_WHOLE, 0, 0, 0, false},
        {"bytes=0-2,4-5", SPAN_WHOLE, 0, 0, 0, false},
        {"bytes=0-0", SPAN_RANGE, 0, 0, 0, true},
        {"Bytes=3-9", SPAN_RANGE, 3, 9, 0, true},
        {"bytes=3-", SPAN_RANGE, 3, UINT64_MAX, 0, false},
        {"bytes=3-99999999999999999999999", SPAN_RANGE, 3, UINT64_MAX, 0, false},
        {"bytes=-8", SPAN_SUFFIX, 0, 0, 8, false},
        {"bytes=5-4", SPAN_RANGE, UINT64_MAX, UINT64_MAX, 0, false},
        {"bytes=0--1", SPAN_RANGE, UINT64_MAX, UINT64_MAX, 0, false},
        {"bytes=-0", SPAN_RANGE, UINT64_MAX, UINT64_MAX, 0, false},
        {"bytes=a-b", SPAN_RANGE, UINT64_MAX, UINT64_MAX, 0, false},
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct object_query query = {0};
        struct error err;

        range_parse(slice_from(cases[i].header), &query);
        assert_int_equal(query.span, cases[i].span);
        assert_int_equal(query.first, cases[i].first);
        assert_int_equal(query.last, cases[i].last);
        assert_int_equal(query.suffix_size, cases[i].suffix_size);
        assert_int_equal(range_parse_copy(slice_from(cases[i].header), &query, &err) == 0, cases[i].for_copy);
    }
}

static void conditions_follow_the_order_of_http(void **state)
{
    static const struct {
        const char *match, *unmodified, *none_match, *modified;
        enum failed_precondition failed;
    } cases[] = {
        {NULL, NULL, NULL, NULL, FAILED_NONE},
        {"\"x\", \"abc\"", NULL, NULL, NULL, FAILED_NONE},
        {"\"x\"", NULL, "*", NULL, FAILED_IF_MATCH},
        {"abc", A_SECOND_BEFORE, NULL, NULL, FAILED_NONE},
        {NULL, A_SECOND_BEFORE, NULL, NULL, FAILED_IF_UNMODIFIED_SINCE},
        {NULL, AT_THAT_TIME, NULL, A_SECOND_BEFORE, FAILED_NONE},
        {"*", NULL, "\"abc\"", A_SECOND_BEFORE, FAILED_IF_NONE_MATCH},
        {NULL, NULL, "\"x\"", AT_THAT_TIME, FAILED_NONE},
        {NULL, NULL, NULL, AT_THAT_TIME, FAILED_IF_MODIFIED_SINCE},
        {NULL, "no date", NULL, "no date", FAILED_NONE},
    };
    const struct object_info object = {.etag = SLICE("abc"), .modified_ms = SOME_TIME_MS + 500};

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct preconditions conditions = {slice_from(cases[i].match), slice_from(cases[i].unmodified),
                                           slice_from(cases[i].none_match), slice_from(cases[i].modified)};

        assert_int_equal(preconditions_evaluate(&conditions, &object), cases[i].failed);
    }
    assert_true(precondition_range_applies(SLICE("\"abc\""), &object));
    assert_true(precondition_range_applies(SLICE(AT_THAT_TIME), &object));
    assert_false(precondition_range_applies(SLICE("\"x\""), &object));
    assert_false(precondition_range_applies(SLICE(A_SECOND_BEFORE), &object));
}

static void copy_sources_keep_their_keys_literal(void **state)
{
    static const char *const good[][3] = {
        {"b/k", "k", NULL},
        {"/b//a/../k", "/a/../k", NULL},
        {"b%2Fa+b%20c%2520", "a+b c%20", NULL},
        {"b/k%3FversionId=1", "k?versionId=1", NULL},
        {"b/k%3F?versionId=null", "k?", "null"},
    };
    static const char *const bad[] = {"", "b", "b/", "//k", "b/%zz", "b/%ff", "b/k?versionId="};
    SCOPED(arena) arena = {0};
    struct copy_source source;
    struct error err;

    (void)state;
    for (size_t i = 0; i < COUNT_OF(good); i++) {
        assert_int_equal(copy_source_parse(slice_from(good[i][0]), &arena, &source, &err), 0);
        assert_true(slice_is(source.bucket, "b") && slice_is(source.key, good[i][1]));
        assert_true(good[i][2] ? slice_is(source.version_id, good[i][2]) : !source.version_id.data);
    }
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_int_equal(copy_source_parse(slice_from(bad[i]), &arena, &source, &err), ERR_INVALID);
    assert_int_equal(
        copy_source_parse(slice_from(arena_printf(&arena, "b/%01025d", 0)), &arena, &source, &err),
        ERR_INVALID);
    assert_int_equal(err.reason, S3_KEY_TOO_LONG);
}

static void bucket_names_follow_the_rules(void **state)
{
    static const char *const good[] = {"abc", "0-a.b", "1.2.3", "1.2.3.4a", "a--b"};
    static const char *const bad[] = {"",     "ab",   "Abc", "a_c",         "-bc",     "ab.",    "a..c",
                                      "a.-c", "a-.c", "a/c", "192.168.5.4", "xn--abc", "a--x-s3"};
    SCOPED(arena) arena = {0};
    struct error err;

    (void)state;
    for (size_t i = 0; i < COUNT_OF(good); i++)
        assert_int_equal(bucket_name_check(slice_from(good[i]), &err), 0);
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_int_equal(bucket_name_check(slice_from(bad[i]), &err), ERR_INVALID);
    assert_int_equal(bucket_name_check(slice_from(arena_printf(&arena, "%063d", 0)), &err), 0);
    assert_int_equal(bucket_name_check(slice_from(arena_printf(&arena, "%064d", 0)), &err), ERR_INVALID);
    assert_int_equal(err.reason, S3_INVALID_BUCKET_NAME);
}

static void assert_sample_tags(const struct pairs *tags)
{
    assert_int_equal(tags->count, 2);
    assert_true(slice_is(tags->items[0].name, "a") && tags->items[0].value.size == 0);
    assert_true(slice_is(tags->items[1].name, "z z") && slice_is(tags->items[1].value, "<+&=\xc3\xa9"));
}

static void tags_survive_every_encoding(void **state)
{
    SCOPED(arena) arena = {0};
    SCOPED(buffer) xml = {0};
    SCOPED(buffer) stored = {0};
    struct pairs tags;
    struct error err;

    (void)state;
    assert_int_equal(tags_parse_header(SLICE("z+z=%3C%2B%26=%C3%A9&a"), &arena, &tags, &err), 0);
    assert_sample_tags(&tags);
    tags_write_document(&tags, &xml);
    assert_int_equal(tags_parse_document(buffer_slice(&xml), 1, &arena, &tags, &err), ERR_INVALID);
    assert_int_equal(tags_parse_document(buffer_slice(&xml), 2, &arena, &tags, &err), 0);
    assert_sample_tags(&tags);
    tags_encode(&tags, &stored);
    assert_int_equal(tags_decode(buffer_slice(&stored), &arena, &tags, &err), 0);
    assert_sample_tags(&tags);
    assert_int_equal(tags_decode(slice_of(stored.data, stored.size - 1), &arena, &tags, &err), ERR_CORRUPT);
}

static int tag_header_reason(const char *header, struct arena *arena)
{
    struct pairs tags;
    struct error err;

    return tags_parse_header(slice_from(header), arena, &tags, &err) < 0 ? err.reason : S3_NO_REASON;
}

static void tags_have_limits(void **state)
{
    static const char *const bad[] = {"a=1&a=2", "=1", "aws:a=1", "a=%01", "a=%ff", "a&b&c&d&e&f&g&h&i&j&k"};
    SCOPED(arena) arena = {0};

    (void)state;
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_int_equal(tag_header_reason(bad[i], &arena), S3_INVALID_TAG);
    assert_int_equal(tag_header_reason("a=%", &arena), S3_INVALID_ARGUMENT);
    assert_int_equal(tag_header_reason("a&b&c&d&e&f&g&h&i&j", &arena), S3_NO_REASON);
    assert_int_equal(tag_header_reason(arena_printf(&arena, "%0127d\xc3\xa9=%0256d", 0, 0), &arena),
                     S3_NO_REASON);
    assert_int_equal(tag_header_reason(arena_printf(&arena, "%0129d=1", 0), &arena), S3_INVALID_TAG);
    assert_int_equal(tag_header_reason(arena_printf(&arena, "a=%0257d", 0), &arena), S3_INVALID_TAG);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(dates_are_read_in_every_form),
        cmocka_unit_test(ranges_become_spans),
        cmocka_unit_test(conditions_follow_the_order_of_http),
        cmocka_unit_test(copy_sources_keep_their_keys_literal),
        cmocka_unit_test(bucket_names_follow_the_rules),
        cmocka_unit_test(tags_survive_every_encoding),
        cmocka_unit_test(tags_have_limits),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
