#include "server/command/memory_guard.h"

#include <fcntl.h>
#include <malloc.h>
#include <unistd.h>

#include "tarn/base/clock.h"
#include "tarn/base/log.h"
#include "tarn/base/text.h"

/* Of the bound. The rest is for what running requests may still add. */
#define POOLS_PERCENT 80
#define REFUSE_REQUESTS_PERCENT 87
#define REFUSE_CONNECTIONS_PERCENT 92
#define BODIES_PERCENT_MIN 12
#define CATALOG_PERCENT_MAX 25

/* So few are always let in: memory that does not come back must not close the node for good. */
#define REQUESTS_MIN 4
#define CONNECTIONS_MIN 64

#define HEAPS_PER_CORE 8 /* glibc's own rule */
#define BOUND_BYTES_PER_HEAP (32 * MIB)

#define STALLED_UPLOAD_MS (3 * SECOND_MS)
#define TRIM_INTERVAL_MS SECOND_MS

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED true /* most of what is resident is the sanitizer's */
#else
#define SANITIZED false
#endif

size_t memory_for_pools(size_t bound_bytes)
{
    return bound_bytes / 100 * POOLS_PERCENT;
}

void memory_limit_heaps(size_t bound_bytes)
{
    size_t usual = HEAPS_PER_CORE * (size_t)MAX(sysconf(_SC_NPROCESSORS_ONLN), 1);

    mallopt(M_ARENA_MAX, (int)MIN(usual, bound_bytes / BOUND_BYTES_PER_HEAP));
}

/* 0 if it is unknown. */
static size_t resident_bytes(void)
{
    char text[128];
    int file = SANITIZED ? -1 : open("/proc/self/statm", O_RDONLY | O_CLOEXEC);

    if (file < 0)
        return 0;
    ssize_t size = read(file, text, sizeof text);
    (void)close(file);

    struct slice rest = slice_of(text, size < 0 ? 0 : (size_t)size), mapped, resident;
    uint64_t pages;
    if (!slice_next_piece(&rest, ' ', &mapped) || !slice_next_piece(&rest, ' ', &resident) ||
        !text_parse_u64(resident, &pages))
        return 0;
    return pages * (size_t)sysconf(_SC_PAGESIZE);
}

/* A larger catalog comes on top of the bound. Refusing requests would not shrink it, and would let whoever
 * fills it throttle the node. */
static size_t counted_bytes(const struct memory_guard *guard)
{
    const struct catalog *catalog = cluster_catalog(guard->cluster);
    size_t catalog_bytes = catalog_memory_bytes(catalog), resident = resident_bytes();
    size_t beyond = catalog_bytes - MIN(catalog_bytes, guard->bound_bytes / 100 * CATALOG_PERCENT_MAX);

    catalog_drop(catalog);
    return resident - MIN(resident, beyond);
}

static bool is_due(int64_t *last_ms, int64_t interval_ms)
{
    if (*last_ms != 0 && clock_monotonic_ms() - *last_ms < interval_ms)
        return false;
    *last_ms = clock_monotonic_ms();
    return true;
}

static void fit_bodies(struct memory_guard *guard, size_t resident)
{
    size_t others = resident - MIN(resident, pool_bytes_held(guard->bodies));
    size_t target = memory_for_pools(guard->bound_bytes);

    pool_set_limit(guard->bodies,
                   MAX(target - MIN(target, others), guard->bound_bytes / 100 * BODIES_PERCENT_MIN));
}

void memory_guard_check(struct memory_guard *guard)
{
    size_t resident = counted_bytes(guard);
    size_t percent = resident / (guard->bound_bytes / 100);
    bool is_short = percent >= REFUSE_REQUESTS_PERCENT;

    fit_bodies(guard, resident);
    guard->gate->is_short_of_memory = is_short && http_server_running(guard->http) >= REQUESTS_MIN;
    http_server_limit_connections(guard->http, percent >= REFUSE_CONNECTIONS_PERCENT ? CONNECTIONS_MIN : 0);
    if (percent > POOLS_PERCENT && is_due(&guard->trimmed_ms, TRIM_INTERVAL_MS))
        malloc_trim(0);

    /* An upload holds a stripe or two, however little its client sends. */
    bool is_starved = is_short || pool_has_waiters(guard->bodies);
    if (is_starved)
        http_server_drop_stalled_uploads(guard->http, STALLED_UPLOAD_MS);
    if (is_starved && is_due(&guard->warned_ms, MINUTE_MS))
        log_warning("memory is short (%s of --memory %s): requests wait or get SlowDown, and stalled uploads "
                    "are cut off",
                    text_size(resident).text, text_size(guard->bound_bytes).text);
}
