/* Shares the quantizing of floats into groups among threads, strip by strip. */
#include <math.h>

#include "cpu/linear/groups/kernels.h"
#include "formulas/floats.h"
#include "runtime/status.h"

/* The search takes about as long for a weight as moving this many bytes does. */
enum { COST_IN_BYTES = 64 };

typedef struct quantize_work {
    const kerni_pack_job *job;
    int32_t shares;
    atomic_bool has_bad_weight;
} quantize_work;

static void quantize_share(void *state, int32_t share)
{
    quantize_work *work = state;
    const kerni_span own = kerni_share(work->job->weights->outputs, KERNI_STRIP_OUTPUTS, share, work->shares);
    for (int64_t first = own.begin; first < own.end && !atomic_load(&work->has_bad_weight);
         first += KERNI_STRIP_OUTPUTS) {
        const kerni_span outputs = {first, kerni_min(first + KERNI_STRIP_OUTPUTS, own.end)};
        if (!KERNI_BEST(quantize_groups)(work->job, outputs))
            atomic_store(&work->has_bad_weight, true);
    }
}

/* Reports the first weight that cannot be quantized. There must be one. */
static kern_status report_bad_weight(const kerni_pack_job *job)
{
    const kern_weights *w = job->weights;
    int64_t output = 0, input = 0;
    float x = 0;
    for (int64_t i = 0; i < w->outputs * w->inputs && fabsf(x) < KERNI_GROUP_WEIGHT_LIMIT; i++) {
        output = i / w->inputs;
        input = i % w->inputs;
        x = kerni_float_at(job->type, job->src + output * job->output_stride + input * job->input_stride, 0);
    }
    return KERNI_FAIL(KERN_OUT_OF_RANGE,
                      "src has %g for output %" PRId64 " and input %" PRId64
                      ", but weights in groups must be finite and below 2^100",
                      x, output, input);
}

kern_status kerni_cpu_quantize_groups(kern_context *ctx, const kerni_pack_job *job)
{
    const kern_weights *w = job->weights;
    quantize_work work = {.job = job,
                          .shares = kerni_share_count(ctx, COST_IN_BYTES * w->outputs * w->inputs)};
    kerni_run_shares(ctx, work.shares, quantize_share, &work);
    return atomic_load(&work.has_bad_weight) ? report_bad_weight(job) : KERN_OK;
}
