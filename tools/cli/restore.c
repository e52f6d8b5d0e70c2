/* restore.c - `tarn restore`. */
#include "tools/cli/output.h"
#include "tools/cli/transfer_flags.h"

struct restore_flags {
    struct transfer_flags shared;
    const char *name;
    bool latest, allow_none, subfolder;
};

#define FLAG(field) offsetof(struct restore_flags, field)
static const struct option options[] = {
    {"latest", NULL, option_switch, FLAG(latest), "the checkpoint that training should resume from", 0},
    {"name", "NAME", option_text, FLAG(name), "the checkpoint of that name", 0},
    {"allow-none", NULL, option_switch, FLAG(allow_none),
     "with --latest: succeed if there is no checkpoint yet", 0},
    {"subfolder", NULL, option_switch, FLAG(subfolder),
     "restore into DIR/NAME, where its trainer looks for it", 0},
    TRANSFER_OPTIONS,
    {0},
};

static int restore(struct invocation *invocation, struct transfer *transfer, json_t *result,
                   struct error *err)
{
    const struct restore_flags *flags = invocation->values;
    struct restore_request request = {
        .name = flags->name, .allow_none = flags->allow_none, .in_subfolder = flags->subfolder};

    if (flags->latest == (flags->name != NULL))
        return transfer_usage_error(invocation, "give either --latest or --name NAME", err);
    if (flags->allow_none && !flags->latest)
        return transfer_usage_error(invocation, "--allow-none needs --latest", err);
    if (transfer_url_argument(invocation, 0, &request.source, err) < 0 ||
        transfer_folder_argument(invocation, 1, &request.folder, err) < 0 ||
        transfer_restore(transfer, &request, result, err) < 0)
        return err->code;
    const char *name = json_text_of(result, "name");
    if (!invocation->json && name[0])
        output_line("%s (%s)", name, transfer_summary(&invocation->arena, result, "restored"));
    else if (!invocation->json)
        output_line("there is no complete checkpoint yet");
    return 0;
}

const struct command restore_command = {
    .name = "restore",
    .arguments = "s3://BUCKET/PREFIX DIR",
    .arguments_min = 2,
    .arguments_max = 2,
    .summary = "Put the files of a complete checkpoint into a folder, verified.",
    .details = TRANSFER_EXIT_HELP,
    .options = options,
    .values_size = sizeof(struct restore_flags),
    .is_client = true,
    .run = transfer_command_run,
    .transfer = restore,
};
