/* survey.h - the job that counts what each bucket owes. Under a new setting it first looks through all keys,
 * and marks those that are owed. It runs on the first node that is online. Thread-safe. */
#ifndef SERVER_REPLICATE_SURVEY_H
#define SERVER_REPLICATE_SURVEY_H

#include "server/replicate/route.h"

struct surveyor;

struct owed {
    bool counted; /* or else it is what has been found so far */
    uint64_t versions, bytes;
    int64_t since_ms; /* of the oldest; 0 if there is none */
};

/* The scheduler owns it. */
struct surveyor *surveyor_register(const struct job_context *context);
struct owed surveyor_owed(struct surveyor *surveyor, uint64_t bucket, const struct replication *replication);

#endif
