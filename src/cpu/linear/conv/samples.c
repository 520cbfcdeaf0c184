/* Chooses the codes of each sample of f32. docs/linear.md has the formulas. */
#include <math.h>

#include "cpu/linear/conv/kernels.h"
#include "formulas/floats.h"

/* A smaller scale would have no finite inverse. */
#define LEAST_SCALE 0x1p-118F

/* Half a step is a tenth of a value that takes so many steps. */
enum { LEAST_TYPICAL_STEPS = 5 };

typedef struct summary_work {
    const kerni_conv_job *job;
    kerni_span samples;
    int32_t shares, pieces; /* each sample is cut in so many pieces, if samples are fewer than shares */
    kerni_sample_summary *summaries;
} summary_work;

static void summarize_share(void *state, int32_t share)
{
    const summary_work *work = state;
    const kerni_images *src = &work->job->src;
    const int64_t channels = work->job->windows.channels, pixels = work->job->windows.input_pixels;
    const kerni_span own =
        kerni_share((work->samples.end - work->samples.begin) * work->pieces, 1, share, work->shares);
    kerni_summarize_kernel *summarize = KERNI_BEST(summarize_floats);
    for (int64_t i = own.begin; i < own.end; i++) {
        const kerni_span piece = kerni_share(pixels, 1, (int32_t)(i % work->pieces), work->pieces);
        const int64_t first = (work->samples.begin + i / work->pieces) * pixels + piece.begin,
                      count = piece.end - piece.begin, together = src->stride == 4 * channels ? count : 1;
        kerni_sample_summary summary = {.min_bits = kerni_f32_bits(-0.F)};
        const char *runs = src->data + first * src->stride;
        if (count > 0)
            summarize(runs, count / together, together * channels, src->stride, &summary);
        work->summaries[i] = summary;
    }
}

static kerni_sample_coding coding_for(const kerni_sample_summary *summary)
{
    const float min = kerni_f32_from_bits(summary->min_bits),
                max = kerni_f32_from_bits((uint32_t)summary->max_bits);
    if (!isfinite(min) || !isfinite(max))
        return (kerni_sample_coding){.scale = NAN};
    const float step = max / UINT8_MAX - min / UINT8_MAX, scale = step > LEAST_SCALE ? step : LEAST_SCALE,
                inverse = 1 / scale,
                typical = kerni_f32_from_bits(
                    (uint32_t)(summary->upper_bits / kerni_max(summary->nonzeros, 1)) << 16);
    return (kerni_sample_coding){.scale = scale,
                                 .inverse = inverse,
                                 .zero_point = (int32_t)nearbyintf(-min * inverse),
                                 .has_remainders =
                                     summary->nonzeros > 0 && typical < (float)LEAST_TYPICAL_STEPS * scale};
}

void kerni_choose_codings(kern_context *ctx, const kerni_conv_job *job, kerni_span samples, int32_t shares,
                          kerni_sample_summary *summaries, kerni_sample_coding *codings)
{
    const int64_t count = samples.end - samples.begin;
    shares = (int32_t)kerni_min(
        shares, kerni_share_count(ctx, 4 * count * job->windows.input_pixels * job->windows.channels));
    summary_work work = {.job = job,
                         .samples = samples,
                         .shares = shares,
                         .pieces = (int32_t)kerni_divide_up(shares, count),
                         .summaries = summaries};
    kerni_run_shares(ctx, shares, summarize_share, &work);
    for (int64_t i = 0; i < count; i++, summaries += work.pieces) {
        for (int32_t piece = 1; piece < work.pieces; piece++)
            kerni_merge_summary(summaries, summaries[piece]);
        codings[i] = coding_for(summaries);
    }
}
