/* stage.c - `tarn stage`. */
#include <inttypes.h>

#include "tools/cli/output.h"
#include "tools/cli/transfer_flags.h"

struct stage_flags {
    struct transfer_flags shared;
    struct text_list includes, excludes;
    uint64_t bytes_max;
};

#define FLAG(field) offsetof(struct stage_flags, field)
static const struct option options[] = {
    {"include", "PATTERN", option_list, FLAG(includes), "only paths that match; may be repeated",
     OPTION_REPEATS},
    {"exclude", "PATTERN", option_list, FLAG(excludes), "no paths that match; may be repeated",
     OPTION_REPEATS},
    {"max-size", "SIZE", option_size, FLAG(bytes_max),
     "evict the least recently used staged files to stay within this", 0},
    RANK_OPTIONS,
    TRANSFER_OPTIONS,
    {0},
};

static int stage(struct invocation *invocation, struct transfer *transfer, json_t *result, struct error *err)
{
    const struct stage_flags *flags = invocation->values;
    struct stage_request request = {
        .includes = {flags->includes.items, flags->includes.count},
        .excludes = {flags->excludes.items, flags->excludes.count},
        .rank = flags->shared.rank,
        .world = flags->shared.world,
        .bytes_max = flags->bytes_max,
    };

    if (options_given(&invocation->options, "max-size") && flags->bytes_max == 0)
        return transfer_usage_error(invocation, "--max-size must be above 0", err);
    if (transfer_url_argument(invocation, 0, &request.source, err) < 0 ||
        transfer_folder_argument(invocation, 1, &request.folder, err) < 0 ||
        transfer_stage(transfer, &request, result, err) < 0)
        return err->code;
    if (!invocation->json)
        output_line("%s, %" PRId64 " stale, %" PRId64 " evicted",
                    transfer_summary(&invocation->arena, result, "staged"),
                    json_integer_of(result, "removed"), json_integer_of(result, "evicted"));
    size_t problems = json_array_size(json_object_get(result, "problems"));
    return problems > 0 ? error_set(err, ERR_CONFLICT, "%zu of the keys could not be staged", problems) : 0;
}

const struct command stage_command = {
    .name = "stage",
    .arguments = "s3://BUCKET/PREFIX DIR",
    .arguments_min = 2,
    .arguments_max = 2,
    .summary = "Fill a local folder from the lake, and keep it current.",
    .details = "Patterns match the path below PREFIX, and * also matches slashes.\n" TRANSFER_EXIT_HELP,
    .options = options,
    .values_size = sizeof(struct stage_flags),
    .is_client = true,
    .run = transfer_command_run,
    .transfer = stage,
};
