/* recovery.c - the admin calls for partitions that lost their majority, and for an etcd that lost the
 * catalog.
 */
#include "server/admin/call.h"
#include "tarn/jobs.h"
#include "tarn/members.h"
#include "tarn/relink.h"

#define RELINK_WAIT_MS (2 * SECOND_MS)

static void add_outcome(json_t *reply, struct reform_outcome outcome)
{
    json_object_set_new(reply, "with_survivors", json_count(outcome.with_survivors));
    json_object_set_new(reply, "intact", json_count(outcome.intact));
    json_object_set_new(reply, "emptied", json_count(outcome.emptied));
}

/* With what re-forming without the offline stores would come to. */
int admin_partitions(struct admin_call *call, struct error *err)
{
    const struct catalog *catalog = call->session->catalog;
    struct partition_status partitions = cluster_partition_status(call->admin->cluster, catalog);
    uint32_t *offline = ARENA_ARRAY(call->arena, uint32_t, catalog->stores.count);
    json_t *reply = call->reply, *stores = json_array();
    struct cluster_status status;
    size_t count = 0;

    (void)err;
    cluster_status(call->admin->cluster, catalog, call->arena, &status);
    for (size_t i = 0; i < catalog->stores.count; i++) {
        const struct device_entry *store = &catalog->stores.items[i];

        if (!status.stores[i].online)
            offline[count++] = store->id;
        json_array_append_new(stores,
                              json_pack("{so so so ss sb so}", "id", json_count(store->id), "node",
                                        json_slice(catalog_node(catalog, store->node)->name), "path",
                                        json_slice(store->path), "state", member_state_name(store->state),
                                        "online", status.stores[i].online, "partitions",
                                        json_count(catalog_partitions_on(catalog, store->id))));
    }
    json_object_set_new(reply, "stores", stores);
    json_object_set_new(reply, "count", json_count(catalog->map.count));
    json_object_set_new(reply, "moving", json_count(partitions.moving));
    json_object_set_new(reply, "to_move", json_count(partitions.to_move));
    json_object_set_new(reply, "without_majority", json_count(partitions.without_majority));
    json_object_set_new(reply, "reclaim_suspended", json_count(partitions.reclaim_suspended));
    add_outcome(reply, catalog_weigh_reform(catalog, offline, count));
    return 0;
}

int admin_reform(struct admin_call *call, struct error *err)
{
    const json_t *list = json_object_get(call->body, "abandon");
    size_t count = json_array_size(list);
    uint32_t *ids = ARENA_ARRAY(call->arena, uint32_t, count + 1);
    struct reform_outcome outcome;

    if (count == 0 || count > call->session->catalog->stores.count)
        return error_set(err, ERR_INVALID, "'abandon' must list some of the cluster's stores");
    for (size_t i = 0; i < count; i++) {
        json_int_t id = json_integer_value(json_array_get(list, i));

        if (id <= 0 || id > UINT32_MAX)
            return error_set(err, ERR_INVALID, "'abandon' must list the ids of stores");
        ids[i] = (uint32_t)id;
    }
    if (cluster_reform(call->admin->cluster, ids, count, &outcome, err) < 0)
        return admin_explain(err->code, err);
    add_outcome(call->reply, outcome);
    return 0;
}

static json_t *relink_json(const struct catalog *catalog, const struct relink_report *report)
{
    static const char *const names[RELINK_COUNTERS] = {
        [RELINK_RECORDS] = "records", [RELINK_SHARDS] = "shards", [RELINK_ENTERED] = "entered",
        [RELINK_FOUND] = "found",     [RELINK_LOST] = "lost",     [RELINK_UNHEARD] = "unheard"};
    json_t *list = json_array(), *relink = json_pack("{so}", "unrecoverable", list);

    for (size_t i = 0; i < RELINK_COUNTERS; i++)
        json_object_set_new(relink, names[i], json_count(report->counts[i]));
    for (size_t i = 0; i < report->lost.count; i++) {
        const struct unresolved_key *lost = &report->lost.items[i];
        const struct bucket_entry *bucket = catalog_bucket_by_id(catalog, lost->bucket);

        if (bucket)
            json_array_append_new(list, json_pack("{so so sb}", "bucket", json_slice(bucket->name), "key",
                                                  json_slice(lost->key), "upload", lost->is_upload));
    }
    return relink;
}

/* 1 once a pass has ended well. Until then the reply has "next", the body of the call after it. */
static int follow_relink(struct admin_call *call, struct relink_report *report, struct error *err)
{
    uint64_t now_us = registers_now_us(call->session->caller.registers);
    int64_t given = json_integer_of(call->body, "ticket");
    uint64_t ticket = given > 0 ? MIN((uint64_t)given, now_us) : now_us;

    relinker_ask(jobs_relinker(call->admin->jobs), ticket, RELINK_WAIT_MS, call->arena, report);
    if (report->ended && report->failure.code < 0) {
        *err = report->failure;
        return admin_explain(err->code, err);
    }
    json_object_set_new(call->reply, "relink", relink_json(call->session->catalog, report));
    if (!report->ended) {
        json_t *next = json_deep_copy(call->body);

        json_object_set_new(next, "ticket", json_count(ticket));
        json_object_set_new(call->reply, "next", next);
        return 0;
    }
    if (session_confirm(call->session, err) < 0 ||
        relink_check_basis(&report->basis, call->session->catalog, err) < 0)
        return err->code;
    return 1;
}

int admin_relink(struct admin_call *call, struct error *err)
{
    struct relink_report report;

    return follow_relink(call, &report, err) < 0 ? err->code : 0;
}

int admin_resume_reclaim(struct admin_call *call, struct error *err)
{
    struct partition_status before = cluster_partition_status(call->admin->cluster, call->session->catalog);
    struct relink_report report;
    int ended = follow_relink(call, &report, err); /* L3 */

    if (ended <= 0)
        return ended;
    if (report.counts[RELINK_LOST] > 0 && report.counts[RELINK_UNHEARD] > 0 &&
        !json_flag_of(call->body, "force"))
        return error_set(
            err, ERR_CONFLICT,
            "the data of some objects was not found, and may lie on drives that do not answer: bring "
            "those back, or add --force. 'tarn partitions relink' lists the objects");
    if (cluster_resume_reclaim(call->admin->cluster, report.basis.scrub_ticket, err) < 0)
        return err->code;
    json_object_set_new(call->reply, "resumed", json_count(before.reclaim_suspended));
    return 0;
}

/* A drive that is online is searched for such shards before it counts as empty. One that is offline cannot
 * be, so a scrub must have shown that no blob lacks any. */
static int check_scrubbed(const struct admin_call *call, struct error *err)
{
    const struct catalog *catalog = call->session->catalog;
    struct repair_report report;

    jobs_repair_report(call->admin->jobs, catalog,
                       (struct repair_request){REQUEST_SCRUB, catalog->scrub_ticket}, call->arena, &report);
    if (report.scrubbing || report.silent_nodes > 0 || report.scrub_problem ||
        report.counts.of[LEFT_QUEUED] > 0)
        return error_set(
            err, ERR_CONFLICT,
            "it is offline, and may hold shards that recovered records lack: run 'tarn scrub --wait', "
            "and then repeat this");
    if (report.counts.of[LEFT_DAMAGED] > 0)
        return error_set(
            err, ERR_CONFLICT,
            "it is offline, and may hold shards that recovered records lack: bring it back and run "
            "'tarn scrub --wait', or delete the objects which that lists as lost");
    return cluster_note_scrubbed(call->admin->cluster, catalog->scrub_ticket, err);
}

int admin_check_unnamed_data(const struct admin_call *call, uint32_t member, struct error *err)
{
    const struct catalog *catalog = call->session->catalog;
    bool has_drive = false, has_offline_drive = false;

    for (size_t i = 0; i < catalog->drives.count; i++) {
        struct drive_status drive;

        if (!cluster_drive_status(call->admin->cluster, catalog->drives.items[i].id, &drive) ||
            (drive.id != member && drive.node != member))
            continue;
        has_drive = true;
        has_offline_drive |= !drive.online;
    }
    if (has_drive && cluster_partition_status(call->admin->cluster, catalog).reclaim_suspended > 0)
        return error_set(err, ERR_CONFLICT,
                         "it may hold data whose records were lost: restore those, and run "
                         "'tarn partitions resume' first");
    return has_offline_drive && catalog->scrub_ticket != 0 ? check_scrubbed(call, err) : 0;
}

int admin_reseed(struct admin_call *call, struct error *err)
{
    int code = cluster_reseed(call->admin->cluster, json_flag_of(call->body, "force"), err);
    json_object_set_new(call->reply, "reseeded", json_boolean(code == 1));
    return admin_explain(code, err);
}
