/* lost_versions.h - a key that is written after a re-forming, and before the restore, is written onto a
 * record that may lack versions. The restore puts those back, beneath the new ones. */
#ifndef TARN_LOST_VERSIONS_H
#define TARN_LOST_VERSIONS_H

#include "tarn/register.h"

/* The rest of a change_function, for an object's record from an earlier era than the round's. `pages` go
 * index for index with its page ids. It brings no version back twice, nor one that the record has had. */
int lost_versions_put_back(struct round *round, const struct record *saved, const struct page *pages,
                           struct error *err) MUST_CHECK;

#endif
