/* plan.c - which stores the replicas of each partition go to. */
#include "server/topology/plan.h"

#include "server/topology/racks.h"
#include "server/topology/topology.h"

/* Index for index with the catalog's stores. */
struct candidate {
    struct store_address address;
    uint32_t *domain_load;
    uint32_t load, rack;
    bool usable, online;
};

struct plan {
    const struct catalog *catalog;
    const struct member_set *online;
    struct arena arena;
    struct candidate *candidates;
    struct replica_set *sets;
    uint32_t replicas, rack_limit;
};

static void plan_release(struct plan *plan)
{
    arena_release(&plan->arena);
}

static struct candidate *candidate_of(const struct plan *plan, const struct replica_set *set, uint32_t member)
{
    return &plan->candidates[catalog_store(plan->catalog, set->members[member].store) -
                             plan->catalog->stores.items];
}

static void list_candidates(struct plan *plan)
{
    const struct catalog *catalog = plan->catalog;
    struct domains domains = domains_of(catalog, &plan->arena);
    uint32_t *loads = ARENA_ARRAY(&plan->arena, uint32_t, domains.count);

    plan->candidates = ARENA_ARRAY(&plan->arena, struct candidate, catalog->stores.count);
    for (size_t i = 0; i < catalog->stores.count; i++) {
        const struct device_entry *store = &catalog->stores.items[i];

        plan->candidates[i] = (struct candidate){.address = {store->id, store->node},
                                                 .domain_load = &loads[domains.of_store[i]],
                                                 .rack = rack_of(catalog, catalog_node(catalog, store->node)),
                                                 .usable = store_is_usable(catalog, store),
                                                 .online = member_set_has(plan->online, store->id)};
    }
}

static void put_member(struct replica_set *set, struct candidate *candidate)
{
    set->members[set->count++] = candidate->address;
    candidate->load++;
    ++*candidate->domain_load;
}

static struct candidate *take_member(const struct plan *plan, struct replica_set *set, uint32_t member)
{
    struct candidate *candidate = candidate_of(plan, set, member);

    set->members[member] = set->members[--set->count];
    candidate->load--;
    --*candidate->domain_load;
    return candidate;
}

static uint32_t count_in_domain(const struct plan *plan, const struct replica_set *set,
                                const struct candidate *candidate)
{
    uint32_t count = 0;

    for (uint32_t i = 0; i < set->count; i++)
        count += candidate_of(plan, set, i)->domain_load == candidate->domain_load;
    return count;
}

static uint32_t count_in_rack(const struct plan *plan, const struct replica_set *set,
                              const struct candidate *candidate)
{
    uint32_t count = 0;

    for (uint32_t i = 0; plan->rack_limit < REPLICAS_MAX && i < set->count; i++)
        count += candidate_of(plan, set, i)->rack == candidate->rack;
    return count;
}

static bool is_lighter(const struct candidate *a, const struct candidate *b)
{
    return a->domain_load != b->domain_load && *a->domain_load != *b->domain_load
               ? *a->domain_load < *b->domain_load
               : a->load < b->load;
}

/* NULL if no store can join. With `neighbour`, only those in its domain count. */
static struct candidate *lightest_joiner(const struct plan *plan, const struct replica_set *set,
                                         const struct candidate *neighbour)
{
    struct candidate *best = NULL;

    for (struct candidate *candidate = plan->candidates;
         candidate < plan->candidates + plan->catalog->stores.count; candidate++)
        if (candidate->usable && candidate->online &&
            (!neighbour || candidate->domain_load == neighbour->domain_load) &&
            (!best || is_lighter(candidate, best)) && count_in_domain(plan, set, candidate) == 0 &&
            count_in_rack(plan, set, candidate) < plan->rack_limit)
            best = candidate;
    return best;
}

/* Higher leaves first. From 2 on it should not stay. */
static int unfitness(const struct plan *plan, const struct replica_set *set, uint32_t member)
{
    const struct candidate *candidate = candidate_of(plan, set, member);
    bool crowded =
        count_in_domain(plan, set, candidate) > 1 || count_in_rack(plan, set, candidate) > plan->rack_limit;

    return 4 * !candidate->usable + 2 * crowded + !candidate->online;
}

static uint32_t worst_member(const struct plan *plan, const struct replica_set *set)
{
    uint32_t worst = 0;

    for (uint32_t i = 1; i < set->count; i++) {
        int order = unfitness(plan, set, i) - unfitness(plan, set, worst);

        if (order > 0 ||
            (order == 0 && is_lighter(candidate_of(plan, set, worst), candidate_of(plan, set, i))))
            worst = i;
    }
    return worst;
}

/* Four replicas survive no more than three, and wait for one more. */
static void resize(const struct plan *plan, struct replica_set *set)
{
    uint32_t before = set->count;
    struct candidate *joiner;

    while (set->count > plan->replicas)
        take_member(plan, set, worst_member(plan, set));
    while (set->count < plan->replicas && (joiner = lightest_joiner(plan, set, NULL)))
        put_member(set, joiner);
    if (set->count == 4 && before < 4)
        take_member(plan, set, 3);
}

static void substitute(const struct plan *plan, struct replica_set *set)
{
    for (uint32_t tries = 0; tries < set->count; tries++) {
        uint32_t worst = worst_member(plan, set);

        if (unfitness(plan, set, worst) < 2)
            return;
        struct candidate *leaver = take_member(plan, set, worst);
        struct candidate *joiner = lightest_joiner(plan, set, NULL);
        put_member(set, joiner ? joiner : leaver);
    }
}

/* The lightest store that could take this member's place. */
static struct candidate *lightest_substitute(const struct plan *plan, struct replica_set set, uint32_t member)
{
    set.members[member] = set.members[--set.count];
    return lightest_joiner(plan, &set, NULL);
}

/* Moves replicas from domains that have more than `limit` to those that have less. */
static bool level_domains(const struct plan *plan, uint32_t limit)
{
    bool moved = false;

    for (struct replica_set *set = plan->sets; set < plan->sets + plan->catalog->map.count; set++) {
        uint32_t heaviest = worst_member(plan, set);

        if (*candidate_of(plan, set, heaviest)->domain_load <= limit)
            continue;
        struct candidate *joiner = lightest_substitute(plan, *set, heaviest);
        if (!joiner || *joiner->domain_load >= limit)
            continue;
        take_member(plan, set, heaviest);
        put_member(set, joiner);
        moved = true;
    }
    return moved;
}

/* The nodes of a small rack may have to stay above the mean, and those of a large one below it. They are
 * still made even among themselves. */
static bool level_under_rack_limit(const struct plan *plan)
{
    bool moved = false;

    for (struct replica_set *set = plan->sets; set < plan->sets + plan->catalog->map.count; set++)
        for (uint32_t left = set->count; left > 0; left--) {
            struct candidate *joiner = lightest_substitute(plan, *set, left - 1);

            if (!joiner || *joiner->domain_load + 1 >= *candidate_of(plan, set, left - 1)->domain_load)
                continue;
            take_member(plan, set, left - 1);
            put_member(set, joiner);
            moved = true;
        }
    return moved;
}

static void level_stores_of_domains(const struct plan *plan)
{
    for (struct replica_set *set = plan->sets; set < plan->sets + plan->catalog->map.count; set++)
        for (uint32_t left = set->count; left > 0; left--) {
            struct candidate *member = take_member(plan, set, left - 1);
            struct candidate *joiner = lightest_joiner(plan, set, member);

            put_member(set, joiner && joiner->load < member->load ? joiner : member);
        }
}

/* Only with every member in order: evenness is not worth a move that will soon be undone. */
static void level(const struct plan *plan)
{
    const struct candidate *end = plan->candidates + plan->catalog->stores.count;
    uint32_t domains = 0, total = 0;

    for (const struct candidate *candidate = plan->candidates; candidate < end; candidate++) {
        const struct candidate *first = plan->candidates;

        if (candidate->usable ? !candidate->online : candidate->load > 0)
            return;
        while (first < candidate && !(first->usable && first->domain_load == candidate->domain_load))
            first++;
        domains += candidate->usable && first == candidate;
        total += candidate->load;
    }
    while (domains > 0 && level_domains(plan, (total + domains - 1) / domains))
        continue;
    while (domains > 0 && level_domains(plan, total / domains))
        continue;
    while (plan->rack_limit < REPLICAS_MAX && level_under_rack_limit(plan))
        continue;
    level_stores_of_domains(plan);
}

/* Reads ask the members in their order, and take the row from the first. */
static void put_meta_stores_first(const struct catalog *catalog, struct replica_set *set)
{
    for (uint32_t i = 0, first = 0; i < set->count; i++) {
        struct store_address member = set->members[i];

        if (catalog_store(catalog, member.store)->on_drive == 0) {
            set->members[i] = set->members[first];
            set->members[first++] = member;
        }
    }
}

bool replica_sets_equal(const struct replica_set *a, const struct replica_set *b)
{
    for (uint32_t i = 0; i < a->count; i++)
        if (!replica_set_has(b, a->members[i].store))
            return false;
    return a->count == b->count;
}

static const struct replica_set *destination(const struct partition *partition)
{
    return partition->next.count > 0 ? &partition->next : &partition->current;
}

uint32_t plan_partitions(const struct catalog *catalog, const struct member_set *online,
                         struct replica_set *wanted)
{
    SCOPED(plan)
    plan = {.catalog = catalog, .online = online, .sets = wanted, .replicas = plan_replicas(catalog)};
    const struct partition_map *map = &catalog->map;
    uint32_t changes = 0;

    plan.rack_limit = racks_replica_limit(catalog, NULL, plan.replicas);
    list_candidates(&plan);
    for (uint32_t i = 0; i < map->count; i++) {
        const struct replica_set *start = destination(&map->partitions[i]);

        wanted[i] = (struct replica_set){0};
        for (uint32_t member = 0; member < start->count; member++)
            put_member(&wanted[i], candidate_of(&plan, start, member));
    }
    for (uint32_t i = 0; i < map->count; i++) {
        resize(&plan, &wanted[i]);
        substitute(&plan, &wanted[i]);
    }
    level(&plan);
    for (uint32_t i = 0; i < map->count; i++) {
        const struct replica_set *start = destination(&map->partitions[i]);

        put_meta_stores_first(catalog, &wanted[i]);
        if (!member_set_has_majority(online, start) || !member_set_has_majority(online, &wanted[i]))
            wanted[i] = *start;
        changes += !replica_sets_equal(start, &wanted[i]);
    }
    return changes;
}

struct partition_status plan_status(const struct catalog *catalog, const struct member_set *online)
{
    SCOPED(arena) arena = {0};
    struct partition_status status = {
        .to_move =
            plan_partitions(catalog, online, ARENA_ARRAY(&arena, struct replica_set, catalog->map.count)),
        .without_majority = member_set_majorities_lacking(online, &catalog->map),
        .unsettled = plan_awaits_store(catalog, online) || plan_profile_is_due(catalog, online),
    };

    for (uint32_t i = 0; i < catalog->map.count; i++) {
        const struct partition *partition = &catalog->map.partitions[i];

        status.moving += partition->next.count > 0;
        status.reclaim_suspended += partition->reclaim_suspended;
        status.salvaging += partition_is_salvaging(partition);
    }
    return status;
}
