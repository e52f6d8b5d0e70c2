/* seam_backup.c - server/backup/file.h in memory, where no fault reaches it, and with no key. An offset
 * counts records from 1. */
#include <string.h>

#include "server/backup/file.h"
#include "tarn/backup.h"
#include "tarn/base/hash.h"
#include "tests/sim/world.h"

struct kept_backup {
    VECTOR(struct saved_record) records;
    struct slice catalog;
    struct backup_ending ending;
};

static struct arena forever;
static struct map by_path;

static struct kept_backup *find(const char *path)
{
    return map_get(&by_path, slice_from(path));
}

struct backup_secrets backup_secrets_of(struct cluster *cluster, struct slice root_secret,
                                        struct arena *arena)
{
    (void)cluster, (void)root_secret, (void)arena;
    return (struct backup_secrets){0};
}

void backup_drive_key_save(const struct session *session, const struct backup_secrets *secrets)
{
    (void)session, (void)secrets;
}

void backup_file_release(struct backup_file *file)
{
    (void)file;
}

int backup_file_append_at(struct backup_file *file, const char *path, uint64_t offset, struct error *err)
{
    (void)err;
    if (offset == 0)
        map_put(&by_path, slice_from(path), ARENA_NEW(&forever, struct kept_backup));
    file->path = path;
    file->offset = MAX(offset, 1);
    return 0;
}

int backup_file_write(struct backup_file *file, const struct saved_record *saved, struct error *err)
{
    struct saved_record copy = *saved;
    uint64_t *ids = ARENA_ARRAY(&forever, uint64_t, saved->record.page_count + 1);

    (void)err;
    copy.key.name = arena_copy(&forever, saved->key.name);
    copy.record.value = arena_copy(&forever, saved->record.value);
    copy.record.eager_bytes = (struct slice){0};
    copy.record.page_ids = ids;
    copy.pages = ARENA_ARRAY(&forever, struct page, saved->record.page_count + 1);
    for (size_t i = 0; i < saved->record.page_count; i++) {
        ids[i] = saved->pages[i].id;
        copy.pages[i] = (struct page){ids[i], arena_copy(&forever, saved->pages[i].bytes)};
    }
    *VECTOR_PUSH(&find(file->path)->records) = copy;
    file->offset++;
    return 0;
}

int backup_file_flush(struct backup_file *file, struct error *err)
{
    (void)file, (void)err;
    return 0;
}

int backup_file_finish(struct backup_file *file, struct slice catalog, const struct backup_ending *ending,
                       struct error *err)
{
    struct kept_backup *kept = find(file->path);

    (void)err;
    kept->catalog = arena_copy(&forever, catalog);
    kept->ending = (struct backup_ending){.records = ending->records, .offset = file->offset};
    return 0;
}

int backup_file_read_at(struct backup_file *file, const char *path, uint64_t offset,
                        struct backup_ending *ending, struct error *err)
{
    (void)err;
    file->path = path;
    file->offset = MAX(offset, 1);
    *ending = find(path)->ending;
    return 0;
}

int backup_file_read_catalog(struct backup_file *file, const struct backup_ending *ending, struct buffer *out,
                             struct error *err)
{
    (void)ending, (void)err;
    buffer_add(out, find(file->path)->catalog);
    return 0;
}

int backup_file_read(struct backup_file *file, const struct backup_ending *ending, struct arena *arena,
                     struct saved_record *out, struct error *err)
{
    (void)ending, (void)arena, (void)err;
    *out = find(file->path)->records.items[file->offset++ - 1];
    return 0;
}

int backup_read_catalog(const char *path, struct slice root_secret, struct cluster_options *options,
                        struct arena *arena, struct error *err)
{
    (void)root_secret, (void)arena, (void)err;
    options->restored_catalog = find(path)->catalog;
    return 0;
}
