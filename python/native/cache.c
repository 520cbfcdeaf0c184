/* The row cache, and the host memory behind it. embedding.c has the prefetch, which takes a batch. */
#include "tables.h"

static void destroy(kern_context *ctx, void *cache) { (void)kern_cache_destroy(ctx, cache); }
const handle_kind CACHE = {.name = "the cache", .destroy = destroy};

static void free_host_memory(kern_context *ctx, void *memory) { kern_free(ctx, memory); }
static const handle_kind HOST_MEMORY = {.name = "the host memory", .destroy = free_host_memory};

/* Allocates pinned memory that the device can reach. Returns a handle that owns the memory, and its
 * address. */
static PyObject *host_alloc(call *c, PyObject *const *args)
{
    use_device(c, read_i32(c, args[0], "device"), "device");
    const int64_t bytes = read_i64(c, args[1], "bytes");
    void *memory = NULL;
    RUN(c, kern_alloc_host(c->ctx, bytes, &memory));
    PyObject *owner = new_handle(c, &HOST_MEMORY, memory);
    return BUILD(c, "OK", owner, (unsigned long long)(uintptr_t)memory);
}

static PyObject *cache_create(call *c, PyObject *const *args)
{
    use_device(c, read_i32(c, args[0], "device"), "device");
    const items list = read_items(c, args[1], "tables", -1);
    kern_rows *rows = scratch(c, list.count, sizeof *rows);
    for (int64_t t = 0; rows && t < list.count; t++) {
        PyObject *const *fields = read_items(c, list.at[t], "a table", TABLE_FIELDS).at;
        if (fields)
            rows[t] = read_rows(c, fields, OR_ON_HOST | WRITTEN);
    }
    kern_cache_options options = {.size = sizeof options, .share = read_double(c, args[2], "share")};
    options.policy = (kern_cache_policy)read_choice(c, args[3], "policy", CHOICES("lru", "lfu"));
    kern_cache *cache = NULL;
    RUN(c, kern_cache_create(c->ctx, rows, list.count, &options, &cache));
    return new_handle(c, &CACHE, cache);
}

/* Arguments: (cache, ticket, array). The release runs on the current stream of the array's library. */
static PyObject *cache_release(call *c, PyObject *const *args)
{
    kern_cache *cache = read_handle(c, args[0], &CACHE);
    const int64_t ticket = read_i64(c, args[1], "ticket");
    read_array(c, args[2], "indices", ANY_TYPE);
    RUN(c, kern_cache_release(c->ctx, cache, ticket));
    return Py_None;
}

static PyObject *cache_describe(call *c, PyObject *const *args)
{
    kern_cache *cache = read_handle(c, args[0], &CACHE);
    kern_cache_info info = {.size = sizeof info};
    RUN(c, kern_cache_describe(c->ctx, cache, &info));
    return BUILD(c, "LLLLLL", (long long)info.slots, (long long)info.bytes, (long long)info.hits,
                 (long long)info.misses, (long long)info.conflict_misses, (long long)info.evictions);
}

static PyObject *cache_flush(call *c, PyObject *const *args)
{
    kern_cache *cache = read_handle(c, args[0], &CACHE);
    RUN(c, kern_cache_flush(c->ctx, cache));
    RUN(c, kern_synchronize(c->ctx));
    return Py_None;
}

static PyObject *cache_invalidate(call *c, PyObject *const *args)
{
    kern_cache *cache = read_handle(c, args[0], &CACHE);
    RUN(c, kern_cache_invalidate(c->ctx, cache));
    return Py_None;
}

const binding cache_bindings[] = {BINDING(cache_create, 4),
                                  BINDING(cache_release, 3),
                                  BINDING(cache_describe, 1),
                                  BINDING(cache_flush, 1),
                                  BINDING(cache_invalidate, 1),
                                  BINDING(host_alloc, 2),
                                  {0}};
