/* server.c - starts and stops libmicrohttpd, and turns its callbacks into exchanges. */
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "server/http/acceptor.h"
#include "server/http/certificate.h"
#include "server/http/exchange.h"
#include "server/http/listener.h"
#include "tarn/base/clock.h"
#include "tarn/base/thread.h"

#define DEFAULT_CONNECTIONS_MAX 4096
#define IDLE_TIMEOUT_S 60U
/* Holds a request's head; a body arrives in pieces of about half of it. It is cleared for every request, so a
 * large one slows small requests. */
#define CONNECTION_MEMORY_BYTES (64 * KIB)
#define THREAD_STACK_BYTES (2 * MIB)
#define WATCHED_BODY_BYTES_MIN (64 * KIB)
#define STOP_POLL_US 5000
#define TLS_PRIORITIES "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"

struct http_server {
    struct MHD_Daemon *daemon;
    struct http_handler handler;
    struct http_proxies proxies;
    struct acceptor *acceptor; /* NULL unless the proxies use the PROXY protocol */
    int listener;
    uint16_t port;
    atomic_size_t running; /* requests whose head has been read */
    atomic_size_t connections, connections_limit;
    atomic_bool stopping;
    struct stalls stalls;

    char *cert_file, *key_file; /* NULL for plain HTTP */
    struct mutex certificate_lock;
    struct certificate *certificate;
};

/* The access handler sees only a decoded URL, so the exchange starts here, where the target is still raw. */
static void *on_target(void *context, const char *target, struct MHD_Connection *connection)
{
    struct http_server *server = context;
    struct exchange *exchange =
        exchange_new(connection, target ? target : "", &server->handler, server->cert_file != NULL);

    exchange->proxies = &server->proxies;
    exchange->peer = network_of_socket(
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr);
    if (server->acceptor)
        exchange->proxy_header = acceptor_header_of(server->acceptor, wire_socket(connection));
    return exchange;
}

static size_t leave_escaped(void *context, struct MHD_Connection *connection, char *text)
{
    (void)context;
    (void)connection;
    return strlen(text);
}

static void wait_for_body(struct http_server *server, struct exchange *exchange)
{
    uint64_t size = exchange->request.body_size;

    if (size < WATCHED_BODY_BYTES_MIN || exchange->received == size || exchange->reply.status)
        return;
    if (!exchange->is_watched)
        stalls_watch(&server->stalls, &exchange->watch, wire_socket(exchange->connection));
    exchange->is_watched = true;
    stall_begin(&exchange->watch, exchange->received);
}

static enum MHD_Result on_access(void *context, struct MHD_Connection *connection, const char *url,
                                 const char *method, const char *version, const char *upload,
                                 size_t *upload_size, void **state)
{
    struct http_server *server = context;
    struct exchange *exchange = *state;
    struct slice bytes = slice_of(upload, *upload_size);

    (void)connection;
    (void)url;
    (void)version;
    if (!exchange->head_read)
        atomic_fetch_add(&server->running, 1);
    *upload_size = 0;
    stall_end(&exchange->watch);
    enum MHD_Result result = exchange_advance(exchange, method, bytes, atomic_load(&server->stopping));
    wait_for_body(server, exchange);
    return result;
}

static void on_completed(void *context, struct MHD_Connection *connection, void **state,
                         enum MHD_RequestTerminationCode why)
{
    struct http_server *server = context;
    struct exchange *exchange = *state;

    (void)connection;
    (void)why;
    if (!exchange)
        return;
    bool counted = exchange->head_read;
    *state = NULL;
    if (exchange->is_watched)
        stalls_forget(&server->stalls, &exchange->watch);
    exchange_finish(exchange);
    if (counted)
        atomic_fetch_sub(&server->running, 1);
}

static enum MHD_Result on_accept(void *context, const struct sockaddr *address, socklen_t size)
{
    struct http_server *server = context;
    size_t limit = server->connections_limit;

    (void)address;
    (void)size;
    return limit == 0 || server->connections < limit ? MHD_YES : MHD_NO;
}

/* libmicrohttpd cannot change its certificate, so each session is given ours before its handshake. */
static void on_connection(void *context, struct MHD_Connection *connection, void **state,
                          enum MHD_ConnectionNotificationCode event)
{
    struct http_server *server = context;

    if (event == MHD_CONNECTION_NOTIFY_CLOSED)
        server->connections--;
    else
        server->connections++;
    if (!server->cert_file)
        return;
    if (event == MHD_CONNECTION_NOTIFY_CLOSED) {
        certificate_unref(*state);
        return;
    }
    LOCK_SCOPE(&server->certificate_lock);
    *state = certificate_ref(server->certificate);
    gnutls_credentials_set(
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_GNUTLS_SESSION)->tls_session,
        GNUTLS_CRD_CERTIFICATE, server->certificate->credentials);
}

static struct MHD_Daemon *start_daemon(struct http_server *server, const struct http_options *options)
{
    unsigned flags = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC;
    unsigned connections = options->connections_max ? options->connections_max : DEFAULT_CONNECTIONS_MAX;
    struct MHD_OptionItem listening[2] = {{MHD_OPTION_LISTEN_SOCKET, server->listener, NULL}};
    struct MHD_OptionItem tls[4] = {{MHD_OPTION_END, 0, NULL}};

    if (server->proxies.use_proxy_protocol) {
        flags |= MHD_USE_NO_LISTEN_SOCKET;
        listening[0].option = MHD_OPTION_END;
    }
    if (server->certificate) {
        flags |= MHD_USE_TLS;
        tls[0] = (struct MHD_OptionItem){MHD_OPTION_HTTPS_MEM_CERT, 0, server->certificate->chain_pem.data};
        tls[1] = (struct MHD_OptionItem){MHD_OPTION_HTTPS_MEM_KEY, 0, server->certificate->key_pem.data};
        tls[2] = (struct MHD_OptionItem){MHD_OPTION_HTTPS_PRIORITIES, 0, TLS_PRIORITIES};
    }
    /* clang-format off */
    return MHD_start_daemon(flags, 0, on_accept, server, on_access, server,
                            MHD_OPTION_ARRAY, listening,
                            MHD_OPTION_URI_LOG_CALLBACK, on_target, server,
                            MHD_OPTION_UNESCAPE_CALLBACK, leave_escaped, NULL,
                            MHD_OPTION_NOTIFY_COMPLETED, on_completed, server,
                            MHD_OPTION_NOTIFY_CONNECTION, on_connection, server,
                            MHD_OPTION_CONNECTION_LIMIT, connections,
                            MHD_OPTION_CONNECTION_TIMEOUT, IDLE_TIMEOUT_S,
                            MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_MEMORY_BYTES,
                            MHD_OPTION_THREAD_STACK_SIZE, (size_t)THREAD_STACK_BYTES,
                            MHD_OPTION_ARRAY, tls,
                            MHD_OPTION_END);
    /* clang-format on */
}

static void server_free(struct http_server *server)
{
    acceptor_free(server->acceptor);
    certificate_unref(server->certificate);
    free(server->cert_file);
    free(server->key_file);
    free(server);
}

static int start(struct http_server *server, const struct http_options *options, struct error *err)
{
    if (options->tls_cert_file || options->tls_key_file) {
        if (certificate_load(options->tls_cert_file, options->tls_key_file, &server->certificate, err) < 0)
            return err->code;
        server->cert_file = memory_string(slice_from(options->tls_cert_file));
        server->key_file = memory_string(slice_from(options->tls_key_file));
    }
    server->listener = listener_open(options->address, &server->port, err);
    if (server->listener < 0)
        return err->code;
    /* If this fails, libmicrohttpd closes the socket, if it was given it. */
    server->daemon = start_daemon(server, options);
    if (!server->daemon && server->proxies.use_proxy_protocol)
        close(server->listener);
    if (!server->daemon)
        return error_set(err, ERR_IO, "cannot serve HTTP on '%s'; check the limits on threads and open files",
                         options->address);
    return 0;
}

int http_server_start(const struct http_options *options, struct http_server **out, struct error *err)
{
    struct http_server *server = NEW(struct http_server);

    server->handler = options->handler;
    server->proxies = options->proxies;
    if (start(server, options, err) < 0) {
        server_free(server);
        return err->code;
    }
    if (server->proxies.use_proxy_protocol) {
        server->acceptor = acceptor_new(server->listener, &server->proxies, server->daemon);
        if (acceptor_start(server->acceptor, err) < 0) {
            http_server_stop(server, 0);
            return err->code;
        }
    }
    *out = server;
    return 0;
}

uint16_t http_server_port(const struct http_server *server)
{
    return server->port;
}

size_t http_server_running(const struct http_server *server)
{
    return server->running;
}

void http_server_limit_connections(struct http_server *server, size_t count)
{
    server->connections_limit = count;
}

void http_server_drop_stalled_uploads(struct http_server *server, int64_t stalled_ms)
{
    stalls_drop(&server->stalls, stalled_ms);
}

int http_server_reload_tls(struct http_server *server, struct error *err)
{
    struct certificate *fresh = NULL;

    if (!server->cert_file)
        return 0;
    if (certificate_load(server->cert_file, server->key_file, &fresh, err) < 0)
        return err->code;

    LOCK_SCOPE(&server->certificate_lock);
    certificate_unref(server->certificate);
    server->certificate = fresh;
    return 0;
}

void http_server_stop(struct http_server *server, int64_t grace_ms)
{
    if (!server)
        return;

    int64_t deadline_ms = clock_monotonic_ms() + grace_ms;
    atomic_store(&server->stopping, true);
    /* The socket is ours again, but may be closed only after the daemon. Shut down, it refuses newcomers. */
    MHD_socket listener = server->acceptor ? server->listener : MHD_quiesce_daemon(server->daemon);
    if (server->acceptor)
        acceptor_stop(server->acceptor);
    else if (listener != MHD_INVALID_SOCKET)
        shutdown(listener, SHUT_RDWR);
    while (atomic_load(&server->running) > 0 && clock_monotonic_ms() < deadline_ms)
        clock_sleep_us(STOP_POLL_US);
    MHD_stop_daemon(server->daemon);
    if (listener != MHD_INVALID_SOCKET)
        close(listener);
    server_free(server);
}
