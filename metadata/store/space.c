/* space.c - a store's free space, and the reserve that keeps deletes working on a full disk. */
#include "metadata/store/store_private.h"
#include "tarn/base/log.h"

#define RESERVE_BYTES_MAX (256 * MIB)
/* Writes measure the space again when they have taken this fraction of the reserve. */
#define MEASUREMENTS_PER_RESERVE 8

static uint64_t reserve_of(const struct store_health *health)
{
    return MIN(health->total_bytes / 64, RESERVE_BYTES_MAX);
}

static int measure(struct store *store, struct store_health *health, struct error *err)
{
    if (kv_folder_space(store->path, &health->total_bytes, &health->free_bytes, err) < 0)
        return err->code;
    uint64_t reserve = reserve_of(health);

    health->nearly_full = health->free_bytes < MAX(4 * reserve, MIN(health->total_bytes / 20, 16 * GIB));
    store->nearly_full = health->nearly_full;
    store->full = health->free_bytes < reserve + reserve / 2;
    store->bytes_until_measurement = (int64_t)(reserve / MEASUREMENTS_PER_RESERVE);
    return 0;
}

/* Drives may share the file system and fill it. So once it runs low, some space is set aside; when it is full
 * that space comes back, for the deletes that will free more. Until then the reserve costs nothing. */
int store_manage_space(struct store *store, struct store_health *health, struct error *err)
{
    if (measure(store, health, err) < 0)
        return err->code;
    uint64_t reserve = reserve_of(health), wanted = store->reserved_bytes;

    if (health->free_bytes < reserve / 2)
        wanted = 0;
    else if (health->free_bytes > 3 * reserve && health->free_bytes < 32 * reserve)
        wanted = reserve;
    if (wanted != store->reserved_bytes) {
        kv_folder_reserve(store->path, wanted);
        store->bytes_until_measurement = 0;
    }
    store->reserved_bytes = wanted;
    return 0;
}

void store_count_written(struct store *store, size_t bytes)
{
    struct store_health health;
    struct error err;

    store->bytes_until_measurement -= (int64_t)bytes;
    if (store->bytes_until_measurement < 0 && measure(store, &health, &err) < 0)
        log_debug("%s", err.message);
}
