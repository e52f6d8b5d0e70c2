#include "server/topology/reform.h"
#include "server/topology/plan.h"

static bool is_abandoned(const struct reform *reform, uint32_t id)
{
    for (size_t i = 0; i < reform->count; i++)
        if (reform->abandoned[i] == id)
            return true;
    return false;
}

static struct replica_set survivors_of(const struct catalog *catalog, const struct reform *reform,
                                       const struct replica_set *set)
{
    struct replica_set survivors = {0};

    for (uint32_t i = 0; i < set->count; i++) {
        uint32_t id = set->members[i].store;

        if (!is_abandoned(reform, id) && catalog_store(catalog, id))
            survivors.members[survivors.count++] = set->members[i];
    }
    return survivors;
}

static struct replica_set renewed_of(const struct reform *reform, const struct replica_set *set)
{
    struct replica_set renewed = {0};

    for (uint32_t i = 0; reform->renewed && i < set->count; i++)
        for (size_t j = 0; j < reform->count; j++)
            if (reform->abandoned[j] == set->members[i].store && reform->renewed[j] != 0)
                renewed.members[renewed.count++] =
                    (struct store_address){reform->renewed[j], set->members[i].node};
    return renewed;
}

/* What they still know is better than nothing. Two of three would outvote a row that only the third has, so
 * two become the members, and a move brings in the rows of the others. */
static void start_from_renewed(struct partition *partition, struct replica_set renewed)
{
    partition->current = renewed;
    if (renewed.count > 2) {
        partition->next = renewed;
        partition->current = (struct replica_set){2, {renewed.members[0], renewed.members[1]}};
    }
}

/* The survivors may lag behind stores that have forgotten less, so a move brings in their rows. A pair is the
 * whole new set, since each quorum then hears both. */
static void salvage_from_renewed(struct partition *partition, struct replica_set renewed, uint64_t floor_us)
{
    if (partition->salvage_after_us == 0 && !partition->emptied)
        partition->salvage_after_us = floor_us;
    /* No survivor is online, and may never be: they keep all their rows for now. */
    if (partition->salvage_after_us == 0 && !partition->emptied)
        return;
    partition->next = renewed;
    for (uint32_t i = 0; renewed.count != 2 && i < partition->current.count; i++)
        if (partition->next.count < REPLICAS_MAX)
            partition->next.members[partition->next.count++] = partition->current.members[i];
}

/* A single node's survivors may have missed the catalog that ended the move, and all that the new set chose
 * from then on. */
static bool may_have_moved_away(const struct catalog *catalog, const struct reform *reform,
                                const struct partition *partition)
{
    return catalog->embedded &&
           2 * survivors_of(catalog, reform, &partition->next).count < partition->next.count;
}

/* Counts the partition in, and returns it as it is to be, with no members if none is left. The survivors are
 * at most two, so each quorum from here on hears them all. */
static struct partition reformed(const struct catalog *catalog, struct reform *reform,
                                 const struct partition *old)
{
    uint64_t floor_us = reform->floors_us ? reform->floors_us[old - catalog->map.partitions] : 0;
    struct replica_set renewed = renewed_of(reform, &old->current);
    struct partition next = {.current = survivors_of(catalog, reform, &old->current),
                             .reclaim_suspended = old->reclaim_suspended,
                             .emptied = old->emptied,
                             .salvage_after_us = old->salvage_after_us};
    uint32_t left = next.current.count;
    /* Half of a set meets each of its majorities. */
    bool intact = 2 * left >= old->current.count && !may_have_moved_away(catalog, reform, old);

    if (left > old->current.count / 2) {
        next.current = old->current;
        if (intact)
            return next;
    }
    if (left == 0)
        next.current = survivors_of(catalog, reform, &old->next);
    next.reclaim_suspended |= !intact;
    next.emptied |= left == 0;
    if (next.current.count == 0)
        start_from_renewed(&next, renewed);
    else if (!intact && left <= old->current.count / 2 && renewed.count > 0)
        salvage_from_renewed(&next, renewed, floor_us);
    reform->outcome.intact += intact;
    reform->outcome.with_survivors += next.current.count > 0;
    reform->outcome.emptied += next.current.count == 0;
    return next;
}

struct reform_outcome catalog_weigh_reform(const struct catalog *catalog, const uint32_t *abandoned,
                                           size_t count)
{
    struct reform reform = {.abandoned = abandoned, .count = count};

    for (uint32_t i = 0; i < catalog->map.count; i++)
        (void)reformed(catalog, &reform, &catalog->map.partitions[i]);
    return reform.outcome;
}

/* The stores that can take a partition, in turn. Those that drain or counted as lost do if no other can,
 * since a single node cannot add one before it is re-formed. NULL if there is none. */
static const struct device_entry *next_home(const struct catalog *catalog, const struct member_set *online,
                                            size_t *turn)
{
    for (size_t tried = 0; tried < 2 * catalog->stores.count; tried++) {
        const struct device_entry *store = &catalog->stores.items[(*turn)++ % catalog->stores.count];
        bool fits = tried < catalog->stores.count ? store_is_usable(catalog, store)
                                                  : store->state != MEMBER_ABANDONED;

        if (fits && member_set_has(online, store->id))
            return store;
    }
    return NULL;
}

static int abandon(struct catalog *draft, const struct reform *reform, struct error *err)
{
    size_t turn = 0;

    for (size_t i = 0; i < reform->count; i++) {
        struct device_entry *store = catalog_store(draft, reform->abandoned[i]);

        if (!store)
            return error_set(err, ERR_NOT_FOUND, "the cluster has no store %u", reform->abandoned[i]);
        if (member_set_has(reform->online, store->id))
            return error_set(err, ERR_CONFLICT,
                             "store %u is online, and only an offline store can be given up", store->id);
        store->state = MEMBER_ABANDONED;
    }
    if (!next_home(draft, reform->online, &turn))
        return error_set(err, ERR_CONFLICT, "no store would be left: add one with 'tarn store add' first");
    return 0;
}

bool reform_may_lose_records(struct reform_outcome outcome)
{
    return outcome.with_survivors + outcome.emptied > outcome.intact;
}

int reform_partitions(struct catalog *draft, struct reform *reform, struct error *err)
{
    size_t turn = 0;
    bool starts_move = false;

    if (abandon(draft, reform, err) < 0)
        return err->code;
    reform->outcome = (struct reform_outcome){0};
    for (struct partition *at = draft->map.partitions; at < draft->map.partitions + draft->map.count; at++) {
        *at = reformed(draft, reform, at);
        const struct device_entry *home =
            at->current.count == 0 ? next_home(draft, reform->online, &turn) : NULL;
        if (home)
            at->current = (struct replica_set){1, {{home->id, home->node}}};
        starts_move |= at->next.count > 0;
    }
    if (starts_move) {
        draft->map.move_id = catalog_new_id(draft);
        draft->map.move_fenced = false;
    }
    /* Not a count: a catalog that is not the latest may lack eras, but its ids leap past them. */
    if (reform_may_lose_records(reform->outcome))
        draft->map.era = catalog_new_id(draft);
    return 1;
}

int catalog_reform(struct catalog *draft, const uint32_t *abandoned, size_t count,
                   const struct member_set *online, struct error *err)
{
    return reform_partitions(draft,
                             &(struct reform){.abandoned = abandoned, .count = count, .online = online}, err);
}
