/* The lookups of kern.torch.Embedding and kern.torch.EmbeddingBag on the CPU, each as one call.
 *
 * PyTorch's bags differ from kern's: their offsets may lack the end of the last bag, -1 is a bad index, and
 * padding names a real row. Mending that with tensor operations would take longer than a small lookup. */
#include "binding.h"

/* The positions of the arguments that both bindings begin with. */
enum { WEIGHT, INPUT, OFFSETS, SAMPLE_WEIGHTS, POOLING, HAS_END, PADDING, BATCH_ARGUMENTS };

typedef struct batch {
    const array *weight, *input;
    kern_table table;
    kern_bags bags;
} batch;

static int64_t integer_at(kern_dtype type, const void *integers, int64_t i)
{
    return type == KERN_I32 ? ((const int32_t *)integers)[i] : ((const int64_t *)integers)[i];
}

/* Unlike scratch(), it does not clear the memory. NULL if the call has failed. */
static int64_t *new_integers(call *c, int64_t count)
{
    int64_t *integers = c->failed ? NULL : PyMem_Malloc((size_t)count * sizeof *integers);
    if (integers)
        hold(c, integers, PyMem_Free);
    else
        fail(c, PyExc_MemoryError, "could not allocate %" PRId64 " integers", count);
    return c->failed ? NULL : integers;
}

/* Gathers the sign bits of all indices, 32 bytes at a time. */
static bool may_have_negative(const array *indices)
{
    uint64_t any[4] = {0}, words[4];
    const char *at = indices->data;
    size_t left = (size_t)indices->count * (indices->element.bits / 8U);
    for (; left >= sizeof words; left -= sizeof words, at += sizeof words) {
        memcpy(words, at, sizeof words);
        for (int i = 0; i < 4; i++)
            any[i] |= words[i];
    }
    memset(words, 0, sizeof words);
    if (left > 0)
        memcpy(words, at, left);
    const uint64_t all = any[0] | any[1] | any[2] | any[3] | words[0] | words[1] | words[2] | words[3];
    return all & UINT64_C(0x8000000080000000);
}

static void fail_out_of_range(call *c, int64_t position, int64_t index)
{
    fail(c, hooks.out_of_range_error, "position %" PRId64 ": index %" PRId64 " is negative", position, index);
}

static void refuse_negative(call *c, const array *indices)
{
    if (c->failed || !may_have_negative(indices))
        return;
    for (int64_t i = 0; i < indices->count && !c->failed; i++)
        if (integer_at(indices->type, indices->data, i) < 0)
            fail_out_of_range(c, i, integer_at(indices->type, indices->data, i));
}

/* Copies the offsets, and adds the end of the last bag. */
static void append_end(call *c, kern_bags *bags)
{
    int64_t *offsets = new_integers(c, bags->batch + 1);
    if (!offsets)
        return;
    for (int64_t b = 0; b < bags->batch; b++)
        offsets[b] = integer_at(bags->offset_type, bags->offsets, b);
    offsets[bags->batch] = bags->index_count;
    bags->offsets = offsets;
    bags->offset_type = KERN_I64;
}

static int64_t start_of_bag(const kern_bags *bags, int64_t b)
{
    return bags->offsets ? integer_at(bags->offset_type, bags->offsets, b)
                         : b * (bags->index_count / bags->batch);
}

static bool has_good_offsets(const kern_bags *bags)
{
    bool is_good = start_of_bag(bags, 0) == 0 && start_of_bag(bags, bags->batch) == bags->index_count;
    for (int64_t b = 0; bags->offsets && b < bags->batch; b++)
        is_good &= start_of_bag(bags, b) <= start_of_bag(bags, b + 1);
    return is_good;
}

/* Takes the padding out of its bags, so that a mean does not count it. Bad offsets stay for kern to report.
 */
static void drop_padding(call *c, kern_bags *bags, int64_t padding)
{
    if (bags->batch == 0 || !has_good_offsets(bags))
        return;
    int64_t *indices = new_integers(c, bags->index_count), *offsets = new_integers(c, bags->batch + 1),
            kept = 0;
    if (!indices || !offsets)
        return;
    offsets[0] = 0;
    for (int64_t b = 0, i = 0; b < bags->batch; b++) {
        for (const int64_t end = start_of_bag(bags, b + 1); i < end; i++) {
            const int64_t index = integer_at(bags->index_type, bags->indices, i);
            indices[kept] = index;
            kept += index != padding;
        }
        offsets[b + 1] = kept;
    }
    bags->indices = indices;
    bags->index_count = kept;
    bags->offsets = offsets;
    bags->index_type = bags->offset_type = KERN_I64;
}

/* Turns the padding into -1, which names no row. Every index keeps its position. */
static void mask_padding(call *c, kern_bags *bags, int64_t padding)
{
    int64_t *indices = new_integers(c, bags->index_count);
    if (!indices)
        return;
    for (int64_t i = 0; i < bags->index_count; i++) {
        const int64_t index = integer_at(bags->index_type, bags->indices, i);
        indices[i] = index == padding ? -1 : index;
    }
    bags->indices = indices;
    bags->index_type = KERN_I64;
}

static void require_index_type(call *c, const array *a)
{
    if (a->type != KERN_I32)
        require_type(c, a, KERN_I64);
}

static batch read_batch(call *c, PyObject *const *args)
{
    batch b = {.weight = read_matrix(c, args[WEIGHT], "weight", 0)};
    b.input = read_array(c, args[INPUT], "input", 0);
    const array *offsets = read_array(c, args[OFFSETS], "offsets", OPTIONAL);
    REQUIRE(c, c->device == CPU, "weight must be on the CPU");
    require_index_type(c, b.input);
    require_index_type(c, offsets);
    refuse_negative(c, b.input);
    b.table = (kern_table){.size = sizeof b.table, .rows = float_rows(c, b.weight)};
    b.bags = (kern_bags){.size = sizeof b.bags,
                         .indices = b.input->data,
                         .index_count = b.input->count,
                         .index_type = b.input->type,
                         .offsets = offsets->data,
                         .offset_type = offsets->type};
    b.bags.sample_weights =
        read_values(c, args[SAMPLE_WEIGHTS], "per_sample_weights", OPTIONAL, KERN_F32, b.input->count);
    b.bags.pooling = (kern_pooling)read_choice(c, args[POOLING], "mode", CHOICES("sum", "mean", "none"));
    if (offsets->object) {
        const bool has_end = read_flag(c, args[HAS_END]);
        REQUIRE(c, offsets->count >= has_end, "with include_last_offset, offsets must not be empty");
        b.bags.batch = offsets->count - has_end;
        b.bags.coverage = b.bags.batch > 0 ? KERN_COVER_ALL : KERN_COVER_ANY;
        if (!has_end)
            append_end(c, &b.bags);
    } else if (b.bags.pooling != KERN_POOL_NONE) {
        b.bags.batch = b.input->shape[0];
    }
    const int64_t padding = args[PADDING] == Py_None ? -1 : read_i64(c, args[PADDING], "padding_idx");
    if (padding >= 0 && !c->failed) {
        const bool needs_positions = b.bags.pooling == KERN_POOL_NONE || args[SAMPLE_WEIGHTS] != Py_None;
        (needs_positions ? mask_padding : drop_padding)(c, &b.bags, padding);
    }
    return b;
}

/* Describes a lookup's result, or its gradient. Unpooled, it has any number of dimensions. */
static kern_rows rows_of(call *c, const array *a)
{
    const tensor_shape s = flatten_to_rows(a);
    array matrix = *a;
    matrix.shape = (const int64_t[]){s.outer, s.channels};
    return float_rows(c, &matrix);
}

static PyObject *table_layer_forward(call *c, PyObject *const *args)
{
    const batch b = read_batch(c, args);
    const bool is_pooled = b.bags.pooling != KERN_POOL_NONE;
    const int ndim = is_pooled ? 2 : b.input->ndim + 1;
    int64_t *shape = scratch(c, ndim, sizeof *shape);
    for (int i = 0; shape && i < ndim; i++)
        shape[i] = i == ndim - 1 ? b.table.rows.dim : is_pooled ? b.bags.batch : b.input->shape[i];
    const array *found = new_array(c, b.weight->type, ndim, shape);
    const kern_rows out = rows_of(c, found);
    RUN(c, kern_embedding_forward(c->ctx, &b.table, 1, &b.bags, &out));
    return result(c, found);
}

/* Writes all of a dense gradient in one pass on every thread, as a lookup in the sums. `entries` is scratch.
 */
static kern_status spread(kern_context *ctx, const kern_row_gradients *sums, int64_t *entries,
                          const kern_rows *dense)
{
    memset(entries, 0xff, (size_t)dense->count * sizeof *entries); /* -1 gives zeros */
    for (int64_t e = 0; e < sums->offsets[1]; e++)
        entries[sums->rows[e]] = e;
    const kern_table table = {.size = sizeof table, .rows = sums->values};
    const kern_bags bags = {.size = sizeof bags,
                            .indices = entries,
                            .index_count = dense->count,
                            .index_type = KERN_I64,
                            .pooling = KERN_POOL_NONE};
    return kern_embedding_forward(ctx, &table, 1, &bags, dense);
}

static const array *dense_gradient(call *c, const batch *b, const kern_row_gradients *sums)
{
    const array *gradient = new_matrix(c, b->weight->type, b->table.rows.count, b->table.rows.dim);
    const kern_rows dense = float_rows(c, gradient);
    int64_t *entries = new_integers(c, dense.count);
    if (entries)
        RUN(c, spread(c->ctx, sums, entries, &dense));
    return gradient;
}

/* Further arguments: (gradient, the form of the weight's gradient, wants the sample weights' gradient).
 * Returns (rows, values, the sample weights' gradient). Only a sparse gradient has rows. They are distinct,
 * and its values are f32, with room to spare. */
static PyObject *table_layer_backward(call *c, PyObject *const *args)
{
    enum { UNWANTED, DENSE, SPARSE };
    const batch b = read_batch(c, args);
    const kern_rows gradient = rows_of(c, read_array(c, args[BATCH_ARGUMENTS], "gradient", STRIDED));
    const int form = read_choice(c, args[BATCH_ARGUMENTS + 1], "form", CHOICES("none", "dense", "sparse"));
    const array *of_weights = read_flag(c, args[BATCH_ARGUMENTS + 2])
                                  ? new_array(c, KERN_F32, b.input->ndim, b.input->shape)
                                  : NULL;
    const array *values = NULL;
    int64_t ends[2] = {0};
    kern_row_gradients sums = {.size = sizeof sums, .offsets = ends};
    if (form != UNWANTED) {
        const int64_t room =
            b.table.rows.count < b.bags.index_count ? b.table.rows.count : b.bags.index_count;
        sums.rows = new_integers(c, room);
        sums.values = float_rows(c, values = new_matrix(c, KERN_F32, room, b.table.rows.dim));
    }
    RUN(c, kern_embedding_backward(c->ctx, &b.table, 1, &b.bags, &gradient, form == UNWANTED ? NULL : &sums,
                                   of_weights ? of_weights->data : NULL));
    if (form != SPARSE)
        return RESULTS(c, NULL, form == DENSE ? dense_gradient(c, &b, &sums) : NULL, of_weights);
    const array *rows = new_matrix(c, KERN_I64, 1, ends[1]);
    if (!c->failed && sums.rows && ends[1] > 0)
        memcpy(rows->data, sums.rows, (size_t)ends[1] * sizeof *sums.rows);
    return RESULTS(c, rows, values, of_weights);
}

const binding table_layer_bindings[] = {
    BINDING(table_layer_forward, BATCH_ARGUMENTS), BINDING(table_layer_backward, BATCH_ARGUMENTS + 3), {0}};
