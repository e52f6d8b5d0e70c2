/* members.c - an index has a line for each file, shard by shard. A shard's lines are found by bisection, and
 * are kept as a table of their paths' hashes. Tables are named by the index's ETag, so none is ever outdated.
 *
 * Locks: `building`, then `lock`. */
#include "server/s3/batch/members.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "tarn/base/hash.h"
#include "tarn/base/json.h"
#include "tarn/base/random.h"
#include "tarn/base/thread.h"
#include "tarn/s3_error.h"

#define PROBE_BYTES (8 * KIB)
#define BISECTION_BYTES_MIN (64 * KIB)
#define LINE_BYTES_MAX (32 * KIB)
#define TABLE_OVERHEAD_BYTES 256

struct member_place {
    uint64_t hash;
    struct byte_range place;
};

struct member_table {
    TAILQ_ENTRY(member_table) link;
    struct buffer name;
    VECTOR(struct member_place) members; /* by hash */
};

struct member_cache {
    size_t bytes_max;
    uint64_t seed;
    /* Held while a table is read, so that its memory is needed once, and many requests read it once. */
    struct mutex building;
    struct mutex lock;
    struct map tables;
    TAILQ_HEAD(, member_table) by_use; /* the least recent first */
    size_t bytes;
};

/* ---- Reading the index ---- */

struct index_line {
    json_t *json;
    struct slice path, shard;
    struct byte_range place;
};

static void index_line_release(struct index_line *line)
{
    json_decref(line->json);
}

static int fail_no_index(struct error *err)
{
    return s3_fail(err, S3_INVALID_REQUEST, "The " MEMBER_INDEX_NAME " beside the key is not that of a pack");
}

static int parse_line(struct slice text, struct index_line *line, struct error *err)
{
    json_int_t offset = 0, size = 0;
    const char *path = NULL, *shard = NULL;

    line->json = json_loadb((const char *)text.data, text.size, 0, NULL);
    if (json_unpack(line->json, "{s:s, s:s, s:I, s:I}", "path", &path, "shard", &shard, "offset", &offset,
                    "size", &size) != 0 ||
        offset < 0 || size < 0)
        return fail_no_index(err);
    line->path = slice_from(path);
    line->shard = slice_from(shard);
    line->place = (struct byte_range){(uint64_t)offset, (uint64_t)size};
    return 0;
}

/* Shards are numbered, and a number may outgrow its zeroes. */
static int compare_shards(struct slice a, struct slice b)
{
    return a.size != b.size ? (a.size < b.size ? -1 : 1) : slice_compare(a, b);
}

/* 1 if the first whole line after `offset` is known to be of an earlier shard, else 0. */
static int is_before(struct object_view *view, uint64_t offset, struct slice shard, struct error *err)
{
    uint8_t bytes[PROBE_BYTES];
    struct slice text, rest;
    SCOPED(index_line) line = {0};

    if (object_read_many(&(struct object_read){view, offset, sizeof bytes, bytes}, 1, err) < 0)
        return err->code;
    if (!slice_cut(slice_of(bytes, sizeof bytes), '\n', &text, &rest) || !slice_cut(rest, '\n', &text, &rest))
        return 0;
    return parse_line(text, &line, err) < 0 ? err->code : compare_shards(line.shard, shard) < 0;
}

struct index_reading {
    const struct member_cache *cache;
    struct slice shard;
    struct member_table *table;
    struct buffer line;
    bool began_within_line;
};

/* Returns 1 to go on, or 0 after the shard's last line. */
static int take_line(struct index_reading *reading, struct error *err)
{
    size_t members_max = reading->cache->bytes_max / sizeof(struct member_place);
    struct slice text = buffer_slice(&reading->line);
    SCOPED(index_line) line = {0};

    reading->line.size = 0;
    if (reading->began_within_line || slice_trim(text).size == 0) {
        reading->began_within_line = false;
        return 1;
    }
    if (parse_line(text, &line, err) < 0)
        return err->code;

    int order = compare_shards(line.shard, reading->shard);

    if (order != 0)
        return order < 0;
    if (reading->table->members.count == members_max)
        return s3_fail(err, S3_INVALID_REQUEST,
                       "The shard has more than the %zu members that this node's memory allows; "
                       "give their offsets and lengths instead",
                       members_max);
    *VECTOR_PUSH(&reading->table->members) =
        (struct member_place){hash_bytes(reading->cache->seed, line.path), line.place};
    return 1;
}

static int read_lines(struct index_reading *reading, struct object_view *view, struct error *err)
{
    struct slice rest, text;
    int status = 1;

    while (status > 0) {
        if (object_view_next(view, &rest, err) < 0)
            return err->code;
        if (rest.size == 0)
            return take_line(reading, err);
        while (status > 0 && rest.size > 0) {
            bool ends = slice_cut(rest, '\n', &text, &rest);

            if (reading->line.size + text.size > LINE_BYTES_MAX)
                return fail_no_index(err);
            buffer_add(&reading->line, text);
            status = ends ? take_line(reading, err) : 1;
        }
    }
    return status;
}

static int compare_hashes(const void *a, const void *b)
{
    const struct member_place *first = a, *second = b;

    return (first->hash > second->hash) - (first->hash < second->hash);
}

static int read_table(const struct member_cache *cache, struct object_view *view, struct slice shard,
                      struct member_table *table, struct error *err)
{
    uint64_t low = 0, high = view->info.size;

    while (high - low > BISECTION_BYTES_MIN) {
        uint64_t middle = low + (high - low) / 2;
        int before = is_before(view, middle, shard, err);

        if (before < 0)
            return before;
        *(before ? &low : &high) = middle;
    }

    struct index_reading reading = {cache, shard, table, .began_within_line = low > 0};

    object_view_seek(view, low, view->info.size - low);
    int status = read_lines(&reading, view, err);
    object_view_seek(view, 0, 0);
    buffer_release(&reading.line);
    table->members.items =
        memory_resize(table->members.items, table->members.count, sizeof(struct member_place));
    qsort(table->members.items, table->members.count, sizeof(struct member_place), compare_hashes);
    return MIN(status, 0);
}

/* ---- The cache ---- */

static size_t table_bytes(const struct member_table *table)
{
    return TABLE_OVERHEAD_BYTES + 3 * table->name.size + table->members.count * sizeof(struct member_place);
}

static void table_free(struct member_table *table)
{
    buffer_release(&table->name);
    free(table->members.items);
    free(table);
}

static void evict_oldest(struct member_cache *cache)
{
    struct member_table *table = TAILQ_FIRST(&cache->by_use);

    TAILQ_REMOVE(&cache->by_use, table, link);
    map_remove(&cache->tables, buffer_slice(&table->name));
    cache->bytes -= table_bytes(table);
    table_free(table);
}

static void add_table(struct member_cache *cache, struct member_table *table)
{
    LOCK_SCOPE(&cache->lock);

    while (cache->bytes > 0 && cache->bytes + table_bytes(table) > cache->bytes_max)
        evict_oldest(cache);
    map_put(&cache->tables, buffer_slice(&table->name), table);
    TAILQ_INSERT_TAIL(&cache->by_use, table, link);
    cache->bytes += table_bytes(table);
}

static bool answer_from_cache(struct member_cache *cache, struct slice name, struct member_query *queries,
                              size_t count)
{
    LOCK_SCOPE(&cache->lock);
    struct member_table *table = map_get(&cache->tables, name);

    if (!table)
        return false;
    TAILQ_REMOVE(&cache->by_use, table, link);
    TAILQ_INSERT_TAIL(&cache->by_use, table, link);
    for (size_t i = 0; i < count; i++) {
        struct member_place wanted = {.hash = hash_bytes(cache->seed, queries[i].path)};
        const struct member_place *found =
            bsearch(&wanted, table->members.items, table->members.count, sizeof wanted, compare_hashes);

        queries[i].found = found != NULL;
        if (found)
            queries[i].place = found->place;
    }
    return true;
}

int members_find(struct member_cache *cache, const struct member_index *index, struct slice shard,
                 struct member_query *queries, size_t count, struct error *err)
{
    SCOPED(buffer) name = {0};

    buffer_printf(&name, "%" PRIu64 " %.*s %.*s/%.*s", index->bucket, SLICE_ARGS(index->view->info.etag),
                  SLICE_ARGS(index->key), SLICE_ARGS(shard));
    if (answer_from_cache(cache, buffer_slice(&name), queries, count))
        return 0;

    LOCK_SCOPE(&cache->building);
    while (!answer_from_cache(cache, buffer_slice(&name), queries, count)) {
        struct member_table *table = NEW(struct member_table);

        if (read_table(cache, index->view, shard, table, err) < 0) {
            table_free(table);
            return err->code;
        }
        buffer_add(&table->name, buffer_slice(&name));
        add_table(cache, table);
    }
    return 0;
}

struct member_cache *member_cache_new(size_t bytes_max)
{
    struct member_cache *cache = NEW(struct member_cache);

    cache->bytes_max = bytes_max;
    cache->seed = random_u64();
    TAILQ_INIT(&cache->by_use);
    return cache;
}

void member_cache_free(struct member_cache *cache)
{
    while (!TAILQ_EMPTY(&cache->by_use))
        evict_oldest(cache);
    map_release(&cache->tables);
    free(cache);
}
