/* peer.c - frames, and the heads of replies. node.c has the calls. */
#include <stdlib.h>

#include "metadata/message.h"
#include "metadata/row.h"
#include "server/drive/messages.h"
#include "server/rpc/frame.h"
#include "tarn/release.h"
#include "tests/fuzz/fuzz.h"

/* ---- Frames ---- */

/* The rooms are of just the size that was asked for, so the sanitizer sees any overrun. */
static int feed(struct frame_reader *reader, struct slice input, size_t piece_size, struct error *err)
{
    for (; input.size > 0; input = slice_skip(input, piece_size))
        for (struct slice piece = slice_take(input, piece_size); piece.size > 0;) {
            int code = frame_reader_feed(reader, &piece, err);

            if (code < 0)
                return code;
            if (code == FRAME_NEEDS_ROOM) {
                CHECK(!reader->head && reader->envelope.head_size <= PEER_HEAD_BYTES_MAX &&
                      reader->envelope.bulk_size <= PEER_BULK_BYTES_MAX);
                reader->head = malloc(reader->envelope.head_size);
                reader->bulk = malloc(reader->envelope.bulk_size);
            }
        }
    return frame_reader_finish(reader, err);
}

static int recode_frame(struct slice input, struct arena *arena, struct buffer *out, struct error *err)
{
    struct frame_reader reader = {0};
    const struct envelope *envelope = &reader.envelope;
    int code = feed(&reader, input, 1 + input.size % 61, err);

    (void)arena;
    if (code == 0) {
        struct slice bulk = slice_of(reader.bulk, envelope->bulk_size);

        frame_encode(envelope, slice_of(reader.head, envelope->head_size), bulk, out);
        buffer_add(out, bulk);
    }
    free(reader.head);
    free(reader.bulk);
    return code;
}

static void run_frame(struct slice input, struct arena *arena)
{
    fuzz_round_trip(recode_frame, input, arena);
}

static void seed_frame(struct arena *arena)
{
    const struct envelope envelopes[] = {
        {.from_node = 1, .to_node = 2, .revision = 4, .method = METHOD_READ, .timeout_ms = 5},
        {.is_reply = true, .caller_verifies_bulk = true, .code = ERR_STALE, .message = SLICE("stale")},
    };
    SCOPED(buffer) input = {0};

    (void)arena;
    for (size_t i = 0; i < COUNT_OF(envelopes); i++) {
        frame_encode(&envelopes[i], SLICE("head"), SLICE("bulk"), &input);
        buffer_add_string(&input, "bulk");
        fuzz_seed(&input);
    }
}

const struct target frame_target = {"frame", run_frame, .seed = seed_frame};

/* ---- Replies ---- */

static int recode_message(struct slice input, struct arena *arena, struct buffer *out, struct error *err)
{
    struct message message;

    if (message_decode(input, arena, &message, err) < 0)
        return err->code;
    message_encode(&message, out);
    return 0;
}

static int recode_shard_page(struct slice input, struct arena *arena, struct buffer *out, struct error *err)
{
    struct shard_page page = {0};

    if (shard_list_parse_reply(input, arena, &page, err) < 0)
        return err->code;
    for (const struct listed_shard *shard = page.shards.items;
         shard && shard < page.shards.items + page.shards.count; shard++)
        shard_reply_add_shard(shard->offset, &shard->header, shard->writing, out);
    if (page.more)
        shard_reply_more(page.next_offset, out);
    return 0;
}

static int recode_segment_page(struct slice input, struct arena *arena, struct buffer *out, struct error *err)
{
    struct segment_page page = {0};

    if (shard_segments_parse_reply(input, arena, &page, err) < 0)
        return err->code;
    for (size_t i = 0; i < page.segments.count; i++)
        shard_reply_add_segment(page.segments.items[i], out);
    return 0;
}

static int recode_location(struct slice input, struct arena *arena, struct buffer *out, struct error *err)
{
    struct shard_location location;

    (void)arena;
    if (shard_write_parse_reply(input, &location, err) < 0)
        return err->code;
    shard_reply_location(&location, out);
    return 0;
}

static int recode_fates(struct slice input, struct arena *arena, struct buffer *out, struct error *err)
{
    enum shard_fate fates[2];

    (void)arena;
    if (shard_delete_parse_reply(input, fates, COUNT_OF(fates), err) < 0)
        return err->code;
    shard_reply_fates(fates, COUNT_OF(fates), out);
    return 0;
}

static void run_message(struct slice input, struct arena *arena)
{
    static recoder *const recoders[] = {recode_message, recode_shard_page, recode_segment_page,
                                        recode_location, recode_fates};
    bool pinned[2] = {0};
    struct error err;

    for (size_t i = 0; i < COUNT_OF(recoders); i++)
        fuzz_round_trip(recoders[i], input, arena);
    CHECK(pin_answers_parse(input, pinned, COUNT_OF(pinned), &err) <= 0);
}

static void seed_message(struct arena *arena)
{
    struct message message = {.key = SLICE("key"), .ballot = {1, 2}, .row = sample_row(arena), .clock_us = 3};
    struct shard_header header = sample_shard_header();
    SCOPED(buffer) input = {0};

    message_add(&message, arena, (struct item){SLICE("key"), {4, 5}, 6, SLICE("page")});
    message_encode(&message, &input);
    fuzz_seed(&input);
    shard_reply_add_shard(4096, &header, true, &input);
    shard_reply_more(8192, &input);
    fuzz_seed(&input);
    shard_reply_add_segment(1, &input);
    fuzz_seed(&input);
    shard_reply_location(&(struct shard_location){1, 2, 4096}, &input);
    fuzz_seed(&input);
    shard_reply_fates((const enum shard_fate[]){SHARD_GONE, SHARD_FOREIGN}, 2, &input);
    fuzz_seed(&input);
}

const struct target message_target = {"message", run_message, .seed = seed_message};
