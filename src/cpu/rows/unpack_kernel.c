/* Turns rows of any format into plain ones. */
#include "cpu/rows/fp8.h"
#include "cpu/rows/kernels.h"
#include "cpu/vec/blocks.h"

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
    const char *src; /* the elements */
    char *dst;
    vf32 scale, bias; /* FP8's divisor is the scale */
} row_task;

VEC_INLINE vf32 decode(form f, const row_task *row, const char *elements, int64_t col)
{
    if (f.coding == KERNI_PLAIN)
        return vf32_load_as(f.src_type, elements + col * kerni_dtype_size(f.src_type));
    vint codes =
        f.bits == 8 ? vint_load_widened(KERN_U8, elements + col) : vint_load_fields(f.bits, elements, col);
    if (f.coding == KERNI_FP8)
        return vf32_div(fp8_decode(f.mantissa_bits, codes), row->scale);
    return vf32_fma(vf32_from_i32(codes), row->scale, row->bias);
}

/* Overflow is found from the largest magnitude. Plain rows may hold infinities and NaNs, so theirs are moved
 * up until those wrap around to negative. */
VEC_INLINE int32_t magnitude_shift(form f) { return f.coding == KERNI_PLAIN ? 1 << F32_MANTISSA_BITS : 0; }

VEC_INLINE vint note_magnitude(form f, vint largest, vint magnitude)
{
    if (f.coding == KERNI_AFFINE && f.dst_type == KERN_F32) /* the header tells */
        return largest;
    return vint_max_signed(4, largest, vint_add(magnitude, vint_splat(magnitude_shift(f))));
}

VEC_INLINE bool fits_type(form f, vint largest)
{
    const float overflowing = f.dst_type == KERN_F16    ? 65520
                              : f.dst_type == KERN_BF16 ? 0x1.ffp127F
                                                        : INFINITY;
    int32_t each[VEC_LANES], most = 0;
    vint_store(each, largest);
    for (int i = 0; i < VEC_LANES; i++)
        most = each[i] > most ? each[i] : most;
    return most < (int64_t)kerni_f32_bits(overflowing) + magnitude_shift(f);
}

/* VEC_LANES values of the output's type, at the front. */
VEC_INLINE vint narrow(form f, vf32 x)
{
    if (f.dst_type == KERN_BF16 && f.coding == KERNI_PLAIN)
        x = tidy_nans(x);
    return f.dst_type == KERN_F32   ? vf32_bits(x)
           : f.dst_type == KERN_F16 ? vf32_to_f16(x, x)
                                    : vf32_to_bf16(x, x);
}

VEC_INLINE void store_vector(form f, const row_task *row, int64_t col, vf32 x)
{
    if (f.dst_type == KERN_F16)
        vf32_store_f16(row->dst + 2 * col, x);
    else if (f.dst_type == KERN_BF16)
        vint_store_front(row->dst + 2 * col, narrow(f, x), VEC_BYTES / 2);
    else if (f.stream)
        vint_stream(row->dst + 4 * col, vf32_bits(x));
    else
        vint_store(row->dst + 4 * col, vf32_bits(x));
}

VEC_INLINE vint unpack_vector(form f, const row_task *row, int64_t col, vint largest)
{
    vf32 x = decode(f, row, row->src, col);
    store_vector(f, row, col, x);
    return note_magnitude(f, largest, vf32_magnitude(x));
}

/* The `cols` from `col` on, which are less than a vector. */
VEC_INLINE vint unpack_part(form f, const row_task *row, int64_t col, int64_t cols, bool src_has_room,
                            bool dst_has_room, vint largest)
{
    const char *elements = row->src + (uint64_t)col * f.bits / 8;
    vint padded;
    if (!src_has_room) {
        padded = vint_load_part(elements, (cols * f.bits + 7) / 8);
        elements = (const char *)&padded;
    }
    vf32 x = decode(f, row, elements, 0);
    const int64_t size = kerni_dtype_size(f.dst_type);
    if (dst_has_room)
        store_vector(f, row, col, x);
    else
        vint_store_part(row->dst + col * size, narrow(f, x), cols * size);
    return note_magnitude(f, largest, vint_and(vf32_magnitude(x), vint_front_mask(4 * cols)));
}

VEC_INLINE bool unpack_rows(form f, const kerni_rows_job *job)
{
    const kern_rows src = job->src, dst = job->dst; /* copies that no store can alias */
    const kerni_row_layout layout = kerni_layout(src.format, src.dim);
    const int64_t in_blocks = src.dim & -BLOCK, in_vectors = src.dim & -VEC_LANES;
    const int64_t src_rows = kerni_rows_with_room(&src, VEC_BYTES),
                  dst_rows = kerni_rows_with_room(&dst, VEC_BYTES);
    const int64_t size = kerni_dtype_size(f.dst_type);
    const bool prefetch = !f.stream && kerni_has_weak_prefetcher();
    vint largest = vint_splat(0), largest_last_value = largest;
    for (int64_t r = 0; r < src.count; r++) {
        const char *header = kerni_row(&src, r) + layout.header;
        row_task row = {.src = kerni_row(&src, r) + layout.elements, .dst = kerni_row(&dst, r)};
        if (f.coding != KERNI_PLAIN)
            row.scale = vf32_splat_as(f.src_type, header);
        if (f.coding == KERNI_AFFINE) {
            row.bias = vf32_splat_as(f.src_type, header + kerni_dtype_size(f.src_type));
            vf32 last_value = vf32_fma(vf32_splat((float)kerni_top_code(f.bits)), row.scale, row.bias);
            largest_last_value = vint_max_signed(4, largest_last_value, vf32_magnitude(last_value));
        }
        int64_t col = 0;
        for (; col < in_blocks; col += BLOCK) {
            if (f.stream)
                vec_prefetch(row.src, (int64_t)((uint64_t)col * f.bits / 8) + INPUT_AHEAD);
            if (prefetch)
                vec_prefetch_output(row.dst + col * size, OUTPUT_AHEAD, BLOCK * size);
            EACH_VECTOR (k)
                largest = unpack_vector(f, &row, col + k * VEC_LANES, largest);
        }
        for (; col < in_vectors; col += VEC_LANES)
            largest = unpack_vector(f, &row, col, largest);
        if (col < src.dim)
            largest = unpack_part(f, &row, col, src.dim - in_vectors, r < src_rows, r < dst_rows, largest);
    }
    return vf32_all_finite(vf32_from_bits(largest_last_value)) && fits_type(f, largest);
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

bool VEC_KERNEL(unpack)(const kerni_rows_job *job)
{
    switch (job->dst.format) {
    case KERN_ROW_F32: return unpack_to(KERN_F32, false, job);
    case KERN_ROW_F16: return unpack_to(KERN_F16, false, job);
    default: return unpack_to(KERN_BF16, false, job);
    }
}

bool VEC_KERNEL(unpack_streamed)(const kerni_rows_job *job)
{
    bool is_fine = unpack_to(KERN_F32, true, job);
    vec_finish_streams();
    return is_fine;
}
