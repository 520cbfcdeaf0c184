/* The loops of a convolution, whose parts kernels.h describes:
 *
 *     for each round of samples                         kerni_cpu_conv()
 *         for each phase                                run_phase()
 *             derive its weights, if it needs that
 *             for each block of output pixels           run_share()
 *                 for each part of the strips           run_part()
 *                     gather the block's patches
 *                     for each panel of strips          run_panel()
 *                         for each tile of pixels       run_tiles()
 *                             multiply, and write the results
 *
 * Threads split the pixels of a round, whichever samples they belong to, or for few pixels the strips. */
#include "cpu/linear/conv/patches.h"
#include "runtime/status.h"

/* Each share's scratch, apart from its patches. */
typedef struct workspace {
    char *rearranged;
    char *staged, *staged_remainders; /* a tile's results on their way to dst */
} workspace;

typedef struct conv_work {
    kerni_conv_plan plan;
    kerni_span samples; /* of the round */
    kerni_sample_summary *summaries;
    kerni_sample_coding *codings; /* of the round, for a src of f32 */
    kerni_phase phase;
    kerni_derived_weights derived;
    char *scratch;
    int64_t share_bytes;
} conv_work;

/* Where a share has got to. */
typedef struct share_state {
    const conv_work *work;
    workspace own;
    kerni_span strips;
    kern_weights weights; /* the job's, but with the derived strips and sums if there are any */
    kerni_output_stage output;
    kerni_patch_block block;
} share_state;

static workspace take_workspace(const kerni_conv_plan *plan, kerni_arena *a)
{
    workspace own = {0};
    own.staged = kerni_take(a, plan->microkernel->tile_rows, plan->staged_stride);
    own.staged_remainders = kerni_take(a, plan->microkernel->tile_rows, plan->staged_stride);
    own.rearranged = kerni_take(a, plan->panel_strips, plan->rearranged_strip_bytes);
    return own;
}

/* Multiplies a tile, which starts at the block's `row`, into the staged buffer, and then takes the results
 * the rest of the way. */
static void run_staged_tile(const share_state *s, kerni_tile tile, int64_t row)
{
    const kerni_conv_plan *plan = &s->work->plan;
    const kerni_conv_job *job = &plan->job;
    const kerni_addend residual = {.type = job->residual.type,
                                   .data = tile.out.residual,
                                   .stride = tile.out.residual_stride,
                                   .codes = &job->residual.codes};
    const kerni_float_tile results = {.rows = tile.rows,
                                      .columns = tile.out.panel->columns,
                                      .values = (const float *)s->own.staged,
                                      .stride = plan->staged_stride / 4,
                                      .dst = tile.out.dst,
                                      .dst_stride = tile.out.dst_stride};
    tile.out.dst = s->own.staged;
    tile.out.dst_stride = plan->staged_stride;
    tile.out.residual = NULL;
    tile.out.leaves_sums = s->block.scales_late;
    plan->microkernel->multiply(&tile);
    if (s->block.has_remainders) {
        const kerni_patch_rows *remainders = &s->block.remainders;
        tile.activations = remainders->data + row * remainders->stride;
        tile.out.rows = remainders->terms + row;
        tile.out.dst = s->own.staged_remainders;
        plan->microkernel->multiply(&tile);
        tile.out.dst = s->own.staged;
    }
    const char *remainder_sums = s->block.has_remainders ? s->own.staged_remainders : NULL;
    if (s->block.scales_late)
        KERNI_BEST(scale_sums)(&tile.out, tile.rows, remainder_sums);
    if (residual.data)
        KERNI_BEST(add_rows)(&residual, tile.rows, results.columns, (float *)s->own.staged, results.stride);
    KERNI_BEST(write_floats)((kerni_float_output){job->activation, job->dst.type, &job->dst.codes}, &results);
}

/* Multiplies a tile whose residual ends within a vector, from a copy of that residual. */
static void run_tile_with_short_residual(const share_state *s, kerni_tile tile)
{
    const kerni_conv_plan *plan = &s->work->plan;
    for (int r = 0; r < tile.rows; r++)
        memcpy(s->own.staged + r * plan->staged_stride, tile.out.residual + r * tile.out.residual_stride,
               (size_t)tile.out.panel->columns);
    tile.out.residual = s->own.staged;
    tile.out.residual_stride = plan->staged_stride;
    plan->microkernel->multiply(&tile);
}

/* Multiplies the panel in `tile`, which starts at `column`, by the tile's rows, which are the block's from
 * `row` on. Their results go to evenly spaced `pixels`. */
static void run_tiles(const share_state *s, kerni_tile *tile, int64_t column, int64_t row,
                      kerni_progression pixels, kerni_next_panel next)
{
    const kerni_conv_plan *plan = &s->work->plan;
    const kerni_images *dst = &plan->job.dst, *residual = &plan->job.residual;
    const bool is_staged = plan->stages_floats || s->block.scales_late,
               has_short_residual = residual->data && tile->out.panel->columns % KERNI_STRIP_OUTPUTS != 0;
    tile->out.rows = s->block.codes.terms + row;
    tile->out.dst = dst->data + pixels.first * dst->stride + column * kerni_dtype_size(dst->type);
    tile->out.dst_stride = pixels.step * dst->stride;
    if (residual->data) {
        tile->out.residual =
            residual->data + pixels.first * residual->stride + column * kerni_dtype_size(residual->type);
        tile->out.residual_stride = pixels.step * residual->stride;
    }
    const int64_t rows = has_short_residual
                             ? pixels.count
                             : kerni_run_plain_tiles(plan->microkernel, pixels.count, &next, tile);
    if (rows == 0)
        return;
    kerni_tile_walk walk = kerni_start_walk(plan->microkernel, rows, next, tile);
    do {
        if (is_staged)
            run_staged_tile(s, *tile, tile->out.rows - s->block.codes.terms);
        else if (has_short_residual)
            run_tile_with_short_residual(s, *tile);
        else
            plan->microkernel->multiply(tile);
    } while (kerni_next_tile(&walk, tile));
}

/* Whether products with the padding are 0, and enough of them lie together to be worth leaving out. */
static bool skips_padding(const share_state *s, int64_t inputs)
{
    enum { LEAST_LINE_INPUTS = 2048 };
    const kerni_conv_plan *plan = &s->work->plan;
    const kerni_phase_axis *width = &s->block.phase.axes[KERNI_WIDTH];
    if (s->block.phase.taps <= width->taps.count || width->outputs.count < plan->microkernel->tile_rows ||
        kerni_capped_product(width->outputs.count, inputs) < LEAST_LINE_INPUTS || s->block.has_remainders)
        return false;
    for (int64_t r = 0; r < (plan->output.rows_differ ? s->block.rows.end - s->block.rows.begin : 1); r++)
        if (s->block.codes.terms[r].zero_point != 0)
            return false;
    return true;
}

/* Multiplies the block by the `panel`, which starts at `column` and has no rows yet. */
static void run_panel(const share_state *s, const kerni_tile *panel, int64_t column, kerni_next_panel next,
                      bool skips)
{
    const kerni_conv_plan *plan = &s->work->plan;
    const kerni_microkernel *microkernel = plan->microkernel;
    for (kerni_span left = s->block.rows; left.begin < left.end;) {
        kerni_progression pixels = kerni_layer_pixels(&plan->job.windows, &s->block.phase, left);
        const int64_t row = left.begin - s->block.rows.begin;
        kerni_tile tile = *panel;
        tile.activations = s->block.codes.data + row * tile.row_stride;
        if (skips) {
            kerni_span taps;
            const kerni_span spaced = {left.begin, left.begin + pixels.count};
            pixels.count = kerni_find_unpadded_taps(&s->block.phase, spaced, &taps) - left.begin;
            const int64_t channels = panel->inputs / s->block.phase.taps,
                          skipped = taps.begin * channels & -microkernel->depth;
            tile.activations += skipped / KERNI_CODE_K_GROUP * microkernel->k_group_bytes;
            tile.weights += skipped * plan->strip_outputs;
            tile.inputs = taps.end * channels - skipped;
        }
        /* A tile prefetches as many inputs as it multiplies. */
        run_tiles(s, &tile, column, row, pixels, tile.inputs == panel->inputs ? next : (kerni_next_panel){0});
        left.begin += pixels.count;
    }
}

static void run_part(share_state *s, kerni_part part)
{
    const kerni_conv_plan *plan = &s->work->plan;
    kerni_make_patches(plan, part.channels, &s->block);
    const int64_t inputs = s->block.phase.taps * (part.channels.end - part.channels.begin),
                  strip_bytes = s->weights.strip_bytes;
    s->weights.k_groups = kerni_divide_up(inputs, KERNI_CODE_K_GROUP);
    const bool skips = skips_padding(s, inputs);
    kerni_output_panel output;
    for (int64_t strip = part.strips.begin; strip < part.strips.end; strip += plan->panel_strips) {
        const int64_t count = kerni_min(plan->panel_strips, part.strips.end - strip);
        const kerni_span columns = {strip * plan->strip_outputs,
                                    kerni_min((strip + count) * plan->strip_outputs, s->weights.outputs)};
        const char *weights = s->weights.strips + strip * strip_bytes;
        kerni_tile tile = {.strips = (int)count,
                           .inputs = inputs,
                           .weights = weights,
                           .row_stride = s->block.codes.stride,
                           .strip_bytes = strip_bytes,
                           .out = {.panel = &output}};
        if (plan->rearranged_strip_bytes)
            kerni_rearrange_panel(plan->microkernel, &s->weights, s->own.rearranged,
                                  plan->rearranged_strip_bytes, &tile);
        KERNI_BEST(prepare_output)(&s->output, columns, s->block.codes.terms, &output);
        const kerni_next_panel next = {.first = weights + count * strip_bytes,
                                       .strips = s->strips.end - strip - count,
                                       .strip_bytes = strip_bytes};
        run_panel(s, &tile, columns.begin, next, skips);
    }
}

static kerni_span strips_of_share(const conv_work *work, int32_t share)
{
    return kerni_share(work->plan.strips, work->plan.strip_grain, share, work->plan.shares);
}

static void run_share(void *state, int32_t share)
{
    const conv_work *work = state;
    const kerni_conv_plan *plan = &work->plan;
    kerni_arena scratch = {work->scratch, share * work->share_bytes};
    share_state s = {.work = work,
                     .own = take_workspace(plan, &scratch),
                     .strips =
                         plan->splits_rows ? (kerni_span){0, plan->strips} : strips_of_share(work, share),
                     .weights = *plan->job.weights,
                     .output = plan->output};
    s.output.weights = &s.weights;
    if (plan->derived_strip_bytes) {
        s.weights.sums = work->derived.sums;
        s.weights.strips = work->derived.strips;
        s.weights.strip_bytes = work->derived.strip_bytes;
    }
    s.block = kerni_take_patch_block(plan, &scratch);
    s.block.phase = work->phase;
    s.block.codings = work->codings;
    s.block.first_sample = work->samples.begin;
    const int64_t start = work->samples.begin * work->phase.pixels,
                  count = work->samples.end * work->phase.pixels - start;
    const kerni_span rows =
        plan->splits_rows ? kerni_share(count, 1, share, work->plan.shares) : (kerni_span){0, count};
    for (int64_t first = rows.begin; first < rows.end; first += plan->block_rows) {
        s.block.rows = (kerni_span){start + first, start + kerni_min(first + plan->block_rows, rows.end)};
        for (kerni_span left = s.strips; left.begin < left.end;) {
            const kerni_part part = kerni_first_part(&plan->job, left);
            run_part(&s, part);
            left.begin = part.strips.end;
        }
    }
}

static void derive_share(void *state, int32_t share)
{
    const conv_work *work = state;
    kerni_derive_weights(&work->plan.job, &work->phase, strips_of_share(work, share), &work->derived);
}

static void run_phase(kern_context *ctx, conv_work *work, int64_t index)
{
    const kerni_conv_plan *plan = &work->plan;
    work->phase = kerni_phase_at(&plan->job.windows, index);
    if (plan->derived_strip_bytes)
        kerni_run_shares(ctx, work->plan.shares, derive_share, work);
    kerni_run_shares(ctx, work->plan.shares, run_share, work);
}

static void take_scratch(conv_work *work, kerni_arena *a)
{
    const kerni_conv_plan *plan = &work->plan;
    work->scratch = kerni_take(a, plan->shares, work->share_bytes);
    if (plan->derived_strip_bytes) {
        /* A microkernel may read the byte before a strip, so the strips do not come first. */
        work->derived.sums = kerni_take(a, plan->job.weights->outputs, sizeof *work->derived.sums);
        work->derived.strips = kerni_take(a, plan->strips, plan->derived_strip_bytes);
        work->derived.strip_bytes = plan->derived_strip_bytes;
    }
    if (plan->output.is_dynamic) {
        work->summaries = kerni_take(a, plan->round_samples + plan->shares, sizeof *work->summaries);
        work->codings = kerni_take(a, plan->round_samples, sizeof *work->codings);
    }
}

kern_status kerni_cpu_conv(kern_context *ctx, const kerni_conv_job *job)
{
    conv_work work = {0};
    const kerni_conv_plan *plan = &work.plan;
    kerni_plan_conv(ctx, job, &work.plan);
    kerni_arena for_share = {0}, needed = {0};
    take_workspace(plan, &for_share);
    kerni_take_patch_block(plan, &for_share);
    work.share_bytes = for_share.used;
    take_scratch(&work, &needed);
    void *scratch;
    KERNI_TRY(kerni_scratch_borrow(ctx, needed.used, &scratch));
    take_scratch(&work, &(kerni_arena){.memory = scratch});
    const int64_t phases = kerni_phase_count(&plan->job.windows);
    for (int64_t first = 0; first < job->windows.samples; first += plan->round_samples) {
        work.samples = (kerni_span){first, kerni_min(first + plan->round_samples, job->windows.samples)};
        if (plan->output.is_dynamic)
            kerni_choose_codings(ctx, job, work.samples, plan->shares, work.summaries, work.codings);
        for (int64_t phase = 0; phase < phases; phase++)
            run_phase(ctx, &work, phase);
    }
    kerni_scratch_return(ctx, scratch);
    return KERN_OK;
}
