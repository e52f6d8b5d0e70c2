/* run.h - what every command has at hand: the client, its options, and the user's screen. Thread-safe. */
#ifndef TOOLS_TRANSFER_COPY_RUN_H
#define TOOLS_TRANSFER_COPY_RUN_H

#include <stdatomic.h>

#include "tarn/base/thread.h"
#include "tarn/transfer.h"

struct progress {
    const char *verb; /* NULL between phases */
    uint64_t total_files, total_bytes;
    atomic_uint_least64_t files;
    atomic_uint_least64_t moved_bytes;
    atomic_uint_least64_t resumed_bytes; /* found in place, from an earlier run */
    atomic_uint_least64_t copied_bytes;  /* within the store */
    int64_t started_ms, shown_ms;
    struct ticker *ticker;
};

struct transfer {
    struct client *client;
    struct transfer_options options;
    bool on_terminal;
    struct mutex screen;
    struct progress progress;
    /* Of the phases that have ended. */
    uint64_t moved_bytes, resumed_bytes;
    int64_t started_ms;
};

/* One line on standard error. */
void transfer_note(struct transfer *transfer, const char *format, ...) PRINTF_LIKE(2, 3);
/* A phase is begun and ended by the command's own thread. */
void progress_begin(struct transfer *transfer, const char *verb, uint64_t files, uint64_t bytes);
void progress_end(struct transfer *transfer);
/* Adds the figures that all commands report, and starts them afresh. */
void transfer_add_totals(struct transfer *transfer, json_t *result);

/* ERR_TOO_LARGE if `count` files are as many as the run may hold. */
int transfer_admit_file(const struct transfer *transfer, size_t count, struct error *err) MUST_CHECK;

void result_set_count(json_t *result, const char *name, uint64_t count);
void result_set_text(json_t *result, const char *name, const char *text);
/* The member "crc64nvme", if the checksum is one. */
void result_set_crc(json_t *result, const struct checksum *crc);
/* In a dry run: says what would be done, and adds it to the result's "plan". */
void result_add_step(struct transfer *transfer, json_t *result, const char *action, const char *path);

#endif
