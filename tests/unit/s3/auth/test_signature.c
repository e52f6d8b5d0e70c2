/* The requests and signatures are the examples in Amazon's S3 API reference. */
#include <stdlib.h>
#include <string.h>

#include "server/s3/auth/payload.h"
#include "tarn/base/clock.h"
#include "tarn/s3_error.h"
#include "tests/unit/s3/request/heads.h"

#define SEED 7310U
#define SECRET SLICE("wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY")
#define COMMON "host:examplebucket.s3.amazonaws.com\nx-amz-date:20130524T000000Z\n"
#define NO_BODY "x-amz-content-sha256:" EMPTY_SHA256 "\n"
#define CREDENTIAL \
    "authorization:AWS4-HMAC-SHA256 Credential=AKIAIOSFODNN7EXAMPLE/20130524/us-east-1/s3/aws4_request"
#define SIGNED_AT_MS 1369353600000
#define PRESIGNED                                                                       \
    "/test.txt?X-Amz-Algorithm=AWS4-HMAC-SHA256"                                        \
    "&X-Amz-Credential=AKIAIOSFODNN7EXAMPLE%2F20130524%2Fus-east-1%2Fs3%2Faws4_request" \
    "&X-Amz-Date=20130524T000000Z&X-Amz-Expires=86400&X-Amz-SignedHeaders=host"         \
    "&X-Amz-Signature=aeeed9bbccd4d02ee5c0109b86d86835f995330da4c265957d157751f604d404"

static unsigned seed = SEED;

static size_t random_under(size_t bound)
{
    return (size_t)rand_r(&seed) % bound;
}

static struct signature signature_of(struct arena *arena, const struct s3_head *head)
{
    struct signature signature;
    struct error err;

    assert_int_equal(signature_parse(arena, head, &signature, &err), 0);
    return signature;
}

static bool verifies(const struct s3_head *head, const struct signature *signature, struct slice secret,
                     struct signature_chain *chain)
{
    struct slice hash =
        signature->presigned ? SLICE(UNSIGNED_PAYLOAD) : headers_get(&head->headers, "x-amz-content-sha256");
    struct hmac key;
    struct error err;

    if (signature->version == SIGNATURE_V2)
        return sigv2_matches(head, signature, secret);
    sigv4_derive_key(secret, signature->scope, &key);
    if (chain)
        chain_init(chain, signature, &key);
    return sigv4_check_coverage(head, signature, &err) == 0 && sigv4_matches(head, signature, &key, hash);
}

static const char *const examples[][3] = {
    {"GET", "/test.txt",
     COMMON NO_BODY "range:bytes=0-9\n" CREDENTIAL
                    ",SignedHeaders=host;range;x-amz-content-sha256;x-amz-date,"
                    "Signature=f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41"},
    {"PUT", "/test$file.text",
     COMMON
     "date:Fri, 24 May 2013 00:00:00 GMT\nx-amz-storage-class:REDUCED_REDUNDANCY\n"
     "x-amz-content-sha256:44ce7dd67c959e0d3524ffac1771dfbba87d2b6b4b4e99e42034a8b803f8b072\n" CREDENTIAL
     ", SignedHeaders=date;host;x-amz-content-sha256;x-amz-date;x-amz-storage-class, "
     "Signature=98ad721746da40c64f1a55b78f14c238d841ea1380cd77a1b5971af0ece108bd"},
    {"GET", "/?lifecycle",
     COMMON NO_BODY CREDENTIAL ",SignedHeaders=host;x-amz-content-sha256;x-amz-date,"
                               "Signature=fea454ca298b7da1c68078a5d1bdbfbbe0d65c699e0f91ac7a200a0136783543"},
    {"GET", "/?prefix=J&max-keys=2",
     COMMON NO_BODY CREDENTIAL ",SignedHeaders=host;x-amz-content-sha256;x-amz-date,"
                               "Signature=34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7"},
    {"GET", PRESIGNED, "host:examplebucket.s3.amazonaws.com"},
    {"GET", "/photos/puppy.jpg",
     "host:johnsmith.s3.amazonaws.com\ndate:Tue, 27 Mar 2007 19:36:42 +0000\n"
     "authorization:AWS AKIAIOSFODNN7EXAMPLE:bWq2s1WEIj+Ydj0vQ697zp+IXMU="},
    {"GET", "/?acl",
     "host:johnsmith.s3.amazonaws.com\ndate:Tue, 27 Mar 2007 19:44:46 +0000\n"
     "authorization:AWS AKIAIOSFODNN7EXAMPLE:c2WLPFtWHVgbEmeEG93a4cG37dM="},
    {"GET",
     "/photos/puppy.jpg?AWSAccessKeyId=AKIAIOSFODNN7EXAMPLE&Signature=NpgCjnDzrM%2BWFzoENXmpNDUsSn8%3D"
     "&Expires=1175139620",
     "host:johnsmith.s3.amazonaws.com"},
};

static void published_examples_verify(void **state)
{
    SCOPED(arena) arena = {0};

    (void)state;
    for (size_t i = 0; i < COUNT_OF(examples); i++) {
        struct s3_head head = head_of(&arena, examples[i][0], examples[i][1], examples[i][2]);
        struct signature signature = signature_of(&arena, &head);

        assert_slice(signature.access_key, "AKIAIOSFODNN7EXAMPLE");
        assert_true(verifies(&head, &signature, SECRET, NULL));
        assert_false(verifies(&head, &signature, SLICE("another secret"), NULL));
        head.method = "DELETE";
        assert_false(verifies(&head, &signature, SECRET, NULL));

        head = head_of(&arena, examples[i][0], examples[i][1],
                       arena_printf(&arena, "%s\nx-amz-acl:public-read", examples[i][2]));
        assert_false(verifies(&head, &signature, SECRET, NULL));
    }
}

/* Whatever a damaged request parses as, it must not name another object and still verify. */
static void damaged_requests_are_harmless(void **state)
{
    (void)state;
    for (int round = 0; round < 20000; round++) {
        const char *const *example = examples[random_under(COUNT_OF(examples))];
        SCOPED(arena) arena = {0};
        struct s3_head good = head_of(&arena, example[0], example[1], example[2]);
        char *texts[] = {arena_string(&arena, slice_from(example[1])),
                         arena_string(&arena, slice_from(example[2]))};
        char *victim = texts[random_under(2)];
        struct s3_head head;
        struct signature signature;
        struct error err;

        victim[random_under(strlen(victim))] = "/%=&,;:? x0\n"[random_under(13)];
        if (parse_head(&arena, example[0], texts[0], texts[1], &head, &err) < 0 ||
            signature_parse(&arena, &head, &signature, &err) < 0 || signature.version == SIGNATURE_NONE ||
            !verifies(&head, &signature, SECRET, NULL))
            continue;
        assert_true(slice_equal(head.address.bucket, good.address.bucket));
        assert_true(slice_equal(head.address.key, good.address.key));
    }
}

static int reason_at(const struct signature *signature, int64_t offset_ms)
{
    struct error err;

    return signature_check_time(signature, SIGNED_AT_MS + offset_ms, &err) < 0 ? err.reason : S3_NO_REASON;
}

static void signatures_hold_for_a_time(void **state)
{
    SCOPED(arena) arena = {0};
    struct s3_head head = head_of(&arena, "GET", examples[0][1], examples[0][2]);
    struct signature signature = signature_of(&arena, &head);

    (void)state;
    assert_int_equal(reason_at(&signature, 15 * MINUTE_MS), S3_NO_REASON);
    assert_int_equal(reason_at(&signature, -15 * MINUTE_MS), S3_NO_REASON);
    assert_int_equal(reason_at(&signature, 16 * MINUTE_MS), S3_REQUEST_TIME_TOO_SKEWED);
    assert_int_equal(reason_at(&signature, -16 * MINUTE_MS), S3_REQUEST_TIME_TOO_SKEWED);

    head = head_of(&arena, "GET", PRESIGNED, "");
    signature = signature_of(&arena, &head);
    assert_int_equal(reason_at(&signature, DAY_MS - 1), S3_NO_REASON);
    assert_int_equal(reason_at(&signature, DAY_MS), S3_ACCESS_DENIED);
    assert_int_equal(reason_at(&signature, -HOUR_MS), S3_ACCESS_DENIED);
}

static void the_cache_gives_each_secret_its_own_key(void **state)
{
    struct key_cache *cache = key_cache_new();

    (void)state;
    for (int round = 0; round < 3000; round++) {
        SCOPED(arena) arena = {0};
        struct slice secret =
            slice_from(arena_printf(&arena, "%0*zu", round % 2 ? 8 : 300, random_under(30)));
        struct slice scope =
            slice_from(arena_printf(&arena, "20130524/r%zu/s3/aws4_request", random_under(30)));
        struct hmac keys[2];

        key_cache_derive(cache, secret, scope, &keys[0]);
        sigv4_derive_key(secret, scope, &keys[1]);
        struct checksum results[] = {hmac_result(&keys[0]), hmac_result(&keys[1])};
        assert_true(checksum_equal(&results[0], &results[1]));
    }
    key_cache_free(cache);
}

/* ---- Chunked bodies ---- */

#define CHUNKED_COMMON                                                                             \
    "host:s3.amazonaws.com\nx-amz-date:20130524T000000Z\nx-amz-storage-class:REDUCED_REDUNDANCY\n" \
    "content-encoding:aws-chunked\nx-amz-decoded-content-length:66560\n"
#define CHUNKED_DATA_BYTES 66560

struct chunked_example {
    const char *headers;
    const char *extensions[3];
    const char *ending;
};

static const struct chunked_example chunked_examples[] = {
    {CHUNKED_COMMON
     "content-length:66824\nx-amz-content-sha256:STREAMING-AWS4-HMAC-SHA256-PAYLOAD\n" CREDENTIAL
     ",SignedHeaders=content-encoding;content-length;host;x-amz-content-sha256;x-amz-date;"
     "x-amz-decoded-content-length;x-amz-storage-class,"
     "Signature=4f232c4386841ef735655705268965c44a0e4690baa4adea153f7db9fa80a0a9",
     {";chunk-signature=ad80c730a21e5b8d04586a2213dd63b9a0e99e0e2307b0ade35a65485a288648",
      ";chunk-signature=0055627c9e194cb4542bae2aa5492e3c1575bbb81b612b7d234b86a503ef5497",
      ";chunk-signature=b6c6ea8a5354eaf15b3cb7646744f4275b71ea724fed81ceb9323e279d449df9"},
     "\r\n"},
    {CHUNKED_COMMON
     "x-amz-trailer:x-amz-checksum-crc32c\n"
     "x-amz-content-sha256:STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER\n" CREDENTIAL
     ",SignedHeaders=content-encoding;host;x-amz-content-sha256;x-amz-date;x-amz-decoded-content-length;"
     "x-amz-storage-class;x-amz-trailer,"
     "Signature=106e2a8a18243abcf37539882f36619c00e2dfc72633413f02d3b74544bfeb8e",
     {";chunk-signature=b474d8862b1487a5145d686f57f013e54db672cee1c953b3010fb58501ef5aa2",
      ";chunk-signature=1c1344b170168f8e65b41376b44b20fe354e373826ccbbe2c1d40a8cae51e5c7",
      ";chunk-signature=2ca2aba2005185cf7159c6277faf83795951dd77a3a99e6e65d5c9f85863f992"},
     "x-amz-checksum-crc32c:sOO8/Q==\r\n"
     "x-amz-trailer-signature:d81f82fc3505edab99d459891051a732e8730629a2e4a59689829ca17fe2e435\r\n\r\n"},
    /* Not Amazon's: the same data with an unsigned trailer. */
    {CHUNKED_COMMON
     "x-amz-trailer:x-amz-checksum-crc32c\nx-amz-content-sha256:STREAMING-UNSIGNED-PAYLOAD-TRAILER",
     {"", "", ""},
     "x-amz-checksum-crc32c:sOO8/Q==\r\n\r\n"},
};

static void add_chunked_body(struct buffer *wire, const struct chunked_example *example)
{
    static const size_t sizes[] = {65536, 1024, 0};

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        buffer_printf(wire, "%zx%s\r\n", sizes[i], example->extensions[i]);
        memset(buffer_extend(wire, sizes[i]), 'a', sizes[i]);
        buffer_add_string(wire, sizes[i] > 0 ? "\r\n" : example->ending);
    }
}

/* Feeds the body in random pieces. Whenever it passes, it must have given exactly the data. */
static bool decodes(const struct chunked_example *example, struct slice wire, size_t piece_max)
{
    SCOPED(arena) arena = {0};
    SCOPED(buffer) decoded = {0};
    struct s3_head head = head_of(&arena, "PUT", "/examplebucket/chunkObject.txt", example->headers);
    struct signature signature = signature_of(&arena, &head);
    struct signature_chain chain;
    struct payload_terms terms = {wire.size, GIB, true, true, true, signature.version ? &chain : NULL, NULL};
    struct payload payload;
    struct checksum md5;
    struct checksum checksum;
    struct error err;

    assert_true(signature.version == SIGNATURE_NONE || verifies(&head, &signature, SECRET, &chain));
    assert_int_equal(payload_init(&payload, &head.headers, &terms, &err), 0);
    while (wire.size > 0) {
        struct slice piece = slice_take(wire, 1 + random_under(piece_max));
        struct slice data;
        int status;

        wire = slice_skip(wire, piece.size);
        while ((status = payload_next(&payload, &piece, &data, &err)) > 0)
            buffer_add(&decoded, data);
        if (status < 0)
            return false;
    }
    if (payload_finish(&payload, &md5, &checksum, &err) < 0)
        return false;

    uint8_t *expected = memset(ARENA_ARRAY(&arena, uint8_t, CHUNKED_DATA_BYTES), 'a', CHUNKED_DATA_BYTES);
    struct checksum expected_md5 = digest_of(CHECKSUM_MD5, slice_of(expected, CHUNKED_DATA_BYTES));
    assert_true(slice_equal(buffer_slice(&decoded), slice_of(expected, CHUNKED_DATA_BYTES)));
    assert_true(checksum_equal(&md5, &expected_md5));
    return true;
}

static void chunks_decode_wherever_they_are_cut(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(chunked_examples); i++) {
        SCOPED(buffer) wire = {0};

        add_chunked_body(&wire, &chunked_examples[i]);
        for (size_t piece_max = 1; piece_max < MIB; piece_max += 1 + piece_max / 2)
            assert_true(decodes(&chunked_examples[i], buffer_slice(&wire), piece_max));
    }
}

/* All of the framing, and a sample of the data. Only the last empty line may go missing unnoticed. */
static void no_changed_or_cut_body_passes(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(chunked_examples); i++) {
        SCOPED(buffer) wire = {0};

        add_chunked_body(&wire, &chunked_examples[i]);
        for (size_t at = 0; at < wire.size - 2; at++) {
            if (wire.data[at] == 'a' && random_under(2000) > 0)
                continue;
            assert_false(decodes(&chunked_examples[i], slice_of(wire.data, at), 50000));
            wire.data[at] ^= 0x10;
            assert_false(decodes(&chunked_examples[i], buffer_slice(&wire), 50000));
            wire.data[at] ^= 0x10;
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(published_examples_verify),
        cmocka_unit_test(damaged_requests_are_harmless),
        cmocka_unit_test(signatures_hold_for_a_time),
        cmocka_unit_test(the_cache_gives_each_secret_its_own_key),
        cmocka_unit_test(chunks_decode_wherever_they_are_cut),
        cmocka_unit_test(no_changed_or_cut_body_passes),
    };

    print_message("seed %u\n", SEED);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
