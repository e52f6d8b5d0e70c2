/* members.h - the commands that change the cluster's members, and that recover from disasters. */
#ifndef TARN_CLI_MEMBERS_H
#define TARN_CLI_MEMBERS_H

#include "server/cli/command.h"

extern const struct command node_add_command, node_drain_command, node_remove_command;
extern const struct command drive_add_command, drive_drain_command, drive_remove_command;
extern const struct command store_add_command, store_replace_command, store_drain_command,
    store_remove_command;
extern const struct command store_backup_command, store_restore_command;
extern const struct command partitions_show_command, partitions_reform_command, partitions_resume_command;
extern const struct command catalog_reseed_command;

#endif
