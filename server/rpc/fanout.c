/* fanout.c - a set of calls in flight. The caller's own thread drives the network, so a call costs no
 * hand-off. */
#include <stdlib.h>

#include "server/rpc/local_call.h"
#include "tarn/base/clock.h"

/* An owner that stays away longer was busy with something else, such as a slow client. */
#define ABSENCE_MS 50

struct fanout {
    struct peers *peers;
    struct channel *channel; /* borrowed while there are remote calls */
    struct doorbell *bell;   /* made for the first call that goes to a worker */
    struct remote_call *remotes;
    struct local_call *locals;
    size_t pending;
    bool has_unsent;
    int64_t attended_ms;

    /* The last result, and the call that it points into. */
    struct peer_result result;
    struct remote_call *shown_remote;
    struct local_call *shown_local;
};

struct fanout *fanout_new(struct peers *peers)
{
    struct fanout *fanout = NEW(struct fanout);

    fanout->peers = peers;
    return fanout;
}

/* Time in which nobody moved a call along is not held against its callee. */
static void attend(struct fanout *fanout, int64_t now_ms)
{
    if (now_ms - fanout->attended_ms > ABSENCE_MS)
        for (struct remote_call *remote = fanout->remotes; remote; remote = remote->next)
            if (remote->call.deadline_ms < INT64_MAX / 2)
                remote->call.deadline_ms += now_ms - fanout->attended_ms;
    fanout->attended_ms = now_ms;
}

static struct doorbell *bell_of(struct fanout *fanout)
{
    if (!fanout->bell)
        fanout->bell = doorbell_new();
    return fanout->bell;
}

static void start_local(struct fanout *fanout, const struct peer_call *call)
{
    struct local_call **end = &fanout->locals;

    while (*end)
        end = &(*end)->next;
    *end = local_call_new(fanout->peers, call);
    if (!call->run_inline)
        local_call_submit(*end, bell_of(fanout));
}

static int find_route(struct fanout *fanout, const struct peer_call *call, char *address, struct error *err)
{
    struct peers *peers = fanout->peers;

    if (peers->stopped)
        return error_set(err, ERR_CANCELLED, "the node is stopping");
    if (call->head.size > PEER_HEAD_BYTES_MAX || call->bulk.size > PEER_BULK_BYTES_MAX)
        return error_set(err, ERR_TOO_LARGE, "a call of peer method %u is too large to send", call->method);
    if (!fanout->channel && !(fanout->channel = channel_borrow(peers->channels)))
        return error_set(err, ERR_BUSY, "no file descriptors are left for a call to node %u", call->node);
    if (!peer_table_begin_call(&peers->table, call->node, address))
        return error_set(err, ERR_UNAVAILABLE, "node %u has no known address", call->node);
    return 0;
}

/* It waits among the local calls, as one that has ended, so that it does not count against its node. */
static void fail_at_once(struct fanout *fanout, const struct peer_call *call, const struct error *err)
{
    struct local_call *failed =
        local_call_new(fanout->peers, &(struct peer_call){.node = call->node, .tag = call->tag});

    failed->error = *err;
    failed->ended = true;
    failed->next = fanout->locals;
    fanout->locals = failed;
}

void fanout_start(struct fanout *fanout, const struct peer_call *call)
{
    struct peers *peers = fanout->peers;
    char address[ADDRESS_BYTES_MAX];
    struct error err;
    bool to_self = call->node == peers_self(peers);

    fanout->pending++;
    if (call->method < PEER_METHODS_END)
        peers->calls_started[call->method / PEER_RANGE_METHODS][to_self]++;
    if (to_self) {
        start_local(fanout, call);
        return;
    }
    if (find_route(fanout, call, address, &err) < 0) {
        fail_at_once(fanout, call, &err);
        return;
    }
    struct remote_call *remote = remote_call_new(peers_self(peers), call);
    struct remote_call **end = &fanout->remotes;
    attend(fanout, remote->began_us / 1000);
    while (*end)
        end = &(*end)->next;
    *end = remote;
    link_start(fanout->channel->link, address, &remote->transfer);
    fanout->has_unsent = true;
}

static void catch_up_if_stale(struct fanout *fanout, const struct remote_call *remote)
{
    const struct peer_options *options = &fanout->peers->service.options;
    uint64_t revision = remote->reader.envelope.revision;
    struct error *err = &fanout->result.error;
    struct error failure;

    if (err->code == ERR_STALE && options->catch_up && revision > options->revision(options->context) &&
        options->catch_up(options->context, remote->call.node, revision, remote->call.deadline_ms, &failure) <
            0)
        error_set(err, ERR_UNAVAILABLE, "cannot fetch the newer catalog: %s", failure.message);
}

/* The two take_ functions fill the result if a call has ended; else they lower *wake_ms to the next deadline.
 */
static bool take_remote(struct fanout *fanout, int64_t now_ms, int64_t *wake_ms)
{
    for (struct remote_call **at = &fanout->remotes; *at; at = &(*at)->next) {
        struct remote_call *remote = *at;

        if (remote_call_check(remote, fanout->channel->link, now_ms)) {
            *at = remote->next;
            fanout->shown_remote = remote;
            remote_call_conclude(remote, &fanout->peers->table, &fanout->result);
            catch_up_if_stale(fanout, remote);
            return true;
        }
        *wake_ms = MIN(*wake_ms, remote->call.deadline_ms);
    }
    return false;
}

static bool take_local(struct fanout *fanout, int64_t now_ms, int64_t *wake_ms)
{
    for (struct local_call **at = &fanout->locals; *at; at = &(*at)->next) {
        struct local_call *local = *at;

        if (!local->bell && !local->ended)
            local_call_run(local);
        if (!local->bell && !local->ended)
            local_call_submit(local, bell_of(fanout));
        if (local_call_has_ended(local)) {
            local_call_conclude(local, &fanout->result);
            fanout->result.answered = local->call.node == peers_self(fanout->peers);
        } else if (now_ms >= local->call.deadline_ms) {
            fanout->result = (struct peer_result){.tag = local->call.tag, .node = local->call.node};
            fanout->result.elapsed_us = now_ms * 1000 - local->began_us;
            error_set(&fanout->result.error, ERR_TIMEOUT, "node %u: no answer in time", local->call.node);
        } else {
            *wake_ms = MIN(*wake_ms, local->call.deadline_ms);
            continue;
        }
        *at = local->next;
        fanout->shown_local = local;
        return true;
    }
    return false;
}

static void forget_result(struct fanout *fanout)
{
    remote_call_free(fanout->shown_remote);
    local_call_abandon(fanout->shown_local);
    fanout->shown_remote = NULL;
    fanout->shown_local = NULL;
}

static void send_unsent(struct fanout *fanout)
{
    if (fanout->has_unsent && fanout->channel)
        link_drive(fanout->channel->link, 0);
    fanout->has_unsent = false;
}

static void return_idle_channel(struct fanout *fanout)
{
    if (fanout->channel && !fanout->remotes) {
        channel_return(fanout->peers->channels, fanout->channel);
        fanout->channel = NULL;
    }
}

static void wait_for_progress(struct fanout *fanout, int64_t now_ms, int64_t wake_ms)
{
    struct link *link = fanout->remotes ? fanout->channel->link : NULL;

    if (fanout->locals && wake_ms > now_ms)
        doorbell_wait(fanout->bell, link, wake_ms);
    else if (link)
        link_drive(link, wake_ms - now_ms);
}

const struct peer_result *fanout_wait(struct fanout *fanout, int64_t until_ms)
{
    bool driven = fanout->has_unsent, found = false;

    forget_result(fanout);
    attend(fanout, clock_monotonic_ms());
    send_unsent(fanout);
    while (fanout->pending > 0) {
        int64_t now_ms = clock_monotonic_ms(), wake_ms = until_ms;

        found = take_remote(fanout, now_ms, &wake_ms) || take_local(fanout, now_ms, &wake_ms);
        if (found || (driven && now_ms >= until_ms))
            break;
        wait_for_progress(fanout, now_ms, wake_ms);
        driven = true;
    }
    fanout->pending -= found;
    fanout->attended_ms = clock_monotonic_ms();
    return_idle_channel(fanout);
    return found ? &fanout->result : NULL;
}

size_t fanout_pending(const struct fanout *fanout)
{
    return fanout->pending;
}

static void leave_remote(struct fanout *fanout, struct remote_call *remote, enum stragglers stragglers)
{
    /* Letting a short call end by itself is cheaper than a new connection. */
    bool is_short = remote->call.bulk.size == 0 && remote->call.reply_room_size <= 64 * KIB;

    if (remote->call.method < PEER_METHODS_END && !remote->call.reply_room)
        remote->listener = fanout->peers->listeners[remote->call.method];
    if (stragglers == STRAGGLERS_FINISH || (is_short && peers_responsive(fanout->peers, remote->call.node))) {
        channel_adopt(fanout->channel, remote);
    } else {
        link_abort(fanout->channel->link, &remote->transfer);
        remote_call_free(remote);
    }
}

static void leave_local(struct fanout *fanout, struct local_call *local, enum stragglers stragglers)
{
    if (stragglers == STRAGGLERS_FINISH && !local->bell && !local->ended)
        local_call_submit(local, bell_of(fanout));
    if (local->call.method < PEER_METHODS_END && local->bell)
        local->listener = fanout->peers->listeners[local->call.method];
    local_call_abandon(local);
}

/* Leaves the calls with this tag, or all if it is NULL. */
static void leave_calls(struct fanout *fanout, const size_t *tag, enum stragglers stragglers)
{
    for (struct remote_call **at = &fanout->remotes; *at;) {
        struct remote_call *remote = *at;

        if (tag && remote->call.tag != *tag) {
            at = &remote->next;
            continue;
        }
        *at = remote->next;
        fanout->pending--;
        leave_remote(fanout, remote, stragglers);
    }
    for (struct local_call **at = &fanout->locals; *at;) {
        struct local_call *local = *at;

        if (tag && local->call.tag != *tag) {
            at = &local->next;
            continue;
        }
        *at = local->next;
        fanout->pending--;
        leave_local(fanout, local, stragglers);
    }
    return_idle_channel(fanout);
}

void fanout_cancel(struct fanout *fanout, size_t tag)
{
    leave_calls(fanout, &tag, STRAGGLERS_CANCEL);
}

void fanout_free(struct fanout *fanout, enum stragglers stragglers)
{
    if (!fanout)
        return;
    if (stragglers == STRAGGLERS_FINISH)
        send_unsent(fanout);
    forget_result(fanout);
    leave_calls(fanout, NULL, stragglers);
    doorbell_unref(fanout->bell);
    free(fanout);
}

int peers_call(struct peers *peers, const struct peer_call *call, struct buffer *reply_head,
               struct error *err)
{
    struct fanout *fanout = fanout_new(peers);

    fanout_start(fanout, call);
    const struct peer_result *result = fanout_wait(fanout, INT64_MAX);
    int code = result->error.code;
    if (code < 0)
        *err = result->error;
    else if (reply_head)
        buffer_add(reply_head, result->head);
    fanout_free(fanout, STRAGGLERS_CANCEL);
    return code;
}
