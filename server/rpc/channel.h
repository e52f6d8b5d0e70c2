/* channel.h - the links that fanouts borrow, and the calls that they leave behind.
 *
 * A straggler stays in its channel, where the next borrower moves it along for free. A janitor does that for
 * channels that nobody borrows. So leaving a call behind costs no hand-off, and keeps its connection. */
#ifndef TARN_RPC_CHANNEL_H
#define TARN_RPC_CHANNEL_H

#include "server/rpc/remote_call.h"

struct channel {
    struct link *link;
    struct channel *next;
    struct remote_call *orphans; /* newest first */
};

/* Thread-safe. */
struct channels;

/* Both arguments outlive the result. */
struct channels *channels_new(struct transport *transport, struct peer_table *table);
/* Gives the stragglers a second to finish, then drops them. */
void channels_drain(struct channels *channels);
/* Every channel must be back. */
void channels_free(struct channels *channels);

/* NULL if no link can be made. */
struct channel *channel_borrow(struct channels *channels);
void channel_return(struct channels *channels, struct channel *channel);
/* Takes over a running call, which ends by itself or at its deadline. */
void channel_adopt(struct channel *channel, struct remote_call *remote);

#endif
