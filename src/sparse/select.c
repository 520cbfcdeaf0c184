/* Selecting the same segments from each feature of a jagged array, and the gradient of that. */
#include "cpu/sparse/drivers.h"
#include "profile/logged_call.h"
#include "sparse/checks.h"

kern_status kern_jagged_select(kern_context *ctx, const kern_jagged *src, kern_dtype index_type,
                               const void *indices, const kern_jagged *dst, int64_t *needed)
{
    KERNI_LOG(kern_jagged_select, ctx, src, index_type, indices, dst, needed);
    kerni_permute_job job = {.permutation_type = index_type, .permutation = indices, .needed = needed};
    kerni_jagged_arrays in, out = KERNI_ARRAYS_OF("dst->");
    KERNI_TRY(kerni_read_source(KERNI_IN_SRC, src, &job.src, &in));
    KERNI_TRY(kerni_read_jagged("dst", dst, KERNI_OUTPUT, &job.dst, &out));
    kern_jagged like = job.src.array;
    like.batch = job.dst.batch;
    KERNI_TRY(kerni_check_like(&like, like.features, &job.dst));
    KERNI_REQUIRE_INDEX(index_type);
    KERNI_REQUIRE(like.count <= INT64_MAX / kerni_max(like.batch, 1),
                  "dst->batch is too large: so many copies of src->count would overflow");
    const kerni_array arrays[] = {
        out.bounds, out.values, out.weights, kerni_optional("needed", needed, 8),
        in.bounds,  in.values,  in.weights,  {"indices", indices, like.batch * kerni_dtype_size(index_type)}};
    KERNI_REQUIRE_ARRAYS(arrays, 4);
    if (needed && !job.dst.values)
        job.dst.count = KERNI_BOUNDS_ONLY;
    return KERNI_KERNEL(ctx, jagged_select)(ctx, &job);
}

kern_status kern_jagged_select_backward(kern_context *ctx, const kern_jagged *jagged, kern_dtype index_type,
                                        const void *indices, int64_t index_count, const void *gradient,
                                        int64_t gradient_count)
{
    KERNI_LOG(kern_jagged_select_backward, ctx, jagged, index_type, indices, index_count, gradient,
              gradient_count);
    kerni_select_backward_job job = {.index_type = index_type,
                                     .indices = indices,
                                     .index_count = index_count,
                                     .gradient = gradient,
                                     .gradient_count = gradient_count};
    kerni_jagged_arrays own;
    KERNI_TRY(kerni_read_source(KERNI_IN_JAGGED, jagged, &job.jagged, &own));
    jagged = &job.jagged.array;
    KERNI_REQUIRE_FLOAT(jagged->type);
    KERNI_REQUIRE_INDEX(index_type);
    KERNI_REQUIRE_LENGTH(index_count);
    KERNI_REQUIRE_LENGTH(gradient_count);
    KERNI_REQUIRE(kerni_product_fits(jagged->features, index_count) &&
                      jagged->count <= INT64_MAX / kerni_max(index_count, 1),
                  "index_count is too large: so many copies of the segments would overflow");
    KERNI_REQUIRE(kerni_product_fits(jagged->dim, gradient_count),
                  "gradient_count is too large: the elements exceed 2^56");
    const kerni_array arrays[] = {own.values,
                                  own.bounds,
                                  {"indices", indices, index_count * kerni_dtype_size(index_type)},
                                  {"gradient", gradient, gradient_count * kerni_value_bytes(jagged)}};
    KERNI_REQUIRE_ARRAYS(arrays, 1);
    return KERNI_KERNEL(ctx, jagged_select_backward)(ctx, &job);
}
