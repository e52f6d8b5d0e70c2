/* acceptor.h - a store's answers to proposers. store_private.h states the invariants. */
#ifndef METADATA_PAXOS_ACCEPTOR_H
#define METADATA_PAXOS_ACCEPTOR_H

#include "metadata/paxos/message.h"
#include "metadata/store/store_private.h"

struct exchange {
    struct store *store;
    struct arena *arena;
    struct message request, reply;
    const struct partition_set *doubted; /* on these it may not vote yet; NULL if there are none */
    bool must_not_wait; /* for the disk, or for a lock that is held across a write: ERR_BUSY instead */
};

int acceptor_serve(enum record_method method, struct exchange *exchange, struct error *err) MUST_CHECK;
int acceptor_scan(struct exchange *exchange, struct error *err) MUST_CHECK;
int acceptor_usage(struct exchange *exchange, struct error *err) MUST_CHECK;
int acceptor_shelve(struct exchange *exchange, struct error *err) MUST_CHECK;
int acceptor_drop(struct exchange *exchange, struct error *err) MUST_CHECK;

#endif
