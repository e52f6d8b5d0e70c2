#include "server/node/marks.h"

#include <stdlib.h>

#include "server/node/attached.h"
#include "server/node/state.h"
#include "tarn/base/log.h"
#include "tarn/drive.h"
#include "tarn/witness.h"

#define SAVE_INTERVAL_MS 500
/* A clean stop leaves the last marks on this many drives. */
#define FINAL_COPIES 3

struct mark_saver {
    struct cluster *cluster;
    struct ticker *ticker;
    VECTOR(bool) recalled; /* index for index with the local drives */
    size_t turn;
    uint64_t generation;
};

void marks_check_stores(const struct devices *devices)
{
    SCOPED(buffer) marks = {0};
    struct error err;

    for (const struct device *witness = devices->all; witness < devices->all + devices->count; witness++) {
        marks.size = 0;
        if (witness->store)
            buffer_add(&marks, store_kept_marks(witness->store));
        else if (witness->drive && drive_load_marks(witness->drive, &marks, &err) < 0)
            log_warning("cannot read the stores' marks on drive '%s': %s", witness->path, err.message);
        for (size_t i = 0; i < devices->count; i++)
            if (devices->all[i].store)
                store_compare_marks(devices->all[i].store, buffer_slice(&marks));
    }
}

void marks_save_to_store(struct local_store *local)
{
    SCOPED(buffer) marks = {0};
    uint64_t generation = local->marks_generation;
    struct error err;

    if (!witness_export(local->cluster->registers, &generation, &marks))
        return;
    if (store_keep_marks(local->store, buffer_slice(&marks), &err) < 0)
        log_debug("store %u keeps older marks: %s", local->id, err.message);
    else
        local->marks_generation = generation;
}

/* ---- Drives ---- */

static bool is_prompt(struct drive *drive)
{
    struct drive_health health;

    drive_read_health(drive, &health);
    return health.online && !health.slow && !health.failing;
}

static void recall_new_drives(struct mark_saver *mark_saver)
{
    struct local_drive local;
    struct error ignored;

    for (size_t i = 0; cluster_local_drive(mark_saver->cluster, i, &local); i++) {
        SCOPED(buffer) marks = {0};

        if (i == mark_saver->recalled.count)
            *VECTOR_PUSH(&mark_saver->recalled) = false;
        if (mark_saver->recalled.items[i] || !is_prompt(local.drive) ||
            drive_load_marks(local.drive, &marks, &ignored) < 0)
            continue;
        witness_recall(mark_saver->cluster->registers, buffer_slice(&marks));
        mark_saver->recalled.items[i] = true;
    }
}

/* A drive is overwritten only once what it knew has been heard. */
static void save_to_drives(struct mark_saver *mark_saver, size_t copies)
{
    SCOPED(buffer) marks = {0};
    uint64_t generation = mark_saver->generation;
    struct local_drive local;
    struct error ignored;

    if (!witness_export(mark_saver->cluster->registers, &generation, &marks))
        return;
    for (size_t tried = 0; copies > 0 && tried < mark_saver->recalled.count; tried++) {
        size_t i = mark_saver->turn++ % mark_saver->recalled.count;

        if (mark_saver->recalled.items[i] && cluster_local_drive(mark_saver->cluster, i, &local) &&
            is_prompt(local.drive) && drive_save_marks(local.drive, buffer_slice(&marks), &ignored) == 0) {
            mark_saver->generation = generation;
            copies--;
        }
    }
}

static int64_t tick(struct ticker *ticker, void *mark_saver)
{
    (void)ticker;
    recall_new_drives(mark_saver);
    save_to_drives(mark_saver, 1);
    return SAVE_INTERVAL_MS;
}

int marks_start(struct cluster *cluster, struct error *err)
{
    cluster->mark_saver = NEW(struct mark_saver);
    cluster->mark_saver->cluster = cluster;
    recall_new_drives(cluster->mark_saver);
    return ticker_start("marks", tick, cluster->mark_saver, &cluster->mark_saver->ticker, err);
}

void marks_stop(struct cluster *cluster)
{
    struct mark_saver *mark_saver = cluster->mark_saver;

    if (!mark_saver)
        return;
    ticker_stop(mark_saver->ticker);
    mark_saver->generation = 0;
    save_to_drives(mark_saver, FINAL_COPIES);
    for (size_t i = 0; i < cluster->local_store_count; i++)
        marks_save_to_store(&cluster->local_stores[i]);
    free(mark_saver->recalled.items);
    free(mark_saver);
    cluster->mark_saver = NULL;
}
