/* snapshot.h - the members as they are at one moment, and what that means for a blob. */
#ifndef SERVER_REPAIR_SNAPSHOT_H
#define SERVER_REPAIR_SNAPSHOT_H

#include "server/topology/topology.h"
#include "tarn/blob.h"

struct repair_state;

struct snapshot_drive {
    uint32_t id;
    uint32_t node; /* its index in the catalog */
    bool online;
    bool lost;       /* offline, and not waited for */
    bool may_return; /* lost only since a repair was asked for, while its node may merely restart */
    bool draining;   /* itself, or with its node */
    bool eligible;   /* online, staying, and neither slow nor full */
    uint64_t total_bytes;
};

static inline bool snapshot_drive_is_open(const struct snapshot_drive *drive)
{
    return drive->online && !drive->draining;
}

struct topology_snapshot {
    struct arena arena;
    const struct catalog *catalog;
    struct cluster_status status;
    struct snapshot_drive *drives; /* index for index with the catalog's */
    /* Index for index with the catalog's nodes: their drives that are eligible, and that do not drain. */
    struct topology eligible, layout;
    uint32_t open_drives;       /* online and staying */
    uint32_t staying_drives;    /* neither lost nor draining */
    uint32_t staying_nodes;     /* that have such a drive */
    bool has_leaving;           /* some drive is lost or draining */
    bool relabelled;            /* set by a pass: writes may be under way that go by other racks */
    struct partition_set share; /* this node's: where its store is the first online one, in turn */
    uint32_t absent_store;      /* one that is in the partition map and offline, or 0 */
    bool partitions_move;
    uint64_t fingerprint; /* changes when a survey might find something else */
};

void topology_snapshot_init(struct topology_snapshot *snapshot, struct repair_state *repair);
void topology_snapshot_release(struct topology_snapshot *snapshot);
/* NULL if the catalog has no such drive. */
const struct snapshot_drive *snapshot_drive(const struct topology_snapshot *snapshot, uint32_t id);

/* Makes the call to every node that is online, and hands `take` each reply. Returns how many nodes gave none
 * by the call's deadline, or one that `take` refused. */
size_t snapshot_ask_nodes(const struct topology_snapshot *snapshot, struct peers *peers,
                          struct peer_call call, bool (*take)(void *context, struct slice reply),
                          void *context);

static inline uint32_t snapshot_rack(const struct topology_snapshot *snapshot, uint32_t node)
{
    return snapshot->layout.racks[node];
}

/* What is repaired first. */
enum urgency {
    URGENCY_LAST_COPY, /* the next failure loses the blob */
    URGENCY_ONE_SPARE,
    URGENCY_DEGRADED,
    URGENCY_EXPOSED, /* whole, but on a draining drive, or too much on one node or rack */
    URGENCY_TIDY,
    URGENCY_NONE,
};

/* Sets of shards are masks: bit i is shard i. */
struct diagnosis {
    uint32_t online;
    uint32_t gone;    /* to be rebuilt */
    uint32_t away;    /* offline, and still waited for */
    uint32_t leaving; /* to be copied off a draining drive */
    uint32_t surplus; /* to be moved to a node or rack that holds fewer */
    int spare;        /* online shards beyond k */
    bool degraded, unrecoverable;
    bool crowded, crowds_rack; /* too much lies on one node or in one rack; the latter */
    bool lacks_room;           /* every drive that could take a shard has one */
    /* Unless 0: some shards may return with their node, and no other node may come to hold more than this. */
    uint32_t node_limit;
    uint32_t rack_limit;
    bool keeps_racks; /* with those back the blob is within the rack limit, so it must stay so */
    bool awaits_node; /* they do not fit under those limits, so they count as away */
    bool widens;      /* it is to be written anew at the profile that it wanted */
    uint8_t on_node[NODES_MAX], in_rack[NODES_MAX]; /* online shards */
    uint32_t level;                                 /* the most that a node holds in an even spread */
    uint64_t shard_bytes;
    uint64_t work_bytes;  /* to be written */
    enum urgency urgency; /* of what can be done now */
};

/* `bad` are shards that were found to be rotten or missing. */
struct diagnosis diagnose(const struct topology_snapshot *snapshot, const struct blob *blob, uint32_t bad);
/* How many whole nodes or racks the blob can lose, given its `on_node` or `in_rack`; -1 if it is unreadable
 * already. */
int diagnosis_domains_spare(const struct topology_snapshot *snapshot, const struct diagnosis *diagnosis,
                            const uint8_t held[NODES_MAX]);
/* ERR_NO_SPACE, with what to add, for a blob that lacks room. */
int diagnosis_explain_room(const struct topology_snapshot *snapshot, const struct blob *blob,
                           struct error *err);
/* ERR_NO_SPACE, for what is left alone since its node may return. */
int diagnosis_explain_restart(struct error *err);

#endif
