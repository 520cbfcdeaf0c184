/* Contexts, their threads and memory, and messages. */
#include <dirent.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "jobs/kernels.h"
#include "runtime/linux/cpus.h"
#include "tests/support/support.h"

enum { LONG = 1 << 19 };

static float long_input[LONG];

static kern_context *create(kern_cpu_options options)
{
    kern_context *ctx = NULL;
    options.size = sizeof options;
    ASSERT_OK(kern_cpu_context_create(&options, &ctx));
    return ctx;
}

/* A call that is long enough to use threads and scratch. */
static bool finds_the_range(kern_context *ctx)
{
    float min = NAN, max = NAN;
    return kern_min_max(ctx, KERN_F32, long_input, LONG, &min, &max) == KERN_OK && min == 0 &&
           max == long_input[LONG - 1];
}

static int threads_in_process(void)
{
    DIR *tasks = opendir("/proc/self/task");
    ck_assert_ptr_nonnull(tasks);
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(tasks));)
        count += entry->d_name[0] != '.';
    closedir(tasks);
    return count;
}

typedef struct tally {
    atomic_int runs[8], arrived;
    int unsynchronized[8]; /* a race here is for ThreadSanitizer to find */
    int32_t meet;          /* if not 0, tasks wait until this many are running at once */
} tally;

static void count_run(void *work, int32_t index)
{
    tally *t = work;
    atomic_fetch_add_explicit(&t->runs[index], 1, memory_order_relaxed);
    t->unsynchronized[index]++;
    atomic_fetch_add_explicit(&t->arrived, 1, memory_order_relaxed);
    /* Task 0 holds the caller back, which would otherwise take the others' work. */
    while (atomic_load_explicit(&t->arrived, memory_order_relaxed) < t->meet)
        sched_yield();
}

START_TEST(the_pool_runs_each_task_once)
{
    kern_context *ctx = create((kern_cpu_options){.threads = 5});
    for (int round = 0; round < 3000; round++) {
        int32_t count = (int32_t)random_in(2, 5);
        tally t = {.meet = round % 30 == 0 ? count : 0};
        if (round % 100 == 0) /* long enough for the workers to fall asleep */
            usleep(1000);
        kerni_run_shares(ctx, count, count_run, &t);
        for (int i = 0; i < COUNT(t.runs); i++)
            if (t.runs[i] != (i < count) || t.unsynchronized[i] != (i < count))
                ck_abort_msg("round %d ran task %d of %d %d times", round, i, count, t.runs[i]);
    }
    kern_context_destroy(ctx);
}
END_TEST

typedef struct signal_masks {
    tally meeting;
    sigset_t of_task[3];
} signal_masks;

static void note_signal_mask(void *work, int32_t index)
{
    signal_masks *masks = work;
    pthread_sigmask(SIG_BLOCK, NULL, &masks->of_task[index]);
    count_run(&masks->meeting, index);
}

/* Linux kills a process whose thread faults with the signal blocked, without calling the host's crash
 * handler. The tasks wait for each other, so task 0 runs on the caller and the others on workers. */
START_TEST(workers_take_faults_but_not_the_hosts_signals)
{
    static const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS};
    static const int hosts[] = {SIGINT, SIGTERM, SIGHUP, SIGCHLD, SIGPIPE, SIGUSR1, SIGUSR2};
    sigset_t callers, before;
    sigemptyset(&callers);
    sigaddset(&callers, SIGUSR2);
    ck_assert_int_eq(pthread_sigmask(SIG_SETMASK, &callers, &before), 0);

    signal_masks masks = {.meeting.meet = COUNT(masks.of_task)};
    kern_context *ctx = create((kern_cpu_options){.threads = COUNT(masks.of_task)});
    kerni_run_shares(ctx, COUNT(masks.of_task), note_signal_mask, &masks);
    kern_context_destroy(ctx);
    ck_assert_int_eq(pthread_sigmask(SIG_SETMASK, &before, NULL), 0);

    for (int task = 0; task < COUNT(masks.of_task); task++) {
        for (int i = 0; i < COUNT(faults); i++)
            ck_assert_msg(!sigismember(&masks.of_task[task], faults[i]), "task %d blocks signal %d", task,
                          faults[i]);
        for (int i = 0; i < COUNT(hosts); i++)
            ck_assert_msg(sigismember(&masks.of_task[task], hosts[i]) == (task > 0 || hosts[i] == SIGUSR2),
                          "task %d has the wrong mask for signal %d", task, hosts[i]);
    }
}
END_TEST

START_TEST(by_default_there_is_a_thread_for_each_usable_cpu)
{
    cpu_set_t cpus;
    ck_assert_int_eq(sched_getaffinity(0, sizeof cpus, &cpus), 0);
    kern_context *all = NULL, *one = NULL;
    ASSERT_OK(kern_cpu_context_create(NULL, &all));
    ck_assert_int_eq(all->cpu.threads,
                     kerni_max(1, kerni_min(CPU_COUNT(&cpus), kerni_cpu_quota("/proc/self"))));
    CPU_ZERO(&cpus);
    CPU_SET(sched_getcpu(), &cpus);
    ck_assert_int_eq(sched_setaffinity(0, sizeof cpus, &cpus), 0);
    ASSERT_OK(kern_cpu_context_create(NULL, &one));
    ck_assert_int_eq(one->cpu.threads, 1);
    kern_context_destroy(all);
    kern_context_destroy(one);
}
END_TEST

static void host_parallel_for(void *pool, int32_t count, kern_task *task, void *work)
{
    *(int32_t *)pool = count;
    for (int32_t i = 0; i < count; i++)
        task(work, i);
}

START_TEST(a_host_pool_gets_only_large_inputs)
{
    int32_t count = 0;
    int threads = threads_in_process();
    kern_context *ctx =
        create((kern_cpu_options){.threads = 4, .parallel_for = host_parallel_for, .pool = &count});
    static float output[LONG];
    float min, max;
    ASSERT_OK(kern_min_max(ctx, KERN_F32, long_input, 30000, &min, &max));
    ASSERT_OK(kern_convert(ctx, KERN_F32, long_input, KERN_F16, output, 30000));
    ASSERT_OK(kern_transpose(ctx, 4, 200, 200, long_input, 0, output, 0));
    ck_assert_int_eq(count, 0);

    ck_assert(finds_the_range(ctx) && count == 4);
    count = 0;
    ck_assert(kern_convert(ctx, KERN_F32, long_input, KERN_F16, output, LONG) == KERN_OK && count == 4);
    count = 0;
    ck_assert(kern_transpose(ctx, 4, 512, LONG / 512, long_input, 0, output, 0) == KERN_OK && count == 4);
    ck_assert_int_eq(threads_in_process(), threads);
    kern_context_destroy(ctx);
}
END_TEST

START_TEST(a_steady_loop_allocates_nothing)
{
    allocation_counts counts = {0};
    kern_context *ctx = create(counting_options(&counts));
    ck_assert(finds_the_range(ctx));
    int calls = counts.calls;
    for (int i = 0; i < 5; i++)
        ck_assert(finds_the_range(ctx));
    ck_assert_int_eq(counts.calls, calls);
    kern_context_destroy(ctx);
    ck_assert(calls > 0 && counts.live == 0);
}
END_TEST

/* The three allocations are the context, its pool and its scratch. */
START_TEST(each_allocation_may_fail)
{
    allocation_counts counts = {.fail_at = _i};
    kern_cpu_options options = counting_options(&counts);
    kern_context *ctx = NULL;
    float min = 7, max = 7;
    kern_status status = kern_cpu_context_create(&options, &ctx);
    if (status == KERN_OK)
        status = kern_min_max(ctx, KERN_F32, long_input, LONG, &min, &max);
    ASSERT_FAILS(KERN_OUT_OF_MEMORY, status, "could not allocate");
    ck_assert(min == 7 && max == 7 && (!ctx || finds_the_range(ctx)));
    kern_context_destroy(ctx);
    ck_assert_int_eq(counts.live, 0);
}
END_TEST

START_TEST(allocates_and_copies)
{
    allocation_counts counts = {0};
    kern_context *ctx = _i ? create(counting_options(&counts)) : NULL;
    int live = counts.live;
    void *memory = &counts;
    char back[6];
    ASSERT_OK(kern_alloc(ctx, 0, &memory));
    ck_assert_ptr_null(memory);
    ASSERT_OK(kern_alloc(ctx, 6, &memory));
    ck_assert((uintptr_t)memory % 64 == 0 && counts.live == live + _i);
    ASSERT_OK(kern_copy(ctx, "hello", memory, 6));
    ASSERT_OK(kern_copy(ctx, memory, back, 6));
    ASSERT_OK(kern_synchronize(ctx));
    ck_assert_str_eq(back, "hello");

    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_alloc(ctx, -1, &memory), "bytes must be");
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_alloc(ctx, 1, NULL), "memory must not be NULL");
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_copy(ctx, NULL, back, 1), "src must not be NULL");
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_copy(ctx, back, back + 1, 2), "dst overlaps src");
    kern_free(ctx, memory);
    kern_free(ctx, NULL);
    ck_assert_int_eq(counts.live, live);
    kern_context_destroy(ctx);
}
END_TEST

START_TEST(allocates_tables)
{
    enum { HUGE_PAGE = 2 << 20 };
    static const int64_t sizes[] = {1, HUGE_PAGE - 64, HUGE_PAGE, HUGE_PAGE + 1};
    allocation_counts counts = {0};
    kern_context *ctx = _i ? create(counting_options(&counts)) : NULL;
    const int live = counts.live;
    void *memory = &counts;
    ASSERT_OK(kern_alloc_table(ctx, 0, &memory));
    ck_assert_ptr_null(memory);
    for (int i = 0; i < COUNT(sizes); i++) {
        const int64_t unit = sizes[i] == HUGE_PAGE ? HUGE_PAGE : 64,
                      whole = (sizes[i] + unit - 1) / unit * unit;
        counts.bytes = 0;
        ASSERT_OK(kern_alloc_table(ctx, sizes[i], &memory));
        ck_assert((uintptr_t)memory % unit == 0 && counts.bytes == _i * whole);
        memset(memory, 1, (size_t)sizes[i]);
        kern_free(ctx, memory);
    }
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_alloc_table(ctx, -1, &memory), "bytes must be");
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_alloc_table(ctx, 1, NULL), "memory must not be NULL");
    counts.fail_at = counts.calls + 1;
    if (ctx)
        ASSERT_FAILS(KERN_OUT_OF_MEMORY, kern_alloc_table(ctx, HUGE_PAGE, &memory), "could not allocate");
    ck_assert_int_eq(counts.live, live);
    kern_context_destroy(ctx);
}
END_TEST

START_TEST(works_in_the_child_of_a_fork)
{
    kern_context *ctx = create((kern_cpu_options){.threads = 3});
    long_input[LONG - 1] = 1;
    ck_assert(finds_the_range(ctx));
    if (_i) /* with the workers asleep */
        usleep(20000);
    pid_t child = fork();
    if (child == 0) {
        bool worked = true;
        for (int call = 0; call < 3; call++)
            worked &= finds_the_range(ctx);
        kern_context_destroy(ctx);
        _exit(worked ? 0 : 1);
    }
    int status = -1;
    ck_assert(waitpid(child, &status, 0) == child && status == 0);
    ck_assert(finds_the_range(ctx));
    kern_context_destroy(ctx);
}
END_TEST

/* AddressSanitizer allocates for a thread that is starting, and a child that is forked then may find its
 * allocator locked. Each size class has its own lock, which is taken once the thread's spares are used up. */
START_TEST(may_fork_as_soon_as_a_context_exists)
{
    const kern_cpu_options options = {.size = sizeof options, .threads = 4};
    kern_context *ctx = NULL;
    const kern_status created = kern_cpu_context_create(&options, &ctx);
    const pid_t child = fork();
    if (child == 0) {
        (void)signal(SIGALRM, SIG_DFL);
        alarm(60); /* for a hang only */
        static void *volatile blocks[128 * 150];
        for (int i = 0; i < COUNT(blocks); i++)
            blocks[i] = malloc(8 + i % 128 * 16);
        _exit(0);
    }
    ASSERT_OK(created);
    int status = -1;
    ck_assert(waitpid(child, &status, 0) == child && status == 0);
    kern_context_destroy(ctx);
}
END_TEST

static void *use_kern(void *worked)
{
    kern_context *ctx = NULL;
    bool ok = kern_last_error()[0] == '\0';
    ok &= kern_cpu_context_create(&(kern_cpu_options){.size = sizeof(kern_cpu_options), .threads = 2},
                                  &ctx) == KERN_OK;
    for (int i = 0; i < 10; i++)
        ok &= finds_the_range(i % 2 ? ctx : NULL);
    kern_context_destroy(ctx);
    *(bool *)worked = ok && kern_alloc(NULL, 1, NULL) != KERN_OK;
    return NULL;
}

START_TEST(threads_have_their_own_contexts_and_messages)
{
    pthread_t threads[4];
    bool worked[COUNT(threads)] = {false};
    long_input[LONG - 1] = 1;
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_cpu_context_create(NULL, NULL), "ctx must not be NULL");
    for (int i = 0; i < COUNT(threads); i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, use_kern, &worked[i]), 0);
    for (int i = 0; i < COUNT(threads); i++)
        ck_assert(pthread_join(threads[i], NULL) == 0 && worked[i]);
    ck_assert_str_eq(kern_last_error(), "ctx must not be NULL");
}
END_TEST

START_TEST(refuses_bad_options)
{
    const size_t size = sizeof(kern_cpu_options);
    const struct {
        kern_cpu_options options;
        const char *words;
    } cases[] = {
        {{.threads = 2}, "options->size"},
        {{.size = size - 1}, "options->size"},
        {{.size = SIZE_MAX - 7}, "options->size"},
        {{.size = size, .threads = -1}, "options->threads"},
        {{.size = size, .threads = 1025}, "options->threads must be in [0, 1024]"},
        {{.size = size, .allocate = counting_options(NULL).allocate}, "must be given together"},
    };
    kern_context *ctx = NULL;
    for (int i = 0; i < COUNT(cases); i++)
        ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_cpu_context_create(&cases[i].options, &ctx), cases[i].words);
    ASSERT_FAILS(KERN_UNSUPPORTED, kern_cuda_context_create(0, NULL, &ctx), "no CUDA back end");
    ck_assert_ptr_null(ctx);
}
END_TEST

START_TEST(accepts_options_of_other_versions)
{
    struct {
        kern_cpu_options known;
        unsigned char later[16];
    } newer = {.known = {.size = sizeof newer, .threads = 2}};
    kern_context *ctx = NULL;
    for (int i = 0; i < COUNT(newer.later); i++) {
        newer.later[i] = 1;
        ASSERT_FAILS(KERN_UNSUPPORTED, kern_cpu_context_create(&newer.known, &ctx), "does not have");
        newer.later[i] = 0;
    }
    ASSERT_OK(kern_cpu_context_create(&newer.known, &ctx));
    kern_context_destroy(ctx);

    kern_cpu_options older = {.size = offsetof(kern_cpu_options, parallel_for),
                              .threads = 2,
                              .allocate = counting_options(NULL).allocate};
    ASSERT_OK(kern_cpu_context_create(&older, &ctx));
    ck_assert(ctx->cpu.threads == 2 && !ctx->cpu.allocate);
    kern_context_destroy(ctx);
}
END_TEST

static kern_status failing_device(kern_context *ctx, const kerni_min_max_job *job)
{
    return ctx && job->shape.inner == 3 ? KERN_DEVICE_ERROR : KERN_OK;
}

START_TEST(the_context_chooses_the_device)
{
    kern_context device = {.kernels = &(kerni_kernels){.min_max = failing_device}};
    float min, max;
    ck_assert_int_eq(kern_min_max(&device, KERN_F32, long_input, 3, &min, &max), KERN_DEVICE_ERROR);
}
END_TEST

/* tests/run trusts kern's detection of the CPU, so this test checks it against the compiler's. */
START_TEST(picks_the_best_tier_of_this_cpu)
{
    const char *best = "neon";
#ifdef __x86_64__
    bool avx2 =
        __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
    best = __builtin_cpu_supports("avx512bw") ? "avx512" : avx2 ? "avx2" : "scalar";
#endif
    setenv("KERN_ISA", "no tier", 1);
    ck_assert_str_eq(kern_cpu_isa(), best);
}
END_TEST

SUITE(context, RUN_ONCE)
{
    tcase_add_test(tests, the_pool_runs_each_task_once);
    tcase_add_test(tests, workers_take_faults_but_not_the_hosts_signals);
    tcase_add_test(tests, by_default_there_is_a_thread_for_each_usable_cpu);
    tcase_add_test(tests, a_host_pool_gets_only_large_inputs);
    tcase_add_test(tests, a_steady_loop_allocates_nothing);
    tcase_add_loop_test(tests, each_allocation_may_fail, 1, 4);
    tcase_add_loop_test(tests, allocates_and_copies, 0, 2);
    tcase_add_loop_test(tests, allocates_tables, 0, 2);
    tcase_add_loop_test(tests, works_in_the_child_of_a_fork, 0, 2);
    tcase_add_loop_test(tests, may_fork_as_soon_as_a_context_exists, 0, 16);
    tcase_add_test(tests, threads_have_their_own_contexts_and_messages);
    tcase_add_test(tests, refuses_bad_options);
    tcase_add_test(tests, accepts_options_of_other_versions);
    tcase_add_test(tests, picks_the_best_tier_of_this_cpu);
    tcase_add_test(tests, the_context_chooses_the_device);
}
