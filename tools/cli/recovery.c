/* recovery.c - `tarn partitions`, `tarn catalog reseed`, and `tarn store backup` and `restore`. */
#include <inttypes.h>

#include "tarn/base/clock.h"
#include "tools/cli/command.h"
#include "tools/cli/output.h"
#include "tools/cli/repair.h"

#define REPORT_INTERVAL_MS (10 * SECOND_MS)

struct recovery_flags {
    struct text_list abandon;
    bool yes, force;
};

#define AT(field) offsetof(struct recovery_flags, field)
static const struct option reform_options[] = {
    {"abandon", "ID[,ID]", option_list, AT(abandon), "the stores that are lost for good",
     OPTION_REPEATS | OPTION_COMMAS},
    {0},
};
static const struct option resume_options[] = {
    {"yes", NULL, option_switch, AT(yes), "delete the data that only lost records named", 0},
    {"force", NULL, option_switch, AT(force), "also if offline drives may hold data that objects lack", 0},
    {0},
};
static const struct option reseed_options[] = {
    {"force", NULL, option_switch, AT(force), "also if stores that are out of reach may hold a later catalog",
     0},
    {0},
};

/* False if the reply is not to be printed as text. */
static bool wants_text(const struct invocation *invocation, const json_t *reply)
{
    if (invocation->json)
        output_json(reply);
    return !invocation->json;
}

/* Each reply gives the body of the next call, until the last. */
static int run_steps(struct invocation *invocation, const char *path, json_t *first,
                     void (*print_progress)(const json_t *reply), json_t **reply, struct error *err)
{
    json_auto_t *body = json_incref(first);
    int64_t shown_ms = clock_monotonic_ms();

    for (;;) {
        if (client_admin(invocation->client, "POST", path, NULL, body, reply, err) < 0)
            return err->code;
        json_t *next = json_incref(json_object_get(*reply, "next"));
        if (!next)
            return 0;
        if (!invocation->json && clock_monotonic_ms() - shown_ms >= REPORT_INTERVAL_MS) {
            print_progress(*reply);
            (void)fflush(stdout);
            shown_ms = clock_monotonic_ms();
        }
        json_decref(body);
        json_decref(*reply);
        body = next;
        *reply = NULL;
    }
}

/* ---- Partitions ---- */

static void print_partitions(const json_t *state)
{
    const json_t *stores = json_object_get(state, "stores");
    SCOPED(table) table = {0};

    output_line("Of %" PRId64 " partitions, %" PRId64 " are moving, %" PRId64 " are to move, %" PRId64
                " have no majority, and %" PRId64 " have reclaim suspended.",
                json_integer_of(state, "count"), json_integer_of(state, "moving"),
                json_integer_of(state, "to_move"), json_integer_of(state, "without_majority"),
                json_integer_of(state, "reclaim_suspended"));
    putchar('\n');
    table_add(&table, "STORE\tNODE\tSTATE\tPARTITIONS\tPATH");
    for (size_t i = 0; i < json_array_size(stores); i++) {
        const json_t *store = json_array_get(stores, i);

        table_add(&table, "%" PRId64 "\t%s\t%s%s\t%" PRId64 "\t%s", json_integer_of(store, "id"),
                  table_text(&table, json_text_of(store, "node")),
                  table_text(&table, json_text_of(store, "state")),
                  json_flag_of(store, "online") ? "" : ", OFFLINE", json_integer_of(store, "partitions"),
                  table_text(&table, json_text_of(store, "path")));
    }
    table_print(&table);
}

static int run_show(struct invocation *invocation, struct error *err)
{
    return command_show_admin(invocation, "GET", "partitions", NULL, NULL, print_partitions, err);
}

static void print_losses(const json_t *outcome)
{
    int64_t intact = json_integer_of(outcome, "intact"), emptied = json_integer_of(outcome, "emptied");
    int64_t doubtful = json_integer_of(outcome, "with_survivors") - intact;

    if (intact > 0)
        output_line("%" PRId64 " partitions keep half of their stores, and lose nothing.", intact);
    if (doubtful > 0)
        output_line("%" PRId64
                    " partitions keep only a minority. Changes that it missed are lost: objects may "
                    "vanish, or return to an older state whose data is gone.",
                    doubtful);
    if (emptied > 0)
        output_line("%" PRId64
                    " partitions keep no store. All their objects are lost, unless a backup has them.",
                    emptied);
    if (doubtful + emptied > 0)
        output_line("Reclaim is suspended, so no data is deleted until 'tarn partitions resume'.");
}

static int preview_reform(struct invocation *invocation, struct error *err)
{
    json_auto_t *state = NULL;
    SCOPED(buffer) offline = {0};

    if (client_admin(invocation->client, "GET", "partitions", NULL, NULL, &state, err) < 0)
        return err->code;
    const json_t *stores = json_object_get(state, "stores");
    for (size_t i = 0; i < json_array_size(stores); i++)
        if (!json_flag_of(json_array_get(stores, i), "online"))
            buffer_printf(&offline, "%s%" PRId64, offline.size > 0 ? "," : "",
                          json_integer_of(json_array_get(stores, i), "id"));
    if (wants_text(invocation, state)) {
        print_partitions(state);
        putchar('\n');
        print_losses(state);
    }
    if (json_integer_of(state, "without_majority") == 0)
        return 0;
    return error_set(
        err, ERR_CONFLICT,
        "nothing was changed. If the offline stores can never return, give them up with --abandon %s",
        buffer_string(&offline));
}

static int run_reform(struct invocation *invocation, struct error *err)
{
    const struct recovery_flags *flags = invocation->values;
    json_auto_t *body = json_pack("{s[]}", "abandon"), *outcome = NULL;

    if (flags->abandon.count == 0)
        return preview_reform(invocation, err);
    for (size_t i = 0; i < flags->abandon.count; i++) {
        uint64_t id;

        if (!text_parse_u64(slice_from(flags->abandon.items[i]), &id)) {
            invocation->status = EXIT_USAGE;
            return error_set(err, ERR_INVALID, "--abandon takes ids of stores, not '%s'",
                             flags->abandon.items[i]);
        }
        json_array_append_new(json_object_get(body, "abandon"), json_count(id));
    }
    if (client_admin(invocation->client, "POST", "partitions/reform", NULL, body, &outcome, err) < 0)
        return err->code;
    if (wants_text(invocation, outcome)) {
        output_line("Those stores are given up.");
        print_losses(outcome);
    }
    return 0;
}

static void print_relinking(const json_t *reply)
{
    const json_t *counts = json_object_get(reply, "relink");

    output_line("%" PRId64 " records checked and %" PRId64 " shards searched so far",
                json_integer_of(counts, "records"), json_integer_of(counts, "shards"));
}

static void print_relinked(const json_t *reply)
{
    const json_t *counts = json_object_get(reply, "relink");
    int64_t lost = json_integer_of(counts, "lost");

    output_line("Checked %" PRId64 " records: %" PRId64 " found their data elsewhere, and %" PRId64
                " have none%s.",
                json_integer_of(counts, "records"), json_integer_of(counts, "found"), lost,
                lost > 0 && json_integer_of(counts, "unheard") > 0 ? " on the drives that answer" : "");
    repair_print_unrecoverable(counts);
    if ((size_t)lost > json_array_size(json_object_get(counts, "unrecoverable")))
        output_line("The node's log lists them all.");
}

static int relink(struct invocation *invocation, json_t **reply, struct error *err)
{
    json_auto_t *body = json_object();

    return run_steps(invocation, "partitions/relink", body, print_relinking, reply, err);
}

static int run_relink(struct invocation *invocation, struct error *err)
{
    json_auto_t *reply = NULL;

    if (relink(invocation, &reply, err) < 0)
        return err->code;
    if (wants_text(invocation, reply))
        print_relinked(reply);
    if (json_integer_of(json_object_get(reply, "relink"), "lost") > 0)
        return error_set(err, ERR_NOT_FOUND, "the data of some objects was not found");
    return 0;
}

static int run_resume(struct invocation *invocation, struct error *err)
{
    const struct recovery_flags *flags = invocation->values;
    json_auto_t *body = json_pack("{sb}", "force", flags->force), *reply = NULL;

    if (!flags->yes)
        return error_set(err, ERR_CONFLICT,
                         "this deletes, for good, the data that only lost records named: restore any backup "
                         "first, then repeat with --yes");
    if (run_steps(invocation, "partitions/resume", body, print_relinking, &reply, err) < 0)
        return err->code;
    if (!wants_text(invocation, reply))
        return 0;
    print_relinked(reply);
    output_line("Reclaim is resumed in %" PRId64 " partitions.", json_integer_of(reply, "resumed"));
    return 0;
}

/* ---- The catalog ---- */

static int run_reseed(struct invocation *invocation, struct error *err)
{
    const struct recovery_flags *flags = invocation->values;
    json_auto_t *body = json_pack("{sb}", "force", flags->force), *reply = NULL;

    if (client_admin_long(invocation->client, "catalog/reseed", body, &reply, err) < 0)
        return err->code;
    if (wants_text(invocation, reply))
        output_line("%s", json_flag_of(reply, "reseeded") ? "etcd has the nodes' catalog again."
                                                          : "etcd is in order; nothing was changed.");
    return 0;
}

/* ---- Backups ---- */

static void print_size(const json_t *reply)
{
    output_line("%s so far", output_size_of(reply, "bytes").text);
}

static int run_on_file(struct invocation *invocation, const char *path, json_t **reply, struct error *err)
{
    json_auto_t *body = json_pack("{so}", "file", json_slice(slice_from(invocation->arguments[0])));

    return run_steps(invocation, path, body, print_size, reply, err);
}

static int run_backup(struct invocation *invocation, struct error *err)
{
    json_auto_t *reply = NULL;

    if (run_on_file(invocation, "store/backup", &reply, err) < 0)
        return err->code;
    if (wants_text(invocation, reply))
        output_line("Saved the catalog and %" PRId64
                    " records, in %s. The file is encrypted: keep a copy of %s, apart from it.",
                    json_integer_of(reply, "records"), output_size_of(reply, "bytes").text,
                    json_text_of(reply, "secret"));
    return 0;
}

static int run_restore(struct invocation *invocation, struct error *err)
{
    json_auto_t *reply = NULL, *relinked = NULL;

    if (run_on_file(invocation, "store/restore", &reply, err) < 0)
        return err->code;
    if (relink(invocation, &relinked, err) < 0)
        return error_wrap(err, "the records are restored, but 'tarn partitions relink' must still succeed");
    json_object_update(reply, relinked);
    int64_t restored = json_integer_of(reply, "restored"), records = json_integer_of(reply, "records");
    if (!wants_text(invocation, reply))
        return 0;
    output_line("Restored %" PRId64 " of %" PRId64
                " records%s. Reclaim stays suspended until 'tarn partitions resume'.",
                restored, records,
                restored < records ? "; the others were not lost, or their bucket is gone" : "");
    print_relinked(reply);
    return 0;
}

const struct command partitions_show_command = {
    .name = "partitions show",
    .arguments = "",
    .summary = "Show how the records are spread over the stores, and what is moving.",
    .is_client = true,
    .run = run_show,
};

const struct command partitions_reform_command = {
    .name = "partitions reform",
    .arguments = "",
    .summary = "Re-form the partitions that lost most of their stores for good.",
    .details = "Without --abandon it only says what may be lost.",
    .options = reform_options,
    .values_size = sizeof(struct recovery_flags),
    .is_client = true,
    .run = run_reform,
};

const struct command partitions_relink_command = {
    .name = "partitions relink",
    .arguments = "",
    .summary = "After a re-forming, find the data that has moved since its records were written.",
    .details =
        "It lists the objects whose data is gone. 'store restore' and 'partitions resume' do this too.",
    .is_client = true,
    .run = run_relink,
};

const struct command partitions_resume_command = {
    .name = "partitions resume",
    .arguments = "",
    .summary = "Resume reclaiming space in the partitions that were re-formed.",
    .options = resume_options,
    .values_size = sizeof(struct recovery_flags),
    .is_client = true,
    .run = run_resume,
};

const struct command catalog_reseed_command = {
    .name = "catalog reseed",
    .arguments = "",
    .summary = "Write the nodes' catalog into an etcd that has lost it, or has an older one.",
    .options = reseed_options,
    .values_size = sizeof(struct recovery_flags),
    .is_client = true,
    .run = run_reseed,
};

const struct command store_backup_command = {
    .name = "store backup",
    .arguments = "FILE",
    .arguments_min = 1,
    .arguments_max = 1,
    .summary = "Save the catalog and all records in a new file, while the cluster serves.",
    .details =
        "FILE is an absolute path on the node at the endpoint, so give one node's address, not a load\n"
        "balancer's. It is encrypted under TARN_CLUSTER_SECRET or, on a node without one, TARN_SECRET_KEY.",
    .is_client = true,
    .run = run_backup,
};

const struct command store_restore_command = {
    .name = "store restore",
    .arguments = "FILE",
    .arguments_min = 1,
    .arguments_max = 1,
    .summary = "Put the records that re-formed partitions lack back from a backup.",
    .details = "FILE is an absolute path on the node at the endpoint. No record that exists is changed.",
    .is_client = true,
    .run = run_restore,
};
