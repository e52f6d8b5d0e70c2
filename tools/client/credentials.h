/* credentials.h - a key, and the credential_process that prints one. */
#ifndef TOOLS_CLIENT_CREDENTIALS_H
#define TOOLS_CLIENT_CREDENTIALS_H

#include <stdatomic.h>

#include "tarn/base/error.h"
#include "tarn/base/memory.h"

struct credentials {
    const char *access_key, *secret_key;
    const char *session_token; /* or NULL */
    int64_t expires_ms;        /* by the wall clock; 0 for never */
};

/* These refuse what cannot be part of a header, with ERR_INVALID. */
int credentials_check_text(const char *what, const char *text, struct error *err) MUST_CHECK;
int credentials_check(const struct credentials *credentials, struct error *err) MUST_CHECK;

/* Runs the command, which shares our standard input and error so that it can prompt. Any failure is
 * ERR_DENIED, and its message holds neither the output nor the arguments. */
int credentials_from_process(char *const *command, const atomic_bool *cancelled, struct arena *arena,
                             struct credentials *out, struct error *err) MUST_CHECK;

#endif
