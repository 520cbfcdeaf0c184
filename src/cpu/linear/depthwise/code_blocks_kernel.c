/* The output stage for the blocks of code_blocks.h. linear/output_stage.h has the formulas. */
#include "cpu/linear/depthwise/code_blocks.h"

/* Copies `count` vectors to four in the zipped order, with zeros for the rest. Strides are in vectors. */
VEC_INLINE void copy_to_zipped(const void *from, int64_t count, void *to, int64_t stride)
{
    vint lanes_of[4];
    EACH_OF_ROW (v, 4)
        lanes_of[v] = v < count ? vint_load((const char *)from + v * stride * VEC_BYTES) : vint_splat(0);
    vint_to_zipped(lanes_of);
    EACH_OF_ROW (v, 4)
        vint_store((char *)to + v * stride * VEC_BYTES, lanes_of[v]);
}

bool VEC_KERNEL(prepare_block)(const kerni_depthwise_part *part, kerni_span channels, bool is_signed,
                               code_block *block)
{
    const kerni_images *src = &part->job->src;
    const int32_t shift = !flip_to(is_signed, src) ? 0 : is_signed ? -128 : 128;
    const kerni_row_terms row = {.scale = src->codes.scale, .zero_point = src->codes.zero_point + shift};
    kerni_output_panel panel;
    VEC_KERNEL(prepare_output)(&part->output, channels, &row, &panel);
    const int64_t vectors = kerni_divide_up(panel.columns, VEC_LANES);
    const int terms = panel.result == KERNI_RESULT_CODES ? KERNI_TERMS_PER_COLUMN : 2;
    for (int64_t term = 0; term < terms; term++)
        copy_to_zipped(panel.terms + term * VEC_LANES, vectors, (float *)block->terms + term * VEC_LANES,
                       KERNI_TERMS_PER_COLUMN);
    copy_to_zipped(panel.offsets, vectors, block->offsets, 1);
    return panel.has_plain_codes;
}

/* Turns each pixel's sums into codes, in its first vector. */
static void finish_codes(const kerni_conv_job *job, const code_block *block, kerni_span channels,
                         kerni_span pixels, vint *sums)
{
    const kerni_images residual = job->residual;
    const kerni_residual_terms scaling =
        residual_terms_of(residual.type, &residual.codes, job->dst.codes.scale);
    const kerni_code_limits limits = limits_of(job->dst.type, &job->dst.codes);
    for (int64_t pixel = pixels.begin; pixel < pixels.end; pixel++, sums += 4) {
        vint added[4] = {0}, codes[4];
        if (residual.data)
            vint_zip_pairs(vint_load_up_to(residual.data + pixel * residual.stride + channels.begin,
                                           channels.end - channels.begin),
                           vint_splat(0), added);
        EACH_OF_ROW (v, 4) {
            const column_terms c =
                residual.data ? with_residual(&block->terms[v], &scaling, added[v]) : block->terms[v];
            codes[v] = scale_to_codes(vf32_from_i32(sums[v]), &c, vf32_splat(limits.most));
        }
        sums[0] = narrow_in_order(true, codes, 4, limits);
    }
}

/* Turns the sums of `count` pixels into i32 or f32, in the order of the channels. */
VEC_INLINE void finish_words(bool gives_floats, bool has_relu, const code_block *block, int64_t count,
                             vint *sums)
{
    const vf32 limit = vf32_splat(has_relu ? 0 : NAN);
    const vint least = vint_splat(has_relu ? 0 : INT32_MIN);
    const column_terms *c = block->terms;
    for (int64_t pixel = 0; pixel < count; pixel++, sums += 4) {
        vint results[4];
        EACH_OF_ROW (v, 4)
            results[v] = gives_floats ? scale_to_f32(vf32_from_i32(sums[v]), c[v].factor, c[v].addend, limit)
                                      : vint_max_signed(4, sums[v], least);
        vint_from_zipped(results);
        EACH_OF_ROW (v, 4)
            vint_store(&sums[v], results[v]);
    }
}

void VEC_KERNEL(write_block)(const kerni_depthwise_part *part, const code_block *block, kerni_span channels,
                             int64_t first_new, kerni_span pixels, vint *sums)
{
    const kerni_conv_job *job = part->job;
    const int64_t count = pixels.end - pixels.begin, size = kerni_dtype_size(part->output.type);
    if (part->output.type == KERN_F32)
        finish_words(true, part->output.has_relu, block, count, sums);
    else if (part->output.type == KERN_I32)
        finish_words(false, part->output.has_relu, block, count, sums);
    else
        finish_codes(job, block, channels, pixels, sums);
    char *results = (char *)sums + (first_new - channels.begin) * size;
    if (part->stages_floats) {
        kerni_finish_depthwise_floats(job, pixels, (kerni_span){first_new, channels.end}, (float *)results,
                                      VEC_BYTES);
        return;
    }
    const int64_t bytes = (channels.end - first_new) * size, stride = job->dst.stride;
    char *to = job->dst.data + pixels.begin * stride + first_new * size;
    for (int64_t pixel = 0; pixel < count; pixel++, results += 4 * VEC_BYTES)
        for (int64_t at = 0; at < bytes; at += VEC_BYTES)
            vint_store_up_to(to + pixel * stride + at, vint_load_up_to(results + at, bytes - at), bytes - at);
}
