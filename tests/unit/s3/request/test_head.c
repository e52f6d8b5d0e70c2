#include <string.h>

#include "tarn/base/buffer.h"
#include "tarn/s3_error.h"
#include "tests/unit/s3/request/heads.h"

static void keys_are_literal(void **state)
{
    static const char *const cases[][2] = {
        {"/b/a+b", "a+b"},       {"/b/a%20b", "a b"},        {"/b/a%2520b", "a%20b"},
        {"/b//a", "/a"},         {"/b/a//b/", "a//b/"},      {"/b/.", "."},
        {"/b/a/../b", "a/../b"}, {"/b/%C3%A9%3F?x=1", "é?"}, {"http://host:1/b/k", "k"},
    };
    SCOPED(arena) arena = {0};

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct s3_head head = head_of(&arena, "GET", cases[i][0], "");
        assert_slice(head.address.bucket, "b");
        assert_slice(head.address.key, cases[i][1]);
    }
    assert_null(head_of(&arena, "GET", "/b/", "").address.key.data);
    assert_null(head_of(&arena, "GET", "/", "").address.bucket.data);
    assert_slice(head_of(&arena, "GET", "/-/health/live", "").address.admin_path, "health/live");
}

static void the_host_may_name_the_bucket(void **state)
{
    SCOPED(arena) arena = {0};
    struct s3_address address = head_of(&arena, "GET", "/-/k", "host:My.Data.S3.amazonaws.com:9000").address;

    (void)state;
    assert_slice(address.bucket, "my.data");
    assert_slice(address.key, "-/k");
    assert_null(address.admin_path.data);
    assert_false(head_of(&arena, "GET", "/b", "host:s3.amazonaws.com").address.virtual_host);
    assert_false(head_of(&arena, "GET", "/b", "host:b.notamazonaws.com").address.virtual_host);
    assert_false(head_of(&arena, "GET", "/b", "host:[::1]:9000").address.virtual_host);
}

static void parameters_are_decoded(void **state)
{
    SCOPED(arena) arena = {0};
    struct query query = head_of(&arena, "GET", "/b?uploads&&prefix=a+b%2Bc=d&delimiter=", "").address.query;

    (void)state;
    assert_int_equal(query.count, 3);
    assert_slice(query_value(&query, "prefix"), "a b+c=d");
    assert_non_null(query_value(&query, "uploads").data);
    assert_non_null(query_value(&query, "delimiter").data);
    assert_null(query_value(&query, "marker").data);
}

static void assert_refused(const char *target, const char *lines, enum s3_reason reason)
{
    SCOPED(arena) arena = {0};
    struct s3_head head;
    struct error err;

    assert_true(parse_head(&arena, "GET", target, lines, &head, &err) < 0);
    assert_int_equal(err.reason, reason);
}

static void bad_heads_are_refused(void **state)
{
    static const char *const targets[] = {"", "*", "/b/%", "/b/%zz", "/b/%ff", "/b/a%00b", "/b?x=%1"};
    SCOPED(arena) arena = {0};

    (void)state;
    for (size_t i = 0; i < COUNT_OF(targets); i++)
        assert_refused(targets[i], "", S3_INVALID_URI);
    assert_int_equal(head_of(&arena, "GET", arena_printf(&arena, "/b/%01024d", 0), "").address.key.size,
                     1024);
    assert_refused(arena_printf(&arena, "/b/%01025d", 0), "", S3_KEY_TOO_LONG);
    assert_refused("/b", "x-amz-meta-a b:c", S3_INVALID_ARGUMENT);
    assert_refused("/b", arena_printf(&arena, "a:%020000d", 0), S3_REQUEST_HEADER_SECTION_TOO_LARGE);
}

static void headers_are_joined_and_adopted(void **state)
{
    SCOPED(arena) arena = {0};
    struct s3_head head = head_of(&arena, "PUT", "/b/k?X-Amz-Meta-B=url&x-amz-meta-a=url&X-Amz-Date=1",
                                  "x-amz-meta-a:1\ncontent-encoding:aws-chunked, gzip\nx-amz-meta-a:2");
    struct error err;

    (void)state;
    assert_int_equal(headers_adopt_query(&arena, &head.headers, &head.address.query, false, &err), 0);
    assert_true(headers_drop_aws_chunked(&arena, &head.headers));
    assert_int_equal(head.headers.count, 3);
    assert_slice(headers_get(&head.headers, "x-amz-meta-a"), "1,2");
    assert_slice(headers_get(&head.headers, "x-amz-meta-b"), "url");
    assert_slice(headers_get(&head.headers, "content-encoding"), "gzip");

    head = head_of(&arena, "PUT", "/b/k?x-amz-meta-a%0D%0Ab=c", "content-encoding:aws-chunked");
    assert_true(headers_drop_aws_chunked(&arena, &head.headers));
    assert_int_equal(head.headers.count, 0);
    assert_true(headers_adopt_query(&arena, &head.headers, &head.address.query, false, &err) < 0);
}

static void each_header_is_found_among_few_or_many(void **state)
{
    SCOPED(arena) arena = {0};
    SCOPED(buffer) lines = {0};

    (void)state;
    for (int count = 1; count <= 40; count++) {
        buffer_printf(&lines, "h%d:%d\n", count, count);
        struct s3_head head = head_of(&arena, "GET", "/b", buffer_string(&lines));

        for (int i = 1; i <= count; i++)
            assert_slice(headers_get(&head.headers, arena_printf(&arena, "h%d", i)),
                         arena_printf(&arena, "%d", i));
        assert_null(headers_get(&head.headers, "h0").data);
        assert_null(headers_get(&head.headers, "zz").data);
    }
}

static void every_error_has_a_name_and_a_status(void **state)
{
    struct error err;

    (void)state;
    for (enum s3_reason reason = S3_NO_REASON + 1; reason < S3_REASONS; reason++) {
        assert_true(s3_fail(&err, reason, "text") < 0);
        assert_int_equal(s3_error_reason(&err), reason);
        assert_in_range(s3_error_status(&err), 400, 599);
    }

    static const struct {
        int code;
        unsigned status;
    } cases[] = {{ERR_BUSY, 503},     {ERR_UNAVAILABLE, 503}, {ERR_UNKNOWN_OUTCOME, 503},
                 {ERR_NO_SPACE, 507}, {ERR_NOT_FOUND, 500},   {ERR_CORRUPT, 500}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        error_set(&err, cases[i].code, "/srv/drive1");
        assert_int_equal(s3_error_status(&err), cases[i].status);
        assert_null(strstr(s3_error_message(&err), "/srv"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keys_are_literal),
        cmocka_unit_test(the_host_may_name_the_bucket),
        cmocka_unit_test(parameters_are_decoded),
        cmocka_unit_test(bad_heads_are_refused),
        cmocka_unit_test(headers_are_joined_and_adopted),
        cmocka_unit_test(each_header_is_found_among_few_or_many),
        cmocka_unit_test(every_error_has_a_name_and_a_status),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
