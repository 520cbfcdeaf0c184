/* Lookups and training. Bags and optimizers arrive as tuples of their fields. */
#include "tables.h"

typedef struct lookup {
    tables tables;
    kern_bags bags;
    int64_t rows, cols; /* of the forward's output */
    bool is_flat;       /* whether the output is one row, which Python holds as a vector */
} lookup;

/* Makes the call that suits the lookup's tables. */
#define ON_TABLES(l, on_set, on_list, ...)                                                                   \
    ((l).tables.set ? on_set(c->ctx, (l).tables.set, &(l).bags, __VA_ARGS__)                                 \
                    : on_list(c->ctx, (l).tables.list, (l).tables.count, &(l).bags, __VA_ARGS__))

/* In the order of kern_optimizer_kind. */
static const char *const OPTIMIZERS[] = {
    "sgd",  "adagrad", "rowwise_adagrad",      "adam", "partial_rowwise_adam",
    "lamb", "lars",    "partial_rowwise_lamb", NULL};
static const state_extents STATES[] = {
    [KERN_OPTIMIZER_SGD] = {.momentum = UNUSED, .variance = UNUSED},
    [KERN_OPTIMIZER_ADAGRAD] = {.variance = PER_WEIGHT},
    [KERN_OPTIMIZER_ROWWISE_ADAGRAD] = {.variance = PER_ROW},
    [KERN_OPTIMIZER_ADAM] = {.momentum = PER_WEIGHT, .variance = PER_WEIGHT},
    [KERN_OPTIMIZER_PARTIAL_ROWWISE_ADAM] = {.momentum = PER_WEIGHT, .variance = PER_ROW},
    [KERN_OPTIMIZER_LAMB] = {.momentum = PER_WEIGHT, .variance = PER_WEIGHT},
    [KERN_OPTIMIZER_LARS] = {.momentum = PER_WEIGHT},
    [KERN_OPTIMIZER_PARTIAL_ROWWISE_LAMB] = {.momentum = PER_WEIGHT, .variance = PER_ROW},
};

/* The positions in the tuples that _embedding.py makes. */
enum {
    BAGS_INDICES,
    BAGS_OFFSETS,
    BAGS_SAMPLE_WEIGHTS,
    BAGS_FEATURE_TABLES,
    BAGS_POOLING,
    BAGS_BAD_INDICES,
    BAGS_PARTIAL,
    BAGS_FEATURE_BATCHES,
    BAGS_FEATURE_ORDER,
    BAGS_SKIPPED,
    BAGS_TICKET,
    BAGS_FIELDS
};
enum {
    OPTIMIZER_KIND,
    OPTIMIZER_DECAY,
    OPTIMIZER_WEIGHT_DECAY,
    OPTIMIZER_EPSILON,
    OPTIMIZER_BETA1,
    OPTIMIZER_BETA2,
    OPTIMIZER_TRUST,
    OPTIMIZER_MAX_GRADIENT,
    OPTIMIZER_ROUNDING,
    OPTIMIZER_SEED,
    OPTIMIZER_FIELDS
};

static int64_t count_bags(call *c, const array *indices, const array *offsets, const kern_bags *bags)
{
    if (offsets->object) {
        REQUIRE(c, offsets->ndim == 1 && offsets->count > 0,
                "offsets must have 1 dimension, and end with the last bag's end");
        REQUIRE(c, indices->ndim == 1, "with offsets, indices must have 1 dimension, not %d", indices->ndim);
        return offsets->count - 1;
    }
    if (bags->pooling == KERN_POOL_NONE)
        return indices->count;
    REQUIRE(c, indices->ndim == 2, "without offsets, indices must have 2 dimensions, a bag to a row, not %d",
            indices->ndim);
    return c->failed ? 0 : indices->shape[0];
}

static const float *read_sample_weights(call *c, PyObject *object, const array *indices)
{
    const array *weights = read_array(c, object, "sample_weights", OPTIONAL | ANY_TYPE);
    if (!weights->object)
        return NULL;
    require_type(c, weights, KERN_F32);
    bool is_alike = weights->ndim == indices->ndim;
    for (int i = 0; is_alike && i < indices->ndim; i++)
        is_alike = weights->shape[i] == indices->shape[i];
    if (is_alike || c->failed)
        return weights->data;
    PyObject *wanted = shape_tuple(c, indices->ndim, indices->shape),
             *given = shape_tuple(c, weights->ndim, weights->shape);
    if (!c->failed)
        PyErr_Format(PyExc_ValueError, "sample_weights must have the shape of indices, %R, not %R", wanted,
                     given);
    c->failed = true;
    return NULL;
}

static void share_evenly(call *c, int64_t bags, lookup *l)
{
    const int64_t features =
        l->tables.features > 0 ? l->tables.features : 1; /* 0 only if the call has failed */
    REQUIRE(c, bags % features == 0, "%" PRId64 " bags cannot be shared evenly by %" PRId64 " features", bags,
            features);
    l->rows = l->bags.batch = bags / features;
    l->cols = l->tables.total_dim;
}

static void read_feature_batches(call *c, PyObject *object, int64_t bags, lookup *l)
{
    const items list = read_items(c, object, "feature_batches", l->tables.features);
    const int64_t *batches = l->bags.feature_batches = read_i64s(c, list, "an entry of feature_batches");
    int64_t left = bags;
    for (int64_t f = 0; batches && !c->failed && f < list.count; f++) {
        REQUIRE(c, batches[f] >= 0, "feature_batches[%" PRId64 "] must not be negative: %" PRId64, f,
                batches[f]);
        REQUIRE(c, batches[f] <= left, "feature_batches add up to more than the %" PRId64 " bags", bags);
        int64_t values = 0;
        REQUIRE(c,
                !__builtin_mul_overflow(batches[f], l->tables.feature_dims[f], &values) &&
                    !__builtin_add_overflow(l->cols, values, &l->cols),
                "feature_batches give too large a result");
        left -= c->failed ? 0 : batches[f];
    }
    REQUIRE(c, left == 0, "feature_batches add up to %" PRId64 ", but there are %" PRId64 " bags",
            bags - left, bags);
    l->is_flat = l->bags.pooling != KERN_POOL_NONE;
}

static const int32_t *read_feature_order(call *c, PyObject *object, int64_t features)
{
    const items list = read_items(c, object, "feature_order", features);
    int32_t *order = scratch(c, list.count, sizeof *order);
    for (int64_t i = 0; order && i < list.count; i++)
        order[i] = read_i32(c, list.at[i], "an entry of feature_order");
    return order;
}

/* Reads the arguments (tables, bags). */
static lookup read_lookup(call *c, PyObject *const *args, const state_extents *trained)
{
    lookup l = {.bags = {.size = sizeof l.bags}};
    PyObject *const *fields = read_items(c, args[1], "bags", BAGS_FIELDS).at;
    if (!fields)
        return l;
    const array *indices = read_array(c, fields[BAGS_INDICES], "indices", 0);
    const array *offsets = read_array(c, fields[BAGS_OFFSETS], "offsets", OPTIONAL);
    l.bags.indices = indices->data;
    l.bags.index_count = indices->count;
    l.bags.index_type = indices->type;
    l.bags.offsets = offsets->data;
    l.bags.offset_type = offsets->type;
    l.bags.sample_weights = read_sample_weights(c, fields[BAGS_SAMPLE_WEIGHTS], indices);
    l.bags.pooling =
        (kern_pooling)read_choice(c, fields[BAGS_POOLING], "pooling", CHOICES("sum", "mean", "none"));
    l.bags.bad_indices =
        (kern_bad_indices)read_choice(c, fields[BAGS_BAD_INDICES], "bad_indices", CHOICES("fail", "skip"));
    l.bags.coverage =
        offsets->object && !read_flag(c, fields[BAGS_PARTIAL]) ? KERN_COVER_ALL : KERN_COVER_ANY;
    l.bags.skipped = read_values(c, fields[BAGS_SKIPPED], "skipped", OPTIONAL | WRITTEN, KERN_I64, 1);
    l.bags.ticket = read_i64(c, fields[BAGS_TICKET], "ticket");

    l.tables = read_tables(c, args[0], fields[BAGS_FEATURE_TABLES], trained);
    l.bags.features = l.tables.features;
    l.bags.feature_tables = l.tables.feature_tables;

    const int64_t bags = count_bags(c, indices, offsets, &l.bags);
    if (fields[BAGS_FEATURE_BATCHES] == Py_None)
        share_evenly(c, bags, &l);
    else
        read_feature_batches(c, fields[BAGS_FEATURE_BATCHES], bags, &l);
    if (fields[BAGS_FEATURE_ORDER] != Py_None)
        l.bags.feature_order = read_feature_order(c, fields[BAGS_FEATURE_ORDER], l.tables.features);
    if (l.bags.pooling == KERN_POOL_NONE) {
        l.rows = indices->count;
        l.cols = l.tables.widest_feature;
    }
    return l;
}

/* Describes a flat output, or its gradient, as the matrix that kern takes. */
static kern_rows flat_rows(call *c, const array *vector)
{
    array matrix = *vector;
    const int64_t shape[] = {vector->count > 0, vector->count > 0 ? vector->count : 1};
    matrix.shape = shape;
    return float_rows(c, &matrix);
}

static kern_rows read_gradient(call *c, PyObject *object, const lookup *l)
{
    if (!l->is_flat)
        return float_rows(c, read_matrix(c, object, "gradient", 0));
    const array *vector = read_array(c, object, "gradient", 0);
    REQUIRE(c, vector->ndim == 1 && vector->count == l->cols,
            "with feature_batches, gradient must be a vector of %" PRId64 " values", l->cols);
    return flat_rows(c, vector);
}

/* Arguments: (tables, bags, dtype, out). */
static PyObject *embedding_forward(call *c, PyObject *const *args)
{
    const lookup l = read_lookup(c, args, NULL);
    const kern_dtype type = read_dtype(c, args[2]);
    const array *pooled =
        l.is_flat ? output_vector(c, args[3], type, l.cols) : output_rows(c, args[3], type, l.rows, l.cols);
    const kern_rows out = l.is_flat ? flat_rows(c, pooled) : float_rows(c, pooled);
    RUN(c, ON_TABLES(l, kern_table_set_forward, kern_embedding_forward, &out));
    return result(c, pooled);
}

/* In the C API 0 asks for a setting's default, and KERN_ZERO for zero. In Python 0 means zero. */
static double read_setting(call *c, PyObject *object, const char *name)
{
    const double value = read_double(c, object, name);
    return value == 0 ? KERN_ZERO : value;
}

static kern_optimizer read_optimizer(call *c, PyObject *object)
{
    kern_optimizer o = {.size = sizeof o};
    PyObject *const *fields = read_items(c, object, "optimizer", OPTIMIZER_FIELDS).at;
    if (!fields)
        return o;
    o.kind = (kern_optimizer_kind)read_choice(c, fields[OPTIMIZER_KIND], "kind", OPTIMIZERS);
    o.decay = (kern_decay)read_choice(c, fields[OPTIMIZER_DECAY], "decay", CHOICES("l2", "decoupled"));
    o.weight_decay = read_double(c, fields[OPTIMIZER_WEIGHT_DECAY], "weight_decay");
    o.epsilon = read_setting(c, fields[OPTIMIZER_EPSILON], "epsilon");
    o.beta1 = read_setting(c, fields[OPTIMIZER_BETA1], "beta1");
    o.beta2 = read_setting(c, fields[OPTIMIZER_BETA2], "beta2");
    o.trust = read_setting(c, fields[OPTIMIZER_TRUST], "trust");
    o.max_gradient = read_setting(c, fields[OPTIMIZER_MAX_GRADIENT], "max_gradient");
    o.rounding = (kern_weight_rounding)read_choice(c, fields[OPTIMIZER_ROUNDING], "rounding",
                                                   CHOICES("stochastic", "nearest"));
    if (!PyIndex_Check(fields[OPTIMIZER_SEED]))
        fail(c, PyExc_TypeError, "seed must be an integer");
    o.seed = c->failed ? 0 : PyLong_AsUnsignedLongLongMask(fields[OPTIMIZER_SEED]);
    c->failed = PyErr_Occurred();
    return o;
}

/* Checks the optimizer by an update of no rows, so that the rules and the messages are the C library's
 * own. */
static PyObject *optimizer_check(call *c, PyObject *const *args)
{
    kern_optimizer optimizer = read_optimizer(c, args[0]);
    optimizer.step = 1;
    const kern_table empty = {.size = sizeof empty, .rows = {.format = KERN_ROW_F32, .dim = 1}};
    check(c, kern_dense_update(NULL, &empty, &empty.rows, &optimizer, 0));
    return Py_None;
}

static PyObject *optimizer_state(call *c, PyObject *const *args)
{
    const state_extents kept = STATES[read_optimizer(c, args[0]).kind];
    return BUILD(c, "ii", kept.momentum, kept.variance);
}

static const array *weight_gradient(call *c, PyObject *wanted, PyObject *out)
{
    return read_flag(c, wanted) && !c->failed
               ? output_array(c, out, KERN_F32, c->first_array->ndim, c->first_array->shape)
               : no_output(c, out);
}

/* Arguments: (tables, bags, gradient, learning_rate, optimizer, step, wants the sample weights' gradient,
 * out). */
static PyObject *embedding_update(call *c, PyObject *const *args)
{
    kern_optimizer optimizer = read_optimizer(c, args[4]);
    optimizer.step = read_i64(c, args[5], "step");
    const lookup l = read_lookup(c, args, &STATES[optimizer.kind]);
    const kern_rows gradient = read_gradient(c, args[2], &l);
    const double learning_rate = read_double(c, args[3], "learning_rate");
    const array *of_weights = weight_gradient(c, args[6], args[7]);
    RUN(c, ON_TABLES(l, kern_table_set_update, kern_embedding_update, &gradient, &optimizer, learning_rate,
                     of_weights ? of_weights->data : NULL));
    return result(c, of_weights);
}

/* Arguments: (tables, bags, gradient, wants the rows' gradients, wants the sample weights' gradient, out). */
static PyObject *embedding_backward(call *c, PyObject *const *args)
{
    const lookup l = read_lookup(c, args, NULL);
    const kern_rows gradient = read_gradient(c, args[2], &l);
    PyObject *const *out = read_outputs(c, args[5], 4);
    const array *of_weights = weight_gradient(c, args[4], out[3]), *offsets = NULL, *rows = NULL,
                *values = NULL;
    kern_row_gradients of_rows = {.size = sizeof of_rows};
    if (read_flag(c, args[3])) {
        const int64_t room =
            l.tables.total_rows < l.bags.index_count ? l.tables.total_rows : l.bags.index_count;
        of_rows.offsets = (offsets = output_vector(c, out[0], KERN_I64, l.tables.count + 1))->data;
        of_rows.rows = (rows = output_vector(c, out[1], KERN_I64, room))->data;
        of_rows.values =
            float_rows(c, values = output_rows(c, out[2], KERN_F32, room, l.tables.widest_table));
    }
    RUN(c, ON_TABLES(l, kern_table_set_backward, kern_embedding_backward, &gradient, values ? &of_rows : NULL,
                     of_weights ? of_weights->data : NULL));
    return RESULTS(c, offsets, rows, values, of_weights);
}

/* Makes a dense gradient of embedding_backward()'s results, in host memory, and writes each byte once.
 * Arguments: (offsets, rows, values, each table's rows and dim in one sequence, all the tables as a vector).
 */
static PyObject *spread_rows(call *c, PyObject *const *args)
{
    const items sizes = read_items(c, args[3], "shapes", -1);
    const int64_t *shapes = read_i64s(c, sizes, "a size"), count = sizes.count / 2;
    const array *values = read_matrix(c, args[2], "values", ON_HOST);
    if (c->failed)
        return Py_None;
    const kern_rows sums = float_rows(c, values);
    const int64_t *offsets = read_values(c, args[0], "offsets", ON_HOST, KERN_I64, count + 1);
    const int64_t *rows = read_values(c, args[1], "rows", ON_HOST, KERN_I64, sums.count);
    const array *out = read_array(c, args[4], "out", ON_HOST | WRITTEN);
    require_type(c, out, values->type);
    const int64_t size = out->element.bits / 8,
                  stride = sums.stride_bytes ? sums.stride_bytes : sums.dim * size;
    int64_t first = 0, written = 0; /* in elements: where the table starts, and how far `out` is done */
    for (int64_t t = 0; !c->failed && t < count; t++) {
        const int64_t height = shapes[2 * t], dim = shapes[2 * t + 1];
        REQUIRE(c,
                dim > 0 && dim <= sums.dim && height >= 0 && height <= (out->count - first) / dim &&
                    offsets[t] >= 0 && offsets[t + 1] <= sums.count,
                "table %" PRId64 " does not fit the arrays", t);
        for (int64_t i = offsets[t]; !c->failed && i < offsets[t + 1]; i++) {
            REQUIRE(c, rows[i] >= 0 && rows[i] < height && first + rows[i] * dim >= written,
                    "the rows of table %" PRId64 " must ascend within it", t);
            if (c->failed)
                break;
            const int64_t start = first + rows[i] * dim;
            memset((char *)out->data + written * size, 0, (size_t)((start - written) * size));
            memcpy((char *)out->data + start * size, (char *)sums.data + i * stride, (size_t)(dim * size));
            written = start + dim;
        }
        first += c->failed ? 0 : height * dim;
    }
    if (!c->failed && written < out->count)
        memset((char *)out->data + written * size, 0, (size_t)((out->count - written) * size));
    return Py_None;
}

/* Arguments: (a list of one table, gradient, learning_rate, optimizer, step). */
static PyObject *dense_update(call *c, PyObject *const *args)
{
    kern_optimizer optimizer = read_optimizer(c, args[3]);
    optimizer.step = read_i64(c, args[4], "step");
    const kern_rows gradient = float_rows(c, read_matrix(c, args[1], "gradient", 0));
    const tables one = read_tables(c, args[0], Py_None, &STATES[optimizer.kind]);
    const double learning_rate = read_double(c, args[2], "learning_rate");
    RUN(c, kern_dense_update(c->ctx, one.list, &gradient, &optimizer, learning_rate));
    return Py_None;
}

static PyObject *cache_prefetch(call *c, PyObject *const *args)
{
    const lookup l = read_lookup(c, args, NULL);
    int64_t ticket = 0;
    RUN(c, ON_TABLES(l, kern_table_set_prefetch, kern_cache_prefetch, &ticket));
    return BUILD(c, "L", (long long)ticket);
}

const binding embedding_bindings[] = {
    BINDING(embedding_forward, 4), BINDING(embedding_update, 8), BINDING(embedding_backward, 6),
    BINDING(dense_update, 5),      BINDING(optimizer_state, 1),  BINDING(optimizer_check, 1),
    BINDING(cache_prefetch, 2),    BINDING(spread_rows, 5),      {0}};
