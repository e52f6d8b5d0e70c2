/* tls.h - TLS 1.3 between nodes: all use of libssl. The calls on a session return as those of socket.h do; a
 * failure that is TLS's own is ERR_DENIED. */
#ifndef TARN_RPC_TLS_H
#define TARN_RPC_TLS_H

#include "server/rpc/hello.h"

/* All NULL: sessions are keyed by a pre-shared key. With no `ca_file`, the system's authorities count. */
struct tls_files {
    const char *cert_file, *key_file, *ca_file;
};

/* What sessions are made from. Thread-safe. */
struct tls_context;

/* The file names must outlive it. */
int tls_context_new(const struct tls_files *files, struct tls_context **out, struct error *err) MUST_CHECK;
/* Reads the files again, for new sessions. After a failure the old ones stay in use. */
int tls_context_reload(struct tls_context *context, struct error *err) MUST_CHECK;
/* NULL is allowed. */
void tls_context_free(struct tls_context *context);

/* For one thread at a time. */
struct tls;

/* With certificates, a caller checks the callee's against `host`, and `psk` is not used. The socket stays the
 * owner's. */
int tls_new(struct tls_context *context, int socket, enum role role, const char *host,
            const uint8_t psk[SHA256_BYTES], struct tls **out, struct error *err) MUST_CHECK;
/* NULL is allowed. */
void tls_free(struct tls *tls);
/* 1 once the handshake is over. */
int tls_shake(struct tls *tls, struct error *err) MUST_CHECK;
/* Whether the last call stopped for room to write, rather than for bytes to read. */
bool tls_wants_to_write(const struct tls *tls);
/* A value that only the two ends of this session share. */
int tls_export(struct tls *tls, uint8_t out[SHA256_BYTES], struct error *err) MUST_CHECK;
/* Sends one record from the pieces. After a 0, the next call must give the same. */
int tls_send(struct tls *tls, const struct slice *pieces, size_t count, size_t *sent, int flags,
             struct error *err) MUST_CHECK;
/* It reads ahead, so poll only after a 0. */
int tls_receive(struct tls *tls, uint8_t *room, size_t size, size_t *count, struct error *err) MUST_CHECK;

#endif
