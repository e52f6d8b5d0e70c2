/* repair.c - `tarn repair` and `tarn scrub`. */
#include "tools/cli/repair.h"

#include <inttypes.h>

#include "tarn/base/clock.h"
#include "tools/cli/follow.h"
#include "tools/cli/output.h"

/* ---- Words ---- */

static bool is_healthy(const json_t *repair)
{
    return slice_is(slice_from(json_text_of(repair, "state")), "healthy");
}

static void add_count(struct buffer *line, const json_t *repair, const char *member, const char *one,
                      const char *many)
{
    int64_t count = json_integer_of(repair, member);

    if (count > 0)
        buffer_printf(line, "%s%" PRId64 " %s", line->size > 0 ? ", " : "", count, count == 1 ? one : many);
}

static const char *describe_data(struct arena *arena, const json_t *repair)
{
    SCOPED(buffer) line = {0};

    if (is_healthy(repair))
        return "healthy: every blob and record has its full redundancy";
    add_count(&line, repair, "degraded_blobs", "blob lacks a shard", "blobs lack a shard");
    add_count(&line, repair, "unrecoverable_blobs", "CANNOT BE RECOVERED", "CANNOT BE RECOVERED");
    add_count(&line, repair, "crowded_blobs", "blob has too many shards on one node or rack",
              "blobs have too many shards on one node or rack");
    add_count(&line, repair, "lagging_records", "record is missing from a store",
              "records are missing from a store");
    if (slice_is(slice_from(json_text_of(repair, "state")), "checking"))
        return "being checked";
    return arena_printf(arena, "DEGRADED: %s",
                        line.size > 0 ? buffer_string(&line) : "some records lack a copy");
}

/* NULL if no shards are being written. */
static const char *describe_work(struct arena *arena, const json_t *repair)
{
    int64_t eta_ms = json_integer_of(repair, "eta_ms");

    if (!json_flag_of(repair, "working") || json_integer_of(repair, "bytes_left") == 0)
        return NULL;
    return arena_printf(arena, "%s left to %s, at %s/s, ETA %s", output_size_of(repair, "bytes_left").text,
                        json_integer_of(repair, "degraded_blobs") > 0 ? "rebuild" : "move",
                        output_size_of(repair, "bytes_per_second").text,
                        eta_ms > 0 ? text_duration(eta_ms).text : "not known yet");
}

static const char *describe_scrub(struct arena *arena, const json_t *scrub)
{
    bool running = json_flag_of(scrub, "running");
    int64_t ago_ms =
        MAX(clock_wall_ms() - json_integer_of(scrub, "last_ended_ms"), SECOND_MS) / SECOND_MS * SECOND_MS;

    if (!running && json_integer_of(scrub, "last_ended_ms") == 0)
        return "none has ended yet";

    struct short_text read = output_size_of(scrub, "bytes");
    const char *extent = arena_printf(arena, "%s read", read.text);
    if (!running)
        extent = arena_printf(arena, "ended %s ago, %s", text_duration(ago_ms).text, extent);
    else if (json_integer_of(scrub, "bytes_expected") >= json_integer_of(scrub, "bytes"))
        extent = arena_printf(arena, "%s of about %s read", read.text,
                              output_size_of(scrub, "bytes_expected").text);
    return arena_printf(arena, "%s; shards: %" PRId64 " damaged, %" PRId64 " missing, %" PRId64 " orphaned",
                        extent, json_integer_of(scrub, "damaged"), json_integer_of(scrub, "missing"),
                        json_integer_of(scrub, "orphans"));
}

void repair_print_unrecoverable(const json_t *repair)
{
    const json_t *list = json_object_get(repair, "unrecoverable");

    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *lost = json_array_get(list, i);

        output_line("Lost:      s3://%s/%s%s", json_text_of(lost, "bucket"), json_text_of(lost, "key"),
                    json_flag_of(lost, "upload") ? " (a part of an unfinished upload)" : "");
    }
}

void repair_print_summary(struct arena *arena, const json_t *repair)
{
    const char *work = describe_work(arena, repair);
    const json_t *scrub = json_object_get(repair, "scrub");

    output_line("Data:      %s", describe_data(arena, repair));
    if (work)
        output_line("Repair:    %s", work);
    if (*json_text_of(repair, "problem"))
        output_line("Held up:   %s", json_text_of(repair, "problem"));
    output_line("Scrub:     %s", describe_scrub(arena, scrub));
    if (*json_text_of(scrub, "problem"))
        output_line("Left out:  %s", json_text_of(scrub, "problem"));
}

/* ---- Waiting ---- */

static bool repair_has_ended(const json_t *repair)
{
    return is_healthy(repair) || !json_flag_of(repair, "working");
}

static const char *describe_repair_progress(struct arena *arena, const json_t *repair)
{
    const char *work = describe_work(arena, repair);

    return work ? arena_printf(arena, "%" PRId64 " blobs degraded; %s",
                               json_integer_of(repair, "degraded_blobs"), work)
                : "checking records and stores";
}

static bool scrub_has_ended(const json_t *repair)
{
    return !json_flag_of(json_object_get(repair, "scrub"), "running") &&
           json_integer_of(repair, "silent_nodes") == 0;
}

static const char *describe_scrub_progress(struct arena *arena, const json_t *repair)
{
    return describe_scrub(arena, json_object_get(repair, "scrub"));
}

static int conclude(struct invocation *invocation, const json_t *repair, const char *started,
                    struct error *err)
{
    const struct wait_flags *flags = invocation->values;

    if (invocation->json) {
        output_json(repair);
    } else if (flags->wait) {
        repair_print_summary(&invocation->arena, repair);
        repair_print_unrecoverable(repair);
    } else {
        output_line("%s; 'tarn status' shows its progress.", started);
        repair_print_unrecoverable(repair);
    }
    if (!flags->wait || is_healthy(repair))
        return 0;
    return error_set(err, ERR_CONFLICT, "full redundancy cannot be reached: %s",
                     json_text_of(repair, "problem"));
}

/* ---- The commands ---- */

static int run_repair(struct invocation *invocation, struct error *err)
{
    static const struct goal goal = {"repair", repair_has_ended, describe_repair_progress, NULL};
    json_auto_t *repair = NULL;

    if (follow_goal(invocation, &goal, &repair, err) < 0)
        return err->code;
    return conclude(invocation, repair, "Repair has started", err);
}

static int run_scrub(struct invocation *invocation, struct error *err)
{
    static const struct goal scrubbed = {"scrub", scrub_has_ended, describe_scrub_progress, NULL};
    static const struct goal mended = {"survey", repair_has_ended, describe_repair_progress, NULL};
    const struct wait_flags *flags = invocation->values;
    json_auto_t *scrub = NULL;
    json_auto_t *repair = NULL;

    if (follow_goal(invocation, &scrubbed, &scrub, err) < 0 ||
        (flags->wait && follow_goal(invocation, &mended, &repair, err) < 0) ||
        conclude(invocation, repair ? repair : scrub, "Scrubbing has started", err) < 0)
        return err->code;

    const char *left_out = json_text_of(json_object_get(repair, "scrub"), "problem");
    return *left_out ? error_set(err, ERR_CONFLICT, "not everything was scrubbed: %s", left_out) : 0;
}

const struct command repair_command = {
    .name = "repair",
    .arguments = "",
    .summary = "Check every record now, and rebuild what is missing or offline.",
    .details =
        "Whatever is offline now is rebuilt elsewhere, without waiting for --rebuild-after. With --wait,\n"
        "the exit status is 0 only once every blob and record has its full redundancy.",
    .options = wait_options,
    .values_size = sizeof(struct wait_flags),
    .is_client = true,
    .run = run_repair,
};

const struct command scrub_command = {
    .name = "scrub",
    .arguments = "",
    .summary = "Read every shard now, and mend rot, missing shards and orphans.",
    .details = "A scrub that is running goes on from where it is. With --wait, the exit status is 0 only if\n"
               "everything was read, and all damage is mended.",
    .options = wait_options,
    .values_size = sizeof(struct wait_flags),
    .is_client = true,
    .run = run_scrub,
};
