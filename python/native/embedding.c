/* Lookups, training and the row cache. Tables, bags and optimizers arrive as tuples of their fields. */
#include "binding.h"

static void destroy(kern_context *ctx, void *cache) { (void)kern_cache_destroy(ctx, cache); }
static const handle_kind CACHE = {.name = "the cache", .destroy = destroy};

typedef struct lookup {
    kern_table *tables;
    int64_t table_count;
    kern_bags bags;
    int64_t rows, cols; /* of the forward's output */
    int64_t widest_table;
} lookup;

/* How many values of state an optimizer keeps: none, one for each row, or one for each weight. Python reads
 * these numbers as the state's dimensions. */
typedef enum state_extent { UNUSED, PER_ROW, PER_WEIGHT } state_extent;
typedef struct state_extents {
    state_extent momentum, variance;
} state_extents;

/* In the order of kern_optimizer_kind. */
static const char *const OPTIMIZERS[] = {
    "sgd", "adagrad", "rowwise_adagrad", "adam", "partial_rowwise_adam", "lamb", "lars", NULL};
static const state_extents STATES[] = {
    [KERN_OPTIMIZER_SGD] = {.momentum = UNUSED, .variance = UNUSED},
    [KERN_OPTIMIZER_ADAGRAD] = {.variance = PER_WEIGHT},
    [KERN_OPTIMIZER_ROWWISE_ADAGRAD] = {.variance = PER_ROW},
    [KERN_OPTIMIZER_ADAM] = {.momentum = PER_WEIGHT, .variance = PER_WEIGHT},
    [KERN_OPTIMIZER_PARTIAL_ROWWISE_ADAM] = {.momentum = PER_WEIGHT, .variance = PER_ROW},
    [KERN_OPTIMIZER_LAMB] = {.momentum = PER_WEIGHT, .variance = PER_WEIGHT},
    [KERN_OPTIMIZER_LARS] = {.momentum = PER_WEIGHT},
};

/* The positions in the tuples that _embedding.py makes. read_rows() reads a table's first three fields. */
enum {
    TABLE_ROWS,
    TABLE_FORMAT,
    TABLE_DIM,
    TABLE_REMAP,
    TABLE_MOMENTUM,
    TABLE_VARIANCE,
    TABLE_CACHE,
    TABLE_FIELDS
};
enum {
    BAGS_INDICES,
    BAGS_OFFSETS,
    BAGS_SAMPLE_WEIGHTS,
    BAGS_FEATURE_TABLES,
    BAGS_POOLING,
    BAGS_BAD_INDICES,
    BAGS_PARTIAL,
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

static float *read_state(call *c, PyObject *object, const char *name, state_extent kept,
                         const kern_table *table, int64_t *count)
{
    const int flags = WRITTEN | OPTIONAL | (table->cache ? OR_ON_HOST : 0);
    *count = table->rows.count * (kept == PER_WEIGHT ? table->rows.dim : 1);
    return kept == UNUSED ? NULL : read_values(c, object, name, flags, KERN_F32, *count);
}

/* `trained` is the state that the optimizer needs, or NULL if the call only reads the table. */
static kern_table read_table(call *c, PyObject *object, const state_extents *trained)
{
    kern_table table = {.size = sizeof table};
    PyObject *const *fields = read_items(c, object, "a table", TABLE_FIELDS).at;
    if (!fields)
        return table;
    table.cache = fields[TABLE_CACHE] == Py_None ? NULL : read_handle(c, fields[TABLE_CACHE], &CACHE);
    table.rows = read_rows(c, fields, (trained ? WRITTEN : 0) | (table.cache ? ON_HOST : 0));
    const array *remap = read_array(c, fields[TABLE_REMAP], "remap", OPTIONAL);
    REQUIRE(c, !remap->object || remap->count > 0, "remap must not be empty");
    table.remap = remap->data;
    table.remap_count = remap->count;
    table.remap_type = remap->type;
    if (trained) {
        table.momentum = read_state(c, fields[TABLE_MOMENTUM], "momentum", trained->momentum, &table,
                                    &table.momentum_count);
        table.variance = read_state(c, fields[TABLE_VARIANCE], "variance", trained->variance, &table,
                                    &table.variance_count);
    }
    return table;
}

static void read_features(call *c, PyObject *object, lookup *l)
{
    const items list =
        object == Py_None ? (items){NULL, l->table_count} : read_items(c, object, "feature_tables", -1);
    int32_t *tables = scratch(c, list.count, sizeof *tables);
    REQUIRE(c, list.count > 0, "there must be at least one table and one feature");
    for (int64_t f = 0; tables && f < list.count; f++) {
        tables[f] = list.at ? read_i32(c, list.at[f], "an entry of feature_tables") : (int32_t)f;
        REQUIRE(c, tables[f] >= 0 && tables[f] < l->table_count,
                "feature_tables[%" PRId64 "] is %d, but there are %" PRId64 " tables", f, tables[f],
                l->table_count);
        const int64_t dim = c->failed || !l->tables ? 0 : l->tables[tables[f]].rows.dim;
        l->cols = l->bags.pooling != KERN_POOL_NONE ? l->cols + dim : dim > l->cols ? dim : l->cols;
    }
    l->bags.features = list.count;
    l->bags.feature_tables = list.at ? tables : NULL;
}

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

static PyObject *shape_of(call *c, const array *a)
{
    PyObject *shape = held(c, PyTuple_New(a->ndim));
    for (int i = 0; i < a->ndim && !c->failed; i++) {
        PyObject *size = PyLong_FromLongLong(a->shape[i]);
        c->failed = !size || PyTuple_SetItem(shape, i, size) != 0;
    }
    return shape;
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
    PyObject *wanted = shape_of(c, indices), *given = shape_of(c, weights);
    if (!c->failed)
        PyErr_Format(PyExc_ValueError, "sample_weights must have the shape of indices, %R, not %R", wanted,
                     given);
    c->failed = true;
    return NULL;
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
    l.bags.ticket = read_i64(c, fields[BAGS_TICKET], "ticket");

    const items tables = read_items(c, args[0], "tables", -1);
    l.tables = scratch(c, tables.count, sizeof *l.tables);
    for (; l.tables && l.table_count < tables.count; l.table_count++) {
        const kern_table table = l.tables[l.table_count] = read_table(c, tables.at[l.table_count], trained);
        l.widest_table = table.rows.dim > l.widest_table ? table.rows.dim : l.widest_table;
    }
    read_features(c, fields[BAGS_FEATURE_TABLES], &l);

    const int64_t bags = count_bags(c, indices, offsets, &l.bags);
    const int64_t features = l.bags.features > 0 ? l.bags.features : 1; /* 0 only if the call has failed */
    REQUIRE(c, bags % features == 0, "%" PRId64 " bags cannot be shared evenly by %" PRId64 " features", bags,
            features);
    l.bags.batch = bags / features;
    l.rows = l.bags.pooling == KERN_POOL_NONE ? indices->count : l.bags.batch;
    return l;
}

/* Arguments: (tables, bags, dtype). */
static PyObject *embedding_forward(call *c, PyObject *const *args)
{
    const lookup l = read_lookup(c, args, NULL);
    const array *pooled = new_matrix(c, read_dtype(c, args[2]), l.rows, l.cols);
    const kern_rows out = float_rows(c, pooled);
    RUN(c, kern_embedding_forward(c->ctx, l.tables, l.table_count, &l.bags, &out));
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

static const array *new_weight_gradient(call *c, PyObject *wanted)
{
    return read_flag(c, wanted) && !c->failed
               ? new_array(c, KERN_F32, c->first_array->ndim, c->first_array->shape)
               : NULL;
}

/* Arguments: (tables, bags, gradient, learning_rate, optimizer, step, wants the sample weights' gradient). */
static PyObject *embedding_update(call *c, PyObject *const *args)
{
    kern_optimizer optimizer = read_optimizer(c, args[4]);
    optimizer.step = read_i64(c, args[5], "step");
    const lookup l = read_lookup(c, args, &STATES[optimizer.kind]);
    const kern_rows gradient = float_rows(c, read_matrix(c, args[2], "gradient", 0));
    const double learning_rate = read_double(c, args[3], "learning_rate");
    const array *of_weights = new_weight_gradient(c, args[6]);
    RUN(c, kern_embedding_update(c->ctx, l.tables, l.table_count, &l.bags, &gradient, &optimizer,
                                 learning_rate, of_weights ? of_weights->data : NULL));
    return result(c, of_weights);
}

/* Arguments: (tables, bags, gradient, wants the rows' gradients, wants the sample weights' gradient). */
static PyObject *embedding_backward(call *c, PyObject *const *args)
{
    const lookup l = read_lookup(c, args, NULL);
    const kern_rows gradient = float_rows(c, read_matrix(c, args[2], "gradient", 0));
    const array *of_weights = new_weight_gradient(c, args[4]), *offsets = NULL, *rows = NULL, *values = NULL;
    kern_row_gradients of_rows = {.size = sizeof of_rows};
    if (read_flag(c, args[3])) {
        int64_t room = 0;
        for (int64_t t = 0; t < l.table_count; t++)
            room += l.tables[t].rows.count;
        room = room < l.bags.index_count ? room : l.bags.index_count;
        of_rows.offsets = (offsets = new_vector(c, KERN_I64, l.table_count + 1))->data;
        of_rows.rows = (rows = new_vector(c, KERN_I64, room))->data;
        of_rows.values = float_rows(c, values = new_matrix(c, KERN_F32, room, l.widest_table));
    }
    RUN(c, kern_embedding_backward(c->ctx, l.tables, l.table_count, &l.bags, &gradient,
                                   values ? &of_rows : NULL, of_weights ? of_weights->data : NULL));
    return RESULTS(c, offsets, rows, values, of_weights);
}

static void free_host_memory(kern_context *ctx, void *memory) { kern_free(ctx, memory); }
static const handle_kind HOST_MEMORY = {.name = "the host memory", .destroy = free_host_memory};

/* Allocates pinned memory that the device can reach. Returns a handle that owns the memory, and its
 * address. */
static PyObject *host_alloc(call *c, PyObject *const *args)
{
    use_device(c, read_i32(c, args[0], "device"), "device");
    const int64_t bytes = read_i64(c, args[1], "bytes");
    void *memory = NULL;
    RUN(c, kern_alloc_host(c->ctx, bytes, &memory));
    PyObject *owner = new_handle(c, &HOST_MEMORY, memory);
    return BUILD(c, "OK", owner, (unsigned long long)(uintptr_t)memory);
}

static PyObject *cache_create(call *c, PyObject *const *args)
{
    use_device(c, read_i32(c, args[0], "device"), "device");
    const items list = read_items(c, args[1], "tables", -1);
    kern_rows *tables = scratch(c, list.count, sizeof *tables);
    for (int64_t t = 0; tables && t < list.count; t++) {
        PyObject *const *fields = read_items(c, list.at[t], "a table", TABLE_FIELDS).at;
        if (fields)
            tables[t] = read_rows(c, fields, ON_HOST | WRITTEN);
    }
    kern_cache_options options = {.size = sizeof options, .share = read_double(c, args[2], "share")};
    options.policy = (kern_cache_policy)read_choice(c, args[3], "policy", CHOICES("lru", "lfu"));
    kern_cache *cache = NULL;
    RUN(c, kern_cache_create(c->ctx, tables, list.count, &options, &cache));
    return new_handle(c, &CACHE, cache);
}

static PyObject *cache_prefetch(call *c, PyObject *const *args)
{
    const lookup l = read_lookup(c, args, NULL);
    int64_t ticket = 0;
    RUN(c, kern_cache_prefetch(c->ctx, l.tables, l.table_count, &l.bags, &ticket));
    return BUILD(c, "L", (long long)ticket);
}

/* Arguments: (cache, ticket, array). The release runs on the current stream of the array's library. */
static PyObject *cache_release(call *c, PyObject *const *args)
{
    kern_cache *cache = read_handle(c, args[0], &CACHE);
    const int64_t ticket = read_i64(c, args[1], "ticket");
    read_array(c, args[2], "indices", ANY_TYPE);
    RUN(c, kern_cache_release(c->ctx, cache, ticket));
    return Py_None;
}

static PyObject *cache_describe(call *c, PyObject *const *args)
{
    kern_cache *cache = read_handle(c, args[0], &CACHE);
    kern_cache_info info = {.size = sizeof info};
    RUN(c, kern_cache_describe(c->ctx, cache, &info));
    return BUILD(c, "LLLLLL", (long long)info.slots, (long long)info.bytes, (long long)info.hits,
                 (long long)info.misses, (long long)info.conflict_misses, (long long)info.evictions);
}

static PyObject *cache_flush(call *c, PyObject *const *args)
{
    kern_cache *cache = read_handle(c, args[0], &CACHE);
    RUN(c, kern_cache_flush(c->ctx, cache));
    RUN(c, kern_synchronize(c->ctx));
    return Py_None;
}

static PyObject *cache_invalidate(call *c, PyObject *const *args)
{
    kern_cache *cache = read_handle(c, args[0], &CACHE);
    RUN(c, kern_cache_invalidate(c->ctx, cache));
    return Py_None;
}

const binding embedding_bindings[] = {BINDING(embedding_forward, 3),
                                      BINDING(embedding_update, 7),
                                      BINDING(embedding_backward, 5),
                                      BINDING(optimizer_state, 1),
                                      BINDING(cache_create, 4),
                                      BINDING(cache_prefetch, 2),
                                      BINDING(cache_release, 3),
                                      BINDING(cache_describe, 1),
                                      BINDING(cache_flush, 1),
                                      BINDING(cache_invalidate, 1),
                                      BINDING(host_alloc, 2),
                                      BINDING(optimizer_check, 1),
                                      {0}};
