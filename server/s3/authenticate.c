/* authenticate.c - from a request's signature to its principal. */
#include "server/s3/call.h"
#include "server/s3/reply.h"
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

    if (slice_equal(call->claim.access_key, options->root_access_key)) {
        *principal = (struct principal){.name = SLICE(S3_ROOT_NAME), .admin = true};
        *secret = options->root_secret_key;
        return true;
    }

    const struct key_entry *key = catalog_key(catalog, call->claim.access_key);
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

/* A presigned URL leaves the payload out. curl 7 declares no hash, and signs that of no bytes unless
 * it has the body in memory. */
static struct slice assumed_payload_hash(const struct call *call)
{
    return call->claim.presigned ? SLICE(UNSIGNED_PAYLOAD) : SLICE(EMPTY_SHA256);
}

static bool v4_matches(struct call *call, struct slice secret, struct slice payload_hash)
{
    struct hmac key;

    key_cache_derive(call->service->keys, secret, call->claim.scope, &key);
    bool matches = payload_hash.data && sigv4_matches(&call->head, &call->claim, &key, payload_hash);
    if (!matches && (!payload_hash.data || call->claim.presigned)) {
        call->request.signed_payload = (struct slice){0};
        matches = sigv4_matches(&call->head, &call->claim, &key, assumed_payload_hash(call));
    }
    call->body_is_unsigned = !payload_hash.data && !call->claim.presigned;
    if (matches)
        chain_init(&call->chain, &call->claim, &key);
    return matches;
}

static int mismatch(struct call *call, struct slice payload_hash, struct error *err)
{
    SCOPED(buffer) text = {0};

    if (call->claim.version == SIGNATURE_V4) {
        sigv4_add_canonical_request(&text, &call->head, &call->claim,
                                    payload_hash.data ? payload_hash : assumed_payload_hash(call));
        s3_error_detail(&call->request, "CanonicalRequest", buffer_slice(&text));
    } else {
        sigv2_add_string_to_sign(&text, &call->head, &call->claim);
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
    if (call->claim.version == SIGNATURE_V4 ? v4_matches(call, call->secret, payload_hash)
                                            : sigv2_matches(&call->head, &call->claim, call->secret))
        return VERDICT_MATCHES;
    return VERDICT_MISMATCH;
}

static bool may_sign_its_body(const struct call *call)
{
    uint64_t size = call->http->body_size;

    return call->claim.version == SIGNATURE_V4 && !call->claim.presigned && size > 0 &&
           size <= CALL_BUFFERED_FOR_SIGNATURE_MAX;
}

static int verify(struct call *call, struct slice payload_hash, struct error *err)
{
    struct principal principal = {0};
    enum signature_verdict verdict = judge(call, payload_hash, &principal);

    /* The key may be newer than this node's catalog. The root key is in no catalog. */
    if (verdict == VERDICT_UNKNOWN_KEY || (verdict == VERDICT_MISMATCH && principal.key)) {
        int moved = session_confirm(&call->request.session, err);
        if (moved < 0)
            return moved;
        if (moved)
            verdict = judge(call, payload_hash, &principal);
    }
    if (verdict == VERDICT_UNKNOWN_KEY)
        return unknown_key(err);
    call->awaits_body = verdict == VERDICT_MISMATCH && !payload_hash.data && may_sign_its_body(call);
    if (verdict == VERDICT_MATCHES)
        call->request.principal = principal;
    else if (!call->awaits_body)
        return mismatch(call, payload_hash, err);
    return 0;
}

int call_authenticate(struct call *call, struct error *err)
{
    struct arena *arena = &call->request.arena;
    struct s3_head *head = &call->head;
    struct claim *claim = &call->claim;

    if (claim_parse(arena, head, claim, err) < 0)
        return err->code;
    if (claim->version != SIGNATURE_NONE && claim_check_time(claim, clock_wall_ms(), err) < 0)
        return err->code;
    /* V4 signs the parameters as such, and V2 as the headers that they stand for. */
    if (claim->version == SIGNATURE_V4 && sigv4_check_coverage(head, claim, err) < 0)
        return err->code;
    if (headers_adopt_query(arena, &head->headers, &head->address.query,
                            claim->version == SIGNATURE_V2 && claim->presigned, err) < 0)
        return err->code;
    if (claim->version == SIGNATURE_NONE)
        return 0;
    if (headers_get(&head->headers, "x-amz-security-token").size > 0)
        return s3_fail(err, S3_INVALID_TOKEN,
                       "This server issues no session tokens; unset AWS_SESSION_TOKEN.");
    return verify(call, declared_payload_hash(call), err);
}

int call_authenticate_with_body(struct call *call, struct slice body, struct error *err)
{
    struct checksum hash = digest_of(CHECKSUM_SHA256, body);
    SCOPED(buffer) hex = {0};

    text_add_hex(&hex, checksum_slice(&hash));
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
