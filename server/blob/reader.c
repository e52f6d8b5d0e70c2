/* reader.c - turns ranges of blobs into a stream of verified bytes.
 *
 * The ranges are cut into spans, one for each stripe that they touch, and a span into one piece for each
 * unit. In a contiguous blob a span has one piece. Pieces are asked for ahead of the client, as far as a
 * window that follows the client's speed. Only the reserve, one unit at most, is certain memory. When the
 * pool cannot spare what reconstruction takes, the reader drops all it has and goes on in steps so narrow
 * that every shard's part fits into the reserve. */
#include <stdlib.h>

#include "server/blob/gather.h"

#define WINDOW_BYTES_MIN (1 * MIB)
#define WINDOW_BYTES_START (2 * MIB)
#define WINDOW_BYTES_MAX (8 * MIB)
#define SPANS_MAX 32
/* Background calls wait long for their drives, so few are out at once. */
#define BACKGROUND_SPANS_MAX 6
/* A client that takes this long over a piece needs no reading ahead. */
#define SLOW_CLIENT_US (100 * 1000LL)

/* How full the pool may get for a piece that is read ahead, and for one that the client waits for. */
#define AHEAD_POOL_PERCENT 50
#define URGENT_POOL_PERCENT 80

/* Offsets count from the stripe's start: position <= planned <= limit <= end. */
struct span {
    struct span *next;
    struct gather gather;
    size_t position; /* of the next byte for the client */
    size_t planned;  /* pieces are open up to here */
    size_t limit;    /* of the present step; below `end` only while narrow */
    size_t end;
    size_t narrow_until;
    uint32_t copy;  /* the shard that is read, if k is 1 */
    bool continues; /* in a contiguous blob: its bytes follow those of the span before, in the same shard */
};

struct blob_reader {
    struct fetcher fetcher;
    blob_range_source *next_range;
    void *context;
    struct blob_range range; /* what is left of it, beyond the spans */
    struct geometry geometry;
    uint64_t unspanned; /* of the total */
    bool in_run;        /* the next span continues the last one */

    struct span *first, *last;
    size_t span_count;
    size_t window_bytes;
    bool piece_is_spent; /* the last bytes handed out were the end of a piece */
    int64_t piece_began_us;
    int64_t pumped_us;
    struct error failure;
};

static size_t unit_bytes_of(const struct span *span)
{
    return span->gather.source.stripe.unit_bytes;
}

static uint32_t shard_at(const struct span *span, size_t offset)
{
    return span->gather.source.geometry.k == 1 ? span->copy : (uint32_t)(offset / unit_bytes_of(span));
}

static size_t piece_end(const struct span *span, size_t offset)
{
    return MIN((offset / unit_bytes_of(span) + 1) * unit_bytes_of(span), span->limit);
}

static uint32_t block_at(const struct span *span, size_t offset)
{
    return (uint32_t)(offset % unit_bytes_of(span) / BLOCK_BYTES);
}

static bool is_narrow(const struct span *span)
{
    return span->position < span->narrow_until;
}

/* ---- Spans ---- */

static int take_next_range(struct blob_reader *reader, struct error *err)
{
    struct blob_range *range = &reader->range;
    int found = reader->next_range(reader->context, range, err);

    if (found < 0)
        return found;
    if (found == 0 || range->size > reader->unspanned)
        return error_set(err, ERR_CORRUPT, "the blobs do not add up to the size that is to be read");
    if (layout_geometry(&range->blob->layout, &reader->geometry, err) < 0)
        return err->code;
    if (range->offset > reader->geometry.size || range->size > reader->geometry.size - range->offset)
        return error_set(err, ERR_INVALID, "a range reaches past the end of its blob");
    return 0;
}

static uint32_t best_copy(const struct gather *gather)
{
    enum prospect best = PROSPECT_NONE;
    uint32_t copy = 0;

    for (uint32_t shard = 0; shard < gather->count; shard++) {
        enum prospect prospect = fetcher_prospect(gather->fetcher, gather->source.blob, shard);

        if (prospect < best) {
            best = prospect;
            copy = shard;
        }
    }
    return copy;
}

/* What the rest of the range takes from every data shard: its whole stripes. */
static uint64_t shard_bytes_ahead(const struct blob_reader *reader)
{
    const struct geometry *geometry = &reader->geometry;
    uint64_t end = reader->range.offset + reader->range.size;

    if (reader->range.size == 0)
        return 0;

    uint64_t from =
        geometry_stripe(geometry, geometry_stripe_at(geometry, reader->range.offset)).shard_offset;

    if (end == geometry->size)
        return geometry_shard_bytes(geometry) - from;
    return geometry_stripe(geometry, geometry_stripe_at(geometry, end)).shard_offset - from;
}

/* What the spans before this stripe's still take from every data shard: their untouched stripes. */
static uint64_t shard_bytes_behind(const struct blob_reader *reader, const struct fetch_source *source)
{
    for (const struct span *span = reader->first; span; span = span->next) {
        const struct fetch_source *earlier = &span->gather.source;

        if (earlier->blob == source->blob && earlier->stripe.offset < source->stripe.offset &&
            span->position == 0)
            return source->stripe.shard_offset - earlier->stripe.shard_offset;
    }
    return 0;
}

/* In a contiguous blob: what a new span's shard has yet to give to the spans that it continues. */
static uint64_t run_bytes_behind(const struct blob_reader *reader, const struct span *last)
{
    const struct span *oldest = NULL;

    for (const struct span *span = reader->first; span; span = span->next) {
        if (!span->continues)
            oldest = NULL;
        if (!oldest && !gather_has(&span->gather, shard_at(span, span->end - 1)))
            oldest = span;
    }
    return last->gather.source.stripe.shard_offset - oldest->gather.source.stripe.shard_offset;
}

/* In a contiguous blob: what the rest of the range takes from the shard of the span that was just cut off. */
static uint64_t run_bytes_ahead(const struct blob_reader *reader)
{
    uint64_t share = geometry_share_bytes(&reader->geometry);
    uint64_t from = reader->range.offset % share;
    uint64_t size = from == 0 ? 0 : MIN(reader->range.size, share - from);
    uint64_t frames_bytes = (size + BLOCK_BYTES - 1) / BLOCK_BYTES * FRAME_BYTES;

    return MIN(frames_bytes, geometry_shard_bytes(&reader->geometry) - from / BLOCK_BYTES * FRAME_BYTES);
}

/* Tells the drives what the reads around the newest span will ask of them. */
static void announce_runs(struct blob_reader *reader, struct span *span)
{
    if (!reader->geometry.contiguous) {
        span->gather.ahead = shard_bytes_ahead(reader);
        span->gather.behind = shard_bytes_behind(reader, &span->gather.source);
        return;
    }
    span->continues = reader->in_run;
    span->gather.ahead = run_bytes_ahead(reader);
    span->gather.behind = run_bytes_behind(reader, span);
    reader->in_run = span->gather.ahead > 0;
}

static int add_span(struct blob_reader *reader, struct error *err)
{
    struct blob_range *range = &reader->range;

    while (range->size == 0)
        if (take_next_range(reader, err) < 0)
            return err->code;

    size_t start = 0;
    struct fetch_source source = {
        .blob = range->blob,
        .geometry = reader->geometry,
        .stripe = geometry_locate(&reader->geometry, range->offset, &start),
    };
    struct span *span = NEW(struct span);
    size_t unit_bytes = source.stripe.unit_bytes;
    size_t size = MIN(range->size, source.geometry.contiguous ? unit_bytes - start % unit_bytes
                                                              : source.stripe.size - start);

    range->offset += size;
    range->size -= size;
    reader->unspanned -= size;

    gather_init(&span->gather, &reader->fetcher, &source);
    span->position = span->planned = start;
    span->limit = span->end = start + size;
    *(reader->last ? &reader->last->next : &reader->first) = span;
    reader->last = span;
    reader->span_count++;
    announce_runs(reader, span);
    return 0;
}

static void drop_first_span(struct blob_reader *reader)
{
    struct span *span = reader->first;

    reader->first = span->next;
    if (!reader->first)
        reader->last = NULL;
    reader->span_count--;
    gather_release(&span->gather);
    free(span);
}

/* ---- Asking ---- */

static bool plan_piece(struct span *span, unsigned pool_percent_max)
{
    size_t end = piece_end(span, span->planned);
    uint32_t blocks = mask_range(block_at(span, span->planned), block_at(span, end - 1) + 1);

    if (span->gather.source.geometry.k == 1)
        span->copy = best_copy(&span->gather);
    if (!gather_want(&span->gather, shard_at(span, span->planned), blocks, pool_percent_max))
        return false;
    span->planned = end;
    return true;
}

/* A span in trouble gets all its pieces before any helper, since they serve as helpers too. */
static enum gather_state advance_span(struct span *span, unsigned pool_percent_max)
{
    if (!gather_in_trouble(&span->gather))
        return GATHER_GOING;
    while (span->planned < span->limit)
        if (!plan_piece(span, pool_percent_max))
            return GATHER_LACKS_MEMORY;
    return gather_advance(&span->gather, pool_percent_max);
}

/* A piece of a contiguous blob has no other pieces beside it, so computing it takes k times its memory. */
static size_t window_bytes_of(const struct span *span)
{
    size_t fetches = 1;

    for (uint32_t shard = 0; span->gather.source.geometry.contiguous && shard < span->gather.count; shard++)
        fetches += span->gather.helpers[shard].room != NULL;
    return (span->planned - span->position) * fetches;
}

static int read_ahead(struct blob_reader *reader, struct error *err)
{
    size_t ahead = 0, spans_max = reader->fetcher.session->background ? BACKGROUND_SPANS_MAX : SPANS_MAX;

    if (is_narrow(reader->first))
        return 0;
    for (struct span *span = reader->first; span; span = span->next) {
        while (span->planned < span->limit && ahead + span->planned - span->position < reader->window_bytes)
            if (!plan_piece(span, AHEAD_POOL_PERCENT))
                return 0;
        if (advance_span(span, AHEAD_POOL_PERCENT) == GATHER_LACKS_MEMORY)
            return 0;
        ahead += window_bytes_of(span);
        if (ahead >= reader->window_bytes)
            return 0;
        if (!span->next && reader->unspanned > 0 && reader->span_count < spans_max &&
            add_span(reader, err) < 0)
            return err->code;
    }
    return 0;
}

/* ---- Short of memory ---- */

static void forget_pieces(struct blob_reader *reader)
{
    for (struct span *span = reader->first; span; span = span->next) {
        gather_clear(&span->gather);
        span->planned = span->position;
        span->limit = span->end;
    }
}

/* Limits the first span to as many blocks as the reserve holds of every shard. */
static int take_narrow_step(struct blob_reader *reader, struct error *err)
{
    struct span *span = reader->first;
    size_t column_bytes = span->gather.count * FRAME_BYTES;

    forget_pieces(reader);
    if (fetcher_reserve(&reader->fetcher, column_bytes, err) < 0)
        return err->code;

    size_t block_start = span->position - span->position % unit_bytes_of(span) % BLOCK_BYTES;
    size_t step_end = block_start + reader->fetcher.reserve->size / column_bytes * BLOCK_BYTES;

    span->narrow_until = piece_end(span, span->position);
    span->limit = MIN(span->narrow_until, step_end);
    if (!plan_piece(span, 0))
        return error_set(err, ERR_BUSY, "no memory to read a blob");
    return 0;
}

/* ---- Delivering ---- */

static int open_first_piece(struct blob_reader *reader, struct error *err)
{
    struct span *span = reader->first;

    if (span->planned > span->position)
        return 0;
    if (!is_narrow(span) && plan_piece(span, URGENT_POOL_PERCENT))
        return 0;
    return take_narrow_step(reader, err);
}

static bool first_piece_is_there(const struct blob_reader *reader)
{
    return gather_has(&reader->first->gather, shard_at(reader->first, reader->first->position));
}

static int await_first_piece(struct blob_reader *reader, struct error *err)
{
    struct span *span = reader->first;
    int64_t since_us = reader->fetcher.waited_us;

    if (open_first_piece(reader, err) < 0)
        return err->code;
    for (;;) {
        enum gather_state state = advance_span(span, URGENT_POOL_PERCENT);

        if (read_ahead(reader, err) < 0)
            return err->code;
        if (first_piece_is_there(reader))
            break;

        const struct fetch *piece = &span->gather.pieces[shard_at(span, span->position)];
        bool starved = state == GATHER_LACKS_MEMORY && !is_narrow(span) && (!piece->pending || piece->late);

        if ((starved ? take_narrow_step(reader, err) : gather_wait(&span->gather, state, since_us, err)) < 0)
            return err->code;
    }
    if (reader->fetcher.waited_us > since_us)
        reader->window_bytes = MIN(reader->window_bytes + UNIT_BYTES_MAX, WINDOW_BYTES_MAX);
    reader->piece_began_us = clock_monotonic_us();
    return 0;
}

/* Whether the pieces that were delivered may yet help to compute a later one. */
static bool expects_trouble(const struct span *span)
{
    const struct gather *gather = &span->gather;

    for (size_t at = span->planned; at < span->limit; at = piece_end(span, at))
        if (fetcher_prospect(gather->fetcher, gather->source.blob, shard_at(span, at)) >= PROSPECT_SLOW)
            return true;
    return gather_in_trouble(gather);
}

static void retire_piece(struct blob_reader *reader)
{
    struct span *span = reader->first;

    if (clock_monotonic_us() - reader->piece_began_us > SLOW_CLIENT_US)
        reader->window_bytes = MAX(reader->window_bytes / 2, WINDOW_BYTES_MIN);
    if (span->position == span->end) {
        drop_first_span(reader);
    } else if (span->position == span->limit) {
        forget_pieces(reader);
    } else if (!expects_trouble(span)) {
        for (uint32_t shard = 0; shard < span->gather.count; shard++) {
            fetch_close(&reader->fetcher, &span->gather.helpers[shard]);
            if (shard < shard_at(span, span->position))
                fetch_close(&reader->fetcher, &span->gather.pieces[shard]);
        }
    }
}

/* At most one block: the checksums lie between them. */
static struct slice deliver(struct blob_reader *reader)
{
    struct span *span = reader->first;
    const struct fetch *piece = &span->gather.pieces[shard_at(span, span->position)];
    size_t in_block = span->position % unit_bytes_of(span) % BLOCK_BYTES;
    size_t left = piece_end(span, span->position) - span->position;
    struct slice bytes = slice_of(fetch_frame(piece, block_at(span, span->position)) + in_block,
                                  MIN(left, BLOCK_BYTES - in_block));

    span->position += bytes.size;
    reader->piece_is_spent = bytes.size == left;
    return bytes;
}

static int keep_calls_moving(struct blob_reader *reader, struct error *err)
{
    if (clock_monotonic_us() - reader->pumped_us < PUMP_INTERVAL_US)
        return 0;

    bool changed = fetcher_wait(&reader->fetcher, 0);

    reader->pumped_us = clock_monotonic_us();
    return changed ? read_ahead(reader, err) : 0;
}

/* Returns 1 if there are bytes to deliver, and 0 at the end. */
static int prepare(struct blob_reader *reader, struct error *err)
{
    if (reader->first && !reader->piece_is_spent)
        return keep_calls_moving(reader, err) < 0 ? err->code : 1;
    if (reader->first)
        retire_piece(reader);
    if (!reader->first && reader->unspanned == 0)
        return 0;
    if ((!reader->first && add_span(reader, err) < 0) || await_first_piece(reader, err) < 0)
        return err->code;
    return 1;
}

int blob_reader_next(struct blob_reader *reader, struct slice *out, struct error *err)
{
    if (reader->failure.code < 0) {
        *err = reader->failure;
        return err->code;
    }

    int status = prepare(reader, err);

    if (status < 0) {
        reader->failure = *err;
        return status;
    }
    *out = status > 0 ? deliver(reader) : SLICE("");
    return 0;
}

int blob_reader_new(struct session *session, blob_range_source *next, void *context, uint64_t total,
                    struct blob_reader **out, struct error *err)
{
    struct blob_reader *reader = NEW(struct blob_reader);
    /* A range need not start or end with a block. */
    uint64_t blocks = MIN(total / BLOCK_BYTES + 2, UNIT_BYTES_MAX / BLOCK_BYTES);

    fetcher_init(&reader->fetcher, session);
    reader->next_range = next;
    reader->context = context;
    reader->unspanned = total;
    reader->window_bytes = WINDOW_BYTES_START;
    if (total > 0 && fetcher_reserve(&reader->fetcher, blocks * FRAME_BYTES, err) < 0) {
        blob_reader_free(reader);
        return err->code;
    }
    *out = reader;
    return 0;
}

const struct blob *blob_reader_damaged_blob(const struct blob_reader *reader)
{
    return reader->fetcher.damaged_blob;
}

void blob_reader_free(struct blob_reader *reader)
{
    if (!reader)
        return;
    while (reader->first)
        drop_first_span(reader);
    fetcher_release(&reader->fetcher);
    free(reader);
}
