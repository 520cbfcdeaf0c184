/* A kern context and the memory that a run takes from it. Only device.c names the kinds of device. */
#ifndef DLRM_DEVICE_H
#define DLRM_DEVICE_H

#include <kern/kern.h>

#include "../common/common.h"

typedef struct device {
    kern_context *ctx;
    bool is_host; /* the device is the CPU, so the program can read its memory */
    struct device_block *blocks;
} device;

/* Returns false unless `name` is cpu, cuda[:N] or hip[:N]. With 0 `threads` the CPU gets kern's default
 * number. */
bool device_open(device *d, const char *name, int32_t threads);

/* Frees the context, and all that the calls below returned. */
void device_close(device *d);

void *device_alloc(device *d, int64_t bytes);

/* Zeroed memory on the host. */
void *host_alloc(device *d, int64_t bytes);

/* Has kern check some tables once, for all later calls on them. */
const kern_table_set *device_table_set(device *d, const kern_table *tables, int64_t count);

/* Each returns the array where the device, or the host, can read it: a copy, or on the CPU the array itself.
 */
void *to_device(device *d, const void *array, int64_t bytes);
const void *to_host(device *d, const void *array, int64_t bytes);

#endif
