#include "server/admin/exposition.h"

#include "tarn/base/text.h"

static void begin_family(struct exposition *out, const char *name, const char *type, const char *help)
{
    out->family = name;
    buffer_printf(&out->text, "# HELP tarn_%s %s\n# TYPE tarn_%s %s\n", name, help, name, type);
}

void expose_gauge(struct exposition *out, const char *name, const char *help)
{
    begin_family(out, name, "gauge", help);
}

void expose_counter(struct exposition *out, const char *name, const char *help)
{
    begin_family(out, name, "counter", help);
}

void expose_histogram(struct exposition *out, const char *name, const char *help)
{
    begin_family(out, name, "histogram", help);
}

void expose_part(struct exposition *out, const char *suffix, const char *labels, double value)
{
    buffer_printf(&out->text, "tarn_%s%s%s%s%s %.16g\n", out->family, suffix, labels[0] ? "{" : "", labels,
                  labels[0] ? "}" : "", value);
}

void expose_sample(struct exposition *out, const char *labels, double value)
{
    expose_part(out, "", labels, value);
}

const char *expose_label(struct exposition *out, const char *labels, const char *name, struct slice value)
{
    SCOPED(buffer) printable = {0};
    SCOPED(buffer) text = {0};

    text_add_printable(&printable, value);
    buffer_printf(&text, "%s%s%s=\"", labels, labels[0] ? "," : "", name);
    for (size_t i = 0; i < printable.size; i++) {
        if (printable.data[i] == '"' || printable.data[i] == '\\')
            buffer_add_byte(&text, '\\');
        buffer_add_byte(&text, printable.data[i]);
    }
    buffer_add_byte(&text, '"');
    return arena_string(out->arena, buffer_slice(&text));
}
