/* certificate.h - a TLS certificate chain with its key. Each connection holds the one that it started with,
 * so a reload disturbs none. Thread-safe. */
#ifndef TARN_HTTP_CERTIFICATE_H
#define TARN_HTTP_CERTIFICATE_H

#include <gnutls/gnutls.h>
#include <stdatomic.h>

#include "tarn/base/error.h"

struct certificate {
    atomic_uint references;
    gnutls_certificate_credentials_t credentials;
    gnutls_datum_t chain_pem, key_pem; /* each is followed by a NUL */
};

int certificate_load(const char *cert_file, const char *key_file, struct certificate **out,
                     struct error *err) MUST_CHECK;
struct certificate *certificate_ref(struct certificate *certificate);
/* NULL is allowed. */
void certificate_unref(struct certificate *certificate);

#endif
