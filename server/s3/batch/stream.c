/* stream.c - sends a batch's tar, a window at a time. The bytes of all the entries in a window are fetched
 * together, each into its place. An entry that is larger than the window goes on as a GET does. */
#include <stdlib.h>
#include <string.h>

#include "server/s3/batch/state.h"
#include "server/s3/request/reply.h"

#define WINDOW_BYTES_MAX (4 * MIB)
#define WINDOW_ENTRIES_MAX 1024

static const uint8_t zeroes[TAR_TRAILER_BYTES];

struct tar_stream {
    struct chunk *chunk; /* holds the window, unless that is small */
    uint8_t *window;
    size_t window_bytes;
    struct slice ready; /* read, and not sent yet */

    size_t next;                /* entry */
    const struct entry *large;  /* whose rest is being sent */
    struct view_group reopened; /* for the last window */
    bool ended;
    struct error failure; /* which follows what is ready */
};

/* One window while it is filled. */
struct filling {
    struct arena arena;
    struct buffer head;
    size_t used;
    VECTOR(struct object_read) reads;
};

static void filling_release(struct filling *filling)
{
    arena_release(&filling->arena);
    buffer_release(&filling->head);
}

static bool reads_bytes(const struct entry *entry)
{
    return !entry->refusal && (entry->bytes.size > 0 || entry->item->member.data);
}

/* At least one, if any is left. */
static size_t count_that_fit(const struct batch *batch)
{
    const struct tar_stream *stream = batch->stream;
    size_t count = 0, count_max = MIN(batch->asked.count - stream->next, WINDOW_ENTRIES_MAX);

    for (uint64_t bytes = 0; count < count_max; count++) {
        bytes += batch->entries[stream->next + count].tar_bytes;
        if (bytes > stream->window_bytes)
            return MAX(count, 1);
    }
    return count;
}

static bool lacks_view(const struct entry *entry)
{
    return reads_bytes(entry) && !entry->source->view;
}

/* Returns how many of the entries, from the first on, can be read now. */
static int open_views(struct batch *batch, const struct entry *entries, size_t count, struct error *err)
{
    struct source *closed[OBJECT_OPEN_MANY_MAX];
    size_t closed_count = 0, readable = 0;

    view_group_release(&batch->stream->reopened);
    for (size_t i = 0; i < count && closed_count < COUNT_OF(closed); i++) {
        bool is_new = lacks_view(&entries[i]);

        for (size_t j = 0; is_new && j < closed_count; j++)
            is_new = closed[j] != entries[i].source;
        if (is_new)
            closed[closed_count++] = entries[i].source;
    }
    if (closed_count > 0 && sources_reopen(batch, closed, closed_count, &batch->stream->reopened, err) < 0)
        return err->code;
    while (readable < count && !lacks_view(&entries[readable]))
        readable++;
    return (int)readable;
}

static void add_bytes(struct tar_stream *stream, struct filling *filling, struct slice bytes)
{
    memcpy(stream->window + filling->used, bytes.data, bytes.size);
    filling->used += bytes.size;
}

static void add_entry(struct tar_stream *stream, struct filling *filling, const struct entry *entry)
{
    filling->head.size = 0;
    entry_add_head(entry, &filling->head);
    add_bytes(stream, filling, buffer_slice(&filling->head));

    size_t size = MIN(entry->bytes.size, stream->window_bytes - filling->used);

    if (size > 0)
        *ARENA_PUSH(&filling->arena, &filling->reads) = (struct object_read){
            entry->source->view, entry->bytes.offset, size, stream->window + filling->used};
    filling->used += size;
    if (size < entry->bytes.size)
        stream->large = entry;
    else
        add_bytes(stream, filling, slice_of(zeroes, tar_padding(size)));
}

static struct slice add_member_header(struct filling *filling, const struct entry *entry)
{
    size_t size = tar_member_header_bytes(entry->item->member);
    uint8_t *header = ARENA_ARRAY(&filling->arena, uint8_t, size);

    *ARENA_PUSH(&filling->arena, &filling->reads) =
        (struct object_read){entry->source->view, entry->member.offset - size, size, header};
    return slice_of(header, size);
}

static int read_entries(struct batch *batch, const struct entry *entries, size_t count,
                        struct filling *filling, struct error *err)
{
    struct slice *headers = ARENA_ARRAY(&filling->arena, struct slice, count);

    for (size_t i = 0; i < count; i++) {
        if (entries[i].item->member.data && !entries[i].refusal)
            headers[i] = add_member_header(filling, &entries[i]);
        add_entry(batch->stream, filling, &entries[i]);
    }
    if (object_read_many(filling->reads.items, filling->reads.count, err) < 0)
        return err->code;
    for (size_t i = 0; i < count; i++)
        if (headers[i].data &&
            !tar_is_member_header(headers[i], entries[i].item->member, entries[i].member.size)) {
            entry_blame(batch, &entries[i]);
            return fail_outdated_index(err);
        }
    return 0;
}

static int fill_window(struct batch *batch, struct error *err)
{
    struct tar_stream *stream = batch->stream;
    const struct entry *entries = batch->entries + stream->next;
    SCOPED(filling) filling = {0};
    int count = open_views(batch, entries, count_that_fit(batch), err);

    if (count < 0 || read_entries(batch, entries, (size_t)count, &filling, err) < 0)
        return err->code;
    stream->next += (size_t)count;
    if (stream->large) {
        struct byte_range bytes = stream->large->bytes;
        size_t sent = filling.reads.items[filling.reads.count - 1].size;

        object_view_seek(stream->large->source->view, bytes.offset + sent, bytes.size - sent);
    } else if (stream->next == batch->asked.count && filling.used + sizeof zeroes <= stream->window_bytes) {
        add_bytes(stream, &filling, slice_of(zeroes, sizeof zeroes));
        stream->ended = true;
    }
    stream->ready = slice_of(stream->window, filling.used);
    return 0;
}

static int continue_large(struct tar_stream *stream, struct error *err)
{
    const struct entry *entry = stream->large;

    if (object_view_next(entry->source->view, &stream->ready, err) < 0)
        return err->code;
    if (stream->ready.size == 0) {
        object_view_seek(entry->source->view, 0, 0);
        stream->ready = slice_of(zeroes, tar_padding(entry->bytes.size));
        stream->large = NULL;
    }
    return 0;
}

/* tar takes an archive that stops between two entries for whole. So begin one that never ends. It is shorter
 * than the entry and the trailer that are still due. */
static void break_off(struct tar_stream *stream)
{
    SCOPED(filling) filling = {0};
    struct tar_entry entry = {.key = SLICE("the-batch-failed.tarn-error"), .size = TAR_BLOCK_BYTES};

    tar_add_header(&filling.head, &entry);
    buffer_printf(&filling.head, "%u %s\n", s3_error_status(&stream->failure),
                  s3_error_code(&stream->failure));
    add_bytes(stream, &filling, buffer_slice(&filling.head));
    stream->ready = slice_of(stream->window, filling.used);
}

static int next_piece(struct s3_request *request, struct slice *piece, struct error *err)
{
    struct batch *batch = request->state;
    struct tar_stream *stream = batch->stream;

    while (stream->ready.size == 0 && !stream->ended) {
        if (stream->failure.code < 0) {
            *err = stream->failure;
            return err->code;
        }
        if (stream->large && continue_large(stream, err) < 0)
            return err->code;
        if (!stream->large && stream->ready.size == 0 && fill_window(batch, err) < 0) {
            stream->failure = *err;
            break_off(stream);
        }
    }
    *piece = stream->ready;
    stream->ready.size = 0;
    return piece->size > 0;
}

int tar_stream_start(struct batch *batch, struct error *err)
{
    struct tar_stream *stream = batch->stream = NEW(struct tar_stream);
    size_t wanted = MIN(batch->tar_bytes, WINDOW_BYTES_MAX);

    stream->chunk = wanted > WINDOW_BYTES_MIN ? batch_take_window(batch, wanted) : NULL;
    stream->window_bytes = stream->chunk ? wanted : MIN(wanted, WINDOW_BYTES_MIN);
    stream->window = stream->chunk ? stream->chunk->data : memory_resize(NULL, stream->window_bytes, 1);
    if (fill_window(batch, err) < 0)
        return err->code;
    s3_reply_header(batch->request, "Content-Type", SLICE("application/x-tar"));
    s3_reply_stream(batch->request, 200, batch->tar_bytes, next_piece);
    return 0;
}

void tar_stream_free(struct tar_stream *stream)
{
    if (!stream)
        return;
    view_group_release(&stream->reopened);
    if (stream->chunk)
        chunk_unref(stream->chunk);
    else
        free(stream->window);
    free(stream);
}
