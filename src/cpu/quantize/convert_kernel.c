#include "cpu/quantize/map_loop.h"

VEC_INLINE void map_block(form f, const block_task *task)
{
    store_floats(f.dst_type, task->dst, load_floats(f.src_type, task->src, task->count));
}

VEC_INLINE bool map_common_forms(const kerni_map_job *job, const kerni_tile *tile, bool stream)
{
    return map_if(KERN_F32, KERN_F16, job, tile, stream) || map_if(KERN_F16, KERN_F32, job, tile, stream) ||
           map_if(KERN_F32, KERN_BF16, job, tile, stream) || map_if(KERN_BF16, KERN_F32, job, tile, stream);
}

void VEC_KERNEL(convert)(const kerni_map_job *job, const kerni_tile *tile, const kerni_columns *columns, bool stream)
{
    map_tile(job, tile, columns, stream);
}
