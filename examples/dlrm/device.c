#include "device.h"

#include <stdlib.h>
#include <string.h>

/* Holds either memory or a set of tables. */
struct device_block {
    kern_context *owner;
    void *memory;
    kern_table_set *set;
    struct device_block *next;
};

/* The N of "KIND:N", 0 for "KIND", and -1 for any other name. */
static int card_named(const char *name, const char *kind)
{
    const size_t length = strlen(kind);
    if (strcmp(name, kind) == 0)
        return 0;
    if (strncmp(name, kind, length) != 0 || name[length] != ':')
        return -1;
    const char *number = name + length + 1;
    const size_t digits = strspn(number, "0123456789");
    return digits >= 1 && digits <= 4 && !number[digits] ? atoi(number) : -1;
}

bool device_open(device *d, const char *name, int32_t threads)
{
    const kern_cpu_options options = {.size = sizeof options, .threads = threads};
    const int cuda_card = card_named(name, "cuda"), hip_card = card_named(name, "hip");
    *d = (device){.is_host = strcmp(name, "cpu") == 0};
    if (d->is_host)
        must(kern_cpu_context_create(&options, &d->ctx));
    else if (cuda_card >= 0)
        must(kern_cuda_context_create(cuda_card, NULL, &d->ctx));
    else if (hip_card >= 0)
        must(kern_hip_context_create(hip_card, NULL, &d->ctx));
    return d->ctx != NULL;
}

void device_close(device *d)
{
    while (d->blocks) {
        struct device_block *block = d->blocks;
        d->blocks = block->next;
        kern_free(block->owner, block->memory);
        kern_table_set_destroy(block->set);
        free(block);
    }
    kern_context_destroy(d->ctx);
}

static struct device_block *add_block(device *d, kern_context *owner)
{
    struct device_block *block = allocated(malloc(sizeof *block));
    *block = (struct device_block){.owner = owner, .next = d->blocks};
    d->blocks = block;
    return block;
}

static void *alloc_block(device *d, kern_context *owner, int64_t bytes)
{
    struct device_block *block = add_block(d, owner);
    must(kern_alloc_table(owner, bytes > 0 ? bytes : 1, &block->memory));
    return block->memory;
}

void *device_alloc(device *d, int64_t bytes) { return alloc_block(d, d->ctx, bytes); }

void *host_alloc(device *d, int64_t bytes) { return memset(alloc_block(d, NULL, bytes), 0, (size_t)bytes); }

const kern_table_set *device_table_set(device *d, const kern_table *tables, int64_t count)
{
    struct device_block *block = add_block(d, NULL);
    must(kern_table_set_create(d->ctx, tables, count, NULL, 0, &block->set));
    return block->set;
}

void *to_device(device *d, const void *array, int64_t bytes)
{
    if (d->is_host)
        return (void *)array;
    void *copy = device_alloc(d, bytes);
    must(kern_copy(d->ctx, array, copy, bytes));
    return copy;
}

const void *to_host(device *d, const void *array, int64_t bytes)
{
    if (d->is_host)
        return array;
    void *copy = host_alloc(d, bytes);
    must(kern_copy(d->ctx, array, copy, bytes));
    must(kern_synchronize(d->ctx));
    return copy;
}
