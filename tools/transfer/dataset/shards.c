#include "tools/transfer/dataset/shards.h"

#include <archive.h>
#include <archive_entry.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "tarn/base/hash.h"
#include "tarn/base/text.h"
#include "tools/transfer/copy/path.h"

#define BLOCK_BYTES 512ULL
#define TRAILER_BYTES (2 * BLOCK_BYTES)
#define SHORT_NAME_BYTES 100
#define NAME_START "shard-"
#define NAME_END ".tar"

static uint64_t padded(uint64_t size)
{
    return (size + BLOCK_BYTES - 1) / BLOCK_BYTES * BLOCK_BYTES;
}

/* In GNU tar's format a long name is a member of its own, ahead of the header. */
static uint64_t header_bytes(const struct member *member)
{
    size_t length = strlen(member->path);

    return BLOCK_BYTES + (length > SHORT_NAME_BYTES ? BLOCK_BYTES + padded(length + 1) : 0);
}

static struct slice sample_of(const struct member *member)
{
    return slice_of(member->path, member->sample_size);
}

bool member_is_sample(const struct member *member)
{
    const char *leaf = path_leaf(member->path);

    return leaf[0] != '.' && strchr(leaf, '.');
}

bool shard_is_name(struct slice path)
{
    struct slice digits = slice_skip(path, strlen(NAME_START));
    uint64_t number;

    return slice_starts_with(path, SLICE(NAME_START)) && slice_ends_with(digits, SLICE(NAME_END)) &&
           text_parse_u64(slice_take(digits, digits.size - strlen(NAME_END)), &number);
}

static int compare_members(const void *a, const void *b)
{
    const struct member *first = a, *second = b;

    if (first->place != second->place)
        return first->place < second->place ? -1 : 1;
    int order = slice_compare(sample_of(first), sample_of(second));
    return order != 0 ? order : strcmp(first->path, second->path);
}

static void sort_members(struct shards *shards, const struct pack_request *request)
{
    for (size_t i = 0; i < shards->members.count; i++) {
        struct member *member = &shards->members.items[i];
        const char *leaf = path_leaf(member->path);

        member->sample_size = member_is_sample(member) ? (size_t)(leaf - member->path) + strcspn(leaf, ".")
                                                       : strlen(member->path);
        member->place = request->shuffle ? hash_bytes(request->seed, sample_of(member)) : 0;
    }
    qsort(shards->members.items, shards->members.count, sizeof(struct member), compare_members);
}

static const char *label_of(const struct shard *shard, struct arena *arena)
{
    SCOPED(buffer) text = {0};
    struct digest digest;

    digest_init(&digest, CHECKSUM_SHA256);
    for (size_t i = 0; i < shard->member_count; i++) {
        const struct member *member = &shard->members[i];

        buffer_printf(&text, "%" PRIu64 " %" PRIu64 " %zu %s", member->size, member->version,
                      strlen(member->path), member->path);
        digest_add(&digest, buffer_slice(&text));
        text.size = 0;
    }
    struct checksum hash = digest_result(&digest);
    text_add_hex(&text, checksum_slice(&hash));
    return arena_string(arena, buffer_slice(&text));
}

static void add_sample(struct shard *shard, struct member *members, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        members[i].header_offset = shard->size - TRAILER_BYTES;
        members[i].data_offset = members[i].header_offset + header_bytes(&members[i]);
        shard->size = members[i].data_offset + padded(members[i].size) + TRAILER_BYTES;
        shard->sample_count +=
            member_is_sample(&members[i]) && (i == 0 || !member_is_sample(&members[i - 1]));
    }
    shard->member_count += count;
}

void shards_lay_out(struct shards *shards, const struct pack_request *request, struct arena *arena)
{
    struct member *members = shards->members.items;
    struct shard *shard = NULL;

    sort_members(shards, request);
    for (size_t first = 0, end = 0; first < shards->members.count; first = end) {
        uint64_t bytes = 0;

        for (;
             end < shards->members.count && slice_equal(sample_of(&members[end]), sample_of(&members[first]));
             end++)
            bytes += header_bytes(&members[end]) + padded(members[end].size);
        if (!shard || shard->size + bytes > request->shard_bytes) {
            const char *name = arena_printf(arena, NAME_START "%06zu" NAME_END, shards->shards.count);

            shard = ARENA_PUSH(arena, &shards->shards);
            *shard = (struct shard){.name = name, .members = &members[first], .size = TRAILER_BYTES};
        }
        add_sample(shard, &members[first], end - first);
    }
    for (size_t i = 0; i < shards->shards.count; i++)
        shards->shards.items[i].label = label_of(&shards->shards.items[i], arena);
}

struct header_sink {
    struct buffer *out;
    bool is_closed;
};

static la_ssize_t take_header_bytes(struct archive *writer, void *context, const void *bytes, size_t size)
{
    struct header_sink *sink = context;

    (void)writer;
    if (sink->is_closed)
        return -1;
    buffer_add(sink->out, slice_of(bytes, size));
    return (la_ssize_t)size;
}

/* Owner and time are left at zero, so that the same files always make the same shard. */
static int render_header(const struct member *member, struct buffer *out, struct error *err)
{
    struct archive *writer = archive_write_new();
    struct archive_entry *entry = archive_entry_new();
    struct header_sink sink = {.out = out};
    bool written = writer && entry;

    if (written) {
        archive_entry_copy_pathname(entry, member->path);
        archive_entry_set_size(entry, (la_int64_t)member->size);
        archive_entry_set_filetype(entry, AE_IFREG);
        archive_entry_set_perm(entry, 0644);
        written = archive_write_set_format_gnutar(writer) == ARCHIVE_OK &&
                  archive_write_set_bytes_per_block(writer, 0) == ARCHIVE_OK &&
                  archive_write_open(writer, &sink, NULL, take_header_bytes, NULL) == ARCHIVE_OK &&
                  archive_write_header(writer, entry) == ARCHIVE_OK && out->size == header_bytes(member);
    }
    /* Freeing the writer would go on to write zeros for all of the content. */
    sink.is_closed = true;
    archive_entry_free(entry);
    archive_write_free(writer);
    return written
               ? 0
               : error_set(err, ERR_INVALID, "libarchive cannot write a tar header for '%s'", member->path);
}

/* The last member that starts at or before the offset. */
static size_t member_at(const struct shard *shard, uint64_t offset)
{
    size_t low = 0, high = shard->member_count;

    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;

        *(shard->members[middle].header_offset <= offset ? &low : &high) = middle;
    }
    return low;
}

int shard_render(const struct shard *shard, uint64_t offset, uint8_t *out, size_t size, member_reader *read,
                 void *context, struct error *err)
{
    uint64_t end = offset + size;

    memset(out, 0, size);
    for (size_t i = member_at(shard, offset);
         i < shard->member_count && shard->members[i].header_offset < end; i++) {
        const struct member *member = &shard->members[i];
        SCOPED(buffer) header = {0};
        uint64_t from = MAX(member->header_offset, offset), to = MIN(member->data_offset, end);

        if (from < to) {
            if (render_header(member, &header, err) < 0)
                return err->code;
            memcpy(out + (from - offset), header.data + (from - member->header_offset), to - from);
        }
        from = MAX(member->data_offset, offset);
        to = MIN(member->data_offset + member->size, end);
        if (from < to &&
            read(context, member, from - member->data_offset, out + (from - offset), to - from, err) < 0)
            return err->code;
    }
    return 0;
}
