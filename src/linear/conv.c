/* Applying a convolution. cpu/linear/conv/kernels.h explains how it runs on the packed GEMM. */
#include "entry/strides.h"
#include "linear/images.h"
#include "profile/logged_call.h"

static kern_status check_types(const kerni_conv_job *job)
{
    const kern_dtype src_type = job->src.type, dst_type = job->dst.type, residual_type = job->residual.type;
    KERNI_REQUIRE(job->weights->type == KERN_I8, "weights must have been packed from i8 or u8 codes");
    KERNI_REQUIRE(src_type == KERN_F32 || kerni_is_byte(src_type), "src_type must be f32, u8 or i8, not %s",
                  kerni_dtype_name(src_type));
    KERNI_TRY(kerni_check_dst_type(src_type, dst_type));
    KERNI_REQUIRE(residual_type == KERN_F32 || kerni_is_byte(residual_type) ||
                      (!residual_type && !job->residual.data),
                  "options->residual_type must be f32, u8 or i8, not %s", kerni_dtype_name(residual_type));
    KERNI_REQUIRE(residual_type || !job->residual.stride,
                  "options->residual_stride must be 0 without a residual");
    KERNI_REQUIRE_ENUM("options->activation", job->activation, KERN_ACTIVATION_SILU);
    KERNI_REQUIRE(!job->integer_bias || kerni_is_byte(src_type),
                  "options->integer_bias must be NULL for a src of f32");
    if (dst_type != KERN_I32) {
        KERNI_REQUIRE(job->weights->has_scales, "weights were packed with no scale, so dst_type must be i32");
        return KERN_OK;
    }
    KERNI_REQUIRE(job->activation <= KERN_ACTIVATION_RELU,
                  "options->activation must be none or ReLU for a dst of i32");
    KERNI_REQUIRE(!job->bias, "options->bias must be NULL for a dst of i32, which takes an integer_bias");
    KERNI_REQUIRE(!residual_type, "options->residual must be NULL for a dst of i32");
    return KERN_OK;
}

static kern_status check_groups(const kerni_conv_job *job)
{
    const int64_t groups = job->groups, channels = job->windows.channels, taps = job->windows.taps;
    const kern_weights *w = job->weights;
    KERNI_REQUIRE(groups >= 1 && channels % groups == 0 && w->outputs % groups == 0,
                  "options->groups must divide the %" PRId64 " channels and the %" PRId64
                  " outputs, but is %" PRId64,
                  channels, w->outputs, groups);
    KERNI_REQUIRE(kerni_capped_product(taps, channels / groups) == w->inputs,
                  "weights have %" PRId64 " inputs, but a window has %" PRId64 " taps of %" PRId64
                  " channels in a group",
                  w->inputs, taps, channels / groups);
    return KERN_OK;
}

/* Converts the strides to bytes, and checks that the arrays are given and apart. */
static kern_status check_arrays(kerni_conv_job *job)
{
    const kerni_windows *windows = &job->windows;
    const int64_t outputs = job->weights->outputs, dst_pixels = windows->samples * windows->output_pixels;
    kerni_array arrays[] = {{"dst", job->dst.data, 0},
                            {"src", job->src.data, 0},
                            {"options->residual", job->residual.data, 0},
                            kerni_optional("options->bias", job->bias, 4 * outputs),
                            kerni_optional("options->integer_bias", job->integer_bias, 4 * outputs),
                            {"weights", job->weights->data, job->weights->bytes}};
    KERNI_TRY(kerni_check_stride("dst_stride", kerni_dtype_size(job->dst.type), dst_pixels, outputs,
                                 &job->dst.stride, &arrays[0]));
    KERNI_TRY(kerni_check_stride("src_stride", kerni_dtype_size(job->src.type),
                                 windows->samples * windows->input_pixels, windows->channels,
                                 &job->src.stride, &arrays[1]));
    if (job->residual.type)
        KERNI_TRY(kerni_check_stride("options->residual_stride", kerni_dtype_size(job->residual.type),
                                     dst_pixels, outputs, &job->residual.stride, &arrays[2]));
    if (job->residual.data == job->dst.data && job->residual.type == job->dst.type &&
        job->residual.stride == job->dst.stride)
        arrays[2].bytes = 0; /* each element is read before it is written */
    KERNI_REQUIRE_ARRAYS(arrays, 1);
    return KERN_OK;
}

kern_status kern_conv(kern_context *ctx, const kern_weights *weights, const kern_windows *windows,
                      kern_dtype src_type, const void *src, int64_t src_stride, kern_dtype dst_type,
                      void *dst, int64_t dst_stride, const kern_conv_options *options)
{
    KERNI_LOG(kern_conv, ctx, weights, windows, src_type, src, src_stride, dst_type, dst, dst_stride,
              options);
    KERNI_REQUIRE(weights, "weights must not be NULL");
    kern_conv_options ours;
    KERNI_TRY(kerni_read_sized("options", options, &ours, sizeof ours));
    kerni_conv_job job = {.weights = weights,
                          .groups = ours.groups ? ours.groups : 1,
                          .src = {.type = src_type, .data = (char *)src, .stride = src_stride},
                          .dst = {.type = dst_type, .data = dst, .stride = dst_stride},
                          .residual = {.type = ours.residual_type,
                                       .data = (char *)ours.residual,
                                       .stride = ours.residual_stride},
                          .bias = ours.bias,
                          .integer_bias = ours.integer_bias,
                          .activation = ours.activation};
    KERNI_TRY(kerni_read_windows(windows, KERN_WINDOWS_TRANSPOSED, &job.windows));
    KERNI_TRY(check_types(&job));
    KERNI_TRY(check_groups(&job));
    kern_qparams unscaled;
    if (dst_type == KERN_I32 && ours.src_qparams) {
        unscaled = *ours.src_qparams;
        unscaled.scale = 1;
        ours.src_qparams = &unscaled;
    }
    KERNI_TRY(kerni_read_codes("options->src_qparams", ours.src_qparams, &job.src));
    KERNI_TRY(kerni_read_codes("options->dst_qparams", ours.dst_qparams, &job.dst));
    KERNI_TRY(kerni_read_codes("options->residual_qparams", ours.residual_qparams, &job.residual));
    if (job.activation == KERN_ACTIVATION_RELU)
        job.dst.codes.qmin = job.dst.codes.zero_point;
    KERNI_TRY(check_arrays(&job));
    KERNI_REQUIRE_CPU(ctx);
    if (job.windows.samples == 0)
        return KERN_OK;
    return kerni_is_depthwise(&job) ? kerni_cpu_depthwise(ctx, &job) : kerni_cpu_conv(ctx, &job);
}
