#include "cpu/linear/conv/patches.h"

static kerni_patch_rows take_patch_rows(const kerni_conv_plan *plan, kerni_arena *a)
{
    kerni_patch_rows rows = {0};
    rows.gathered = kerni_take(a, plan->block_rows, plan->patch_stride);
    rows.packed = kerni_take(a, plan->block_rows, plan->packed_stride);
    rows.terms = kerni_take(a, plan->block_rows, sizeof *rows.terms);
    return rows;
}

kerni_patch_block kerni_take_patch_block(const kerni_conv_plan *plan, kerni_arena *a)
{
    kerni_patch_block block = {.codes = take_patch_rows(plan, a)};
    if (plan->output.is_dynamic) {
        block.remainders = take_patch_rows(plan, a);
        block.line = kerni_take(a, plan->block_rows, plan->patch_stride);
    }
    return block;
}

/* Brings the `count` patches that `from` describes into the microkernel's form, as `rows` from `first` on. */
static void pack_patches(const kerni_conv_plan *plan, kerni_activations from, int64_t first, int64_t count,
                         kerni_patch_rows *rows)
{
    from.format = plan->microkernel->activations;
    from.packed_stride = plan->packed_stride;
    from.needs_sums = plan->job.weights->has_zero_points;
    kerni_row_terms *terms = rows->terms + first;
    char *packed = rows->packed + first * from.packed_stride;
    KERNI_BEST(pack_activations)(&from, (kerni_span){0, count}, packed, terms, NULL);
    for (int64_t r = 1; plan->output.rows_differ && r < count; r++) {
        terms[r].scale = terms->scale;
        terms[r].zero_point = terms->zero_point;
    }
    if (first == 0) {
        rows->data = from.packed_stride ? rows->packed : from.data;
        rows->stride = from.packed_stride ? from.packed_stride : from.stride;
    }
}

/* Gathers and packs the patches of some `pixels` of a sample, as `rows` from `first` on. */
static void gather_patches(const kerni_conv_plan *plan, kerni_patch_source *source, kern_scaling scaling,
                           kerni_span pixels, int64_t first, kerni_patch_rows *rows)
{
    char *gathered = rows->gathered + first * plan->patch_stride;
    source->padding = (uint8_t)scaling.zero_point;
    KERNI_BEST(gather_patches)(source, pixels, gathered, plan->patch_stride);
    const kerni_activations from = {.type = source->coding ? KERN_U8 : plan->job.src.type,
                                    .data = gathered,
                                    .stride = plan->patch_stride,
                                    .inputs = source->phase->taps * source->channels,
                                    .scaling = &scaling};
    pack_patches(plan, from, first, pixels.end - pixels.begin, rows);
}

static void note_unusual_samples(kerni_patch_block *block)
{
    block->has_remainders = block->scales_late = false;
    for (int64_t sample = block->rows.begin / block->phase.pixels;
         sample * block->phase.pixels < block->rows.end; sample++) {
        const kerni_sample_coding *coding = &block->codings[sample - block->first_sample];
        block->has_remainders |= coding->has_remainders;
        block->scales_late |= coding->has_remainders || coding->scale > KERNI_MOST_PLAIN_SCALE;
    }
}

void kerni_make_patches(const kerni_conv_plan *plan, kerni_span channels, kerni_patch_block *block)
{
    if (plan->output.is_dynamic)
        note_unusual_samples(block);
    const kerni_images *src = &plan->job.src;
    const char *first_channel = src->data + channels.begin * kerni_dtype_size(src->type);
    kern_scaling scaling = {.scale = src->codes.scale, .zero_point = src->codes.zero_point};
    if (!plan->patch_stride) {
        const kerni_activations from = {.type = src->type,
                                        .data = first_channel + block->rows.begin * src->stride,
                                        .stride = src->stride,
                                        .inputs = channels.end - channels.begin,
                                        .scaling = &scaling};
        pack_patches(plan, from, 0, block->rows.end - block->rows.begin, &block->codes);
        return;
    }
    const int64_t pixels = block->phase.pixels;
    for (int64_t sample = block->rows.begin / pixels; sample * pixels < block->rows.end; sample++) {
        const int64_t start = sample * pixels, first = kerni_max(start - block->rows.begin, 0);
        const kerni_span own = {kerni_max(block->rows.begin - start, 0),
                                kerni_min(block->rows.end - start, pixels)};
        kerni_patch_source source = {.phase = &block->phase,
                                     .image = first_channel +
                                              sample * plan->job.windows.input_pixels * src->stride,
                                     .stride = src->stride,
                                     .channels = channels.end - channels.begin,
                                     .line = block->line};
        if (plan->output.is_dynamic) {
            source.coding = &block->codings[sample - block->first_sample];
            scaling = (kern_scaling){.scale = source.coding->scale, .zero_point = source.coding->zero_point};
        }
        gather_patches(plan, &source, scaling, own, first, &block->codes);
        if (block->has_remainders) {
            source.gives_remainders = true;
            scaling.zero_point = KERNI_REMAINDER_ZERO_POINT;
            gather_patches(plan, &source, scaling, own, first, &block->remainders);
        }
    }
}
