#include "server/object/barrier.h"

#include "server/object/extent_record.h"
#include "server/object/history.h"
#include "server/object/upload.h"

static int keep_row(struct round *round, void *argument, struct error *err)
{
    struct record *row = ARENA_NEW(round->arena, struct record);

    (void)argument;
    /* Inside the round, since even the absence that it wrote back would outrank a row that may yet return. */
    if (extents_check_may_shrink(round->caller->map, err) < 0)
        return err->code;
    row->exists = round->current.exists;
    row->value = arena_copy(round->arena, round->current.value);
    row->has_unknown_critical = round->current.has_unknown_critical;
    round->outcome = row;
    return ROUND_KEEP;
}

int barrier_run(struct session *session, const struct record_key *key, uint64_t barrier_us,
                struct arena *arena, struct record *out, struct error *err)
{
    struct change change = {.apply = keep_row, .full_round = true, .ballot_after_us = barrier_us};
    void *row = NULL;

    if (register_change(&session->caller, key, &change, arena, &row, err) < 0)
        return err->code;
    *out = *(const struct record *)row;
    return unknown_check_understood(&(struct unknown_fields){.critical = out->has_unknown_critical}, err);
}

int barrier_upload_lasts(struct session *session, const struct blob_owner *owner, uint64_t barrier_us,
                         struct error *err)
{
    SCOPED(arena) arena = {0};
    struct record_key key = upload_key(owner->bucket, owner->key, owner->upload, &arena);
    struct upload upload;
    struct record row;

    if (barrier_run(session, &key, barrier_us, &arena, &row, err) < 0 ||
        upload_decode(&row, &arena, &upload, err) < 0 || upload_check_understood(&upload, err) < 0)
        return err->code;
    return !upload_has_ended(&upload) && !bucket_is_gone(session->catalog, owner->bucket);
}

struct searching {
    const struct key_search *search;
    struct page_source pages;
};

static int search_version(void *context, const struct version *version, bool is_latest, struct error *err)
{
    const struct searching *searching = context;

    (void)is_latest;
    if (version_check_understood(version, err) < 0)
        return err->code;
    return searching->search->visit(searching->search->context, &searching->pages, version, err);
}

/* Pages never change, so reading them after the round still shows the record that the round saw. */
static int search_once(struct session *session, const struct key_search *search, struct error *err)
{
    SCOPED(arena) arena = {0};
    struct record_key key = object_key(search->bucket, search->key);
    struct object_record record;
    struct record row = {0};
    struct searching searching = {search, page_source_of_read(session, &key, &row)};

    if ((search->plain_read ? register_read(&session->caller, &key, 0, &arena, &row, err)
                            : barrier_run(session, &key, search->barrier_us, &arena, &row, err)) < 0 ||
        object_record_decode(&row, &arena, &record, err) < 0 ||
        object_record_check_understood(&record, err) < 0)
        return err->code;
    return object_record_walk(&record, &searching.pages, UINT64_MAX, search_version, &searching, err);
}

int barrier_search_key(struct session *session, const struct key_search *search, struct error *err)
{
    for (int i = 0; i < REREADS_MAX; i++) {
        if (search_once(session, search, err) == 0)
            return 0;
        if (!page_has_gone(err))
            return err->code;
    }
    return page_error_unsettled(err);
}
