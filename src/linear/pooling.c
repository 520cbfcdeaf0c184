/* Pooling images of codes. */
#include "jobs/pooling.h"
#include "entry/strides.h"
#include "linear/images.h"
#include "profile/logged_call.h"

/* Converts the strides to bytes, and checks that the arrays are given, apart, and for the CPU. */
static kern_status check_arrays(const kern_context *ctx, kerni_pooling_job *job)
{
    const kerni_windows *windows = &job->windows;
    kerni_array arrays[] = {{"dst", job->dst.data, 0}, {"src", job->src.data, 0}};
    KERNI_TRY(kerni_check_stride("dst_stride", kerni_dtype_size(job->dst.type),
                                 windows->samples * windows->output_pixels, windows->channels,
                                 &job->dst.stride, &arrays[0]));
    KERNI_TRY(kerni_check_stride("src_stride", 1, windows->samples * windows->input_pixels, windows->channels,
                                 &job->src.stride, &arrays[1]));
    KERNI_REQUIRE_ARRAYS(arrays, 1);
    if (!kerni_on_cpu(ctx))
        return KERNI_FAIL(KERN_UNSUPPORTED, "pooling images is for the CPU, but ctx is a GPU context");
    return KERN_OK;
}

kern_status kern_max_pool(kern_context *ctx, const kern_windows *windows, kern_dtype type, const void *src,
                          int64_t src_stride, void *dst, int64_t dst_stride)
{
    KERNI_LOG(kern_max_pool, ctx, windows, type, src, src_stride, dst, dst_stride);
    kerni_pooling_job job = {.src = {.type = type, .data = (char *)src, .stride = src_stride},
                             .dst = {.type = type, .data = dst, .stride = dst_stride}};
    KERNI_TRY(kerni_read_windows(windows, KERN_WINDOWS_CEIL, &job.windows));
    KERNI_REQUIRE(kerni_is_byte(type), "type must be u8 or i8, not %s", kerni_dtype_name(type));
    KERNI_TRY(check_arrays(ctx, &job));
    if (job.windows.samples > 0)
        kerni_cpu_max_pool(ctx, &job);
    return KERN_OK;
}

kern_status kern_average_pool(kern_context *ctx, const kern_windows *windows, kern_dtype src_type,
                              const void *src, int64_t src_stride, kern_dtype dst_type, void *dst,
                              int64_t dst_stride, const kern_average_pool_options *options)
{
    KERNI_LOG(kern_average_pool, ctx, windows, src_type, src, src_stride, dst_type, dst, dst_stride, options);
    kern_average_pool_options ours;
    KERNI_TRY(kerni_read_sized("options", options, &ours, sizeof ours));
    KERNI_REQUIRE_UNSET("options", ours.reserved);
    KERNI_REQUIRE(ours.counts_padding == 0 || ours.counts_padding == 1,
                  "options->counts_padding must be 0 or 1, not %d", ours.counts_padding);
    kerni_pooling_job job = {.src = {.type = src_type, .data = (char *)src, .stride = src_stride},
                             .dst = {.type = dst_type, .data = dst, .stride = dst_stride},
                             .counts_padding = ours.counts_padding};
    KERNI_TRY(kerni_read_windows(windows, KERN_WINDOWS_CEIL, &job.windows));
    KERNI_REQUIRE(job.windows.taps <= KERNI_MOST_AVERAGED_TAPS,
                  "windows must have at most 2^23 taps for a mean, not %" PRId64, job.windows.taps);
    KERNI_REQUIRE(kerni_is_byte(src_type), "src_type must be u8 or i8, not %s", kerni_dtype_name(src_type));
    KERNI_REQUIRE(dst_type == KERN_F32 || kerni_is_byte(dst_type), "dst_type must be f32, u8 or i8, not %s",
                  kerni_dtype_name(dst_type));
    KERNI_TRY(kerni_read_codes("options->src_qparams", ours.src_qparams, &job.src));
    KERNI_TRY(kerni_read_codes("options->dst_qparams", ours.dst_qparams, &job.dst));
    KERNI_TRY(check_arrays(ctx, &job));
    if (job.windows.samples > 0)
        kerni_cpu_average_pool(ctx, &job);
    return KERN_OK;
}
