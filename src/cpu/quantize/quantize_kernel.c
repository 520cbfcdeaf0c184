#define VEC_ALWAYS_INLINE
#include "cpu/quantize/affine.h"

/* load_floats(), but a load of f32 may become part of the one operation that uses it. */
VEC_INLINE floats load_values(map_variant variant, const block_task *task)
{
    if (!variant.is_common || variant.src_type != KERN_F32 || task->count != BLOCK)
        return load_floats(variant.src_type, task->src, task->count);
    floats x;
    EACH_VECTOR (k)
        x.v[k] = vf32_load_as(KERN_F32, task->src + k * VEC_BYTES);
    return x;
}

VEC_INLINE void map_block(map_variant variant, const block_task *task)
{
    unrounded codes = scale_values(variant.rounding, load_values(variant, task), &task->params);
    store_codes(variant.dst_type, task, &codes);
}

VEC_INLINE bool map_common_variants(tile_task task)
{
    if (map_if_types(KERN_F32, KERN_U8, task) || map_if_types(KERN_F32, KERN_I8, task))
        return true;
    /* PyTorch rounds a whole tensor this way. */
    return !task.is_flat && !task.is_short && !task.by_column &&
           (map_if_variant(KERN_F32, KERN_U8, KERN_FMA_THEN_ROUND, task) ||
            map_if_variant(KERN_F32, KERN_I8, KERN_FMA_THEN_ROUND, task));
}

void VEC_KERNEL(quantize)(const kerni_map_job *job, const kerni_tile *tile, const kerni_columns *columns,
                          bool stream)
{
    map_tile(job, tile, columns, stream);
}

#if VEC_LANES > 1
kern_status VEC_KERNEL(quantize_flat)(kern_dtype src_type, const void *src, kern_dtype dst_type, void *dst,
                                      int64_t n, const kern_qparams *params)
{
#ifdef VEC_HALF_WIDTH_KERNEL
    if (n < BLOCK)
        return VEC_HALF_WIDTH_KERNEL(quantize_flat)(src_type, src, dst_type, dst, n, params);
#endif
    return map_flat(src_type, src, dst_type, dst, n, params);
}
#endif
