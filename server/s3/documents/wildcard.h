/* wildcard.h - patterns in policies and CORS rules. */
#ifndef SERVER_S3_DOCUMENTS_WILDCARD_H
#define SERVER_S3_DOCUMENTS_WILDCARD_H

#include "tarn/base/slice.h"

/* '*' stands for any text and '?' for one UTF-8 character. It takes no more steps than the product of the two
 * sizes. */
bool wildcard_matches(struct slice pattern, struct slice text, bool ignore_case);
bool wildcard_is_in(struct slice text);

#endif
