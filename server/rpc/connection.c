/* connection.c - frames on an open connection.
 *
 *   size of the front (4 bytes), size of the bulk (4 bytes), [MAC, in the clear], front, bulk */
#include "server/rpc/connection.h"

#include <errno.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <unistd.h>

#include "server/rpc/frame.h"
#include "server/rpc/socket.h"
#include "tarn/base/bytes.h"

/* Small enough to stay in the processor's cache from being read to being encrypted. */
#define FILE_PIECE_BYTES (64 * KIB)

void connection_release(struct connection *connection)
{
    tls_free(connection->tls);
    if (connection->socket >= 0)
        close(connection->socket);
    *connection = (struct connection){.socket = -1};
}

static size_t prefix_bytes(const struct connection *connection)
{
    return connection->tls ? CONNECTION_SIZES_BYTES : CONNECTION_PREFIX_BYTES_MAX;
}

/* The front comes next. */
static struct hmac begin_mac(struct connection *connection, enum role sender,
                             const uint8_t sizes[CONNECTION_SIZES_BYTES])
{
    struct hmac mac = connection->key;
    uint8_t position[9] = {(uint8_t)sender};

    store_be64(position + 1, connection->frames[sender]++);
    hmac_add(&mac, slice_of(position, sizeof position));
    hmac_add(&mac, slice_of(sizes, CONNECTION_SIZES_BYTES));
    return mac;
}

/* ---- Sending ---- */

void connection_begin_frame(struct connection *connection, struct slice front, struct slice bulk,
                            size_t file_bytes)
{
    store_be32(connection->out.prefix, (uint32_t)front.size);
    store_be32(connection->out.prefix + 4, (uint32_t)(bulk.size + file_bytes));
    if (!connection->tls) {
        struct hmac mac = begin_mac(connection, connection->role, connection->out.prefix);

        hmac_add(&mac, front);
        memcpy(connection->out.prefix + CONNECTION_SIZES_BYTES, hmac_result(&mac).bytes, SHA256_BYTES);
    }
    connection->out.front = front;
    connection->out.bulk = bulk;
    connection->out.sent = 0;
    connection->out.file_follows = file_bytes > 0;
    connection->in.prefix_size = 0;
    connection->carried_bytes += front.size + bulk.size + file_bytes;
}

int connection_send(struct connection *connection, struct error *err)
{
    const struct slice pieces[] = {slice_of(connection->out.prefix, prefix_bytes(connection)),
                                   connection->out.front, connection->out.bulk};
    size_t *sent = &connection->out.sent, total = pieces[0].size + pieces[1].size + pieces[2].size;
    int progress = 1, flags = connection->out.file_follows ? MSG_MORE : 0;

    while (progress > 0 && *sent < total)
        progress = connection->tls
                       ? tls_send(connection->tls, pieces, COUNT_OF(pieces), sent, flags, err)
                       : socket_send(connection->socket, pieces, COUNT_OF(pieces), sent, flags, err);
    return progress;
}

static ssize_t encrypt_from_file(struct connection *connection, int file, off_t *offset, size_t left)
{
    uint8_t room[FILE_PIECE_BYTES];
    ssize_t count = pread(file, room, MIN(left, sizeof room), *offset);
    struct slice piece = slice_of(room, (size_t)MAX(count, 0));
    struct error ignored;

    for (size_t sent = 0; sent < piece.size;)
        if (tls_send(connection->tls, &piece, 1, &sent, piece.size < left ? MSG_MORE : 0, &ignored) <= 0)
            return 0;
    *offset += (off_t)piece.size;
    return count;
}

bool connection_send_file(struct connection *connection, const struct peer_file *file)
{
    off_t offset = (off_t)file->offset, end = offset + (off_t)file->size;

    while (offset < end) {
        size_t left = (size_t)(end - offset);
        ssize_t step = connection->tls ? encrypt_from_file(connection, file->descriptor, &offset, left)
                                       : sendfile(connection->socket, file->descriptor, &offset, left);

        if (step == 0 || (step < 0 && errno != EINTR))
            return false;
    }
    return true;
}

/* ---- Receiving ---- */

static int take_prefix(struct connection *connection, struct slice *bytes, struct error *err)
{
    struct slice part = slice_take(*bytes, prefix_bytes(connection) - connection->in.prefix_size);

    memcpy(connection->in.prefix + connection->in.prefix_size, part.data, part.size);
    connection->in.prefix_size += part.size;
    *bytes = slice_skip(*bytes, part.size);
    if (connection->in.prefix_size < prefix_bytes(connection))
        return 0;
    connection->in.front_left = load_be32(connection->in.prefix);
    connection->in.bulk_left = load_be32(connection->in.prefix + 4);
    /* A frame with no front would have no MAC to check. */
    if (connection->in.front_left == 0 || connection->in.front_left > FRAME_FRONT_BYTES_MAX ||
        connection->in.bulk_left > PEER_BULK_BYTES_MAX)
        return error_set(err, ERR_CORRUPT, "a message has an impossible size");
    if (!connection->tls)
        connection->in.mac =
            begin_mac(connection, connection->role == CALLER ? CALLEE : CALLER, connection->in.prefix);
    return 0;
}

static int take_body(struct connection *connection, struct slice bytes, struct error *err)
{
    struct slice front = slice_take(bytes, connection->in.front_left);

    if (bytes.size - front.size > connection->in.bulk_left)
        return error_set(err, ERR_CORRUPT, "a message is longer than it says");
    connection->in.front_left -= front.size;
    connection->in.bulk_left -= bytes.size - front.size;
    connection->carried_bytes += bytes.size;
    if (connection->tls || front.size == 0)
        return 0;
    hmac_add(&connection->in.mac, front);
    if (connection->in.front_left > 0)
        return 0;
    struct checksum mac = hmac_result(&connection->in.mac);
    if (!secrets_equal(checksum_slice(&mac),
                       slice_of(connection->in.prefix + CONNECTION_SIZES_BYTES, SHA256_BYTES)))
        return error_set(err, ERR_DENIED, "a message was changed or repeated on its way");
    return 0;
}

int connection_receive(struct connection *connection, uint8_t *room, size_t size, bool fill,
                       struct slice *bytes, struct error *err)
{
    size_t count = 0;
    int progress = connection->tls
                       ? tls_receive(connection->tls, room, size, &count, err)
                       : socket_receive(connection->socket, room, size, &count, fill ? MSG_WAITALL : 0, err);

    if (progress <= 0)
        return progress;
    *bytes = slice_of(room, count);
    if (connection->in.prefix_size < prefix_bytes(connection) && take_prefix(connection, bytes, err) < 0)
        return err->code;
    return bytes->size > 0 && take_body(connection, *bytes, err) < 0 ? err->code : 1;
}

bool connection_has_whole_frame(const struct connection *connection)
{
    return connection->in.prefix_size == prefix_bytes(connection) && connection->in.front_left == 0 &&
           connection->in.bulk_left == 0;
}
