/* Each allocation of each generator fails in turn, as does each thread of a new context. */
#include <pthread.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "generators.h"
#include "tests/support/support.h"

/* Only allocations inside a call of kern count, and only they fail. */
static allocation_counts counts;
static bool is_in_call;
static int calls_before;

static bool has_own_allocator(void) { return counts.live > 0; }

/* A NULL context allocates with aligned_alloc(), so this definition replaces the C library's in the whole
 * program. That context's leaks are left to the build with sanitizers. */
void *aligned_alloc(size_t alignment, size_t size)
{
    void *memory = NULL;
    if (is_in_call && !has_own_allocator() && ++counts.calls == counts.fail_at)
        return NULL;
    return posix_memalign(&memory, alignment < sizeof memory ? sizeof memory : alignment, size) ? NULL
                                                                                                : memory;
}

static void begin(void)
{
    is_in_call = true;
    calls_before = counts.calls;
}

static bool retry_if_starved(const char *function, kern_status status)
{
    is_in_call = false;
    const bool starved = calls_before < counts.fail_at && counts.fail_at <= counts.calls;
    if (status != (starved ? KERN_OUT_OF_MEMORY : KERN_OK) ||
        (starved && !strstr(kern_last_error(), "alloc")))
        ck_abort_msg("%s gave %d when allocation %d was to fail: %s", function, status, counts.fail_at,
                     kern_last_error());
    return starved;
}

static void in_turn(void *pool, int32_t count, kern_task *task, void *work)
{
    (void)pool;
    for (int32_t i = 0; i < count; i++)
        task(work, i);
}

static uint64_t run_starved(const generator *g, int round, bool has_context, int fail_at)
{
    run_options run = {.before = begin, .after = retry_if_starved, .calls_may_fail = true};
    kern_cpu_options options = counting_options(&counts);
    options.parallel_for = in_turn;
    counts = (allocation_counts){0};
    if (has_context)
        ASSERT_OK(kern_cpu_context_create(&options, &run.ctx));
    counts = (allocation_counts){.live = counts.live, .fail_at = fail_at};
    const uint64_t digest = run_round(g, round, run);
    kern_context_destroy(run.ctx);
    ck_assert_msg(counts.live == 0, "%s leaks after allocation %d fails", g->name, fail_at);
    return digest;
}

/* run_round() checks that the failed call left tables and their state alone. An observer that had changed
 * would show in the digest. */
START_TEST(a_call_fails_cleanly_and_then_works)
{
    int failures = 0;
    for (int i = 0; generator_at(i); i++) {
        const generator *g = generator_at(i);
        for (int round = 0; round < g->rounds; round = next_sampled_round(g, round)) {
            const uint64_t expected = run_starved(g, round, _i, 0);
            for (int nth = counts.calls; nth > 0; nth--, failures++)
                ck_assert_msg(run_starved(g, round, _i, nth) == expected,
                              "%s, round %d, differs after allocation %d fails", g->name, round, nth);
        }
    }
    ck_assert_int_gt(failures, 0);
}
END_TEST

static rlim_t address_space_in_use(void)
{
    FILE *statm = fopen("/proc/self/statm", "r");
    char pages[32];
    ck_assert(statm && fgets(pages, sizeof pages, statm));
    fclose(statm);
    return strtoull(pages, NULL, 10) * (rlim_t)sysconf(_SC_PAGESIZE);
}

static void set_default_stack(size_t bytes)
{
    pthread_attr_t attributes;
    ck_assert(!pthread_attr_init(&attributes) && !pthread_attr_setstacksize(&attributes, bytes) &&
              !pthread_setattr_default_np(&attributes) && !pthread_attr_destroy(&attributes));
}

/* Leaves address space for the stacks of `_i` of the two workers. qemu ignores the limit, so there the first
 * stack is made impossible. */
START_TEST(a_context_fails_cleanly_without_its_threads)
{
    const size_t stack = (size_t)1 << 30;
    struct rlimit before, limit;
    ck_assert_int_eq(getrlimit(RLIMIT_AS, &before), 0);
    limit = (struct rlimit){address_space_in_use() + _i * stack + stack / 2, before.rlim_max};
    ck_assert(setrlimit(RLIMIT_AS, &limit) == 0 && getrlimit(RLIMIT_AS, &limit) == 0);
    const bool is_limited = limit.rlim_cur != before.rlim_cur;
    set_default_stack(is_limited ? stack : (size_t)1 << 56);

    const kern_cpu_options options = counting_options(&counts);
    kern_context *ctx = NULL;
    ASSERT_FAILS(KERN_OUT_OF_MEMORY, kern_cpu_context_create(&options, &ctx),
                 _i && is_limited ? "only 2 of 3 threads" : "only 1 of 3 threads");
    ck_assert(!ctx && counts.live == 0);

    /* A worker that had been left running would still hold its stack. */
    set_default_stack(is_limited && _i ? stack / 2 : 8 << 20);
    ASSERT_OK(kern_cpu_context_create(&options, &ctx));
    kern_context_destroy(ctx);
    ck_assert_int_eq(setrlimit(RLIMIT_AS, &before), 0);
}
END_TEST

SUITE(allocations, RUN_ONCE)
{
    tcase_add_loop_test(tests, a_call_fails_cleanly_and_then_works, 0, 2);
    tcase_add_loop_test(tests, a_context_fails_cleanly_without_its_threads, 0, 2);
}
