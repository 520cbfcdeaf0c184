/* The straight-through estimator: a gradient passes where the code was within [qmin, qmax], and is 0
 * elsewhere. */
#include "cpu/quantize/affine.h"

/* The nearest f32 to `bound` on its `inward` side, which is +1 or -1. An integer beyond 2^24 may have no
 * exact f32. */
VEC_INLINE vf32 bound_as_float(int32_t bound, int inward)
{
    float nearest = (float)bound;
    int32_t outside = ((int64_t)nearest - bound) * inward < 0;
    int32_t bits_inward = bound > 0 ? inward : -inward; /* a float's bits count up away from zero */
    return vf32_from_bits(vint_splat((int32_t)kerni_f32_bits(nearest) + outside * bits_inward));
}

VEC_INLINE void map_block(map_variant variant, const block_task *task)
{
    const kerni_map_job *job = task->job;
    vf32 qmin = bound_as_float(job->params.qmin, +1), qmax = bound_as_float(job->params.qmax, -1);
    unrounded u =
        scale_values(variant.rounding, load_floats(variant.src_type, task->src, task->count), &task->params);
    const char *gradient_at = (const char *)job->gradient + task->offset * kerni_dtype_size(variant.src_type);
    floats gradient = load_floats(variant.src_type, gradient_at, task->count);
    EACH_VECTOR (k) {
        vf32 code = unsaturated_code(&u, k);
        gradient.v[k] =
            vf32_from_bits(vint_where_le(qmin, code, vint_where_le(code, qmax, vf32_bits(gradient.v[k]))));
    }
    store_floats(variant.dst_type, task->dst, gradient);
}

VEC_INLINE bool map_common_variants(tile_task task)
{
    return !task.is_short && map_if_types(KERN_F32, KERN_F32, task);
}

void VEC_KERNEL(fake_quantize_backward)(const kerni_map_job *job, const kerni_tile *tile,
                                        const kerni_columns *columns, bool stream)
{
    map_tile(job, tile, columns, stream);
}
