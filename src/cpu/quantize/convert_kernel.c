#include "cpu/quantize/map_loop.h"

VEC_INLINE void map_block(form f, const block_task *task)
{
    store_floats(f.dst_type, task->dst, load_floats(f.src_type, task->src, task->count));
}

VEC_INLINE bool map_common_forms(tile_task task)
{
    return map_if(KERN_F32, KERN_F16, task) || map_if(KERN_F16, KERN_F32, task) ||
           map_if(KERN_F32, KERN_BF16, task) || map_if(KERN_BF16, KERN_F32, task);
}

void VEC_KERNEL(convert)(const kerni_map_job *job, const kerni_tile *tile, const kerni_columns *columns,
                         bool stream)
{
    (void)columns; /* there are no channels */
    map_tile(job, tile, NULL, stream);
}
