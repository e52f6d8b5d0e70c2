/* repair.h - the lines on repair and scrub in `tarn status`. */
#ifndef TOOLS_CLI_REPAIR_H
#define TOOLS_CLI_REPAIR_H

#include "tarn/base/json.h"
#include "tarn/base/memory.h"

void repair_print_summary(struct arena *arena, const json_t *repair);
/* A line for each object in its member "unrecoverable". */
void repair_print_unrecoverable(const json_t *repair);

#endif
