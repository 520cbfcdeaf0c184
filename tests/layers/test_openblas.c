/* kern_gemm() in a process that has its own use for OpenBLAS, threads and fork(). */
#include "tests/support/support.h"

#ifndef KERNI_NO_BLAS
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SIDE = 200 }; /* enough for three threads */

static kern_status square_ones(kern_context *ctx, bool *is_right)
{
    float ones[2 * SIDE * SIDE], *square = ones + SIDE * SIDE;
    for (int i = 0; i < 2 * SIDE * SIDE; i++)
        ones[i] = 1;
    const kern_rows a = {KERN_ROW_F32, ones, SIDE, SIDE, 0}, c = {KERN_ROW_F32, square, SIDE, SIDE, 0};
    const kern_status status = kern_gemm(ctx, KERN_TRANSPOSED_B, 1, &a, &a, 0, &c);
    *is_right = true;
    for (int i = 0; i < SIDE * SIDE; i++)
        *is_right &= square[i] == (status == KERN_OK ? (float)SIDE : 1.0F);
    return status;
}

static bool multiplies(kern_context *ctx)
{
    bool is_right;
    return square_ones(ctx, &is_right) == KERN_OK && is_right;
}

/* BLAS never steps from a matrix's only row to another, so its limits on strides do not apply. */
START_TEST(takes_any_stride_for_a_single_row)
{
    float x[] = {1, 2, 3}, dot = 0;
    const kern_rows a = {KERN_ROW_F32, x, 1, 3, 13}, b = {KERN_ROW_F32, x, 1, 3, INT64_C(1) << 40};
    ASSERT_OK(kern_gemm(NULL, KERN_TRANSPOSED_B, 1, &a, &b, 0, &(kern_rows){KERN_ROW_F32, &dot, 1, 1, 5}));
    ck_assert_float_eq(dot, 14);
}
END_TEST

START_TEST(says_why_it_cannot_load_the_named_file)
{
    static const char *const files[][2] = {{"libno-such-blas.so", "libno-such-blas.so"},
                                           {"libm.so.6", "cblas_sgemm"}};
    setenv("KERN_OPENBLAS", files[_i][0], 1);
    for (int call = 0; call < 2; call++) {
        bool c_is_kept;
        ASSERT_FAILS(KERN_UNSUPPORTED, square_ones(NULL, &c_is_kept), files[_i][1]);
        ck_assert(c_is_kept && strstr(kern_last_error(), "install it, or name its file in KERN_OPENBLAS"));
    }
}
END_TEST

/* The same OpenBLAS as kern's, as its host sees it. */
static enum { SERIAL, PTHREADS, OPENMP } build;
static int (*get_threads)(void);
static void (*set_threads)(int);

static void load_as_host(void)
{
    const char *named = getenv("KERN_OPENBLAS");
    void *handle = dlopen(named ? named : "libopenblas.so.0", RTLD_NOW);
    ck_assert_msg(handle, "%s", dlerror());
    build = ((int (*)(void))dlsym(handle, "openblas_get_parallel"))();
    get_threads = (int (*)(void))dlsym(handle, "openblas_get_num_threads");
    set_threads = (void (*)(int))dlsym(handle, "openblas_set_num_threads");
    set_threads(3);
}

typedef struct witness {
    int tasks, threads_seen, threads_to_set;
} witness;

static void run_and_watch(void *pool, int32_t count, kern_task *task, void *work)
{
    witness *w = pool;
    w->tasks = count;
    ck_assert(multiplies(NULL)); /* a call that ends while another is inside */
    w->threads_seen = get_threads();
    while (count-- > 0)
        task(work, count);
    if (w->threads_to_set)
        set_threads(w->threads_to_set);
}

START_TEST(uses_the_contexts_threads_and_restores_the_hosts_setting)
{
    if (_i == 0) /* kern is first to load OpenBLAS */
        ck_assert(multiplies(NULL));
    load_as_host();
    const int before = get_threads();
    witness w = {.threads_to_set = _i == 2 ? 2 : 0};
    const kern_cpu_options options = {
        .size = sizeof options, .threads = 3, .parallel_for = run_and_watch, .pool = &w};
    kern_context *ctx = NULL;
    ASSERT_OK(kern_cpu_context_create(&options, &ctx));
    ck_assert(multiplies(ctx));
    kern_context_destroy(ctx);
    ck_assert_int_eq(w.tasks, build == SERIAL ? 0 : 3);
    ck_assert(build != PTHREADS || w.threads_seen == 1);
    ck_assert_int_eq(get_threads(), w.tasks && w.threads_to_set ? w.threads_to_set : before);
}
END_TEST

static atomic_int threads_under_way;
static atomic_bool stops;

static void *multiply_until_stopped(void *ctx)
{
    bool all_right = multiplies(ctx);
    atomic_fetch_add(&threads_under_way, 1);
    while (!atomic_load(&stops))
        all_right &= multiplies(ctx);
    return all_right ? &stops : NULL;
}

/* A child that was forked during a call would find that call's setting, or its locks. The other threads
 * allocate nothing outside their calls, since a sanitizer's allocator may not survive that. */
START_TEST(forks_while_other_threads_multiply)
{
    load_as_host();
    const int before = get_threads();
    kern_context *contexts[] = {NULL, use_context_kind(ON_KERN_POOL)},
                 *childs = use_context_kind(ON_HOST_POOL_STREAMING);
    ck_assert(multiplies(NULL));
    pthread_t threads[2];
    for (int i = 0; i < COUNT(threads); i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, multiply_until_stopped, contexts[i]), 0);
    while (atomic_load(&threads_under_way) < COUNT(threads))
        sched_yield();
    for (int round = 0; round < 8; round++) {
        const pid_t child = fork();
        if (child == 0)
            _exit(get_threads() == before && multiplies(childs) ? 0 : 1);
        int status = -1;
        ck_assert(waitpid(child, &status, 0) == child && status == 0);
    }
    atomic_store(&stops, true);
    for (int i = 0; i < COUNT(threads); i++) {
        void *all_right = NULL;
        ck_assert(pthread_join(threads[i], &all_right) == 0 && all_right);
    }
    ck_assert_int_eq(get_threads(), before);
}
END_TEST

START_TEST(takes_the_longest_stride)
{
    const volatile int64_t stride = INT32_MAX; /* clang 14 would take the rows below for neighbours */
    float *x = sparse_zeros(8 * stride + 16);
    const kern_rows a = {KERN_ROW_F32, x, 3, 2, 4 * stride};
    for (int64_t r = 0; r < a.count; r++)
        x[r * stride] = x[r * stride + 1] = (float)(r + 1);
    float c[3 * 3];
    ASSERT_OK(kern_gemm(NULL, KERN_TRANSPOSED_B, 1, &a, &a, 0, &(kern_rows){KERN_ROW_F32, c, 3, 3, 0}));
    assert_same_array(KERN_F32, c, (const float[]){2, 4, 6, 4, 8, 12, 6, 12, 18}, 9, "a a'");
    ASSERT_OK(kern_gemm(NULL, KERN_TRANSPOSED_A, 1, &a, &a, 0, &(kern_rows){KERN_ROW_F32, c, 2, 2, 0}));
    assert_same_array(KERN_F32, c, (const float[]){14, 14, 14, 14}, 4, "a' a");
}
END_TEST
#endif

SUITE(openblas, RUN_ONCE)
{
#ifndef KERNI_NO_BLAS
    tcase_add_loop_test(tests, says_why_it_cannot_load_the_named_file, 0, 2);
    tcase_add_loop_test(tests, uses_the_contexts_threads_and_restores_the_hosts_setting, 0, 3);
    tcase_add_test(tests, forks_while_other_threads_multiply);
    tcase_add_test(tests, takes_the_longest_stride);
    tcase_add_test(tests, takes_any_stride_for_a_single_row);
#endif
    (void)tests;
}
