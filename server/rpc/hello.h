/* hello.h - the first message each way on a connection, and the keys that follow from the two. Pure.
 *
 * A hello is in the clear. It says how its sender protects calls, so that a mismatch can be named, and brings
 * a random number, so that every connection has a key of its own. The caller's hello can be replayed: only a
 * proof shows that the other end holds the cluster secret now. */
#ifndef TARN_RPC_HELLO_H
#define TARN_RPC_HELLO_H

#include "tarn/base/error.h"
#include "tarn/digest.h"

#define HELLO_NONCE_BYTES 16
#define HELLO_BYTES 94

/* These travel. */
enum protection {
    PROTECTION_CLEAR = 0,
    PROTECTION_SECRET = 1, /* TLS, keyed by the cluster secret */
    PROTECTION_CERTIFICATES = 2,
};

enum role {
    CALLER,
    CALLEE,
};

struct hello {
    uint8_t level;
    uint8_t protection;
    uint32_t node;
    uint8_t cluster_id[16];
    int64_t wall_ms; /* for tarn doctor */
    uint8_t nonce[HELLO_NONCE_BYTES];
};

/* Both hellos as they travel, by role. */
struct hellos {
    uint8_t bytes[2][HELLO_BYTES];
};

void hello_key_init(struct hmac *key, struct slice secret);
/* With no key it gets no MAC: that is the answer to a stranger. The callee's MAC covers the caller's hello.
 */
void hello_encode(const struct hello *hello, const struct hmac *key, enum role sender, struct hellos *hellos);
/* Fails as soon as the bytes that have come cannot be the start of a hello. */
int hello_check_start(struct slice start, struct error *err) MUST_CHECK;
/* Fills *out also when it fails, with ERR_DENIED, for a wrong MAC. */
int hello_decode(const struct hellos *hellos, const struct hmac *key, enum role sender, struct hello *out,
                 struct error *err) MUST_CHECK;
/* Names what keeps the two nodes from talking. ERR_NOT_FOUND if that is only the cluster's id. */
int hello_check_match(const struct hello *ours, const struct hello *theirs, struct error *err) MUST_CHECK;
/* The connection's own key. */
void hello_derive_key(const struct hellos *hellos, const struct hmac *key, struct hmac *out);

#endif
