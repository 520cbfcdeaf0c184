/* Taking the quantized weights of other libraries as they are. */
#include "jobs/weight_groups.h"
#include "linear/checks.h"
#include "linear/stored_form.h"
#include "profile/logged_call.h"

static kern_status check_format(const kern_grouped_codes *src)
{
    KERNI_REQUIRE(src->format >= KERN_CODES_ONNX && src->format <= KERN_CODES_GPTQ_V2,
                  "format is unknown: %d", (int)src->format);
    if (src->format == KERN_CODES_GGUF) {
        KERNI_REQUIRE(src->group_size == 32 && src->scale_type == KERN_F16,
                      "group_size and scale_type must be 32 and f16 for GGUF, not %d and %s", src->group_size,
                      kerni_dtype_name(src->scale_type));
        KERNI_REQUIRE(!src->scales && !src->zero_points,
                      "scales and zero_points must be NULL for GGUF, whose blocks hold the scales");
    }
    KERNI_REQUIRE(!src->input_groups || src->format >= KERN_CODES_GPTQ,
                  "input_groups must be NULL unless the format is GPTQ's");
    KERNI_REQUIRE(!src->zero_point_type || (src->format == KERN_CODES_ONNX && src->zero_points &&
                                            kerni_is_float(src->zero_point_type)),
                  "zero_point_type must be 0, or a float type beside ONNX's zero_points, not %s",
                  kerni_dtype_name(src->zero_point_type));
    return KERN_OK;
}

/* Copies the caller's description to `src`, checks all of it but the arrays, and measures its form. */
static kern_status read_codes(const kern_grouped_codes *theirs, kern_grouped_codes *src, kern_weights *shape)
{
    KERNI_REQUIRE(theirs, "src must not be NULL");
    KERNI_TRY(kerni_read_sized("src", theirs, src, sizeof *src));
    KERNI_REQUIRE_UNSET("src", src->reserved);
    KERNI_TRY_AS(check_format(src), "src->");
    *shape = kerni_group_shape(src->outputs, src->inputs, src->bits, src->group_size, src->scale_type,
                               !src->zero_points      ? 0
                               : src->zero_point_type ? 32
                                                      : src->bits);
    if (src->input_groups)
        shape->form = &kerni_permuted_group_form;
    KERNI_TRY_AS(kerni_measure_weights(shape), "src->");
    return KERN_OK;
}

kern_status kern_weights_import_size(const kern_grouped_codes *src, int64_t *bytes)
{
    kern_grouped_codes ours;
    kern_weights shape;
    KERNI_TRY(read_codes(src, &ours, &shape));
    KERNI_REQUIRE(bytes, "bytes must not be NULL");
    *bytes = shape.bytes;
    return KERN_OK;
}

static kern_status check_arrays(const kern_grouped_codes *src, kerni_array memory)
{
    const kerni_imported_sizes sizes = kerni_sizes_of_import(src);
    const kerni_array arrays[] = {memory,
                                  {"src->codes", src->codes, sizes.codes},
                                  {"src->scales", src->scales, sizes.scales},
                                  kerni_optional("src->zero_points", src->zero_points, sizes.zero_points),
                                  kerni_optional("src->input_groups", src->input_groups, 4 * src->inputs)};
    KERNI_REQUIRE_ARRAYS(arrays, 1);
    return KERN_OK;
}

static bool sets_only_memory(const kern_weights_options *o)
{
    return !o->layout && !o->packed_type && o->scaling.scale == 0 && !o->scaling.zero_point &&
           !o->scaling.scales && !o->scaling.zero_points && !o->bits && !o->group_size && !o->is_symmetric &&
           !o->reserved;
}

kern_status kern_weights_import(kern_context *ctx, const kern_grouped_codes *src,
                                const kern_weights_options *options, kern_weights **weights)
{
    KERNI_LOG(kern_weights_import, ctx, src, options, weights);
    kern_grouped_codes codes;
    kern_weights_options ours;
    kern_weights shape, *packed;
    KERNI_TRY(read_codes(src, &codes, &shape));
    KERNI_TRY(kerni_read_sized("options", options, &ours, sizeof ours));
    KERNI_REQUIRE(sets_only_memory(&ours),
                  "options may set only memory and memory_bytes: src gives the rest");
    KERNI_REQUIRE(weights, "weights must not be NULL");
    KERNI_TRY(kerni_check_weights_memory(&shape, ours.memory, ours.memory_bytes));
    KERNI_TRY(check_arrays(&codes, kerni_optional("options->memory", ours.memory, shape.bytes)));
    KERNI_REQUIRE_CPU(ctx);

    KERNI_TRY(kerni_create_weights(ctx, &shape, ours.memory, &packed));
    const kern_status status = kerni_cpu_import_groups(ctx, &codes, packed);
    if (status != KERN_OK) {
        kern_weights_destroy(ctx, packed);
        return status;
    }
    kerni_seal_weights(packed);
    *weights = packed;
    return KERN_OK;
}
