#include "server/consolidate/repoint.h"

#include <string.h>

#include "server/consolidate/limits.h"
#include "server/object/edit.h"
#include "server/object/objects.h"

/* One round's share of a key's sources. */
struct repointing {
    const struct source_key *key;
    const struct source *sources;
    size_t count;
    const struct destination *destination;
    bool may_finish; /* it is the last share, and the earlier ones have all moved */
};

/* One run of it. */
struct outcome {
    const struct repointing *repointing;
    bool expired, has_frozen;
    struct object_edit edit;
    VECTOR(struct version_name) candidates;
    const struct version *version; /* that is being rewritten */
    bool *moved;                   /* by source */
    size_t moved_count;
    struct consolidation_counts done;
};

static int note_candidate(void *context, const struct version *version, bool is_latest, struct error *err)
{
    struct outcome *outcome = context;
    const struct repointing *repointing = outcome->repointing;

    (void)is_latest, (void)err;
    outcome->has_frozen |= version->frozen_until_us != 0;
    if (version->frozen_until_us != 0) /* C1 */
        return 1;
    for (size_t i = 0; i < repointing->count; i++)
        if (slice_equal(version->etag, repointing->sources[i].etag)) {
            *ARENA_PUSH(outcome->edit.arena, &outcome->candidates) = version->name;
            break;
        }
    return 1;
}

static void point_at(struct part *part, const struct extent_member *member,
                     const struct destination *destination, struct arena *arena)
{
    part->blob = (struct slice){0};
    part->ranges = (struct extent_ranges){0};
    part->raw_bytes = ranges_raw_bytes(destination->profile, member->size);

    struct extent_range *range = ARENA_PUSH(arena, &part->ranges);
    *range = (struct extent_range){
        .offset = member->offset, .size = member->size, .origin_offset = member->origin_offset};
    memcpy(range->extent, destination->extent, sizeof range->extent);
    memcpy(range->origin, member->origin, sizeof range->origin);
}

static int repoint_part(void *context, struct part *part, struct error *err)
{
    struct outcome *outcome = context;
    const struct repointing *repointing = outcome->repointing;

    for (size_t i = 0; i < repointing->count; i++) {
        const struct source *source = &repointing->sources[i];

        if (source->left_out || !slice_equal(source->etag, outcome->version->etag))
            continue;
        if (!source_is_part(source, part)) /* C1 */
            continue;
        if (edit_release_part(&outcome->edit, outcome->version, part, err) < 0)
            return err->code;
        point_at(part, &source->piece.member, repointing->destination, outcome->edit.arena);
        outcome->done.of[CONSOLIDATED_OBJECTS] += source->ends_version;
        if (!outcome->moved[i]) {
            outcome->moved[i] = true;
            outcome->moved_count++;
            outcome->done.of[CONSOLIDATED_BYTES] += part->info.size;
        }
        return 1;
    }
    return 0;
}

static int repoint_versions(struct outcome *outcome, struct error *err)
{
    struct object_edit *edit = &outcome->edit;

    if (object_record_walk(&edit->record, &edit->pages, UINT64_MAX, note_candidate, outcome, err) < 0)
        return err->code;
    for (size_t i = 0; i < outcome->candidates.count; i++) {
        struct version *version = ARENA_NEW(edit->arena, struct version);
        int found = object_record_find(&edit->record, &edit->pages, &outcome->candidates.items[i],
                                       edit->arena, version, err);

        outcome->version = version;
        if (found < 0 || (found && edit_rewrite_body(edit, version, repoint_part, outcome, err) < 0))
            return err->code;
    }
    return 0;
}

static int apply(struct round *round, void *argument, struct error *err)
{
    const struct repointing *repointing = argument;
    struct outcome *outcome = ARENA_NEW(round->arena, struct outcome);
    struct object_edit *edit = &outcome->edit;

    round->outcome = outcome;
    outcome->repointing = repointing;
    outcome->moved = ARENA_ARRAY(round->arena, bool, repointing->count);
    outcome->expired = round->ballot.time_us >= repointing->destination->expiry_us; /* X1 */
    if (outcome->expired)
        return ROUND_KEEP;
    if (edit_begin(edit, &round->current, page_source_of_round(round), round->ballot.time_us, round->arena,
                   err) < 0 ||
        repoint_versions(outcome, err) < 0)
        return err->code;
    if (!extents_may_shrink(round->caller->map) ||
        round->caller->map->era != repointing->destination->era) /* C4 */
        return error_set(err, ERR_CONFLICT, "partitions were re-formed meanwhile");
    if (!edit->changed)
        return ROUND_KEEP;
    if (edit_finish(edit, &round->next, err) < 0)
        return err->code;
    for (size_t i = 0; i < edit->added.count; i++)
        *ARENA_PUSH(round->arena, &round->new_pages) = edit->added.items[i];
    round->next.changed_us = round->current.changed_us; /* C2 */
    round->next.era = round->current.era;
    if (repointing->may_finish && !outcome->has_frozen && outcome->moved_count == repointing->count &&
        record_has_same_content(&round->current, &repointing->key->seen)) /* C3 */
        round->done = DUE_CONSOLIDATE;
    return ROUND_WRITE;
}

/* 1 if every source of the share has moved, else 0. */
static int repoint_share(const struct job_context *context, struct session *session,
                         const struct record_key *key, struct repointing *repointing,
                         struct consolidation_counts *done, bool *expired, struct error *err)
{
    struct change change = {.apply = apply, .argument = repointing};
    const struct outcome *outcome = NULL;
    SCOPED(arena) arena = {0};

    if (register_change(&session->caller, key, &change, &arena, (void **)&outcome, err) < 0)
        return page_has_gone(err) ? page_error_unsettled(err) : err->code;
    *expired = outcome->expired;
    if (*expired)
        return error_set(err, ERR_TIMEOUT, "its entry in the extent has expired");
    edit_queue_released(&outcome->edit, context->gc_queue, key);
    consolidation_counts_add(done, &outcome->done);
    return outcome->moved_count == repointing->count;
}

/* A round keeps every page that it rewrites in memory, so it takes only so many versions. */
static size_t share_from(const struct source_key *key, size_t first)
{
    size_t end = first;

    for (size_t versions = 0; end < key->sources.count && versions < consolidation_limits.versions_per_round;
         end++)
        versions += key->sources.items[end].ends_version;
    return end - first;
}

int repoint_key(const struct job_context *context, struct session *session, uint64_t bucket,
                struct source_key *key, const struct destination *destination,
                struct consolidation_counts *done, struct error *err)
{
    struct record_key name = object_key(bucket, key->name);

    while (key->repointed < key->sources.count) {
        size_t count = share_from(key, key->repointed);
        struct repointing repointing = {key, key->sources.items + key->repointed, count, destination,
                                        key->complete && key->repointed + count == key->sources.count};
        bool expired = false;
        int all_moved = repoint_share(context, session, &name, &repointing, done, &expired, err);

        if (all_moved != 1 && !expired) {
            key->complete = false;
            gc_queue_add_referrer(context->gc_queue, destination->extent, bucket, key->name);
        }
        if (all_moved < 0)
            return expired ? REPOINT_EXPIRED : all_moved;
        key->repointed += count;
    }
    return 0;
}
