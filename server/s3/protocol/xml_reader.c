/* xml_reader.c - from a document to a tree, through expat. */
#include <expat.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "tarn/base/buffer.h"
#include "tarn/xml.h"

/* Expat puts this between a namespace and a name. No name can hold it. */
#define NAMESPACE_SEPARATOR ' '
#define NAME_BYTES_MAX 128
/* Expat copies what it is given, so it is given a little at a time. */
#define REQUEST_PIECE_BYTES (8 * KIB)
/* The most that an arena adds to an allocation. */
#define PADDING_BYTES 16

struct xml_limits {
    size_t attributes, text_bytes, tree_bytes, parser_bytes, piece_bytes;
};

/* ---- Expat's memory ---- */

/* Its allocator takes no context. A thread parses one document at a time. */
static _Thread_local struct {
    size_t used, max;
} parser_memory;

static void *parser_resize(void *old, size_t size)
{
    size_t others = parser_memory.used - malloc_usable_size(old);

    if (size > parser_memory.max - MIN(others, parser_memory.max))
        return NULL;

    void *memory = memory_resize(old, size, 1);
    parser_memory.used = others + malloc_usable_size(memory);
    return memory;
}

static void *parser_allocate(size_t size)
{
    return parser_resize(NULL, size);
}

static void parser_free(void *memory)
{
    parser_memory.used -= malloc_usable_size(memory);
    free(memory);
}

static XML_Parser parser_new(size_t bytes_max)
{
    static const XML_Memory_Handling_Suite counted = {parser_allocate, parser_resize, parser_free};

    parser_memory.max = bytes_max;
    return XML_ParserCreate_MM(NULL, &counted, (const XML_Char[]){NAMESPACE_SEPARATOR, '\0'});
}

/* ---- Building the tree ---- */

struct open_element {
    struct xml_node *node;
    struct xml_node *last_child;
};

struct tree_builder {
    XML_Parser parser;
    const struct xml_limits *limits;
    struct arena *arena;
    struct xml_node document;                    /* its child is the root */
    struct open_element open[XML_DEPTH_MAX + 1]; /* open[0] is the document */
    size_t depth;
    size_t elements, attributes, tree_bytes;
    struct buffer text; /* since the last tag */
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

/* Zeroed, or NULL after a refusal. */
static void *grow_tree(struct tree_builder *builder, size_t size)
{
    builder->tree_bytes += size + PADDING_BYTES;
    if (builder->tree_bytes <= builder->limits->tree_bytes)
        return arena_zeroed(builder->arena, size, 1);
    refuse(builder, "it holds more than any request does");
    return NULL;
}

static const char *element_refusal(const struct tree_builder *builder, const char *name)
{
    if (builder->depth == XML_DEPTH_MAX)
        return "elements are nested too deeply";
    if (builder->elements == XML_ELEMENTS_MAX)
        return "there are too many elements";
    if (builder->attributes > builder->limits->attributes)
        return "there are too many attributes";
    if (strnlen(name, NAME_BYTES_MAX + 1) > NAME_BYTES_MAX)
        return "an element's name or namespace is too long";
    return NULL;
}

static void on_start(void *context, const XML_Char *name, const XML_Char **attributes)
{
    struct tree_builder *builder = context;

    for (; *attributes; attributes += 2)
        builder->attributes++;

    const char *refusal = builder->refusal ? builder->refusal : element_refusal(builder, name);
    if (refusal) {
        refuse(builder, refusal);
        return;
    }

    const char *separator = strrchr(name, NAMESPACE_SEPARATOR);
    struct open_element *parent = &builder->open[builder->depth];
    struct slice local_name = slice_from(separator ? separator + 1 : name);
    struct xml_node *node = grow_tree(builder, sizeof *node + local_name.size + 1);

    if (!node)
        return;
    node->name = memcpy(node + 1, local_name.data, local_name.size);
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
    size_t size = builder->text.size;
    char *text = !node->child && size > 0 ? grow_tree(builder, size + 1) : NULL;

    if (text)
        node->text = slice_of(memcpy(text, builder->text.data, size), size);
    builder->text.size = 0;
}

static void on_text(void *context, const XML_Char *text, int size)
{
    struct tree_builder *builder = context;

    if (builder->text.size + (size_t)size > builder->limits->text_bytes)
        refuse(builder, "an element's text is too long");
    else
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

/* Returns why it cannot be read, or NULL. */
static const char *feed(struct tree_builder *builder, struct slice document)
{
    while (document.size > 0) {
        struct slice piece = slice_take(document, builder->limits->piece_bytes);

        document = slice_skip(document, piece.size);
        if (XML_Parse(builder->parser, (const char *)piece.data, (int)piece.size, document.size == 0) ==
            XML_STATUS_OK)
            continue;
        if (builder->refusal)
            return builder->refusal;
        if (XML_GetErrorCode(builder->parser) == XML_ERROR_NO_MEMORY)
            return "a tag or a comment is too long, or there are too many names";
        return XML_ErrorString(XML_GetErrorCode(builder->parser));
    }
    return NULL;
}

static int parse(struct slice document, const char *root_name, const struct xml_limits *limits,
                 struct arena *arena, const struct xml_node **root, struct error *err)
{
    if (document.size > XML_BYTES_MAX)
        return xml_malformed(err, "The XML is larger than %llu MiB", XML_BYTES_MAX / MIB);
    document = slice_trim(document);
    if (document.size == 0)
        return xml_malformed(err, "The request has no body; it needs a %s document", root_name);

    SCOPED(tree_builder)
    builder = {.parser = parser_new(limits->parser_bytes), .limits = limits, .arena = arena};

    if (!builder.parser)
        return error_set(err, ERR_BUSY, "no memory for an XML parser");
    builder.open[0].node = &builder.document;
    XML_SetUserData(builder.parser, &builder);
    XML_SetElementHandler(builder.parser, on_start, on_end);
    XML_SetCharacterDataHandler(builder.parser, on_text);
    XML_SetStartDoctypeDeclHandler(builder.parser, on_doctype);

    const char *fault = feed(&builder, document);
    if (fault)
        return xml_malformed(err, "The XML you provided cannot be read at line %lu: %s",
                             XML_GetCurrentLineNumber(builder.parser), fault);
    if (!xml_is(builder.document.child, root_name))
        return xml_malformed(err, "The XML's root must be %s, not %s", root_name,
                             builder.document.child->name);
    *root = builder.document.child;
    return 0;
}

int xml_parse(struct slice document, const char *root_name, struct arena *arena, const struct xml_node **root,
              struct error *err)
{
    static const struct xml_limits none = {SIZE_MAX, SIZE_MAX, SIZE_MAX, SIZE_MAX, SIZE_MAX};

    return parse(document, root_name, &none, arena, root, err);
}

int xml_parse_request(struct slice document, const char *root_name, struct arena *arena,
                      const struct xml_node **root, struct error *err)
{
    static const struct xml_limits limits = {
        .attributes = XML_REQUEST_ATTRIBUTES_MAX,
        .text_bytes = XML_REQUEST_TEXT_BYTES_MAX,
        .tree_bytes = XML_REQUEST_TREE_BYTES_MAX,
        .parser_bytes = XML_REQUEST_PARSER_BYTES_MAX,
        .piece_bytes = REQUEST_PIECE_BYTES,
    };

    return parse(document, root_name, &limits, arena, root, err);
}

/* ---- Reading the tree ---- */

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
