#include "server/object/objects.h"

#include <stdlib.h>

#include "server/object/record_cache.h"
#include "tarn/base/worker.h"

#define TIDIER_THREADS 2
#define TIDIER_QUEUE_MAX 4096

struct objects *objects_new(struct cluster *cluster, struct gc_queue *gc_queue)
{
    struct objects *objects = NEW(struct objects);

    objects->cluster = cluster;
    objects->gc_queue = gc_queue;
    objects->record_cache = record_cache_new();
    objects->tidiers = workers_new("tidy", TIDIER_THREADS, TIDIER_QUEUE_MAX);
    return objects;
}

void objects_free(struct objects *objects)
{
    if (!objects)
        return;
    atomic_store(&objects->stopping, true);
    workers_free(objects->tidiers);
    record_cache_free(objects->record_cache);
    map_release(&objects->moves.ids);
    free(objects);
}
