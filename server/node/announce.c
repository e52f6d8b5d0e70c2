#include <inttypes.h>

#include "server/node/announce.h"
#include "server/node/fetch.h"
#include "server/node/state.h"
#include "tarn/base/schema.h"

#define ANNOUNCE_TIMEOUT_MS (3 * SECOND_MS)
#define ANNOUNCE_RETRY_MS 100

/* The reply to an announcement: each store that holds the revision. */
struct holders {
    VECTOR(uint32_t) stores;
};

static const struct field holders_fields[] = {REPEATED(1, holders, stores, .count_max = NODE_STORES_MAX)};
static SCHEMA(holders_schema, holders, holders_fields, "the answer to an announcement");

static int serve_announce(void *context, const struct peer_request *request, struct peer_reply *reply,
                          struct error *err)
{
    struct cluster *cluster = context;
    SCOPED(arena) arena = {0};
    struct holders holders = {0};

    if (fetch_catch_up(cluster, request->from_node, request->revision, request->deadline_ms, err) < 0)
        return err->code;
    LOCK_SCOPE(&cluster->mutex);
    for (size_t i = 0; i < cluster->local_store_count; i++)
        if (cluster->local_stores[i].installed >= request->revision)
            *ARENA_PUSH(&arena, &holders.stores) = cluster->local_stores[i].id;
    schema_encode(&holders_schema, &holders, &reply->head);
    return 0;
}

void announce_register(struct cluster *cluster)
{

    peers_handle(cluster->peers, CLUSTER_ANNOUNCE, serve_announce, cluster);
}

/* ---- Spreading a change ---- */

struct spreading {
    const struct catalog *catalog;
    struct fanout *fanout;
    bool *holds; /* index for index with the catalog's stores */
    bool asking[NODES_MAX];
};

static bool meets_every_majority(const struct spreading *spreading, const struct replica_set *set)
{
    const struct catalog *catalog = spreading->catalog;
    uint32_t lacking = 0;

    for (uint32_t i = 0; i < set->count; i++)
        lacking += !spreading->holds[catalog_store(catalog, set->members[i].store) - catalog->stores.items];
    return lacking <= set->count / 2;
}

static bool meets_every_quorum(const struct spreading *spreading)
{
    const struct partition_map *map = &spreading->catalog->map;

    for (uint32_t i = 0; i < map->count; i++)
        if (!meets_every_majority(spreading, &map->partitions[i].current) ||
            !meets_every_majority(spreading, &map->partitions[i].next))
            return false;
    return true;
}

static void ask_nodes_with_lacking_stores(struct spreading *spreading)
{
    const struct catalog *catalog = spreading->catalog;

    for (size_t i = 0; i < catalog->stores.count; i++) {
        uint32_t node = catalog->stores.items[i].node;
        size_t index = (size_t)(catalog_node(catalog, node) - catalog->nodes.items);

        if (spreading->holds[i] || spreading->asking[index])
            continue;
        spreading->asking[index] = true;
        fanout_start(spreading->fanout,
                     &(struct peer_call){.node = node,
                                         .method = CLUSTER_ANNOUNCE,
                                         .revision = catalog->revision,
                                         .deadline_ms = clock_monotonic_ms() + ANNOUNCE_TIMEOUT_MS,
                                         .tag = index});
    }
}

static void take_answer(struct spreading *spreading, const struct peer_result *result)
{
    SCOPED(arena) arena = {0};
    struct holders holders;
    struct error ignored; /* it is asked again */

    spreading->asking[result->tag] = false;
    if (result->error.code < 0 ||
        schema_decode(&holders_schema, result->head, &arena, &holders, &ignored) < 0)
        return;
    for (size_t i = 0; i < holders.stores.count; i++) {
        const struct device_entry *store = catalog_store(spreading->catalog, holders.stores.items[i]);

        if (store && store->node == result->node)
            spreading->holds[store - spreading->catalog->stores.items] = true;
    }
}

/* Asks those that are not being asked, and listens for a short while. */
static bool announce(struct spreading *spreading)
{
    int64_t until_ms = clock_monotonic_ms() + ANNOUNCE_RETRY_MS;

    ask_nodes_with_lacking_stores(spreading);
    for (const struct peer_result *result; (result = fanout_wait(spreading->fanout, until_ms));) {
        take_answer(spreading, result);
        if (meets_every_quorum(spreading))
            return true;
    }
    int64_t left_ms = until_ms - clock_monotonic_ms();
    if (left_ms > 0)
        clock_sleep_us(left_ms * 1000);
    return false;
}

static bool is_worth_announcing(struct cluster *cluster, uint64_t revision)
{
    LOCK_SCOPE(&cluster->mutex);
    return cluster->spread_revision < revision && !cluster->stopping;
}

int announce_change(struct cluster *cluster, const struct catalog *catalog, int64_t deadline_ms,
                    struct error *err)
{
    SCOPED(arena) arena = {0};
    struct spreading spreading = {.catalog = catalog,
                                  .fanout = fanout_new(cluster->peers),
                                  .holds = ARENA_ARRAY(&arena, bool, catalog->stores.count)};
    bool spread = false;

    while (!spread && is_worth_announcing(cluster, catalog->revision) && clock_monotonic_ms() < deadline_ms)
        spread = announce(&spreading);
    fanout_free(spreading.fanout, STRAGGLERS_FINISH);
    LOCK_SCOPE(&cluster->mutex);
    if (spread)
        cluster->spread_revision = MAX(cluster->spread_revision, catalog->revision);
    if (cluster->spread_revision < catalog->revision)
        return error_set(err, ERR_UNAVAILABLE, "too few stores are online to take catalog revision %" PRIu64,
                         catalog->revision);
    return 0;
}
