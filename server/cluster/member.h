/* member.h - the state behind cluster.h, and what the files of this folder offer each other.
 *
 * A new catalog is first `offered`: each local store's keeper installs it. Then it becomes `current`, which
 * requests use and peers are told of.
 * Locks: `mutex` before `health_mutex`; neither is held across I/O. */
#ifndef TARN_CLUSTER_MEMBER_H
#define TARN_CLUSTER_MEMBER_H

#include "server/cluster/devices.h"
#include "server/cluster/edition.h"
#include "server/cluster/health.h"
#include "tarn/base/clock.h"
#include "tarn/base/thread.h"
#include "tarn/base/worker.h"
#include "tarn/store.h"

enum {
    CLUSTER_HEARTBEAT = PEER_METHODS_CLUSTER + 1,
    CLUSTER_FETCH = PEER_METHODS_CLUSTER + 2,
    CLUSTER_ANNOUNCE = PEER_METHODS_CLUSTER + 3,
};

/* One local store, and the thread that makes the calls which may hang on it. */
struct keeper {
    struct cluster *cluster;
    uint32_t id;
    struct store *store;
    struct ticker *ticker;
    /* Under the cluster's mutex. */
    uint64_t tried, installed; /* revisions */
    struct store_health health;
    int64_t checked_ms;
};

struct local_drive {
    uint32_t id;
    struct drive *drive;
};

struct cluster {
    /* Fixed by cluster_open. */
    const struct cluster_options *options;
    struct buffer secret;
    uint32_t self;
    struct devices devices;
    struct etcd *etcd;      /* NULL: the catalog is embedded */
    bool revision_reserved; /* an embedded catalog may change */
    struct pool *pool;
    struct peers *peers;
    struct registers *registers;
    struct drives *drives;

    struct mutex mutex;
    struct condition moved; /* any of these changed */
    const struct catalog *current, *offered;
    int64_t offered_ms;        /* since when they have differed */
    _Atomic uint64_t revision; /* current's */
    uint64_t spread_revision;  /* known to hold on every node */
    bool fetching, changing, stopping;
    struct keeper keepers[NODE_STORES_MAX];
    size_t keeper_count;
    VECTOR(struct local_drive) local_drives;
    struct ticker *watcher; /* of etcd */
    bool etcd_online;
    int etcd_trouble; /* the code that was last logged */

    struct mutex health_mutex;
    struct health health;
    struct heartbeats *heartbeats;

    bool settings_published; /* the watcher's, once it runs */
};

static inline struct slice cluster_secret(const struct cluster *cluster)
{
    return buffer_slice(&cluster->secret);
}

/* ---- keeper.c ---- */

/* Both also work while the node serves. The store or drive must outlive the cluster. */
int cluster_attach_store(struct cluster *cluster, uint32_t id, struct store *store,
                         struct error *err) MUST_CHECK;
void cluster_attach_drive(struct cluster *cluster, uint32_t id, struct drive *drive);
void keepers_stop(struct cluster *cluster);
/* With the mutex held. */
bool keeper_is_online(const struct keeper *keeper);
/* Whether a majority of the catalog's stores are here, online, and at this revision. With the mutex held. */
bool keepers_have_majority(const struct cluster *cluster, uint64_t revision);
/* Waits until every online store has tried the offered catalog. */
void keepers_settle(struct cluster *cluster, int64_t deadline_ms);

/* The catalog that the node starts with. */
void cluster_begin_with(struct cluster *cluster, const struct catalog *edition);
/* Takes its own reference, and ignores an old edition. ERR_CONFLICT for one from another history. */
int cluster_offer(struct cluster *cluster, const struct catalog *edition, struct error *err) MUST_CHECK;
/* Decodes it, if it is new. */
int cluster_offer_bundle(struct cluster *cluster, struct slice bundle, struct error *err) MUST_CHECK;
/* The offered catalog, held. */
const struct catalog *cluster_offered(struct cluster *cluster);
/* Until the current catalog has at least this revision. */
int cluster_await(struct cluster *cluster, uint64_t revision, int64_t deadline_ms,
                  struct error *err) MUST_CHECK;

/* ---- exchange.c ---- */

void exchange_register(struct cluster *cluster);
/* For peer_options. */
uint64_t exchange_revision(void *context);
int exchange_catch_up(void *context, uint32_t node, uint64_t revision, int64_t deadline_ms,
                      struct error *err);
/* Returns once every quorum holds a store that has the edition, which must be current or older. */
int exchange_spread(struct cluster *cluster, const struct catalog *edition, int64_t deadline_ms,
                    struct error *err) MUST_CHECK;

/* ---- change.c ---- */

/* cluster_change that needs no quorum of stores: it spreads the change as far as a short wait allows. */
int change_unconfirmed(struct cluster *cluster, catalog_edit *edit, void *argument,
                       struct error *err) MUST_CHECK;

/* ---- heartbeat.c ---- */

/* Registers the peer method, and takes this node's own first report. */
void heartbeats_prepare(struct cluster *cluster);
/* Waits briefly for the other nodes. */
int heartbeats_start(struct cluster *cluster, struct error *err) MUST_CHECK;
void heartbeats_stop(struct cluster *cluster);
void heartbeats_free(struct cluster *cluster);

/* ---- founding.c ---- */

/* The first catalog, from nodes as devices_describe gives them. */
int catalog_found(const struct cluster *cluster, const struct catalog *members, size_t count,
                  const struct catalog **out, struct error *err) MUST_CHECK;
/* A catalog_edit for a cluster: enters the defaults, the peer address and the paths that it was started with.
 */
int settings_apply(struct catalog *draft, void *argument, struct error *err);
const char *settings_peer_address(const struct cluster_options *options);

/* ---- embedded.c, formation.c ---- */

/* Each finds or founds the catalog, and sets `secret` and `self`. `copy` is the stores' newest bundle, if
 * any. */
int embedded_open(struct cluster *cluster, struct slice copy, const struct catalog **out,
                  struct error *err) MUST_CHECK;
int formation_open(struct cluster *cluster, struct slice copy, const struct catalog **out,
                   struct error *err) MUST_CHECK;
/* Once the first catalog is installed. */
void embedded_forget_own_secret(struct cluster *cluster);
int embedded_commit(struct cluster *cluster, const struct catalog *next, int64_t deadline_ms,
                    struct error *err) MUST_CHECK;

/* ---- authority.c: the catalog in etcd ---- */

/* ERR_NOT_FOUND if etcd holds none. */
int authority_read(struct cluster *cluster, const struct catalog **out, struct error *err) MUST_CHECK;
/* Offers etcd's catalog if it is newer, and refuses an older or foreign one. Gives the base for a change,
 * held, and its head as etcd has it. */
int authority_sync(struct cluster *cluster, const struct catalog **base, struct buffer *head,
                   struct error *err) MUST_CHECK;
/* 1 if `next` is committed, 0 if another change came first. */
int authority_commit(struct cluster *cluster, struct slice base_head, const struct pieces *changes,
                     const struct catalog *next, int64_t deadline_ms, struct error *err) MUST_CHECK;
/* Looks at etcd once, then keeps polling. */
int authority_start(struct cluster *cluster, struct error *err) MUST_CHECK;
void authority_wake(struct cluster *cluster);
void authority_stop(struct cluster *cluster);

#endif
