/* replication.h - replication's lines in `tarn status` and `tarn bucket show`. */
#ifndef TOOLS_CLI_REPLICATION_H
#define TOOLS_CLI_REPLICATION_H

#include "tarn/base/json.h"

void replication_print_summary(const json_t *backlogs);
void replication_print_bucket(const json_t *bucket);

#endif
