#include "server/object/intervals.h"

#include <stdlib.h>

void intervals_add(struct intervals *set, uint64_t start, uint64_t size, struct arena *arena)
{
    if (size > 0)
        *ARENA_PUSH(arena, set) = (struct interval){start, start + size};
}

static int compare_starts(const void *left, const void *right)
{
    const struct interval *a = left, *b = right;

    return (a->start > b->start) - (a->start < b->start);
}

void intervals_normalize(struct intervals *set)
{
    size_t last = 0;

    if (set->count == 0)
        return;
    qsort(set->items, set->count, sizeof set->items[0], compare_starts);
    for (size_t i = 1; i < set->count; i++)
        if (set->items[i].start <= set->items[last].end)
            set->items[last].end = MAX(set->items[last].end, set->items[i].end);
        else
            set->items[++last] = set->items[i];
    set->count = last + 1;
}

uint64_t intervals_size(const struct intervals *set)
{
    uint64_t size = 0;

    for (size_t i = 0; i < set->count; i++)
        size += set->items[i].end - set->items[i].start;
    return size;
}

/* The first that ends past the offset, or NULL. */
static const struct interval *first_past(const struct intervals *set, uint64_t offset)
{
    size_t low = 0, high = set->count;

    while (low < high) {
        size_t middle = (low + high) / 2;

        if (set->items[middle].end <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low < set->count ? &set->items[low] : NULL;
}

bool intervals_cover(const struct intervals *set, uint64_t start, uint64_t size)
{
    const struct interval *found = first_past(set, start);

    return size == 0 || (found && found->start <= start && size <= found->end - start);
}

bool intervals_touch(const struct intervals *set, uint64_t start, uint64_t size)
{
    const struct interval *found = first_past(set, start);

    return size > 0 && found && found->start < start + size;
}

struct intervals intervals_common(const struct intervals *a, const struct intervals *b, struct arena *arena)
{
    struct intervals common = {0};

    for (size_t i = 0, j = 0; i < a->count && j < b->count;) {
        uint64_t start = MAX(a->items[i].start, b->items[j].start),
                 end = MIN(a->items[i].end, b->items[j].end);

        if (start < end)
            intervals_add(&common, start, end - start, arena);
        if (a->items[i].end == end)
            i++;
        else
            j++;
    }
    return common;
}

/* Two varints for each: the gap before it, and its size. */
static void pack(const void *member, struct buffer *out)
{
    const struct intervals *set = member;

    for (size_t i = 0; i < set->count; i++) {
        varint_put(out, set->items[i].start - (i > 0 ? set->items[i - 1].end : 0));
        varint_put(out, set->items[i].end - set->items[i].start);
    }
}

static bool unpack(struct slice packed, struct arena *arena, void *member)
{
    struct intervals *set = member;
    uint64_t end = 0, gap = 0, size = 0;

    *set = (struct intervals){0};
    while (packed.size > 0) {
        if (!varint_take(&packed, &gap) || !varint_take(&packed, &size) || size == 0 ||
            (gap == 0 && set->count > 0) || gap > UINT64_MAX - end || size > UINT64_MAX - end - gap)
            return false;
        intervals_add(set, end + gap, size, arena);
        end += gap + size;
    }
    return true;
}

const struct codec intervals_codec = {pack, unpack};
