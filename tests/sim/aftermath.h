/* aftermath.h - what the jobs owe once the faults have ended. Both let hours pass. */
#ifndef TESTS_SIM_AFTERMATH_H
#define TESTS_SIM_AFTERMATH_H

/* Clients abort their uploads. Then all that is due must be consolidated, and dead bytes must leave extents.
 */
void aftermath_consolidate(void);
/* Once the ledger has been judged, clients delete everything. Every shard and extent must then go. */
void aftermath_empty(void);

#endif
