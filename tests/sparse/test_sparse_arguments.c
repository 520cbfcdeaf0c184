/* Bad arguments to the sparse operators: each is refused by name, and nothing is written. */
#include "calls.h"

/* Good arguments, of which each case changes one, and the arrays that they started with. */
static sparse_call c;
static call_array arrays[MOST_ARRAYS];
static int array_count;

enum { FEATURES = 3, BATCH = 4 };

/* Draws a good call, with I32 offsets, and with f32 values if the operator takes them. */
static void reset(sparse_operator op)
{
    release_guarded();
    c = random_call(
        op, (sparse_plan){.features = FEATURES, .batch = BATCH, .longest = 3, .dim = 2, .plain = true});
    array_count = list_arrays(&c, arrays);
}

static void assert_outputs_untouched(void)
{
    for (const call_array *a = arrays; a < arrays + array_count; a++)
        if (a->is_output && !is_untouched(a->data, a->count * ref_size(a->type)))
            ck_abort_msg("%s was written before: %s", a->name, kern_last_error());
}

static char *last_byte_of(const call_array *a) { return (char *)a->data + a->count * ref_size(a->type) - 1; }

/* Applies `change` to a good call of operator number `_i`. */
#define REFUSED_AS(status, change, words)                                                                    \
    do {                                                                                                     \
        reset(_i);                                                                                           \
        (change);                                                                                            \
        ASSERT_FAILS(status, run_call(NULL, &c), words);                                                     \
        assert_outputs_untouched();                                                                          \
    } while (0)

#define REFUSED(change, words) REFUSED_AS(KERN_INVALID_ARGUMENT, change, words)

#define ACCEPTED(change)                                                                                     \
    do {                                                                                                     \
        reset(_i);                                                                                           \
        (change);                                                                                            \
        ASSERT_OK(run_call(NULL, &c));                                                                       \
    } while (0)

START_TEST(missing_arrays)
{
    reset(_i);
    for (int i = 0; i < array_count; i++) {
        if (arrays[i].is_optional)
            ACCEPTED(move_array(&arrays[i], NULL));
        else
            REFUSED(move_array(&arrays[i], NULL), arrays[i].name);
    }
}
END_TEST

START_TEST(outputs_that_overlap)
{
    reset(_i);
    for (int i = 0; i < array_count; i++)
        for (int j = 0; j < array_count; j++)
            if (i != j && arrays[j].is_output)
                REFUSED(move_array(&arrays[i], arrays[j].data), "overlaps");
}
END_TEST

/* Moves each array so that it starts on the last byte of another, where either is an output. Every reset
 * draws new lengths, so the address is taken after it. */
START_TEST(one_shared_byte_is_an_overlap)
{
    reset(_i);
    for (int i = 0; i < array_count; i++)
        for (int j = 0; j < array_count; j++)
            if (i != j && (arrays[i].is_output || arrays[j].is_output))
                REFUSED(move_array(&arrays[i], last_byte_of(&arrays[j])), "overlaps");
}
END_TEST

START_TEST(missing_structs)
{
    const kern_status bad = KERN_INVALID_ARGUMENT;
    reset(CONCAT);
    ASSERT_FAILS(bad, kern_jagged_concat(NULL, NULL, FEATURES, 0, &c.dst), "srcs");
    ASSERT_FAILS(bad, kern_jagged_concat(NULL, c.srcs, FEATURES, 0, NULL), "dst");
    reset(PERMUTE);
    ASSERT_FAILS(bad, kern_jagged_permute(NULL, NULL, c.permutation_type, c.permutation, &c.dst, NULL),
                 "src");
    ASSERT_FAILS(bad, kern_jagged_permute(NULL, &c.src, c.permutation_type, c.permutation, NULL, NULL),
                 "dst");
    reset(BUCKETIZE);
    ASSERT_FAILS(bad, kern_jagged_bucketize(NULL, NULL, c.ranks, c.block_sizes, &c.dst, NULL), "src");
    ASSERT_FAILS(bad, kern_jagged_bucketize(NULL, &c.src, c.ranks, c.block_sizes, NULL, NULL), "dst");
    reset(TO_DENSE);
    ASSERT_FAILS(bad, kern_jagged_to_dense(NULL, NULL, c.widths, 0, c.dense, c.dense_count), "jagged");
    ASSERT_FAILS(bad, kern_dense_to_jagged(NULL, c.dense, c.dense_count, c.widths, NULL), "jagged");
    reset(PRODUCT);
    ASSERT_FAILS(bad, kern_jagged_product(NULL, NULL, c.heads, c.vectors, c.width, c.out), "jagged");
    ASSERT_FAILS(bad,
                 kern_jagged_product_backward(NULL, NULL, c.heads, c.vectors, c.width, c.out, NULL, NULL),
                 "jagged");
    reset(COLUMNS_CONCAT);
    ASSERT_FAILS(bad, kern_columns_concat(NULL, NULL, FEATURES, &c.dst_rows), "srcs");
    ASSERT_FAILS(bad, kern_columns_concat(NULL, c.srcs_rows, FEATURES, NULL), "dst");
    reset(COLUMNS_PERMUTE);
    ASSERT_FAILS(bad, kern_columns_permute(NULL, NULL, c.widths, c.block_order, FEATURES, 0, &c.dst_rows),
                 "src");
    ASSERT_FAILS(bad, kern_columns_permute(NULL, &c.src_rows, c.widths, c.block_order, FEATURES, 0, NULL),
                 "dst");
}
END_TEST

START_TEST(bad_scans)
{
    REFUSED(c.type = KERN_U8, "type");
    REFUSED(c.type = 0, "type");
    REFUSED(c.n = -1, "n must");
    REFUSED(c.n = INT64_MAX, "n must");
}
END_TEST

/* `j` is a part of the call, and messages call it `name`. */
static void check_bad_jagged(int _i, kern_jagged *j, const char *name)
{
    REFUSED(j->size = 0, name);
    REFUSED(j->size = 12, "size");
    REFUSED(j->features = -1, "features");
    REFUSED(j->features = (1 << 24) + 1, "features");
    REFUSED(j->batch = -1, "batch");
    REFUSED(j->batch = INT64_MAX, "batch");
    REFUSED(j->count = -1, "count");
    REFUSED(j->count = INT64_MAX, "count");
    REFUSED(j->dim = -1, "dim");
    REFUSED(j->dim = INT64_MAX, "dim");
    REFUSED((j->count = INT64_C(1) << 32, j->dim = INT64_C(1) << 32), name);
    REFUSED(j->form = 3, "form");
    REFUSED(j->bounds_type = 0, "bounds_type");
    REFUSED(j->bounds_type = KERN_F32, "bounds_type");
    REFUSED(j->type = 0, "type");
    REFUSED(j->type = KERN_I64 + 1, "type");
    REFUSED_AS(KERN_UNSUPPORTED, j->reserved = 1, "reserved");
}

START_TEST(bad_jagged_arrays)
{
    check_bad_jagged(_i, &c.srcs[_i == CONCAT],
                     _i == CONCAT      ? "srcs[1]"
                     : _i <= BUCKETIZE ? "src"
                                       : "jagged");
    REFUSED(c.src.features = 0, "features is 0");
    if (_i > BUCKETIZE)
        return;
    check_bad_jagged(_i, &c.dst, "dst");
    REFUSED(_i == SELECT ? c.dst.features-- : c.dst.batch--, "dst");
    REFUSED(c.dst.form = KERN_BOUNDS_STARTS, "dst->form");
    REFUSED(c.dst.dim = 3, "dim");
    REFUSED(c.dst.type = KERN_BF16, "type");
}
END_TEST

START_TEST(structs_of_a_later_version)
{
    for (int later = 0; later < 2; later++) {
        const kern_status expected = later ? KERN_UNSUPPORTED : KERN_OK;
        struct {
            kern_jagged known;
            int64_t later;
        } newer[FEATURES + 1];
        reset(CONCAT);
        for (int i = 0; i <= FEATURES; i++) {
            newer[i].known = i < FEATURES ? c.srcs[i] : c.dst;
            newer[i].known.size = sizeof *newer;
            newer[i].later = i > 1 && later;
        }
        ck_assert_int_eq(kern_jagged_concat(NULL, &newer->known, FEATURES, 0, &c.dst), expected);
        ck_assert_int_eq(kern_jagged_concat(NULL, c.srcs, FEATURES, 0, &newer[FEATURES].known), expected);
        const struct {
            kern_zipf_options known;
            int64_t later;
        } options = {{.size = sizeof options}, later};
        ck_assert_int_eq(kern_zipf(NULL, 2, KERN_I64, GUARDED(int64_t, 1), 1, &options.known), expected);
    }
}
END_TEST

START_TEST(bad_concat)
{
    REFUSED(c.src_count = 0, "src_count");
    REFUSED(c.src_count = (1 << 24) + 1, "src_count");
    REFUSED(c.src_count--, "dst");
    REFUSED(c.srcs[1].size += 8, "srcs[1].size");
    REFUSED(c.srcs[2].dim = 1, "srcs[2]");
    REFUSED(c.srcs[2].type = KERN_I32, "srcs[2]");
    REFUSED(c.padded_batch = -1, "padded_batch");
    REFUSED(c.padded_batch = INT64_MAX, "padded_batch");
    REFUSED((c.padded_batch = BATCH - 1, c.dst.batch = BATCH - 1), "padded_batch");
    REFUSED(c.padded_batch = BATCH + 1, "dst");
    ACCEPTED((c.dst.features = 2, c.dst.batch = FEATURES * BATCH / 2));
    ACCEPTED((c.srcs[1] = c.srcs[0], c.dst = new_jagged(c.dst, 100, false)));
}
END_TEST

START_TEST(bad_permute)
{
    REFUSED(c.permutation_type = 0, "permutation_type");
    REFUSED(c.permutation_type = KERN_U8, "permutation_type");
    REFUSED((c.src.type = KERN_I32, c.dst.type = KERN_I64), "type");
}
END_TEST

START_TEST(bad_bucketize)
{
    REFUSED(c.ranks = 0, "ranks");
    REFUSED((c.ranks = (1 << 16) + 1, c.dst.features = c.ranks * FEATURES), "ranks");
    REFUSED(c.ranks--, "features");
    REFUSED(c.block_sizes = NULL, "block_sizes");
    REFUSED(c.block_sizes[1] = -1, "block_sizes[1]");
    REFUSED(c.src.type = c.dst.type = KERN_F32, "type");
    REFUSED((c.src.type = KERN_I64, c.dst.type = KERN_I32), "type");
    REFUSED(c.src.dim = c.dst.dim = 2, "dim");
}
END_TEST

START_TEST(bad_dense_arrays)
{
    REFUSED(c.widths = NULL, "widths");
    REFUSED(c.widths[1] = -1, "widths[1]");
    REFUSED(c.widths[2] = INT64_MAX, "widths");
    REFUSED(c.widths[2] = INT64_C(1) << 56, "widths");
    REFUSED(c.dense_count--, "dense_count");
    REFUSED(c.dense_count = -1, "dense_count");
    ACCEPTED(c.jagged.weights = c.dense);
}
END_TEST

START_TEST(padding_that_an_integer_cannot_hold)
{
    static const struct {
        kern_dtype type;
        double padding;
    } cases[] = {{KERN_I8, 128},     {KERN_I8, -129},         {KERN_U8, -1},   {KERN_U8, 256},
                 {KERN_I32, 0x1p31}, {KERN_I32, -0x1p31 - 1}, {KERN_I32, 0.5}, {KERN_I32, NAN},
                 {KERN_I64, 0x1p63}, {KERN_I64, -INFINITY},   {KERN_I64, NAN}};
    for (int i = 0; i < COUNT(cases); i++)
        REFUSED((c.jagged.type = cases[i].type, c.jagged.dim = 1, c.dense_count /= 2,
                 c.padding = cases[i].padding),
                "padding");
}
END_TEST

START_TEST(bad_product)
{
    REFUSED(c.jagged.type = KERN_I32, "type");
    REFUSED(c.heads = 0, "heads");
    REFUSED(c.heads = -2, "heads");
    REFUSED(c.heads = 3, "heads");
    REFUSED(c.width = -1, "width");
    REFUSED(c.width = INT64_C(1) << 56, "width");
    ACCEPTED(c.jagged.weights = c.vectors);
}
END_TEST

START_TEST(bad_columns)
{
    kern_rows *src = &c.srcs_rows[_i == COLUMNS_CONCAT];
    const char *name = _i == COLUMNS_CONCAT ? "srcs[1]" : "src";
    REFUSED(src->format = 0, "format is unknown");
    REFUSED(c.dst_rows.format = 0, "dst->format is unknown");
    REFUSED_AS(KERN_UNSUPPORTED, src->format = KERN_ROW_F16, "format");
    REFUSED(src->count--, "count");
    REFUSED(src->dim--, "dim");
    REFUSED(src->dim = 0, name);
    REFUSED(src->stride_bytes = 3, name);
    REFUSED(c.dst_rows.dim--, "dim");
    REFUSED(c.dst_rows.stride_bytes = -16, "stride_bytes");
    REFUSED_AS(KERN_UNSUPPORTED,
               c.srcs_rows[0].format = c.srcs_rows[1].format = c.srcs_rows[2].format = c.dst_rows.format =
                   KERN_ROW_Q2,
               "format");
    if (_i == COLUMNS_CONCAT) {
        REFUSED(c.src_count = -1, "src_count");
        REFUSED(c.src_count = (1 << 24) + 1, "src_count");
        return;
    }
    REFUSED(c.blocks = -1, "blocks");
    REFUSED(c.blocks = (1 << 24) + 1, "blocks");
    REFUSED(c.direction = 2, "direction");
    REFUSED(c.widths = NULL, "widths");
    REFUSED(c.widths[1]++, "widths");
    REFUSED((c.widths[0] += c.widths[1] + 1, c.widths[1] = -1), "widths");
    REFUSED((c.widths[0] = c.widths[1] = INT64_MAX, c.widths[2] = c.dst_rows.dim + 2), "widths");
    REFUSED(c.block_order = NULL, "permutation");
    REFUSED(c.block_order[1] = -1, "permutation[1]");
    REFUSED(c.block_order[1] = FEATURES, "permutation[1]");
    REFUSED(c.block_order[2] = c.block_order[0], "permutation[2]");
}
END_TEST

START_TEST(bad_selections_of_segments)
{
    REFUSED(c.permutation_type = KERN_U8, "index_type");
    if (_i == SELECT)
        return;
    REFUSED(c.jagged.type = KERN_I32, "jagged->type");
    REFUSED(c.n = -1, "index_count");
    REFUSED(c.n = INT64_C(1) << 56, "index_count");
    REFUSED(c.dense_count = -1, "gradient_count");
    REFUSED(c.dense_count = INT64_C(1) << 56, "gradient_count");
}
END_TEST

START_TEST(bad_ranges)
{
    REFUSED(c.jagged.type = KERN_F32, "jagged->type");
    REFUSED(c.jagged.dim = 2, "jagged->dim");
    REFUSED((c.jagged.type = KERN_I32, c.jagged.count = INT64_C(1) << 31), "jagged->count");
    REFUSED(c.n = -1, "first_count");
    REFUSED((c.picks = NULL, c.n--), "first_count");
}
END_TEST

START_TEST(bad_sums) { REFUSED(c.jagged.type = KERN_U8, "jagged->type"); }
END_TEST

START_TEST(bad_selections_of_rows)
{
    REFUSED(c.src_count = 0, "count");
    REFUSED(c.permutation_type = 0, "index_type");
    REFUSED(c.selections[1].table.count = -1, "selections[1].table.count");
    REFUSED(c.selections[2].selected.dim--, "selections[2].selected");
    REFUSED(c.selections[2].selected.format = KERN_ROW_F16, "selections[2].selected");
    REFUSED_AS(KERN_UNSUPPORTED, c.selections[0].table.format = KERN_ROW_Q2, "selections[0].table.format");
    ASSERT_FAILS(KERN_INVALID_ARGUMENT, kern_rows_select(NULL, NULL, 1, KERN_I32), "selections");
}
END_TEST

START_TEST(bad_regroup)
{
    REFUSED(c.src_count = 0, "src_count");
    REFUSED(c.dst_count = 0, "dst_count");
    REFUSED(c.blocks = -1, "move_count");
    REFUSED(c.moves = NULL, "moves");
    REFUSED(c.srcs_rows[1].count--, "srcs[1].count");
    REFUSED_AS(KERN_UNSUPPORTED, c.dsts_rows[1].format = KERN_ROW_F16, "dsts[1].format");
    REFUSED(c.moves[1].src = 2, "moves[1].src");
    REFUSED(c.moves[1].dst = -1, "moves[1].dst");
    REFUSED(c.moves[2].src_column = -1, "moves[2].src_column");
    REFUSED(c.moves[2].dst_column = INT64_MAX, "moves[2].dst_column");
    REFUSED(c.moves[0].width = -1, "moves[0].width");
    REFUSED(c.moves[0].width = INT64_MAX, "moves[0].src_column");
    REFUSED((c.moves[1] = c.moves[0], c.moves[1].width--), "but not all");
    ACCEPTED(c.blocks = 0);
}
END_TEST

START_TEST(bad_auc)
{
    REFUSED(c.type = KERN_I32, "type");
    REFUSED(c.label_type = 0, "label_type");
    REFUSED(c.label_type = KERN_I64 + 1, "label_type");
    REFUSED(c.tasks = -1, "tasks");
    REFUSED(c.tasks = INT64_C(1) << 56, "tasks");
    REFUSED(c.n = -1, "n must");
    REFUSED(c.n = INT64_C(1) << 31, "n must");
}
END_TEST

START_TEST(bad_zipf)
{
    static const double exponents[] = {1, 0.5, -2, 100.001, INFINITY, NAN};
    for (int i = 0; i < COUNT(exponents); i++)
        REFUSED(c.exponent = exponents[i], "exponent");
    REFUSED(c.type = KERN_F32, "type");
    REFUSED(c.n = -1, "n must");
    REFUSED(c.n = INT64_MAX, "n must");
    REFUSED(c.options.size = 0, "options->size");
    REFUSED(c.options.first = -1, "options->first");
    REFUSED(c.options.first = INT64_MAX, "options->first");
    REFUSED(c.options.rows = -1, "options->rows");
    REFUSED(c.options.rows = 0, "options->rows");
    REFUSED(c.options.rows = (INT64_C(1) << 31) + 1, "options->rows");
}
END_TEST

#define ADD_FOR(test, first, last) tcase_add_loop_test(tests, test, first, (last) + 1)

SUITE(sparse_arguments, RUN_ONCE)
{
    ADD_FOR(missing_arrays, TO_OFFSETS, ZIPF);
    ADD_FOR(outputs_that_overlap, TO_OFFSETS, AUC);
    ADD_FOR(one_shared_byte_is_an_overlap, TO_OFFSETS, AUC);
    tcase_add_test(tests, missing_structs);
    ADD_FOR(bad_scans, TO_OFFSETS, TO_LENGTHS);
    ADD_FOR(bad_jagged_arrays, CONCAT, PRODUCT_BACKWARD);
    tcase_add_test(tests, structs_of_a_later_version);
    ADD_FOR(bad_concat, CONCAT, CONCAT);
    ADD_FOR(bad_permute, PERMUTE, PERMUTE);
    ADD_FOR(bad_bucketize, BUCKETIZE, BUCKETIZE);
    ADD_FOR(bad_dense_arrays, TO_DENSE, TO_JAGGED);
    ADD_FOR(padding_that_an_integer_cannot_hold, TO_DENSE, TO_DENSE);
    ADD_FOR(bad_product, PRODUCT, PRODUCT_BACKWARD);
    ADD_FOR(bad_columns, COLUMNS_CONCAT, COLUMNS_PERMUTE);
    ADD_FOR(bad_scans, INVERT, INVERT);
    ADD_FOR(bad_selections_of_segments, SELECT, SELECT);
    ADD_FOR(bad_selections_of_segments, SELECT_BACKWARD, SELECT_BACKWARD);
    ADD_FOR(bad_ranges, RANGES, RANGES);
    ADD_FOR(bad_sums, SUM, SUM);
    ADD_FOR(bad_selections_of_rows, ROWS_SELECT, ROWS_SELECT_BACKWARD);
    ADD_FOR(bad_regroup, REGROUP, REGROUP);
    ADD_FOR(bad_auc, AUC, AUC);
    ADD_FOR(bad_zipf, ZIPF, ZIPF);
}
