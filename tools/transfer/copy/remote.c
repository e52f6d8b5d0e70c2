#include "tools/transfer/copy/remote.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define URL_SCHEME "s3://"
#define DOCUMENT_VERSION 1

bool location_is_url(const char *text)
{
    return slice_starts_with(slice_from(text), SLICE(URL_SCHEME));
}

int location_parse(const char *url, struct arena *arena, struct location *out, struct error *err)
{
    struct slice bucket, prefix;

    slice_cut(slice_skip(slice_from(url), strlen(URL_SCHEME)), '/', &bucket, &prefix);
    if (!location_is_url(url) || bucket.size == 0)
        return error_set(err, ERR_INVALID, "'%s' must look like s3://BUCKET/PREFIX", url);
    bool lacks_slash = prefix.size > 0 && !slice_ends_with(prefix, SLICE("/"));
    out->bucket = arena_string(arena, bucket);
    out->prefix = arena_printf(arena, "%.*s%s", SLICE_ARGS(prefix), lacks_slash ? "/" : "");
    return 0;
}

struct client_object remote_name(struct arena *arena, struct location at, const char *path)
{
    return (struct client_object){at.bucket, slice_from(arena_printf(arena, "%s%s", at.prefix, path))};
}

struct location remote_folder(struct arena *arena, struct location at, const char *name)
{
    return (struct location){at.bucket, arena_printf(arena, "%s%s/", at.prefix, name)};
}

void remote_listing_add(struct remote_listing *listing, struct slice path, const char *etag, uint64_t size)
{
    *VECTOR_PUSH(&listing->objects) = (struct remote_object){
        arena_copy(&listing->arena, path), arena_string(&listing->arena, slice_from(etag)), size};
}

struct remote_gathering {
    const struct transfer *transfer;
    struct remote_listing *listing;
    size_t prefix_size;
};

static int take_object(void *context, const struct client_entry *entry, struct error *err)
{
    const struct remote_gathering *gathering = context;
    struct remote_listing *listing = gathering->listing;
    struct slice path = slice_skip(entry->key, gathering->prefix_size);

    if (entry->size == 0 && slice_ends_with(entry->key, SLICE("/")))
        return 0;
    listing->seen++;
    if (listing->takes && !listing->takes(listing->context, path))
        return 0;
    if (listing->objects.count >= listing->spare &&
        transfer_admit_file(gathering->transfer, listing->objects.count - listing->spare, err) < 0)
        return err->code;
    remote_listing_add(listing, path, entry->etag, entry->size);
    return 0;
}

static int compare_objects(const void *a, const void *b)
{
    return slice_compare(((const struct remote_object *)a)->path, ((const struct remote_object *)b)->path);
}

int remote_list(const struct transfer *transfer, struct location at, struct remote_listing *listing,
                struct error *err)
{
    struct remote_gathering gathering = {transfer, listing, strlen(at.prefix)};

    if (client_list(transfer->client, (struct client_object){at.bucket, slice_from(at.prefix)}, false,
                    take_object, &gathering, err) < 0)
        return error_wrap(err, "cannot list s3://%s/%s", at.bucket, at.prefix);
    /* Not every store lists in order. */
    if (listing->objects.count > 1)
        qsort(listing->objects.items, listing->objects.count, sizeof(struct remote_object), compare_objects);
    return 0;
}

const struct remote_object *remote_find(const struct remote_listing *listing, const char *path)
{
    struct remote_object wanted = {.path = slice_from(path)};

    if (listing->objects.count == 0)
        return NULL;
    return bsearch(&wanted, listing->objects.items, listing->objects.count, sizeof wanted, compare_objects);
}

void remote_listing_release(struct remote_listing *listing)
{
    free(listing->objects.items);
    arena_release(&listing->arena);
    *listing = (struct remote_listing){0};
}

json_t *document_new(const char *format)
{
    return json_pack("{s:s, s:i}", "format", format, "version", DOCUMENT_VERSION);
}

static int take_text(void *context, uint64_t offset, struct slice bytes, struct error *err)
{
    if (offset + bytes.size > DOCUMENT_BYTES_MAX)
        return error_set(err, ERR_TOO_LARGE, "it is too large");
    buffer_add(context, bytes);
    return 0;
}

int document_read(struct client *client, struct location at, const char *path, const char *format,
                  json_t **out, struct error *err)
{
    SCOPED(arena) arena = {0};
    SCOPED(buffer) text = {0};
    struct client_get get = {.object = remote_name(&arena, at, path), .sink = {take_text, &text}};
    struct client_info info;

    if (client_get(client, &get, &info, err) < 0)
        return error_wrap(err, "cannot read s3://%s/%s%s", at.bucket, at.prefix, path);
    struct checksum sum = info.checksum;
    if (sum.algorithm != CHECKSUM_NONE && !info.composite)
        sum = digest_of(sum.algorithm, buffer_slice(&text));
    *out = json_loadb(buffer_string(&text), text.size, JSON_REJECT_DUPLICATES, NULL);
    int64_t version = json_integer_of(*out, "version");
    if (!checksum_equal(&sum, &info.checksum) || strcmp(json_text_of(*out, "format"), format) != 0 ||
        version < 1)
        return error_set(err, ERR_CORRUPT, "s3://%s/%s%s is damaged, or no %s", at.bucket, at.prefix, path,
                         format);
    if (version > DOCUMENT_VERSION)
        return error_set(err, ERR_UNSUPPORTED,
                         "s3://%s/%s%s has version %" PRId64 ", which needs a newer tarn", at.bucket,
                         at.prefix, path, version);
    return 0;
}

static int add_text(const char *text, size_t size, void *context)
{
    buffer_add(context, slice_of(text, size));
    return 0;
}

void document_add_text(struct buffer *out, const json_t *json, size_t flags)
{
    (void)json_dump_callback(json, add_text, out, flags);
    buffer_add_byte(out, '\n');
}

int document_write(struct client *client, struct location at, const char *path, const json_t *json,
                   struct error *err)
{
    return document_replace(client, at, path, NULL, json, err);
}

int document_replace(struct client *client, struct location at, const char *path, const char *etag,
                     const json_t *json, struct error *err)
{
    SCOPED(arena) arena = {0};
    SCOPED(buffer) text = {0};
    struct client_put put = {
        .object = remote_name(&arena, at, path), .content_type = "application/json", .if_match = etag};

    document_add_text(&text, json, JSON_INDENT(1));
    if (text.size > DOCUMENT_BYTES_MAX)
        return error_set(err, ERR_TOO_LARGE, "too many files for %s; 'tarn pack' makes fewer of them", path);
    if (client_put(client, &put, &(struct client_source){.size = text.size, .memory = text.data}, NULL, err) <
        0)
        return error_wrap(err, "cannot write s3://%s/%s%s", at.bucket, at.prefix, path);
    return 0;
}

int remote_delete(struct client *client, struct location at, const char *path, struct error *err)
{
    SCOPED(arena) arena = {0};

    if (client_delete(client, remote_name(&arena, at, path), err) < 0)
        return error_wrap(err, "cannot delete s3://%s/%s%s", at.bucket, at.prefix, path);
    return 0;
}

void delete_batch_add(struct delete_batch *batch, const char *path)
{
    struct slice key = remote_name(&batch->arena, batch->at, path).key;

    *ARENA_PUSH(&batch->arena, &batch->keys) = key;
}

int delete_batch_send(struct client *client, struct delete_batch *batch, struct error *err)
{
    if (client_delete_many(client, batch->at.bucket, batch->keys.items, NULL, batch->keys.count, err) < 0)
        return error_wrap(err, "cannot delete from s3://%s/%s", batch->at.bucket, batch->at.prefix);
    batch->keys.count = 0;
    return 0;
}

void delete_batch_release(struct delete_batch *batch)
{
    arena_release(&batch->arena);
}
