/* scenario.c - clients act in bursts, and faults strike during the bursts: races need company. */
#include "tests/sim/scenario.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tarn/bucket.h"
#include "tests/sim/disaster.h"
#include "tests/sim/faults.h"
#include "tests/sim/forgetting.h"
#include "tests/sim/operator.h"
#include "tests/sim/recovery_audit.h"
#include "tests/sim/requests.h"

#define BURSTS 24
#define DISASTER_EVERY 5
#define CLIENTS_MAX 6
#define REQUESTS_PER_BURST_MAX 3
/* Once the faults end, the cluster has this long for each thing that it owes. */
#define RECOVERY_US (150 * SECOND_US)
#define POLL_US (100 * MILLISECOND_US)

typedef void request(struct key *key);

static struct verdict *result;
static VECTOR(request *) menu;
static unsigned clients_busy;
static bool has_disaster, has_forgetting;

static void await(bool (*holds)(void *), void *argument, const char *what)
{
    for (int64_t deadline_us = world.now_us + RECOVERY_US; !holds(argument); fiber_sleep(POLL_US))
        if (world.now_us > deadline_us)
            world_fail("no recovery: %s", what);
}

/* ---- Setting up ---- */

static bool all_serve(void *unused)
{
    (void)unused;
    for (unsigned i = 0; i < world.machine_count; i++)
        if (!nodes[i].cluster)
            return false;
    return true;
}

static void create_bucket(struct node *node, struct session *session, void *unused)
{
    struct error err;

    (void)node, (void)unused;
    if (bucket_create(session, LEDGER_BUCKET, SLICE("owner"), NULL, &err) < 0 ||
        select_bucket(session, &err) < 0 ||
        (ledger.versioned && bucket_set_versioning(session, VERSIONING_ENABLED, &err) < 0))
        world_fail("cannot create the bucket: %s", err.message);
}

static void form_cluster(unsigned node_count)
{
    unsigned drives = node_count == 1 ? 4 : node_count > 6 ? 1 : 2;
    struct profile profile =
        node_count >= 5 && dice_one_in(2) ? (struct profile){3, 2} : (struct profile){2, 1};

    world_note("%u nodes at %u+%u", node_count, profile.k, profile.m);
    for (unsigned i = 0; i < node_count; i++)
        node_boot(node_add(drives, node_count, profile));
    await(all_serve, NULL, "the cluster does not form");
    if (!node_run(node_any(), create_bucket, NULL, RECOVERY_US))
        world_fail("creating the bucket never ends");
}

static void draw_menu(void)
{
    static const struct {
        request *make;
        unsigned least, most;
    } dishes[] = {
        {request_put, 2, 8},  {request_get, 1, 8},    {request_delete, 0, 5},
        {request_list, 0, 3}, {request_upload, 0, 2}, {request_touch, 0, 1},
    };

    for (size_t i = 0; i < COUNT_OF(dishes); i++)
        for (unsigned n = dishes[i].least + dice_below(dishes[i].most - dishes[i].least + 1); n > 0; n--)
            *VECTOR_PUSH(&menu) = dishes[i].make;
}

/* ---- The bursts ---- */

static int64_t about_a_round_us(void)
{
    return 4 * (world.weather.latency_us + world.weather.sync_us);
}

static struct key *any_key(void)
{
    return &ledger.keys[dice_below(ledger.key_count)];
}

static void client(void *hot_key)
{
    fiber_sleep(dice_one_in(2) ? 0 : dice_duration(1, about_a_round_us()));
    for (unsigned n = 1 + dice_below(REQUESTS_PER_BURST_MAX); n > 0; n--)
        menu.items[dice_below(menu.count)](dice_one_in(3) ? any_key() : hot_key);
    clients_busy--;
}

static void burst(void)
{
    struct key *hot_key = any_key();

    for (unsigned n = 1 + dice_below(CLIENTS_MAX); n > 0; n--) {
        clients_busy++;
        fiber_start(NULL, client, hot_key);
    }
    for (unsigned n = dice_below(3); n > 0; n--) {
        fiber_sleep(dice_duration(about_a_round_us() / 16, 2 * about_a_round_us()));
        faults_strike();
    }
    fiber_sleep(dice_duration(about_a_round_us(), 600 * MILLISECOND_US));
}

/* ---- The reckoning ---- */

static bool members_rest(void *unused)
{
    (void)unused;
    return forgetting_is_healed() && operator_is_done();
}

static bool all_is_answered(void *unused)
{
    (void)unused;
    return clients_busy == 0 && nodes_tasks_running() == 0;
}

static bool reads_back(void *key)
{
    return request_get_through(node_any(), key, RECOVERY_US);
}

static bool versions_read_back(void *unused)
{
    (void)unused;
    return request_check_versions(node_any(), RECOVERY_US);
}

static void direct(void *node_count)
{
    ledger_init(DICE_PICK(size_t, 1, 2, 3, 5, LEDGER_KEYS_MAX), dice_one_in(4));
    draw_menu();
    faults_calm_weather();
    form_cluster(*(unsigned *)node_count ? *(unsigned *)node_count
                                         : DICE_PICK(unsigned, 1, 3, 3, 3, 3, 4, 4, 4, 5, 6));
    if (has_disaster) {
        disaster_play(burst);
    } else {
        if (has_forgetting)
            forgetting_prepare(burst);
        faults_begin(dice_one_in(2));
        if (has_forgetting)
            forgetting_begin();
        for (int i = 0; i < BURSTS; i++)
            burst();
    }
    faults_end();
    await(members_rest, NULL,
          "a node does not start, a store is not renewed, or a partition does not arrive");
    await(all_is_answered, NULL, "a request never ends");
    for (size_t i = 0; i < ledger.key_count; i++)
        await(reads_back, &ledger.keys[i], "a key cannot be read");
    recovery_judge();
    if (ledger.versioned)
        await(versions_read_back, NULL, "a version cannot be read");
    ledger_check();
}

static _Noreturn void conclude(const char *failure)
{
    *result = (struct verdict){.passed = !failure, .trace = world.trace, .nodes = world.machine_count};
    (void)snprintf(result->failure, sizeof result->failure, "%s", failure ? failure : "");
    memcpy(result->outcomes, ledger.outcomes, sizeof result->outcomes);
    (void)fflush(stdout);
    _exit(0);
}

/* The nodes' logs join the story, under their machines' names. */
static ssize_t take_log_line(void *unused, const char *line, size_t size)
{
    (void)unused;
    world_note("%.*s", (int)size - 1, line);
    return (ssize_t)size;
}

void scenario_run(uint64_t seed, bool verbose, struct verdict *verdict)
{
    unsigned node_count = seed % LARGE_EVERY == 0 ? 32 : 0;

    result = verdict;
    has_disaster = seed % DISASTER_EVERY == DISASTER_EVERY - 1;
    has_forgetting = seed % FORGETTING_EVERY == 2;
    world.verbose = verbose;
    world.on_failure = conclude;
    stderr = fopencookie(NULL, "w", (cookie_io_functions_t){.write = take_log_line});
    (void)setvbuf(stderr, NULL, _IONBF, 0);
    world_run(seed, direct, &node_count);
    conclude(NULL);
}
