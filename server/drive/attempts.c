#include "server/drive/attempts.h"

#include "tarn/base/memory.h"

bool attempts_note_place(struct attempts *attempts, uint64_t id, const struct shard_location *location)
{
    if (id == 0)
        return true;
    for (size_t i = 0; i < MIN(attempts->abandoned_count, ATTEMPTS_ABANDONED_MAX); i++)
        if (attempts->abandoned[i] == id)
            return false;
    attempts->placed[attempts->placed_count++ % ATTEMPTS_PLACED_MAX] =
        (struct attempt){id, location->segment, location->offset};
    return true;
}

bool attempts_abandon(struct attempts *attempts, uint64_t id, struct shard_location *location)
{
    attempts->abandoned[attempts->abandoned_count++ % ATTEMPTS_ABANDONED_MAX] = id;
    for (size_t i = 0; i < MIN(attempts->placed_count, ATTEMPTS_PLACED_MAX); i++)
        if (attempts->placed[i].id == id) {
            location->segment = attempts->placed[i].segment;
            location->offset = attempts->placed[i].offset;
            return true;
        }
    return false;
}
