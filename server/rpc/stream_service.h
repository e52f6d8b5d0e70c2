/* stream_service.h - the serving end of a connection. */
#ifndef TARN_RPC_STREAM_SERVICE_H
#define TARN_RPC_STREAM_SERVICE_H

#include "server/rpc/connection.h"
#include "server/rpc/service.h"

/* Answers each call on an open connection whose socket blocks. It returns when the connection ends, falls
 * silent or brings anything but an authentic call. */
void stream_serve(struct service *service, struct connection *connection);

#endif
