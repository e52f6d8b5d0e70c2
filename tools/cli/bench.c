/* bench.c - `tarn bench`. */
#include "tarn/bench.h"

#include <inttypes.h>
#include <signal.h>
#include <unistd.h>

#include "tarn/base/clock.h"
#include "tools/cli/command.h"
#include "tools/cli/output.h"

#define DEFAULT_DURATION_MS (10 * SECOND_MS)
#define LOGGED_PROGRESS_EVERY_MS (5 * SECOND_MS)

#define AT(field) offsetof(struct bench_settings, field)
static const struct option options[] = {
    {"clients", "N", option_number, AT(clients), "requests in flight; default 16", 0},
    {"duration", "TIME", option_duration, AT(duration_ms), "of each step; default 10s; 0 only prepares", 0},
    {"requests", "N", option_number, AT(requests), "end a step after this many objects, ranges or listings",
     0},
    {"objects", "N", option_number, AT(objects), "how many to prepare for reading; default by profile", 0},
    {"size", "SIZE", option_size, AT(object_bytes), "of each object; default by profile", 0},
    {"part-size", "SIZE", option_size, AT(part_bytes), "larger objects are sent in parts; default 50M", 0},
    {"range-size", "SIZE", option_size, AT(range_bytes), "of a random range; default 256K", 0},
    {"only", "STEP", option_text, AT(only), "one step of the profile, such as get, head or put", 0},
    {"cache-size", "SIZE", option_size, AT(cache_bytes), "the servers' memory in all; default this machine's",
     0},
    {"keep", NULL, option_switch, AT(keep), "leave the prepared objects, and print their id", 0},
    {"reuse", "ID", option_text, AT(reuse), "read kept objects; give the same place, --objects and --size",
     0},
    {0},
};

static atomic_bool interrupted;

static void on_signal(int number)
{
    (void)number;
    interrupted = true;
}

/* The first lets the run clean up, and the second ends the process. */
static void catch_signals(void)
{
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = (int)(SA_RESETHAND | SA_RESTART)};

    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGHUP, &action, NULL);
}

static void show_notice(void *context, const char *line)
{
    SCOPED(buffer) text = {0};

    (void)context;
    text_add_printable(&text, slice_from(line));
    (void)fprintf(stderr, "%s\n", buffer_string(&text));
}

static void show_progress(void *context, const char *line, bool is_last_of_step)
{
    int64_t *logged_ms = context;

    if (isatty(STDERR_FILENO)) {
        (void)fprintf(stderr, "\r%s\033[K%s", line, is_last_of_step ? "\n" : "");
    } else if (is_last_of_step || clock_monotonic_ms() >= *logged_ms + LOGGED_PROGRESS_EVERY_MS) {
        *logged_ms = clock_monotonic_ms();
        show_notice(NULL, line);
    }
}

static double number_of(const json_t *row, const char *name)
{
    return json_number_value(json_object_get(row, name));
}

static void print_report(const json_t *report)
{
    SCOPED(table) table = {0};
    const json_t *results = json_object_get(report, "results");
    const json_t *warnings = json_object_get(report, "warnings");

    if (json_array_size(results) == 0)
        return;
    table_add(&table, "OPERATION\tCLIENTS\tREQUESTS\tPER SECOND\tMB/S\tP50 MS\tP99 MS\tCLIENT CORES");
    for (size_t i = 0; i < json_array_size(results); i++) {
        const json_t *row = json_array_get(results, i);

        table_add(&table, "%s\t%" PRId64 "\t%" PRId64 "\t%.1f\t%.1f\t%.2f\t%.2f\t%.2f",
                  json_text_of(row, "operation"), json_integer_of(row, "clients"),
                  json_integer_of(row, "requests"), number_of(row, "requests_per_s"),
                  number_of(row, "mb_per_s"), number_of(row, "p50_ms"), number_of(row, "p99_ms"),
                  number_of(row, "client_cores"));
    }
    table_print(&table);
    putchar('\n');
    output_line("%s", json_text_of(json_object_get(report, "cache"), "note"));
    for (size_t i = 0; i < json_array_size(warnings); i++)
        output_line("Warning: %s", json_string_value(json_array_get(warnings, i)));
}

static int take_place(struct arena *arena, const char *url, struct bench_settings *settings,
                      struct error *err)
{
    struct slice place = slice_from(url), bucket, prefix;

    slice_cut(slice_skip(place, SLICE("s3://").size), '/', &bucket, &prefix);
    if (!slice_starts_with(place, SLICE("s3://")) || bucket.size == 0)
        return error_set(err, ERR_INVALID, "'%s' must look like s3://BUCKET or s3://BUCKET/PREFIX", url);
    settings->bucket = arena_string(arena, bucket);
    if (prefix.size > 0)
        settings->prefix =
            arena_printf(arena, "%.*s%s", SLICE_ARGS(prefix), slice_ends_with(prefix, SLICE("/")) ? "" : "/");
    return 0;
}

static int take_settings(struct invocation *invocation, struct bench_settings *settings, struct error *err)
{
    for (const struct option *option = options; option->name; option++) {
        bool is_amount = option->parse == option_number || option->parse == option_size;

        if (is_amount && options_given(&invocation->options, option->name) &&
            *(const uint64_t *)((const char *)settings + option->offset) == 0)
            return error_set(err, ERR_INVALID, "--%s must be more than 0", option->name);
    }
    settings->profile = invocation->arguments[0];
    if (!options_given(&invocation->options, "duration"))
        settings->duration_ms = DEFAULT_DURATION_MS;
    if (invocation->argument_count > 1 &&
        take_place(&invocation->arena, invocation->arguments[1], settings, err) < 0)
        return err->code;
    return bench_check(settings, err);
}

static int run_bench(struct invocation *invocation, struct error *err)
{
    int64_t logged_ms = clock_monotonic_ms();
    struct bench_listener listener = {show_progress, show_notice, &logged_ms};
    json_auto_t *report = NULL;

    if (take_settings(invocation, invocation->values, err) < 0)
        return command_misused(invocation, err);
    catch_signals();
    if (bench_run(invocation->client, invocation->values, listener, &interrupted, &report, err) < 0)
        return err->code;
    if (invocation->json)
        output_json(report);
    else
        print_report(report);
    return 0;
}

const struct command bench_command = {
    .name = "bench",
    .arguments = "PROFILE [s3://BUCKET[/PREFIX]]",
    .arguments_min = 1,
    .arguments_max = 2,
    .summary = "Measure any S3 store's throughput and latency, and check the bytes it returns.",
    .details =
        "Profiles:\n"
        "  dataset     whole shards, read from start to end (16 of 128 MiB)\n"
        "  shuffle     random ranges of such shards\n"
        "  checkpoint  a multipart upload of 500 MiB from each client, again and again\n"
        "  mixed       90% of the clients read shards and ranges, and 10% write in bursts\n"
        "  small       GET, HEAD and PUT of 4 to 12 KiB (10,000 objects)\n"
        "  list        pages of 1,000 keys (10,000 objects)\n\n"
        "Without a bucket it makes one. It deletes what it wrote, also after Ctrl-C, and nothing else.\n"
        "Requests take turns over all the endpoints given.",
    .options = options,
    .values_size = sizeof(struct bench_settings),
    .is_client = true,
    .run = run_bench,
};
