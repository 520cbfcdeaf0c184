/* The family sparse. Each operation has a call, and a function that says which arrays it takes. */
#include "sparse.h"

#include "bench/harness/harness.h"

static void *input(const bench_args *a, bench_role role)
{
    return bench_part_of(a->src, a->sparse->in[role]);
}

static void *output(const bench_args *a, bench_role role)
{
    return bench_part_of(a->dst, a->sparse->out[role]);
}

static bench_part part(kern_dtype type, int64_t count) { return (bench_part){type, count, 0}; }
static int64_t segments(const bench_sparse *s) { return s->features * s->batch; }
static int64_t elements(const bench_sparse *s) { return segments(s) * s->length * s->dim; }

static void add_jagged_parts(const bench_sparse *s, bench_part *parts)
{
    parts[BENCH_BOUNDS] = part(s->bounds_type, segments(s) + (s->form == KERN_BOUNDS_OFFSETS));
    parts[BENCH_VALUES] = part(s->type, elements(s));
    parts[BENCH_WEIGHTS] = part(KERN_F32, s->weighted ? elements(s) : 0);
}

static kern_jagged jagged_of(const bench_sparse *s, const void *all, const bench_part *parts)
{
    return (kern_jagged){.size = sizeof(kern_jagged),
                         .features = s->features,
                         .batch = s->batch,
                         .bounds = bench_part_of(all, parts[BENCH_BOUNDS]),
                         .values = bench_part_of(all, parts[BENCH_VALUES]),
                         .count = segments(s) * s->length,
                         .dim = s->dim,
                         .weights = bench_part_of(all, parts[BENCH_WEIGHTS]),
                         .form = s->form,
                         .bounds_type = parts[BENCH_BOUNDS].type,
                         .type = parts[BENCH_VALUES].type};
}

static kern_jagged source(const bench_args *a) { return jagged_of(a->sparse, a->src, a->sparse->in); }
static kern_jagged target(const bench_args *a) { return jagged_of(a->sparse, a->dst, a->sparse->out); }

/* ---- Feeding ---- */

static void recode_parts(bench_sparse *s)
{
    s->in[BENCH_BOUNDS] = part(s->type, segments(s) + (s->form == KERN_BOUNDS_OFFSETS));
    s->out[BENCH_BOUNDS] = part(s->type, segments(s) + (s->form == KERN_BOUNDS_LENGTHS));
}

static void recode(const bench_args *a)
{
    const bench_sparse *s = a->sparse;
    if (s->form == KERN_BOUNDS_LENGTHS)
        bench_check(kern_lengths_to_offsets(a->ctx, s->type, a->src, segments(s), a->dst));
    else
        bench_check(kern_offsets_to_lengths(a->ctx, s->type, a->src, segments(s), a->dst));
}

/* The output is I32, as fbgemm_gpu's always is. */
static void concat_parts(bench_sparse *s)
{
    add_jagged_parts(s, s->in);
    add_jagged_parts(s, s->out);
    s->out[BENCH_VALUES].type = KERN_I32;
    s->out[BENCH_BOUNDS] = part(KERN_I32, s->features * (s->padded_batch ? s->padded_batch : s->batch) +
                                              (s->form == KERN_BOUNDS_STARTS));
}

static void concat(const bench_args *a)
{
    const bench_sparse *s = a->sparse;
    kern_jagged srcs[BENCH_MOST_FEATURES], next = source(a), dst = target(a);
    next.features = 1;
    next.count /= s->features;
    for (int64_t f = 0; f < s->features; f++) {
        srcs[f] = next;
        next.bounds = (char *)next.bounds + s->batch * bench_size_of(s->bounds_type);
        next.values = (char *)next.values + next.count * bench_size_of(s->type);
        next.weights = s->weighted ? next.weights + next.count : NULL;
    }
    dst.form = s->form == KERN_BOUNDS_STARTS ? KERN_BOUNDS_OFFSETS : KERN_BOUNDS_LENGTHS;
    dst.batch = s->padded_batch ? s->padded_batch : s->batch;
    bench_check(kern_jagged_concat(a->ctx, srcs, s->features, s->padded_batch, &dst));
}

/* ---- Sharding ---- */

static void permute_parts(bench_sparse *s)
{
    add_jagged_parts(s, s->in);
    add_jagged_parts(s, s->out);
    s->in[BENCH_ORDER] = part(KERN_I32, s->features);
}

static void permute(const bench_args *a)
{
    const kern_jagged src = source(a), dst = target(a);
    bench_check(kern_jagged_permute(a->ctx, &src, KERN_I32, input(a, BENCH_ORDER), &dst, NULL));
}

/* The weighted cases ask for every output. */
static void bucketize_parts(bench_sparse *s)
{
    add_jagged_parts(s, s->in);
    add_jagged_parts(s, s->out);
    s->out[BENCH_BOUNDS].count *= s->ways;
    s->out[BENCH_POSITIONS] = s->out[BENCH_DESTINATIONS] = part(s->type, s->in[BENCH_WEIGHTS].count);
    s->width = BENCH_ID_ROWS / s->ways;
}

static void bucketize(const bench_args *a)
{
    kern_jagged src = source(a), dst = target(a);
    dst.features *= a->sparse->ways;
    const kern_bucketize_options options = {.size = sizeof options,
                                            .destinations = output(a, BENCH_DESTINATIONS),
                                            .positions = output(a, BENCH_POSITIONS)};
    bench_check(kern_jagged_bucketize(a->ctx, &src, a->sparse->ways, a->sparse->widths, &dst, &options));
}

static void columns_parts(bench_sparse *s)
{
    s->in[BENCH_VALUES] = s->out[BENCH_VALUES] = part(s->type, segments(s) * s->dim);
    s->width = s->dim;
}

static kern_rows matrix_at(const bench_sparse *s, const void *data, int64_t blocks)
{
    return (kern_rows){(kern_row_format)s->type, (void *)data, s->batch, blocks * s->dim, 0};
}

static void concat_columns(const bench_args *a)
{
    const bench_sparse *s = a->sparse;
    kern_rows srcs[BENCH_MOST_FEATURES], dst = matrix_at(s, a->dst, s->features);
    for (int64_t f = 0; f < s->features; f++)
        srcs[f] = matrix_at(s, (const char *)a->src + f * s->batch * s->dim * bench_size_of(s->type), 1);
    bench_check(kern_columns_concat(a->ctx, srcs, s->features, &dst));
}

static void permute_columns(const bench_args *a)
{
    const bench_sparse *s = a->sparse;
    const kern_rows src = matrix_at(s, a->src, s->features), dst = matrix_at(s, a->dst, s->features);
    bench_check(
        kern_columns_permute(a->ctx, &src, s->widths, s->order, s->features, KERN_PERMUTE_FORWARD, &dst));
}

/* ---- Jagged arrays ---- */

static void to_dense_parts(bench_sparse *s)
{
    add_jagged_parts(s, s->in);
    s->width = 2 * s->length;
    s->out[BENCH_VALUES] = part(s->type, segments(s) * s->width * s->dim);
}

static void to_dense(const bench_args *a)
{
    const kern_jagged src = source(a);
    bench_check(
        kern_jagged_to_dense(a->ctx, &src, a->sparse->widths, 0, a->dst, a->sparse->out[BENCH_VALUES].count));
}

static void to_jagged_parts(bench_sparse *s)
{
    to_dense_parts(s);
    s->in[BENCH_VALUES] = s->out[BENCH_VALUES];
    s->out[BENCH_VALUES].count = elements(s);
}

static void to_jagged(const bench_args *a)
{
    kern_jagged dst = source(a);
    dst.values = a->dst;
    bench_check(kern_dense_to_jagged(a->ctx, input(a, BENCH_VALUES), a->sparse->in[BENCH_VALUES].count,
                                     a->sparse->widths, &dst));
}

static void product_parts(bench_sparse *s)
{
    add_jagged_parts(s, s->in);
    s->width = 2 * s->length;
    s->in[BENCH_VECTORS] = part(s->type, segments(s) * s->ways * s->width);
    s->out[BENCH_VALUES] = part(s->type, segments(s) * s->dim);
}

static void product(const bench_args *a)
{
    const kern_jagged src = source(a);
    bench_check(kern_jagged_product(a->ctx, &src, a->sparse->ways, input(a, BENCH_VECTORS), a->sparse->width,
                                    a->dst));
}

static void backward_parts(bench_sparse *s)
{
    product_parts(s);
    s->in[BENCH_GRADIENT] = s->out[BENCH_VALUES];
    s->out[BENCH_VECTORS] = s->in[BENCH_VECTORS];
    s->out[BENCH_VALUES] = s->in[BENCH_VALUES];
}

static void backward(const bench_args *a)
{
    const kern_jagged src = source(a);
    bench_check(kern_jagged_product_backward(a->ctx, &src, a->sparse->ways, input(a, BENCH_VECTORS),
                                             a->sparse->width, input(a, BENCH_GRADIENT),
                                             output(a, BENCH_VECTORS), output(a, BENCH_VALUES)));
}

/* ---- Indices ---- */

static void invert_parts(bench_sparse *s)
{
    s->in[BENCH_ORDER] = s->out[BENCH_VALUES] = part(s->type, segments(s));
}

static void invert(const bench_args *a)
{
    bench_check(kern_permutation_invert(a->ctx, a->sparse->type, a->src, segments(a->sparse), a->dst));
}

static void ranges_parts(bench_sparse *s)
{
    s->in[BENCH_BOUNDS] = part(s->type, segments(s) + 1);
    s->out[BENCH_VALUES] = part(s->type, elements(s));
}

/* The bounds of the case's input, with its output as their values. */
static kern_jagged bounded_output(const bench_args *a)
{
    kern_jagged j = source(a);
    j.values = a->dst;
    j.type = a->sparse->type;
    return j;
}

static void ranges(const bench_args *a)
{
    const kern_jagged j = bounded_output(a);
    bench_check(kern_jagged_ranges(a->ctx, &j, NULL, 0, NULL));
}

static void sums_parts(bench_sparse *s)
{
    add_jagged_parts(s, s->in);
    s->out[BENCH_VALUES] = part(s->type, segments(s));
}

static void sums(const bench_args *a)
{
    const kern_jagged src = source(a);
    bench_check(kern_jagged_sum(a->ctx, &src, a->dst));
}

/* ---- Selecting. The indices are a shuffle of the batch. ---- */

static void select_parts(bench_sparse *s)
{
    permute_parts(s);
    s->in[BENCH_ORDER].count = s->batch;
}

static void select_segments(const bench_args *a)
{
    const kern_jagged src = source(a), dst = target(a);
    bench_check(kern_jagged_select(a->ctx, &src, KERN_I32, input(a, BENCH_ORDER), &dst, NULL));
}

static void unselect_parts(bench_sparse *s)
{
    select_parts(s);
    s->out[BENCH_BOUNDS].count = 0;
}

static void unselect_segments(const bench_args *a)
{
    const kern_jagged j = bounded_output(a);
    bench_check(kern_jagged_select_backward(a->ctx, &j, KERN_I32, input(a, BENCH_ORDER), j.batch,
                                            input(a, BENCH_VALUES), j.count));
}

static void rows_parts(bench_sparse *s)
{
    columns_parts(s);
    s->in[BENCH_ORDER] = part(KERN_I64, s->batch);
}

/* The tables follow each other, and their selected rows lie side by side. */
static void list_selections(const bench_args *a, const char *tables, const char *selected,
                            kern_selection *list)
{
    const bench_sparse *s = a->sparse;
    const int64_t row_bytes = s->dim * bench_size_of(s->type);
    for (int64_t f = 0; f < s->features; f++) {
        list[f] = (kern_selection){.table = matrix_at(s, tables + f * s->batch * row_bytes, 1),
                                   .indices = input(a, BENCH_ORDER),
                                   .selected = matrix_at(s, selected + f * row_bytes, 1)};
        list[f].selected.stride_bytes = s->features * row_bytes;
    }
}

static void select_rows(const bench_args *a)
{
    kern_selection list[BENCH_MOST_FEATURES];
    list_selections(a, a->src, a->dst, list);
    bench_check(kern_rows_select(a->ctx, list, a->sparse->features, KERN_I64));
}

static void unselect_rows(const bench_args *a)
{
    kern_selection list[BENCH_MOST_FEATURES];
    list_selections(a, a->dst, a->src, list);
    bench_check(kern_rows_select_backward(a->ctx, list, a->sparse->features, KERN_I64));
}

/* There are two inputs and two outputs, each with half of the features. */
static void regroup(const bench_args *a)
{
    const bench_sparse *s = a->sparse;
    const int64_t half = s->features / 2, bytes = half * s->batch * s->dim * bench_size_of(s->type);
    const kern_rows srcs[] = {matrix_at(s, a->src, half), matrix_at(s, (const char *)a->src + bytes, half)},
                    dsts[] = {matrix_at(s, a->dst, half), matrix_at(s, (const char *)a->dst + bytes, half)};
    kern_column_move moves[BENCH_MOST_FEATURES];
    for (int64_t f = 0; f < 2 * half; f++)
        moves[f] = (kern_column_move){.src = s->order[f] / half,
                                      .dst = f / half,
                                      .src_column = s->order[f] % half * s->dim,
                                      .dst_column = f % half * s->dim,
                                      .width = s->dim};
    bench_check(kern_columns_regroup(a->ctx, srcs, 2, moves, 2 * half, dsts, 2));
}

/* ---- Statistics ---- */

/* A feature is a task. An I64 has the room of an f64. */
static void auc_parts(bench_sparse *s)
{
    s->in[BENCH_PREDICTIONS] = part(s->type, segments(s));
    s->in[BENCH_LABELS] = part(KERN_F32, segments(s));
    s->in[BENCH_WEIGHTS] = part(KERN_F32, s->weighted ? segments(s) : 0);
    s->out[BENCH_VALUES] = part(KERN_I64, s->features);
}

static void auc(const bench_args *a)
{
    const bench_sparse *s = a->sparse;
    bench_check(kern_auc(a->ctx, s->type, input(a, BENCH_PREDICTIONS), KERN_F32, input(a, BENCH_LABELS),
                         input(a, BENCH_WEIGHTS), s->features, s->batch, a->dst));
}

static void zipf_parts(bench_sparse *s) { s->out[BENCH_VALUES] = part(s->type, segments(s)); }

static void zipf(const bench_args *a)
{
    const bench_sparse *s = a->sparse;
    bench_zipf(a->ctx, s->type, a->dst, segments(s), s->type == KERN_I32 ? BENCH_ID_ROWS : 0);
}

/* ---- Cases ---- */

typedef struct operation {
    const char *name;
    void (*find_parts)(bench_sparse *s);
    bench_fn *call;
    const char *peer;
} operation;

/* Adds the shape, which about fills an L2 cache, and the same at 10 and 100 times the size. */
static void add(const char *group, operation op, bench_sparse shape)
{
    static bench_sparse shapes[BENCH_MAX_CASES / 8], *s = shapes;
    for (int64_t scale = 1; scale <= 100; scale *= 10, s++) {
        *s = shape;
        s->operation = op.name;
        s->features = bench_cap(s->features * (s->batch == 1 ? scale : 1), 4); /* regroup() halves them */
        s->batch = bench_cap(s->batch * (s->batch > 1 ? scale : 1), 5);
        s->padded_batch = bench_cap(s->padded_batch * scale, 7);
        s->dim = s->dim ? s->dim : 1;
        s->bounds_type = s->bounds_type ? s->bounds_type : KERN_I32;
        op.find_parts(s);
        bench_case c = {.family = "sparse", .group = group, .kern = op.call};
        c.reduces = op.call == product || op.call == auc || op.call == sums;
        c.slow = op.call == auc || op.call == zipf;
        c.tolerance = op.call == product || op.call == backward ? (s->type == KERN_F32 ? 1e-4 : 1e-2) : 0;
        bench_describe_sparse(&c, s);
        if (op.call == to_jagged) /* it skips the padding */
            c.read_bytes = c.written_bytes = c.dst_bytes;
        c.peers[0] = bench_pytorch_sparse(op.peer);
        /* An AUC may differ in its last three bytes. NumPy draws other random numbers. */
        c.peers[0].may_differ =
            op.call == auc ? 3.0 * (double)s->features / (double)c.dst_bytes : op.call == zipf;
        bench_add(&c);
    }
}

/* Features, batch, and then any of length, dim and ways. Bounds are I32 offsets unless it says otherwise. */
#define SHAPE(...) ((bench_sparse){.features = __VA_ARGS__})

static void add_feeding(void)
{
    const operation sum = {"to_offsets", recode_parts, recode, "fbgemm_gpu"},
                    differ = {"to_lengths", recode_parts, recode, "torch"},
                    join = {"concat", concat_parts, concat, "fbgemm_gpu"};
    add("lengths to offsets", sum, SHAPE(26, 3400, 20, .form = KERN_BOUNDS_LENGTHS, .type = KERN_I32));
    add("lengths to offsets", sum, SHAPE(26, 1700, 20, .form = KERN_BOUNDS_LENGTHS, .type = KERN_I64));
    add("offsets to lengths", differ, SHAPE(26, 3400, 20, .type = KERN_I32));
    add("concat, short", join,
        SHAPE(26, 700, 2, .form = KERN_BOUNDS_LENGTHS, .type = KERN_I32, .weighted = true));
    add("concat, short", join,
        SHAPE(26, 560, 3, .form = KERN_BOUNDS_STARTS, .bounds_type = KERN_I64, .type = KERN_I64));
    add("concat, long", join,
        SHAPE(26, 34, 100, .padded_batch = 40, .form = KERN_BOUNDS_LENGTHS, .type = KERN_I32));
}

static void add_sharding(void)
{
    const operation reorder = {"permute", permute_parts, permute, "fbgemm_gpu"},
                    split = {"bucketize", bucketize_parts, bucketize, "fbgemm_gpu"},
                    merge = {"merge", columns_parts, concat_columns, "fbgemm_gpu"},
                    swap = {"columns", columns_parts, permute_columns, "fbgemm_gpu"};
    add("permute, short", reorder, SHAPE(26, 700, 2, .form = KERN_BOUNDS_LENGTHS, .type = KERN_I64));
    add("permute, short", reorder, SHAPE(20000, 1, 3, .form = KERN_BOUNDS_LENGTHS, .type = KERN_I32));
    add("permute, long", reorder,
        SHAPE(26, 28, 40, .form = KERN_BOUNDS_LENGTHS, .type = KERN_I64, .weighted = true));
    add("permute, long", reorder, SHAPE(1360, 1, 64, .form = KERN_BOUNDS_LENGTHS, .type = KERN_I32));
    add("bucketize", split, SHAPE(26, 520, 2, .ways = 8, .form = KERN_BOUNDS_LENGTHS, .type = KERN_I32));
    add("bucketize", split, SHAPE(26, 92, 20, .ways = 32, .form = KERN_BOUNDS_LENGTHS, .type = KERN_I32));
    add("bucketize", split,
        SHAPE(26, 76, 20, .ways = 8, .form = KERN_BOUNDS_LENGTHS, .type = KERN_I64, .zipf = true));
    add("bucketize", split,
        SHAPE(26, 32, 20, .ways = 8, .form = KERN_BOUNDS_LENGTHS, .type = KERN_I64, .weighted = true));
    add("merge columns, long", merge, SHAPE(8, 110, .dim = 100, .type = KERN_F32));
    add("permute columns, short", swap, SHAPE(26, 420, .dim = 16, .type = KERN_F16));
    add("permute columns, long", swap, SHAPE(26, 52, .dim = 64, .type = KERN_F32));
}

static void add_jagged(void)
{
    const operation pad = {"to_dense", to_dense_parts, to_dense, "fbgemm_gpu"},
                    trim = {"to_jagged", to_jagged_parts, to_jagged, "fbgemm_gpu"},
                    multiply = {"product", product_parts, product, "fbgemm_gpu"},
                    derive = {"gradients", backward_parts, backward, "fbgemm_gpu"};
    add("to dense, short", pad, SHAPE(26, 360, 3, .form = KERN_BOUNDS_LENGTHS, .type = KERN_I64));
    add("to dense, long", pad, SHAPE(1, 90, 10, 64, .type = KERN_F32));
    add("to jagged, short", trim, SHAPE(1, 15000, 3, .type = KERN_I64));
    add("to jagged, long", trim, SHAPE(1, 430, 4, 100, .type = KERN_F16));
    add("product", multiply, SHAPE(1, 128, 20, 64, 1, .type = KERN_F32));
    add("product", multiply, SHAPE(1, 128, 20, 128, 4, .type = KERN_F16));
    add("product's gradients", derive, SHAPE(1, 64, 20, 64, 1, .type = KERN_F32));
    add("product's gradients", derive, SHAPE(1, 64, 20, 128, 4, .type = KERN_F16));
}

static void add_indices(void)
{
    const operation undo = {"invert", invert_parts, invert, "fbgemm_gpu"},
                    number = {"ranges", ranges_parts, ranges, "fbgemm_gpu"},
                    total = {"sums", sums_parts, sums, "fbgemm_gpu"};
    add("invert", undo, SHAPE(1, 80000, .type = KERN_I32));
    add("ranges", number, SHAPE(26, 800, 3, .type = KERN_I64));
    add("ranges", number, SHAPE(26, 150, 40, .type = KERN_I32));
    add("segment sums", total, SHAPE(26, 1200, 3, .type = KERN_I64));
    add("segment sums", total, SHAPE(26, 300, 20, .type = KERN_F32));
}

static void add_selecting(void)
{
    const operation pick = {"select", select_parts, select_segments, "fbgemm_gpu"},
                    unpick = {"select_gradient", unselect_parts, unselect_segments, "fbgemm_gpu"},
                    gather = {"select_rows", rows_parts, select_rows, "fbgemm_gpu"},
                    scatter = {"rows_gradient", rows_parts, unselect_rows, "fbgemm_gpu"},
                    group = {"regroup", columns_parts, regroup, "fbgemm_gpu"};
    add("select segments", pick, SHAPE(1, 270, 10, 32, .form = KERN_BOUNDS_LENGTHS, .type = KERN_F32));
    add("select segments", unpick, SHAPE(1, 270, 10, 32, .form = KERN_BOUNDS_LENGTHS, .type = KERN_F32));
    add("select rows", gather, SHAPE(26, 52, .dim = 64, .type = KERN_F32));
    add("select rows", scatter, SHAPE(26, 52, .dim = 64, .type = KERN_F32));
    add("regroup columns", group, SHAPE(26, 52, .dim = 64, .type = KERN_F32));
}

static void add_statistics(void)
{
    const operation judge = {"auc", auc_parts, auc, "sklearn"}, draw = {"zipf", zipf_parts, zipf, "numpy"};
    add("AUC", judge, SHAPE(1, 100000, .type = KERN_F32, .weighted = true));
    add("AUC", judge, SHAPE(4, 5000, .type = KERN_BF16));
    add("Zipf", draw, SHAPE(1, 20000, .type = KERN_I64));
    add("Zipf", draw, SHAPE(1, 20000, .type = KERN_I32));
}

BENCH_CASES(add_sparse_operators_cases)
{
    add_feeding();
    add_sharding();
    add_jagged();
    add_indices();
    add_selecting();
    add_statistics();
}
