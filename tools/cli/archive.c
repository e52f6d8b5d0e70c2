/* archive.c - `tarn archive`, with --watch, --list and --pin. */
#include <inttypes.h>
#include <stdlib.h>

#include "tarn/base/clock.h"
#include "tools/cli/output.h"
#include "tools/cli/transfer_flags.h"

#define DEFAULT_INTERVAL_MS (2 * SECOND_MS)
#define RANKS_SHOWN_MAX 16

struct archive_flags {
    struct transfer_flags shared;
    uint64_t keep;
    const char *attempt, *marker, *pin, *unpin;
    int64_t interval_ms;
    bool watch, once, list, replace;
};

#define FLAG(field) offsetof(struct archive_flags, field)
static const struct option options[] = {
    {"keep", "N", option_number, FLAG(keep),
     "then prune all but the latest N complete checkpoints, and pinned ones", 0},
    {"watch", NULL, option_switch, FLAG(watch), "DIR holds checkpoints: ship each once it is finished", 0},
    {"marker", "NAME", option_text, FLAG(marker),
     "the file that is written last, for a layout that tarn does not know", 0},
    {"interval", "DURATION", option_duration, FLAG(interval_ms), "how often --watch looks; default 2s", 0},
    {"once", NULL, option_switch, FLAG(once), "with --watch: ship what is there, and end", 0},
    {"list", NULL, option_switch, FLAG(list), "show the checkpoints in DIR and in the lake; DIR is optional",
     0},
    {"pin", "NAME", option_text, FLAG(pin), "keep that checkpoint from --keep; DIR is optional", 0},
    {"unpin", "NAME", option_text, FLAG(unpin), "undo --pin; DIR is optional", 0},
    {"replace", NULL, option_switch, FLAG(replace),
     "replace the checkpoint even with an older, partial or unfinished one", 0},
    RANK_OPTIONS,
    {"attempt", "ID", option_text, FLAG(attempt),
     "only ranks that agree on it are combined; default the Slurm job", 0},
    TRANSFER_OPTIONS,
    {0},
};

/* A requeued job keeps its id, and the tasks of an array each have their own. */
static const char *slurm_attempt(struct arena *arena)
{
    const char *array = getenv("SLURM_ARRAY_JOB_ID"), *job = getenv("SLURM_JOB_ID"),
               *restarts = getenv("SLURM_RESTART_COUNT");

    if (array)
        return arena_printf(arena, "slurm-%s", array);
    return job ? arena_printf(arena, "slurm-%s.%s", job, restarts ? restarts : "0") : "";
}

static void print_outcome(const json_t *result)
{
    SCOPED(arena) arena = {0};
    SCOPED(buffer) waiting = {0};
    const json_t *ranks = json_object_get(result, "waiting_for"), *pruned = json_object_get(result, "pruned");

    for (size_t i = 0; i < MIN(json_array_size(ranks), RANKS_SHOWN_MAX); i++)
        buffer_printf(&waiting, "%s %lld", i == 0 ? "; waiting for rank" : ",",
                      json_integer_value(json_array_get(ranks, i)));
    output_line("%s is %s (%s)%s%s", json_text_of(result, "name"), json_text_of(result, "state"),
                transfer_summary(&arena, result, "uploaded"), buffer_string(&waiting),
                json_array_size(ranks) > RANKS_SHOWN_MAX ? ", ..." : "");
    for (size_t i = 0; i < json_array_size(pruned) && !json_flag_of(result, "dry_run"); i++)
        output_line("pruned %s", json_string_value(json_array_get(pruned, i)));
}

static void report_watched(void *context, const json_t *result)
{
    if (((struct invocation *)context)->json) {
        json_dumpf(result, stdout, JSON_COMPACT);
        putchar('\n');
    } else {
        print_outcome(result);
    }
    (void)fflush(stdout);
}

static const char *describe_row(struct arena *arena, const json_t *row)
{
    SCOPED(buffer) note = {0};
    int64_t saved_ms = json_integer_of(row, "saved_ms");

    if (json_flag_of(row, "latest"))
        buffer_add_string(&note, "; the latest");
    if (json_flag_of(row, "pinned"))
        buffer_add_string(&note, "; pinned");
    if (saved_ms > 0)
        buffer_printf(&note, "; saved %s ago",
                      text_duration(MAX((clock_wall_ms() - saved_ms) / 1000, 1) * 1000).text);
    if (json_text_of(row, "conflicts_with")[0])
        buffer_printf(&note, "; its time and its number conflict with those of %s",
                      json_text_of(row, "conflicts_with"));
    if (json_text_of(row, "detail")[0])
        buffer_printf(&note, "; %s", json_text_of(row, "detail"));
    return arena_string(arena, slice_skip(buffer_slice(&note), 2));
}

static void print_list(const json_t *rows)
{
    SCOPED(table) table = {0};

    table_add(&table, "NAME\tSTATE\tFILES\tSIZE\tNOTE");
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        const char *note = table_text(&table, describe_row(&table.arena, row));

        table_add(&table, "%s\t%s\t%" PRId64 "\t%s\t%s", table_text(&table, json_text_of(row, "name")),
                  json_text_of(row, "state"), json_integer_of(row, "files"),
                  output_size_of(row, "bytes").text, note);
    }
    table_print(&table);
}

static const char *find_misuse(const struct invocation *invocation)
{
    const struct archive_flags *flags = invocation->values;
    const struct option_set *given = &invocation->options;

    if (invocation->argument_count < 2 && !flags->list &&
        (!(flags->pin || flags->unpin) || flags->watch || flags->keep > 0 || flags->replace))
        return "too few arguments; usage: tarn archive [OPTIONS] DIR s3://BUCKET/PREFIX";
    if (options_given(given, "keep") && flags->keep == 0)
        return "--keep must be at least 1";
    if (flags->list && (flags->watch || flags->keep > 0))
        return "--list goes with neither --watch nor --keep";
    if (flags->list && (flags->pin || flags->unpin))
        return "--list goes with neither --pin nor --unpin";
    if (flags->replace && (flags->watch || flags->list))
        return "--replace is for one checkpoint, and goes with neither --watch nor --list";
    if (!flags->watch && (flags->once || options_given(given, "interval") || (flags->marker && !flags->list)))
        return "--marker, --interval and --once need --watch";
    if (options_given(given, "interval") && flags->interval_ms <= 0)
        return "--interval must be above 0";
    return NULL;
}

static int pin(struct invocation *invocation, struct transfer *transfer, struct location remote,
               json_t *result, struct error *err)
{
    const struct archive_flags *flags = invocation->values;
    const char *names[] = {flags->unpin, flags->pin}, *words[] = {"unpinned", "pinned"};

    if (flags->pin && transfer_pin(transfer, remote, flags->pin, false, err) < 0)
        return err->code;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (names[i] && invocation->json)
            json_object_set_new(result, words[i], json_string(names[i]));
        else if (names[i])
            output_line("%s %s %s", names[i], flags->shared.dry_run ? "would be" : "is", words[i]);
    }
    json_object_set_new(result, "dry_run", json_boolean(flags->shared.dry_run));
    return 0;
}

static int archive(struct invocation *invocation, struct transfer *transfer, json_t *result,
                   struct error *err)
{
    const struct archive_flags *flags = invocation->values;
    const char *misuse = find_misuse(invocation);
    struct archive_request request = {
        .rank = flags->shared.rank,
        .world = flags->shared.world,
        .attempt = flags->attempt ? flags->attempt : slurm_attempt(&invocation->arena),
        .keep = flags->keep,
        .pin = flags->pin,
        .marker = flags->marker,
        /* One Slurm job may start its trainer many times. The tasks of an array may run far apart. */
        .is_attempt_unique = (flags->attempt && flags->attempt[0]) || getenv("SLURM_ARRAY_JOB_ID"),
        .replaces = flags->replace,
    };

    if (misuse)
        return transfer_usage_error(invocation, misuse, err);
    if ((invocation->argument_count == 2 &&
         transfer_folder_argument(invocation, 0, &request.folder, err) < 0) ||
        transfer_url_argument(invocation, invocation->argument_count - 1, &request.target, err) < 0)
        return err->code;
    if (flags->unpin && transfer_unpin(transfer, request.target, flags->unpin, err) < 0)
        return err->code;
    if (!request.folder && !flags->list)
        return pin(invocation, transfer, request.target, result, err);
    if (flags->watch) {
        struct watch_request watch = {request, flags->interval_ms ? flags->interval_ms : DEFAULT_INTERVAL_MS,
                                      flags->once, report_watched, invocation};

        return transfer_watch(transfer, &watch, err);
    }
    if ((flags->list ? transfer_list(transfer, request.folder, request.target, flags->marker, result, err)
                     : transfer_archive(transfer, &request, result, err)) < 0)
        return err->code;
    if (!invocation->json && flags->list)
        print_list(json_object_get(result, "checkpoints"));
    else if (!invocation->json)
        print_outcome(result);
    return 0;
}

const struct command archive_command = {
    .name = "archive",
    .arguments = "DIR s3://BUCKET/PREFIX",
    .arguments_min = 1,
    .arguments_max = 2,
    .summary =
        "Upload a checkpoint, a folder or a file, as PREFIX/<its name>, and commit it with a manifest.",
    .details = TRANSFER_EXIT_HELP,
    .options = options,
    .values_size = sizeof(struct archive_flags),
    .is_client = true,
    .run = transfer_command_run,
    .transfer = archive,
};
