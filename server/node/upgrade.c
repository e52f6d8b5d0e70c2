/* upgrade.c - a node that waits keeps a notice in etcd, under a short lease, which lists its open stores.
 * Whoever sees enough notices raises the level, in a swap that also checks that they are still there. */
#include "server/node/upgrade.h"

#include <inttypes.h>
#include <string.h>

#include "server/catalog/etcd_catalog.h"
#include "server/node/state.h"
#include "server/topology/member_set.h"
#include "tarn/base/log.h"
#include "tarn/base/schema.h"
#include "tarn/drive.h"

#define NOTICE_KEYS "upgrading/"
#define NOTICE_LIFETIME_S 6
#define NOTICE_RENEWAL_MS (2 * SECOND_MS)
#define POLL_INTERVAL_MS 200
#define REMINDER_INTERVAL_MS (30 * SECOND_MS)
/* So that a list of names leaves room for the rest of its message. */
#define NAMES_BYTES_MAX 100

struct notice {
    uint32_t level;
    uint8_t cluster_id[16];
    uint32_t node;
    VECTOR(uint32_t) stores;
};

static const struct field notice_fields[] = {
    FIELD(1, notice, level, .always = true),
    FIELD(2, notice, cluster_id),
    FIELD(3, notice, node, .always = true),
    REPEATED(4, notice, stores),
};
static SCHEMA(notice_schema, notice, notice_fields, "a notice of an upgrade", .format = "TUPG");

struct waiting {
    struct cluster *cluster;
    const struct catalog *own; /* what the node started with */
    int64_t renew_ms;          /* 0 until it has tried to post its notice */
    struct error last_reason;
    int64_t remind_ms;
};

/* ---- Notices ---- */

static void encode_notice(struct cluster *cluster, const struct catalog *catalog, struct buffer *out)
{
    struct devices *devices = &cluster->devices;
    SCOPED(arena) arena = {0};
    struct notice notice = {.level = FEATURE_LEVEL, .node = cluster->self};

    memcpy(notice.cluster_id, catalog->cluster_id, sizeof notice.cluster_id);
    for (size_t i = 0; i < devices->count; i++) {
        const struct device_entry *entry = device_find(&devices->all[i], catalog);

        if (entry && devices->all[i].is_store && entry->node == cluster->self)
            *ARENA_PUSH(&arena, &notice.stores) = entry->id;
    }
    schema_encode(&notice_schema, &notice, out);
}

/* Adds the node and its stores, if the notice is of this cluster and this level. */
static void count_notice(struct slice sealed, const struct catalog *catalog, struct member_set *ready)
{
    SCOPED(arena) arena = {0};
    struct notice notice;
    struct error ignored;

    if (schema_decode(&notice_schema, sealed, &arena, &notice, &ignored) < 0 ||
        notice.level != FEATURE_LEVEL ||
        memcmp(notice.cluster_id, catalog->cluster_id, sizeof notice.cluster_id) != 0)
        return;
    member_set_add(ready, notice.node);
    for (size_t i = 0; i < notice.stores.count; i++)
        member_set_add(ready, notice.stores.items[i]);
}

/* A store that was mounted late counts from here on. */
static int post_notice(struct waiting *waiting, const struct catalog *catalog, struct error *err)
{
    struct cluster *cluster = waiting->cluster;
    SCOPED(buffer) notice = {0};
    SCOPED(etcd_pairs) own = {0};

    if (clock_monotonic_ms() < waiting->renew_ms)
        return 0;
    waiting->renew_ms = clock_monotonic_ms() + NOTICE_RENEWAL_MS;
    devices_list_added(&cluster->devices, catalog, cluster->self);
    for (size_t i = 0; i < cluster->devices.count; i++)
        device_reopen(&cluster->devices, &cluster->devices.all[i], catalog, cluster->self);
    encode_notice(cluster, catalog, &notice);
    etcd_pairs_add(&own, NOTICE_KEYS, slice_from(cluster->options->node_name), buffer_slice(&notice));
    return etcd_put_briefly(cluster->etcd, own.list.items[0], NOTICE_LIFETIME_S, err);
}

/* The node may be about to go back to the earlier release, and must not be counted then. */
static void withdraw_notice(const struct waiting *waiting)
{
    SCOPED(etcd_pairs) removal = {0};
    struct error err;

    etcd_pairs_add(&removal, NOTICE_KEYS, slice_from(waiting->cluster->options->node_name), SLICE(""));
    if (waiting->renew_ms > 0 &&
        etcd_swap(waiting->cluster->etcd, &(struct etcd_pairs){0}, &removal, &err) < 0)
        log_warning("this node counts as upgraded for up to %d more seconds: %s", NOTICE_LIFETIME_S,
                    err.message);
}

/* ---- Raising the level ---- */

/* Empty if every node is ready. */
static void name_the_others(const struct catalog *catalog, const struct member_set *ready, struct buffer *out)
{
    size_t unnamed = 0;

    for (size_t i = 0; i < catalog->nodes.count; i++) {
        const struct node_entry *node = &catalog->nodes.items[i];

        if (member_set_has(ready, node->id))
            continue;
        if (out->size < NAMES_BYTES_MAX)
            buffer_printf(out, "%s'%.*s'", out->size > 0 ? ", " : "", SLICE_ARGS(node->name));
        else
            unnamed++;
    }
    if (unnamed > 0)
        buffer_printf(out, " and %zu more", unnamed);
}

/* The level lies in the head. 1 if this swap raised it, 0 if something had changed. */
static int swap_head(struct cluster *cluster, const struct catalog *base, const struct etcd_pairs *expected,
                     struct error *err)
{
    SCOPED(catalog) draft = {0};
    SCOPED(etcd_pairs) writes = {0};
    HELD_CATALOG raised = NULL;

    if (catalog_draft(base, cluster_secret(cluster), &draft, err) < 0)
        return err->code;
    catalog_stamp(&draft, base->revision + 1);
    if (catalog_from_draft(&draft, cluster_secret(cluster), &raised, err) < 0)
        return err->code;
    etcd_pairs_add(&writes, CATALOG_KEYS, SLICE(HEAD_ENTRY), catalog_head(raised));
    return etcd_swap(cluster->etcd, expected, &writes, err);
}

/* `expected` holds the head as it was no later than `base` was read. */
static int try_to_raise(struct cluster *cluster, const struct catalog *base, struct etcd_pairs *expected,
                        struct error *err)
{
    SCOPED(etcd_pairs) notices = {0};
    SCOPED(member_set) ready = {0};
    SCOPED(buffer) others = {0};

    if (etcd_get(cluster->etcd, NOTICE_KEYS, &notices, err) < 0)
        return err->code;
    for (size_t i = 0; i < notices.list.count; i++) {
        count_notice(notices.list.items[i].value, base, &ready);
        *ARENA_PUSH(&expected->arena, &expected->list) = notices.list.items[i];
    }
    name_the_others(base, &ready, &others);
    if (!member_set_has_every_quorum(&ready, &base->map))
        return others.size > 0
                   ? error_set(err, ERR_UNAVAILABLE, "restart the other nodes with this release too (%s)",
                               buffer_string(&others))
                   : error_set(err, ERR_UNAVAILABLE, "too many stores are offline, so bring them back");
    int code = swap_head(cluster, base, expected, err);
    if (code == 1)
        log_info("raised the cluster's feature level from %u to %d", base->feature_level, FEATURE_LEVEL);
    if (code == 1 && others.size > 0)
        log_warning("these nodes are refused until they run this release: %s", buffer_string(&others));
    return MIN(code, 0);
}

/* ---- Waiting ---- */

/* A level that was raised on an old copy of the catalog would bury the changes since. */
static int check_lineage(const struct waiting *waiting, const struct catalog *theirs, struct error *err)
{
    const struct cluster *cluster = waiting->cluster;

    if (theirs->revision < waiting->own->revision ||
        catalog_descends_from(theirs, waiting->own) == DESCENT_NO)
        return error_set(err, ERR_UNAVAILABLE,
                         "%s lacks this node's catalog revision %" PRIu64
                         ", so check --etcd, or run 'tarn catalog reseed' on a node that serves",
                         etcd_name(cluster->etcd), waiting->own->revision);
    if (!catalog_node(theirs, cluster->self))
        return refuse_removed_node(err);
    return 0;
}

/* Sets *out once the node may go on. ERR_UNAVAILABLE gives the reason to wait. */
static int look(struct waiting *waiting, const struct catalog **out, struct error *err)
{
    struct cluster *cluster = waiting->cluster;
    SCOPED(etcd_pairs) head = {0};
    HELD_CATALOG theirs = NULL;
    int code = etcd_get(cluster->etcd, CATALOG_KEYS HEAD_ENTRY, &head, err);

    if (code < 0)
        return code;
    if (head.list.count == 0 && cluster->options->restored_catalog.size > 0) {
        *out = catalog_hold(waiting->own); /* the stores and etcd are lost, so there is no way back to keep */
        return 0;
    }
    if (head.list.count == 0)
        return check_lineage(waiting, &(struct catalog){0}, err);
    if ((code = etcd_read_newest(cluster->etcd, waiting->own, cluster_secret(cluster), &theirs, err)) < 0 ||
        (code = check_lineage(waiting, theirs, err)) < 0)
        return code;
    if (theirs->feature_level == FEATURE_LEVEL) {
        *out = catalog_hold(theirs);
        return 0;
    }
    return post_notice(waiting, theirs, err) < 0 ? err->code : try_to_raise(cluster, theirs, &head, err);
}

static void wait_because(struct waiting *waiting, const struct error *reason)
{
    if (strcmp(reason->message, waiting->last_reason.message) != 0 ||
        clock_monotonic_ms() >= waiting->remind_ms) {
        log_warning("not ready, since the upgrade to feature level %d waits: %s; or go back to the earlier "
                    "release, as nothing has changed here",
                    FEATURE_LEVEL, reason->message);
        waiting->last_reason = *reason;
        waiting->remind_ms = clock_monotonic_ms() + REMINDER_INTERVAL_MS;
    }
    clock_sleep_us(POLL_INTERVAL_MS * 1000LL);
}

int upgrade_await_level(struct cluster *cluster, const struct catalog **catalog, struct error *err)
{
    struct waiting waiting = {.cluster = cluster, .own = *catalog};
    const atomic_bool *stopping = cluster->options->stopping;
    const struct catalog *raised = NULL;
    int code = 0;

    if (!cluster->etcd || waiting.own->feature_level == FEATURE_LEVEL)
        return 0;
    while (code == 0 && !raised) {
        code = stopping && *stopping ? error_set(err, ERR_CANCELLED, "stopped while waiting for the upgrade")
                                     : look(&waiting, &raised, err);
        if (code == ERR_UNAVAILABLE || code == ERR_UNKNOWN_OUTCOME || code == ERR_BUSY) {
            wait_because(&waiting, err);
            code = 0;
        }
    }
    if (code < 0) {
        withdraw_notice(&waiting);
        return code;
    }
    catalog_drop(*catalog);
    *catalog = raised;
    return 0;
}

/* ---- Marking folders ---- */

int upgrade_mark_device(struct devices *devices, struct device *device, struct error *err)
{
    int code = device->store ? store_raise_level(device->store, err) : drive_raise_level(device->drive, err);

    if (code < 0) {
        log_warning("'%s' is offline: %s", device->path, err->message);
        device_close(devices, device, err->message);
    }
    return code;
}

void upgrade_mark_devices(struct devices *devices)
{
    for (struct device *device = devices->all; device < devices->all + devices->count; device++) {
        struct error err;

        if ((device->store || device->drive) && upgrade_mark_device(devices, device, &err) < 0)
            device->id = 0;
    }
}
