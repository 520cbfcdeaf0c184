/* The log, as its trace shows it. */
#include <glob.h>
#include <jansson.h>
#include <pthread.h>
#include <stdio.h>
#include <time.h>

#include "advice.h"

static kern_context *ctx;
static json_t *trace;
static const float x[] = {3, -1, 2, 0};

static void open_context(void)
{
    ASSERT_OK(
        kern_cpu_context_create(&(kern_cpu_options){.size = sizeof(kern_cpu_options), .threads = 1}, &ctx));
}

static void close_context(void)
{
    kern_context_destroy(ctx);
    json_decref(trace);
}

/* Parses the log's trace, and returns its number of calls. The first event only names the process. */
static int read_trace(const kern_log *log)
{
    char *text = NULL;
    json_error_t error;
    ASSERT_OK(kern_log_write_trace(log, append_text, &text));
    json_decref(trace);
    trace = json_loads(text, JSON_REJECT_DUPLICATES, &error);
    ck_assert_msg(trace, "line %d: %s", error.line, error.text);
    free(text);
    return (int)json_array_size(json_object_get(trace, "traceEvents")) - 1;
}

/* A path is as in "args.out.dim" or "args.tables.0.data". */
static json_t *field(int call, const char *path)
{
    json_t *found = json_array_get(json_object_get(trace, "traceEvents"), (size_t)call + 1);
    char copy[64], *rest = strcpy(copy, path); /* NOLINT(clang-analyzer-security.insecureAPI.strcpy) */
    for (const char *name; (name = strsep(&rest, "."));)
        found = json_is_array(found) ? json_array_get(found, strtoul(name, NULL, 10))
                                     : json_object_get(found, name);
    ck_assert_msg(found, "call %d has no %s", call, path);
    return found;
}

#define ASSERT_TEXT(call, path, text) ck_assert_str_eq(json_string_value(field(call, path)), text)
#define NUMBER(call, path) json_number_value(field(call, path))

static void assert_address(int call, const char *path, const void *address)
{
    ck_assert_uint_eq(strtoull(json_string_value(field(call, path)), NULL, 16), (uintptr_t)address);
}

static kern_status find_range(kern_context *on, int64_t n)
{
    float min, max;
    return kern_min_max(on, KERN_F32, x, n, &min, &max);
}

START_TEST(a_call_keeps_its_name_arguments_and_time)
{
    kern_log *log;
    ASSERT_OK(kern_log_create(NULL, &log));
    ASSERT_OK(kern_context_set_log(ctx, log));
    int8_t codes[4];
    float out[2];
    const int32_t indices[] = {1, 0};
    const kern_rows table = {KERN_ROW_F32, (void *)x, 2, 2, 0};
    ASSERT_OK(
        kern_quantize(ctx, KERN_F32, x, KERN_I8, codes, 4, &(kern_qparams){.scale = 0.5F, .zero_point = -3}));
    ASSERT_OK(kern_embedding_bag(ctx, &table, KERN_POOL_MEAN, KERN_I32, indices, 2, NULL, 1, out));
    ck_assert(codes[0] == 3 && out[0] == 2.5F);

    ck_assert_int_eq(read_trace(log), 2); /* the short form's own call is not a third */
    ASSERT_TEXT(0, "name", "kern_quantize");
    ASSERT_TEXT(0, "ph", "X");
    ASSERT_TEXT(0, "args.device", "cpu");
    ASSERT_TEXT(0, "args.status", "ok");
    ASSERT_TEXT(0, "args.src_type", "f32");
    ASSERT_TEXT(0, "args.dst_type", "i8");
    assert_address(0, "args.src", x);
    assert_address(0, "args.dst", codes);
    ck_assert(NUMBER(0, "args.n") == 4 && NUMBER(0, "args.params.scale") == 0.5 &&
              NUMBER(0, "args.params.zero_point") == -3);
    ASSERT_TEXT(1, "name", "kern_embedding_bag");
    ASSERT_TEXT(1, "args.table.format", "f32");
    ck_assert(NUMBER(1, "args.pooling") == KERN_POOL_MEAN && json_is_null(field(1, "args.offsets")));
    ck_assert(NUMBER(0, "ts") >= 0 && NUMBER(0, "dur") >= 0 &&
              NUMBER(0, "ts") + NUMBER(0, "dur") <= NUMBER(1, "ts") + 1e-6);
    kern_log_destroy(log);
}
END_TEST

static double microseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec * 1e-3;
}

/* However slow the machine, the gap between two calls lies between those of the readings around them. */
START_TEST(times_are_in_the_units_of_the_system_clock)
{
    kern_log *log = start_log(ctx, 0);
    const double before_first = microseconds();
    ASSERT_OK(find_range(ctx, 4));
    const double after_first = microseconds();
    nanosleep(&(struct timespec){.tv_nsec = 20000000}, NULL);
    const double before_second = microseconds();
    ASSERT_OK(find_range(ctx, 4));
    const double after_second = microseconds();
    read_trace(log);
    const double gap = NUMBER(1, "ts") - NUMBER(0, "ts");
    ck_assert(gap > 0.9 * (before_second - after_first) && gap < 1.1 * (after_second - before_first));
    kern_report *report = report_on(ctx, log);
    ck_assert_double_eq_tol(1e6 * report_info(report).logged_seconds, NUMBER(0, "dur") + NUMBER(1, "dur"),
                            0.01 + 0.1 * (NUMBER(0, "dur") + NUMBER(1, "dur")));
    kern_report_destroy(report);
}
END_TEST

START_TEST(a_failed_call_keeps_its_status_and_message)
{
    kern_log *log = start_log(ctx, 0);
    const int32_t index = 9;
    float out[4];
    const kern_rows table = {KERN_ROW_F32, (void *)x, 1, 4, 0};
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_convert(ctx, (kern_dtype)77, x, KERN_F32, out, -1), "src_type");
    ASSERT_FAILS(KERN_OUT_OF_RANGE,
                 kern_embedding_bag(ctx, &table, KERN_POOL_SUM, KERN_I32, &index, 1, NULL, 1, out), "9");
    ASSERT_FAILS(KERN_INVALID_ARGUMENT,
                 kern_gemm(ctx, KERN_TRANSPOSED_NONE, NAN, NULL, NULL, -INFINITY, NULL), "NULL");
    ck_assert_int_eq(read_trace(log), 3);
    ASSERT_TEXT(0, "args.status", "invalid_argument");
    ck_assert(NUMBER(0, "args.src_type") == 77 && NUMBER(0, "args.n") == -1);
    ASSERT_TEXT(1, "args.status", "out_of_range");
    ck_assert(json_is_null(field(2, "args.alpha")) && json_is_null(field(2, "args.beta")));
    kern_log_destroy(log);
}
END_TEST

static void call_everything(void)
{
    const kern_status statuses[] = {
        kern_cache_prefetch(ctx, 0, 0, 0, 0),
        kern_cache_release(ctx, 0, 1),
        kern_cache_flush(ctx, 0),
        kern_cache_invalidate(ctx, 0),
        kern_cache_describe(ctx, 0, 0),
        kern_copy(ctx, 0, 0, 0),
        kern_synchronize(ctx),
        kern_embedding_bag(ctx, 0, 0, 0, 0, 0, 0, 0, 0),
        kern_embedding_forward(ctx, 0, 0, 0, 0),
        kern_embedding_update(ctx, 0, 0, 0, 0, 0, 0, 0),
        kern_embedding_backward(ctx, 0, 0, 0, 0, 0, 0),
        kern_table_set_forward(ctx, 0, 0, 0),
        kern_table_set_update(ctx, 0, 0, 0, 0, 0, 0),
        kern_table_set_backward(ctx, 0, 0, 0, 0, 0),
        kern_table_set_prefetch(ctx, 0, 0, 0),
        kern_activate(ctx, 0, 0, 0),
        kern_activate_backward(ctx, 0, 0, 0, 0),
        kern_interact(ctx, 0, 0, 0),
        kern_interact_backward(ctx, 0, 0, 0, 0),
        kern_interact_ordered(ctx, 0, 0, 0, 0),
        kern_interact_ordered_backward(ctx, 0, 0, 0, 0, 0),
        kern_logistic_loss(ctx, 0, 0, 0, 0, 0, 0),
        kern_dense_update(ctx, 0, 0, 0, 0),
        kern_weights_pack(ctx, 0, 0, 0, 0, 0, 0, 0),
        kern_weights_open(ctx, 0, 0, 0, 0),
        kern_weights_import(ctx, 0, 0, 0),
        kern_weights_unpack(ctx, 0, 0, 0, 0, 0, 0, 0, 0),
        kern_linear(ctx, 0, 0, 0, 0, 0, 0, 0, 0, 0),
        kern_conv(ctx, 0, 0, 0, 0, 0, 0, 0, 0, 0),
        kern_max_pool(ctx, 0, 0, 0, 0, 0, 0),
        kern_average_pool(ctx, 0, 0, 0, 0, 0, 0, 0, 0),
        kern_transpose(ctx, 0, 0, 0, 0, 0, 0, 0),
        kern_gemm(ctx, 0, 0, 0, 0, 0, 0),
        kern_observe(ctx, 0, 0, 0, 0),
        kern_observe_channels(ctx, 0, 0, 0, 0, 0, 0),
        kern_observer_merge(ctx, 0, 0),
        kern_observer_range(ctx, 0, 0, 0, 0),
        kern_observer_qparams(ctx, 0, 0, 0, 0, 0),
        kern_observer_qparams_channels(ctx, 0, 0, 0, 0, 0, 0),
        kern_min_max(ctx, 0, 0, 0, 0, 0),
        kern_min_max_channels(ctx, 0, 0, 0, 0, 0, 0, 0),
        kern_choose_qparams_channels(ctx, 0, 0, 0, 0, 0, 0, 0),
        kern_quantize(ctx, 0, 0, 0, 0, 0, 0),
        kern_quantize_channels(ctx, 0, 0, 0, 0, 0, 0, 0, 0),
        kern_quantize_blocks(ctx, 0, 0, 0, 0, 0, 0, 0, 0, 0),
        kern_dequantize_blocks(ctx, 0, 0, 0, 0, 0, 0, 0, 0, 0),
        kern_float_quantize(ctx, 0, 0, 0, 0, 0, 0, 0, 0),
        kern_float_dequantize(ctx, 0, 0, 0, 0, 0, 0, 0, 0),
        kern_mx4_quantize(ctx, 0, 0, 0, 0, 0, 0),
        kern_mx4_dequantize(ctx, 0, 0, 0, 0, 0, 0),
        kern_dequantize(ctx, 0, 0, 0, 0, 0, 0),
        kern_dequantize_channels(ctx, 0, 0, 0, 0, 0, 0, 0, 0),
        kern_quantize_dynamic(ctx, 0, 0, 0, 0, 0, 0, 0, 0),
        kern_quantize_dynamic_channels(ctx, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0),
        kern_fake_quantize(ctx, 0, 0, 0, 0, 0, 0),
        kern_fake_quantize_channels(ctx, 0, 0, 0, 0, 0, 0, 0, 0),
        kern_fake_quantize_backward(ctx, 0, 0, 0, 0, 0, 0, 0),
        kern_fake_quantize_backward_channels(ctx, 0, 0, 0, 0, 0, 0, 0, 0, 0),
        kern_requantize(ctx, 0, 0, 0, 0, 0, 0),
        kern_convert(ctx, 0, 0, 0, 0, 0),
        kern_rows_convert(ctx, 0, 0, 0),
        kern_lengths_to_offsets(ctx, 0, 0, 0, 0),
        kern_offsets_to_lengths(ctx, 0, 0, 0, 0),
        kern_jagged_concat(ctx, 0, 0, 0, 0),
        kern_jagged_permute(ctx, 0, 0, 0, 0, 0),
        kern_jagged_bucketize(ctx, 0, 0, 0, 0, 0),
        kern_jagged_unique(ctx, 0, 0, 0, 0),
        kern_slots_find(ctx, 0, 0, 0),
        kern_slots_insert(ctx, 0, 0, 0, 0),
        kern_jagged_to_dense(ctx, 0, 0, 0, 0, 0),
        kern_dense_to_jagged(ctx, 0, 0, 0, 0),
        kern_jagged_product(ctx, 0, 0, 0, 0, 0),
        kern_jagged_product_backward(ctx, 0, 0, 0, 0, 0, 0, 0),
        kern_columns_concat(ctx, 0, 0, 0),
        kern_columns_permute(ctx, 0, 0, 0, 0, 0, 0),
        kern_permutation_invert(ctx, 0, 0, 0, 0),
        kern_jagged_ranges(ctx, 0, 0, 0, 0),
        kern_jagged_sum(ctx, 0, 0),
        kern_jagged_select(ctx, 0, 0, 0, 0, 0),
        kern_jagged_select_backward(ctx, 0, 0, 0, 0, 0, 0),
        kern_rows_select(ctx, 0, 0, 0),
        kern_rows_select_backward(ctx, 0, 0, 0),
        kern_columns_regroup(ctx, 0, 0, 0, 0, 0, 0),
        kern_auc(ctx, 0, 0, 0, 0, 0, 0, 0, 0),
        kern_zipf(ctx, 0, 0, 0, 0, 0),
    };
    (void)statuses;
}

/* The number of the first logged call of a function, or -1. */
static int find_call(const char *name, int calls)
{
    while (calls-- > 0 && strcmp(json_string_value(field(calls, "name")), name) != 0)
        continue;
    return calls;
}

/* A logged function calls itself with what it gave the log, so two that were swapped would change its result.
 * `rest` starts at a declaration's first comma, or at its end. */
static void assert_arguments_match(int call, const char *rest)
{
    const char *name;
    json_t *value;
    json_object_foreach (field(call, "args"), name, value) {
        if (strcmp(name, "device") == 0 || strcmp(name, "status") == 0)
            continue;
        ck_assert_int_eq(*rest, ',');
        rest += 1 + strcspn(rest + 1, ",)");
        const char *declared = rest - strlen(name);
        ck_assert_msg(strncmp(declared, name, strlen(name)) == 0 && strchr(" *", declared[-1]),
                      "%s logs %s out of place", json_string_value(field(call, "name")), name);
    }
    ck_assert_int_eq(*rest, ')');
}

/* The test reads the headers, so that a new function cannot be forgotten. */
START_TEST(every_function_that_computes_is_logged)
{
    static const char unlogged[] =
        " kern_alloc kern_alloc_table kern_alloc_host kern_context_set_stream "
        "kern_context_set_allocator kern_context_switch_stream "
        "kern_context_set_log kern_observer_create kern_observer_describe "
        "kern_observer_save kern_observer_load kern_cache_create kern_cache_destroy "
        "kern_report_measure kern_table_set_create ";
    kern_log *log = start_log(ctx, 0);
    call_everything();
    const int calls = read_trace(log);
    int declared = 0;
    glob_t headers;
    ck_assert_int_eq(glob("include/kern/*.h", 0, NULL, &headers), 0);
    for (size_t i = 0; i < headers.gl_pathc; i++) {
        FILE *header = fopen(headers.gl_pathv[i], "r");
        char *statement = NULL, name[64], spaced[68];
        for (size_t room = 0; getdelim(&statement, &room, ';', header) > 0;) {
            const char *declaration = strstr(statement, "\nKERN_API");
            if (!declaration || sscanf(declaration, " KERN_API kern_status %63[a-z0-9_]", name) != 1 ||
                !strstr(declaration, "(kern_context *ctx"))
                continue;
            snprintf(spaced, sizeof spaced, " %s ", name);
            const int call = find_call(name, calls);
            ck_assert_msg((call >= 0) == !strstr(unlogged, spaced), "%s is not logged", name);
            if (call >= 0)
                assert_arguments_match(call, declaration + strcspn(declaration, ",)"));
            declared += call >= 0;
        }
        free(statement);
        fclose(header);
    }
    ck_assert_int_eq(calls, declared);
    globfree(&headers);
    kern_log_destroy(log);
}
END_TEST

/* The log may not read past a struct of an older version, nor mistake one list of tables for another. */
START_TEST(tables_are_copied_as_they_were_at_each_call)
{
    const size_t size = _i ? sizeof(kern_table) : offsetof(kern_table, rows.stride_bytes);
    char *tables = guarded_aligned(2 * (int64_t)size, 8);
    const int32_t indices[] = {0, 0};
    const kern_bags bags = {
        .size = sizeof bags, .batch = 1, .indices = indices, .index_count = 2, .index_type = KERN_I32};
    const int counts[] = {2, 2, 1, 2};
    float out[4];
    kern_log *log = start_log(ctx, 0);
    for (int call = 0; call < COUNT(counts); call++) {
        for (int t = 0; t < 2; t++)
            memcpy(tables + t * size,
                   &(kern_table){.size = size, .rows = {KERN_ROW_F32, (void *)x, t ? counts[call] : 2, 2, 0}},
                   size);
        ASSERT_OK(kern_embedding_forward(ctx, (kern_table *)tables, 2, &bags,
                                         &(kern_rows){KERN_ROW_F32, out, 1, 4, 0}));
    }
    release_guarded();
    ck_assert_int_eq(read_trace(log), COUNT(counts));
    for (int call = 0; call < COUNT(counts); call++) {
        ck_assert(NUMBER(call, "args.tables.1.count") == counts[call] &&
                  NUMBER(call, "args.bags.index_count") == 2);
        assert_address(call, "args.tables.0.data", x);
    }
    kern_log_destroy(log);
}
END_TEST

/* Each set is gone, with its batch sizes, before the trace is written. The later sets share places in the
 * log's list of recent tables with the earlier ones. */
START_TEST(a_call_on_a_set_shows_its_tables_and_its_mean_batch)
{
    enum { SETS = 300 };
    static float rows[SETS + 1], out[6];
    static const int32_t indices[6], feature_tables[] = {1, 0, 1};
    kern_log *log = start_log(ctx, 0);
    for (int i = 0; i < SETS; i++) {
        const kern_table tables[] = {{.size = sizeof *tables, .rows = {KERN_ROW_F32, rows, 1, 1, 0}},
                                     {.size = sizeof *tables, .rows = {KERN_ROW_F32, rows + 1, 1 + i, 1, 0}}};
        const kern_bags bags = {.size = sizeof bags,
                                .indices = indices,
                                .index_count = 6,
                                .index_type = KERN_I32,
                                .feature_batches = memcpy(GUARDED(int64_t, 3), (int64_t[]){5, 0, 1}, 24)};
        const kern_rows matrix = {KERN_ROW_F32, out, 1, 6, 0};
        kern_table_set *set = NULL;
        ASSERT_OK(kern_table_set_create(ctx, tables, 2, feature_tables, 3, &set));
        ASSERT_OK(kern_table_set_forward(ctx, set, &bags, &matrix));
        ASSERT_OK(kern_table_set_update(ctx, set, &bags, &matrix, NULL, 1, NULL));
        kern_table_set_destroy(set);
        release_guarded();
    }
    ck_assert_int_eq(read_trace(log), 2 * SETS);
    for (int call = 0; call < 2 * SETS; call++) {
        const int count = 1 + call / 2;
        ASSERT_TEXT(call, "name", call % 2 ? "kern_table_set_update" : "kern_table_set_forward");
        ck_assert(NUMBER(call, "args.set.1.count") == count && NUMBER(call, "args.bags.features") == 3);
        ck_assert(NUMBER(call, "args.bags.batch") == 2 &&
                  json_is_string(field(call, "args.bags.feature_batches")));
    }
    kern_log_destroy(log);
}
END_TEST

START_TEST(the_tables_of_a_set_are_logged_once)
{
    enum { TABLES = 50 };
    kern_table tables[TABLES];
    for (int t = 0; t < TABLES; t++)
        tables[t] = (kern_table){.size = sizeof *tables, .rows = {KERN_ROW_F32, (void *)x, 4, 1, 0}};
    kern_table_set *set = NULL;
    ASSERT_OK(kern_table_set_create(ctx, tables, TABLES, NULL, 0, &set));
    const kern_bags none = {.size = sizeof none, .index_type = KERN_I32};
    kern_log *log = start_log(ctx, 8 * TABLES * sizeof(kern_rows));
    for (int call = 0; call < 20; call++)
        ASSERT_OK(kern_table_set_forward(ctx, set, &none, &(kern_rows){KERN_ROW_F32, NULL, 0, TABLES, 0}));
    ck_assert_int_eq(log_info(log).calls, 20);
    kern_table_set_destroy(set);
    kern_log_destroy(log);
}
END_TEST

START_TEST(a_context_logs_only_while_it_has_the_log)
{
    kern_log *first = start_log(ctx, 0);
    ASSERT_OK(find_range(ctx, 1));
    kern_log *second = start_log(ctx, 0);
    ASSERT_OK(find_range(ctx, 2));
    ASSERT_OK(find_range(ctx, 3));
    ASSERT_OK(find_range(NULL, 4));
    ASSERT_OK(kern_context_set_log(ctx, NULL));
    ASSERT_OK(find_range(ctx, 4));
    ck_assert(log_info(first).calls == 1 && log_info(second).calls == 2);
    kern_log_destroy(first);
    kern_log_destroy(second);
}
END_TEST

START_TEST(a_full_log_keeps_its_first_calls_and_counts_the_rest)
{
    enum { CALLS = 60 };
    int64_t kept = 0;
    for (int64_t bytes = 1; bytes < 5000; bytes += 97) {
        kern_log *log = start_log(ctx, bytes);
        for (int call = 0; call < CALLS; call++)
            ASSERT_OK(find_range(ctx, call % 4));
        const kern_log_info info = log_info(log);
        ck_assert(info.calls >= kept && info.dropped > 0 && info.calls + info.dropped == CALLS);
        kept = info.calls;
        ck_assert_int_eq(read_trace(log), kept);
        ck_assert(kept == 0 || NUMBER((int)kept - 1, "args.n") == (kept - 1) % 4);
        ck_assert_int_eq(json_integer_value(json_object_get(json_object_get(trace, "otherData"), "dropped")),
                         info.dropped);
        kern_report *report = report_on(ctx, log);
        ck_assert_int_eq(report_info(report).dropped, info.dropped);
        ASSERT_HAS(report_info(report).notes, "The log was full");
        kern_report_destroy(report);
    }
    ck_assert_int_gt(kept, CALLS / 2);
}
END_TEST

enum { THREADS = 6, CALLS_EACH = 500 };

/* Call number i has i % 3 + 1 bags. */
static void *look_up_often(void *log)
{
    kern_context *own = NULL;
    const kern_table table = {.size = sizeof table, .rows = {KERN_ROW_F32, (void *)x, 4, 1, 0}};
    const int32_t indices[] = {0, 1, 2};
    float out[3];
    bool failed =
        kern_cpu_context_create(&(kern_cpu_options){.size = sizeof(kern_cpu_options), .threads = 1}, &own) ||
        kern_context_set_log(own, log);
    for (int i = 0; i < CALLS_EACH && !failed; i++) {
        const kern_bags bags = {.size = sizeof bags,
                                .batch = i % 3 + 1,
                                .indices = indices,
                                .index_count = i % 3 + 1,
                                .index_type = KERN_I32};
        failed =
            kern_embedding_forward(own, &table, 1, &bags, &(kern_rows){KERN_ROW_F32, out, bags.batch, 1, 0});
    }
    kern_context_destroy(own);
    return failed ? log : NULL;
}

START_TEST(threads_share_a_log_while_it_is_read)
{
    const bool fills_up = _i;
    kern_log *log = start_log(ctx, fills_up ? 100000 : 0);
    pthread_t threads[THREADS];
    for (int t = 0; t < THREADS; t++)
        ck_assert_int_eq(pthread_create(&threads[t], NULL, look_up_often, log), 0);
    kern_report *early;
    ASSERT_OK(kern_report_create(log, &early));
    kern_report_destroy(early);
    ck_assert_int_le(read_trace(log), THREADS * CALLS_EACH);
    for (int t = 0; t < THREADS; t++) {
        void *failure;
        ck_assert(pthread_join(threads[t], &failure) == 0 && !failure);
    }
    const kern_log_info info = log_info(log);
    ck_assert(info.calls + info.dropped == THREADS * CALLS_EACH && (info.dropped > 0) == fills_up);
    ck_assert_int_eq(read_trace(log), info.calls);

    double ids[THREADS] = {0};
    int made[THREADS] = {0};
    for (int call = 0; call < info.calls; call++) {
        int t = 0;
        while (t < THREADS && ids[t] != 0 && ids[t] != NUMBER(call, "tid"))
            t++;
        ck_assert_int_lt(t, THREADS);
        ids[t] = NUMBER(call, "tid");
        ck_assert(NUMBER(call, "args.bags.batch") == made[t]++ % 3 + 1 &&
                  NUMBER(call, "args.tables.0.count") == 4);
    }
    ck_assert(fills_up || made[THREADS - 1] == CALLS_EACH);
    kern_log_destroy(log);
}
END_TEST

static kern_status refuse(void *calls, const char *text, size_t bytes)
{
    ck_assert(text && bytes > 0);
    ++*(int *)calls;
    return KERN_DEVICE_ERROR;
}

START_TEST(bad_arguments_and_failures_get_a_status)
{
    kern_log *log = NULL;
    kern_log_options options = {sizeof options, -1};
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_log_create(&options, &log), "options->bytes");
    options.bytes = INT64_C(1) << 56;
    ASSERT_FAILS(KERN_OUT_OF_MEMORY, kern_log_create(&options, &log), "could not allocate a log");
    options.size = 0;
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_log_create(&options, &log), "options->size");
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_log_create(NULL, NULL), "log must not be NULL");
    ck_assert_ptr_null(log);
    kern_log_destroy(NULL);

    log = start_log(ctx, 0);
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_context_set_log(NULL, log), "ctx must not be NULL");
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_log_describe(NULL, &(kern_log_info){0}), "log must");
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_log_describe(log, NULL), "info must");
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_log_describe(log, &(kern_log_info){0}), "info->size");
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_log_write_trace(NULL, refuse, NULL), "log must");
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_log_write_trace(log, NULL, NULL), "write must");
    ck_assert_int_eq(read_trace(log), 0);

    int writes = 0;
    for (int call = 0; call < 200; call++)
        ASSERT_OK(find_range(ctx, 4));
    ASSERT_FAILS(KERN_DEVICE_ERROR, kern_log_write_trace(log, refuse, &writes), "write failed");
    ck_assert_int_eq(writes, 1);
    kern_log_destroy(log);
}
END_TEST

SUITE(log, RUN_ONCE)
{
    tcase_add_checked_fixture(tests, open_context, close_context);
    tcase_add_test(tests, a_call_keeps_its_name_arguments_and_time);
    tcase_add_test(tests, times_are_in_the_units_of_the_system_clock);
    tcase_add_test(tests, a_failed_call_keeps_its_status_and_message);
    tcase_add_test(tests, every_function_that_computes_is_logged);
    tcase_add_loop_test(tests, tables_are_copied_as_they_were_at_each_call, 0, 2);
    tcase_add_test(tests, a_call_on_a_set_shows_its_tables_and_its_mean_batch);
    tcase_add_test(tests, the_tables_of_a_set_are_logged_once);
    tcase_add_test(tests, a_context_logs_only_while_it_has_the_log);
    tcase_add_test(tests, a_full_log_keeps_its_first_calls_and_counts_the_rest);
    tcase_add_loop_test(tests, threads_share_a_log_while_it_is_read, 0, 2);
    tcase_add_test(tests, bad_arguments_and_failures_get_a_status);
}
