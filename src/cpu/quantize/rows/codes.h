/* The second half of packing a row: turning its values into codes, once its header is known. */
#ifndef KERNI_CPU_QUANTIZE_ROWS_CODES_H
#define KERNI_CPU_QUANTIZE_ROWS_CODES_H

#include "cpu/quantize/rows/kernels.h"
#include "cpu/vec/blocks.h"
#include "cpu/vec/formulas.h"

/* The properties that a copy of the loop is specialised for: the source's type and the packed format. */
typedef struct pack_variant {
    kern_dtype type;
    kerni_coding coding;
    int bits, mantissa_bits;
    bool in_pipeline; /* see pipeline.h, which needs no prefetching */
} pack_variant;

typedef struct row_task {
    vf32 minus_offset, factor; /* an addition can take its value from memory, but a subtraction cannot */
    const char *src;
    char *dst;     /* where the codes go */
    int64_t ahead; /* the prefetch distance in bytes: two batches */
} row_task;

/* The header was fitted to these same values, so no code can overflow i32 before it saturates. */
VEC_INLINE vint encode(pack_variant variant, const row_task *row, vf32 x)
{
    if (variant.coding == KERNI_FP8)
        return fp8_encode(variant.mantissa_bits, vf32_mul(x, row->factor));
    return vf32_to_i32(vf32_mul(vf32_add(x, row->minus_offset), row->factor));
}

/* Encodes up to four `vectors` from `col` on, to a byte for each code. The last vector is read from `last`,
 * which may be a padded copy. */
VEC_INLINE vint encode_vectors(pack_variant variant, const row_task *row, int64_t col, int64_t vectors,
                               const void *last)
{
    const int64_t vector_bytes = VEC_LANES * kerni_dtype_size(variant.type);
    const char *src = row->src + col * kerni_dtype_size(variant.type);
    ints codes;
    EACH_VECTOR (k) {
        if (!variant.in_pipeline && k < vectors && k * vector_bytes % KERNI_LINE == 0)
            vec_prefetch_near(src, row->ahead + k * vector_bytes);
        codes.v[k] = k < vectors
                         ? encode(variant, row,
                                  vf32_load_as(variant.type, k + 1 < vectors ? src + k * vector_bytes : last))
                         : vint_splat(0);
    }
    vint low = vint_pack_i16(codes.v[0], codes.v[1]);
    return vint_pack_bytes(KERN_U8, low, vectors > 2 ? vint_pack_i16(codes.v[2], codes.v[3]) : low);
}

VEC_INLINE vint squeeze(pack_variant variant, vint codes)
{
    return variant.bits == 8 ? codes : vint_squeeze(variant.bits, codes);
}

/* What is left of a row after its whole blocks. */
typedef struct tail {
    int64_t col, vectors;
    int64_t last_bytes;                             /* the source's bytes in the last vector */
    int64_t code_bytes;                             /* including the format's padding */
    int64_t src_rows_with_room, dst_rows_with_room; /* the leading rows whose tail may be whole vectors */
    vint mask;                                      /* keeps the codes and clears the padding */
} tail;

/* The bytes that a tail's whole-vector store writes: a power of two, and at least FP8's padding. */
VEC_INLINE int64_t whole_tail_bytes(pack_variant variant, int64_t vectors)
{
    return kerni_max(4, (vectors == 3 ? 4 : vectors) * VEC_LANES) * variant.bits / 8;
}

/* The tail starts at `col`, a multiple of BLOCK, and has at most BLOCK columns. */
VEC_INLINE tail tail_of(pack_variant variant, const kerni_rows_job *job, int64_t col)
{
    const int64_t cols = job->src.dim - col;
    tail t = {.col = col, .vectors = (cols + VEC_LANES - 1) / VEC_LANES, .mask = vint_front_mask(cols)};
    t.last_bytes = (cols - (t.vectors - 1) * VEC_LANES) * kerni_dtype_size(variant.type);
    t.code_bytes = kerni_layout(job->dst.format, job->dst.dim).element_bytes - col * variant.bits / 8;
    t.src_rows_with_room =
        cols % VEC_LANES == 0 ? job->src.count : kerni_rows_with_room(&job->src, VEC_BYTES);
    t.dst_rows_with_room = t.code_bytes == whole_tail_bytes(variant, t.vectors)
                               ? job->dst.count
                               : kerni_rows_with_room(&job->dst, VEC_BYTES);
    return t;
}

#endif
