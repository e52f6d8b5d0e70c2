/* acceptor_tombstones.c - a store shelves rows and drops tombstones, many in one write. A tombstone that
 * comes back is shelved or dropped again, so those writes are not synced. One that moves an existing record
 * is: its two halves are flushed apart, so the store's mark must tell if the log that joins them is lost. */
#include <stdlib.h>

#include "metadata/paxos/acceptor.h"

/* The most slots that are locked at once. */
#define GROUP_KEYS 32

/* With the slot locked. False to leave `row` as it is. */
typedef bool tombstone_change(struct store *store, const struct item *tombstone, const struct row *row,
                              struct row *next);

struct group {
    struct item tombstones[GROUP_KEYS];
    size_t count;
    size_t slots[GROUP_KEYS]; /* ascending, which is the order to lock them in */
};

static int compare_slots(const void *a, const void *b)
{
    size_t first = *(const size_t *)a, second = *(const size_t *)b;

    return (first > second) - (first < second);
}

static void for_each_lock(struct store *store, const struct group *group, void (*action)(struct mutex *))
{
    for (size_t i = 0; i < group->count; i++)
        if (i == 0 || group->slots[i] != group->slots[i - 1])
            action(&store->slots[group->slots[i]].lock);
}

static int change_locked(struct store *store, const struct group *group, tombstone_change *change,
                         struct error *err)
{
    SCOPED(arena) arena = {0};
    struct kv_batch *batch = NULL;
    bool moves_record = false;
    int status = 0;

    for (size_t i = 0; i < group->count && status == 0; i++) {
        struct slice key = group->tombstones[i].key;
        struct row row, next;

        status = store_load_row(store, key, &arena, &row, err);
        if (status < 0 || !change(store, &group->tombstones[i], &row, &next))
            continue;
        moves_record |= next.record.exists;
        if (!batch)
            batch = kv_batch_new(store->kv);
        batch_replace_row(batch, key, row_key_partition(key, store->installed.map.count), &row, &next);
    }
    return batch && store_commit(store, batch, moves_record, err) < 0 ? err->code : status;
}

static int change_all(struct exchange *exchange, tombstone_change *change, struct error *err)
{
    struct store *store = exchange->store;
    const struct message *request = &exchange->request;

    for (size_t next = 0; next < request->items.count;) {
        struct group group = {0};

        for (; next < request->items.count && group.count < GROUP_KEYS; next++) {
            struct item tombstone = request->items.items[next];

            if (!row_key_is_valid(tombstone.key))
                return error_set(err, ERR_INVALID, "a row's key has %zu bytes", tombstone.key.size);
            if (!store_votes_on(store, tombstone.key))
                continue;
            group.slots[group.count] = (size_t)(slot_of(store, tombstone.key) - store->slots);
            group.tombstones[group.count++] = tombstone;
        }
        qsort(group.slots, group.count, sizeof group.slots[0], compare_slots);
        for_each_lock(store, &group, mutex_lock);
        int status = change_locked(store, &group, change, err);
        for_each_lock(store, &group, mutex_unlock);
        if (status < 0)
            return status;
    }
    return 0;
}

static bool shelve(struct store *store, const struct item *chosen, const struct row *row, struct row *next)
{
    if (ballot_compare(row->ballot, chosen->ballot) < 0)
        slot_of(store, chosen->key)->chosen = chosen->ballot;
    if (!ballot_equal(row->ballot, chosen->ballot) || row->shelved ||
        !store_can_shelve(store, chosen->key, row))
        return false;
    *next = *row;
    next->shelved = true;
    store->shelved_rows++;
    return true;
}

static bool holds(const struct row *row, const struct item *tombstone)
{
    return row_is_tombstone(row) && ballot_equal(row->ballot, tombstone->ballot);
}

static bool drop(struct store *store, const struct item *tombstone, const struct row *row, struct row *next)
{
    if (!holds(row, tombstone) || row->ballot.time_us > store->floor_us || row->unknown.critical)
        return false;
    *next = (struct row){0};
    store->dropped_rows++;
    return true;
}

int acceptor_shelve(struct exchange *exchange, struct error *err)
{
    return change_all(exchange, shelve, err);
}

int acceptor_drop(struct exchange *exchange, struct error *err)
{
    for (size_t i = 0; i < exchange->request.positions.count; i++) /* J5 */
        if (store_note_position(exchange->store, exchange->request.positions.items[i], err) < 0)
            return err->code;
    return change_all(exchange, drop, err);
}
