/* Gathers patches, a line of output pixels at a time. Within a line, the same bytes of each patch lie evenly
 * spaced in the image, so most of the work is copies of runs at a stride. Patches that touch the padding are
 * first filled with it. See kernels.h. */
#include "cpu/linear/conv/kernels.h"
#include "cpu/vec/blocks.h"
#include "cpu/vec/bytes.h"

/* `count` runs of `length` elements, and where their codes go. Strides are in bytes. */
typedef struct runs {
    int64_t count, length;
    const char *from;
    char *to;
    int64_t from_stride, to_stride;
} runs;

/* Copies each run in pieces of a constant size, which is at most its length. The last piece may overlap the
 * one before. */
KERNI_INLINE void copy_in_pieces(int64_t piece, runs r)
{
    const int64_t last = r.length - piece;
    for (int64_t i = 0; i < r.count; i++, r.from += r.from_stride, r.to += r.to_stride) {
        if (piece == VEC_BYTES) {
            for (int64_t at = 0; at < last; at += VEC_BYTES)
                vint_store(r.to + at, vint_load_once(r.from + at));
            vint_store(r.to + last, vint_load(r.from + last));
        } else {
            memcpy(r.to, r.from, (size_t)piece);
            memcpy(r.to + last, r.from + last, (size_t)piece);
        }
    }
}

KERNI_INLINE void copy_runs(runs r)
{
    if (r.length >= VEC_BYTES)
        copy_in_pieces(VEC_BYTES, r);
    else if (r.length > 32)
        copy_in_pieces(32, r);
    else if (r.length > 16)
        copy_in_pieces(16, r);
    else if (r.length > 8)
        copy_in_pieces(8, r);
    else if (r.length > 4)
        copy_in_pieces(4, r);
    else if (r.length > 1)
        copy_in_pieces(2, r);
    else
        copy_in_pieces(1, r);
}

/* The constants that turn f32 into codes, or into the codes of their remainders. */
typedef struct quantizer {
    vf32 inverse, most, parts;
    vint zero_points; /* in each 16 bits */
} quantizer;

/* The limits also replace a NaN, which x86 and Arm would convert differently. */
VEC_INLINE vint quantize_block(bool gives_remainders, const quantizer *q, const char *from, int64_t count)
{
    const floats x = load_floats(KERN_F32, from, count);
    ints codes;
    EACH_VECTOR (k) {
        const vf32 steps = vf32_mul(x.v[k], q->inverse), limited = vf32_at_most(steps, q->most);
        codes.v[k] = vf32_to_i32(
            gives_remainders
                ? vf32_at_most(vf32_mul(vf32_sub(steps, vf32_round(limited)), q->parts), vf32_splat(INT8_MAX))
                : limited);
    }
    return vint_pack_bytes(KERN_U8, vint_add_i16(vint_pack_i16(codes.v[0], codes.v[1]), q->zero_points),
                           vint_add_i16(vint_pack_i16(codes.v[2], codes.v[3]), q->zero_points));
}

VEC_INLINE void quantize_each_run(bool gives_remainders, const quantizer *q, runs r)
{
    for (int64_t i = 0; i < r.count; i++, r.from += r.from_stride, r.to += r.to_stride) {
        if (r.length < BLOCK) {
            vint_store_part(r.to, quantize_block(gives_remainders, q, r.from, r.length), r.length);
            continue;
        }
        for (int64_t next = 0; next < r.length; next += BLOCK) {
            const int64_t at = kerni_min(next, r.length - BLOCK);
            vint_store(r.to + at, quantize_block(gives_remainders, q, r.from + 4 * at, BLOCK));
        }
    }
}

KERNI_NOINLINE void quantize_runs(const kerni_patch_source *source, const runs *r)
{
    const kerni_sample_coding *coding = source->coding;
    const quantizer q = {.inverse = vf32_splat(coding->inverse),
                         .most = vf32_splat((float)(UINT8_MAX - coding->zero_point)),
                         .parts = vf32_splat(coding->has_remainders ? KERNI_REMAINDER_PARTS : 0),
                         .zero_points = vint_splat(source->padding * 0x00010001)};
    if (source->gives_remainders)
        quantize_each_run(true, &q, *r);
    else
        quantize_each_run(false, &q, *r);
}

/* The part of a line of outputs that is being gathered. */
typedef struct output_line {
    kerni_span all, inner; /* the second are those whose windows lie within the input's line */
    char *patches;         /* that of the first of `all` */
    int64_t patch_stride;
} output_line;

/* A line of the input, of which at least the pixels that are needed exist. */
typedef struct input_line {
    const char *data; /* the pixel `first` */
    int64_t first, stride;
    bool has_floats;
} input_line;

KERNI_INLINE void move_runs(const kerni_patch_source *source, const input_line *in, runs r)
{
    if (in->has_floats)
        quantize_runs(source, &r);
    else
        copy_runs(r);
}

/* Moves what lies within the line of `together` adjacent taps from `tap` on, for each of some `outputs`. */
KERNI_INLINE void gather_at_edge(const kerni_patch_source *source, const input_line *in,
                                 const output_line *out, kerni_span outputs, int64_t tap, int64_t together,
                                 char *to)
{
    const kerni_phase_axis *axis = &source->phase->axes[KERNI_WIDTH];
    for (int64_t x = outputs.begin; x < outputs.end; x++) {
        const int64_t pixel = axis->origin + x * axis->stride + tap * axis->dilation,
                      first = kerni_max(pixel, 0), end = kerni_min(pixel + together, axis->length);
        if (first < end)
            move_runs(source, in,
                      (runs){.count = 1,
                             .length = (end - first) * source->channels,
                             .from = in->data + (first - in->first) * in->stride,
                             .to = to + (x - out->all.begin) * out->patch_stride +
                                   (first - pixel) * source->channels});
    }
}

/* Moves one row of the window for each output, to `to` for the first. */
KERNI_INLINE void gather_row(const kerni_patch_source *source, const input_line *in, const output_line *out,
                             char *to)
{
    const kerni_phase_axis *axis = &source->phase->axes[KERNI_WIDTH];
    const kerni_span edges[] = {{out->all.begin, out->inner.begin}, {out->inner.end, out->all.end}};
    const bool taps_adjoin = axis->dilation == 1 && in->stride == source->channels * (in->has_floats ? 4 : 1);
    const int64_t together = taps_adjoin ? axis->taps.count : 1, length = together * source->channels,
                  inner_pixel = axis->origin + out->inner.begin * axis->stride - in->first;
    for (int64_t tap = 0; tap < axis->taps.count; tap += together, to += length) {
        if (out->inner.begin < out->inner.end)
            move_runs(source, in,
                      (runs){.count = out->inner.end - out->inner.begin,
                             .length = length,
                             .from = in->data + (inner_pixel + tap * axis->dilation) * in->stride,
                             .to = to + (out->inner.begin - out->all.begin) * out->patch_stride,
                             .from_stride = kerni_capped_product(axis->stride, in->stride),
                             .to_stride = out->patch_stride});
        for (int side = 0; side < 2; side++)
            gather_at_edge(source, in, out, edges[side], tap, together, to);
    }
}

/* Quantizes what the `outputs` need of a line of f32 once, rather than once for each tap, and returns the
 * line of codes. If the windows skip too many pixels for that to pay, it returns the line as it is. */
static input_line quantize_line(const kerni_patch_source *source, input_line in, kerni_span outputs)
{
    const kerni_phase_axis *axis = &source->phase->axes[KERNI_WIDTH];
    const int64_t last_tap = (axis->taps.count - 1) * axis->dilation,
                  first = kerni_max(axis->origin + outputs.begin * axis->stride, 0),
                  end =
                      kerni_min(axis->origin + (outputs.end - 1) * axis->stride + last_tap + 1, axis->length);
    if (first >= end || end - first > (outputs.end - outputs.begin) * axis->taps.count)
        return in;
    const bool is_dense = in.stride == 4 * source->channels;
    quantize_runs(source, &(runs){.count = is_dense ? 1 : end - first,
                                  .length = source->channels * (is_dense ? end - first : 1),
                                  .from = in.data + first * in.stride,
                                  .to = (char *)source->line,
                                  .from_stride = in.stride,
                                  .to_stride = source->channels});
    return (input_line){.data = (const char *)source->line, .first = first, .stride = source->channels};
}

KERNI_INLINE void fill_with_padding(const kerni_patch_source *source, const output_line *out,
                                    kerni_span outputs)
{
    const int64_t bytes = source->phase->taps * source->channels;
    const vint padding = vint_splat_byte(source->padding);
    for (int64_t x = outputs.begin; x < outputs.end; x++) {
        char *patch = out->patches + (x - out->all.begin) * out->patch_stride;
        for (int64_t at = 0; at < bytes; at += VEC_BYTES)
            vint_store(patch + at, padding);
    }
}

KERNI_INLINE bool window_is_inside(const kerni_phase_axis *axis, int64_t output)
{
    const int64_t first = axis->origin + output * axis->stride;
    return first >= 0 && first + (axis->taps.count - 1) * axis->dilation < axis->length;
}

/* Gathers for the line of outputs at `z` and `y`. */
KERNI_INLINE void gather_line(const kerni_patch_source *source, int64_t z, int64_t y, const output_line *out)
{
    const kerni_phase_axis *depth = &source->phase->axes[KERNI_DEPTH],
                           *height = &source->phase->axes[KERNI_HEIGHT],
                           *width = &source->phase->axes[KERNI_WIDTH];
    const kerni_span unpadded = window_is_inside(depth, z) && window_is_inside(height, y)
                                    ? out->inner
                                    : (kerni_span){out->all.end, out->all.end};
    fill_with_padding(source, out, (kerni_span){out->all.begin, unpadded.begin});
    fill_with_padding(source, out, (kerni_span){unpadded.end, out->all.end});
    char *to = out->patches;
    for (int64_t i = 0; i < depth->taps.count; i++)
        for (int64_t j = 0; j < height->taps.count; j++, to += width->taps.count * source->channels) {
            const int64_t plane = depth->origin + z * depth->stride + i * depth->dilation,
                          row = height->origin + y * height->stride + j * height->dilation;
            if (plane < 0 || plane >= depth->length || row < 0 || row >= height->length)
                continue;
            input_line in = {.data = source->image +
                                     (plane * height->length + row) * width->length * source->stride,
                             .stride = source->stride,
                             .has_floats = source->coding != NULL};
            if (in.has_floats)
                in = quantize_line(source, in, out->all);
            gather_row(source, &in, out, to);
        }
}

/* The outputs whose windows lie within the axis. The span may be reversed, or reach past the outputs. */
static kerni_span inner_outputs(const kerni_phase_axis *axis)
{
    const int64_t room = axis->length - (axis->taps.count - 1) * axis->dilation - axis->origin;
    return (kerni_span){kerni_divide_up(kerni_max(-axis->origin, 0), axis->stride),
                        kerni_divide_up(kerni_max(room, 0), axis->stride)};
}

void VEC_KERNEL(gather_patches)(const kerni_patch_source *from, kerni_span pixels, char *to,
                                int64_t to_stride)
{
    /* No store can alias these copies. */
    const kerni_phase phase = *from->phase;
    kerni_patch_source source = *from;
    source.phase = &phase;
    if (phase.taps == 0)
        return;
    const int64_t width = phase.axes[KERNI_WIDTH].outputs.count,
                  height = phase.axes[KERNI_HEIGHT].outputs.count;
    const kerni_span inner = inner_outputs(&phase.axes[KERNI_WIDTH]);
    int64_t x = pixels.begin % width, y = pixels.begin / width % height, z = pixels.begin / width / height;
    for (int64_t left = pixels.end - pixels.begin; left > 0; x = 0) {
        const int64_t end = kerni_min(width, x + left),
                      inner_begin = kerni_min(kerni_max(inner.begin, x), end);
        const output_line out = {.all = {x, end},
                                 .inner = {inner_begin, kerni_min(kerni_max(inner.end, inner_begin), end)},
                                 .patches = to,
                                 .patch_stride = to_stride};
        gather_line(&source, z, y, &out);
        left -= end - x;
        to += (end - x) * to_stride;
        if (++y == height) {
            y = 0;
            z++;
        }
    }
}
