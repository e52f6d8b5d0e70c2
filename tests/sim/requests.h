/* requests.h - what clients do. Each picks a node, waits a while for the answer, and enters it in the ledger.
 */
#ifndef TESTS_SIM_REQUESTS_H
#define TESTS_SIM_REQUESTS_H

#include "tests/sim/ledger.h"
#include "tests/sim/node.h"

/* Then a client turns to something else, and its request goes on without it. */
#define CLIENT_PATIENCE_US (300 * MILLISECOND_US)

/* ---- request_object.c ---- */

void request_put(struct key *key);
void request_delete(struct key *key);
/* Changes the record but not its value, by new tags or a copy onto itself. So it counts as a read. */
void request_touch(struct key *key);
void request_get(struct key *key);
/* Whether the node gave all the key's bytes, or said that it is absent. */
bool request_get_through(struct node *node, struct key *key, int64_t patience_us);

/* For the other requests. */
int select_bucket(struct session *session, const struct key *key, struct error *err) MUST_CHECK;
/* A write of this value, with or without a condition. */
struct call plan_write(const struct key *key, uint32_t value, struct write_conditions *conditions);
/* Of any algorithm, or of none. */
struct checksum checksum_draw(struct slice bytes);
/* NULL, or a value that the key has had as a version. */
const struct value *pick_old_version(const struct key *key);
/* What the code means, if an error is known to have changed nothing. */
enum outcome outcome_of(int code, const struct error *err);
/* Reads the rest of a view that was asked for at this time. */
int check_bytes(struct object_view *view, int64_t opened_us, struct error *err) MUST_CHECK;

/* ---- request_upload.c ---- */

/* A multipart upload, whose Complete is repeated and raced by other Completes, Aborts and parts. */
void request_upload(struct key *key);

/* ---- request_bucket.c ---- */

/* Deletes some of the key's versions that are no longer current, by their ids. */
void request_prune(struct key *key);
/* Deletes the key, and all its older versions. */
void request_purge(struct key *key);
/* Empties the spare bucket, deletes it, and makes it again. The key plays no part. */
void request_new_bucket(struct key *key);
/* Whether both buckets are there afterwards. */
bool request_buckets(struct node *node, int64_t patience_us);

/* ---- request_list.c ---- */

/* One page, which reads every key that it covers. */
void request_list(struct key *from);
/* Checks that each acknowledged write made one version, and no write two. False if the node cannot tell. */
bool request_check_versions(struct node *node, int64_t patience_us);

#endif
