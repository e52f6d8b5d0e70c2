#include "server/admin/metrics.h"
#include "tarn/drive.h"

struct drive_row {
    const char *labels;
    const struct drive_status *status;
    struct drive_health health; /* zeroes for a drive that could not be opened */
};

struct drive_rows {
    struct drive_row *items;
    size_t count, capacity;
};

struct store_row {
    const char *labels;
    const struct store_status *status;
};

static const char *device_labels(struct exposition *out, const struct catalog *catalog, const char *kind,
                                 const struct device_entry *device, bool with_path)
{
    const char *labels = expose_label(out, "", "node", catalog_node(catalog, device->node)->name);

    labels = expose_label(out, labels, kind, slice_from(arena_printf(out->arena, "%u", device->id)));
    return with_path ? expose_label(out, labels, "path", device->path) : labels;
}

/* One family, with `value` worked out for each `row` of `rows`. */
#define FAMILY(kind, name, help, value)                          \
    do {                                                         \
        expose_##kind(out, name, help);                          \
        for (size_t i = 0; i < rows.count; i++) {                \
            const __typeof__(*rows.items) *row = &rows.items[i]; \
            expose_sample(out, row->labels, (double)(value));    \
        }                                                        \
    } while (0)

static void add_drives(struct exposition *out, struct drive_rows rows)
{
    FAMILY(gauge, "drive_online", "1 if the drive is in place and answers.", row->status->online);
    FAMILY(gauge, "drive_slow", "1 while it is flagged as much slower than its peers.", row->status->slow);
    FAMILY(gauge, "drive_size_bytes", "Of its file system.", row->status->total_bytes);
    FAMILY(gauge, "drive_free_bytes", "What new shards may take.", row->status->free_bytes);
    FAMILY(gauge, "drive_latency_seconds", "Of a recent typical read.", (double)row->health.latency_us / 1e6);
    FAMILY(gauge, "drive_queued_operations", "Waiting or running.", row->health.queued);
    FAMILY(counter, "drive_reads_total", "Reads of shard data.", row->health.counters.reads);
    FAMILY(counter, "drive_read_bytes_total", "Their bytes.", row->health.counters.read_bytes);
    FAMILY(counter, "drive_read_errors_total", "Reads that failed.", row->health.counters.read_errors);
    FAMILY(counter, "drive_writes_total", "Writes of shard data.", row->health.counters.writes);
    FAMILY(counter, "drive_written_bytes_total", "Their bytes.", row->health.counters.written_bytes);
    FAMILY(counter, "drive_write_errors_total", "Writes and syncs that failed.",
           row->health.counters.write_errors);
    FAMILY(counter, "drive_syncs_total", "Syncs, each shared by the writes before it.",
           row->health.counters.syncs);
    FAMILY(counter, "drive_refusals_total", "Calls that met a full or stalled queue.",
           row->health.counters.refusals);
}

static void add_stores(struct exposition *out, const struct catalog *catalog,
                       const struct cluster_status *status, uint32_t self, bool with_paths)
{
    VECTOR(struct store_row) rows = {0};

    for (size_t i = 0; i < catalog->stores.count; i++)
        if (catalog->stores.items[i].node == self)
            *ARENA_PUSH(out->arena, &rows) = (struct store_row){
                device_labels(out, catalog, "store", &catalog->stores.items[i], with_paths),
                &status->stores[i]};
    FAMILY(gauge, "store_online", "1 if the store is open and answers.", row->status->online);
    FAMILY(gauge, "store_journal_lag_seconds",
           "The age of the oldest write that its journal on the drives lacks.",
           (double)row->status->journal_lag_ms / 1e3);
    FAMILY(gauge, "store_journal_copies", "The drives on which its journal is up to date.",
           row->status->journal_copies);
    FAMILY(gauge, "store_size_bytes", "Of its file system.", row->status->total_bytes);
    FAMILY(gauge, "store_free_bytes", "What is free there.", row->status->free_bytes);
}

void metrics_add_devices(struct exposition *out, struct admin *admin, const struct catalog *catalog,
                         const struct cluster_status *status, bool with_paths)
{
    uint32_t self = peers_self(cluster_peers(admin->cluster));
    struct drive_rows rows = {0};

    for (size_t i = 0; i < catalog->drives.count; i++) {
        const struct device_entry *entry = &catalog->drives.items[i];

        if (entry->node != self)
            continue;
        struct drive *drive = drives_find(cluster_drives(admin->cluster), entry->id);
        struct drive_row *row = ARENA_PUSH(out->arena, &rows);
        row->labels = device_labels(out, catalog, "drive", entry, with_paths);
        row->status = &status->drives[i];
        if (drive)
            drive_read_health(drive, &row->health);
    }
    add_drives(out, rows);
    add_stores(out, catalog, status, self, with_paths);
}
