#include "server/object/names.h"

#include <inttypes.h>
#include <stdio.h>

#include "tarn/base/bytes.h"
#include "tarn/base/text.h"

int key_check(struct slice key, struct error *err)
{
    if (key.size == 0)
        return error_set_reason(err, ERR_INVALID, S3_INVALID_ARGUMENT, "the key is empty");
    if (key.size > OBJECT_KEY_BYTES_MAX)
        return error_set_reason(err, ERR_INVALID, S3_KEY_TOO_LONG, "the key has %zu bytes; the most is %d",
                                key.size, OBJECT_KEY_BYTES_MAX);
    return 0;
}

struct version_id version_name_text(const struct version_name *name)
{
    struct version_id id = {"null"};

    if (!name->is_null)
        (void)snprintf(id.text, sizeof id.text, "%016" PRIx64 "%016" PRIx64, version_id_order(name),
                       name->nonce);
    return id;
}

int version_name_parse(struct slice text, struct version_name *out, struct error *err)
{
    SCOPED(buffer) bytes = {0};

    if (slice_is(text, "null")) {
        *out = (struct version_name){.is_null = true};
        return 0;
    }
    if (text.size != 32 || !text_decode_hex(text, &bytes))
        return error_set_reason(err, ERR_INVALID, S3_INVALID_ARGUMENT,
                                "invalid version id: it is 'null' or 32 hex digits");
    *out = (struct version_name){.order = load_be64(bytes.data), .nonce = load_be64(bytes.data + 8)};
    return 0;
}

struct version_name version_name_chosen(const struct version_id *id)
{
    struct version_name name;
    struct error ignored;

    if (id->text[0] == '\0' || version_name_parse(slice_from(id->text), &name, &ignored) < 0)
        return (struct version_name){0};
    return (struct version_name){.id_order = name.order, .nonce = name.nonce};
}
