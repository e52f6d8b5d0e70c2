#include "server/repair/report.h"

#include <limits.h>

#define UPKEEP_ASK_REPORT (PEER_METHODS_UPKEEP + 1)
#define ASK_TIMEOUT_MS SECOND_MS
/* Margins travel with this added, and as 0 if there is none. */
#define SPARE_BIAS 100

enum {
    ASK_KIND = 1,
    ASK_TICKET,
    ASK_NAMES,
};
enum {
    NODE_LATEST_TICKET = 1,
    NODE_SURVEYED, /* the partitions, if their survey is complete, current and later than the ticket */
    NODE_SOUND,
    NODE_WORKING,
    NODE_HAS_CLIENTS,
    NODE_COUNTS, /* varints, by enum repair_count */
    NODE_DRIVES_SPARE,
    NODE_NODES_SPARE,
    NODE_TALLY, /* repeated: varints of id, shards, bytes, margin and whether it is vacated */
    NODE_LOST,  /* repeated: varints of bucket and whether it is an upload, then the key */
    NODE_PROBLEM,
    NODE_SCRUBBING,
    NODE_SCRUBBED_AT,
    NODE_SCRUB_PROBLEM,
};

static uint64_t spare_encode(int spare)
{
    return spare == INT_MAX ? 0 : (uint64_t)(spare + SPARE_BIAS);
}

static int spare_decode(uint64_t value)
{
    return value == 0 || value > 2 * (uint64_t)SPARE_BIAS ? INT_MAX : (int)value - SPARE_BIAS;
}

/* ---- This node's answer, with the board's lock held ---- */

static struct repair_counts own_counts(const struct repair_state *repair)
{
    struct repair_counts counts = repair->counts;

    for (size_t i = 0; i < REPAIR_COUNTS; i++)
        counts.of[i] += repair->findings.counts.of[i];
    return counts;
}

struct repair_counts reports_own_counts(struct repair_state *repair)
{
    LOCK_SCOPE(&repair->lock);

    return own_counts(repair);
}

static void put_numbers(struct buffer *out, uint32_t field, const uint64_t *numbers, size_t count)
{
    size_t mark = field_begin_nested(out, field);

    for (size_t i = 0; i < count; i++)
        varint_put(out, numbers[i]);
    field_end_nested(out, mark);
}

static void put_lost(struct buffer *out, const struct lost_list *list)
{
    for (size_t i = 0; i < list->objects.count; i++) {
        size_t mark = field_begin_nested(out, NODE_LOST);

        varint_put(out, list->objects.items[i].bucket);
        varint_put(out, list->objects.items[i].is_upload);
        buffer_add(out, list->objects.items[i].key);
        field_end_nested(out, mark);
    }
}

static void put_problem(struct buffer *out, uint32_t field, const struct error *problem)
{
    if (problem->code < 0)
        field_put_bytes(out, field, slice_from(problem->message));
}

static void put_findings(struct buffer *out, const struct findings *findings, bool current)
{
    for (size_t i = 0; i < findings->tally_count; i++) {
        const struct member_use *use = &findings->tallies[i].use;
        uint64_t numbers[] = {findings->tallies[i].id, use->shards, use->bytes,
                              spare_encode(use->spare_without), use->vacated && current};

        put_numbers(out, NODE_TALLY, numbers, COUNT_OF(numbers));
    }
    if (!current)
        return;
    if (findings->complete)
        field_put_bytes(out, NODE_SURVEYED, slice_of(&findings->share, sizeof findings->share));
    field_put_nonzero(out, NODE_DRIVES_SPARE, spare_encode(findings->drives_spare));
    field_put_nonzero(out, NODE_NODES_SPARE, spare_encode(findings->nodes_spare));
    put_problem(out, NODE_PROBLEM, &findings->problem);
}

static void put_answer(struct buffer *out, const struct repair_state *repair, struct repair_request request,
                       uint64_t fingerprint)
{
    const struct findings *findings = &repair->findings;
    struct repair_counts counts = own_counts(repair);
    uint64_t ticket = request.kind == REQUEST_SCRUB ? 0 : request.ticket;
    bool current = findings->tallies && findings->ticket >= ticket && findings->fingerprint == fingerprint;
    bool queue_wait = repair->queue_ticket < ticket || counts.of[LEFT_QUEUED] > 0;

    for (size_t i = 0; i < REQUEST_KINDS; i++)
        field_put_nonzero(out, NODE_LATEST_TICKET, repair->tickets[i]);
    put_problem(out, NODE_PROBLEM, &repair->store_failure);
    put_findings(out, findings, current);
    put_problem(out, NODE_PROBLEM, &repair->repair_failure);
    put_problem(out, NODE_PROBLEM, &repair->queue_failure);
    field_put_nonzero(out, NODE_SOUND, findings->sound && !queue_wait && counts.of[LEFT_DAMAGED] == 0);
    field_put_nonzero(out, NODE_WORKING, repair->repairing || !current || queue_wait);
    field_put_nonzero(out, NODE_HAS_CLIENTS, scheduler_has_own_clients(repair->scheduler));
    put_numbers(out, NODE_COUNTS, counts.of, REPAIR_COUNTS);
    field_put_nonzero(out, NODE_SCRUBBING,
                      repair->scrubbing || repair->scrub_ticket < repair->tickets[REQUEST_SCRUB]);
    field_put_uint(out, NODE_SCRUBBED_AT, (uint64_t)repair->scrubbed_ms);
    put_problem(out, NODE_SCRUB_PROBLEM, &repair->scrub_failure);
}

static int answer(void *context, const struct peer_request *call, struct peer_reply *reply, struct error *err)
{
    struct repair_state *repair = context;
    struct field_reader in = field_read(call->head);
    struct repair_request request = {0};
    bool with_names = false;

    while (field_next(&in))
        if (in.number == ASK_KIND)
            request.kind = (enum request_kind)field_at_most(&in, REQUEST_KINDS - 1);
        else if (in.number == ASK_TICKET)
            request.ticket = field_at_most(&in, INT64_MAX);
        else if (in.number == ASK_NAMES)
            with_names = field_at_most(&in, 1);
    if (field_finish(&in, "a question about repair", err) < 0)
        return err->code;

    SCOPED(topology_snapshot) snapshot;
    topology_snapshot_init(&snapshot, repair);

    LOCK_SCOPE(&repair->lock);
    if (request.ticket > repair->tickets[request.kind]) {
        repair->tickets[request.kind] = request.ticket;
        if (request.kind == REQUEST_REBUILD) {
            repair->rebuild_asked_ms = clock_monotonic_ms();
            repair->rebuild_pending = true;
        }
    }
    put_answer(&reply->head, repair, request, snapshot.fingerprint);
    if (with_names) {
        put_lost(&reply->head, &repair->findings.lost);
        put_lost(&reply->head, &repair->queue_lost);
    }
    return 0;
}

void reports_serve(struct repair_state *repair)
{
    peers_handle(cluster_peers(repair->cluster), UPKEEP_ASK_REPORT, answer, repair);
}

/* ---- Adding up ---- */

struct sum {
    const struct catalog *catalog;
    struct arena *arena;
    struct repair_report *report;
    uint64_t latest_ticket;
    struct partition_set surveyed;
    size_t answers, sound_answers;
    size_t *vacated; /* answers that say so: by drive, then by node */
    bool has_clients;
    struct lost_list lost;
};

static void add_tally(struct sum *sum, struct slice numbers)
{
    const struct catalog *catalog = sum->catalog;
    uint64_t id = 0, shards = 0, bytes = 0, spare = 0, vacated = 0;

    if (!varint_take(&numbers, &id) || !varint_take(&numbers, &shards) || !varint_take(&numbers, &bytes) ||
        !varint_take(&numbers, &spare) || !varint_take(&numbers, &vacated))
        return;

    const struct device_entry *drive = catalog_drive(catalog, (uint32_t)id);
    const struct node_entry *node = catalog_node(catalog, (uint32_t)id);
    if (!drive && !node)
        return;

    size_t index = drive ? (size_t)(drive - catalog->drives.items)
                         : catalog->drives.count + (size_t)(node - catalog->nodes.items);
    struct member_use *use = &sum->report->drives[index];
    use->shards += shards;
    use->bytes += bytes;
    use->spare_without = MIN(use->spare_without, spare_decode(spare));
    sum->vacated[index] += vacated != 0;
}

static void add_lost(struct sum *sum, struct slice rest)
{
    uint64_t bucket = 0, is_upload = 0;

    if (varint_take(&rest, &bucket) && varint_take(&rest, &is_upload))
        lost_list_add(&sum->lost, &(struct blob_owner){.bucket = bucket, .key = rest}, is_upload != 0);
}

static void add_counts(struct repair_counts *counts, struct slice numbers)
{
    uint64_t number = 0;

    for (size_t i = 0; i < REPAIR_COUNTS && varint_take(&numbers, &number); i++)
        counts->of[i] += number;
}

static void add_bytes_field(struct sum *sum, uint32_t field, struct slice bytes)
{
    struct repair_report *report = sum->report;

    if (field == NODE_SURVEYED)
        for (size_t i = 0; i < MIN(bytes.size, sizeof sum->surveyed.bits); i++)
            sum->surveyed.bits[i] |= bytes.data[i];
    else if (field == NODE_COUNTS)
        add_counts(&report->counts, bytes);
    else if (field == NODE_TALLY)
        add_tally(sum, bytes);
    else if (field == NODE_LOST)
        add_lost(sum, bytes);
    else if (field == NODE_PROBLEM && !report->problem)
        report->problem = arena_string(sum->arena, bytes);
    else if (field == NODE_SCRUB_PROBLEM && !report->scrub_problem)
        report->scrub_problem = arena_string(sum->arena, bytes);
}

static void add_number_field(struct sum *sum, uint32_t field, uint64_t value)
{
    struct repair_report *report = sum->report;

    if (field == NODE_LATEST_TICKET)
        sum->latest_ticket = MAX(sum->latest_ticket, value);
    else if (field == NODE_SOUND)
        sum->sound_answers++;
    else if (field == NODE_WORKING)
        report->working = true;
    else if (field == NODE_HAS_CLIENTS)
        sum->has_clients = true;
    else if (field == NODE_DRIVES_SPARE)
        report->drives_spare = MIN(report->drives_spare, spare_decode(value));
    else if (field == NODE_NODES_SPARE)
        report->nodes_spare = MIN(report->nodes_spare, spare_decode(value));
    else if (field == NODE_SCRUBBING)
        report->scrubbing = true;
    else if (field == NODE_SCRUBBED_AT)
        report->scrubbed_ms = sum->answers == 1 ? (int64_t)value : MIN(report->scrubbed_ms, (int64_t)value);
}

static void add_answer(struct sum *sum, struct slice answer)
{
    struct field_reader in = field_read(answer);

    sum->answers++;
    while (field_next(&in))
        if (in.is_bytes)
            add_bytes_field(sum, in.number, in.bytes);
        else
            add_number_field(sum, in.number, in.value);
}

/* Returns how many of the nodes that are online did not answer. */
static size_t ask_nodes(struct repair_state *repair, const struct topology_snapshot *snapshot,
                        struct slice question, struct sum *sum)
{
    struct fanout *fanout = fanout_new(cluster_peers(repair->cluster));
    int64_t deadline_ms = clock_monotonic_ms() + ASK_TIMEOUT_MS;
    const struct peer_result *result;
    size_t asked = 0;

    for (size_t i = 0; i < snapshot->catalog->nodes.count; i++) {
        if (!snapshot->status.nodes[i].online)
            continue;
        asked++;
        fanout_start(fanout, &(struct peer_call){.node = snapshot->status.nodes[i].id,
                                                 .method = UPKEEP_ASK_REPORT,
                                                 .revision = snapshot->catalog->revision,
                                                 .deadline_ms = deadline_ms,
                                                 .head = question});
    }
    while ((result = fanout_wait(fanout, deadline_ms)))
        if (result->error.code == 0)
            add_answer(sum, result->head);
    fanout_free(fanout, STRAGGLERS_CANCEL);
    return asked - sum->answers;
}

static bool covers_all(const struct partition_set *set, const struct catalog *catalog)
{
    for (uint32_t i = 0; i < catalog->map.count; i++)
        if (!partition_set_has(set, i))
            return false;
    return true;
}

static const char *explain_absence(struct repair_state *repair, const struct topology_snapshot *snapshot,
                                   struct arena *arena)
{
    for (size_t i = 0; i < snapshot->catalog->drives.count; i++)
        if (!snapshot->drives[i].online && !snapshot->drives[i].lost)
            return arena_printf(arena,
                                "drive %u is offline and is still waited for; 'tarn repair' rebuilds it now",
                                snapshot->drives[i].id);
    if (snapshot->absent_store && !repair_absence(repair, snapshot->absent_store).lost)
        return arena_printf(arena,
                            "store %u is offline and is still waited for; 'tarn repair' replaces it now",
                            snapshot->absent_store);
    return NULL;
}

static void conclude(struct repair_state *repair, const struct topology_snapshot *snapshot, struct sum *sum,
                     size_t silent)
{
    struct repair_report *report = sum->report;
    bool records_whole = !snapshot->absent_store && !snapshot->partitions_move;

    report->surveyed = silent == 0 && covers_all(&sum->surveyed, sum->catalog);
    report->redundant = report->surveyed && sum->sound_answers == sum->answers && records_whole;
    report->silent_nodes = silent;
    if (snapshot->status.tolerance.stores < 0 && snapshot->absent_store && !report->surveyed &&
        !report->problem)
        report->problem = "too many stores are offline to read every record; bring them back";
    if (!report->redundant && !report->problem)
        report->problem = explain_absence(repair, snapshot, sum->arena);
    /* What is left without a reason is on its way: a store's replacement, or news between the nodes. */
    report->working |= silent > 0 || (!report->redundant && !report->problem);
    if (report->redundant && !report->counts.of[FOUND_MISPLACED])
        report->problem = NULL;
    for (size_t i = 0; i < sum->catalog->drives.count + sum->catalog->nodes.count; i++)
        report->drives[i].vacated = report->surveyed && sum->vacated[i] == sum->answers;
    for (size_t i = 0; i < sum->catalog->drives.count; i++)
        if (report->drives[i].vacated)
            cluster_note_vacated(repair->cluster, sum->catalog->drives.items[i].id);
    for (size_t i = 0; i < sum->lost.objects.count; i++) {
        struct lost_object *lost = ARENA_PUSH(sum->arena, &report->lost);

        *lost = sum->lost.objects.items[i];
        lost->key = arena_copy(sum->arena, lost->key);
    }
}

/* Returns the latest ticket that any node knows. */
static uint64_t gather(struct repair_state *repair, const struct catalog *catalog, struct slice question,
                       struct arena *arena, struct repair_report *out)
{
    size_t members = catalog->drives.count + catalog->nodes.count;
    struct sum sum = {catalog, arena, out, .vacated = ARENA_ARRAY(arena, size_t, members)};
    SCOPED(topology_snapshot) snapshot;

    *out = (struct repair_report){.drives_spare = INT_MAX, .nodes_spare = INT_MAX};
    out->drives = ARENA_ARRAY(arena, struct member_use, members);
    out->nodes = out->drives + catalog->drives.count;
    for (size_t i = 0; i < members; i++)
        out->drives[i].spare_without = INT_MAX;
    topology_snapshot_init(&snapshot, repair);
    conclude(repair, &snapshot, &sum, ask_nodes(repair, &snapshot, question, &sum));
    lost_list_release(&sum.lost);

    if (sum.has_clients)
        scheduler_note_peer_clients(repair->scheduler);
    return sum.latest_ticket;
}

void reports_gather(struct repair_state *repair, const struct catalog *catalog, struct repair_request request,
                    bool with_names, struct arena *arena, struct repair_report *out)
{
    SCOPED(buffer) question = {0};

    field_put_nonzero(&question, ASK_KIND, request.kind);
    field_put_nonzero(&question, ASK_TICKET, request.ticket);
    field_put_nonzero(&question, ASK_NAMES, with_names);
    gather(repair, catalog, buffer_slice(&question), arena, out);
}

struct repair_request reports_request(struct repair_state *repair, enum request_kind kind)
{
    const struct catalog *catalog = cluster_catalog(repair->cluster);
    SCOPED(arena) arena = {0};
    struct repair_report report;
    uint64_t latest = gather(repair, catalog, SLICE(""), &arena, &report);
    uint64_t now_us = registers_now_us(cluster_registers(repair->cluster));
    struct repair_request request = {kind, MAX(latest + 1, now_us)};

    reports_gather(repair, catalog, request, false, &arena, &report);
    catalog_drop(catalog);
    return request;
}
