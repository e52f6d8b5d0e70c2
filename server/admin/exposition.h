/* exposition.h - Prometheus's text format. */
#ifndef TARN_ADMIN_EXPOSITION_H
#define TARN_ADMIN_EXPOSITION_H

#include "tarn/base/buffer.h"
#include "tarn/base/memory.h"

/* Set `arena`, and zero the rest. */
struct exposition {
    struct arena *arena;
    struct buffer text;
    const char *family;
};

/* Each starts a family, whose samples must follow before the next starts. Names get the prefix "tarn_". */
void expose_gauge(struct exposition *out, const char *name, const char *help);
void expose_counter(struct exposition *out, const char *name, const char *help);
void expose_histogram(struct exposition *out, const char *name, const char *help);

/* `labels` is "", or what expose_label made. `suffix` is a histogram's "_bucket", "_sum" or "_count". */
void expose_sample(struct exposition *out, const char *labels, double value);
void expose_part(struct exposition *out, const char *suffix, const char *labels, double value);
/* `labels` with one more, whose value may be any bytes. */
const char *expose_label(struct exposition *out, const char *labels, const char *name, struct slice value);

#endif
