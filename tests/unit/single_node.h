/* single_node.h - the folders and options of a real single node, under TMPDIR. */
#ifndef TARN_TESTS_SINGLE_NODE_H
#define TARN_TESTS_SINGLE_NODE_H

#include "tests/unit/unit.h"

#include <stdlib.h>

#include "tarn/cluster.h"
#include "tests/unit/folders.h"

/* Its options point into it, so it must not move. */
struct single_node {
    struct arena arena;
    char *root;
    const char **drive_paths;
    const char *meta_paths[3]; /* enough to keep the stores off the drives */
    atomic_bool stopping;
    struct cluster_options options;
};

static inline void single_node_init(struct single_node *node, size_t drives)
{
    const char *temporary = getenv("TMPDIR");

    node->root = arena_printf(&node->arena, "%s/tarn-node-XXXXXX", temporary ? temporary : "/tmp");
    assert_non_null(mkdtemp(node->root));
    node->drive_paths = ARENA_ARRAY(&node->arena, const char *, drives);
    for (size_t i = 0; i < drives; i++)
        node->drive_paths[i] = arena_printf(&node->arena, "%s/drive%zu", node->root, i);
    for (size_t i = 0; i < COUNT_OF(node->meta_paths); i++)
        node->meta_paths[i] = arena_printf(&node->arena, "%s/meta%zu", node->root, i);
    node->options = (struct cluster_options){
        .drive_paths = node->drive_paths,
        .drive_count = drives,
        .meta_paths = node->meta_paths,
        .meta_count = drives > 1 ? COUNT_OF(node->meta_paths) : 1,
        .memory_bytes = 512 * MIB,
        .stopping = &node->stopping,
    };
}

/* Returns as a teardown does. */
static inline int single_node_remove(struct single_node *node)
{
    int result = remove_all(node->root);

    arena_release(&node->arena);
    return result;
}

#endif
