#include "server/upkeep/mend.h"

#include <string.h>

#include "server/upkeep/treat.h"
#include "tarn/base/log.h"
#include "tarn/erasure.h"
#include "tarn/repair_queue.h"

/* New shards enter their record within this long, far inside their expiry. */
#define COMMIT_EVERY_MS MINUTE_MS
/* Each of a blob's shards may be mended by another drive's scrub, and one of them wins each time. */
#define ATTEMPTS_MAX PROFILE_SHARDS_MAX

struct mending {
    struct board *board;
    struct chore *chore;
    struct arena arena;
    struct session session;
    struct terrain terrain;
    VECTOR(struct treatment) treatments;
    bool found[CHORE_BLOBS_MAX];
};

static void mending_release(struct mending *mending)
{
    terrain_release(&mending->terrain);
    session_release(&mending->session);
    arena_release(&mending->arena);
}

static void note_failure(struct mending *mending, const struct error *err)
{
    mending->chore->failure = *err;
    board_count(mending->board, DONE_FAILURES, 1);
    log_debug("cannot mend a blob: %s", err->message);
}

static int admit(void *context, const struct blob_owner *owner, const struct blob *blob, struct error *err)
{
    struct mending *mending = context;
    struct arena *arena = &mending->arena;

    for (size_t i = 0; i < mending->chore->count; i++) {
        const struct patient *patient = &mending->chore->patients[i];
        struct treatment treatment = {.patient = patient, .swap.owner = *owner};
        SCOPED(buffer) encoded = {0};

        if (mending->found[i] || memcmp(patient->blob_id, blob->layout.id,
                                        patient->stray ? BLOB_LINEAGE_BYTES : sizeof patient->blob_id) != 0)
            continue;
        mending->found[i] = true;
        treatment.swap.owner.key = arena_copy(arena, owner->key);
        treatment.swap.owner.upload = arena_copy(arena, owner->upload);
        blob_encode(blob, &encoded);
        if (blob_decode(arena_copy(arena, buffer_slice(&encoded)), arena, &treatment.swap.before, err) < 0)
            return err->code;
        *ARENA_PUSH(arena, &mending->treatments) = treatment;
    }
    return 0;
}

/* The blob with only those shards that `other` does not have. */
static struct blob without_shared(const struct blob *blob, const struct blob *other, struct arena *arena)
{
    struct blob rest = *blob;

    rest.shards = ARENA_ARRAY(arena, struct shard_location, blob_width(blob));
    for (uint32_t i = 0; i < blob_width(blob); i++)
        if (i >= blob_width(other) || !shard_same_place(&blob->shards[i], &other->shards[i]))
            rest.shards[i] = blob->shards[i];
    return rest;
}

static void count_success(struct mending *mending, const struct treatment *treatment)
{
    struct board *board = mending->board;
    const struct diagnosis *was = &treatment->diagnosis;
    struct diagnosis now = diagnose(&mending->terrain, &treatment->swap.after, 0);

    mending->chore->changed++;
    board_count(board, DONE_SHARDS_REBUILT, mask_count(treatment->replaced & was->gone));
    board_count(board, DONE_SHARDS_MOVED, mask_count(treatment->replaced & ~was->gone));
    if (!mending->chore->counted)
        return;
    board_discount(board, FOUND_DEGRADED, was->degraded && !now.degraded);
    board_discount(board, FOUND_CROWDED, was->crowded && !now.crowded);
    board_discount(board, FOUND_MISPLACED, !was->degraded && was->urgency != URGENCY_NONE);
}

static void settle(struct mending *mending, const struct treatment *treatment, bool applied, bool unknown)
{
    const struct blob_swap *swap = &treatment->swap;
    struct gc_queue *gc_queue = mending->board->gc_queue;
    struct blob added = without_shared(&swap->after, &swap->before, &mending->arena);
    struct blob dropped = without_shared(&swap->before, &swap->after, &mending->arena);

    if (applied || unknown)
        gc_queue_add(gc_queue, &swap->owner, &dropped, 0);
    if (applied)
        count_success(mending, treatment);
    else if (unknown)
        gc_queue_add(gc_queue, &swap->owner, &added, swap->expiry_us);
    else if (blob_delete(&mending->session, &added) != 0)
        gc_queue_add(gc_queue, &swap->owner, &added, 0);
}

static void commit(struct mending *mending, const struct treatment *treatments, size_t count)
{
    struct blob_swap *swaps = ARENA_ARRAY(&mending->arena, struct blob_swap, count);
    size_t swap_count = 0;
    struct error err;

    for (size_t i = 0; i < count; i++)
        if (treatments[i].replaced)
            swaps[swap_count++] = treatments[i].swap;
    if (swap_count == 0)
        return;

    int result = blob_refs_swap(&mending->session, &mending->chore->key, swaps, swap_count, &err);
    for (size_t i = 0; i < count; i++) {
        if (!treatments[i].replaced)
            continue;
        bool applied = (swaps++)->applied;

        if (result == 0 && !applied) {
            mending->chore->outrun = true;
            error_set(&mending->chore->failure, ERR_CONFLICT, "a record changed while its blob was mended");
        }
        settle(mending, &treatments[i], applied, result == ERR_UNKNOWN_OUTCOME);
    }
    if (result < 0)
        note_failure(mending, &err);
}

static void treat_one(struct mending *mending, struct treatment *treatment)
{
    struct chore *chore = mending->chore;
    struct error err;

    if (treat(&mending->session, &mending->terrain, treatment, &mending->arena, &err) < 0) {
        note_failure(mending, &err);
        chore->unrecoverable |= err.code == ERR_CORRUPT;
        /* The record does not show all of its damage, so it needs a closer look. */
        if (err.code == ERR_CORRUPT && !treatment->patient->verify && !treatment->diagnosis.unrecoverable)
            repair_queue_add(mending->board->gc_queue, &treatment->swap.owner, &treatment->swap.before, true);
    }
    chore->written_bytes += treatment->written_bytes;
    board_count(mending->board, DONE_BYTES, treatment->written_bytes);
    if (chore->counted)
        board_discount(mending->board, LEFT_BYTES, treatment->written_bytes);
}

static void treat_all(struct mending *mending)
{
    struct treatment *treatments = mending->treatments.items;
    int64_t commit_ms = clock_monotonic_ms() + COMMIT_EVERY_MS;
    size_t first = 0, next = 0;

    while (next < mending->treatments.count && board_pause(mending->board, 0)) {
        treat_one(mending, &treatments[next++]);
        if (clock_monotonic_ms() < commit_ms)
            continue;
        commit(mending, treatments + first, next - first);
        first = next;
        commit_ms = clock_monotonic_ms() + COMMIT_EVERY_MS;
    }
    if (next > first)
        commit(mending, treatments + first, next - first);
    if (next < mending->treatments.count)
        error_set(&mending->chore->failure, ERR_CANCELLED, "the node is stopping");
}

void chore_run(struct board *board, struct chore *chore)
{
    SCOPED(mending) mending = {.board = board, .chore = chore};
    /* Without it, a blob that is deleted meanwhile would pass for an unrecoverable one. No shard of an upload
     * is reclaimed while it lasts. */
    struct read_pin *pin = read_pin_take(board->gc_queue, chore->key.bucket, chore->key.name);
    struct read_pin *writing = read_pin_take(board->gc_queue, WRITES_PIN_BUCKET, WRITES_PIN_KEY);
    struct error err;

    session_init(&mending.session, board->cluster);
    if (blob_refs_visit(&mending.session, &chore->key, NULL, admit, &mending, &err) < 0) {
        note_failure(&mending, &err);
    } else if (mending.treatments.count > 0) {
        terrain_init(&mending.terrain, board);
        treat_all(&mending);
    }
    read_pin_drop(writing);
    read_pin_drop(pin);
}

void chore_run_for_owner(struct board *board, const struct blob_owner *owner, const struct patient *patient,
                         struct chore *out)
{
    SCOPED(arena) arena = {0};
    struct record_key keys[2];
    size_t count = blob_refs_keys(owner, &arena, keys);

    *out = (struct chore){0};
    for (size_t i = 0; i < count; i++) {
        struct chore chore;
        int attempts = 0;

        do {
            chore = (struct chore){.key = keys[i], .patients = patient, .count = 1};
            chore_run(board, &chore);
            out->written_bytes += chore.written_bytes;
        } while (chore.outrun && ++attempts < ATTEMPTS_MAX);
        out->changed += chore.changed;
        out->unrecoverable |= chore.unrecoverable;
        if (chore.failure.code < 0)
            out->failure = chore.failure;
    }
}
