/* The log and the advisor on CUDA, and the patterns that only a GPU can show. */
#include "tests/support/device/device.h"

#ifdef KERN_TEST_GPU
#include "tests/profile/advice.h"
#ifdef KERN_TEST_EMULATOR
#include "tests/gpu_emulator/control.h"
#endif

enum { ROWS = 256, DIM = 4, BAGS = 32, ZEROS = ROWS * DIM * 4 };

static kern_log *calls;
static kern_report *report;
static void *blocks[4], *x, *y, *indices, *table;
static kern_cache *cache;

static void begin(void)
{
    static const char zeros[ZEROS];
    for (int i = 0; i < COUNT(blocks); i++) {
        ASSERT_OK((i < 3 ? kern_alloc : kern_alloc_host)(device, ZEROS, &blocks[i]));
        ASSERT_OK(kern_copy(device, zeros, blocks[i], ZEROS));
    }
    x = blocks[0], y = blocks[1], indices = blocks[2], table = blocks[3];
    calls = start_log(device, 0);
}

/* The report comes after all that the calls used is gone. */
static void end_and_report(void)
{
    ASSERT_OK(kern_cache_destroy(device, cache));
    for (int i = 0; i < COUNT(blocks); i++)
        kern_free(device, blocks[i]);
    report = report_on(device, calls);
}

static void clean_up(void) { kern_report_destroy(report); }

static kern_finding assert_measured(const char *pattern)
{
    measure_report(device, report, 0);
    const kern_finding f = finding_of(report, pattern);
    ck_assert_str_eq(f.reason, "");
    ck_assert_int_eq(f.device, device_number);
    return f;
}

/* Returns false on a host without cuBLAS. */
static bool multiply(kern_row_format format, kern_transposed transposed, int64_t m, int64_t n, int64_t k)
{
    const kern_rows a = {format, x, transposed ? k : m, transposed ? m : k, 0}, b = {format, x, k, n, 0};
    const kern_status status = kern_gemm(device, transposed, 1, &a, &b, 0, &(kern_rows){format, y, m, n, 0});
    ck_assert_msg(status == KERN_OK || (!EMULATED && status == KERN_UNSUPPORTED), "%s", kern_last_error());
    return status == KERN_OK;
}

START_TEST(finds_an_unaligned_gemm_and_measures_it_only_on_its_device)
{
    const bool has_blas = multiply(_i ? KERN_ROW_BF16 : KERN_ROW_F16, (kern_transposed)_i, 8, 17, 3);
    end_and_report();
    ck_assert_int_eq(report_info(report).findings, has_blas);
    if (!has_blas)
        return;
    ASSERT_HAS(report_info(report).notes, "what the host took to enqueue");
    measure_report(NULL, report, 0);
    ASSERT_HAS(finding_of(report, "unaligned_gemm").reason, "it needs a context on cuda:");
    ASSERT_HAS(assert_measured("unaligned_gemm").advice, "8, 24, 8");
}
END_TEST

START_TEST(passes_aligned_gemm_and_f32)
{
    multiply(KERN_ROW_F16, KERN_TRANSPOSED_A, 8, 16, 24);
    multiply(KERN_ROW_F32, KERN_TRANSPOSED_NONE, 3, 5, 7);
    end_and_report();
    ck_assert(report_info(report).calls == 2 && report_info(report).findings == 0);
}
END_TEST

START_TEST(a_quantize_follows_a_range_only_if_the_host_waited_for_it)
{
    const bool waits = _i;
    float range[2];
    ASSERT_OK(kern_min_max(device, KERN_F32, x, 100, y, (float *)y + 1));
    if (waits) {
        ASSERT_OK(kern_copy(device, y, range, sizeof range));
        ASSERT_OK(kern_synchronize(device));
    }
    ASSERT_OK(kern_quantize(device, KERN_F32, x, KERN_U8, y, 100, &(kern_qparams){.scale = 1}));
    end_and_report();
    ck_assert_int_eq(report_info(report).findings, waits);
    if (waits)
        ASSERT_HAS(assert_measured("range_then_quantize").advice, "If the parameters come from that range");
}
END_TEST

START_TEST(measuring_reports_bad_data_that_was_waiting)
{
    for (int t = 0; t < 3; t++)
        ASSERT_OK(kern_embedding_bag(device, &(kern_rows){KERN_ROW_F32, (float *)x + t, 4, DIM, 0},
                                     KERN_POOL_SUM, KERN_I32, indices, 2, NULL, 2, y));
    ASSERT_OK(kern_embedding_bag(device, &(kern_rows){KERN_ROW_F32, x, 0, DIM, 0}, KERN_POOL_SUM, KERN_I32,
                                 indices, 1, NULL, 1, y));
    end_and_report();
    ASSERT_FAILS(KERN_OUT_OF_RANGE, kern_report_measure(device, report, NULL), "index 0 is outside");
    ck_assert_int_eq(finding_of(report, "lookup_loop").verdict, KERN_VERDICT_NOT_MEASURED);
    assert_measured("lookup_loop");
}
END_TEST

/* ---- Caches ---- */

static void create_cache_of(double share)
{
    const kern_cache_options options = {.size = sizeof options, .share = share};
    ASSERT_OK(
        kern_cache_create(device, &(kern_rows){KERN_ROW_F32, table, ROWS, DIM, 0}, 1, &options, &cache));
    int32_t all[ROWS];
    for (int i = 0; i < ROWS; i++)
        all[i] = i;
    ASSERT_OK(kern_copy(device, all, indices, sizeof all));
}

/* The later lookups are calls on a set. */
static void look_up_from(int64_t first)
{
    const kern_table cached = {
        .size = sizeof cached, .rows = {KERN_ROW_F32, table, ROWS, DIM, 0}, .cache = cache};
    const kern_bags bags = {.size = sizeof bags,
                            .batch = BAGS,
                            .indices = (int32_t *)indices + first,
                            .index_count = BAGS,
                            .index_type = KERN_I32};
    const kern_rows out = {KERN_ROW_F32, y, BAGS, DIM, 0};
    kern_table_set *set = NULL;
    ASSERT_OK(kern_table_set_create(device, &cached, 1, NULL, 0, &set));
    ASSERT_OK(first < 2 * BAGS ? kern_embedding_forward(device, &cached, 1, &bags, &out)
                               : kern_table_set_forward(device, set, &bags, &out));
    kern_table_set_destroy(set);
}

typedef enum workload { THRASHES, HITS, ONLY_FILLS } workload;

START_TEST(finds_a_cache_that_mostly_misses)
{
    create_cache_of(_i == ONLY_FILLS ? 1 : 0.125);
    for (int step = 0; step < 5; step++)
        look_up_from(_i == HITS ? 0 : step * BAGS);
    ASSERT_OK(kern_cache_describe(device, cache, &(kern_cache_info){.size = sizeof(kern_cache_info)}));
    end_and_report();
    ck_assert_int_eq(count_findings(report, "cache_misses"), _i == THRASHES);
    ck_assert_ptr_null(strstr(report_info(report).notes, "hit rate"));
    ASSERT_HAS(finding_of(report, "needless_cache").problem, "4 KiB of tables");
    if (_i != THRASHES)
        return;
    const kern_finding f = assert_measured("cache_misses");
    ASSERT_HAS(f.problem, "32 slots for 256 rows misses 100%");
    ck_assert_int_eq(f.occurrences, 5);
    assert_measured("needless_cache");
}
END_TEST

#ifdef KERN_TEST_EMULATOR
/* The emulator runs nothing until the host waits, so the log learns no hit rate here. */
START_TEST(logging_never_waits_and_passes_tables_that_do_not_fit)
{
    emulator_set_free_memory(ZEROS);
    create_cache_of(0.125);
    look_up_from(0);
    const emulator_counts before = emulator_get_counts();
    look_up_from(BAGS);
    ASSERT_OK(kern_min_max(device, KERN_F32, x, 100, y, (float *)y + 1));
    ck_assert_int_eq(emulator_get_counts().synchronizations, before.synchronizations);
    ck_assert_int_eq(emulator_get_counts().allocations, before.allocations);
    end_and_report();
    ck_assert_int_eq(report_info(report).findings, 0);
    ASSERT_HAS(report_info(report).notes, "hit rate is unknown");
}
END_TEST
#endif

SUITE(advisor, RUN_ONCE)
{
    if (device_number == CPU)
        return;
    tcase_add_checked_fixture(tests, begin, clean_up);
    tcase_add_loop_test(tests, finds_an_unaligned_gemm_and_measures_it_only_on_its_device, 0, 2);
    tcase_add_test(tests, passes_aligned_gemm_and_f32);
    tcase_add_loop_test(tests, a_quantize_follows_a_range_only_if_the_host_waited_for_it, 0, 2);
    tcase_add_test(tests, measuring_reports_bad_data_that_was_waiting);
    tcase_add_loop_test(tests, finds_a_cache_that_mostly_misses, THRASHES, ONLY_FILLS + 1);
#ifdef KERN_TEST_EMULATOR
    tcase_add_test(tests, logging_never_waits_and_passes_tables_that_do_not_fit);
#endif
}
#endif
