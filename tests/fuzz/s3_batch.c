/* s3_batch.c - a batch's body, and the tar headers of its items as libarchive reads them. */
#include <archive.h>
#include <archive_entry.h>

#include "server/s3/batch/items.h"
#include "server/s3/batch/tar.h"
#include "tests/fuzz/fuzz.h"

static bool is_ascii(struct slice text)
{
    for (size_t i = 0; i < text.size; i++)
        if (text.data[i] > 0x7f)
            return false;
    return true;
}

/* libarchive normalises other names, by the locale. */
static void check_header(const struct tar_entry *entry)
{
    SCOPED(buffer) tar = {0};
    struct archive *reader = archive_read_new();
    struct archive_entry *read;

    tar_add_header(&tar, entry);
    CHECK(tar.size % TAR_BLOCK_BYTES == 0);
    archive_read_support_format_tar(reader);
    CHECK(archive_read_open_memory(reader, tar.data, tar.size) == ARCHIVE_OK);
    CHECK(archive_read_next_header(reader, &read) >= ARCHIVE_WARN);
    CHECK((uint64_t)archive_entry_size(read) == entry->size);
    CHECK((size_t)archive_filter_bytes(reader, 0) == tar.size);
    if (is_ascii(entry->key) && is_ascii(entry->member) && !slice_contains(entry->key, SLICE("//"))) {
        struct slice name = slice_from(archive_entry_pathname(read));

        CHECK(slice_starts_with(name, entry->key));
        CHECK(entry->error_status == 0 || slice_ends_with(name, SLICE(".tarn-error")));
    }
    archive_read_free(reader);
}

static void run_batch(struct slice input, struct arena *arena)
{
    const uint64_t sizes[] = {0, 1, 9 * GIB};
    struct batch_items batch;
    struct error err;

    if (batch_items_parse(input, arena, &batch, &err) < 0)
        return;
    for (size_t i = 0; i < batch.count; i++) {
        const struct batch_item *item = &batch.items[i];
        uint64_t size = sizes[(i + input.size) % COUNT_OF(sizes)];
        struct byte_range range = batch_item_clip(item, size);

        CHECK(range.offset <= size && range.size <= size - range.offset && range.size <= item->length);
        check_header(&(struct tar_entry){item->key, item->member, range.size, item->offset,
                                         batch.errors_are_entries ? 404 : 0, "NoSuchKey"});
    }
}

#define FOLDER "0123456789012345678901234567890123456789012345678/"

const struct target batch_target = {
    "batch",
    run_batch,
    .samples =
        (const char *const[]){
            "{\"items\":[{\"key\":\"a/"
            "\"},{\"key\":\"\\u00e9\\\"\",\"offset\":-5,\"length\":70,\"etag\":null}]}",
            "{\"on_error\":\"entry\",\"items\":[{\"key\":\"" FOLDER FOLDER "\",\"version_id\":\"null\"},"
            "{\"key\":\"s.tar\",\"member\":\"" FOLDER FOLDER FOLDER FOLDER FOLDER FOLDER "m\"}]}",
            NULL},
};
