/* Shares a depthwise convolution among threads, and cuts it into the parts that kernels.h describes. */
#include "cpu/linear/depthwise/kernels.h"
#include "runtime/arena.h"
#include "runtime/status.h"

enum {
    /* A panel's prepared weights take at most this much, unless it is a single block. */
    PANEL_BYTES = 32 << 10,
    /* A last panel also takes the channels that would not fill a block. */
    WIDEST_PANEL = KERNI_MOST_PANEL_COLUMNS - KERNI_WIDEST_BLOCK,
    /* A run lists about so many addresses. */
    RUN_ADDRESSES = 1024,
    /* With fewer pixels for each share, it costs too much for every share to prepare all the channels. */
    LEAST_SHARE_PIXELS = 128,
    /* An output takes about as long as moving (taps + OUTPUT_STAGE_TAPS) / TAPS_AS_SLOW_AS_A_BYTE bytes. */
    OUTPUT_STAGE_TAPS = 7,
    TAPS_AS_SLOW_AS_A_BYTE = 2
};

typedef struct depthwise_work {
    kerni_depthwise_part whole; /* the job as one part, without scratch */
    kerni_depthwise_kernel *kernel;
    int64_t panel_channels;
    int64_t pixel_grain; /* shares meet at its multiples */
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

/* Returns the bytes of `padding`. */
static int64_t take_scratch(const depthwise_work *work, kerni_arena *a, kerni_depthwise_part *part)
{
    const kerni_conv_job *job = part->job;
    const int64_t channels =
        kerni_min(work->panel_channels, kerni_round_up(job->windows.channels, KERNI_WIDEST_BLOCK)) +
        KERNI_WIDEST_BLOCK;
    part->prepared = kerni_take(a, channels, kerni_prepared_bytes(job));
    part->padding = kerni_take(a, channels, kerni_dtype_size(job->src.type));
    part->taps = kerni_take(a, kerni_listed_taps(job) * part->run_pixels, sizeof *part->taps);
    return channels * kerni_dtype_size(job->src.type);
}

static void run_share(void *state, int32_t share)
{
    const depthwise_work *work = state;
    kerni_depthwise_part part = work->whole;
    const kerni_images *src = &part.job->src;
    const int64_t padding_bytes =
        take_scratch(work, &(kerni_arena){work->scratch, share * work->share_bytes}, &part);
    memset(part.padding, src->type == KERN_F32 ? 0 : src->codes.zero_point, (size_t)padding_bytes);
    kerni_span channels = part.channels;
    if (work->splits_channels) {
        /* The last share takes the channels that do not fill a block. */
        channels = kerni_share(channels.end - channels.end % KERNI_WIDEST_BLOCK, KERNI_WIDEST_BLOCK, share,
                               work->shares);
        channels.end = share == work->shares - 1 ? part.channels.end : channels.end;
    } else {
        part.pixels = kerni_share(part.pixels.end, work->pixel_grain, share, work->shares);
    }
    for (; channels.begin < channels.end && part.pixels.begin < part.pixels.end;
         channels.begin = part.channels.end) {
        const int64_t end = channels.begin + work->panel_channels;
        part.channels =
            (kerni_span){channels.begin, channels.end - end < KERNI_WIDEST_BLOCK ? channels.end : end};
        work->kernel(&part);
    }
}

static kerni_depthwise_part whole_job(const kerni_conv_job *job)
{
    const bool gives_codes = kerni_dtype_size(job->dst.type) == 1;
    const bool stages_floats =
        job->activation > KERN_ACTIVATION_RELU || (job->src.type == KERN_F32 && gives_codes) ||
        (job->residual.data && !(gives_codes && kerni_dtype_size(job->residual.type) == 1));
    const int64_t run_grains = RUN_ADDRESSES / KERNI_RUN_GRAIN / kerni_listed_taps(job);
    return (kerni_depthwise_part){
        .job = job,
        .output = {.weights = job->weights,
                   .bias = job->bias,
                   .integer_bias = job->integer_bias,
                   .type = stages_floats ? KERN_F32 : job->dst.type,
                   .codes = &job->dst.codes,
                   .residual_codes = job->residual.data && !stages_floats ? &job->residual.codes : NULL,
                   .residual_type = job->residual.type,
                   .has_relu = job->activation == KERN_ACTIVATION_RELU && !stages_floats},
        .stages_floats = stages_floats,
        .channels = {0, job->windows.channels},
        .pixels = {0, job->windows.samples * job->windows.output_pixels},
        .run_pixels = kerni_min(kerni_max(run_grains, 2) * KERNI_RUN_GRAIN, KERNI_LONGEST_RUN)};
}

/* Returns the sliding kernel, or NULL if it cannot do the job on this CPU. */
static kerni_depthwise_kernel *sliding_kernel_for(const kerni_depthwise_part *whole)
{
    const kerni_conv_job *job = whole->job;
    const kerni_axis *axes = job->windows.axes;
    const kerni_axis *depth = &axes[KERNI_DEPTH], *height = &axes[KERNI_HEIGHT], *width = &axes[KERNI_WIDTH];
    const bool is_flat = depth->length + depth->padding_before + depth->padding_after == 1;
    const bool is_3_by_3 =
        height->taps == 3 && width->taps == 3 && height->dilation == 1 && width->dilation == 1;
    if (!is_flat || !is_3_by_3 || height->stride != width->stride || width->stride > 2 ||
        !kerni_gives_plain_codes(whole) || job->weights->has_zero_points ||
        job->windows.channels < KERNI_NARROWEST_PIECE)
        return NULL;
    return KERNI_OVERRIDE(
        KERNI_AVX512_VNNI, kerni_depthwise_sliding_vnni,
        KERNI_OVERRIDE(KERNI_AVX2_VNNI, kerni_depthwise_sliding_avx_vnni,
                       KERNI_OVERRIDE(KERNI_NEON_DOTPROD, kerni_depthwise_sliding_dotprod, NULL)));
}

/* Fills in all of `work` but its scratch. */
static void plan(kern_context *ctx, const kerni_conv_job *job, depthwise_work *work)
{
    work->whole = whole_job(job);
    work->kernel =
        job->src.type == KERN_F32 ? KERNI_BEST(depthwise_floats) : KERNI_BEST_WITH_DOT(depthwise_codes);
    const int64_t fitting_blocks = PANEL_BYTES / KERNI_WIDEST_BLOCK / kerni_prepared_bytes(job);
    work->panel_channels = kerni_min(kerni_max(fitting_blocks, 1) * KERNI_WIDEST_BLOCK, WIDEST_PANEL);
    const int64_t channels = job->windows.channels, pixels = work->whole.pixels.end;
    work->shares = kerni_share_count(
        ctx, kerni_capped_product(pixels * channels,
                                  (job->windows.taps + OUTPUT_STAGE_TAPS) / TAPS_AS_SLOW_AS_A_BYTE));
    work->splits_channels =
        pixels / work->shares < LEAST_SHARE_PIXELS && channels / KERNI_WIDEST_BLOCK >= 2 * work->shares;
    work->pixel_grain = KERNI_RUN_GRAIN;
    kerni_depthwise_kernel *sliding = sliding_kernel_for(&work->whole);
    const int64_t width = job->windows.axes[KERNI_WIDTH].outputs;
    if (sliding && (work->splits_channels || pixels / width >= work->shares)) {
        work->kernel = sliding;
        work->pixel_grain = width;
    }
}

kern_status kerni_cpu_depthwise(kern_context *ctx, const kerni_conv_job *job)
{
    depthwise_work work;
    plan(ctx, job, &work);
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
