#include "server/rpc/port.h"

#include <stdlib.h>

#include "server/rpc/stream.h"
#include "server/rpc/stream_service.h"
#include "tarn/base/clock.h"
#include "tarn/http.h"

#define CONNECTIONS_MAX 16384

struct peer_port {
    struct http_server *server;
};

struct served_call {
    struct incoming incoming;
    struct slice frame[2];
};

static void refuse(struct http_request *request)
{
    http_reply_text(request, 403, "text/plain", SLICE("This port is for the nodes of a tarn cluster.\n"));
}

static void on_begin(void *service, struct http_request *request)
{
    if (request->method != HTTP_POST) {
        refuse(request);
        return;
    }
    struct served_call *call = ARENA_NEW(&request->arena, struct served_call);
    incoming_init(&call->incoming, service);
    request->state = call;
}

static void on_body(void *service, struct http_request *request, struct slice bytes)
{
    struct served_call *call = request->state;

    (void)service;
    if (!incoming_feed(&call->incoming, bytes))
        refuse(request);
}

static void converse(void *incoming, int socket)
{
    stream_serve(incoming, socket);
}

static bool asks_for_stream(const struct http_request *request)
{
    return !request->secure && slice_is(http_header(request, "upgrade"), STREAM_PROTOCOL);
}

static void on_end(void *service, struct http_request *request)
{
    struct served_call *call = request->state;

    (void)service;
    if (asks_for_stream(request) && incoming_is_authentic(&call->incoming))
        http_reply_upgrade(request, STREAM_PROTOCOL, converse, &call->incoming);
    else if (!incoming_answer(&call->incoming, call->frame))
        refuse(request);
    else
        http_reply_slices(request, 200, call->frame, call->frame[1].size > 0 ? 2 : 1);
}

static void on_release(void *service, struct http_request *request)
{
    struct served_call *call = request->state;

    (void)service;
    if (call)
        incoming_release(&call->incoming);
}

int peer_port_start(struct service *service, const char *address, const struct link_tls *tls,
                    struct peer_port **out, struct error *err)
{
    struct http_options options = {
        .address = address,
        .tls_cert_file = tls->cert_file,
        .tls_key_file = tls->key_file,
        .connections_max = CONNECTIONS_MAX,
        .handler = {on_begin, on_body, on_end, on_release, service},
    };
    struct http_server *server;

    if (http_server_start(&options, &server, err) < 0)
        return error_wrap(err, "the peer port (--peer-listen)");
    *out = NEW(struct peer_port);
    (*out)->server = server;
    return 0;
}

int peer_port_reload_tls(struct peer_port *port, struct error *err)
{
    return http_server_reload_tls(port->server, err);
}

void peer_port_stop(struct peer_port *port)
{
    if (!port)
        return;
    http_server_stop(port->server, SECOND_MS);
    free(port);
}
