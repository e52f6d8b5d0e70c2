#include "tests/sim/table.h"

#include <string.h>

static struct arena forever;

size_t table_seek(const struct table *table, struct slice key)
{
    size_t low = 0, high = table->entries.count;

    while (low < high) {
        size_t middle = (low + high) / 2;

        if (slice_compare(table->entries.items[middle].key, key) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool holds(const struct table *table, size_t at, struct slice key)
{
    return at < table->entries.count && slice_equal(table->entries.items[at].key, key);
}

struct slice table_get(const struct table *table, struct slice key)
{
    size_t at = table_seek(table, key);

    return holds(table, at, key) ? table->entries.items[at].value : (struct slice){0};
}

void table_set(struct table *table, struct slice key, struct slice value)
{
    size_t at = table_seek(table, key);

    if (!holds(table, at, key)) {
        size_t after = table->entries.count - at;

        (void)VECTOR_PUSH(&table->entries);
        memmove(table->entries.items + at + 1, table->entries.items + at, after * sizeof(struct entry));
        table->entries.items[at].key = arena_copy(&forever, key);
    }
    struct entry *entry = &table->entries.items[at];
    if (value.data)
        entry->value = arena_copy(&forever, value);
    else
        memmove(entry, entry + 1, (--table->entries.count - at) * sizeof *entry);
}
