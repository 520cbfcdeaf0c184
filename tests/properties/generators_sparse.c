/* The generators of sparse.h, select.h and statistics.h. */
#include <string.h>

#include "generators.h"

static kern_dtype any_type(void) { return (kern_dtype)any(KERN_F32, KERN_I64); }
static int64_t dim_of(const kern_jagged *j) { return j->dim ? j->dim : 1; }
static int64_t segments_of(const kern_jagged *j) { return times(j->features, j->batch); }

static kern_jagged any_jagged(kern_dtype type, int64_t dim, value_kind kind)
{
    kern_jagged j = SIZED(kern_jagged);
    j.type = type;
    j.dim = dim;
    j.reserved = (int32_t)fuzzed_int(0);
    j.features = any(1, MOST_LISTED);
    j.batch =
        any_length(12, 30000 / (j.features > 0 && dim > 0 && dim < 99 ? (j.features % 99 + 1) * dim : 1));
    j.count = fuzzed_int(times(segments_of(&j), draw(is_large() ? 6 : 0, 9)));
    j.form = (kern_bounds_form)any(0, KERN_BOUNDS_STARTS);
    j.bounds_type = any_index_type();
    j.bounds = bounds_of(j.bounds_type, j.form, segments_of(&j), j.count);
    j.values = array_of(type, times(j.count, dim_of(&j)), kind);
    j.weights = draw(0, 1) ? floats_of(j.count, ODD) : NULL;
    return j;
}

static kern_jagged room_like(const kern_jagged *src, int64_t features, int64_t batch, int64_t count)
{
    kern_jagged j = SIZED(kern_jagged);
    j.type = (kern_dtype)fuzzed_int(src->type);
    j.dim = fuzzed_int(src->dim);
    j.features = fuzzed_int(features);
    j.batch = fuzzed_int(batch);
    j.count = fuzzed_int(count);
    j.form = (kern_bounds_form)any(0, KERN_BOUNDS_LENGTHS);
    j.bounds_type = any_index_type();
    j.bounds = array_of(j.bounds_type, plus(segments_of(&j), j.form == KERN_BOUNDS_OFFSETS), BLANK);
    j.values = array_of(j.type, times(j.count, dim_of(&j)), BLANK);
    j.weights = src->weights ? floats_of(j.count, BLANK) : NULL;
    return j;
}

static void offsets(kern_context *ctx)
{
    const kern_dtype type = any_index_type();
    const int64_t n = any_length(300, 200000);
    const void *lengths = integers_of(type, n, 0, 99);
    void *sums = array_of(type, plus(n, 1), BLANK);
    CALL(kern_lengths_to_offsets, ctx, type, lengths, n, sums);
    void *again = array_of(type, n, BLANK);
    CALL(kern_offsets_to_lengths, ctx, type, sums, n, again);
}

static void concat(kern_context *ctx)
{
    const kern_dtype type = any_type();
    const int64_t dim = any(1, 3), sources = draw(1, is_large() ? 1 : 3);
    const int64_t padded_batch = fuzzed_int(is_large() || draw(0, 1) ? 0 : 12), count = fuzzed_int(sources);
    kern_jagged srcs[MOST_LISTED] = {{0}};
    int64_t segments = 0, values = 0;
    for (kern_jagged *j = srcs; j < srcs + sources; j++) {
        *j = any_jagged(type, dim, ODD);
        j->size = sources > 1 ? sizeof *j : j->size;
        segments = plus(segments, times(j->features, padded_batch ? padded_batch : j->batch));
        values = plus(values, j->count);
    }
    const kern_jagged dst = room_like(srcs, 1, segments, values);
    CALL(kern_jagged_concat, ctx, listed(srcs, count), count, padded_batch, fuzzed_pointer(&dst));
}

static void permute(kern_context *ctx)
{
    const kern_dtype type = any_type(), entry_type = any_index_type();
    const kern_jagged src = any_jagged(type, any(1, 3), ODD);
    const int64_t features = draw(2, 3);
    const kern_jagged dst = room_like(&src, features, src.batch, times(features, src.count));
    const void *permutation = integers_of(entry_type, dst.features, 0, plus(src.features, 0) - 1);
    int64_t *needed = aligned_array_of(KERN_I64, 1, BLANK);
    CALL(kern_jagged_permute, ctx, fuzzed_pointer(&src), entry_type, permutation, fuzzed_pointer(&dst),
         needed);
}

static void bucketize(kern_context *ctx)
{
    kern_jagged src = any_jagged(any_index_type(), fuzzed_int(1), FINITE);
    src.values = draw(0, 3) ? integers_of(src.type, times(src.count, dim_of(&src)), -1, 999) : src.values;
    const int64_t ranks = any(1, is_large() ? 4 : 19);
    int64_t block_sizes[MOST_LISTED];
    for (int f = 0; f < MOST_LISTED; f++)
        block_sizes[f] = any(1, 300);
    const kern_jagged dst = room_like(&src, times(ranks, src.features), src.batch, src.count);
    kern_bucketize_options options = SIZED(kern_bucketize_options);
    options.destinations = draw(0, 1) ? array_of(src.type, src.count, BLANK) : NULL;
    options.positions = draw(0, 1) ? array_of(src.type, dst.count, BLANK) : NULL;
    CALL(kern_jagged_bucketize, ctx, fuzzed_pointer(&src), ranks, listed(block_sizes, src.features),
         fuzzed_pointer(&dst), fuzzed_pointer(&options));
}

static void bucketize_with_options(kern_context *ctx)
{
    enum { RANKS = 3 };
    const kern_jagged src = any_jagged(any_index_type(), fuzzed_int(1), FINITE);
    const int64_t segments = segments_of(&src);
    const int64_t batches[MOST_LISTED] = {fuzzed_int(segments / 3), 0, segments - segments / 3};
    int64_t block_sizes[MOST_LISTED], block_counts[MOST_LISTED], boundaries[MOST_LISTED * (RANKS + 1)];
    uint8_t keeps[MOST_LISTED];
    for (int f = 0; f < MOST_LISTED; f++) {
        block_sizes[f] = fuzzed_int(draw(0, 2) << 29);
        block_counts[f] = fuzzed_int(RANKS * draw(1, 3));
        keeps[f] = (uint8_t)draw(0, 1);
    }
    for (int i = 0; i < MOST_LISTED * (RANKS + 1); i++)
        boundaries[i] = fuzzed_int(i % (RANKS + 1) ? (INT64_C(1) << 10 * (i % (RANKS + 1))) + i : 0);
    const kern_jagged dst = room_like(&src, times(RANKS, src.features), src.batch, src.count);
    kern_bucketize_options options = SIZED(kern_bucketize_options);
    options.owners = array_of(src.type, src.count, BLANK);
    options.payload_bytes = any(1, 5);
    options.src_payload = array_of(KERN_U8, times(src.count, options.payload_bytes), FINITE);
    options.dst_payload = array_of(KERN_U8, times(dst.count, options.payload_bytes), BLANK);
    options.feature_count = fuzzed_int(draw(0, 1) ? 3 : 0);
    options.feature_batches = options.feature_count ? listed(batches, options.feature_count) : NULL;
    options.block_counts = draw(0, 1) ? block_counts : NULL;
    options.boundaries = draw(0, 1) ? boundaries : NULL;
    options.keeps_indices = keeps;
    const int64_t features = options.feature_count ? options.feature_count : src.features;
    CALL(kern_jagged_bucketize, ctx, fuzzed_pointer(&src), RANKS, listed(block_sizes, features),
         fuzzed_pointer(&dst), fuzzed_pointer(&options));
}

static void dense(kern_context *ctx)
{
    const kern_dtype type = any_type();
    kern_jagged j = any_jagged(type, any(1, 9), ODD);
    int64_t widths[MOST_LISTED], width = 0;
    for (int f = 0; f < MOST_LISTED; f++) {
        widths[f] = any(0, 12);
        width = f < j.features ? plus(width, widths[f]) : width;
    }
    const int64_t count = fuzzed_int(times(times(j.batch, dim_of(&j)), width));
    const double padding = fuzzed_real(type <= KERN_BF16 ? 0.1 : 7);
    void *padded = array_of(type, count, BLANK);
    CALL(kern_jagged_to_dense, ctx, fuzzed_pointer(&j), listed(widths, j.features), padding, padded, count);
    j.values = array_of(type, times(j.count, dim_of(&j)), BLANK);
    CALL(kern_dense_to_jagged, ctx, padded, count, listed(widths, j.features), fuzzed_pointer(&j));
}

static void product(kern_context *ctx)
{
    const kern_dtype type = any_float_type();
    const int64_t heads = any(1, 2), width = any(0, 12);
    const kern_jagged j = any_jagged(type, fuzzed_int(times(heads, draw(1, 37))), ODD);
    const int64_t vector_count = times(times(segments_of(&j), heads), width);
    const int64_t out_count = times(segments_of(&j), dim_of(&j));
    const void *vectors = array_of(type, vector_count, ODD);
    void *out = array_of(type, out_count, BLANK);
    CALL(kern_jagged_product, ctx, fuzzed_pointer(&j), heads, vectors, width, out);

    const void *gradient = array_of(type, out_count, ODD);
    void *of_vectors = array_of(type, vector_count, BLANK);
    void *of_values = array_of(type, times(j.count, dim_of(&j)), BLANK);
    CALL(kern_jagged_product_backward, ctx, fuzzed_pointer(&j), heads, vectors, width, gradient, of_vectors,
         of_values);
}

static void columns(kern_context *ctx)
{
    const kern_row_format format = (kern_row_format)any_float_type();
    const int64_t rows = any_length(20, 1200), blocks = draw(is_large() ? 4 : 1, MOST_LISTED);
    const int64_t turn = draw(0, blocks - 1), count = fuzzed_int(blocks);
    kern_rows srcs[MOST_LISTED] = {{0}};
    int64_t widths[MOST_LISTED] = {0}, order[MOST_LISTED] = {0}, dim = 0;
    for (int64_t i = 0; i < blocks; i++) {
        srcs[i] = rows_of((kern_row_format)fuzzed_int(format), fuzzed_int(rows), any(1, 70), ODD);
        widths[i] = fuzzed_int(srcs[i].dim);
        order[i] = fuzzed_int((i + turn) % blocks);
        dim = plus(dim, srcs[i].dim);
    }
    const kern_rows joined = rows_of(format, fuzzed_int(rows), fuzzed_int(dim), BLANK);
    CALL(kern_columns_concat, ctx, listed(srcs, count), count, fuzzed_pointer(&joined));

    const kern_permute_direction direction = (kern_permute_direction)any(0, KERN_PERMUTE_INVERSE);
    const kern_rows dst =
        rows_of((kern_row_format)fuzzed_int(format), fuzzed_int(rows), fuzzed_int(dim), BLANK);
    CALL(kern_columns_permute, ctx, fuzzed_pointer(&joined), listed(widths, count), listed(order, count),
         count, direction, fuzzed_pointer(&dst));
}

/* A step that is a prime above every length visits each entry once. */
static void invert(kern_context *ctx)
{
    const kern_dtype type = any_index_type();
    const int64_t n = any_length(300, 50000);
    void *permutation = aligned_array_of(type, n, FINITE);
    const int64_t known = (type == KERN_I32 || type == KERN_I64) && permutation && n < 100003 ? n : 0;
    for (int64_t i = 0; i < known; i++) {
        const int64_t entry = fuzzed_int(i * 100003 % n);
        if (type == KERN_I32)
            memcpy((char *)permutation + 4 * i, &(int32_t){(int32_t)entry}, 4);
        else
            memcpy((char *)permutation + 8 * i, &entry, 8);
    }
    void *inverse = array_of(type, n, BLANK);
    CALL(kern_permutation_invert, ctx, type, permutation, n, inverse);
}

static void ranges(kern_context *ctx)
{
    const kern_jagged j = any_jagged(any_index_type(), fuzzed_int(1), BLANK);
    const int64_t first_count = any(1, 9);
    const void *firsts = integers_of(j.type, first_count, -99, 9999);
    const void *picks = integers_of(j.type, segments_of(&j), 0, plus(first_count, 0) - 1);
    CALL(kern_jagged_ranges, ctx, fuzzed_pointer(&j), firsts, first_count, picks);
}

static void sum(kern_context *ctx)
{
    const kern_dtype type = draw(0, 1) ? any_float_type() : any_index_type();
    const kern_jagged j = any_jagged(type, any(1, 3), type == KERN_I32 ? FRACTION : ODD);
    void *sums = array_of(type, segments_of(&j), BLANK);
    CALL(kern_jagged_sum, ctx, fuzzed_pointer(&j), sums);
}

static void select_segments(kern_context *ctx)
{
    const kern_dtype type = any_float_type(), index_type = any_index_type();
    kern_jagged src = any_jagged(type, any(1, 37), ODD);
    const int64_t n = fuzzed_int(src.batch > 0 ? draw(1, 4) : 0);
    const kern_jagged dst = room_like(&src, src.features, n, times(n, src.count));
    const void *indices = integers_of(index_type, dst.batch, 0, src.batch > 3 ? 2 : plus(src.batch, 0) - 1);
    int64_t *needed = aligned_array_of(KERN_I64, 1, BLANK);
    CALL(kern_jagged_select, ctx, fuzzed_pointer(&src), index_type, indices, fuzzed_pointer(&dst), needed);

    const void *gradient = array_of(type, times(dst.count, dim_of(&src)), ODD);
    src.values = array_of(type, times(src.count, dim_of(&src)), BLANK);
    CALL(kern_jagged_select_backward, ctx, fuzzed_pointer(&src), index_type, indices, dst.batch, gradient,
         dst.count);
}

static void select_rows(kern_context *ctx)
{
    const kern_dtype index_type = any_index_type();
    const int64_t drawn = draw(is_large() ? 4 : 1, MOST_LISTED), count = fuzzed_int(drawn);
    kern_selection selections[MOST_LISTED] = {{.indices = NULL}};
    for (kern_selection *s = selections; s < selections + drawn; s++) {
        const kern_row_format format = (kern_row_format)any_float_type();
        const int64_t dim = any(is_large() ? 40 : 1, 70), rows = any(1, 30), n = any_length(40, 1200);
        s->table = rows_of(format, rows, dim, ODD);
        s->indices = integers_of(index_type, n, 0, plus(rows, 0) - 1);
        s->selected = rows_of((kern_row_format)fuzzed_int(format), n, fuzzed_int(dim), BLANK);
    }
    CALL(kern_rows_select, ctx, listed(selections, count), count, index_type);

    for (kern_selection *s = selections; s < selections + drawn; s++)
        s->table = rows_of(s->table.format, s->table.count, s->table.dim, BLANK);
    CALL(kern_rows_select_backward, ctx, listed(selections, count), count, index_type);
}

/* Each matrix has three blocks of one width. */
static void regroup(kern_context *ctx)
{
    const kern_row_format format = (kern_row_format)any_float_type();
    const int64_t rows = any_length(20, 1200), width = draw(is_large() ? 60 : 1, 70);
    const int64_t src_count = fuzzed_int(2), dst_count = fuzzed_int(2), move_count = any(0, MOST_LISTED);
    kern_rows srcs[MOST_LISTED] = {{0}}, dsts[MOST_LISTED] = {{0}};
    for (int k = 0; k < 2; k++) {
        srcs[k] = rows_of((kern_row_format)fuzzed_int(format), fuzzed_int(rows), fuzzed_int(3 * width), ODD);
        dsts[k] =
            rows_of((kern_row_format)fuzzed_int(format), fuzzed_int(rows), fuzzed_int(3 * width), BLANK);
    }
    kern_column_move moves[MOST_LISTED];
    for (kern_column_move *m = moves; m < moves + MOST_LISTED; m++) {
        m->src = any(0, 1);
        m->dst = any(0, 1);
        m->src_column = any(0, 2 * width);
        m->dst_column = fuzzed_int(2 * width * draw(0, 1));
        m->width = fuzzed_int(width);
    }
    CALL(kern_columns_regroup, ctx, listed(srcs, src_count), src_count, listed(moves, move_count), move_count,
         listed(dsts, dst_count), dst_count);
}

static void auc(kern_context *ctx)
{
    const kern_dtype type = any_float_type(), label_type = any_type();
    const int64_t tasks = any(1, is_large() ? 1 : 3), n = any_length(300, 50000);
    const void *predictions = array_of(type, times(tasks, n), FINITE);
    const void *labels = array_of(label_type, times(tasks, n), FRACTION);
    const float *weights = draw(0, 1) ? floats_of(times(tasks, n), FRACTION) : NULL;
    double *areas = aligned_array_of(KERN_I64, tasks, BLANK);
    CALL(kern_auc, ctx, type, predictions, label_type, labels, weights, tasks, n, areas);
}

static void zipf(kern_context *ctx)
{
    const kern_dtype type = any_index_type();
    const int64_t n = any_length(100, 4000);
    const double exponent = fuzzed_real(1 + (double)draw(1, 99) / 64);
    kern_zipf_options options = SIZED(kern_zipf_options);
    options.seed = (uint64_t)any(0, 99);
    options.first = any(0, 99);
    options.rows = fuzzed_int(type == KERN_I32 || draw(0, 1) ? 1000003 : 0);
    void *dst = array_of(type, n, BLANK);
    CALL(kern_zipf, ctx, exponent, type, dst, n, fuzzed_pointer(&options));
}

const generator sparse_generators[] = {
    {.name = "offsets", .generate = offsets, .rounds = 12, .large_rounds = 1},
    {.name = "concat", .generate = concat, .rounds = 20, .large_rounds = 1},
    {.name = "permute", .generate = permute, .rounds = 20, .large_rounds = 1},
    {.name = "bucketize", .generate = bucketize, .rounds = 20, .large_rounds = 1},
    {.name = "bucketize_with_options", .generate = bucketize_with_options, .rounds = 12, .large_rounds = 1},
    {.name = "dense", .generate = dense, .rounds = 20, .large_rounds = 1},
    {.name = "product", .generate = product, .rounds = 16, .large_rounds = 1},
    {.name = "columns", .generate = columns, .rounds = 12, .large_rounds = 1},
    {.name = "auc", .generate = auc, .rounds = 20, .large_rounds = 1},
    {.name = "zipf", .generate = zipf, .rounds = 12, .large_rounds = 1},
    {.name = "invert", .generate = invert, .rounds = 12, .large_rounds = 1},
    {.name = "ranges", .generate = ranges, .rounds = 12, .large_rounds = 1},
    {.name = "sum", .generate = sum, .rounds = 12, .large_rounds = 1},
    {.name = "select_segments", .generate = select_segments, .rounds = 12, .large_rounds = 1},
    {.name = "select_rows", .generate = select_rows, .rounds = 12, .large_rounds = 1},
    {.name = "regroup", .generate = regroup, .rounds = 12, .large_rounds = 1},
    {0},
};
