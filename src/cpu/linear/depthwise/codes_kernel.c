/* Depthwise convolutions of codes, with any window. See kernels.h.
 *
 * A dot product takes a few taps of each lane's channel: four with an extension, and otherwise two. Zipping
 * the codes for it takes longer than the product. So each row of the input is zipped only once, into a line
 * in scratch as line_layout.h describes, and the loops go down the image while its lines are still needed:
 *
 *     for each band of rows, each run of their columns and each block of channels     convolve_rectangle()
 *         for each row of the band                                                    convolve_strip()
 *             zip the lines that the last row did not leave                           find_lines()
 *             multiply them, and write the results
 *
 * Weights with zero points take a second pass, by the zero points, which is subtracted. */
#include "cpu/linear/depthwise/code_blocks.h"
#include "cpu/linear/depthwise/line_layout.h"
#include "cpu/vec/bytes.h"
#include "runtime/arena.h"

enum { TILE_VECTORS = VEC_REGISTERS / 8 };

/* A band has so many rows for each tap of the height, so that the next band zips few lines again. */
enum { BAND_ROWS_PER_TAP = 8 };

typedef struct workspace {
    vint flip, padding; /* the second is the zero point, flipped */
    const kerni_depthwise_part *part;
    line_layout layout;
    /* The nearest row of output that shares lines with a row is `row_step` below it. Its window starts
     * `ring_step` lines later, modulo the window's height. */
    int64_t row_step, ring_step;
    vint *lines, *padding_line;
    const char **held;  /* the row of the input that each line holds, or NULL */
    int64_t *offsets;   /* the vectors in a line before each step of the run's first window */
    const vint **steps; /* those steps in each of the window's lines */
    kerni_code_limits limits;
    bool stores_codes; /* whether tiles give codes themselves, and need no write_block() */
} workspace;

static void take_scratch(workspace *own, kerni_arena *a)
{
    const line_layout *l = &own->layout;
    own->lines = kerni_take(a, l->lines * l->entries, ENTRY_BYTES);
    own->padding_line = kerni_take(a, l->entries, ENTRY_BYTES);
    own->held = kerni_take(a, l->lines, sizeof *own->held);
    own->offsets = kerni_take(a, l->steps, sizeof *own->offsets);
    own->steps = kerni_take(a, l->lines * l->steps, sizeof(const vint *));
}

/* ---- The weights ----
 *
 * They lie as [line][step][output of the window][vector]. A lane holds its step's last tap first. */

/* The vectors of a pass. */
KERNI_INLINE int64_t weight_count(const line_layout *l)
{
    return l->lines * l->steps * l->outputs_per_window * 4;
}

KERNI_INLINE int64_t bytes_of_block(const kern_weights *w, const line_layout *l)
{
    return block_bytes((w->has_zero_points ? 2 : 1) * weight_count(l));
}

/* Shifts the lowest tap of each lane of `groups` into `step`. */
VEC_INLINE void shift_tap_in(int step_taps, vint groups[4], vint step[4])
{
    EACH_OF_ROW (v, 4) {
        const vint tap = step_taps == QUADS ? vint_and(groups[v], vint_splat(0xff))
                                            : vint_and(tap_of(groups[v], 0), vint_splat(0xffff));
        step[v] = vint_or(step[v], tap);
        groups[v] = vint_shift_right(groups[v], 8);
    }
}

/* Lays out the weights of the block at `channel`, or else the k-group `repeated` in place of each of theirs.
 */
VEC_INLINE void lay_out_weights(int step_taps, const workspace *own, int64_t channel, const vint *repeated,
                                vint *to)
{
    const kerni_conv_job *job = own->part->job;
    const line_layout *l = &own->layout;
    const int64_t taps = job->windows.axes[KERNI_WIDTH].taps;
    vint groups[4] = {0};
    for (int64_t line = 0, input = 0; line < l->lines; line++) {
        vint step[4] = {0};
        for (int64_t tap = 0; tap < l->steps * step_taps; tap++) {
            EACH_OF_ROW (v, 4)
                step[v] = vint_shift_left(step[v], 32 / step_taps);
            if (tap < taps) {
                if (repeated)
                    EACH_OF_ROW (v, 4)
                        groups[v] = repeated[v];
                else if (input % KERNI_CODE_K_GROUP == 0)
                    load_zipped_k_group(job->weights, channel, input / KERNI_CODE_K_GROUP, groups);
                shift_tap_in(step_taps, groups, step);
                input++;
            }
            /* A second output's weights lag by a tap. */
            const int64_t output = step_taps - 1 - tap % step_taps;
            if (output < l->outputs_per_window)
                EACH_OF_ROW (v, 4)
                    to[4 * (tap / step_taps * l->outputs_per_window + output) + v] = step[v];
        }
        to += 4 * l->steps * l->outputs_per_window;
    }
}

VEC_INLINE void prepare(int step_taps, const workspace *own, kerni_span channels, code_block *block)
{
    const kern_weights *w = own->part->job->weights;
    VEC_KERNEL(prepare_block)(own->part, channels, takes_signed_codes(step_taps), block);
    vint zero_points[4];
    EACH_OF_ROW (v, 4)
        zero_points[v] = load_zero_points(w, channels.begin + v * VEC_LANES);
    vint_to_zipped(zero_points);
    for (int64_t pass = 0; pass <= w->has_zero_points; pass++)
        lay_out_weights(step_taps, own, channels.begin, pass ? zero_points : NULL,
                        block->weights + pass * weight_count(&own->layout));
}

/* ---- The lines ---- */

/* A block of channels at a run of columns, in some rows of one plane of the output. */
typedef struct strip {
    const code_block *block;
    kerni_span channels;
    int64_t first_new; /* any channels before it belong to the previous block too */
    int64_t plane;     /* counted through the batch */
    kerni_span rows, columns;
    const char *sample; /* the block in the first pixel of the input */
    int64_t z, x;       /* where the first window starts in the input */
    int64_t entries;    /* those that the run needs of a stretch */
} strip;

/* Zips `count` entries from a `row` of the input. The first starts at the row's pixel `x`. */
VEC_INLINE void zip_stretch(int step_taps, const workspace *own, const char *row, int64_t channels, int64_t x,
                            int64_t count, vint *to)
{
    const kerni_conv_job *job = own->part->job;
    const kerni_axis width = job->windows.axes[KERNI_WIDTH];
    const int64_t pixel_bytes = job->src.stride, window_pixels = own->layout.window_pixels;
    /* An entry that starts before this pixel, and not before the row, can be loaded without checks. */
    const int64_t plain_end =
        channels < VEC_BYTES ? 0 : kerni_max(width.length - (step_taps - 1) * width.dilation, 0);
    const vint flip = own->flip, padding = own->padding;
    for (const vint *end = to + 4 * count; to < end; x += window_pixels, to += 4) {
        vint codes[QUADS] = {0}, zipped[4];
        if (__builtin_expect((uint64_t)x < (uint64_t)plain_end, 1))
            EACH_OF_ROW (tap, step_taps)
                codes[tap] = vint_xor(vint_load(row + (x + tap * width.dilation) * pixel_bytes), flip);
        else
            EACH_OF_ROW (tap, step_taps) {
                const int64_t at = x + tap * width.dilation;
                codes[tap] = kerni_is_within(&width, at)
                                 ? vint_xor(vint_load_up_to(row + at * pixel_bytes, channels), flip)
                                 : padding;
            }
        if (step_taps == QUADS)
            vint_zip_quads(codes[3], codes[2], codes[1], codes[0], zipped);
        else
            vint_zip_pairs(codes[1], codes[0], zipped);
        EACH_OF_ROW (v, 4)
            to[v] = zipped[v];
    }
}

VEC_INLINE void zip_line(int step_taps, const workspace *own, const strip *s, const char *row, vint *line)
{
    const line_layout *l = &own->layout;
    for (int64_t i = 0; i < l->stretches; i++)
        zip_stretch(step_taps, own, row, s->channels.end - s->channels.begin, s->x + i * l->step_pixels,
                    s->entries, line + 4 * i * l->stretch_entries);
}

/* Lists the steps of an output `row`, after zipping the lines that are not yet held. The lines of each plane
 * of the input form a ring, which starts at `ring_start`. */
VEC_INLINE void find_lines(int step_taps, const workspace *own, const strip *s, int64_t row,
                           int64_t ring_start)
{
    const kerni_conv_job *job = own->part->job;
    const kerni_axis *depth = &job->windows.axes[KERNI_DEPTH], height = job->windows.axes[KERNI_HEIGHT];
    const int64_t row_bytes = job->windows.axes[KERNI_WIDTH].length * job->src.stride,
                  line_vectors = 4 * own->layout.entries, step_count = own->layout.steps;
    const vint **steps = own->steps;
    for (int64_t k = 0; k < depth->taps; k++) {
        const int64_t z = s->z + k * depth->dilation, rows = kerni_is_within(depth, z) ? height.length : 0;
        int64_t y = kerni_tap_position(&height, row, 0), in_ring = ring_start;
        for (int64_t j = 0; j < height.taps; j++, y += height.dilation) {
            const vint *line = own->padding_line;
            if ((uint64_t)y < (uint64_t)rows) {
                const char *from = s->sample + (z * rows + y) * row_bytes;
                const int64_t slot = k * height.taps + in_ring;
                if (own->held[slot] != from)
                    zip_line(step_taps, own, s, from, own->lines + slot * line_vectors);
                own->held[slot] = from;
                line = own->lines + slot * line_vectors;
            }
            for (int64_t step = 0; step < step_count; step++)
                *steps++ = line + own->offsets[step];
            in_ring = in_ring + 1 < height.taps ? in_ring + 1 : 0;
        }
    }
}

/* ---- The products ---- */

typedef vint tile[TILE_PIXELS][4];

/* Sets TILE_VECTORS of each pixel of `x`, from `vector` on. The steps' entries start `offset` vectors into
 * their lines. */
VEC_INLINE void multiply_tile(int step_taps, int outputs_per_window, const vint *const *steps,
                              const vint *const *end, int64_t offset, const vint *weights, const vint *start,
                              int64_t vector, tile x)
{
    EACH_OF_ROW (v, TILE_VECTORS) {
        const vint first = vint_load_once(&start[vector + v]);
        EACH_OF_ROW (p, TILE_PIXELS)
            x[p][vector + v] = first;
    }
    do {
        const vint *entries = *steps + offset;
        VEC_OPAQUE(entries);
        EACH_OF_ROW (v, TILE_VECTORS) {
            vint w[2];
            EACH_OF_ROW (output, outputs_per_window)
                w[output] = vint_pin(weights[4 * output + vector + v]);
            EACH_OF_ROW (window, TILE_PIXELS / outputs_per_window) {
                const vint codes = vint_pin(entries[4 * window + vector + v]);
                EACH_OF_ROW (output, outputs_per_window) {
                    vint *sum = &x[window * outputs_per_window + output][vector + v];
                    *sum = step_taps == QUADS ? vint_dot_quads(*sum, codes, w[output])
                                              : vint_dot_pairs(*sum, codes, w[output]);
                }
            }
        }
        weights += 4 * outputs_per_window;
    } while (++steps < end);
}

/* What becomes of a row of a strip. */
typedef struct row_results {
    int64_t pixels;
    vint *sums;    /* gets four for each pixel, in whole tiles; or NULL to store codes instead */
    row_cursor to; /* for those codes */
} row_results;

/* Multiplies the listed steps by `weights`, into sums that begin as `start`. */
VEC_INLINE void multiply_row(int step_taps, int outputs_per_window, const workspace *own,
                             const code_block *block, const vint *weights, const vint *start, row_results out)
{
    const vint *const *steps = own->steps, *const *end = steps + own->layout.lines * own->layout.steps;
    const kerni_code_limits limits = own->limits;
    for (int64_t first = 0; first < out.pixels; first += TILE_PIXELS) {
        tile x;
        EACH_OF_ROW (part, 4 / TILE_VECTORS) {
            const int64_t vector = part * TILE_VECTORS;
            multiply_tile(step_taps, outputs_per_window, steps, end, first * (4 / outputs_per_window),
                          weights, start, vector, x);
            if (out.sums)
                EACH_SUM_VECTOR (p, TILE_PIXELS, v, TILE_VECTORS)
                    out.sums[4 * (first + p) + vector + v] = x[p][vector + v];
            else
                EACH_OF_ROW (v, TILE_VECTORS) {
                    const column_terms c = load_terms_once(&block->terms[vector + v]);
                    EACH_OF_ROW (p, TILE_PIXELS)
                        x[p][vector + v] = vint_pin(
                            scale_to_codes(vf32_from_i32(x[p][vector + v]), &c, vf32_splat(limits.most)));
                }
        }
        if (!out.sums)
            EACH_OF_ROW (p, TILE_PIXELS)
                if (p == 0 || first + p < out.pixels) {
                    vint_store(out.to.at, narrow_in_order(true, x[p], 4, limits));
                    next_row(&out.to);
                }
    }
}

typedef void row_multiplier(const workspace *own, const code_block *block, const vint *weights,
                            const vint *start, const row_results *out);

/* Multiplies the listed steps, and writes the results from the output's `pixel` on. */
VEC_INLINE void write_row(row_multiplier *multiply, const workspace *own, const strip *s, int64_t pixel)
{
    static const vint zeros[4];
    const kerni_conv_job *job = own->part->job;
    const code_block *block = s->block;
    const int64_t count = s->columns.end - s->columns.begin;
    if (own->stores_codes) { /* the channels before `first_new` get the same codes again */
        const row_cursor to = {job->dst.data + pixel * job->dst.stride + s->channels.begin, job->dst.stride};
        multiply(own, block, block->weights, block->offsets, &(row_results){.pixels = count, .to = to});
        return;
    }
    vint sums[4 * KERNI_LONGEST_RUN + 1], corrections[4 * KERNI_LONGEST_RUN];
    multiply(own, block, block->weights, block->offsets, &(row_results){.pixels = count, .sums = sums});
    if (job->weights->has_zero_points) {
        multiply(own, block, block->weights + weight_count(&own->layout), zeros,
                 &(row_results){.pixels = count, .sums = corrections});
        for (int64_t i = 0; i < 4 * count; i++)
            sums[i] = vint_sub(sums[i], corrections[i]);
    }
    VEC_KERNEL(write_block)
    (own->part, block, s->channels, s->first_new, (kerni_span){pixel, pixel + count}, sums);
}

/* ---- The loops around them ---- */

VEC_INLINE void convolve_strip(int step_taps, row_multiplier *multiply, const workspace *own, const strip *s)
{
    const kerni_axis *axes = own->part->job->windows.axes, *height = &axes[KERNI_HEIGHT];
    for (int64_t line = 0; line < own->layout.lines; line++)
        own->held[line] = NULL;
    for (int64_t first = s->rows.begin; first < kerni_min(s->rows.begin + own->row_step, s->rows.end);
         first++)
        for (int64_t row = first, ring_start = 0; row < s->rows.end; row += own->row_step) {
            find_lines(step_taps, own, s, row, ring_start);
            write_row(multiply, own, s,
                      (s->plane * height->outputs + row) * axes[KERNI_WIDTH].outputs + s->columns.begin);
            ring_start += own->ring_step - (ring_start + own->ring_step < height->taps ? 0 : height->taps);
        }
}

/* Returns the channels of the block that has the panel's from `first_new` on. A last block overlaps the one
 * before, so that it too can be loaded whole. Only a panel that is narrower than a block has a partial one.
 */
KERNI_INLINE kerni_span block_channels(kerni_span panel, int64_t first_new)
{
    const int64_t end = kerni_min(first_new + VEC_BYTES, panel.end);
    return (kerni_span){kerni_max(end - VEC_BYTES, panel.begin), end};
}

KERNI_INLINE code_block *block_at(const workspace *own, int64_t first_new)
{
    const kerni_depthwise_part *part = own->part;
    return (code_block *)(part->prepared + (first_new - part->channels.begin) / VEC_BYTES *
                                               bytes_of_block(part->job->weights, &own->layout));
}

/* Convolves the first of `pixels` that form a rectangle within a band, and returns the pixel after them. */
VEC_INLINE int64_t convolve_rectangle(int step_taps, row_multiplier *multiply, const workspace *own,
                                      kerni_span pixels)
{
    const kerni_span panel = own->part->channels;
    const kerni_conv_job *job = own->part->job;
    const line_layout *l = &own->layout;
    const kerni_axis *axes = job->windows.axes, *depth = &axes[KERNI_DEPTH], *height = &axes[KERNI_HEIGHT];
    const int64_t width = axes[KERNI_WIDTH].outputs, count = pixels.end - pixels.begin,
                  left = pixels.begin % width, right = kerni_min(left + count, width),
                  top = pixels.begin / width % height->outputs;
    const int64_t band_rows = BAND_ROWS_PER_TAP * ((height->taps - 1) * height->dilation + 1);
    const int64_t rows =
        right - left < width ? 1 : kerni_min(kerni_min(count / width, band_rows), height->outputs - top);
    strip s = {.plane = pixels.begin / width / height->outputs, .rows = {top, top + rows}};
    s.z = kerni_tap_position(depth, s.plane % depth->outputs, 0);
    const char *sample =
        job->src.data + s.plane / depth->outputs * job->windows.input_pixels * job->src.stride;
    for (int64_t column = left; column < right; column = s.columns.end) {
        s.columns = (kerni_span){column, kerni_min(column + l->run_pixels, right)};
        s.x = kerni_tap_position(&axes[KERNI_WIDTH], column, 0);
        s.entries =
            l->stretch_entries -
            (l->run_pixels - kerni_round_up(s.columns.end - column, TILE_PIXELS)) / l->outputs_per_window;
        for (s.first_new = panel.begin; s.first_new < panel.end; s.first_new += VEC_BYTES) {
            s.block = block_at(own, s.first_new);
            s.channels = block_channels(panel, s.first_new);
            s.sample = sample + s.channels.begin;
            convolve_strip(step_taps, multiply, own, &s);
        }
    }
    return pixels.begin + rows * (right - left);
}

/* Fills in the rest of a workspace that has its part and its layout. */
static void set_up(workspace *own)
{
    const kerni_depthwise_part *part = own->part;
    const kerni_conv_job *job = part->job;
    const kerni_axis *height = &job->windows.axes[KERNI_HEIGHT];
    const line_layout *l = &own->layout;
    take_scratch(own, &(kerni_arena){part->scratch, 0});
    own->flip = vint_splat(flip_to(takes_signed_codes(l->step_taps), &job->src));
    own->padding = vint_xor(vint_splat_byte((uint8_t)job->src.codes.zero_point), own->flip);
    for (int64_t i = 0; i < 4 * l->entries; i++)
        own->padding_line[i] = l->step_taps == QUADS ? own->padding : vint_even_u8(own->padding);
    for (int64_t step = 0; step < l->steps; step++)
        own->offsets[step] = 4 * entry_of_step(l, step);
    const int64_t divisor = common_divisor(height->stride, height->dilation);
    own->row_step = height->dilation / divisor;
    own->ring_step = height->stride / divisor % height->taps;
    own->limits = limits_of(job->dst.type, &job->dst.codes);
    own->stores_codes = kerni_gives_codes_directly(part) && job->windows.channels >= VEC_BYTES;
}

VEC_INLINE void convolve(int step_taps, row_multiplier *multiply, const kerni_depthwise_part *part)
{
    workspace own = {.part = part, .layout = line_layout_of(&part->job->windows, step_taps)};
    set_up(&own);
    for (int64_t channel = part->channels.begin; channel < part->channels.end; channel += VEC_BYTES)
        prepare(step_taps, &own, block_channels(part->channels, channel), block_at(&own, channel));
    for (int64_t pixel = part->pixels.begin; pixel < part->pixels.end;)
        pixel = convolve_rectangle(step_taps, multiply, &own, (kerni_span){pixel, part->pixels.end});
}

static kerni_depthwise_kernel kernel_for(const kerni_conv_job *job, int step_taps,
                                         void (*run)(const kerni_depthwise_part *))
{
    workspace own = {.layout = line_layout_of(&job->windows, step_taps)};
    kerni_arena needed = {0};
    take_scratch(&own, &needed);
    return (kerni_depthwise_kernel){
        .convolve = run,
        .channel_bytes = bytes_of_block(job->weights, &own.layout) / VEC_BYTES,
        .scratch_bytes = needed.used,
        .pixel_grain = kerni_min(job->windows.axes[KERNI_WIDTH].outputs, own.layout.run_pixels)};
}

KERNI_NOINLINE void multiply_pairs(const workspace *own, const code_block *block, const vint *weights,
                                   const vint *start, const row_results *out)
{
    if (own->layout.outputs_per_window == 2)
        multiply_row(PAIRS, 2, own, block, weights, start, *out);
    else
        multiply_row(PAIRS, 1, own, block, weights, start, *out);
}

static void convolve_pairs(const kerni_depthwise_part *part) { convolve(PAIRS, multiply_pairs, part); }

kerni_depthwise_kernel VEC_KERNEL(depthwise_codes)(const kerni_conv_job *job)
{
    return kernel_for(job, PAIRS, convolve_pairs);
}

#ifdef VEC_DOT_KERNEL
KERNI_NOINLINE void multiply_quads(const workspace *own, const code_block *block, const vint *weights,
                                   const vint *start, const row_results *out)
{
    if (own->layout.outputs_per_window == 2)
        multiply_row(QUADS, 2, own, block, weights, start, *out);
    else
        multiply_row(QUADS, 1, own, block, weights, start, *out);
}

static void convolve_quads(const kerni_depthwise_part *part) { convolve(QUADS, multiply_quads, part); }

kerni_depthwise_kernel VEC_DOT_KERNEL(depthwise_codes)(const kerni_conv_job *job)
{
    return kernel_for(job, QUADS, convolve_quads);
}
#endif
