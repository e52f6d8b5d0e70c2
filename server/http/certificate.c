#include "server/http/certificate.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "tarn/base/memory.h"

static int read_pem(const char *what, const char *path, gnutls_datum_t *out, struct error *err)
{
    if (access(path, R_OK) < 0)
        return error_set_errno(err, errno, "cannot read the TLS %s '%s'", what, path);
    if (gnutls_load_file(path, out) < 0)
        return error_set(err, ERR_IO, "cannot read the TLS %s '%s'", what, path);
    return 0;
}

static int load_into(struct certificate *certificate, const char *cert_file, const char *key_file,
                     struct error *err)
{
    if (read_pem("certificate", cert_file, &certificate->chain_pem, err) < 0 ||
        read_pem("key", key_file, &certificate->key_pem, err) < 0)
        return err->code;

    int status = gnutls_certificate_allocate_credentials(&certificate->credentials);
    if (status >= 0)
        status = gnutls_certificate_set_x509_key_mem(certificate->credentials, &certificate->chain_pem,
                                                     &certificate->key_pem, GNUTLS_X509_FMT_PEM);
    if (status < 0)
        return error_set(err, ERR_INVALID,
                         "'%s' and '%s' must be a PEM certificate and its unencrypted key: %s", cert_file,
                         key_file, gnutls_strerror(status));
    return 0;
}

int certificate_load(const char *cert_file, const char *key_file, struct certificate **out, struct error *err)
{
    if (!cert_file || !key_file)
        return error_set(err, ERR_INVALID, "TLS needs both a certificate file and a key file");

    struct certificate *certificate = NEW(struct certificate);
    atomic_init(&certificate->references, 1);
    if (load_into(certificate, cert_file, key_file, err) < 0) {
        certificate_unref(certificate);
        return err->code;
    }
    *out = certificate;
    return 0;
}

struct certificate *certificate_ref(struct certificate *certificate)
{
    atomic_fetch_add(&certificate->references, 1);
    return certificate;
}

void certificate_unref(struct certificate *certificate)
{
    if (!certificate || atomic_fetch_sub(&certificate->references, 1) > 1)
        return;
    if (certificate->credentials)
        gnutls_certificate_free_credentials(certificate->credentials);
    gnutls_free(certificate->chain_pem.data);
    gnutls_free(certificate->key_pem.data);
    free(certificate);
}
