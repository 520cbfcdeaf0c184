/* Random calls of the sparse operators. */
#include "calls.h"

static const kern_dtype index_types[] = {KERN_I32, KERN_I64};

sparse_plan small_sparse_plan(int variant)
{
    static const int64_t batches[] = {0, 1, 1, 2, 3, 5, 7, 9, 17, 35}, longest[] = {0, 1, 2, 3, 5, 9, 20, 70};
    static const int64_t dims[] = {1, 1, 1, 2, 3, 4, 8, 16, 17, 40};
    sparse_plan plan = {.features = random_in(1, 4), .variant = variant};
    plan.batch = RANDOM_OF(batches);
    plan.longest = RANDOM_OF(longest);
    plan.dim = RANDOM_OF(dims);
    return plan;
}

static bool at_times(sparse_plan plan, int64_t one_in) { return !plan.plain && random_in(1, one_in) == 1; }
static int64_t spare(sparse_plan plan) { return at_times(plan, 2) ? random_in(1, 9) : 0; }
static int64_t one_as_zero(sparse_plan plan, int64_t n) { return n == 1 && at_times(plan, 2) ? 0 : n; }

static kern_dtype any_type(sparse_plan plan) { return (kern_dtype)(KERN_F32 + plan.variant % 7); }
static kern_dtype float_type(sparse_plan plan)
{
    return float_types[(plan.variant + plan.variant / LAYOUTS) % 3];
}

/* ---- Arrays ---- */

void *new_array(kern_dtype type, int64_t n) { return guarded(n * ref_size(type)); }

static void *random_bytes(kern_dtype type, int64_t n)
{
    unsigned char *array = new_array(type, n);
    const int64_t bytes = n * ref_size(type);
    for (int64_t i = 0; i < bytes; i += 4) {
        const uint32_t bits = random_bits();
        memcpy(array + i, &bits, bytes - i < 4 ? (size_t)(bytes - i) : 4);
    }
    return array;
}

static void *random_floats(kern_dtype type, int64_t n)
{
    void *array = new_array(type, n);
    for (int64_t i = 0; i < n; i++)
        ref_store(type, array, i, random_real(-2, 2));
    return array;
}

static float *random_weights(int64_t n)
{
    float *weights = GUARDED(float, n);
    for (int64_t i = 0; i < n; i++)
        weights[i] = (float)random_real(0, 3);
    return weights;
}

static int64_t *random_order(int64_t n)
{
    int64_t *order = GUARDED(int64_t, n);
    for (int64_t i = 0; i < n; i++) {
        const int64_t other = random_in(0, i);
        order[i] = order[other];
        order[other] = i;
    }
    return order;
}

/* ---- Jagged arrays ---- */

static kern_jagged with_layout(kern_jagged j, int layout)
{
    j.form = (kern_bounds_form)(layout % 3);
    j.bounds_type = index_types[layout % 2];
    return j;
}

/* A jagged array that has its bounds, but no values or weights yet. */
static kern_jagged random_bounds(sparse_plan plan, kern_dtype type)
{
    kern_jagged j =
        with_layout((kern_jagged){.size = sizeof j, .batch = plan.batch, .type = type}, plan.variant);
    j.features = plan.features;
    j.dim = one_as_zero(plan, plan.dim);
    const int64_t n = ref_segments(&j), filled_one_in = at_times(plan, 4) ? 8 : 1;
    int64_t *offsets = GUARDED(int64_t, n + 1);
    offsets[0] = j.form == KERN_BOUNDS_LENGTHS ? 0 : spare(plan);
    for (int64_t s = 0; s < n; s++) {
        const int64_t length = random_in(1, filled_one_in) == 1 ? random_in(0, plan.longest) : 0;
        offsets[s + 1] = offsets[s] + (plan.plain && s % plan.batch == 0 ? plan.longest : length);
    }
    j.count = offsets[n] + (j.form == KERN_BOUNDS_STARTS ? 0 : spare(plan));
    if (n > 0) {
        j.bounds = new_array(j.bounds_type, ref_bound_count(&j));
        ref_write_bounds(&j, offsets);
    }
    return j;
}

static kern_jagged random_jagged(sparse_plan plan, kern_dtype type)
{
    kern_jagged j = random_bounds(plan, type);
    j.values = random_bytes(type, j.count * plan.dim);
    j.weights = at_times(plan, 2) ? NULL : random_weights(j.count);
    return j;
}

kern_jagged new_jagged(kern_jagged like, int64_t room, bool weighted)
{
    like.count = room;
    like.bounds = new_array(like.bounds_type, ref_bound_count(&like));
    like.values = room ? new_array(like.type, room * ref_dim(&like)) : NULL;
    like.weights = room && weighted ? GUARDED(float, room) : NULL;
    return like;
}

static int64_t values_in_segments(const kern_jagged *j)
{
    int64_t *offsets = ref_offsets(j);
    const int64_t values = offsets[ref_segments(j)] - offsets[0];
    free(offsets);
    return values;
}

static kern_jagged random_output(sparse_plan plan, int64_t features, int64_t batch, kern_dtype type,
                                 int64_t needed)
{
    kern_jagged like = {
        .size = sizeof like, .batch = batch, .dim = one_as_zero(plan, plan.dim), .type = type};
    like.features = features;
    like = with_layout(like, plan.variant / LAYOUTS);
    like.form = like.form == KERN_BOUNDS_STARTS ? (kern_bounds_form)random_in(0, 1) : like.form;
    return new_jagged(like, needed + spare(plan), !at_times(plan, 2));
}

/* ---- The operators ---- */

static void draw_scan(sparse_call *c, sparse_plan plan)
{
    c->type = index_types[plan.variant % 2];
    c->n = plan.features * plan.batch;
    c->lengths = new_array(c->type, c->n);
    c->offsets = new_array(c->type, c->n + 1);
    const int64_t unit = c->type == KERN_I64 && at_times(plan, 2) ? INT64_C(3000000019) : 1;
    for (int64_t i = 0, offset = spare(plan); i <= c->n; i++) {
        const int64_t length = random_in(0, plan.longest) * unit;
        if (c->op == TO_LENGTHS)
            ref_store_integer(c->type, c->offsets, i, offset);
        else if (i < c->n)
            ref_store_integer(c->type, c->lengths, i, length);
        offset += length;
    }
}

/* Makes the values in the segments fit i32. The others stay too large, which must do no harm. */
static void make_fit_i32(const kern_jagged *j)
{
    int64_t *offsets = ref_offsets(j);
    for (int64_t i = offsets[0] * ref_dim(j); i < offsets[ref_segments(j)] * ref_dim(j); i++)
        ref_store_integer(KERN_I64, j->values, i, (int32_t)random_bits());
    free(offsets);
}

static void draw_concat(sparse_call *c, sparse_plan plan)
{
    const bool converts = at_times(plan, 3);
    const kern_dtype type = converts ? RANDOM_OF(index_types) : any_type(plan);
    c->src_count = plan.features < MOST_SOURCES ? plan.features : MOST_SOURCES;
    c->padded_batch = at_times(plan, 2) ? plan.batch + spare(plan) : 0;
    int64_t segments = 0, needed = 0;
    for (int i = 0; i < c->src_count; i++) {
        sparse_plan own = plan;
        own.variant += i;
        own.features = at_times(plan, 3) ? random_in(2, 3) : 1;
        own.batch = at_times(plan, 3) ? random_in(0, plan.batch) : plan.batch;
        c->srcs[i] = random_jagged(own, converts ? RANDOM_OF(index_types) : type);
        if (c->srcs[i].type == KERN_I64 && type == KERN_I32)
            make_fit_i32(&c->srcs[i]);
        segments += own.features * (c->padded_batch ? c->padded_batch : own.batch);
        needed += values_in_segments(&c->srcs[i]);
    }
    const int64_t features = segments % c->src_count ? 1 : c->src_count;
    c->dst = random_output(plan, features, segments / features, type, needed);
}

static void draw_permute(sparse_call *c, sparse_plan plan)
{
    c->src = random_jagged(plan, any_type(plan));
    const bool repeats = at_times(plan, 2);
    const int64_t features = repeats ? random_in(0, 2 * plan.features) : plan.features;
    const int64_t *order = random_order(features);
    c->permutation_type = RANDOM_OF(index_types);
    c->permutation = new_array(c->permutation_type, features);
    int64_t *offsets = ref_offsets(&c->src), needed = 0;
    for (int64_t f = 0; f < features; f++) {
        const int64_t from = repeats ? random_in(0, plan.features - 1) : order[f];
        ref_store_integer(c->permutation_type, c->permutation, f, from);
        needed += offsets[(from + 1) * plan.batch] - offsets[from * plan.batch];
    }
    free(offsets);
    c->needed = at_times(plan, 2) ? NULL : GUARDED(int64_t, 1);
    c->dst = random_output(plan, features, plan.batch, c->src.type, needed);
    if (c->needed && at_times(plan, 6))
        c->dst = new_jagged(c->dst, 0, false);
}

/* Mostly in a block, and often at the edge of one. */
static int64_t random_index(int64_t block, int64_t ranks)
{
    const int64_t first = block * random_in(0, ranks - 1), high = random_bits();
    const int64_t bits = (int64_t)((uint64_t)high << 32 | random_bits());
    switch (random_in(0, 11)) {
    case 0: return first - 1;
    case 1: return first;
    case 2: return block * ranks + random_in(-1, 2 * ranks);
    case 3: return random_in(-3, -1);
    case 4: return bits >> random_in(0, 40);
    default: return first + (bits & INT64_MAX) % block;
    }
}

static void draw_bucketize(sparse_call *c, sparse_plan plan)
{
    static const int64_t ranks[] = {1, 2, 3, 4, 7, 8, 33, 300};
    static const int64_t blocks[] = {1,
                                     2,
                                     5,
                                     64,
                                     1000,
                                     1000003,
                                     INT32_MAX,
                                     (INT64_C(1) << 32) + 1,
                                     (INT64_C(1) << 46) - 1,
                                     INT64_C(1) << 46};
    const kern_dtype type = RANDOM_OF(index_types);
    plan.dim = 1;
    c->src = random_jagged(plan, type);
    c->ranks = plan.plain ? 3 : ranks[random_in(0, COUNT(ranks) - (ref_segments(&c->src) > 10 ? 3 : 1))];
    c->ranks = plan.ranks ? plan.ranks : c->ranks;
    c->block_sizes = GUARDED(int64_t, plan.features);
    int64_t *offsets = ref_offsets(&c->src);
    for (int64_t f = 0; f < plan.features; f++) {
        c->block_sizes[f] = RANDOM_OF(blocks);
        for (int64_t i = offsets[f * plan.batch]; i < offsets[(f + 1) * plan.batch]; i++) {
            const int64_t index = random_index(c->block_sizes[f], c->ranks);
            ref_store_integer(type, c->src.values, i, type == KERN_I32 ? (int32_t)index : index);
        }
    }
    free(offsets);
    c->dst = random_output(plan, c->ranks * plan.features, plan.batch, type, values_in_segments(&c->src));
    c->destinations = !c->dst.values || at_times(plan, 3) ? NULL : new_array(type, c->src.count);
    c->positions = !c->dst.values || at_times(plan, 3) ? NULL : new_array(type, c->dst.count);
}

static int64_t random_width(sparse_plan plan)
{
    return plan.plain ? plan.longest : random_in(0, plan.longest + 2);
}

static double random_padding(kern_dtype type)
{
    /* The last two would come out lower if they were first rounded to f32. */
    static const double floats[] = {
        0, -0.0, -1, 0.1, -1e30, 1e300, -INFINITY, NAN, 1 + 0x1p-11 + 0x1p-30, 1 + 0x1p-8 + 0x1p-30};
    static const double integers[][2] = {
        {-128, 127}, {1, 255}, {INT32_MIN, INT32_MAX}, {-0x1p63, 0x1p63 - 1024}};
    return random_in(0, 3) == 0 ? 0
           : type <= KERN_BF16  ? RANDOM_OF(floats)
                                : RANDOM_OF(integers[type - KERN_I8]);
}

static void draw_dense(sparse_call *c, sparse_plan plan)
{
    const kern_dtype type = any_type(plan);
    c->jagged = random_bounds(plan, type);
    c->widths = GUARDED(int64_t, plan.features);
    c->dense_count = spare(plan);
    for (int64_t f = 0; f < plan.features; f++) {
        c->widths[f] = random_width(plan);
        c->dense_count += plan.batch * c->widths[f] * plan.dim;
    }
    c->padding = random_padding(type);
    c->jagged.values = (c->op == TO_DENSE ? random_bytes : new_array)(type, c->jagged.count * plan.dim);
    c->dense = (c->op == TO_DENSE ? new_array : random_bytes)(type, c->dense_count);
}

static void fill_with_nan(kern_dtype type, void *array, int64_t begin, int64_t end)
{
    for (int64_t i = begin; i < end; i++)
        ref_store(type, array, i, NAN);
}

/* Puts NaN in the elements that the product must not read, so that even multiplying one by zero shows. */
static void poison_unread(const sparse_call *c)
{
    const kern_jagged *j = &c->jagged;
    int64_t *offsets = ref_offsets(j), read_to = 0;
    for (int64_t s = 0; s < ref_segments(j); s++) {
        const int64_t length = offsets[s + 1] - offsets[s];
        for (int64_t n = s * c->heads; n < (s + 1) * c->heads; n++)
            fill_with_nan(j->type, c->vectors, n * c->width + length, (n + 1) * c->width);
        fill_with_nan(j->type, j->values, read_to * ref_dim(j), offsets[s] * ref_dim(j));
        read_to = offsets[s] + (length < c->width ? length : c->width);
    }
    fill_with_nan(j->type, j->values, read_to * ref_dim(j), j->count * ref_dim(j));
    free(offsets);
}

static void draw_product(sparse_call *c, sparse_plan plan)
{
    const kern_dtype type = float_type(plan);
    c->heads = plan.plain ? 2 : random_in(1, 3);
    c->width = random_width(plan);
    plan.dim *= c->heads;
    c->jagged = random_bounds(plan, type);
    const int64_t segments = plan.features * plan.batch, factors = segments * c->heads * c->width;
    c->jagged.values = random_floats(type, c->jagged.count * plan.dim);
    c->vectors = random_floats(type, factors);
    poison_unread(c);
    if (c->op == PRODUCT) {
        c->out = new_array(type, segments * plan.dim);
        return;
    }
    c->gradient = random_floats(type, segments * plan.dim);
    c->vector_gradient = at_times(plan, 4) ? NULL : new_array(type, factors);
    c->value_gradient = at_times(plan, 4) ? NULL : new_array(type, c->jagged.count * plan.dim);
}

static kern_rows random_matrix(sparse_plan plan, int64_t dim, void *(*make)(kern_dtype, int64_t))
{
    const int64_t bytes = dim * ref_size(float_type(plan));
    const int64_t stride = bytes + (at_times(plan, 2) ? 16 : spare(plan));
    return (kern_rows){(kern_row_format)float_type(plan),
                       make(KERN_U8, plan.batch ? (plan.batch - 1) * stride + bytes : 0), plan.batch, dim,
                       stride == bytes ? 0 : stride};
}

static void draw_columns(sparse_call *c, sparse_plan plan)
{
    c->blocks = c->src_count =
        c->op == COLUMNS_CONCAT && plan.features > MOST_SOURCES ? MOST_SOURCES : plan.features;
    c->widths = GUARDED(int64_t, c->blocks);
    int64_t dim = 0;
    for (int64_t i = 0; i < c->blocks; i++) {
        const int64_t least = c->op == COLUMNS_PERMUTE && i > 0 && !plan.plain ? 0 : 1;
        dim += c->widths[i] = plan.dim * random_in(least, plan.longest + 1);
        if (c->op == COLUMNS_CONCAT)
            c->srcs_rows[i] = random_matrix(plan, c->widths[i], random_bytes);
    }
    if (c->op == COLUMNS_PERMUTE) {
        c->src_rows = random_matrix(plan, dim, random_bytes);
        c->block_order = random_order(c->blocks);
        c->direction = (kern_permute_direction)(plan.variant % 2);
    }
    c->dst_rows = random_matrix(plan, dim, new_array);
}

/* `n` integers in [least, most]. */
static void *random_integers(kern_dtype type, int64_t n, int64_t least, int64_t most)
{
    void *array = new_array(type, n);
    for (int64_t i = 0; i < n; i++)
        ref_store_integer(type, array, i, random_in(least, most));
    return array;
}

/* How many of `n` things to select. */
static int64_t random_count(sparse_plan plan, int64_t n)
{
    return at_times(plan, 2) ? random_in(0, 2 * n) : n;
}

/* Draws `c->n` indices of the segments of `j`, which repeat and leave out some. Returns how many values they
 * select. */
static int64_t draw_indices(sparse_call *c, sparse_plan plan, const kern_jagged *j)
{
    c->n = random_count(plan, j->batch);
    c->permutation_type = RANDOM_OF(index_types);
    c->permutation = random_integers(c->permutation_type, c->n, 0, at_times(plan, 4) ? 0 : j->batch - 1);
    if (plan.plain) /* the first segment is not empty */
        ref_store_integer(c->permutation_type, c->permutation, 0, 0);
    int64_t *offsets = ref_offsets(j), selected = 0;
    for (int64_t i = 0; i < j->features * c->n; i++) {
        const int64_t s =
            i / c->n * j->batch + ref_load_integer(c->permutation_type, c->permutation, i % c->n);
        selected += offsets[s + 1] - offsets[s];
    }
    free(offsets);
    return selected;
}

static void draw_select(sparse_call *c, sparse_plan plan)
{
    c->src = random_jagged(plan, any_type(plan));
    const int64_t needed = draw_indices(c, plan, &c->src);
    c->needed = at_times(plan, 2) ? NULL : GUARDED(int64_t, 1);
    c->dst = random_output(plan, plan.features, c->n, c->src.type, needed);
    if (c->needed && at_times(plan, 6))
        c->dst = new_jagged(c->dst, 0, false);
}

static void draw_select_backward(sparse_call *c, sparse_plan plan)
{
    c->jagged = random_bounds(plan, float_type(plan));
    c->jagged.values = new_array(c->jagged.type, c->jagged.count * plan.dim);
    c->dense_count = draw_indices(c, plan, &c->jagged);
    c->dense_count += spare(plan);
    c->gradient = random_floats(c->jagged.type, c->dense_count * plan.dim);
}

static void draw_ranges(sparse_call *c, sparse_plan plan)
{
    const kern_dtype type = RANDOM_OF(index_types);
    const int64_t segments = plan.features * plan.batch;
    plan.dim = 1;
    c->jagged = random_bounds(plan, type);
    c->jagged.values = new_array(type, c->jagged.count);
    if (at_times(plan, 3))
        return;
    const bool has_picks = !at_times(plan, 2);
    c->n = has_picks && !plan.plain ? random_in(1, 9) : segments + spare(plan);
    c->firsts = type == KERN_I64 ? random_bytes(type, c->n) : random_integers(type, c->n, -1000, 1 << 30);
    c->picks = has_picks ? random_integers(type, segments, 0, c->n - 1) : NULL;
}

static void draw_sum(sparse_call *c, sparse_plan plan)
{
    static const kern_dtype types[] = {KERN_F32, KERN_F16, KERN_BF16, KERN_I32, KERN_I64};
    const kern_dtype type = types[plan.variant % COUNT(types)];
    c->jagged = random_bounds(plan, type);
    const int64_t n = c->jagged.count * plan.dim;
    c->jagged.values = type == KERN_I32 ? random_integers(type, n, -999, 9999)
                                        : (type == KERN_I64 ? random_bytes : random_floats)(type, n);
    c->out = new_array(type, plan.features * plan.batch);
}

static void draw_invert(sparse_call *c, sparse_plan plan)
{
    c->type = index_types[plan.variant % 2];
    c->n = plan.features * plan.batch;
    c->permutation = new_array(c->type, c->n);
    c->out = new_array(c->type, c->n);
    const int64_t *order = random_order(c->n);
    for (int64_t i = 0; i < c->n; i++)
        ref_store_integer(c->type, c->permutation, i, order[i]);
}

/* A matrix of numbers, which may be added. */
static kern_rows random_terms(sparse_plan plan, int64_t dim)
{
    const kern_rows rows = random_matrix(plan, dim, new_array);
    for (int64_t i = 0; i < rows.count * dim; i++)
        ref_store((kern_dtype)rows.format, row_of(&rows, i / dim), i % dim, random_real(-2, 2));
    return rows;
}

/* Each place in an output gets from none to three moves, often from the columns after those of the last move.
 */
static void draw_regroup(sparse_call *c, sparse_plan plan)
{
    const int64_t places = plan.features + MOST_OUTPUTS, widest = plan.dim * (plan.longest + 1),
                  *order = random_order(3 * places);
    c->src_count = plan.plain ? 2 : random_in(1, 3);
    c->dst_count = plan.plain ? 2 : random_in(1, MOST_OUTPUTS);
    for (int64_t k = 0; k < c->src_count; k++)
        c->srcs_rows[k] = random_terms(plan, 2 * widest + k);
    kern_column_move *drawn = GUARDED(kern_column_move, 3 * places), last = {0};
    int64_t dims[MOST_OUTPUTS] = {0};
    for (int64_t place = 0; place < places; place++) {
        const int64_t dst = place * c->dst_count / places, width = plan.dim * random_in(1, plan.longest + 1);
        for (int64_t moves = plan.plain ? 1 + place % 2 : random_in(0, 3); moves > 0; moves--) {
            const bool follows = last.src_column + last.width <= widest && random_in(0, 1);
            last.src = follows ? last.src : random_in(0, c->src_count - 1);
            last.src_column = follows ? last.src_column + last.width : random_in(0, widest);
            last.dst = dst;
            last.dst_column = dims[dst];
            last.width = at_times(plan, 10) ? 0 : width;
            drawn[c->blocks++] = last;
        }
        dims[dst] += width;
    }
    c->moves = GUARDED(kern_column_move, c->blocks);
    for (int64_t i = 0, kept = 0; i < 3 * places; i++)
        if (order[i] < c->blocks)
            c->moves[kept++] = drawn[order[i]];
    for (int64_t k = 0; k < c->dst_count; k++)
        c->dsts_rows[k] = random_matrix(plan, dims[k], new_array);
}

static void draw_selections(sparse_call *c, sparse_plan plan)
{
    c->src_count = plan.features < MOST_SOURCES ? plan.features : MOST_SOURCES;
    c->permutation_type = RANDOM_OF(index_types);
    for (kern_selection *s = c->selections; s < c->selections + c->src_count; s++) {
        sparse_plan table = plan, selected = plan;
        table.variant = selected.variant = plan.variant + (at_times(plan, 4) ? 1 : 0);
        table.batch = random_count(plan, plan.batch);
        selected.batch = table.batch ? random_count(plan, plan.batch) : 0;
        const int64_t dim = plan.dim * random_in(1, plan.longest + 1);
        s->table = random_matrix(table, dim, c->op == ROWS_SELECT ? random_bytes : new_array);
        s->indices =
            random_integers(c->permutation_type, selected.batch, 0, at_times(plan, 4) ? 0 : table.batch - 1);
        s->selected =
            c->op == ROWS_SELECT ? random_matrix(selected, dim, new_array) : random_terms(selected, dim);
    }
}

static void draw_auc(sparse_call *c, sparse_plan plan)
{
    static const double oddities[] = {0, -0.0, INFINITY, -INFINITY, 1e-42, -1e-42, 6e-8, -3e38};
    c->type = float_type(plan);
    c->label_type = any_type(plan);
    c->tasks = plan.features;
    c->n = plan.batch * plan.longest;
    const int64_t samples = c->tasks * c->n;
    c->predictions = new_array(c->type, samples);
    c->labels = new_array(c->label_type, samples);
    c->weights = at_times(plan, 3) ? NULL : random_weights(samples);
    c->auc = GUARDED(double, c->tasks);
    const bool soft = c->label_type <= KERN_BF16 && at_times(plan, 2), tied = at_times(plan, 2);
    for (int64_t i = 0; i < samples; i++) {
        const double label = soft ? random_real(0, 1) : (double)random_in(0, 1),
                     score = label + random_real(-2, 2);
        ref_store(c->type, c->predictions, i,
                  at_times(plan, 20) ? RANDOM_OF(oddities)
                  : tied             ? rint(2 * score)
                                     : score);
        ref_store_number(c->label_type, c->labels, i, label);
        if (c->weights && at_times(plan, 10))
            c->weights[i] = 0;
    }
}

static void draw_zipf(sparse_call *c, sparse_plan plan)
{
    static const double exponents[] = {1 + 0x1p-52, 1.0001, 1.05, 1.15, 2, 3.7, 100};
    static const int64_t rows[] = {1, 7, 1000003, INT64_C(1) << 31};
    c->type = index_types[plan.variant % 2];
    c->n = plan.batch * plan.longest;
    c->draws = new_array(c->type, c->n);
    c->exponent = exponents[plan.variant % COUNT(exponents)];
    c->options = (kern_zipf_options){.size = sizeof c->options, .seed = random_bits()};
    c->options.first = spare(plan);
    c->options.rows = c->type == KERN_I64 && at_times(plan, 2) ? 0 : RANDOM_OF(rows);
}

sparse_call random_call(sparse_operator op, sparse_plan plan)
{
    static void (*const draw[OPERATORS])(sparse_call *, sparse_plan) = {
        [TO_OFFSETS] = draw_scan,
        [TO_LENGTHS] = draw_scan,
        [CONCAT] = draw_concat,
        [PERMUTE] = draw_permute,
        [BUCKETIZE] = draw_bucketize,
        [TO_DENSE] = draw_dense,
        [TO_JAGGED] = draw_dense,
        [PRODUCT] = draw_product,
        [PRODUCT_BACKWARD] = draw_product,
        [COLUMNS_CONCAT] = draw_columns,
        [COLUMNS_PERMUTE] = draw_columns,
        [SELECT] = draw_select,
        [SELECT_BACKWARD] = draw_select_backward,
        [RANGES] = draw_ranges,
        [SUM] = draw_sum,
        [REGROUP] = draw_regroup,
        [ROWS_SELECT] = draw_selections,
        [ROWS_SELECT_BACKWARD] = draw_selections,
        [INVERT] = draw_invert,
        [AUC] = draw_auc,
        [ZIPF] = draw_zipf,
    };
    sparse_call c = {.op = op};
    draw[op](&c, plan);
    return c;
}
