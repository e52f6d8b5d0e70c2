/* writer.h - what writing an object and writing a part have in common: taking the bytes. */
#ifndef TARN_OBJECT_WRITER_H
#define TARN_OBJECT_WRITER_H

#include "server/object/objects.h"

struct object_writer {
    struct objects *objects;
    struct session *session;
    struct arena arena;
    struct blob_owner owner;
    struct write_conditions conditions;
    uint64_t size, received;
    struct admission admission;
    struct version_id version_id; /* empty unless it was chosen beforehand */
    struct read_pin *pin;         /* see WRITES_PIN_KEY */

    /* One of the two, or neither for no bytes. */
    struct chunk *inline_bytes;
    struct blob_writer *blob_writer;

    /* After writer_seal, if there is a blob. */
    struct blob blob;
    struct slice encoded_blob;
    uint64_t raw_bytes;
    uint64_t expiry_us;
};

/* Copies the owner. */
struct object_writer *writer_new(struct objects *objects, struct session *session, struct blob_owner owner,
                                 uint64_t size);
bool writer_can_inline(const struct object_writer *writer);
int writer_start_inline(struct object_writer *writer, struct error *err) MUST_CHECK;
int writer_start_blob(struct object_writer *writer, struct error *err) MUST_CHECK;
/* Turns inline bytes, all received, into a blob that is yet to be sealed. */
int writer_move_to_blob(struct object_writer *writer, struct error *err) MUST_CHECK;
int writer_seal(struct object_writer *writer, struct arena *arena, struct error *err) MUST_CHECK;
/* Refuses a round in which the orphan sweep may already have taken the sealed blob, or one of its drives is
 * closed; see blob_refs_check_open. */
int writer_check_ballot(const struct object_writer *writer, uint64_t ballot_us, struct error *err) MUST_CHECK;
/* For a sealed blob whose commit failed. */
void writer_abandon(struct object_writer *writer, bool may_be_named);

#endif
