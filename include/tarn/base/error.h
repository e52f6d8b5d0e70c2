/* error.h - functions return 0 (or a count) on success, and a negative code with a message on failure.
 * Inner layers add context; the request or job boundary logs once. */
#ifndef TARN_BASE_ERROR_H
#define TARN_BASE_ERROR_H

#include "tarn/base/scope.h"

/* The values travel between nodes: never renumber them. */
enum error_code {
    ERR_INVALID = -1,   /* the caller's input is wrong */
    ERR_NOT_FOUND = -2, /* known to be absent; never stands for "could not look" */
    ERR_EXISTS = -3,
    ERR_CORRUPT = -4, /* stored or received bytes fail their checksum or their format */
    ERR_IO = -5,      /* a local system call failed */
    ERR_NO_SPACE = -6,
    ERR_UNAVAILABLE = -7, /* a peer, a drive, a quorum or etcd is out of reach; nothing was changed */
    ERR_TIMEOUT = -8,
    ERR_BUSY = -9,             /* a bounded queue or pool is full */
    ERR_STALE = -10,           /* the caller's catalog is older than the callee's */
    ERR_UNKNOWN_OUTCOME = -11, /* a change may or may not have taken effect */
    ERR_CONFLICT = -12,        /* the present state does not allow it */
    ERR_PRECONDITION = -13,
    ERR_DENIED = -14,
    ERR_UNSUPPORTED = -15, /* not built, or written by a newer version */
    ERR_TOO_LARGE = -16,
    ERR_CANCELLED = -17, /* the node is stopping, or the client went away */
};

#define ERROR_MESSAGE_BYTES 512

struct error {
    int code;
    /* Refines the code for the layer that renders it (see s3_reason.h); 0 if there is nothing to add. */
    int reason;
    char message[ERROR_MESSAGE_BYTES];
};

/* Each returns the code, so that `return error_set(...)` reads well. Long messages are cut. */
int error_set(struct error *err, int code, const char *format, ...) PRINTF_LIKE(3, 4);
int error_set_reason(struct error *err, int code, int reason, const char *format, ...) PRINTF_LIKE(4, 5);
/* Appends the text of errnum. ENOSPC and EDQUOT give ERR_NO_SPACE, ENOENT ERR_NOT_FOUND, others ERR_IO. */
int error_set_errno(struct error *err, int errnum, const char *format, ...) PRINTF_LIKE(3, 4);
/* Prefixes "context: ", and keeps the code and the reason. */
int error_wrap(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);

#endif
