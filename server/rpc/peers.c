#include "server/rpc/peers.h"

#include <assert.h>
#include <stdlib.h>

#define LOCAL_THREADS_MAX 256
#define LOCAL_QUEUE_MAX 8192

int peers_new(const struct peer_options *options, struct peers **out, struct error *err)
{
    struct transport *transport;

    if (transport_new(options, &transport, err) < 0)
        return err->code;
    struct peers *peers = NEW(struct peers);
    peers->transport = transport;
    service_init(&peers->service, options);
    peers->channels = channels_new(transport, &peers->table);
    peers->record_workers = workers_new("record-call", LOCAL_THREADS_MAX, LOCAL_QUEUE_MAX);
    peers->other_workers = workers_new("local-call", LOCAL_THREADS_MAX, LOCAL_QUEUE_MAX);
    *out = peers;
    return 0;
}

void peers_hear_stragglers(struct peers *peers, uint8_t method, straggler_listener *listen, void *context)
{
    assert(method < PEER_METHODS_END);
    peers->listeners[method] = (struct listener){listen, context};
}

void peers_handle(struct peers *peers, uint8_t method, peer_handler *handler, void *context)
{
    assert(method < PEER_METHODS_END && !peers->service.handlers[method].run);
    peers->service.handlers[method].run = handler;
    peers->service.handlers[method].context = context;
}

int peers_listen(struct peers *peers, const char *address, struct error *err)
{
    return peer_port_start(&peers->service, peers->transport, address, &peers->port, err);
}

int peers_reload_tls(struct peers *peers, struct error *err)
{
    return transport_reload_tls(peers->transport, err);
}

void peers_set_address(struct peers *peers, uint32_t node, const char *address)
{
    peer_table_set_address(&peers->table, node, address);
}

uint64_t peers_calls_started(struct peers *peers, size_t range, bool to_self)
{
    return peers->calls_started[range][to_self];
}

uint32_t peers_self(const struct peers *peers)
{
    return peers->service.options.self;
}

bool peers_responsive(struct peers *peers, uint32_t node)
{
    return node == peers_self(peers) || peer_table_responsive(&peers->table, node);
}

int64_t peers_hedge_delay_ms(struct peers *peers, uint32_t node)
{
    return peer_table_hedge_delay_ms(&peers->table, node);
}

bool peers_enter(struct peers *peers)
{
    LOCK_SCOPE(&peers->lock);

    if (peers->stopped)
        return false;
    peers->local_calls++;
    return true;
}

void peers_leave(struct peers *peers)
{
    LOCK_SCOPE(&peers->lock);

    if (--peers->local_calls == 0 && peers->stopped)
        condition_broadcast(&peers->quiet);
}

void peers_stop(struct peers *peers)
{
    peer_port_stop(peers->port);
    peers->port = NULL;
    mutex_lock(&peers->lock);
    peers->stopped = true;
    while (peers->local_calls > 0)
        condition_wait(&peers->quiet, &peers->lock);
    mutex_unlock(&peers->lock);
    channels_drain(peers->channels);
}

void peers_free(struct peers *peers)
{
    if (!peers)
        return;
    peers_stop(peers);
    workers_free(peers->record_workers);
    workers_free(peers->other_workers);
    channels_free(peers->channels);
    peer_table_release(&peers->table);
    service_release(&peers->service);
    transport_free(peers->transport);
    free(peers);
}
