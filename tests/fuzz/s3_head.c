/* s3_head.c - the request target, signatures, and single headers: ranges, dates, copy sources and tags. */
#include "server/s3/auth/verify.h"
#include "server/s3/documents/completion.h"
#include "server/s3/documents/tags.h"
#include "server/s3/request/bucket_name.h"
#include "server/s3/request/copy_source.h"
#include "server/s3/request/range.h"
#include "tarn/date.h"
#include "tests/fuzz/fuzz.h"

static const char *const domain_names[] = {"s3.test"};
static const struct host_domains domains = {domain_names, COUNT_OF(domain_names)};

void fuzz_take_request(struct slice *input, struct arena *arena, struct http_request *out)
{
    static const char *const methods[] = {"PATCH", "GET", "HEAD", "PUT", "POST", "DELETE", "OPTIONS"};
    VECTOR(struct http_header) headers = {0};
    struct slice method, target, name, value;

    slice_cut(fuzz_take_line(input), ' ', &method, &target);
    out->target = arena_copy(arena, target);
    for (size_t i = 0; i < COUNT_OF(methods); i++)
        if (slice_is(method, methods[i]))
            out->method = (enum http_method)i;
    out->method_name = methods[out->method];
    while (slice_cut(fuzz_take_line(input), ':', &name, &value))
        *ARENA_PUSH(arena, &headers) =
            (struct http_header){arena_lower_case(arena, name), arena_copy(arena, slice_trim(value))};
    out->headers = headers.items;
    out->header_count = headers.count;
    out->body_size = input->size;
}

/* ---- The target ---- */

static void run_target(struct slice input, struct arena *arena)
{
    struct slice host = fuzz_take_line(&input);
    struct s3_address address, again;
    SCOPED(buffer) escaped = {0};
    struct error err;

    if (address_parse(arena, input, host, domains, &address, &err) < 0)
        return;
    fuzz_touch(address.admin_path);
    CHECK(address.query.count <= S3_PARAMETERS_MAX);
    text_add_percent(&escaped, address.path, true);
    for (size_t i = 0; i < address.query.count; i++) {
        buffer_add_byte(&escaped, i == 0 ? '?' : '&');
        text_add_percent(&escaped, address.query.parameters[i].name, false);
        buffer_add_byte(&escaped, '=');
        text_add_percent(&escaped, address.query.parameters[i].value, false);
    }
    CHECK(address_parse(arena, buffer_slice(&escaped), host, domains, &again, &err) == 0);
    CHECK(slice_equal(again.path, address.path) && again.query.count == address.query.count);
    CHECK(slice_equal(again.bucket, address.bucket) && slice_equal(again.key, address.key));
    for (size_t i = 0; i < address.query.count; i++)
        CHECK(slice_equal(again.query.parameters[i].value, address.query.parameters[i].value));
}

const struct target target_target = {
    "target",
    run_target,
    .samples = (const char *const[]){"host\n/bucket/a%2Fb+c/../d?uploadId=1&partNumber=2&acl",
                                     "bucket.s3.test:9000\n/key?prefix=%E2%82%AC",
                                     "[::1]:9000\n/-/health/live", "host\nhttp://host/bucket/key", NULL},
};

/* ---- Signatures ---- */

static void run_signature(struct slice input, struct arena *arena)
{
    struct http_request request = {0};
    struct s3_head head = {0};
    struct signature signature;
    struct hmac key;
    struct error err;

    fuzz_take_request(&input, arena, &request);
    head.method = request.method_name;
    if (headers_parse(arena, request.headers, request.header_count, &head.headers, &err) < 0 ||
        address_parse(arena, request.target, headers_get(&head.headers, "host"), domains, &head.address,
                      &err) < 0 ||
        signature_parse(arena, &head, &signature, &err) < 0 || signature.version == SIGNATURE_NONE)
        return;
    fuzz_touch(signature.access_key);
    CHECK(signature_check_time(&signature, 1750000000000, &err) <= 0);
    if ((signature.version == SIGNATURE_V4 && sigv4_check_coverage(&head, &signature, &err) < 0) ||
        headers_adopt_query(arena, &head.headers, &head.address.query, signature.version == SIGNATURE_V2,
                            &err) < 0)
        return;
    headers_drop_aws_chunked(arena, &head.headers);
    if (signature.version == SIGNATURE_V2) {
        CHECK(!sigv2_matches(&head, &signature, SLICE("secret")));
        return;
    }
    sigv4_derive_key(SLICE("secret"), signature.scope, &key);
    CHECK(!sigv4_matches(&head, &signature, &key, SLICE(UNSIGNED_PAYLOAD)));
}

const struct target signature_target = {
    "signature",
    run_signature,
    .samples =
        (const char *const[]){
            "PUT /b/k?a=1\nhost:h\nx-amz-date:20250615T150640Z\ncontent-encoding:aws-chunked, gzip\n"
            "authorization:AWS4-HMAC-SHA256 Credential=key/20250615/us-east-1/s3/aws4_request, "
            "SignedHeaders=host;x-amz-date, Signature=" EMPTY_SHA256 "\n\n",
            "GET "
            "/b/k?X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential=key%2F20250615%2Fr%2Fs3%2Faws4_request&"
            "X-Amz-Date=20250615T150640Z&X-Amz-Expires=60&X-Amz-SignedHeaders=host&x-amz-acl=private&"
            "X-Amz-Signature=" EMPTY_SHA256 "\nhost:h\n\n",
            "GET /k?acl&versionId=1\nhost:b.s3.test\ndate:Sun, 15 Jun 2025 15:06:40 GMT\nx-amz-meta-a:1\n"
            "x-amz-meta-a:2\nauthorization:AWS key:AAAAAAAAAAAAAAAAAAAAAAAAAAA=\n\n",
            "GET /b/k?AWSAccessKeyId=key&Expires=1750000060&Signature=AAAA&content-type=a\nhost:h\n\n", NULL},
};

/* ---- Single headers ---- */

static void check_range(struct slice input)
{
    struct object_query query = {0}, copy = {0};
    struct error err;

    range_parse(input, &query);
    CHECK(query.span != SPAN_PART);
    if (range_parse_copy(input, &copy, &err) == 0)
        CHECK(copy.span == SPAN_RANGE && copy.first <= copy.last && query.span == SPAN_RANGE &&
              query.first == copy.first && query.last == copy.last);
}

static void check_date(struct slice input)
{
    const int64_t year_10000_ms = 253402300800000;
    int64_t time_ms, again_ms;

    if (!date_parse_http(input, &time_ms) && !date_parse_iso(input, &time_ms) &&
        !date_parse_compact(input, &time_ms))
        return;
    struct short_text http = date_format_http(time_ms), iso = date_format_iso(time_ms);
    if (time_ms < 0 || time_ms >= year_10000_ms)
        return;
    CHECK(date_parse_http(slice_from(http.text), &again_ms) && again_ms == time_ms - time_ms % 1000);
    CHECK(date_parse_iso(slice_from(iso.text), &again_ms) && again_ms == time_ms - time_ms % 1000);
}

static void run_header(struct slice input, struct arena *arena)
{
    struct completion completion = {0};
    struct copy_source source;
    struct pairs tags;
    struct error err;

    check_range(input);
    check_date(input);
    if (copy_source_parse(input, arena, &source, &err) == 0)
        CHECK(source.bucket.size > 0 && source.key.size > 0 && source.key.size <= OBJECT_KEY_BYTES_MAX);
    if (tags_parse_header(input, arena, &tags, &err) == 0)
        for (size_t i = 1; i < tags.count; i++)
            CHECK(i < OBJECT_TAGS_MAX && slice_compare(tags.items[i - 1].name, tags.items[i].name) < 0);
    if (completion_parse_checksum(CHECKSUM_CRC32, input, &completion, &err) == 0)
        fuzz_touch(checksum_slice(&completion.checksum));
    if (bucket_name_check(input, &err) == 0)
        CHECK(input.size >= 3 && input.size <= 63);
    etag_list_matches(input, SLICE("etag"));
}

const struct target header_target = {
    "header",
    run_header,
    .samples = (const char *const[]){"bytes=0-9", "bytes=-5", "bytes=5-,7-18446744073709551615",
                                     "Sun, 06 Nov 1994 08:49:37 GMT", "Sunday, 06-Nov-94 08:49:37 GMT",
                                     "Sun Nov  6 08:49:37 1994", "1994-11-06T08:49:37.5+01:00",
                                     "19941106T084937Z", "/bucket/a%20b?versionId=null", "b=2&a=%31",
                                     "AAAAAA==-3", "my.bucket-1", "\"a\", W/\"etag\", *", NULL},
};
