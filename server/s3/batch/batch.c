#include "server/s3/batch/state.h"

int get_batch_run(struct s3_request *request, struct error *err)
{
    struct batch *batch = request->state;

    if (batch_items_parse(request->body.bytes, &request->arena, &batch->asked, err) < 0)
        return err->code;
    request->items.count = batch->asked.count;
    if (batch_plan(batch, err) < 0)
        return err->code;
    batch_room_shrink(batch);
    return tar_stream_start(batch, err);
}

void get_batch_release(struct s3_request *request)
{
    struct batch *batch = request->state;

    if (!batch)
        return;
    tar_stream_free(batch->stream);
    for (size_t i = 0; i < batch->kept.count; i++)
        view_group_release(&batch->kept.items[i]);
    batch_room_release(batch);
}
