/* local_call.h - one call to this node, run by its caller or by a worker. */
#ifndef TARN_RPC_LOCAL_CALL_H
#define TARN_RPC_LOCAL_CALL_H

#include "server/rpc/peers.h"

/* How workers reach the thread that waits for them. It lives until the last of them lets go. */
struct doorbell {
    struct mutex lock; /* also guards `ended` and `abandoned` of its calls */
    struct condition rung;
    bool unheard;
    struct link *sleeping_on; /* set while the owner waits on the network instead of on `rung` */
    size_t references;
};

struct doorbell *doorbell_new(void);
void doorbell_unref(struct doorbell *bell);
/* Returns when a call has ended, the link (which may be NULL) has made progress, or at until_ms. */
void doorbell_wait(struct doorbell *bell, struct link *link, int64_t until_ms);

struct local_call {
    struct local_call *next;
    struct peers *peers;
    struct doorbell *bell; /* NULL unless a worker has it */
    struct peer_call call;
    int64_t began_us;
    bool ended, abandoned;
    struct listener listener; /* of a straggler */
    struct error error;
    struct peer_reply reply;
    uint8_t head[];
};

struct local_call *local_call_new(struct peers *peers, const struct peer_call *call);
/* Afterwards the call has ended, unless its handler wants a worker. */
void local_call_run(struct local_call *local);
/* Hands the call to a worker. If that fails, the call has ended with the error. */
void local_call_submit(struct local_call *local, struct doorbell *bell);
bool local_call_has_ended(struct local_call *local);
/* For a call that has ended. The result points into the call, or into its reply room. */
void local_call_conclude(struct local_call *local, struct peer_result *result);
/* Frees it now, or when its worker is done. NULL is allowed. */
void local_call_abandon(struct local_call *local);

#endif
