/* Bad arguments to the embedding calls: each is refused by name, and nothing is written. Each call is also
 * made on a set, which must answer alike. */
#include <stdio.h>

#include "batches.h"
#include "tests/support/overlaps.h"

/* All that a call may write. */
static struct {
    float weights[2][3 * 4], momentum[2][3 * 4], variance[2][3 * 4];
    float rows[4 * 8], weight_gradient[4], values[4 * 4];
    int64_t skipped, found_offsets[3], found_rows[4];
} memory;

/* Good arguments, of which each case changes one. `rows` is the output or its gradient. */
static kern_table tables[2], *tables_given;
static int64_t table_count;
static kern_bags bags, *bags_given;
static kern_rows rows, *rows_given;
static kern_optimizer optimizer;
static double rate;
static kern_row_gradients found;
static float *weight_gradient;

static const int64_t indices[] = {0, 1, 2, 0}, offsets[] = {0, 1, 2, 3, 4};

static void reset(void)
{
    memset(&memory, UNTOUCHED, sizeof memory);
    for (int t = 0; t < 2; t++)
        tables[t] = (kern_table){.size = sizeof *tables,
                                 .rows = {KERN_ROW_F32, memory.weights[t], 3, 4, 0},
                                 .remap = indices,
                                 .remap_count = 3,
                                 .remap_type = KERN_I64,
                                 .momentum = memory.momentum[t],
                                 .variance = memory.variance[t],
                                 .momentum_count = 12,
                                 .variance_count = 12};
    tables_given = tables;
    table_count = 2;
    bags = bags_of(2, indices, COUNT(indices), offsets, COUNT(offsets));
    bags.skipped = &memory.skipped;
    bags_given = &bags;
    rows = (kern_rows){KERN_ROW_F32, memory.rows, 2, 8, 0};
    rows_given = &rows;
    optimizer = (kern_optimizer){.size = sizeof optimizer, .kind = KERN_OPTIMIZER_ADAM, .step = 1};
    rate = 0.1;
    found = (kern_row_gradients){
        sizeof found, memory.found_offsets, memory.found_rows, {KERN_ROW_F32, memory.values, 4, 4, 0}, 0};
    weight_gradient = memory.weight_gradient;
}

static kern_status make_plainly(int call)
{
    if (call == FORWARD)
        return kern_embedding_forward(NULL, tables_given, table_count, bags_given, rows_given);
    if (call == UPDATE)
        return kern_embedding_update(NULL, tables_given, table_count, bags_given, rows_given, &optimizer,
                                     rate, weight_gradient);
    return kern_embedding_backward(NULL, tables_given, table_count, bags_given, rows_given, &found,
                                   weight_gradient);
}

/* The set takes over the features from the bags. Creating it counts as part of the call. */
static kern_status make_on_set(int call)
{
    kern_table_set *set = NULL;
    kern_status status =
        kern_table_set_create(NULL, tables_given, table_count, bags.feature_tables, bags.features, &set);
    kern_bags own = bags, *given = bags_given ? &own : NULL;
    own.feature_tables = NULL;
    ck_assert((status == KERN_OK) == (set != NULL));
    if (set && call == FORWARD)
        status = kern_table_set_forward(NULL, set, given, rows_given);
    else if (set && call == UPDATE)
        status = kern_table_set_update(NULL, set, given, rows_given, &optimizer, rate, weight_gradient);
    else if (set)
        status = kern_table_set_backward(NULL, set, given, rows_given, &found, weight_gradient);
    kern_table_set_destroy(set);
    return status;
}

/* A set's message lacks "bags->" before the features, and may name two overlapping arrays in the other order.
 */
static kern_status make(int call)
{
    char on_set[300];
    const kern_status set_status = make_on_set(call);
    snprintf(on_set, sizeof on_set, "%s", kern_last_error());
    const kern_status status = make_plainly(call);
    ck_assert_int_eq(set_status, status);
    char *joint = strstr(on_set, " overlaps ");
    const char *second = joint ? joint + strlen(" overlaps ") : "";
    if (joint)
        *joint = '\0';
    ck_assert_msg(status == KERN_OK ||
                      (strstr(kern_last_error(), on_set) && strstr(kern_last_error(), second)),
                  "a set says '%s' '%s' for '%s'", on_set, second, kern_last_error());
    return status;
}

/* Applies `change` to good arguments. `_i` picks the call: FORWARD, UPDATE or BACKWARD. */
#define REFUSED_AS(status, change, words)                                                                    \
    do {                                                                                                     \
        reset();                                                                                             \
        (change);                                                                                            \
        ASSERT_FAILS(status, make(_i), words);                                                               \
        ck_assert(is_untouched(&memory, sizeof memory));                                                     \
    } while (0)

#define REFUSED(change, words) REFUSED_AS(KERN_INVALID_ARGUMENT, change, words)

#define ACCEPTED(change)                                                                                     \
    do {                                                                                                     \
        reset();                                                                                             \
        (change);                                                                                            \
        ASSERT_OK(make(_i));                                                                                 \
    } while (0)

START_TEST(bad_tables)
{
    REFUSED(tables_given = NULL, "tables");
    REFUSED(table_count = -1, "table_count");
    REFUSED(table_count = (1 << 24) + 1, "table_count");
    REFUSED(tables[0].size = 0, "size");
    REFUSED(tables[1].size += 8, "tables[1].size");
    REFUSED(tables[1].rows.format = 0, "tables[1].rows.format");
    REFUSED(tables[1].rows.format = FORMATS + 1, "tables[1].rows.format");
    REFUSED(tables[1].rows.data = NULL, "tables[1].rows.data");
    REFUSED(tables[1].rows.count = -1, "tables[1].rows.count");
    REFUSED(tables[1].rows.count = INT64_MAX / 8, "tables[1].rows");
    REFUSED(tables[1].rows.dim = 0, "tables[1].rows.dim");
    REFUSED(tables[1].rows.dim = INT64_MAX, "tables[1].rows.dim");
    REFUSED(tables[1].rows.stride_bytes = 15, "tables[1].rows.stride_bytes");
    REFUSED(tables[1].rows.stride_bytes = -16, "tables[1].rows.stride_bytes");
    REFUSED(tables[1].remap = NULL, "tables[1].remap");
    REFUSED(tables[1].remap_count = -1, "tables[1].remap_count");
    REFUSED(tables[1].remap_count = INT64_MAX, "tables[1].remap_count");
    REFUSED(tables[1].remap_type = KERN_U8, "tables[1].remap_type");
    REFUSED_AS(KERN_UNSUPPORTED, tables[1].reserved = 1, "reserved");
    if (_i != FORWARD)
        REFUSED_AS(KERN_UNSUPPORTED, tables[1].rows.format = KERN_ROW_Q8, "tables[1]");
    if (_i != UPDATE)
        ACCEPTED(tables[0].momentum = tables[1].variance = NULL);
}
END_TEST

START_TEST(bad_bags)
{
    REFUSED(bags_given = NULL, "bags must not be NULL");
    REFUSED(bags.size = 0, "bags->size");
    REFUSED(bags.batch = -1, "bags->batch");
    REFUSED(bags.batch = INT64_MAX, "bags->batch");
    REFUSED(bags.features = -1, "bags->features");
    REFUSED(bags.features = 3, "bags->feature");
    REFUSED((bags.features = (1 << 24) + 1, bags.feature_tables = (const int32_t *)offsets),
            "bags->features");
    static const int32_t too_high[] = {0, 2}, too_low[] = {-1, 0};
    REFUSED(bags.feature_tables = too_high, "bags->feature_tables[1]");
    REFUSED(bags.feature_tables = too_low, "bags->feature_tables[0]");
    REFUSED(bags.indices = NULL, "bags->indices");
    REFUSED(bags.index_count = -1, "bags->index_count");
    REFUSED(bags.index_count = INT64_MAX, "bags->index_count");
    REFUSED((bags.offsets = NULL, bags.index_count = 3), "bags->offsets is NULL");
    REFUSED(bags.index_type = 0, "bags->index_type");
    REFUSED(bags.offset_type = KERN_F32, "bags->offset_type");
    REFUSED(bags.pooling = 3, "bags->pooling");
    REFUSED(bags.coverage = 2, "bags->coverage");
    REFUSED_AS(KERN_UNSUPPORTED, bags.reserved = 1, "bags->reserved");
    REFUSED(bags.bad_indices = 2, "bags->bad_indices");
    REFUSED(bags.ticket = 1, "bags->ticket");
    ACCEPTED(
        (bags = (kern_bags){.size = sizeof bags, .index_type = KERN_I32}, rows.count = 0, rows.data = NULL));
}
END_TEST

/* The first feature has three bags, and the second one. */
static void give_feature_batches(void)
{
    static const int64_t batches[] = {3, 1};
    bags.batch = 0;
    bags.feature_batches = batches;
    rows.count = 1;
    rows.dim = 16;
}

#define REFUSED_WITH_BATCHES(change, words) REFUSED((give_feature_batches(), (change)), words)

START_TEST(bad_feature_batches)
{
    static const int64_t negative[] = {5, -1}, too_many[] = {INT64_C(1) << 56, 1},
                         wrapping[] = {1, INT64_MAX}, too_wide[] = {INT64_C(1) << 55, 0}, uneven[] = {2, 1},
                         none[2];
    static const int32_t swapped[] = {1, 0}, twice[] = {1, 1}, too_high[] = {0, 2}, too_low[] = {-1, 0};
    const char *name = _i == FORWARD ? "out" : "gradient";
    ACCEPTED(give_feature_batches());
    ACCEPTED((give_feature_batches(), bags.feature_order = swapped));
    ACCEPTED((give_feature_batches(), bags.feature_batches = none, rows.count = 0, rows.dim = 1));
    REFUSED_WITH_BATCHES(bags.batch = 2, "bags->batch must be 0");
    REFUSED_WITH_BATCHES(bags.feature_batches = negative, "bags->feature_batches[1]");
    REFUSED_WITH_BATCHES(bags.feature_batches = too_many, "exceed 2^56 bags");
    REFUSED_WITH_BATCHES(bags.feature_batches = wrapping, "exceed 2^56 bags");
    REFUSED_WITH_BATCHES(bags.feature_batches = too_wide, "exceed 2^56 values");
    REFUSED_WITH_BATCHES((bags.feature_batches = uneven, bags.offsets = NULL), "do not make 3 equal bags");
    REFUSED_WITH_BATCHES(bags.feature_order = twice, "bags->feature_order[1] names feature 1 a second");
    REFUSED_WITH_BATCHES(bags.feature_order = too_high, "bags->feature_order[1] is 2");
    REFUSED_WITH_BATCHES(bags.feature_order = too_low, "bags->feature_order[0] is -1");
    REFUSED_WITH_BATCHES((bags.feature_order = swapped, bags.pooling = KERN_POOL_NONE), "feature_order");
    REFUSED(bags.feature_order = swapped, "bags->feature_order must be NULL");
    REFUSED_WITH_BATCHES(rows.dim = 15, name);
    REFUSED_WITH_BATCHES((rows.count = 4, rows.dim = 4), name);
}
END_TEST

/* What lies past the end of an older struct must not be taken for its batch sizes. */
START_TEST(bags_and_tables_of_an_earlier_version)
{
    static const int64_t negative[] = {-1, -1};
    ACCEPTED((bags.size = offsetof(kern_bags, feature_batches), bags.feature_batches = negative));
    enum { SIZE = offsetof(kern_table, cache) };
    reset();
    char *older = guarded_aligned(2 * SIZE, _Alignof(kern_table));
    for (int t = 0; t < 2; t++) {
        tables[t].size = SIZE;
        memcpy(older + t * SIZE, &tables[t], SIZE);
    }
    tables_given = (kern_table *)older;
    ASSERT_OK(make(_i));
}
END_TEST

START_TEST(bad_output_or_gradient)
{
    const char *name = _i == FORWARD ? "out" : "gradient";
    REFUSED(rows_given = NULL, name);
    REFUSED(rows.format = FORMATS + 1, name);
    REFUSED_AS(KERN_UNSUPPORTED, rows.format = KERN_ROW_Q8, name);
    REFUSED(rows.data = NULL, name);
    REFUSED(rows.count = 1, name);
    REFUSED(rows.count = 3, name);
    REFUSED(rows.dim = 7, name);
    REFUSED(rows.dim = 9, name);
    REFUSED(rows.stride_bytes = 31, name);
    REFUSED(bags.pooling = KERN_POOL_NONE, name);
}
END_TEST

START_TEST(outputs_that_overlap)
{
    float *output = _i == FORWARD ? memory.rows : memory.weight_gradient;
    REFUSED(bags.indices = output, "overlaps");
    REFUSED(bags.offsets = output, "overlaps");
    REFUSED(bags.sample_weights = output, "overlaps");
    REFUSED((tables[1].remap = output, tables[1].remap_count = 2), "overlaps");
    REFUSED((tables[1].rows.data = output, tables[1].rows.count = 1), "overlaps");
    REFUSED(bags.indices = &memory.skipped, "overlaps");
    if (_i == UPDATE) {
        REFUSED(rows.data = memory.weights[1], "overlaps");
        REFUSED(bags.indices = memory.variance[1], "overlaps");
        REFUSED(tables[1].variance = memory.momentum[1], "overlaps");
        REFUSED(tables[1].rows.data = memory.weights[0], "overlaps");
    } else {
        ACCEPTED(tables[1].rows.data = memory.weights[0]);
    }
}
END_TEST

START_TEST(bad_optimizer)
{
    const struct {
        double *number;
        const char *name;
    } numbers[] = {{&optimizer.weight_decay, "optimizer->weight_decay"},
                   {&optimizer.epsilon, "optimizer->epsilon"},
                   {&optimizer.beta1, "optimizer->beta1"},
                   {&optimizer.beta2, "optimizer->beta2"},
                   {&optimizer.trust, "optimizer->trust"},

                   {&rate, "learning_rate"}};
    const double bad[] = {-1, NAN, INFINITY, 1e39};
    for (int i = 0; i < COUNT(numbers) * COUNT(bad); i++)
        REFUSED(*numbers[i / COUNT(bad)].number = bad[i % COUNT(bad)], numbers[i / COUNT(bad)].name);
    REFUSED(optimizer.max_gradient = -1, "optimizer->max_gradient");
    REFUSED(optimizer.max_gradient = NAN, "optimizer->max_gradient");
    ACCEPTED(optimizer.max_gradient = INFINITY);
    REFUSED(optimizer.beta1 = 1, "optimizer->beta1");
    REFUSED(optimizer.beta2 = 1, "optimizer->beta2");
    REFUSED(optimizer.size = 0, "optimizer->size");
    REFUSED(optimizer.kind = 8, "optimizer->kind");
    REFUSED(optimizer.decay = 2, "optimizer->decay");
    REFUSED(optimizer.rounding = 2, "optimizer->rounding");
    REFUSED(optimizer.step = -1, "optimizer->step");
    REFUSED_AS(KERN_UNSUPPORTED, optimizer.reserved = 1, "optimizer->reserved");
    ACCEPTED(rate = 0);
}
END_TEST

START_TEST(what_each_optimizer_needs)
{
    for (kern_optimizer_kind kind = 0; kind <= KERN_OPTIMIZER_PARTIAL_ROWWISE_LAMB; kind++) {
        const bool momentum = ref_momentum_dim(kind, 4), variance = ref_variance_dim(kind, 4);
        if (momentum)
            REFUSED((optimizer.kind = kind, tables[1].momentum = NULL), "tables[1].momentum");
        if (variance)
            REFUSED((optimizer.kind = kind, tables[1].variance = NULL), "tables[1].variance");
        if (momentum)
            REFUSED((optimizer.kind = kind, tables[1].momentum_count = 11),
                    "tables[1].momentum_count is 11, but");
        if (variance)
            REFUSED((optimizer.kind = kind, tables[1].variance_count = 3 * ref_variance_dim(kind, 4) - 1),
                    "tables[1].variance_count");
        if (momentum && variance)
            REFUSED((optimizer.kind = kind, optimizer.step = 0), "optimizer->step");
        else
            ACCEPTED((optimizer.kind = kind, optimizer.step = 0));
    }
}
END_TEST

/* A set keeps one table for each demand, and must still name the first table that fails any. */
START_TEST(the_first_table_that_lacks_state_is_named)
{
    REFUSED((tables[0].variance = NULL, tables[1].momentum = NULL), "tables[0].variance");
    REFUSED((tables[0].momentum = NULL, tables[1].variance = NULL), "tables[0].momentum");
    REFUSED(tables[0].variance = tables[1].variance = NULL, "tables[0].variance");
    REFUSED((optimizer.kind = KERN_OPTIMIZER_ADAGRAD, tables[0].momentum = tables[1].variance = NULL),
            "tables[1].variance");
    REFUSED((optimizer.kind = KERN_OPTIMIZER_ROWWISE_ADAGRAD, tables[0].variance_count = 3,
             tables[1].variance_count = 2),
            "tables[1].variance_count");
}
END_TEST

START_TEST(what_only_a_set_refuses)
{
    const kern_status bad = KERN_INVALID_ARGUMENT;
    static const int32_t both[] = {0, 1};
    kern_table_set *set = NULL;
    int64_t ticket = 5;
    reset();
    ASSERT_FAILS(bad, kern_table_set_create(NULL, tables, 2, NULL, 0, NULL), "set must not be NULL");
    ASSERT_FAILS(bad, kern_table_set_forward(NULL, NULL, &bags, &rows), "set must not be NULL");
    ASSERT_FAILS(bad, kern_table_set_update(NULL, NULL, &bags, &rows, NULL, 1, NULL), "set must not be NULL");
    ASSERT_FAILS(bad, kern_table_set_backward(NULL, NULL, &bags, &rows, &found, NULL),
                 "set must not be NULL");
    ASSERT_FAILS(bad, kern_table_set_prefetch(NULL, NULL, &bags, &ticket), "set must not be NULL");
    kern_table_set_destroy(NULL);

    ASSERT_OK(kern_table_set_create(NULL, tables, 2, NULL, 0, &set));
    ASSERT_OK(kern_table_set_prefetch(NULL, set, &bags, &ticket));
    ck_assert_int_eq(ticket, 0);
    bags.feature_tables = both;
    ASSERT_FAILS(bad, kern_table_set_forward(NULL, set, &bags, &rows), "bags->feature_tables must be NULL");
    reset();
    bags.features = 1;
    ASSERT_FAILS(bad, kern_table_set_forward(NULL, set, &bags, &rows), "is 1, but the set has 2");
    reset();
    rows.data = memory.variance[1];
    ASSERT_FAILS(bad, kern_table_set_forward(NULL, set, &bags, &rows), "out overlaps tables[1].variance");
    ck_assert(is_untouched(&memory, sizeof memory));
    kern_table_set_destroy(set);
}
END_TEST

/* Lookups may share rows. The output lies past the inner table, but within the one around it. */
START_TEST(a_table_within_another_hides_no_overlap)
{
    static float nested[8 * 4];
    for (int inner = 0; inner < 2; inner++) {
        reset();
        tables[inner].rows.data = nested + 4;
        tables[inner].rows.count = 1;
        tables[!inner].rows.data = nested;
        tables[!inner].rows.count = 8;
        rows.data = nested + 12;
        ASSERT_FAILS(KERN_INVALID_ARGUMENT, make(FORWARD), inner ? "tables[0].rows" : "tables[1].rows");
    }
}
END_TEST

START_TEST(bad_room_for_gradients)
{
    REFUSED(found.size = 0, "row_gradients->size");
    REFUSED(found.offsets = NULL, "row_gradients->offsets");
    REFUSED(found.rows = NULL, "row_gradients->rows");
    REFUSED(found.values.data = NULL, "row_gradients->values");
    REFUSED(found.values.format = 0, "row_gradients->values");
    REFUSED_AS(KERN_UNSUPPORTED, found.values.format = KERN_ROW_F16, "row_gradients->values");
    REFUSED(found.values.count = -1, "row_gradients->values");
    REFUSED(found.values.dim = 3, "row_gradients->values");
    REFUSED(found.values.data = memory.rows, "overlaps");
    REFUSED(found.rows = memory.found_offsets, "overlaps");
}
END_TEST

/* The table claims memory that it lacks, but every index names row 0. The weights come last in the struct, so
 * that the claim overlaps no other array. */
START_TEST(rows_and_indices_may_need_64_bits_together)
{
    static struct {
        int64_t indices[1 << 13]; /* whose count needs 14 bits */
        float gradient, weights;
    } m;
    m.gradient = 1;
    kern_table vast = {.size = sizeof vast, .rows = {KERN_ROW_F32, &m.weights, INT64_C(1) << 50, 1, 0}};
    const kern_bags one = bags_of(1, m.indices, COUNT(m.indices), NULL, 2);
    const kern_rows gradient = {KERN_ROW_F32, &m.gradient, 1, 1, 0};
    ASSERT_FAILS(KERN_UNSUPPORTED, kern_embedding_update(NULL, &vast, 1, &one, &gradient, NULL, 1, NULL),
                 "64 bits");
    kern_table_set *set = NULL;
    ASSERT_OK(kern_table_set_create(NULL, &vast, 1, NULL, 0, &set));
    ASSERT_FAILS(KERN_UNSUPPORTED, kern_table_set_update(NULL, set, &one, &gradient, NULL, 1, NULL),
                 "64 bits");
    kern_table_set_destroy(set);
    vast.rows.count--;
    ASSERT_OK(kern_embedding_update(NULL, &vast, 1, &one, &gradient, NULL, 1, NULL));
    ck_assert_float_eq(m.weights, -COUNT(m.indices));
}
END_TEST

START_TEST(tables_of_a_later_version)
{
    struct {
        kern_table known;
        int64_t later;
    } newer[2];
    for (int later = 0; later < 2; later++) {
        reset();
        for (int t = 0; t < 2; t++) {
            newer[t].known = tables[t];
            newer[t].known.size = sizeof *newer;
            newer[t].later = t * later;
        }
        tables_given = &newer->known;
        ck_assert_int_eq(make(_i), later ? KERN_UNSUPPORTED : KERN_OK);
    }
}
END_TEST

START_TEST(the_short_call)
{
    reset();
    const kern_rows *w = &tables->rows;
    float *out = memory.rows;
    const kern_status bad = KERN_INVALID_ARGUMENT;
    ASSERT_FAILS(bad, kern_embedding_bag(NULL, NULL, 0, KERN_I64, indices, 4, offsets, 4, out), "table");
    ASSERT_FAILS(bad, kern_embedding_bag(NULL, w, 3, KERN_I64, indices, 4, offsets, 4, out), "pooling");
    ASSERT_FAILS(bad, kern_embedding_bag(NULL, w, 0, KERN_U8, indices, 4, offsets, 4, out), "index_type");
    ASSERT_FAILS(bad, kern_embedding_bag(NULL, w, 0, KERN_I64, NULL, 4, offsets, 4, out), "indices");
    ASSERT_FAILS(bad, kern_embedding_bag(NULL, w, 0, KERN_I64, indices, 4, NULL, 3, out), "offsets is NULL");
    ASSERT_FAILS(bad, kern_embedding_bag(NULL, w, 0, KERN_I64, indices, 4, offsets, -1, out), "batch");
    ASSERT_FAILS(bad, kern_embedding_bag(NULL, w, 0, KERN_I64, indices, 4, offsets, 4, NULL), "out");
    ck_assert(is_untouched(&memory, sizeof memory));
    ASSERT_FAILS(KERN_OUT_OF_RANGE, kern_embedding_bag(NULL, w, 0, KERN_I64, offsets, 5, NULL, 1, out),
                 "position 3: index 3 ");
}
END_TEST

START_TEST(the_cpu_has_no_cache)
{
    reset();
    kern_cache *cache = NULL;
    ASSERT_FAILS(KERN_UNSUPPORTED, kern_cache_create(use_context_kind(_i), &tables->rows, 1, NULL, &cache),
                 "CPU");
    ck_assert_ptr_null(cache);

    int64_t ticket = 5;
    ASSERT_OK(kern_cache_prefetch(use_context_kind(_i), tables, table_count, &bags, &ticket));
    ck_assert_int_eq(ticket, 0);
    ASSERT_OK(kern_cache_release(use_context_kind(_i), cache, ticket));
    ASSERT_OK(kern_cache_destroy(use_context_kind(_i), cache));
    ck_assert(is_untouched(&memory, sizeof memory));
}
END_TEST

START_TEST(calls_that_need_a_cache)
{
    const kern_status bad = KERN_INVALID_ARGUMENT;
    kern_cache_info stats = {.size = sizeof stats};
    ASSERT_FAILS(bad, kern_cache_release(NULL, NULL, 1), "cache must not be NULL");
    ASSERT_OK(kern_cache_flush(NULL, NULL));
    ASSERT_OK(kern_cache_invalidate(NULL, NULL));
    ASSERT_FAILS(bad, kern_cache_describe(NULL, NULL, &stats), "cache must not be NULL");
}
END_TEST

/* ---- Overlaps of one byte, in calls on one table. Every index is 0. ---- */

enum { TABLE_ROWS = 3, DIM = 4, BAGS = 2, LOOKUPS = 5, REMAP_COUNT = 7 };

/* The arrays of all three calls, and then those that only the update or only the backward has. */
enum { AT_ROWS, AT_REMAP, AT_INDICES, AT_OFFSETS, AT_SAMPLE_WEIGHTS, AT_SKIPPED, AT_MATRIX, FORWARD_ARRAYS };
enum { AT_WEIGHT_GRADIENT = FORWARD_ARRAYS, AT_MOMENTUM, AT_VARIANCE, UPDATE_ARRAYS };
enum { AT_FOUND_OFFSETS = AT_MOMENTUM, AT_FOUND_ROWS, AT_FOUND_VALUES, BACKWARD_ARRAYS };

static int call_under_test;

static kern_status make_with_arrays(void *const *at)
{
    reset();
    table_count = 1;
    tables->rows = (kern_rows){KERN_ROW_F32, at[AT_ROWS], TABLE_ROWS, DIM, 0};
    tables->remap = at[AT_REMAP];
    tables->remap_count = REMAP_COUNT;
    bags = bags_of(1, at[AT_INDICES], LOOKUPS, at[AT_OFFSETS], BAGS + 1);
    bags.index_type = KERN_I32;
    bags.offset_type = KERN_I64;
    bags.sample_weights = at[AT_SAMPLE_WEIGHTS];
    bags.skipped = at[AT_SKIPPED];
    rows = (kern_rows){KERN_ROW_F32, at[AT_MATRIX], BAGS, DIM, 0};
    if (call_under_test != FORWARD)
        weight_gradient = at[AT_WEIGHT_GRADIENT];
    if (call_under_test == UPDATE) {
        tables->momentum = at[AT_MOMENTUM];
        tables->variance = at[AT_VARIANCE];
    } else if (call_under_test == BACKWARD) {
        found.offsets = at[AT_FOUND_OFFSETS];
        found.rows = at[AT_FOUND_ROWS];
        found.values = (kern_rows){KERN_ROW_F32, at[AT_FOUND_VALUES], LOOKUPS, DIM, 0};
    }
    return make(call_under_test);
}

START_TEST(one_shared_byte_is_an_overlap)
{
    static const int64_t starts[BAGS + 1] = {0, 2, LOOKUPS};
    array_argument arrays[BACKWARD_ARRAYS] = {
        [AT_ROWS] = {.name = "tables[0].rows", .bytes = 4 * TABLE_ROWS * DIM, .is_output = _i == UPDATE},
        [AT_REMAP] = {.name = "tables[0].remap", .bytes = 8 * REMAP_COUNT},
        [AT_INDICES] = {.name = "bags->indices", .bytes = 4 * LOOKUPS},
        [AT_OFFSETS] = {.name = "bags->offsets", .bytes = sizeof starts, .contents = starts},
        [AT_SAMPLE_WEIGHTS] = {.name = "bags->sample_weights", .bytes = 4 * LOOKUPS},
        [AT_SKIPPED] = {.name = "bags->skipped", .bytes = 8, .is_output = true},
        [AT_MATRIX] = {.name = _i == FORWARD ? "out" : "gradient",
                       .bytes = 4 * BAGS * DIM,
                       .is_output = _i == FORWARD},
        [AT_WEIGHT_GRADIENT] = {.name = "sample_weight_gradient", .bytes = 4 * LOOKUPS, .is_output = true},
        [AT_FOUND_OFFSETS] = {.name = "row_gradients->offsets", .bytes = 8 * 2, .is_output = true},
        [AT_FOUND_ROWS] = {.name = "row_gradients->rows", .bytes = 8 * LOOKUPS, .is_output = true},
        [AT_FOUND_VALUES] = {.name = "row_gradients->values", .bytes = 4 * LOOKUPS * DIM, .is_output = true},
    };
    if (_i == UPDATE) {
        arrays[AT_MOMENTUM] = arrays[AT_VARIANCE] = arrays[AT_ROWS];
        arrays[AT_MOMENTUM].name = "tables[0].momentum";
        arrays[AT_VARIANCE].name = "tables[0].variance";
    }
    static const int counts[CALLS] = {
        [FORWARD] = FORWARD_ARRAYS, [UPDATE] = UPDATE_ARRAYS, [BACKWARD] = BACKWARD_ARRAYS};
    call_under_test = _i;
    check_overlaps(make_with_arrays, arrays, counts[_i]);
}
END_TEST

SUITE(embedding_arguments, RUN_ONCE)
{
    tcase_add_loop_test(tests, bad_tables, 0, CALLS);
    tcase_add_loop_test(tests, bad_bags, 0, CALLS);
    tcase_add_loop_test(tests, bad_feature_batches, 0, CALLS);
    tcase_add_loop_test(tests, bags_and_tables_of_an_earlier_version, 0, CALLS);
    tcase_add_loop_test(tests, bad_output_or_gradient, 0, CALLS);
    tcase_add_loop_test(tests, outputs_that_overlap, 0, CALLS);
    tcase_add_loop_test(tests, bad_optimizer, UPDATE, UPDATE + 1);
    tcase_add_loop_test(tests, what_each_optimizer_needs, UPDATE, UPDATE + 1);
    tcase_add_loop_test(tests, the_first_table_that_lacks_state_is_named, UPDATE, UPDATE + 1);
    tcase_add_test(tests, what_only_a_set_refuses);
    tcase_add_test(tests, a_table_within_another_hides_no_overlap);
    tcase_add_loop_test(tests, bad_room_for_gradients, BACKWARD, BACKWARD + 1);
    tcase_add_test(tests, rows_and_indices_may_need_64_bits_together);
    tcase_add_loop_test(tests, tables_of_a_later_version, 0, CALLS);
    tcase_add_test(tests, the_short_call);
    tcase_add_loop_test(tests, the_cpu_has_no_cache, 0, CONTEXT_KINDS);
    tcase_add_test(tests, calls_that_need_a_cache);
    tcase_add_loop_test(tests, one_shared_byte_is_an_overlap, 0, CALLS);
}
