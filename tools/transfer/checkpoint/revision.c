#include "tools/transfer/checkpoint/revision.h"

#include <fnmatch.h>
#include <string.h>

#include "tarn/base/clock.h"

/* It allows for clocks that differ, and for ranks that take turns to save. */
#define RANK_GAP_MS_MAX (5 * MINUTE_MS)

bool path_is_report(const char *path)
{
    return fnmatch("@(*.@(json|jsonl|txt|log|out|csv|tsv|md|yaml|yml|html|png|jpg|svg|pdf)|*.tfevents.*)",
                   path_leaf(path), FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

/* What a writer is about to rename, or NFS keeps of a deleted file. */
static bool path_is_scratch(const char *path)
{
    return fnmatch("@(*.@(tmp|temp|part|partial|swp|lock)|.tmp*|.nfs*)", path_leaf(path), FNM_EXTMATCH) == 0;
}

const char *revision_find_lost(const struct manifest *share, const struct manifest *own)
{
    for (size_t i = 0; share && i < share->files.count; i++) {
        const char *path = share->files.items[i].path;

        if (!manifest_find(own, path) && !path_is_scratch(path))
            return path;
    }
    return NULL;
}

/* Whether it was archived before the trainer had written any weights. */
static bool has_only_reports(const struct manifest *manifest)
{
    for (size_t i = 0; i < manifest->files.count; i++)
        if (!path_is_report(manifest->files.items[i].path) && !path_is_scratch(manifest->files.items[i].path))
            return false;
    return true;
}

struct revision revision_between(const struct manifest *base, const struct manifest *share,
                                 const struct manifest *own)
{
    struct revision revision = {
        .lost = revision_find_lost(share, own),
        /* A time that lay in the future must not hold up the saves that follow. */
        .is_later = own->written_ms != base->written_ms &&
                    own->written_ms > MIN(base->written_ms, base->committed_ms),
    };

    for (size_t i = 0; i < own->files.count; i++) {
        const struct manifest_file *file = &own->files.items[i], *known = manifest_find(base, file->path);

        if (known && !known->is_late && !manifest_same_bytes(known, file))
            revision.changed = file->path;
        if (!known && !path_is_report(file->path) && !path_is_scratch(file->path))
            revision.added = file->path;
    }
    revision.is_new_save = !base->exists || revision.changed ||
                           (revision.added && revision.is_later && (revision.lost || has_only_reports(base)));
    return revision;
}

bool ranks_share_attempt(const struct manifest *a, const struct manifest *b)
{
    return a->world == b->world && strcmp(a->attempt, b->attempt) == 0;
}

bool ranks_overlap(const struct manifest *a, const struct manifest *b)
{
    return a->begun_ms <= b->saved_ms + RANK_GAP_MS_MAX && b->begun_ms <= a->saved_ms + RANK_GAP_MS_MAX;
}
