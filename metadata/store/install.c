/* install.c - brings a new catalog, or a new id, into force in a store. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "metadata/store/membership.h"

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
    bool *doomed = ARENA_ARRAY(&arena, bool, old->roles.size + 1);
    bool any = false;

    for (size_t i = 0; i < old->roles.size; i++) {
        enum role was = old->roles.data[i];

        doomed[i] = gate_closed == (was != ROLE_LEFT) && !map->partitions[i].emptied &&
                    must_purge(was, roles[i], old->move_id == map->move_id);
        any |= doomed[i];
    }
    return any ? store_purge_joined(store, doomed, map, err) : 0;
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
        /* The fence of the move that brings the store in is past what was dropped without it. */
        if (!had_role || old->roles.data[i] != ROLE_MEMBER)
            slots_note_floor(store, (uint32_t)i, next->map.floor_us);
    }
    if (store_stage_entries(store, copy, &changes, err) < 0 ||
        purge_joined(store, old, &next->map, roles, false, err) < 0 || store_close_gate(store, err) < 0 ||
        purge_joined(store, old, &next->map, roles, true, err) < 0 ||
        slots_raise_floor(store, next->map.floor_us, err) < 0 ||
        membership_save(store, &saved, &changes, err) < 0) {
        free(roles);
        store_open_gate(store, NULL, NULL);
        return err->code;
    }
    plan_purge(store, &next->map, saved_roles);
    store_open_gate(store, next, roles);
    return 0;
}

static int install(struct store *store, struct installation *next, const struct catalog_copy *copy,
                   struct error *err)
{
    SCOPED(membership) old = {0};

    if (membership_load(store, &old, err) < 0)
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

/* J7. A recovery lets the rows of any store vote again. Those of partitions that it had left may be older
 * than tombstones which are gone. */
static int purge_if_recovering(struct store *store, uint64_t revision, uint32_t store_id,
                               const struct partition_map *map, struct error *err)
{
    SCOPED(arena) arena = {0};
    SCOPED(buffer) position = {0};
    bool *doomed = ARENA_ARRAY(&arena, bool, map->count);
    int recovering = store_is_in_recovery(store, revision, err);

    for (uint32_t i = 0; i < map->count; i++)
        doomed[i] = !replica_set_has(&map->partitions[i].current, store_id) &&
                    !replica_set_has(&map->partitions[i].next, store_id);
    return recovering <= 0 ? recovering : store_purge(store, doomed, map->count, &position, INT64_MAX, err);
}

/* It may have rows of any partition: its roles can be among what it forgot. */
static int leave_all(struct store *store, uint32_t store_id, const struct partition_map *map,
                     struct error *err)
{
    SCOPED(arena) arena = {0};
    SCOPED(membership) membership = {0};
    uint8_t *roles = memset(ARENA_ARRAY(&arena, uint8_t, map->count), ROLE_LEFT, map->count);

    if (membership_load(store, &membership, err) < 0 ||
        (has_missed_joining(store_id, map) &&
         store_condemn(store, store_id, "it is an old copy, from before its present id", err) < 0))
        return err->code;
    membership.store_id = store_id;
    membership.roles = slice_of(roles, map->count);
    if (store_close_gate(store, err) < 0 ||
        purge_if_recovering(store, membership.revision, store_id, map, err) < 0 ||
        membership_save(store, &membership, &(struct entry_changes){0}, err) < 0) {
        store_open_gate(store, NULL, NULL);
        return err->code;
    }
    free(store->left);
    store->left = NULL;
    store_open_gate(store, &(struct installation){.store_id = store_id}, NEW_ARRAY(uint8_t, map->count));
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
