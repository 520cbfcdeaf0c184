#include "cpu/tier.h"
#include "support.h"

static kern_context *contexts[CONTEXT_KINDS];

/* A host may run tasks in any order, and need not use threads at all. */
static void run_backward(void *pool, int32_t count, kern_task *task, void *work)
{
    (void)pool;
    while (count-- > 0)
        task(work, count);
}

/* Undoes what a test has pretended. Asking the CPU again each time is slow in a virtual machine. */
static void restore_cpu(void)
{
    static int features, cache_bytes;
    if (!features) {
        features = kerni_detect_cpu();
        cache_bytes = kerni_detected_cache_bytes;
    }
    kerni_detected_features = features;
    kerni_detected_cache_bytes = cache_bytes;
}

kern_context *use_context_kind(int context_kind)
{
    restore_cpu();
    if (context_kind == ON_CALLER_STREAMING || context_kind == ON_HOST_POOL_STREAMING)
        atomic_store(&kerni_detected_cache_bytes, 0);
    atomic_store(&kerni_detected_intel, context_kind == ON_CALLER_STREAMING || context_kind == ON_KERN_POOL);
    atomic_store(&kerni_detected_zen4, context_kind == ON_CALLER || context_kind == ON_CALLER_STREAMING);

    kern_cpu_options options = {.size = sizeof options, .threads = 3};
    if (context_kind == ON_HOST_POOL_STREAMING)
        options = (kern_cpu_options){.size = sizeof options, .threads = 7, .parallel_for = run_backward};
    if (context_kind >= ON_KERN_POOL && !contexts[context_kind])
        ASSERT_OK(kern_cpu_context_create(&options, &contexts[context_kind]));
    return contexts[context_kind];
}

void release_context_kinds(void)
{
    for (int context_kind = 0; context_kind < CONTEXT_KINDS; context_kind++) {
        kern_context_destroy(contexts[context_kind]);
        contexts[context_kind] = NULL;
    }
}
