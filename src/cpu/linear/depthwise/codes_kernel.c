/* Depthwise convolutions of codes, with any window. See kernels.h.
 *
 * A step zips a few taps of a block, so that each lane holds those taps of its channel, and then takes one
 * dot product for each vector of sums. That is four taps with an extension for dot products, and otherwise
 * two.
 *
 * Weights with zero points take two passes: one by the zero points, which is negated, and one by the weights.
 */
#include "cpu/linear/depthwise/code_blocks.h"

enum { TILE_PIXELS = VEC_REGISTERS / 8, PAIRS = 2, QUADS = 4 };

/* How codes are loaded: as they are, with their top bits flipped, or as part of a vector with any flip. */
typedef enum loading { AS_THEY_ARE, FLIPPED, IN_PART } loading;

/* Stores the steps of a k-group, and returns where the next go. `taps_left` count from the group's first. */
VEC_INLINE vint *store_steps(int step_taps, const vint groups[4], int64_t taps_left, vint *to)
{
    const vint used = vint_splat(taps_left >= KERNI_CODE_K_GROUP ? -1 : (1 << 8 * taps_left) - 1);
    for (int tap = 0; tap < kerni_min(taps_left, KERNI_CODE_K_GROUP); tap += step_taps, to += 4)
        EACH_OF_ROW (v, 4) {
            const vint group = vint_and(groups[v], used);
            to[v] = step_taps == QUADS ? group
                                       : vint_or(vint_and(tap_of(group, tap), vint_splat(0xffff)),
                                                 vint_shift_left(tap_of(group, tap + 1), 16));
        }
    return to;
}

VEC_INLINE void prepare_weights(int step_taps, const kern_weights *w, int64_t channel, code_block *block)
{
    vint *to = block->weights, groups[4];
    if (w->has_zero_points) {
        EACH_OF_ROW (v, 4) {
            const vint zero_points = vint_and(load_zero_points(w, channel + v * VEC_LANES), vint_splat(0xff));
            groups[v] = vint_mul(zero_points, vint_splat(0x01010101));
            block->offsets[v] = vint_sub(vint_splat(0), block->offsets[v]);
        }
        vint_to_zipped(groups);
        for (int64_t k = 0; k < w->k_groups; k++)
            to = store_steps(step_taps, groups, w->inputs - k * KERNI_CODE_K_GROUP, to);
    }
    for (int64_t k = 0; k < w->k_groups; k++) {
        load_zipped_k_group(w, channel, k, groups);
        to = store_steps(step_taps, groups, w->inputs - k * KERNI_CODE_K_GROUP, to);
    }
}

/* A block's share of a run's list of taps. */
typedef struct block_taps {
    const char *const *list;
    int64_t run_pixels, steps;
    int64_t offset, bytes; /* of the block within the panel */
    vint flip;
} block_taps;

VEC_INLINE void add_products(int step_taps, loading how, const block_taps *taps, const vint *weights,
                             vint sums[TILE_PIXELS][4])
{
    const char *const *from = taps->list;
    for (int64_t step = 0; step < taps->steps; step++, from += step_taps * taps->run_pixels, weights += 4)
        EACH_OF_ROW (p, TILE_PIXELS) {
            vint codes[QUADS], zipped[4];
            EACH_OF_ROW (tap, step_taps) {
                const char *at = from[tap * taps->run_pixels + p] + taps->offset;
                codes[tap] = how == IN_PART ? vint_load_part(at, taps->bytes) : vint_load_once(at);
                codes[tap] = how == AS_THEY_ARE ? codes[tap] : vint_xor(codes[tap], taps->flip);
            }
            if (step_taps == QUADS)
                vint_zip_quads(codes[0], codes[1], codes[2], codes[3], zipped);
            else
                vint_zip_pairs(codes[0], codes[1], zipped);
            EACH_OF_ROW (v, 4)
                sums[p][v] = step_taps == QUADS ? vint_dot_quads(sums[p][v], zipped[v], weights[v])
                                                : vint_dot_pairs(sums[p][v], zipped[v], weights[v]);
        }
}

/* Convolves a run of `pixels` for the block at the panel's `column`. */
VEC_INLINE void convolve_block(int step_taps, const kerni_depthwise_part *part, int64_t column,
                               kerni_span pixels)
{
    const kerni_conv_job *job = part->job;
    const code_block *block = block_at(part, column);
    const kerni_span channels = block_channels(part, column);
    const int32_t flip = flip_to(step_taps == QUADS && VEC_QUADS_SIGNED, &job->src);
    block_taps taps = {.list = part->taps,
                       .run_pixels = part->run_pixels,
                       .steps = kerni_divide_up(job->windows.taps, step_taps),
                       .offset = channels.begin - part->channels.begin,
                       .bytes = channels.end - channels.begin,
                       .flip = vint_splat(flip)};
    const bool stores_codes = kerni_gives_plain_codes(part), has_zero_points = job->weights->has_zero_points;
    const kerni_code_limits limits = limits_of(job->dst.type, &job->dst.codes);
    const int64_t count = pixels.end - pixels.begin, stride = job->dst.stride;
    char *to = job->dst.data + pixels.begin * stride + channels.begin;
    vint staged[4 * KERNI_LONGEST_RUN + 1];
    for (int64_t first = 0; first < count; first += TILE_PIXELS, taps.list += TILE_PIXELS) {
        vint sums[TILE_PIXELS][4];
        EACH_SUM_VECTOR (p, TILE_PIXELS, v, 4)
            sums[p][v] = block->offsets[v];
        for (const vint *weights = block->weights;; weights += 4 * taps.steps) {
            if (taps.bytes < VEC_BYTES)
                add_products(step_taps, IN_PART, &taps, weights, sums);
            else if (flip)
                add_products(step_taps, FLIPPED, &taps, weights, sums);
            else
                add_products(step_taps, AS_THEY_ARE, &taps, weights, sums);
            if (!has_zero_points || weights != block->weights)
                break;
            EACH_SUM_VECTOR (p, TILE_PIXELS, v, 4)
                sums[p][v] = vint_sub(vint_splat(0), sums[p][v]);
        }
        if (!stores_codes) {
            EACH_SUM_VECTOR (p, TILE_PIXELS, v, 4)
                staged[4 * (first + p) + v] = sums[p][v];
            continue;
        }
        vint codes[TILE_PIXELS];
        EACH_OF_ROW (p, TILE_PIXELS)
            codes[p] = codes_of(sums[p], block->terms, limits);
        EACH_OF_ROW (p, TILE_PIXELS)
            if (first + p < count)
                vint_store_up_to(to + (first + p) * stride, codes[p], taps.bytes);
    }
    if (!stores_codes)
        VEC_KERNEL(write_block)(part, block, channels, part->channels.begin + column, pixels, staged);
}

VEC_INLINE void convolve(int step_taps, const kerni_depthwise_part *part)
{
    const int64_t columns = part->channels.end - part->channels.begin;
    for (int64_t column = 0; column < columns; column += VEC_BYTES) {
        const kerni_span channels = block_channels(part, column);
        VEC_KERNEL(prepare_block)
        (part, channels, step_taps == QUADS && VEC_QUADS_SIGNED, block_at(part, column));
        prepare_weights(step_taps, part->job->weights, channels.begin, block_at(part, column));
    }
    for (int64_t first = part->pixels.begin; first < part->pixels.end; first += part->run_pixels) {
        const kerni_span pixels = {first, kerni_min(first + part->run_pixels, part->pixels.end)};
        VEC_KERNEL(list_taps)(part, pixels);
        for (int64_t column = 0; column < columns; column += VEC_BYTES)
            convolve_block(step_taps, part, column, pixels);
    }
}

void VEC_KERNEL(depthwise_codes)(const kerni_depthwise_part *part) { convolve(PAIRS, part); }

#ifdef VEC_DOT_KERNEL
void VEC_DOT_KERNEL(depthwise_codes)(const kerni_depthwise_part *part) { convolve(QUADS, part); }
#endif
