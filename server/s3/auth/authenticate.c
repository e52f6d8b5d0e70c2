/* authenticate.c - from a request's signature to its principal. */
#include "server/s3/call.h"
#include "server/s3/request/reply.h"
#include "tarn/base/clock.h"
#include "tarn/base/text.h"

static int unknown_key(struct error *err)
{
    return s3_fail(err, S3_INVALID_ACCESS_KEY_ID, "The access key you provided does not exist.");
}

/* The principal counts only once the signature has matched this secret. */
static bool look_up(const struct call *call, const struct catalog *catalog, struct principal *principal,
                    struct slice *secret)
{
    const struct s3_options *options = &call->service->options;

    if (slice_equal(call->signature.access_key, options->root_access_key)) {
        *principal = (struct principal){.name = SLICE(S3_ROOT_NAME), .admin = true};
        *secret = options->root_secret_key;
        return true;
    }

    const struct key_entry *key = catalog_key(catalog, call->signature.access_key);
    if (!key)
        return false;
    *principal = (struct principal){.name = key->name, .admin = key->admin, .key = key};
    *secret = key->secret;
    return true;
}

static struct slice declared_payload_hash(const struct call *call)
{
    return headers_get(&call->head.headers, "x-amz-content-sha256");
}

/* A presigned URL may leave the payload out, whatever it declares. */
static bool v4_matches(struct call *call, struct slice secret, struct slice payload_hash)
{
    struct hmac key;

    key_cache_derive(call->service->keys, secret, call->signature.scope, &key);
    bool matches = payload_hash.data && sigv4_matches(&call->head, &call->signature, &key, payload_hash);
    if (!matches && call->signature.presigned) {
        call->request.signed_payload = (struct slice){0};
        matches = sigv4_matches(&call->head, &call->signature, &key, SLICE(UNSIGNED_PAYLOAD));
    }
    if (matches)
        chain_init(&call->chain, &call->signature, &key);
    return matches;
}

static int mismatch(struct call *call, struct slice payload_hash, struct error *err)
{
    SCOPED(buffer) text = {0};

    if (call->signature.version == SIGNATURE_V4) {
        sigv4_add_canonical_request(&text, &call->head, &call->signature,
                                    payload_hash.data ? payload_hash : SLICE(UNSIGNED_PAYLOAD));
        s3_error_detail(&call->request, "CanonicalRequest", buffer_slice(&text));
    } else {
        sigv2_add_string_to_sign(&text, &call->head, &call->signature);
        s3_error_detail(&call->request, "StringToSign", buffer_slice(&text));
    }
    return s3_fail(err, S3_SIGNATURE_DOES_NOT_MATCH,
                   "The request signature we calculated does not match the signature you provided. "
                   "Check your key and signing method.");
}

enum signature_verdict {
    VERDICT_MATCHES,
    VERDICT_UNKNOWN_KEY,
    VERDICT_MISMATCH,
};

static enum signature_verdict judge(struct call *call, struct slice payload_hash, struct principal *principal)
{
    if (!look_up(call, call->request.session.catalog, principal, &call->secret))
        return VERDICT_UNKNOWN_KEY;
    call->request.signed_payload = payload_hash;
    if (call->signature.version == SIGNATURE_V4 ? v4_matches(call, call->secret, payload_hash)
                                                : sigv2_matches(&call->head, &call->signature, call->secret))
        return VERDICT_MATCHES;
    return VERDICT_MISMATCH;
}

/* Returns a verdict, or an error. */
static int judge_by_newest_catalog(struct call *call, struct slice payload_hash, struct principal *principal,
                                   struct error *err)
{
    enum signature_verdict verdict = judge(call, payload_hash, principal);

    /* The key may be newer than this node's catalog. The root key is in no catalog. */
    if (verdict == VERDICT_UNKNOWN_KEY || (verdict == VERDICT_MISMATCH && principal->key)) {
        int moved = session_confirm(&call->request.session, err);
        if (moved < 0)
            return moved;
        if (moved)
            verdict = judge(call, payload_hash, principal);
    }
    return verdict == VERDICT_UNKNOWN_KEY ? unknown_key(err) : (int)verdict;
}

static int verify(struct call *call, struct slice payload_hash, struct error *err)
{
    struct principal principal = {0};
    int verdict = judge_by_newest_catalog(call, payload_hash, &principal, err);

    if (verdict < 0)
        return verdict;
    if (verdict == VERDICT_MISMATCH)
        return mismatch(call, payload_hash, err);
    call->request.principal = principal;
    return 0;
}

int call_refuse_unsigned_body(struct error *err)
{
    return s3_fail(
        err, S3_ACCESS_DENIED,
        "The signature does not cover the body. Send x-amz-content-sha256, with the body's SHA-256 "
        "or UNSIGNED-PAYLOAD. Without it, the signature must be over the body, of at most %llu MiB.",
        CALL_AWAITED_BYTES_MAX / MIB);
}

/* curl 7 declares no hash. It signs the body if it has that in memory, and otherwise signs no bytes. Whoever
 * overheard a request of the second kind could send it again with any body, so it may have none. */
static int await_body(struct call *call, struct error *err)
{
    uint64_t size = call->http->body_size;
    struct principal unproven = {0};
    int verdict = judge_by_newest_catalog(call, SLICE(EMPTY_SHA256), &unproven, err);

    if (verdict < 0)
        return verdict;
    call->awaits_body = true;
    call->awaited_bytes_max = verdict == VERDICT_MATCHES ? 0 : CALL_AWAITED_BYTES_MAX;
    return size != HTTP_SIZE_UNKNOWN && size > call->awaited_bytes_max ? call_refuse_unsigned_body(err) : 0;
}

int call_authenticate(struct call *call, struct error *err)
{
    struct arena *arena = &call->request.arena;
    struct s3_head *head = &call->head;
    struct signature *signature = &call->signature;

    if (signature_parse(arena, head, signature, err) < 0)
        return err->code;
    if (signature->version != SIGNATURE_NONE && signature_check_time(signature, clock_wall_ms(), err) < 0)
        return err->code;
    /* V4 signs the parameters as such, and V2 as the headers that they stand for. */
    if (signature->version == SIGNATURE_V4 && sigv4_check_coverage(head, signature, err) < 0)
        return err->code;
    if (headers_adopt_query(arena, &head->headers, &head->address.query,
                            signature->version == SIGNATURE_V2 && signature->presigned, err) < 0)
        return err->code;
    if (signature->version == SIGNATURE_NONE)
        return 0;
    if (headers_get(&head->headers, "x-amz-security-token").size > 0)
        return s3_fail(err, S3_INVALID_TOKEN,
                       "This server issues no session tokens; unset AWS_SESSION_TOKEN.");
    if (signature->version != SIGNATURE_V4 || signature->presigned || declared_payload_hash(call).data)
        return verify(call, declared_payload_hash(call), err);
    return call->http->body_size == 0 ? verify(call, SLICE(EMPTY_SHA256), err) : await_body(call, err);
}

int call_authenticate_with_body(struct call *call, struct slice body, struct error *err)
{
    struct checksum hash = digest_of(CHECKSUM_SHA256, body);
    SCOPED(buffer) hex = {0};

    text_add_hex(&hex, checksum_slice(&hash));
    call->awaits_body = false;
    return verify(call, arena_copy(&call->request.arena, buffer_slice(&hex)), err);
}

int call_reauthenticate(struct call *call, const struct catalog *catalog, struct error *err)
{
    struct principal principal;
    struct slice secret;

    if (!call->request.principal.key)
        return 0;
    if (!look_up(call, catalog, &principal, &secret) || !secrets_equal(secret, call->secret))
        return unknown_key(err);
    call->request.principal = principal;
    return 0;
}
