/* repair.h - `tarn repair` and `tarn scrub`, and their lines in `tarn status`. */
#ifndef TARN_CLI_REPAIR_H
#define TARN_CLI_REPAIR_H

#include "server/cli/command.h"

extern const struct command repair_command, scrub_command;

void repair_print_summary(struct arena *arena, const json_t *repair);

#endif
