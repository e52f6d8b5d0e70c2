#include "tools/doctor/disks.h"

#include <dirent.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define LAYERS_MAX 1024

typedef VECTOR(const char *) layer_list;

static bool add_lower_layers(const char *device, layer_list *layers, struct arena *arena)
{
    DIR *slaves = opendir(arena_printf(arena, "%s/slaves", device));
    size_t before = layers->count;

    if (!slaves)
        return false;
    for (const struct dirent *entry; (entry = readdir(slaves));)
        if (entry->d_name[0] != '.')
            *ARENA_PUSH(arena, layers) = arena_printf(arena, "%s/slaves/%s", device, entry->d_name);
    closedir(slaves);
    return layers->count > before;
}

struct disks disks_under(dev_t device, struct arena *arena)
{
    const char *number = arena_printf(arena, "%u:%u", major(device), minor(device));
    struct disks disks = {0};
    layer_list layers = {0};
    char path[PATH_MAX];

    *ARENA_PUSH(arena, &layers) = arena_printf(arena, "/sys/dev/block/%s", number);
    for (size_t i = 0; i < MIN(layers.count, LAYERS_MAX); i++) {
        if (!realpath(layers.items[i], path))
            continue;
        char *whole = access(arena_printf(arena, "%s/partition", path), F_OK) == 0 ? dirname(path) : path;
        if (!add_lower_layers(whole, &layers, arena))
            *ARENA_PUSH(arena, &disks.names) = arena_printf(arena, "/dev/%s", basename(whole));
    }
    if (disks.names.count == 0)
        *ARENA_PUSH(arena, &disks.names) = arena_printf(arena, "device %s", number);
    return disks;
}

const char *disks_shared(const struct disks *a, const struct disks *b)
{
    for (size_t i = 0; i < a->names.count; i++)
        for (size_t j = 0; j < b->names.count; j++)
            if (strcmp(a->names.items[i], b->names.items[j]) == 0)
                return a->names.items[i];
    return NULL;
}
