/* Makes any row kernel bypass the cache, through a staging buffer in L1. */
#include "cpu/quantize/rows/kernels.h"
#include "cpu/vec/streams.h"

bool VEC_KERNEL(stage_rows)(const kerni_rows_job *job, kerni_rows_kernel *kernel)
{
    _Alignas(KERNI_LINE) char staging[KERNI_LINE + KERNI_STAGED_BYTES];
    const int64_t count = job->dst.count, row_bytes = job->dst.stride_bytes;
    /* No input is being fetched while a piece is written out, so pieces are short if the input is the larger
     * side. */
    const int64_t piece = job->src.stride_bytes > row_bytes ? KERNI_STAGED_BYTES * 3 / 8 : KERNI_STAGED_BYTES;
    const int64_t group = kerni_power_of_two_up_to(piece / row_bytes);
    bool is_fine = true;
    for (int64_t first = 0, held = 0; is_fine && first < count; first += group) {
        kerni_rows_job part = kerni_some_rows(*job, first, kerni_min(group, count - first));
        char *to = part.dst.data;
        part.dst.data = staging + KERNI_LINE;
        is_fine = kernel(&part, true);
        stream_piece(to, staging, part.dst.count * row_bytes, first + group >= count, &held);
    }
    vec_finish_streams();
    return is_fine;
}
