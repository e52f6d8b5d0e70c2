/* service.h - this node's side of a call: finding the handler and running it. Thread-safe. */
#ifndef TARN_RPC_SERVICE_H
#define TARN_RPC_SERVICE_H

#include "server/rpc/frame.h"
#include "tarn/peer.h"

struct service {
    struct peer_options options; /* without the secret and the file names */
    /* Apart, so that a flood of shard data cannot hold up record calls. */
    struct pool *head_pool, *bulk_pool;
    struct {
        peer_handler *run;
        void *context;
    } handlers[PEER_METHODS_END];
};

void service_init(struct service *service, const struct peer_options *options);
void service_release(struct service *service);
int service_run(struct service *service, uint8_t method, const struct peer_request *request,
                struct peer_reply *reply, struct error *err);
void peer_reply_release(struct peer_reply *reply);

/* A call from another node, as its bytes arrive. Set `service`, and zero the rest. */
struct incoming {
    struct service *service;
    size_t file_bytes_min; /* unless 0, the transport sends reply.bulk_file behind the frame's two slices */
    struct frame_reader reader;
    int64_t deadline_ms;
    struct chunk *head, *bulk;
    struct error failure; /* once the envelope has come: the rest of it is dropped, and this is the answer */
    struct peer_reply reply;
    struct buffer front;
};

/* False if the envelope cannot be read, so that there is nobody to reply to. */
bool incoming_feed(struct incoming *incoming, struct slice bytes) MUST_CHECK;
/* Where the next *size bytes belong, or NULL. Bytes that are fed from there are not copied. */
uint8_t *incoming_bulk_room(const struct incoming *incoming, size_t *size);
/* Runs the call. The reply frame is the two slices, one after the other. False as above. */
bool incoming_answer(struct incoming *incoming, struct slice frame[2]) MUST_CHECK;
void incoming_release(struct incoming *incoming);

#endif
