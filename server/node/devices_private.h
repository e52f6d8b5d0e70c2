/* devices_private.h - what devices.c offers devices_late.c. */
#ifndef SERVER_NODE_DEVICES_PRIVATE_H
#define SERVER_NODE_DEVICES_PRIVATE_H

#include "server/node/devices.h"

#define UUID_BYTES 16

static inline const char *device_kind(const struct device *device)
{
    return device->is_store ? "store" : "drive";
}

static inline bool device_is_open(const struct device *device)
{
    return device->drive || device->store;
}

int device_open(const struct devices *devices, struct device *device, struct error *err) MUST_CHECK;
/* A broken device is offline. Only what would hold for all of them is an error. */
int device_try(struct devices *devices, struct device *device, struct error *err) MUST_CHECK;
/* Before formatting. A missing folder is made, unless its path looks mistyped: it would lie on the wrong
 * disk. */
int device_check_path(const struct devices *devices, const struct device *device,
                      struct error *err) MUST_CHECK;
/* Closes it for good. */
void device_refuse(struct devices *devices, struct device *device, const char *trouble);
int devices_check_no_clones(const struct devices *devices, struct error *err) MUST_CHECK;

#endif
