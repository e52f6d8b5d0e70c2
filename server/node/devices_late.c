/* devices_late.c - folders that were added while the node served, and those that come back. */
#include <string.h>

#include "server/node/devices_private.h"
#include "tarn/base/log.h"
#include "tarn/drive.h"
#include "tarn/store.h"

static struct device *append(struct devices *devices, struct slice path, bool is_store)
{
    struct device *all = ARENA_ARRAY(&devices->arena, struct device, devices->count + 2);

    for (size_t i = 0; i < devices->count; i++) {
        all[i] = devices->all[i];
        all[i].on_drive = all[i].on_drive ? all + (all[i].on_drive - devices->all) : NULL;
    }
    devices->all = all;
    struct device *device = &all[devices->count++];
    *device = (struct device){.path = arena_string(&devices->arena, path), .is_store = is_store};
    if (!is_store)
        all[devices->count++] =
            (struct device){.path = arena_printf(&devices->arena, "%s/" DRIVE_STORE_FOLDER, device->path),
                            .is_store = true,
                            .on_drive = device};
    return device;
}

/* Whether one of the devices is this one, and open. */
static bool holds(const struct devices *devices, const struct device_entry *entry,
                  const struct device *except)
{
    for (const struct device *device = devices->all; device < devices->all + devices->count; device++)
        if (device != except && device_is_open(device) &&
            memcmp(device_uuid(device), entry->uuid, UUID_BYTES) == 0)
            return true;
    return false;
}

static void list_added(struct devices *devices, const struct device_entry *entry, bool is_store)
{
    for (size_t i = 0; i < devices->count; i++)
        if (slice_is(entry->path, devices->all[i].path))
            return;
    if (!holds(devices, entry, NULL))
        append(devices, entry->path, is_store);
}

void devices_list_added(struct devices *devices, const struct catalog *catalog, uint32_t node)
{
    for (size_t i = 0; i < catalog->drives.count; i++)
        if (catalog->drives.items[i].node == node && catalog->drives.items[i].added)
            list_added(devices, &catalog->drives.items[i], false);
    for (size_t i = 0; i < catalog->stores.count; i++)
        if (catalog->stores.items[i].node == node && catalog->stores.items[i].added)
            list_added(devices, &catalog->stores.items[i], true);
}

int devices_open_added(struct devices *devices, const struct catalog *catalog, uint32_t node,
                       struct error *err)
{
    size_t first = devices->count;

    devices_list_added(devices, catalog, node);
    for (struct device *device = devices->all + first; device < devices->all + devices->count; device++)
        if ((!device->on_drive || device_find(device->on_drive, catalog)) &&
            device_try(devices, device, err) < 0)
            return err->code;
    return devices_check_no_clones(devices, err);
}

static bool has_served(const struct device *device, const struct catalog *catalog)
{
    SCOPED(buffer) copy = {0};
    struct error err;

    return device->label.node != 0 || device_find(device, catalog) ||
           (device->store && store_read_catalog(device->store, &copy, &err) != ERR_NOT_FOUND);
}

int device_take_blank(struct devices *devices, struct device *device, const struct catalog *catalog,
                      struct error *err)
{
    int code = device_check_path(devices, device, err);

    if (code == 0 && !device_is_open(device)) {
        code =
            device->is_store ? store_format(device->path, err) : drive_format(device->path, SLICE(""), err);
        if (code == 0 || code == ERR_EXISTS)
            code = device_open(devices, device, err);
    }
    if (code == 0 && has_served(device, catalog))
        code = error_set(
            err, ERR_CONFLICT,
            "it holds a %s that has been in use: if nothing on it is needed, empty the folder first",
            device_kind(device));
    if (code < 0) {
        store_close(device->store);
        drive_close(device->drive);
        device->store = NULL;
        device->drive = NULL;
    }
    return code;
}

struct device *devices_add(struct devices *devices, const struct catalog *catalog, const char *path,
                           bool is_store, struct error *err)
{
    struct device blank = {.path = path, .is_store = is_store};

    if (device_take_blank(devices, &blank, catalog, err) < 0)
        return NULL;
    for (size_t i = 0; i < devices->count; i++)
        devices->all[i].refused |= strcmp(devices->all[i].path, path) == 0;
    struct device *device = append(devices, slice_from(path), is_store);
    device->drive = blank.drive;
    device->store = blank.store;
    return device;
}

static bool is_missed(const struct devices *devices, const struct device *device,
                      const struct catalog *catalog, uint32_t node)
{
    const struct device_entry *entries = device->is_store ? catalog->stores.items : catalog->drives.items;
    size_t count = device->is_store ? catalog->stores.count : catalog->drives.count;

    for (size_t i = 0; i < count; i++)
        if (entries[i].node == node && slice_is(entries[i].path, device->path) &&
            !holds(devices, &entries[i], NULL))
            return true;
    return false;
}

/* The catalog that refused it may have come from an old copy of a store. */
static bool is_listed_after_all(const struct device *device, const struct catalog *catalog, uint32_t node)
{
    const struct device_entry *entries = device->is_store ? catalog->stores.items : catalog->drives.items;
    size_t count = device->is_store ? catalog->stores.count : catalog->drives.count;

    for (size_t i = 0; i < count; i++)
        if (entries[i].node == node && memcmp(entries[i].uuid, device->refused_uuid, UUID_BYTES) == 0)
            return true;
    return false;
}

bool device_reopen(struct devices *devices, struct device *device, const struct catalog *catalog,
                   uint32_t node)
{
    struct error err;

    device->refused = device->refused && !is_listed_after_all(device, catalog, node);
    if (device_is_open(device) || device->refused || (device->on_drive && device->on_drive->refused) ||
        !is_missed(devices, device, catalog, node) ||
        (device_open(devices, device, &err) < 0 && !device_is_open(device)))
        return false;
    const struct device_entry *entry = device_find(device, catalog);
    if (!entry || entry->node != node || holds(devices, entry, device)) {
        device_refuse(devices, device, "the catalog does not list it for this node");
        return false;
    }
    log_info("%s '%s' is back", device_kind(device), device->path);
    return true;
}
