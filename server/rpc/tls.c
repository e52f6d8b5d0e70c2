#include "server/rpc/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "server/rpc/socket.h"
#include "tarn/base/memory.h"
#include "tarn/base/thread.h"

#define CIPHER_SUITE "TLS_AES_128_GCM_SHA256"
#define PSK_IDENTITY "tarn"
#define EXPORTER_LABEL "EXPERIMENTAL tarn peer proof"
#define RECORD_BYTES_MAX SSL3_RT_MAX_PLAIN_LENGTH

struct tls_context {
    struct tls_files files;
    BIO_METHOD *socket_method;
    struct mutex lock;
    SSL_CTX *settings;
};

struct tls {
    SSL *session;
    int socket;
    int send_flags;
    uint8_t psk[SHA256_BYTES];
    struct error *err; /* the running call's */
    bool is_broken;    /* the socket has failed, and `err` says how */
};

static int explain(struct error *err, int code, const char *what, const char *name)
{
    unsigned long cause = ERR_peek_error();
    const char *reason =
        ERR_SYSTEM_ERROR(cause) ? strerror(ERR_GET_REASON(cause)) : ERR_reason_error_string(cause);

    error_set(err, code, "%s%s: %s", what, name, reason ? reason : "no reason is known");
    ERR_clear_error();
    return code;
}

/* ---- The socket under a session. libssl's own cannot tell the kernel that another record follows. ---- */

static int report(BIO *bio, int progress, int retry_flag)
{
    struct tls *tls = BIO_get_data(bio);

    BIO_clear_retry_flags(bio);
    if (progress == 0)
        BIO_set_flags(bio, retry_flag | BIO_FLAGS_SHOULD_RETRY);
    tls->is_broken |= progress < 0;
    return progress > 0;
}

static int write_socket(BIO *bio, const char *bytes, size_t size, size_t *count)
{
    struct tls *tls = BIO_get_data(bio);
    struct slice piece = slice_of(bytes, size);

    *count = 0;
    return report(bio, socket_send(tls->socket, &piece, 1, count, tls->send_flags, tls->err),
                  BIO_FLAGS_WRITE);
}

static int read_socket(BIO *bio, char *room, size_t size, size_t *count)
{
    struct tls *tls = BIO_get_data(bio);

    *count = 0;
    return report(bio, socket_receive(tls->socket, (uint8_t *)room, size, count, 0, tls->err),
                  BIO_FLAGS_READ);
}

static long control_socket(BIO *bio, int command, long number, void *pointer)
{
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

/* ---- Settings ---- */

static unsigned find_psk(SSL *session, const char *identity, unsigned char *psk, unsigned size)
{
    const struct tls *tls = BIO_get_data(SSL_get_rbio(session));

    if (strcmp(identity, PSK_IDENTITY) != 0 || size < sizeof tls->psk)
        return 0;
    memcpy(psk, tls->psk, sizeof tls->psk);
    return sizeof tls->psk;
}

static unsigned offer_psk(SSL *session, const char *hint, char *identity, unsigned identity_size,
                          unsigned char *psk, unsigned size)
{
    (void)hint;
    (void)snprintf(identity, identity_size, PSK_IDENTITY);
    return find_psk(session, identity, psk, size);
}

static int load_files(SSL_CTX *settings, const struct tls_files *files, struct error *err)
{
    SSL_CTX_set_default_passwd_cb_userdata(settings, ""); /* or libssl would ask the terminal */
    if (SSL_CTX_use_certificate_chain_file(settings, files->cert_file) != 1)
        return explain(err, ERR_INVALID, "cannot use the PEM certificate in ", files->cert_file);
    if (SSL_CTX_use_PrivateKey_file(settings, files->key_file, SSL_FILETYPE_PEM) != 1 ||
        SSL_CTX_check_private_key(settings) != 1)
        return explain(err, ERR_INVALID, "cannot use the certificate's unencrypted PEM key in ",
                       files->key_file);
    if (files->ca_file ? SSL_CTX_load_verify_file(settings, files->ca_file) != 1
                       : SSL_CTX_set_default_verify_paths(settings) != 1)
        return explain(err, ERR_INVALID, "cannot use the authorities in ",
                       files->ca_file ? files->ca_file : "the system's store");
    /* An intermediate authority, or a node's own certificate, may be the one that is trusted. */
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(settings), X509_V_FLAG_PARTIAL_CHAIN);
    return 0;
}

static int configure(SSL_CTX *settings, const struct tls_files *files, struct error *err)
{
    if (!settings || SSL_CTX_set_min_proto_version(settings, TLS1_3_VERSION) != 1 ||
        SSL_CTX_set_ciphersuites(settings, CIPHER_SUITE) != 1 || SSL_CTX_set_num_tickets(settings, 0) != 1)
        return explain(err, ERR_UNSUPPORTED, "cannot set up TLS 1.3", "");
    /* The system's configuration must not turn the ephemeral exchange off. */
    SSL_CTX_clear_options(settings, SSL_OP_ALLOW_NO_DHE_KEX | SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
    SSL_CTX_set_session_cache_mode(settings, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_mode(settings, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    /* Into a buffer of one record: libssl moves all that it has read ahead each time it starts a record. */
    SSL_CTX_set_read_ahead(settings, 1);
    if (files->cert_file)
        return load_files(settings, files, err);
    SSL_CTX_set_psk_client_callback(settings, offer_psk);
    SSL_CTX_set_psk_server_callback(settings, find_psk);
    return 0;
}

int tls_context_reload(struct tls_context *context, struct error *err)
{
    ERR_clear_error();
    SSL_CTX *fresh = SSL_CTX_new(TLS_method());

    if (configure(fresh, &context->files, err) < 0) {
        SSL_CTX_free(fresh);
        return err->code;
    }
    LOCK_SCOPE(&context->lock);
    SSL_CTX_free(context->settings); /* each session has a reference of its own */
    context->settings = fresh;
    return 0;
}

int tls_context_new(const struct tls_files *files, struct tls_context **out, struct error *err)
{
    struct tls_context *context = NEW(struct tls_context);
    BIO_METHOD *method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "peer socket");

    context->files = *files;
    context->socket_method = method;
    int code = method && BIO_meth_set_write_ex(method, write_socket) &&
                       BIO_meth_set_read_ex(method, read_socket) && BIO_meth_set_ctrl(method, control_socket)
                   ? tls_context_reload(context, err)
                   : explain(err, ERR_UNSUPPORTED, "cannot set up TLS 1.3", "");
    if (code < 0)
        tls_context_free(context);
    else
        *out = context;
    return code;
}

void tls_context_free(struct tls_context *context)
{
    if (!context)
        return;
    SSL_CTX_free(context->settings);
    BIO_meth_free(context->socket_method);
    free(context);
}

/* ---- Sessions ---- */

/* With a pre-shared key no authority is trusted, so a callee that shows a certificate instead is refused. */
static bool prepare_caller(SSL *session, const char *host)
{
    SSL_set_connect_state(session);
    SSL_set_verify(session, SSL_VERIFY_PEER, NULL);
    SSL_set_hostflags(session, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    return SSL_set1_host(session, host) == 1; /* which takes an IP address too */
}

int tls_new(struct tls_context *context, int socket, enum role role, const char *host,
            const uint8_t psk[SHA256_BYTES], struct tls **out, struct error *err)
{
    struct tls *tls = NEW(struct tls);

    tls->socket = socket;
    memcpy(tls->psk, psk, sizeof tls->psk);
    mutex_lock(&context->lock);
    tls->session = SSL_new(context->settings);
    mutex_unlock(&context->lock);
    BIO *bio = tls->session ? BIO_new(context->socket_method) : NULL;
    if (bio) {
        BIO_set_data(bio, tls);
        SSL_set_bio(tls->session, bio, bio);
        SSL_set_accept_state(tls->session);
    }
    if (!bio || (role == CALLER && !prepare_caller(tls->session, host))) {
        tls_free(tls);
        return explain(err, ERR_DENIED, "cannot start TLS", "");
    }
    *out = tls;
    return 0;
}

void tls_free(struct tls *tls)
{
    if (!tls)
        return;
    SSL_free(tls->session);
    explicit_bzero(tls->psk, sizeof tls->psk);
    free(tls);
}

static void begin_call(struct tls *tls, int send_flags, struct error *err)
{
    if (ERR_peek_error() != 0) /* which is much quicker than clearing */
        ERR_clear_error();
    tls->send_flags = send_flags;
    tls->err = err;
}

static int end_call(struct tls *tls, int result)
{
    if (result == 1)
        return 1;
    int cause = SSL_get_error(tls->session, result);
    if (cause == SSL_ERROR_WANT_READ || cause == SSL_ERROR_WANT_WRITE)
        return 0;
    long verdict = SSL_get_verify_result(tls->session);
    if (verdict == X509_V_OK && !tls->is_broken)
        return explain(tls->err, ERR_DENIED, "TLS failed", "");
    ERR_clear_error();
    return verdict == X509_V_OK ? ERR_UNAVAILABLE
                                : error_set(tls->err, ERR_DENIED, "its certificate is not accepted: %s",
                                            X509_verify_cert_error_string(verdict));
}

int tls_shake(struct tls *tls, struct error *err)
{
    begin_call(tls, 0, err);
    return end_call(tls, SSL_do_handshake(tls->session));
}

bool tls_wants_to_write(const struct tls *tls)
{
    return SSL_want_write(tls->session);
}

int tls_export(struct tls *tls, uint8_t out[SHA256_BYTES], struct error *err)
{
    if (SSL_export_keying_material(tls->session, out, SHA256_BYTES, EXPORTER_LABEL, strlen(EXPORTER_LABEL),
                                   NULL, 0, 0) != 1)
        return explain(err, ERR_DENIED, "TLS failed", "");
    return 0;
}

/* Short pieces share a record, which costs a copy. A long one goes from where it lies. */
int tls_send(struct tls *tls, const struct slice *pieces, size_t count, size_t *sent, int flags,
             struct error *err)
{
    uint8_t gathered[RECORD_BYTES_MAX];
    struct slice record = slice_of(gathered, 0);
    size_t skip = *sent, left = 0, written = 0;

    for (size_t i = 0; i < count; i++) {
        struct slice rest = slice_skip(pieces[i], skip);
        struct slice part = slice_take(rest, sizeof gathered - record.size);

        skip -= MIN(skip, pieces[i].size);
        left += rest.size;
        if (part.size == sizeof gathered) {
            record = part;
        } else if (part.size > 0) {
            memcpy(gathered + record.size, part.data, part.size);
            record.size += part.size;
        }
    }
    begin_call(tls, left > record.size ? MSG_MORE : flags, err);
    int progress = end_call(tls, SSL_write_ex(tls->session, record.data, record.size, &written));
    *sent += written;
    return progress;
}

int tls_receive(struct tls *tls, uint8_t *room, size_t size, size_t *count, struct error *err)
{
    begin_call(tls, 0, err);
    return end_call(tls, SSL_read_ex(tls->session, room, size, count));
}
