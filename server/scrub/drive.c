/* drive.c - checks the shards that lie on a drive, in the order in which they lie there. */
#include <string.h>

#include "server/gc/drive_page.h"
#include "server/repair/task.h"
#include "server/scrub/scrub.h"
#include "tarn/base/hash.h"
#include "tarn/blob_refs.h"
#include "tarn/repair_queue.h"

/* A step ends after about this long, so that little is repeated after a restart. */
#define STEP_MS (2 * SECOND_MS)

struct step {
    struct repair_state *repair;
    struct drive_page page;
    uint32_t drive;
    struct map records_read; /* one record may name many of a page's shards */
    struct map named;        /* their places on this drive */
    struct map named_blobs;  /* by lineage */
};

static void step_release(struct step *step)
{
    map_release(&step->records_read);
    map_release(&step->named);
    map_release(&step->named_blobs);
    drive_page_release(&step->page);
}

/* ---- Is a shard named? ---- */

struct place {
    uint64_t segment, offset;
};

static int note_named(void *context, const struct blob_owner *owner, const struct blob *blob,
                      struct error *err)
{
    struct step *step = context;

    (void)owner;
    (void)err;
    map_put(&step->named_blobs, blob_lineage(blob->layout.id), step);
    for (uint32_t i = 0; i < blob_width(blob); i++) {
        struct place place = {blob->shards[i].segment, blob->shards[i].offset};

        if (blob->shards[i].drive == step->drive)
            map_put(&step->named, slice_of(&place, sizeof place), step);
    }
    return 0;
}

/* 1 or 0, as a plain read shows it. */
static int is_named(struct step *step, const struct shard_header *header, const struct shard_location *at,
                    struct error *err)
{
    struct place place = {at->segment, at->offset};
    struct record_key keys[BLOB_REFS_KEYS_MAX];
    size_t count = blob_refs_keys(&header->owner, header->layout.id, &step->page.arena, keys);

    for (size_t i = 0; i < count && !map_get(&step->named, slice_of(&place, sizeof place)); i++) {
        SCOPED(buffer) name = {0};

        buffer_add(&name, slice_of(&keys[i].bucket, sizeof keys[i].bucket));
        buffer_add_byte(&name, (uint8_t)keys[i].kind);
        buffer_add(&name, keys[i].name);
        if (!map_put(&step->records_read, buffer_slice(&name), step) &&
            blob_refs_visit(&step->page.session, &keys[i], NULL, note_named, step, err) < 0)
            return err->code;
    }
    return map_get(&step->named, slice_of(&place, sizeof place)) != NULL;
}

/* ---- One shard ---- */

/* Its record may be older than the repair that put it here. If this fails, the GC still spares the shard. */
static void offer_orphan(struct repair_state *repair, const struct shard_header *header,
                         const struct shard_location *at)
{
    struct repair_item item = {.orphan = header, .orphan_place = *at};
    struct repair_task task;

    memcpy(item.blob_id, header->layout.id, sizeof item.blob_id);
    repair_task_run_for_owner(repair, &header->owner, &item, &task);
}

static int scrub_shard(struct step *step, const struct shard_header *header, const struct shard_location *at,
                       struct error *err)
{
    struct repair_state *repair = step->repair;
    struct shard_location shards[PROFILE_SHARDS_MAX] = {0};
    struct blob blob = {.layout = header->layout, .shards = shards};
    int named = is_named(step, header, at, err);

    /* A record that is damaged, or a newer tarn's, must not hold up the rest of the drive. */
    if (named < 0 && named != ERR_CORRUPT && named != ERR_UNSUPPORTED)
        return named;
    shards[header->index] = *at;
    if (named == 0) {
        if (map_get(&step->named_blobs, blob_lineage(header->layout.id)))
            offer_orphan(repair, header, at);
        /* Its writer may still commit it: the GC waits for the expiry, and then proves that none can. */
        gc_queue_add(repair->gc_queue, &header->owner, &blob, header->expiry_us);
        repair_add_count(repair, SCRUB_ORPHANS, 1);
        return 0;
    }

    int verdict = blob_verify_shard(&step->page.session, &blob, header->index, err);
    if (verdict < 0 && !shard_error_is_damage(verdict))
        return verdict == ERR_UNSUPPORTED ? 0 : verdict;
    if (verdict < 0) {
        repair_queue_add(repair->gc_queue, &header->owner, &blob, true);
        repair_add_count(repair, SCRUB_DAMAGED, 1);
    }
    repair_add_count(repair, SCRUB_SHARDS, 1);
    repair_add_count(repair, SCRUB_BYTES, header->data_bytes);
    return 0;
}

/* ---- Pages ---- */

static int scrub_page(struct step *step, struct pace *pace, struct shard_location *at, struct error *err)
{
    const struct shard_page *page = &step->page.listed;
    int64_t until_ms = clock_monotonic_ms() + STEP_MS;

    for (size_t i = 0; i < page->shards.count; i++) {
        const struct listed_shard *shard = &page->shards.items[i];

        at->offset = shard->offset;
        if (i > 0 && clock_monotonic_ms() >= until_ms)
            return 1;
        if (!scheduler_pace(step->repair->scheduler, pace, MAX(shard->header.data_bytes, SCRUB_SEEK_BYTES)))
            return job_error_stopping(err);
        if (!shard->writing && !shard->header.unknown.critical &&
            scrub_shard(step, &shard->header, at, err) < 0)
            return err->code;
    }
    drive_page_pass(&step->page, at);
    return 1;
}

int scrub_drive_step(struct repair_state *repair, struct pace *pace, struct shard_location *at,
                     struct error *err)
{
    SCOPED(step) step = {.repair = repair, .drive = at->drive};
    int found = drive_page_read(&step.page, repair->cluster, at, err);

    return found <= 0 ? found : scrub_page(&step, pace, at, err);
}
