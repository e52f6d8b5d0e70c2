/* dialer.h - a link's use of libcurl. Over TLS it carries whole transfers. Otherwise it only finds the
 * address and connects, and hands the transfer back with its connection. */
#ifndef TARN_RPC_DIALER_H
#define TARN_RPC_DIALER_H

#include <poll.h>

#include "server/rpc/link.h"

#define CONNECTIONS_KEPT_MAX 96L
/* Below the port's idle timeout, so that a connection is rarely closed just as it is reused. */
#define CONNECTION_IDLE_S_MAX 45L

struct dialer;

/* Takes the socket over. It does not block. */
typedef void dialer_connected(void *context, int socket, const char *address, struct transfer *transfer);

/* NULL if libcurl cannot start. */
struct dialer *dialer_new(const struct link_tls *tls, dialer_connected *connected, void *context);
void dialer_free(struct dialer *dialer);
/* `is_repeat` says that the call may have run already. Nothing is sent before dialer_advance. */
void dialer_start(struct dialer *dialer, const char *address, struct transfer *transfer, bool is_repeat);
void dialer_abort(struct dialer *dialer, struct transfer *transfer);
bool dialer_is_busy(const struct dialer *dialer);
/* Until libcurl has something to do, or one of the others is ready. */
void dialer_wait(struct dialer *dialer, const struct pollfd *others, size_t count, int wait_ms);
void dialer_advance(struct dialer *dialer);

/* `http_status` is 0 if there was none. */
void transfer_end(struct transfer *transfer, long http_status);

#endif
