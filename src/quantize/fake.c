/* Fake quantization, which quantizes and dequantizes in one pass, and its gradient. */
#include "cpu/quantize/drivers.h"
#include "profile/logged_call.h"
#include "quantize/checks.h"

KERNI_INLINE kern_status start_job(kern_dtype type, const void *src, void *dst, kern_dtype code_type,
                                   kerni_map_job *job)
{
    KERNI_REQUIRE_FLOAT(type);
    KERNI_REQUIRE_CODE(code_type);
    *job = kerni_map(type, src, type, dst, code_type);
    return KERN_OK;
}

KERNI_INLINE kern_status forward(kern_context *ctx, const kerni_map_job *job)
{
    KERNI_TRY(kerni_check_map_arrays(job, "dst"));
    return KERNI_KERNEL(ctx, fake_quantize)(ctx, job);
}

KERNI_INLINE kern_status backward(kern_context *ctx, kerni_map_job *job, const void *dst_grad)
{
    KERNI_TRY(kerni_check_map_arrays(job, "src_grad"));
    int64_t bytes = kerni_elements(job->shape) * kerni_dtype_size(job->src_type);
    const kerni_array gradients[] = {{"src_grad", job->dst, bytes}, {"dst_grad", dst_grad, bytes}};
    KERNI_REQUIRE_ARRAYS(gradients, 1);
    job->gradient = dst_grad;
    return KERNI_KERNEL(ctx, fake_quantize_backward)(ctx, job);
}

kern_status kern_fake_quantize(kern_context *ctx, kern_dtype type, const void *src, void *dst, int64_t n,
                               kern_dtype code_type, const kern_qparams *params)
{
    KERNI_LOG(kern_fake_quantize, ctx, type, src, dst, n, code_type, params);
    kerni_map_job job;
    KERNI_TRY(start_job(type, src, dst, code_type, &job));
    KERNI_TRY(kerni_check_per_tensor(n, params, &job));
    return forward(ctx, &job);
}

kern_status kern_fake_quantize_channels(kern_context *ctx, kern_dtype type, const void *src, void *dst,
                                        int64_t outer, int64_t channels, int64_t inner, kern_dtype code_type,
                                        const kern_channel_qparams *params)
{
    KERNI_LOG(kern_fake_quantize_channels, ctx, type, src, dst, outer, channels, inner, code_type, params);
    kerni_map_job job;
    KERNI_TRY(start_job(type, src, dst, code_type, &job));
    KERNI_TRY(kerni_check_per_channel(outer, channels, inner, params, &job));
    return forward(ctx, &job);
}

kern_status kern_fake_quantize_backward(kern_context *ctx, kern_dtype type, const void *src,
                                        const void *dst_grad, void *src_grad, int64_t n, kern_dtype code_type,
                                        const kern_qparams *params)
{
    KERNI_LOG(kern_fake_quantize_backward, ctx, type, src, dst_grad, src_grad, n, code_type, params);
    kerni_map_job job;
    KERNI_TRY(start_job(type, src, src_grad, code_type, &job));
    KERNI_TRY(kerni_check_per_tensor(n, params, &job));
    return backward(ctx, &job, dst_grad);
}

kern_status kern_fake_quantize_backward_channels(kern_context *ctx, kern_dtype type, const void *src,
                                                 const void *dst_grad, void *src_grad, int64_t outer,
                                                 int64_t channels, int64_t inner, kern_dtype code_type,
                                                 const kern_channel_qparams *params)
{
    KERNI_LOG(kern_fake_quantize_backward_channels, ctx, type, src, dst_grad, src_grad, outer, channels,
              inner, code_type, params);
    kerni_map_job job;
    KERNI_TRY(start_job(type, src, src_grad, code_type, &job));
    KERNI_TRY(kerni_check_per_channel(outer, channels, inner, params, &job));
    return backward(ctx, &job, dst_grad);
}
