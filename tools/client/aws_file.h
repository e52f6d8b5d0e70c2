/* aws_file.h - the syntax of ~/.aws/config and ~/.aws/credentials, which is that of Python's configparser.
 * inih does not serve: it cuts long section names, and knows neither empty sections nor nested settings. */
#ifndef TOOLS_CLIENT_AWS_FILE_H
#define TOOLS_CLIENT_AWS_FILE_H

#include "tarn/base/error.h"
#include "tarn/base/memory.h"

struct aws_setting {
    const char *name;   /* in lower case */
    const char *parent; /* the setting that it is nested in, such as "s3"; or "" */
    const char *value;  /* as it was typed */
    size_t line;
};

struct aws_section {
    const char *title;
    VECTOR(struct aws_setting) settings;
};

struct aws_file {
    const char *path;
    VECTOR(struct aws_section) sections;
};

/* A missing file has no sections. All memory is the arena's. */
int aws_file_read(const char *path, struct arena *arena, struct aws_file *out, struct error *err) MUST_CHECK;

/* Splits at spaces, with a shell's quotes and backslashes but none of its expansions. The list ends with
 * NULL. Returns NULL if a quote is not closed. */
char **aws_split_words(const char *text, struct arena *arena);

#endif
