#include "server/client/account.h"

#include <stdlib.h>

#include "tarn/base/ini.h"

/* What one profile says, gathered from both files. The first value found stays. */
struct profile_search {
    struct arena *arena;
    const char *section, *alternative;
    bool found;
    struct account values;
    const char *services; /* the name of a [services NAME] section */
    bool under_s3;        /* among the indented lines below "s3 =" */
    const char *s3_endpoint_url;
};

static const char *variable(const char *name)
{
    const char *value = getenv(name);

    return value && value[0] ? value : NULL;
}

static const char *first_of(const char *preferred, const char *other)
{
    return preferred ? preferred : other;
}

static int take_profile_entry(void *context, const struct ini_entry *entry, struct error *err)
{
    struct profile_search *search = context;
    const struct {
        const char *name;
        const char **value;
    } known[] = {
        {"aws_access_key_id", &search->values.access_key},
        {"aws_secret_access_key", &search->values.secret_key},
        {"aws_session_token", &search->values.session_token},
        {"endpoint_url", &search->values.endpoint_url},
        {"region", &search->values.region},
        {"ca_bundle", &search->values.ca_file},
        {"services", &search->services},
    };

    (void)err;
    if (!slice_is(entry->section, search->section) && !slice_is(entry->section, search->alternative))
        return 0;
    search->found = true;
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (slice_is_nocase(entry->name, known[i].name) && !*known[i].value && entry->value.size > 0)
            *known[i].value = arena_string(search->arena, entry->value);
    return 0;
}

static int take_service_entry(void *context, const struct ini_entry *entry, struct error *err)
{
    struct profile_search *search = context;

    (void)err;
    if (!slice_is(entry->section, search->section))
        return 0;
    if (!entry->indented)
        search->under_s3 = slice_is_nocase(entry->name, "s3");
    else if (search->under_s3 && slice_is_nocase(entry->name, "endpoint_url"))
        search->s3_endpoint_url = arena_string(search->arena, entry->value);
    return 0;
}

static int read_aws_file(struct profile_search *search, const char *variable_name, const char *file_name,
                         int (*take)(void *, const struct ini_entry *, struct error *), struct error *err)
{
    const char *path = variable(variable_name), *home = variable("HOME");

    if (!path && !home)
        return 0;
    if (!path)
        path = arena_printf(search->arena, "%s/.aws/%s", home, file_name);
    return ini_read_file(path, take, search, err) < 0 && err->code != ERR_NOT_FOUND ? err->code : 0;
}

static int read_profile(const char *name, struct profile_search *search, struct error *err)
{
    search->section = name;
    search->alternative = arena_printf(search->arena, "profile %s", name);
    if (read_aws_file(search, "AWS_SHARED_CREDENTIALS_FILE", "credentials", take_profile_entry, err) < 0 ||
        read_aws_file(search, "AWS_CONFIG_FILE", "config", take_profile_entry, err) < 0)
        return err->code;
    if (!search->services)
        return 0;
    search->section = arena_printf(search->arena, "services %s", search->services);
    return read_aws_file(search, "AWS_CONFIG_FILE", "config", take_service_entry, err);
}

int account_find(const struct client_options *options, struct arena *arena, struct account *out,
                 struct error *err)
{
    const char *profile =
        first_of(options->profile, first_of(variable("AWS_PROFILE"), variable("AWS_DEFAULT_PROFILE")));
    struct profile_search search = {.arena = arena};

    if (read_profile(first_of(profile, "default"), &search, err) < 0)
        return err->code;
    if (profile && !search.found)
        return error_set(err, ERR_INVALID,
                         "the AWS profile '%s' is not in ~/.aws/credentials or ~/.aws/config", profile);

    *out = search.values;
    if (!options->profile && variable("AWS_ACCESS_KEY_ID")) {
        out->access_key = variable("AWS_ACCESS_KEY_ID");
        out->secret_key = variable("AWS_SECRET_ACCESS_KEY");
        out->session_token = variable("AWS_SESSION_TOKEN");
    }
    if (!out->access_key || !out->secret_key)
        return error_set(
            err, ERR_DENIED,
            "no credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or run 'aws configure'");

    const char *from_variables = first_of(variable("AWS_ENDPOINT_URL_S3"), variable("AWS_ENDPOINT_URL"));
    const char *from_files = first_of(search.s3_endpoint_url, out->endpoint_url);
    out->endpoint_url = first_of(first_of(options->endpoint_url, from_variables),
                                 first_of(from_files, CLIENT_DEFAULT_ENDPOINT));
    out->region = first_of(first_of(variable("AWS_REGION"), variable("AWS_DEFAULT_REGION")),
                           first_of(out->region, "us-east-1"));
    out->ca_file = first_of(options->ca_file, first_of(variable("AWS_CA_BUNDLE"), out->ca_file));
    return 0;
}
