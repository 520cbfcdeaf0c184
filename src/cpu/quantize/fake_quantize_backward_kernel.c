#include "cpu/quantize/affine.h"

/* The nearest f32 to `bound` on its `inward` side, +1 or -1. Bounds beyond 2^24 may have no f32 of their own.
 */
VEC_INLINE vf32 bound_as_float(int32_t bound, int inward)
{
    float nearest = (float)bound;
    int32_t outside = ((int64_t)nearest - bound) * inward < 0;
    int32_t step = bound > 0 ? inward : -inward; /* in the bits, which count up away from zero */
    return vf32_from_bits(vint_splat((int32_t)kerni_f32_bits(nearest) + outside * step));
}

VEC_INLINE void map_block(form f, const block_task *task)
{
    const kerni_map_job *job = task->job;
    vf32 qmin = bound_as_float(job->params.qmin, +1), qmax = bound_as_float(job->params.qmax, -1);
    unrounded u = scale_values(f.rounding, load_floats(f.src_type, task->src, task->count), &task->params);
    const char *gradient_at = (const char *)job->gradient + task->offset * kerni_dtype_size(f.src_type);
    floats gradient = load_floats(f.src_type, gradient_at, task->count);
    EACH_VECTOR (k) {
        vf32 code = unsaturated_code(&u, k);
        gradient.v[k] =
            vf32_from_bits(vint_where_le(qmin, code, vint_where_le(code, qmax, vf32_bits(gradient.v[k]))));
    }
    store_floats(f.dst_type, task->dst, gradient);
}

VEC_INLINE bool map_common_forms(tile_task task)
{
    return !task.is_short && map_if(KERN_F32, KERN_F32, task);
}

void VEC_KERNEL(fake_quantize_backward)(const kerni_map_job *job, const kerni_tile *tile,
                                        const kerni_columns *columns, bool stream)
{
    map_tile(job, tile, columns, stream);
}
