#include "server/topology/plan.h"

#include "server/topology/topology.h"

#define STORES_TO_SURVIVE_ONE 3

/* ---- How many replicas and stores ---- */

static bool node_is_active(const struct catalog *catalog, uint32_t id)
{
    const struct node_entry *node = catalog_node(catalog, id);

    return node && node->state == MEMBER_ACTIVE;
}

bool store_is_usable(const struct catalog *catalog, const struct device_entry *store)
{
    const struct device_entry *drive = catalog_drive(catalog, store->on_drive);

    return store->state == MEMBER_ACTIVE && node_is_active(catalog, store->node) &&
           (!drive || drive->state == MEMBER_ACTIVE);
}

bool plan_profile_is_due(const struct catalog *catalog, const struct member_set *online)
{
    struct topology topology = topology_of(catalog);
    struct profile wanted = topology_default_profile(&topology);

    for (const struct device_entry *drive = catalog->drives.items;
         drive < catalog->drives.items + catalog->drives.count; drive++)
        if (drive->state == MEMBER_ACTIVE && node_is_active(catalog, drive->node) &&
            !member_set_has(online, drive->id))
            return false;
    return wanted.k != catalog->topology_profile.k || wanted.m != catalog->topology_profile.m;
}

static uint32_t count_active_nodes(const struct catalog *catalog)
{
    uint32_t count = 0;

    for (size_t i = 0; i < catalog->nodes.count; i++)
        count += catalog->nodes.items[i].state == MEMBER_ACTIVE;
    return count;
}

/* Node 0 stands for all. */
static uint32_t count_usable_stores(const struct catalog *catalog, const struct member_set *online,
                                    uint32_t node)
{
    uint32_t count = 0;

    for (size_t i = 0; i < catalog->stores.count; i++) {
        const struct device_entry *store = &catalog->stores.items[i];

        count += (node == 0 || store->node == node) && store_is_usable(catalog, store) &&
                 member_set_has(online, store->id);
    }
    return count;
}

/* Sets that were re-formed are smaller than the rest. */
static uint32_t present_replicas(const struct catalog *catalog)
{
    uint32_t most = 0;

    for (uint32_t i = 0; i < catalog->map.count; i++)
        most = MAX(most, catalog->map.partitions[i].current.count);
    return most;
}

/* Whether each store counts as a domain of its own, and not each node. A single node that gains a second
 * keeps its R, which survives more than two replicas would. */
static bool stores_are_domains(const struct catalog *catalog)
{
    uint32_t nodes = count_active_nodes(catalog);

    return nodes == 1 || (nodes < NODES_TO_SURVIVE_ONE && present_replicas(catalog) > nodes);
}

uint32_t plan_first_drive_stores(size_t meta_count, size_t drive_count, uint32_t failures)
{
    uint32_t replicas = topology_replicas(failures, meta_count + drive_count);

    return meta_count >= STORES_TO_SURVIVE_ONE ? 0 : replicas - (uint32_t)MIN(meta_count, replicas);
}

/* A node with enough --meta stores has told where its stores go. One is enough where other nodes hold the
 * other replicas. */
static bool places_own_stores(const struct catalog *catalog, uint32_t node)
{
    uint32_t enough = stores_are_domains(catalog) ? MAX(STORES_TO_SURVIVE_ONE, present_replicas(catalog)) : 1;
    uint32_t given = 0;

    for (size_t i = 0; i < catalog->stores.count; i++)
        given += catalog->stores.items[i].node == node && catalog->stores.items[i].on_drive == 0;
    return given < enough && node_is_active(catalog, node);
}

bool plan_drive_is_spare(const struct catalog *catalog, const struct member_set *online,
                         const struct device_entry *drive)
{
    for (size_t i = 0; i < catalog->stores.count; i++)
        if (catalog->stores.items[i].on_drive == drive->id && catalog->stores.items[i].state != MEMBER_LOST)
            return false;
    return drive->state == MEMBER_ACTIVE && member_set_has(online, drive->id);
}

static uint32_t count_spare_drives(const struct catalog *catalog, const struct member_set *online,
                                   uint32_t node)
{
    uint32_t count = 0;

    if (!places_own_stores(catalog, node))
        return 0;
    for (size_t i = 0; i < catalog->drives.count; i++)
        count += catalog->drives.items[i].node == node &&
                 plan_drive_is_spare(catalog, online, &catalog->drives.items[i]);
    return count;
}

uint32_t plan_domains(const struct catalog *catalog, const struct member_set *online)
{
    bool by_store = stores_are_domains(catalog);
    uint32_t domains = 0;

    for (size_t i = 0; i < catalog->nodes.count; i++) {
        uint32_t node = catalog->nodes.items[i].id;
        uint32_t stores =
            count_usable_stores(catalog, online, node) + count_spare_drives(catalog, online, node);

        domains += by_store ? stores : stores > 0;
    }
    return domains;
}

uint32_t plan_replicas_required(const struct catalog *catalog)
{
    uint32_t replicas = present_replicas(catalog);

    return stores_are_domains(catalog) ? replicas : MIN(replicas, NODES_TO_SURVIVE_ONE);
}

static uint32_t replicas_for(const struct catalog *catalog, uint32_t domains)
{
    uint32_t wanted = topology_replicas(catalog_failures_survived(catalog), domains);
    uint32_t required = plan_replicas_required(catalog);

    return count_active_nodes(catalog) == 2 && stores_are_domains(catalog) ? required : MAX(wanted, required);
}

uint32_t plan_replicas(const struct catalog *catalog)
{
    if (stores_are_domains(catalog))
        return replicas_for(catalog, count_usable_stores(catalog, NULL, 0));
    return replicas_for(catalog, count_active_nodes(catalog));
}

bool plan_wants_store(const struct catalog *catalog, uint32_t node)
{
    if (!places_own_stores(catalog, node))
        return false;
    if (!stores_are_domains(catalog))
        return count_usable_stores(catalog, NULL, node) == 0;
    return count_usable_stores(catalog, NULL, 0) < replicas_for(catalog, plan_domains(catalog, NULL));
}

bool plan_awaits_store(const struct catalog *catalog, const struct member_set *online)
{
    for (size_t i = 0; i < catalog->nodes.count; i++)
        if (plan_wants_store(catalog, catalog->nodes.items[i].id) &&
            count_spare_drives(catalog, online, catalog->nodes.items[i].id) > 0)
            return true;
    return false;
}

/* ---- Where the replicas go ---- */

/* Index for index with the catalog's stores. */
struct seat {
    struct store_address address;
    uint32_t *domain_load;
    uint32_t load;
    bool usable, online;
};

struct plan {
    const struct catalog *catalog;
    const struct member_set *online;
    struct arena arena;
    struct seat *seats;
    struct replica_set *sets;
    uint32_t replicas;
};

static void plan_release(struct plan *plan)
{
    arena_release(&plan->arena);
}

static struct seat *seat_of(const struct plan *plan, const struct replica_set *set, uint32_t member)
{
    return &plan->seats[catalog_store(plan->catalog, set->members[member].store) -
                        plan->catalog->stores.items];
}

static void seat_stores(struct plan *plan)
{
    const struct catalog *catalog = plan->catalog;
    bool by_store = stores_are_domains(catalog);
    uint32_t *loads = ARENA_ARRAY(&plan->arena, uint32_t, catalog->stores.count + catalog->nodes.count);

    plan->seats = ARENA_ARRAY(&plan->arena, struct seat, catalog->stores.count);
    for (size_t i = 0; i < catalog->stores.count; i++) {
        const struct device_entry *store = &catalog->stores.items[i];
        size_t domain = by_store ? i : (size_t)(catalog_node(catalog, store->node) - catalog->nodes.items);

        plan->seats[i] = (struct seat){.address = {store->id, store->node},
                                       .domain_load = &loads[domain],
                                       .usable = store_is_usable(catalog, store),
                                       .online = member_set_has(plan->online, store->id)};
    }
}

static void put_member(struct replica_set *set, struct seat *seat)
{
    set->members[set->count++] = seat->address;
    seat->load++;
    ++*seat->domain_load;
}

static struct seat *take_member(const struct plan *plan, struct replica_set *set, uint32_t member)
{
    struct seat *seat = seat_of(plan, set, member);

    set->members[member] = set->members[--set->count];
    seat->load--;
    --*seat->domain_load;
    return seat;
}

static uint32_t count_in_domain(const struct plan *plan, const struct replica_set *set,
                                const struct seat *seat)
{
    uint32_t count = 0;

    for (uint32_t i = 0; i < set->count; i++)
        count += seat_of(plan, set, i)->domain_load == seat->domain_load;
    return count;
}

static bool is_lighter(const struct seat *a, const struct seat *b)
{
    return a->domain_load != b->domain_load && *a->domain_load != *b->domain_load
               ? *a->domain_load < *b->domain_load
               : a->load < b->load;
}

/* NULL if no store can join. With `neighbour`, only those in its domain count. */
static struct seat *lightest_joiner(const struct plan *plan, const struct replica_set *set,
                                    const struct seat *neighbour)
{
    struct seat *best = NULL;

    for (struct seat *seat = plan->seats; seat < plan->seats + plan->catalog->stores.count; seat++)
        if (seat->usable && seat->online && (!neighbour || seat->domain_load == neighbour->domain_load) &&
            (!best || is_lighter(seat, best)) && count_in_domain(plan, set, seat) == 0)
            best = seat;
    return best;
}

/* Higher leaves first. From 2 on it should not stay. */
static int unfitness(const struct plan *plan, const struct replica_set *set, uint32_t member)
{
    const struct seat *seat = seat_of(plan, set, member);

    return 4 * !seat->usable + 2 * (count_in_domain(plan, set, seat) > 1) + !seat->online;
}

static uint32_t worst_member(const struct plan *plan, const struct replica_set *set)
{
    uint32_t worst = 0;

    for (uint32_t i = 1; i < set->count; i++) {
        int order = unfitness(plan, set, i) - unfitness(plan, set, worst);

        if (order > 0 || (order == 0 && is_lighter(seat_of(plan, set, worst), seat_of(plan, set, i))))
            worst = i;
    }
    return worst;
}

/* Four replicas survive no more than three, and wait for one more. */
static void resize(const struct plan *plan, struct replica_set *set)
{
    uint32_t before = set->count;
    struct seat *joiner;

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
        struct seat *leaver = take_member(plan, set, worst);
        struct seat *joiner = lightest_joiner(plan, set, NULL);
        put_member(set, joiner ? joiner : leaver);
    }
}

/* Moves replicas from domains that have more than `limit` to those that have less. */
static bool level_domains(const struct plan *plan, uint32_t limit)
{
    bool moved = false;

    for (struct replica_set *set = plan->sets; set < plan->sets + plan->catalog->map.count; set++) {
        uint32_t heaviest = worst_member(plan, set);

        if (*seat_of(plan, set, heaviest)->domain_load <= limit)
            continue;
        struct seat *joiner = lightest_joiner(plan, set, NULL);
        if (!joiner || *joiner->domain_load >= limit)
            continue;
        take_member(plan, set, heaviest);
        put_member(set, joiner);
        moved = true;
    }
    return moved;
}

static void level_stores_of_domains(const struct plan *plan)
{
    for (struct replica_set *set = plan->sets; set < plan->sets + plan->catalog->map.count; set++)
        for (uint32_t left = set->count; left > 0; left--) {
            struct seat *member = take_member(plan, set, left - 1);
            struct seat *joiner = lightest_joiner(plan, set, member);

            put_member(set, joiner && joiner->load < member->load ? joiner : member);
        }
}

/* Only with every member in order: evenness is not worth a move that will soon be undone. */
static void level(const struct plan *plan)
{
    const struct seat *end = plan->seats + plan->catalog->stores.count;
    uint32_t domains = 0, total = 0;

    for (const struct seat *seat = plan->seats; seat < end; seat++) {
        const struct seat *first = plan->seats;

        if (seat->usable ? !seat->online : seat->load > 0)
            return;
        while (first < seat && !(first->usable && first->domain_load == seat->domain_load))
            first++;
        domains += seat->usable && first == seat;
        total += seat->load;
    }
    while (domains > 0 && level_domains(plan, (total + domains - 1) / domains))
        continue;
    while (domains > 0 && level_domains(plan, total / domains))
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

    seat_stores(&plan);
    for (uint32_t i = 0; i < map->count; i++) {
        const struct replica_set *start = destination(&map->partitions[i]);

        wanted[i] = (struct replica_set){0};
        for (uint32_t member = 0; member < start->count; member++)
            put_member(&wanted[i], seat_of(&plan, start, member));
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
