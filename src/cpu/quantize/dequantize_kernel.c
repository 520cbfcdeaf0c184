#include "cpu/quantize/affine.h"

VEC_INLINE void map_block(map_variant variant, const block_task *task)
{
    ints codes = load_ints(variant.src_type, task->src, task->count);
    store_floats(variant.dst_type, task->dst, values_of_codes(variant.src_type, codes, task));
}

VEC_INLINE bool map_common_variants(tile_task task)
{
    return map_if_types(KERN_U8, KERN_F32, task) || map_if_types(KERN_I8, KERN_F32, task) ||
           map_if_types(KERN_I32, KERN_F32, task);
}

void VEC_KERNEL(dequantize)(const kerni_map_job *job, const kerni_tile *tile, const kerni_columns *columns,
                            bool stream)
{
    map_tile(job, tile, columns, stream);
}

#if VEC_LANES > 1
kern_status VEC_KERNEL(dequantize_flat)(kern_dtype src_type, const void *src, kern_dtype dst_type, void *dst,
                                        int64_t n, const kern_qparams *params)
{
#ifdef VEC_HALF_WIDTH_KERNEL
    if (n < BLOCK)
        return VEC_HALF_WIDTH_KERNEL(dequantize_flat)(src_type, src, dst_type, dst, n, params);
#endif
    return map_flat(src_type, src, dst_type, dst, n, params);
}
#endif
