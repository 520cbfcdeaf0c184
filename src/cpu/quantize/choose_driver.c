/* Chooses a scale and a zero point for each channel's range. */
#include "cpu/quantize/drivers.h"

kern_status kerni_cpu_choose_qparams(kern_context *ctx, const kerni_choose_job *job)
{
    (void)ctx; /* a few nanoseconds a channel are not worth threads */
    for (int64_t i = 0; i < job->channels; i++)
        if (!kerni_choose(&job->choice, job->min[i], job->max[i], &job->scales[i], &job->zero_points[i]))
            return kerni_report((kerni_fault){
                .kind = KERNI_FAULT_RANGE, .range = {.channel = i, .min = job->min[i], .max = job->max[i]}});
    return KERN_OK;
}
