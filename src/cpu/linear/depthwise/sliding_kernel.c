/* Depthwise convolutions of codes to codes with a window of 3 x 3, which slides along the rows in registers.
 *
 * With dot products of four taps, each column of the input is zipped once, so that a lane holds four rows of
 * its channel. One product then multiplies a column of the window. At a stride of 1 the four rows give two
 * rows of output, by two sets of weights.
 *
 * With products of two taps, zipped columns would not fit in the registers. The codes under two windows, one
 * above the other, are then zipped anew at each pixel, in pairs that are chosen to serve both.
 *
 * A last block of few channels would waste most lanes. It takes only a piece of the vector instead, and the
 * other pieces work on the rows below. */
#include "cpu/linear/depthwise/code_blocks.h"

#ifdef VEC_DOT_KERNEL
#include "cpu/vec/bytes.h"
#include "cpu/vec/pieces.h"

enum {
    SIDE = 3,
    MOST_ROWS_OF_PIECE = 5, /* of input */
    MOST_ROWS = 4 * (VEC_MOST_PIECES - 1) + MOST_ROWS_OF_PIECE,
    MOST_PAIRS = 8,
    BLOCK_WEIGHTS = 2 * MOST_PAIRS * 4
};

/* What a loop is compiled for. */
typedef struct variant {
    int step_taps, stride, pieces;
    bool is_plain; /* whether `src` is u8 and the block `has_plain_codes`, which saves some instructions */
} variant;

/* The rows that one piece writes, and those that it reads. */
KERNI_INLINE int output_rows(int step_taps, int stride) { return step_taps == QUADS && stride == 2 ? 1 : 2; }
KERNI_INLINE int input_rows(variant how)
{
    return (output_rows(how.step_taps, how.stride) - 1) * how.stride + SIDE;
}

/* ---- Pairs of taps ---- */

/* A code under the two windows. A pair that needs no second code repeats its first. */
typedef struct position {
    int y, x;
} position;

KERNI_INLINE int pair_count(int stride) { return stride == 1 ? 6 : MOST_PAIRS; }

KERNI_INLINE position position_in_pair(int stride, int64_t pair, int half)
{
    static const position pairs[2][MOST_PAIRS][2] = {{{{1, 0}, {2, 0}},
                                                      {{0, 0}, {0, 1}},
                                                      {{3, 0}, {3, 1}},
                                                      {{1, 1}, {2, 1}},
                                                      {{1, 2}, {2, 2}},
                                                      {{0, 2}, {3, 2}}},
                                                     {{{0, 0}, {1, 0}},
                                                      {{3, 0}, {4, 0}},
                                                      {{2, 0}, {2, 1}},
                                                      {{0, 1}, {1, 1}},
                                                      {{3, 1}, {4, 1}},
                                                      {{0, 2}, {1, 2}},
                                                      {{3, 2}, {4, 2}},
                                                      {{2, 2}, {2, 2}}}};
    return pairs[stride - 1][pair][half];
}

/* Returns the tap that a half of a pair is in the window of output `row`, or -1. */
KERNI_INLINE int64_t tap_in_pair(int stride, int64_t pair, int half, int64_t row)
{
    const position at = position_in_pair(stride, pair, half), first = position_in_pair(stride, pair, 0);
    const int64_t y = at.y - row * stride;
    return y < 0 || y >= SIDE || (half == 1 && at.y == first.y && at.x == first.x) ? -1 : SIDE * y + at.x;
}

KERNI_INLINE bool uses_pair(int stride, int64_t pair, int64_t row)
{
    return tap_in_pair(stride, pair, 0, row) >= 0 || tap_in_pair(stride, pair, 1, row) >= 0;
}

/* ---- Blocks ---- */

/* Where a block lies. It has VEC_BYTES / `pieces` channels. */
typedef struct block_place {
    int64_t channel;
    int pieces;
    bool has_plain_codes; /* as a kerni_output_panel does */
} block_place;

/* Returns the narrowest block that has all the panel's channels from `channel` on, or else the widest one
 * that the panel can fill. It starts earlier if it would otherwise end past the panel. */
KERNI_INLINE block_place place_block(kerni_span panel, int64_t channel)
{
    int pieces = 1;
    for (int64_t width = VEC_BYTES; pieces < VEC_MOST_PIECES; width /= 2, pieces *= 2)
        if (width / 2 < panel.end - channel && width <= panel.end - panel.begin)
            break;
    return (block_place){.channel = kerni_min(channel, panel.end - VEC_BYTES / pieces), .pieces = pieces};
}

KERNI_INLINE code_block *block_at(const kerni_depthwise_part *part, int64_t index)
{
    return (code_block *)(part->prepared + index * block_bytes(BLOCK_WEIGHTS));
}

/* The weights lie as [column of the window, or pair][row of output][vector]. */
KERNI_INLINE int64_t weights_index(int64_t step, int64_t row, int64_t v) { return 4 * (2 * step + row) + v; }

/* Returns a `tap` of the k-groups as field `index` of each lane, whose fields have 8 or 16 `bits`. The rest
 * is 0. */
VEC_INLINE vint tap_as_field(vint groups[SIDE][4], int64_t v, int64_t tap, int bits, int index)
{
    if (tap < 0)
        return vint_splat(0);
    const vint weight = tap_of(groups[tap / KERNI_CODE_K_GROUP][v], (int)(tap % KERNI_CODE_K_GROUP));
    return vint_shift_left(vint_and(weight, vint_splat((1 << bits) - 1)), bits * index);
}

VEC_INLINE void lay_out_columns(vint groups[SIDE][4], vint *weights)
{
    EACH_SUM_VECTOR (x, SIDE, v, 4) {
        vint column = vint_splat(0);
        EACH_OF_ROW (y, SIDE)
            column = vint_or(column, tap_as_field(groups, v, SIDE * y + x, 8, (int)y));
        weights[weights_index(x, 0, v)] = column;
        weights[weights_index(x, 1, v)] = vint_shift_left(column, 8);
    }
}

VEC_INLINE void lay_out_pairs(int stride, vint groups[SIDE][4], vint *weights)
{
    for (int64_t v = 0; v < 4; v++)
        EACH_SUM_VECTOR (pair, pair_count(stride), row, 2)
            weights[weights_index(pair, row, v)] =
                vint_or(tap_as_field(groups, v, tap_in_pair(stride, pair, 0, row), 16, 0),
                        tap_as_field(groups, v, tap_in_pair(stride, pair, 1, row), 16, 1));
}

/* Returns whether the block has plain codes. */
VEC_INLINE bool prepare(int step_taps, const kerni_depthwise_part *part, block_place place, code_block *block)
{
    const kerni_span channels = {place.channel, place.channel + VEC_BYTES / place.pieces};
    const int stride = (int)part->job->windows.axes[KERNI_WIDTH].stride;
    const bool has_plain_codes =
        VEC_KERNEL(prepare_block)(part, channels, takes_signed_codes(step_taps), block);
    vint groups[SIDE][4];
    for (int64_t k = 0; k < SIDE; k++)
        load_zipped_k_group(part->job->weights, place.channel, k, groups[k]);
    if (step_taps == QUADS)
        lay_out_columns(groups, block->weights);
    else if (stride == 1)
        lay_out_pairs(1, groups, block->weights);
    else
        lay_out_pairs(2, groups, block->weights);
    /* In the zipped order, the first piece of each vector has all of a narrow block's channels. */
    const vint *end = block->weights + weights_index(step_taps == QUADS ? SIDE : pair_count(stride), 0, 0);
    for (char *at = (char *)block; place.pieces > 1 && at < (const char *)end; at += VEC_BYTES)
        vint_store(at, vint_load_pieces(place.pieces, &(const char *){at}, 0));
    return has_plain_codes;
}

/* ---- A pass along some rows ---- */

/* The rows that a pass reads and writes, at the block's channels. */
typedef struct pass {
    vint padding;
    const char *src[MOST_ROWS];
    int64_t src_steps[MOST_ROWS]; /* 0 for a row of padding */
    char *dst;
    int64_t dst_rows;
} pass;

typedef struct column_reader {
    const char *rows[MOST_ROWS];
    int64_t x, width;
    vint flip, padding;
} column_reader;

/* A column under the window: four zipped vectors for QUADS, and a vector of codes for each row for PAIRS. */
typedef vint column[MOST_ROWS_OF_PIECE];

VEC_INLINE void read_column(variant how, const pass *p, column_reader *from, column to)
{
    const int rows = input_rows(how), piece_step = output_rows(how.step_taps, how.stride) * how.stride;
    if (__builtin_expect((uint64_t)from->x++ >= (uint64_t)from->width, 0)) {
        EACH_OF_ROW (i, MOST_ROWS_OF_PIECE)
            to[i] = from->padding;
        return;
    }
    EACH_OF_ROW (y, rows) {
        const vint codes = vint_load_pieces(how.pieces, &from->rows[y], piece_step);
        to[y] = !how.is_plain || takes_signed_codes(how.step_taps) ? vint_xor(codes, from->flip) : codes;
    }
    /* The last rows of a piece are also the first of the next. */
    EACH_SUM_VECTOR (piece, how.pieces, y, rows)
        if (y < piece_step || piece == how.pieces - 1)
            from->rows[piece * piece_step + y] += p->src_steps[piece * piece_step + y];
    if (how.step_taps == QUADS)
        vint_zip_quads(to[0], to[1], to[2], to[rows - 1], to);
}

/* Adds the window's products to the `sums` of each row of output. */
VEC_INLINE void multiply(variant how, column window[SIDE], const vint *weights, vint sums[2][4])
{
    if (how.step_taps == QUADS) {
        EACH_OF_ROW (x, SIDE)
            EACH_SUM_VECTOR (v, 4, row, output_rows(QUADS, how.stride))
                sums[row][v] = vint_dot_quads(sums[row][v], window[x][v], weights[weights_index(x, row, v)]);
        return;
    }
    EACH_OF_ROW (pair, pair_count(how.stride)) {
        const position first = position_in_pair(how.stride, pair, 0),
                       second = position_in_pair(how.stride, pair, 1);
        vint zipped[4];
        vint_zip_pairs(window[first.x][first.y], window[second.x][second.y], zipped);
        EACH_SUM_VECTOR (v, 4, row, 2)
            if (uses_pair(how.stride, pair, row))
                sums[row][v] = vint_dot_pairs(sums[row][v], zipped[v], weights[weights_index(pair, row, v)]);
    }
}

/* Turns `sums` into codes, before their zero point. */
VEC_INLINE void scale_sums(variant how, const code_block *block, kerni_code_limits limits, vint sums[2][4])
{
    EACH_OF_ROW (v, 4) {
        const column_terms c = load_terms_once(&block->terms[v]);
        EACH_OF_ROW (row, output_rows(how.step_taps, how.stride)) {
            const vf32 t = vf32_from_i32(sums[row][v]);
            sums[row][v] = vint_pin(how.is_plain ? scale_to_plain_codes(t, &c, NULL, NULL)
                                                 : scale_to_codes(t, &c, vf32_splat(limits.most)));
        }
    }
}

VEC_INLINE void slide(variant how, const kerni_conv_job *job, const code_block *block, const pass *p)
{
    const kerni_axis *width = &job->windows.axes[KERNI_WIDTH];
    const vint flip = vint_splat(flip_to(takes_signed_codes(how.step_taps), &job->src));
    column_reader from = {.x = -width->padding_before,
                          .width = width->length,
                          .flip = flip,
                          .padding = vint_xor(p->padding, flip)};
    const int rows = output_rows(how.step_taps, how.stride), kept = SIDE - how.stride;
    EACH_SUM_VECTOR (piece, how.pieces, y, input_rows(how))
        from.rows[piece * rows * how.stride + y] = p->src[piece * rows * how.stride + y];
    const kerni_code_limits limits = limits_of(job->dst.type, &job->dst.codes);
    const int64_t dst_step = job->dst.stride, dst_row_bytes = width->outputs * dst_step,
                  dst_rows = p->dst_rows;
    char *const dst = p->dst;
    column window[SIDE] = {0};
    EACH_OF_ROW (x, kept)
        read_column(how, p, &from, window[x]);
    for (int64_t at = 0; at < dst_row_bytes; at += dst_step) {
        EACH_OF_ROW (x, how.stride)
            read_column(how, p, &from, window[kept + x]);
        vint sums[2][4];
        EACH_OF_ROW (v, 4)
            sums[0][v] = sums[1][v] = vint_load_once(&block->offsets[v]);
        multiply(how, window, block->weights, sums);
        scale_sums(how, block, limits, sums);
        EACH_OF_ROW (r, rows) {
            const vint bytes = how.is_plain ? narrow_plain_in_order(true, sums[r], 4, limits)
                                            : narrow_in_order(true, sums[r], 4, limits);
            EACH_OF_ROW (piece, how.pieces) {
                const int64_t row = piece * rows + r;
                if (row == 0 || __builtin_expect(row < dst_rows, 1))
                    vint_store_piece(how.pieces, dst + row * dst_row_bytes + at, bytes, (int)piece);
            }
        }
        EACH_SUM_VECTOR (x, kept, i, MOST_ROWS_OF_PIECE)
            window[x][i] = window[how.stride + x][i];
    }
}

VEC_INLINE void slide_at_stride(int step_taps, int stride, block_place place, const kerni_conv_job *job,
                                const code_block *block, const pass *p)
{
    /* Narrow blocks are too few to merit loops for plain codes. */
    if (VEC_MOST_PIECES >= 4 && place.pieces == 4)
        slide((variant){step_taps, stride, .pieces = 4}, job, block, p);
    else if (VEC_MOST_PIECES >= 2 && place.pieces == 2)
        slide((variant){step_taps, stride, .pieces = 2}, job, block, p);
    else if (place.has_plain_codes && job->src.type == KERN_U8)
        slide((variant){step_taps, stride, .pieces = 1, .is_plain = true}, job, block, p);
    else
        slide((variant){step_taps, stride, .pieces = 1}, job, block, p);
}

/* Convolves a block at the first of a sample's output `rows`, as many as its pieces give. */
VEC_INLINE void run_pass(int step_taps, const kerni_conv_job *job, block_place place, const code_block *block,
                         int64_t sample, kerni_span rows)
{
    const kerni_axis *height = &job->windows.axes[KERNI_HEIGHT], *width = &job->windows.axes[KERNI_WIDTH];
    const int stride = (int)height->stride;
    pass p;
    p.padding = vint_splat_byte((uint8_t)job->src.codes.zero_point);
    p.dst = job->dst.data + (sample * height->outputs + rows.begin) * width->outputs * job->dst.stride +
            place.channel;
    p.dst_rows = rows.end - rows.begin;
    const int64_t row_bytes = width->length * job->src.stride;
    const char *image = job->src.data + sample * height->length * row_bytes + place.channel;
    for (int i = 0; i < (output_rows(step_taps, stride) * place.pieces - 1) * stride + SIDE; i++) {
        const int64_t y = kerni_tap_position(height, rows.begin, i);
        p.src[i] = kerni_is_within(height, y) ? image + y * row_bytes : (const char *)&p.padding;
        p.src_steps[i] = kerni_is_within(height, y) ? job->src.stride : 0;
    }
    if (stride == 1)
        slide_at_stride(step_taps, 1, place, job, block, &p);
    else
        slide_at_stride(step_taps, 2, place, job, block, &p);
}

/* ---- The loops around the passes ---- */

typedef void pass_runner(const kerni_conv_job *job, block_place place, const code_block *block,
                         int64_t sample, kerni_span rows);

VEC_INLINE void convolve(int step_taps, pass_runner *run, const kerni_depthwise_part *part)
{
    block_place places[KERNI_MOST_PANEL_COLUMNS / VEC_BYTES];
    int64_t blocks = 0;
    for (int64_t channel = part->channels.begin; channel < part->channels.end; blocks++) {
        places[blocks] = place_block(part->channels, channel);
        places[blocks].has_plain_codes = prepare(step_taps, part, places[blocks], block_at(part, blocks));
        channel = places[blocks].channel + VEC_BYTES / places[blocks].pieces;
    }
    const kerni_axis *height = &part->job->windows.axes[KERNI_HEIGHT];
    const int64_t width = part->job->windows.axes[KERNI_WIDTH].outputs, end = part->pixels.end / width;
    for (int64_t row = part->pixels.begin / width; row < end;) {
        const int64_t sample = row / height->outputs, top = sample * height->outputs;
        kerni_span rows = {row - top, kerni_min(end - top, height->outputs)};
        for (int64_t turn = 0; rows.begin < rows.end;
             turn++, rows.begin += output_rows(step_taps, (int)height->stride))
            for (int64_t i = 0; i < blocks; i++)
                if ((turn & (places[i].pieces - 1)) == 0) /* a block in pieces does several turns at once */
                    run(part->job, places[i], block_at(part, i), sample, rows);
        row = top + rows.end;
    }
}

static kerni_depthwise_kernel kernel_for(const kerni_conv_job *job, void (*run)(const kerni_depthwise_part *))
{
    /* A panel that is narrower than a vector may have two blocks. */
    const int64_t blocks = job->windows.channels < VEC_BYTES ? 2 : 1;
    return (kerni_depthwise_kernel){.convolve = run,
                                    .channel_bytes = blocks * block_bytes(BLOCK_WEIGHTS) / VEC_BYTES,
                                    .pixel_grain = job->windows.axes[KERNI_WIDTH].outputs};
}

KERNI_NOINLINE void run_pass_of_pairs(const kerni_conv_job *job, block_place place, const code_block *block,
                                      int64_t sample, kerni_span rows)
{
    run_pass(PAIRS, job, place, block, sample, rows);
}

static void convolve_pairs(const kerni_depthwise_part *part) { convolve(PAIRS, run_pass_of_pairs, part); }

kerni_depthwise_kernel VEC_KERNEL(depthwise_sliding)(const kerni_conv_job *job)
{
    return kernel_for(job, convolve_pairs);
}

KERNI_NOINLINE void run_pass_of_quads(const kerni_conv_job *job, block_place place, const code_block *block,
                                      int64_t sample, kerni_span rows)
{
    run_pass(QUADS, job, place, block, sample, rows);
}

static void convolve_quads(const kerni_depthwise_part *part) { convolve(QUADS, run_pass_of_quads, part); }

kerni_depthwise_kernel VEC_DOT_KERNEL(depthwise_sliding)(const kerni_conv_job *job)
{
    return kernel_for(job, convolve_quads);
}

#else

/* One lane gains nothing from sliding. */
kerni_depthwise_kernel VEC_KERNEL(depthwise_sliding)(const kerni_conv_job *job)
{
    return VEC_KERNEL(depthwise_codes)(job);
}

#endif
