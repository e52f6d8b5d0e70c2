/* far_site.h - a far site with one versioned bucket, and what replication must have brought there.
 *
 * Its calls are slow, and fail before or after they take effect. Its condition on a write is exact, where a
 * real store compares ETags. */
#ifndef TESTS_SIM_FAR_SITE_H
#define TESTS_SIM_FAR_SITE_H

#include "tarn/far_site.h"

extern const struct far_site_type simulated_far_sites;

/* Some time from now, and then again and again, an operator has the ledger's bucket replicated. */
void far_site_begin(void);
/* Once the faults have ended: the site stops failing. */
void far_site_calm(void);
/* False while something is owed. Ends the run if the far copy is then wrong. */
bool far_site_has_caught_up(void *unused);

#endif
