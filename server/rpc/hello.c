#include "server/rpc/hello.h"

#include <string.h>

#include "tarn/base/bytes.h"

/* An HTTP server, such as the peer port of feature level 1, answers this line at once, and so shows itself.
 */
#define GREETING "tarn peer port\r\n"

/* Every level keeps this layout, so that it can name the others. */
enum {
    AT_LEVEL = sizeof GREETING - 1,
    AT_PROTECTION = AT_LEVEL + 1,
    AT_NODE = AT_PROTECTION + 1,
    AT_CLUSTER_ID = AT_NODE + 4,
    AT_WALL_MS = AT_CLUSTER_ID + 16,
    AT_NONCE = AT_WALL_MS + 8,
    AT_MAC = AT_NONCE + HELLO_NONCE_BYTES,
};

_Static_assert(AT_MAC + SHA256_BYTES == HELLO_BYTES, "a hello ends with its MAC");

void hello_key_init(struct hmac *key, struct slice secret)
{
    struct checksum derived = hmac_of(CHECKSUM_SHA256, secret, SLICE("tarn peer connections"));

    hmac_init(key, CHECKSUM_SHA256, checksum_slice(&derived));
}

/* The two MACs and the connection's key each cover another length, so none can stand for another. */
static struct checksum mac_of_first(const struct hellos *hellos, size_t size, const struct hmac *key)
{
    struct hmac hmac = *key;

    hmac_add(&hmac, slice_of(hellos, size));
    return hmac_result(&hmac);
}

static struct checksum mac_of(const struct hellos *hellos, enum role sender, const struct hmac *key)
{
    return mac_of_first(hellos, (sender == CALLEE ? HELLO_BYTES : 0) + AT_MAC, key);
}

void hello_encode(const struct hello *hello, const struct hmac *key, enum role sender, struct hellos *hellos)
{
    uint8_t *out = hellos->bytes[sender];

    memcpy(out, GREETING, AT_LEVEL);
    out[AT_LEVEL] = hello->level;
    out[AT_PROTECTION] = hello->protection;
    store_be32(out + AT_NODE, hello->node);
    memcpy(out + AT_CLUSTER_ID, hello->cluster_id, sizeof hello->cluster_id);
    store_be64(out + AT_WALL_MS, (uint64_t)hello->wall_ms);
    memcpy(out + AT_NONCE, hello->nonce, sizeof hello->nonce);
    struct checksum mac = key ? mac_of(hellos, sender, key) : (struct checksum){0};
    memcpy(out + AT_MAC, mac.bytes, SHA256_BYTES);
}

static bool may_start_with(struct slice start, struct slice prefix)
{
    return slice_starts_with(prefix, slice_take(start, prefix.size));
}

int hello_check_start(struct slice start, struct error *err)
{
    if (may_start_with(start, SLICE(GREETING)))
        return 0;
    if (may_start_with(start, SLICE("HTTP/")))
        return error_set(
            err, ERR_UNSUPPORTED,
            "it answers in HTTP, so it runs an earlier release and must be upgraded, or this is not "
            "its peer port");
    return error_set(err, ERR_UNSUPPORTED,
                     "its answer is not that of a peer port; if it runs an earlier release, upgrade it");
}

int hello_decode(const struct hellos *hellos, const struct hmac *key, enum role sender, struct hello *out,
                 struct error *err)
{
    const uint8_t *in = hellos->bytes[sender];
    struct checksum mac = mac_of(hellos, sender, key);

    out->level = in[AT_LEVEL];
    out->protection = in[AT_PROTECTION];
    out->node = load_be32(in + AT_NODE);
    memcpy(out->cluster_id, in + AT_CLUSTER_ID, sizeof out->cluster_id);
    out->wall_ms = (int64_t)(load_be64(in + AT_WALL_MS) & INT64_MAX);
    memcpy(out->nonce, in + AT_NONCE, sizeof out->nonce);
    if (!secrets_equal(checksum_slice(&mac), slice_of(in + AT_MAC, SHA256_BYTES)))
        return error_set(err, ERR_DENIED, "it has another cluster secret");
    return 0;
}

static const char *name_setting(uint8_t protection)
{
    switch (protection) {
    case PROTECTION_CLEAR:
        return "peer-encryption = off";
    case PROTECTION_SECRET:
        return "peer-encryption = on without peer-tls-cert";
    case PROTECTION_CERTIFICATES:
        return "peer-tls-cert";
    default:
        return "an unknown kind of encryption";
    }
}

int hello_check_match(const struct hello *ours, const struct hello *theirs, struct error *err)
{
    if (theirs->level != ours->level)
        return error_set(err, ERR_UNSUPPORTED, "it has feature level %u, and this node %u: upgrade the older",
                         theirs->level, ours->level);
    if (theirs->protection != ours->protection)
        return error_set(err, ERR_CONFLICT, "it has %s, and this node has %s: give every node the same",
                         name_setting(theirs->protection), name_setting(ours->protection));
    if (memcmp(theirs->cluster_id, ours->cluster_id, sizeof ours->cluster_id) != 0)
        return error_set(err, ERR_NOT_FOUND, "it belongs to another cluster");
    return 0;
}

void hello_derive_key(const struct hellos *hellos, const struct hmac *key, struct hmac *out)
{
    struct checksum derived = mac_of_first(hellos, sizeof *hellos, key);

    hmac_init(out, CHECKSUM_SHA256, checksum_slice(&derived));
}
