#include "sparse.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

void ref_store_number(kern_dtype type, void *array, int64_t i, double value)
{
    if (type == KERN_I64)
        ref_store_integer(type, array, i, (int64_t)value);
    else
        ref_store(type, array, i, value);
}

/* ---- Bounds ---- */

int64_t ref_dim(const kern_jagged *j) { return j->dim ? j->dim : 1; }
int64_t ref_segments(const kern_jagged *j) { return j->features * j->batch; }
int64_t ref_bound_count(const kern_jagged *j) { return ref_segments(j) + (j->form == KERN_BOUNDS_OFFSETS); }

int64_t *ref_offsets(const kern_jagged *j)
{
    const int64_t n = ref_segments(j);
    int64_t *offsets = calloc((size_t)n + 1, sizeof *offsets);
    if (n > 0 && j->form == KERN_BOUNDS_STARTS)
        offsets[n] = j->count;
    for (int64_t i = 0; n > 0 && i < ref_bound_count(j); i++) {
        const int64_t bound = ref_load_integer(j->bounds_type, j->bounds, i);
        if (j->form == KERN_BOUNDS_LENGTHS)
            offsets[i + 1] = offsets[i] + bound;
        else
            offsets[i] = bound;
    }
    return offsets;
}

void ref_write_bounds(const kern_jagged *j, const int64_t *offsets)
{
    for (int64_t i = 0; i < ref_bound_count(j); i++)
        ref_store_integer(j->bounds_type, j->bounds, i,
                          j->form == KERN_BOUNDS_LENGTHS ? offsets[i + 1] - offsets[i] : offsets[i]);
}

void ref_lengths_to_offsets(kern_dtype type, const void *lengths, int64_t n, void *offsets)
{
    ref_store_integer(type, offsets, 0, 0);
    for (int64_t i = 0; i < n; i++)
        ref_store_integer(type, offsets, i + 1,
                          ref_load_integer(type, offsets, i) + ref_load_integer(type, lengths, i));
}

void ref_offsets_to_lengths(kern_dtype type, const void *offsets, int64_t n, void *lengths)
{
    for (int64_t i = 0; i < n; i++)
        ref_store_integer(type, lengths, i,
                          ref_load_integer(type, offsets, i + 1) - ref_load_integer(type, offsets, i));
}

/* ---- Jagged outputs, which are written a value at a time ---- */

typedef struct writer {
    const kern_jagged *dst;
    int64_t *offsets;
    int64_t segments, values; /* so far */
} writer;

static writer start_writing(const kern_jagged *dst)
{
    return (writer){.dst = dst, .offsets = calloc((size_t)ref_segments(dst) + 1, sizeof(int64_t))};
}

static int64_t value_bytes(const kern_jagged *j) { return ref_dim(j) * ref_size(j->type); }
static char *value_of(const kern_jagged *j, int64_t i) { return (char *)j->values + i * value_bytes(j); }

static void put_value(writer *w, const kern_jagged *src, int64_t i)
{
    const kern_jagged *dst = w->dst;
    const int64_t at = w->values++;
    if (!dst->values)
        return;
    if (dst->type == src->type)
        memcpy(value_of(dst, at), value_of(src, i), (size_t)value_bytes(dst));
    for (int64_t d = 0; dst->type != src->type && d < ref_dim(dst); d++)
        ref_store_integer(dst->type, value_of(dst, at), d, ref_load_integer(src->type, value_of(src, i), d));
    if (dst->weights)
        dst->weights[at] = src->weights ? src->weights[i] : 1;
}

static void end_segment(writer *w) { w->offsets[++w->segments] = w->values; }

static void put_feature(writer *w, const kern_jagged *src, const int64_t *offsets, int64_t feature)
{
    for (int64_t s = feature * src->batch; s < (feature + 1) * src->batch; s++) {
        for (int64_t i = offsets[s]; i < offsets[s + 1]; i++)
            put_value(w, src, i);
        end_segment(w);
    }
}

static int64_t finish_writing(writer *w)
{
    ref_write_bounds(w->dst, w->offsets);
    free(w->offsets);
    return w->values;
}

int64_t ref_jagged_concat(const kern_jagged *srcs, int64_t src_count, int64_t padded_batch,
                          const kern_jagged *dst)
{
    writer w = start_writing(dst);
    for (const kern_jagged *src = srcs; src < srcs + src_count; src++) {
        int64_t *offsets = ref_offsets(src);
        for (int64_t f = 0; f < src->features; f++) {
            put_feature(&w, src, offsets, f);
            for (int64_t b = src->batch; b < padded_batch; b++)
                end_segment(&w);
        }
        free(offsets);
    }
    return finish_writing(&w);
}

int64_t ref_jagged_permute(const kern_jagged *src, kern_dtype permutation_type, const void *permutation,
                           const kern_jagged *dst)
{
    writer w = start_writing(dst);
    int64_t *offsets = ref_offsets(src);
    for (int64_t f = 0; f < dst->features; f++)
        put_feature(&w, src, offsets, ref_load_integer(permutation_type, permutation, f));
    free(offsets);
    return finish_writing(&w);
}

typedef struct owner {
    int64_t rank, index;
} owner;

static owner owner_of(kern_dtype type, int64_t index, uint64_t ranks, uint64_t block)
{
    const uint64_t i = type == KERN_I32 ? (uint32_t)index : (uint64_t)index;
    if (index == -1)
        return (owner){0, -1};
    const owner o = i < ranks * block ? (owner){(int64_t)(i / block), (int64_t)(i % block)}
                                      : (owner){(int64_t)(i % ranks), (int64_t)(i / ranks)};
    return (owner){o.rank, type == KERN_I32 ? (int32_t)o.index : o.index};
}

int64_t ref_jagged_bucketize(const kern_jagged *src, int64_t ranks, const int64_t *block_sizes,
                             const kern_jagged *dst, void *destinations, void *positions)
{
    const kern_dtype type = src->type;
    writer w = start_writing(dst);
    int64_t *offsets = ref_offsets(src);
    for (int64_t i = 0; destinations && i < src->count; i++)
        ref_store_integer(type, destinations, i, -1);
    for (int64_t rank = 0; rank < ranks; rank++) {
        for (int64_t s = 0; s < ref_segments(src); s++) {
            for (int64_t i = offsets[s]; i < offsets[s + 1]; i++) {
                const owner o = owner_of(type, ref_load_integer(type, src->values, i), ranks,
                                         block_sizes[s / src->batch]);
                if (o.rank != rank)
                    continue;
                const int64_t at = w.values;
                put_value(&w, src, i);
                if (dst->values)
                    ref_store_integer(type, dst->values, at, o.index);
                if (destinations)
                    ref_store_integer(type, destinations, i, at);
                if (positions)
                    ref_store_integer(type, positions, at, i - offsets[s]);
            }
            end_segment(&w);
        }
    }
    free(offsets);
    return finish_writing(&w);
}

int64_t ref_jagged_select(const kern_jagged *src, kern_dtype index_type, const void *indices,
                          const kern_jagged *dst)
{
    writer w = start_writing(dst);
    int64_t *offsets = ref_offsets(src);
    for (int64_t f = 0; f < dst->features; f++) {
        for (int64_t b = 0; b < dst->batch; b++) {
            const int64_t s = f * src->batch + ref_load_integer(index_type, indices, b);
            for (int64_t i = offsets[s]; i < offsets[s + 1]; i++)
                put_value(&w, src, i);
            end_segment(&w);
        }
    }
    free(offsets);
    return finish_writing(&w);
}

/* ---- Numbering and summing ---- */

void ref_permutation_invert(kern_dtype type, const void *permutation, int64_t n, void *inverse)
{
    for (int64_t i = 0; i < n; i++)
        ref_store_integer(type, inverse, ref_load_integer(type, permutation, i), i);
}

void ref_jagged_ranges(const kern_jagged *j, const void *firsts, const void *picks)
{
    int64_t *offsets = ref_offsets(j);
    for (int64_t i = 0; i < j->count; i++)
        ref_store_integer(j->type, j->values, i, 0);
    for (int64_t s = 0; s < ref_segments(j); s++) {
        uint64_t next = firsts ? (uint64_t)ref_load_integer(j->type, firsts,
                                                            picks ? ref_load_integer(j->type, picks, s) : s)
                               : 0;
        for (int64_t i = offsets[s]; i < offsets[s + 1]; i++)
            ref_store_integer(j->type, j->values, i, (int64_t)next++);
    }
    free(offsets);
}

void ref_jagged_sum(const kern_jagged *j, void *sums)
{
    const bool is_float = j->type <= KERN_BF16;
    int64_t *offsets = ref_offsets(j);
    for (int64_t s = 0; s < ref_segments(j); s++) {
        float real = 0;
        uint64_t whole = 0;
        for (int64_t i = offsets[s] * ref_dim(j); i < offsets[s + 1] * ref_dim(j); i++) {
            if (is_float)
                real += (float)ref_load(j->type, j->values, i);
            else
                whole += (uint64_t)ref_load_integer(j->type, j->values, i);
        }
        if (is_float)
            ref_store(j->type, sums, s, real);
        else
            ref_store_integer(j->type, sums, s, (int64_t)whole);
    }
    free(offsets);
}

/* ---- Dense arrays ---- */

void ref_jagged_to_dense(const kern_jagged *j, const int64_t *widths, double padding, void *dense)
{
    const int64_t bytes = value_bytes(j);
    char *pad = malloc((size_t)bytes), *next = dense;
    for (int64_t d = 0; d < ref_dim(j); d++)
        ref_store_number(j->type, pad, d, padding);
    int64_t *offsets = ref_offsets(j);
    for (int64_t s = 0; s < ref_segments(j); s++)
        for (int64_t i = offsets[s]; i < offsets[s] + widths[s / j->batch]; i++, next += bytes)
            memcpy(next, i < offsets[s + 1] ? value_of(j, i) : pad, (size_t)bytes);
    free(offsets);
    free(pad);
}

static void clear(kern_dtype type, void *array, int64_t n)
{
    if (array)
        memset(array, 0, (size_t)(n * ref_size(type)));
}

void ref_dense_to_jagged(const void *dense, const int64_t *widths, const kern_jagged *j)
{
    const char *next = dense;
    int64_t *offsets = ref_offsets(j);
    clear(j->type, j->values, j->count * ref_dim(j));
    for (int64_t s = 0; s < ref_segments(j); s++)
        for (int64_t i = offsets[s]; i < offsets[s] + widths[s / j->batch]; i++, next += value_bytes(j))
            if (i < offsets[s + 1])
                memcpy(value_of(j, i), next, (size_t)value_bytes(j));
    free(offsets);
}

/* ---- The product ---- */

/* One head of one segment: `length` rows of `dim` elements, of which the first starts at element `first`. */
typedef struct head {
    int64_t first, length, dim;
} head;

static head head_of(const kern_jagged *j, const int64_t *offsets, int64_t heads, int64_t width,
                    int64_t number)
{
    const int64_t s = number / heads, dim = ref_dim(j) / heads, length = offsets[s + 1] - offsets[s];
    return (head){offsets[s] * ref_dim(j) + number % heads * dim, length < width ? length : width, dim};
}

static float load(const kern_jagged *j, const void *array, int64_t i)
{
    return (float)ref_load(j->type, array, i);
}

void ref_jagged_product(const kern_jagged *j, int64_t heads, const void *vectors, int64_t width, void *out)
{
    int64_t *offsets = ref_offsets(j);
    for (int64_t n = 0; n < ref_segments(j) * heads; n++) {
        const head h = head_of(j, offsets, heads, width, n);
        for (int64_t d = 0; d < h.dim; d++) {
            float sum = 0;
            for (int64_t l = 0; l < h.length; l++)
                sum = fmaf(load(j, vectors, n * width + l), load(j, j->values, h.first + l * ref_dim(j) + d),
                           sum);
            ref_store(j->type, out, n * h.dim + d, sum);
        }
    }
    free(offsets);
}

enum { PARTIAL_SUMS = 16 };

static float total_of(float *partial)
{
    for (int half = PARTIAL_SUMS / 2; half > 0; half /= 2)
        for (int k = 0; k < half; k++)
            partial[k] += partial[k + half];
    return partial[0];
}

void ref_jagged_product_backward(const kern_jagged *j, int64_t heads, const void *vectors, int64_t width,
                                 const void *gradient, void *vector_gradient, void *value_gradient)
{
    int64_t *offsets = ref_offsets(j);
    clear(j->type, vector_gradient, ref_segments(j) * heads * width);
    clear(j->type, value_gradient, j->count * ref_dim(j));
    for (int64_t n = 0; n < ref_segments(j) * heads; n++) {
        const head h = head_of(j, offsets, heads, width, n);
        for (int64_t l = 0; l < h.length; l++) {
            const float factor = load(j, vectors, n * width + l);
            float partial[PARTIAL_SUMS] = {0};
            for (int64_t d = 0; d < h.dim; d++) {
                const int64_t element = h.first + l * ref_dim(j) + d;
                const float g = load(j, gradient, n * h.dim + d);
                partial[d % PARTIAL_SUMS] = fmaf(g, load(j, j->values, element), partial[d % PARTIAL_SUMS]);
                if (value_gradient)
                    ref_store(j->type, value_gradient, element, factor * g);
            }
            if (vector_gradient)
                ref_store(j->type, vector_gradient, n * width + l, total_of(partial));
        }
    }
    free(offsets);
}

double ref_product_in_double(const kern_jagged *j, int64_t heads, const void *vectors, int64_t width,
                             int64_t i, double *error)
{
    const int64_t n = i / (ref_dim(j) / heads);
    int64_t *offsets = ref_offsets(j);
    const head h = head_of(j, offsets, heads, width, n);
    free(offsets);
    double sum = *error = 0;
    for (int64_t l = 0; l < h.length; l++) {
        const double term = ref_load(j->type, vectors, n * width + l) *
                            ref_load(j->type, j->values, h.first + l * ref_dim(j) + i % h.dim);
        sum += term;
        *error += fabs(term) * (double)(h.length + 1) * 0x1p-24;
    }
    return sum;
}

/* ---- Columns ---- */

static void copy_columns(const kern_rows *src, int64_t from, const kern_rows *dst, int64_t to, int64_t width)
{
    const int64_t size = ref_size((kern_dtype)dst->format);
    for (int64_t r = 0; r < dst->count; r++)
        memcpy(row_of(dst, r) + to * size, row_of(src, r) + from * size, (size_t)(width * size));
}

void ref_columns_concat(const kern_rows *srcs, int64_t src_count, const kern_rows *dst)
{
    int64_t column = 0;
    for (const kern_rows *src = srcs; src < srcs + src_count; column += src++->dim)
        copy_columns(src, 0, dst, column, src->dim);
}

void ref_columns_permute(const kern_rows *src, const int64_t *widths, const int64_t *permutation,
                         int64_t blocks, kern_permute_direction direction, const kern_rows *dst)
{
    for (int64_t i = 0, permuted = 0; i < blocks; permuted += widths[permutation[i++]]) {
        int64_t original = 0;
        for (int64_t k = 0; k < permutation[i]; k++)
            original += widths[k];
        if (direction == KERN_PERMUTE_FORWARD)
            copy_columns(src, original, dst, permuted, widths[permutation[i]]);
        else
            copy_columns(src, permuted, dst, original, widths[permutation[i]]);
    }
}
