#include "server/rpc/channel.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "tarn/base/clock.h"
#include "tarn/base/log.h"
#include "tarn/base/worker.h"

#define IDLE_CHANNELS_MAX 64
/* Beyond this the oldest are dropped: they wait for a node that is not answering. */
#define ORPHANS_PER_CHANNEL_MAX 48
#define JANITOR_BUSY_MS 5
#define DRAIN_MS SECOND_MS

struct channels {
    struct transport *transport;
    struct peer_table *table;
    struct mutex lock;
    struct channel *idle; /* the last used first */
    size_t idle_count;
    struct ticker *janitor;
    bool janitor_awake;
    atomic_bool draining;
};

struct channels *channels_new(struct transport *transport, struct peer_table *table)
{
    struct channels *channels = NEW(struct channels);

    channels->transport = transport;
    channels->table = table;
    return channels;
}

/* Frees the orphans that have ended, and all after the first `keep`. */
static void sweep_orphans(struct channels *channels, struct channel *channel, size_t keep)
{
    int64_t now_ms = clock_monotonic_ms();

    for (struct remote_call **at = &channel->orphans; *at;) {
        struct remote_call *orphan = *at;
        struct peer_result result;

        if (remote_call_check(orphan, channel->link, now_ms)) {
            remote_call_conclude(orphan, channels->table, &result);
            if (orphan->listener.listen && result.error.code == 0 && !channels->draining)
                orphan->listener.listen(orphan->listener.context, result.head);
        } else if (keep == 0) {
            link_abort(channel->link, &orphan->transfer);
        } else {
            keep--;
            at = &orphan->next;
            continue;
        }
        *at = orphan->next;
        remote_call_free(orphan);
    }
}

static void channel_free(struct channels *channels, struct channel *channel)
{
    sweep_orphans(channels, channel, 0);
    link_free(channel->link);
    free(channel);
}

static struct channel *take_those_with_orphans(struct channels *channels)
{
    LOCK_SCOPE(&channels->lock);
    struct channel *taken = NULL;

    for (struct channel **at = &channels->idle; *at;) {
        struct channel *channel = *at;

        if (!channel->orphans) {
            at = &channel->next;
            continue;
        }
        *at = channel->next;
        channel->next = taken;
        taken = channel;
        channels->idle_count--;
    }
    channels->janitor_awake = taken != NULL;
    return taken;
}

/* False if there was nothing to do. */
static bool drive_orphans(struct channels *channels)
{
    struct channel *taken = take_those_with_orphans(channels);
    bool found = taken != NULL;

    while (taken) {
        struct channel *channel = taken;

        taken = channel->next;
        link_drive(channel->link, 0);
        channel_return(channels, channel);
    }
    return found;
}

static int64_t janitor_tick(struct ticker *ticker, void *argument)
{
    /* Pausing first gives a borrower the chance to do the work. */
    while (ticker_pause(ticker, JANITOR_BUSY_MS) && drive_orphans(argument))
        continue;
    return HOUR_MS;
}

static void wake_janitor(struct channels *channels)
{
    struct error err;

    if (channels->janitor_awake || channels->draining)
        return;
    if (channels->janitor)
        ticker_wake(channels->janitor);
    else if (ticker_start("peer-janitor", janitor_tick, channels, &channels->janitor, &err) < 0)
        log_warning("%s", err.message);
    channels->janitor_awake = channels->janitor != NULL;
}

struct channel *channel_borrow(struct channels *channels)
{
    mutex_lock(&channels->lock);
    struct channel *channel = channels->idle;
    if (channel) {
        channels->idle = channel->next;
        channels->idle_count--;
    }
    mutex_unlock(&channels->lock);
    if (channel)
        return channel;

    struct link *link = link_new(channels->transport);
    if (!link)
        return NULL;
    channel = NEW(struct channel);
    channel->link = link;
    return channel;
}

void channel_return(struct channels *channels, struct channel *channel)
{
    if (channel->orphans)
        sweep_orphans(channels, channel, ORPHANS_PER_CHANNEL_MAX);

    mutex_lock(&channels->lock);
    size_t kept_max = channel->orphans ? 4 * IDLE_CHANNELS_MAX : IDLE_CHANNELS_MAX;
    bool keep = channels->idle_count < kept_max;
    if (keep) {
        channel->next = channels->idle;
        channels->idle = channel;
        channels->idle_count++;
        if (channel->orphans)
            wake_janitor(channels);
    }
    mutex_unlock(&channels->lock);
    if (!keep)
        channel_free(channels, channel);
}

void channel_adopt(struct channel *channel, struct remote_call *remote)
{
    remote->orphaned = true;
    chunk_unref(remote->call.reply_owner);
    remote->call.reply_owner = NULL;
    remote->next = channel->orphans;
    channel->orphans = remote;
}

void channels_drain(struct channels *channels)
{
    int64_t deadline_ms = clock_monotonic_ms() + DRAIN_MS;

    mutex_lock(&channels->lock);
    struct ticker *janitor = channels->janitor;
    channels->janitor = NULL;
    channels->draining = true;
    mutex_unlock(&channels->lock);
    ticker_stop(janitor);

    while (clock_monotonic_ms() < deadline_ms && drive_orphans(channels))
        clock_sleep_us(JANITOR_BUSY_MS * 1000LL);
    for (struct channel *taken = take_those_with_orphans(channels); taken;) {
        struct channel *channel = taken;

        taken = channel->next;
        channel_free(channels, channel);
    }
}

void channels_free(struct channels *channels)
{
    while (channels->idle) {
        struct channel *channel = channels->idle;

        channels->idle = channel->next;
        channel_free(channels, channel);
    }
    free(channels);
}
