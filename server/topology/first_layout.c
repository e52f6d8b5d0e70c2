/* first_layout.c - the profile and the partition map that a new cluster starts with. */
#include "server/topology/plan.h"
#include "server/topology/topology.h"

struct domain {
    VECTOR(struct store_address) stores;
    size_t turns;
};

static size_t find_domains(const struct catalog *catalog, struct arena *arena, struct domain **out)
{
    struct domains domains = domains_of(catalog, arena);
    size_t count = domains.count;

    *out = ARENA_ARRAY(arena, struct domain, count);
    for (size_t i = 0; i < catalog->stores.count; i++) {
        const struct device_entry *store = &catalog->stores.items[i];

        *ARENA_PUSH(arena, &(*out)[domains.of_store[i]].stores) =
            (struct store_address){store->id, store->node};
    }
    size_t used = 0;
    for (size_t i = 0; i < count; i++)
        if ((*out)[i].stores.count > 0)
            (*out)[used++] = (*out)[i];
    return used;
}

/* Dealing replicas round the domains in turn is even, and keeps the number of distinct sets, any of which can
 * lose its majority, small. */
static void deal_partitions(struct catalog *draft, struct domain *domains, size_t domain_count,
                            uint32_t replicas)
{
    size_t turn = 0;

    draft->map.hash = PARTITION_HASH_XXH3;
    draft->map.count = PARTITION_COUNT;
    draft->map.partitions = ARENA_ARRAY(&draft->arena, struct partition, PARTITION_COUNT);
    for (uint32_t i = 0; i < PARTITION_COUNT; i++) {
        struct replica_set *set = &draft->map.partitions[i].current;

        while (set->count < replicas) {
            struct domain *domain = &domains[turn++ % domain_count];

            set->members[set->count++] = domain->stores.items[domain->turns++ % domain->stores.count];
        }
    }
}

static void respect_racks(struct catalog *draft, struct arena *arena)
{
    struct replica_set *wanted = ARENA_ARRAY(arena, struct replica_set, draft->map.count);

    plan_partitions(draft, NULL, wanted);
    for (uint32_t i = 0; i < draft->map.count; i++)
        draft->map.partitions[i].current = wanted[i];
}

int catalog_lay_out(struct catalog *draft, struct error *err)
{
    SCOPED(arena) arena = {0};
    struct topology topology = topology_of(draft);
    struct domain *domains;
    size_t domain_count = find_domains(draft, &arena, &domains);

    if (domain_count == 0)
        return error_set(err, ERR_INVALID, "a cluster needs at least one store");
    if (catalog_check_storage(draft, &draft->defaults, err) < 0)
        return err->code;
    draft->topology_profile = topology_default_profile(&topology);
    deal_partitions(draft, domains, domain_count,
                    topology_replicas(catalog_failures_survived(draft), domain_count));
    if (catalog_has_racks(draft))
        respect_racks(draft, &arena);
    return 0;
}
