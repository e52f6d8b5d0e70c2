#include "server/gc/orphan.h"

#include <string.h>

#include "server/gc/drive_page.h"
#include "tarn/blob_refs.h"
#include "tarn/erasure.h"

struct orphan {
    struct session *session;
    const struct blob_owner *owner;
    const uint8_t *blob_id;
    uint32_t shards;
    bool wanted;
};

static int check_named_blob(void *context, const struct blob_owner *owner, const struct blob *blob,
                            struct error *err)
{
    struct orphan *orphan = context;
    bool same = memcmp(blob->layout.id, orphan->blob_id, sizeof blob->layout.id) == 0;
    bool related = slice_equal(blob_lineage(blob->layout.id), blob_lineage(orphan->blob_id));
    /* At feature level 1, widening left no lineage. */
    bool narrowed = blob->wanted.k != 0 && owner->part == orphan->owner->part &&
                    slice_equal(owner->upload, orphan->owner->upload);

    if ((!related && !narrowed) ||
        blob_is_in_place(orphan->session, blob, same ? orphan->shards : ORPHAN_ANY_SHARD))
        return 0;
    orphan->wanted = true;
    if (owner->has_extent)
        return error_set(err, ERR_CONFLICT,
                         "an extent lacks shards that orphans of it may replace: run 'tarn scrub'");
    return error_set(err, ERR_CONFLICT,
                     "'%.*s' lacks shards that orphans of it may replace: run 'tarn scrub'",
                     SLICE_ARGS(owner->key));
}

int orphan_is_wanted(struct session *session, const struct blob_owner *owner, const uint8_t blob_id[16],
                     uint32_t shards, struct error *err)
{
    SCOPED(arena) arena = {0};
    struct orphan orphan = {.session = session, .owner = owner, .blob_id = blob_id, .shards = shards};
    struct record_key keys[BLOB_REFS_KEYS_MAX];
    size_t count = blob_refs_keys(owner, blob_id, &arena, keys);

    for (size_t i = 0; i < count; i++)
        if (blob_refs_visit(session, &keys[i], NULL, check_named_blob, &orphan, err) < 0)
            return orphan.wanted ? 1 : err->code;
    return 0;
}

int orphans_check_drive(struct cluster *cluster, struct scheduler *scheduler, uint32_t drive,
                        struct error *err)
{
    struct shard_location at = {.drive = drive};

    for (;;) {
        SCOPED(drive_page) page = {0};
        int found = drive_page_read(&page, cluster, &at, err);

        if (found <= 0)
            return found;
        for (size_t i = 0; i < page.listed.shards.count; i++) {
            const struct shard_header *header = &page.listed.shards.items[i].header;

            if (!scheduler_pause(scheduler, 0))
                return job_error_stopping(err);
            if (!page.listed.shards.items[i].writing && !header->unknown.critical &&
                orphan_is_wanted(&page.session, &header->owner, header->layout.id, mask_bit(header->index),
                                 err) != 0)
                return err->code;
        }
        drive_page_pass(&page, &at);
    }
}
