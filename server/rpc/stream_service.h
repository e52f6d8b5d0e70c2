/* stream_service.h - the serving end of a stream (see stream.h). */
#ifndef TARN_RPC_STREAM_SERVICE_H
#define TARN_RPC_STREAM_SERVICE_H

#include "server/rpc/service.h"

/* Answers `incoming`, which has arrived whole, and then each further call on the blocking socket. It returns
 * when the connection ends, falls silent or brings anything but an authentic call. The caller still releases
 * `incoming`. */
void stream_serve(struct incoming *incoming, int socket);

#endif
