/* The bucket settings as the catalog keeps them. These bytes are in users' catalogs, and never change. */
#include "server/s3/documents/cors.h"
#include "server/s3/documents/tags.h"
#include "server/s3/policy/acl.h"
#include "tarn/base/text.h"
#include "tests/unit/unit.h"

static void assert_stored(const struct buffer *stored, const char *expected_hex)
{
    SCOPED(buffer) hex = {0};

    text_add_hex(&hex, buffer_slice(stored));
    assert_slice(buffer_slice(&hex), expected_hex);
}

static void tags_keep_their_bytes(void **state)
{
    static const struct pair pairs[] = {{SLICE("empty"), SLICE("")}, {SLICE("team"), SLICE("vision")}};
    SCOPED(arena) arena = {0};
    SCOPED(buffer) stored = {0};
    struct pairs tags;
    struct error err;

    (void)state;
    tags_encode(&(struct pairs){0}, &stored);
    assert_stored(&stored, "");
    tags_encode(&(struct pairs){pairs, COUNT_OF(pairs)}, &stored);
    assert_stored(&stored, "05070505656d707479050e05047465616d0906766973696f6e");
    assert_int_equal(tags_decode(buffer_slice(&stored), &arena, &tags, &err), 0);
    assert_int_equal(tags.count, 2);
    assert_slice(tags.items[0].value, "");
    assert_slice(tags.items[1].name, "team");
    assert_slice(tags.items[1].value, "vision");
}

static unsigned block_stored_as(struct slice stored)
{
    return public_block_of(&(struct bucket_entry){.documents[BUCKET_PUBLIC_ACCESS_BLOCK] = stored});
}

static void a_public_access_block_keeps_its_bytes(void **state)
{
    const unsigned two = BLOCK_PUBLIC_ACLS | RESTRICT_PUBLIC_BUCKETS;
    SCOPED(buffer) none = {0};
    SCOPED(buffer) some = {0};

    (void)state;
    public_block_encode(0, &none);
    assert_stored(&none, "0400");
    public_block_encode(two, &some);
    assert_stored(&some, "0409");
    assert_int_equal(block_stored_as(buffer_slice(&some)), two);
    assert_int_equal(block_stored_as((struct slice){0}), 0);
    /* What cannot be read blocks everything. */
    assert_int_equal(block_stored_as(SLICE("\x04")), UINT32_MAX);
}

static void cors_rules_keep_their_bytes(void **state)
{
    SCOPED(arena) arena = {0};
    SCOPED(buffer) stored = {0};
    struct error err;

    (void)state;
    assert_int_equal(cors_encode(SLICE("<CORSConfiguration><CORSRule><AllowedOrigin>*</AllowedOrigin><ID/>"
                                       "<AllowedMethod>GET</AllowedMethod><MaxAgeSeconds>60</MaxAgeSeconds>"
                                       "<AllowedHeader>h</AllowedHeader><ExposeHeader>e</ExposeHeader>"
                                       "</CORSRule></CORSConfiguration>"),
                                 &arena, &stored, &err),
                     0);
    assert_stored(&stored, "051411012a05000d0347455419023630090168150165");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tags_keep_their_bytes),
        cmocka_unit_test(a_public_access_block_keeps_its_bytes),
        cmocka_unit_test(cors_rules_keep_their_bytes),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
