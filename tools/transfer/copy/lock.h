/* lock.h - how runs keep out of each other's way. A wait ends when the client is cancelled. */
#ifndef TOOLS_TRANSFER_COPY_LOCK_H
#define TOOLS_TRANSFER_COPY_LOCK_H

#include "tools/transfer/copy/folder.h"

/* Opens or creates a file, and waits for its lock. Its holder may rename or remove it. `out` is set only on
 * success. */
int lock_file(struct transfer *transfer, const struct descriptor *folder, const char *path,
              struct descriptor *out, struct error *err) MUST_CHECK;
/* `operation` is LOCK_SH or LOCK_EX. It says so if the wait is long. */
int lock_wait(struct transfer *transfer, int fd, int operation, const char *path,
              struct error *err) MUST_CHECK;

#endif
