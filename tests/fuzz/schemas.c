/* schemas.c - every message that is declared with SCHEMA. Each input is put to all of them. */
#include <string.h>

#include "tarn/base/schema.h"
#include "tests/fuzz/fuzz.h"

/* The linker marks both ends of a section. */
extern const struct schema *const first_schema[] __asm__("__start_tarn_schemas");
extern const struct schema *const end_of_schemas[] __asm__("__stop_tarn_schemas");

#define SAMPLE_DEPTH_MAX 8

static int recode(const struct schema *schema, struct slice message, struct buffer *out, struct error *err)
{
    SCOPED(arena) arena = {0};
    void *value = arena_zeroed(&arena, schema->size, 1);
    int code = schema_decode(schema, message, &arena, value, err);

    if (code == 0)
        schema_encode(schema, value, out);
    return code;
}

/* What was decoded must encode to something that decodes, and then stays the same. */
static bool survives(const struct schema *schema, struct slice fields)
{
    SCOPED(buffer) message = {0};
    SCOPED(buffer) once = {0};
    SCOPED(buffer) twice = {0};
    struct error err = {0};

    if (schema->format) {
        size_t mark = field_begin_sealed(&message, schema->format, 1);

        buffer_add(&message, fields);
        field_end_sealed(&message, mark);
    }

    int code = recode(schema, schema->format ? buffer_slice(&message) : fields, &once, &err);
    if (code < 0)
        return err.code == code && err.message[0];
    return recode(schema, buffer_slice(&once), &twice, &err) == 0 &&
           slice_equal(buffer_slice(&once), buffer_slice(&twice));
}

static void run_schemas(struct slice input, struct arena *arena)
{
    (void)arena;
    for (const struct schema *const *schema = first_schema; schema != end_of_schemas; schema++)
        if (!survives(*schema, input))
            fuzz_fail((*schema)->what, __FILE__, __LINE__);
}

/* Every field once, with a small value of its type. */
static void add_sample(struct buffer *out, const struct schema *schema, unsigned depth)
{
    for (const struct field *field = schema->fields; field < schema->fields + schema->count; field++) {
        if (!field->schema && !field->codec && (field->type == FIELD_NUMBER || field->type == FIELD_FLAG)) {
            field_put_uint(out, field->number, 1);
            continue;
        }

        size_t mark = field_begin_nested(out, field->number);
        size_t size = field->type == FIELD_FIXED ? field->size : 1;
        if (!field->schema)
            memset(buffer_extend(out, size), 1, size);
        else if (depth < SAMPLE_DEPTH_MAX)
            add_sample(out, field->schema, depth + 1);
        field_end_nested(out, mark);
    }
}

static void seed_schemas(struct arena *arena)
{
    SCOPED(buffer) input = {0};

    for (const struct schema *const *schema = first_schema; schema != end_of_schemas; schema++) {
        add_sample(&input, *schema, 0);
        fuzz_seed(&input);
    }
    /* No guess gets past the codec of a blob. */
    buffer_add(&input, sample_blob(arena));
    fuzz_seed(&input);
}

const struct target schemas_target = {"schemas", run_schemas, .seed = seed_schemas};
