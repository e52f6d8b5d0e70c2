/* segment.c - segment files: their numbers, their descriptors, and their end. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "server/drive/volume.h"
#include "tarn/base/log.h"
#include "tarn/base/text.h"

/* Beyond these, only segments in use have one. */
#define DESCRIPTORS_MAX 64
#define DESCRIPTOR_IDLE_MS MINUTE_MS
/* The counter is synced once for this many segments. */
#define COUNTER_STEP 16
/* Without the counter, nothing tells how many segments came after the newest that is left. */
#define LOST_COUNTER_GAP (1ULL << 24)
#define RECENT_SEGMENTS (2 * PRIVATE_TAILS_MAX)

struct segment_name {
    char text[24];
};

static struct segment_name name_of(uint64_t number)
{
    struct segment_name name;

    (void)snprintf(name.text, sizeof name.text, "%010" PRIu64, number);
    return name;
}

static struct slice key_of(const uint64_t *number)
{
    return slice_of(number, sizeof *number);
}

static void segment_free(struct segment *segment)
{
    disk_close(segment->file);
    free(segment->awaiting_sync.items);
    free(segment);
}

/* ---- Descriptors ---- */

struct segment *segment_get_cached(struct volume *volume, uint64_t number)
{
    LOCK_SCOPE(&volume->lock);
    struct segment *segment = map_get(&volume->segments, key_of(&number));

    if (!segment || segment->removed)
        return NULL;
    segment->users++;
    return segment;
}

void segment_put(struct volume *volume, struct segment *segment)
{
    LOCK_SCOPE(&volume->lock);

    segment->users--;
    segment->used_ms = clock_monotonic_ms();
}

struct eviction {
    int64_t idle_before_ms;
    struct segment *victim;
};

static void consider_evicting(struct slice key, void *value, void *context)
{
    struct segment *segment = value;
    struct eviction *eviction = context;

    (void)key;
    if (segment->users > 0 || segment->maybe_empty)
        return;
    if (segment->removed) {
        eviction->victim = segment;
        eviction->idle_before_ms = INT64_MIN;
    } else if (segment->used_ms < eviction->idle_before_ms) {
        eviction->victim = segment;
        eviction->idle_before_ms = segment->used_ms;
    }
}

static struct segment *take_victim(struct volume *volume)
{
    LOCK_SCOPE(&volume->lock);
    bool crowded = volume->segments.count > DESCRIPTORS_MAX;
    struct eviction eviction = {crowded ? INT64_MAX : clock_monotonic_ms() - DESCRIPTOR_IDLE_MS, NULL};

    map_each(&volume->segments, consider_evicting, &eviction);
    if (eviction.victim)
        map_remove(&volume->segments, key_of(&eviction.victim->number));
    return eviction.victim;
}

static void close_spare_descriptors(struct volume *volume)
{
    for (struct segment *victim = take_victim(volume); victim; victim = take_victim(volume))
        segment_free(victim);
}

/* Takes the file over. Another worker may have opened the same segment meanwhile. */
static struct segment *adopt(struct volume *volume, uint64_t number, int file)
{
    int spare = file;

    mutex_lock(&volume->lock);
    struct segment *segment = map_get(&volume->segments, key_of(&number));
    if (!segment) {
        segment = NEW(struct segment);
        segment->number = number;
        segment->file = file;
        map_put(&volume->segments, key_of(&number), segment);
        spare = DISK_CLOSED;
    }
    segment->users++;
    mutex_unlock(&volume->lock);
    disk_close(spare);
    close_spare_descriptors(volume);
    return segment;
}

int segment_get(struct volume *volume, uint64_t number, struct segment **out, struct error *err)
{
    struct segment *segment = segment_get_cached(volume, number);
    int file = DISK_CLOSED;

    if (!segment) {
        if (disk_open(volume->segments_folder, name_of(number).text, &file, err) < 0)
            return err->code;
        segment = adopt(volume, number, file);
    }
    *out = segment;
    return 0;
}

/* ---- Numbers ---- */

int segment_create(struct volume *volume, struct segment **out, struct error *err)
{
    LOCK_SCOPE(&volume->counter_lock);
    uint64_t number = volume->next_segment;
    int file = DISK_CLOSED;

    if (volume_check_in_place(volume, err) < 0)
        return error_set(err, ERR_UNAVAILABLE, "its folder was emptied or unmounted");
    if (number >= volume->counter) {
        if (counter_save(volume->segments_folder, number + COUNTER_STEP, err) < 0)
            return err->code;
        volume->counter = number + COUNTER_STEP;
    }
    volume->next_segment++;
    if (disk_create(volume->segments_folder, name_of(number).text, &file, err) < 0)
        return err->code;
    *out = adopt(volume, number, file);
    mutex_lock(&volume->lock);
    (*out)->open = true;
    mutex_unlock(&volume->lock);
    return 0;
}

static void note_segment(const char *name, void *context)
{
    struct segment_numbers *numbers = context;
    uint64_t number = 0;

    if (text_parse_u64(slice_from(name), &number) && strcmp(name, name_of(number).text) == 0)
        *VECTOR_PUSH(&numbers->sorted) = number;
}

static int compare_numbers(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;

    return (a > b) - (a < b);
}

int segments_enumerate(struct volume *volume, struct segment_numbers *out, struct error *err)
{
    if (disk_list(volume->segments_folder, note_segment, out, err) < 0)
        return err->code;
    if (out->sorted.count > 1)
        qsort(out->sorted.items, out->sorted.count, sizeof(uint64_t), compare_numbers);
    return 0;
}

void segment_numbers_release(struct segment_numbers *numbers)
{
    free(numbers->sorted.items);
}

static void note_maybe_empty(struct volume *volume, struct segment *segment)
{
    LOCK_SCOPE(&volume->lock);

    segment->maybe_empty = true;
}

static bool take_inherited(struct volume *volume, uint64_t *number)
{
    LOCK_SCOPE(&volume->lock);

    if (volume->inherited.sorted.count == 0)
        return false;
    *number = volume->inherited.sorted.items[--volume->inherited.sorted.count];
    return true;
}

void segments_revisit(struct volume *volume, size_t count)
{
    for (uint64_t number = 0; count > 0 && take_inherited(volume, &number); count--) {
        struct segment *segment = NULL;
        struct error ignored;

        if (segment_get(volume, number, &segment, &ignored) == 0) {
            note_maybe_empty(volume, segment);
            segment_put(volume, segment);
        }
    }
}

int segments_recover(struct volume *volume, struct error *err)
{
    if (segments_enumerate(volume, &volume->inherited, err) < 0)
        return err->code;

    size_t count = volume->inherited.sorted.count;
    uint64_t newest = count ? volume->inherited.sorted.items[count - 1] : 0;
    if (counter_load(volume->segments_folder, &volume->counter, err) < 0) {
        if (err->code == ERR_UNSUPPORTED)
            return err->code;
        log_warning("drive %s: %s; segment numbers skip ahead", volume->path, err->message);
        newest += LOST_COUNTER_GAP;
    }
    volume->next_segment = MAX(volume->counter, newest + 1);
    segments_revisit(volume, RECENT_SEGMENTS);
    segments_tidy(volume);
    return 0;
}

/* ---- Shards ---- */

int segment_read_header(struct volume *volume, struct segment *segment, uint64_t offset,
                        struct header_block *out, struct error *err)
{
    size_t got = 0;

    if (disk_read(segment->file, offset, out->bytes, sizeof out->bytes, &got, err) < 0) {
        volume->meters->read_errors++;
        return err->code;
    }
    memset(out->bytes + got, 0, sizeof out->bytes - got);
    return 0;
}

int segment_erase(struct volume *volume, struct segment *segment, uint64_t offset, uint64_t data_bytes,
                  struct error *err)
{
    uint64_t padded_bytes = shard_span(data_bytes) - SHARD_HEADER_BYTES;

    if (disk_punch(segment->file, offset + SHARD_HEADER_BYTES, padded_bytes, err) < 0 ||
        disk_punch(segment->file, offset, SHARD_HEADER_BYTES, err) < 0) {
        volume->meters->write_errors++;
        return err->code;
    }
    note_maybe_empty(volume, segment);
    return 0;
}

/* ---- The end ---- */

static void consider_removing(struct slice key, void *value, void *context)
{
    struct segment *segment = value;

    (void)key;
    if (segment->maybe_empty && !segment->open && segment->reservations == 0)
        *(struct segment **)context = segment;
}

/* By V2 nothing is ever written to such a segment again, so if it is empty now, it stays so. */
static struct segment *take_maybe_empty(struct volume *volume)
{
    LOCK_SCOPE(&volume->lock);
    struct segment *found = NULL;

    map_each(&volume->segments, consider_removing, (void *)&found);
    if (found) {
        found->maybe_empty = false;
        found->users++;
    }
    return found;
}

static int remove_if_empty(struct volume *volume, struct segment *segment, struct error *err)
{
    uint64_t offset = 0;
    int found = disk_find_data(segment->file, 0, &offset, err);

    if (found != 0)
        return found;
    if (disk_unlink(volume->segments_folder, name_of(segment->number).text, err) < 0)
        return err->code;

    LOCK_SCOPE(&volume->lock);
    segment->removed = true;
    return 0;
}

void segments_tidy(struct volume *volume)
{
    for (struct segment *found = take_maybe_empty(volume); found; found = take_maybe_empty(volume)) {
        struct error err;

        disk_trim(found->file);
        if (remove_if_empty(volume, found, &err) < 0)
            log_warning("drive %s: segment %" PRIu64 ": %s", volume->path, found->number, err.message);
        segment_put(volume, found);
    }
    close_spare_descriptors(volume);
}

static void free_entry(struct slice key, void *value, void *context)
{
    (void)key;
    (void)context;
    segment_free(value);
}

void segments_release(struct volume *volume)
{
    map_each(&volume->segments, free_entry, NULL);
    map_release(&volume->segments);
    segment_numbers_release(&volume->inherited);
}
