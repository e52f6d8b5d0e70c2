/* listener.h - the listening socket. */
#ifndef TARN_HTTP_LISTENER_H
#define TARN_HTTP_LISTENER_H

#include <stdint.h>

#include "tarn/base/error.h"

/* Returns the descriptor, which the caller closes. */
int listener_open(const char *address, uint16_t *port, struct error *err) MUST_CHECK;

#endif
