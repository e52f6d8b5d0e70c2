#include "tests/unit/blob/world.h"

#include <stdlib.h>
#include <string.h>

#include "tarn/shard_calls.h"
#include "tests/unit/blob/sample.h"

struct world world;

static uint32_t node_of(uint32_t drive)
{
    return (drive - 1) % WORLD_NODES + 1;
}

int world_setup(void **state)
{
    (void)state;
    world = (struct world){.pool = pool_new(128 * MIB), .now_us = 1000000};

    struct catalog *made = ARENA_NEW(&world.arena, struct catalog);

    for (uint32_t drive = 1; drive <= WORLD_DRIVES; drive++)
        *ARENA_PUSH(&world.arena, &made->drives) = (struct device_entry){.id = drive, .node = node_of(drive)};
    world.session.catalog = made;
    return 0;
}

int world_teardown(void **state)
{
    size_t leaked = pool_bytes_used(world.pool);

    (void)state;
    for (size_t i = 0; i < world.shards.count; i++)
        free(world.shards.items[i].data);
    pool_free(world.pool);
    arena_release(&world.arena);
    return leaked == 0 ? 0 : -1;
}

void world_heal(void)
{
    memset(world.drives, 0, sizeof world.drives);
    memset(world.nodes, 0, sizeof world.nodes);
    world.writes = world.reads = world.read_bytes = world.pool_peak = 0;
}

void world_set_pool(size_t bytes)
{
    pool_free(world.pool);
    world.pool = pool_new(bytes);
}

struct world_shard *world_shard(const struct blob *blob, uint32_t index)
{
    return &world.shards.items[blob->shards[index].segment];
}

size_t world_live_shards(void)
{
    size_t count = 0;

    for (size_t i = 0; i < world.shards.count; i++)
        count += world.shards.items[i].data != NULL;
    return count;
}

/* ---- The clock ---- */

int64_t clock_monotonic_us(void)
{
    return world.now_us;
}

int64_t clock_wall_us(void)
{
    return world.now_us;
}

void clock_sleep_us(int64_t duration_us)
{
    world.now_us += duration_us;
}

uint64_t registers_now_us(struct registers *registers)
{
    (void)registers;
    return (uint64_t)world.now_us;
}

/* ---- The cluster: it notices no failure unless it is told ---- */

struct peers *cluster_peers(struct cluster *cluster)
{
    (void)cluster;
    return NULL;
}

struct registers *cluster_registers(struct cluster *cluster)
{
    (void)cluster;
    return NULL;
}

struct pool *cluster_pool(struct cluster *cluster)
{
    (void)cluster;
    return world.pool;
}

const struct catalog *cluster_catalog(struct cluster *cluster)
{
    (void)cluster;
    return world.session.catalog;
}

void catalog_drop(const struct catalog *catalog)
{
    assert_ptr_equal(catalog, world.session.catalog);
}

struct device_entry *catalog_drive(const struct catalog *catalog, uint32_t id)
{
    return id >= 1 && id <= WORLD_DRIVES ? &catalog->drives.items[id - 1] : NULL;
}

bool cluster_drive_status(struct cluster *cluster, uint32_t drive, struct drive_status *out)
{
    (void)cluster;
    if (!catalog_drive(world.session.catalog, drive))
        return false;
    *out = (struct drive_status){
        .id = drive, .node = node_of(drive), .online = !world.drives[drive].known_offline};
    return true;
}

/* Shard i goes to drive i + 1. */
int cluster_place(struct cluster *cluster, const struct catalog *catalog, struct profile wanted,
                  uint64_t size, const uint32_t *avoid, size_t avoid_count, struct placement *out,
                  struct error *err)
{
    (void)cluster, (void)catalog, (void)avoid, (void)avoid_count;
    if (world.full && size > 0)
        return error_set(err, ERR_NO_SPACE, "the drives are full");
    *out = (struct placement){.profile = {MIN(wanted.k, WORLD_DRIVES - wanted.m), wanted.m}};
    for (uint32_t i = 0; i < out->profile.k + out->profile.m; i++)
        out->drives[i] = i + 1;
    return 0;
}

static bool lists(const uint32_t *drives, size_t count, uint32_t drive)
{
    for (size_t i = 0; i < count; i++)
        if (drives[i] == drive)
            return true;
    return false;
}

uint32_t catalog_rack_limit(const struct catalog *catalog, struct profile profile)
{
    (void)catalog, (void)profile;
    return PROFILE_SHARDS_MAX;
}

int cluster_place_one(struct cluster *cluster, const struct catalog *catalog, struct profile profile,
                      struct shard_limits limits, uint64_t shard_bytes, const uint32_t *others,
                      size_t other_count, const uint32_t *avoid, size_t avoid_count, uint32_t *drive,
                      struct error *err)
{
    (void)cluster, (void)catalog, (void)profile, (void)limits, (void)shard_bytes;
    for (*drive = 1; *drive <= WORLD_DRIVES; ++*drive)
        if (!lists(others, other_count, *drive) && !lists(avoid, avoid_count, *drive))
            return 0;
    return error_set(err, ERR_UNAVAILABLE, "no drive is left");
}

uint32_t peers_self(const struct peers *peers)
{
    (void)peers;
    return 1;
}

bool peers_responsive(struct peers *peers, uint32_t node)
{
    (void)peers, (void)node;
    return true;
}

int64_t peers_hedge_delay_ms(struct peers *peers, uint32_t node)
{
    (void)peers, (void)node;
    return 5;
}

/* ---- Shard calls: a head is this struct ---- */

struct message {
    struct shard_location location;
    uint64_t offset, size;
    uint64_t reserve_bytes, expiry_us, attempt;
    bool seal;
};

static void put_message(struct buffer *head, struct message message)
{
    buffer_add(head, slice_of(&message, sizeof message));
}

void shard_write_encode(const struct shard_write *write, struct buffer *head)
{
    put_message(head, (struct message){.location = write->location,
                                       .offset = write->offset,
                                       .reserve_bytes = write->header ? write->header->data_bytes : 0,
                                       .expiry_us = write->header ? write->header->expiry_us : 0,
                                       .attempt = write->attempt,
                                       .seal = write->seal});
}

int shard_write_parse_reply(struct slice head, struct shard_location *out, struct error *err)
{
    (void)err;
    memcpy(out, head.data, sizeof *out);
    return 0;
}

void shard_abandon_encode(const struct shard_ref *shard, uint64_t attempt, struct buffer *head)
{
    put_message(head, (struct message){.location = shard->location, .attempt = attempt});
}

void shard_probe_encode(uint32_t drive, struct buffer *head)
{
    put_message(head, (struct message){.location.drive = drive});
}

void shard_read_encode(const struct shard_read *read, struct buffer *head)
{
    put_message(head,
                (struct message){.location = read->location, .offset = read->offset, .size = read->size});
}

void shard_delete_encode(const struct shard_ref *shards, size_t count, struct buffer *head)
{
    assert_int_equal(count, 1);
    put_message(head, (struct message){.location = shards->location});
}

int shard_delete_parse_reply(struct slice head, enum shard_fate *fates, size_t count, struct error *err)
{
    (void)head, (void)count, (void)err;
    *fates = SHARD_GONE;
    return 0;
}

/* ---- Calls take effect when they end, so memory that is reused too early shows ---- */

struct flight {
    struct peer_call call;
    struct message message;
    int64_t due_us;
};

struct fanout {
    VECTOR(struct flight) flights;
    struct peer_result result;
    struct shard_location replied;
};

/* False if the attempt has left no shard. */
static bool find_attempt(struct message *message)
{
    for (size_t i = 0; i < world.shards.count; i++)
        if (world.shards.items[i].attempt == message->attempt) {
            message->location.segment = i;
            return true;
        }
    return false;
}

static int serve(const struct peer_call *call, struct message *message, struct slice *bulk)
{
    struct world_drive *drive = &world.drives[message->location.drive];

    if (call->method == SHARD_PROBE)
        return drive->hangs_at_ms && world.now_us >= drive->hangs_at_ms * 1000 ? ERR_UNAVAILABLE : 0;
    if (drive->failure || (call->method == SHARD_ABANDON && message->attempt && !find_attempt(message)))
        return drive->failure;
    if (drive->busy_for > 0) {
        drive->busy_for--;
        return ERR_BUSY;
    }
    if (message->reserve_bytes) {
        message->location.segment = world.shards.count;
        *ARENA_PUSH(&world.arena, &world.shards) = (struct world_shard){
            .drive = message->location.drive,
            .data = NEW_ARRAY(uint8_t, message->reserve_bytes),
            .size = message->reserve_bytes,
            .expiry_us = message->expiry_us,
            .attempt = message->attempt,
        };
    }

    struct world_shard *shard = &world.shards.items[message->location.segment];

    assert_int_equal(shard->drive, message->location.drive);
    assert_true(message->offset + message->size + call->bulk.size <= shard->size);
    if (!shard->data)
        return ERR_NOT_FOUND;
    if (call->method == SHARD_WRITE) {
        memcpy(shard->data + message->offset, call->bulk.data, call->bulk.size);
        shard->written += call->bulk.size;
        shard->sealed = message->seal;
        assert_int_equal(shard->sealed, shard->written == shard->size);
    } else if (call->method == SHARD_READ) {
        assert_true(shard->sealed && message->size <= call->reply_room_size);
        memcpy(call->reply_room, shard->data + message->offset, message->size);
        *bulk = slice_of(call->reply_room, message->size);
    } else {
        free(shard->data);
        shard->data = NULL;
    }
    return 0;
}

struct fanout *fanout_new(struct peers *peers)
{
    (void)peers;
    return NEW(struct fanout);
}

void fanout_start(struct fanout *fanout, const struct peer_call *call)
{
    struct flight *flight = VECTOR_PUSH(&fanout->flights);
    size_t pool_used = pool_bytes_used(world.pool);

    assert_true(!call->run_inline || call->method == SHARD_READ || call->method == SHARD_PROBE);
    flight->call = *call;
    memcpy(&flight->message, call->head.data, sizeof flight->message);
    chunk_ref(call->bulk_owner);
    chunk_ref(call->reply_owner);

    uint32_t drive = flight->message.location.drive;
    int64_t latency_ms = world.nodes[call->node].latency_ms +
                         (call->method == SHARD_PROBE ? 0 : world.drives[drive].latency_ms);

    flight->due_us = world.now_us + latency_ms * 1000 + 100 + (int64_t)sample_below(900);
    world.pool_peak = MAX(world.pool_peak, pool_used);
    world.writes += call->method == SHARD_WRITE;
    if (call->method == SHARD_READ) {
        world.reads++;
        world.read_bytes += flight->message.size;
        world.last_read_drive = drive;
    }
}

static int64_t end_us(const struct flight *flight)
{
    int64_t deadline_us = flight->call.deadline_ms * 1000;

    return world.nodes[flight->call.node].frozen ? deadline_us : MIN(flight->due_us, deadline_us);
}

static void remove_flight(struct fanout *fanout, struct flight *flight)
{
    chunk_unref(flight->call.bulk_owner);
    chunk_unref(flight->call.reply_owner);
    *flight = fanout->flights.items[--fanout->flights.count];
}

static void end_flight(struct fanout *fanout, struct flight *flight)
{
    const struct world_node *node = &world.nodes[flight->call.node];
    struct peer_result *result = &fanout->result;
    /* Like a real transfer, a remote call cannot end while nobody drives it. */
    bool expired = flight->call.node != 1 && world.now_us >= flight->call.deadline_ms * 1000;
    int code = node->dead ? ERR_UNAVAILABLE : ERR_TIMEOUT;

    *result = (struct peer_result){.tag = flight->call.tag, .node = flight->call.node};
    result->answered = !node->dead && !node->frozen && !expired;
    if (result->answered)
        code = serve(&flight->call, &flight->message, &result->bulk);
    if (code < 0)
        error_set(&result->error, code, "a modelled failure");
    fanout->replied = flight->message.location;
    result->head = slice_of(&fanout->replied, sizeof fanout->replied);
    remove_flight(fanout, flight);
}

const struct peer_result *fanout_wait(struct fanout *fanout, int64_t until_ms)
{
    struct flight *first = fanout->flights.items;
    int64_t until_us = MAX(until_ms * 1000, world.now_us);

    if (fanout->flights.count == 0)
        return NULL;
    for (size_t i = 1; i < fanout->flights.count; i++)
        if (end_us(&fanout->flights.items[i]) < end_us(first))
            first = &fanout->flights.items[i];
    if (end_us(first) > until_us) {
        world.now_us = until_us;
        return NULL;
    }
    world.now_us = MAX(world.now_us, end_us(first));
    end_flight(fanout, first);
    return &fanout->result;
}

size_t fanout_pending(const struct fanout *fanout)
{
    return fanout->flights.count;
}

void fanout_cancel(struct fanout *fanout, size_t tag)
{
    for (size_t i = fanout->flights.count; i-- > 0;)
        if (fanout->flights.items[i].call.tag == tag)
            remove_flight(fanout, &fanout->flights.items[i]);
}

void fanout_free(struct fanout *fanout, enum stragglers stragglers)
{
    if (!fanout)
        return;
    while (fanout->flights.count > 0)
        (stragglers == STRAGGLERS_FINISH ? end_flight : remove_flight)(fanout, fanout->flights.items);
    free(fanout->flights.items);
    free(fanout);
}
