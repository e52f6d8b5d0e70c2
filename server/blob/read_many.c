/* read_many.c - gives one reader many small ranges, in the order that suits the drives.
 *
 * Neighbours in a blob merge into runs. The reader has several runs in flight, so the drives take turns, and
 * each gets its runs in the order in which they lie on it. */
#include <stdlib.h>
#include <string.h>

#include "tarn/blob.h"

/* Reading this much in vain costs less than one more call. */
#define GAP_BYTES_MAX BLOCK_BYTES

struct run {
    struct blob_range range;
    const struct blob_read *reads; /* by offset; they may overlap */
    size_t count;
    struct shard_location start;
    size_t turn; /* among its drive's runs */
};

struct runs {
    struct run *items;
    size_t count, capacity, next;
};

static int compare_numbers(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

static int compare_blobs(const struct blob *a, const struct blob *b)
{
    return memcmp(a->layout.id, b->layout.id, sizeof a->layout.id);
}

static int by_offset(const void *a, const void *b)
{
    const struct blob_range *first = &((const struct blob_read *)a)->range;
    const struct blob_range *second = &((const struct blob_read *)b)->range;
    int order = compare_blobs(first->blob, second->blob);

    return order != 0 ? order : compare_numbers(first->offset, second->offset);
}

static int by_place(const void *a, const void *b)
{
    const struct shard_location *first = &((const struct run *)a)->start;
    const struct shard_location *second = &((const struct run *)b)->start;

    if (first->drive != second->drive)
        return compare_numbers(first->drive, second->drive);
    return first->segment != second->segment ? compare_numbers(first->segment, second->segment)
                                             : compare_numbers(first->offset, second->offset);
}

static int by_turn(const void *a, const void *b)
{
    int order = compare_numbers(((const struct run *)a)->turn, ((const struct run *)b)->turn);

    return order != 0 ? order : by_place(a, b);
}

/* As the reader chooses while all is well. */
static uint32_t likely_copy(struct session *session, const struct blob *blob)
{
    uint32_t self = peers_self(cluster_peers(session->cluster));
    struct drive_status drive;

    for (uint32_t shard = 0; shard < blob_width(blob); shard++)
        if (cluster_drive_status(session->cluster, blob->shards[shard].drive, &drive) && drive.node == self)
            return shard;
    return 0;
}

static int locate(struct session *session, struct run *run, struct error *err)
{
    const struct blob *blob = run->range.blob;
    struct geometry geometry;
    size_t position = 0;

    if (layout_geometry(&blob->layout, &geometry, err) < 0)
        return err->code;
    if (run->range.offset >= geometry.size)
        return error_set(err, ERR_INVALID, "a range lies past the end of its blob");

    struct stripe stripe = geometry_locate(&geometry, run->range.offset, &position);

    run->start = blob->shards[geometry.k == 1 ? likely_copy(session, blob) : position / stripe.unit_bytes];
    run->start.offset += stripe.shard_offset + position % stripe.unit_bytes;
    return 0;
}

static void merge(struct blob_read *reads, size_t count, struct arena *arena, struct runs *runs)
{
    struct run *run = NULL;

    qsort(reads, count, sizeof *reads, by_offset);
    for (size_t i = 0; i < count; i++) {
        const struct blob_range *range = &reads[i].range;

        if (!run || compare_blobs(run->range.blob, range->blob) != 0 ||
            range->offset > run->range.offset + run->range.size + GAP_BYTES_MAX) {
            run = ARENA_PUSH(arena, runs);
            *run = (struct run){.range = *range, .reads = &reads[i]};
        }
        run->range.size = MAX(run->range.size, range->offset + range->size - run->range.offset);
        run->count++;
    }
}

static int order(struct session *session, struct runs *runs, struct error *err)
{
    for (size_t i = 0; i < runs->count; i++)
        if (locate(session, &runs->items[i], err) < 0)
            return err->code;
    qsort(runs->items, runs->count, sizeof(struct run), by_place);
    for (size_t i = 1; i < runs->count; i++)
        if (runs->items[i].start.drive == runs->items[i - 1].start.drive)
            runs->items[i].turn = runs->items[i - 1].turn + 1;
    qsort(runs->items, runs->count, sizeof(struct run), by_turn);
    return 0;
}

static int next_run(void *context, struct blob_range *out, struct error *err)
{
    struct runs *runs = context;

    (void)err;
    if (runs->next == runs->count)
        return 0;
    *out = runs->items[runs->next++].range;
    return 1;
}

static int read_run(struct blob_reader *reader, const struct run *run, struct error *err)
{
    const struct blob_read *first = run->reads, *end = run->reads + run->count;
    struct slice bytes;

    for (uint64_t at = run->range.offset; at < run->range.offset + run->range.size; at += bytes.size) {
        if (blob_reader_next(reader, &bytes, err) < 0)
            return err->code;
        while (first->range.offset + first->range.size <= at)
            first++;
        for (const struct blob_read *read = first; read < end && read->range.offset < at + bytes.size;
             read++) {
            uint64_t from = MAX(read->range.offset, at);
            uint64_t to = MIN(read->range.offset + read->range.size, at + bytes.size);

            if (from < to)
                memcpy(read->into + (from - read->range.offset), bytes.data + (from - at), to - from);
        }
    }
    return 0;
}

int blob_read_many(struct session *session, struct blob_read *reads, size_t count,
                   const struct blob **damaged, struct error *err)
{
    SCOPED(arena) arena = {0};
    struct runs runs = {0};
    struct blob_reader *reader = NULL;
    uint64_t total = 0;
    int status = 0;

    *damaged = NULL;
    if (count == 0)
        return 0;
    merge(reads, count, &arena, &runs);
    for (size_t i = 0; i < runs.count; i++)
        total += runs.items[i].range.size;
    if (order(session, &runs, err) < 0 || blob_reader_new(session, next_run, &runs, total, &reader, err) < 0)
        return err->code;
    for (size_t i = 0; i < runs.count && status == 0; i++)
        status = read_run(reader, &runs.items[i], err);
    *damaged = blob_reader_damaged_blob(reader);
    blob_reader_free(reader);
    return status;
}
