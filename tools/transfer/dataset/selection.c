#include "tools/transfer/dataset/selection.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

bool selection_matches(const struct stage_request *request, const char *path)
{
    bool has_includes = request->includes.count > 0, included = !has_includes;

    for (size_t i = 0; i < request->includes.count && !included; i++)
        included = fnmatch(request->includes.items[i], path, 0) == 0;
    for (size_t i = 0; i < request->excludes.count && included; i++) {
        const char *pattern = request->excludes.items[i];

        /* aws-cli's way to say "only these" is --exclude '*' --include PATTERN. */
        included = (has_includes && strcmp(pattern, "*") == 0) || fnmatch(pattern, path, 0) != 0;
    }
    return included;
}

static int compare_paths(const void *a, const void *b)
{
    return slice_compare((*(const struct remote_object *const *)a)->path,
                         (*(const struct remote_object *const *)b)->path);
}

static int compare_largest_first(const void *a, const void *b)
{
    uint64_t first = (*(const struct remote_object *const *)a)->size,
             second = (*(const struct remote_object *const *)b)->size;

    return first != second ? (first < second) - (first > second) : compare_paths(a, b);
}

struct share {
    uint64_t bytes, files, rank;
};

static bool is_lighter(const struct share *a, const struct share *b)
{
    if (a->bytes != b->bytes)
        return a->bytes < b->bytes;
    return a->files != b->files ? a->files < b->files : a->rank < b->rank;
}

/* Restores the heap after its root has grown. */
static void sink_root(struct share *heap, size_t count)
{
    for (size_t at = 0, child; (child = 2 * at + 1) < count; at = child) {
        struct share parent = heap[at];

        child += child + 1 < count && is_lighter(&heap[child + 1], &heap[child]);
        if (!is_lighter(&heap[child], &parent))
            return;
        heap[at] = heap[child];
        heap[child] = parent;
    }
}

size_t selection_keep_share(const struct remote_object **objects, size_t count, uint64_t rank, uint64_t world)
{
    size_t kept = 0;

    if (world == 1 || count == 0)
        return count;
    struct share *heap = NEW_ARRAY(struct share, world);
    for (size_t i = 0; i < world; i++)
        heap[i].rank = i;
    qsort(objects, count, sizeof *objects, compare_largest_first);
    for (size_t i = 0; i < count; i++) {
        heap[0].bytes += objects[i]->size;
        heap[0].files++;
        if (heap[0].rank == rank)
            objects[kept++] = objects[i];
        sink_root(heap, world);
    }
    free(heap);
    qsort(objects, kept, sizeof *objects, compare_paths);
    return kept;
}
