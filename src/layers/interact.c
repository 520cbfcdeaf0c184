/* DLRM's feature interaction, the dot products of all pairs of a sample's vectors, and its backward. */
#include "cpu/layers/drivers.h"
#include "entry/arguments.h"
#include "profile/logged_call.h"

/* Fills in all of the job but `src_gradient`. */
static kern_status read_job(const kern_rows *src, int64_t features, kern_pair_order order,
                            const kern_rows *dst, kerni_array *src_extent, kerni_array *dst_extent,
                            kerni_interact_job *job)
{
    KERNI_TRY(kerni_read_matrix(src, false, &job->src, src_extent));
    KERNI_TRY(kerni_read_matrix(dst, false, &job->dst, dst_extent));
    KERNI_REQUIRE(features >= 1 && features <= KERNI_MAX_PARTS && src->dim % features == 0,
                  "features must be in [1, 2^24] and divide src->dim, %" PRId64 ", but is %" PRId64, src->dim,
                  features);
    KERNI_REQUIRE_ENUM("order", order, KERN_PAIRS_UPPER);
    job->order = order;
    job->features = features;
    job->dim = src->dim / features;
    return kerni_check_size(dst_extent->name, dst, src->count, job->dim + kerni_pairs_before(features));
}

static kern_status forward(kern_context *ctx, const kern_rows *src, int64_t features, kern_pair_order order,
                           const kern_rows *dst)
{
    kerni_interact_job job = {0};
    kerni_array src_extent = {.name = "src"}, dst_extent = {.name = "dst"};
    KERNI_TRY(read_job(src, features, order, dst, &src_extent, &dst_extent, &job));
    const kerni_array arrays[] = {dst_extent, src_extent};
    KERNI_REQUIRE_ARRAYS(arrays, 1);
    return src->count > 0 ? KERNI_KERNEL(ctx, interact)(ctx, &job) : KERN_OK;
}

static kern_status backward(kern_context *ctx, const kern_rows *src, int64_t features, kern_pair_order order,
                            const kern_rows *dst_gradient, const kern_rows *src_gradient)
{
    kerni_interact_job job;
    kerni_array src_extent = {.name = "src"}, dst_gradient_extent = {.name = "dst_gradient"},
                src_gradient_extent = {.name = "src_gradient"};
    KERNI_TRY(read_job(src, features, order, dst_gradient, &src_extent, &dst_gradient_extent, &job));
    KERNI_TRY(kerni_read_matrix(src_gradient, false, &job.src_gradient, &src_gradient_extent));
    KERNI_TRY(kerni_check_size("src_gradient", src_gradient, src->count, src->dim));
    const kerni_array arrays[] = {src_gradient_extent, src_extent, dst_gradient_extent};
    KERNI_REQUIRE_ARRAYS(arrays, 1);
    return src->count > 0 ? KERNI_KERNEL(ctx, interact_backward)(ctx, &job) : KERN_OK;
}

kern_status kern_interact(kern_context *ctx, const kern_rows *src, int64_t features, const kern_rows *dst)
{
    KERNI_LOG(kern_interact, ctx, src, features, dst);
    return forward(ctx, src, features, KERN_PAIRS_LOWER, dst);
}

kern_status kern_interact_backward(kern_context *ctx, const kern_rows *src, int64_t features,
                                   const kern_rows *dst_gradient, const kern_rows *src_gradient)
{
    KERNI_LOG(kern_interact_backward, ctx, src, features, dst_gradient, src_gradient);
    return backward(ctx, src, features, KERN_PAIRS_LOWER, dst_gradient, src_gradient);
}

kern_status kern_interact_ordered(kern_context *ctx, const kern_rows *src, int64_t features,
                                  kern_pair_order order, const kern_rows *dst)
{
    KERNI_LOG(kern_interact_ordered, ctx, src, features, order, dst);
    return forward(ctx, src, features, order, dst);
}

kern_status kern_interact_ordered_backward(kern_context *ctx, const kern_rows *src, int64_t features,
                                           kern_pair_order order, const kern_rows *dst_gradient,
                                           const kern_rows *src_gradient)
{
    KERNI_LOG(kern_interact_ordered_backward, ctx, src, features, order, dst_gradient, src_gradient);
    return backward(ctx, src, features, order, dst_gradient, src_gradient);
}
