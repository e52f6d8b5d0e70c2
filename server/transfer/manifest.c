#include "server/transfer/manifest.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "tarn/base/text.h"

bool manifest_is_rank_path(struct slice path)
{
    return slice_starts_with(path, SLICE(RANK_PATH_START));
}

static const char *format_of(const char *path)
{
    return manifest_is_rank_path(slice_from(path)) ? "tarn-checkpoint-rank" : "tarn-checkpoint";
}

bool manifest_is_path(struct slice path)
{
    return slice_is(path, MANIFEST_PATH) || slice_is(path, PRUNING_PATH) || manifest_is_rank_path(path) ||
           slice_starts_with(path, SLICE(ACTIVE_PATH_START));
}

const char *manifest_rank_path(struct arena *arena, uint64_t rank)
{
    return arena_printf(arena, RANK_PATH_START "%" PRIu64 ".json", rank);
}

static int compare_files(const void *a, const void *b)
{
    return strcmp(((const struct manifest_file *)a)->path, ((const struct manifest_file *)b)->path);
}

void manifest_sort(struct manifest *manifest)
{
    if (manifest->files.count > 1)
        qsort(manifest->files.items, manifest->files.count, sizeof *manifest->files.items, compare_files);
}

const struct manifest_file *manifest_find(const struct manifest *manifest, const char *path)
{
    struct manifest_file wanted = {.path = path};

    if (manifest->files.count == 0)
        return NULL;
    return bsearch(&wanted, manifest->files.items, manifest->files.count, sizeof wanted, compare_files);
}

uint64_t manifest_bytes(const struct manifest *manifest)
{
    uint64_t bytes = 0;

    for (size_t i = 0; i < manifest->files.count; i++)
        bytes += manifest->files.items[i].size;
    return bytes;
}

static const char *copy_text(struct arena *arena, const json_t *object, const char *name)
{
    return arena_string(arena, slice_from(json_text_of(object, name)));
}

/* Returns what is wrong with them, or NULL. */
static const char *take_files(const json_t *files, struct arena *arena, struct manifest *out)
{
    if (json_array_size(files) == 0)
        return "it names no files";
    for (size_t i = 0; i < json_array_size(files); i++) {
        const json_t *json = json_array_get(files, i);
        struct manifest_file file = {.path = copy_text(arena, json, "path"),
                                     .etag = copy_text(arena, json, "etag")};

        if (path_flaw(slice_from(file.path)))
            return "a path in it is not that of a file inside the checkpoint";
        if (!json_is_integer(json_object_get(json, "size")) || json_integer_of(json, "size") < 0 ||
            (out->finished && !checksum_from_base64(CHECKSUM_CRC64NVME,
                                                    slice_from(json_text_of(json, "crc64nvme")), &file.crc)))
            return "a file lacks its size or checksum";
        file.size = (uint64_t)json_integer_of(json, "size");
        *ARENA_PUSH(arena, &out->files) = file;
    }
    manifest_sort(out);
    for (size_t i = 1; i < out->files.count; i++)
        if (compare_files(&out->files.items[i - 1], &out->files.items[i]) == 0)
            return "it names a file twice";
    return NULL;
}

int manifest_read(struct client *client, struct location at, const char *path, struct arena *arena,
                  struct manifest *out, struct error *err)
{
    SCOPED(document) document = {0};

    *out = (struct manifest){0};
    if (lake_read_document(client, at, path, format_of(path), &document, err) < 0)
        return err->code == ERR_NOT_FOUND ? 0 : err->code;
    const json_t *json = document.json, *obsolete = json_object_get(json, "obsolete");
    struct manifest manifest = {
        .exists = true,
        .world = (uint64_t)json_integer_of(json, "world"),
        .saved_ms = json_integer_of(json, "saved_ms"),
        .committed_ms = json_integer_of(json, "committed_ms"),
        .order = json_integer_of(json, "order"),
        .rank = (uint64_t)json_integer_of(json, "rank"),
        .generation = (uint64_t)json_integer_of(json, "generation"),
        .attempt = copy_text(arena, json, "attempt"),
        .fingerprint = copy_text(arena, json, "fingerprint"),
        .finished = !manifest_is_rank_path(slice_from(path)) || json_flag_of(json, "finished"),
    };
    const char *flaw = take_files(json_object_get(json, "files"), arena, &manifest);
    if (!flaw && (manifest.order < 0 || manifest.order > INT64_MAX / 2))
        flaw = "its order is out of range";
    if (flaw)
        return error_set(err, ERR_CORRUPT, "s3://%s/%s%s is damaged: %s", at.bucket, at.prefix, path, flaw);
    for (size_t i = 0; i < json_array_size(obsolete); i++) {
        struct slice text = slice_from(json_string_value(json_array_get(obsolete, i)));
        const char *copy = arena_string(arena, text);

        if (!path_flaw(text))
            *ARENA_PUSH(arena, &manifest.obsolete) = copy;
    }
    *out = manifest;
    return 0;
}

static json_t *describe_file(const struct manifest_file *file)
{
    SCOPED(buffer) crc = {0};
    json_t *json = json_object();

    result_set_text(json, "path", file->path);
    result_set_count(json, "size", file->size);
    if (file->crc.algorithm != CHECKSUM_NONE) {
        text_add_base64(&crc, checksum_slice(&file->crc));
        result_set_text(json, "crc64nvme", buffer_string(&crc));
        result_set_text(json, "etag", file->etag);
    }
    return json;
}

static void describe_rank(json_t *json, const struct manifest *manifest)
{
    json_t *obsolete = json_array();

    result_set_count(json, "rank", manifest->rank);
    result_set_text(json, "attempt", manifest->attempt);
    result_set_count(json, "generation", manifest->generation);
    result_set_text(json, "fingerprint", manifest->fingerprint);
    json_object_set_new(json, "finished", json_boolean(manifest->finished));
    for (size_t i = 0; i < manifest->obsolete.count; i++)
        json_array_append_new(obsolete, json_string(manifest->obsolete.items[i]));
    json_object_set_new(json, "obsolete", obsolete);
}

int manifest_write(struct client *client, struct location at, const char *path,
                   const struct manifest *manifest, struct error *err)
{
    SCOPED(document) document = {document_new(format_of(path))};
    json_t *json = document.json, *files = json_array();

    result_set_count(json, "world", manifest->world);
    result_set_count(json, "saved_ms", (uint64_t)MAX(manifest->saved_ms, 0));
    if (manifest_is_rank_path(slice_from(path))) {
        describe_rank(json, manifest);
    } else {
        result_set_count(json, "committed_ms", (uint64_t)manifest->committed_ms);
        result_set_count(json, "order", (uint64_t)manifest->order);
    }
    for (size_t i = 0; i < manifest->files.count; i++)
        json_array_append_new(files, describe_file(&manifest->files.items[i]));
    json_object_set_new(json, "files", files);
    return lake_write_document(client, at, path, json, err);
}
