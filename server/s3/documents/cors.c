#include "server/s3/documents/cors.h"

#include "server/s3/documents/wildcard.h"
#include "tarn/base/text.h"
#include "tarn/xml.h"

#define RULES_MAX 100
#define ID_BYTES_MAX 255
#define CORS_RULE 1

/* The fields of a rule. Each is the text of one element. They have no schema: they are stored in the order of
 * the document, and searched where they lie, since every reply to a browser needs them. */
enum rule_field {
    RULE_ID = 1,
    RULE_HEADER = 2,
    RULE_METHOD = 3,
    RULE_ORIGIN = 4,
    RULE_EXPOSED = 5,
    RULE_MAX_AGE = 6,
    RULE_FIELDS
};

static const char *const element_names[RULE_FIELDS] = {
    [RULE_ID] = "ID",
    [RULE_HEADER] = "AllowedHeader",
    [RULE_METHOD] = "AllowedMethod",
    [RULE_ORIGIN] = "AllowedOrigin",
    [RULE_EXPOSED] = "ExposeHeader",
    [RULE_MAX_AGE] = "MaxAgeSeconds",
};

/* ---- The document ---- */

static size_t count_of(struct slice text, char byte)
{
    size_t count = 0;

    for (size_t i = 0; i < text.size; i++)
        count += text.data[i] == (uint8_t)byte;
    return count;
}

/* What is wrong with the text, or NULL. */
static const char *fault_of(enum rule_field field, struct slice text)
{
    static const char *const methods[] = {"GET", "HEAD", "PUT", "POST", "DELETE"};
    uint64_t seconds;

    switch (field) {
    case RULE_ID:
        return text.size > ID_BYTES_MAX ? "is longer than 255 bytes" : NULL;
    case RULE_MAX_AGE:
        return text_parse_u64(text, &seconds) && seconds <= INT32_MAX ? NULL : "is not a number of seconds";
    case RULE_METHOD:
        for (size_t i = 0; i < COUNT_OF(methods); i++)
            if (slice_is(text, methods[i]))
                return NULL;
        return "is none of GET, HEAD, PUT, POST and DELETE";
    case RULE_EXPOSED:
        return wildcard_is_in(text) ? "cannot have a wildcard" : NULL;
    default:
        return count_of(text, '*') > 1 || count_of(text, '?') > 0 ? "can have one '*' and no '?'" : NULL;
    }
}

static int encode_element(const struct xml_node *node, struct buffer *out, struct error *err)
{
    struct slice text = slice_trim(node->text);

    for (enum rule_field field = RULE_ID; field < RULE_FIELDS; field++) {
        if (!xml_is(node, element_names[field]))
            continue;

        const char *fault = text.size == 0 && field != RULE_ID ? "is empty" : fault_of(field, text);
        if (fault)
            return s3_fail(err, S3_INVALID_REQUEST, "%s '%.*s' %s", node->name, SLICE_ARGS(text), fault);
        field_put_bytes(out, field, text);
        return 0;
    }
    return xml_malformed(err, "CORSRule cannot hold %s", node->name);
}

static int encode_rule(const struct xml_node *rule, struct buffer *out, struct error *err)
{
    if (!xml_is(rule, "CORSRule"))
        return xml_malformed(err, "CORSConfiguration cannot hold %s", rule->name);
    if (!xml_child(rule, element_names[RULE_METHOD]) || !xml_child(rule, element_names[RULE_ORIGIN]) ||
        xml_child_count(rule, element_names[RULE_ID]) > 1 ||
        xml_child_count(rule, element_names[RULE_MAX_AGE]) > 1)
        return xml_malformed(err,
                             "A CORSRule needs an AllowedMethod and an AllowedOrigin, and has at most one ID "
                             "and MaxAgeSeconds");

    size_t mark = field_begin_nested(out, CORS_RULE);
    for (const struct xml_node *node = rule->child; node; node = node->next)
        if (encode_element(node, out, err) < 0)
            return err->code;
    field_end_nested(out, mark);
    return 0;
}

int cors_encode(struct slice document, struct arena *arena, struct buffer *out, struct error *err)
{
    const struct xml_node *root;

    if (xml_parse_request(document, "CORSConfiguration", arena, &root, err) < 0)
        return err->code;
    if (!root->child || xml_child_count(root, "CORSRule") > RULES_MAX)
        return xml_malformed(err, "CORSConfiguration must hold 1 to %d rules", RULES_MAX);
    for (const struct xml_node *rule = root->child; rule; rule = rule->next)
        if (encode_rule(rule, out, err) < 0)
            return err->code;
    return 0;
}

static bool next_of(struct field_reader *in, uint32_t number, struct slice *value)
{
    while (field_next(in))
        if (in->number == number) {
            *value = field_bytes(in);
            return !in->damaged;
        }
    return false;
}

void cors_write_document(struct slice stored, struct buffer *xml)
{
    struct slice rule, text;

    xml_open_document(xml, "CORSConfiguration");
    for (struct field_reader rules = field_read(stored); next_of(&rules, CORS_RULE, &rule);) {
        xml_open(xml, "CORSRule");
        for (enum rule_field field = RULE_ID; field < RULE_FIELDS; field++)
            for (struct field_reader in = field_read(rule); next_of(&in, field, &text);)
                xml_put_text(xml, element_names[field], text);
        xml_close(xml, "CORSRule");
    }
    xml_close(xml, "CORSConfiguration");
}

/* ---- Matching ---- */

/* The first pattern of that field that fits the text, or the absent slice. */
static struct slice find_pattern(struct slice rule, enum rule_field field, struct slice text)
{
    struct slice pattern;

    for (struct field_reader in = field_read(rule); next_of(&in, field, &pattern);)
        if (wildcard_matches(pattern, text, field == RULE_HEADER))
            return pattern;
    return (struct slice){0};
}

static bool allows_headers(struct slice rule, struct slice list)
{
    struct slice name;

    while (slice_next_piece(&list, ',', &name))
        if (slice_trim(name).size > 0 && !find_pattern(rule, RULE_HEADER, slice_trim(name)).data)
            return false;
    return true;
}

struct slice cors_find_rule(struct slice stored, const struct http_request *http)
{
    struct slice origin = http_header(http, "origin");
    struct slice method = http_header(http, "access-control-request-method");
    struct slice rule;

    if (!method.data)
        method = slice_from(http->method_name);
    for (struct field_reader rules = field_read(stored);
         origin.size > 0 && next_of(&rules, CORS_RULE, &rule);)
        if (find_pattern(rule, RULE_ORIGIN, origin).data && find_pattern(rule, RULE_METHOD, method).data &&
            allows_headers(rule, http_header(http, "access-control-request-headers")))
            return rule;
    return (struct slice){0};
}

static void add_list(struct http_request *http, const char *header, struct slice rule, enum rule_field field)
{
    SCOPED(buffer) list = {0};
    struct slice text;

    for (struct field_reader in = field_read(rule); next_of(&in, field, &text);)
        buffer_printf(&list, "%s%.*s", list.size > 0 ? ", " : "", SLICE_ARGS(text));
    if (list.size > 0)
        http_reply_header(http, header, buffer_slice(&list));
}

void cors_add_headers(struct slice stored, struct http_request *http)
{
    if (stored.size == 0)
        return;
    /* Also where no rule fits, or a cache would serve this reply to an origin that one does. */
    http_reply_header(http, "Vary",
                      SLICE("Origin, Access-Control-Request-Headers, Access-Control-Request-Method"));

    struct slice rule = cors_find_rule(stored, http);
    if (!rule.data)
        return;

    struct slice origin = http_header(http, "origin");
    struct slice headers = http_header(http, "access-control-request-headers");
    bool anyone = slice_is(find_pattern(rule, RULE_ORIGIN, origin), "*");

    http_reply_header(http, "Access-Control-Allow-Origin", anyone ? SLICE("*") : origin);
    if (!anyone)
        http_reply_header(http, "Access-Control-Allow-Credentials", SLICE("true"));
    if (headers.size > 0)
        http_reply_header(http, "Access-Control-Allow-Headers", headers);
    add_list(http, "Access-Control-Allow-Methods", rule, RULE_METHOD);
    add_list(http, "Access-Control-Expose-Headers", rule, RULE_EXPOSED);
    add_list(http, "Access-Control-Max-Age", rule, RULE_MAX_AGE);
}
