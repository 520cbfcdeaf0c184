/* Turns rows of any format into plain ones. */
#include "cpu/quantize/rows/kernels.h"
#include "cpu/vec/blocks.h"
#include "cpu/vec/fp8_loads.h"

/* The prefetch distance for the input, in bytes. */
enum { INPUT_AHEAD = 1024 };

/* The properties that a copy of the loop can be specialised for: the source's format, the output's type, and
 * whether stores bypass the cache. */
typedef struct unpack_variant {
    kerni_coding coding;
    int bits, mantissa_bits;
    kern_dtype src_type; /* of the header, or of plain elements */
    kern_dtype dst_type;
    bool is_bare_fp8;
    bool stream;
    bool screens_headers; /* in place of noting magnitudes: see screen_header() */
} unpack_variant;

typedef struct row_task {
    const char *src; /* the next elements to decode */
    char *dst;
    uint64_t large;   /* see screen_header() */
    vf32 scale, bias; /* FP8's divisor is the scale */
    vf32 values;      /* the value of each code, repeated, if looks_up() */
    vint largest;     /* the largest magnitudes of all rows so far: see note_magnitude() */
} row_task;

/* Overflow of the output's type is detected from the largest magnitude. Plain rows may hold infinities and
 * NaNs, which are not overflow. Adding 1 to their exponent field makes those wrap to negative integers, so
 * that the maximum ignores them. */
VEC_INLINE int32_t magnitude_shift(unpack_variant variant)
{
    return variant.coding == KERNI_PLAIN ? 1 << F32_MANTISSA_BITS : 0;
}

VEC_INLINE void note_magnitude(unpack_variant variant, row_task *row, vint magnitude)
{
    row->largest =
        vint_pin(vint_max_signed(4, row->largest, vint_add(magnitude, vint_splat(magnitude_shift(variant)))));
}

VEC_INLINE bool fits_type(unpack_variant variant, vint largest)
{
    int32_t each[VEC_LANES], most = 0;
    vint_store(each, largest);
    for (int i = 0; i < VEC_LANES; i++)
        most = each[i] > most ? each[i] : most;
    return most < (int64_t)kerni_f32_bits(kerni_overflowing(variant.dst_type)) + magnitude_shift(variant);
}

/* Sets a bit of `row->large` if the scale or the bias of an affine row is so large that its values might
 * overflow. It takes a few integer operations, where the exact test would compete with decoding for the
 * vector units. */
VEC_INLINE void screen_header(unpack_variant variant, const char *header, row_task *row)
{
    const float most = variant.dst_type == KERN_F16 ? 0x1p15F : 0x1p126F;
    const int64_t size = kerni_dtype_size(variant.src_type), bits = 8 * size;
    uint64_t limits = 0, numbers = 0;
    kerni_set_float(variant.src_type, &limits, 0, most / 512);
    kerni_set_float(variant.src_type, &limits, 1, most / 2);
    memcpy(&numbers, header, (size_t)(2 * size));
    const uint64_t signs = (UINT64_C(1) << bits | 1) << (bits - 1);
    /* A magnitude that reaches its limit leaves the sign bit above it standing. */
    row->large |= ((numbers | signs) - limits) & signs;
}

/* Whether all the codes' values fit one vector, so that a permutation decodes them. */
VEC_INLINE bool looks_up(unpack_variant variant)
{
    return variant.bits < 8 && 1 << variant.bits <= VEC_LANES;
}

/* An affine row's values lie between those of its lowest and highest codes, so only those two magnitudes are
 * noted. An FP8 divisor that is not positive and finite counts as overflow. */
VEC_INLINE void read_header(unpack_variant variant, const char *header, row_task *row)
{
    if (variant.is_bare_fp8)
        return;
    if (variant.coding != KERNI_PLAIN)
        row->scale = vf32_splat_as(variant.src_type, header);
    if (variant.coding == KERNI_FP8 &&
        !(kerni_float_at(KERN_F32, header, 0) > 0 && kerni_float_at(KERN_F32, header, 0) <= FLT_MAX))
        note_magnitude(variant, row, vf32_bits(vf32_splat(INFINITY)));
    if (variant.coding != KERNI_AFFINE)
        return;
    row->bias = vf32_splat_as(variant.src_type, header + kerni_dtype_size(variant.src_type));
    vf32 codes =
        looks_up(variant) ? vf32_field_values(variant.bits) : vf32_splat((float)kerni_top_code(variant.bits));
    row->values = vf32_fma(codes, row->scale, row->bias);
    if (variant.screens_headers) {
        screen_header(variant, header, row);
        return;
    }
    note_magnitude(variant, row, vf32_magnitude(row->values));
    if (variant.dst_type != KERN_F32)
        note_magnitude(variant, row, vf32_magnitude(row->bias));
}

/* Decodes the vector that starts at element `col` of `src`. `in_row` masks the lanes that are part of the
 * row. */
VEC_INLINE vf32 decode(unpack_variant variant, row_task *row, const char *src, int64_t col, vint in_row)
{
    if (variant.coding == KERNI_AFFINE && variant.bits < 8) {
        vint fields = vint_load_fields(variant.bits, src, col);
        return looks_up(variant)
                   ? vf32_look_up(row->values, fields)
                   : vf32_fma(vf32_from_i32(vint_and(fields, vint_splat(kerni_top_code(variant.bits)))),
                              row->scale, row->bias);
    }
    if (variant.coding == KERNI_AFFINE)
        return vf32_fma(vf32_from_i32(vint_load_widened(KERN_U8, src + col)), row->scale, row->bias);
    if (variant.is_bare_fp8) /* every float type holds its values */
        return vf32_mul(vf32_load_hfp8_e4m3(src + col), vf32_splat(1 / KERNI_BARE_FP8_DIVISOR));
    vf32 x = variant.coding == KERNI_FP8
                 ? vf32_div(variant.mantissa_bits == 3 ? vf32_load_hfp8_e4m3(src + col)
                                                       : fp8_decode(2, vint_load_widened(KERN_U8, src + col)),
                            row->scale)
                 : vf32_load_as(variant.src_type, src + col * kerni_dtype_size(variant.src_type));
    note_magnitude(variant, row, vint_and(vf32_magnitude(x), in_row));
    return x;
}

/* Converts to the output's type. 16-bit results fill the front half of the vector. */
VEC_INLINE vint narrow(unpack_variant variant, vf32 x)
{
    if (variant.dst_type == KERN_BF16 && variant.coding == KERNI_PLAIN)
        x = tidy_nans(x);
    return variant.dst_type == KERN_F32   ? vf32_bits(x)
           : variant.dst_type == KERN_F16 ? vf32_to_f16(x, x)
                                          : vf32_to_bf16(x, x);
}

VEC_INLINE void store_vector(unpack_variant variant, char *dst, vf32 x)
{
    if (variant.dst_type == KERN_F16)
        vf32_store_f16(dst, x);
    else if (variant.stream)
        vint_stream(dst, vf32_bits(x));
    else
        vint_store_front(dst, narrow(variant, x), VEC_LANES * kerni_dtype_size(variant.dst_type));
}

VEC_INLINE void unpack_block(unpack_variant variant, row_task *row, bool prefetch_output)
{
    const int64_t dst_bytes = BLOCK * kerni_dtype_size(variant.dst_type);
    if (variant.stream)
        vec_prefetch(row->src, INPUT_AHEAD);
    else if (prefetch_output)
        vec_prefetch_output(row->dst, OUTPUT_AHEAD, dst_bytes);
    floats x;
    EACH_VECTOR (k)
        x.v[k] = decode(variant, row, row->src, k * VEC_LANES, vint_splat(-1));
    store_floats(variant.dst_type, (destination){row->dst, BLOCK, variant.stream}, x);
    row->src += BLOCK * variant.bits / 8;
    row->dst += dst_bytes;
}

/* Unpacks the end of a row: `cols` elements, less than a vector, from `col` on. */
VEC_INLINE void unpack_part(unpack_variant variant, row_task *row, int64_t col, int64_t cols,
                            bool src_has_room, bool dst_has_room)
{
    const char *src = row->src + (uint64_t)col * variant.bits / 8;
    vint padded;
    if (__builtin_expect(!src_has_room, 0)) {
        padded = vint_load_part(src, (cols * variant.bits + 7) / 8);
        src = (const char *)&padded;
    }
    const vf32 x = decode(variant, row, src, 0, vint_front_mask(4 * cols));
    const int64_t size = kerni_dtype_size(variant.dst_type);
    if (__builtin_expect(dst_has_room, 1))
        store_vector(variant, row->dst + col * size, x);
    else
        vint_store_part(row->dst + col * size, narrow(variant, x), cols * size);
}

/* Unpacks the header, `blocks` blocks and then `vectors` vectors, fewer than four, of the row at `src`. */
VEC_INLINE void unpack_vectors(unpack_variant variant, row_task *row, kerni_row_layout layout,
                               const char *src, char *dst, int64_t blocks, int64_t vectors,
                               bool prefetch_output)
{
    read_header(variant, src + layout.header, row);
    row->src = src + layout.elements;
    row->dst = dst;
    for (int64_t left = blocks; left > 0; left--)
        unpack_block(variant, row, prefetch_output);
    UNROLL
    for (int64_t k = 0; k < 3; k++) {
        if (k < vectors)
            store_vector(variant, row->dst + k * VEC_LANES * kerni_dtype_size(variant.dst_type),
                         decode(variant, row, row->src, k * VEC_LANES, vint_splat(-1)));
    }
}

/* Unpacks the first `count` rows as whole vectors. `vectors` is a constant, so that a row takes few branches.
 */
VEC_INLINE void unpack_whole_rows(unpack_variant variant, const kerni_rows_job *job, row_task *row,
                                  int64_t count, int64_t blocks, int64_t vectors)
{
    const kerni_row_layout layout = kerni_layout(job->src.format, job->src.dim);
    const int64_t src_stride = job->src.stride_bytes, dst_stride = job->dst.stride_bytes;
    const bool prefetch_output = kerni_on_intel();
    const char *src = job->src.data, *end = src + count * src_stride;
    char *dst = job->dst.data;
    variant.screens_headers = true;
    if (blocks == 0) {
        for (; src < end; src += src_stride, dst += dst_stride)
            unpack_vectors(variant, row, layout, src, dst, 0, vectors, false);
    } else if (blocks == 1 && !prefetch_output) {
        for (; src < end; src += src_stride, dst += dst_stride)
            unpack_vectors(variant, row, layout, src, dst, 1, vectors, false);
    } else {
        for (; src < end; src += src_stride, dst += dst_stride)
            unpack_vectors(variant, row, layout, src, dst, blocks, vectors, prefetch_output);
    }
}

VEC_INLINE bool unpack_rows(unpack_variant variant, const kerni_rows_job *job)
{
    const kern_rows src = job->src, dst = job->dst; /* copies that no store can alias */
    const kerni_row_layout layout = kerni_layout(src.format, src.dim);
    const int64_t part = src.dim % VEC_LANES, vectors = src.dim % BLOCK / VEC_LANES;
    const int64_t src_rows_with_room = kerni_rows_with_room(&src, VEC_BYTES),
                  dst_rows_with_room = kerni_rows_with_room(&dst, VEC_BYTES);
    const bool prefetch_output = kerni_on_intel();
    row_task row = {.largest = vint_splat(0)};
    int64_t r = 0;
    /* An affine row's header alone decides on overflow, so it does not matter what lies past the row's end.
     */
    if (VEC_LANES > 1 && variant.coding == KERNI_AFFINE && !variant.stream) {
        const int64_t covering = kerni_divide_up(src.dim, VEC_LANES);
        r = part == 0 ? src.count : kerni_max(0, kerni_min(src_rows_with_room, dst_rows_with_room));
        switch (covering % 4) {
        case 1: unpack_whole_rows(variant, job, &row, r, covering / 4, 1); break;
        case 2: unpack_whole_rows(variant, job, &row, r, covering / 4, 2); break;
        case 3: unpack_whole_rows(variant, job, &row, r, covering / 4, 3); break;
        default: unpack_whole_rows(variant, job, &row, r, covering / 4, 0); break;
        }
        r = row.large ? 0 : r; /* the loop below makes the exact test */
    }
    for (; r < src.count; r++) {
        unpack_vectors(variant, &row, layout, kerni_row(&src, r), kerni_row(&dst, r), src.dim / BLOCK,
                       vectors, prefetch_output);
        if (part > 0 && !variant.stream)
            unpack_part(variant, &row, vectors * VEC_LANES, part, r < src_rows_with_room,
                        r < dst_rows_with_room);
    }
    return fits_type(variant, row.largest);
}

VEC_INLINE bool unpack_affine(int bits, kern_dtype header_type, kern_dtype dst_type, bool stream,
                              const kerni_rows_job *job)
{
    return unpack_rows((unpack_variant){.coding = KERNI_AFFINE,
                                        .bits = bits,
                                        .src_type = header_type,
                                        .dst_type = dst_type,
                                        .stream = stream},
                       job);
}

VEC_INLINE bool unpack_to(kern_dtype dst_type, bool stream, const kerni_rows_job *job)
{
    const kerni_row_traits *from = kerni_traits(job->src.format);
    if (from->coding == KERNI_PLAIN)
        return unpack_rows((unpack_variant){.coding = KERNI_PLAIN,
                                            .bits = from->bits,
                                            .src_type = from->type,
                                            .dst_type = dst_type,
                                            .stream = stream},
                           job);
    if (from->coding == KERNI_FP8)
        return unpack_rows((unpack_variant){.coding = KERNI_FP8,
                                            .bits = 8,
                                            .mantissa_bits = from->mantissa_bits,
                                            .src_type = KERN_F32,
                                            .dst_type = dst_type,
                                            .is_bare_fp8 = from->is_bare,
                                            .stream = stream},
                           job);
    if (from->type == KERN_F32)
        return unpack_affine(8, KERN_F32, dst_type, stream, job);
    switch (from->bits) {
    case 8: return unpack_affine(8, KERN_F16, dst_type, stream, job);
    case 4: return unpack_affine(4, KERN_F16, dst_type, stream, job);
    default: return unpack_affine(2, KERN_F16, dst_type, stream, job);
    }
}

bool VEC_KERNEL(unpack)(const kerni_rows_job *job, bool cold)
{
    (void)cold; /* the CPU keeps up with so little input */
    switch (job->dst.format) {
    case KERN_ROW_F32: return unpack_to(KERN_F32, false, job);
    case KERN_ROW_F16: return unpack_to(KERN_F16, false, job);
    default: return unpack_to(KERN_BF16, false, job);
    }
}

bool VEC_KERNEL(unpack_streamed)(const kerni_rows_job *job, bool cold)
{
    (void)cold;
    bool is_fine = unpack_to(KERN_F32, true, job);
    vec_finish_streams();
    return is_fine;
}
