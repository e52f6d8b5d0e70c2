/* lake.h - a real single node in a temporary folder, with a fresh bucket for each test. */
#ifndef TARN_TESTS_OBJECT_LAKE_H
#define TARN_TESTS_OBJECT_LAKE_H

#include "tests/unit/object/support.h"

#include "tarn/bucket.h"
#include "tarn/listing.h"

struct lake {
    struct cluster *cluster;
    struct objects *objects;
    /* The present test's. */
    struct session session;
    struct arena arena;
    struct slice bucket;
};

extern struct lake lake;

int lake_open(void **state);
int lake_close(void **state);
int lake_begin_test(void **state);
int lake_end_test(void **state);
#define LAKE_TEST(function) cmocka_unit_test_setup_teardown(function, lake_begin_test, lake_end_test)
/* On a node of its own, for a test that changes the members. */
int lake_begin_alone(void **state);
int lake_end_alone(void **state);
#define LAKE_TEST_ALONE(function) cmocka_unit_test_setup_teardown(function, lake_begin_alone, lake_end_alone)
/* The same, on one drive. */
int lake_begin_with_one_store(void **state);
#define LAKE_TEST_ONE_STORE(function) \
    cmocka_unit_test_setup_teardown(function, lake_begin_with_one_store, lake_end_alone)

/* Moves ballot time on, as the orphan sweep of this key would. */
void lake_advance_ballots(struct slice key, int64_t duration_ms);
/* As if every partition had been re-formed empty. Only for a LAKE_TEST_ALONE. */
void lake_suspend_reclaim(void);
void lake_set_versioning(enum versioning versioning);
/* The same bytes for the same arguments. */
struct slice lake_bytes(size_t size, uint64_t variant);
struct slice lake_etag(struct slice bytes, struct arena *arena);

int lake_try_put(struct session *session, struct slice key, struct slice bytes,
                 const struct write_conditions *conditions, struct arena *arena, struct object_info *out,
                 struct error *err);
struct object_info lake_put(struct slice key, struct slice bytes);
struct delete_result lake_delete(struct slice key, const char *version_id);
/* The reason why the query fails, or 0 with the span's bytes. */
int lake_read(struct object_query query, struct slice *out);
void lake_expect(struct slice key, const char *version_id, struct slice bytes);

/* The blobs that were released during this test, in order. */
size_t lake_release_count(void);
void lake_await_releases(size_t count);
/* What blob_refs_check says of one of them. */
bool lake_release_is_named(size_t index);
/* Whether blob_refs_check names the blob's shards; it must say the same of all. */
bool lake_is_named(const struct blob_owner *owner, const struct blob *blob);
void lake_await_no_records(uint64_t bucket, enum record_kind kind);

/* Before each register_change of the test's own session, with its number from 1. An error fails the change
 * unrun. The hook is off while it runs. */
void lake_on_change(int (*hook)(size_t number, struct error *err));

#endif
