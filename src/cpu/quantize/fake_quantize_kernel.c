#include "cpu/quantize/affine.h"

/* A faster saturated_codes() for ranges that f32 holds exactly. It clamps to [qmin - addend, qmax - addend]
 * before it adds the addend, so that the sum cannot overflow. */
VEC_INLINE ints small_codes(const unrounded *u, const kern_qparams *params)
{
    ints codes;
    EACH_VECTOR (k) {
        vint lowest = vint_sub(vint_splat(params->qmin), u->addend.v[k]);
        vf32 highest = vf32_from_i32(vint_sub(vint_splat(params->qmax), u->addend.v[k]));
        vint rounded = vint_max_signed(4, vf32_to_i32(vf32_at_most(u->value.v[k], highest)), lowest);
        codes.v[k] = vint_add(rounded, u->addend.v[k]);
    }
    return codes;
}

VEC_INLINE void map_block(map_variant variant, const block_task *task)
{
    const kern_qparams *params = &task->job->params;
    unrounded u =
        scale_values(variant.rounding, load_floats(variant.src_type, task->src, task->count), &task->params);
    ints codes = variant.code_type == KERN_I32 ? saturated_codes(&u, params) : small_codes(&u, params);
    store_floats(variant.dst_type, task->dst, values_of_codes(variant.code_type, codes, task));
}

VEC_INLINE bool map_common_variants(tile_task task)
{
    return !task.is_short && task.job->code_type != KERN_I32 && map_if_types(KERN_F32, KERN_F32, task);
}

void VEC_KERNEL(fake_quantize)(const kerni_map_job *job, const kerni_tile *tile, const kerni_columns *columns,
                               bool stream)
{
    map_tile(job, tile, columns, stream);
}
