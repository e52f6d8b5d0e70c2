/* concat.c - writes a blob whose bytes come from other blobs.
 *
 * Parity needs a unit of every data shard at once, and in a contiguous blob those lie far apart. So the
 * sources are read in the order of the stripes: a unit from each of k places, and then the next k. */
#include "server/blob/writer.h"

/* Walks the new blob in the order in which its writer takes the bytes. A `lane` is a run of them that is
 * walked from start to end: a data shard of a contiguous blob, or all of a striped one. */
struct walk {
    const struct blob_concat *concat;
    uint32_t lanes;
    uint64_t lane_bytes, unit_bytes;

    uint32_t lane;
    uint64_t unit_start, position; /* in the lane */
    struct place {
        size_t range;
        uint64_t range_start; /* in the new blob */
    } places[ERASURE_SHARDS_MAX];
};

/* Bytes of one range; or of the trailer or the padding, if `source.blob` is NULL. */
struct step {
    size_t range;
    struct blob_range source;
    const uint8_t *bytes;
};

static struct walk walk_of(const struct blob_concat *concat, const struct geometry *geometry)
{
    return (struct walk){
        .concat = concat,
        .lanes = geometry->contiguous ? geometry->k : 1,
        .lane_bytes = geometry->contiguous ? geometry_share_bytes(geometry) : geometry->size,
        .unit_bytes = geometry->contiguous ? geometry->unit_bytes : geometry->size,
    };
}

/* All that follows `offset` in whatever holds it. */
static struct step step_at(const struct blob_concat *concat, struct place *place, uint64_t offset)
{
    static const uint8_t padding[ERASURE_SHARDS_MAX];

    for (; place->range < concat->range_count; place->range++) {
        const struct blob_range *range = &concat->ranges[place->range];
        uint64_t skipped = offset - place->range_start;

        if (skipped < range->size)
            return (struct step){.range = place->range,
                                 .source = {range->blob, range->offset + skipped, range->size - skipped}};
        place->range_start += range->size;
    }

    uint64_t skipped = offset - place->range_start;

    if (skipped < concat->trailer.size)
        return (struct step){.source.size = concat->trailer.size - skipped,
                             .bytes = concat->trailer.data + skipped};
    return (struct step){.source.size = sizeof padding, .bytes = padding};
}

static bool walk_next(struct walk *walk, struct step *out)
{
    uint64_t unit_end = MIN(walk->unit_start + walk->unit_bytes, walk->lane_bytes);

    if (walk->position == walk->lane_bytes)
        return false;
    *out = step_at(walk->concat, &walk->places[walk->lane], walk->lane * walk->lane_bytes + walk->position);
    out->source.size = MIN(out->source.size, unit_end - walk->position);
    walk->position += out->source.size;
    if (walk->position == unit_end) {
        walk->lane = (walk->lane + 1) % walk->lanes;
        if (walk->lane == 0)
            walk->unit_start = unit_end;
        walk->position = walk->unit_start;
    }
    return true;
}

/* The reader has a walk of its own, which runs ahead. */
static int next_source(void *context, struct blob_range *out, struct error *err)
{
    struct step step;

    (void)err;
    while (walk_next(context, &step)) {
        if (step.source.blob) {
            *out = step.source;
            return 1;
        }
    }
    return 0;
}

static int copy_step(struct blob_concat *concat, const struct step *step, struct blob_reader *reader,
                     struct blob_writer *writer, struct error *err)
{
    struct slice bytes = slice_of(step->bytes, step->source.size);

    for (uint64_t left = step->source.size; left > 0; left -= bytes.size) {
        if (step->source.blob && blob_reader_next(reader, &bytes, err) < 0) {
            concat->unreadable = err->code == ERR_BUSY ? SIZE_MAX : step->range;
            return err->code;
        }
        if (blob_writer_write(writer, bytes, err) < 0)
            return err->code;
    }
    return 0;
}

static int copy_steps(struct blob_concat *concat, struct blob_reader *reader, struct blob_writer *writer,
                      struct error *err)
{
    struct walk walk = walk_of(concat, blob_writer_geometry(writer));
    struct step step;
    uint64_t untold = 0;

    while (walk_next(&walk, &step)) {
        if (copy_step(concat, &step, reader, writer, err) < 0)
            return err->code;
        untold += step.source.size;
        if (untold < MIB || !concat->proceed)
            continue;
        if (!concat->proceed(concat->context, untold))
            return error_set(err, ERR_CANCELLED, "the writing of a blob was called off");
        untold = 0;
    }
    return 0;
}

/* Checked beforehand, since the reader would meet a bad range while it still delivers an earlier one. */
static int measure_ranges(struct blob_concat *concat, uint64_t *total, struct error *err)
{
    for (size_t i = 0; i < concat->range_count; i++) {
        const struct blob_range *range = &concat->ranges[i];
        struct geometry geometry;

        concat->unreadable = i;
        if (layout_geometry(&range->blob->layout, &geometry, err) < 0)
            return err->code;
        if (range->offset > geometry.size || range->size > geometry.size - range->offset)
            return error_set(err, ERR_INVALID, "a range reaches past the end of its blob");
        *total += range->size;
    }
    concat->unreadable = SIZE_MAX;
    return 0;
}

static int write_blob(struct session *session, struct blob_concat *concat, const struct blob *ancestor,
                      struct arena *arena, struct error *err)
{
    struct blob_writer *writer = NULL;
    struct blob_reader *reader = NULL;
    uint64_t total = 0;

    if (measure_ranges(concat, &total, err) < 0)
        return err->code;

    struct blob_writer_plan plan = {
        .owner = concat->owner,
        .profile = concat->profile,
        .size = total + concat->trailer.size,
        .contiguous = !ancestor || ancestor->layout.contiguous,
        .frees_space = concat->frees_space,
        .ancestor = ancestor,
    };

    if (blob_writer_start(session, &plan, &writer, err) < 0)
        return err->code;

    struct walk sources = walk_of(concat, blob_writer_geometry(writer));
    bool copied = blob_reader_new(session, next_source, &sources, total, &reader, err) == 0 &&
                  copy_steps(concat, reader, writer, err) == 0;

    blob_reader_free(reader);

    int status = copied ? blob_writer_seal(writer, arena, &concat->blob, &concat->expiry_us, err) : err->code;

    blob_writer_free(writer);
    return status;
}

int blob_concat(struct session *session, struct blob_concat *concat, struct arena *arena, struct error *err)
{
    return write_blob(session, concat, NULL, arena, err);
}

int blob_widen(struct session *session, const struct blob_owner *owner, const struct blob *narrow,
               struct arena *arena, struct blob *out, uint64_t *expiry_us, struct error *err)
{
    struct blob_concat concat = {
        .owner = owner,
        .profile = narrow->wanted,
        .ranges = &(struct blob_range){narrow, 0, narrow->layout.size},
        .range_count = 1,
    };

    if (write_blob(session, &concat, narrow, arena, err) < 0)
        return err->code;
    *out = concat.blob;
    *expiry_us = concat.expiry_us;
    return 0;
}
