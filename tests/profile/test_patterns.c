/* Each pattern that the CPU can show: the mistake, and what only looks like it. The others are in device/. */
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "advice.h"

static kern_context *ctx;
static kern_log *calls;
static kern_report *report;
static float values[4096], out[4096];

static void begin(void)
{
    ctx = use_context_kind(ON_KERN_POOL);
    calls = start_log(ctx, 0);
    for (int i = 0; i < COUNT(values); i++)
        values[i] = (float)random_real(-1, 3);
}

static void end(void) { kern_report_destroy(report); }

static void assert_nothing_found(void)
{
    report = report_on(ctx, calls);
    ck_assert_int_gt(report_info(report).calls, 0);
    ck_assert_msg(report_info(report).findings == 0, "found: %s", finding_at(report, 0).problem);
}

/* The pattern must be the report's only finding, and its benchmark must run. */
static kern_finding assert_found(const char *pattern, int64_t occurrences)
{
    report = report_on(ctx, calls);
    measure_report(ctx, report, 0);
    const kern_finding f = finding_of(report, pattern);
    ck_assert_int_eq(report_info(report).findings, 1);
    ck_assert_int_eq(f.occurrences, occurrences);
    ck_assert_int_eq(f.device, -1);
    ck_assert_str_eq(f.reason, "");
    return f;
}

/* ---- Packed weights ---- */

static void pack_and_apply(kern_dtype type, const void *src, int64_t outputs, int64_t inputs,
                           kern_weights_options options)
{
    kern_weights *weights;
    options.size = sizeof options;
    options.scaling.scale += ref_size(type) == 1 ? 1.0F : 0;
    ASSERT_OK(kern_weights_pack(ctx, type, src, outputs, inputs, 0, &options, &weights));
    ASSERT_OK(kern_linear(ctx, weights, 3, KERN_F32, values, 0, KERN_F32, out, 0, NULL));
    kern_weights_destroy(ctx, weights);
}

static const kern_weights_options plain;

START_TEST(finds_an_unaligned_layer)
{
    static const struct {
        kern_dtype type;
        int64_t outputs, inputs;
        const char *padded;
    } layers[] = {{KERN_I8, 24, 32, "32 x 32"}, {KERN_F16, 8, 13, "8 x 16"}, {KERN_BF16, 1, 1, "8 x 8"}};
    pack_and_apply(layers[_i].type, values, layers[_i].outputs, layers[_i].inputs, plain);
    ASSERT_HAS(assert_found("unaligned_layer", 1).advice, layers[_i].padded);
}
END_TEST

START_TEST(passes_aligned_layers_and_f32)
{
    pack_and_apply(KERN_I8, values, 16, 48, plain);
    pack_and_apply(KERN_F16, values, 8, 24, plain);
    pack_and_apply(KERN_F32, values, 7, 13, plain);
    const kern_rows halves = {KERN_ROW_F16, values, 3, 3, 0};
    ASSERT_FAILS(KERN_UNSUPPORTED,
                 kern_gemm(ctx, KERN_TRANSPOSED_NONE, 1, &halves, &halves, 0,
                           &(kern_rows){KERN_ROW_F16, out, 3, 3, 0}),
                 "f16");
    assert_nothing_found();
}
END_TEST

/* The weights lie beside unmapped pages, and are gone before the report. */
START_TEST(finds_repeated_packing)
{
    static const int64_t shapes[][2] = {{40, 33}, {1, 1}, {50, 1}, {1, 50}};
    const int64_t outputs = shapes[_i / 2][0], inputs = shapes[_i / 2][1];
    const void *src = writable_copy(KERN_F32, values, outputs * inputs);
    for (int i = 0; i < 5; i++)
        pack_and_apply(KERN_F32, src, outputs, inputs, (kern_weights_options){.layout = _i % 2});
    release_guarded();
    const kern_finding f = assert_found("repeated_packing", 5);
    ASSERT_HAS(f.problem, "packed 5 times");
    ck_assert(f.saved_seconds <= 4.001 * fmax(0, f.seconds_as_is - f.seconds_as_advised));
}
END_TEST

/* The benchmark must not write to the program's memory. Checking a header does not part a call from the next.
 */
START_TEST(finds_repeated_packing_into_a_programs_memory)
{
    const kern_weights_open_options quick = {.size = sizeof quick, .check = KERN_CHECK_HEADER};
    kern_weights_options options = {.size = sizeof options, .scaling.scale = 1};
    ASSERT_OK(kern_weights_size(KERN_U8, 32, 32, &options, &options.memory_bytes));
    options.memory = guarded(options.memory_bytes);
    for (int i = 0; i < 5; i++) {
        kern_weights *weights;
        pack_and_apply(KERN_U8, values, 32, 32, options);
        ASSERT_OK(kern_weights_open(ctx, options.memory, options.memory_bytes, &quick, &weights));
        kern_weights_destroy(ctx, weights);
    }
    release_guarded();
    ASSERT_HAS(assert_found("repeated_packing", 5).problem, "weights of u8");
    ck_assert_int_eq(report_info(report).calls, 10);
}
END_TEST

START_TEST(passes_the_packing_of_other_weights)
{
    for (int i = 0; i < 5; i++) { /* one address, as in training */
        for (int j = 0; j < 32 * 32; j++)
            values[j] += 0.001F;
        pack_and_apply(KERN_F32, values, 32, 32, plain);
    }
    for (int i = 0; i < 5; i++) { /* a change in one weight, anywhere */
        values[i * 272 + 2]++;
        pack_and_apply(KERN_F32, values, 33, 33, plain);
    }
    for (int i = 0; i < 6; i++) { /* signs alone, two at a time */
        values[2 * i] = -values[2 * i];
        values[2 * i + 17] = -values[2 * i + 17];
        pack_and_apply(KERN_F32, values, 30, 32, plain);
    }
    for (int i = 0; i < 5; i++)
        pack_and_apply(KERN_I8, values, 16, 16, (kern_weights_options){.scaling.scale = (float)i});
    float scales[5 + 16];
    int32_t zero_points[5 + 16];
    for (int i = 0; i < COUNT(scales); i++)
        scales[i] = (float)(zero_points[i] = i + 1);
    for (int i = 0; i < 5; i++) { /* the same codes, which stand for other values */
        pack_and_apply(KERN_I8, values, 16, 32, (kern_weights_options){.scaling.scales = scales + i});
        pack_and_apply(KERN_I8, values, 16, 48,
                       (kern_weights_options){.scaling.zero_points = zero_points + i});
    }
    for (int i = 0; i < 5; i++) { /* new scales in the same array */
        scales[15]++;
        zero_points[15]++;
        pack_and_apply(KERN_I8, values, 16, 64, (kern_weights_options){.scaling.scales = scales});
        pack_and_apply(KERN_I8, values, 16, 80, (kern_weights_options){.scaling.zero_points = zero_points});
    }
    for (int i = 0; i < 2; i++)
        pack_and_apply(KERN_F32, values, 8, 8, plain);
    assert_nothing_found();
}
END_TEST

/* ---- Ranges ---- */

static kern_qparams choose_for(const float *x, int64_t n, kern_scheme scheme)
{
    float min, max;
    kern_qparams params;
    const kern_choose_options options = {
        .size = sizeof options, .method = KERN_CHOOSE_OBSERVER, .scheme = scheme};
    ASSERT_OK(kern_min_max(ctx, KERN_F32, x, n, &min, &max));
    ASSERT_OK(kern_choose_qparams(min, max, KERN_I8, &options, &params));
    return params;
}

static void quantize(const float *x, int64_t n, kern_qparams params)
{
    ASSERT_OK(kern_quantize(ctx, KERN_F32, x, KERN_I8, out, n, &params));
}

typedef enum scale_source { THE_RANGE, A_FIXED_MAX, FIXED_SCALES } scale_source;

static void quantize_rows(scale_source source)
{
    static const float ones[] = {1, 1, 1, 1};
    float min[4], max[4], scales[4];
    int32_t zero_points[4];
    const kern_channel_qparams params = {.scales = source == FIXED_SCALES ? ones : scales};
    ASSERT_OK(kern_min_max_channels(ctx, KERN_F32, values, 1, 4, 100, min, max));
    ASSERT_OK(kern_choose_qparams_channels(ctx, min, source == A_FIXED_MAX ? ones : max, 4, KERN_I8, NULL,
                                           scales, zero_points));
    ASSERT_OK(kern_quantize_channels(ctx, KERN_F32, values, KERN_I8, out, 1, 4, 100, &params));
}

START_TEST(finds_a_range_and_its_quantize)
{
    for (int64_t n = 1100; n <= 1300; n += 100)
        quantize(values, n, choose_for(values, n, (kern_scheme)_i));
    const kern_finding f = assert_found("range_then_quantize", 3);
    ASSERT_HAS(f.problem, "1300 values");
    ASSERT_HAS(f.advice, "kern_quantize_dynamic()");
}
END_TEST

START_TEST(finds_the_same_per_channel)
{
    quantize_rows(THE_RANGE);
    ASSERT_HAS(assert_found("range_then_quantize", 1).advice, "kern_quantize_dynamic_channels()");
}
END_TEST

static void *quantize_elsewhere(void *params)
{
    return kern_quantize(ctx, KERN_F32, values, KERN_I8, out, 1000, params) == KERN_OK ? NULL : params;
}

START_TEST(passes_a_range_with_another_use)
{
    choose_for(values, 1000, KERN_AFFINE);
    quantize(values, 1000, (kern_qparams){.scale = 0.1F});
    quantize(values + 1000, 1000, choose_for(values, 1000, KERN_AFFINE));
    quantize(values, 500, choose_for(values, 1000, KERN_AFFINE));
    quantize_rows(FIXED_SCALES);
    quantize_rows(A_FIXED_MAX);

    kern_qparams params = choose_for(values, 1000, KERN_AFFINE);
    ASSERT_OK(kern_observe(ctx, new_observer((kern_observer_options){0}), KERN_F32, values, 1000));
    quantize(values, 1000, params);

    params = choose_for(values, 1000, KERN_AFFINE);
    pthread_t other;
    void *failure;
    ck_assert(!pthread_create(&other, NULL, quantize_elsewhere, &params) && !pthread_join(other, &failure) &&
              !failure);
    assert_nothing_found();
}
END_TEST

/* ---- Lookups ---- */

static const int32_t indices[] = {0, 1, 2, 3, 0, 1, 2, 3};

static void look_up(kern_rows table, int64_t batch, kern_pooling pooling)
{
    ASSERT_OK(kern_embedding_bag(ctx, &table, pooling, KERN_I32, indices, 8, NULL, batch, out));
}

static void look_up_together(const kern_rows *rows, int64_t count)
{
    kern_table tables[4];
    int64_t dim = 0;
    for (int64_t t = 0; t < count; dim += rows[t++].dim)
        tables[t] = (kern_table){.size = sizeof *tables, .rows = rows[t]};
    const kern_bags bags = {.size = sizeof bags,
                            .batch = 2,
                            .indices = indices,
                            .index_count = 8,
                            .index_type = KERN_I32,
                            .sample_weights = values};
    ASSERT_OK(kern_embedding_forward(ctx, tables, count, &bags, &(kern_rows){KERN_ROW_F32, out, 2, dim, 0}));
}

/* The set and the batch sizes are gone before any report. Each of the features reads the one table. */
static void look_up_on_set(kern_rows rows, int64_t features)
{
    const kern_table table = {.size = sizeof table, .rows = rows};
    int64_t batches[] = {1, 3};
    const kern_bags bags = {.size = sizeof bags,
                            .indices = indices,
                            .index_count = 8,
                            .index_type = KERN_I32,
                            .feature_batches = batches};
    const kern_rows blocks = {KERN_ROW_F32, out, 1, (features == 1 ? 1 : 4) * rows.dim, 0};
    kern_table_set *set = NULL;
    ASSERT_OK(kern_table_set_create(ctx, &table, 1, (int32_t[]){0, 0}, features, &set));
    ASSERT_OK(kern_table_set_forward(ctx, set, &bags, &blocks));
    kern_table_set_destroy(set);
}

static kern_rows small_table(int t) { return (kern_rows){KERN_ROW_F32, values + 100 * t, 4 + t, 8 + t, 0}; }

START_TEST(finds_a_loop_of_lookups)
{
    for (int i = 0; i < 3 * 4; i++) {
        const kern_rows table = small_table(i % 4);
        int32_t offsets[3];
        ASSERT_OK(kern_lengths_to_offsets(ctx, KERN_I32, indices, 2, offsets));
        if (_i <= KERN_POOL_NONE)
            look_up(table, 2, (kern_pooling)_i);
        else if (_i == KERN_POOL_NONE + 1)
            look_up_together(&table, 1);
        else
            look_up_on_set(table, 1);
    }
    ASSERT_HAS(assert_found("lookup_loop", 3).problem, "4 tables");
}
END_TEST

START_TEST(passes_lookups_that_one_call_cannot_make)
{
    for (int i = 0; i < 6; i++)
        look_up(small_table(0), 2, KERN_POOL_SUM);
    for (int t = 0; t < 4; t++)
        look_up(small_table(t), 1 << t, KERN_POOL_SUM);
    for (int t = 0; t < 6; t++)
        look_up(small_table(t), 2, (kern_pooling)(t % 2));
    for (int t = 0; t < 4; t++) {
        look_up(small_table(t), 2, KERN_POOL_SUM);
        ASSERT_OK(kern_activate(ctx, &(kern_rows){KERN_ROW_F32, out, 2, 8, 0}, NULL, KERN_ACTIVATION_RELU));
    }
    for (int t = 0; t < 4; t++)
        look_up_together((kern_rows[]){small_table(2 * t), small_table(2 * t + 1)}, 2);
    for (int t = 0; t < 4; t++)
        look_up_on_set(small_table(t), 2);
    assert_nothing_found();
}
END_TEST

/* A table whose rows each fill a cache line. It has a mapping of its own, between pages that cannot be
 * read. */
static kern_rows mapped_table(int64_t mebibytes, int advice)
{
    const size_t bytes = (size_t)mebibytes << 20, margin = 2 << 20;
    char *data = mmap(NULL, bytes + 3 * margin, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ck_assert(data != MAP_FAILED);
    data += 2 * margin - (uintptr_t)data % margin;
    ck_assert_int_eq(mprotect(data, bytes, PROT_READ | PROT_WRITE), 0);
    madvise(data, bytes, advice);
    return (kern_rows){KERN_ROW_F32, memset(data, 0, bytes), (int64_t)bytes / 64, 16, 0};
}

START_TEST(finds_large_tables_on_small_pages)
{
    const kern_rows tables[] = {small_table(0), mapped_table(16, MADV_NOHUGEPAGE)};
    look_up_together(tables, 2);
    look_up_together(tables, 2);
    ASSERT_HAS(assert_found("small_pages", 2).problem, "16 MiB on small pages, in 1 table ");
}
END_TEST

/* The process's page faults. They show whether Linux gave huge pages, by a count that the advisor does not
 * use. */
static long faults(void)
{
    struct rusage usage;
    ck_assert_int_eq(getrusage(RUSAGE_THREAD, &usage), 0);
    return usage.ru_minflt;
}

START_TEST(passes_small_tables_and_huge_pages)
{
    look_up(mapped_table(8, MADV_NOHUGEPAGE), 2, KERN_POOL_SUM);
    const long before = faults();
    const kern_rows large = mapped_table(16, MADV_HUGEPAGE);
    if (faults() - before < 1000) /* small pages would be 4096 */
        look_up(large, 2, KERN_POOL_SUM);
    assert_nothing_found();
}
END_TEST

START_TEST(says_that_a_freed_table_is_unknown)
{
    const kern_rows table = mapped_table(16, MADV_NOHUGEPAGE);
    look_up(table, 2, KERN_POOL_SUM);
    ck_assert_int_eq(munmap(table.data, 16 << 20), 0);
    assert_nothing_found();
    ASSERT_HAS(report_info(report).notes, "page size of a large table is unknown");
}
END_TEST

static void look_up_at(int64_t offset, kern_row_format format, int64_t dim, int64_t count, int64_t stride)
{
    char *lines = sparse_zeros(8 << 20);
    lines += -(uintptr_t)lines % 64;
    look_up((kern_rows){format, lines + offset, count, dim, stride}, 2, KERN_POOL_SUM);
    ASSERT_OK(kern_synchronize(ctx)); /* so that these are no loop */
}

START_TEST(finds_rows_that_straddle_lines)
{
    if (_i == 0)
        look_up_at(16, KERN_ROW_F32, 16, 40000, 0);
    else
        look_up_at(0, KERN_ROW_Q8, 48, 40000, 0);
    const kern_finding f = assert_found("straddling_rows", 1);
    ASSERT_HAS(f.problem, _i == 0 ? "64 bytes touches 2 cache lines where 1 "
                                  : "56 bytes touches 1.75 cache lines where 1 ");
    ASSERT_HAS(f.advice, "stride_bytes of 64");
}
END_TEST

START_TEST(passes_rows_that_need_their_lines)
{
    look_up_at(0, KERN_ROW_F32, 16, 40000, 0);
    look_up_at(0, KERN_ROW_Q8, 48, 40000, 64);
    look_up_at(0, KERN_ROW_Q8, 64, 40000, 0);   /* 72 bytes take two lines anywhere */
    look_up_at(0, KERN_ROW_Q4, 64, 70000, 0);   /* padding 36 bytes would nearly double the table */
    look_up_at(16, KERN_ROW_F32, 256, 4000, 0); /* a line in 16 */
    look_up_at(16, KERN_ROW_F32, 16, 1000, 0);  /* it stays in the cache */
    assert_nothing_found();
}
END_TEST

SUITE(patterns, RUN_ONCE)
{
    tcase_add_checked_fixture(tests, begin, end);
    tcase_add_loop_test(tests, finds_an_unaligned_layer, 0, 3);
    tcase_add_test(tests, passes_aligned_layers_and_f32);
    tcase_add_loop_test(tests, finds_repeated_packing, 0, 8);
    tcase_add_test(tests, finds_repeated_packing_into_a_programs_memory);
    tcase_add_test(tests, passes_the_packing_of_other_weights);
    tcase_add_loop_test(tests, finds_a_range_and_its_quantize, 0, 2);
    tcase_add_test(tests, finds_the_same_per_channel);
    tcase_add_test(tests, passes_a_range_with_another_use);
    tcase_add_loop_test(tests, finds_a_loop_of_lookups, 0, 5);
    tcase_add_test(tests, passes_lookups_that_one_call_cannot_make);
    tcase_add_test(tests, finds_large_tables_on_small_pages);
    tcase_add_test(tests, passes_small_tables_and_huge_pages);
    tcase_add_test(tests, says_that_a_freed_table_is_unknown);
    tcase_add_loop_test(tests, finds_rows_that_straddle_lines, 0, 2);
    tcase_add_test(tests, passes_rows_that_need_their_lines);
}
