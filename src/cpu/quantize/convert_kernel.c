/* Conversion between float types. */
#include "cpu/quantize/bf16.h"
#include "cpu/quantize/map_loop.h"

VEC_INLINE void map_block(map_variant variant, const block_task *task)
{
    const floats x = load_floats(variant.src_type, task->src, task->count);
    ints narrowed;
    /* Only the unrolled loop, which allows shortcuts, is worth the code of a second way. */
    if (variant.src_type == KERN_F32 && variant.dst_type == KERN_BF16 && task->doubts &&
        __builtin_expect(narrow_block_to_bf16(task->src, x, &narrowed), 1))
        store_packed(task->dst, 2, narrowed);
    else
        store_floats(variant.dst_type, task->dst, x);
}

VEC_INLINE bool map_common_variants(tile_task task)
{
    return map_if_types(KERN_F32, KERN_F16, task) || map_if_types(KERN_F16, KERN_F32, task) ||
           map_if_types(KERN_F32, KERN_BF16, task) || map_if_types(KERN_BF16, KERN_F32, task);
}

void VEC_KERNEL(convert)(const kerni_map_job *job, const kerni_tile *tile, const kerni_columns *columns,
                         bool stream)
{
    (void)columns; /* there are no channels */
    map_tile(job, tile, NULL, stream);
}

#if VEC_LANES > 1
kern_status VEC_KERNEL(convert_flat)(kern_dtype src_type, const void *src, kern_dtype dst_type, void *dst,
                                     int64_t n, const kern_qparams *params)
{
#ifdef VEC_HALF_WIDTH_KERNEL
    if (n < BLOCK)
        return VEC_HALF_WIDTH_KERNEL(convert_flat)(src_type, src, dst_type, dst, n, params);
#endif
    static const kern_qparams none;
    (void)params;
    return map_flat(src_type, src, dst_type, dst, n, &none);
}
#endif
