/* findings.h - what a pass has learnt so far. It grows with the damage, so it lies in a store of this node,
 * as notes that are not synced and that no other pass reads. Thread-safe. */
#ifndef SERVER_RELINK_FINDINGS_H
#define SERVER_RELINK_FINDINGS_H

#include <stdatomic.h>

#include "server/object/members.h"

struct findings {
    struct store *store;
    atomic_bool has_damage;
};

struct found_shard {
    struct shard_header header;
    struct shard_location place;
};

struct found_shards {
    struct found_shard *items;
    size_t count, capacity;
};

struct found_member {
    uint8_t blob_id[16];
    struct extent_member member;
};

struct found_members {
    struct found_member *items;
    size_t count, capacity;
};

int findings_open(struct findings *findings, struct cluster *cluster, struct error *err) MUST_CHECK;
int findings_clear(struct findings *findings, struct error *err) MUST_CHECK;

static inline bool findings_has_damage(struct findings *findings)
{
    return findings->has_damage;
}

/* ---- The records that lack bytes, and the origins of those bytes ---- */

int findings_add_damaged(struct findings *findings, const struct record_key *key,
                         struct error *err) MUST_CHECK;
/* Parts come before objects. The key lives until `visit` returns. */
int findings_each_damaged(struct findings *findings,
                          int (*visit)(void *context, const struct record_key *key, struct error *err),
                          void *context, struct error *err) MUST_CHECK;
int findings_want(struct findings *findings, const uint8_t origin[BLOB_LINEAGE_BYTES],
                  struct error *err) MUST_CHECK;
/* 1 or 0. */
int findings_is_wanted(struct findings *findings, const uint8_t origin[BLOB_LINEAGE_BYTES],
                       struct error *err) MUST_CHECK;

/* ---- What the drives hold ---- */

int findings_add_shard(struct findings *findings, const struct found_shard *shard,
                       struct error *err) MUST_CHECK;
/* Those of the blobs whose ids start so: by blob, then by index, then the oldest first. */
int findings_read_shards(struct findings *findings, struct slice id_prefix, struct arena *arena,
                         struct found_shards *out, struct error *err) MUST_CHECK;
/* The blobs that have a table of members. */
int findings_each_table(struct findings *findings,
                        int (*visit)(void *context, const uint8_t blob_id[16], struct error *err),
                        void *context, struct error *err) MUST_CHECK;
int findings_add_member(struct findings *findings, const struct found_member *member,
                        struct error *err) MUST_CHECK;
int findings_read_members(struct findings *findings, const uint8_t origin[BLOB_LINEAGE_BYTES],
                          struct arena *arena, struct found_members *out, struct error *err) MUST_CHECK;

#endif
