#include "server/upkeep/stray.h"

#include <string.h>

#include "tarn/blob_refs.h"

struct stray {
    struct session *session;
    const struct blob_owner *owner;
    const uint8_t *blob_id;
    uint32_t shards;
    bool wanted;
};

static int check_named_blob(void *context, const struct blob_owner *owner, const struct blob *blob,
                            struct error *err)
{
    struct stray *stray = context;
    bool same = memcmp(blob->layout.id, stray->blob_id, sizeof blob->layout.id) == 0;
    bool related = slice_equal(blob_lineage(blob->layout.id), blob_lineage(stray->blob_id));
    /* At feature level 1, widening left no lineage. */
    bool narrowed = blob->wanted.k != 0 && owner->part == stray->owner->part &&
                    slice_equal(owner->upload, stray->owner->upload);

    if ((!related && !narrowed) ||
        blob_is_in_place(stray->session, blob, same ? stray->shards : STRAY_ANY_SHARD))
        return 0;
    stray->wanted = true;
    return error_set(err, ERR_CONFLICT,
                     "'%.*s' lacks shards that orphans of it may replace: run 'tarn scrub'",
                     SLICE_ARGS(owner->key));
}

int stray_is_wanted(struct session *session, const struct blob_owner *owner, const uint8_t blob_id[16],
                    uint32_t shards, struct error *err)
{
    SCOPED(arena) arena = {0};
    struct stray stray = {.session = session, .owner = owner, .blob_id = blob_id, .shards = shards};
    struct record_key keys[2];
    size_t count = blob_refs_keys(owner, &arena, keys);

    for (size_t i = 0; i < count; i++)
        if (blob_refs_visit(session, &keys[i], NULL, check_named_blob, &stray, err) < 0)
            return stray.wanted ? 1 : err->code;
    return 0;
}
