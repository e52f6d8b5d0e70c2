/* account.h - where the server is and who we are, found as aws-cli finds them. */
#ifndef TARN_CLIENT_ACCOUNT_H
#define TARN_CLIENT_ACCOUNT_H

#include "tarn/base/memory.h"
#include "tarn/client.h"

/* NULL where nothing names one; the first four are always set. */
struct account {
    const char *endpoint_url, *region, *access_key, *secret_key;
    const char *session_token, *ca_file;
};

/* Options beat variables, which beat the credentials file, which beats the config file. As with aws-cli, a
 * profile that is named in the options also beats keys in variables. */
int account_find(const struct client_options *options, struct arena *arena, struct account *out,
                 struct error *err) MUST_CHECK;

#endif
