/* values.c - the values in a policy, and the variables in them. */
#include "server/s3/policy/statement.h"

static int read_value(struct policy *policy, const json_t *value, const char *what, struct texts *out,
                      struct error *err)
{
    const char *text = json_string_value(value);

    if (json_is_boolean(value))
        text = json_is_true(value) ? "true" : "false";
    if (json_is_integer(value))
        text = arena_printf(&policy->arena, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    if (!text)
        return policy_malformed(err, "%s must be a string, or a list of them that is not empty", what);

    struct slice copy = arena_copy(&policy->arena, slice_from(text));
    *ARENA_PUSH(&policy->arena, out) = copy;
    return 0;
}

int policy_read_values(struct policy *policy, const json_t *value, const char *what, struct texts *out,
                       struct error *err)
{
    if (json_array_size(value) == 0)
        return read_value(policy, value, what, out, err);
    for (size_t i = 0; i < json_array_size(value); i++)
        if (read_value(policy, json_array_get(value, i), what, out, err) < 0)
            return err->code;
    return 0;
}

/* Takes the text before the next variable, and its name, off *rest. The name is empty if it is not closed. */
static bool next_variable(struct slice *rest, struct slice *before, struct slice *variable)
{
    size_t at;

    if (!slice_find(*rest, SLICE("${"), &at))
        return false;
    *before = slice_take(*rest, at);
    if (!slice_cut(slice_skip(*rest, at + 2), '}', variable, rest))
        *variable = SLICE("");
    return true;
}

int policy_check_variables(const struct policy *policy, struct slice text, struct error *err)
{
    struct slice rest = text, before, variable;

    while (next_variable(&rest, &before, &variable)) {
        if (!policy->has_variables)
            return policy_malformed(err, "A variable needs \"Version\": \"2012-10-17\"");
        if (!slice_is_nocase(variable, "aws:username") && !slice_is_nocase(variable, "aws:userid"))
            return policy_malformed(
                err, "In '%.*s': the only variables are ${aws:username} and ${aws:userid}", SLICE_ARGS(text));
    }
    return 0;
}

/* A key's name holds no wildcard, so it stays literal in a pattern. */
struct slice policy_expand(struct slice text, struct slice name, struct buffer *scratch)
{
    struct slice before, variable;

    scratch->size = 0;
    while (next_variable(&text, &before, &variable)) {
        if (!name.data)
            return name;
        buffer_add(scratch, before);
        buffer_add(scratch, name);
    }
    if (scratch->size == 0)
        return text;
    buffer_add(scratch, text);
    return buffer_slice(scratch);
}
