/* Packs rows in batches that stay in L1 between finding their headers and writing their codes. */
#include "cpu/quantize/rows/headers.h"
#include "cpu/vec/blocks.h"
#include "cpu/vec/formulas.h"

/* Three are in L1 at a time: one gets its codes, the next its headers, and the third is on its way. */
enum { BATCH_BYTES = 12 << 10 };

/* What a loop is specialised for. */
typedef struct form {
    kern_dtype type;
    kerni_coding coding;
    int bits, mantissa_bits;
} form;

typedef struct row_task {
    vf32 offset, factor;
    const char *src;
    char *dst;     /* of the codes */
    int64_t ahead; /* the bytes to the same place two batches on */
} row_task;

/* The header came from these very values, so no code can overflow i32 before it saturates. */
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
                         : vint_splat(0);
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

VEC_INLINE row_task row_of_batch(const kerni_rows_job *part, const batch *b, int64_t r, int64_t codes_at,
                                 int64_t ahead)
{
    // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): it misses that vector stores filled the batch
    const vf32 offset = vf32_splat(b->offsets[r]), factor = vf32_splat(b->factors[r]);
    return (row_task){offset, factor, kerni_row(&part->src, r), kerni_row(&part->dst, r) + codes_at, ahead};
}

/* The batch starts at row `first` of the table. */
VEC_INLINE void pack_tails(form f, kerni_rows_job part, int64_t first, const batch *b,
                           const tail *shared_tail, int64_t vectors, int64_t ahead)
{
    const tail t = *shared_tail; /* a copy that no store can alias, and so stays in registers */
    const int64_t codes_at = kerni_layout(part.dst.format, part.dst.dim).elements + t.col * f.bits / 8;
    for (int64_t r = 0; r < part.src.count; r++) {
        const row_task row = row_of_batch(&part, b, r, codes_at, ahead);
        const void *last = row.src + (t.col + (vectors - 1) * VEC_LANES) * kerni_dtype_size(f.type);
        vint padded;
        if (__builtin_expect(first + r >= t.src_rows, 0)) {
            padded = vint_load_part(last, t.last_bytes);
            last = &padded;
        }
        vint codes = squeeze(f, vint_and(encode_vectors(f, &row, t.col, vectors, last), t.mask));
        if (__builtin_expect(first + r < t.dst_rows, 1))
            vint_store_front(row.dst, codes, whole_tail_bytes(f, vectors));
        else
            vint_store_part(row.dst, codes, t.code_bytes);
    }
}

VEC_INLINE void pack_blocks(form f, kerni_rows_job part, const batch *b, int64_t cols, int64_t ahead)
{
    const int64_t codes_at = kerni_layout(part.dst.format, part.dst.dim).elements,
                  size = kerni_dtype_size(f.type);
    for (int64_t r = 0; cols > 0 && r < part.src.count; r++) {
        row_task row = row_of_batch(&part, b, r, codes_at, ahead);
        for (int64_t col = 0; col < cols; col += BLOCK, row.dst += BLOCK * f.bits / 8) {
            vint codes = encode_vectors(f, &row, col, 4, row.src + (col + 3 * VEC_LANES) * size);
            vint_store_front(row.dst, squeeze(f, codes), BLOCK * f.bits / 8);
        }
    }
}

/* Each of their numbers has `size` bytes. */
VEC_INLINE void write_headers(int64_t size, kern_rows dst, const batch *b)
{
    char *header = (char *)dst.data + kerni_layout(dst.format, dst.dim).header;
    for (int64_t r = 0; r < dst.count; r++) {
        memcpy(header + r * dst.stride_bytes, b->headers[0] + r * size, (size_t)size);
        memcpy(header + r * dst.stride_bytes + size, b->headers[1] + r * size, (size_t)size);
    }
}

/* Tails go first, since they may spill over the rest. */
VEC_INLINE void pack_batch(form f, kerni_rows_job part, int64_t first, const batch *b, const tail *t,
                           int64_t ahead)
{
    switch (t->vectors) {
    case 1: pack_tails(f, part, first, b, t, 1, ahead); break;
    case 2: pack_tails(f, part, first, b, t, 2, ahead); break;
    case 3: pack_tails(f, part, first, b, t, 3, ahead); break;
    case 4: pack_tails(f, part, first, b, t, 4, ahead); break;
    default: break;
    }
    pack_blocks(f, part, b, t->col, ahead);
    if (kerni_traits(part.dst.format)->type == KERN_F32)
        write_headers(4, part.dst, b);
    else
        write_headers(2, part.dst, b);
}

/* A batch's headers are found a turn before its codes, which hides how long their divisions take. */
VEC_INLINE bool pack_rows(form f, const kerni_rows_job *job, bool cold)
{
    const int64_t fitting = BATCH_BYTES / (job->src.dim * kerni_dtype_size(f.type)), count = job->src.count;
    const int64_t most = kerni_power_of_two_up_to(kerni_min(kerni_max(fitting, 4), BATCH_ROWS));
    const int64_t ahead = 2 * most * job->src.stride_bytes + (cold ? 4096 : 0);
    const tail t = tail_of(f, job);
    batch batches[2];
    bool both_signs = true;
    for (int64_t first = -most, turn = 0; first < count; first += most, turn ^= 1) {
        const int64_t next = first + most;
        if (next < count) {
            const kerni_rows_job part = kerni_some_rows(*job, next, kerni_min(most, count - next));
            if (!fit_batch(&part, cold, &both_signs, &batches[turn]))
                return false;
        }
        if (first >= 0)
            pack_batch(f, kerni_some_rows(*job, first, kerni_min(most, count - first)), first,
                       &batches[turn ^ 1], &t, ahead);
    }
    return true;
}

VEC_INLINE bool pack_from(kern_dtype type, const kerni_rows_job *job, bool cold)
{
    const kerni_row_traits *to = kerni_traits(job->dst.format);
    if (to->coding == KERNI_FP8)
        return pack_rows((form){type, KERNI_FP8, 8, to->mantissa_bits}, job, cold);
    switch (to->bits) {
    case 8: return pack_rows((form){type, KERNI_AFFINE, 8, 0}, job, cold);
    case 4: return pack_rows((form){type, KERNI_AFFINE, 4, 0}, job, cold);
    default: return pack_rows((form){type, KERNI_AFFINE, 2, 0}, job, cold);
    }
}

bool VEC_KERNEL(pack)(const kerni_rows_job *job, bool cold)
{
    switch (job->src.format) {
    case KERN_ROW_F32: return pack_from(KERN_F32, job, cold);
    case KERN_ROW_F16: return pack_from(KERN_F16, job, cold);
    default: return pack_from(KERN_BF16, job, cold);
    }
}
