/* Turns rows of any format into plain ones. */
#include "cpu/quantize/rows/kernels.h"
#include "cpu/vec/blocks.h"
#include "cpu/vec/formulas.h"

/* How far ahead a row asks for its input. */
enum { INPUT_AHEAD = 1024 };

/* What a loop can be specialised for. */
typedef struct form {
    kerni_coding coding;
    int bits, mantissa_bits;
    kern_dtype src_type; /* of the header, or of plain elements */
    kern_dtype dst_type;
    bool stream;
} form;

typedef struct row_task {
    const char *src; /* the elements that are next */
    char *dst;
    vf32 scale, bias; /* FP8's divisor is the scale */
    vf32 values;      /* of the codes, repeated, if they fit a vector */
    vint largest;     /* of all rows so far: see note() */
} row_task;

/* Overflow is found from the largest magnitude. Plain rows may hold infinities and NaNs, so theirs are moved
 * up until those wrap around to negative. */
VEC_INLINE int32_t magnitude_shift(form f) { return f.coding == KERNI_PLAIN ? 1 << F32_MANTISSA_BITS : 0; }

VEC_INLINE void note(form f, row_task *row, vint magnitude)
{
    row->largest =
        vint_pin(vint_max_signed(4, row->largest, vint_add(magnitude, vint_splat(magnitude_shift(f)))));
}

VEC_INLINE bool fits_type(form f, vint largest)
{
    int32_t each[VEC_LANES], most = 0;
    vint_store(each, largest);
    for (int i = 0; i < VEC_LANES; i++)
        most = each[i] > most ? each[i] : most;
    return most < (int64_t)kerni_f32_bits(kerni_overflowing(f.dst_type)) + magnitude_shift(f);
}

VEC_INLINE bool looks_up(form f) { return f.bits < 8 && 1 << f.bits <= VEC_LANES; }

/* An affine row's values lie between those of its lowest and highest codes, so only they are noted. */
VEC_INLINE void read_header(form f, const char *header, row_task *row)
{
    if (f.coding != KERNI_PLAIN)
        row->scale = vf32_splat_as(f.src_type, header);
    if (f.coding == KERNI_FP8 &&
        !(kerni_float_at(KERN_F32, header, 0) > 0 && kerni_float_at(KERN_F32, header, 0) <= FLT_MAX))
        note(f, row, vf32_bits(vf32_splat(INFINITY)));
    if (f.coding != KERNI_AFFINE)
        return;
    row->bias = vf32_splat_as(f.src_type, header + kerni_dtype_size(f.src_type));
    vf32 codes = looks_up(f) ? vf32_field_values(f.bits) : vf32_splat((float)kerni_top_code(f.bits));
    row->values = vf32_fma(codes, row->scale, row->bias);
    note(f, row, vf32_magnitude(row->values));
    if (f.dst_type != KERN_F32)
        note(f, row, vf32_magnitude(row->bias));
}

/* The vector from element `col` of `src` on. `in_row` masks the lanes that are part of the row. */
VEC_INLINE vf32 decode(form f, row_task *row, const char *src, int64_t col, vint in_row)
{
    if (f.coding == KERNI_AFFINE && f.bits < 8) {
        vint fields = vint_load_fields(f.bits, src, col);
        return looks_up(f) ? vf32_look_up(row->values, fields)
                           : vf32_fma(vf32_from_i32(vint_and(fields, vint_splat(kerni_top_code(f.bits)))),
                                      row->scale, row->bias);
    }
    if (f.coding == KERNI_AFFINE)
        return vf32_fma(vf32_from_i32(vint_load_widened(KERN_U8, src + col)), row->scale, row->bias);
    vf32 x = f.coding == KERNI_FP8
                 ? vf32_div(fp8_decode(f.mantissa_bits, vint_load_widened(KERN_U8, src + col)), row->scale)
                 : vf32_load_as(f.src_type, src + col * kerni_dtype_size(f.src_type));
    note(f, row, vint_and(vf32_magnitude(x), in_row));
    return x;
}

/* In the output's type, at the front. */
VEC_INLINE vint narrow(form f, vf32 x)
{
    if (f.dst_type == KERN_BF16 && f.coding == KERNI_PLAIN)
        x = tidy_nans(x);
    return f.dst_type == KERN_F32   ? vf32_bits(x)
           : f.dst_type == KERN_F16 ? vf32_to_f16(x, x)
                                    : vf32_to_bf16(x, x);
}

VEC_INLINE void store_vector(form f, char *dst, vf32 x)
{
    if (f.dst_type == KERN_F16)
        vf32_store_f16(dst, x);
    else if (f.stream)
        vint_stream(dst, vf32_bits(x));
    else
        vint_store_front(dst, narrow(f, x), VEC_LANES * kerni_dtype_size(f.dst_type));
}

VEC_INLINE void unpack_block(form f, row_task *row, bool prefetch_output)
{
    const int64_t dst_bytes = BLOCK * kerni_dtype_size(f.dst_type);
    if (f.stream)
        vec_prefetch(row->src, INPUT_AHEAD);
    else if (prefetch_output)
        vec_prefetch_output(row->dst, OUTPUT_AHEAD, dst_bytes);
    floats x;
    EACH_VECTOR (k)
        x.v[k] = decode(f, row, row->src, k * VEC_LANES, vint_splat(-1));
    store_floats(f.dst_type, (destination){row->dst, BLOCK, f.stream}, x);
    row->src += BLOCK * f.bits / 8;
    row->dst += dst_bytes;
}

/* The `cols` from `col` on, which are less than a vector. */
VEC_INLINE void unpack_part(form f, row_task *row, int64_t col, int64_t cols, bool src_has_room,
                            bool dst_has_room)
{
    const char *src = row->src + (uint64_t)col * f.bits / 8;
    vint padded;
    if (__builtin_expect(!src_has_room, 0)) {
        padded = vint_load_part(src, (cols * f.bits + 7) / 8);
        src = (const char *)&padded;
    }
    const vf32 x = decode(f, row, src, 0, vint_front_mask(4 * cols));
    const int64_t size = kerni_dtype_size(f.dst_type);
    if (__builtin_expect(dst_has_room, 1))
        store_vector(f, row->dst + col * size, x);
    else
        vint_store_part(row->dst + col * size, narrow(f, x), cols * size);
}

VEC_INLINE bool unpack_rows(form f, const kerni_rows_job *job)
{
    const kern_rows src = job->src, dst = job->dst; /* copies that no store can alias */
    const kerni_row_layout layout = kerni_layout(src.format, src.dim);
    const int64_t blocks = src.dim / BLOCK, part = src.dim % VEC_LANES, in_vectors = src.dim % BLOCK - part;
    const int64_t src_rows = kerni_rows_with_room(&src, VEC_BYTES),
                  dst_rows = kerni_rows_with_room(&dst, VEC_BYTES);
    const bool prefetch_output = kerni_on_intel();
    row_task row = {.largest = vint_splat(0)};
    for (int64_t r = 0; r < src.count; r++) {
        read_header(f, kerni_row(&src, r) + layout.header, &row);
        row.src = kerni_row(&src, r) + layout.elements;
        row.dst = kerni_row(&dst, r);
        for (int64_t left = blocks; left > 0; left--)
            unpack_block(f, &row, prefetch_output);
        UNROLL
        for (int64_t col = 0; col < 3 * VEC_LANES; col += VEC_LANES) {
            if (col < in_vectors)
                store_vector(f, row.dst + col * kerni_dtype_size(f.dst_type),
                             decode(f, &row, row.src, col, vint_splat(-1)));
        }
        if (part > 0 && !f.stream)
            unpack_part(f, &row, in_vectors, part, r < src_rows, r < dst_rows);
    }
    return fits_type(f, row.largest);
}

VEC_INLINE bool unpack_to(kern_dtype dst_type, bool stream, const kerni_rows_job *job)
{
    const kerni_row_traits *from = kerni_traits(job->src.format);
    if (from->coding == KERNI_PLAIN)
        return unpack_rows((form){KERNI_PLAIN, from->bits, 0, from->type, dst_type, stream}, job);
    if (from->coding == KERNI_FP8)
        return unpack_rows((form){KERNI_FP8, 8, from->mantissa_bits, KERN_F32, dst_type, stream}, job);
    if (from->type == KERN_F32)
        return unpack_rows((form){KERNI_AFFINE, 8, 0, KERN_F32, dst_type, stream}, job);
    switch (from->bits) {
    case 8: return unpack_rows((form){KERNI_AFFINE, 8, 0, KERN_F16, dst_type, stream}, job);
    case 4: return unpack_rows((form){KERNI_AFFINE, 4, 0, KERN_F16, dst_type, stream}, job);
    default: return unpack_rows((form){KERNI_AFFINE, 2, 0, KERN_F16, dst_type, stream}, job);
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
