#include <curl/curl.h>
#include <gnutls/x509.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "tarn/http.h"
#include "tests/unit/unit.h"

static void write_file(const char *path, struct slice bytes)
{
    FILE *file = fopen(path, "we");

    assert_non_null(file);
    assert_int_equal(fwrite(bytes.data, 1, bytes.size, file), bytes.size);
    assert_int_equal(fclose(file), 0);
}

static void write_pem(const char *path, gnutls_datum_t pem)
{
    write_file(path, slice_of(pem.data, pem.size));
    gnutls_free(pem.data);
}

/* A new self-signed certificate for 127.0.0.1, with a copy in `trusted`. */
static void issue(const char *trusted)
{
    gnutls_x509_privkey_t key;
    gnutls_x509_crt_t certificate;
    gnutls_datum_t pem;

    gnutls_x509_privkey_init(&key);
    gnutls_x509_privkey_generate(key, GNUTLS_PK_ECDSA, GNUTLS_CURVE_TO_BITS(GNUTLS_ECC_CURVE_SECP256R1), 0);
    gnutls_x509_crt_init(&certificate);
    gnutls_x509_crt_set_version(certificate, 3);
    gnutls_x509_crt_set_serial(certificate, "\1", 1);
    gnutls_x509_crt_set_dn_by_oid(certificate, GNUTLS_OID_X520_COMMON_NAME, 0, trusted,
                                  (unsigned)strlen(trusted));
    gnutls_x509_crt_set_subject_alt_name(certificate, GNUTLS_SAN_IPADDRESS, "\177\0\0\1", 4, GNUTLS_FSAN_SET);
    gnutls_x509_crt_set_activation_time(certificate, time(NULL) - 3600);
    gnutls_x509_crt_set_expiration_time(certificate, time(NULL) + 3600);
    gnutls_x509_crt_set_basic_constraints(certificate, 1, -1);
    gnutls_x509_crt_set_key(certificate, key);
    assert_int_equal(gnutls_x509_crt_sign2(certificate, certificate, key, GNUTLS_DIG_SHA256, 0), 0);

    assert_int_equal(gnutls_x509_crt_export2(certificate, GNUTLS_X509_FMT_PEM, &pem), 0);
    write_file(trusted, slice_of(pem.data, pem.size));
    write_pem("cert.pem", pem);
    assert_int_equal(gnutls_x509_privkey_export2(key, GNUTLS_X509_FMT_PEM, &pem), 0);
    write_pem("key.pem", pem);
    gnutls_x509_crt_deinit(certificate);
    gnutls_x509_privkey_deinit(key);
}

static void answer(void *context, struct http_request *request)
{
    (void)context;
    http_reply_memory(request, request->secure ? 204 : 500, SLICE(""), NULL, NULL);
}

static CURL *client_trusting(const struct http_server *server, const char *trusted)
{
    SCOPED(arena) arena = {0};
    CURL *curl = curl_easy_init();

    curl_easy_setopt(curl, CURLOPT_URL,
                     arena_printf(&arena, "https://127.0.0.1:%u/", http_server_port(server)));
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_CAINFO, trusted);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    return curl;
}

static bool newcomer_accepts(const struct http_server *server, const char *trusted)
{
    CURL *curl = client_trusting(server, trusted);
    CURLcode result = curl_easy_perform(curl);

    curl_easy_cleanup(curl);
    return result == CURLE_OK;
}

static void a_reload_changes_the_certificate_for_new_connections_only(void **state)
{
    const struct http_options options = {
        .address = "127.0.0.1:0",
        .tls_cert_file = "cert.pem",
        .tls_key_file = "key.pem",
        .handler = {.begin = answer, .end = answer},
    };
    struct http_server *server = NULL;
    struct error err;

    (void)state;
    assert_true(http_server_start(&options, &server, &err) < 0);
    assert_non_null(strstr(err.message, "cert.pem"));

    issue("first.pem");
    assert_int_equal(http_server_start(&options, &server, &err), 0);
    CURL *connected = client_trusting(server, "first.pem");
    assert_int_equal(curl_easy_perform(connected), CURLE_OK);

    issue("second.pem");
    assert_false(newcomer_accepts(server, "second.pem"));
    assert_int_equal(http_server_reload_tls(server, &err), 0);
    assert_true(newcomer_accepts(server, "second.pem"));
    assert_false(newcomer_accepts(server, "first.pem"));
    assert_int_equal(curl_easy_perform(connected), CURLE_OK);

    write_file("key.pem", SLICE("half written"));
    assert_true(http_server_reload_tls(server, &err) < 0);
    assert_true(newcomer_accepts(server, "second.pem"));
    curl_easy_cleanup(connected);
    http_server_stop(server, 0);
}

static char folder[] = "/tmp/tarn-tls-XXXXXX";

static int set_up(void **state)
{
    (void)state;
    return mkdtemp(folder) ? chdir(folder) : -1;
}

static int tear_down(void **state)
{
    static const char *const files[] = {"cert.pem", "key.pem", "first.pem", "second.pem"};

    (void)state;
    for (size_t i = 0; i < COUNT_OF(files); i++)
        unlink(files[i]);
    return rmdir(folder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reload_changes_the_certificate_for_new_connections_only),
    };

    return cmocka_run_group_tests(tests, set_up, tear_down);
}
