/* What the files of this family share. */
#ifndef KERNI_GPU_QUANTIZE_PARTS_CUH
#define KERNI_GPU_QUANTIZE_PARTS_CUH

#include "gpu/context.cuh"

namespace kerni
{

/* A thread takes so many elements at once: 16 bytes of f16. */
constexpr int RUN = 8;

/* What find_ranges() does with infinities and NaNs. */
enum class specials { KEEP, COUNT, NOTE_BAD };

/* kern_min_max_channels(). Unless it is to KEEP them, it leaves them out, and either counts them for each
 * channel in `skipped`, or notes the first one's position as bad data of kind 0. */
kern_status find_ranges(context *ctx, const kerni_min_max_job &job, specials treatment, int64_t *skipped);

enum operation { QUANTIZE, DEQUANTIZE, FAKE, FAKE_BACKWARD, REQUANTIZE, CONVERT };

/* Whether map_aligned() takes a job. It takes the usual types and rounding rules, in aligned arrays. */
bool can_map_aligned(operation op, const kerni_map_job &job);
kern_status map_aligned(context *ctx, operation op, const kerni_map_job &job);

/* For scales that are known to be valid. */
kern_status quantize_unchecked(context *ctx, const kerni_map_job *job);

} // namespace kerni

#endif
