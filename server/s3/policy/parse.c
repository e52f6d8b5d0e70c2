/* parse.c - from JSON to statements. Whatever it does not understand, it refuses. */
#include <stdlib.h>
#include <string.h>

#include "server/s3/documents/wildcard.h"
#include "server/s3/policy/statement.h"

#define RESOURCE_PREFIX "arn:aws:s3:::"
#define PRINCIPAL_PREFIX "arn:aws:iam::"

static int check_members(const json_t *object, const char *what, const char *const *names, struct error *err)
{
    const char *unknown = json_unknown_member(object, names);

    if (!json_is_object(object))
        return policy_malformed(err, "%s must be a JSON object", what);
    return unknown ? policy_malformed(err, "%s cannot have the element '%s'", what, unknown) : 0;
}

/* `negation` is such as "NotAction". A statement has either that, or the same without "Not". */
static const json_t *either(const json_t *statement, const char *negation, bool *negated, struct error *err)
{
    const char *name = negation + strlen("Not");
    const json_t *plain = json_object_get(statement, name), *opposite = json_object_get(statement, negation);

    *negated = opposite != NULL;
    if (!plain != !opposite)
        return plain ? plain : opposite;
    policy_malformed(err, "A statement needs either %s or %s", name, negation);
    return NULL;
}

/* Each key is an account of its own, and a user in every account. Absent if the text has no such form. */
static struct slice principal_name(struct slice text)
{
    struct slice rest = text, account, resource;

    if (slice_remove_prefix(&rest, SLICE(PRINCIPAL_PREFIX))) {
        slice_cut(rest, ':', &account, &resource);
        if (slice_remove_prefix(&resource, SLICE("user/")))
            text = resource;
        else if (slice_is(resource, "root"))
            text = account;
    }
    for (size_t i = 0; i < text.size; i++)
        if (strchr(":/*?$ ", text.data[i]))
            return (struct slice){0};
    return text;
}

static int parse_principals(struct policy *policy, const json_t *source, struct statement *statement,
                            struct error *err)
{
    static const char *const kinds[] = {"AWS", "CanonicalUser", NULL};
    const json_t *value = either(source, "NotPrincipal", &statement->not_principal, err);
    struct texts texts = {0};

    if (!value)
        return err->code;
    if (statement->not_principal && !statement->denies)
        return policy_malformed(err, "NotPrincipal can only be used with \"Effect\": \"Deny\"");
    statement->everyone = slice_is(slice_from(json_string_value(value)), "*");
    if (statement->everyone)
        return 0;
    if (check_members(value, "A principal other than \"*\"", kinds, err) < 0)
        return err->code;
    for (const char *const *kind = kinds; *kind; kind++)
        if (json_object_get(value, *kind) &&
            policy_read_values(policy, json_object_get(value, *kind), "A principal", &texts, err) < 0)
            return err->code;
    for (size_t i = 0; i < texts.count; i++) {
        struct slice name = principal_name(texts.items[i]);

        if (slice_is(texts.items[i], "*"))
            statement->everyone = true;
        else if (name.size > 0)
            *ARENA_PUSH(&policy->arena, &statement->principals) = name;
        else
            return policy_malformed(
                err,
                "Invalid principal '%.*s': give \"*\", or a key's name as NAME or as " PRINCIPAL_PREFIX
                ":user/NAME",
                SLICE_ARGS(texts.items[i]));
    }
    return texts.count > 0 ? 0 : policy_malformed(err, "The principal names nobody");
}

static int parse_actions(struct policy *policy, const json_t *source, struct statement *statement,
                         struct error *err)
{
    const uint64_t all = actions_with(ON_BUCKET | ON_OBJECT);
    struct texts patterns = {0};
    bool negated;
    const json_t *value = either(source, "NotAction", &negated, err);

    if (!value || policy_read_values(policy, value, "An action", &patterns, err) < 0)
        return err->code;
    for (size_t i = 0; i < patterns.count; i++) {
        uint64_t matched = 0;

        for (enum s3_action action = 0; action < S3_ACTIONS; action++)
            if (wildcard_matches(patterns.items[i], slice_from(action_name(action)), true))
                matched |= ACTION_BIT(action) & all;
        if (!matched)
            return policy_malformed(err, "The action '%.*s' is not implemented for bucket policies",
                                    SLICE_ARGS(patterns.items[i]));
        statement->actions |= matched;
    }
    if (negated)
        statement->actions = all & ~statement->actions;
    return 0;
}

/* Which of ON_BUCKET and ON_OBJECT the pattern can stand for, in this bucket. */
static unsigned reach_of(struct slice pattern, struct slice bucket)
{
    struct slice first, rest;
    bool has_key = slice_cut(pattern, '/', &first, &rest);

    if (!wildcard_matches(first, bucket, false))
        return 0;
    if (has_key)
        return rest.size > 0 ? ON_OBJECT : 0;
    return slice_contains(first, SLICE("*")) ? ON_BUCKET | ON_OBJECT : ON_BUCKET;
}

static int parse_resources(struct policy *policy, const json_t *source, struct slice bucket,
                           struct statement *statement, struct error *err)
{
    const json_t *value = either(source, "NotResource", &statement->not_resource, err);
    unsigned reach = 0;

    if (!value || policy_read_values(policy, value, "A resource", &statement->resources, err) < 0)
        return err->code;
    for (size_t i = 0; i < statement->resources.count; i++) {
        struct slice text = statement->resources.items[i], pattern = text;
        bool is_arn = slice_remove_prefix(&pattern, SLICE(RESOURCE_PREFIX));

        if ((!is_arn && !slice_is(text, "*")) || !reach_of(pattern, bucket))
            return policy_malformed(
                err, "Invalid resource '%.*s': it must be " RESOURCE_PREFIX "%.*s, or that and /KEY",
                SLICE_ARGS(text), SLICE_ARGS(bucket));
        if (policy_check_variables(policy, pattern, err) < 0)
            return err->code;
        reach |= reach_of(pattern, bucket);
        statement->resources.items[i] = pattern;
    }
    /* Such an Allow shows itself at the first try; such a Deny would leave its writer feeling safe. */
    if (statement->denies && !statement->not_resource && !(statement->actions & actions_with(reach)))
        return policy_malformed(err, "Action does not apply to any resource(s) in statement");
    return 0;
}

static bool is_public(const struct statement *statement)
{
    for (size_t i = 0; i < statement->conditions.count; i++)
        if (policy_condition_excludes_public(statement->conditions.items[i]))
            return false;
    return statement->everyone && !statement->denies;
}

static int parse_statement(struct policy *policy, const json_t *source, struct slice bucket,
                           struct error *err)
{
    static const char *const members[] = {"Sid",       "Effect",   "Principal",   "NotPrincipal", "Action",
                                          "NotAction", "Resource", "NotResource", "Condition",    NULL};
    struct statement *statement = ARENA_PUSH(&policy->arena, &policy->statements);
    struct slice effect = slice_from(json_text_of(source, "Effect"));
    const json_t *conditions = json_object_get(source, "Condition");

    if (check_members(source, "A statement", members, err) < 0)
        return err->code;
    statement->denies = slice_is(effect, "Deny");
    if (!statement->denies && !slice_is(effect, "Allow"))
        return policy_malformed(err, "Effect must be \"Allow\" or \"Deny\"");
    if (parse_principals(policy, source, statement, err) < 0 ||
        parse_actions(policy, source, statement, err) < 0 ||
        parse_resources(policy, source, bucket, statement, err) < 0 ||
        (conditions && policy_conditions_parse(policy, conditions, statement, err) < 0))
        return err->code;
    policy->is_public |= is_public(statement);
    return 0;
}

static int parse_document(struct policy *policy, struct slice bucket, struct error *err)
{
    static const char *const members[] = {"Version", "Id", "Statement", NULL};
    json_error_t failure;
    json_auto_t *root =
        json_loadb((const char *)policy->text.data, policy->text.size, JSON_REJECT_DUPLICATES, &failure);
    const json_t *statements = json_object_get(root, "Statement");
    struct slice version = slice_from(json_text_of(root, "Version"));

    if (!root)
        return policy_malformed(err, "The policy is not valid JSON: line %d: %s", failure.line, failure.text);
    if (check_members(root, "A policy", members, err) < 0)
        return err->code;
    policy->has_variables = slice_is(version, "2012-10-17");
    if (json_object_get(root, "Version") && !policy->has_variables && !slice_is(version, "2008-10-17"))
        return policy_malformed(err, "Version must be \"2012-10-17\" or \"2008-10-17\"");
    if (json_is_object(statements))
        return parse_statement(policy, statements, bucket, err);
    if (json_array_size(statements) == 0)
        return policy_malformed(err, "A policy needs at least one Statement");
    for (size_t i = 0; i < json_array_size(statements); i++)
        if (parse_statement(policy, json_array_get(statements, i), bucket, err) < 0)
            return error_wrap(err, "Statement %zu", i + 1);
    return 0;
}

int policy_parse(struct slice text, struct slice bucket, const struct policy **out, struct error *err)
{
    if (text.size > POLICY_BYTES_MAX)
        return policy_malformed(err, "A policy cannot be longer than %llu bytes", POLICY_BYTES_MAX);

    struct policy *policy = NEW(struct policy);
    atomic_init(&policy->references, 1);
    policy->text = arena_copy(&policy->arena, text);
    if (parse_document(policy, bucket, err) < 0) {
        policy_drop(policy);
        return err->code;
    }
    *out = policy;
    return 0;
}

const struct policy *policy_hold(const struct policy *policy)
{
    atomic_fetch_add(&((struct policy *)policy)->references, 1);
    return policy;
}

void policy_drop(const struct policy *policy)
{
    struct policy *own = (struct policy *)policy;

    if (own && atomic_fetch_sub(&own->references, 1) == 1) {
        arena_release(&own->arena);
        free(own);
    }
}
