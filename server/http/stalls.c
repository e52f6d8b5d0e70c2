#include "server/http/stalls.h"

#include <sys/socket.h>

#include "tarn/base/clock.h"
#include "tarn/base/memory.h"

#define PROGRESS_BYTES_MIN (16 * KIB)

void stalls_watch(struct stalls *stalls, struct stall_watch *watch, int socket)
{
    LOCK_SCOPE(&stalls->lock);

    watch->socket = socket;
    watch->next = stalls->first;
    watch->link = &stalls->first;
    if (watch->next)
        watch->next->link = &watch->next;
    stalls->first = watch;
}

void stalls_forget(struct stalls *stalls, struct stall_watch *watch)
{
    LOCK_SCOPE(&stalls->lock);

    *watch->link = watch->next;
    if (watch->next)
        watch->next->link = watch->link;
}

void stall_begin(struct stall_watch *watch, uint64_t received_bytes)
{
    if (received_bytes >= watch->progress_bytes + PROGRESS_BYTES_MIN) {
        watch->progress_bytes = received_bytes;
        watch->waited_ms = 0;
    }
    watch->stalled_since_ms = clock_monotonic_ms() - watch->waited_ms;
}

void stall_end(struct stall_watch *watch)
{
    int64_t since_ms = atomic_exchange(&watch->stalled_since_ms, 0);

    if (since_ms != 0)
        watch->waited_ms = clock_monotonic_ms() - since_ms;
}

void stalls_drop(struct stalls *stalls, int64_t stalled_ms)
{
    int64_t now_ms = clock_monotonic_ms();
    LOCK_SCOPE(&stalls->lock);

    for (struct stall_watch *watch = stalls->first; watch; watch = watch->next) {
        int64_t since_ms = watch->stalled_since_ms;

        if (since_ms != 0 && now_ms - since_ms >= stalled_ms)
            (void)shutdown(watch->socket, SHUT_RDWR);
    }
}
