#include "tests/sim/relink_audit.h"

#include "server/object/extent_record.h"
#include "server/object/history.h"
#include "server/object/objects.h"
#include "tests/sim/ledger.h"

struct key_audit {
    struct session *session;
    struct record_key key;
    struct page_source pages;
    bool lacks_entry;
};

/* Whether an extent should hold a range is for the reads to judge. */
static int check_range(void *context, const struct extent_range *range, struct error *err)
{
    struct key_audit *audit = context;
    SCOPED(arena) arena = {0};
    struct referrers referrers;
    struct extent extent;

    if (extent_read(audit->session, range->extent, &arena, &extent, NULL, &referrers, err) < 0)
        return err->code;
    for (const struct referrer *entry = referrers.items; entry < referrers.items + referrers.count; entry++)
        if (entry->bucket == audit->key.bucket && slice_equal(entry->key, audit->key.name) &&
            intervals_cover(&entry->ranges, range->offset, range->size))
            return 0;
    audit->lacks_entry |= intervals_cover(&extent.held, range->offset, range->size);
    return 0;
}

static int check_version(void *context, const struct version *version, bool is_latest, struct error *err)
{
    struct key_audit *audit = context;
    SCOPED(arena) arena = {0};

    (void)is_latest;
    return body_visit_ranges(&audit->pages, version, &arena, check_range, audit, err) < 0 ? err->code : 1;
}

static bool check_key(struct session *session, struct record_key key)
{
    struct key_audit audit = {.session = session, .key = key};
    SCOPED(arena) arena = {0};
    struct object_record record;
    struct record row = {0}, again;
    struct error err;

    audit.pages = page_source_of_read(session, &key, &row);
    if (register_read(&session->caller, &key, 0, &arena, &row, &err) < 0 ||
        object_record_decode(&row, &arena, &record, &err) < 0 ||
        object_record_walk(&record, &audit.pages, UINT64_MAX, check_version, &audit, &err) < 0 ||
        register_read(&session->caller, &key, 0, &arena, &again, &err) < 0)
        return false;
    if (audit.lacks_entry && again.written_us == row.written_us)
        world_fail("relinking leaves a key out of its extent: '%.*s'", SLICE_ARGS(key.name));
    return true;
}

bool relink_audit(struct node *node, struct session *session)
{
    (void)node;
    for (size_t i = 0; i < ledger.key_count; i++) {
        const struct bucket_entry *bucket = catalog_bucket(session->catalog, key_bucket(&ledger.keys[i]));

        if (bucket && !check_key(session, object_key(bucket->id, ledger.keys[i].name)))
            return false;
    }
    return true;
}
