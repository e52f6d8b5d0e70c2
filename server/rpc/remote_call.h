/* remote_call.h - one call to another node: its frame out, and its reply checked on the way in. */
#ifndef TARN_RPC_REMOTE_CALL_H
#define TARN_RPC_REMOTE_CALL_H

#include "server/rpc/frame.h"
#include "server/rpc/link.h"
#include "server/rpc/peer_table.h"
#include "tarn/peer.h"

struct listener {
    straggler_listener *listen;
    void *context;
};

struct remote_call {
    struct transfer transfer; /* first */
    struct remote_call *next;
    struct peer_call call; /* its head is not kept */
    int64_t began_us;
    bool orphaned;            /* its fanout does not want the reply */
    struct listener listener; /* but this does, if it is set */
    struct buffer front;
    struct buffer reply; /* its head, and its bulk if the call brought no room */
    struct frame_reader reader;
};

struct remote_call *remote_call_new(uint32_t self, const struct peer_call *call);
/* It must have ended. NULL is allowed. */
void remote_call_free(struct remote_call *remote);
/* True once it has ended; a call past its deadline is aborted here. */
bool remote_call_check(struct remote_call *remote, struct link *link, int64_t now_ms);
/* For a call that has ended: tells the peer table, and fills `result`, which points into the call. */
void remote_call_conclude(struct remote_call *remote, struct peer_table *table, struct peer_result *result);

#endif
