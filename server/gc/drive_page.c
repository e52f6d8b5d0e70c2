#include "server/gc/drive_page.h"

#include "tarn/base/clock.h"

#define LIST_TIMEOUT_MS MINUTE_MS

static int ask_drive(const struct session *session, uint32_t drive, enum shard_method method,
                     const struct buffer *head, struct buffer *reply, struct error *err)
{
    struct peers *peers = cluster_peers(session->cluster);
    const struct device_entry *entry = catalog_drive(session->catalog, drive);
    struct peer_call call = {.node = entry ? entry->node : peers_self(peers),
                             .method = (uint8_t)method,
                             .revision = session->catalog->revision,
                             .deadline_ms = clock_monotonic_ms() + LIST_TIMEOUT_MS,
                             .head = buffer_slice(head)};

    return peers_call(peers, &call, reply, err);
}

/* Moves *at to the first segment that exists. 0 if there is none. */
static int find_segment(struct drive_page *page, struct shard_location *at, struct error *err)
{
    SCOPED(buffer) head = {0};
    SCOPED(buffer) reply = {0};
    struct segment_page found;

    shard_segments_encode(at->drive, at->segment, &head);
    if (ask_drive(&page->session, at->drive, SHARD_SEGMENTS, &head, &reply, err) < 0 ||
        shard_segments_parse_reply(buffer_slice(&reply), &page->arena, &found, err) < 0)
        return err->code;
    if (found.segments.count == 0)
        return 0;
    at->segment = found.segments.items[0];
    return 1;
}

int drive_page_read(struct drive_page *page, struct cluster *cluster, struct shard_location *at,
                    struct error *err)
{
    SCOPED(buffer) head = {0};

    session_init(&page->session, cluster);
    page->session.background = true;

    int found = at->offset == 0 ? find_segment(page, at, err) : 1;
    if (found <= 0)
        return found;
    shard_list_encode(at, &head);
    if (ask_drive(&page->session, at->drive, SHARD_LIST, &head, &page->reply, err) < 0)
        return shard_error_is_damage(err->code) ? 1 : err->code;
    if (shard_list_parse_reply(buffer_slice(&page->reply), &page->arena, &page->listed, err) < 0)
        return err->code;
    return 1;
}

void drive_page_pass(const struct drive_page *page, struct shard_location *at)
{
    at->segment += !page->listed.more;
    at->offset = page->listed.more ? page->listed.next_offset : 0;
}

void drive_page_release(struct drive_page *page)
{
    buffer_release(&page->reply);
    arena_release(&page->arena);
    session_release(&page->session);
}
