/* pack.c - `tarn pack`. */
#include <inttypes.h>

#include "tools/cli/output.h"
#include "tools/cli/transfer_flags.h"

struct pack_flags {
    struct transfer_flags shared;
    uint64_t shard_bytes, seed;
    bool shuffle;
};

#define FLAG(field) offsetof(struct pack_flags, field)
static const struct option options[] = {
    {"shard-size", "SIZE", option_size, FLAG(shard_bytes), "the most that a shard holds; default 1G", 0},
    {"shuffle", NULL, option_switch, FLAG(shuffle), "put the samples in a random order", 0},
    {"seed", "N", option_number, FLAG(seed), "for that order; default 0. It implies --shuffle", 0},
    TRANSFER_OPTIONS,
    {0},
};

static int pack(struct invocation *invocation, struct transfer *transfer, json_t *result, struct error *err)
{
    const struct pack_flags *flags = invocation->values;
    struct pack_request request = {
        .source = invocation->arguments[0],
        .shard_bytes = options_given(&invocation->options, "shard-size") ? flags->shard_bytes : GIB,
        .shuffle = flags->shuffle || options_given(&invocation->options, "seed"),
        .seed = flags->seed,
    };

    if (request.shard_bytes == 0 || request.shard_bytes > TIB)
        return transfer_usage_error(invocation, "--shard-size must be above 0, and at most 1T", err);
    if (request.seed > INT64_MAX)
        return transfer_usage_error(invocation, "--seed must be below 2^63", err);
    if (transfer_url_argument(invocation, 1, &request.target, err) < 0 ||
        transfer_pack(transfer, &request, result, err) < 0)
        return err->code;
    if (!invocation->json)
        output_line("%" PRId64 " shards of %" PRId64 " samples (%s)", json_integer_of(result, "shards"),
                    json_integer_of(result, "samples"),
                    transfer_summary(&invocation->arena, result, "uploaded"));
    return 0;
}

const struct command pack_command = {
    .name = "pack",
    .arguments = "SOURCE s3://BUCKET/PREFIX",
    .arguments_min = 2,
    .arguments_max = 2,
    .summary = "Repack a folder or prefix of small files into WebDataset tar shards.",
    .details =
        "A sample is the files whose paths agree up to the first dot of their names.\n" TRANSFER_EXIT_HELP,
    .options = options,
    .values_size = sizeof(struct pack_flags),
    .is_client = true,
    .run = transfer_command_run,
    .transfer = pack,
};
