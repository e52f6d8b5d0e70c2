/* xml_writer.c - appends elements to a buffer. */
#include <inttypes.h>

#include "tarn/base/text.h"
#include "tarn/date.h"
#include "tarn/xml.h"

#define REPLACEMENT_CHARACTER "\xef\xbf\xbd"

void xml_open_document(struct buffer *out, const char *name)
{
    buffer_add_string(out, XML_DECLARATION);
    buffer_printf(out, "<%s xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\">", name);
}

void xml_open(struct buffer *out, const char *name)
{
    buffer_add_byte(out, '<');
    buffer_add_string(out, name);
    buffer_add_byte(out, '>');
}

void xml_close(struct buffer *out, const char *name)
{
    buffer_add(out, SLICE("</"));
    buffer_add_string(out, name);
    buffer_add_byte(out, '>');
}

/* The size of the first character, or 0 if it cannot be written as it is. */
static size_t plain_character_size(struct slice text)
{
    uint8_t first = text.data[0];

    if (first < 0x80)
        return first >= ' ' && first != '<' && first != '>' && first != '&' && first != '"';

    struct slice character = slice_take(text, first >= 0xf0 ? 4 : first >= 0xe0 ? 3 : 2);
    bool excluded = slice_is(character, "\xef\xbf\xbe") || slice_is(character, "\xef\xbf\xbf");

    return text_is_utf8(character) && !excluded ? character.size : 0;
}

static const char *escape_of(uint8_t byte)
{
    switch (byte) {
    case '<':
        return "&lt;";
    case '>':
        return "&gt;";
    case '&':
        return "&amp;";
    case '"':
        return "&quot;";
    case '\t':
        return "&#9;";
    case '\n':
        return "&#10;";
    case '\r':
        return "&#13;";
    default:
        return REPLACEMENT_CHARACTER;
    }
}

void xml_add_escaped(struct buffer *out, struct slice text)
{
    size_t plain = 0;

    while (plain < text.size) {
        size_t size = plain_character_size(slice_of(text.data + plain, text.size - plain));

        plain += size;
        if (size == 0) {
            buffer_add(out, slice_take(text, plain));
            buffer_add_string(out, escape_of(text.data[plain]));
            text = slice_skip(text, plain + 1);
            plain = 0;
        }
    }
    buffer_add(out, text);
}

void xml_put_text(struct buffer *out, const char *name, struct slice text)
{
    xml_open(out, name);
    xml_add_escaped(out, text);
    xml_close(out, name);
}

void xml_put_string(struct buffer *out, const char *name, const char *text)
{
    xml_put_text(out, name, slice_from(text));
}

void xml_put_number(struct buffer *out, const char *name, uint64_t number)
{
    buffer_printf(out, "<%s>%" PRIu64 "</%s>", name, number, name);
}

void xml_put_bool(struct buffer *out, const char *name, bool value)
{
    xml_put_string(out, name, value ? "true" : "false");
}

void xml_put_time(struct buffer *out, const char *name, int64_t time_ms)
{
    xml_put_string(out, name, date_format_iso(time_ms).text);
}
