/* follow.h - commands that start work in the servers, and may wait for its end. */
#ifndef TOOLS_CLI_FOLLOW_H
#define TOOLS_CLI_FOLLOW_H

#include "tools/cli/command.h"

struct wait_flags {
    bool wait;
};

extern const struct option wait_options[];

struct goal {
    const char *route; /* a POST that gives a ticket, and takes it back */
    bool (*is_reached)(const json_t *reply);
    const char *(*describe)(struct arena *arena, const json_t *reply);
    const struct client_pair *query; /* may be NULL */
};

/* Gives the first reply or, with --wait, the last. The invocation's values are a struct wait_flags. */
int follow_goal(struct invocation *invocation, const struct goal *goal, json_t **reply,
                struct error *err) MUST_CHECK;

#endif
