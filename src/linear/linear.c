/* Packing a linear layer's weights, and applying them. cpu/linear/kernels.h explains the packed GEMM. */
#include "jobs/linear.h"
#include "entry/strides.h"
#include "profile/logged_call.h"
#include "quantize/checks.h"

#define REQUIRE_CPU(ctx)                                                                                     \
    do {                                                                                                     \
        if (!kerni_on_cpu(ctx))                                                                              \
            return KERNI_FAIL(KERN_UNSUPPORTED, "packed weights are for the CPU; on CUDA, use kern_gemm()"); \
    } while (0)

static bool is_byte(kern_dtype type) { return type == KERN_U8 || type == KERN_I8; }

static bool is_code_of(kern_dtype type, int32_t code)
{
    return code >= kerni_lowest_code(type) && code <= kerni_highest_code(type);
}

/* Checks the scaling of `n` rows of `type`. Messages start with a field's name, so that the caller can prefix
 * the argument's name. */
KERNI_INLINE kern_status check_scaling(kern_dtype type, int64_t n, const kern_scaling *s)
{
    if (!is_byte(type)) {
        KERNI_REQUIRE(s->scale == 0 && s->zero_point == 0 && !s->scales && !s->zero_points,
                      "scale and the rest must be 0 for %s, which has no codes", kerni_dtype_name(type));
        return KERN_OK;
    }
    KERNI_REQUIRE(s->scale == 0 || kerni_scale_is_valid(s->scale),
                  "scale must be " KERNI_SCALE_RULE ", not %g", s->scale);
    KERNI_REQUIRE(is_code_of(type, s->zero_point), "zero_point must be a code of %s, not %d",
                  kerni_dtype_name(type), s->zero_point);
    for (int64_t i = 0; s->scales && i < n; i++)
        if (!kerni_scale_is_valid(s->scales[i]))
            return KERNI_FAIL(KERN_OUT_OF_RANGE, "scales[%" PRId64 "] must be " KERNI_SCALE_RULE ", not %g",
                              i, s->scales[i]);
    for (int64_t i = 0; s->zero_points && i < n; i++)
        if (!is_code_of(type, s->zero_points[i]))
            return KERNI_FAIL(KERN_OUT_OF_RANGE, "zero_points[%" PRId64 "] must be a code of %s, not %d", i,
                              kerni_dtype_name(type), s->zero_points[i]);
    return KERN_OK;
}

kern_status kern_weights_pack(kern_context *ctx, kern_dtype type, const void *src, int64_t outputs,
                              int64_t inputs, int64_t stride, const kern_weights_options *options,
                              kern_weights **weights)
{
    KERNI_LOG_WITH(KERNI_GLIMPSE_WEIGHTS, kern_weights_pack, ctx, type, src, outputs, inputs, stride, options,
                   weights);
    kern_weights_options ours;
    KERNI_TRY(kerni_read_sized("options", options, &ours, sizeof ours));
    KERNI_REQUIRE(type == KERN_I8 || kerni_is_float(type), "type must be i8, f32, f16 or bf16, not %s",
                  kerni_dtype_name(type));
    KERNI_REQUIRE(src && weights, "%s must not be NULL", src ? "weights" : "src");
    KERNI_REQUIRE(outputs >= 1 && inputs >= 1 && kerni_product_fits(outputs, inputs),
                  "outputs and inputs must be positive, and multiply to at most 2^56: they are %" PRId64
                  " and %" PRId64,
                  outputs, inputs);
    KERNI_REQUIRE(type != KERN_I8 || inputs <= KERNI_MOST_CODE_INPUTS,
                  "inputs must be at most %d for i8, so that no sum can wrap, not %" PRId64,
                  KERNI_MOST_CODE_INPUTS, inputs);
    KERNI_REQUIRE_ENUM("options->layout", ours.layout, KERN_LAYOUT_ROW_PER_INPUT);
    const kern_dtype packed_type = ours.packed_type ? ours.packed_type : type;
    KERNI_REQUIRE(packed_type == type || (kerni_is_float(type) && kerni_is_float(packed_type)),
                  "options->packed_type cannot be %s for %s weights", kerni_dtype_name(packed_type),
                  kerni_dtype_name(type));
    const bool by_output = ours.layout == KERN_LAYOUT_ROW_PER_OUTPUT;
    KERNI_TRY(kerni_check_stride("stride", kerni_dtype_size(type), by_output ? outputs : inputs,
                                 by_output ? inputs : outputs, &stride, &(kerni_array){.name = "src"}));
    REQUIRE_CPU(ctx);
    KERNI_TRY_AS(check_scaling(type, outputs, &ours.scaling), "options->scaling.");
    const int64_t size = kerni_dtype_size(type);
    const kerni_pack_job job = {.type = type,
                                .packed_type = packed_type,
                                .src = src,
                                .outputs = outputs,
                                .inputs = inputs,
                                .output_stride = by_output ? stride : size,
                                .input_stride = by_output ? size : stride,
                                .scaling = ours.scaling};
    return kerni_cpu_pack_weights(ctx, &job, weights);
}

void kern_weights_destroy(kern_context *ctx, kern_weights *weights) { kern_free(kerni_host(ctx), weights); }

kern_status kern_weights_describe(const kern_weights *weights, kern_weights_info *info)
{
    KERNI_REQUIRE(weights && info, "%s must not be NULL", weights ? "info" : "weights");
    const kern_weights_info ours = {.size = sizeof ours,
                                    .outputs = weights->outputs,
                                    .inputs = weights->inputs,
                                    .bytes = weights->bytes,
                                    .packed_type = weights->type};
    return kerni_write_sized("info", &ours, sizeof ours, info);
}

/* Checks the parameters of a `dst` of codes, and copies them to the job. ReLU becomes a higher `qmin`. */
static kern_status read_dst_codes(kerni_linear_job *job)
{
    kern_qparams *codes = &job->dst_codes;
    KERNI_REQUIRE(!job->options.dst_qparams == !is_byte(job->dst_type),
                  "options->dst_qparams must%s be NULL for a dst of %s",
                  job->options.dst_qparams ? "" : " not", kerni_dtype_name(job->dst_type));
    if (!job->options.dst_qparams)
        return KERN_OK;
    *codes = *job->options.dst_qparams;
    KERNI_TRY(kerni_check_qparams("options->dst_qparams", job->dst_type, codes));
    if (codes->rounding != KERN_ROUND_THEN_ADD)
        return KERNI_FAIL(KERN_UNSUPPORTED, "options->dst_qparams->rounding must be the default");
    if (job->options.activation == KERN_ACTIVATION_RELU)
        codes->qmin = codes->zero_point;
    return KERN_OK;
}

static kern_status check_types(kerni_linear_job *job)
{
    const kern_dtype src_type = job->src_type, dst_type = job->dst_type;
    const kern_linear_options *options = &job->options;
    KERNI_REQUIRE(src_type == KERN_F32 || (is_byte(src_type) && job->weights->type == KERN_I8),
                  "src_type must be f32%s, not %s",
                  job->weights->type == KERN_I8 ? ", u8 or i8" : " for float weights",
                  kerni_dtype_name(src_type));
    KERNI_REQUIRE(dst_type == KERN_F32 || is_byte(dst_type) || (dst_type == KERN_I32 && is_byte(src_type)),
                  "dst_type must be f32, u8%s, not %s",
                  is_byte(src_type) ? ", i8 or i32" : " or i8 for a src of f32", kerni_dtype_name(dst_type));
    KERNI_REQUIRE_UNSET("options", options->reserved);
    KERNI_REQUIRE_ENUM("options->activation", options->activation, KERN_ACTIVATION_RELU);
    KERNI_REQUIRE(!options->bias || dst_type != KERN_I32,
                  "options->bias must be NULL for a dst of i32, which takes an integer_bias");
    KERNI_REQUIRE(!options->integer_bias || is_byte(src_type),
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
        kerni_optional("options->src_scaling.zero_points", options->src_scaling.zero_points, 4 * rows)};
    KERNI_TRY(kerni_check_stride("dst_stride", kerni_dtype_size(dst_type), rows, weights->outputs,
                                 &job.dst_stride, &arrays[0]));
    KERNI_TRY(kerni_check_stride("src_stride", kerni_dtype_size(src_type), rows, weights->inputs,
                                 &job.src_stride, &arrays[1]));
    KERNI_REQUIRE_ARRAYS(arrays, 1);
    REQUIRE_CPU(ctx);
    KERNI_TRY_AS(check_scaling(src_type, rows, &job.options.src_scaling), "options->src_scaling.");
    return rows > 0 ? kerni_cpu_linear(ctx, &job) : KERN_OK;
}
