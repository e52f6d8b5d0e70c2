#include "tests/sim/recovery_audit.h"

#include <inttypes.h>
#include <string.h>

#include "tarn/shard_calls.h"
#include "tests/sim/ledger.h"
#include "tests/sim/node.h"
#include "tests/sim/storage.h"

struct known_shard {
    const struct key *key;
    uint32_t value;
    const char *file;
    uint64_t offset;
    bool guarded, was_missing;
};

struct known_value {
    const struct key *key;
    bool latest; /* the key's latest row has it; until the loss */
    bool is_old; /* some row had it before the loss */
    bool astray; /* a shard of it was gone before the guard was set; no other may go while a row names it */
    VECTOR(const struct record_key *) extents;
};

struct recovery recovery;

static bool watching, classified;
static bool hit[LEDGER_KEYS_MAX];
static VECTOR(struct known_shard) shards;
static struct known_value values[VALUES_MAX];
static struct partition partitions[PARTITION_COUNT];
static struct partition_map reformed_map = {.partitions = partitions};

bool recovery_excuses(const struct record_key *key)
{
    return classified ? partitions[register_partition_of(&reformed_map, key)].reclaim_suspended
                      : recovery.lost != 0;
}

static bool may_be_hit(const struct key *key)
{
    return classified ? hit[key - ledger.keys] : recovery.lost != 0;
}

/* ---- Shards ---- */

/* A crash in a deletion can leave the header without the data. */
static bool is_in_place(const struct known_shard *shard)
{
    return disks_hold_block(shard->file, shard->offset) &&
           disks_hold_block(shard->file, shard->offset + SHARD_HEADER_BYTES);
}

void recovery_note_row(const struct key *key)
{
    for (uint32_t value = 1; !recovery.lost && value <= values_count(); value++)
        values[value].latest &= values[value].key != key;
}

void recovery_note_value(const struct key *key, uint32_t value, const struct record_key *extent)
{
    struct known_value *known = &values[value];

    known->key = key;
    known->latest |= !recovery.lost;
    known->is_old |= !recovery.lost;
    for (size_t i = 0; i < known->extents.count; i++)
        if (known->extents.items[i] == extent)
            return;
    if (extent)
        *VECTOR_PUSH(&known->extents) = extent;
}

void recovery_note_shard(const struct key *key, uint32_t value, const char *file, uint64_t offset)
{
    struct known_shard *shard = shards.items;

    if (!watching)
        return;
    while (shard < shards.items + shards.count &&
           (shard->value != value || shard->offset != offset || !slice_is(slice_from(file), shard->file)))
        shard++;
    if (shard == shards.items + shards.count) {
        shard = VECTOR_PUSH(&shards);
        *shard = (struct known_shard){.key = key, .value = value, .file = file, .offset = offset};
    }
}

bool recovery_excuses_shard(const char *file, uint64_t offset)
{
    for (const struct known_shard *shard = shards.items; shard < shards.items + shards.count; shard++)
        if (shard->was_missing && shard->offset == offset && strcmp(shard->file, file) == 0)
            return true;
    return false;
}

void recovery_audit_shards(const char *cause)
{
    for (size_t i = 0; !recovery.resuming && i < shards.count; i++) {
        const struct known_shard *shard = &shards.items[i];

        if (shard->guarded && !is_in_place(shard))
            world_fail("a shard is deleted while reclaim is suspended: '%.*s' had %s at %" PRIu64 ", and %s",
                       SLICE_ARGS(shard->key->name), shard->file, shard->offset, cause);
    }
}

static void find_missing_shards(void)
{
    for (const struct known_shard *shard = shards.items; shard < shards.items + shards.count; shard++)
        values[shard->value].astray |= !is_in_place(shard);
}

/* ---- Values ---- */

static bool is_astray(const struct known_value *known)
{
    for (size_t i = 0; i < known->extents.count; i++)
        if (may_be_hit(known->key) || recovery_excuses(known->extents.items[i]))
            return true;
    return known->astray && may_be_hit(known->key);
}

static bool is_gone(const struct known_value *known)
{
    return known->is_old && !known->latest && may_be_hit(known->key) && is_astray(known);
}

/* NOLINTNEXTLINE(misc-no-recursion): a source was stored before its copy */
static bool holds_of_value_or_source(uint32_t number, bool (*holds)(const struct known_value *known))
{
    const struct value *value = value_get(number);

    for (size_t i = 0; i < value->sources.count; i++)
        if (holds_of_value_or_source(value->sources.items[i], holds))
            return true;
    return holds(&values[number]);
}

bool recovery_may_be_astray(uint32_t value)
{
    if (recovery.lost && !classified)
        find_missing_shards();
    return recovery.lost && holds_of_value_or_source(value, is_astray);
}

bool recovery_may_be_gone(uint32_t value)
{
    return !recovery.has_all_journals && recovery_may_be_astray(value) &&
           holds_of_value_or_source(value, is_gone);
}

/* The latest row of a hit record may be one that was lost, unless the record has been written since. */
bool recovery_excuses_range(uint32_t value, const struct record_key *key, const struct record_key *extent)
{
    return recovery_excuses(key) || recovery_excuses(extent) ||
           (recovery.ended ? recovery_may_be_gone(value) : recovery_may_be_astray(value));
}

/* ---- The steps ---- */

void recovery_audit_begin(void)
{
    watching = true;
}

void recovery_audit_loss(void)
{
    recovery.lost = ++ledger.stamps;
}

void recovery_audit_suspension(const struct catalog *catalog)
{
    for (size_t i = 0; i < ledger.key_count; i++) {
        uint64_t bucket = catalog_bucket(catalog, key_bucket(&ledger.keys[i]))->id;
        struct record_key key = {bucket, RECORD_OBJECT, ledger.keys[i].name};

        hit[i] = catalog->map.partitions[register_partition_of(&catalog->map, &key)].reclaim_suspended;
        world_note("'%.*s' is %s", SLICE_ARGS(key.name), hit[i] ? "hit" : "spared");
    }
    for (uint32_t i = 0; i < catalog->map.count; i++)
        recovery.suspended |= catalog->map.partitions[i].reclaim_suspended;
    reformed_map = catalog->map;
    reformed_map.partitions =
        memcpy(partitions, catalog->map.partitions, catalog->map.count * sizeof *partitions);
    classified = true;
    find_missing_shards();
    for (struct known_shard *shard = shards.items; shard < shards.items + shards.count; shard++) {
        shard->guarded = recovery.suspended && is_in_place(shard);
        shard->was_missing = may_be_hit(shard->key) && !is_in_place(shard);
    }
}

/* ---- Histories ---- */

static bool is_done_write(const struct call *call)
{
    return call->verb == VERB_WRITE && call->outcome == OUTCOME_DONE;
}

static bool may_come_after(const struct call *call, uint64_t stamp)
{
    return call->outcome == OUTCOME_UNKNOWN || (call->outcome == OUTCOME_DONE && call->ended > stamp);
}

/* The last PUT that the backup must hold, or hold a successor of. NULL if there is none, or R3 does not
 * apply. */
static const struct call *backed_up_write(const struct history *history)
{
    const struct call *put = NULL;

    for (size_t i = 0; i < history->calls.count; i++) {
        const struct call *call = history->calls.items[i];

        if (is_done_write(call) && call->value != 0 && call->ended < recovery.backup_began &&
            (!put || call->began > put->began))
            put = call;
    }
    if (!put)
        return NULL;
    for (size_t i = 0; i < history->calls.count; i++) {
        const struct call *call = history->calls.items[i];

        bool deletes = call->verb == VERB_WRITE && call->value == 0;

        if ((deletes && call->began < recovery.backup_ended && may_come_after(call, put->began)) ||
            (call->rewrites && call->began < recovery.restored &&
             (!call->ended || call->ended > recovery.lost)))
            return NULL;
    }
    return put;
}

static bool may_follow(const struct history *history, const struct call *put, uint32_t value)
{
    for (size_t i = 0; i < history->calls.count; i++) {
        const struct call *call = history->calls.items[i];

        /* A refused write may lie on a survivor that missed the round which buried it. */
        if (call->verb == VERB_WRITE && call->value == value &&
            (!call->ended || call->outcome == OUTCOME_UNKNOWN || call->ended > put->began))
            return true;
    }
    return false;
}

static bool backed_up[VALUES_MAX];

void recovery_check_versions(const unsigned *versions_of)
{
    for (uint32_t value = 1; value < VALUES_MAX; value++)
        if (backed_up[value] && versions_of[value] != 1)
            world_fail("a restore or a recovery leaves a version out, or makes two: value %u", value);
}

static void check_restored(const struct key *key)
{
    const struct call *put = recovery.restored ? backed_up_write(&key->history) : NULL;

    for (size_t i = 0; i < key->history.calls.count; i++) {
        const struct call *call = key->history.calls.items[i];

        backed_up[call->value] |=
            recovery.restored && !key->spare && is_done_write(call) && call->ended < recovery.backup_began;
    }
    for (size_t i = 0; i < key->history.calls.count; i++) {
        const struct call *call = key->history.calls.items[i];

        if (put && call->verb == VERB_READ && call->outcome == OUTCOME_DONE &&
            call->began > recovery.restored && !may_follow(&key->history, put, call->value))
            world_fail("a restore leaves a record out: '%.*s' has %u, and the backup %u or later",
                       SLICE_ARGS(key->name), call->value, put->value);
    }
}

/* R6 */
static void check_journalled(const struct key *key)
{
    const struct history *history = &key->history;
    const struct call *last = NULL;

    for (size_t i = 0; i < history->calls.count; i++) {
        const struct call *call = history->calls.items[i];

        if (!is_done_write(call) || call->ended >= recovery.journalled)
            continue;
        backed_up[call->value] |= !key->spare;
        last = !last || call->began > last->began ? call : last;
    }
    for (size_t i = 0; last && i < history->calls.count; i++) {
        const struct call *call = history->calls.items[i];

        if (call->verb == VERB_READ && call->outcome == OUTCOME_DONE && call->began > recovery.reformed &&
            !may_follow(history, last, call->value))
            world_fail("a recovery %s: '%.*s' has %u, and the journals %u or later",
                       last->value == 0 ? "brings a deleted object back" : "loses a write",
                       SLICE_ARGS(key->name), call->value, last->value);
    }
}

/* A DELETE of a missing key leaves no trace if it has a condition, or once reclaim is resumed. */
static const struct call *first_new_write(const struct history *history)
{
    const struct call *first = NULL;

    for (size_t i = 0; i < history->calls.count; i++) {
        const struct call *call = history->calls.items[i];

        if (is_done_write(call) && call->began > recovery.reformed &&
            (call->value != 0 || (!call->conditional && call->ended < recovery.resuming)) &&
            (!first || call->ended < first->ended))
            first = call;
    }
    return first;
}

/* Of what began before `first` had ended, only the writes that may follow it stay. Their conditions were
 * judged on a state that is not known. */
static void cut_history(struct history *history)
{
    const struct call *first = first_new_write(history);
    struct history kept = {0};

    for (size_t i = 0; i < history->calls.count; i++) {
        struct call *call = history->calls.items[i];

        if (first && call->began < first->ended) {
            bool straddles = call->began < recovery.reformed;

            if (call->verb != VERB_WRITE || !may_come_after(call, straddles ? recovery.lost : first->began))
                continue;
            if (straddles || (call->conditional && call->value == 0))
                call->outcome = OUTCOME_UNKNOWN;
            call->conditional = false;
        }
        if (first)
            *VECTOR_PUSH(&kept.calls) = call;
    }
    *history = kept;
}

void recovery_judge(void)
{
    for (size_t i = 0; i < ledger.key_count; i++)
        if (hit[i]) {
            check_restored(&ledger.keys[i]);
            check_journalled(&ledger.keys[i]);
            cut_history(&ledger.keys[i].history);
        }
}
