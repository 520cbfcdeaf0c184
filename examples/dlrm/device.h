/* A kern context and the memory that a run takes from it. Nothing else here knows what the device is. */
#ifndef DLRM_DEVICE_H
#define DLRM_DEVICE_H

#include <kern/kern.h>

#include "../common/common.h"

typedef struct device {
    kern_context *ctx;
    bool is_host; /* its memory is the program's own */
    struct device_block *blocks;
} device;

/* Returns false unless `name` is cpu, cuda or cuda:N. With 0 `threads` the CPU has its default. */
bool device_open(device *d, const char *name, int32_t threads);

/* Frees the context, and all that the calls below gave. */
void device_close(device *d);

void *device_alloc(device *d, int64_t bytes);

/* Zeros in the host's memory. */
void *host_alloc(device *d, int64_t bytes);

/* The same bytes where the other side can read them: a copy, or on the CPU the array itself. */
void *to_device(device *d, const void *array, int64_t bytes);
const void *to_host(device *d, const void *array, int64_t bytes);

#endif
