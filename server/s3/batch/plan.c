/* plan.c - settles what each entry of the tar will be, before its first byte is sent. */
#include <stdlib.h>
#include <string.h>

#include "server/s3/batch/state.h"
#include "server/s3/request/reply.h"
#include "tarn/base/clock.h"

/* Bounds a batch that names members of very many shards, none of which is cached. */
#define INDEX_TIME_MAX_MS (30 * SECOND_MS)

/* ---- Members of packs ---- */

int fail_outdated_index(struct error *err)
{
    return s3_fail(err, S3_INVALID_REQUEST, "The shard does not match the " MEMBER_INDEX_NAME " beside it");
}

/* The index of one folder, which serves shard after shard. */
struct open_index {
    struct buffer key;
    struct object_view view;
    struct error outcome;
};

static void open_index_release(struct open_index *index)
{
    buffer_release(&index->key);
    object_view_release(&index->view);
}

static int open_index_of(struct batch *batch, struct slice folder, struct open_index *index,
                         struct error *err)
{
    struct slice key = buffer_slice(&index->key);

    if (!slice_remove_prefix(&key, folder) || !slice_is(key, MEMBER_INDEX_NAME)) {
        object_view_release(&index->view);
        index->key.size = 0;
        buffer_printf(&index->key, "%.*s" MEMBER_INDEX_NAME, SLICE_ARGS(folder));
        if (batch_open_key(batch, buffer_slice(&index->key), &index->view, &index->outcome) == 0)
            index->outcome.code = 0;
        else if (s3_error_reason(&index->outcome) == S3_NO_SUCH_KEY)
            s3_fail(&index->outcome, S3_INVALID_REQUEST,
                    "The key is not a shard of a pack: there is no " MEMBER_INDEX_NAME " beside it");
        else
            error_wrap(&index->outcome, MEMBER_INDEX_NAME);
    }
    *err = index->outcome;
    return err->code;
}

static int place_member(struct entry *entry, const struct member_query *answer, struct error *err)
{
    struct byte_range place = answer->place;

    if (!answer->found)
        return s3_fail(err, S3_NO_SUCH_KEY, "The shard has no such member");
    if (place.offset < tar_member_header_bytes(answer->path) ||
        place.offset + place.size > entry->source->size)
        return fail_outdated_index(err);
    entry->member = place;
    return 0;
}

/* The entries all have one source. */
static int place_members_of_shard(struct batch *batch, struct entry **entries, size_t count,
                                  struct open_index *index, struct error *err)
{
    SCOPED(arena) arena = {0};
    struct member_query *queries = ARENA_ARRAY(&arena, struct member_query, count);
    struct slice key = entries[0]->item->key;
    const uint8_t *slash = memrchr(key.data, '/', key.size);
    struct slice folder = slice_take(key, slash ? (size_t)(slash + 1 - key.data) : 0);

    for (size_t i = 0; i < count; i++)
        queries[i].path = entries[i]->item->member;

    bool failed = open_index_of(batch, folder, index, err) < 0 ||
                  members_find(batch->request->batches->members,
                               &(struct member_index){batch->request->session.bucket->id,
                                                      buffer_slice(&index->key), &index->view},
                               slice_skip(key, folder.size), queries, count, err) < 0;

    for (size_t i = 0; i < count; i++) {
        if (!failed && place_member(entries[i], &queries[i], err) == 0)
            continue;
        entries[i]->refusal = refusal_new(batch, err);
        if (!entries[i]->refusal)
            return err->code;
    }
    return 0;
}

static int compare_sources(const void *a, const void *b)
{
    const struct batch_item *first = (*(struct entry *const *)a)->item;
    const struct batch_item *second = (*(struct entry *const *)b)->item;
    int order = slice_compare(first->key, second->key);

    return order != 0 ? order : slice_compare(first->version_id, second->version_id);
}

static int place_members(struct batch *batch, struct entry **entries, size_t count, struct error *err)
{
    SCOPED(open_index) index = {0};
    int64_t deadline_ms = clock_monotonic_ms() + INDEX_TIME_MAX_MS;

    qsort(entries, count, sizeof(struct entry *), compare_sources);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && entries[end]->source == entries[first]->source)
            end++;
        if (clock_monotonic_ms() > deadline_ms)
            return s3_fail(err, S3_SLOW_DOWN, "Reading the index for so many shards took too long");
        if (place_members_of_shard(batch, entries + first, end - first, &index, err) < 0)
            return err->code;
    }
    return 0;
}

/* ---- Entries ---- */

void entry_add_head(const struct entry *entry, struct buffer *out)
{
    struct tar_entry header = {entry->item->key, entry->item->member, .size = entry->bytes.size,
                               .modified_s = entry->source->modified_ms / SECOND_MS};

    if (!entry->refusal) {
        tar_add_header(out, &header);
        return;
    }

    struct error error = refusal_error(entry->refusal);
    SCOPED(buffer) line = {0};

    header.error_status = s3_error_status(&error);
    header.error_code = s3_error_code(&error);
    buffer_printf(&line, "%u %s: %s\n", header.error_status, header.error_code, error.message);
    header.size = line.size;
    tar_add_header(out, &header);
    buffer_add(out, buffer_slice(&line));
    memset(buffer_extend(out, tar_padding(line.size)), 0, tar_padding(line.size));
}

void entry_blame(struct batch *batch, const struct entry *entry)
{
    struct s3_request *request = batch->request;
    const struct batch_item *item = entry->item;

    request->items.failed_key = item->key;
    s3_error_detail(request, "Key", item->key);
    if (item->version_id.data)
        s3_error_detail(request, "VersionId", item->version_id);
    if (item->member.data)
        s3_error_detail(request, "Member", item->member);
    s3_error_detail(request, "Item",
                    slice_from(arena_printf(&request->arena, "%td", entry - batch->entries)));
}

/* Returns how many entries matter: none does after a refusal that fails the batch. */
static size_t check_entries(struct batch *batch)
{
    for (size_t i = 0; i < batch->asked.count; i++) {
        struct entry *entry = &batch->entries[i];
        struct error failure;

        entry->item = &batch->asked.items[i];
        entry->refusal = entry->source->refusal;
        entry->member.size = entry->source->size;
        if (!entry->refusal && entry->item->etag.data &&
            !etag_list_matches(entry->item->etag, entry->source->etag)) {
            s3_fail(&failure, S3_IF_MATCH_FAILED, "The object has another ETag");
            entry->refusal = refusal_new(batch, &failure);
        }
        if (entry->refusal && !batch->asked.errors_are_entries)
            return i + 1;
    }
    return batch->asked.count;
}

static int measure_entries(struct batch *batch, struct error *err)
{
    SCOPED(buffer) head = {0};

    batch->tar_bytes = TAR_TRAILER_BYTES;
    for (struct entry *entry = batch->entries; entry < batch->entries + batch->asked.count; entry++) {
        if (entry->refusal && !batch->asked.errors_are_entries) {
            entry_blame(batch, entry);
            *err = refusal_error(entry->refusal);
            return err->code;
        }
        if (entry->refusal) {
            batch->request->items.failed++;
        } else {
            entry->bytes = batch_item_clip(entry->item, entry->member.size);
            entry->bytes.offset += entry->member.offset;
        }
        head.size = 0;
        entry_add_head(entry, &head);
        entry->tar_bytes = head.size + entry->bytes.size + tar_padding(entry->bytes.size);
        batch->tar_bytes += entry->tar_bytes;
    }
    return 0;
}

int batch_plan(struct batch *batch, struct error *err)
{
    struct arena *arena = &batch->request->arena;
    VECTOR(struct entry *) members = {0};

    batch->entries = ARENA_ARRAY(arena, struct entry, batch->asked.count);
    sources_collect(batch);
    if (sources_look_up(batch, err) < 0)
        return err->code;
    for (size_t i = 0, count = check_entries(batch); i < count; i++)
        if (batch->entries[i].item->member.data && !batch->entries[i].refusal)
            *ARENA_PUSH(arena, &members) = &batch->entries[i];
    if (members.count > 0 && place_members(batch, members.items, members.count, err) < 0)
        return err->code;
    return measure_entries(batch, err);
}
