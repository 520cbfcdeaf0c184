/* Shares a depthwise convolution among threads, and cuts it into the parts that kernels.h describes. */
#include "cpu/linear/depthwise/kernels.h"
#include "runtime/arena.h"
#include "runtime/status.h"

enum {
    /* A panel's prepared weights take at most this much, unless it is a single block. */
    PANEL_BYTES = 64 << 10,
    /* A last panel also takes the channels that would not fill a block. */
    WIDEST_PANEL = KERNI_MOST_PANEL_COLUMNS - KERNI_WIDEST_BLOCK,
    /* With fewer pixels for each share, it costs too much for every share to prepare all the channels. */
    LEAST_SHARE_PIXELS = 128,
    /* An output takes about as long as moving (taps + OUTPUT_STAGE_TAPS) / TAPS_AS_SLOW_AS_A_BYTE bytes, and
     * each input that it is the first to read adds BYTES_AS_SLOW_AS_AN_INPUT. */
    OUTPUT_STAGE_TAPS = 11,
    TAPS_AS_SLOW_AS_A_BYTE = 2,
    BYTES_AS_SLOW_AS_AN_INPUT = 3
};

typedef struct depthwise_work {
    kerni_depthwise_part whole; /* the job as one part, without scratch */
    kerni_depthwise_kernel kernel;
    int64_t panel_channels;
    int32_t shares;
    bool splits_channels; /* or else the shares split the pixels */
    char *scratch;
    int64_t share_bytes;
} depthwise_work;

void kerni_finish_depthwise_floats(const kerni_conv_job *job, kerni_span pixels, kerni_span channels,
                                   float *values, int64_t stride)
{
    const kerni_images *dst = &job->dst, *residual = &job->residual;
    const kerni_float_tile tile = {.rows = pixels.end - pixels.begin,
                                   .columns = channels.end - channels.begin,
                                   .values = values,
                                   .stride = stride,
                                   .dst = dst->data + pixels.begin * dst->stride +
                                          channels.begin * kerni_dtype_size(dst->type),
                                   .dst_stride = dst->stride};
    if (residual->data) {
        const kerni_addend addend = {.type = residual->type,
                                     .data = residual->data + pixels.begin * residual->stride +
                                             channels.begin * kerni_dtype_size(residual->type),
                                     .stride = residual->stride,
                                     .codes = &residual->codes};
        KERNI_BEST(add_rows)(&addend, tile.rows, tile.columns, values, stride);
    }
    KERNI_BEST(write_floats)((kerni_float_output){job->activation, dst->type, &dst->codes}, &tile);
}

static void take_scratch(const depthwise_work *work, kerni_arena *a, kerni_depthwise_part *part)
{
    const int64_t channels = kerni_min(work->panel_channels + KERNI_WIDEST_BLOCK,
                                       kerni_round_up(part->job->windows.channels, KERNI_WIDEST_BLOCK));
    part->prepared = kerni_take(a, channels, work->kernel.channel_bytes);
    part->scratch = kerni_take(a, work->kernel.scratch_bytes, 1);
}

static void run_share(void *state, int32_t share)
{
    const depthwise_work *work = state;
    kerni_depthwise_part part = work->whole;
    take_scratch(work, &(kerni_arena){work->scratch, share * work->share_bytes}, &part);
    kerni_span channels = part.channels;
    if (work->splits_channels) {
        /* The last share takes the channels that do not fill a block. */
        channels = kerni_share(channels.end - channels.end % KERNI_WIDEST_BLOCK, KERNI_WIDEST_BLOCK, share,
                               work->shares);
        channels.end = share == work->shares - 1 ? part.channels.end : channels.end;
    } else {
        part.pixels = kerni_share(part.pixels.end, work->kernel.pixel_grain, share, work->shares);
    }
    if (part.pixels.begin == part.pixels.end)
        return;
    for (int64_t first = channels.begin; first < channels.end; first = part.channels.end) {
        const int64_t end = first + work->panel_channels;
        part.channels = (kerni_span){first, channels.end - end < KERNI_WIDEST_BLOCK ? channels.end : end};
        work->kernel.convolve(&part);
    }
}

static kerni_depthwise_part whole_job(const kerni_conv_job *job)
{
    const bool gives_codes = kerni_dtype_size(job->dst.type) == 1;
    const bool stages_floats = job->activation > KERN_ACTIVATION_RELU ||
                               (job->src.type == KERN_F32 && gives_codes) ||
                               (job->residual.data && (!gives_codes || job->residual.type == KERN_F32));
    return (kerni_depthwise_part){
        .job = job,
        .output = {.weights = job->weights,
                   .bias = job->bias,
                   .integer_bias = job->integer_bias,
                   .type = stages_floats ? KERN_F32 : job->dst.type,
                   .codes = &job->dst.codes,
                   .residual_codes = job->residual.data && !stages_floats ? &job->residual.codes : NULL,
                   .residual_type = job->residual.type,
                   .has_relu = job->activation == KERN_ACTIVATION_RELU && !stages_floats,
                   .has_many_rows = true},
        .stages_floats = stages_floats,
        .channels = {0, job->windows.channels},
        .pixels = {0, job->windows.samples * job->windows.output_pixels}};
}

/* Whether an axis has a single pixel, which is its own output. */
static bool is_trivial(const kerni_axis *axis)
{
    return axis->length + axis->padding_before + axis->padding_after == 1;
}

/* Whether the sliding kernel can do the job, and has a row for each share. */
static bool can_slide(const depthwise_work *work)
{
    const kerni_conv_job *job = work->whole.job;
    const kerni_axis *height = &job->windows.axes[KERNI_HEIGHT], *width = &job->windows.axes[KERNI_WIDTH];
    const bool has_window = is_trivial(&job->windows.axes[KERNI_DEPTH]) && height->taps == 3 &&
                            width->taps == 3 && height->dilation == 1 && width->dilation == 1 &&
                            height->stride == width->stride && width->stride <= 2;
    return has_window && kerni_gives_codes_directly(&work->whole) &&
           job->windows.channels >= KERNI_NARROWEST_PIECE &&
           (work->splits_channels || job->windows.samples * height->outputs >= work->shares);
}

static kerni_depthwise_kernel_for *choose_kernel(const depthwise_work *work)
{
    if (work->whole.job->src.type == KERN_F32)
        return KERNI_BEST(depthwise_floats);
    return can_slide(work) ? KERNI_BEST_WITH_DOT(depthwise_sliding) : KERNI_BEST_WITH_DOT(depthwise_codes);
}

static int64_t bytes_as_slow_as_an_output(const kerni_windows *windows)
{
    int64_t new_inputs = 1;
    for (int i = 0; i < KERNI_AXES; i++)
        new_inputs *= kerni_min(windows->axes[i].stride, windows->axes[i].taps);
    return (windows->taps + OUTPUT_STAGE_TAPS) / TAPS_AS_SLOW_AS_A_BYTE +
           new_inputs * BYTES_AS_SLOW_AS_AN_INPUT;
}

/* Fills in all of `work` but its scratch. */
static void plan(kern_context *ctx, const kerni_conv_job *job, depthwise_work *work)
{
    work->whole = whole_job(job);
    const int64_t channels = job->windows.channels, pixels = work->whole.pixels.end;
    work->shares = kerni_share_count(
        ctx, kerni_capped_product(pixels * channels, bytes_as_slow_as_an_output(&job->windows)));
    work->splits_channels = pixels / work->shares < LEAST_SHARE_PIXELS &&
                            channels / KERNI_WIDEST_BLOCK >= 2 * (int64_t)work->shares;
    work->kernel = choose_kernel(work)(job);
    const int64_t fitting_blocks = PANEL_BYTES / KERNI_WIDEST_BLOCK / work->kernel.channel_bytes;
    work->panel_channels = kerni_min(kerni_max(fitting_blocks, 1) * KERNI_WIDEST_BLOCK, WIDEST_PANEL);
}

/* The kernels work along the width. So a column of pixels is faster as a row, which has the same bytes. */
static void move_trivial_axes_first(kerni_axis *axes)
{
    for (int moved = 1; moved < KERNI_AXES && is_trivial(&axes[KERNI_WIDTH]); moved++) {
        const kerni_axis trivial = axes[KERNI_WIDTH];
        axes[KERNI_WIDTH] = axes[KERNI_HEIGHT];
        axes[KERNI_HEIGHT] = axes[KERNI_DEPTH];
        axes[KERNI_DEPTH] = trivial;
    }
}

kern_status kerni_cpu_depthwise(kern_context *ctx, const kerni_conv_job *job)
{
    kerni_conv_job turned = *job;
    move_trivial_axes_first(turned.windows.axes);
    depthwise_work work;
    plan(ctx, &turned, &work);
    kerni_arena needed = {0};
    take_scratch(&work, &needed, &work.whole);
    work.share_bytes = needed.used;
    void *scratch;
    KERNI_TRY(kerni_scratch_borrow(ctx, kerni_capped_product(work.shares, work.share_bytes), &scratch));
    work.scratch = scratch;
    kerni_run_shares(ctx, work.shares, run_share, &work);
    kerni_scratch_return(ctx, scratch);
    return KERN_OK;
}
