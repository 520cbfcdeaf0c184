#define VEC_ALWAYS_INLINE
#include "cpu/quantize/affine.h"

VEC_INLINE void map_block(map_variant variant, const block_task *task)
{
    unrounded codes =
        scale_values(variant.rounding, load_floats(variant.src_type, task->src, task->count), &task->params);
    store_codes(variant.dst_type, task, &codes);
}

VEC_INLINE bool map_common_variants(tile_task task)
{
    return map_if_types(KERN_F32, KERN_U8, task) || map_if_types(KERN_F32, KERN_I8, task);
}

void VEC_KERNEL(quantize)(const kerni_map_job *job, const kerni_tile *tile, const kerni_columns *columns,
                          bool stream)
{
    map_tile(job, tile, columns, stream);
}
