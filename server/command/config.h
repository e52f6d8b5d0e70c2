/* config.h - settings from TARN_* variables and from an INI file. Read flags first, then these, in this
 * order. */
#ifndef SERVER_COMMAND_CONFIG_H
#define SERVER_COMMAND_CONFIG_H

#include "tools/cli/options.h"

int config_read_variables(struct option_set *set, struct error *err) MUST_CHECK;
int config_read_file(struct option_set *set, const char *path, struct error *err) MUST_CHECK;

#endif
