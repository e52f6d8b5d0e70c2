/* placement.c - chooses the drives of a blob.
 *
 * Each shard goes to one of the nodes that hold the fewest so far, in a rack that is below its limit, and
 * there to a drive; both draws are weighted by free space. Slow drives and unresponsive nodes are used only
 * where the write would fail without them. So is a rack beyond its limit: k narrows first. */
#include <string.h>

#include "server/topology/placement.h"
#include "server/topology/topology.h"
#include "tarn/base/hash.h"
#include "tarn/base/text.h"

/* Covers a shard's header block, alignment and checksums. */
#define SHARD_OVERHEAD_BYTES(size) (8 * KIB + (size) / 4096)

struct candidate_node {
    uint32_t shards;
    uint32_t drives_left;
    uint64_t weight; /* of the drives left */
};

struct candidate_rack {
    uint32_t shards;
    uint64_t weight; /* of its drives, before any is drawn */
};

struct chooser {
    const struct health *health;
    const struct placement_request *request;
    struct shard_limits limits; /* the one for nodes holds only while three are up */
    bool desperate;
    uint64_t shard_bytes;
    uint32_t nodes_up;
    bool lacked_space;
    struct candidate_node nodes[NODES_MAX];
    struct candidate_rack racks[NODES_MAX];
    uint64_t weight; /* of all racks */
    const uint32_t *taken;
    size_t taken_count;
    uint64_t draws;
};

static bool contains(const uint32_t *ids, size_t count, uint32_t id)
{
    for (size_t i = 0; i < count; i++)
        if (ids[i] == id)
            return true;
    return false;
}

static bool has_room(const struct chooser *chooser, const struct device_health *drive)
{
    return chooser->request->bytes == 0 || (!drive->full && drive->free_bytes >= chooser->shard_bytes);
}

static bool is_usable(const struct chooser *chooser, const struct device_health *drive)
{
    return drive->online && !drive->draining && (!drive->slow || chooser->desperate) &&
           drive->id < chooser->request->id_limit &&
           !contains(chooser->request->avoid, chooser->request->avoid_count, drive->id) &&
           !contains(chooser->taken, chooser->taken_count, drive->id);
}

/* In MiB, so that no sum overflows. */
static uint64_t weight_of(const struct device_health *drive)
{
    return drive->free_bytes / MIB + 1;
}

static void weigh_nodes(struct chooser *chooser, uint64_t shard_bytes)
{
    chooser->shard_bytes = shard_bytes + SHARD_OVERHEAD_BYTES(shard_bytes);
    chooser->nodes_up = 0;
    chooser->weight = 0;
    memset(chooser->racks, 0, sizeof chooser->racks);
    for (size_t i = 0; i < chooser->health->node_count; i++) {
        const struct node_health *node = &chooser->health->nodes[i];
        struct candidate_node candidate = {0};
        bool up = node->online && (node->responsive || chooser->desperate);

        chooser->nodes_up += up;
        for (size_t j = 0; up && j < node->drives.count; j++) {
            const struct device_health *drive = node->drives.items[j];

            if (!is_usable(chooser, drive))
                continue;
            if (has_room(chooser, drive)) {
                candidate.drives_left++;
                candidate.weight += weight_of(drive);
            } else {
                chooser->lacked_space = true;
            }
        }
        chooser->nodes[i] = candidate;
        chooser->racks[node->rack].weight += candidate.weight;
        chooser->weight += candidate.weight;
    }
}

static uint32_t node_limit(const struct chooser *chooser)
{
    return topology_node_limit(chooser->nodes_up, chooser->limits.node);
}

static uint32_t possible_width(const struct chooser *chooser)
{
    struct topology left = {.node_count = (uint32_t)chooser->health->node_count};

    for (uint32_t i = 0; i < left.node_count; i++) {
        left.drives[i] = chooser->nodes[i].drives_left;
        left.racks[i] = (uint8_t)chooser->health->nodes[i].rack;
    }
    return topology_fit(&left, (struct shard_limits){node_limit(chooser), chooser->limits.rack});
}

static void count_shard(struct chooser *chooser, size_t node)
{
    chooser->nodes[node].shards++;
    chooser->racks[chooser->health->nodes[node].rack].shards++;
}

static uint64_t draw_below(struct chooser *chooser, uint64_t bound)
{
    chooser->draws++;
    return hash_bytes(chooser->request->seed, slice_of(&chooser->draws, sizeof chooser->draws)) % bound;
}

#define RANK_NEVER UINT32_MAX

/* The lowest takes the next shard. Of nodes that hold equally many, those come first whose rack has less than
 * its share by free space: with four racks, the loss of one then leaves a shard to spare. */
static uint32_t rank_of(const struct chooser *chooser, size_t index)
{
    const struct candidate_node *node = &chooser->nodes[index];
    const struct candidate_rack *rack = &chooser->racks[chooser->health->nodes[index].rack];
    uint32_t width = chooser->request->profile.k + chooser->request->profile.m;

    if (node->drives_left == 0 || node->shards >= node_limit(chooser) || rack->shards >= chooser->limits.rack)
        return RANK_NEVER;
    /* Half a shard of slack, so that a rack with a little more room than the others is not preferred. */
    bool has_share = chooser->health->nodes[index].has_label && rack->shards > 0 &&
                     (2 * rack->shards + 1) * chooser->weight > 2 * width * rack->weight;
    return 2 * node->shards + has_share;
}

/* NODES_MAX if every node is at a limit or out of drives. */
static size_t draw_node(struct chooser *chooser)
{
    uint32_t lowest = RANK_NEVER;
    uint64_t total = 0;

    for (size_t i = 0; i < chooser->health->node_count; i++) {
        uint32_t rank = rank_of(chooser, i);

        if (rank > lowest)
            continue;
        total = (rank < lowest ? 0 : total) + chooser->nodes[i].weight;
        lowest = rank;
    }
    if (lowest == RANK_NEVER)
        return NODES_MAX;
    uint64_t ticket = draw_below(chooser, total);
    for (size_t i = 0;; i++) {
        if (rank_of(chooser, i) != lowest)
            continue;
        if (ticket < chooser->nodes[i].weight)
            return i;
        ticket -= chooser->nodes[i].weight;
    }
}

/* 0 if there is none. */
static uint32_t draw_drive(struct chooser *chooser)
{
    size_t index = draw_node(chooser);

    if (index == NODES_MAX)
        return 0;
    struct candidate_node *node = &chooser->nodes[index];
    uint64_t ticket = draw_below(chooser, node->weight);
    for (struct device_health *const *drive = chooser->health->nodes[index].drives.items;; drive++) {
        if (!is_usable(chooser, *drive) || !has_room(chooser, *drive))
            continue;
        if (ticket < weight_of(*drive)) {
            count_shard(chooser, index);
            node->drives_left--;
            node->weight -= weight_of(*drive);
            return (*drive)->id;
        }
        ticket -= weight_of(*drive);
    }
}

/* Leaves the nodes weighed for the result. A narrower k makes larger shards, which fewer drives may fit.
 */
static bool fit_profile(struct chooser *chooser, bool by_rack, struct profile *profile)
{
    bool copies = profile->k == 1;

    for (;;) {
        weigh_nodes(chooser, (chooser->request->bytes + profile->k - 1) / profile->k);
        chooser->limits = (struct shard_limits){profile->m, by_rack ? profile->m : PROFILE_SHARDS_MAX};
        uint32_t width = possible_width(chooser);

        if (width >= profile->k + profile->m)
            return true;
        if (copies && profile->m > 1)
            profile->m--;
        else if (width > profile->m)
            profile->k = width - profile->m;
        else
            return false;
    }
}

/* Reads favour the first k shards, and the draws favour roomy nodes first: this evens the reads out. */
static void shuffle(struct chooser *chooser, uint32_t *drives, size_t count)
{
    for (size_t left = count; left > 1; left--) {
        size_t other = draw_below(chooser, left);
        uint32_t drive = drives[other];

        drives[other] = drives[left - 1];
        drives[left - 1] = drive;
    }
}

static bool try_placement(struct chooser *chooser, bool by_rack, struct placement *out)
{
    struct placement placement = {.profile = chooser->request->profile};
    uint32_t drives[PROFILE_SHARDS_MAX] = {0};

    if (!fit_profile(chooser, by_rack, &placement.profile))
        return false;
    uint32_t width = placement.profile.k + placement.profile.m;
    for (uint32_t i = 0; i < width; i++) {
        chooser->taken = drives;
        chooser->taken_count = i;
        drives[i] = draw_drive(chooser);
    }
    chooser->taken = NULL;
    shuffle(chooser, drives, width);
    memcpy(placement.drives, drives, sizeof drives);
    *out = placement;
    return true;
}

static int refuse(const struct chooser *chooser, struct error *err)
{
    const struct placement_request *request = chooser->request;

    if (chooser->lacked_space)
        return error_set(err, ERR_NO_SPACE, "too few drives have room for %s at %u+%u",
                         text_size(request->bytes).text, request->profile.k, request->profile.m);
    return error_set(err, ERR_UNAVAILABLE, "too few drives are online to write at %u+%u", request->profile.k,
                     request->profile.m);
}

int placement_choose(const struct health *health, const struct placement_request *request,
                     struct placement *out, struct error *err)
{
    struct chooser chooser = {.health = health, .request = request};
    struct profile profile = request->profile;

    if (profile.k == 0 || profile.k > PROFILE_SHARDS_MAX || profile.m > PROFILE_SHARDS_MAX - profile.k)
        return error_set(err, ERR_INVALID, "profile %u+%u is out of range", profile.k, profile.m);
    for (bool by_rack = topology_rack_limit(&health->layout, profile) < PROFILE_SHARDS_MAX;;
         by_rack = false) {
        chooser.desperate = false;
        if (try_placement(&chooser, by_rack, out))
            return 0;
        chooser.desperate = true;
        if (try_placement(&chooser, by_rack, out))
            return 0;
        if (!by_rack)
            return refuse(&chooser, err);
    }
}

static uint32_t try_one(struct chooser *chooser)
{
    weigh_nodes(chooser, chooser->request->bytes);
    for (size_t i = 0; i < chooser->taken_count; i++) {
        const struct device_health *drive = health_drive(chooser->health, chooser->taken[i]);

        if (drive)
            count_shard(chooser, drive->node_index);
    }
    return draw_drive(chooser);
}

int placement_choose_one(const struct health *health, const struct placement_request *request,
                         struct shard_limits limits, const uint32_t *others, size_t other_count,
                         uint32_t *drive, struct error *err)
{
    struct chooser chooser = {
        .health = health, .request = request, .limits = limits, .taken = others, .taken_count = other_count};
    uint32_t chosen = try_one(&chooser);

    if (chosen == 0) {
        chooser.desperate = true;
        chosen = try_one(&chooser);
    }
    if (chosen == 0)
        return refuse(&chooser, err);
    *drive = chosen;
    return 0;
}
