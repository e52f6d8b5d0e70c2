/* backup.h - what a node needs of a backup of the records before it can start. */
#ifndef TARN_BACKUP_H
#define TARN_BACKUP_H

#include "tarn/cluster.h"

/* Opens it with the root secret key, or with the secret or the drives that the options name, and sets their
 * restored catalog and secret, in `arena`. */
int backup_read_catalog(const char *path, struct slice root_secret, struct cluster_options *options,
                        struct arena *arena, struct error *err) MUST_CHECK;

#endif
