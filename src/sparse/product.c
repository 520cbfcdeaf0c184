/* The product of dense vectors and a jagged array's segments, and its backward. */
#include "cpu/sparse/drivers.h"
#include "profile/logged_call.h"
#include "sparse/checks.h"

static kern_status run(kern_context *ctx, const kern_jagged *jagged, bool is_backward, kerni_product_job *job)
{
    kerni_jagged_arrays own;
    KERNI_TRY(kerni_read_source(KERNI_IN_JAGGED, jagged, &job->jagged, &own));
    jagged = &job->jagged.array;
    const int64_t heads = job->heads, width = job->width, segments = kerni_segment_count(jagged);
    KERNI_REQUIRE_FLOAT(jagged->type);
    KERNI_REQUIRE(heads >= 1 && jagged->dim % heads == 0,
                  "heads must divide jagged->dim, %" PRId64 ", and %" PRId64 " does not", jagged->dim, heads);
    KERNI_REQUIRE_LENGTH(width);
    KERNI_REQUIRE(kerni_product_fits(segments, jagged->dim) && kerni_product_fits(segments * heads, width),
                  "width or jagged->dim is too large: an array would exceed 2^56 elements");
    job->head_dim = jagged->dim / heads;
    const int64_t vector_bytes = segments * heads * width * kerni_dtype_size(jagged->type),
                  out_bytes = segments * kerni_value_bytes(jagged);
    const kerni_array arrays[] = {{"out", job->out, is_backward ? 0 : out_bytes},
                                  kerni_optional("vector_gradient", job->vector_gradient, vector_bytes),
                                  kerni_optional("value_gradient", job->value_gradient, own.values.bytes),
                                  {"gradient", job->gradient, is_backward ? out_bytes : 0},
                                  {"vectors", job->vectors, vector_bytes},
                                  own.bounds,
                                  own.values};
    KERNI_REQUIRE_ARRAYS(arrays, 3);
    return KERNI_KERNEL(ctx, jagged_product)(ctx, job);
}

kern_status kern_jagged_product(kern_context *ctx, const kern_jagged *jagged, int64_t heads,
                                const void *vectors, int64_t width, void *out)
{
    KERNI_LOG(kern_jagged_product, ctx, jagged, heads, vectors, width, out);
    return run(ctx, jagged, false,
               &(kerni_product_job){.heads = heads, .width = width, .vectors = vectors, .out = out});
}

kern_status kern_jagged_product_backward(kern_context *ctx, const kern_jagged *jagged, int64_t heads,
                                         const void *vectors, int64_t width, const void *gradient,
                                         void *vector_gradient, void *value_gradient)
{
    KERNI_LOG(kern_jagged_product_backward, ctx, jagged, heads, vectors, width, gradient, vector_gradient,
              value_gradient);
    kerni_product_job job = {.heads = heads,
                             .width = width,
                             .vectors = vectors,
                             .gradient = gradient,
                             .vector_gradient = vector_gradient,
                             .value_gradient = value_gradient};
    return run(ctx, jagged, true, &job);
}
