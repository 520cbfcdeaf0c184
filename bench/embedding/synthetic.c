/* The cases of tbe_forward and tbe_backward whose tables are all alike, and whose bags are equally long. */
#include "bench/harness/harness.h"
#include "traffic.h"

static bench_traffic tables_of(kern_row_format format, int64_t tables, int64_t rows, int64_t dim,
                               int64_t length)
{
    return bench_equal_tables(format, tables,
                              (bench_table_shape){.rows = rows, .dim = dim, .length = length});
}

static bench_traffic small_tables(bench_ids ids)
{
    bench_traffic traffic = tables_of(KERN_ROW_F32, 128, 1000, 32, 4);
    traffic.index_type = KERN_I64;
    traffic.ids = ids;
    return traffic;
}

static bench_traffic lopsided_tables(void)
{
    bench_traffic traffic = bench_default_shape(KERN_ROW_F32, 32, false);
    traffic.ids = BENCH_LOPSIDED;
    return traffic;
}

/* ---- Forward ---- */

static void add_grid(const char *group, kern_row_format format, int64_t table_bytes)
{
    static const int64_t dims[] = {32, 64, 100, 128, 172, 256}, lengths[] = {1, 20, 100};
    for (size_t d = 0; d < BENCH_COUNT(dims); d++) {
        for (size_t l = 0; l < BENCH_COUNT(lengths); l++) {
            bench_traffic traffic =
                tables_of(format, 1, table_bytes / kern_row_bytes(format, dims[d]), dims[d], lengths[l]);
            traffic.batch = lengths[l] < 100 ? 512 : 128;
            for (traffic.ids = BENCH_UNIFORM; traffic.ids <= BENCH_ZIPF; traffic.ids++)
                bench_add_forward(&traffic, group, "");
        }
    }
}

/* One table's batch would leave most of a GPU idle. */
static void add_gpu_grid(const char *group, kern_row_format format)
{
    static const int64_t dims[] = {32, 64, 100, 256};
    for (size_t d = 0; d < BENCH_COUNT(dims); d++) {
        bench_traffic traffic = tables_of(format, 32, 12800000 / dims[d], dims[d], 20);
        traffic.batch = 2048;
        bench_add_forward(&traffic, group, "");
    }
}

static void add_format(const char *group, kern_row_format format)
{
    if (bench_on_gpu()) {
        add_gpu_grid(group, format);
    } else {
        add_grid(group, format, 256 << 10);
        add_grid(group, format, 2000 << 20);
    }
    for (int is_zipf = 0; is_zipf < 2; is_zipf++) {
        const bench_traffic traffic = bench_default_shape(format, 32, is_zipf);
        bench_add_forward(&traffic, "bags, FBGEMM's default shape", "");
    }
    bench_traffic traffic = tables_of(format, 26, 250000, 64, 1);
    for (traffic.batch = 1; traffic.batch <= 16; traffic.batch *= 16)
        bench_add_forward(&traffic, "bags, small batches", "");
}

static void add_variants(int64_t tables, int64_t rows)
{
    static const kern_row_format formats[] = {KERN_ROW_BF16,   KERN_ROW_Q2,        KERN_ROW_TBE_Q8,
                                              KERN_ROW_TBE_Q4, KERN_ROW_HFP8_E4M3, KERN_ROW_TBE_FP8};
    for (size_t i = 0; i < BENCH_COUNT(formats); i++) {
        const bench_traffic traffic = tables_of(formats[i], tables, rows, 128, 20);
        bench_add_forward(&traffic, "bags, other formats", "");
    }
    for (int i = 0; i < 2; i++) {
        const kern_row_format format = i ? KERN_ROW_Q8 : KERN_ROW_F32;
        bench_traffic weighted = tables_of(format, tables, rows, 128, 20), mean = weighted, halved = weighted,
                      unpooled = tables_of(format, tables, rows, 128, 1);
        weighted.is_weighted = true;
        mean.pooling = KERN_POOL_MEAN;
        halved.out_type = KERN_F16;
        unpooled.pooling = KERN_POOL_NONE;
        bench_add_forward(&weighted, "bags, other options", "weighted_");
        bench_add_forward(&mean, "bags, other options", "mean_");
        bench_add_forward(&halved, "bags, other options", "f16_from_");
        bench_add_forward(&unpooled, "bags, other options", "unpooled_");
    }
}

static void look_up_one_table(const bench_args *a)
{
    const bench_traffic *traffic = a->traffic;
    const bench_batch_arrays *arrays = bench_batch_of_turn(a);
    bench_check(kern_embedding_bag(a->ctx, &traffic->tables->rows, traffic->pooling, traffic->index_type,
                                   arrays->indices, arrays->index_count, arrays->offsets, traffic->batch,
                                   traffic->out));
}

static void add_one_table(bench_traffic traffic, int64_t batch)
{
    traffic.batch = batch;
    bench_case c = bench_lookup_case(&traffic, "bags, the call for one table", "bag_");
    c.family = "tbe_forward";
    c.kern = look_up_one_table;
    bench_fbgemm_bags(&c);
    bench_add(&c);
}

BENCH_CASES(add_forward_cases)
{
    add_format("bags f32", KERN_ROW_F32);
    add_format("bags f16", KERN_ROW_F16);
    add_format("bags 8-bit", KERN_ROW_Q8);
    add_format("bags 4-bit", KERN_ROW_Q4);
    add_one_table(tables_of(KERN_ROW_Q8, 1, 2048, 128, 20), 512);
    add_one_table(tables_of(KERN_ROW_F32, 1, 200, 32, 4), 6);
    add_one_table(tables_of(KERN_ROW_Q8, 1, 200, 32, 4), 6);
    for (bench_ids ids = BENCH_UNIFORM; ids <= BENCH_ZIPF; ids++) {
        const bench_traffic traffic = small_tables(ids);
        bench_add_forward(&traffic, "many small tables", "");
    }
    const bench_traffic lopsided = lopsided_tables();
    bench_add_forward(&lopsided, "bags, lopsided", "");
    if (bench_on_gpu()) {
        add_variants(32, 100000);
    } else {
        add_variants(1, 512);
        add_variants(1, 1 << 21);
    }
}

/* ---- Backward ---- */

/* The output has room for a gradient for each lookup, then for their rows, then for the tables' offsets. */
static void find_row_gradients(const bench_args *a)
{
    const bench_traffic *traffic = a->traffic;
    const kern_bags bags = bench_bags(a);
    const int64_t dim = traffic->shapes->dim;
    const kern_rows gradient = {.format = KERN_ROW_F32,
                                .data = (void *)traffic->gradient,
                                .count = bags.batch,
                                .dim = traffic->width};
    int64_t *rows = (int64_t *)((float *)a->dst + bags.index_count * dim);
    const kern_row_gradients room = {
        .size = sizeof room,
        .offsets = rows + bags.index_count,
        .rows = rows,
        .values = {.format = KERN_ROW_F32, .data = a->dst, .count = bags.index_count, .dim = dim}};
    if (traffic->uses_set)
        bench_check(kern_table_set_backward(a->ctx, traffic->set, &bags, &gradient, &room, NULL));
    else
        bench_check(kern_embedding_backward(a->ctx, traffic->tables, traffic->table_count, &bags, &gradient,
                                            &room, NULL));
}

static void provide_room(bench_case *c)
{
    static bench_array room;
    bench_args *a = &c->args;
    bench_provide_traffic(c);
    c->dst_bytes = c->written_bytes + 8 * (a->traffic->lookups + a->traffic->table_count + 1);
    bench_reserve(a->ctx, &room, c->dst_bytes, kern_alloc_table);
    a->dst = room.data;
}

/* The call touches no table: it reads the output's gradient, and writes a row for nearly every lookup. */
static void add_row_gradients(bool uses_set)
{
    bench_traffic traffic = bench_default_shape(KERN_ROW_F32, 8, false);
    traffic.uses_set = uses_set;
    bench_case c = bench_lookup_case(&traffic, uses_set ? "gradients of rows, on a set" : "gradients of rows",
                                     uses_set ? "set_gradients_" : "gradients_");
    c.family = "tbe_backward";
    c.kern = find_row_gradients;
    const int64_t of_lookups = c.read_bytes;
    c.read_bytes = c.written_bytes;
    c.written_bytes = of_lookups;
    c.provide = provide_room;
    c.ceiling = NULL;
    c.slow = true;
    bench_add(&c);
}

BENCH_CASES(add_backward_cases)
{
    const kern_optimizer_kind rowwise = KERN_OPTIMIZER_ROWWISE_ADAGRAD;
    for (int is_zipf = 0; is_zipf < 2; is_zipf++)
        bench_add_backward(bench_default_shape(KERN_ROW_F32, 32, is_zipf), "row-wise Adagrad", rowwise);
    for (kern_optimizer_kind kind = KERN_OPTIMIZER_SGD; kind <= KERN_OPTIMIZER_PARTIAL_ROWWISE_LAMB; kind++)
        if (kind != rowwise)
            bench_add_backward(bench_default_shape(KERN_ROW_F32, 8, true), "other optimizers", kind);
    bench_traffic one_table = tables_of(KERN_ROW_F32, 1, 1 << 22, 64, 20);
    one_table.index_type = KERN_I64;
    one_table.ids = BENCH_ZIPF;
    for (one_table.batch = 512; one_table.batch <= 51200; one_table.batch *= 10)
        bench_add_backward(one_table, "row-wise Adagrad", rowwise);
    for (bench_ids ids = BENCH_UNIFORM; ids <= BENCH_ZIPF; ids++) {
        bench_add_backward(small_tables(ids), "many small tables", KERN_OPTIMIZER_SGD);
        bench_add_backward(small_tables(ids), "many small tables", rowwise);
    }
    static const struct {
        int64_t tables, dim, length;
        bench_ids ids;
    } others[] = {{.tables = 26, .dim = 64, .length = 1, .ids = BENCH_UNIFORM},
                  {.tables = 8, .dim = 32, .length = 100, .ids = BENCH_ZIPF},
                  {.tables = 8, .dim = 100, .length = 20, .ids = BENCH_UNIFORM},
                  {.tables = 4, .dim = 256, .length = 20, .ids = BENCH_ZIPF}};
    for (size_t i = 0; i < BENCH_COUNT(others); i++) {
        bench_traffic traffic =
            tables_of(KERN_ROW_F32, others[i].tables, 100000, others[i].dim, others[i].length);
        traffic.index_type = KERN_I64;
        traffic.ids = others[i].ids;
        bench_add_backward(traffic, "row-wise Adagrad", rowwise);
    }
    bench_add_backward(bench_default_shape(KERN_ROW_F16, 8, true), "row-wise Adagrad, 16-bit", rowwise);
    bench_add_backward(bench_default_shape(KERN_ROW_BF16, 8, true), "row-wise Adagrad, 16-bit", rowwise);
    add_row_gradients(false);
    add_row_gradients(true);
    bench_add_backward(lopsided_tables(), "row-wise Adagrad, lopsided", rowwise);
}
