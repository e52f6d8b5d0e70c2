#include "tools/transfer/checkpoint/manifest.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Far beyond any clock, and safe to add and subtract. */
#define TIME_MS_MAX (INT64_MAX / 4)
/* What a file's entry gains from its CRC, its ETag and its indentation. */
#define ENTRY_EXTRA_BYTES 112

bool manifest_is_rank_path(struct slice path)
{
    return slice_starts_with(path, SLICE(RANK_PATH_START));
}

static const char *format_of(bool of_rank)
{
    return of_rank ? "tarn-checkpoint-rank" : "tarn-checkpoint";
}

bool manifest_is_path(struct slice path)
{
    return slice_is(path, MANIFEST_PATH) || slice_is(path, PRUNING_PATH) || slice_is(path, PIN_PATH) ||
           manifest_is_rank_path(path) || slice_starts_with(path, SLICE(ACTIVE_PATH_START)) ||
           slice_starts_with(path, SLICE(INCOMING_PATH_START));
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

uint64_t manifest_content_hash(const struct manifest *manifest)
{
    uint64_t hash = 0;

    for (size_t i = 0; i < manifest->files.count; i++) {
        const struct manifest_file *file = &manifest->files.items[i];

        hash = hash_bytes(hash_bytes(hash + file->size, slice_from(file->path)), checksum_slice(&file->crc));
    }
    return hash;
}

bool manifest_same_bytes(const struct manifest_file *a, const struct manifest_file *b)
{
    return a->size == b->size && checksum_equal(&a->crc, &b->crc);
}

static const char *copy_text(struct arena *arena, const json_t *object, const char *name)
{
    return arena_string(arena, slice_from(json_text_of(object, name)));
}

static const char *copy_text_or_null(struct arena *arena, const json_t *object, const char *name)
{
    return json_text_of(object, name)[0] ? copy_text(arena, object, name) : NULL;
}

static int64_t time_of(const json_t *object, const char *name, int64_t otherwise)
{
    return json_object_get(object, name) ? MIN(MAX(json_integer_of(object, name), 0), TIME_MS_MAX)
                                         : otherwise;
}

static const char *take_file(const json_t *json, bool has_crc, struct arena *arena, struct manifest_file *out)
{
    *out = (struct manifest_file){
        .path = copy_text(arena, json, "path"),
        .size = (uint64_t)json_integer_of(json, "size"),
        .etag = copy_text(arena, json, "etag"),
        .incoming = copy_text_or_null(arena, json, "incoming"),
        .is_executable = json_flag_of(json, "executable"),
        .is_late = json_flag_of(json, "late"),
    };
    if (path_flaw(slice_from(out->path)) ||
        (out->incoming && !slice_starts_with(slice_from(out->incoming), SLICE(INCOMING_PATH_START))))
        return "a path in it is not that of a file inside the checkpoint";
    if (!json_is_integer(json_object_get(json, "size")) || json_integer_of(json, "size") < 0 ||
        (has_crc &&
         !checksum_from_base64(CHECKSUM_CRC64NVME, slice_from(json_text_of(json, "crc64nvme")), &out->crc)))
        return "a file lacks its size or checksum";
    return NULL;
}

static const char *take_files(const json_t *json, struct arena *arena, struct manifest *out)
{
    const json_t *files = json_object_get(json, "files"), *superseded = json_object_get(json, "superseded");
    const char *flaw = json_array_size(files) == 0 ? "it names no files" : NULL;

    for (size_t i = 0; i < json_array_size(files) && !flaw; i++)
        flaw = take_file(json_array_get(files, i), out->finished, arena, ARENA_PUSH(arena, &out->files));
    for (size_t i = 0; i < json_array_size(superseded) && !flaw; i++)
        flaw = take_file(json_array_get(superseded, i), false, arena, ARENA_PUSH(arena, &out->superseded));
    manifest_sort(out);
    for (size_t i = 1; i < out->files.count && !flaw; i++)
        if (compare_files(&out->files.items[i - 1], &out->files.items[i]) == 0)
            flaw = "it names a file twice";
    return flaw;
}

static struct manifest_paths take_paths(const json_t *array, struct arena *arena)
{
    struct manifest_paths paths = {0};

    for (size_t i = 0; i < json_array_size(array); i++) {
        struct slice text = slice_from(json_string_value(json_array_get(array, i)));
        const char *copy = arena_string(arena, text);

        if (!path_flaw(text))
            *ARENA_PUSH(arena, &paths) = copy;
    }
    return paths;
}

const char *manifest_from_json(const json_t *json, bool of_rank, struct arena *arena, struct manifest *out)
{
    int64_t saved_ms = time_of(json, "saved_ms", 0);
    struct manifest manifest = {
        .exists = true,
        .world = (uint64_t)json_integer_of(json, "world"),
        .saved_ms = saved_ms,
        .written_ms = time_of(json, "written_ms", saved_ms),
        .empty_folders = take_paths(json_object_get(json, "empty_folders"), arena),
        .is_file = json_flag_of(json, "single_file"),
        .looks_unfinished = json_flag_of(json, "looks_unfinished"),
        .has_torn_file = json_flag_of(json, "torn_file"),
        .trainer = copy_text_or_null(arena, json, "trainer"),
        .marker = copy_text_or_null(arena, json, "marker"),
        .pointer = copy_text_or_null(arena, json, "pointer"),
        .pointer_text = copy_text_or_null(arena, json, "pointer_text"),
        .committed_ms = time_of(json, "committed_ms", 0),
        .rank = (uint64_t)json_integer_of(json, "rank"),
        .generation = (uint64_t)json_integer_of(json, "generation"),
        .begun_ms = time_of(json, "begun_ms", saved_ms),
        .attempt = copy_text(arena, json, "attempt"),
        .fingerprint = copy_text(arena, json, "fingerprint"),
        .finished = !of_rank || json_flag_of(json, "finished"),
        .obsolete = take_paths(json_object_get(json, "obsolete"), arena),
    };
    const char *flaw = take_files(json, arena, &manifest);

    if (!flaw && manifest.pointer &&
        (path_flaw(slice_from(manifest.pointer)) || strchr(manifest.pointer, '/')))
        flaw = "its pointer is not the name of a file";
    if (!flaw)
        *out = manifest;
    return flaw;
}

int manifest_read(struct client *client, struct location at, const char *path, struct arena *arena,
                  struct manifest *out, struct error *err)
{
    json_auto_t *document = NULL;
    bool of_rank = manifest_is_rank_path(slice_from(path));

    *out = (struct manifest){0};
    if (document_read(client, at, path, format_of(of_rank), &document, err) < 0)
        return err->code == ERR_NOT_FOUND ? 0 : err->code;
    const char *flaw = manifest_from_json(document, of_rank, arena, out);
    if (flaw)
        return error_set(err, ERR_CORRUPT, "s3://%s/%s%s is damaged: %s", at.bucket, at.prefix, path, flaw);
    return 0;
}

static void set_text_if_any(json_t *json, const char *name, const char *text)
{
    if (text)
        result_set_text(json, name, text);
}

static void set_flag_if_true(json_t *json, const char *name, bool flag)
{
    if (flag)
        json_object_set_new(json, name, json_true());
}

static void set_time(json_t *json, const char *name, int64_t time_ms)
{
    result_set_count(json, name, (uint64_t)MAX(time_ms, 0));
}

static json_t *describe_file(const struct manifest_file *file)
{
    json_t *json = json_object();

    result_set_text(json, "path", file->path);
    result_set_count(json, "size", file->size);
    result_set_crc(json, &file->crc);
    set_text_if_any(json, "etag", file->etag);
    set_text_if_any(json, "incoming", file->incoming);
    set_flag_if_true(json, "executable", file->is_executable);
    set_flag_if_true(json, "late", file->is_late);
    return json;
}

uint64_t manifest_entry_bytes(const struct manifest_file *file)
{
    struct manifest_file bare = *file;

    bare.crc = (struct checksum){0};
    bare.etag = NULL;
    json_auto_t *entry = describe_file(&bare);
    return json_dumpb(entry, NULL, 0, 0) + ENTRY_EXTRA_BYTES;
}

static void set_files(json_t *json, const char *name, const struct manifest_file *files, size_t count)
{
    if (count > 0)
        json_object_set_new(json, name, json_array());
    for (size_t i = 0; i < count; i++)
        json_array_append_new(json_object_get(json, name), describe_file(&files[i]));
}

static void set_paths(json_t *json, const char *name, const struct manifest_paths *paths)
{
    if (paths->count > 0)
        json_object_set_new(json, name, json_array());
    for (size_t i = 0; i < paths->count; i++)
        json_array_append_new(json_object_get(json, name), json_string(paths->items[i]));
}

json_t *manifest_to_json(const struct manifest *manifest, bool of_rank)
{
    json_t *json = document_new(format_of(of_rank));

    result_set_count(json, "world", manifest->world);
    set_time(json, "saved_ms", manifest->saved_ms);
    set_time(json, "written_ms", manifest->written_ms);
    set_flag_if_true(json, "single_file", manifest->is_file);
    set_flag_if_true(json, "looks_unfinished", manifest->looks_unfinished);
    set_flag_if_true(json, "torn_file", manifest->has_torn_file);
    set_text_if_any(json, "trainer", manifest->trainer);
    set_text_if_any(json, "marker", manifest->marker);
    set_text_if_any(json, "pointer", manifest->pointer);
    set_text_if_any(json, "pointer_text", manifest->pointer_text);
    if (of_rank) {
        set_time(json, "begun_ms", manifest->begun_ms);
        result_set_count(json, "rank", manifest->rank);
        result_set_text(json, "attempt", manifest->attempt);
        result_set_count(json, "generation", manifest->generation);
        result_set_text(json, "fingerprint", manifest->fingerprint);
        json_object_set_new(json, "finished", json_boolean(manifest->finished));
        set_paths(json, "obsolete", &manifest->obsolete);
    } else {
        set_time(json, "committed_ms", manifest->committed_ms);
        /* Release 0.1.0 would prune a checkpoint without it first. */
        set_time(json, "order", manifest->committed_ms);
        set_files(json, "superseded", manifest->superseded.items, manifest->superseded.count);
    }
    set_paths(json, "empty_folders", &manifest->empty_folders);
    set_files(json, "files", manifest->files.items, manifest->files.count);
    return json;
}

int manifest_write(struct client *client, struct location at, const char *path,
                   const struct manifest *manifest, struct error *err)
{
    json_auto_t *document = manifest_to_json(manifest, manifest_is_rank_path(slice_from(path)));

    return document_write(client, at, path, document, err);
}
