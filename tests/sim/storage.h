/* storage.h - the simulated stores and drives, behind kv.h, disk.h and folder.h. Nothing here waits, but for
 * storage_await_sync. */
#ifndef TESTS_SIM_STORAGE_H
#define TESTS_SIM_STORAGE_H

#include "tests/sim/world.h"

#define DEVICE_BYTES (4 * TIB)

void storage_await_sync(void);

/* A store keeps a prefix of its unsynced batches. */
void stores_cut_power(const struct machine *machine);
void stores_wipe(const char *path);
bool stores_occupy(const char *path);

/* A file keeps any of its unsynced blocks. */
void disks_cut_power(const struct machine *machine);
/* Leaves an empty folder, as a new drive would. */
void disks_wipe(const char *path);
/* Whether the block at `offset` was synced, and has not been punched since. */
bool disks_hold_block(const char *path, uint64_t offset);

#endif
