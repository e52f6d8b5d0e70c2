#include "server/catalog/entry_set.h"

#include <stdlib.h>
#include <string.h>

static struct shared_entry *entry_new(struct slice name, struct slice sealed)
{
    struct shared_entry *entry = memory_resize(NULL, 1, sizeof *entry + name.size + sealed.size);
    uint8_t *bytes = (uint8_t *)(entry + 1);

    memset(entry, 0, sizeof *entry);
    if (name.size > 0)
        memcpy(bytes, name.data, name.size);
    memcpy(bytes + name.size, sealed.data, sealed.size);
    entry->name = slice_of(bytes, name.size);
    entry->sealed = slice_of(bytes + name.size, sealed.size);
    entry->hash = entry_hash_of(name, sealed);
    return entry;
}

static void entry_drop(struct shared_entry *entry)
{
    if (atomic_fetch_sub(&entry->references, 1) == 1) {
        arena_release(&entry->arena);
        free(entry);
    }
}

void entry_set_release(struct entry_set *set)
{
    for (size_t i = 0; i < set->list.count; i++)
        entry_drop(set->list.items[i]);
    free((void *)set->list.items);
    *set = (struct entry_set){0};
}

void entry_set_copy(struct entry_set *to, const struct entry_set *from)
{
    *to = *from;
    to->list.capacity = from->list.count + 1; /* most changes add one entry at most */
    to->list.items = NEW_ARRAY(struct shared_entry *, to->list.capacity);
    for (size_t i = 0; i < from->list.count; i++) {
        to->list.items[i] = from->list.items[i];
        to->list.items[i]->references++;
    }
}

/* False if the name is absent; `at` is then where it belongs. */
static bool seek(const struct entry_set *set, struct slice name, size_t *at)
{
    size_t low = 0, high = set->list.count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (slice_compare(set->list.items[middle]->name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    *at = low;
    return low < set->list.count && slice_equal(set->list.items[low]->name, name);
}

struct shared_entry *entry_set_find(const struct entry_set *set, struct slice name)
{
    size_t at;

    return seek(set, name, &at) ? set->list.items[at] : NULL;
}

static void count_out(struct entry_set *set, struct shared_entry *entry)
{
    digest_toggle(&set->digest, entry->name, &entry->hash);
    set->bytes -= entry->sealed.size;
    entry_drop(entry);
}

void entry_set_share(struct entry_set *set, struct shared_entry *entry)
{
    size_t at;

    entry->references++;
    digest_toggle(&set->digest, entry->name, &entry->hash);
    set->bytes += entry->sealed.size;
    if (seek(set, entry->name, &at)) {
        count_out(set, set->list.items[at]);
    } else {
        (void)VECTOR_PUSH(&set->list);
        memmove((void *)&set->list.items[at + 1], (void *)&set->list.items[at],
                (set->list.count - 1 - at) * sizeof(struct shared_entry *));
    }
    set->list.items[at] = entry;
}

static void remove_entry(struct entry_set *set, struct slice name)
{
    size_t at;

    if (!seek(set, name, &at))
        return;
    count_out(set, set->list.items[at]);
    memmove((void *)&set->list.items[at], (void *)&set->list.items[at + 1],
            (--set->list.count - at) * sizeof(struct shared_entry *));
}

void entry_set_put_like(struct entry_set *set, const struct entry_set *known, struct slice name,
                        struct slice sealed)
{
    struct shared_entry *like = entry_set_find(known, name);

    if (sealed.size == 0)
        remove_entry(set, name);
    else
        entry_set_share(set, like && slice_equal(like->sealed, sealed) ? like : entry_new(name, sealed));
}

void entry_set_put(struct entry_set *set, struct slice name, struct slice sealed)
{
    entry_set_put_like(set, set, name, sealed);
}

void entry_set_difference(const struct entry_set *before, const struct entry_set *after,
                          struct entry_list *out)
{
    size_t i = 0, j = 0;

    while (i < before->list.count || j < after->list.count) {
        const struct shared_entry *old = i < before->list.count ? before->list.items[i] : NULL;
        const struct shared_entry *new = j < after->list.count ? after->list.items[j] : NULL;
        int order = old == new ? 0 : !old ? 1 : !new ? -1 : slice_compare(old->name, new->name);

        i += order <= 0;
        j += order >= 0;
        if (order < 0)
            entry_list_add(out, old->name, (struct slice){0});
        else if (old != new && (order > 0 || !entry_hash_equal(&old->hash, &new->hash)))
            entry_list_add(out, new->name, new->sealed);
    }
}
