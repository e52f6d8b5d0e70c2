#include "server/blob/scatter.h"

#include <stdlib.h>
#include <string.h>

#include "server/blob/scatter_state.h"
#include "tarn/base/log.h"
#include "tarn/base/random.h"

#define EXPIRY_BASE_US (15 * MINUTE_MS * 1000)
#define EXPIRY_BYTES_PER_SECOND (64 * KIB)

#define ABANDON_CALL_MS (5 * SECOND_MS)

/* A request that is not served for this long may have caused its own calls to fail. */
#define ABSENCE_MS SECOND_MS
#define BUSY_RETRIES_MAX 8
#define MOVES_MAX 4

struct scatter *scatter_new(struct session *session, const struct scatter_plan *plan)
{
    struct scatter *scatter = NEW(struct scatter);
    uint64_t transfer_us = plan->geometry->size / EXPIRY_BYTES_PER_SECOND * SECOND_MS * 1000;

    scatter->session = session;
    scatter->peers = cluster_peers(session->cluster);
    scatter->fanout = fanout_new(scatter->peers);
    scatter->geometry = *plan->geometry;
    scatter->header = (struct shard_header){
        .layout = *plan->layout,
        .owner = *plan->owner,
        .data_bytes = geometry_shard_bytes(plan->geometry),
        .expiry_us = registers_now_us(cluster_registers(session->cluster)) + EXPIRY_BASE_US + transfer_us,
    };
    scatter->header.owner.key = arena_copy(&scatter->arena, plan->owner->key);
    scatter->header.owner.upload = arena_copy(&scatter->arena, plan->owner->upload);
    scatter->needed = plan->needed;
    scatter->may_move = plan->may_move;
    scatter->frees_space = plan->frees_space;
    scatter->pumped_us = clock_monotonic_us();
    scatter->count = plan->geometry->k + plan->geometry->m;
    for (uint32_t i = 0; i < scatter->count; i++)
        scatter->shards[i].location.drive = plan->drives[i];
    return scatter;
}

/* ---- Letting go of a shard ---- */

/* Frees what the shard has on its drive. If this call is lost, the drive's idle limit or the orphan sweep
 * does it. */
static void free_on_drive(struct scatter *scatter, struct outgoing *shard)
{
    struct shard_ref ref = {.location = shard->location};
    SCOPED(buffer) head = {0};
    struct peer_call call;
    struct error ignored;

    if ((shard->written == 0 && shard->attempt == 0) ||
        call_to_drive(scatter->session, ref.location.drive, SHARD_ABANDON, &call, &ignored) < 0)
        return;
    memcpy(ref.blob_id, scatter->header.layout.id, sizeof ref.blob_id);
    shard_abandon_encode(&ref, shard->attempt, &head);
    shard->attempt = 0;
    call.head = buffer_slice(&head);
    call.deadline_ms = clock_monotonic_ms() + ABANDON_CALL_MS;
    call.tag = TAG_IGNORED;
    fanout_start(scatter->fanout, &call);
}

static void abandon(struct scatter *scatter, uint32_t index)
{
    struct outgoing *shard = &scatter->shards[index];

    if (shard->in_flight) {
        fanout_cancel(scatter->fanout, index);
        scatter->kept_memory |= shard->node == peers_self(scatter->peers);
    }
    if (shard->probing)
        fanout_cancel(scatter->fanout, TAG_PROBE + index);
    shard->in_flight = shard->probing = shard->drive_hangs = shard->node_is_silent = false;
    free_on_drive(scatter, shard);
    shard->location = (struct shard_location){0};
}

void scatter_give_up(struct scatter *scatter, uint32_t index, const struct error *cause)
{
    scatter->last_failure = *cause;
    error_wrap(&scatter->last_failure, "shard %u on drive %u", index, scatter->shards[index].location.drive);
    log_debug("a write goes on without %s", scatter->last_failure.message);
    abandon(scatter, index);
}

static void avoid_place(struct scatter *scatter, const struct outgoing *shard, bool whole_node)
{
    const struct catalog *catalog = scatter->session->catalog;

    for (size_t i = 0; i < catalog->drives.count; i++) {
        const struct device_entry *drive = &catalog->drives.items[i];

        if (drive->id == shard->location.drive || (whole_node && drive->node == shard->node))
            *ARENA_PUSH(&scatter->arena, &scatter->avoided_drives) = drive->id;
    }
}

static bool draw_drive(const struct scatter *scatter, uint32_t index, uint32_t rack_limit, uint32_t *drive)
{
    struct profile profile = {scatter->geometry.k, scatter->geometry.m};
    uint32_t others[PROFILE_SHARDS_MAX];
    size_t other_count = 0;
    struct error ignored;

    for (uint32_t i = 0; i < scatter->count; i++)
        if (i != index && scatter->shards[i].location.drive != 0)
            others[other_count++] = scatter->shards[i].location.drive;
    return cluster_place_one(scatter->session->cluster, scatter->session->catalog, profile,
                             (struct shard_limits){profile.m, rack_limit}, scatter->header.data_bytes, others,
                             other_count, scatter->avoided_drives.items, scatter->avoided_drives.count, drive,
                             &ignored) == 0;
}

static bool is_indispensable(const struct scatter *scatter, uint32_t index)
{
    uint32_t others = 0;

    for (uint32_t i = 0; i < scatter->count; i++)
        others += i != index && scatter->shards[i].location.drive != 0 && !scatter->shards[i].node_is_silent;
    return others < scatter->needed;
}

/* A rack is crowded only where the write would fail otherwise. A shard that is left out is reported to
 * repair. */
bool scatter_try_to_move(struct scatter *scatter, uint32_t index, bool whole_node)
{
    struct outgoing *shard = &scatter->shards[index];
    struct profile profile = {scatter->geometry.k, scatter->geometry.m};
    uint32_t drive = 0;

    if (!scatter->may_move || shard->written > 0 || scatter->moves == MOVES_MAX * scatter->count)
        return false;
    scatter->moves++;
    avoid_place(scatter, shard, whole_node);
    uint32_t rack_limit = catalog_rack_limit(scatter->session->catalog, profile);
    if (!draw_drive(scatter, index, rack_limit, &drive) &&
        !(rack_limit < PROFILE_SHARDS_MAX && is_indispensable(scatter, index) &&
          draw_drive(scatter, index, PROFILE_SHARDS_MAX, &drive)))
        return false;
    abandon(scatter, index);
    shard->location.drive = drive;
    return true;
}

/* ---- Calls ---- */

static void send_next_unit(struct scatter *scatter, uint32_t index)
{
    struct outgoing *shard = &scatter->shards[index];

    if (shard->location.drive == 0 || shard->in_flight || shard->written == shard->offered ||
        clock_monotonic_ms() < shard->resend_ms)
        return;

    struct shard_write write = {
        .location = shard->location,
        .header = shard->written == 0 ? &scatter->header : NULL,
        .offset = geometry_stripe(&scatter->geometry, shard->written).shard_offset,
        .seal = shard->written + 1 == geometry_stripe_count(&scatter->geometry),
        .background = scatter->session->background,
        .frees_space = scatter->frees_space,
    };
    SCOPED(buffer) head = {0};
    struct peer_call call;
    struct error failure;

    if (call_to_drive(scatter->session, shard->location.drive, SHARD_WRITE, &call, &failure) < 0) {
        scatter_give_up(scatter, index, &failure);
        return;
    }
    if (shard->written == 0) {
        free_on_drive(scatter, shard);
        write.attempt = shard->attempt = random_u64() | 1;
    }
    scatter->header.index = index;
    shard_write_encode(&write, &head);
    call.head = buffer_slice(&head);
    call.bulk = shard->units[shard->written % 2].frames;
    call.bulk_owner = shard->units[shard->written % 2].owner;
    call.tag = index;
    shard->node = call.node;
    shard->in_flight = true;
    shard->sent_ms = clock_monotonic_ms();
    fanout_start(scatter->fanout, &call);
}

static void send_waiting_units(struct scatter *scatter)
{
    for (uint32_t i = 0; i < scatter->count; i++)
        send_next_unit(scatter, i);
}

static void handle_failure(struct scatter *scatter, uint32_t index, const struct error *failure,
                           bool answered)
{
    struct outgoing *shard = &scatter->shards[index];
    bool remote = shard->node != peers_self(scatter->peers);

    scatter->kept_memory |= !remote && failure->code != ERR_BUSY;
    if (!answered && remote && shard->sent_ms < scatter->returned_ms)
        return; /* it is sent again */
    if (scatter_try_to_move(scatter, index, !answered && remote))
        return;
    if (failure->code == ERR_BUSY && shard->busy_retries < BUSY_RETRIES_MAX) {
        shard->resend_ms = clock_monotonic_ms() + (10LL << shard->busy_retries++);
        return;
    }
    scatter_give_up(scatter, index, failure);
}

void scatter_note_node(struct scatter *scatter, uint32_t node, bool silent)
{
    for (uint32_t i = 0; i < scatter->count; i++)
        if (scatter->shards[i].node == node)
            scatter->shards[i].node_is_silent = silent;
}

static void handle_result(struct scatter *scatter, const struct peer_result *result)
{
    if (result->answered)
        scatter_note_node(scatter, result->node, false);
    if (result->tag == TAG_IGNORED)
        return;
    if (result->tag >= TAG_PROBE) {
        struct outgoing *probed = &scatter->shards[result->tag - TAG_PROBE];

        probed->probing = false;
        probed->drive_hangs = probed->in_flight && result->answered && result->error.code == ERR_UNAVAILABLE;
        return;
    }

    uint32_t index = (uint32_t)result->tag;
    struct outgoing *shard = &scatter->shards[index];
    struct error failure;

    shard->in_flight = shard->drive_hangs = false;
    if (result->answered || result->refused)
        shard->attempt = 0;
    if (result->error.code < 0) {
        handle_failure(scatter, index, &result->error, result->answered);
    } else if (shard->written == 0 && shard_write_parse_reply(result->head, &shard->location, &failure) < 0) {
        scatter_give_up(scatter, index, &failure);
    } else {
        shard->written++;
        shard->busy_retries = 0;
    }
}

void scatter_offer(struct scatter *scatter, uint32_t shard, struct slice frames, struct chunk *owner)
{
    struct outgoing *outgoing = &scatter->shards[shard];

    outgoing->units[outgoing->offered++ % 2] = (struct unit){frames, owner};
    send_next_unit(scatter, shard);
}

uint32_t scatter_shards_past(const struct scatter *scatter, uint64_t stripes)
{
    uint32_t found = 0;

    for (uint32_t i = 0; i < scatter->count; i++)
        if (scatter->shards[i].location.drive != 0 && scatter->shards[i].written >= stripes)
            found |= mask_bit(i);
    return found;
}

int scatter_check_enough_remain(const struct scatter *scatter, struct error *err)
{
    uint32_t remaining = mask_count(scatter_shards_past(scatter, 0));
    int cause = scatter->last_failure.code;

    if (remaining >= scatter->needed)
        return 0;
    return error_set(err, cause == ERR_NO_SPACE || cause == ERR_BUSY ? cause : ERR_UNAVAILABLE,
                     "only %u shards can be written, and %u must be: %s", remaining, scatter->needed,
                     scatter->last_failure.message);
}

void scatter_take_results(struct scatter *scatter, int64_t until_ms)
{
    const struct peer_result *result;

    if (clock_monotonic_us() - scatter->pumped_us > ABSENCE_MS * 1000)
        scatter->returned_ms = clock_monotonic_ms();
    send_waiting_units(scatter);
    if (until_ms > 0 && fanout_pending(scatter->fanout) == 0)
        clock_sleep_us(MAX(until_ms - clock_monotonic_ms(), 1) * 1000); /* all are backing off */
    for (; (result = fanout_wait(scatter->fanout, until_ms)); until_ms = 0) {
        handle_result(scatter, result);
        send_waiting_units(scatter);
    }
    scatter->pumped_us = clock_monotonic_us();
}

int scatter_pump(struct scatter *scatter, struct error *err)
{
    if (clock_monotonic_us() - scatter->pumped_us >= PUMP_INTERVAL_US)
        scatter_take_results(scatter, 0);
    return scatter_check_enough_remain(scatter, err);
}

/* ---- Ending ---- */

bool scatter_kept_memory(struct scatter *scatter)
{
    bool kept = scatter->kept_memory;

    scatter->kept_memory = false;
    return kept;
}

int scatter_finish(struct scatter *scatter, struct shard_location *out, uint64_t *expiry_us,
                   struct error *err)
{
    if (scatter_await(scatter, geometry_stripe_count(&scatter->geometry), err) < 0)
        return err->code;
    for (uint32_t i = 0; i < scatter->count; i++)
        out[i] = scatter->shards[i].location;
    *expiry_us = scatter->header.expiry_us;
    scatter->finished = true;
    return 0;
}

void scatter_free(struct scatter *scatter)
{
    if (!scatter)
        return;
    for (uint32_t left = scatter->finished ? 0 : scatter_shards_past(scatter, 0); left != 0; left &= left - 1)
        abandon(scatter, mask_first(left));
    for (uint32_t i = 0; i < scatter->count; i++)
        if (scatter->shards[i].probing)
            fanout_cancel(scatter->fanout, TAG_PROBE + i);
    fanout_free(scatter->fanout, STRAGGLERS_FINISH);
    arena_release(&scatter->arena);
    free(scatter);
}
