/* path.h - the paths that files and objects have below a folder. Pure. */
#ifndef TOOLS_TRANSFER_COPY_PATH_H
#define TOOLS_TRANSFER_COPY_PATH_H

#include "tarn/base/slice.h"

/* Our own state, in a local folder and in a checkpoint in the lake. */
#define STATE_FOLDER ".tarn"

/* Why a path cannot name a file inside a folder, or NULL if it can. */
const char *path_flaw(struct slice path);
const char *path_leaf(const char *path);

#endif
