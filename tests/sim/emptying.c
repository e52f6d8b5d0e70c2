#include "tests/sim/emptying.h"

#include <inttypes.h>

#include "tarn/jobs.h"
#include "tarn/listing.h"
#include "tests/sim/operator.h"
#include "tests/sim/requests.h"
#include "tests/sim/storage.h"

/* One job's work may make more for another, which has to wait for an expiry of its own. */
#define ROUNDS 12
/* Longer than every expiry, and than the clocks differ. */
#define JUMP_US (3 * HOUR_MS * MILLISECOND_US)
#define TASK_US (60 * SECOND_US)

static int empty_bucket(struct node *node, struct session *session, struct slice name, struct error *err)
{
    SCOPED(arena) arena = {0};
    struct listing_query query = {.limit = LISTING_ENTRIES_MAX};
    struct listing versions = {0}, uploads = {0};
    struct delete_result result;

    if (session_select_bucket(session, name, err) < 0 ||
        list_uploads(session, &query, &arena, &uploads, err) < 0)
        return err->code;
    for (size_t i = 0; i < uploads.entries.count; i++) {
        const struct listing_entry *entry = &uploads.entries.items[i];

        if (multipart_abort(node->objects, session, entry->key, slice_from(entry->upload.id.text), err) < 0)
            world_note("cannot abort an upload: %s", err->message);
    }
    if (list_versions(session, &query, &arena, &versions, err) < 0)
        return err->code;
    for (size_t i = 0; i < versions.entries.count; i++) {
        const struct listing_entry *entry = &versions.entries.items[i];

        if (object_delete(node->objects, session, entry->key, slice_from(entry->object.version_id.text), NULL,
                          &result, err) < 0)
            return err->code;
    }
    return 0;
}

static void empty_buckets(struct node *node, struct session *session, void *unused)
{
    struct error err;

    (void)unused;
    if (empty_bucket(node, session, LEDGER_BUCKET, &err) < 0 ||
        empty_bucket(node, session, SPARE_BUCKET, &err) < 0)
        world_note("cannot empty the buckets: %s", err.message);
}

static void clean_up(struct node *node, struct session *session, void *unused)
{
    struct error err;

    (void)session, (void)unused;
    if (objects_tidy(node->objects, NULL, NULL, &err) < 0)
        world_note("cannot tidy: %s", err.message);
    jobs_request_repair(node->jobs, REQUEST_SCRUB);
}

void emptying_play(void)
{
    const char *file;
    uint64_t offset;

    world_note("clients delete everything");
    for (int round = 0; (file = disks_any_shard(&offset)); round++) {
        if (round == ROUNDS)
            world_fail("space does not return: %s has a shard at %" PRIu64, file, offset);
        operator_replace_store(); /* a node with no store has no GC queue */
        node_run(node_any_serving(), empty_buckets, NULL, TASK_US);
        fiber_sleep(SECOND_US);
        world.now_us += JUMP_US;
        fiber_sleep(SECOND_US);
        node_run(node_any_serving(), clean_up, NULL, TASK_US);
        fiber_sleep(SECOND_US);
    }
}
