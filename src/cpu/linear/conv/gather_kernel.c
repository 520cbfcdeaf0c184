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

/* Copies a short run as one or two pieces of a constant size. The second ends the run, and may overlap. */
KERNI_INLINE void copy_short_run(int64_t piece, int pieces, const runs *r, int64_t i)
{
    const char *from = r->from + i * r->from_stride;
    char *to = r->to + i * r->to_stride;
    memcpy(to, from, (size_t)piece);
    if (pieces == 2)
        memcpy(to + r->length - piece, from + r->length - piece, (size_t)piece);
}

KERNI_INLINE void copy_short_runs(int64_t piece, int pieces, runs r)
{
    for (; r.count >= 2; r.count -= 2, r.from += 2 * r.from_stride, r.to += 2 * r.to_stride) {
        copy_short_run(piece, pieces, &r, 0);
        copy_short_run(piece, pieces, &r, 1);
    }
    if (r.count > 0)
        copy_short_run(piece, pieces, &r, 0);
}

KERNI_INLINE void copy_long_runs(runs r)
{
    const int64_t last = r.length - VEC_BYTES;
    for (int64_t i = 0; i < r.count; i++, r.from += r.from_stride, r.to += r.to_stride) {
        for (int64_t at = 0; at < last; at += VEC_BYTES)
            vint_store(r.to + at, vint_load_once(r.from + at));
        vint_store(r.to + last, vint_load(r.from + last));
    }
}

KERNI_INLINE void copy_runs(runs r)
{
    if (r.length >= VEC_BYTES)
        copy_long_runs(r);
    else if (r.length > 32)
        copy_short_runs(32, 2, r);
    else if (r.length > 16)
        copy_short_runs(16, 2, r);
    else if (r.length == 16) /* the channels of a strip of small groups */
        copy_short_runs(16, 1, r);
    else if (r.length > 8)
        copy_short_runs(8, 2, r);
    else if (r.length > 4)
        copy_short_runs(4, 2, r);
    else if (r.length > 1)
        copy_short_runs(2, 2, r);
    else
        copy_short_runs(1, 1, r);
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

KERNI_NOINLINE void quantize_runs(const kerni_patch_source *source, runs r)
{
    const kerni_sample_coding *coding = source->coding;
    const quantizer q = {.inverse = vf32_splat(coding->inverse),
                         .most = vf32_splat((float)(UINT8_MAX - coding->zero_point)),
                         .parts = vf32_splat(coding->has_remainders ? KERNI_REMAINDER_PARTS : 0),
                         .zero_points = vint_splat(source->padding * 0x00010001)};
    if (source->gives_remainders)
        quantize_each_run(true, &q, r);
    else
        quantize_each_run(false, &q, r);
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

/* The first output whose window has `room` pixels of the axis before it. */
KERNI_INLINE int64_t output_after(const kerni_phase_axis *axis, int64_t room)
{
    const int64_t pixels = kerni_max(room - axis->origin, 0);
    return axis->stride == 1 ? pixels : kerni_divide_up(pixels, axis->stride);
}

/* Those of `all` outputs whose taps from `first` to `last` lie within the axis. */
KERNI_INLINE kerni_span outputs_inside(const kerni_phase_axis *axis, int64_t first, int64_t last,
                                       kerni_span all)
{
    const int64_t begin =
                      kerni_min(kerni_max(output_after(axis, -first * axis->dilation), all.begin), all.end),
                  end = kerni_min(output_after(axis, axis->length - last * axis->dilation), all.end);
    return (kerni_span){begin, kerni_max(end, begin)};
}

/* Moves some adjacent `taps` of some `outputs`, all of which lie within the line. `to` is for the line's
 * first output and the row's first tap. */
KERNI_INLINE void move_taps(const kerni_patch_source *source, const input_line *in, const output_line *out,
                            kerni_span outputs, kerni_span taps, char *to)
{
    const kerni_phase_axis *axis = &source->phase->axes[KERNI_WIDTH];
    if (outputs.begin >= outputs.end || taps.begin >= taps.end)
        return;
    const int64_t pixel = axis->origin + outputs.begin * axis->stride + taps.begin * axis->dilation;
    const runs r = {.count = outputs.end - outputs.begin,
                    .length = (taps.end - taps.begin) * source->channels,
                    .from = in->data + (pixel - in->first) * in->stride,
                    .to = to + (outputs.begin - out->all.begin) * out->patch_stride +
                          taps.begin * source->channels,
                    .from_stride = kerni_capped_product(axis->stride, in->stride),
                    .to_stride = out->patch_stride};
    if (in->has_floats)
        quantize_runs(source, r);
    else
        copy_runs(r);
}

/* Moves one row of the window for each output: as one run if its taps adjoin, and otherwise tap by tap. */
KERNI_INLINE void gather_row(const kerni_patch_source *source, const input_line *in, const output_line *out,
                             char *to)
{
    const kerni_phase_axis *axis = &source->phase->axes[KERNI_WIDTH];
    const int64_t taps = axis->taps.count;
    if (axis->dilation != 1 || in->stride != source->channels * (in->has_floats ? 4 : 1)) {
        for (int64_t tap = 0; tap < taps; tap++)
            move_taps(source, in, out, outputs_inside(axis, tap, tap, out->all), (kerni_span){tap, tap + 1},
                      to);
        return;
    }
    for (int64_t x = out->all.begin, end; x < out->all.end; x = end) {
        const int64_t pixel = axis->origin + x * axis->stride;
        end = x == out->inner.begin ? kerni_max(out->inner.end, x + 1) : x + 1;
        move_taps(source, in, out, (kerni_span){x, end},
                  (kerni_span){kerni_max(-pixel, 0), kerni_min(axis->length - pixel, taps)}, to);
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
    quantize_runs(source, (runs){.count = is_dense ? 1 : end - first,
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
    const kerni_phase_axis *along = &phase.axes[KERNI_WIDTH];
    int64_t x = pixels.begin % width, y = pixels.begin / width % height, z = pixels.begin / width / height;
    for (int64_t left = pixels.end - pixels.begin; left > 0; x = 0) {
        const int64_t end = kerni_min(width, x + left);
        const output_line out = {.all = {x, end},
                                 .inner =
                                     outputs_inside(along, 0, along->taps.count - 1, (kerni_span){x, end}),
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
