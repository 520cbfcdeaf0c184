/* Packing a linear layer's weights. */
#include "entry/strides.h"
#include "linear/checks.h"
#include "profile/logged_call.h"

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
    KERNI_REQUIRE_CPU(ctx);
    KERNI_TRY_AS(kerni_check_scaling(type, outputs, &ours.scaling), "options->scaling.");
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
