/* seam_network.c - carries the real frames between the real callers and services.
 * Handshakes and TLS are left out. A message is a copy, so it can arrive after its sender has given up, or
 * has died. */
#include <stdlib.h>

#include "server/rpc/port.h"
#include "tarn/base/hash.h"
#include "tests/sim/network.h"

struct peer_port {
    struct service *service;
    struct process *process;
    size_t handlers;
};

struct link {
    struct message *arrived;
    bool woken;
    struct waiters driver;
};

/* A call, which then turns into its reply. */
struct message {
    struct machine *caller, *callee;
    struct link *link;
    struct transfer *transfer; /* NULL once nobody waits for the reply */
    struct peer_port *port;
    struct buffer bytes;
    const char *failure;
    bool refused;
    struct message *next;
};

static struct peer_port *ports[MACHINES_MAX];
static int64_t cut_until_us[MACHINES_MAX][MACHINES_MAX];

void network_cut(const struct machine *from, const struct machine *to, int64_t until_us)
{
    cut_until_us[from->index][to->index] = until_us;
}

void network_heal(void)
{
    for (unsigned from = 0; from < MACHINES_MAX; from++)
        for (unsigned to = 0; to < MACHINES_MAX; to++)
            cut_until_us[from][to] = 0;
}

static void message_free(struct message *message)
{
    if (message->transfer)
        message->transfer->transport = NULL;
    buffer_release(&message->bytes);
    free(message);
}

static int64_t travel_us(void)
{
    const struct weather *weather = &world.weather;

    if (dice_rate(weather->delay_rate))
        return dice_duration(weather->latency_us, weather->delay_max_us);
    return weather->latency_us / 2 + dice_below((size_t)weather->latency_us);
}

static void reach_caller(void *argument)
{
    struct message *message = argument;

    if (!message->transfer) {
        message_free(message);
        return;
    }
    message->next = message->link->arrived;
    message->link->arrived = message;
    fiber_wake_all(&message->link->driver);
}

/* The caller learns of it sooner or later, or never. */
static void lose(struct message *message)
{
    message->failure = "the connection was reset";
    if (dice_one_in(4))
        message_free(message);
    else
        world_after(dice_duration(100, SECOND_US), reach_caller, message);
}

/* What a cut holds up may still be delivered when it ends, as TCP would. */
static void carry(struct message *message, struct machine *from, struct machine *to, void (*arrive)(void *))
{
    int64_t held_us = MAX(cut_until_us[from->index][to->index] - world.now_us, 0);

    world_trace(hash_bytes(0, buffer_slice(&message->bytes)));
    if (dice_rate(world.weather.drop_rate) || (held_us > 0 && !dice_one_in(4)))
        lose(message);
    else
        world_after(held_us + travel_us(), arrive, message);
}

static void serve(void *argument)
{
    struct message *message = argument;
    struct peer_port *port = message->port;
    struct incoming incoming = {.service = port->service};
    struct slice frame[2];

    if (!incoming_feed(&incoming, buffer_slice(&message->bytes)) || !incoming_answer(&incoming, frame))
        world_fail("a node cannot read another's call");
    message->bytes.size = 0;
    buffer_add(&message->bytes, frame[0]);
    buffer_add(&message->bytes, frame[1]);
    incoming_release(&incoming);
    carry(message, message->callee, message->caller, reach_caller);
    port->handlers--;
}

static void reach_callee(void *argument)
{
    struct message *message = argument;
    struct peer_port *port = ports[message->callee->index];

    if (port && !port->process->dead) {
        message->port = port;
        port->handlers++;
        fiber_start(port->process, serve, message);
        return;
    }
    message->failure = "the connection was refused";
    message->refused = true;
    carry(message, message->callee, message->caller, reach_caller);
}

/* ---- link.h ---- */

int transport_new(const struct peer_options *options, struct transport **out, struct error *err)
{
    (void)options;
    (void)err;
    *out = NULL;
    return 0;
}

int transport_reload_tls(struct transport *transport, struct error *err)
{
    (void)transport;
    return error_set(err, ERR_UNSUPPORTED, "the simulated network has no TLS");
}

void transport_free(struct transport *transport)
{
    (void)transport;
}

struct link *link_new(struct transport *transport)
{
    (void)transport;
    return NEW(struct link);
}

void link_free(struct link *link)
{
    link_drive(link, 0);
    free(link);
}

static struct message *message_new(const char *address, const struct transfer *transfer)
{
    struct message *message = NEW(struct message);

    message->caller = fiber_process()->machine;
    message->callee = world_machine_of(address);
    buffer_add(&message->bytes, transfer->front);
    buffer_add(&message->bytes, transfer->bulk);
    return message;
}

void link_start(struct link *link, const char *address, struct transfer *transfer)
{
    struct message *message = message_new(address, transfer);

    message->link = link;
    message->transfer = transfer;
    transfer->transport = message;
    if (dice_rate(world.weather.duplicate_rate))
        world_after(dice_duration(100, world.weather.delay_max_us), reach_callee,
                    message_new(address, transfer));
    carry(message, message->caller, message->callee, reach_callee);
}

void link_abort(struct link *link, struct transfer *transfer)
{
    struct message *message = transfer->transport;

    (void)link;
    if (message)
        message->transfer = NULL;
    transfer->transport = NULL;
    transfer->ended = true;
}

static void hand_over(const struct message *message, struct transfer *transfer)
{
    transfer->refused = message->refused;
    if (message->failure)
        error_set(&transfer->error, ERR_UNAVAILABLE, "%s", message->failure);
    else if (!transfer->receive(transfer, buffer_slice(&message->bytes)))
        world_fail("a caller rejects its reply: %s", transfer->error.message);
    transfer->ended = true;
}

void link_drive(struct link *link, int64_t wait_ms)
{
    if (wait_ms > 0 && !link->arrived && !link->woken)
        fiber_wait(&link->driver, world.now_us + MIN(wait_ms, SECOND_MS) * MILLISECOND_US);
    else
        fiber_give_way();
    link->woken &= wait_ms <= 0;
    while (link->arrived) {
        struct message *message = link->arrived;

        link->arrived = message->next;
        if (message->transfer)
            hand_over(message, message->transfer);
        message_free(message);
    }
}

void link_wake(struct link *link)
{
    link->woken = true;
    fiber_wake_all(&link->driver);
}

/* ---- port.h ---- */

int peer_port_start(struct service *service, struct transport *transport, const char *address,
                    struct peer_port **out, struct error *err)
{
    struct peer_port *port = NEW(struct peer_port);

    (void)transport;
    (void)err;
    *port = (struct peer_port){.service = service, .process = fiber_process()};
    *out = ports[world_machine_of(address)->index] = port;
    return 0;
}

void peer_port_stop(struct peer_port *port)
{
    if (!port)
        return;
    ports[port->process->machine->index] = NULL;
    while (port->handlers > 0)
        fiber_sleep(MILLISECOND_US);
    free(port);
}
