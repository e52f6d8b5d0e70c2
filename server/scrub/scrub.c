/* scrub.c - when a node scrubs, and how far it has got. All its drives are read at once, each at the rate. */
#include "server/scrub/scrub.h"

#include <inttypes.h>
#include <stdlib.h>

#include "server/repair/survey.h"
#include "tarn/base/log.h"
#include "tarn/erasure.h"
#include "tarn/repair_queue.h"

#define POLL_MS 250
#define SAVE_EVERY_MS SECOND_MS
#define READERS_MAX 128
#define ATTEMPTS_MAX 5

#define STATE_FORMAT "TSCR"
enum {
    STATE_SEQUENCE = 1,
    STATE_BEGAN_AT,
    STATE_ENDED_AT,
    STATE_RUNNING,
    STATE_TICKET,
    STATE_DRIVE, /* repeated: varints of the drive, segment and offset that it goes on from, and 1 if it is
                    done */
    STATE_RECORDS_POSITION,
    STATE_RECORDS_DONE,
    STATE_COUNTS, /* varints, from SCRUB_SHARDS on */
};

struct drive_scrub {
    struct scrubber *scrubber;
    struct shard_location at;
    bool done;
};

struct scrubber {
    struct repair_state *repair;
    struct ticker *ticker;

    /* Under the board's lock. */
    uint64_t sequence; /* of the saved state */
    int64_t began_ms;  /* wall time: of the last scrub, or of the node's first start */
    VECTOR(struct drive_scrub) drives;
    struct buffer records_position;
    bool records_done;
    size_t running;
};

/* ---- The saved state ---- */

static void encode_state(struct scrubber *scrubber, struct buffer *out)
{
    struct repair_state *repair = scrubber->repair;
    LOCK_SCOPE(&repair->lock);

    field_put_uint(out, STATE_SEQUENCE, ++scrubber->sequence);
    field_put_uint(out, STATE_BEGAN_AT, (uint64_t)scrubber->began_ms);
    field_put_uint(out, STATE_ENDED_AT, (uint64_t)repair->scrubbed_ms);
    field_put_uint(out, STATE_RUNNING, repair->scrubbing);
    field_put_uint(out, STATE_TICKET, repair->scrub_ticket);
    for (size_t i = 0; i < scrubber->drives.count; i++) {
        const struct drive_scrub *drive = &scrubber->drives.items[i];
        size_t mark = field_begin_nested(out, STATE_DRIVE);

        varint_put(out, drive->at.drive);
        varint_put(out, drive->at.segment);
        varint_put(out, drive->at.offset);
        varint_put(out, drive->done);
        field_end_nested(out, mark);
    }
    field_put_nonempty(out, STATE_RECORDS_POSITION, buffer_slice(&scrubber->records_position));
    field_put_uint(out, STATE_RECORDS_DONE, scrubber->records_done);

    size_t mark = field_begin_nested(out, STATE_COUNTS);
    for (size_t i = SCRUB_SHARDS; i <= SCRUB_ORPHANS; i++)
        varint_put(out, repair->counts.of[i]);
    field_end_nested(out, mark);
}

static void save_state(struct scrubber *scrubber)
{
    SCOPED(buffer) state = {0};

    encode_state(scrubber, &state);
    repair_save(scrubber->repair, STATE_FORMAT, buffer_slice(&state));
}

static void take_drive(struct scrubber *scrubber, struct slice numbers)
{
    struct drive_scrub drive = {.scrubber = scrubber};
    uint64_t id = 0, done = 0;

    if (!varint_take(&numbers, &id) || !varint_take(&numbers, &drive.at.segment) ||
        !varint_take(&numbers, &drive.at.offset) || !varint_take(&numbers, &done))
        return;
    drive.at.drive = (uint32_t)id;
    drive.done = done != 0;
    *VECTOR_PUSH(&scrubber->drives) = drive;
}

static void take_field(struct scrubber *scrubber, struct field_reader *in)
{
    struct repair_state *repair = scrubber->repair;

    if (in->number == STATE_BEGAN_AT)
        scrubber->began_ms = (int64_t)field_at_most(in, INT64_MAX / 2);
    else if (in->number == STATE_ENDED_AT)
        repair->scrubbed_ms = (int64_t)field_at_most(in, INT64_MAX / 2);
    else if (in->number == STATE_RUNNING)
        repair->scrubbing = field_at_most(in, 1);
    else if (in->number == STATE_TICKET)
        repair->scrub_ticket = field_u64(in);
    else if (in->number == STATE_DRIVE)
        take_drive(scrubber, field_bytes(in));
    else if (in->number == STATE_RECORDS_POSITION)
        buffer_add(&scrubber->records_position, field_bytes(in));
    else if (in->number == STATE_RECORDS_DONE)
        scrubber->records_done = field_at_most(in, 1);
    else if (in->number == STATE_COUNTS)
        for (size_t i = SCRUB_SHARDS; i <= SCRUB_ORPHANS && varint_take(&in->bytes, &repair->counts.of[i]);
             i++)
            ;
}

/* The sequence comes first, and the highest wins. */
static void restore_state(void *context, struct slice message)
{
    struct scrubber *scrubber = context;
    struct repair_state *repair = scrubber->repair;
    struct field_reader in = field_read(message);
    LOCK_SCOPE(&repair->lock);

    if (!field_next(&in) || in.number != STATE_SEQUENCE || field_u64(&in) <= scrubber->sequence)
        return;
    scrubber->sequence = in.value;
    scrubber->drives.count = scrubber->records_position.size = 0;
    while (field_next(&in))
        take_field(scrubber, &in);
    repair->tickets[REQUEST_SCRUB] = MAX(repair->tickets[REQUEST_SCRUB], repair->scrub_ticket);
}

/* ---- The readers ---- */

/* Whether to take another step after one that gave `result`. */
static bool goes_on(struct repair_state *repair, int result, unsigned *failures)
{
    *failures = result < 0 ? *failures + 1 : 0;
    return result != 0 && *failures < ATTEMPTS_MAX &&
           repair_pause(repair, (int64_t)*failures * SECOND_MS / 2);
}

static void end_reader(struct scrubber *scrubber, bool *done, int result, const struct error *err)
{
    struct repair_state *repair = scrubber->repair;
    LOCK_SCOPE(&repair->lock);

    *done = !repair->stopping;
    if (result < 0 && !repair->stopping)
        repair->scrub_failure = *err;
    scrubber->running--;
}

static void scrub_drive(void *argument)
{
    struct drive_scrub *drive = argument;
    struct repair_state *repair = drive->scrubber->repair;
    struct shard_location at = drive->at;
    struct pace pace = {0};
    unsigned failures = 0;
    struct error err;
    int result = 0;

    do {
        result = scrub_drive_step(repair, &pace, &at, &err);

        LOCK_SCOPE(&repair->lock);
        drive->at = at;
    } while (goes_on(repair, result, &failures));
    if (result < 0)
        error_wrap(&err, "drive %u", at.drive);
    end_reader(drive->scrubber, &drive->done, result, &err);
}

struct looking {
    struct repair_state *repair;
    struct topology_snapshot snapshot;
    struct pace pace;
    uint64_t rate;
};

static int look_for_shards(void *context, struct session *session, const struct record_key *key,
                           const struct blob_owner *owner, const struct blob *blob, struct error *err)
{
    struct looking *looking = context;
    uint32_t online = diagnose(&looking->snapshot, blob, 0).online;

    (void)key;
    if (!repair_pace(looking->repair, &looking->pace, mask_count(online) * SCRUB_SEEK_BYTES, looking->rate))
        return error_set(err, ERR_CANCELLED, "the node is stopping");

    uint32_t missing = blob_check_headers(session, blob, online);
    if (missing != 0) {
        repair_queue_add(looking->repair->gc_queue, owner, blob, true);
        repair_add_count(looking->repair, SCRUB_MISSING, mask_count(missing));
    }
    return 0;
}

static int look_one_step(struct scrubber *scrubber, struct looking *looking, struct walk *walk,
                         struct error *err)
{
    topology_snapshot_init(&looking->snapshot, scrubber->repair);
    walk->sweep.partitions = looking->snapshot.share;

    int result = walk_step(walk, err);
    topology_snapshot_release(&looking->snapshot);

    LOCK_SCOPE(&scrubber->repair->lock);
    scrubber->records_position.size = 0;
    buffer_add(&scrubber->records_position, buffer_slice(&walk->sweep.position));
    return result;
}

static void scrub_records(void *argument)
{
    struct scrubber *scrubber = argument;
    struct repair_state *repair = scrubber->repair;
    struct looking looking = {.repair = repair,
                              .rate = repair->options.scrub_rate * MAX(scrubber->drives.count, 1)};
    SCOPED(walk) walk = {.repair = repair, .visit = look_for_shards, .context = &looking};
    unsigned failures = 0;
    struct error err;
    int result = 0;

    buffer_add(&walk.sweep.position, buffer_slice(&scrubber->records_position));
    do
        result = look_one_step(scrubber, &looking, &walk, &err);
    while (goes_on(repair, result, &failures));
    if (result == 0 && (walk.sweep.missed_quorum || walk.sweep.unreadable > 0))
        result = error_set(&err, ERR_UNAVAILABLE, "some records could not be read");
    end_reader(scrubber, &scrubber->records_done, result, &err);
}

/* ---- A scrub ---- */

/* Returns what the records have on this node's drives, if that is known. */
static uint64_t bytes_expected(struct repair_state *repair, const struct topology_snapshot *snapshot)
{
    SCOPED(arena) arena = {0};
    const struct node_entry *self =
        catalog_node(snapshot->catalog, peers_self(cluster_peers(repair->cluster)));
    struct repair_report report;

    reports_gather(repair, snapshot->catalog, (struct repair_request){0}, false, &arena, &report);
    return self ? report.nodes[self - snapshot->catalog->nodes.items].bytes : 0;
}

static void begin(struct scrubber *scrubber)
{
    struct repair_state *repair = scrubber->repair;
    uint32_t self = peers_self(cluster_peers(repair->cluster));
    SCOPED(topology_snapshot) snapshot;

    topology_snapshot_init(&snapshot, repair);

    uint64_t expected = bytes_expected(repair, &snapshot);
    LOCK_SCOPE(&repair->lock);
    for (size_t i = SCRUB_SHARDS; i <= SCRUB_ORPHANS; i++)
        repair->counts.of[i] = i == SCRUB_BYTES_EXPECTED ? expected : 0;
    repair->scrubbing = true;
    repair->scrub_failure = (struct error){0};
    scrubber->began_ms = clock_wall_ms();
    scrubber->drives.count = scrubber->records_position.size = 0;
    scrubber->records_done = false;
    for (size_t i = 0; i < snapshot.catalog->drives.count; i++)
        if (snapshot.status.drives[i].node == self && snapshot.drives[i].online)
            *VECTOR_PUSH(&scrubber->drives) =
                (struct drive_scrub){scrubber, .at.drive = snapshot.drives[i].id};
}

static void start_reader(struct scrubber *scrubber, struct workers *readers, void (*run)(void *),
                         void *argument)
{
    struct error no_thread;

    mutex_lock(&scrubber->repair->lock);
    scrubber->running++;
    mutex_unlock(&scrubber->repair->lock);
    if (workers_submit(readers, run, argument, &no_thread) < 0)
        run(argument);
}

/* A request that arrives meanwhile joins the scrub that is running. */
static bool is_reading(struct scrubber *scrubber)
{
    struct repair_state *repair = scrubber->repair;
    LOCK_SCOPE(&repair->lock);

    if (scrubber->running > 0)
        repair->scrub_ticket = repair->tickets[REQUEST_SCRUB];
    return scrubber->running > 0;
}

static void finish(struct repair_state *repair)
{
    LOCK_SCOPE(&repair->lock);
    const uint64_t *counts = repair->counts.of;

    if (repair->stopping)
        return;
    repair->scrubbing = false;
    repair->scrubbed_ms = clock_wall_ms();
    log_info("scrubbed %" PRIu64 " shards: %" PRIu64 " damaged, %" PRIu64 " missing, %" PRIu64 " orphaned",
             counts[SCRUB_SHARDS], counts[SCRUB_DAMAGED], counts[SCRUB_MISSING], counts[SCRUB_ORPHANS]);
    if (repair->scrub_failure.code < 0)
        log_warning("the scrub left something out: %s", repair->scrub_failure.message);
}

static void run_scrub(struct scrubber *scrubber)
{
    struct workers *readers = workers_new("scrub", READERS_MAX, scrubber->drives.count + 1);
    int64_t save_ms = 0;

    if (!scrubber->records_done)
        start_reader(scrubber, readers, scrub_records, scrubber);
    for (size_t i = 0; i < scrubber->drives.count; i++)
        if (!scrubber->drives.items[i].done)
            start_reader(scrubber, readers, scrub_drive, &scrubber->drives.items[i]);
    while (is_reading(scrubber) && repair_pause(scrubber->repair, POLL_MS))
        if (clock_monotonic_ms() >= save_ms) {
            save_state(scrubber);
            save_ms = clock_monotonic_ms() + SAVE_EVERY_MS;
        }
    workers_free(readers);
    finish(scrubber->repair);
    save_state(scrubber);
}

enum duty {
    DUTY_NONE,
    DUTY_RESUME,
    DUTY_BEGIN,
};

static enum duty take_duty(struct scrubber *scrubber)
{
    struct repair_state *repair = scrubber->repair;
    LOCK_SCOPE(&repair->lock);
    bool asked = repair->tickets[REQUEST_SCRUB] > repair->scrub_ticket;

    if (repair->stopping)
        return DUTY_NONE;
    repair->scrub_ticket = repair->tickets[REQUEST_SCRUB];
    if (repair->scrubbing)
        return DUTY_RESUME;
    repair->scrubbing = asked || clock_wall_ms() - scrubber->began_ms >= repair->options.scrub_interval_ms;
    return repair->scrubbing ? DUTY_BEGIN : DUTY_NONE;
}

static int64_t scrub_tick(struct ticker *ticker, void *argument)
{
    struct scrubber *scrubber = argument;
    enum duty duty = take_duty(scrubber);

    (void)ticker;
    if (duty == DUTY_BEGIN)
        begin(scrubber);
    if (duty != DUTY_NONE)
        run_scrub(scrubber);
    return POLL_MS;
}

int scrubber_start(struct repair_state *repair, struct scrubber **out, struct error *err)
{
    struct scrubber *scrubber = NEW(struct scrubber);

    scrubber->repair = repair;
    *out = scrubber;
    repair_load(repair, STATE_FORMAT, restore_state, scrubber);
    if (scrubber->sequence == 0) {
        scrubber->began_ms = clock_wall_ms();
        save_state(scrubber);
    }
    return ticker_start("scrub", scrub_tick, scrubber, &scrubber->ticker, err);
}

void scrubber_stop(struct scrubber *scrubber)
{
    if (!scrubber)
        return;
    ticker_stop(scrubber->ticker);
    free(scrubber->drives.items);
    buffer_release(&scrubber->records_position);
    free(scrubber);
}
