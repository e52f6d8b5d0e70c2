/* attached.c - installs each catalog in the local stores before this node uses it.
 *
 * Every store has a thread of its own, so one that hangs delays a change only by a grace period. An embedded
 * catalog becomes current only once a majority of the stores hold it. */
#include <inttypes.h>

#include "server/node/state.h"
#include "server/node/marks.h"
#include "tarn/base/log.h"
#include "tarn/drive.h"

#define CHECK_INTERVAL_MS 500
#define STRAGGLER_GRACE_MS 500
#define HUNG_AFTER_MS (10 * SECOND_MS)

static void attach_awaited(struct cluster *cluster);

bool keeper_is_online(const struct keeper *keeper)
{
    return keeper->health.online && clock_monotonic_ms() - keeper->checked_ms < HUNG_AFTER_MS;
}

bool keepers_have_majority(const struct cluster *cluster, uint64_t revision)
{
    size_t holders = 0;

    for (size_t i = 0; i < cluster->keeper_count; i++)
        holders += keeper_is_online(&cluster->keepers[i]) && cluster->keepers[i].installed >= revision &&
                   embedded_is_voter(catalog_store(cluster->offered, cluster->keepers[i].id));
    return holders > embedded_voters(cluster->offered) / 2;
}

static bool all_have_tried(const struct cluster *cluster)
{
    for (size_t i = 0; i < cluster->keeper_count; i++)
        if (keeper_is_online(&cluster->keepers[i]) && cluster->keepers[i].tried < cluster->offered->revision)
            return false;
    return true;
}

static void introduce_peers(struct cluster *cluster, const struct catalog *before,
                            const struct catalog *after)
{
    SCOPED(arena) arena = {0};

    for (size_t i = 0; i < after->nodes.count; i++) {
        const struct node_entry *node = &after->nodes.items[i];
        const struct node_entry *known = before ? catalog_node(before, node->id) : NULL;

        if (node->id != cluster->self && (!known || !slice_equal(known->peer_address, node->peer_address)))
            peers_set_address(cluster->peers, node->id, arena_string(&arena, node->peer_address));
    }
}

static void make_current(struct cluster *cluster)
{
    introduce_peers(cluster, cluster->current, cluster->offered);
    catalog_drop(cluster->current);
    cluster->current = edition_hold(cluster->offered);
    cluster->revision = cluster->current->revision;
    mutex_lock(&cluster->health_mutex);
    health_fit(&cluster->health, cluster->current, clock_monotonic_ms());
    mutex_unlock(&cluster->health_mutex);
    mover_wake(cluster);
    if (cluster->tender && !cluster->stopping)
        ticker_wake(cluster->tender);
    condition_broadcast(&cluster->moved);
}

static void promote_if_ready(struct cluster *cluster)
{
    if (cluster->current == cluster->offered)
        return;
    if (!cluster->etcd && !keepers_have_majority(cluster, cluster->offered->revision))
        return;
    if (all_have_tried(cluster) || clock_monotonic_ms() >= cluster->offered_ms + STRAGGLER_GRACE_MS)
        make_current(cluster);
}

void cluster_begin_with(struct cluster *cluster, const struct catalog *edition)
{
    LOCK_SCOPE(&cluster->mutex);
    cluster->offered = edition_hold(edition);
    make_current(cluster);
}

static void offer(struct cluster *cluster, const struct catalog *edition)
{
    if (cluster->offered == cluster->current)
        cluster->offered_ms = clock_monotonic_ms();
    catalog_drop(cluster->offered);
    cluster->offered = edition_hold(edition);
    attach_awaited(cluster);
    for (size_t i = 0; i < cluster->keeper_count && !cluster->stopping; i++)
        ticker_wake(cluster->keepers[i].ticker);
    promote_if_ready(cluster);
    condition_broadcast(&cluster->moved);
}

int cluster_offer(struct cluster *cluster, const struct catalog *edition, struct error *err)
{
    LOCK_SCOPE(&cluster->mutex);
    if (edition->revision <= cluster->offered->revision)
        return 0;
    if (catalog_descends_from(edition, cluster->offered) == DESCENT_NO)
        return error_set(err, ERR_CONFLICT,
                         "catalog revision %" PRIu64 " did not come of this node's revision %" PRIu64,
                         edition->revision, cluster->offered->revision);
    offer(cluster, edition);
    return 0;
}

void cluster_offer_any(struct cluster *cluster, const struct catalog *edition)
{
    LOCK_SCOPE(&cluster->mutex);
    if (edition->revision > cluster->offered->revision)
        offer(cluster, edition);
}

const struct catalog *cluster_offered(struct cluster *cluster)
{
    LOCK_SCOPE(&cluster->mutex);
    return edition_hold(cluster->offered);
}

const struct catalog *cluster_catalog(struct cluster *cluster)
{
    LOCK_SCOPE(&cluster->mutex);
    return edition_hold(cluster->current);
}

int cluster_await(struct cluster *cluster, uint64_t revision, int64_t deadline_ms, struct error *err)
{
    LOCK_SCOPE(&cluster->mutex);
    for (;;) {
        int64_t now_ms = clock_monotonic_ms();

        promote_if_ready(cluster);
        if (cluster->current->revision >= revision)
            return 0;
        if (cluster->stopping)
            return error_set(err, ERR_CANCELLED, "the node is stopping");
        if (now_ms >= deadline_ms)
            return error_set(err, ERR_UNAVAILABLE,
                             "catalog revision %" PRIu64 " has not reached this node's stores", revision);
        condition_wait_until(&cluster->moved, &cluster->mutex,
                             MIN(deadline_ms, now_ms + STRAGGLER_GRACE_MS / 4));
    }
}

void keepers_settle(struct cluster *cluster, int64_t deadline_ms)
{
    LOCK_SCOPE(&cluster->mutex);
    while (!all_have_tried(cluster) && condition_wait_until(&cluster->moved, &cluster->mutex, deadline_ms))
        ;
}

/* The rows that a store has left may be the last copies, or be wanted by the catalog that it lacks. */
static bool may_purge(const struct keeper *keeper)
{
    HELD_CATALOG catalog = cluster_offered(keeper->cluster);
    SCOPED(presence) presence = cluster_presence(keeper->cluster);

    for (uint32_t i = 0; i < catalog->map.count; i++)
        if (!presence_has_majority(&presence, &catalog->map.partitions[i].current))
            return false;
    return keeper->installed >= catalog->revision;
}

static void check_store(struct keeper *keeper, bool has_outrun_catalog)
{
    struct store_health health = {0};

    store_hold_purge(keeper->store, !may_purge(keeper));
    store_check(keeper->store, &health);
    health.forgotten |= health.online && has_outrun_catalog;
    health.online &= !has_outrun_catalog;
    LOCK_SCOPE(&keeper->cluster->mutex);
    keeper->health = health;
    keeper->checked_ms = clock_monotonic_ms();
    if (!health.forgotten)
        keeper->remembered_ms = keeper->checked_ms;
}

/* The catalog knows a folder by its uuid, and lists it under a new id once it has forgotten.
 * True if the store has a later id than the catalog's: the change that gave it may have been lost in a crash,
 * so the store still counts as one that has forgotten. */
static bool follow_id(struct keeper *keeper, const struct catalog *offered)
{
    struct cluster *cluster = keeper->cluster;
    const struct device_entry *entry =
        device_find(&(struct device){.is_store = true, .store = keeper->store}, offered);
    struct error err;

    if (!entry)
        return false;
    if (entry->id != keeper->id) {
        registers_attach_store(cluster->registers, entry->id, keeper->store);
        LOCK_SCOPE(&cluster->mutex);
        keeper->id = entry->id;
        keeper->installed = 0;
        keeper->remembered_ms = clock_monotonic_ms();
    }
    int code = store_take_id(keeper->store, keeper->id, &offered->map, &err);
    if (code < 0)
        log_debug("the store cannot take id %u yet: %s", keeper->id, err.message);
    return code == ERR_STALE;
}

/* Only this thread writes the keeper's fields, so it reads them without the lock. */
static int64_t keep(struct ticker *ticker, void *argument)
{
    struct keeper *keeper = argument;
    struct cluster *cluster = keeper->cluster;
    struct error err;

    (void)ticker;
    HELD_CATALOG offered = cluster_offered(cluster);
    check_store(keeper, follow_id(keeper, offered));
    bool installed = keeper->installed >= offered->revision;
    if (!installed && keeper->health.online) {
        installed = copy_install(keeper->store, keeper->id, offered, keeper->installed, &err) == 0;
        if (!installed && keeper->tried < offered->revision)
            log_warning("store %u cannot take catalog revision %" PRIu64 ": %s", keeper->id,
                        offered->revision, err.message);
    }
    if (!catalog_store(offered, keeper->id))
        store_retire(keeper->store);
    mutex_lock(&cluster->mutex);
    keeper->tried = offered->revision;
    if (installed)
        keeper->installed = offered->revision;
    promote_if_ready(cluster);
    condition_broadcast(&cluster->moved);
    mutex_unlock(&cluster->mutex);
    testimony_keep_in_store(keeper);
    LOCK_SCOPE(&cluster->mutex);
    return cluster->offered == offered ? CHECK_INTERVAL_MS : 0;
}

static int attach_store(struct cluster *cluster, uint32_t id, struct store *store, struct error *err)
{
    if (cluster->stopping)
        return error_set(err, ERR_CANCELLED, "the node is stopping");
    if (cluster->keeper_count == NODE_STORES_MAX)
        return error_set(err, ERR_TOO_LARGE, "a node may have at most %d stores", NODE_STORES_MAX);
    struct keeper *keeper = &cluster->keepers[cluster->keeper_count];
    *keeper = (struct keeper){.cluster = cluster,
                              .id = id,
                              .store = store,
                              .health.online = true,
                              .checked_ms = clock_monotonic_ms(),
                              .remembered_ms = clock_monotonic_ms()};
    if (ticker_start("store-keeper", keep, keeper, &keeper->ticker, err) < 0)
        return err->code;
    cluster->keeper_count++;
    registers_attach_store(cluster->registers, id, store);
    return 0;
}

static void attach_drive(struct cluster *cluster, uint32_t id, struct drive *drive)
{
    drives_attach(cluster->drives, id, drive);
    *VECTOR_PUSH(&cluster->local_drives) = (struct local_drive){.id = id, .drive = drive};
}

static int attach(struct cluster *cluster, uint32_t id, const struct device *device, struct error *err)
{
    if (device->drive)
        attach_drive(cluster, id, device->drive);
    return device->store ? attach_store(cluster, id, device->store, err) : 0;
}

int cluster_attach(struct cluster *cluster, uint32_t id, const struct device *device, struct error *err)
{
    LOCK_SCOPE(&cluster->mutex);
    return attach(cluster, id, device, err);
}

/* A new store votes on the very catalog that adds it. */
static void attach_awaited(struct cluster *cluster)
{
    for (size_t i = cluster->awaited.count; i-- > 0;) {
        struct device *device = &cluster->awaited.items[i];
        const struct device_entry *entry = device_find(device, cluster->offered);
        struct error err;

        if (!entry)
            continue;
        if (attach(cluster, entry->id, device, &err) < 0)
            log_error("'%s' stays offline: %s", device->path, err.message);
        *device = cluster->awaited.items[--cluster->awaited.count];
    }
}

void cluster_await_device(struct cluster *cluster, const struct device *device)
{
    LOCK_SCOPE(&cluster->mutex);
    *VECTOR_PUSH(&cluster->awaited) = *device;
    attach_awaited(cluster);
}

bool cluster_local_drive(struct cluster *cluster, size_t index, struct local_drive *out)
{
    LOCK_SCOPE(&cluster->mutex);
    if (index >= cluster->local_drives.count)
        return false;
    *out = cluster->local_drives.items[index];
    return true;
}

bool keepers_have_room(struct cluster *cluster)
{
    LOCK_SCOPE(&cluster->mutex);
    return cluster->keeper_count < NODE_STORES_MAX;
}

static struct drive *take_removed_drive(struct cluster *cluster)
{
    LOCK_SCOPE(&cluster->mutex);
    for (size_t i = 0; cluster->current == cluster->offered && i < cluster->local_drives.count; i++) {
        struct local_drive *local = &cluster->local_drives.items[i];

        if (!local->retired && !catalog_drive(cluster->current, local->id)) {
            local->retired = true;
            return local->drive;
        }
    }
    return NULL;
}

void keepers_retire_drives(struct cluster *cluster)
{
    for (struct drive *drive; (drive = take_removed_drive(cluster));) {
        drive_retire(drive);
        log_info("the drive that was at '%s' is removed", drive_path(drive));
    }
}

bool cluster_is_stopping(struct cluster *cluster)
{
    LOCK_SCOPE(&cluster->mutex);
    return cluster->stopping;
}

/* After `stopping` is set, nobody else touches the tickers. */
void keepers_stop(struct cluster *cluster)
{
    for (size_t i = 0; i < cluster->keeper_count; i++) {
        ticker_stop(cluster->keepers[i].ticker);
        cluster->keepers[i].ticker = NULL;
    }
}

size_t cluster_local_stores(struct cluster *cluster, struct store *out[NODE_STORES_MAX])
{
    uint32_t ids[NODE_STORES_MAX];
    size_t count = 0;

    LOCK_SCOPE(&cluster->mutex);
    for (size_t i = 0; i < cluster->keeper_count; i++) {
        const struct keeper *keeper = &cluster->keepers[i];

        if (!keeper_is_online(keeper))
            continue;
        size_t at = count++;
        for (; at > 0 && ids[at - 1] > keeper->id; at--) {
            ids[at] = ids[at - 1];
            out[at] = out[at - 1];
        }
        ids[at] = keeper->id;
        out[at] = keeper->store;
    }
    return count;
}
