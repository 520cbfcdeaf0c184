/* Depthwise convolutions of f32, with any window. See kernels.h. */
#include "cpu/linear/depthwise/stored_taps.h"
#include "cpu/linear/depthwise/tap_list.h"
#include "cpu/linear/output_stage.h"

enum { TILE_PIXELS = 4, BLOCK_VECTORS = VEC_REGISTERS / 8, BLOCK_CHANNELS = BLOCK_VECTORS * VEC_LANES };

/* A run lists about so many addresses. */
enum { RUN_ADDRESSES = 1024 };

enum { MOST_TAPS_AT_ONCE = 3 };

static int64_t run_pixels_for(int64_t taps)
{
    return kerni_min(kerni_max(RUN_ADDRESSES / TILE_PIXELS / taps, 2) * TILE_PIXELS, KERNI_LONGEST_RUN);
}

/* A channel's weights have whole k-groups. */
KERNI_INLINE int64_t weights_per_channel(const kerni_conv_job *job)
{
    return job->weights->k_groups * KERNI_CODE_K_GROUP;
}

/* Returns the first tap of the vector at `column` of the panel. A block's taps each have BLOCK_VECTORS. */
VEC_INLINE float *weights_at(const kerni_depthwise_part *part, int64_t column)
{
    const int64_t in_block = column % BLOCK_CHANNELS;
    return (float *)part->prepared + (column - in_block) * weights_per_channel(part->job) + in_block;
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

/* A tile's way through its taps. */
typedef struct tap_cursor {
    const char *const *addresses;
    const float *weights;
    int64_t run_pixels, offset; /* the second is the bytes of the panel before the tile's channels */
} tap_cursor;

typedef vf32 tile[TILE_PIXELS][BLOCK_VECTORS];

/* Adds the next `taps` to `sums`, for `channels` that fill `vectors` or are part of one. With several taps,
 * each must read what the one before reads for the next pixel. That input is then loaded once. */
VEC_INLINE void add_taps(int taps, int vectors, int64_t channels, tap_cursor *next, tile sums)
{
    const char *from[TILE_PIXELS + MOST_TAPS_AT_ONCE - 1];
    EACH_OF_ROW (i, TILE_PIXELS + taps - 1) {
        const int64_t p = kerni_min(i, TILE_PIXELS - 1);
        from[i] = next->addresses[(i - p) * next->run_pixels + p] + next->offset;
        VEC_OPAQUE(from[i]);
    }
    EACH_OF_ROW (v, vectors) {
        vf32 weights[MOST_TAPS_AT_ONCE];
        EACH_OF_ROW (tap, taps)
            weights[tap] =
                vf32_from_bits(vint_load_once(next->weights + tap * BLOCK_CHANNELS + v * VEC_LANES));
        EACH_OF_ROW (i, TILE_PIXELS + taps - 1) {
            const vf32 x = vf32_from_bits(vint_load_up_to(from[i] + v * VEC_BYTES, 4 * channels));
            EACH_OF_ROW (tap, taps)
                if (i - tap >= 0 && i - tap < TILE_PIXELS)
                    sums[i - tap][v] = vf32_fma(x, weights[tap], sums[i - tap][v]);
        }
    }
    next->addresses += taps * next->run_pixels;
    next->weights += (int64_t)taps * BLOCK_CHANNELS;
}

/* Adds all taps to a full tile, whose neighbouring windows are a tap apart. */
VEC_INLINE void add_overlapping_taps(int64_t taps, int64_t taps_in_row, tap_cursor next, tile sums)
{
    for (; taps > 0; taps -= taps_in_row) {
        int64_t left = taps_in_row;
        for (; left >= MOST_TAPS_AT_ONCE; left -= MOST_TAPS_AT_ONCE)
            add_taps(MOST_TAPS_AT_ONCE, BLOCK_VECTORS, BLOCK_CHANNELS, &next, sums);
        if (left == 2)
            add_taps(2, BLOCK_VECTORS, BLOCK_CHANNELS, &next, sums);
        else if (left == 1)
            add_taps(1, BLOCK_VECTORS, BLOCK_CHANNELS, &next, sums);
    }
}

/* A run of pixels, whose taps are listed. */
typedef struct pixel_run {
    const tap_list *list;
    kerni_span pixels;
    uint32_t overlapping; /* bit i is set if the tile at its i-th pixel can take add_overlapping_taps() */
} pixel_run;

/* Convolves a `run`, at `channels` from the panel's `column` on. Those fill `vectors`, or are part of one. */
VEC_INLINE void convolve_run(int vectors, int64_t channels, const kerni_depthwise_part *part,
                             const pixel_run *run, const kerni_output_panel *panel, int64_t column,
                             row_cursor to)
{
    const int64_t taps = part->job->windows.taps, taps_in_row = part->job->windows.axes[KERNI_WIDTH].taps,
                  count = run->pixels.end - run->pixels.begin;
    const column_terms *c = terms_at(panel, column);
    const vf32 limit = relu_limit(panel);
    for (int64_t first = 0; first < count; first += TILE_PIXELS) {
        tile sums;
        EACH_SUM_VECTOR (p, TILE_PIXELS, v, vectors)
            sums[p][v] = vf32_splat(0);
        tap_cursor next = {.addresses = run->list->addresses + first,
                           .weights = weights_at(part, column),
                           .run_pixels = run->list->run_pixels,
                           .offset = 4 * column};
        if (vectors == BLOCK_VECTORS && (run->overlapping >> first & 1))
            add_overlapping_taps(taps, taps_in_row, next, sums);
        else
            for (int64_t tap = 0; tap < taps; tap++)
                add_taps(1, vectors, channels, &next, sums);
        EACH_OF_ROW (v, vectors) {
            const vf32 scales = c[v].factor, bias = c[v].addend;
            EACH_OF_ROW (p, TILE_PIXELS)
                sums[p][v] = vf32_from_bits(vint_pin(scale_to_f32(sums[p][v], scales, bias, limit)));
        }
        EACH_OF_ROW (p, TILE_PIXELS)
            if (p == 0 || first + p < count)
                EACH_OF_ROW (v, vectors)
                    vint_store_up_to(to.at + (first + p) * to.stride + v * VEC_BYTES, vf32_bits(sums[p][v]),
                                     4 * channels);
    }
}

/* Convolves a `run` at the next channels from the panel's `column` on, and returns their number. */
KERNI_NOINLINE int64_t convolve_next(const kerni_depthwise_part *part, const pixel_run *run,
                                     const kerni_output_panel *panel, int64_t column)
{
    const kerni_images *dst = &part->job->dst;
    const int64_t left = panel->columns - column, channel = part->channels.begin + column;
    const int64_t channels = left >= BLOCK_CHANNELS ? BLOCK_CHANNELS : kerni_min(left, VEC_LANES);
    _Alignas(KERNI_LINE) float staged[KERNI_LONGEST_RUN * BLOCK_CHANNELS];
    const row_cursor to =
        part->stages_floats
            ? (row_cursor){(char *)staged, 4 * (int64_t)BLOCK_CHANNELS}
            : (row_cursor){dst->data + run->pixels.begin * dst->stride + 4 * channel, dst->stride};
    if (channels == BLOCK_CHANNELS)
        convolve_run(BLOCK_VECTORS, BLOCK_CHANNELS, part, run, panel, column, to);
    else if (channels == VEC_LANES)
        convolve_run(1, VEC_LANES, part, run, panel, column, to);
    else
        convolve_run(1, channels, part, run, panel, column, to);
    if (part->stages_floats)
        kerni_finish_depthwise_floats(part->job, run->pixels, (kerni_span){channel, channel + channels},
                                      staged, BLOCK_CHANNELS);
    return channels;
}

/* Windows overlap as add_taps() needs in a full tile within one row, if the stride is the dilation. */
static uint32_t overlapping_tiles(const kerni_axis *width, kerni_span pixels)
{
    uint32_t tiles = 0;
    for (int64_t first = pixels.begin; first + TILE_PIXELS <= pixels.end; first += TILE_PIXELS)
        tiles |= (uint32_t)(first % width->outputs + TILE_PIXELS <= width->outputs) << (first - pixels.begin);
    return width->stride == width->dilation ? tiles : 0;
}

static void convolve(const kerni_depthwise_part *part)
{
    static const _Alignas(KERNI_LINE) float zeros[KERNI_MOST_PANEL_COLUMNS];
    const tap_list list = {.job = part->job,
                           .image = part->job->src.data + 4 * part->channels.begin,
                           .padding = (const char *)zeros,
                           .run_pixels = run_pixels_for(part->job->windows.taps),
                           .addresses = (const char **)part->scratch};
    kerni_output_panel panel;
    VEC_KERNEL(prepare_output)(&part->output, part->channels, &(kerni_row_terms){.scale = 1}, &panel);
    prepare_weights(part);
    for (int64_t first = part->pixels.begin; first < part->pixels.end; first += list.run_pixels) {
        const kerni_span pixels = {first, kerni_min(first + list.run_pixels, part->pixels.end)};
        const pixel_run run = {&list, pixels,
                               overlapping_tiles(&part->job->windows.axes[KERNI_WIDTH], pixels)};
        list_taps(&list, pixels);
        for (int64_t column = 0; column < panel.columns;)
            column += convolve_next(part, &run, &panel, column);
    }
}

kerni_depthwise_kernel VEC_KERNEL(depthwise_floats)(const kerni_conv_job *job)
{
    const int64_t taps = job->windows.taps;
    return (kerni_depthwise_kernel){.convolve = convolve,
                                    .channel_bytes = 4 * weights_per_channel(job),
                                    .scratch_bytes = taps * run_pixels_for(taps) * (int64_t)sizeof(char *),
                                    .pixel_grain = TILE_PIXELS};
}
