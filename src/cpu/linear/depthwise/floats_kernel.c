/* Depthwise convolutions of f32, with any window. See kernels.h. */
#include "cpu/linear/depthwise/kernels.h"
#include "cpu/linear/depthwise/stored_taps.h"
#include "cpu/linear/output_stage.h"

enum { TILE_PIXELS = VEC_REGISTERS / 8, BLOCK_VECTORS = 4, BLOCK_CHANNELS = BLOCK_VECTORS * VEC_LANES };

/* Returns the first tap of the vector at `column` of the panel. A block's taps each have BLOCK_VECTORS. */
VEC_INLINE float *weights_at(const kerni_depthwise_part *part, int64_t column)
{
    const int64_t in_block = column % BLOCK_CHANNELS;
    return (float *)part->prepared + (column - in_block) * kerni_listed_taps(part->job) + in_block;
}

static void prepare_weights(const kerni_depthwise_part *part)
{
    const kern_weights *w = part->job->weights;
    for (int64_t channel = part->channels.begin; channel < part->channels.end; channel += VEC_LANES) {
        const vint zero_points = load_zero_points(w, channel);
        float *to = weights_at(part, channel - part->channels.begin);
        for (int64_t k = 0; k < w->k_groups; k++) {
            const vint group = load_k_group(w, channel, k);
            UNROLL
            for (int tap = 0; tap < KERNI_CODE_K_GROUP; tap++, to += BLOCK_CHANNELS)
                vf32_store(to, vf32_from_i32(vint_sub(tap_of(group, tap), zero_points)));
        }
    }
}

/* Convolves the `count` pixels of a run, at `channels` from the panel's `column` on. Those fill `vectors`, or
 * are part of one. */
VEC_INLINE void convolve(int vectors, int64_t channels, const kerni_depthwise_part *part,
                         const kerni_output_panel *panel, int64_t column, int64_t count, row_cursor to)
{
    const int64_t taps = part->job->windows.taps, run_pixels = part->run_pixels;
    const float *weights = weights_at(part, column);
    const column_terms *c = terms_at(panel, column);
    const vf32 limit = relu_limit(panel);
    for (int64_t first = 0; first < count; first += TILE_PIXELS) {
        vf32 sums[TILE_PIXELS][BLOCK_VECTORS];
        EACH_SUM_VECTOR (p, TILE_PIXELS, v, vectors)
            sums[p][v] = vf32_splat(0);
        const char *const *from = part->taps + first;
        for (int64_t tap = 0; tap < taps; tap++, from += run_pixels)
            EACH_OF_ROW (v, vectors) {
                const vf32 weight =
                    vf32_from_bits(vint_load_once(weights + tap * BLOCK_CHANNELS + v * VEC_LANES));
                EACH_OF_ROW (p, TILE_PIXELS) {
                    const vint x = vint_load_up_to(from[p] + 4 * column + v * VEC_BYTES, 4 * channels);
                    sums[p][v] = vf32_fma(vf32_from_bits(x), weight, sums[p][v]);
                }
            }
        EACH_OF_ROW (p, TILE_PIXELS)
            if (first + p < count)
                EACH_OF_ROW (v, vectors)
                    vint_store_up_to(to.at + (first + p) * to.stride + v * VEC_BYTES,
                                     scale_to_f32(sums[p][v], c[v].factor, c[v].addend, limit), 4 * channels);
    }
}

/* Convolves a run of `pixels` at the next channels from the panel's `column` on, and returns their number. */
static int64_t convolve_next(const kerni_depthwise_part *part, const kerni_output_panel *panel,
                             kerni_span pixels, int64_t column)
{
    const kerni_images *dst = &part->job->dst;
    const int64_t count = pixels.end - pixels.begin, left = panel->columns - column,
                  channel = part->channels.begin + column;
    const int64_t channels = left >= BLOCK_CHANNELS ? BLOCK_CHANNELS : kerni_min(left, VEC_LANES);
    _Alignas(KERNI_LINE) float staged[KERNI_LONGEST_RUN * BLOCK_CHANNELS];
    const row_cursor to =
        part->stages_floats ? (row_cursor){(char *)staged, 4 * BLOCK_CHANNELS}
                            : (row_cursor){dst->data + pixels.begin * dst->stride + 4 * channel, dst->stride};
    if (channels == BLOCK_CHANNELS)
        convolve(BLOCK_VECTORS, BLOCK_CHANNELS, part, panel, column, count, to);
    else if (channels == VEC_LANES)
        convolve(1, VEC_LANES, part, panel, column, count, to);
    else
        convolve(1, channels, part, panel, column, count, to);
    if (part->stages_floats)
        kerni_finish_depthwise_floats(part->job, pixels, (kerni_span){channel, channel + channels}, staged,
                                      BLOCK_CHANNELS);
    return channels;
}

void VEC_KERNEL(depthwise_floats)(const kerni_depthwise_part *part)
{
    kerni_output_panel panel;
    VEC_KERNEL(prepare_output)(&part->output, part->channels, &(kerni_row_terms){.scale = 1}, &panel);
    prepare_weights(part);
    for (int64_t first = part->pixels.begin; first < part->pixels.end; first += part->run_pixels) {
        const kerni_span pixels = {first, kerni_min(first + part->run_pixels, part->pixels.end)};
        VEC_KERNEL(list_taps)(part, pixels);
        for (int64_t column = 0; column < panel.columns;)
            column += convolve_next(part, &panel, pixels, column);
    }
}
