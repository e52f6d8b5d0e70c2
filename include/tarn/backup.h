/* backup.h - what a node needs of a backup of the records before it can start. */
#ifndef TARN_BACKUP_H
#define TARN_BACKUP_H

#include "tarn/base/error.h"
#include "tarn/base/memory.h"

/* As cluster_export_catalog gave them. Both lie in `arena`. */
int backup_read_catalog(const char *path, struct arena *arena, struct slice *bundle, struct slice *own_secret,
                        struct error *err) MUST_CHECK;

#endif
