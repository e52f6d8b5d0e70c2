/* doctor.c - `tarn doctor`: takes the server's settings, and prints what the checks found. */
#include "tarn/doctor.h"

#include "server/command/server_settings.h"
#include "tools/cli/command.h"
#include "tools/cli/output.h"

struct doctor_flags {
    struct server_settings server; /* first, since server_options counts from the start */
    struct text_list peers;
    bool json, verbose;
};

#define AT(field) offsetof(struct doctor_flags, field)
static const struct option doctor_options[] = {
    {"peer", "HOST:PORT", option_list, AT(peers),
     "also try this node, which need not run yet; may be repeated", OPTION_REPEATS | OPTION_COMMAS},
    {"verbose", NULL, option_switch, AT(verbose), "also print the checks that passed", 0},
    {"json", NULL, option_switch, AT(json), "print every check as JSON", 0},
    {0},
};

static const char *const verdict_names[] = {
    [VERDICT_OK] = "ok", [VERDICT_WARNING] = "warning", [VERDICT_FAILURE] = "failure"};

static size_t count_of(const struct checkup *checkup, enum verdict verdict)
{
    size_t count = 0;

    for (size_t i = 0; i < checkup->list.count; i++)
        count += checkup->list.items[i].verdict == verdict;
    return count;
}

static void print_json(const struct checkup *checkup)
{
    json_t *list = json_array();

    for (size_t i = 0; i < checkup->list.count; i++) {
        const struct finding *finding = &checkup->list.items[i];

        json_array_append_new(list, json_pack("{s:s, s:s, s:o, s:o, s:s?}", "verdict",
                                              verdict_names[finding->verdict], "check", finding->check,
                                              "subject", json_slice(slice_from(finding->subject)), "detail",
                                              json_slice(slice_from(finding->detail)), "fix", finding->fix));
    }
    json_t *report = json_pack("{s:o, s:o, s:o}", "failures", json_count(count_of(checkup, VERDICT_FAILURE)),
                               "warnings", json_count(count_of(checkup, VERDICT_WARNING)), "findings", list);
    output_json(report);
    json_decref(report);
}

static void print_text(const struct checkup *checkup, bool verbose)
{
    for (size_t i = 0; i < checkup->list.count; i++) {
        const struct finding *finding = &checkup->list.items[i];

        if (verbose || finding->verdict != VERDICT_OK)
            output_line("%-8s %-14s %s: %s", verdict_names[finding->verdict], finding->check,
                        finding->subject, finding->detail);
        if (finding->fix)
            output_line("%-8s %-14s %s", "", "fix:", finding->fix);
    }
    output_line("passed: %zu, warnings: %zu, failures: %zu", count_of(checkup, VERDICT_OK),
                count_of(checkup, VERDICT_WARNING), count_of(checkup, VERDICT_FAILURE));
}

static int run_doctor(struct invocation *invocation, struct error *err)
{
    struct doctor_flags *flags = invocation->values;
    struct server_settings *settings = &flags->server;
    SCOPED(checkup) checkup = {0};

    /* A file or a variable that the server would refuse must be refused here too. */
    invocation->options.groups[1] = (struct option_group){0};
    if (server_settings_complete(settings, &invocation->options, err) < 0)
        return command_misused(invocation, err);
    doctor_examine(&(struct doctor_options){.cluster = &settings->cluster,
                                            .tls_cert_file = settings->tls_cert_file,
                                            .tls_key_file = settings->tls_key_file,
                                            .connections_max = settings->connections_max,
                                            .more_peers = flags->peers.items,
                                            .more_peer_count = flags->peers.count},
                   &checkup);
    if (flags->json)
        print_json(&checkup);
    else
        print_text(&checkup, flags->verbose);
    if (count_of(&checkup, VERDICT_FAILURE) > 0)
        invocation->status = EXIT_FAILED;
    return 0;
}

const struct command doctor_command = {
    .name = "doctor",
    .arguments = "DRIVE...",
    .arguments_max = DRIVES_MAX,
    .summary = "Check that this machine is fit to be a node, given the server's settings.",
    .details =
        "It formats nothing, leaves nothing behind, and is safe beside a running server. Run it as the\n"
        "server's user. It exits with 1 if a check fails; warnings alone give 0.",
    .options = server_options,
    .more_options = doctor_options,
    .values_size = sizeof(struct doctor_flags),
    .run = run_doctor,
};
