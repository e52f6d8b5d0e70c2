/* history.c - the last few changes, which a catalog's head records. */
#include <stdlib.h>

#include "server/catalog/codec.h"
#include "server/catalog/fork.h"
#include "tarn/base/random.h"
#include "tarn/base/schema.h"

#define HISTORY_LENGTH 32
#define LEAP 1000000

struct changed {
    VECTOR(struct slice) names;
};

static const struct field changed_fields[] = {REPEATED(1, changed, names)};
static SCHEMA(changed_schema, changed, changed_fields, "what a change touched");

void catalog_stamp(struct catalog *draft, uint64_t revision)
{
    if (draft->history.count >= HISTORY_LENGTH)
        memmove(draft->history.items, draft->history.items + 1,
                --draft->history.count * sizeof(struct catalog_stamp));
    draft->feature_level = FEATURE_LEVEL; /* every change is written at this release's level */
    draft->revision = draft->map.revision = revision;
    *ARENA_PUSH(&draft->arena, &draft->history) =
        (struct catalog_stamp){.revision = revision, .change_id = random_u64()};
}

void catalog_leap(struct catalog *draft, uint64_t revision)
{
    fork_note(draft, revision + LEAP);
    draft->next_id += LEAP;
    catalog_stamp(draft, revision + LEAP);
}

enum descent catalog_descends_from(const struct catalog *later, const struct catalog *earlier)
{
    if (memcmp(later->cluster_id, earlier->cluster_id, sizeof later->cluster_id) != 0)
        return DESCENT_NO;
    if (earlier->history.count == 0 || later->history.count == 0 ||
        later->history.items[0].revision > earlier->revision)
        return DESCENT_UNKNOWN;
    struct catalog_stamp sought = earlier->history.items[earlier->history.count - 1];
    for (size_t i = 0; i < later->history.count; i++)
        if (later->history.items[i].revision == sought.revision)
            return later->history.items[i].change_id == sought.change_id ? DESCENT_YES : DESCENT_NO;
    return DESCENT_NO;
}

struct catalog_stamp catalog_last_stamp(const struct catalog *catalog)
{
    size_t count = catalog->history.count;

    return (struct catalog_stamp){.revision = catalog->revision,
                                  .change_id = count > 0 ? catalog->history.items[count - 1].change_id : 0};
}

void stamp_list_name(struct buffer *changed, struct slice name)
{
    schema_encode(&changed_schema, &(struct changed){{&name, 1, 1}}, changed);
}

static void add_in_order(struct entry_list *names, struct slice name)
{
    size_t at = 0;

    while (at < names->list.count && slice_compare(names->list.items[at].name, name) < 0)
        at++;
    if (at < names->list.count && slice_equal(names->list.items[at].name, name))
        return;
    entry_list_add(names, name, (struct slice){0});
    memmove(&names->list.items[at + 1], &names->list.items[at],
            (names->list.count - 1 - at) * sizeof names->list.items[0]);
    names->list.items[at] = (struct encoded_entry){.name = name};
}

bool catalog_changes_since(const struct catalog *catalog, struct catalog_stamp since, struct entry_list *out)
{
    for (size_t i = catalog->history.count; i-- > 0;) {
        const struct catalog_stamp *stamp = &catalog->history.items[i];
        struct changed changed;
        struct error ignored;

        if (stamp->revision == since.revision && stamp->change_id == since.change_id)
            return true;
        if (stamp->changed.size == 0 ||
            schema_decode(&changed_schema, stamp->changed, &out->arena, &changed, &ignored) < 0)
            break;
        for (size_t j = 0; j < changed.names.count; j++)
            add_in_order(out, changed.names.items[j]);
    }
    out->list.count = 0;
    return false;
}
