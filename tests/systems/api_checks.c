/* Checks of the public API, for the static library and the shared one alike. */
#include <fenv.h>
#include <stdio.h>
#include <string.h>
#ifndef _WIN32
#include <sys/wait.h>
#include <unistd.h>
#endif

#include "runner.h"
#include "tests/properties/digests.h"

static kern_context *context_with(int32_t threads)
{
    const kern_cpu_options options = {.size = sizeof options, .threads = threads};
    kern_context *ctx = NULL;
    REQUIRE_OK(kern_cpu_context_create(&options, &ctx));
    return ctx;
}

/* Small rounds run on the caller and large ones on the pool, so one context covers both. */
static void check_digests(void)
{
    kern_context *ctx = context_with(3);
    const char *complaint = compare_digests(compute_digests(ctx, 42));
    if (complaint)
        fail(__FILE__, __LINE__, complaint);
    kern_context_destroy(ctx);
}

static void round_upward(void) { REQUIRE(fesetround(FE_UPWARD) == 0); }

static bool round_to_nearest(const char *function, kern_status status)
{
    (void)function, (void)status;
    REQUIRE(fegetround() == FE_UPWARD && fesetround(FE_TONEAREST) == 0);
    return false;
}

/* A C library may keep its rounding mode in more registers than kern's own arithmetic uses. */
static void check_float_mode(void)
{
    REQUIRE(run_sampled_rounds((run_options){.before = round_upward, .after = round_to_nearest}) ==
            run_sampled_rounds((run_options){0}));
}

static uint64_t digest_of_caller[4];

static void run_generators(int index)
{
    kern_context *ctx = index % 2 ? context_with(3) : NULL;
    digest_of_caller[index] = run_sampled_rounds((run_options){.ctx = ctx});
    kern_context_destroy(ctx);
}

/* The threads have the system's default stacks, and race to make the process's first call of kern. */
static void check_threads(void)
{
    run_on_threads(COUNT(digest_of_caller), run_generators);
    for (int i = 1; i < COUNT(digest_of_caller); i++)
        REQUIRE(digest_of_caller[i] == digest_of_caller[0]);
}

#ifndef _WIN32
/* The child has the context, but not its threads. */
static void check_fork(void)
{
    kern_context *ctx = context_with(3);
    const uint64_t expected = run_sampled_rounds((run_options){.ctx = ctx});
    const pid_t child = fork();
    const bool is_same = child != 0 || run_sampled_rounds((run_options){.ctx = ctx}) == expected;
    kern_context_destroy(ctx);
    if (child == 0)
        _exit(is_same ? 0 : 1);
    int status = -1;
    REQUIRE(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}
#endif

static void fail_many_times(int index)
{
    char expected[64];
    snprintf(expected, sizeof expected, "not %d", 100 + index);
    REQUIRE(!*kern_last_error());
    for (int i = 0; i < 2000; i++) {
        REQUIRE(kern_transpose(NULL, (size_t)100 + index, 0, 0, NULL, 0, NULL, 0) == KERN_INVALID_ARGUMENT);
        REQUIRE(strstr(kern_last_error(), expected));
    }
}

/* Each thread has a message of its own, and numbers keep their 64 bits in it. */
static void check_messages(void)
{
    void *memory = NULL;
    REQUIRE(kern_alloc(NULL, INT64_C(1) << 55, &memory) == KERN_OUT_OF_MEMORY);
    run_on_threads(4, fail_many_times);
    REQUIRE(strstr(kern_last_error(), " 36028797018963968 bytes"));
}

static void check_memory(void)
{
    enum { HUGE_PAGE = 2 << 20 };
    const int64_t sizes[] = {1, 100, HUGE_PAGE, 2 * HUGE_PAGE + 1};
    for (int i = 0; i < COUNT(sizes); i++) {
        void *plain = NULL, *table = NULL;
        REQUIRE_OK(kern_alloc(NULL, sizes[i], &plain));
        REQUIRE_OK(kern_alloc_table(NULL, sizes[i], &table));
        REQUIRE((uintptr_t)plain % 64 == 0 &&
                (uintptr_t)table % (sizes[i] < HUGE_PAGE ? 64 : HUGE_PAGE) == 0);
        memset(plain, 1, (size_t)sizes[i]);
        REQUIRE_OK(kern_copy(NULL, plain, table, sizes[i]));
        REQUIRE(memcmp(plain, table, (size_t)sizes[i]) == 0);
        kern_free(NULL, plain);
        kern_free(NULL, table);
    }
}

/* (1 + 2^-12)^2 is halfway between two floats, and the tiny addend decides. A sum in doubles would lose it.
 * A weighted lookup adds each row by a fused multiply-add. */
static void check_rounding(void)
{
    float rows[] = {0x1p-80F, 1 + 0x1p-12F}, sum = 0;
    const float weights[] = {1, 1 + 0x1p-12F};
    const int32_t indices[] = {0, 1}, offsets[] = {0, 2};
    const kern_table table = {.size = sizeof table, .rows = {KERN_ROW_F32, rows, 2, 1, 0}};
    const kern_bags bags = {.size = sizeof bags,
                            .batch = 1,
                            .features = 1,
                            .indices = indices,
                            .index_count = 2,
                            .offsets = offsets,
                            .sample_weights = weights,
                            .index_type = KERN_I32};
    REQUIRE_OK(kern_embedding_forward(NULL, &table, 1, &bags, &(kern_rows){KERN_ROW_F32, &sum, 1, 1, 0}));
    REQUIRE(sum == 1 + 0x1p-11F + 0x1p-23F);
}

static kern_status append(void *sink, const char *text, size_t bytes)
{
    strncat(sink, text, bytes < 2000 ? bytes : 2000);
    return KERN_OK;
}

/* The log tells an argument's kind by its type, and those differ among systems. */
static void check_log(void)
{
    static char trace[8192];
    const float x[] = {1, 2, 3};
    float min, max;
    kern_context *ctx = context_with(0);
    kern_log *log = NULL;
    REQUIRE_OK(kern_log_create(&(kern_log_options){.size = sizeof(kern_log_options), .bytes = 4096}, &log));
    REQUIRE_OK(kern_context_set_log(ctx, log));
    REQUIRE_OK(kern_min_max(ctx, KERN_F32, x, COUNT(x), &min, &max));
    REQUIRE(kern_transpose(ctx, 3, INT64_C(1) << 40, 0, NULL, 0, NULL, 0) == KERN_INVALID_ARGUMENT);
    REQUIRE_OK(kern_log_write_trace(log, append, trace));
    REQUIRE(strstr(trace, "\"status\":\"ok\",\"type\":\"f32\",\"x\":\"0x"));
    REQUIRE(strstr(trace, "\"status\":\"invalid_argument\",\"element_size\":3,\"rows\":1099511627776,"));
    kern_context_destroy(ctx);
    kern_log_destroy(log);
}

/* With KERN_OPENBLAS set, the product must be right. Otherwise the system may lack OpenBLAS, and then the
 * message must say what to do. */
static void check_gemm(void)
{
    float a[] = {1, 2, 3, 4}, c[4] = {0};
    const kern_rows factor = {KERN_ROW_F32, a, 2, 2, 0}, product = {KERN_ROW_F32, c, 2, 2, 0};
    const kern_status status = kern_gemm(NULL, KERN_TRANSPOSED_NONE, 1, &factor, &factor, 0, &product);
    if (status == KERN_OK || getenv("KERN_OPENBLAS"))
        REQUIRE(status == KERN_OK && c[0] == 7 && c[1] == 10 && c[2] == 15 && c[3] == 22);
    else
        REQUIRE(status == KERN_UNSUPPORTED && strstr(kern_last_error(), "KERN_OPENBLAS (") &&
                strstr(kern_last_error(), "libopenblas"));
}

const check api_checks[] = {
    {"digests", check_digests},
    {"rounding", check_rounding},
    {"float_mode", check_float_mode},
    {"threads", check_threads},
#ifndef _WIN32
    {"fork", check_fork},
#endif
    {"messages", check_messages},
    {"memory", check_memory},
    {"log", check_log},
    {"gemm", check_gemm},
    {NULL, NULL},
};
