/* Conversion between float types. */
#include "cpu/quantize/map_loop.h"

VEC_INLINE void map_block(map_variant variant, const block_task *task)
{
    store_floats(variant.dst_type, task->dst, load_floats(variant.src_type, task->src, task->count));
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
