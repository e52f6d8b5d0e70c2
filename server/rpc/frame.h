/* frame.h - a call or a reply. Pure.
 *
 *   frame = front, bulk
 *   front = size (2 bytes, big-endian), sealed envelope, head
 *
 * The envelope holds both sizes, so a receiver can set memory aside, and read bulk straight into it. */
#ifndef TARN_RPC_FRAME_H
#define TARN_RPC_FRAME_H

#include "tarn/peer.h"

#define ENVELOPE_BYTES_MAX 1024
#define FRAME_FRONT_BYTES_MAX (2 + ENVELOPE_BYTES_MAX + PEER_HEAD_BYTES_MAX)

struct envelope {
    bool is_reply;
    uint32_t from_node, to_node;
    uint64_t revision;
    uint8_t method;
    uint32_t timeout_ms;
    bool caller_verifies_bulk; /* of the reply, which then carries no CRC */
    int code;
    struct slice message;
    size_t head_size, bulk_size;
    uint32_t bulk_crc;
};

/* Appends the front. It works out the sizes and the CRC itself. Bulk that needs no CRC may be given by the
 * envelope's bulk_size alone. */
void frame_encode(const struct envelope *envelope, struct slice head, struct slice bulk, struct buffer *out);

/* Zero-initialise it. */
struct frame_reader {
    bool has_envelope;
    struct envelope envelope;
    uint8_t *head, *bulk; /* the owner's rooms */
    size_t received;      /* of the prologue, then of head and bulk */
    uint8_t prologue[2 + ENVELOPE_BYTES_MAX];
};

enum {
    FRAME_NEEDS_BYTES = 0,
    FRAME_NEEDS_ROOM = 1
};

/* Takes bytes off *input. Once, it stops with FRAME_NEEDS_ROOM: the envelope has come, and the owner sets
 * `head` and `bulk` to rooms of its sizes before calling again. */
int frame_reader_feed(struct frame_reader *reader, struct slice *input, struct error *err) MUST_CHECK;
/* Where the rest of the bulk goes, once its turn has come; else NULL. It may be fed from there. */
uint8_t *frame_reader_bulk_room(const struct frame_reader *reader, size_t *size);
/* Checks that the frame is whole, and its bulk undamaged. */
int frame_reader_finish(const struct frame_reader *reader, struct error *err) MUST_CHECK;

#endif
