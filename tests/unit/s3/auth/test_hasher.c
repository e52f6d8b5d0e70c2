#include <stdlib.h>

#include "server/s3/auth/hasher.h"
#include "tarn/base/thread.h"
#include "tests/unit/unit.h"

#define SEED 20261231U
#define BODY_BYTES_MAX (5 * MIB)
#define UPLOADS 19 /* more than two threads' lanes */

static uint8_t sample[BODY_BYTES_MAX + UPLOADS];
static struct pool *pool;
static struct hasher *hasher;

struct upload {
    struct slice body;
    unsigned seed;
    bool breaks_off;
    struct hashing *hashing;
    struct checksum md5;
    struct thread *thread;
};

static void send_body(void *argument)
{
    struct upload *upload = argument;

    for (struct slice rest = upload->body; rest.size > 0;) {
        struct slice piece = slice_take(rest, (size_t)(rand_r(&upload->seed) % 300000));

        hashing_add(upload->hashing, piece);
        rest = slice_skip(rest, piece.size);
    }
    if (!upload->breaks_off)
        upload->md5 = hashing_finish(upload->hashing);
    hashing_free(upload->hashing);
}

static void uploads_side_by_side_each_get_their_own_md5_though_some_break_off(void **state)
{
    const size_t sizes[] = {2 * MIB, 2 * MIB + 1, 4 * MIB - 1, 3 * MIB + 55, BODY_BYTES_MAX};
    struct upload uploads[UPLOADS];
    struct error err;

    (void)state;
    for (unsigned i = 0; i < UPLOADS; i++) {
        uploads[i] = (struct upload){.body = slice_of(sample + i, sizes[i % COUNT_OF(sizes)]),
                                     .seed = SEED + i,
                                     .breaks_off = i % 4 == 3};
        assert_non_null(uploads[i].hashing = hashing_new(hasher, uploads[i].body.size));
    }
    for (size_t i = 0; i < UPLOADS; i++)
        assert_int_equal(thread_start("upload", send_body, &uploads[i], &uploads[i].thread, &err), 0);
    for (size_t i = 0; i < UPLOADS; i++) {
        struct checksum expected = digest_of(CHECKSUM_MD5, uploads[i].body);

        thread_join(uploads[i].thread);
        assert_true(uploads[i].breaks_off || checksum_equal(&uploads[i].md5, &expected));
    }
    assert_int_equal(pool_bytes_used(pool), 0);
}

static void a_stalled_upload_holds_up_no_other(void **state)
{
    struct hashing *stalled = hashing_new(hasher, BODY_BYTES_MAX);
    struct upload upload = {slice_of(sample + 1, BODY_BYTES_MAX),
                            .hashing = hashing_new(hasher, BODY_BYTES_MAX)};
    struct checksum expected = digest_of(CHECKSUM_MD5, upload.body);

    (void)state;
    hashing_add(stalled, slice_of(sample, 700 * KIB));
    send_body(&upload);
    assert_true(checksum_equal(&upload.md5, &expected));

    hashing_add(stalled, slice_of(sample + 700 * KIB, BODY_BYTES_MAX - 700 * KIB));
    struct checksum late = hashing_finish(stalled);
    expected = digest_of(CHECKSUM_MD5, slice_of(sample, BODY_BYTES_MAX));
    assert_true(checksum_equal(&late, &expected));
    hashing_free(stalled);
}

static void a_small_body_or_a_pool_half_full_leaves_the_work_to_the_caller(void **state)
{
    struct error err;

    (void)state;
    assert_null(hashing_new(hasher, MIB));
    assert_int_equal(pool_reserve(pool, pool_bytes_max(pool) / 2, 0, &err), 0);
    assert_null(hashing_new(hasher, BODY_BYTES_MAX));
    pool_unreserve(pool, pool_bytes_max(pool) / 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(uploads_side_by_side_each_get_their_own_md5_though_some_break_off),
        cmocka_unit_test(a_stalled_upload_holds_up_no_other),
        cmocka_unit_test(a_small_body_or_a_pool_half_full_leaves_the_work_to_the_caller),
    };
    unsigned seed = SEED;

    print_message("seed %u\n", SEED);
    for (size_t i = 0; i < sizeof sample; i++)
        sample[i] = (uint8_t)rand_r(&seed);
    pool = pool_new(128 * MIB);
    hasher = hasher_new(pool);
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    hasher_free(hasher);
    pool_free(pool);
    return failed;
}
