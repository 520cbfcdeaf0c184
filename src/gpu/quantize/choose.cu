/* Choosing parameters for each channel, by itself and within dynamic quantization. */
#include "gpu/access.cuh"
#include "gpu/faults.cuh"
#include "gpu/operations.cuh"
#include "gpu/quantize/parts.cuh"

namespace kerni
{
namespace
{

/* The outputs may lie where the ranges do. A range for which no parameters exist is noted as BAD_RANGE, and
 * gets harmless parameters. */
__global__ void LAUNCH_BOUNDS(BLOCK, 2)
    choose_kernel(const __grid_constant__ kerni_choose_job job, fault_record *faults)
{
    for (int64_t i = thread_number(); i < job.channels; i += thread_count()) {
        float scale = 1;
        int32_t zero_point = 0;
        const bool is_fine = kerni_choose(&job.choice, job.min[i], job.max[i], &scale, &zero_point);
        if (!is_fine)
            note_bad(faults, BAD_RANGE, i);
        job.scales[i] = is_fine ? scale : 1;
        job.zero_points[i] = zero_point;
    }
}

struct range_diagnosis {
    const float *min, *max;

    __device__ kerni_fault operator()(int, int64_t i) const
    {
        return {.kind = KERNI_FAULT_RANGE, .range = {.channel = i, .min = min[i], .max = max[i]}};
    }
};

struct dynamic_diagnosis {
    kerni_map_job map;

    __device__ kerni_fault operator()(int kind, int64_t i) const
    {
        if (kind == BAD_RANGE)
            return {.kind = KERNI_FAULT_TOO_WIDE,
                    .codes = {.qmin = map.params.qmin, .qmax = map.params.qmax}};
        return {.kind = KERNI_FAULT_NOT_FINITE,
                .element = {.position = i,
                            .channel = i / map.shape.inner % map.shape.channels,
                            .value = load_float(map.src_type, map.src, i)}};
    }
};

} // namespace

kern_status choose_qparams(context *ctx, const kerni_choose_job *job)
{
    KERNI_TRY(launch(ctx, job->channels, choose_kernel, *job, ctx->faults));
    return conclude(ctx, range_diagnosis{job->min, job->max});
}

kern_status quantize_dynamic(context *ctx, const kerni_dynamic_job *job)
{
    const kerni_map_job &map = job->map;
    /* The ranges wait in the arrays that their parameters will replace, so the call needs no scratch. */
    float *min = job->scales, *max = reinterpret_cast<float *>(job->zero_points);
    KERNI_TRY(find_ranges(ctx, {map.src_type, map.src, map.shape, min, max}, specials::NOTE_BAD, nullptr));
    const kerni_choose_job choice = {.min = min,
                                     .max = max,
                                     .channels = map.shape.channels,
                                     .choice = job->choice,
                                     .scales = job->scales,
                                     .zero_points = job->zero_points};
    KERNI_TRY(launch(ctx, choice.channels, choose_kernel, choice, ctx->faults));
    KERNI_TRY(conclude(ctx, dynamic_diagnosis{map}));
    return quantize_unchecked(ctx, &map);
}

} // namespace kerni
