/* memory_guard.h - keeps the whole process within --memory.
 *
 * The pools bound bodies and caches, but connections, threads and libraries take memory too. So the guard
 * measures what is resident and, as that nears the bound, in this order: shrinks the pool for bodies, has new
 * requests refused, and has new connections refused. */
#ifndef SERVER_COMMAND_MEMORY_GUARD_H
#define SERVER_COMMAND_MEMORY_GUARD_H

#include "server/command/gate.h"
#include "tarn/base/pool.h"
#include "tarn/cluster.h"

#define MEMORY_GUARD_INTERVAL_US 20000

/* Set the first five. */
struct memory_guard {
    size_t bound_bytes;
    struct cluster *cluster;
    struct pool *bodies;
    struct http_server *http;
    struct gate *gate;
    int64_t trimmed_ms, warned_ms;
};

/* The part of --memory that the pools and caches may fill. */
size_t memory_for_pools(size_t bound_bytes);
/* Before any thread starts. Each of malloc's heaps keeps megabytes of what was freed in it, which no pool
 * counts and no trim returns, and a machine with many cores would get hundreds. */
void memory_limit_heaps(size_t bound_bytes);
/* Call it at the interval above, from one thread. */
void memory_guard_check(struct memory_guard *guard);

#endif
