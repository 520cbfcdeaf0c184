/* Depthwise convolutions of codes to codes with a window of 3 x 3, for tiers that have dot products.
 *
 * The window slides along a row. Each column of the input is zipped once, so that a lane holds four rows of
 * its channel, and stays in registers while windows need it. One dot product then multiplies a column of the
 * window. At a stride of 1 the four rows give two rows of output, by two sets of weights.
 *
 * A last block of few channels would waste most lanes. It takes only a piece of the vector instead, and the
 * other pieces work on the rows below. */
#include "cpu/linear/depthwise/code_blocks.h"

#ifdef VEC_DOT_KERNEL
#include "cpu/vec/bytes.h"
#include "cpu/vec/pieces.h"

/* Whatever the stride, a piece's input starts PIECE_STEP rows after that of the piece before. */
enum { SIDE = 3, PIECE_STEP = 2, MOST_INPUT_ROWS = PIECE_STEP * VEC_MOST_PIECES + 2 };

/* The rows of output that one piece gives. */
KERNI_INLINE int rows_of_piece(int64_t stride) { return stride == 1 ? 2 : 1; }

/* Where a block lies. It has VEC_BYTES / `pieces` channels. */
typedef struct block_place {
    int64_t channel;
    int pieces;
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

/* Moves `tap` of each lane's k-groups to byte `row`, and clears the other bytes. */
VEC_INLINE vint tap_in_row(vint groups[SIDE][4], int64_t v, int64_t tap, int row)
{
    const vint group = groups[tap / KERNI_CODE_K_GROUP][v];
    const int up = row - (int)(tap % KERNI_CODE_K_GROUP);
    return vint_and(up >= 0 ? vint_shift_left(group, 8 * up) : vint_shift_right(group, -8 * up),
                    vint_splat(0xff << 8 * row));
}

/* The weights lie as [row of output][column of the window][vector]. */
static void prepare(const kerni_depthwise_part *part, block_place place, code_block *block)
{
    const kerni_span channels = {place.channel, place.channel + VEC_BYTES / place.pieces};
    VEC_KERNEL(prepare_block)(part, channels, VEC_QUADS_SIGNED, block);
    vint groups[SIDE][4];
    EACH_OF_ROW (k, SIDE)
        load_zipped_k_group(part->job->weights, place.channel, k, groups[k]);
    EACH_SUM_VECTOR (x, SIDE, v, 4) {
        vint column = vint_splat(0);
        EACH_OF_ROW (y, SIDE)
            column = vint_or(column, tap_in_row(groups, v, SIDE * y + x, (int)y));
        block->weights[4 * x + v] = column;
        block->weights[4 * (SIDE + x) + v] = vint_shift_left(column, 8);
    }
    /* In the zipped order, the first piece of each vector has all of a narrow block's channels. */
    for (char *at = (char *)block; place.pieces > 1 && at < (char *)&block->weights[2 * SIDE * 4];
         at += VEC_BYTES)
        vint_store(at, vint_load_pieces(place.pieces, &(const char *){at}, 0));
}

/* The rows that a pass reads and writes, at the block's channels. */
typedef struct pass {
    const char *src[MOST_INPUT_ROWS];
    int64_t src_steps[MOST_INPUT_ROWS]; /* 0 for a row of padding */
    char *dst;
    int64_t dst_rows;
} pass;

typedef struct column_reader {
    const char *rows[MOST_INPUT_ROWS];
    int64_t x, width;
    vint flip, padding;
} column_reader;

VEC_INLINE void zip_next_column(int stride, int pieces, bool flips, const pass *p, column_reader *from,
                                vint zipped[4])
{
    if (__builtin_expect((uint64_t)from->x++ >= (uint64_t)from->width, 0)) {
        EACH_OF_ROW (v, 4)
            zipped[v] = from->padding;
        return;
    }
    const int rows = SIDE - 1 + rows_of_piece(stride);
    vint codes[4];
    EACH_OF_ROW (y, rows) {
        codes[y] = vint_load_pieces(pieces, &from->rows[y], PIECE_STEP);
        codes[y] = flips ? vint_xor(codes[y], from->flip) : codes[y];
    }
    EACH_OF_ROW (y, PIECE_STEP * (pieces - 1) + rows)
        from->rows[y] += p->src_steps[y];
    vint_zip_quads(codes[0], codes[1], codes[2], codes[rows - 1], zipped);
}

VEC_INLINE void slide(int stride, int pieces, bool flips, const kerni_conv_job *job, const code_block *block,
                      const pass *p)
{
    const kerni_axis *width = &job->windows.axes[KERNI_WIDTH];
    const vint flip = vint_splat(flip_to(VEC_QUADS_SIGNED, &job->src));
    column_reader from = {.x = -width->padding_before,
                          .width = width->length,
                          .flip = flip,
                          .padding = vint_xor(vint_splat_byte((uint8_t)job->src.codes.zero_point), flip)};
    EACH_OF_ROW (y, PIECE_STEP * pieces + 2)
        from.rows[y] = p->src[y];
    const kerni_code_limits limits = limits_of(job->dst.type, &job->dst.codes);
    const int rows = rows_of_piece(stride), kept = SIDE - stride;
    const int64_t dst_step = job->dst.stride, dst_row_bytes = width->outputs * dst_step,
                  dst_rows = p->dst_rows;
    vint window[SIDE][4];
    EACH_OF_ROW (x, kept)
        zip_next_column(stride, pieces, flips, p, &from, window[x]);
    char *const dst = p->dst;
    for (int64_t at = 0; at < dst_row_bytes; at += dst_step) {
        EACH_OF_ROW (x, stride)
            zip_next_column(stride, pieces, flips, p, &from, window[kept + x]);
        vint codes[2][4];
        EACH_SUM_VECTOR (v, 4, r, rows) {
            vint sums = block->offsets[v];
            EACH_OF_ROW (x, SIDE)
                sums = vint_dot_quads(sums, window[x][v], block->weights[4 * (SIDE * r + x) + v]);
            codes[r][v] = scale_to_codes(vf32_from_i32(sums), &block->terms[v], vf32_splat(limits.most));
        }
        EACH_OF_ROW (r, rows) {
            const vint bytes = narrow_in_order(true, codes[r], 4, limits);
            EACH_OF_ROW (piece, pieces) {
                const int64_t row = piece * rows + r;
                if (row == 0 || __builtin_expect(row < dst_rows, 1))
                    vint_store_piece(pieces, dst + row * dst_row_bytes + at, bytes, (int)piece);
            }
        }
        EACH_SUM_VECTOR (x, kept, v, 4)
            window[x][v] = window[stride + x][v];
    }
}

VEC_INLINE void slide_in_pieces(int pieces, const kerni_conv_job *job, const code_block *block, const pass *p)
{
    /* Narrow blocks are too few to merit a loop that saves the flip. */
    const bool flips = pieces == 4 || flip_to(VEC_QUADS_SIGNED, &job->src);
    if (job->windows.axes[KERNI_WIDTH].stride == 1)
        flips ? slide(1, pieces, true, job, block, p) : slide(1, pieces, false, job, block, p);
    else
        flips ? slide(2, pieces, true, job, block, p) : slide(2, pieces, false, job, block, p);
}

/* Convolves a block at the first of a sample's output `rows`, as many as its pieces give. */
KERNI_NOINLINE void run_pass(const kerni_depthwise_part *part, block_place place, const code_block *block,
                             int64_t sample, kerni_span rows)
{
    const kerni_conv_job *job = part->job;
    const kerni_axis *height = &job->windows.axes[KERNI_HEIGHT], *width = &job->windows.axes[KERNI_WIDTH];
    pass p;
    p.dst = job->dst.data + (sample * height->outputs + rows.begin) * width->outputs * job->dst.stride +
            place.channel;
    p.dst_rows = rows.end - rows.begin;
    for (int i = 0; i < PIECE_STEP * place.pieces + 2; i++) {
        const int64_t y = rows.begin * height->stride - height->padding_before + i;
        const bool is_within = y >= 0 && y < height->length;
        p.src[i] = is_within
                       ? job->src.data + (sample * height->length + y) * width->length * job->src.stride +
                             place.channel
                       : part->padding;
        p.src_steps[i] = is_within ? job->src.stride : 0;
    }
    if (VEC_MOST_PIECES >= 4 && place.pieces == 4)
        slide_in_pieces(4, job, block, &p);
    else if (VEC_MOST_PIECES >= 2 && place.pieces == 2)
        slide_in_pieces(2, job, block, &p);
    else
        slide_in_pieces(1, job, block, &p);
}

void VEC_DOT_KERNEL(depthwise_sliding)(const kerni_depthwise_part *part)
{
    block_place places[KERNI_MOST_PANEL_COLUMNS / VEC_BYTES];
    int64_t blocks = 0;
    for (int64_t channel = part->channels.begin; channel < part->channels.end; blocks++) {
        places[blocks] = place_block(part->channels, channel);
        prepare(part, places[blocks], block_at(part, blocks * VEC_BYTES));
        channel = places[blocks].channel + VEC_BYTES / places[blocks].pieces;
    }
    const kerni_axis *height = &part->job->windows.axes[KERNI_HEIGHT];
    const int64_t width = part->job->windows.axes[KERNI_WIDTH].outputs, end = part->pixels.end / width;
    for (int64_t row = part->pixels.begin / width; row < end;) {
        const int64_t sample = row / height->outputs, top = sample * height->outputs;
        kerni_span rows = {row - top, kerni_min(end - top, height->outputs)};
        for (int64_t turn = 0; rows.begin < rows.end; turn++, rows.begin += rows_of_piece(height->stride))
            for (int64_t i = 0; i < blocks; i++)
                if ((turn & (places[i].pieces - 1)) == 0) /* a block in pieces does several turns at once */
                    run_pass(part, places[i], block_at(part, i * VEC_BYTES), sample, rows);
        row = top + rows.end;
    }
}
#endif
