/* Packing a linear layer's weights, opening them, and reading them back. */
#include "entry/strides.h"
#include "jobs/weight_groups.h"
#include "linear/checks.h"
#include "linear/stored_form.h"
#include "profile/logged_call.h"

/* Whether the narrow form takes fewer instructions for a row than strips do, which take one for each k-group.
 * The form may depend only on the shape, so this counts those of AVX-512. With narrower vectors the two forms
 * are then about equal, or the narrow one is faster too. */
static bool narrow_pays(int64_t outputs, int64_t inputs)
{
    enum { LANES = 16, COST_OF_TOTAL = 5 };
    const int64_t k_groups = inputs / KERNI_CODE_K_GROUP;
    return outputs >= 1 && outputs <= KERNI_MOST_NARROW_OUTPUTS &&
           outputs * (k_groups / LANES + COST_OF_TOTAL) < k_groups;
}

static kern_status choose_groups(kern_dtype type, int64_t outputs, int64_t inputs,
                                 const kern_weights_options *options, kern_weights *shape)
{
    KERNI_REQUIRE(kerni_is_float(type) && !options->packed_type,
                  "options->bits needs float weights and no packed_type; kern_weights_import() takes codes");
    KERNI_REQUIRE_ENUM("options->is_symmetric", options->is_symmetric, 1);
    *shape = kerni_group_shape(outputs, inputs, options->bits,
                               options->group_size ? options->group_size : KERNI_GROUP_CHUNK, KERN_F16,
                               options->is_symmetric ? 0 : 8);
    return kerni_measure_weights(shape);
}

/* Chooses the form, and measures it. The flags that depend on the scaling are left unset. */
static kern_status choose_shape(kern_dtype type, int64_t outputs, int64_t inputs,
                                const kern_weights_options *options, kern_weights *shape)
{
    KERNI_REQUIRE(kerni_is_byte(type) || kerni_is_float(type),
                  "type must be i8, u8, f32, f16 or bf16, not %s", kerni_dtype_name(type));
    KERNI_REQUIRE_UNSET("options", options->reserved);
    if (options->bits)
        return choose_groups(type, outputs, inputs, options, shape);
    KERNI_REQUIRE(!options->group_size && !options->is_symmetric,
                  "options->group_size and options->is_symmetric must be 0 unless options->bits is 4 or 8");
    const kern_dtype packed_type = options->packed_type ? options->packed_type : type;
    KERNI_REQUIRE(packed_type == type || (kerni_is_float(type) && kerni_is_float(packed_type)),
                  "options->packed_type cannot be %s for %s weights", kerni_dtype_name(packed_type),
                  kerni_dtype_name(type));
    const bool has_codes = kerni_is_byte(type);
    *shape = (kern_weights){.form = !has_codes                     ? &kerni_float_form
                                    : narrow_pays(outputs, inputs) ? &kerni_narrow_code_form
                                                                   : &kerni_code_form,
                            .outputs = outputs,
                            .inputs = inputs,
                            .type = has_codes ? KERN_I8 : packed_type,
                            .scale_type = has_codes ? KERN_F32 : 0,
                            .bits = 8 * (int32_t)kerni_dtype_size(packed_type),
                            .is_unsigned = type == KERN_U8};
    return kerni_measure_weights(shape);
}

kern_status kern_weights_size(kern_dtype type, int64_t outputs, int64_t inputs,
                              const kern_weights_options *options, int64_t *bytes)
{
    kern_weights_options ours;
    kern_weights shape;
    KERNI_TRY(kerni_read_sized("options", options, &ours, sizeof ours));
    KERNI_REQUIRE(bytes, "bytes must not be NULL");
    KERNI_TRY(choose_shape(type, outputs, inputs, &ours, &shape));
    *bytes = shape.bytes;
    return KERN_OK;
}

static void note_scaling(const kern_scaling *s, kern_weights *shape)
{
    const int32_t stored_as_zero = shape->is_unsigned ? 128 : 0;
    shape->has_scales = s->scales || s->scale > 0;
    shape->is_per_output = s->scales != NULL;
    shape->has_zero_points = !s->zero_points && s->zero_point != stored_as_zero;
    for (int64_t output = 0; s->zero_points && output < shape->outputs; output++)
        shape->has_zero_points |= s->zero_points[output] != stored_as_zero;
}

kern_status kern_weights_pack(kern_context *ctx, kern_dtype type, const void *src, int64_t outputs,
                              int64_t inputs, int64_t stride, const kern_weights_options *options,
                              kern_weights **weights)
{
    KERNI_LOG_WITH(KERNI_GLIMPSE_WEIGHTS, kern_weights_pack, ctx, type, src, outputs, inputs, stride, options,
                   weights);
    kern_weights_options ours;
    kern_weights shape, *packed;
    KERNI_TRY(kerni_read_sized("options", options, &ours, sizeof ours));
    KERNI_TRY(choose_shape(type, outputs, inputs, &ours, &shape));
    KERNI_REQUIRE(weights, "weights must not be NULL");
    KERNI_REQUIRE_ENUM("options->layout", ours.layout, KERN_LAYOUT_ROW_PER_INPUT);
    KERNI_TRY(kerni_check_weights_memory(&shape, ours.memory, ours.memory_bytes));
    const bool by_output = ours.layout == KERN_LAYOUT_ROW_PER_OUTPUT;
    const int64_t size = kerni_dtype_size(type);
    kerni_array arrays[] = {
        kerni_optional("options->memory", ours.memory, shape.bytes),
        {"src", src, 0},
        kerni_optional("options->scaling.scales", ours.scaling.scales, 4 * outputs),
        kerni_optional("options->scaling.zero_points", ours.scaling.zero_points, 4 * outputs)};
    KERNI_TRY(kerni_check_stride("stride", size, by_output ? outputs : inputs, by_output ? inputs : outputs,
                                 &stride, &arrays[1]));
    KERNI_REQUIRE_ARRAYS(arrays, 1);
    KERNI_REQUIRE_CPU(ctx);
    KERNI_TRY_AS(kerni_check_scaling(type, outputs, &ours.scaling), "options->scaling.");
    if (kerni_is_byte(type))
        note_scaling(&ours.scaling, &shape);

    KERNI_TRY(kerni_create_weights(ctx, &shape, ours.memory, &packed));
    const kerni_pack_job job = {.weights = packed,
                                .type = type,
                                .src = src,
                                .output_stride = by_output ? stride : size,
                                .input_stride = by_output ? size : stride,
                                .scaling = ours.scaling};
    const kern_status status =
        shape.group_size ? kerni_cpu_quantize_groups(ctx, &job) : kerni_cpu_pack_weights(ctx, &job);
    if (status != KERN_OK) {
        kern_weights_destroy(ctx, packed);
        return status;
    }
    kerni_seal_weights(packed);
    *weights = packed;
    return KERN_OK;
}

static kern_status open_weights(kern_context *ctx, const void *data, int64_t bytes,
                                const kern_weights_open_options *options, kern_weights **weights)
{
    kern_weights_open_options ours;
    KERNI_TRY(kerni_read_sized("options", options, &ours, sizeof ours));
    KERNI_REQUIRE_UNSET("options", ours.reserved);
    KERNI_REQUIRE_ENUM("options->check", ours.check, KERN_CHECK_HEADER);
    KERNI_REQUIRE_LENGTH(bytes);
    KERNI_REQUIRE(data || bytes == 0, "data must not be NULL");
    KERNI_REQUIRE(weights, "weights must not be NULL");
    KERNI_REQUIRE_CPU(ctx);
    return kerni_open_weights(ctx, data, bytes, ours.check, weights);
}

kern_status kern_weights_open(kern_context *ctx, const void *data, int64_t bytes,
                              const kern_weights_open_options *options, kern_weights **weights)
{
    /* A program may check the header before every product. In a log, those calls would come between the
     * neighbours that the advisor looks for. */
    if (options && options->size == sizeof *options && options->check == KERN_CHECK_HEADER)
        return open_weights(ctx, data, bytes, options, weights);
    KERNI_LOG(kern_weights_open, ctx, data, bytes, options, weights);
    return open_weights(ctx, data, bytes, options, weights);
}

static kern_status check_unpacked_types(const kerni_unpack_job *job)
{
    const kern_weights *w = job->weights;
    const bool has_codes = w->form->read_codes != NULL;
    KERNI_REQUIRE(kerni_is_float(job->type) || (has_codes && job->type == kerni_packed_type(w)),
                  "type must be f32, f16 or bf16%s%s, not %s", has_codes ? ", or the weights' " : "",
                  has_codes ? kerni_dtype_name(kerni_packed_type(w)) : "", kerni_dtype_name(job->type));
    KERNI_REQUIRE(has_codes || (!job->scales && !job->zero_points),
                  "scales and zero_points must be NULL for float weights");
    KERNI_REQUIRE(!has_codes || w->has_scales || (!job->scales && !kerni_is_float(job->type)),
                  "weights were packed with no scale, so they give only codes and zero points");
    return KERN_OK;
}

kern_status kern_weights_unpack(kern_context *ctx, const kern_weights *weights, int64_t first, int64_t count,
                                kern_dtype type, void *dst, int64_t stride, float *scales, float *zero_points)
{
    KERNI_LOG(kern_weights_unpack, ctx, weights, first, count, type, dst, stride, scales, zero_points);
    KERNI_REQUIRE(weights, "weights must not be NULL");
    KERNI_REQUIRE(first >= 0 && count >= 0 && first <= weights->outputs - count,
                  "first and count must lie within the weights' %" PRId64 " outputs: they are %" PRId64
                  " and %" PRId64,
                  weights->outputs, first, count);
    kerni_unpack_job job = {.weights = weights,
                            .outputs = {first, first + count},
                            .type = type,
                            .dst = dst,
                            .stride = stride,
                            .scales = scales,
                            .zero_points = zero_points};
    KERNI_TRY(check_unpacked_types(&job));
    KERNI_REQUIRE(dst || scales || zero_points || count == 0, "dst, scales and zero_points are all NULL");
    const int64_t qparams_bytes = 4 * count * kerni_groups_per_output(weights);
    kerni_array arrays[] = {{"dst", dst, 0},
                            kerni_optional("scales", scales, qparams_bytes),
                            kerni_optional("zero_points", zero_points, qparams_bytes),
                            {"weights", weights->data, weights->bytes}};
    KERNI_TRY(kerni_check_stride("stride", kerni_dtype_size(type), dst ? count : 0, weights->inputs,
                                 &job.stride, &arrays[0]));
    KERNI_REQUIRE_ARRAYS(arrays, 3);
    KERNI_REQUIRE_CPU(ctx);
    return count > 0 ? kerni_cpu_unpack_weights(ctx, &job) : KERN_OK;
}

void kern_weights_destroy(kern_context *ctx, kern_weights *weights) { kern_free(kerni_host(ctx), weights); }

kern_status kern_weights_describe(const kern_weights *weights, kern_weights_info *info)
{
    KERNI_REQUIRE(weights && info, "%s must not be NULL", weights ? "info" : "weights");
    const kern_weights_info ours = {.size = sizeof ours,
                                    .outputs = weights->outputs,
                                    .inputs = weights->inputs,
                                    .bytes = weights->bytes,
                                    .packed_type = kerni_packed_type(weights),
                                    .data = weights->data,
                                    .group_size = weights->group_size,
                                    .bits = weights->bits,
                                    .scale_type = weights->has_scales ? weights->scale_type : 0};
    return kerni_write_sized("info", &ours, sizeof ours, info);
}
