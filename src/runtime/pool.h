/* kern's own thread pool. */
#ifndef KERNI_RUNTIME_POOL_H
#define KERNI_RUNTIME_POOL_H

#include "kern/context.h"

typedef struct kerni_pool kerni_pool;

/* The memory that a pool of `threads` needs. The calling thread counts as one. */
size_t kerni_pool_bytes(int32_t threads);

/* Starts a pool in memory that is aligned to a cache line. On failure no thread is left running. */
kern_status kerni_pool_start(kerni_pool *pool, int32_t threads);

void kerni_pool_stop(kerni_pool *pool);

/* A `parallel_for`, as kern_cpu_options describes it. */
void kerni_pool_run(void *pool, int32_t count, kern_task *task, void *work);

#endif
