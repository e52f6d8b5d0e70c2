/* config.h - settings from TARN_* variables and from an INI file. Read flags first, then these, in this
 * order. */
#ifndef TARN_CLI_CONFIG_H
#define TARN_CLI_CONFIG_H

#include "server/cli/options.h"

int config_read_variables(struct option_set *set, struct error *err) MUST_CHECK;
int config_read_file(struct option_set *set, const char *path, struct error *err) MUST_CHECK;

#endif
