/* placement.c - chooses the drives of a blob.
 *
 * Each shard goes to one of the nodes that hold the fewest so far, and there to a drive; both draws are
 * weighted by free space. Slow drives and unresponsive nodes are used only where the write would fail without
 * them. */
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

struct chooser {
    const struct health *health;
    const struct placement_request *request;
    bool desperate;
    uint64_t shard_bytes;
    uint32_t nodes_up;
    bool lacked_space;
    struct candidate_node nodes[NODES_MAX];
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
    }
}

static uint32_t possible_width(const struct chooser *chooser, uint32_t m)
{
    uint32_t limit = topology_node_limit(chooser->nodes_up, m), width = 0;

    for (size_t i = 0; i < chooser->health->node_count; i++)
        width += MIN(chooser->nodes[i].drives_left, limit);
    return width;
}

static uint64_t draw_below(struct chooser *chooser, uint64_t bound)
{
    chooser->draws++;
    return hash_bytes(chooser->request->seed, slice_of(&chooser->draws, sizeof chooser->draws)) % bound;
}

/* NODES_MAX if every node is at its limit or out of drives. */
static size_t draw_node(struct chooser *chooser, uint32_t m)
{
    uint32_t fewest = topology_node_limit(chooser->nodes_up, m) - 1;
    uint64_t total = 0;

    for (size_t i = 0; i < chooser->health->node_count; i++) {
        const struct candidate_node *node = &chooser->nodes[i];

        if (node->drives_left == 0 || node->shards > fewest)
            continue;
        total = (node->shards < fewest ? 0 : total) + node->weight;
        fewest = node->shards;
    }
    if (total == 0)
        return NODES_MAX;
    uint64_t ticket = draw_below(chooser, total);
    for (size_t i = 0;; i++) {
        const struct candidate_node *node = &chooser->nodes[i];

        if (node->shards != fewest)
            continue;
        if (ticket < node->weight)
            return i;
        ticket -= node->weight;
    }
}

/* 0 if there is none. */
static uint32_t draw_drive(struct chooser *chooser, uint32_t m)
{
    size_t index = draw_node(chooser, m);

    if (index == NODES_MAX)
        return 0;
    struct candidate_node *node = &chooser->nodes[index];
    uint64_t ticket = draw_below(chooser, node->weight);
    for (struct device_health *const *drive = chooser->health->nodes[index].drives.items;; drive++) {
        if (!is_usable(chooser, *drive) || !has_room(chooser, *drive))
            continue;
        if (ticket < weight_of(*drive)) {
            node->shards++;
            node->drives_left--;
            node->weight -= weight_of(*drive);
            return (*drive)->id;
        }
        ticket -= weight_of(*drive);
    }
}

/* Leaves the nodes weighed for the result. A narrower k makes larger shards, which fewer drives may fit.
 */
static bool fit_profile(struct chooser *chooser, struct profile *profile)
{
    bool copies = profile->k == 1;

    for (;;) {
        weigh_nodes(chooser, (chooser->request->bytes + profile->k - 1) / profile->k);
        uint32_t width = possible_width(chooser, profile->m);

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

static bool try_placement(struct chooser *chooser, struct placement *out)
{
    struct placement placement = {.profile = chooser->request->profile};
    uint32_t drives[PROFILE_SHARDS_MAX] = {0};

    if (!fit_profile(chooser, &placement.profile))
        return false;
    uint32_t width = placement.profile.k + placement.profile.m;
    for (uint32_t i = 0; i < width; i++) {
        chooser->taken = drives;
        chooser->taken_count = i;
        drives[i] = draw_drive(chooser, placement.profile.m);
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
    if (try_placement(&chooser, out))
        return 0;
    chooser.desperate = true;
    return try_placement(&chooser, out) ? 0 : refuse(&chooser, err);
}

static uint32_t try_one(struct chooser *chooser)
{
    weigh_nodes(chooser, chooser->request->bytes);
    for (size_t i = 0; i < chooser->taken_count; i++) {
        const struct device_health *drive = health_drive(chooser->health, chooser->taken[i]);

        if (drive)
            chooser->nodes[drive->node_index].shards++;
    }
    return draw_drive(chooser, chooser->request->profile.m);
}

int placement_choose_one(const struct health *health, const struct placement_request *request,
                         const uint32_t *others, size_t other_count, uint32_t *drive, struct error *err)
{
    struct chooser chooser = {
        .health = health, .request = request, .taken = others, .taken_count = other_count};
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
