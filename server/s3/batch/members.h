/* members.h - where the files of a pack lie in its shards, from the index that `tarn pack` wrote.
 * Thread-safe.
 */
#ifndef SERVER_S3_BATCH_MEMBERS_H
#define SERVER_S3_BATCH_MEMBERS_H

#include "server/s3/batch/items.h"
#include "tarn/object_many.h"

#define MEMBER_INDEX_NAME "index.members.jsonl"

struct member_cache;

struct member_cache *member_cache_new(size_t bytes_max);
void member_cache_free(struct member_cache *cache);

struct member_query {
    struct slice path;
    bool found;
    struct byte_range place; /* as the index has it: check it against the shard */
};

struct member_index {
    uint64_t bucket;
    struct slice key;
    struct object_view *view; /* of all its bytes */
};

/* `shard` is a name in the index's folder. InvalidRequest if the index is not one, or lists more members for
 * the shard than the cache holds. */
int members_find(struct member_cache *cache, const struct member_index *index, struct slice shard,
                 struct member_query *queries, size_t count, struct error *err) MUST_CHECK;

#endif
