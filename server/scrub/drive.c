/* drive.c - checks the shards that lie on a drive, in the order in which they lie there. */
#include <string.h>

#include "server/gc/orphan.h"
#include "server/repair/task.h"
#include "server/scrub/scrub.h"
#include "tarn/base/hash.h"
#include "tarn/blob_refs.h"
#include "tarn/erasure.h"
#include "tarn/repair_queue.h"
#include "tarn/shard_calls.h"

#define LIST_TIMEOUT_MS MINUTE_MS
/* A step ends after about this long, so that little is repeated after a restart. */
#define STEP_MS (2 * SECOND_MS)

struct step {
    struct repair_state *repair;
    struct session session;
    struct arena arena;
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
    arena_release(&step->arena);
    session_release(&step->session);
}

static int ask_drive(struct step *step, enum shard_method method, const struct buffer *head,
                     struct buffer *reply, struct error *err)
{
    struct peers *peers = cluster_peers(step->repair->cluster);
    struct peer_call call = {.node = peers_self(peers),
                             .method = (uint8_t)method,
                             .revision = step->session.catalog->revision,
                             .deadline_ms = clock_monotonic_ms() + LIST_TIMEOUT_MS,
                             .head = buffer_slice(head)};

    return peers_call(peers, &call, reply, err);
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
static int is_named(struct step *step, const struct blob_owner *owner, const struct shard_location *at,
                    struct error *err)
{
    struct place place = {at->segment, at->offset};
    struct record_key keys[2];
    size_t count = blob_refs_keys(owner, &step->arena, keys);

    for (size_t i = 0; i < count; i++) {
        SCOPED(buffer) name = {0};

        buffer_add(&name, slice_of(&keys[i].bucket, sizeof keys[i].bucket));
        buffer_add_byte(&name, (uint8_t)keys[i].kind);
        buffer_add(&name, keys[i].name);
        if (!map_put(&step->records_read, buffer_slice(&name), step) &&
            blob_refs_visit(&step->session, &keys[i], NULL, note_named, step, err) < 0)
            return err->code;
    }
    return map_get(&step->named, slice_of(&place, sizeof place)) != NULL;
}

/* ---- One shard ---- */

/* Its record may be older than the repair that put it here. If this fails, reclaim still spares the shard. */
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
    int named = is_named(step, &header->owner, at, err);

    /* A record that is damaged, or a newer tarn's, must not hold up the rest of the drive. */
    if (named < 0 && named != ERR_CORRUPT && named != ERR_UNSUPPORTED)
        return named;
    shards[header->index] = *at;
    if (named == 0) {
        if (map_get(&step->named_blobs, blob_lineage(header->layout.id)))
            offer_orphan(repair, header, at);
        /* Its writer may still commit it: reclaim waits for the expiry, and then proves that none can. */
        gc_queue_add(repair->gc_queue, &header->owner, &blob, header->expiry_us);
        repair_add_count(repair, SCRUB_ORPHANS, 1);
        return 0;
    }

    int verdict = blob_verify_shard(&step->session, &blob, header->index, err);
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

static void go_to_next_segment(struct shard_location *at)
{
    at->segment++;
    at->offset = 0;
}

static void go_past_page(struct shard_location *at, const struct shard_page *page)
{
    at->offset = page->next_offset;
    if (!page->more)
        go_to_next_segment(at);
}

static int scrub_page(struct step *step, struct pace *pace, const struct shard_page *page,
                      struct shard_location *at, struct error *err)
{
    int64_t until_ms = clock_monotonic_ms() + STEP_MS;

    for (size_t i = 0; i < page->shards.count; i++) {
        const struct listed_shard *shard = &page->shards.items[i];

        at->offset = shard->offset;
        if (i > 0 && clock_monotonic_ms() >= until_ms)
            return 1;
        if (!repair_pace(step->repair, pace, MAX(shard->header.data_bytes, SCRUB_SEEK_BYTES),
                         step->repair->options.scrub_rate))
            return error_set(err, ERR_CANCELLED, "the node is stopping");
        if (!shard->writing && !shard->header.unknown.critical &&
            scrub_shard(step, &shard->header, at, err) < 0)
            return err->code;
    }
    go_past_page(at, page);
    return 1;
}

/* Moves *at to the first segment that exists. 0 if there is none. */
static int find_segment(struct step *step, struct shard_location *at, struct error *err)
{
    SCOPED(buffer) head = {0};
    SCOPED(buffer) reply = {0};
    struct segment_page page;

    shard_segments_encode(at->drive, at->segment, &head);
    if (ask_drive(step, SHARD_SEGMENTS, &head, &reply, err) < 0 ||
        shard_segments_parse_reply(buffer_slice(&reply), &step->arena, &page, err) < 0)
        return err->code;
    if (page.segments.count == 0)
        return 0;
    at->segment = page.segments.items[0];
    return 1;
}

/* The page at *at or, if that begins a segment, in the first one that exists from there. 0 if there is none.
 * A segment that cannot be listed gives an empty last page. */
static int read_page(struct step *step, struct shard_location *at, struct buffer *reply,
                     struct shard_page *page, struct error *err)
{
    SCOPED(buffer) head = {0};
    int found = at->offset == 0 ? find_segment(step, at, err) : 1;

    *page = (struct shard_page){0};
    if (found <= 0)
        return found;
    shard_list_encode(at, &head);
    if (ask_drive(step, SHARD_LIST, &head, reply, err) < 0)
        return shard_error_is_damage(err->code) ? 1 : err->code;
    return shard_list_parse_reply(buffer_slice(reply), &step->arena, page, err) < 0 ? err->code : 1;
}

int scrub_drive_step(struct repair_state *repair, struct pace *pace, struct shard_location *at,
                     struct error *err)
{
    SCOPED(step) step = {.repair = repair, .drive = at->drive};
    SCOPED(buffer) reply = {0};
    struct shard_page page;

    session_init(&step.session, repair->cluster);

    int found = read_page(&step, at, &reply, &page, err);
    return found <= 0 ? found : scrub_page(&step, pace, &page, at, err);
}

/* ---- What is left on a drive that no record names ---- */

/* 1 if the drive has more, or 0. */
static int check_leftovers_step(struct repair_state *repair, struct shard_location *at, struct error *err)
{
    SCOPED(step) step = {.repair = repair, .drive = at->drive};
    SCOPED(buffer) reply = {0};
    struct shard_page page;

    session_init(&step.session, repair->cluster);

    int found = read_page(&step, at, &reply, &page, err);
    if (found <= 0)
        return found;
    for (size_t i = 0; i < page.shards.count; i++) {
        const struct shard_header *header = &page.shards.items[i].header;

        if (!repair_pause(repair, 0))
            return error_set(err, ERR_CANCELLED, "the node is stopping");
        if (!page.shards.items[i].writing && !header->unknown.critical &&
            stray_is_wanted(&step.session, &header->owner, header->layout.id, mask_bit(header->index), err) !=
                0)
            return err->code;
    }
    go_past_page(at, &page);
    return 1;
}

int scrub_check_leftovers(struct repair_state *repair, uint32_t drive, struct error *err)
{
    struct shard_location at = {.drive = drive};
    int more = 1;

    while (more > 0)
        more = check_leftovers_step(repair, &at, err);
    return more;
}
