#include "server/object/quota.h"

#include <inttypes.h>

#include "server/object/history.h"
#include "server/object/upload.h"
#include "tarn/base/clock.h"
#include "tarn/base/text.h"
#include "tarn/bucket.h"

/* How long a count or an admission holds. */
#define FRESH_MS SECOND_MS
/* A count is reused only while it leaves more room than a lone writer can fill through other nodes in that
 * time: the largest PUT, which was under way already, and then some. */
#define AMPLE_BYTES (8 * GIB)
#define AMPLE_OBJECTS 10000
#define PART_ROWS_MAX 100000
#define SCAN_ROWS 1000

/* ---- Counting ---- */

static uint64_t excess(uint64_t value, uint64_t base)
{
    return value > base ? value - base : 0;
}

static struct holding holding_of(const struct usage *usage)
{
    const uint64_t *of = usage->of;

    return (struct holding){of[USAGE_LIVE_BYTES] + of[USAGE_NONCURRENT_BYTES] + of[USAGE_UPLOAD_BYTES],
                            of[USAGE_LIVE_OBJECTS] + of[USAGE_NONCURRENT_OBJECTS]};
}

struct holding quota_growth(const struct usage *before, const struct usage *after)
{
    struct holding old = holding_of(before), next = holding_of(after);

    return (struct holding){excess(next.bytes, old.bytes), excess(next.objects, old.objects)};
}

int bucket_usage(struct session *session, uint64_t bucket, struct usage *out, struct error *err)
{
    if (register_usage(&session->caller, bucket, out, err) < 0)
        return error_wrap(err, "cannot count what the bucket holds");
    if (out->of[USAGE_UPLOADS] == 0)
        out->of[USAGE_UPLOAD_BYTES] = 0;
    return 0;
}

static int belongs_to_open_upload(struct session *session, struct slice upload_name, struct error *err)
{
    SCOPED(arena) arena = {0};
    struct record_key key = {session->bucket->id, RECORD_UPLOAD, upload_name};
    struct upload upload;

    return upload_read(session, &key, &arena, &upload, err) < 0 ? err->code : !upload_has_ended(&upload);
}

/* The parts of an upload that has just ended stay in the counter until they are tidied. This corrects it from
 * the records, unless there are too many. */
static int recount_parts(struct session *session, struct usage *usage, struct error *err)
{
    struct scan_range range = {.bucket = session->bucket->id, .kind = RECORD_PART, .expected = SCAN_ROWS};
    struct register_scan *scan = register_scan_new(&session->caller, &range);
    SCOPED(buffer) upload = {0};
    uint64_t bytes = 0;
    struct slice name;
    struct record row;
    int more = 1;

    for (size_t i = 0; i < PART_ROWS_MAX && (more = register_scan_next(scan, &name, &row, err)) > 0; i++) {
        int is_open = 1;

        if (!slice_equal(upload_name_of_part(name), buffer_slice(&upload))) {
            upload.size = 0;
            buffer_add(&upload, upload_name_of_part(name));
            is_open = belongs_to_open_upload(session, buffer_slice(&upload), err);
        }
        if (is_open < 0) {
            more = is_open;
            break;
        }
        if (is_open)
            bytes += row.usage.of[USAGE_UPLOAD_BYTES];
        else
            register_scan_skip_prefix(scan, buffer_slice(&upload));
    }
    register_scan_free(scan);
    if (more == 0)
        usage->of[USAGE_UPLOAD_BYTES] = bytes;
    return MIN(more, 0);
}

/* ---- Judging ---- */

static bool fits(uint64_t held, uint64_t growth, uint64_t limit)
{
    return limit == 0 || growth <= excess(limit, held);
}

static int refuse_bytes(const struct bucket_entry *bucket, const struct usage *usage, uint64_t growth,
                        struct error *err)
{
    uint64_t held = holding_of(usage).bytes;

    return error_set_reason(
        err, ERR_DENIED, S3_QUOTA_EXCEEDED,
        "Bucket '%.*s' has a quota of %s (%" PRIu64 " bytes) and holds %s (%" PRIu64
        " bytes: %s live, %s in noncurrent versions, %s in unfinished uploads), so %" PRIu64
        " more do not fit. Delete some, or raise it with 'tarn bucket set --quota'.",
        SLICE_ARGS(bucket->name), text_size(bucket->quota_bytes).text, bucket->quota_bytes,
        text_size(held).text, held, text_size(usage->of[USAGE_LIVE_BYTES]).text,
        text_size(usage->of[USAGE_NONCURRENT_BYTES]).text, text_size(usage->of[USAGE_UPLOAD_BYTES]).text,
        growth);
}

static int refuse_objects(const struct bucket_entry *bucket, const struct usage *usage, struct error *err)
{
    return error_set_reason(err, ERR_DENIED, S3_QUOTA_EXCEEDED,
                            "Bucket '%.*s' has a quota of %" PRIu64 " objects and holds %" PRIu64 " (%" PRIu64
                            " of them noncurrent versions). Delete some, or raise it with "
                            "'tarn bucket set --quota-objects'.",
                            SLICE_ARGS(bucket->name), bucket->quota_objects, holding_of(usage).objects,
                            usage->of[USAGE_NONCURRENT_OBJECTS]);
}

/* Counting can move the catalog on, so the limits are read afterwards. */
static int count_and_judge(struct session *session, struct holding growth, struct holding *held,
                           struct error *err)
{
    struct usage usage;

    if (bucket_usage(session, session->bucket->id, &usage, err) < 0)
        return err->code;
    uint64_t bytes = holding_of(&usage).bytes, limit = session->bucket->quota_bytes;
    bool parts_decide =
        !fits(bytes, growth.bytes, limit) && fits(bytes - usage.of[USAGE_UPLOAD_BYTES], growth.bytes, limit);
    if (parts_decide && recount_parts(session, &usage, err) < 0)
        return err->code;
    *held = holding_of(&usage);
    if (!fits(held->bytes, growth.bytes, session->bucket->quota_bytes))
        return refuse_bytes(session->bucket, &usage, growth.bytes, err);
    if (!fits(held->objects, growth.objects, session->bucket->quota_objects))
        return refuse_objects(session->bucket, &usage, err);
    return 0;
}

/* ---- Sparing the stores ---- */

static struct holding sum(struct holding a, struct holding b)
{
    return (struct holding){a.bytes + b.bytes, a.objects + b.objects};
}

static bool has_ample_room(struct recent_counts *counts, const struct bucket_entry *bucket,
                           struct holding growth, int64_t now_ms)
{
    struct recent_count *count = &counts->slots[bucket->id % RECENT_COUNTS];

    LOCK_SCOPE(&counts->lock);
    struct holding held = sum(count->held, growth);
    if (count->bucket != bucket->id || now_ms >= count->at_ms + FRESH_MS ||
        !fits(held.bytes, AMPLE_BYTES, bucket->quota_bytes) ||
        !fits(held.objects, AMPLE_OBJECTS, bucket->quota_objects))
        return false;
    count->held = held;
    return true;
}

static void remember(struct recent_counts *counts, struct recent_count count)
{
    LOCK_SCOPE(&counts->lock);

    counts->slots[count.bucket % RECENT_COUNTS] = count;
}

static bool still_holds(const struct admission *admission, const struct bucket_entry *bucket,
                        struct holding growth, int64_t now_ms)
{
    return admission->limit.bytes == bucket->quota_bytes &&
           admission->limit.objects == bucket->quota_objects && growth.bytes <= admission->growth.bytes &&
           growth.objects <= admission->growth.objects && now_ms < admission->at_ms + FRESH_MS;
}

/* ---- Admitting ---- */

static bool is_limited(const struct bucket_entry *bucket, struct holding growth)
{
    return (bucket->quota_bytes > 0 && growth.bytes > 0) || (bucket->quota_objects > 0 && growth.objects > 0);
}

int quota_admit(struct objects *objects, struct session *session, struct holding growth,
                struct admission *admission, struct error *err)
{
    struct holding held = {0};

    if (!is_limited(session->bucket, growth))
        return 0;
    int64_t now_ms = clock_monotonic_ms();
    if (still_holds(admission, session->bucket, growth, now_ms))
        return 0;
    if (!has_ample_room(&objects->recent_counts, session->bucket, growth, now_ms)) {
        if (count_and_judge(session, growth, &held, err) < 0)
            return err->code;
        remember(&objects->recent_counts,
                 (struct recent_count){session->bucket->id, now_ms, sum(held, growth)});
    }
    *admission =
        (struct admission){growth, {session->bucket->quota_bytes, session->bucket->quota_objects}, now_ms};
    return 0;
}

/* 1 with the version that a new one would take the place of for good. */
static int find_replaced(struct session *session, struct slice key, struct arena *arena, struct version *out,
                         struct error *err)
{
    struct record_key name = object_key(session->bucket->id, key);
    struct object_record record;
    struct record row;
    struct page_source pages = page_source_of_read(session, &name, &row);

    if (register_read(&session->caller, &name, 0, arena, &row, err) < 0 ||
        object_record_decode(&row, arena, &record, err) < 0)
        return err->code;
    if (session->bucket->versioning == VERSIONING_ENABLED)
        return 0;
    int found = object_record_find(&record, &pages, &(struct version_name){.is_null = true}, arena, out, err);
    if (found < 0)
        return page_has_gone(err) ? page_error_unsettled(err) : found;
    return found && !out->delete_marker;
}

int quota_admit_version(struct objects *objects, struct session *session, struct slice key, uint64_t size,
                        struct admission *admission, struct error *err)
{
    SCOPED(arena) arena = {0};
    struct version replaced = {0};
    int status = quota_admit(objects, session, (struct holding){size, 1}, admission, err);

    if (status == 0 || err->reason != S3_QUOTA_EXCEEDED)
        return status;
    struct error failure;
    int found = find_replaced(session, key, &arena, &replaced, &failure);
    if (found < 0)
        *err = failure;
    if (found <= 0)
        return err->code;
    return quota_admit(objects, session, (struct holding){excess(size, replaced.size), 0}, admission, err);
}

int quota_admit_part(struct objects *objects, struct session *session, const struct record_key *part,
                     uint64_t size, struct admission *admission, struct error *err)
{
    SCOPED(arena) arena = {0};
    struct record row;
    int status = quota_admit(objects, session, (struct holding){size, 0}, admission, err);

    if (status == 0 || err->reason != S3_QUOTA_EXCEEDED)
        return status;
    struct error failure;
    if (register_read(&session->caller, part, 0, &arena, &row, &failure) < 0)
        *err = failure;
    else if (row.exists)
        return quota_admit(objects, session,
                           (struct holding){excess(size, row.usage.of[USAGE_UPLOAD_BYTES]), 0}, admission,
                           err);
    return err->code;
}
