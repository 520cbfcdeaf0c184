/* The product of a dense vector and a segment's matrix of values, for each head of each segment, and its
 * gradients. */
#include "cpu/sparse/kernels.h"
#include "cpu/vec/columns.h"
#include "cpu/vec/row_sum.h"

/* Values of more than PREFETCH_FROM_BYTES in all are prefetched, at a distance of BYTES_AHEAD. */
enum { PREFETCH_FROM_BYTES = 8 << 20, BYTES_AHEAD = 8192 };

/* One head of one segment. */
typedef struct head {
    const char *vector, *values;
    int64_t used, dim, stride_bytes; /* `used` counts the segment's values within the vector's width */
} head;

/* Computes up to four `vectors` of the head's output, from `col` on. Each vector has `count` columns. */
VEC_INLINE void sum_panel(kern_dtype type, const head *h, int64_t col, int vectors, int64_t count, char *out)
{
    vf32 sums[4] = {vf32_splat(0), vf32_splat(0), vf32_splat(0), vf32_splat(0)};
    for (int64_t l = 0; l < h->used; l++) {
        const vf32 factor = vf32_splat_as(type, h->vector + l * kerni_dtype_size(type));
        UNROLL
        for (int k = 0; k < vectors; k++)
            sums[k] = vf32_fma(
                factor, load_columns(type, h->values + l * h->stride_bytes, col + k * VEC_LANES, count),
                sums[k]);
    }
    UNROLL
    for (int k = 0; k < vectors; k++)
        store_columns(type, out, col + k * VEC_LANES, count, sums[k]);
}

VEC_INLINE void multiply(kern_dtype type, const head *h, char *out)
{
    int64_t col = 0;
    for (; col + 4 * VEC_LANES <= h->dim; col += 4 * VEC_LANES)
        sum_panel(type, h, col, 4, VEC_LANES, out);
    for (; col + 2 * VEC_LANES <= h->dim; col += 2 * VEC_LANES)
        sum_panel(type, h, col, 2, VEC_LANES, out);
    for (; col < h->dim; col += VEC_LANES)
        sum_panel(type, h, col, 1, kerni_min(VEC_LANES, h->dim - col), out);
}

VEC_INLINE float dot(kern_dtype type, const char *a, const char *b, int64_t dim)
{
    vf32 partial[SUM_VECTORS];
    EACH_SUM_VECTOR (k)
        partial[k] = vf32_splat(0);
    int64_t col = 0;
    for (; col + VEC_LANES <= dim; col += VEC_LANES) {
        partial[0] = vf32_fma(load_columns(type, a, col, VEC_LANES), load_columns(type, b, col, VEC_LANES),
                              partial[0]);
        rotate(partial);
    }
    if (col < dim)
        partial[0] = vf32_fma(load_columns(type, a, col, dim - col), load_columns(type, b, col, dim - col),
                              partial[0]);
    return total_of(partial) + 0.0F;
}

VEC_INLINE void find_vector_gradient(kern_dtype type, const head *h, const char *gradient, int64_t width,
                                     char *result)
{
    const int64_t size = kerni_dtype_size(type);
    for (int64_t first = 0; first < h->used; first += VEC_LANES) {
        const int64_t count = kerni_min(VEC_LANES, h->used - first);
        float dots[VEC_LANES] = {0};
        for (int64_t l = 0; l < count; l++)
            dots[l] = dot(type, gradient, h->values + (first + l) * h->stride_bytes, h->dim);
        store_columns(type, result, first, count, vf32_load(dots));
    }
    memset(result + h->used * size, 0, (size_t)((width - h->used) * size));
}

VEC_INLINE void scale_columns(kern_dtype type, vf32 factor, const char *from, int64_t col, int64_t count,
                              char *to)
{
    store_columns(type, to, col, count, vf32_mul(factor, load_columns(type, from, col, count)));
}

VEC_INLINE void find_value_gradient(kern_dtype type, const head *h, const char *gradient, char *result)
{
    for (int64_t l = 0; l < h->used; l++) {
        char *row = result + l * h->stride_bytes;
        const vf32 factor = vf32_splat_as(type, h->vector + l * kerni_dtype_size(type));
        int64_t col = 0;
        for (; col + VEC_LANES <= h->dim; col += VEC_LANES)
            scale_columns(type, factor, gradient, col, VEC_LANES, row);
        if (col < h->dim)
            scale_columns(type, factor, gradient, col, h->dim - col, row);
    }
}

/* Adds `bytes` to a pointer. An empty array may be NULL, to which C forbids adding even 0. */
KERNI_INLINE char *past(const void *array, int64_t bytes)
{
    return bytes ? (char *)array + bytes : (char *)array;
}

VEC_INLINE void run_segment(kern_dtype type, const kerni_product_job *job, int64_t segment, int64_t begin,
                            int64_t end)
{
    const int64_t size = kerni_dtype_size(type), head_bytes = job->head_dim * size,
                  stride = job->heads * head_bytes;
    const int64_t used = kerni_min(end - begin, job->width);
    const bool prefetch = job->jagged.array.count * stride > PREFETCH_FROM_BYTES;
    for (int64_t number = 0; number < job->heads; number++) {
        const int64_t row = segment * job->heads + number,
                      in_values = used ? begin * stride + number * head_bytes : 0;
        const head h = {.vector = past(job->vectors, row * job->width * size),
                        .values = past(job->jagged.array.values, in_values),
                        .used = used,
                        .dim = job->head_dim,
                        .stride_bytes = stride};
        /* The heads' strides hide the stream from the hardware's prefetcher, so each head prefetches its part
         * of what comes later. */
        const int64_t part = used * head_bytes, later = begin * stride + number * part + BYTES_AHEAD;
        if (prefetch)
            vec_prefetch_run(job->jagged.array.values, later, part);
        if (prefetch && job->value_gradient)
            vec_prefetch_run(job->value_gradient, later, part);
        if (job->out)
            multiply(type, &h, past(job->out, row * head_bytes));
        if (job->vector_gradient)
            find_vector_gradient(type, &h, past(job->gradient, row * head_bytes), job->width,
                                 past(job->vector_gradient, row * job->width * size));
        if (job->value_gradient)
            find_value_gradient(type, &h, past(job->gradient, row * head_bytes),
                                past(job->value_gradient, in_values));
    }
    if (job->value_gradient && begin + used < end)
        memset(past(job->value_gradient, (begin + used) * stride), 0,
               (size_t)((end - begin - used) * stride));
}

void VEC_KERNEL(jagged_product)(const kerni_product_job *job, const int64_t *offsets, kerni_span segments)
{
    const kerni_product_job own = *job; /* a copy that no store can alias */
    for (int64_t s = segments.begin; s < segments.end; s++) {
        if (own.jagged.array.type == KERN_F32)
            run_segment(KERN_F32, &own, s, offsets[s], offsets[s + 1]);
        else if (own.jagged.array.type == KERN_F16)
            run_segment(KERN_F16, &own, s, offsets[s], offsets[s + 1]);
        else
            run_segment(KERN_BF16, &own, s, offsets[s], offsets[s + 1]);
    }
}
