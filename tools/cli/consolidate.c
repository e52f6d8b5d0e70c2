/* consolidate.c - `tarn consolidate`. */
#include "tools/cli/consolidate.h"

#include <inttypes.h>

#include "tools/cli/follow.h"
#include "tools/cli/output.h"

static bool is_in_state(const json_t *report, const char *state)
{
    return slice_is(slice_from(json_text_of(report, "state")), state);
}

static const char *count_of(struct arena *arena, const json_t *report, const char *member, const char *noun)
{
    int64_t count = json_integer_of(report, member);

    return arena_printf(arena, "%" PRId64 " %s%s", count, noun, count == 1 ? "" : "s");
}

static const char *describe_due(struct arena *arena, const json_t *report)
{
    if (json_integer_of(report, "due_objects") + json_integer_of(report, "due_extents") == 0)
        return "nothing due";
    return arena_printf(arena, "%s (%s) and %s due", count_of(arena, report, "due_objects", "object"),
                        output_size_of(report, "due_bytes").text,
                        count_of(arena, report, "due_extents", "extent"));
}

static const char *describe_progress(struct arena *arena, const json_t *report)
{
    return arena_printf(arena, "%s done; %s", output_size_of(report, "bytes").text,
                        describe_due(arena, report));
}

static const char *describe_state(struct arena *arena, const json_t *report)
{
    if (is_in_state(report, "unknown"))
        return "no report on consolidation";
    if (is_in_state(report, "working"))
        return arena_printf(arena, "consolidating: %s", describe_progress(arena, report));
    if (!json_flag_of(report, "automatic"))
        return "consolidation is off, except for 'tarn consolidate'";
    return arena_printf(arena, "%s for consolidation at the last look", describe_due(arena, report));
}

void consolidation_print_summary(struct arena *arena, const json_t *report)
{
    const char *problem = json_text_of(report, "problem");

    if (report)
        output_line("Extents:   %s%s%s", describe_state(arena, report), *problem ? "; held up: " : "",
                    problem);
}

static bool has_ended(const json_t *report)
{
    return is_in_state(report, "idle");
}

static int parse_scope(struct invocation *invocation, struct client_pair query[2], struct error *err)
{
    struct slice url = slice_from(invocation->arguments[0]);
    bool is_url = slice_remove_prefix(&url, SLICE("s3://"));

    query[0].name = "bucket";
    if (slice_cut(url, '/', &query[0].value, &query[1].value))
        query[1].name = "prefix";
    if (is_url && query[0].value.size > 0)
        return 0;
    error_set(err, ERR_INVALID, "'%s' is not of the form s3://BUCKET or s3://BUCKET/PREFIX",
              invocation->arguments[0]);
    return command_misused(invocation, err);
}

static void print_result(struct arena *arena, const json_t *report)
{
    output_line("Consolidated %s (%s). Made %s and rewrote %" PRId64
                ", which left %s of deleted data to reclaim.",
                count_of(arena, report, "objects", "object"), output_size_of(report, "bytes").text,
                count_of(arena, report, "extents_made", "extent"),
                json_integer_of(report, "extents_rewritten"), output_size_of(report, "bytes_dropped").text);
}

static int run_consolidate(struct invocation *invocation, struct error *err)
{
    const struct wait_flags *flags = invocation->values;
    struct client_pair query[3] = {{0}};
    struct goal goal = {"consolidate", has_ended, describe_progress, query};
    json_auto_t *report = NULL;

    if ((invocation->argument_count > 0 && parse_scope(invocation, query, err) < 0) ||
        follow_goal(invocation, &goal, &report, err) < 0)
        return err->code;
    if (invocation->json)
        output_json(report);
    else if (flags->wait)
        print_result(&invocation->arena, report);
    else
        output_line("Consolidation has started; 'tarn status' shows its progress.");

    const char *problem = json_text_of(report, "problem");
    return flags->wait && *problem ? error_set(err, ERR_CONFLICT, "some work is still due: %s", problem) : 0;
}

const struct command consolidate_command = {
    .name = "consolidate",
    .arguments = "[s3://BUCKET[/PREFIX]]",
    .arguments_max = 1,
    .summary = "Pack small objects into extents now, and free the space of deleted ones.",
    .details =
        "It does not wait for --consolidate-after. With --wait, the exit status is 0 only once all that\n"
        "was due at the start is done.",
    .options = wait_options,
    .values_size = sizeof(struct wait_flags),
    .is_client = true,
    .run = run_consolidate,
};
