#include "cpu/linear/conv/plan.h"

enum {
    /* A block's patches take about as many bytes as the weights, within these limits. Few weights stay in the
     * cache, so their block can be small and stay in L1. Many come from memory once for each block. */
    LEAST_BLOCK_BYTES = 16 << 10,
    MOST_BLOCK_BYTES = 480 << 10,
    LEAST_ROWS_TO_REARRANGE = 96,
    /* With fewer rows for each share, reading all the weights would take each a noticeable time. */
    LEAST_SHARE_ROWS = 48,
    /* Shares of so many whole panels are about equal. */
    EVEN_ENOUGH_PANELS = 8,
    ROUND_BYTES = 4 << 20,
    MOST_ROUND_SAMPLES = 1024
};

static void plan_output(kerni_conv_plan *plan)
{
    const kerni_conv_job *job = &plan->job;
    const bool is_dynamic = job->src.type == KERN_F32, gives_codes = kerni_is_byte(job->dst.type);
    plan->stages_floats = job->activation > KERN_ACTIVATION_RELU || (is_dynamic && gives_codes) ||
                          (job->residual.data && !(gives_codes && kerni_is_byte(job->residual.type)));
    plan->output = (kerni_output_stage){
        .weights = job->weights,
        .bias = job->bias,
        .integer_bias = job->integer_bias,
        .type = plan->stages_floats ? KERN_F32 : job->dst.type,
        .codes = &job->dst.codes,
        .residual_codes = job->residual.data && !plan->stages_floats ? &job->residual.codes : NULL,
        .residual_type = job->residual.type,
        .has_relu = job->activation == KERN_ACTIVATION_RELU && !plan->stages_floats,
        .has_many_rows = true,
        .rows_differ = is_dynamic,
        .is_dynamic = is_dynamic};
}

static bool derives_weights(const kerni_conv_plan *plan)
{
    const kerni_conv_job *job = &plan->job;
    return job->windows.is_transposed ||
           (job->groups > 1 && job->weights->outputs / job->groups % KERNI_STRIP_OUTPUTS != 0) ||
           (job->weights->strip_outputs != KERNI_STRIP_OUTPUTS && plan->output.residual_codes);
}

/* Chooses how patches of at most `inputs` reach the microkernel. */
static void plan_patches(kerni_conv_plan *plan, int64_t inputs)
{
    const kerni_conv_job *job = &plan->job;
    const kerni_microkernel *microkernel = plan->microkernel;
    const bool gathers = job->src.type == KERN_F32 || !kerni_is_pointwise(&job->windows);
    const bool is_readable =
        gathers
            ? kerni_has_format(microkernel, job->src.type == KERN_I8 ? KERN_I8 : KERN_U8)
            : kerni_reads_codes_in_place(microkernel, job->src.type, job->weights->inputs, job->src.stride);
    plan->patch_stride = gathers ? kerni_spread_stride(inputs) : 0;
    plan->packed_stride =
        is_readable
            ? 0
            : kerni_spread_stride(kerni_divide_up(inputs, KERNI_CODE_K_GROUP) * microkernel->k_group_bytes);
}

/* Chooses how threads split each phase, of which the largest has `rows` in a round. */
static void plan_shares(const kern_context *ctx, kerni_conv_plan *plan, int64_t rows, int64_t strip_bytes)
{
    const int64_t bytes = plan->strips * strip_bytes, panel_strips = plan->microkernel->panel_strips;
    const int32_t shares =
        kerni_share_count(ctx, kerni_capped_product(bytes, 1 + rows / KERNI_PRODUCTS_AS_SLOW_AS_A_BYTE));
    plan->shares = shares;
    /* Derived strips are best multiplied by the core that wrote them. */
    plan->splits_rows = plan->strips < panel_strips * shares ||
                        (rows >= LEAST_SHARE_ROWS * shares && !plan->derived_strip_bytes);
    plan->strip_grain = plan->strips >= EVEN_ENOUGH_PANELS * panel_strips * shares ? panel_strips : 1;
}

/* The height that cuts a share's `rows` into about equal blocks of whole tiles. */
static int64_t block_rows_for(const kerni_conv_plan *plan, int64_t rows, int64_t inputs, int64_t strip_bytes)
{
    const int64_t tile_rows = plan->microkernel->tile_rows,
                  share_strips = plan->splits_rows
                                     ? plan->strips
                                     : kerni_share(plan->strips, plan->strip_grain, 0, plan->shares).end,
                  bytes =
                      kerni_max(LEAST_BLOCK_BYTES, kerni_min(share_strips * strip_bytes, MOST_BLOCK_BYTES)),
                  row_bytes = kerni_max(inputs, kerni_max(plan->patch_stride, plan->packed_stride)),
                  most = kerni_max(bytes / kerni_max(row_bytes, 1),
                                   plan->rearranged_strip_bytes ? LEAST_ROWS_TO_REARRANGE : 4 * tile_rows);
    return rows <= most ? rows
                        : kerni_round_up(kerni_divide_up(rows, kerni_divide_up(rows, most)), tile_rows);
}

void kerni_plan_conv(const kern_context *ctx, const kerni_conv_job *given, kerni_conv_plan *plan)
{
    plan->job = *given;
    plan->job.windows = kerni_with_long_lines(&given->windows);
    const kerni_conv_job *job = &plan->job;
    const kerni_windows *windows = &job->windows;
    plan_output(plan);
    plan->round_samples = windows->samples;
    if (plan->output.is_dynamic)
        plan->round_samples =
            kerni_min(kerni_min(windows->samples, MOST_ROUND_SAMPLES),
                      kerni_max(1, ROUND_BYTES / (4 * windows->channels * windows->input_pixels)));
    const int64_t rows = plan->round_samples * kerni_phase_at(windows, 0).pixels,
                  inputs = kerni_most_phase_taps(windows) * kerni_most_part_channels(job);

    kern_weights multiplied = *job->weights;
    plan->derived_strip_bytes = 0;
    if (derives_weights(plan)) {
        multiplied.strip_outputs = KERNI_STRIP_OUTPUTS;
        multiplied.strip_bytes = plan->derived_strip_bytes =
            kerni_spread_stride(kerni_round_up(inputs, KERNI_CODE_K_GROUP) * KERNI_STRIP_OUTPUTS);
    }
    const kerni_microkernel *microkernel = plan->microkernel = kerni_best_microkernel(&multiplied, rows);
    plan->rearranged_strip_bytes = kerni_rearranged_strip_bytes(microkernel, inputs);
    plan->strip_outputs = multiplied.strip_outputs;
    plan->strips = kerni_divide_up(multiplied.outputs, multiplied.strip_outputs);
    plan->panel_strips = kerni_panel_strips(microkernel, plan->strips, plan->strip_outputs,
                                            kerni_max(multiplied.strip_bytes, plan->rearranged_strip_bytes));
    plan->staged_stride = 4 * kerni_padded(plan->panel_strips * plan->strip_outputs);
    plan_patches(plan, inputs);

    plan_shares(ctx, plan, rows, multiplied.strip_bytes);
    plan->block_rows =
        block_rows_for(plan, plan->splits_rows ? kerni_share(rows, 1, 0, plan->shares).end : rows, inputs,
                       multiplied.strip_bytes);
}
