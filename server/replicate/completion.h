/* completion.h - holds back the object that makes a folder look whole, until the folder has arrived. */
#ifndef SERVER_REPLICATE_COMPLETION_H
#define SERVER_REPLICATE_COMPLETION_H

#include "server/replicate/route.h"

/* The earlier files that were unsent when a marker was first looked at. A deletion leaves no record, so only
 * this can tell that one never went. Zero it at first. */
struct awaited {
    uint64_t order;      /* the marker's */
    struct buffer names; /* each with a NUL after it */
};

enum completion {
    COMPLETION_READY,
    COMPLETION_WAITS, /* for another key */
    COMPLETION_TORN,  /* a file was deleted unsent */
};

/* 1 if the version of this order must wait for another key, else 0. It costs what the folder has due. */
int completion_must_wait(struct route *route, struct slice key, uint64_t order, struct awaited *awaited,
                         struct error *err) MUST_CHECK;
/* The last word before the write, which reads the whole folder. An error names a file that is FAILED. */
int completion_confirm(struct route *route, struct slice key, uint64_t order, const struct awaited *awaited,
                       struct error *err) MUST_CHECK;

#endif
