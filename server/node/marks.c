#include "server/node/marks.h"

#include <stdlib.h>

#include "server/node/state.h"
#include "tarn/base/log.h"
#include "tarn/drive.h"
#include "tarn/witness.h"

#define SAVE_INTERVAL_MS 500
/* A clean stop leaves the last marks on this many drives. */
#define FINAL_COPIES 3

struct testimony {
    struct cluster *cluster;
    struct ticker *ticker;
    VECTOR(bool) recalled; /* index for index with the local drives */
    size_t turn;
    uint64_t generation;
};

void testimony_examine(const struct devices *devices)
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

void testimony_keep_in_store(struct keeper *keeper)
{
    SCOPED(buffer) marks = {0};
    uint64_t generation = keeper->marks_generation;
    struct error err;

    if (!witness_export(keeper->cluster->registers, &generation, &marks))
        return;
    if (store_keep_marks(keeper->store, buffer_slice(&marks), &err) < 0)
        log_debug("store %u keeps older marks: %s", keeper->id, err.message);
    else
        keeper->marks_generation = generation;
}

/* ---- Drives ---- */

static bool is_prompt(struct drive *drive)
{
    struct drive_health health;

    drive_read_health(drive, &health);
    return health.online && !health.slow && !health.failing;
}

static void recall_new_drives(struct testimony *testimony)
{
    struct local_drive local;
    struct error ignored;

    for (size_t i = 0; cluster_local_drive(testimony->cluster, i, &local); i++) {
        SCOPED(buffer) marks = {0};

        if (i == testimony->recalled.count)
            *VECTOR_PUSH(&testimony->recalled) = false;
        if (testimony->recalled.items[i] || !is_prompt(local.drive) ||
            drive_load_marks(local.drive, &marks, &ignored) < 0)
            continue;
        witness_recall(testimony->cluster->registers, buffer_slice(&marks));
        testimony->recalled.items[i] = true;
    }
}

/* A drive is overwritten only once what it knew has been heard. */
static void save_to_drives(struct testimony *testimony, size_t copies)
{
    SCOPED(buffer) marks = {0};
    uint64_t generation = testimony->generation;
    struct local_drive local;
    struct error ignored;

    if (!witness_export(testimony->cluster->registers, &generation, &marks))
        return;
    for (size_t tried = 0; copies > 0 && tried < testimony->recalled.count; tried++) {
        size_t i = testimony->turn++ % testimony->recalled.count;

        if (testimony->recalled.items[i] && cluster_local_drive(testimony->cluster, i, &local) &&
            is_prompt(local.drive) && drive_save_marks(local.drive, buffer_slice(&marks), &ignored) == 0) {
            testimony->generation = generation;
            copies--;
        }
    }
}

static int64_t tick(struct ticker *ticker, void *testimony)
{
    (void)ticker;
    recall_new_drives(testimony);
    save_to_drives(testimony, 1);
    return SAVE_INTERVAL_MS;
}

int testimony_start(struct cluster *cluster, struct error *err)
{
    cluster->testimony = NEW(struct testimony);
    cluster->testimony->cluster = cluster;
    recall_new_drives(cluster->testimony);
    return ticker_start("marks", tick, cluster->testimony, &cluster->testimony->ticker, err);
}

void testimony_stop(struct cluster *cluster)
{
    struct testimony *testimony = cluster->testimony;

    if (!testimony)
        return;
    ticker_stop(testimony->ticker);
    testimony->generation = 0;
    save_to_drives(testimony, FINAL_COPIES);
    for (size_t i = 0; i < cluster->keeper_count; i++)
        testimony_keep_in_store(&cluster->keepers[i]);
    free(testimony->recalled.items);
    free(testimony);
    cluster->testimony = NULL;
}
