#include "tools/cli/follow.h"

#include "tarn/base/clock.h"
#include "tarn/base/json.h"

#define POLL_MS_MIN 100
#define POLL_MS_MAX SECOND_MS
#define PROGRESS_EVERY_MS (2 * SECOND_MS)
/* The work goes on in the servers, so a wait outlasts a restart of the one that it asks. */
#define OUTAGE_PATIENCE_MS MINUTE_MS

const struct option wait_options[] = {
    {"wait", NULL, option_switch, offsetof(struct wait_flags, wait), "show progress until it has ended", 0},
    {0},
};

static int ask_again(struct invocation *invocation, const struct goal *goal, json_t **reply,
                     struct error *err)
{
    json_auto_t *body = json_pack("{sI}", "ticket", (json_int_t)json_integer_of(*reply, "ticket"));
    int64_t give_up_ms = clock_monotonic_ms() + OUTAGE_PATIENCE_MS;
    json_t *newer = NULL;

    while (client_admin(invocation->client, "POST", goal->route, goal->query, body, &newer, err) < 0) {
        if ((err->code != ERR_UNAVAILABLE && err->code != ERR_TIMEOUT) || clock_monotonic_ms() >= give_up_ms)
            return err->code;
        clock_sleep_us(POLL_MS_MAX * 1000);
    }
    json_decref(*reply);
    *reply = newer;
    return 0;
}

/* Progress goes to standard error, so that standard output holds the result alone. */
int follow_goal(struct invocation *invocation, const struct goal *goal, json_t **reply, struct error *err)
{
    const struct wait_flags *flags = invocation->values;
    int64_t progress_ms = clock_monotonic_ms() + PROGRESS_EVERY_MS / 2;

    if (client_admin(invocation->client, "POST", goal->route, goal->query, NULL, reply, err) < 0)
        return err->code;
    for (int64_t poll_ms = POLL_MS_MIN; flags->wait && !goal->is_reached(*reply); poll_ms += poll_ms / 8) {
        SCOPED(arena) arena = {0};

        if (clock_monotonic_ms() >= progress_ms) {
            (void)fprintf(stderr, "%s\n", goal->describe(&arena, *reply));
            progress_ms = clock_monotonic_ms() + PROGRESS_EVERY_MS;
        }
        poll_ms = MIN(poll_ms, POLL_MS_MAX);
        clock_sleep_us(poll_ms * 1000);
        if (ask_again(invocation, goal, reply, err) < 0)
            return err->code;
    }
    return 0;
}
