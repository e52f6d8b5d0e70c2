/* state.h - the state behind cluster.h, and what the files of this folder offer each other.
 *
 * A new catalog is first `offered`: each local store's local installs it. Then it becomes `current`, which
 * requests use and peers are told of.
 * Locks, in order: `devices_mutex`, `mutex`, `health_mutex`. Only the first is held across I/O. */
#ifndef SERVER_NODE_STATE_H
#define SERVER_NODE_STATE_H

#include "server/catalog/published.h"
#include "server/node/devices.h"
#include "server/topology/health.h"
#include "server/topology/plan.h"
#include "server/topology/topology.h"
#include "tarn/base/clock.h"
#include "tarn/base/thread.h"
#include "tarn/base/worker.h"
#include "tarn/store.h"

enum {
    CLUSTER_HEARTBEAT = PEER_METHODS_CLUSTER + 1,
    CLUSTER_FETCH = PEER_METHODS_CLUSTER + 2,
    CLUSTER_ANNOUNCE = PEER_METHODS_CLUSTER + 3,
    CLUSTER_ADD_DEVICE = PEER_METHODS_CLUSTER + 4,
};

/* One local store, and the thread that makes the calls which may hang on it. */
struct local_store {
    struct cluster *cluster;
    struct store *store;
    struct ticker *ticker;
    /* Under the cluster's mutex. */
    uint32_t id;
    uint64_t tried, installed; /* revisions */
    struct store_health health;
    int64_t checked_ms;
    int64_t remembered_ms; /* the last check that did not find it forgotten */

    uint64_t marks_generation;
};

struct local_drive {
    uint32_t id;
    struct drive *drive;
    bool retired;
};

/* The thread that fetches catalogs from other nodes. */
struct fetcher {
    struct ticker *ticker;
    uint32_t source;      /* the node that it is asking; 0: none */
    struct error outcome; /* of the last fetch */
};

struct cluster {
    /* Fixed by cluster_open. */
    const struct cluster_options *options;
    struct buffer secret;
    uint32_t self;
    struct etcd *etcd;             /* NULL: the catalog is embedded */
    atomic_bool revision_reserved; /* an embedded catalog may change */
    struct pool *pool;
    struct peers *peers;
    struct registers *registers;
    struct drives *drives;

    struct mutex devices_mutex;
    struct devices devices;
    int64_t store_complaint_ms, renewal_complaint_ms; /* the device_ticker's */

    struct mutex mutex;
    struct condition moved; /* any of these changed */
    const struct catalog *current, *offered;
    int64_t offered_ms;        /* since when they have differed */
    _Atomic uint64_t revision; /* current's */
    uint64_t spread_revision;  /* known to hold on every node */
    bool changing, stopping;
    struct fetcher fetcher;
    struct local_store local_stores[NODE_STORES_MAX];
    size_t local_store_count;
    VECTOR(struct local_drive) local_drives;
    VECTOR(struct device) awaited; /* open, and attached as soon as a catalog lists them */
    struct mover *mover;
    struct ticker *device_ticker; /* of the devices */
    struct ticker *etcd_ticker;   /* of etcd */
    bool etcd_online;
    int etcd_trouble; /* the code that was last logged */

    struct mutex health_mutex;
    struct health health;
    struct heartbeats *heartbeats;

    struct mark_saver *mark_saver;

    bool settings_published; /* the etcd_ticker's, once it runs */
};

static inline struct slice cluster_secret(const struct cluster *cluster)
{
    return buffer_slice(&cluster->secret);
}

/* ---- local.c ---- */

/* The device must stay open until the cluster is freed. */
int cluster_attach(struct cluster *cluster, uint32_t id, const struct device *device,
                   struct error *err) MUST_CHECK;
/* Attaches it once the offered catalog lists it, which may be now. */
void cluster_await_device(struct cluster *cluster, const struct device *device);
/* False past the last. */
bool cluster_local_drive(struct cluster *cluster, size_t index, struct local_drive *out);
bool local_stores_have_room(struct cluster *cluster);
/* Lets go of the drives that the catalog no longer has. Each local does so for its store. */
void local_drives_retire(struct cluster *cluster);
bool cluster_is_stopping(struct cluster *cluster);
void local_stores_stop(struct cluster *cluster);
/* With the mutex held. */
bool local_store_is_online(const struct local_store *local);
/* Whether a majority of the catalog's voters are here, online, and at this revision. With the mutex held. */
bool local_stores_have_majority(const struct cluster *cluster, uint64_t revision);
/* Waits until every online store has tried the offered catalog. */
void local_stores_settle(struct cluster *cluster, int64_t deadline_ms);

/* The catalog that the node starts with. */
void cluster_begin_with(struct cluster *cluster, const struct catalog *catalog);
/* Takes its own reference, and ignores an old catalog. ERR_CONFLICT for one from another history. */
int cluster_offer(struct cluster *cluster, const struct catalog *catalog, struct error *err) MUST_CHECK;
/* The same from any history: a single node may have started on a change that a later start buried. */
void cluster_offer_any(struct cluster *cluster, const struct catalog *catalog);
/* The offered catalog, held. */
const struct catalog *cluster_offered(struct cluster *cluster);
/* Until the current catalog has at least this revision. */
int cluster_await(struct cluster *cluster, uint64_t revision, int64_t deadline_ms,
                  struct error *err) MUST_CHECK;

/* ---- copy.c ---- */

/* `installed` is the revision that this process last gave the store, or 0. */
int store_copy_install(struct store *store, uint32_t id, const struct catalog *catalog, uint64_t installed,
                       struct error *err) MUST_CHECK;
/* Replaces `bundle` by the store's whole catalog. */
int store_copy_read(struct store *store, struct buffer *bundle, struct error *err) MUST_CHECK;

/* ---- fetch.c ---- */

/* CLUSTER_FETCH. An empty request asks only for the revision. */
peer_handler fetch_serve;
uint64_t fetch_revision_of(struct slice reply);
/* Offers that node's catalog. */
int fetch_from(struct cluster *cluster, uint32_t node, struct error *err) MUST_CHECK;
/* The same in the background, unless `revision` is offered already, or a fetch is under way. */
void fetch_soon(struct cluster *cluster, uint32_t node, uint64_t revision);
/* Waits for `revision` to be offered, until the deadline at most. Fails only if the node failed to give it.
 */
int fetch_await(struct cluster *cluster, uint32_t node, uint64_t revision, int64_t deadline_ms,
                struct error *err) MUST_CHECK;
void fetch_stop(struct cluster *cluster);

/* ---- exchange.c ---- */

void announce_register(struct cluster *cluster);
/* For peer_options. */
uint64_t peer_own_revision(void *context);
int fetch_catch_up(void *context, uint32_t node, uint64_t revision, int64_t deadline_ms, struct error *err);
/* Returns once every quorum holds a store that has the catalog, which must be current or older. */
int announce_change(struct cluster *cluster, const struct catalog *catalog, int64_t deadline_ms,
                    struct error *err) MUST_CHECK;

/* ---- change.c ---- */

/* cluster_change that needs no quorum of stores: it spreads the change as far as a short wait allows. */
int change_unconfirmed(struct cluster *cluster, catalog_edit *edit, void *argument,
                       struct error *err) MUST_CHECK;

/* The same, and a single node does without a majority of the stores that it had. */
int change_overruling(struct cluster *cluster, catalog_edit *edit, void *argument,
                      struct error *err) MUST_CHECK;

/* ---- partitions.c, mover.c, carry.c, reform.c ---- */

/* Release it. */
struct member_set cluster_online_members(struct cluster *cluster);
/* False if the member is still offline at the deadline. */
#define ARRIVAL_WAIT_MS (30 * SECOND_MS)
bool cluster_await_online(struct cluster *cluster, uint32_t id, int64_t deadline_ms);
/* Whether this is the first node that is online. Nodes that disagree only do some work twice. */
bool cluster_leads(const struct cluster *cluster, const struct catalog *catalog,
                   const struct member_set *online);
int mover_start(struct cluster *cluster, struct error *err) MUST_CHECK;
/* With the mutex held. */
void mover_wake(struct cluster *cluster);
/* After `stopping` is set. */
void mover_stop(struct cluster *cluster);
int carry_keys(struct cluster *cluster, const struct record_key *keys, size_t count,
               struct error *err) MUST_CHECK;
/* The edit of cluster_reform. */
int catalog_reform(struct catalog *draft, const uint32_t *abandoned, size_t count,
                   const struct member_set *online, struct error *err) MUST_CHECK;

/* ---- membership.c, addition.c ---- */

/* What the members allowed before an edit. */
struct redundancy {
    struct topology topology;
    uint32_t replicas, domains;
};

struct redundancy redundancy_of(const struct catalog *catalog);
/* Ends an edit of the members: refuses it, or returns 1. */
int redundancy_check(const struct catalog *draft, const struct redundancy *before, bool shrinks,
                     struct error *err) MUST_CHECK;
void add_device_register(struct cluster *cluster);
int device_checks_start(struct cluster *cluster, struct error *err) MUST_CHECK;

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
/* Gives a node of the draft the devices of `member`, under new ids. */
void catalog_add_devices(struct catalog *draft, uint32_t node, const struct catalog *member);
/* A catalog_edit for a cluster: enters the defaults, the peer address and the paths that it was started with.
 */
int settings_apply(struct catalog *draft, void *argument, struct error *err);
const char *settings_peer_address(const struct cluster_options *options);

/* ---- embedded.c, formation.c, seeding.c ---- */

/* Each finds or founds the catalog, and sets `secret` and `self`. `copy` is the stores' newest bundle, if
 * any. */
int single_node_open(struct cluster *cluster, struct slice copy, const struct catalog **out,
                     struct error *err) MUST_CHECK;
int formation_open(struct cluster *cluster, struct slice copy, const struct catalog **out,
                   struct error *err) MUST_CHECK;
/* Likewise, for a single node's copy. */
int grow_from_single_node(struct cluster *cluster, struct slice copy, const struct catalog **out,
                          struct error *err) MUST_CHECK;
/* Likewise, from the options' restored catalog, with new and empty stores. */
int single_node_restore(struct cluster *cluster, const struct catalog **out, struct error *err) MUST_CHECK;
/* The node of that name that waits to be admitted, as a catalog of one. Release it also after a failure. */
int formation_read_applicant(struct cluster *cluster, const char *name, struct catalog *out,
                             struct error *err) MUST_CHECK;
/* The stores whose majority decides an embedded catalog: all but the abandoned. */
size_t embedded_voters(const struct catalog *catalog);
bool embedded_is_voter(const struct device_entry *store);
/* For a node that started without a majority of its stores. The first is for each store that arrives, before
 * it is attached, and offers its catalog if that is newer. The second goes on once there is a majority. */
int single_node_take_copy(struct cluster *cluster, struct store *store, struct error *err) MUST_CHECK;
int single_node_resume(struct cluster *cluster, struct error *err) MUST_CHECK;
/* Gives a new store the secret, if the node keeps its own. */
int single_node_share_own_secret(struct cluster *cluster, struct store *store, struct error *err) MUST_CHECK;
/* Once the first catalog is installed. */
void single_node_forget_own_secret(struct cluster *cluster);
int single_node_commit(struct cluster *cluster, const struct catalog *next, bool overruling,
                       int64_t deadline_ms, struct error *err) MUST_CHECK;

/* ---- authority.c: polling etcd ---- */

/* Looks at etcd once, then keeps polling. */
int etcd_poll_start(struct cluster *cluster, struct error *err) MUST_CHECK;
void etcd_poll_wake(struct cluster *cluster);
void etcd_poll_stop(struct cluster *cluster);

#endif
