/* Every generator from many threads at once, and in the child of a fork(). */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "generators.h"
#include "tests/support/support.h"

typedef struct caller {
    pthread_t thread;
    kern_context *ctx;
    uint64_t digest;
} caller;

static void *run_generators(void *argument)
{
    caller *self = argument;
    self->digest = run_sampled_rounds((run_options){.ctx = self->ctx});
    return NULL;
}

/* The threads also race to make the process's first call of kern. */
START_TEST(threads_do_not_disturb_each_other)
{
    const kern_cpu_options options = {.size = sizeof options, .threads = 3};
    caller callers[4] = {0};
    for (int i = 0; i < COUNT(callers); i++) {
        if (i % 2 == 1)
            ASSERT_OK(kern_cpu_context_create(&options, &callers[i].ctx));
        ck_assert_int_eq(pthread_create(&callers[i].thread, NULL, run_generators, &callers[i]), 0);
    }
    for (int i = 0; i < COUNT(callers); i++) {
        ck_assert_int_eq(pthread_join(callers[i].thread, NULL), 0);
        ck_assert_uint_eq(callers[i].digest, callers[0].digest);
        kern_context_destroy(callers[i].ctx);
    }
}
END_TEST

static atomic_bool has_made_a_call, stop;

static void *keep_busy(void *ctx)
{
    static float x[1 << 18];
    float min, max;
    for (; !stop; has_made_a_call = true)
        if (kern_min_max(ctx, KERN_F32, x, COUNT(x), &min, &max) != KERN_OK)
            abort();
    return NULL;
}

/* Another thread is inside kern at the fork. That thread allocates nothing by then, since a sanitizer's
 * allocator may not survive a fork during an allocation. */
START_TEST(the_child_of_a_fork_gets_the_same_results)
{
    const kern_cpu_options options = {.size = sizeof options, .threads = 2};
    kern_context *ctx = use_context_kind(ON_KERN_POOL), *other = NULL;
    const uint64_t expected = run_sampled_rounds((run_options){.ctx = ctx});
    ASSERT_OK(kern_cpu_context_create(&options, &other));
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, keep_busy, other), 0);
    while (!has_made_a_call)
        sched_yield();

    const pid_t child = fork();
    if (child == 0) {
        const bool is_same = run_sampled_rounds((run_options){.ctx = ctx}) == expected;
        kern_context_destroy(ctx);
        _exit(is_same ? 0 : 1);
    }
    stop = true;
    int status = -1;
    ck_assert(pthread_join(thread, NULL) == 0 && waitpid(child, &status, 0) == child);
    ck_assert_int_eq(status, 0);
    kern_context_destroy(other);
}
END_TEST

SUITE(threads, RUN_ONCE)
{
    tcase_add_test(tests, threads_do_not_disturb_each_other);
    tcase_add_test(tests, the_child_of_a_fork_gets_the_same_results);
}
