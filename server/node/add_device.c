/* add_device.c - takes new folders into service while the node serves.
 *
 * A new device is formatted first, and then awaited: the catalog that lists it attaches it. Its label comes
 * last, so one without a label has never served and may be added again. */
#include <string.h>

#include "server/node/add_device.h"
#include "server/node/attached.h"
#include "server/node/change.h"
#include "server/node/current.h"
#include "server/node/fetch.h"
#include "server/node/folder.h"
#include "server/node/single_node.h"
#include "server/node/state.h"
#include "server/node/upgrade.h"
#include "server/node/view.h"
#include "server/topology/plan.h"
#include "server/topology/redundancy.h"
#include "tarn/base/log.h"
#include "tarn/base/schema.h"
#include "tarn/drive.h"
#include "tarn/members.h"

#define ADD_TIMEOUT_MS MINUTE_MS
#define COMPLAINT_INTERVAL_MS (10 * MINUTE_MS)
#define PATH_BYTES_MAX 4000

static const struct field request_fields[] = {
    FIELD(1, new_device, is_store),
    FIELD(2, new_device, path),
    FIELD(3, new_device, replaces),
};
static SCHEMA(request_schema, new_device, request_fields, "a request to add a folder");

static const struct field reply_fields[] = {FIELD(1, device_added, id), FIELD(2, device_added, replaced)};
static SCHEMA(reply_schema, device_added, reply_fields, "the answer to adding a folder");

struct addition {
    struct cluster *cluster;
    struct device device;
    uint32_t replaces;
    bool automatic;
    struct device_added added;
};

/* ---- The catalog's side ---- */

/* The drive in whose store folder the path lies, if any. Of two at one path, the newer. */
static uint32_t drive_under(const struct catalog *catalog, uint32_t node, const char *path)
{
    struct slice store = slice_from(path), suffix = SLICE("/" DRIVE_STORE_FOLDER);
    uint32_t id = 0;

    for (size_t i = 0; slice_ends_with(store, suffix) && i < catalog->drives.count; i++)
        if (catalog->drives.items[i].node == node &&
            slice_equal(catalog->drives.items[i].path, slice_take(store, store.size - suffix.size)))
            id = catalog->drives.items[i].id;
    return id;
}

static int enter_device(struct catalog *draft, void *argument, struct error *err)
{
    struct addition *addition = argument;
    const struct device *device = &addition->device;
    uint32_t self = addition->cluster->self;
    struct redundancy before = redundancy_of(draft);
    struct device_entry *replaced = catalog_drive(draft, addition->replaces);

    if (!catalog_node(draft, self))
        return refuse_removed_node(err);
    if (device_find(device, draft) || (addition->automatic && !plan_wants_store(draft, self)))
        return 0;
    if (replaced)
        replaced->state = MEMBER_DRAINING;
    uint32_t on_drive = device->is_store ? drive_under(draft, self, device->path) : 0;
    device_enter(device, (uint32_t)catalog_new_id(draft), self, on_drive, draft)->added = on_drive == 0;
    return redundancy_check(draft, &before, replaced != NULL, err);
}

/* A change of its own, since an embedded catalog's voters may change only one at a time. */
static int abandon_replaced(struct catalog *draft, void *argument, struct error *err)
{
    const struct addition *addition = argument;
    struct device_entry *store = catalog_store(draft, addition->replaces);
    struct redundancy before = redundancy_of(draft);

    if (!store || store->state == MEMBER_ABANDONED)
        return 0;
    store->state = MEMBER_ABANDONED;
    return redundancy_check(draft, &before, true, err);
}

/* ---- The folder's side ---- */

static int check_against(struct addition *addition, const struct device_entry *entry, bool is_store,
                         const struct member_set *online, struct error *err)
{
    const struct device *device = &addition->device;
    SCOPED(arena) arena = {0};

    if (entry->node != addition->cluster->self)
        return 0;
    if (is_store != device->is_store || !slice_is(entry->path, device->path))
        return entry->on_drive != 0
                   ? 0
                   : devices_check_apart(arena_string(&arena, entry->path), device->path, err);
    if (member_set_has(online, entry->id))
        return error_set(err, ERR_EXISTS, "it is in service already, with id %u", entry->id);
    if (addition->replaces == 0 && !addition->automatic)
        addition->replaces = entry->id;
    return 0;
}

static int check_folder(struct addition *addition, const struct catalog *catalog, struct error *err)
{
    SCOPED(member_set) online = cluster_online_members(addition->cluster);
    const struct device *device = &addition->device;
    uint32_t under = device->is_store ? drive_under(catalog, addition->cluster->self, device->path) : 0;

    if (under != 0 && !member_set_has(&online, under))
        return error_set(err, ERR_CONFLICT, "its drive is offline");
    if (under == 0 && folder_state(device->path) == FOLDER_MISSING)
        return error_set(err, ERR_INVALID, "there is no such folder: make it, and mount the device there");
    for (size_t i = catalog->drives.count; i-- > 0;)
        if (under == 0 && check_against(addition, &catalog->drives.items[i], false, &online, err) < 0)
            return err->code;
    for (size_t i = catalog->stores.count; i-- > 0;)
        if (check_against(addition, &catalog->stores.items[i], true, &online, err) < 0)
            return err->code;
    return 0;
}

/* It may be left from an attempt whose change failed. */
static bool find_awaited(struct cluster *cluster, struct device *device)
{
    LOCK_SCOPE(&cluster->mutex);
    for (size_t i = 0; i < cluster->awaited.count; i++)
        if (cluster->awaited.items[i].is_store == device->is_store &&
            strcmp(cluster->awaited.items[i].path, device->path) == 0) {
            *device = cluster->awaited.items[i];
            return true;
        }
    return false;
}

static int prepare_folder(struct addition *addition, struct error *err)
{
    struct cluster *cluster = addition->cluster;
    struct device *device = &addition->device;
    HELD_CATALOG catalog = cluster_catalog(cluster);

    LOCK_SCOPE(&cluster->devices_mutex);
    if (check_folder(addition, catalog, err) < 0)
        return err->code;
    if (find_awaited(cluster, device))
        return 0;
    if (device->is_store && !local_stores_have_room(cluster))
        return error_set(err, ERR_TOO_LARGE,
                         "a node may have %d stores, and those removed since its start count too",
                         NODE_STORES_MAX);
    struct device *added = devices_add(&cluster->devices, catalog, device->path, device->is_store, err);
    if (!added || upgrade_mark_device(&cluster->devices, added, err) < 0)
        return err->code;
    if (added->store && single_node_share_own_secret(cluster, added->store, err) < 0) {
        device_close(&cluster->devices, added, err->message);
        return err->code;
    }
    *device = *added;
    cluster_await_device(cluster, device);
    return 0;
}

static int add(struct addition *addition, struct error *err)
{
    struct cluster *cluster = addition->cluster;

    if (prepare_folder(addition, err) < 0 || change_unconfirmed(cluster, enter_device, addition, err) < 0)
        return error_wrap(err, "cannot add '%s'", addition->device.path);
    HELD_CATALOG catalog = cluster_offered(cluster);
    const struct device_entry *entry = device_find(&addition->device, catalog);
    if (!entry)
        return 0;
    addition->added = (struct device_added){entry->id, addition->replaces};
    log_info("%s '%s' is in service, with id %u", addition->device.is_store ? "store" : "drive",
             addition->device.path, entry->id);
    mutex_lock(&cluster->devices_mutex);
    devices_label(&cluster->devices, catalog, cluster->self);
    mutex_unlock(&cluster->devices_mutex);
    if (addition->device.is_store && addition->replaces != 0 &&
        change_unconfirmed(cluster, abandon_replaced, addition, err) < 0)
        return error_wrap(err, "store %u is added, but store %u stays", entry->id, addition->replaces);
    return 0;
}

/* ---- At the operator's word ---- */

static int add_here(struct cluster *cluster, const struct new_device *wanted, struct device_added *out,
                    struct error *err)
{
    SCOPED(arena) arena = {0};
    struct addition addition = {
        .cluster = cluster, .device.is_store = wanted->is_store, .replaces = wanted->replaces};

    if (!slice_starts_with(wanted->path, SLICE("/")) || wanted->path.size > PATH_BYTES_MAX ||
        memchr(wanted->path.data, 0, wanted->path.size))
        return error_set(err, ERR_INVALID, "give the folder's absolute path on its node");
    addition.device.path = folder_canonical(arena_string(&arena, wanted->path), &arena);
    if (add(&addition, err) < 0)
        return err->code;
    *out = addition.added;
    return 0;
}

static int serve_add(void *context, const struct peer_request *request, struct peer_reply *reply,
                     struct error *err)
{
    struct new_device wanted;
    struct device_added added = {0};

    if (schema_decode(&request_schema, request->head, NULL, &wanted, err) < 0 ||
        fetch_catch_up(context, request->from_node, request->revision, request->deadline_ms, err) < 0 ||
        add_here(context, &wanted, &added, err) < 0)
        return err->code;
    schema_encode(&reply_schema, &added, &reply->head);
    return 0;
}

static int add_there(struct cluster *cluster, const struct new_device *device, struct device_added *out,
                     struct error *err)
{
    SCOPED(buffer) request = {0};
    SCOPED(buffer) reply = {0};

    schema_encode(&request_schema, device, &request);
    struct peer_call call = {.node = device->node,
                             .method = CLUSTER_ADD_DEVICE,
                             .revision = cluster->revision,
                             .deadline_ms = clock_monotonic_ms() + ADD_TIMEOUT_MS,
                             .head = buffer_slice(&request)};
    if (peers_call(cluster->peers, &call, &reply, err) < 0)
        return err->code;
    return schema_decode(&reply_schema, buffer_slice(&reply), NULL, out, err);
}

int cluster_add_device(struct cluster *cluster, const struct new_device *device, struct device_added *out,
                       struct error *err)
{
    if ((device->node == cluster->self ? add_here : add_there)(cluster, device, out, err) < 0)
        return err->code;
    if (!cluster_await_online(cluster, out->id, clock_monotonic_ms() + ARRIVAL_WAIT_MS))
        return error_set(err, ERR_CONFLICT, "it is added, with id %u, but is offline: see its node's log",
                         out->id);
    return 0;
}

/* ---- By itself ---- */

bool add_store_on_spare_drive(struct cluster *cluster, const struct catalog *catalog)
{
    SCOPED(member_set) online = cluster_online_members(cluster);
    SCOPED(arena) arena = {0};
    struct error err = {0};

    /* One that counted as lost while the node was away is about to count again. */
    for (const struct device_entry *store = catalog->stores.items;
         store < catalog->stores.items + catalog->stores.count; store++)
        if (store->node == cluster->self && store->state == MEMBER_LOST && member_set_has(&online, store->id))
            return false;
    for (size_t i = 0; i < catalog->drives.count; i++) {
        const struct device_entry *drive = &catalog->drives.items[i];
        struct addition addition = {.cluster = cluster, .device.is_store = true, .automatic = true};

        if (drive->node != cluster->self || !plan_drive_is_spare(catalog, &online, drive))
            continue;
        addition.device.path = arena_printf(&arena, "%.*s/" DRIVE_STORE_FOLDER, SLICE_ARGS(drive->path));
        if (add(&addition, &err) == 0)
            return addition.added.id != 0;
        if (addition.device.store)
            break; /* the folder is fine, but the catalog cannot change now */
    }
    if (err.code < 0 && clock_monotonic_ms() >= cluster->store_complaint_ms) {
        log_warning("this node needs one more store: %s", err.message);
        cluster->store_complaint_ms = clock_monotonic_ms() + COMPLAINT_INTERVAL_MS;
    }
    return false;
}

void add_device_register(struct cluster *cluster)
{
    peers_handle(cluster->peers, CLUSTER_ADD_DEVICE, serve_add, cluster);
}
