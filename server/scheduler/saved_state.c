/* saved_state.c - keeps a job's state as a note in each of this node's stores. */
#include "tarn/base/log.h"
#include "tarn/scheduler.h"
#include "tarn/store.h"

void job_state_save(struct cluster *cluster, const struct schema *schema, const void *value)
{
    struct store *stores[NODE_STORES_MAX];
    size_t count = cluster_local_stores(cluster, stores);
    struct slice key = slice_from(schema->format);
    SCOPED(buffer) sealed = {0};
    struct error err;

    schema_encode(schema, value, &sealed);
    for (size_t i = 0; i < count; i++)
        if (store_put_note(stores[i], NOTES_JOBS, key, buffer_slice(&sealed), false, &err) < 0)
            log_debug("cannot keep %s in a store: %s", schema->what, err.message);
}

void job_state_load(struct cluster *cluster, const struct schema *schema,
                    void (*take)(void *context, const void *value), void *context)
{
    struct store *stores[NODE_STORES_MAX];
    size_t count = cluster_local_stores(cluster, stores);

    for (size_t i = 0; i < count; i++) {
        SCOPED(buffer) sealed = {0};
        SCOPED(arena) arena = {0};
        void *value = ARENA_ARRAY(&arena, max_align_t, schema->size / sizeof(max_align_t) + 1);
        struct error none;

        if (store_get_note(stores[i], NOTES_JOBS, slice_from(schema->format), &sealed, &none) == 0 &&
            schema_decode(schema, buffer_slice(&sealed), &arena, value, &none) == 0)
            take(context, value);
    }
}
