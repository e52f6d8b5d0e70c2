/* sigv4.h - what those who make and those who check a version 4 signature share. Pure. */
#ifndef TARN_SIGV4_H
#define TARN_SIGV4_H

#include "tarn/digest.h"

#define UNSIGNED_PAYLOAD "UNSIGNED-PAYLOAD"

/* `scope` is DATE/REGION/SERVICE/aws4_request. */
void sigv4_derive_key(struct slice secret, struct slice scope, struct hmac *key);

#endif
