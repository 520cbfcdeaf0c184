#include "cpu/quantize/affine.h"

/* The integer part of kern_requantize_params' formula. */
VEC_INLINE ints corrected_sums(const kern_requantize_params *terms, const block_task *task, ints sums)
{
    if (terms->bias) {
        ints bias = load_ints(KERN_I32, terms->bias + task->column, task->count);
        EACH_VECTOR (k)
            sums.v[k] = vint_add(sums.v[k], bias.v[k]);
    }
    if (terms->row_sums) {
        vint row_sum = vint_splat(terms->row_sums[task->row]);
        vint shared = vint_splat(terms->weight_zero_point);
        ints zero_points = {{shared, shared, shared, shared}};
        if (terms->weight_zero_points)
            zero_points = load_ints(KERN_I32, terms->weight_zero_points + task->column, task->count);
        EACH_VECTOR (k)
            sums.v[k] = vint_sub(sums.v[k], vint_mul(row_sum, zero_points.v[k]));
    }
    return sums;
}

VEC_INLINE void map_block(map_variant variant, const block_task *task)
{
    const kern_requantize_params *terms = variant.is_common ? NULL : task->job->terms;
    ints sums = load_ints(KERN_I32, task->src, task->count);
    if (terms)
        sums = corrected_sums(terms, task, sums);
    unrounded u = {.addend = task->params.zero_point,
                   .has_addend = true,
                   .fits_i32 = !terms && task->job->params.scale < 1};
    EACH_VECTOR (k)
        u.value.v[k] = vf32_from_i32(sums.v[k]);
    if (terms && terms->float_bias) {
        floats bias = load_floats(KERN_F32, terms->float_bias + task->column, task->count);
        EACH_VECTOR (k)
            u.value.v[k] = vf32_fma(bias.v[k], vf32_splat(terms->float_bias_scale), u.value.v[k]);
    }
    floats multipliers = task->params.scale;
    if (terms && terms->multipliers)
        multipliers = load_floats(KERN_F32, terms->multipliers + task->column, task->count);
    EACH_VECTOR (k)
        u.value.v[k] = vf32_mul(u.value.v[k], multipliers.v[k]);
    store_codes(variant.dst_type, task, &u);
}

VEC_INLINE bool map_common_variants(tile_task task)
{
    return !task.job->terms &&
           (map_if_types(KERN_I32, KERN_U8, task) || map_if_types(KERN_I32, KERN_I8, task));
}

void VEC_KERNEL(requantize)(const kerni_map_job *job, const kerni_tile *tile, const kerni_columns *columns,
                            bool stream)
{
    (void)columns; /* there are no channels */
    map_tile(job, tile, NULL, stream);
}
