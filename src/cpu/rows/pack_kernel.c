/* Packs rows in batches that stay in L1 between finding their headers and writing their codes. */
#include "cpu/rows/fp8.h"
#include "cpu/rows/headers.h"
#include "cpu/vec/blocks.h"

/* Two of these are in L1 at a time, since each batch asks for the next. */
enum { BATCH_BYTES = 16 << 10 };

/* What a loop is specialised for. */
typedef struct form {
    kern_dtype type;
    kerni_coding coding;
    int bits, mantissa_bits;
} form;

typedef struct row_task {
    const char *src;
    char *dst; /* of the codes */
    vf32 offset, factor;
    int64_t ahead; /* the bytes to the same place in the next batch */
} row_task;

VEC_INLINE vint encode(form f, const row_task *row, vf32 x)
{
    if (f.coding == KERNI_FP8)
        return fp8_encode(f.mantissa_bits, vf32_mul(x, row->factor));
    return vf32_to_i32(vf32_mul(vf32_sub(x, row->offset), row->factor));
}

/* The codes of so many `vectors` from `col` on, a byte each. The last vector's values are at `last`. */
VEC_INLINE vint encode_vectors(form f, const row_task *row, int64_t col, int64_t vectors, const void *last)
{
    const int64_t step = VEC_LANES * kerni_dtype_size(f.type);
    const char *src = row->src + col * kerni_dtype_size(f.type);
    ints codes;
    EACH_VECTOR (k) {
        if (k < vectors && k * step % KERNI_LINE == 0)
            vec_prefetch_near(src, row->ahead + k * step);
        codes.v[k] = k < vectors
                         ? encode(f, row, vf32_load_as(f.type, k + 1 < vectors ? src + k * step : last))
                         : codes.v[0];
    }
    vint low = vint_pack_i16(codes.v[0], codes.v[1]);
    return vint_pack_bytes(KERN_U8, low, vectors > 2 ? vint_pack_i16(codes.v[2], codes.v[3]) : low);
}

VEC_INLINE vint squeeze(form f, vint codes) { return f.bits == 8 ? codes : vint_squeeze(f.bits, codes); }

/* What is left of a row after its whole blocks. */
typedef struct tail {
    int64_t col, vectors;
    int64_t last_bytes;         /* of `src`, in the last vector */
    int64_t code_bytes;         /* with their padding */
    int64_t src_rows, dst_rows; /* those that can take whole vectors */
    vint mask;                  /* of the codes, which clears the padding */
} tail;

/* What a tail's store of whole vectors covers: a power of two, and at least FP8's padding. */
VEC_INLINE int64_t whole_tail_bytes(form f, int64_t vectors)
{
    return kerni_max(4, (vectors == 3 ? 4 : vectors) * VEC_LANES) * f.bits / 8;
}

VEC_INLINE tail tail_of(form f, const kerni_rows_job *job)
{
    const int64_t cols = job->src.dim & (BLOCK - 1), col = job->src.dim - cols;
    tail t = {.col = col, .vectors = (cols + VEC_LANES - 1) / VEC_LANES, .mask = vint_front_mask(cols)};
    t.last_bytes = (cols - (t.vectors - 1) * VEC_LANES) * kerni_dtype_size(f.type);
    t.code_bytes = kerni_layout(job->dst.format, job->dst.dim).element_bytes - col * f.bits / 8;
    t.src_rows = cols % VEC_LANES == 0 ? job->src.count : kerni_rows_with_room(&job->src, VEC_BYTES);
    t.dst_rows = t.code_bytes == whole_tail_bytes(f, t.vectors) ? job->dst.count
                                                                : kerni_rows_with_room(&job->dst, VEC_BYTES);
    return t;
}

VEC_INLINE void pack_tail(form f, const row_task *row, int64_t r, const tail *t, int64_t vectors)
{
    const void *last = row->src + (t->col + (vectors - 1) * VEC_LANES) * kerni_dtype_size(f.type);
    vint padded;
    if (r >= t->src_rows) {
        padded = vint_load_part(last, t->last_bytes);
        last = &padded;
    }
    vint codes = squeeze(f, vint_and(encode_vectors(f, row, t->col, vectors, last), t->mask));
    char *dst = row->dst + t->col * f.bits / 8;
    if (r < t->dst_rows)
        vint_store_front(dst, codes, whole_tail_bytes(f, vectors));
    else
        vint_store_part(dst, codes, t->code_bytes);
}

/* Packs `count` rows from `first` on. */
VEC_INLINE void pack_batch(form f, const kerni_rows_job *job, int64_t first, int64_t count, const batch *b,
                           const tail *shared_tail)
{
    const tail t = *shared_tail; /* copies that no store can alias, and so stay in registers */
    const kern_rows src = job->src, dst = job->dst;
    const kerni_row_layout layout = kerni_layout(dst.format, dst.dim);
    const bool f32_header = f.bits == 8 && kerni_traits(dst.format)->type == KERN_F32;
    const int64_t size = kerni_dtype_size(f.type);
    for (int64_t i = 0; i < count; i++) {
        const int64_t r = first + i;
        char *header = kerni_row(&dst, r) + layout.header;
        const row_task row = {kerni_row(&src, r), kerni_row(&dst, r) + layout.elements,
                              vf32_splat(b->offsets[i]), vf32_splat(b->factors[i]), count * src.stride_bytes};
        for (uint64_t col = 0; col < (uint64_t)t.col; col += BLOCK) {
            vint codes = encode_vectors(f, &row, col, 4, row.src + (col + 3 * VEC_LANES) * size);
            vint_store_front(row.dst + col / (8 / f.bits), squeeze(f, codes), BLOCK * f.bits / 8);
        }
        if (t.vectors > 2)
            t.vectors == 4 ? pack_tail(f, &row, r, &t, 4) : pack_tail(f, &row, r, &t, 3);
        else if (t.vectors > 0)
            t.vectors == 2 ? pack_tail(f, &row, r, &t, 2) : pack_tail(f, &row, r, &t, 1);
        UNROLL
        for (int64_t k = 0; k < 2; k++) { /* after the tail, which may spill over it */
            if (f32_header)
                memcpy(header + 4 * k, b->headers[k] + 4 * i, 4);
            else
                memcpy(header + 2 * k, b->headers[k] + 2 * i, 2);
        }
    }
}

KERNI_NOINLINE bool fit_wide_batch(const kerni_rows_job *job, batch *b) { return fit_batch(4, job, b); }
KERNI_NOINLINE bool fit_narrow_batch(const kerni_rows_job *job, batch *b) { return fit_batch(2, job, b); }

VEC_INLINE bool pack_rows(form f, const kerni_rows_job *job)
{
    const int64_t fitting = BATCH_BYTES / (job->src.dim * kerni_dtype_size(f.type));
    const int64_t most = kerni_power_of_two_up_to(kerni_min(fitting, BATCH_ROWS));
    const tail t = tail_of(f, job);
    batch b;
    for (int64_t first = 0; first < job->src.count; first += most) {
        const kerni_rows_job part = kerni_some_rows(*job, first, kerni_min(most, job->src.count - first));
        if (!(f.type == KERN_F32 ? fit_wide_batch : fit_narrow_batch)(&part, &b))
            return false;
        pack_batch(f, job, first, part.src.count, &b, &t);
    }
    return true;
}

VEC_INLINE bool pack_from(kern_dtype type, const kerni_rows_job *job)
{
    const kerni_row_traits *to = kerni_traits(job->dst.format);
    if (to->coding == KERNI_FP8)
        return pack_rows((form){type, KERNI_FP8, 8, to->mantissa_bits}, job);
    switch (to->bits) {
    case 8: return pack_rows((form){type, KERNI_AFFINE, 8, 0}, job);
    case 4: return pack_rows((form){type, KERNI_AFFINE, 4, 0}, job);
    default: return pack_rows((form){type, KERNI_AFFINE, 2, 0}, job);
    }
}

bool VEC_KERNEL(pack)(const kerni_rows_job *job)
{
    switch (job->src.format) {
    case KERN_ROW_F32: return pack_from(KERN_F32, job);
    case KERN_ROW_F16: return pack_from(KERN_F16, job);
    default: return pack_from(KERN_BF16, job);
    }
}
