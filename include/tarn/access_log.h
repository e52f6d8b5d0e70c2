/* access_log.h - a file of JSON lines, written by a thread of its own. Thread-safe.
 *
 * Nobody waits for the file. Lines that find the queue full, or that the file refuses, are dropped, and a
 * later line says how many. */
#ifndef TARN_ACCESS_LOG_H
#define TARN_ACCESS_LOG_H

#include "tarn/base/error.h"
#include "tarn/base/slice.h"

#define ACCESS_LOG_QUEUE_BYTES (8 * MIB)

struct access_log;

/* Appends to the file, or with "-" to standard output. */
int access_log_open(const char *path, struct access_log **out, struct error *err) MUST_CHECK;
/* `line` has no newline. */
void access_log_add(struct access_log *log, struct slice line);
/* Later lines go to whatever has the path then. If that cannot be opened, the old file stays in use. */
void access_log_reopen(struct access_log *log);
/* Writes what is queued. NULL is allowed. */
void access_log_close(struct access_log *log);

#endif
