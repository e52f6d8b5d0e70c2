/* link.c - moves a thread's transfers along together, each on a stream of its own. */
#include "server/rpc/link.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "server/rpc/transport.h"
#include "tarn/base/memory.h"

#define WAIT_MS_MAX 1000

struct link {
    struct transport *transport;
    int wake_event;
    struct stream *unstarted, *started;
    VECTOR(struct pollfd) watched; /* the wake event, and then the started streams */
};

struct link *link_new(struct transport *transport)
{
    int wake_event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

    if (wake_event < 0)
        return NULL;
    struct link *link = NEW(struct link);
    link->transport = transport;
    link->wake_event = wake_event;
    return link;
}

void link_free(struct link *link)
{
    close(link->wake_event);
    free(link->watched.items);
    free(link);
}

static void push(struct stream **list, struct stream *stream)
{
    stream->next = *list;
    *list = stream;
}

static bool take_out(struct stream **list, struct stream *stream)
{
    while (*list && *list != stream)
        list = &(*list)->next;
    if (!*list)
        return false;
    *list = stream->next;
    stream->next = NULL;
    return true;
}

static void end_transfer(struct transfer *transfer)
{
    transfer->transport = NULL;
    transfer->ended = true;
}

void link_start(struct link *link, const char *address, struct transfer *transfer)
{
    struct stream *stream = transport_take_stream(link->transport, address);

    transfer->transport = stream;
    stream_begin(stream, transfer);
    push(&link->unstarted, stream);
}

void link_abort(struct link *link, struct transfer *transfer)
{
    struct stream *stream = transfer->transport;

    if (!stream)
        return;
    if (!take_out(&link->started, stream))
        take_out(&link->unstarted, stream);
    end_transfer(transfer);
    stream_free(stream);
}

static void advance(struct link *link, struct stream *stream)
{
    struct transfer *transfer = stream->transfer;
    struct error err;
    int progress = stream_advance(stream, &err);

    if (progress == 0)
        return;
    take_out(&link->started, stream);
    end_transfer(transfer);
    if (progress > 0) {
        transport_keep_stream(link->transport, stream);
    } else {
        transfer->error = err;
        stream_free(stream);
    }
}

static void watch(struct link *link, int wait_ms)
{
    eventfd_t wakes;

    link->watched.count = 0;
    *VECTOR_PUSH(&link->watched) =
        (struct pollfd){.fd = link->wake_event, .events = wait_ms > 0 ? POLLIN : 0};
    for (const struct stream *stream = link->started; stream; stream = stream->next) {
        *VECTOR_PUSH(&link->watched) = stream_interest(stream);
        wait_ms = MIN(wait_ms, stream_patience_ms(stream));
    }
    if (poll(link->watched.items, link->watched.count, wait_ms) < 0)
        return;
    if (link->watched.items[0].revents)
        (void)eventfd_read(link->wake_event, &wakes);

    const struct pollfd *seen = link->watched.items + 1;
    for (struct stream *stream = link->started, *next; stream; stream = next, seen++) {
        next = stream->next;
        if (seen->revents || stream->stage == STREAM_DIALS)
            advance(link, stream);
    }
}

void link_drive(struct link *link, int64_t wait_ms)
{
    bool has_unstarted = link->unstarted, has_started = link->started;

    while (link->unstarted) {
        struct stream *stream = link->unstarted;

        link->unstarted = stream->next;
        push(&link->started, stream);
        advance(link, stream);
    }
    if (has_started || !has_unstarted)
        watch(link, has_unstarted ? 0 : (int)MIN(MAX(wait_ms, 0), WAIT_MS_MAX));
}

void link_wake(struct link *link)
{
    (void)eventfd_write(link->wake_event, 1);
}
