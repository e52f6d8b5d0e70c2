/* shards.h - lays files out as WebDataset tar shards. Every offset is known beforehand, so any range of a
 * shard can be made on its own, in parallel with the others. Pure. */
#ifndef TOOLS_TRANSFER_DATASET_SHARDS_H
#define TOOLS_TRANSFER_DATASET_SHARDS_H

#include "tarn/transfer.h"

/* What lies beside the shards. */
#define INDEX_PATH "index.json"
#define INDEX_FORMAT "tarn-pack"
#define MEMBERS_PATH "index.members.jsonl"
#define PACK_PART_BYTES (8 * MIB)

struct member {
    const char *path;
    uint64_t size;
    uint64_t version;  /* changes when the content does */
    const void *owner; /* the caller's */
    /* Set by the layout. */
    size_t sample_size; /* this much of the path is the sample's key */
    uint64_t place;     /* in a shuffle */
    uint64_t header_offset, data_offset;
};

struct shard {
    const char *name, *label; /* the label stands for the shard's content */
    struct member *members;
    size_t member_count, sample_count;
    uint64_t size;
};

struct shards {
    VECTOR(struct member) members;
    VECTOR(struct shard) shards;
};

/* Sorts the members, and fills in the shards. One passes the size only if a single sample does. */
void shards_lay_out(struct shards *shards, const struct pack_request *request, struct arena *arena);
bool shard_is_name(struct slice path);
/* WebDataset passes over files whose names have no key or no extension. */
bool member_is_sample(const struct member *member);

typedef int member_reader(void *context, const struct member *member, uint64_t offset, void *out, size_t size,
                          struct error *err);

int shard_render(const struct shard *shard, uint64_t offset, uint8_t *out, size_t size, member_reader *read,
                 void *context, struct error *err) MUST_CHECK;

#endif
