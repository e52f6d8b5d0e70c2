/* install.c - a store's copy of the catalog, the partitions that it votes on, and the revision gate. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "metadata/store/entries.h"
#include "tarn/base/clock.h"

#define MEMBERSHIP_FORMAT "TMEM"
#define GATE_WAIT_MS 500
#define PURGE_SLICE_MS 100
#define DRAIN_WAIT_MS (10 * SECOND_MS)

/* As it is on disk; zero before the first installation. */
struct membership {
    struct buffer sealed;
    uint32_t store_id;
    uint64_t revision, move_id;
    struct slice roles, catalog;
};

static const struct field membership_fields[] = {
    FIELD(1, membership, store_id, .always = true),
    FIELD(2, membership, revision, .always = true),
    FIELD(3, membership, roles, .always = true),
    FIELD(4, membership, catalog, .always = true),
    FIELD(5, membership, move_id),
};
static SCHEMA(membership_schema, membership, membership_fields, "a store's membership");

static void membership_release(struct membership *membership)
{
    buffer_release(&membership->sealed);
}

static int load_membership(struct store *store, struct membership *out, struct error *err)
{
    struct slice message;

    if (store_load_state(store->kv, MEMBERSHIP_FORMAT, &out->sealed, &message, err) < 0)
        return err->code;
    return schema_decode_more(&membership_schema, message, NULL, out, err);
}

static int save_membership(struct store *store, const struct membership *next,
                           const struct entry_changes *changes, struct error *err)
{
    SCOPED(buffer) message = {0};
    struct kv_batch *batch = kv_batch_new(store->kv);

    schema_encode(&membership_schema, next, &message);
    batch_switch_entries(batch, changes);
    store_put_state(batch, MEMBERSHIP_FORMAT, buffer_slice(&message));
    return store_commit(store, batch, true, err);
}

int store_load_id(struct store *store, uint32_t *out, struct error *err)
{
    SCOPED(membership) membership = {0};

    if (load_membership(store, &membership, err) < 0)
        return err->code;
    *out = membership.store_id;
    return 0;
}

int store_read_catalog(struct store *store, struct buffer *out, struct error *err)
{
    SCOPED(membership) membership = {0};

    if (store_use(store, err) < 0)
        return err->code;
    int status = load_membership(store, &membership, err);
    store_unuse(store);
    if (status < 0)
        return status;
    if (membership.catalog.size == 0)
        return error_set(err, ERR_NOT_FOUND, "the store in '%s' has no catalog yet", store->path);
    buffer_add(out, membership.catalog);
    return 0;
}

/* ---- The gate ---- */

static bool is_behind(const struct store *store, uint64_t revision)
{
    return store->gate_closed || store->installed.map.count == 0 || store->installed.map.revision < revision;
}

int store_enter(struct store *store, uint64_t revision, int64_t deadline_ms, struct error *err)
{
    LOCK_SCOPE(&store->lock);

    if (store->id < store->void_below)
        return store_refuse_forgotten(store, err);
    if (store->online && is_behind(store, revision) && !store_is_stalled(store)) {
        int64_t until_ms = clock_monotonic_ms() + GATE_WAIT_MS;

        while (store->online && is_behind(store, revision) &&
               condition_wait_until(&store->changed, &store->lock, MIN(until_ms, deadline_ms)))
            continue;
    }
    /* Also when it is offline: after a move, it may be the only store that an old caller knows. */
    if (store->installed.map.revision > revision)
        return error_set(err, ERR_STALE, "the catalog has moved on to revision %" PRIu64,
                         store->installed.map.revision);
    if (!store->online)
        return error_set(err, ERR_UNAVAILABLE, "the store in '%s' is offline", store->path);
    if (is_behind(store, revision))
        return error_set(err, ERR_BUSY, "the store in '%s' does not have catalog revision %" PRIu64 " yet",
                         store->path, revision);
    store->users++;
    store->calls++;
    return 0;
}

void store_leave(struct store *store)
{
    LOCK_SCOPE(&store->lock);

    store->users--;
    if (--store->calls == 0 && store->gate_closed)
        condition_broadcast(&store->changed);
}

bool store_votes_on(const struct store *store, struct slice row_key)
{
    return store->roles[row_key_partition(row_key, store->installed.map.count)] != ROLE_NONE;
}

static int close_gate(struct store *store, struct error *err)
{
    LOCK_SCOPE(&store->lock);
    int64_t until_ms = clock_monotonic_ms() + DRAIN_WAIT_MS;

    store->gate_closed = true;
    while (store->calls > 0)
        if (!condition_wait_until(&store->changed, &store->lock, until_ms))
            return error_set(err, ERR_TIMEOUT, "its calls do not end");
    return 0;
}

/* With `roles`, `next` comes into force. It takes both over. */
static void open_gate(struct store *store, struct installation *next, uint8_t *roles)
{
    LOCK_SCOPE(&store->lock);

    if (roles) {
        installation_release(&store->installed);
        store->id = next->store_id;
        store->installed = *next;
        *next = (struct installation){0};
        free(store->roles);
        store->roles = roles;
    }
    store->gate_closed = false;
    condition_broadcast(&store->changed);
}

/* ---- Installing ---- */

static void copy_map(struct partition_map *to, const struct partition_map *from)
{
    free(to->partitions);
    *to = *from;
    to->partitions = NEW_ARRAY(struct partition, from->count);
    memcpy(to->partitions, from->partitions, from->count * sizeof *to->partitions);
}

void store_update_map(struct store *store, struct partition_map *map)
{
    LOCK_SCOPE(&store->lock);

    if (store->installed.map.count > 0 && (map->count == 0 || store->installed.map.revision > map->revision))
        copy_map(map, &store->installed.map);
}

void installation_release(struct installation *installation)
{
    free(installation->map.partitions);
    *installation = (struct installation){0};
}

static uint8_t *find_roles(const struct installation *next)
{
    uint8_t *roles = NEW_ARRAY(uint8_t, next->map.count);

    for (uint32_t i = 0; i < next->map.count; i++)
        if (replica_set_has(&next->map.partitions[i].current, next->store_id))
            roles[i] = ROLE_MEMBER;
        else if (replica_set_has(&next->map.partitions[i].next, next->store_id))
            roles[i] = ROLE_JOINING;
    return roles;
}

/* Rows from an earlier membership could outlive their tombstones, and bring deleted records back. A store may
 * have missed the revision in which it left, but no move ends before its joiners have seen it. */
static bool must_purge(enum role was, enum role role, bool same_move)
{
    if (role == ROLE_JOINING)
        return was == ROLE_JOINING ? !same_move : was != ROLE_NONE;
    return role == ROLE_MEMBER && was == ROLE_LEFT;
}

/* Purging takes long, so the gate closes only for the partitions that the store still serves. In an emptied
 * one, its old rows may be all there is of some records, so they vote again. */
static int purge_joined(struct store *store, const struct membership *old, const struct partition_map *map,
                        const uint8_t *roles, bool gate_closed, struct error *err)
{
    SCOPED(arena) arena = {0};
    SCOPED(buffer) position = {0};
    bool *doomed = ARENA_ARRAY(&arena, bool, old->roles.size + 1);
    bool any = false;

    for (size_t i = 0; i < old->roles.size; i++) {
        enum role was = old->roles.data[i];

        doomed[i] = gate_closed == (was != ROLE_LEFT) && !map->partitions[i].emptied &&
                    must_purge(was, roles[i], old->move_id == map->move_id);
        any |= doomed[i];
    }
    return any ? store_purge(store, doomed, (uint32_t)old->roles.size, &position, INT64_MAX, err) : 0;
}

/* A partition that has been re-formed may yet lose its survivors too. */
static void plan_purge(struct store *store, const struct partition_map *map, const uint8_t *saved_roles)
{
    bool *left = NEW_ARRAY(bool, map->count);
    bool any = false;

    for (uint32_t i = 0; i < map->count; i++) {
        left[i] = saved_roles[i] == ROLE_LEFT && !map->partitions[i].reclaim_suspended;
        any |= left[i];
    }
    if (!store->left || memcmp(left, store->left, map->count * sizeof *left) != 0)
        store->purge_position.size = 0;
    free(store->left);
    store->left = any ? left : NULL;
    if (!any)
        free(left);
}

static int switch_over(struct store *store, const struct membership *old, struct installation *next,
                       const struct catalog_copy *copy, struct error *err)
{
    SCOPED(arena) arena = {0};
    SCOPED(entry_changes) changes = {0};
    uint8_t *roles = find_roles(next);
    uint8_t *saved_roles = ARENA_ARRAY(&arena, uint8_t, next->map.count);
    struct membership saved = {.store_id = next->store_id,
                               .revision = next->map.revision,
                               .move_id = next->map.move_id,
                               .roles = slice_of(saved_roles, next->map.count),
                               .catalog = copy->root};

    for (size_t i = 0; i < next->map.count; i++) {
        bool had_role = i < old->roles.size && old->roles.data[i] != ROLE_NONE;

        saved_roles[i] = roles[i] == ROLE_NONE && had_role ? ROLE_LEFT : roles[i];
    }
    if (store_stage_entries(store, copy, &changes, err) < 0 ||
        purge_joined(store, old, &next->map, roles, false, err) < 0 || close_gate(store, err) < 0 ||
        purge_joined(store, old, &next->map, roles, true, err) < 0 ||
        slots_raise_floor(store, next->map.floor_us, err) < 0 ||
        save_membership(store, &saved, &changes, err) < 0) {
        free(roles);
        open_gate(store, NULL, NULL);
        return err->code;
    }
    plan_purge(store, &next->map, saved_roles);
    open_gate(store, next, roles);
    return 0;
}

static int install(struct store *store, struct installation *next, const struct catalog_copy *copy,
                   struct error *err)
{
    SCOPED(membership) old = {0};

    if (load_membership(store, &old, err) < 0)
        return err->code;
    if (old.store_id != 0 && old.store_id != next->store_id)
        return error_set(err, ERR_CONFLICT, "it is store %u, not store %u", old.store_id, next->store_id);
    if (old.roles.size != 0 && old.roles.size != next->map.count)
        return error_set(err, ERR_CONFLICT, "it has %zu partitions, not %u", old.roles.size, next->map.count);
    if (next->map.revision < old.revision)
        return 0;
    if (copy->since > 0 && copy->since != old.revision)
        return error_set(err, ERR_STALE, "it has revision %" PRIu64 ", not %" PRIu64, old.revision,
                         copy->since);
    return switch_over(store, &old, next, copy, err);
}

int store_install_catalog(struct store *store, uint32_t store_id, const struct partition_map *map,
                          const struct catalog_copy *copy, struct error *err)
{
    SCOPED(installation) next = {.store_id = store_id};

    if (map->hash != PARTITION_HASH_XXH3 || map->count == 0)
        return error_set(err, ERR_UNSUPPORTED, "the catalog's partition map is empty or of an unknown kind");
    LOCK_SCOPE(&store->maintenance);
    if (store->installed.map.count > 0 && map->revision <= store->installed.map.revision)
        return 0;
    if (store_use(store, err) < 0)
        return err->code;
    copy_map(&next.map, map);
    int status = install(store, &next, copy, err);
    store_unuse(store);
    return status < 0 ? error_wrap(err, "cannot install the catalog in '%s'", store->path) : 0;
}

/* ---- Taking a new id ---- */

/* A move ends only once its joiners have seen it. So another copy of this folder has served under the id. */
static bool has_missed_joining(uint32_t store_id, const struct partition_map *map)
{
    for (uint32_t i = 0; i < map->count; i++)
        if (replica_set_has(&map->partitions[i].current, store_id) && !map->partitions[i].emptied)
            return true;
    return false;
}

/* It may have rows of any partition: its roles can be among what it forgot. */
static int leave_all(struct store *store, uint32_t store_id, const struct partition_map *map,
                     struct error *err)
{
    SCOPED(arena) arena = {0};
    SCOPED(membership) membership = {0};
    uint8_t *roles = memset(ARENA_ARRAY(&arena, uint8_t, map->count), ROLE_LEFT, map->count);

    if (load_membership(store, &membership, err) < 0 ||
        (has_missed_joining(store_id, map) &&
         store_condemn(store, store_id, "it is an old copy, from before its present id", err) < 0))
        return err->code;
    membership.store_id = store_id;
    membership.roles = slice_of(roles, map->count);
    if (close_gate(store, err) < 0 ||
        save_membership(store, &membership, &(struct entry_changes){0}, err) < 0) {
        open_gate(store, NULL, NULL);
        return err->code;
    }
    free(store->left);
    store->left = NULL;
    open_gate(store, &(struct installation){.store_id = store_id}, NEW_ARRAY(uint8_t, map->count));
    return 0;
}

int store_take_id(struct store *store, uint32_t store_id, const struct partition_map *map, struct error *err)
{
    LOCK_SCOPE(&store->maintenance);

    if (store_id < store->id)
        return error_set(err, ERR_STALE, "it is store %u already", store->id);
    if (store_id == store->id || (store->id == 0 && !store_has_forgotten(store)))
        return 0;
    if (store_use(store, err) < 0)
        return err->code;
    int status = leave_all(store, store_id, map, err);
    store_unuse(store);
    return status;
}

/* ---- Partitions that the store has left ---- */

/* The sync makes the purge durable too. */
static int save_as_purged(struct store *store, struct error *err)
{
    SCOPED(arena) arena = {0};
    SCOPED(membership) membership = {0};

    if (load_membership(store, &membership, err) < 0)
        return err->code;
    uint8_t *roles = ARENA_ARRAY(&arena, uint8_t, membership.roles.size + 1);
    for (size_t i = 0; i < membership.roles.size; i++)
        roles[i] = store->left[i] ? ROLE_NONE : membership.roles.data[i];
    membership.roles.data = roles;
    if (save_membership(store, &membership, &(struct entry_changes){0}, err) < 0)
        return err->code;
    free(store->left);
    store->left = NULL;
    return 0;
}

void store_hold_purge(struct store *store, bool held)
{
    LOCK_SCOPE(&store->maintenance);
    store->purge_held = held;
}

int store_purge_left(struct store *store, struct error *err)
{
    if (!store->left || store->purge_held)
        return 0;
    if (store_use(store, err) < 0)
        return err->code;
    int status = store_purge(store, store->left, store->installed.map.count, &store->purge_position,
                             clock_monotonic_ms() + PURGE_SLICE_MS, err);
    if (status == 1)
        status = save_as_purged(store, err);
    store_unuse(store);
    return status;
}
