/* The sparse operators in guarded memory, on every kind of CPU context. device/ has the rest of their
 * behaviour. Loops run over the operators. */
#include <stdio.h>

#include "calls.h"

enum { ALL_CONTEXT_KINDS = (1 << CONTEXT_KINDS) - 1 };

/* Runs the call on each kind of context that has its bit in `context_kinds`, each time with new outputs. */
static void check_on_context_kinds(sparse_call c, int context_kinds, const char *what)
{
    call_array arrays[MOST_ARRAYS];
    const int count = list_arrays(&c, arrays);
    expect_outputs(&c);
    for (int context_kind = 0; context_kind < CONTEXT_KINDS; context_kind++) {
        if (!(context_kinds >> context_kind & 1))
            continue;
        char *found[MOST_ARRAYS];
        for (int i = 0; i < count; i++) {
            const call_array *a = &arrays[i];
            found[i] = a->is_output ? guarded_aligned(a->count * ref_size(a->type), a->alignment) : a->data;
            move_array(a, found[i]);
        }
        ck_assert_msg(run_call(use_context_kind(context_kind), &c) == KERN_OK, "%s: %s", what,
                      kern_last_error());
        for (int i = 0; i < count; i++) {
            const call_array *a = &arrays[i];
            const bool is_wide = a->type == KERN_I64;
            char where[200];
            snprintf(where, sizeof where, "%s, context kind %d: %s", what, context_kind, a->name);
            if (a->is_output)
                assert_same_array(is_wide ? KERN_I32 : a->type, found[i], a->data, a->count << is_wide,
                                  where);
        }
    }
    release_guarded();
}

static void check_random(sparse_operator op, sparse_plan plan, int context_kinds)
{
    sparse_call c = random_call(op, plan);
    call_array arrays[MOST_ARRAYS];
    for (int i = list_arrays(&c, arrays) - 1; i >= 0; i--)
        if (!arrays[i].is_output)
            make_read_only(arrays[i].data);
    char what[100];
    snprintf(what, sizeof what, PLAN_FORMAT, PLAN_FIELDS(op, plan));
    check_on_context_kinds(c, context_kinds, what);
}

START_TEST(stays_within_its_arrays)
{
    for (int variant = 0; variant < LAYOUTS * LAYOUTS; variant++)
        check_random(_i, small_sparse_plan(variant), 1 << random_in(0, 1));
}
END_TEST

/* Plans with traffic for a few shares: in many segments, in a few long ones, or in wide values. */
static sparse_plan shared_plan(sparse_operator op, int kind)
{
    static const int64_t jagged[][4] = {{3, 20000, 2, 1}, {2, 2, 50000, 1}, {5, 20, 30, 67}};
    static const int64_t products[][4] = {{3, 9000, 2, 1}, {2, 2, 1000, 20}, {5, 10, 30, 67}};
    static const int64_t columns[][4] = {{3, 30000, 2, 1}, {3, 2, 50000, 1}, {26, 100, 2, 64}};
    static const int64_t flat[][4] = {{1, 150001, 1, 1}, {3, 40000, 1, 1}, {70, 1000, 1, 1}};
    const int64_t *s = (op == PRODUCT || op == PRODUCT_BACKWARD              ? products
                        : op >= COLUMNS_CONCAT && op <= ROWS_SELECT_BACKWARD ? columns
                        : op >= CONCAT && op <= SUM                          ? jagged
                                                                             : flat)[kind];
    return (sparse_plan){s[0], s[1], s[2], s[3], .variant = (int)random_in(0, 1000), .plain = kind == 1};
}

START_TEST(threads_and_streaming_change_nothing)
{
    for (int kind = 0; kind < 3; kind++)
        check_random(_i, shared_plan(_i, kind), ALL_CONTEXT_KINDS);
}
END_TEST

/* Ranks on both sides of the 8 that fit a register, and segments on both sides of the 255 indices that fit a
 * byte. Features end inside tiles of counts, and tiles inside features. */
START_TEST(bucketizes_many_segments)
{
    static const int64_t ranks[] = {1, 8, 9, 200};
    static const int64_t shapes[][3] = {{3, 700, 2}, {300, 2, 12}, {5, 3, 280}, {2, 2, 2000}};
    for (int variant = 0; variant < LAYOUTS * LAYOUTS; variant++) {
        const int64_t *s = shapes[(variant + variant / LAYOUTS) % COUNT(shapes)];
        const sparse_plan plan = {s[0], s[1], s[2], 1, .variant = variant, .ranks = ranks[_i]};
        check_random(BUCKETIZE, plan, 1 << ON_CALLER | 1 << ON_HOST_POOL_STREAMING);
    }
}
END_TEST

/* One rank gets all of a segment, whose count just fits a byte or just does not. */
START_TEST(bucketizes_into_one_rank)
{
    enum { RANKS = 8, BLOCK = 10, SEGMENTS = 3, MOST = SEGMENTS * 256 };
    const int64_t block = BLOCK, length = 255 + _i, count = SEGMENTS * length;
    for (int32_t rank = 0; rank < RANKS; rank++) {
        int32_t lengths[SEGMENTS], indices[MOST], found_lengths[RANKS * SEGMENTS], found[MOST];
        for (int i = 0; i < count; i++) {
            lengths[i % SEGMENTS] = (int32_t)length;
            indices[i] = rank * BLOCK + i % BLOCK;
        }
        kern_jagged src = {.size = sizeof src,
                           .features = 1,
                           .batch = SEGMENTS,
                           .bounds = lengths,
                           .values = indices,
                           .count = count,
                           .form = KERN_BOUNDS_LENGTHS,
                           .bounds_type = KERN_I32,
                           .type = KERN_I32},
                    dst = src;
        dst.features = RANKS;
        dst.bounds = found_lengths;
        dst.values = found;
        ASSERT_OK(kern_jagged_bucketize(NULL, &src, RANKS, &block, &dst, NULL));
        for (int i = 0; i < RANKS * SEGMENTS; i++)
            ck_assert_int_eq(found_lengths[i], i / SEGMENTS == rank ? length : 0);
        for (int i = 0; i < count; i++)
            ck_assert_int_eq(found[i], i % BLOCK);
    }
}
END_TEST

/* Every share meets a fault, and the first share is not the first to run. */
START_TEST(threads_name_the_first_fault)
{
    sparse_plan plan = shared_plan(_i, 0);
    plan.plain = true;
    plan.variant = _i == AUC ? 0 : _i;
    const sparse_call c = random_call(_i, plan);
    const int64_t n = _i == AUC || _i < CONCAT ? c.n : ref_segments(&c.src);
    for (int64_t i = n / 3; i < n; i += 1000) {
        if (_i == AUC)
            c.weights[i] = -1;
        else if (_i < CONCAT)
            ref_store_integer(c.type, _i == TO_OFFSETS ? c.lengths : c.offsets, i, -1);
        else
            ref_store_integer(c.src.bounds_type, c.src.bounds, i, -1);
    }
    char position[30];
    snprintf(position, sizeof position, "[%" PRId64 "]", n / 3);
    for (int context_kind = 0; context_kind < CONTEXT_KINDS; context_kind++)
        ASSERT_FAILS(KERN_OUT_OF_RANGE, run_call(use_context_kind(context_kind), &c), position);
}
END_TEST

START_TEST(threads_name_the_first_value_that_does_not_fit)
{
    enum { N = 200000 };
    int64_t *values = sparse_zeros(8 * N), length = N;
    for (int64_t i = 70001; i < N; i += 1000)
        values[i] = INT64_C(1) << 31;
    kern_jagged src = {.size = sizeof src,
                       .features = 1,
                       .batch = 1,
                       .bounds = &length,
                       .values = values,
                       .count = N,
                       .form = KERN_BOUNDS_LENGTHS,
                       .bounds_type = KERN_I64,
                       .type = KERN_I64},
                dst = src;
    dst.type = KERN_I32;
    dst = new_jagged(dst, N, false);
    for (int context_kind = 0; context_kind < CONTEXT_KINDS; context_kind++)
        ASSERT_FAILS(KERN_OUT_OF_RANGE, kern_jagged_concat(use_context_kind(context_kind), &src, 1, 0, &dst),
                     "values[70001]");
}
END_TEST

SUITE(sparse, RUN_ON_EACH_TIER)
{
    tcase_add_loop_test(tests, stays_within_its_arrays, 0, OPERATORS);
    tcase_add_loop_test(tests, threads_and_streaming_change_nothing, 0, OPERATORS);
    tcase_add_loop_test(tests, threads_name_the_first_fault, 0, PRODUCT_BACKWARD + 1);
    tcase_add_loop_test(tests, threads_name_the_first_fault, AUC, AUC + 1);
    tcase_add_loop_test(tests, bucketizes_many_segments, 0, 4);
    tcase_add_loop_test(tests, bucketizes_into_one_rank, 0, 2);
    tcase_add_test(tests, threads_name_the_first_value_that_does_not_fit);
}

/* ---- Huge arrays ---- */

static const sparse_operator copiers[] = {CONCAT,    PERMUTE,        TO_DENSE,
                                          TO_JAGGED, COLUMNS_CONCAT, COLUMNS_PERMUTE};

/* Values of 301 bytes, and blocks of an odd number of halves, start at every alignment. */
START_TEST(writes_more_than_the_cache_holds)
{
    enum { OF_BYTES = 4, OF_HALVES = 1 }; /* variants */
    const sparse_plan jagged = {5, 5000, 9, 301, OF_BYTES, .plain = true},
                      columns = {40, 1200, 4, 151, OF_HALVES, .plain = true};
    sparse_call c = random_call(copiers[_i], copiers[_i] < COLUMNS_CONCAT ? jagged : columns);
    call_array arrays[MOST_ARRAYS];
    int64_t written = 0;
    for (int i = list_arrays(&c, arrays) - 1; i >= 0; i--)
        written += arrays[i].is_output ? arrays[i].count * ref_size(arrays[i].type) : 0;
    ck_assert_int_gt(written, 32 << 20);
    check_on_context_kinds(c, 1 << 2, "over 32 MB");
}
END_TEST

/* Moves the segments of an array with I64 offsets up by more than 2^32 values. */
static void move_far(kern_jagged *j)
{
    const int64_t shift = (INT64_C(1) << 32) + 5, bytes = ref_dim(j) * ref_size(j->type);
    char *values = sparse_zeros((shift + j->count) * bytes);
    memcpy(values + shift * bytes, j->values, (size_t)(j->count * bytes));
    for (int64_t i = 0; i < ref_bound_count(j); i++)
        ref_store_integer(KERN_I64, j->bounds, i, shift + ref_load_integer(KERN_I64, j->bounds, i));
    j->values = values;
    j->weights = NULL;
    j->count += shift;
}

static const sparse_operator readers[] = {CONCAT, PERMUTE, SELECT, SUM, BUCKETIZE, TO_DENSE, PRODUCT};

START_TEST(reads_segments_past_32_bits)
{
    enum { OF_I64_OFFSETS = 3 };
    sparse_call c = random_call(readers[_i], (sparse_plan){2, 5, 9, 1, OF_I64_OFFSETS, .plain = true});
    move_far(&c.src);
    c.destinations = NULL;
    check_on_context_kinds(c, ALL_CONTEXT_KINDS, "far segments");
}
END_TEST

START_TEST(moves_columns_at_strides_past_32_bits)
{
    const int64_t stride = (INT64_C(1) << 28) + 3;
    const sparse_call c = random_call(_i, (sparse_plan){3, 20, 9, 5, .plain = true});
    expect_outputs(&c);
    sparse_call far = c;
    far.src_rows.stride_bytes = far.dst_rows.stride_bytes = stride;
    far.src_rows.data = sparse_zeros(c.src_rows.count * stride);
    far.dst_rows.data = sparse_zeros(c.dst_rows.count * stride);
    ref_columns_concat(&c.src_rows, 1, &far.src_rows);
    ASSERT_OK(run_call(NULL, &far));
    for (int64_t r = 0; r < c.dst_rows.count; r++)
        ck_assert_mem_eq(row_of(&far.dst_rows, r), row_of(&c.dst_rows, r), 4 * c.dst_rows.dim);
}
END_TEST

SUITE(huge_sparse, RUN_IF_NATIVE)
{
    tcase_add_loop_test(tests, writes_more_than_the_cache_holds, 0, COUNT(copiers));
    tcase_add_loop_test(tests, reads_segments_past_32_bits, 0, COUNT(readers));
    tcase_add_loop_test(tests, moves_columns_at_strides_past_32_bits, COLUMNS_CONCAT, COLUMNS_PERMUTE + 1);
}
