/* certificates.c - whether each certificate can be read, goes with its key, and is in date. */
#include <errno.h>
#include <openssl/pem.h>
#include <string.h>

#include "tools/doctor/checks.h"

#define DAYS_LEFT_MIN 30
#define FIX_FILE "name a PEM file that the server's user can read"
#define FIX_RENEW "replace it, and send the server SIGHUP (systemctl reload tarn)"

static FILE *open_pem(struct topic topic)
{
    FILE *file = fopen(topic.subject, "re");

    if (!file)
        report_failure(topic, FIX_FILE, "%s", strerror(errno));
    return file;
}

static bool check_key(X509 *certificate, struct topic topic)
{
    FILE *file = open_pem(topic);
    char no_password[] = "";

    if (!file)
        return false;
    EVP_PKEY *key = PEM_read_PrivateKey(file, NULL, NULL, no_password);
    bool matches = key && X509_check_private_key(certificate, key) == 1;
    if (!key)
        report_failure(topic, FIX_FILE, "it holds no private key without a password");
    else if (!matches)
        report_failure(topic, "name the key that the certificate was made for",
                       "it is another certificate's key");
    EVP_PKEY_free(key);
    (void)fclose(file);
    return matches;
}

static void check_dates(const X509 *certificate, struct topic topic)
{
    int days = 0, seconds = 0;

    ASN1_TIME_diff(&days, &seconds, NULL, X509_get0_notAfter(certificate));
    if (X509_cmp_current_time(X509_get0_notBefore(certificate)) > 0)
        report_failure(topic, "set this machine's clock, or wait", "it is not valid yet");
    else if (days <= 0 && seconds <= 0)
        report_failure(topic, FIX_RENEW, "it has expired");
    else if (days < DAYS_LEFT_MIN)
        report_warning(topic, FIX_RENEW, "it expires within %d days", days + 1);
    else
        report_ok(topic, "valid for %d more days", days);
}

/* Either path may be NULL. */
static void check_certificate(const char *path, const char *key_path, struct checkup *checkup)
{
    struct topic topic = {checkup, "certificate", path};
    FILE *file = path ? open_pem(topic) : NULL;

    if (!file)
        return;
    X509 *certificate = PEM_read_X509(file, NULL, NULL, NULL);
    if (!certificate)
        report_failure(topic, FIX_FILE, "it holds no certificate");
    else if (!key_path || check_key(certificate, (struct topic){checkup, topic.check, key_path}))
        check_dates(certificate, topic);
    X509_free(certificate);
    (void)fclose(file);
}

void check_certificates(const struct doctor_options *options, struct checkup *checkup)
{
    const struct cluster_options *cluster = options->cluster;

    check_certificate(options->tls_cert_file, options->tls_key_file, checkup);
    check_certificate(cluster->peer_cert_file, cluster->peer_key_file, checkup);
    check_certificate(cluster->peer_ca_file, NULL, checkup);
    check_certificate(cluster->etcd.cert_file, cluster->etcd.key_file, checkup);
    check_certificate(cluster->etcd.ca_file, NULL, checkup);
}
