#include "tests/unit/metadata/rig.h"

#include <arpa/inet.h>
#include <ftw.h>
#include <inttypes.h>
#include <rocksdb/c.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tarn/base/clock.h"
#include "tarn/base/hash.h"
#include "tarn/base/random.h"

#define THREADS_MAX 64

struct rig rig;

uint64_t rig_random(uint64_t *state, uint64_t bound)
{
    (*state)++;
    return hash_bytes(0, slice_of(state, sizeof *state)) % bound;
}

/* ---- Faults: the linker sends each call of acceptor_serve here ---- */

int real_serve(enum record_method method, struct exchange *exchange,
               struct error *err) __asm__("__real_acceptor_serve");
int faulty_serve(enum record_method method, struct exchange *exchange,
                 struct error *err) __asm__("__wrap_acceptor_serve");

static bool is_lost(struct rig_faults *faults)
{
    static _Atomic uint64_t draws;
    uint64_t state = rig.seed + draws++;

    return rig_random(&state, 100) < faults->loss_percent;
}

static int serve_counted_scan(struct exchange *exchange, struct error *err)
{
    rocksdb_perfcontext_t *counts = rocksdb_perfcontext_create();

    rocksdb_set_perf_level(rocksdb_enable_count);
    rocksdb_perfcontext_reset(counts);
    int status = real_serve(METHOD_SCAN, exchange, err);
    rig.deletions_scanned += rocksdb_perfcontext_metric(counts, rocksdb_internal_delete_skipped_count);
    rig.rows_sent += (unsigned)exchange->reply.items.count;
    rocksdb_perfcontext_destroy(counts);
    return status;
}

int faulty_serve(enum record_method method, struct exchange *exchange, struct error *err)
{
    struct rig_faults *faults = &rig.faults[exchange->request.store - 1];

    while (faults->frozen)
        clock_sleep_us(5000);
    if (faults->down || (faults->deaf && method == METHOD_ACCEPT) ||
        (faults->deaf_to_notices && method == METHOD_SHELVE) || is_lost(faults))
        return error_set(err, ERR_UNAVAILABLE, "the request was lost");
    int status =
        method == METHOD_SCAN ? serve_counted_scan(exchange, err) : real_serve(method, exchange, err);
    rig.served[method]++;
    rig.rows_sent += exchange->reply.row.size > 0;
    if ((method == METHOD_ACCEPT && faults->mute_accepts-- > 0) || is_lost(faults))
        return error_set(err, rig.lost_reply_code, "the reply was lost");
    return status;
}

/* ---- Nodes ---- */

struct store_address rig_address(size_t store)
{
    return (struct store_address){.store = (uint32_t)store + 1,
                                  .node = (uint32_t)(store % rig.node_count) + 1};
}

const char *rig_store_path(size_t store)
{
    return arena_printf(&rig.arena, "%s/store%zu", rig.folder, store);
}

static uint64_t present_revision(void *context)
{
    (void)context;
    return rig.map->revision;
}

static void listen_on_free_port(struct rig_node *node)
{
    for (int tries = 0; tries < 20; tries++) {
        struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
        socklen_t size = sizeof address;
        int fd = socket(AF_INET, SOCK_STREAM, 0);

        assert_int_equal(bind(fd, (struct sockaddr *)&address, size), 0);
        assert_int_equal(getsockname(fd, (struct sockaddr *)&address, &size), 0);
        close(fd);
        (void)snprintf(node->address, sizeof node->address, "127.0.0.1:%u", ntohs(address.sin_port));
        if (peers_listen(node->peers, node->address, &rig.err) == 0)
            return;
    }
    fail_msg("cannot listen: %s", rig.err.message);
}

static void start_nodes(void)
{
    for (size_t i = 0; i < rig.node_count; i++) {
        struct rig_node *node = &rig.nodes[i];
        struct peer_options options = {.self = (uint32_t)i + 1,
                                       .secret = SLICE("a secret that is only for this test"),
                                       .memory_bytes = 128 * MIB,
                                       .revision = present_revision};

        assert_ok(peers_new(&options, &node->peers, &rig.err));
        assert_ok(registers_new(node->peers, &node->registers, &rig.err));
        if (rig.node_count > 1)
            listen_on_free_port(node);
    }
    for (size_t i = 0; i < rig.node_count; i++)
        for (size_t other = 0; other < rig.node_count; other++)
            peers_set_address(rig.nodes[i].peers, (uint32_t)other + 1, rig.nodes[other].address);
    for (size_t i = 0; i < rig.store_count; i++) {
        assert_ok(store_open(rig_store_path(i), 8 * MIB, &rig.stores[i], &rig.err));
        registers_attach_store(rig.nodes[i % rig.node_count].registers, (uint32_t)i + 1, rig.stores[i]);
    }
    rig_publish_map(rig.map);
}

static void stop_nodes(void)
{
    for (size_t i = 0; i < rig.store_count; i++)
        rig.faults[i].frozen = false;
    for (size_t i = 0; i < rig.node_count; i++)
        peers_stop(rig.nodes[i].peers);
    for (size_t i = 0; i < rig.node_count; i++) {
        registers_free(rig.nodes[i].registers);
        peers_free(rig.nodes[i].peers);
    }
    for (size_t i = 0; i < rig.store_count; i++)
        store_close(rig.stores[i]);
}

void rig_restart_nodes(void)
{
    stop_nodes();
    start_nodes();
}

struct partition_map *rig_draft_map(void)
{
    struct partition_map *map = ARENA_NEW(&rig.arena, struct partition_map);

    *map = (struct partition_map){.revision = rig.map ? rig.map->revision + 1 : 1,
                                  .move_id = rig.map ? rig.map->move_id : 0,
                                  .hash = PARTITION_HASH_XXH3,
                                  .count = PARTITION_COUNT,
                                  .partitions = ARENA_ARRAY(&rig.arena, struct partition, PARTITION_COUNT)};
    if (rig.map)
        memcpy(map->partitions, rig.map->partitions, PARTITION_COUNT * sizeof *map->partitions);
    return map;
}

void rig_beat(size_t from, size_t to)
{
    SCOPED(buffer) call = {0};
    SCOPED(buffer) reply = {0};

    witness_testify(rig.nodes[from].registers, (uint32_t)to + 1, &call);
    witness_hear(rig.nodes[to].registers, buffer_slice(&call));
    witness_reply(rig.nodes[to].registers, (uint32_t)from + 1, &reply);
    witness_hear(rig.nodes[from].registers, buffer_slice(&reply));
}

void rig_publish_map(const struct partition_map *map)
{
    rig.map = map;
    for (size_t i = 0; i < rig.store_count; i++) {
        const char *catalog = arena_printf(&rig.arena, "catalog %" PRIu64, map->revision);

        assert_ok(store_install_catalog(rig.stores[i], (uint32_t)i + 1, map,
                                        &(struct catalog_copy){.root = slice_from(catalog)}, &rig.err));
    }
    for (size_t from = 0; from < rig.node_count; from++) {
        for (size_t to = 0; to < rig.node_count && !rig.without_heartbeats; to++)
            rig_beat(from, to);
        witness_end_wait(rig.nodes[from].registers);
    }
}

void rig_start(size_t nodes, size_t stores, uint32_t replicas)
{
    const char *parent = getenv("TMPDIR"), *seed = getenv("TARN_TEST_SEED");

    rig = (struct rig){.node_count = nodes, .store_count = stores, .lost_reply_code = ERR_UNAVAILABLE};
    rig.seed = seed ? strtoull(seed, NULL, 10) : random_u64();
    print_message("TARN_TEST_SEED=%" PRIu64 "\n", rig.seed);
    (void)snprintf(rig.folder, sizeof rig.folder, "%s/tarn-records-XXXXXX", parent ? parent : "/tmp");
    assert_non_null(mkdtemp(rig.folder));
    struct partition_map *map = rig_draft_map();
    for (size_t p = 0; p < map->count; p++) {
        map->partitions[p].current.count = replicas;
        for (size_t i = 0; i < replicas; i++)
            map->partitions[p].current.members[i] = rig_address((p + i) % stores);
    }
    rig.map = map;
    for (size_t i = 0; i < stores; i++)
        assert_ok(store_format(rig_store_path(i), &rig.err));
    start_nodes();
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

int rig_teardown(void **state)
{
    (void)state;
    stop_nodes();
    arena_release(&rig.arena);
    return nftw(rig.folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static int adopt_newest_map(struct register_caller *caller, struct error *err)
{
    (void)err;
    caller->map = rig.map;
    return 0;
}

struct register_caller rig_caller(size_t node)
{
    return (struct register_caller){.registers = rig.nodes[node].registers,
                                    .map = rig.map,
                                    .refresh = adopt_newest_map,
                                    .timeout_ms = MINUTE_MS};
}

struct job {
    void (*run)(size_t index);
    size_t index;
    struct thread *thread;
};

static void run_job(void *argument)
{
    struct job *job = argument;

    job->run(job->index);
}

void rig_run_threads(size_t count, void (*run)(size_t index))
{
    struct job jobs[THREADS_MAX];

    assert_true(count <= THREADS_MAX);
    for (size_t i = 0; i < count; i++) {
        jobs[i] = (struct job){.run = run, .index = i};
        assert_ok(thread_start("test", run_job, &jobs[i], &jobs[i].thread, &rig.err));
    }
    for (size_t i = 0; i < count; i++)
        thread_join(jobs[i].thread);
}

/* ---- Records ---- */

struct record_key rig_key(const char *name)
{
    return (struct record_key){RIG_BUCKET, RECORD_OBJECT, slice_from(name)};
}

static int overwrite(struct round *round, void *argument, struct error *err)
{
    struct slice value = *(const struct slice *)argument;

    (void)err;
    round->next = (struct record){
        .exists = value.data != NULL,
        .value = value,
        .usage.of = {[USAGE_LIVE_OBJECTS] = !slice_is(value, RIG_MARKER), [USAGE_LIVE_BYTES] = value.size}};
    return ROUND_WRITE;
}

int rig_try_put(size_t node, struct slice name, const char *value, struct error *err)
{
    SCOPED(arena) arena = {0};
    struct register_caller caller = rig_caller(node);
    struct slice bytes = slice_from(value);

    return register_change(&caller, &(struct record_key){RIG_BUCKET, RECORD_OBJECT, name},
                           &(struct change){.apply = overwrite, .argument = &bytes}, &arena, NULL, err);
}

void rig_put(size_t node, const char *name, const char *value)
{
    assert_ok(rig_try_put(node, slice_from(name), value, &rig.err));
}

static atomic_long names_left;

static void put_and_delete(size_t thread)
{
    (void)thread;
    for (long number = names_left--; number > 0; number = names_left--) {
        char name[32];
        struct error err;

        (void)snprintf(name, sizeof name, "a%08ld", number);
        if (rig_try_put(0, slice_from(name), "value", &err) == 0)
            rig_try_put(0, slice_from(name), NULL, &err);
    }
}

void rig_put_and_delete(size_t count)
{
    names_left = (long)count;
    rig_run_threads(THREADS_MAX / 2, put_and_delete);
}

const char *rig_get(size_t node, const char *name)
{
    struct register_caller caller = rig_caller(node);
    struct record_key key = rig_key(name);
    struct record record;

    assert_ok(register_read(&caller, &key, 0, &rig.arena, &record, &rig.err));
    return record.exists ? arena_string(&rig.arena, record.value) : NULL;
}

struct row rig_row(size_t store, const char *name)
{
    SCOPED(buffer) row_key = {0};
    struct record_key key = rig_key(name);
    struct row row;

    row_key_add(&row_key, &key);
    assert_ok(store_load_row(rig.stores[store], buffer_slice(&row_key), &rig.arena, &row, &rig.err));
    return row;
}

void rig_plant_row(const char *name, struct slice encoded)
{
    SCOPED(buffer) key = {0};
    struct kv_batch *batch = kv_batch_new(rig.stores[0]->kv);

    row_key_add(&key, (struct record_key[]){rig_key(name)});
    kv_batch_put(batch, KV_ROWS, buffer_slice(&key), encoded);
    assert_ok(kv_batch_commit(batch, false, &rig.err));
}

void rig_damage_row(const char *name)
{
    struct slice encoded = rig_row(0, name).encoded;

    rig_plant_row(name, slice_take(encoded, encoded.size - 1));
    assert_true(rig_row(0, name).damaged);
}

void rig_await_shelved(size_t store, const char *name)
{
    int64_t deadline_ms = clock_monotonic_ms() + MINUTE_MS;

    for (struct row row; row = rig_row(store, name), !row.shelved && !row_is_absent(&row);
         clock_sleep_us(20000))
        assert_true(clock_monotonic_ms() < deadline_ms);
}

static bool count_key(struct slice key, struct slice value, void *context)
{
    (void)key, (void)value;
    (*(size_t *)context)++;
    return true;
}

size_t rig_count_keys(size_t store, enum kv_family family)
{
    size_t count = 0;

    assert_ok(kv_scan(rig.stores[store]->kv, family, SLICE(""), SLICE("\xff"), count_key, &count, &rig.err));
    return count;
}

void rig_greet_stores(size_t node)
{
    for (size_t i = 0; i < rig.store_count; i++) {
        struct store_call call = {.address = rig_address(i),
                                  .method = METHOD_INSPECT,
                                  .revision = rig.map->revision,
                                  .deadline_ms = clock_monotonic_ms() + MINUTE_MS};
        struct message request = {0}, reply;

        if (registers_call(rig.nodes[node].registers, &call, &request, &rig.arena, &reply, &rig.err) < 0)
            print_message("store %zu: %s\n", i + 1, rig.err.message);
    }
}

void rig_level(void)
{
    int64_t deadline_ms = clock_monotonic_ms() + MINUTE_MS;

    for (size_t node = 0; node < rig.node_count; node++) {
        rig_greet_stores(node);
        while (registers_replay_hints(rig.nodes[node].registers) > 0) {
            assert_true(clock_monotonic_ms() < deadline_ms);
            clock_sleep_us(50000);
            rig_greet_stores(node);
        }
    }
}
