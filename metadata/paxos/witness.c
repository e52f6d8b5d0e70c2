/* witness.c - the latest mark that this node has seen of each store. */
#include "metadata/paxos/registers.h"
#include "metadata/store/store_private.h"
#include "tarn/base/clock.h"

#define FIRST_REPLIES_WAIT_MS 500
/* Twice the stores of the largest cluster. */
#define MARKS_MAX 2048

/* ---- Seeing. The lock is held. ---- */

/* When all slots are taken, that of a store which has not replied gives way. */
static struct sighting *sighting_of(struct witness *witness, uint64_t folder)
{
    struct sighting *silent = NULL;

    for (size_t i = 0; i < witness->sightings.count; i++) {
        struct sighting *sighting = &witness->sightings.items[i];

        if (sighting->mark.folder == folder)
            return sighting;
        if (!silent && !sighting->replied)
            silent = sighting;
    }
    struct sighting *fresh = witness->sightings.count < MARKS_MAX ? VECTOR_PUSH(&witness->sightings) : silent;
    if (fresh)
        *fresh = (struct sighting){.mark.folder = folder};
    return fresh;
}

static void see(struct witness *witness, const struct mark *mark, bool replied)
{
    struct sighting *sighting = sighting_of(witness, mark->folder);

    if (!sighting)
        return;
    if (mark->store > sighting->mark.store)
        sighting->replied = false;
    if (mark->store >= sighting->mark.store)
        sighting->replied |= replied;
    if (mark_is_later(mark, &sighting->mark)) {
        sighting->mark = *mark;
        witness->generation++;
    }
}

static void compare(struct registers *registers, const struct mark *mark)
{
    for (size_t i = 0; i < registers->store_count; i++) {
        struct store *store = registers->stores[i].store;

        if (store_folder(store) == mark->folder && store_compare(store, mark, SEEN_FURTHER)) {
            registers->witness.caught += store->has_served;
            registers->witness.generation++; /* so that the verdict is kept */
        }
    }
}

static void see_local_stores(struct registers *registers)
{
    for (size_t i = 0; i < registers->store_count; i++) {
        struct mark mark;

        if (!store_mark(registers->stores[i].store, &mark))
            continue;
        mark.node = registers->self;
        see(&registers->witness, &mark, true);
    }
}

static void take_in(struct registers *registers, struct slice marks, bool is_live)
{
    LOCK_SCOPE(&registers->witness.lock);

    for (struct mark mark; mark_take(&marks, &mark);) {
        compare(registers, &mark);
        see(&registers->witness, &mark, is_live && mark.node != registers->self);
    }
}

void witness_hear_call(struct registers *registers, struct slice marks)
{
    if (marks.size > 0)
        take_in(registers, marks, false);
}

void witness_hear(struct registers *registers, struct slice marks)
{
    if (marks.size > 0)
        take_in(registers, marks, true);
}

void witness_recall(struct registers *registers, struct slice marks)
{
    take_in(registers, marks, false);
}

void witness_meet(const struct witness *witness, struct store *store)
{
    for (size_t i = 0; i < witness->sightings.count; i++)
        if (witness->sightings.items[i].mark.folder == store_folder(store))
            store_compare(store, &witness->sightings.items[i].mark, SEEN_FURTHER);
}

/* ---- Telling ---- */

void witness_testify(struct registers *registers, uint32_t node, struct buffer *out)
{
    struct witness *witness = &registers->witness;

    if (node == registers->self)
        return;
    LOCK_SCOPE(&witness->lock);
    for (size_t i = 0; i < witness->sightings.count; i++)
        if (witness->sightings.items[i].mark.node == node)
            mark_put(out, &witness->sightings.items[i].mark);
}

static void show_own_marks(struct registers *registers, size_t store_count, struct buffer *out)
{
    for (size_t i = 0; i < store_count; i++) {
        struct mark mark;

        if (!store_mark(registers->stores[i].store, &mark))
            continue;
        mark.node = registers->self;
        mark_put(out, &mark);
    }
}

void witness_reply(struct registers *registers, uint32_t node, struct buffer *out)
{
    if (node == registers->self)
        return;
    /* Counted first: a store that counts as a witness has had its say. */
    size_t count = registers->store_count;
    witness_testify(registers, node, out);
    show_own_marks(registers, count, out);
}

static bool has_replied(struct witness *witness, uint32_t store)
{
    LOCK_SCOPE(&witness->lock);

    for (size_t i = 0; i < witness->sightings.count; i++)
        if (witness->sightings.items[i].mark.store == store)
            return witness->sightings.items[i].replied;
    return false;
}

void witness_show(struct registers *registers, struct store_address callee, struct buffer *out)
{
    if (callee.node != registers->self && has_replied(&registers->witness, callee.store))
        show_own_marks(registers, registers->store_count, out);
}

bool witness_export(struct registers *registers, uint64_t *generation, struct buffer *out)
{
    struct witness *witness = &registers->witness;
    LOCK_SCOPE(&witness->lock);

    see_local_stores(registers);
    if (*generation == witness->generation)
        return false;
    *generation = witness->generation;
    for (size_t i = 0; i < witness->sightings.count; i++)
        mark_put(out, &witness->sightings.items[i].mark);
    return true;
}

/* ---- Letting a store vote ---- */

void witness_end_wait(struct registers *registers)
{
    LOCK_SCOPE(&registers->witness.lock);

    registers->witness.wait_is_over = true;
    condition_broadcast(&registers->witness.waited);
}

static bool majority_has_replied(const struct witness *witness, const struct replica_set *set)
{
    uint32_t replied = 0;

    for (size_t i = 0; i < witness->sightings.count; i++)
        replied += witness->sightings.items[i].replied &&
                   replica_set_has(set, witness->sightings.items[i].mark.store);
    return replied > set->count / 2;
}

int witness_doubts(struct registers *registers, struct store *store, int64_t deadline_ms,
                   struct partition_set *out, struct error *err)
{
    const struct partition_map *map = &store->installed.map;
    struct witness *witness = &registers->witness;
    bool any = false;

    if (store->vouched_revision == map->revision)
        return 0;
    int64_t until_ms = clock_monotonic_ms() + FIRST_REPLIES_WAIT_MS;
    LOCK_SCOPE(&witness->lock);
    while (!witness->wait_is_over)
        if (!condition_wait_until(&witness->waited, &witness->lock, MIN(until_ms, deadline_ms)))
            return error_set(err, ERR_BUSY,
                             "the store in '%s' has just started, and waits to hear from the other nodes",
                             store->path);
    if (store_has_forgotten(store))
        return store_refuse_forgotten(store, err);
    see_local_stores(registers);
    *out = (struct partition_set){0};
    for (uint32_t i = 0; i < map->count; i++)
        if (store->roles[i] != ROLE_NONE && !majority_has_replied(witness, &map->partitions[i].current)) {
            partition_set_add(out, i);
            any = true;
        }
    store->has_served = true;
    if (!any)
        store->vouched_revision = map->revision;
    return any;
}
