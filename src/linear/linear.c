/* Applying a linear layer. cpu/linear/kernels.h explains the packed GEMM. */
#include "entry/strides.h"
#include "jobs/weight_groups.h"
#include "linear/checks.h"
#include "profile/logged_call.h"

/* Checks the parameters of a `dst` of codes, and copies them to the job. ReLU becomes a higher `qmin`. */
static kern_status read_dst_codes(kerni_linear_job *job)
{
    kern_qparams *codes = &job->dst_codes;
    KERNI_REQUIRE(!job->options.dst_qparams == !kerni_is_byte(job->dst_type),
                  "options->dst_qparams must%s be NULL for a dst of %s",
                  job->options.dst_qparams ? "" : " not", kerni_dtype_name(job->dst_type));
    if (!job->options.dst_qparams)
        return KERN_OK;
    KERNI_TRY(
        kerni_read_byte_qparams("options->dst_qparams", job->dst_type, job->options.dst_qparams, codes));
    if (job->options.activation == KERN_ACTIVATION_RELU)
        codes->qmin = codes->zero_point;
    return KERN_OK;
}

static kern_status check_types(kerni_linear_job *job)
{
    const kern_dtype src_type = job->src_type, dst_type = job->dst_type;
    const kern_linear_options *options = &job->options;
    KERNI_REQUIRE(src_type == KERN_F32 || (kerni_is_byte(src_type) && job->weights->type == KERN_I8),
                  "src_type must be f32%s, not %s",
                  job->weights->type == KERN_I8 ? ", u8 or i8"
                  : job->weights->group_size    ? " for weights in groups"
                                                : " for float weights",
                  kerni_dtype_name(src_type));
    KERNI_TRY(kerni_check_dst_type(src_type, dst_type));
    KERNI_REQUIRE_UNSET("options", options->reserved);
    KERNI_REQUIRE_ENUM("options->activation", options->activation, KERN_ACTIVATION_SILU);
    KERNI_REQUIRE(options->activation <= KERN_ACTIVATION_RELU || dst_type != KERN_I32,
                  "options->activation must be none or ReLU for a dst of i32");
    KERNI_REQUIRE(!options->bias || dst_type != KERN_I32,
                  "options->bias must be NULL for a dst of i32, which takes an integer_bias");
    KERNI_REQUIRE(!options->integer_bias || kerni_is_byte(src_type),
                  "options->integer_bias must be NULL for a src of f32");
    if (job->weights->type == KERN_I8 && dst_type != KERN_I32) {
        KERNI_REQUIRE(job->weights->has_scales, "weights were packed with no scale, so dst_type must be i32");
        KERNI_REQUIRE(src_type == KERN_F32 || options->src_scaling.scale != 0 || options->src_scaling.scales,
                      "options->src_scaling.scale must not be 0 for a dst of %s", kerni_dtype_name(dst_type));
    }
    return read_dst_codes(job);
}

kern_status kern_linear(kern_context *ctx, const kern_weights *weights, int64_t rows, kern_dtype src_type,
                        const void *src, int64_t src_stride, kern_dtype dst_type, void *dst,
                        int64_t dst_stride, const kern_linear_options *options)
{
    KERNI_LOG(kern_linear, ctx, weights, rows, src_type, src, src_stride, dst_type, dst, dst_stride, options);
    KERNI_REQUIRE(weights, "weights must not be NULL");
    KERNI_REQUIRE_LENGTH(rows);
    kerni_linear_job job; /* an initializer would first clear all of it, which a small layer notices */
    job.weights = weights;
    job.rows = rows;
    job.src_type = src_type;
    job.dst_type = dst_type;
    job.src = src;
    job.dst = dst;
    job.src_stride = src_stride;
    job.dst_stride = dst_stride;
    KERNI_TRY(kerni_read_sized("options", options, &job.options, sizeof job.options));
    options = &job.options;
    KERNI_TRY(check_types(&job));
    kerni_array arrays[] = {
        {"dst", dst, 0},
        {"src", src, 0},
        kerni_optional("options->bias", options->bias, 4 * weights->outputs),
        kerni_optional("options->integer_bias", options->integer_bias, 4 * weights->outputs),
        kerni_optional("options->src_scaling.scales", options->src_scaling.scales, 4 * rows),
        kerni_optional("options->src_scaling.zero_points", options->src_scaling.zero_points, 4 * rows),
        {"weights", weights->data, weights->bytes}};
    KERNI_TRY(kerni_check_stride("dst_stride", kerni_dtype_size(dst_type), rows, weights->outputs,
                                 &job.dst_stride, &arrays[0]));
    KERNI_TRY(kerni_check_stride("src_stride", kerni_dtype_size(src_type), rows, weights->inputs,
                                 &job.src_stride, &arrays[1]));
    KERNI_REQUIRE_ARRAYS(arrays, 1);
    KERNI_REQUIRE_CPU(ctx);
    KERNI_TRY_AS(kerni_check_scaling(src_type, rows, &job.options.src_scaling), "options->src_scaling.");
    if (rows == 0)
        return KERN_OK;
    return weights->group_size ? kerni_cpu_group_linear(ctx, &job) : kerni_cpu_linear(ctx, &job);
}
