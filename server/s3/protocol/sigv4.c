#include "tarn/sigv4.h"

#include "tarn/base/buffer.h"

void sigv4_derive_key(struct slice secret, struct slice scope, struct hmac *key)
{
    SCOPED(buffer) seed = {0};
    struct slice part;

    buffer_add_string(&seed, "AWS4");
    buffer_add(&seed, secret);
    hmac_init(key, CHECKSUM_SHA256, buffer_slice(&seed));
    while (slice_next_piece(&scope, '/', &part)) {
        hmac_add(key, part);
        struct checksum next = hmac_result(key);
        hmac_init(key, CHECKSUM_SHA256, checksum_slice(&next));
    }
}
