/* diagnose.c - what is wrong with a blob, going by its record and the members' health. Pure. */
#include <string.h>

#include "server/repair/snapshot.h"
#include "tarn/erasure.h"

/* It takes a drive that returns at just the wrong moment of a rebuild. */
static bool shares_its_drive(const struct blob *blob, uint32_t shard, uint32_t others)
{
    for (; others != 0; others &= others - 1)
        if (blob->shards[mask_first(others)].drive == blob->shards[shard].drive)
            return true;
    return false;
}

/* Returns how many of the shards that stay lie on drives that are open to new ones. */
static uint32_t sort_shards(const struct topology_snapshot *snapshot, const struct blob *blob, uint32_t bad,
                            struct diagnosis *out)
{
    uint32_t occupied = 0;

    for (uint32_t i = 0; i < blob_width(blob); i++) {
        uint32_t id = blob->shards[i].drive;
        const struct snapshot_drive *drive = snapshot_drive(snapshot, id);

        /* Ids rise: any other that the catalog lacks was removed. */
        bool joined_since = id >= snapshot->catalog->next_id;

        if ((bad & mask_bit(i)) || shares_its_drive(blob, i, out->online & ~bad) ||
            (drive ? drive->lost : !joined_since)) {
            out->gone |= mask_bit(i);
        } else if (!drive || !drive->online) {
            out->away |= mask_bit(i);
        } else {
            out->online |= mask_bit(i);
            out->leaving |= drive->draining ? mask_bit(i) : 0;
            out->on_node[drive->node]++;
            out->in_rack[snapshot_rack(snapshot, drive->node)]++;
            occupied += !drive->draining;
        }
    }
    return occupied;
}

static bool fits(const struct topology_snapshot *snapshot, uint32_t width, uint32_t node_limit,
                 uint32_t rack_limit)
{
    return topology_fit(&snapshot->eligible, (struct shard_limits){node_limit, rack_limit}) >= width;
}

/* A rebuilt shard takes the old one's place in the record. So the blob must then survive the loss of as many
 * nodes as it would with the old one back, as far as the records do, and of a rack if it would. */
static void spare_returning_shards(const struct topology_snapshot *snapshot, const struct blob *blob,
                                   uint32_t bad, struct diagnosis *out)
{
    struct diagnosis back = *out;
    uint32_t returning = 0;

    for (uint32_t rest = out->gone & ~bad; rest != 0; rest &= rest - 1) {
        const struct snapshot_drive *drive = snapshot_drive(snapshot, blob->shards[mask_first(rest)].drive);

        if (drive && drive->may_return) {
            returning |= mask_bit(mask_first(rest));
            back.on_node[drive->node]++;
            back.in_rack[snapshot_rack(snapshot, drive->node)]++;
            back.spare++;
        }
    }
    if (returning == 0)
        return;
    int of_records = MAX(1, (int)(snapshot->catalog->map.partitions[0].current.count - 1) / 2);
    int survived = diagnosis_domains_spare(snapshot, &back, back.on_node);
    if (survived < 1)
        return;
    out->node_limit = blob->layout.m / (uint32_t)MIN(survived, of_records);
    out->keeps_racks = diagnosis_domains_spare(snapshot, &back, back.in_rack) > 0;
    out->awaits_node = !fits(snapshot, blob_width(blob), out->node_limit,
                             out->keeps_racks ? out->rack_limit : PROFILE_SHARDS_MAX);
    if (out->awaits_node) {
        out->gone &= ~returning;
        out->away |= returning;
    }
}

static bool promises_a_node(const struct topology_snapshot *snapshot, const struct blob *blob)
{
    return blob->layout.m > 0 && (snapshot->staying_nodes >= NODES_TO_SURVIVE_ONE ||
                                  (snapshot->staying_nodes == 2 && blob->layout.k <= blob->layout.m));
}

static uint32_t node_of(const struct topology_snapshot *snapshot, const struct blob *blob, uint32_t shard)
{
    return snapshot_drive(snapshot, blob->shards[shard].drive)->node;
}

/* Takes the shards that a rack has beyond its limit from its fullest nodes. `left` is by node. */
static void mark_rack_surplus(const struct topology_snapshot *snapshot, const struct blob *blob,
                              uint8_t left[NODES_MAX], struct diagnosis *out)
{
    uint8_t in_rack[NODES_MAX];

    memcpy(in_rack, out->in_rack, sizeof in_rack);
    for (uint32_t held = blob_width(blob); held > 0; held--)
        for (uint32_t rest = out->online & ~out->surplus; rest != 0; rest &= rest - 1) {
            uint32_t node = node_of(snapshot, blob, mask_first(rest));

            if (left[node] == held && in_rack[snapshot_rack(snapshot, node)] > out->rack_limit) {
                out->surplus |= mask_bit(mask_first(rest));
                left[node]--;
                in_rack[snapshot_rack(snapshot, node)]--;
            }
        }
}

static void judge_spread(const struct topology_snapshot *snapshot, const struct blob *blob,
                         struct diagnosis *out)
{
    uint32_t width = blob_width(blob);
    uint8_t left[NODES_MAX];

    out->level = 1;
    while (out->level < width && !fits(snapshot, width, out->level, out->rack_limit))
        out->level++;
    for (size_t i = 0; i < snapshot->catalog->nodes.count; i++) {
        out->crowds_rack |= out->in_rack[i] > out->rack_limit;
        out->crowded |=
            out->crowds_rack || (out->on_node[i] > blob->layout.m && promises_a_node(snapshot, blob));
    }
    if (out->leaving || out->gone || out->away)
        return;
    memcpy(left, out->on_node, sizeof left);
    if (out->crowds_rack && fits(snapshot, width, out->level, out->rack_limit))
        mark_rack_surplus(snapshot, blob, left, out);
    for (uint32_t rest = out->online & ~out->surplus; rest != 0; rest &= rest - 1) {
        uint32_t node = node_of(snapshot, blob, mask_first(rest));

        if (left[node] > out->level) {
            out->surplus |= mask_bit(mask_first(rest));
            left[node]--;
        }
    }
}

static bool fits_wanted(const struct topology_snapshot *snapshot, struct profile wanted)
{
    return wanted.k > 0 &&
           fits(snapshot, wanted.k + wanted.m, topology_node_limit(snapshot->staying_nodes, wanted.m),
                topology_rack_limit(&snapshot->layout, wanted));
}

static enum urgency urgency_of(const struct diagnosis *diagnosis)
{
    if (diagnosis->work_bytes == 0)
        return URGENCY_NONE;
    if (diagnosis->degraded)
        return diagnosis->spare == 0   ? URGENCY_LAST_COPY
               : diagnosis->spare == 1 ? URGENCY_ONE_SPARE
                                       : URGENCY_DEGRADED;
    return diagnosis->leaving || diagnosis->crowded ? URGENCY_EXPOSED : URGENCY_TIDY;
}

struct diagnosis diagnose(const struct topology_snapshot *snapshot, const struct blob *blob, uint32_t bad)
{
    struct diagnosis out = {.shard_bytes = blob->layout.stored_size / blob->layout.k + 1};
    uint32_t room = snapshot->open_drives - sort_shards(snapshot, blob, bad, &out);
    bool lacks_copies = blob->wanted.m > blob->layout.m && snapshot->staying_drives > blob->wanted.m;

    out.rack_limit = topology_rack_limit(&snapshot->layout, (struct profile){blob->layout.k, blob->layout.m});
    out.spare = (int)mask_count(out.online) - (int)blob->layout.k;
    out.degraded = out.gone || out.away || lacks_copies;
    out.lacks_room = mask_count(out.gone | out.leaving) > room;
    spare_returning_shards(snapshot, blob, bad, &out);
    out.unrecoverable = mask_count(out.gone) > blob->layout.m;
    judge_spread(snapshot, blob, &out);
    out.widens = out.spare >= 0 && fits_wanted(snapshot, blob->wanted);
    if (out.widens)
        out.work_bytes = (blob->layout.stored_size / blob->wanted.k + 1) * (blob->wanted.k + blob->wanted.m);
    else if (out.spare >= 0)
        out.work_bytes = MIN(mask_count(out.gone | out.leaving | out.surplus), room) * out.shard_bytes;
    out.urgency = urgency_of(&out);
    return out;
}

int diagnosis_domains_spare(const struct topology_snapshot *snapshot, const struct diagnosis *diagnosis,
                            const uint8_t held[NODES_MAX])
{
    uint8_t left[NODES_MAX];
    int spared = -1;

    memcpy(left, held, sizeof left);
    for (int spare = diagnosis->spare; spare >= 0 && spared < NODES_MAX; spared++) {
        size_t fullest = 0;

        for (size_t i = 1; i < snapshot->catalog->nodes.count; i++)
            fullest = left[i] > left[fullest] ? i : fullest;
        spare -= left[fullest];
        left[fullest] = 0;
    }
    return spared;
}

int diagnosis_explain_room(const struct topology_snapshot *snapshot, const struct blob *blob,
                           struct error *err)
{
    uint32_t lacking =
        blob_width(blob) > snapshot->open_drives ? blob_width(blob) - snapshot->open_drives : 1;

    return error_set(
        err, ERR_NO_SPACE,
        "no room to rebuild: at %u+%u each of %u shards needs a drive of its own, and only %u are "
        "online and not draining; add %u drive%s, or bring back what is offline",
        blob->layout.k, blob->layout.m, blob_width(blob), snapshot->open_drives, lacking,
        lacking == 1 ? "" : "s");
}

int diagnosis_explain_restart(struct error *err)
{
    return error_set(
        err, ERR_NO_SPACE,
        "a node is offline, and what it holds would be less safe on the others than with the node "
        "back; start it, add a node, or wait for --rebuild-node-after");
}
