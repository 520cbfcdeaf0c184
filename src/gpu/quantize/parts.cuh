/* What the GPU's quantization files share. */
#ifndef KERNI_GPU_QUANTIZE_PARTS_CUH
#define KERNI_GPU_QUANTIZE_PARTS_CUH

#include "gpu/context.cuh"

namespace kerni
{

/* The elements that a thread of the general kernels takes at once: 16 bytes of f16. */
constexpr int CHUNK = 8;

/* The kinds of note_bad() in choosing parameters. */
constexpr int BAD_VALUE = 0, BAD_RANGE = 1;

/* What find_ranges() does with infinities and NaNs. */
enum class specials { KEEP, COUNT, NOTE_BAD };

/* kern_min_max_channels(), with a choice for infinities and NaNs. COUNT leaves them out, and counts them for
 * each channel in `skipped`. NOTE_BAD leaves them out, and notes the position of the first as a BAD_VALUE. */
kern_status find_ranges(context *ctx, const kerni_min_max_job &job, specials treatment, int64_t *skipped);

enum operation { QUANTIZE, DEQUANTIZE, FAKE, FAKE_BACKWARD, REQUANTIZE, CONVERT };

/* Whether map_aligned() takes a job. It takes the usual types and rounding rules, in aligned arrays. */
bool can_map_aligned(operation op, const kerni_map_job &job);
kern_status map_aligned(context *ctx, operation op, const kerni_map_job &job);

/* Reports a fault if one of the job's scales or zero points is bad. */
kern_status check_channels(context *ctx, const kerni_map_job *job);

/* quantize() for parameters that are known to be valid. */
kern_status quantize_unchecked(context *ctx, const kerni_map_job *job);

} // namespace kerni

#endif
