#include "server/s3/xml_reader.h"

#include <expat.h>
#include <string.h>

#include "tarn/base/buffer.h"

/* Expat puts this between a namespace and a name. No name can hold it. */
#define NAMESPACE_SEPARATOR ' '
#define NAME_BYTES_MAX 128

struct open_element {
    struct xml_node *node;
    struct xml_node *last_child;
};

struct tree_builder {
    XML_Parser parser;
    struct arena *arena;
    struct xml_node document;                    /* its child is the root */
    struct open_element open[XML_DEPTH_MAX + 1]; /* open[0] is the document */
    size_t depth;
    size_t elements;
    struct buffer text; /* since the last start tag */
    const char *refusal;
};

static void tree_builder_release(struct tree_builder *builder)
{
    XML_ParserFree(builder->parser);
    buffer_release(&builder->text);
}

/* Expat may still call a handler after this. */
static void refuse(struct tree_builder *builder, const char *why)
{
    builder->refusal = why;
    XML_StopParser(builder->parser, XML_FALSE);
}

static const char *element_refusal(const struct tree_builder *builder, const char *name)
{
    if (builder->depth == XML_DEPTH_MAX)
        return "elements are nested too deeply";
    if (builder->elements == XML_ELEMENTS_MAX)
        return "there are too many elements";
    if (strnlen(name, NAME_BYTES_MAX + 1) > NAME_BYTES_MAX)
        return "an element's name or namespace is too long";
    return NULL;
}

static void on_start(void *context, const XML_Char *name, const XML_Char **attributes)
{
    struct tree_builder *builder = context;
    const char *refusal = builder->refusal ? builder->refusal : element_refusal(builder, name);

    (void)attributes;
    if (refusal) {
        refuse(builder, refusal);
        return;
    }

    const char *separator = strrchr(name, NAMESPACE_SEPARATOR);
    struct open_element *parent = &builder->open[builder->depth];
    struct xml_node *node = ARENA_NEW(builder->arena, struct xml_node);

    node->name = arena_string(builder->arena, slice_from(separator ? separator + 1 : name));
    node->text = SLICE("");
    if (parent->last_child)
        parent->last_child->next = node;
    else
        parent->node->child = node;
    parent->last_child = node;
    builder->open[++builder->depth] = (struct open_element){.node = node};
    builder->elements++;
    builder->text.size = 0;
}

static void on_end(void *context, const XML_Char *name)
{
    struct tree_builder *builder = context;

    (void)name;
    if (builder->refusal)
        return;

    struct xml_node *node = builder->open[builder->depth--].node;

    if (!node->child && builder->text.size > 0)
        node->text = arena_copy(builder->arena, buffer_slice(&builder->text));
}

static void on_text(void *context, const XML_Char *text, int size)
{
    struct tree_builder *builder = context;

    buffer_add(&builder->text, slice_of(text, (size_t)size));
}

static void on_doctype(void *context, const XML_Char *name, const XML_Char *system_id,
                       const XML_Char *public_id, int has_internal_subset)
{
    (void)name;
    (void)system_id;
    (void)public_id;
    (void)has_internal_subset;
    refuse(context, "a DTD is not allowed");
}

int xml_parse(struct slice document, const char *root_name, struct arena *arena, const struct xml_node **root,
              struct error *err)
{
    if (document.size > XML_BYTES_MAX)
        return xml_malformed(err, "The XML is larger than %llu MiB", XML_BYTES_MAX / MIB);
    document = slice_trim(document);
    if (document.size == 0)
        return xml_malformed(err, "The request has no body; it needs a %s document", root_name);

    SCOPED(tree_builder) builder = {.parser = XML_ParserCreateNS(NULL, NAMESPACE_SEPARATOR), .arena = arena};

    if (!builder.parser)
        return error_set(err, ERR_BUSY, "no memory for an XML parser");
    builder.open[0].node = &builder.document;
    XML_SetUserData(builder.parser, &builder);
    XML_SetElementHandler(builder.parser, on_start, on_end);
    XML_SetCharacterDataHandler(builder.parser, on_text);
    XML_SetStartDoctypeDeclHandler(builder.parser, on_doctype);

    if (XML_Parse(builder.parser, (const char *)document.data, (int)document.size, XML_TRUE) != XML_STATUS_OK)
        return xml_malformed(err, "The XML you provided cannot be read at line %lu: %s",
                             XML_GetCurrentLineNumber(builder.parser),
                             builder.refusal ? builder.refusal
                                             : XML_ErrorString(XML_GetErrorCode(builder.parser)));
    if (!xml_is(builder.document.child, root_name))
        return xml_malformed(err, "The XML's root must be %s, not %s", root_name,
                             builder.document.child->name);
    *root = builder.document.child;
    return 0;
}

bool xml_is(const struct xml_node *node, const char *name)
{
    return strcmp(node->name, name) == 0;
}

const struct xml_node *xml_child(const struct xml_node *parent, const char *name)
{
    for (const struct xml_node *node = parent ? parent->child : NULL; node; node = node->next)
        if (xml_is(node, name))
            return node;
    return NULL;
}

struct slice xml_child_text(const struct xml_node *parent, const char *name)
{
    const struct xml_node *node = xml_child(parent, name);

    return node ? node->text : (struct slice){0};
}

size_t xml_child_count(const struct xml_node *parent, const char *name)
{
    size_t count = 0;

    for (const struct xml_node *node = parent ? parent->child : NULL; node; node = node->next)
        count += xml_is(node, name);
    return count;
}

int xml_check_fields(const struct xml_node *parent, const char *const *names, struct error *err)
{
    for (const struct xml_node *node = parent->child; node; node = node->next) {
        const char *const *name = names;

        while (*name && !xml_is(node, *name))
            name++;
        if (!*name)
            return xml_malformed(err, "%s cannot hold %s", parent->name, node->name);
        if (xml_child(parent, *name) != node)
            return xml_malformed(err, "%s holds %s twice", parent->name, node->name);
    }
    return 0;
}
