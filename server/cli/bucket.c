/* bucket.c - `tarn bucket show` and `tarn bucket set`. */
#include <inttypes.h>

#include "server/cli/command.h"
#include "server/cli/output.h"

/* As typed; NULL if not given. */
struct bucket_changes {
    const char *preset, *inline_max, *copies_max, *profile;
};

#define AT(field) offsetof(struct bucket_changes, field)
static const struct option set_options[] = {
    {"preset", "NAME", option_text, AT(preset), "capacity, balanced or latency; sets both sizes below", 0},
    {"inline-max", "SIZE", option_text, AT(inline_max), "largest object that is kept with its record", 0},
    {"copies-max", "SIZE", option_text, AT(copies_max), "largest object that is kept as whole copies", 0},
    {"profile", "K+M", option_text, AT(profile), "data and parity shards of larger objects", 0},
    {0},
};

static const char *stored_as(struct arena *arena, const json_t *class)
{
    int64_t k = json_integer_of(class, "data_shards"), m = json_integer_of(class, "parity_shards");
    bool is_inline = slice_is(slice_from(json_text_of(class, "name")), "inline");

    if (k > 1)
        return arena_printf(arena, "%" PRId64 "+%" PRId64 " shards", k, m);
    return arena_printf(arena, "%" PRId64 " %s %s", m + 1, m > 0 ? "copies" : "copy",
                        is_inline ? "in stores" : "on drives");
}

static void print_classes(const json_t *classes)
{
    SCOPED(table) table = {0};

    table_add(&table, "CLASS\tOBJECTS\tSTORED AS\tSPACE\tSURVIVES THE LOSS OF");
    for (size_t i = 0; i < json_array_size(classes); i++) {
        const json_t *class = json_array_get(classes, i);
        bool bounded = json_is_integer(json_object_get(class, "up_to_bytes"));

        table_add(&table, "%s\t%s%s\t%s\t%.2fx\t%s", table_text(&table, json_text_of(class, "name")),
                  bounded ? "up to " : "larger", bounded ? output_size_of(class, "up_to_bytes").text : "",
                  stored_as(&table.arena, class), json_number_value(json_object_get(class, "space_factor")),
                  output_tolerance(&table.arena, json_object_get(class, "survives")));
    }
    table_print(&table);
}

static void print_bucket(const json_t *bucket)
{
    output_line("Bucket:      %s", json_text_of(bucket, "name"));
    output_line("Owner:       %s", json_text_of(bucket, "owner"));
    output_line("Versioning:  %s", json_text_of(bucket, "versioning"));
    output_line("Storage:     preset %s, inline-max %s, copies-max %s, profile %s",
                json_text_of(bucket, "preset"), output_size_of(bucket, "inline_max").text,
                output_size_of(bucket, "copies_max").text, json_text_of(bucket, "profile"));
    putchar('\n');
    print_classes(json_object_get(bucket, "classes"));
}

/* "s3://name/" is taken for "name". */
static struct slice bucket_name(const char *argument)
{
    struct slice name = slice_from(argument);

    if (slice_starts_with(name, SLICE("s3://")))
        name = slice_skip(name, SLICE("s3://").size);
    return slice_ends_with(name, SLICE("/")) ? slice_take(name, name.size - 1) : name;
}

static int ask_and_print(struct invocation *invocation, const json_t *changes, struct error *err)
{
    const struct client_pair query[] = {{"name", bucket_name(invocation->arguments[0])}, {0}};
    json_auto_t *bucket = NULL;

    if (client_admin(invocation->client, changes ? "POST" : "GET", "bucket", query, changes, &bucket, err) <
        0)
        return error_wrap(err, "bucket '%.*s'", SLICE_ARGS(query[0].value));
    if (invocation->json)
        output_json(bucket);
    else
        print_bucket(bucket);
    return 0;
}

static int run_show(struct invocation *invocation, struct error *err)
{
    return ask_and_print(invocation, NULL, err);
}

static bool is_default(const char *text)
{
    return slice_is_nocase(slice_from(text), "default");
}

static void add_word(json_t *changes, const char *name, const char *text)
{
    if (text)
        json_object_set_new(changes, name, is_default(text) ? json_null() : json_slice(slice_from(text)));
}

static int add_size(json_t *changes, const char *name, const char *text, struct error *err)
{
    uint64_t bytes = 0;

    if (text && !is_default(text) && text_parse_size(slice_from(text), &bytes, err) < 0)
        return err->code;
    if (text)
        json_object_set_new(changes, name, is_default(text) ? json_null() : json_count(bytes));
    return 0;
}

static int collect_changes(const struct bucket_changes *given, json_t *changes, struct error *err)
{
    add_word(changes, "preset", given->preset);
    add_word(changes, "profile", given->profile);
    if (add_size(changes, "inline_max", given->inline_max, err) < 0)
        return error_wrap(err, "--inline-max");
    if (add_size(changes, "copies_max", given->copies_max, err) < 0)
        return error_wrap(err, "--copies-max");
    if (json_object_size(changes) == 0)
        return error_set(err, ERR_INVALID, "nothing to set; see 'tarn bucket set --help'");
    return 0;
}

static int run_set(struct invocation *invocation, struct error *err)
{
    json_auto_t *changes = json_object();

    if (collect_changes(invocation->values, changes, err) < 0) {
        invocation->status = EXIT_USAGE;
        return err->code;
    }
    return ask_and_print(invocation, changes, err);
}

const struct command bucket_show_command = {
    .name = "bucket show",
    .arguments = "BUCKET",
    .arguments_min = 1,
    .arguments_max = 1,
    .summary = "Show a bucket's settings, and what each size class costs and survives.",
    .is_client = true,
    .run = run_show,
};

const struct command bucket_set_command = {
    .name = "bucket set",
    .arguments = "BUCKET",
    .arguments_min = 1,
    .arguments_max = 1,
    .summary = "Change how a bucket stores new objects, on all nodes at once.",
    .details = "The value 'default' returns a setting to the server-wide one. What is stored already stays "
               "as it is.",
    .options = set_options,
    .values_size = sizeof(struct bucket_changes),
    .is_client = true,
    .run = run_set,
};
