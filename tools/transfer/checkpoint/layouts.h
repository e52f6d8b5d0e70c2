/* layouts.h - whether a local folder or file is a checkpoint that its trainer has finished. It only reads.
 *
 * The answer is about one moment. To ship exactly what was inspected, read the tree first, then inspect, and
 * check the tree again before the commit. */
#ifndef TOOLS_TRANSFER_CHECKPOINT_LAYOUTS_H
#define TOOLS_TRANSFER_CHECKPOINT_LAYOUTS_H

#include "tarn/base/clock.h"
#include "tools/transfer/copy/local_file.h"

/* Between the nodes that write to a shared file system. */
#define CLOCK_SKEW_MS (5 * SECOND_MS)

enum layout_state {
    LAYOUT_NONE,       /* not worth a word: a log, a link, a hidden name, or nothing */
    LAYOUT_UNKNOWN,    /* no trainer that we know wrote it */
    LAYOUT_UNFINISHED, /* being written, left by a crash, or partly deleted */
    LAYOUT_UNMARKED,   /* nothing is amiss, but nothing marks the end: finished once it has been quiet */
    LAYOUT_FINISHED,
};

struct layout {
    enum layout_state state;
    bool is_file;
    bool has_torn_file;  /* one of the trainer's files is cut short, whether or not there is a marker */
    const char *trainer; /* static; NULL if it is unknown */
    char reason[320];    /* unless it is finished, a clause such as "it has no 'trainer_state.json'" */
    /* When the trainer finished it. Files that others add later, such as an evaluation's, do not count. */
    int64_t saved_ns;
    /* The file in the folder that a restore should remove first and write last; static, or NULL. */
    const char *marker;
    /* DeepSpeed and Megatron load from the folder above, where a file called `pointer` holds `pointer_text`,
     * and the checkpoint has its own name. Static; NULL for other trainers. */
    const char *pointer;
    char pointer_text[256];
};

/* Inspects the entry `name` of `parent`. With `is_share`, it holds only one node's ranks, so other ranks'
 * files are not missed. What vanishes meanwhile is no error. */
int layout_inspect(const struct descriptor *parent, const char *name, bool is_share, struct layout *out,
                   struct error *err) MUST_CHECK;

#endif
