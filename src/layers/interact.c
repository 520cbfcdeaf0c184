#include "cpu/layers/drivers.h"
#include "entry/arguments.h"
#include "profile/logged_call.h"

/* Fills in all of the job but `src_gradient`. */
static kern_status read_job(const kern_rows *src, int64_t features, const kern_rows *dst, kerni_array *srcs,
                            kerni_array *dsts, kerni_interact_job *job)
{
    KERNI_TRY(kerni_read_matrix(src, false, &job->src, srcs));
    KERNI_TRY(kerni_read_matrix(dst, false, &job->dst, dsts));
    KERNI_REQUIRE(features >= 1 && features <= KERNI_MAX_PARTS && src->dim % features == 0,
                  "features must be in [1, 2^24] and divide src->dim, %" PRId64 ", but is %" PRId64, src->dim,
                  features);
    job->features = features;
    job->dim = src->dim / features;
    return kerni_check_size(dsts->name, dst, src->count, job->dim + kerni_pairs_before(features));
}

kern_status kern_interact(kern_context *ctx, const kern_rows *src, int64_t features, const kern_rows *dst)
{
    KERNI_LOG(kern_interact, ctx, src, features, dst);
    kerni_interact_job job = {0};
    kerni_array arrays[] = {{.name = "dst"}, {.name = "src"}};
    KERNI_TRY(read_job(src, features, dst, &arrays[1], &arrays[0], &job));
    KERNI_REQUIRE_ARRAYS(arrays, 1);
    return src->count > 0 ? KERNI_KERNEL(ctx, interact)(ctx, &job) : KERN_OK;
}

kern_status kern_interact_backward(kern_context *ctx, const kern_rows *src, int64_t features,
                                   const kern_rows *dst_gradient, const kern_rows *src_gradient)
{
    KERNI_LOG(kern_interact_backward, ctx, src, features, dst_gradient, src_gradient);
    kerni_interact_job job;
    kerni_array arrays[] = {{.name = "src_gradient"}, {.name = "src"}, {.name = "dst_gradient"}};
    KERNI_TRY(read_job(src, features, dst_gradient, &arrays[1], &arrays[2], &job));
    KERNI_TRY(kerni_read_matrix(src_gradient, false, &job.src_gradient, &arrays[0]));
    KERNI_TRY(kerni_check_size("src_gradient", src_gradient, src->count, src->dim));
    KERNI_REQUIRE_ARRAYS(arrays, 1);
    return src->count > 0 ? KERNI_KERNEL(ctx, interact_backward)(ctx, &job) : KERN_OK;
}
