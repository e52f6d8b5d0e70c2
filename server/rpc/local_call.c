#include "server/rpc/local_call.h"

#include <stdlib.h>
#include <string.h>

#include "tarn/base/clock.h"

struct doorbell *doorbell_new(void)
{
    struct doorbell *bell = NEW(struct doorbell);

    bell->references = 1;
    return bell;
}

void doorbell_unref(struct doorbell *bell)
{
    if (!bell)
        return;
    mutex_lock(&bell->lock);
    bool last = --bell->references == 0;
    mutex_unlock(&bell->lock);
    if (last)
        free(bell);
}

void doorbell_wait(struct doorbell *bell, struct link *link, int64_t until_ms)
{
    LOCK_SCOPE(&bell->lock);

    if (!bell->unheard && link) {
        bell->sleeping_on = link;
        mutex_unlock(&bell->lock);
        link_drive(link, until_ms - clock_monotonic_ms());
        mutex_lock(&bell->lock);
        bell->sleeping_on = NULL;
    } else if (!bell->unheard) {
        condition_wait_until(&bell->rung, &bell->lock, until_ms);
    }
    bell->unheard = false;
}

struct local_call *local_call_new(struct peers *peers, const struct peer_call *call)
{
    struct local_call *local = memory_resize(NULL, 1, sizeof *local + call->head.size);

    *local = (struct local_call){.peers = peers, .call = *call, .began_us = clock_monotonic_us()};
    if (call->head.size > 0)
        memcpy(local->head, call->head.data, call->head.size);
    local->call.head.data = local->head;
    chunk_ref(call->bulk_owner);
    chunk_ref(call->reply_owner);
    return local;
}

static void local_call_free(struct local_call *local)
{
    if (local->listener.listen && local->error.code == 0)
        local->listener.listen(local->listener.context, buffer_slice(&local->reply.head));
    chunk_unref(local->call.bulk_owner);
    peer_reply_release(&local->reply);
    doorbell_unref(local->bell);
    free(local);
}

static void serve(struct local_call *local)
{
    struct service *service = &local->peers->service;
    struct peer_request request = {
        .from_node = service->options.self,
        .revision = local->call.revision,
        .deadline_ms = local->call.deadline_ms,
        .head = local->call.head,
        .bulk = local->call.bulk,
        .bulk_owner = local->call.bulk_owner,
        .pool = service->bulk_pool,
        .is_inline = !local->bell,
    };

    if (request.is_inline) {
        request.reply_room = local->call.reply_room;
        request.reply_room_size = local->call.reply_room_size;
    }
    local->error.code = service_run(service, local->call.method, &request, &local->reply, &local->error);
}

static bool admit(struct local_call *local)
{
    if (peers_enter(local->peers))
        return true;
    error_set(&local->error, ERR_CANCELLED, "the node is stopping");
    local->ended = true;
    return false;
}

void local_call_run(struct local_call *local)
{
    if (!admit(local))
        return;
    serve(local);
    local->ended = !local->reply.wants_worker;
    if (!local->ended)
        peer_reply_release(&local->reply);
    peers_leave(local->peers);
}

static void run_on_worker(void *argument)
{
    struct local_call *local = argument;
    struct doorbell *bell = local->bell;
    struct peers *peers = local->peers;

    serve(local);
    mutex_lock(&bell->lock);
    bool abandoned = local->abandoned;
    local->ended = true;
    if (!abandoned && !bell->unheard) {
        bell->unheard = true;
        if (bell->sleeping_on)
            link_wake(bell->sleeping_on);
        else
            condition_signal(&bell->rung);
    }
    mutex_unlock(&bell->lock);
    if (abandoned)
        local_call_free(local);
    peers_leave(peers);
}

void local_call_submit(struct local_call *local, struct doorbell *bell)
{
    struct peers *peers = local->peers;
    struct workers *workers =
        local->call.method < PEER_METHODS_SHARD ? peers->record_workers : peers->other_workers;
    struct error err;

    if (!admit(local))
        return;
    mutex_lock(&bell->lock);
    bell->references++;
    mutex_unlock(&bell->lock);
    local->bell = bell;
    if (workers_submit(workers, run_on_worker, local, &err) < 0) {
        local->error = err;
        local->ended = true;
        peers_leave(peers);
    }
}

bool local_call_has_ended(struct local_call *local)
{
    if (!local->bell)
        return local->ended;
    LOCK_SCOPE(&local->bell->lock);
    return local->ended;
}

void local_call_conclude(struct local_call *local, struct peer_result *result)
{
    const struct peer_call *call = &local->call;
    struct slice bulk = local->reply.bulk;

    *result = (struct peer_result){.tag = call->tag, .node = call->node, .answered = true};
    result->elapsed_us = clock_monotonic_us() - local->began_us;
    result->head = buffer_slice(&local->reply.head);
    if (local->error.code < 0) {
        error_set(&result->error, local->error.code, "%s", local->error.message);
    } else if (!call->reply_room) {
        result->bulk = bulk;
    } else if (bulk.size > call->reply_room_size) {
        error_set(&result->error, ERR_TOO_LARGE, "the reply is larger than was asked for");
    } else {
        if (bulk.size > 0 && bulk.data != call->reply_room)
            memcpy(call->reply_room, bulk.data, bulk.size);
        result->bulk = slice_of(call->reply_room, bulk.size);
        chunk_unref(local->reply.bulk_owner);
        local->reply.bulk_owner = NULL;
    }
}

void local_call_abandon(struct local_call *local)
{
    bool running = false;

    if (!local)
        return;
    chunk_unref(local->call.reply_owner); /* workers never touch the room */
    if (local->bell) {
        LOCK_SCOPE(&local->bell->lock);
        running = local->abandoned = !local->ended;
    }
    if (!running)
        local_call_free(local);
}
