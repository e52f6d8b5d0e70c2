/* reform.c - the operator's word to give stores up for good, and to resume reclaim afterwards. */
#include "server/topology/reform.h"
#include "server/node/change.h"
#include "server/node/renewal.h"
#include "server/node/state.h"
#include "server/node/view.h"
#include "tarn/base/log.h"
#include "tarn/members.h"
#include "tarn/record_moves.h"

struct order {
    struct cluster *cluster;
    struct reform reform;
};

static bool has_forgotten(struct cluster *cluster, uint32_t id)
{
    LOCK_SCOPE(&cluster->health_mutex);
    const struct device_health *store = health_store(&cluster->health, id);

    return store && store->forgotten;
}

/* Those of the stores that have only forgotten go on under new ids. */
static int renew_and_reform(struct catalog *draft, void *argument, struct error *err)
{
    struct order *order = argument;
    struct reform reform = order->reform;
    SCOPED(member_set) online = cluster_online_members(order->cluster);
    uint32_t *renewed = ARENA_ARRAY(&draft->arena, uint32_t, reform.count + 1);

    for (size_t i = 0; i < reform.count; i++) {
        const struct device_entry *store = catalog_store(draft, reform.abandoned[i]);

        if (!store || store->state == MEMBER_ABANDONED || !has_forgotten(order->cluster, store->id))
            continue;
        renewed[i] = catalog_renew_store(draft, store->id);
        member_set_add(&online, renewed[i]);
    }
    reform.online = &online;
    reform.renewed = renewed;
    int code = reform_partitions(draft, &reform, err);
    order->reform.outcome = reform.outcome;
    if (reform_may_lose_records(reform.outcome))
        draft->scrub_ticket = registers_now_us(order->cluster->registers);
    return code;
}

/* No tombstone of a partition that lacks a store is dropped, so the floors hold until the change is made. */
static int ask_for_floors(struct order *order, struct arena *arena, struct error *err)
{
    SCOPED(member_set) online = cluster_online_members(order->cluster);
    SCOPED(session) session;
    bool any_has_forgotten = false;

    session_init(&session, order->cluster);
    for (size_t i = 0; i < order->reform.count; i++)
        any_has_forgotten |= has_forgotten(order->cluster, order->reform.abandoned[i]);
    uint64_t *floors_us = ARENA_ARRAY(arena, uint64_t, session.catalog->map.count);
    for (size_t i = 0; any_has_forgotten && i < session.catalog->stores.count; i++) {
        const struct device_entry *store = &session.catalog->stores.items[i];

        if (member_set_has(&online, store->id) &&
            register_lower_floors(&session.caller, (struct store_address){store->id, store->node}, floors_us,
                                  err) < 0)
            return error_wrap(err, "nothing was changed, since a surviving store does not answer; try again");
    }
    order->reform.floors_us = floors_us;
    return 0;
}

int cluster_reform(struct cluster *cluster, const uint32_t *abandoned, size_t count,
                   struct reform_outcome *out, struct error *err)
{
    struct order order = {cluster, {.abandoned = abandoned, .count = count}};
    SCOPED(arena) arena = {0};

    if (ask_for_floors(&order, &arena, err) < 0 ||
        change_overruling(cluster, renew_and_reform, &order, err) < 0)
        return err->code;
    *out = order.reform.outcome;
    log_warning("%zu stores are given up: %u partitions are re-formed from survivors, and %u start empty",
                count, out->with_survivors, out->emptied);
    return 0;
}

static int resume_reclaim(struct catalog *draft, void *argument, struct error *err)
{
    bool changed = false;

    if (draft->scrub_ticket != *(const uint64_t *)argument)
        return error_set(err, ERR_CONFLICT, "partitions were re-formed or restored meanwhile: repeat this");
    for (uint32_t i = 0; i < draft->map.count; i++) {
        changed |= draft->map.partitions[i].reclaim_suspended;
        draft->map.partitions[i].reclaim_suspended = false;
        draft->map.partitions[i].emptied = false;
        draft->map.partitions[i].salvage_after_us = 0;
    }
    draft->fork = (struct slice){0};
    return changed;
}

int cluster_resume_reclaim(struct cluster *cluster, uint64_t scrub_ticket, struct error *err)
{
    return cluster_change(cluster, resume_reclaim, &scrub_ticket, err);
}
