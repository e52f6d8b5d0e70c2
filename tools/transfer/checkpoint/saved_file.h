/* saved_file.h - what the files that trainers save show of themselves: zip (torch.save), safetensors, JSON
 * and pickle. A file that is missing reads as empty. */
#ifndef TOOLS_TRANSFER_CHECKPOINT_SAVED_FILE_H
#define TOOLS_TRANSFER_CHECKPOINT_SAVED_FILE_H

#include "tools/transfer/copy/local_file.h"

enum saved_file_end {
    SAVED_FILE_OPAQUE, /* its format has no end that we can check */
    SAVED_FILE_TORN,
    SAVED_FILE_WHOLE,
};

/* Returns one of those, from the file's first and last bytes. An empty file is torn. */
int saved_file_check_end(int folder_fd, const char *path, struct error *err) MUST_CHECK;

/* Appends the file's start: at most `bytes_max`, and not much beyond `last_word`, which may be NULL. */
int saved_file_read(int folder_fd, const char *path, size_t bytes_max, const char *last_word,
                    struct buffer *out, struct error *err) MUST_CHECK;

#define PICKLE_OTHER (-1)
#define PICKLE_NONE (-2)

/* The value of the first member called `key` in a pickle as torch.save writes it: a count, 0 or 1 for a flag,
 * or one of the above. Nothing is unpickled. */
int64_t saved_file_pickled_value(struct slice pickle, const char *key);

#endif
