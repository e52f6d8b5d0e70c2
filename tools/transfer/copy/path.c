#include "tools/transfer/copy/path.h"

#include <limits.h>
#include <string.h>

#include "tarn/base/text.h"

const char *path_flaw(struct slice path)
{
    struct slice name;

    if (path.size == 0 || memchr(path.data, '\0', path.size) || !text_is_utf8(path))
        return "it is empty, holds a NUL, or is not UTF-8";
    if (slice_is(path, STATE_FOLDER) || slice_starts_with(path, SLICE(STATE_FOLDER "/")))
        return "the name " STATE_FOLDER " is kept for tarn's own state";
    for (struct slice rest = path; slice_next_piece(&rest, '/', &name);) {
        if (name.size == 0)
            return "it has a slash at one end, or two in a row";
        if (slice_is(name, ".") || slice_is(name, ".."))
            return "it has '.' or '..' for a name";
        if (name.size > NAME_MAX)
            return "it has a name of more than 255 bytes";
    }
    return NULL;
}

const char *path_leaf(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash ? slash + 1 : path;
}
