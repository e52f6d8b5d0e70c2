/* local_file.h - open files. Failures are ERR_IO or ERR_NO_SPACE. */
#ifndef TOOLS_TRANSFER_COPY_LOCAL_FILE_H
#define TOOLS_TRANSFER_COPY_LOCAL_FILE_H

#include "tarn/client_s3.h"

/* Zeroed, it is closed. */
struct descriptor {
    int fd;
    bool is_open;
    bool is_borrowed; /* releasing does not close it */
};

void descriptor_release(struct descriptor *descriptor);
/* Takes over the result of an open; false if that failed. */
bool descriptor_take(struct descriptor *descriptor, int fd);
/* Names errno, the action and the path. */
int local_failure(struct error *err, const char *action, const char *path);

struct file_state {
    enum {
        FILE_ABSENT,
        FILE_REGULAR,
        FILE_FOLDER,
        FILE_LINK,
        FILE_SPECIAL
    } kind;
    unsigned mode; /* the permission bits */
    uint64_t size, disk_bytes, inode;
    int64_t born_ns; /* 0 where the file system does not say */
    int64_t modified_ns, changed_ns, read_ns;
};

/* Of `name` in the folder `fd`, or of `fd` itself if the name is empty. */
int file_state_at(int fd, const char *name, bool follows_link, struct file_state *out,
                  struct error *err) MUST_CHECK;
int file_write_at(int fd, uint64_t offset, struct slice bytes, const char *path,
                  struct error *err) MUST_CHECK;

/* An open file, as a source for the client. Reading past its end is ERR_CONFLICT: it has changed. */
struct open_file {
    struct descriptor descriptor;
    const char *path;
};

void open_file_release(struct open_file *file);
struct client_source open_file_source(struct open_file *file, uint64_t offset, uint64_t size);
int file_changed(struct error *err, const char *path);

#endif
