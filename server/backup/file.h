/* file.h - the file that holds a backup; docs/internals/formats/backups.md describes it. For one thread. */
#ifndef SERVER_BACKUP_FILE_H
#define SERVER_BACKUP_FILE_H

#include <stdio.h>

#include "server/backup/key.h"

struct saved_record {
    struct record_key key;
    struct record record;
    struct page *pages; /* index for index with record.page_ids */
};

struct backup_ending {
    struct slice own_secret;
    uint64_t records;
    int64_t made_ms;
    /* Set by reading. */
    bool has_catalog_frames; /* all have, but those of level 1 */
    uint64_t offset;         /* where the records end, and the catalog's frames begin */
    uint64_t catalog_end;
    struct slice level_1_catalog;
};

/* Set the secrets, and zero the rest. */
struct backup_file {
    struct backup_secrets secrets;
    bool encrypted; /* all are, but those of level 1 */
    struct sealing_keys keys;
    FILE *stream;
    const char *path;
    uint64_t offset;
    struct arena arena;
};

void backup_file_release(struct backup_file *file);

/* Writing goes to PATH.partial. At offset 0 that is begun, and else it must end there. PATH must not exist.
 */
int backup_file_append_at(struct backup_file *file, const char *path, uint64_t offset,
                          struct error *err) MUST_CHECK;
int backup_file_write(struct backup_file *file, const struct saved_record *saved,
                      struct error *err) MUST_CHECK;
int backup_file_flush(struct backup_file *file, struct error *err) MUST_CHECK;
/* Makes it durable, under its own name. */
int backup_file_finish(struct backup_file *file, struct slice catalog, const struct backup_ending *ending,
                       struct error *err) MUST_CHECK;

/* Offset 0 stands for the first record's. The ending lies in the file's arena. */
int backup_file_read_at(struct backup_file *file, const char *path, uint64_t offset,
                        struct backup_ending *ending, struct error *err) MUST_CHECK;
/* Appends the catalog's bundle, and leaves file->offset as it is. */
int backup_file_read_catalog(struct backup_file *file, const struct backup_ending *ending, struct buffer *out,
                             struct error *err) MUST_CHECK;
/* While file->offset is below the ending's. */
int backup_file_read(struct backup_file *file, const struct backup_ending *ending, struct arena *arena,
                     struct saved_record *out, struct error *err) MUST_CHECK;

#endif
