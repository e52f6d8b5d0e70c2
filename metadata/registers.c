/* registers.c - ties a node's proposer and stores to its peers, and keeps its ballot time. */
#include "metadata/registers.h"

#include <stdlib.h>

#include "metadata/store_private.h"
#include "metadata/upkeep.h"
#include "tarn/base/clock.h"
#include "tarn/base/log.h"
#include "tarn/base/random.h"
#include "tarn/base/worker.h"

#define CEILING_TICK_MS 500

/* ---- Ballot time ----
 * It is the latest time that any node has shown, so a node whose clock is slow competes on equal terms. While
 * it is ahead of the wall clock it runs a little slow, and so falls back to it. */

static uint64_t advance(struct registers *registers, uint64_t at_least_us)
{
    int64_t now_us = clock_monotonic_us();
    int64_t wall_us = clock_wall_us();
    uint64_t elapsed_us = (uint64_t)(now_us - registers->time_read_us);

    registers->time_read_us = now_us;
    registers->time_us += elapsed_us - elapsed_us / 16;
    if (wall_us > 0)
        at_least_us = MAX(at_least_us, (uint64_t)wall_us);
    registers->time_us = MAX(registers->time_us, at_least_us);
    return registers->time_us;
}

static uint64_t now_at_least(struct registers *registers, uint64_t time_us)
{
    LOCK_SCOPE(&registers->lock);

    return advance(registers, time_us);
}

uint64_t registers_now_us(struct registers *registers)
{
    return now_at_least(registers, 0);
}

void registers_observe(struct registers *registers, uint64_t time_us)
{
    now_at_least(registers, time_us);
}

struct ballot registers_new_ballot(struct registers *registers, uint64_t after_us)
{
    LOCK_SCOPE(&registers->lock);

    advance(registers, after_us);
    return (struct ballot){++registers->time_us, registers->proposer};
}

/* ---- Serving ---- */

static struct store *find_store(struct registers *registers, uint32_t store_id)
{
    for (size_t i = registers->store_count; i > 0; i--)
        if (registers->stores[i - 1].id == store_id)
            return registers->stores[i - 1].store;
    return NULL;
}

void registers_attach_store(struct registers *registers, uint32_t store_id, struct store *store)
{
    LOCK_SCOPE(&registers->lock);

    if (find_store(registers, store_id) == store)
        return;
    if (registers->store_count == LOCAL_STORES_MAX) {
        log_error("store %u is not served: a node takes at most %d", store_id, LOCAL_STORES_MAX);
        return;
    }
    registers->stores[registers->store_count] = (struct local_store){store_id, store};
    registers->store_count++;
    advance(registers, store->start_us);
}

static int serve(void *context, const struct peer_request *request, struct peer_reply *reply,
                 struct error *err)
{
    const struct route *route = context;
    SCOPED(arena) arena = {0};
    struct exchange exchange = {.arena = &arena};

    if (message_decode(request->head, &arena, &exchange.request, err) < 0)
        return err->code;
    exchange.store = find_store(route->registers, exchange.request.store);
    if (!exchange.store)
        return error_set(err, ERR_UNAVAILABLE, "store %u is not open on its node", exchange.request.store);
    if (store_enter(exchange.store, request->revision, request->deadline_ms, err) < 0)
        return err->code;
    /* A caller that is stuck on a hung disk cannot turn to other stores. An accept is inline only if there
     * are none. */
    exchange.must_not_wait = request->is_inline && route->method != METHOD_ACCEPT;
    kv_read_memory_only(exchange.must_not_wait);
    int status = acceptor_serve(route->method, &exchange, err);
    kv_read_memory_only(false);
    reply->wants_worker = exchange.must_not_wait && status == ERR_BUSY;
    store_leave(exchange.store);
    if (status < 0)
        return status;
    exchange.reply.clock_us = now_at_least(route->registers, exchange.request.ballot.time_us);
    message_encode(&exchange.reply, &reply->head);
    return 0;
}

/* ---- Calling ---- */

enum reach registers_reach(struct registers *registers, struct store_address address)
{
    if (address.node != registers->self)
        return peers_responsive(registers->peers, address.node) ? REACH_REMOTE : REACH_SUSPECT;
    struct store *store = find_store(registers, address.store);
    return store && store_is_prompt(store) ? REACH_LOCAL : REACH_SUSPECT;
}

void registers_send(struct fanout *fanout, const struct store_call *call, struct message *request)
{
    SCOPED(buffer) head = {0};

    request->store = call->address.store;
    message_encode(request, &head);
    fanout_start(fanout, &(struct peer_call){.node = call->address.node,
                                             .method = (uint8_t)call->method,
                                             .revision = call->revision,
                                             .deadline_ms = call->deadline_ms,
                                             .head = buffer_slice(&head),
                                             .run_inline = call->run_inline,
                                             .tag = call->tag});
}

int registers_receive(struct registers *registers, const struct peer_result *result, struct arena *arena,
                      struct message *reply, struct error *err)
{
    if (result->error.code < 0) {
        *err = result->error;
        return result->error.code;
    }
    if (message_decode(arena_copy(arena, result->head), arena, reply, err) < 0)
        return err->code;
    registers_observe(registers, MAX(reply->clock_us, reply->ballot.time_us));
    return 0;
}

int registers_call(struct registers *registers, const struct store_call *call, struct message *request,
                   struct arena *arena, struct message *reply, struct error *err)
{
    struct fanout *fanout = fanout_new(registers->peers);

    registers_send(fanout, call, request);
    const struct peer_result *result = fanout_wait(fanout, call->deadline_ms);
    int status = result ? registers_receive(registers, result, arena, reply, err)
                        : error_set(err, ERR_TIMEOUT, "store %u does not answer", call->address.store);
    fanout_free(fanout, STRAGGLERS_CANCEL);
    return status;
}

/* ---- Setting up ---- */

static int64_t keep_ceilings_ahead(struct ticker *ticker, void *argument)
{
    struct registers *registers = argument;

    (void)ticker;
    for (size_t i = 0; i < registers->store_count; i++)
        slots_keep_ceiling_ahead(registers->stores[i].store, registers_now_us(registers));
    return CEILING_TICK_MS;
}

int registers_new(struct peers *peers, struct registers **out, struct error *err)
{
    struct registers *registers = NEW(struct registers);

    registers->peers = peers;
    registers->self = peers_self(peers);
    registers->proposer = random_u64();
    registers->time_read_us = clock_monotonic_us();
    if (record_upkeep_start(registers, &registers->upkeep, err) < 0 ||
        ticker_start("ballot-ceiling", keep_ceilings_ahead, registers, &registers->ceiling_keeper, err) < 0) {
        registers_free(registers);
        return err->code;
    }
    for (size_t i = 0; i < COUNT_OF(registers->routes); i++) {
        registers->routes[i] = (struct route){registers, (enum record_method)(METHOD_READ + i)};
        peers_handle(peers, (uint8_t)(METHOD_READ + i), serve, &registers->routes[i]);
    }
    *out = registers;
    return 0;
}

void registers_free(struct registers *registers)
{
    if (!registers)
        return;
    ticker_stop(registers->ceiling_keeper);
    record_upkeep_stop(registers->upkeep);
    free(registers);
}
