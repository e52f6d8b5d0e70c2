/* consolidate.h - the lines on consolidation in `tarn status`. */
#ifndef TOOLS_CLI_CONSOLIDATE_H
#define TOOLS_CLI_CONSOLIDATE_H

#include "tarn/base/json.h"
#include "tarn/base/memory.h"

void consolidation_print_summary(struct arena *arena, const json_t *report);

#endif
