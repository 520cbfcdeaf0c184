/* Shares pooling among threads, and cuts it into the runs that kernels.h describes. */
#include "cpu/linear/pooling/kernels.h"

typedef struct pooling_work {
    const kerni_pooling_job *job;
    kerni_pooling_kernel *kernel;
    int64_t whole_end; /* the first column whose window reaches past the end of its row */
    int32_t shares;
    bool splits_channels; /* or else the shares split the pixels */
} pooling_work;

/* One axis of a window. */
typedef struct clipped_axis {
    int64_t first;       /* the pixel of the first tap within the image, or 0 if there is none */
    int64_t taps;        /* within the image */
    int64_t padded_taps; /* within the padded image */
} clipped_axis;

/* How many taps of a window that starts at `start` lie before `limit`. */
static inline int64_t taps_before(const kerni_axis *axis, int64_t start, int64_t limit)
{
    if (start + (axis->taps - 1) * axis->dilation < limit)
        return axis->taps;
    return start >= limit ? 0 : kerni_divide_up(limit - start, axis->dilation);
}

static inline clipped_axis clip(const kerni_axis *axis, int64_t output)
{
    const int64_t start = output * axis->stride - axis->padding_before, skipped = taps_before(axis, start, 0),
                  taps = taps_before(axis, start, axis->length) - skipped;
    return (clipped_axis){.first = taps ? start + skipped * axis->dilation : 0,
                          .taps = taps,
                          .padded_taps = taps_before(axis, start, axis->length + axis->padding_after)};
}

/* Pools the `columns` of one `row` of the output, which is counted through the batch. */
static void pool_row(const pooling_work *work, int64_t row, kerni_span columns, int64_t channel,
                     kerni_pooling_run *run)
{
    const kerni_pooling_job *job = work->job;
    const kerni_axis *axes = job->windows.axes;
    const kerni_axis *depth = &axes[KERNI_DEPTH], *height = &axes[KERNI_HEIGHT], *width = &axes[KERNI_WIDTH];
    const int64_t plane = row / height->outputs, sample = plane / depth->outputs;
    const clipped_axis z = clip(depth, plane % depth->outputs), y = clip(height, row % height->outputs);
    const int64_t first_pixel =
        ((sample * depth->length + z.first) * height->length + y.first) * width->length;
    run->window.taps[KERNI_DEPTH] = z.taps;
    run->window.taps[KERNI_HEIGHT] = y.taps;
    for (int64_t column = columns.begin; column < columns.end; column += run->pixels) {
        const clipped_axis x = clip(width, column);
        run->window.taps[KERNI_WIDTH] = x.taps;
        run->padded_taps = z.padded_taps * y.padded_taps * x.padded_taps;
        run->pixels = x.taps == width->taps ? kerni_min(work->whole_end, columns.end) - column : 1;
        run->src = job->src.data + (first_pixel + x.first) * job->src.stride + channel;
        run->dst = job->dst.data + (row * width->outputs + column) * job->dst.stride +
                   channel * kerni_dtype_size(job->dst.type);
        work->kernel(run);
    }
}

static void run_share(void *state, int32_t share)
{
    const pooling_work *work = state;
    const kerni_windows *windows = &work->job->windows;
    kerni_span pixels = {0, windows->samples * windows->output_pixels}, channels = {0, windows->channels};
    if (work->splits_channels)
        channels = kerni_share(channels.end, KERNI_LINE, share, work->shares);
    else
        pixels = kerni_share(pixels.end, 1, share, work->shares);
    /* A step that would leave the image is never taken, and is limited so that it cannot overflow. */
    const kerni_axis *width = &windows->axes[KERNI_WIDTH];
    int64_t bytes = work->job->src.stride;
    kerni_pooling_run run = {.job = work->job,
                             .channels = channels.end - channels.begin,
                             .src_step = kerni_min(width->stride, width->length) * bytes};
    for (int i = KERNI_AXES - 1; i >= 0; bytes *= windows->axes[i--].length)
        run.window.steps[i] = kerni_min(windows->axes[i].dilation, windows->axes[i].length) * bytes;
    for (int64_t row = pixels.begin / width->outputs; row * width->outputs < pixels.end; row++) {
        const int64_t first = row * width->outputs;
        const kerni_span columns = {kerni_max(pixels.begin - first, 0),
                                    kerni_min(pixels.end - first, width->outputs)};
        pool_row(work, row, columns, channels.begin, &run);
    }
}

static void pool(kern_context *ctx, const kerni_pooling_job *job, kerni_pooling_kernel *kernel)
{
    const kerni_windows *windows = &job->windows;
    const kerni_axis *width = &windows->axes[KERNI_WIDTH];
    const int64_t pixels = windows->samples * windows->output_pixels,
                  room = width->length + width->padding_before - (width->taps - 1) * width->dilation;
    int64_t bytes = pixels * windows->channels;
    for (int i = 0; i < KERNI_AXES; i++)
        bytes = kerni_capped_product(bytes, kerni_min(windows->axes[i].taps, windows->axes[i].length));
    const int32_t shares = kerni_share_count(ctx, bytes);
    const int64_t lines = windows->channels / KERNI_LINE;
    pooling_work work = {.job = job,
                         .kernel = kernel,
                         .whole_end = kerni_divide_up(kerni_max(room, 0), width->stride),
                         .shares = (int32_t)kerni_min(shares, kerni_max(pixels, lines)),
                         .splits_channels = pixels < 4 * (int64_t)shares && lines > pixels};
    kerni_run_shares(ctx, work.shares, run_share, &work);
}

void kerni_cpu_max_pool(kern_context *ctx, const kerni_pooling_job *job)
{
    pool(ctx, job, KERNI_BEST(pool_maxima));
}

void kerni_cpu_average_pool(kern_context *ctx, const kerni_pooling_job *job)
{
    pool(ctx, job, KERNI_BEST(pool_means));
}
