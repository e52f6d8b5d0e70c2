#include "server/scrub/progress.h"

static void encode_drive(const void *member, struct buffer *out)
{
    const struct drive_progress *drive = member;

    varint_put(out, drive->at.drive);
    varint_put(out, drive->at.segment);
    varint_put(out, drive->at.offset);
    varint_put(out, drive->done);
}

static bool decode_drive(struct slice bytes, struct arena *arena, void *member)
{
    struct drive_progress *drive = member;
    uint64_t id = 0, done = 0;
    bool whole = varint_take(&bytes, &id) && varint_take(&bytes, &drive->at.segment) &&
                 varint_take(&bytes, &drive->at.offset) && varint_take(&bytes, &done);

    (void)arena;
    drive->at.drive = (uint32_t)id;
    drive->done = done != 0;
    return whole && id <= UINT32_MAX;
}

static const struct codec drive_codec = {encode_drive, decode_drive};

static const struct field progress_fields[] = {
    FIELD(1, scrub_progress, sequence, .always = true),
    FIELD(2, scrub_progress, began_ms, .always = true, .max = INT64_MAX / 2),
    FIELD(3, scrub_progress, ended_ms, .always = true, .max = INT64_MAX / 2),
    FIELD(4, scrub_progress, running, .always = true),
    FIELD(5, scrub_progress, ticket, .always = true),
    REPEATED(6, scrub_progress, drives, .codec = &drive_codec),
    FIELD(7, scrub_progress, records_position),
    FIELD(8, scrub_progress, records_done, .always = true),
    FIELD(9, scrub_progress, counts),
};
SCHEMA(scrub_progress_schema, scrub_progress, progress_fields, "the scrub's progress", .format = "TSCR");
