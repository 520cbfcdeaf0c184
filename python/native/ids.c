/* Preparing ids for a lookup: sending them to ranks, removing repeats, and finding their slots. */
#include "jagged.h"

/* Reads the arguments (indices, bounds, form). */
static jagged read_jagged_indices(call *c, PyObject *const *args, PyObject *features)
{
    const array *indices = read_indices(c, args[0], "indices", 0);
    REQUIRE(c, indices->ndim == 1, "indices must have 1 dimension, not %d", indices->ndim);
    jagged j = read_bounds(c, args + 1, features);
    set_values(c, &j, indices);
    return j;
}

/* Gives `dst` its bounds, in the form that `form` names. */
static const array *output_bounds_as(call *c, PyObject *out, PyObject *form, kern_jagged *dst)
{
    dst->form = (kern_bounds_form)read_choice(c, form, "form", CHOICES("offsets", "lengths"));
    const array *bounds = output_vector(c, out, dst->bounds_type,
                                        dst->features * dst->batch + (dst->form == KERN_BOUNDS_OFFSETS));
    dst->bounds = bounds->data;
    return bounds;
}

static void *data_of(const array *a) { return a ? a->data : NULL; }

/* ---- Bucketizing ---- */

/* One integer for each feature, or NULL for None. */
static const int64_t *read_per_feature(call *c, PyObject *object, const char *name, int64_t features)
{
    if (object == Py_None)
        return NULL;
    const integers list = read_integers(c, object, name);
    REQUIRE(c, list.count == features,
            "%s must have an entry for each of the %" PRId64 " features, not %" PRId64, name, features,
            list.count);
    return list.at;
}

/* A view costs a small batch as much as its routing does, so the usual tensor is read from its layout. */
static integers read_own_boundaries(call *c, PyObject *object)
{
    layout l;
    const bool is_usual = is_torch(c, object) && find_layout(c, object, &l) && l.data &&
                          l.device_type == DL_CPU && l.ndim == 1 && l.strides[0] == 1 &&
                          l.element.code == DL_INT && l.element.bits == 64;
    return is_usual ? (integers){(int64_t *)l.data, l.shape[0]} : read_integers(c, object, "boundaries");
}

/* A table on the first few ranks may have few boundaries. The rank after those then gets its bad indices. */
static const int64_t *read_boundaries(call *c, PyObject *object, integers block_sizes, int64_t ranks)
{
    if (object == Py_None)
        return NULL;
    const items lists = read_items(c, object, "boundaries", block_sizes.count);
    int64_t *all = scratch(c, block_sizes.count * (ranks + 1), sizeof *all);
    for (int64_t f = 0; f < lists.count && !c->failed; f++) {
        const integers own = read_own_boundaries(c, lists.at[f]);
        REQUIRE(c, own.count == ranks + 1 || (own.count <= ranks && block_sizes.at[f] > 0),
                "boundaries[%" PRId64 "] must have ranks + 1 entries, not %" PRId64, f, own.count);
        for (int64_t i = 0; i <= ranks && !c->failed; i++)
            all[f * (ranks + 1) + i] = i < own.count ? own.at[i] : INT64_MAX;
    }
    return all;
}

/* Reads one flag for all features, or a sequence of one for each. */
static const uint8_t *read_keeps(call *c, PyObject *object, int64_t features)
{
    if (object == Py_False)
        return NULL;
    const items flags = object == Py_True ? (items){0} : read_items(c, object, "keep_indices", features);
    uint8_t *keeps = scratch(c, features, sizeof *keeps);
    for (int64_t f = 0; keeps && f < features; f++)
        keeps[f] = !flags.at || read_flag(c, flags.at[f]);
    return keeps;
}

/* Reads the arguments (feature_batches, block_counts, boundaries, keep_indices). */
static kern_bucketize_options read_routing(call *c, PyObject *const *args, integers block_sizes,
                                           int64_t ranks)
{
    const int64_t features = block_sizes.count;
    kern_bucketize_options o = {.size = sizeof o, .feature_count = args[0] != Py_None ? features : 0};
    o.feature_batches = read_per_feature(c, args[0], "feature_batches", features);
    o.block_counts = read_per_feature(c, args[1], "block_counts", features);
    o.boundaries = read_boundaries(c, args[2], block_sizes, ranks);
    o.keeps_indices = read_keeps(c, args[3], features);
    return o;
}

/* The array that receives the weights, or NULL. All but one float32 for each index travel as a payload. */
static const array *route_weights(call *c, PyObject *object, PyObject *out, kern_jagged *src,
                                  kern_jagged *dst, kern_bucketize_options *options)
{
    if (object == Py_None)
        return no_output(c, out);
    const array *weights = read_array(c, object, "weights", 0);
    REQUIRE(c, weights->ndim >= 1 && weights->shape[0] == src->count,
            "weights must have an entry for each of the %" PRId64 " indices", src->count);
    const array *moved = output_array(c, out, weights->type, weights->ndim, weights->shape);
    if (c->failed || weights->count == 0)
        return moved;
    if (weights->type == KERN_F32 && weights->count == src->count) {
        src->weights = weights->data;
        dst->weights = moved->data;
    } else {
        options->src_payload = weights->data;
        options->dst_payload = moved->data;
        options->payload_bytes = weights->count / src->count * (weights->element.bits / 8);
    }
    return moved;
}

/* Indices in no segment would leave the ends of the results unwritten. The bounds are in host memory, and
 * good. */
static void require_all_in_segments(call *c, const jagged *j)
{
    const int64_t n = j->bounds->count;
    const int32_t *narrow = j->bounds->data;
    const int64_t *wide = j->bounds->data;
    int64_t total = 0;
    if (j->view.form == KERN_BOUNDS_OFFSETS)
        total = n == 1                            ? 0
                : j->view.bounds_type == KERN_I32 ? narrow[n - 1] - narrow[0]
                                                  : wide[n - 1] - wide[0];
    else if (j->view.bounds_type == KERN_I32)
        for (int64_t i = 0; i < n; i++)
            total += narrow[i];
    else
        for (int64_t i = 0; i < n; i++)
            total += wide[i];
    REQUIRE(c, total == j->values->count, "the %s cover %" PRId64 " of the %" PRId64 " indices",
            j->bounds->name, total, j->values->count);
}

static const array *output_if(call *c, PyObject *is_wanted, PyObject *out, const kern_jagged *like)
{
    return read_flag(c, is_wanted) ? output_vector(c, out, like->type, like->count) : no_output(c, out);
}

/* Arguments: (indices, bounds, form, weights, ranks, block_sizes, the four of read_routing(), the result's
 * form, wants positions, wants destinations, wants owners, out). */
static PyObject *jagged_bucketize(call *c, PyObject *const *args)
{
    jagged src = read_jagged_indices(c, args, NULL);
    const int64_t ranks = read_i64(c, args[4], "ranks"), segments = src.view.batch;
    REQUIRE(c, ranks >= 1 && ranks <= 1 << 16, "ranks must be in [1, 2^16], not %" PRId64, ranks);
    const integers block_sizes = read_integers(c, args[5], "block_sizes");
    const int64_t features = block_sizes.count;
    if (c->failed)
        return NULL;
    kern_bucketize_options options = read_routing(c, args + 6, block_sizes, ranks);
    if (!options.feature_batches) {
        REQUIRE(c, features > 0 ? segments % features == 0 : segments == 0,
                "%" PRId64 " segments cannot be shared evenly by %" PRId64 " features", segments, features);
        src.view.features = features;
        src.view.batch = features > 0 ? segments / features : 0;
    }
    PyObject *const *out = read_outputs(c, args[14], 6);
    kern_jagged dst = src.view;
    dst.features *= ranks;
    const array *indices = output_vector(c, out[0], dst.type, dst.count);
    const array *bounds = output_bounds_as(c, out[1], args[10], &dst);
    const array *weights = route_weights(c, args[3], out[2], &src.view, &dst, &options);
    const array *positions = output_if(c, args[11], out[3], &dst),
                *destinations = output_if(c, args[12], out[4], &dst),
                *owners = output_if(c, args[13], out[5], &dst);
    dst.values = indices->data;
    options.positions = data_of(positions);
    options.destinations = data_of(destinations);
    options.owners = data_of(owners);
    RUN(c, kern_jagged_bucketize(c->ctx, &src.view, ranks, block_sizes.at, &dst, &options));
    if (!c->failed && c->device == CPU)
        require_all_in_segments(c, &src);
    return RESULTS(c, indices, bounds, weights, positions, destinations, owners);
}

/* ---- Unique indices ---- */

/* Arguments: (indices, bounds, form, features, group_sizes, out). Returns (unique, bounds, inverse, count),
 * where only the first `count` of `unique` are written. On CUDA it waits for that count. */
static PyObject *jagged_unique(call *c, PyObject *const *args)
{
    const jagged src = read_jagged_indices(c, args, args[3]);
    kern_unique_options options = {.size = sizeof options};
    if (args[4] != Py_None) {
        const integers sizes = read_integers(c, args[4], "group_sizes");
        options.group_sizes = sizes.at;
        options.group_count = sizes.count;
    }
    PyObject *const *out = read_outputs(c, args[5], 3);
    kern_jagged dst = src.view;
    const array *unique = output_vector(c, out[0], dst.type, dst.count);
    const array *bounds = output_bounds_as(c, out[1], args[2], &dst);
    const array *inverse = output_vector(c, out[2], dst.type, dst.count);
    dst.values = unique->data;
    int64_t count = 0;
    options.needed = c->device == CPU ? &count : new_vector(c, KERN_I64, 1)->data;
    RUN(c, kern_jagged_unique(c->ctx, &src.view, &dst, inverse->data, &options));
    if (c->device != CPU) {
        RUN(c, kern_copy(c->ctx, options.needed, &count, sizeof count));
        RUN(c, kern_synchronize(c->ctx));
    }
    return BUILD(c, "OOOL", result(c, unique), result(c, bounds), result(c, inverse), (long long)count);
}

/* ---- Slots ---- */

/* Reads the arguments (ids, bucket_starts, bucket_sizes). */
static kern_raw_ids read_raw_ids(call *c, PyObject *const *args)
{
    const array *ids = read_array(c, args[0], "ids", 0);
    require_type(c, ids, KERN_I64);
    REQUIRE(c, ids->ndim == 1, "ids must have 1 dimension, not %d", ids->ndim);
    kern_raw_ids batch = {.size = sizeof batch, .ids = ids->data, .count = ids->count};
    batch.bucket_starts = read_values(c, args[1], "bucket_starts", OPTIONAL, KERN_I64, ids->count);
    batch.bucket_sizes = read_values(c, args[2], "bucket_sizes", OPTIONAL, KERN_I64, ids->count);
    return batch;
}

/* Reads the arguments (the map's ids, max_probes, reserved_slots, missing). */
static kern_slot_map read_slot_map(call *c, PyObject *const *args, int flags)
{
    const array *ids = read_array(c, args[0], "the map's ids", flags);
    require_type(c, ids, KERN_I64);
    REQUIRE(c, ids->ndim >= 1 && ids->shape[0] == ids->count,
            "the map's ids must be a vector, or a matrix of one column");
    kern_slot_map map = {.size = sizeof map, .ids = ids->data, .count = ids->count};
    map.max_probes = read_i64(c, args[1], "max_probes");
    REQUIRE(c, map.max_probes >= 1, "max_probes must be at least 1, not %" PRId64, map.max_probes);
    map.reserved_slots = read_i64(c, args[2], "reserved_slots");
    map.missing = (kern_missing_ids)read_choice(c, args[3], "missing", CHOICES("share", "skip"));
    return map;
}

/* Arguments: (the three of read_raw_ids(), the four of read_slot_map(), out). */
static PyObject *slots_find(call *c, PyObject *const *args)
{
    const kern_raw_ids batch = read_raw_ids(c, args);
    const kern_slot_map map = read_slot_map(c, args + 3, 0);
    const array *slots = output_vector(c, args[7], KERN_I64, batch.count);
    RUN(c, kern_slots_find(c->ctx, &map, &batch, slots->data));
    return result(c, slots);
}

/* Arguments: (the first seven of slots_find(), the map's scores, eviction, scores, threshold, admitted, out).
 */
static PyObject *slots_insert(call *c, PyObject *const *args)
{
    kern_raw_ids batch = read_raw_ids(c, args);
    kern_slot_map map = read_slot_map(c, args + 3, WRITTEN);
    map.scores = read_values(c, args[7], "the map's scores", OPTIONAL | WRITTEN, KERN_I32, map.count);
    map.eviction = (kern_eviction)read_choice(c, args[8], "eviction", CHOICES("first", "lowest"));
    batch.scores = read_values(c, args[9], "scores", OPTIONAL, KERN_I32, batch.count);
    batch.threshold = read_i64(c, args[10], "threshold");
    batch.admitted = read_values(c, args[11], "admitted", OPTIONAL, KERN_U8, batch.count);
    PyObject *const *out = read_outputs(c, args[12], 2);
    const array *slots = output_vector(c, out[0], KERN_I64, batch.count);
    const array *evicted =
        args[7] != Py_None ? output_vector(c, out[1], KERN_I64, batch.count) : no_output(c, out[1]);
    RUN(c, kern_slots_insert(c->ctx, &map, &batch, slots->data, data_of(evicted)));
    return RESULTS(c, slots, evicted);
}

const binding id_bindings[] = {BINDING(jagged_bucketize, 15),
                               BINDING(jagged_unique, 6),
                               BINDING(slots_find, 8),
                               BINDING(slots_insert, 13),
                               {0}};
