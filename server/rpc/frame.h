/* frame.h - a call or a reply on the wire. Pure.
 *
 *   frame = size (2 bytes, big-endian), sealed envelope, HMAC-SHA256 of both, head, bulk
 *
 * The envelope holds the head's SHA-256 and both sizes, so a receiver knows the sender holds the cluster
 * secret before it sets any memory aside. Bulk is guarded against damage only, not against forgery: that
 * takes TLS. */
#ifndef TARN_RPC_FRAME_H
#define TARN_RPC_FRAME_H

#include "tarn/base/error.h"
#include "tarn/digest.h"

#define ENVELOPE_BYTES_MAX 1024

struct envelope {
    bool is_reply;
    uint32_t from_node, to_node;
    uint64_t nonce; /* a reply repeats its call's */
    uint64_t revision;
    uint8_t method;
    uint32_t timeout_ms;
    bool caller_verifies_bulk; /* of the reply, which then carries no CRC */
    int code;
    struct slice message;
    size_t head_size, bulk_size;
    uint8_t head_hash[SHA256_BYTES];
    uint32_t bulk_crc;
};

/* A key that serves this cluster alone, even if another has the same secret. */
void frame_key_init(struct hmac *key, struct slice secret, const uint8_t cluster_id[16]);

/* Appends all of the frame but its bulk. It works out the sizes, hash and CRC itself. Bulk that needs
 * no CRC may be given by the envelope's bulk_size alone. */
void frame_encode(const struct hmac *key, const struct envelope *envelope, struct slice head,
                  struct slice bulk, struct buffer *out);

/* Zero it and set `key`. */
struct frame_reader {
    const struct hmac *key;
    bool has_envelope;
    struct envelope envelope;
    uint8_t *head, *bulk; /* the owner's rooms */
    size_t received;      /* of the prologue, then of head and bulk */
    uint8_t prologue[2 + ENVELOPE_BYTES_MAX + SHA256_BYTES];
};

enum {
    FRAME_NEEDS_BYTES = 0,
    FRAME_NEEDS_ROOM = 1
};

/* Takes bytes off *input. Once, it stops with FRAME_NEEDS_ROOM: the envelope is authentic, and the owner sets
 * `head` and `bulk` to rooms of its sizes before calling again. ERR_DENIED for a wrong MAC. */
int frame_reader_feed(struct frame_reader *reader, struct slice *input, struct error *err) MUST_CHECK;
/* Where the rest of the bulk goes, once its turn has come; else NULL. It may be fed from there. */
uint8_t *frame_reader_bulk_room(const struct frame_reader *reader, size_t *size);
/* Checks that the frame is whole and undamaged. */
int frame_reader_finish(const struct frame_reader *reader, struct error *err) MUST_CHECK;

#endif
