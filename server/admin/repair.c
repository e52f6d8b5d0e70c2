/* repair.c - asking for a repair or a scrub, and following it. */
#include "server/admin/repair.h"

static json_t *text_or_null(const char *text)
{
    return text ? json_slice(slice_from(text)) : json_null();
}

static json_t *lost_json(const struct catalog *catalog, const struct repair_report *report)
{
    json_t *list = json_array();

    for (size_t i = 0; i < report->lost.count; i++) {
        const struct lost_object *lost = &report->lost.items[i];
        const struct bucket_entry *bucket = catalog_bucket_by_id(catalog, lost->bucket);

        if (bucket)
            json_array_append_new(list, json_pack("{so so sb}", "bucket", json_slice(bucket->name), "key",
                                                  json_slice(lost->key), "upload", lost->is_upload));
    }
    return list;
}

/* Surveys and reports may name the same blobs, so the larger count stands for both. */
uint64_t admin_degraded_blobs(const struct repair_counts *counts)
{
    return MAX(counts->of[FOUND_DEGRADED], counts->of[LEFT_QUEUED] + counts->of[LEFT_DAMAGED]);
}

static const char *state_of(const struct repair_report *report)
{
    const uint64_t *counts = report->counts.of;

    if (report->redundant)
        return "healthy";
    if (report->surveyed || report->problem || admin_degraded_blobs(&report->counts) > 0 ||
        counts[FOUND_CROWDED] > 0)
        return "degraded";
    return "checking";
}

static json_t *scrub_json(const struct repair_report *report)
{
    const uint64_t *counts = report->counts.of;

    return json_pack("{sb so so so so so so so so}", "running", report->scrubbing, "last_ended_ms",
                     report->scrubbed_ms ? json_integer(report->scrubbed_ms) : json_null(), "shards",
                     json_count(counts[SCRUB_SHARDS]), "bytes", json_count(counts[SCRUB_BYTES]),
                     "bytes_expected", json_count(counts[SCRUB_BYTES_EXPECTED]), "damaged",
                     json_count(counts[SCRUB_DAMAGED]), "missing", json_count(counts[SCRUB_MISSING]),
                     "orphans", json_count(counts[SCRUB_ORPHANS]), "problem",
                     text_or_null(report->scrub_problem));
}

json_t *admin_repair_json(const struct catalog *catalog, const struct repair_report *report)
{
    static const struct {
        const char *name;
        enum repair_count count;
    } plain[] = {
        {"records", FOUND_RECORDS},
        {"blobs", FOUND_BLOBS},
        {"unrecoverable_blobs", FOUND_UNRECOVERABLE},
        {"crowded_blobs", FOUND_CROWDED},
        {"misplaced_blobs", FOUND_MISPLACED},
        {"lagging_records", FOUND_LAGGING},
        {"bytes_left", LEFT_BYTES},
        {"bytes_per_second", RECENT_BYTES_PER_SECOND},
        {"bytes_written", DONE_BYTES},
        {"shards_rebuilt", DONE_SHARDS_REBUILT},
        {"shards_moved", DONE_SHARDS_MOVED},
        {"records_mended", DONE_RECORDS_CAUGHT_UP},
    };
    uint64_t left = report->counts.of[LEFT_BYTES], rate = report->counts.of[RECENT_BYTES_PER_SECOND];
    json_t *reply =
        json_pack("{ss sb sb so so so so so so}", "state", state_of(report), "surveyed", report->surveyed,
                  "working", report->working, "problem", text_or_null(report->problem), "degraded_blobs",
                  json_count(admin_degraded_blobs(&report->counts)), "eta_ms",
                  rate > 0 && left > 0 ? json_count((left / rate + 1) * SECOND_MS) : json_null(),
                  "silent_nodes", json_count(report->silent_nodes), "unrecoverable",
                  lost_json(catalog, report), "scrub", scrub_json(report));

    for (size_t i = 0; i < COUNT_OF(plain); i++)
        json_object_set_new(reply, plain[i].name, json_count(report->counts.of[plain[i].count]));
    return reply;
}

struct tolerance admin_true_tolerance(struct tolerance promised, const struct repair_report *report)
{
    if (promised.drives < 0 || report->drives_spare < 0)
        return (struct tolerance){-1, -1, -1, -1};
    promised.drives = MIN(promised.drives, report->drives_spare);
    promised.nodes = MIN(promised.nodes, report->nodes_spare);
    /* Labels promise nothing for data that was written before them, until a survey has seen it. */
    promised.racks = MIN(promised.racks, report->surveyed ? report->racks_spare : 0);
    return promised;
}

/* Without a ticket in the body it makes a new request; with one it follows that. */
static int follow(struct admin_call *call, enum request_kind kind, struct error *err)
{
    const json_t *ticket = json_object_get(call->body, "ticket");
    struct repair_request request = {kind, (uint64_t)json_integer_value(ticket)};
    uint64_t latest_us = registers_now_us(cluster_registers(call->admin->cluster)) + DAY_MS * 1000;
    struct repair_report report;

    if (ticket && (request.ticket == 0 || request.ticket > latest_us))
        return error_set(err, ERR_INVALID, "'ticket' must be the number that an earlier reply gave");
    if (!ticket)
        request = jobs_request_repair(call->admin->jobs, kind);
    jobs_repair_report(call->admin->jobs, call->session->catalog, request, call->arena, &report);
    json_object_update_new(call->reply, admin_repair_json(call->session->catalog, &report));
    json_object_set_new(call->reply, "ticket", json_count(request.ticket));
    return 0;
}

int admin_repair(struct admin_call *call, struct error *err)
{
    return follow(call, REQUEST_REBUILD, err);
}

int admin_survey(struct admin_call *call, struct error *err)
{
    return follow(call, REQUEST_SURVEY, err);
}

int admin_scrub(struct admin_call *call, struct error *err)
{
    return follow(call, REQUEST_SCRUB, err);
}
