/* list.c - what a drive holds: its segments, and the valid headers in each. */
#include "server/drive/calls.h"
#include "server/drive/reservation.h"

#define PAGE_SEGMENTS_MAX 4096
/* Each may cost a seek, and deletes wait behind a page. */
#define PAGE_BLOCKS_MAX 256

struct list_job {
    struct volume_job base;
    struct shard_location from;
    size_t blocks_max;
    struct buffer page;
};

static int run_segments(struct job *job)
{
    struct list_job *list = (struct list_job *)job;
    SCOPED(segment_numbers) numbers = {0};
    size_t first = 0;

    if (segments_enumerate(list->base.volume, &numbers, &job->error) < 0)
        return job->error.code;
    while (first < numbers.sorted.count && numbers.sorted.items[first] < list->from.segment)
        first++;
    size_t left = numbers.sorted.count - first;
    struct segment_page page = {.segments.items = left > 0 ? &numbers.sorted.items[first] : NULL,
                                .segments.count = MIN(left, PAGE_SEGMENTS_MAX),
                                .more = left > PAGE_SEGMENTS_MAX};
    schema_encode(&segment_page_schema, &page, &list->page);
    return 0;
}

static bool is_being_written(struct volume *volume, const struct shard_location *location)
{
    LOCK_SCOPE(&volume->lock);

    return reservation_find(volume, location) != NULL;
}

/* Lists the shard whose header is at *at, if there is one, and moves past it or else to the next block. */
static int list_block(struct list_job *list, struct segment *segment, struct shard_location *at,
                      struct error *err)
{
    struct volume *volume = list->base.volume;
    SCOPED(arena) arena = {0};
    struct header_block block;
    struct shard_header header;

    if (segment_read_header(volume, segment, at->offset, &block, err) < 0)
        return err->code;
    if (header_block_open(&block, volume->key, at->segment, at->offset, &arena, &header, err) < 0) {
        at->offset += SHARD_HEADER_BYTES;
        return err->code == ERR_IO ? ERR_IO : 0;
    }
    struct listed_shard shard = {at->offset, header, is_being_written(volume, at)};
    schema_encode(&shard_page_schema, &(struct shard_page){.shards = {&shard, 1, 1}}, &list->page);
    at->offset += shard_span(header.data_bytes);
    return 0;
}

static int list_segment(struct list_job *list, struct segment *segment, struct error *err)
{
    struct shard_location at = list->from;

    for (size_t blocks = 0; blocks < list->blocks_max; blocks++) {
        job_take_turn(&list->base.job);

        int found = disk_find_data(segment->file, at.offset, &at.offset, err);

        if (found <= 0)
            return found;
        at.offset -= at.offset % SHARD_HEADER_BYTES;
        if (list_block(list, segment, &at, err) < 0)
            return err->code;
    }
    schema_encode(&shard_page_schema, &(struct shard_page){.more = true, .next_offset = at.offset},
                  &list->page);
    return 0;
}

static int run_list(struct job *job)
{
    struct list_job *list = (struct list_job *)job;
    struct segment *segment = NULL;

    if (segment_get(list->base.volume, list->from.segment, &segment, &job->error) < 0)
        return job->error.code;

    int result = list_segment(list, segment, &job->error);
    segment_put(list->base.volume, segment);
    return result;
}

static void release_list(struct job *job)
{
    buffer_release(&((struct list_job *)job)->page);
    volume_job_release(job);
}

static int serve_page(struct volume *volume, int (*run)(struct job *), const struct shard_call *call,
                      int64_t deadline_ms, struct buffer *head, struct error *err)
{
    struct list_job *list = volume_job_new(volume, sizeof *list, run, release_list);

    list->from = call->location;
    list->blocks_max = call->size > 0 ? MIN(call->size, PAGE_BLOCKS_MAX) : PAGE_BLOCKS_MAX;

    int result = job_call(&list->base.job, LANE_BACKGROUND, deadline_ms, err);
    if (result == 0)
        buffer_add(head, buffer_slice(&list->page));
    job_unref(&list->base.job);
    return result;
}

int serve_segments(struct volume *volume, const struct shard_call *call, const struct peer_request *request,
                   struct peer_reply *reply, struct error *err)
{
    return serve_page(volume, run_segments, call, request->deadline_ms, &reply->head, err);
}

int serve_list(struct volume *volume, const struct shard_call *call, const struct peer_request *request,
               struct peer_reply *reply, struct error *err)
{
    return serve_page(volume, run_list, call, request->deadline_ms, &reply->head, err);
}
