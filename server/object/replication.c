/* replication.c - reads what a key owes to the far site, and notes what was delivered. */
#include "tarn/replication.h"

#include "server/object/edit.h"
#include "server/object/objects.h"

struct walk {
    const struct replication *replication;
    struct slice key;
    replication_visitor *visit;
    void *context;
};

static int visit_version(void *context, const struct version *version, bool is_latest, struct error *err)
{
    const struct walk *walk = context;
    struct object_info info = version_info(version, is_latest);

    return walk->visit(walk->context, &info, replication_status_of(walk->replication, walk->key, &info), err);
}

int replication_walk(struct session *session, const struct replication *replication, struct slice key,
                     const struct record *row, replication_visitor *visit, void *context, struct error *err)
{
    SCOPED(arena) arena = {0};
    struct record_key name = object_key(session->bucket->id, key);
    struct page_source pages = page_source_of_read(session, &name, row);
    struct walk walk = {replication, key, visit, context};
    struct object_record record;

    if (object_record_decode(row, &arena, &record, err) < 0 ||
        object_record_walk(&record, &pages, UINT64_MAX, visit_version, &walk, err) < 0)
        return page_has_gone(err) ? error_set(err, ERR_CONFLICT, "the key has just changed") : err->code;
    return 0;
}

struct noting {
    struct session *session;
    const struct replication_note *note;
};

static bool is_delivered(const struct version *version, const struct replication_note *note)
{
    return version->delivery.destination == note->replication->destination &&
           version->delivery.state == DELIVERY_DONE;
}

/* Another sender may have got further meanwhile. Returns 1 if the edit makes a version owed again. */
static int edit_deliveries(struct object_edit *edit, const struct replication_note *note, struct error *err)
{
    struct version version;
    int found =
        object_record_find_order(&edit->record, &edit->pages, note->order, edit->arena, &version, err);

    if (found < 0)
        return found;
    if (found && !(note->delivery.state == DELIVERY_DECLINED && is_delivered(&version, note))) {
        version.delivery = note->delivery;
        if (edit_replace(edit, &version, err) < 0)
            return err->code;
    }
    bool owed_again = found && (note->delivery.state == DELIVERY_AGAIN ||
                                note->delivery.tags_hash != replication_hash_tags(&version.attributes.tags));
    version = edit->record.current;
    if (!note->has_written || version.name.order <= note->order || !is_delivered(&version, note))
        return owed_again;
    version.delivery.state = DELIVERY_AGAIN; /* R5 */
    return edit_replace(edit, &version, err) < 0 ? err->code : 1;
}

/* Returns 1 if the record changes. That is no change of content, unless a version is owed again. */
static int note_delivery(struct round *round, const struct replication_note *note, struct error *err)
{
    struct object_edit *edit = ARENA_NEW(round->arena, struct object_edit);
    int owed_again;

    if (edit_begin(edit, &round->current, page_source_of_round(round), round->ballot.time_us, round->arena,
                   err) < 0 ||
        (owed_again = edit_deliveries(edit, note, err)) < 0)
        return err->code;
    if (!edit->changed)
        return 0;
    if (edit_finish(edit, &round->next, err) < 0)
        return err->code;
    for (size_t i = 0; i < edit->added.count; i++)
        *ARENA_PUSH(round->arena, &round->new_pages) = edit->added.items[i];
    round->next.changed_us = owed_again ? 0 : round->current.changed_us;
    round->next.era = owed_again ? 0 : round->current.era;
    return 1;
}

static int apply(struct round *round, void *argument, struct error *err)
{
    const struct noting *noting = argument;
    const struct replication_note *note = noting->note;
    struct replication now;

    if (!round->current.exists)
        return ROUND_KEEP;
    round->next = round->current;
    int noted = note->order != 0 ? note_delivery(round, note, err) : 0;
    /* The rules come last, since reading a page can move the catalog on. */
    if (noted < 0 ||
        replication_of_bucket(noting->session->catalog, noting->session->bucket, round->arena, &now, err) < 0)
        return err->code;

    bool is_done = note->finished && now.survey == note->replication->survey &&
                   record_has_same_content(&round->next, note->finished); /* R2 */
    if (is_done)
        round->done = DUE_REPLICATE;
    else
        round->next.due |= DUE_REPLICATE;
    return noted || is_done == ((round->current.due & DUE_REPLICATE) != 0) ? ROUND_WRITE : ROUND_KEEP;
}

int replication_note(struct session *session, const struct replication_note *note, struct error *err)
{
    SCOPED(arena) arena = {0};
    struct record_key key = object_key(session->bucket->id, note->key);
    struct change change = {.apply = apply, .argument = &(struct noting){session, note}};

    return register_change(&session->caller, &key, &change, &arena, NULL, err);
}
