#include "tools/transfer/copy/lock.h"

#include <errno.h>
#include <sys/file.h>

#define LOCK_POLL_MS 20
#define LOCK_POLLS_IN_SILENCE 250

int lock_wait(struct transfer *transfer, int fd, int operation, const char *path, struct error *err)
{
    for (uint64_t polls = 0; flock(fd, operation | LOCK_NB) < 0; polls++) {
        if (errno != EWOULDBLOCK)
            return local_failure(err, "lock", path);
        if (polls == LOCK_POLLS_IN_SILENCE)
            transfer_note(transfer, "waiting for another run, which holds '%s'", path);
        if (client_pause(transfer->client, LOCK_POLL_MS, err) < 0)
            return err->code;
    }
    return 0;
}

int lock_file(struct transfer *transfer, const struct descriptor *folder, const char *path,
              struct descriptor *out, struct error *err)
{
    for (;;) {
        SCOPED(descriptor) file = {0};
        struct file_state held, named;

        if (folder_create_file(folder, path, &file, err) < 0 ||
            lock_wait(transfer, file.fd, LOCK_EX, path, err) < 0 ||
            file_state_at(file.fd, "", false, &held, err) < 0 ||
            folder_examine(folder, path, &named, err) < 0)
            return err->code;
        if (named.kind == FILE_REGULAR && named.inode == held.inode) {
            *out = file;
            file = (struct descriptor){0};
            return 0;
        }
    }
}
