#include "server/catalog/entry_set.h"

#include <stdlib.h>
#include <string.h>

static struct shared_piece *piece_new(struct slice name, struct slice sealed)
{
    struct shared_piece *piece = memory_resize(NULL, 1, sizeof *piece + name.size + sealed.size);
    uint8_t *bytes = (uint8_t *)(piece + 1);

    memset(piece, 0, sizeof *piece);
    if (name.size > 0)
        memcpy(bytes, name.data, name.size);
    memcpy(bytes + name.size, sealed.data, sealed.size);
    piece->name = slice_of(bytes, name.size);
    piece->sealed = slice_of(bytes + name.size, sealed.size);
    piece->hash = piece_hash_of(name, sealed);
    return piece;
}

static void piece_drop(struct shared_piece *piece)
{
    if (atomic_fetch_sub(&piece->references, 1) == 1) {
        arena_release(&piece->arena);
        free(piece);
    }
}

void piece_set_release(struct piece_set *set)
{
    for (size_t i = 0; i < set->list.count; i++)
        piece_drop(set->list.items[i]);
    free((void *)set->list.items);
    *set = (struct piece_set){0};
}

void piece_set_copy(struct piece_set *to, const struct piece_set *from)
{
    *to = *from;
    to->list.capacity = from->list.count + 1; /* most changes add one piece at most */
    to->list.items = NEW_ARRAY(struct shared_piece *, to->list.capacity);
    for (size_t i = 0; i < from->list.count; i++) {
        to->list.items[i] = from->list.items[i];
        to->list.items[i]->references++;
    }
}

/* False if the name is absent; `at` is then where it belongs. */
static bool seek(const struct piece_set *set, struct slice name, size_t *at)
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

struct shared_piece *piece_set_find(const struct piece_set *set, struct slice name)
{
    size_t at;

    return seek(set, name, &at) ? set->list.items[at] : NULL;
}

static void count_out(struct piece_set *set, struct shared_piece *piece)
{
    digest_toggle(&set->digest, piece->name, &piece->hash);
    set->bytes -= piece->sealed.size;
    piece_drop(piece);
}

void piece_set_share(struct piece_set *set, struct shared_piece *piece)
{
    size_t at;

    piece->references++;
    digest_toggle(&set->digest, piece->name, &piece->hash);
    set->bytes += piece->sealed.size;
    if (seek(set, piece->name, &at)) {
        count_out(set, set->list.items[at]);
    } else {
        (void)VECTOR_PUSH(&set->list);
        memmove((void *)&set->list.items[at + 1], (void *)&set->list.items[at],
                (set->list.count - 1 - at) * sizeof(struct shared_piece *));
    }
    set->list.items[at] = piece;
}

static void remove_piece(struct piece_set *set, struct slice name)
{
    size_t at;

    if (!seek(set, name, &at))
        return;
    count_out(set, set->list.items[at]);
    memmove((void *)&set->list.items[at], (void *)&set->list.items[at + 1],
            (--set->list.count - at) * sizeof(struct shared_piece *));
}

void piece_set_put_like(struct piece_set *set, const struct piece_set *known, struct slice name,
                        struct slice sealed)
{
    struct shared_piece *like = piece_set_find(known, name);

    if (sealed.size == 0)
        remove_piece(set, name);
    else
        piece_set_share(set, like && slice_equal(like->sealed, sealed) ? like : piece_new(name, sealed));
}

void piece_set_put(struct piece_set *set, struct slice name, struct slice sealed)
{
    piece_set_put_like(set, set, name, sealed);
}

void piece_set_difference(const struct piece_set *before, const struct piece_set *after, struct pieces *out)
{
    size_t i = 0, j = 0;

    while (i < before->list.count || j < after->list.count) {
        const struct shared_piece *old = i < before->list.count ? before->list.items[i] : NULL;
        const struct shared_piece *new = j < after->list.count ? after->list.items[j] : NULL;
        int order = old == new ? 0 : !old ? 1 : !new ? -1 : slice_compare(old->name, new->name);

        i += order <= 0;
        j += order >= 0;
        if (order < 0)
            pieces_add(out, old->name, (struct slice){0});
        else if (old != new && (order > 0 || !piece_hash_equal(&old->hash, &new->hash)))
            pieces_add(out, new->name, new->sealed);
    }
}
