/* lifecycle.c - passes over the buckets that have rules: once a day, and whenever the rules change.
 *
 * Each bucket falls to one of the nodes that are online. Nodes that disagree about that only do some work
 * twice, since every removal is decided in its record's round. A node's buckets take turns, a second at a
 * time, and it rests as long as it has worked. A pass keeps its place in memory alone. */
#include "server/lifecycle/lifecycle.h"

#include <inttypes.h>
#include <stdlib.h>

#include "tarn/base/bytes.h"
#include "tarn/base/hash.h"
#include "tarn/base/log.h"
#include "tarn/lifecycle.h"

#define IDLE_MS (SECOND_MS / 2)
#define TURN_MS SECOND_MS
#define SCAN_FAILURE_REST_MS (5 * SECOND_MS)
/* How soon a pass is repeated in which some records failed. */
#define REPEAT_AFTER_MS HOUR_MS
#define SCAN_ROWS 256

struct pass {
    uint64_t bucket;
    uint64_t rules_hash;
    bool running;
    int64_t day;           /* in which it began */
    int64_t resume_at_ms;  /* monotonic */
    int64_t ended_ms;      /* likewise */
    enum record_kind kind; /* uploads come first, then objects */
    struct buffer prefix;  /* the rules' prefix that is being scanned */
    struct buffer from;    /* the name at which that scan goes on */
    struct expiry_counts counts;
    uint64_t failures;
    struct error last_failure;
};

struct expirer {
    const struct job_context *context;
    struct map passes; /* by bucket id */
};

/* One turn of one pass. */
struct turn {
    struct expirer *expirer;
    struct pass *pass;
    struct session session;
    struct arena arena;
    struct lifecycle lifecycle;
    int64_t now_ms; /* by most nodes' clocks */
    int64_t deadline_ms;
};

static void turn_release(struct turn *turn)
{
    session_release(&turn->session);
    arena_release(&turn->arena);
}

static bool has_time(const struct turn *turn)
{
    return clock_monotonic_ms() < turn->deadline_ms && scheduler_pause(turn->expirer->context->scheduler, 0);
}

static void buffer_set(struct buffer *buffer, struct slice bytes)
{
    buffer->size = 0;
    buffer_add(buffer, bytes);
}

/* ---- Where a pass is ---- */

/* Moves to the lowest of the rules' prefixes, or to the lowest above those that were scanned and all that
 * they cover. False if there is none. */
static bool enter_prefix(struct pass *pass, const struct lifecycle *lifecycle, bool is_first)
{
    struct slice done = buffer_slice(&pass->prefix);
    const struct slice *next = NULL;

    for (size_t i = 0; i < lifecycle->rules.count; i++) {
        const struct lifecycle_rule *rule = &lifecycle->rules.items[i];
        const struct slice *prefix = &rule->filter.prefix;

        if (lifecycle_rule_acts_on(rule, pass->kind) &&
            (is_first || (slice_compare(*prefix, done) > 0 && !slice_starts_with(*prefix, done))) &&
            (!next || slice_compare(*prefix, *next) < 0))
            next = prefix;
    }
    if (!next)
        return false;
    buffer_set(&pass->prefix, *next);
    pass->from.size = 0;
    return true;
}

static bool advance(struct pass *pass, const struct lifecycle *lifecycle, bool is_first)
{
    if (enter_prefix(pass, lifecycle, is_first))
        return true;
    if (pass->kind == RECORD_OBJECT)
        return false;
    pass->kind = RECORD_OBJECT;
    return enter_prefix(pass, lifecycle, true);
}

static void end_pass(struct pass *pass, const struct bucket_entry *bucket)
{
    const struct expiry_counts *counts = &pass->counts;

    pass->running = false;
    pass->ended_ms = clock_monotonic_ms();
    if (counts->objects || counts->noncurrent_versions || counts->delete_markers || counts->uploads)
        log_info("lifecycle of bucket '%.*s': expired %" PRIu64 " objects, %" PRIu64
                 " noncurrent versions and %" PRIu64 " delete markers, and aborted %" PRIu64 " uploads",
                 SLICE_ARGS(bucket->name), counts->objects, counts->noncurrent_versions,
                 counts->delete_markers, counts->uploads);
    if (pass->failures > 0)
        log_warning("lifecycle of bucket '%.*s': %" PRIu64 " failures are tried again later; the last: %s",
                    SLICE_ARGS(bucket->name), pass->failures, pass->last_failure.message);
    pass->counts = (struct expiry_counts){0};
}

static void note_failure(struct pass *pass, const struct error *err)
{
    pass->failures++;
    pass->last_failure = *err;
}

/* ---- Scanning ---- */

/* False if the turn ended with more to do on this record. One record's failure does not hold up the rest. */
static bool finish_record(struct turn *turn, const struct record_key *name, const struct record *row)
{
    struct error err;
    int more;

    do {
        more = lifecycle_apply(turn->expirer->context->objects, &turn->session, &turn->lifecycle, name, row,
                               turn->now_ms, &turn->pass->counts, &err);
        row = NULL;
    } while (more > 0 && has_time(turn));
    if (more < 0)
        note_failure(turn->pass, &err);
    return more <= 0;
}

/* 1 at the end of the prefix, 0 at the end of the turn. It takes one step however slow the scan is. */
static int scan_prefix(struct turn *turn, struct error *err)
{
    struct pass *pass = turn->pass;
    SCOPED(buffer) prefix = {0};

    lifecycle_add_name_prefix(&prefix, pass->kind, buffer_slice(&pass->prefix));

    struct scan_range range = {.bucket = pass->bucket,
                               .kind = pass->kind,
                               .prefix = buffer_slice(&prefix),
                               .from = arena_copy(&turn->arena, buffer_slice(&pass->from)),
                               .expected = SCAN_ROWS};
    struct register_scan *scan = register_scan_new(&turn->session.caller, &range);
    struct record_key name = {.bucket = pass->bucket, .kind = pass->kind};
    struct record row;
    int more;

    while ((more = register_scan_next(scan, &name.name, &row, err)) > 0) {
        buffer_set(&pass->from, name.name);
        if (finish_record(turn, &name, &row))
            buffer_add_byte(&pass->from, 0);
        if (!has_time(turn))
            break;
    }
    register_scan_free(scan);
    return more < 0 ? more : more == 0;
}

static void continue_pass(struct turn *turn)
{
    struct pass *pass = turn->pass;
    struct error err;
    int ended;

    do {
        ended = scan_prefix(turn, &err);
        if (ended > 0)
            pass->running = advance(pass, &turn->lifecycle, false);
    } while (ended > 0 && pass->running && has_time(turn));
    if (ended < 0) {
        log_debug("lifecycle of bucket '%.*s' waits: %s", SLICE_ARGS(turn->session.bucket->name),
                  err.message);
        pass->resume_at_ms = clock_monotonic_ms() + SCAN_FAILURE_REST_MS;
    }
}

/* ---- Taking turns ---- */

static uint64_t hash_rules(const struct bucket_entry *bucket)
{
    return hash_bytes((uint64_t)lifecycle_day_ms(bucket), bucket->documents[BUCKET_LIFECYCLE]);
}

static bool must_begin(const struct pass *pass, const struct bucket_entry *bucket, int64_t now_ms)
{
    if (pass->rules_hash != hash_rules(bucket))
        return true;
    return !pass->running &&
           (pass->day != now_ms / lifecycle_day_ms(bucket) ||
            (pass->failures > 0 && clock_monotonic_ms() > pass->ended_ms + REPEAT_AFTER_MS));
}

static void begin_pass(struct turn *turn, const struct bucket_entry *bucket)
{
    struct pass *pass = turn->pass;

    pass->rules_hash = hash_rules(bucket);
    pass->day = turn->now_ms / lifecycle_day_ms(bucket);
    pass->failures = 0;
    pass->kind = RECORD_UPLOAD;
    pass->running = advance(pass, &turn->lifecycle, true);
}

static void take_turn(struct expirer *expirer, struct pass *pass)
{
    SCOPED(turn) turn = {expirer, pass, .deadline_ms = clock_monotonic_ms() + TURN_MS};
    struct error err;

    session_init(&turn.session, expirer->context->cluster);
    const struct bucket_entry *bucket = catalog_bucket_by_id(turn.session.catalog, pass->bucket);
    if (!bucket || clock_monotonic_ms() < pass->resume_at_ms ||
        !cluster_agreed_time(expirer->context->cluster, &turn.now_ms))
        return;
    turn.session.bucket = bucket;

    bool begins = must_begin(pass, bucket, turn.now_ms);
    if (!begins && !pass->running)
        return;
    int status = lifecycle_of_bucket(bucket, &turn.arena, &turn.lifecycle, &err);
    if (begins)
        begin_pass(&turn, bucket);
    if (status < 0)
        note_failure(pass, &err);
    if (pass->running)
        continue_pass(&turn);
    if (!pass->running)
        end_pass(pass, bucket);
}

/* ---- Sharing the buckets ---- */

/* The node that scores highest, so that few buckets change hands when a node comes or goes. */
static uint32_t node_for(uint64_t bucket, const struct catalog *catalog, const struct cluster_status *status)
{
    uint64_t best = 0;
    uint32_t chosen = 0;

    for (size_t i = 0; i < catalog->nodes.count; i++) {
        uint8_t id[8];

        store_be64(id, status->nodes[i].id);
        uint64_t score = hash_bytes(bucket, slice_of(id, sizeof id));
        if (status->nodes[i].online && score >= best) {
            best = score;
            chosen = status->nodes[i].id;
        }
    }
    return chosen;
}

static void free_pass(struct slice key, void *value, void *context)
{
    struct pass *pass = value;

    (void)key;
    (void)context;
    buffer_release(&pass->prefix);
    buffer_release(&pass->from);
    free(pass);
}

static void forget_passes(struct map *passes)
{
    map_each(passes, free_pass, NULL);
    map_release(passes);
}

typedef VECTOR(struct pass *) pass_list;

/* Keeps the passes of the buckets that fall to this node now, and lists them. */
static void take_share(struct expirer *expirer, struct arena *arena, pass_list *out)
{
    const struct catalog *catalog = cluster_catalog(expirer->context->cluster);
    uint32_t self = peers_self(cluster_peers(expirer->context->cluster));
    struct cluster_status status = {0};
    struct map kept = {0};

    for (size_t i = 0; i < catalog->buckets.count; i++) {
        const struct bucket_entry *bucket = catalog->buckets.items[i];
        struct slice id = slice_of(&bucket->id, sizeof bucket->id);

        if (bucket->documents[BUCKET_LIFECYCLE].size == 0)
            continue;
        if (!status.nodes)
            cluster_status(expirer->context->cluster, catalog, arena, &status);
        if (node_for(bucket->id, catalog, &status) != self)
            continue;
        struct pass *pass = map_remove(&expirer->passes, id);
        if (!pass)
            pass = NEW(struct pass);
        pass->bucket = bucket->id;
        map_put(&kept, id, pass);
        *ARENA_PUSH(arena, out) = pass;
    }
    catalog_drop(catalog);
    forget_passes(&expirer->passes);
    expirer->passes = kept;
}

static int64_t lifecycle_step(void *argument)
{
    struct expirer *expirer = argument;
    SCOPED(arena) arena = {0};
    pass_list passes = {0};
    bool unfinished = false;

    take_share(expirer, &arena, &passes);
    for (size_t i = 0; i < passes.count; i++) {
        struct pass *pass = passes.items[i];
        int64_t began_ms = clock_monotonic_ms();

        take_turn(expirer, pass);
        int64_t worked_ms = clock_monotonic_ms() - began_ms;
        unfinished |= pass->running && worked_ms >= TURN_MS;
        if (!scheduler_pause(expirer->context->scheduler, MIN(worked_ms, 2 * TURN_MS)))
            break;
    }
    return unfinished ? 0 : IDLE_MS;
}

static void release(void *job)
{
    forget_passes(&((struct expirer *)job)->passes);
}

void lifecycle_register(const struct job_context *context)
{
    static const struct job_type type = {.name = "lifecycle", .step = lifecycle_step, .release = release};
    struct expirer *expirer = NEW(struct expirer);

    expirer->context = context;
    scheduler_add(context->scheduler, &type, expirer);
}
