/* The headline cases of tbe_forward and tbe_backward: traffic like a recommender's, and replays of click
 * logs. docs/benchmarks.md describes both. */
#include <glob.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "bench/harness/harness.h"
#include "examples/dlrm/log.h"
#include "traffic.h"

enum { LARGEST_TABLE = 1 << 20, SMALLEST_TABLE = 300, LONGEST_CYCLE = 8 };

/* The tables take their dimensions and mean lengths from two cycles, each of which ends with 0. */
typedef struct recommender {
    const char *name;
    int64_t tables, batch;
    int64_t dims[LONGEST_CYCLE], lengths[LONGEST_CYCLE];
} recommender;

static const recommender
    clicks = {.name = "clicks", .tables = 26, .batch = 2048, .dims = {64}, .lengths = {1}},
    ranking = {.name = "ranking",
               .tables = 42,
               .batch = 512,
               .dims = {128, 32, 160, 16, 64, 96},
               .lengths = {10, 1, 20, 1, 5, 1, 30}},
    retrieval = {.name = "retrieval", .tables = 10, .batch = 1024, .dims = {128, 96}, .lengths = {40, 1, 15}},
    wide = {.name = "wide", .tables = 100, .batch = 128, .dims = {16, 32, 48}, .lengths = {1, 3, 1, 8}};

static const struct {
    kern_row_format format;
    const char *group, *small_batch_group;
} formats[] = {{KERN_ROW_F32, "real traffic f32", "real traffic f32, small batches"},
               {KERN_ROW_F16, "real traffic f16", "real traffic f16, small batches"},
               {KERN_ROW_Q8, "real traffic 8-bit", "real traffic 8-bit, small batches"},
               {KERN_ROW_Q4, "real traffic 4-bit", "real traffic 4-bit, small batches"}};

static int64_t in_cycle(const int64_t *cycle, int64_t i)
{
    int64_t length = 1;
    while (cycle[length] != 0)
        length++;
    return cycle[i % length];
}

/* Sizes fall geometrically. They are multiples of 16 rows, which keeps the next table aligned as a
 * framework's allocator would. */
static bench_traffic traffic_of(const recommender *model, kern_row_format format, bool on_small_pages)
{
    bench_traffic traffic = {.name = model->name,
                             .table_count = model->tables,
                             .format = format,
                             .on_small_pages = on_small_pages,
                             .uses_set = true,
                             .batch = model->batch,
                             .ids = BENCH_SCATTERED,
                             .is_ragged = true,
                             .index_type = KERN_I64,
                             .out_type = KERN_F32};
    for (int64_t t = 0; t < model->tables; t++) {
        const double share =
            pow((double)SMALLEST_TABLE / LARGEST_TABLE, (double)t / (double)(model->tables - 1));
        traffic.shapes[t] = (bench_table_shape){.rows = (int64_t)(LARGEST_TABLE * share) / 16 * 16,
                                                .dim = in_cycle(model->dims, t),
                                                .length = in_cycle(model->lengths, t)};
    }
    return traffic;
}

static void add_model(const recommender *model, int64_t small_batch)
{
    for (size_t f = 0; f < BENCH_COUNT(formats); f++) {
        for (int on_small_pages = !bench_on_gpu(); on_small_pages >= 0; on_small_pages--) {
            bench_traffic traffic = traffic_of(model, formats[f].format, on_small_pages);
            bench_add_forward(&traffic, formats[f].group, "real_");
            if (formats[f].format == KERN_ROW_F32)
                bench_add_backward(traffic, "real traffic, row-wise Adagrad", KERN_OPTIMIZER_ROWWISE_ADAGRAD);
            traffic.batch = small_batch;
            bench_add_forward(&traffic, formats[f].small_batch_group, "real_");
        }
    }
}

static void add_varied_batches(const recommender *model)
{
    for (size_t f = 0; f < BENCH_COUNT(formats); f++) {
        bench_traffic traffic = traffic_of(model, formats[f].format, !bench_on_gpu());
        traffic.varies_batch = true;
        bench_add_forward(&traffic, "real traffic, a batch for each feature", "real_");
    }
}

/* Each column of tokens gets a table of hashed ids. */
static void add_replay(const char *path)
{
    const click_log log = log_read(path);
    const char *file = basename(path);
    bench_traffic traffic = {.name = strndup(file, strcspn(file, ".")),
                             .on_small_pages = true,
                             .uses_set = true,
                             .batch = 256,
                             .ids = BENCH_REPLAYED,
                             .log_rows = log.rows,
                             .index_type = KERN_I64,
                             .out_type = KERN_F32};
    for (const log_column *column = log.columns; column < log.columns + log.column_count; column++) {
        if (!column->starts)
            continue;
        if (traffic.table_count == BENCH_MOST_TABLES)
            bench_die("%s has over %d columns of tokens", path, BENCH_MOST_TABLES);
        const int64_t mean_length = lround((double)column->starts[log.rows] / (double)log.rows);
        traffic.log_columns[traffic.table_count] = column;
        traffic.shapes[traffic.table_count++] =
            (bench_table_shape){.rows = 1 << 16, .dim = 64, .length = mean_length > 1 ? mean_length : 1};
    }
    for (size_t f = 0; f < BENCH_COUNT(formats); f++) {
        traffic.format = formats[f].format;
        bench_add_forward(&traffic, "replayed logs", "replay_");
        if (traffic.format == KERN_ROW_F32)
            bench_add_backward(traffic, "replayed logs, row-wise Adagrad", KERN_OPTIMIZER_ROWWISE_ADAGRAD);
    }
}

BENCH_CASES(add_recommender_cases)
{
    add_model(&clicks, 8);
    add_model(&ranking, 3);
    add_model(&retrieval, 1);
    add_model(&wide, 2);
    add_varied_batches(&ranking);

    const char *folder = bench_logs_folder();
    if (!folder)
        return;
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/*.tsv", folder);
    glob_t logs;
    if (glob(pattern, 0, NULL, &logs) != 0)
        bench_die("--logs: %s has no .tsv file", folder);
    for (size_t i = 0; i < logs.gl_pathc; i++)
        add_replay(logs.gl_pathv[i]);
    globfree(&logs);
}
