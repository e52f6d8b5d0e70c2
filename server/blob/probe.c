#include "server/blob/probe.h"

#include "server/blob/fetch.h"
#include "tarn/base/clock.h"

static bool is_online(const struct session *session, uint32_t drive)
{
    struct drive_status status;

    return cluster_drive_status(session->cluster, drive, &status) && status.online;
}

int blob_probe(struct session *session, const struct blob *blob, struct blob_probe *out, struct error *err)
{
    struct fetch_source source = {.blob = blob};
    struct fetch fetches[PROFILE_SHARDS_MAX] = {0};

    if (layout_geometry(&blob->layout, &source.geometry, err) < 0)
        return err->code;
    source.stripe = geometry_stripe(&source.geometry, geometry_stripe_count(&source.geometry) - 1);

    uint32_t last = stripe_block_count(&source.stripe) - 1;
    SCOPED(fetcher) fetcher;

    fetcher_init(&fetcher, session);
    if (fetcher_reserve(&fetcher, blob_width(blob) * stripe_frames_bytes(&source.stripe, last, last + 1),
                        err) < 0)
        return err->code;
    *out = (struct blob_probe){0};
    for (uint32_t i = 0; i < blob_width(blob); i++) {
        uint32_t drive = blob->shards[i].drive;

        /* Ids rise, so one below the next was removed. */
        if (!catalog_drive(session->catalog, drive) && drive < session->catalog->next_id)
            out->gone |= mask_bit(i);
        else if (is_online(session, drive) &&
                 fetch_open(&fetcher, &fetches[i], &source, i, mask_bit(last), 0))
            fetch_start(&fetcher, &fetches[i]);
    }
    while (fetcher.pending.count > 0 && fetcher_wait(&fetcher, SHARD_WAIT_MS))
        continue;
    for (uint32_t i = 0; i < blob_width(blob); i++) {
        if (fetches[i].good != 0)
            out->intact |= mask_bit(i);
        else if (fetches[i].failure == ERR_CORRUPT || fetches[i].failure == ERR_NOT_FOUND)
            out->gone |= mask_bit(i);
        fetch_close(&fetcher, &fetches[i]);
    }
    return 0;
}
