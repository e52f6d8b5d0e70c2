#include "tools/transfer/checkpoint/order.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "tarn/base/hash.h"
#include "tarn/base/memory.h"

#define DIGITS "0123456789"
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* Whether the number from `start` to `end` tells the pieces of one save apart, as in "rank3" or "1-of-4". */
static bool numbers_a_piece(const char *name, const char *start, const char *end)
{
    static const char *const labels[] = {"rank", "shard", "part", "of", "dp", "mp", "pp", "tp"};
    const char *label_end = start > name && !isalpha((unsigned char)start[-1]) ? start - 1 : start;
    const char *label = label_end;

    while (label > name && isalpha((unsigned char)label[-1]))
        label--;
    for (size_t i = 0; i < COUNT_OF(labels); i++)
        if (slice_is_nocase(slice_of(label, (size_t)(label_end - label)), labels[i]))
            return true;
    return strncmp(end, "-of-", 4) == 0;
}

struct order_name order_parse_name(const char *name)
{
    struct order_name parsed = {0};
    const char *text = name;

    for (const char *start = name + strcspn(name, DIGITS), *end; *start; start = end + strcspn(end, DIGITS)) {
        end = start + strspn(start, DIGITS);
        bool is_score = end[0] == '.' && isdigit((unsigned char)end[1]);

        if (is_score)
            end += 1 + strspn(end + 1, DIGITS);
        else if (numbers_a_piece(name, start, end))
            continue;
        parsed.shape = hash_bytes(parsed.shape, slice_of(text, (size_t)(start - text)));
        text = end;
        if (is_score || parsed.number_count == ORDER_NUMBERS_MAX)
            continue;
        if (parsed.number_count == 0)
            parsed.stem = slice_of(name, (size_t)(start - name));
        parsed.numbers[parsed.number_count++] = strtoull(start, NULL, 10);
    }
    parsed.shape = hash_bytes(parsed.shape, slice_from(text));
    return parsed;
}

static int compare_numbers(const struct order_name *a, const struct order_name *b)
{
    for (size_t i = 0; i < MIN(a->number_count, b->number_count); i++)
        if (a->numbers[i] != b->numbers[i])
            return COMPARE(a->numbers[i], b->numbers[i]);
    return COMPARE(a->number_count, b->number_count);
}

static int by_time(const void *first, const void *second)
{
    const struct order_key *a = first, *b = second;

    if (a->is_committed != b->is_committed)
        return COMPARE(b->is_committed, a->is_committed);
    if (a->is_unfinished != b->is_unfinished)
        return COMPARE(a->is_unfinished, b->is_unfinished);
    if (a->is_aside != b->is_aside)
        return COMPARE(a->is_aside, b->is_aside);
    if (a->saved_ms != b->saved_ms)
        return COMPARE(b->saved_ms, a->saved_ms);
    if (a->committed_ms != b->committed_ms)
        return COMPARE(b->committed_ms, a->committed_ms);
    return strverscmp(b->name, a->name);
}

/* Keys stay where they are while pointers to them are sorted, so an address stands for a place in time. */
static int by_stem(const void *first, const void *second, void *with_numbers)
{
    const struct order_key *a = *(struct order_key *const *)first, *b = *(struct order_key *const *)second;
    int order = slice_compare(a->parsed.stem, b->parsed.stem);

    if (order == 0 && with_numbers)
        order = compare_numbers(&b->parsed, &a->parsed);
    return order != 0 ? order : COMPARE(a, b);
}

/* The names of each stem swap places until their numbers are in order. The others keep their places. */
static void sort_by_numbers(char *items, size_t count, size_t size)
{
    SCOPED(arena) arena = {0};
    struct order_key **places = ARENA_ARRAY(&arena, struct order_key *, count);
    struct order_key **takers = ARENA_ARRAY(&arena, struct order_key *, count);
    char *moved = arena_zeroed(&arena, count, size);
    size_t numbered = 0;

    for (size_t i = 0; i < count; i++) {
        struct order_key *key = (void *)(items + i * size);

        if (key->parsed.number_count > 0) {
            places[numbered] = takers[numbered] = key;
            numbered++;
        }
    }
    qsort_r(places, numbered, sizeof(struct order_key *), by_stem, NULL);
    qsort_r(takers, numbered, sizeof(struct order_key *), by_stem, takers);
    for (size_t i = 0; i < numbered; i++)
        memcpy(moved + i * size, takers[i], size);
    for (size_t i = 0; i < numbered; i++)
        memcpy(places[i], moved + i * size, size);
}

static bool are_close(const struct order_key *later, const struct order_key *earlier)
{
    return later->is_committed == earlier->is_committed && later->is_aside == earlier->is_aside &&
           later->is_unfinished == earlier->is_unfinished &&
           later->saved_ms - earlier->saved_ms <= ORDER_CLOSE_MS;
}

/* Beside folders, a file such as "model.safetensors" is what a run exports, not what it resumes from. */
static bool is_aside(const struct order_key *key, bool has_folders)
{
    return strcasestr(key->name, "best") ||
           (key->is_file && has_folders && key->parsed.number_count == 0 && !strcasestr(key->name, "last") &&
            !strcasestr(key->name, "latest"));
}

void order_sort(void *items, size_t count, size_t size)
{
#define KEY(index) ((struct order_key *)(void *)((char *)items + (index)*size))
    bool has_folders = false;

    if (count == 0)
        return;
    for (size_t i = 0; i < count; i++)
        has_folders |= KEY(i)->is_committed && !KEY(i)->is_file;
    for (size_t i = 0; i < count; i++) {
        KEY(i)->parsed = order_parse_name(KEY(i)->name);
        KEY(i)->is_aside = is_aside(KEY(i), has_folders);
    }
    qsort(items, count, size, by_time);
    /* A copy of many checkpoints takes long, but each follows the one before closely. */
    for (size_t start = 0, end = 1; end <= count; end++)
        if (end == count || !are_close(KEY(end - 1), KEY(end))) {
            sort_by_numbers((char *)KEY(start), end - start, size);
            start = end;
        }
#undef KEY
}

bool order_conflicts(const struct order_key *a, const struct order_key *b)
{
    return a->parsed.number_count > 0 && b->parsed.number_count > 0 &&
           compare_numbers(&a->parsed, &b->parsed) * COMPARE(a->saved_ms, b->saved_ms) < 0 &&
           slice_equal(a->parsed.stem, b->parsed.stem);
}

/* One save may be several files side by side, such as model-200.pt and optimizer-200.pt. So a file is weighed
 * only against files that are named like it. */
bool order_supersedes(const struct order_key *later, const struct order_key *earlier)
{
    return !later->is_unfinished && later->saved_ms >= earlier->saved_ms &&
           !order_conflicts(later, earlier) &&
           !((later->is_file || earlier->is_file) && later->parsed.shape != earlier->parsed.shape);
}
