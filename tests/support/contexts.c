/* The ways to run a call. */
#include "cpu/tier.h"
#include "support.h"

static kern_context *contexts[SETUPS];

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
    static int tier, cache_bytes;
    static bool dot_products;
    if (tier == KERNI_UNDETECTED) {
        tier = kerni_detect_cpu();
        cache_bytes = kerni_detected_cache_bytes;
        dot_products = kerni_detected_dot_products;
    }
    kerni_detected_tier = tier;
    kerni_detected_cache_bytes = cache_bytes;
    kerni_detected_dot_products = dot_products;
}

kern_context *use_setup(int setup)
{
    restore_cpu();
    /* Pretending to have no cache takes the streaming paths without tens of megabytes of data. */
    if (setup % 2 == 1)
        atomic_store(&kerni_detected_cache_bytes, 0);
    atomic_store(&kerni_detected_intel, setup == 1 || setup == 2);

    kern_cpu_options options = {.size = sizeof options, .threads = 3};
    if (setup == 3)
        options = (kern_cpu_options){.size = sizeof options, .threads = 7, .parallel_for = run_backward};
    if (setup >= 2 && !contexts[setup])
        ASSERT_OK(kern_cpu_context_create(&options, &contexts[setup]));
    return contexts[setup];
}

void release_setups(void)
{
    for (int setup = 0; setup < SETUPS; setup++) {
        kern_context_destroy(contexts[setup]);
        contexts[setup] = NULL;
    }
}
