/* registers.c - ties a node's proposer and stores to its peers, and keeps its ballot time. */
#include "metadata/paxos/registers.h"

#include <stdlib.h>

#include "metadata/paxos/acceptor.h"
#include "metadata/paxos/housekeeping.h"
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
    size_t at = 0;

    witness_recall(registers, store_kept_marks(store));
    now_at_least(registers, store->start_us);
    LOCK_SCOPE(&registers->witness.lock);
    witness_meet(&registers->witness, store);
    while (at < registers->store_count && registers->stores[at].store != store)
        at++;
    if (at == LOCAL_STORES_MAX) {
        log_error("store %u is not served: a node takes at most %d", store_id, LOCAL_STORES_MAX);
        return;
    }
    registers->stores[at].id = store_id;
    if (at == registers->store_count) {
        registers->stores[at].store = store;
        registers->store_count++;
    }
}

/* The store has been entered. */
static int answer(const struct route *route, const struct peer_request *request, struct exchange *exchange,
                  struct error *err)
{
    struct partition_set doubted;

    if (exchange->store->installed.store_id != exchange->request.store)
        return error_set(err, ERR_UNAVAILABLE, "store %u has taken a new id", exchange->request.store);
    int status = witness_doubts(route->registers, exchange->store, request->deadline_ms, &doubted, err);
    if (status < 0)
        return status;
    exchange->doubted = status > 0 ? &doubted : NULL;
    /* A caller that is stuck on a hung disk cannot turn to other stores. An accept is inline only if there
     * are none. */
    exchange->must_not_wait = request->is_inline && route->method != METHOD_ACCEPT;
    kv_read_memory_only(exchange->must_not_wait);
    status = acceptor_serve(route->method, exchange, err);
    kv_read_memory_only(false);
    exchange->doubted = NULL;
    return status;
}

static int serve(void *context, const struct peer_request *request, struct peer_reply *reply,
                 struct error *err)
{
    const struct route *route = context;
    SCOPED(arena) arena = {0};
    SCOPED(buffer) marks = {0};
    struct exchange exchange = {.arena = &arena};

    if (schema_decode(&message_schema, request->head, &arena, &exchange.request, err) < 0)
        return err->code;
    witness_hear_call(route->registers, exchange.request.marks);
    exchange.store = find_store(route->registers, exchange.request.store);
    if (!exchange.store)
        return error_set(err, ERR_UNAVAILABLE, "store %u is not open on its node", exchange.request.store);
    if (store_enter(exchange.store, request->revision, request->deadline_ms, err) < 0)
        return err->code;
    int status = answer(route, request, &exchange, err);
    reply->wants_worker = exchange.must_not_wait && status == ERR_BUSY;
    store_leave(exchange.store);
    if (status < 0)
        return status;
    exchange.reply.clock_us = now_at_least(route->registers, exchange.request.ballot.time_us);
    witness_reply(route->registers, request->from_node, &marks);
    exchange.reply.marks = buffer_slice(&marks);
    schema_encode(&message_schema, &exchange.reply, &reply->head);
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

void registers_send(struct registers *registers, struct fanout *fanout, const struct store_call *call,
                    struct message *request)
{
    SCOPED(buffer) head = {0};
    SCOPED(buffer) marks = {0};

    witness_testify(registers, call->address.node, &marks);
    if (call->method == METHOD_ACCEPT)
        witness_show(registers, call->address, &marks);
    request->store = call->address.store;
    request->marks = buffer_slice(&marks);
    schema_encode(&message_schema, request, &head);
    request->marks = (struct slice){0};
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
    if (schema_decode(&message_schema, arena_copy(arena, result->head), arena, reply, err) < 0)
        return err->code;
    witness_hear(registers, reply->marks);
    registers_observe(registers, MAX(reply->clock_us, reply->ballot.time_us));
    return 0;
}

int registers_call(struct registers *registers, const struct store_call *call, struct message *request,
                   struct arena *arena, struct message *reply, struct error *err)
{
    struct fanout *fanout = fanout_new(registers->peers);

    registers_send(registers, fanout, call, request);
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
    if (housekeeping_start(registers, &registers->housekeeping, err) < 0 ||
        ticker_start("ballot-ceiling", keep_ceilings_ahead, registers, &registers->ceiling_ticker, err) < 0) {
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
    ticker_stop(registers->ceiling_ticker);
    housekeeping_stop(registers->housekeeping);
    free(registers->witness.sightings.items);
    free(registers);
}
