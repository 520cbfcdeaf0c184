/* The families tbe_forward and tbe_backward. */
#include <stddef.h>

#include "bench/harness/harness.h"
#include "lookups.h"

static void one_table(const bench_args *a)
{
    const kern_bags bags = bench_batch(a);
    bench_check(kern_embedding_bag(a->ctx, &bench_tables()->rows, bags.pooling, bags.index_type, bags.indices,
                                   bags.index_count, bags.offsets, bags.batch, a->bags.out));
}

static void add_forward(bench_case c, const char *prefix)
{
    c.family = "tbe_forward";
    c.kern = c.kern ? c.kern : bench_plain_forward;
    bench_describe_lookups(&c, prefix);
    c.peers[0] = bench_fbgemm("bags", &c.args);
    c.peers[1] = bench_fbgemm("bags_far", &c.args);
    c.peers[1].name = "fbgemm_64";
    c.tolerance = c.args.src_format > KERN_ROW_BF16 ? 1e-3 : 0;
    bench_add(&c);
}

static void add_grid(const char *group, kern_row_format format, int64_t table_bytes)
{
    static const int64_t dims[] = {32, 64, 100, 128, 172, 256}, lengths[] = {1, 20, 100};
    for (size_t d = 0; d < sizeof dims / sizeof *dims; d++) {
        for (int i = 0; i < 6; i++) {
            bench_case c = bench_lookup_model(group, format, 1, table_bytes / kern_row_bytes(format, dims[d]),
                                              dims[d], lengths[i / 2]);
            c.args.bags.zipf = i % 2;
            c.args.bags.batch = lengths[i / 2] < 100 ? 512 : 128;
            add_forward(c, "");
        }
    }
}

/* One table's batch would leave most of a GPU idle. */
static void add_gpu_grid(const char *group, kern_row_format format)
{
    static const int64_t dims[] = {32, 64, 100, 256};
    for (size_t d = 0; d < sizeof dims / sizeof *dims; d++) {
        bench_case c = bench_lookup_model(group, format, 32, 12800000 / dims[d], dims[d], 20);
        c.args.bags.batch = 2048;
        add_forward(c, "");
    }
}

static void add_forward_variants(int64_t tables, int64_t rows)
{
    static const kern_row_format formats[] = {KERN_ROW_BF16, KERN_ROW_Q2, KERN_ROW_TBE_Q8, KERN_ROW_TBE_Q4,
                                              KERN_ROW_HFP8_E4M3};
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++)
        add_forward(bench_lookup_model("bags, other formats", formats[i], tables, rows, 128, 20), "");
    for (int i = 0; i < 2; i++) {
        const bench_case plain =
            bench_lookup_model("bags, other options", i ? KERN_ROW_Q8 : KERN_ROW_F32, tables, rows, 128, 20);
        bench_case weighted = plain, mean = plain, halved = plain, unpooled = plain;
        weighted.args.bags.weighted = true;
        mean.args.bags.pooling = KERN_POOL_MEAN;
        halved.args.dst_type = KERN_F16;
        unpooled.args.bags.pooling = KERN_POOL_NONE;
        unpooled.args.bags.length = 1;
        add_forward(weighted, "weighted_");
        add_forward(mean, "mean_");
        add_forward(halved, "f16_from_");
        add_forward(unpooled, "unpooled_");
    }
}

static void add_backward(bench_case c, const char *prefix, kern_optimizer_kind optimizer)
{
    c.family = "tbe_backward";
    c.kern = bench_plain_update;
    c.before = bench_plain_forward;
    c.args.bags.trains = true;
    c.args.bags.optimizer = optimizer;
    bench_describe_lookups(&c, prefix);
    c.read_bytes += c.written_bytes; /* FBGEMM counts twice the forward's bytes */
    c.written_bytes = c.read_bytes;
    c.tolerance = 1e-3;
    bench_pytorch_trainers(&c.args, c.peers);
    bench_add(&c);
}

static bench_case small_tables(bool zipf)
{
    bench_case c = bench_lookup_model("many small tables", KERN_ROW_F32, 128, 1000, 32, 4);
    c.args.bags.index_type = KERN_I64;
    c.args.bags.zipf = zipf;
    return c;
}

static void add_backward_cases(void)
{
    static const char *const names[] = {"sgd_",          "adagrad_", "rowwise_", "adam_",
                                        "partial_adam_", "lamb_",    "lars_"};
    const kern_optimizer_kind rowwise = KERN_OPTIMIZER_ROWWISE_ADAGRAD;
    for (int zipf = 0; zipf < 2; zipf++)
        add_backward(bench_default_shape("row-wise Adagrad", KERN_ROW_F32, 32, zipf), names[rowwise],
                     rowwise);
    for (kern_optimizer_kind kind = KERN_OPTIMIZER_SGD; kind <= KERN_OPTIMIZER_LARS; kind++)
        if (kind != rowwise)
            add_backward(bench_default_shape("other optimizers", KERN_ROW_F32, 8, true), names[kind], kind);
    for (int64_t batch = 512; batch <= 51200; batch *= 10) {
        bench_case c = bench_lookup_model("row-wise Adagrad", KERN_ROW_F32, 1, 1 << 22, 64, 20);
        c.args.bags = (bench_bags){.batch = batch, .length = 20, .index_type = KERN_I64, .zipf = true};
        add_backward(c, names[rowwise], rowwise);
    }
    for (int zipf = 0; zipf < 2; zipf++) {
        add_backward(small_tables(zipf), names[KERN_OPTIMIZER_SGD], KERN_OPTIMIZER_SGD);
        add_backward(small_tables(zipf), names[rowwise], rowwise);
    }
    static const int64_t shapes[][3] = {{26, 64, 1}, {8, 32, 100}, {8, 100, 20}, {4, 256, 20}};
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
        bench_case c = bench_default_shape("row-wise Adagrad", KERN_ROW_F32, shapes[i][0], i % 2);
        c.args.inner = shapes[i][1];
        c.args.bags.length = shapes[i][2];
        add_backward(c, names[rowwise], rowwise);
    }
    add_backward(bench_default_shape("row-wise Adagrad, 16-bit", KERN_ROW_F16, 8, true), names[rowwise],
                 rowwise);
    add_backward(bench_default_shape("row-wise Adagrad, 16-bit", KERN_ROW_BF16, 8, true), names[rowwise],
                 rowwise);
}

/* The output has room for a gradient for each lookup, then for their rows, then for the tables' offsets. */
static void row_gradients(const bench_args *a)
{
    const kern_bags bags = bench_batch(a);
    const kern_rows gradient = {KERN_ROW_F32, (void *)a->bags.gradient, bags.batch, a->outer * a->inner, 0};
    int64_t *rows = (int64_t *)((float *)a->dst + bags.index_count * a->inner);
    const kern_row_gradients room = {.size = sizeof room,
                                     .offsets = rows + bags.index_count,
                                     .rows = rows,
                                     .values = {KERN_ROW_F32, a->dst, bags.index_count, a->inner, 0}};
    bench_check(kern_embedding_backward(a->ctx, bench_tables(), a->outer, &bags, &gradient, &room, NULL));
}

static void provide_room(bench_case *c)
{
    static bench_array room;
    bench_args *a = &c->args;
    bench_provide_lookups(c);
    c->dst_bytes = c->written_bytes + 8 * (a->outer * bench_lookups_per_table(a) + a->outer + 1);
    bench_reserve(a->ctx, &room, c->dst_bytes, kern_alloc_table);
    a->dst = room.data;
}

/* It touches no table: it reads the output's gradient, and writes a row for nearly every lookup. */
static void add_row_gradients(void)
{
    bench_case c = bench_default_shape("gradients of rows", KERN_ROW_F32, 8, false);
    c.family = "tbe_backward";
    c.kern = row_gradients;
    c.args.bags.trains = true;
    bench_describe_lookups(&c, "gradients_");
    const int64_t of_lookups = c.read_bytes;
    c.read_bytes = c.written_bytes;
    c.written_bytes = of_lookups;
    c.provide = provide_room;
    c.ceiling = NULL;
    c.slow = true;
    bench_add(&c);
}

BENCH_CASES(add_embedding_cases)
{
    static const struct {
        const char *group;
        kern_row_format format;
    } kinds[] = {{"bags f32", KERN_ROW_F32},
                 {"bags f16", KERN_ROW_F16},
                 {"bags 8-bit", KERN_ROW_Q8},
                 {"bags 4-bit", KERN_ROW_Q4}};
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        if (bench_on_gpu()) {
            add_gpu_grid(kinds[i].group, kinds[i].format);
        } else {
            add_grid(kinds[i].group, kinds[i].format, 256 << 10);
            add_grid(kinds[i].group, kinds[i].format, 2000 << 20);
        }
        for (int zipf = 0; zipf < 2; zipf++)
            add_forward(bench_default_shape("bags, FBGEMM's default shape", kinds[i].format, 32, zipf), "");
        for (int64_t batch = 1; batch <= 16; batch *= 16) {
            bench_case c = bench_lookup_model("bags, small batches", kinds[i].format, 26, 250000, 64, 1);
            c.args.bags.batch = batch;
            add_forward(c, "");
        }
    }
    bench_case single = bench_lookup_model("bags, the call for one table", KERN_ROW_Q8, 1, 2048, 128, 20);
    single.kern = one_table;
    add_forward(single, "bag_");
    for (int zipf = 0; zipf < 2; zipf++)
        add_forward(small_tables(zipf), "");
    bench_case lopsided = bench_default_shape("bags, lopsided", KERN_ROW_F32, 32, false);
    lopsided.args.bags.lopsided = true;
    add_forward(lopsided, "");
    if (bench_on_gpu()) {
        add_forward_variants(32, 100000);
    } else {
        add_forward_variants(1, 512);
        add_forward_variants(1, 1 << 21);
    }
    add_backward_cases();
    add_row_gradients();
    lopsided.group = "row-wise Adagrad, lopsided";
    add_backward(lopsided, "rowwise_", KERN_OPTIMIZER_ROWWISE_ADAGRAD);
}
