/* Packs rows in batches that stay in L1 between finding their headers and writing their codes. */
#include "cpu/quantize/rows/codes.h"
#include "cpu/quantize/rows/headers.h"
#include "cpu/quantize/rows/pipeline.h"

/* Three batches are in L1 at a time: one gets its codes, the next gets its headers, and the third is being
 * prefetched. */
enum { BATCH_BYTES = 12 << 10 };

VEC_INLINE row_task row_of_batch(const kerni_rows_job *part, const batch *b, int64_t r, int64_t codes_at,
                                 int64_t ahead)
{
    // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): it misses that vector stores filled the batch
    const vf32 minus_offset = vf32_splat(b->minus_offsets[r]), factor = vf32_splat(b->factors[r]);
    return (row_task){.minus_offset = minus_offset,
                      .factor = factor,
                      .src = kerni_row(&part->src, r),
                      .dst = kerni_row(&part->dst, r) + codes_at,
                      .ahead = ahead};
}

/* Packs the tail of each row of a batch, which starts at row `first` of the table. */
VEC_INLINE void pack_tails(pack_variant variant, kerni_rows_job part, int64_t first, const batch *b,
                           const tail *shared_tail, int64_t vectors, int64_t ahead)
{
    const tail t = *shared_tail; /* a copy that no store can alias, and so stays in registers */
    const int64_t codes_at = kerni_layout(part.dst.format, part.dst.dim).elements + t.col * variant.bits / 8;
    for (int64_t r = 0; r < part.src.count; r++) {
        const row_task row = row_of_batch(&part, b, r, codes_at, ahead);
        const void *last = row.src + (t.col + (vectors - 1) * VEC_LANES) * kerni_dtype_size(variant.type);
        vint padded;
        if (__builtin_expect(first + r >= t.src_rows_with_room, 0)) {
            padded = vint_load_part(last, t.last_bytes);
            last = &padded;
        }
        vint codes = squeeze(variant, vint_and(encode_vectors(variant, &row, t.col, vectors, last), t.mask));
        if (__builtin_expect(first + r < t.dst_rows_with_room, 1))
            vint_store_front(row.dst, codes, whole_tail_bytes(variant, vectors));
        else
            vint_store_part(row.dst, codes, t.code_bytes);
    }
}

VEC_INLINE void pack_blocks(pack_variant variant, kerni_rows_job part, const batch *b, int64_t cols,
                            int64_t ahead)
{
    const int64_t codes_at = kerni_layout(part.dst.format, part.dst.dim).elements,
                  size = kerni_dtype_size(variant.type);
    for (int64_t r = 0; cols > 0 && r < part.src.count; r++) {
        row_task row = row_of_batch(&part, b, r, codes_at, ahead);
        for (int64_t col = 0; col < cols; col += BLOCK, row.dst += BLOCK * variant.bits / 8) {
            vint codes = encode_vectors(variant, &row, col, 4, row.src + (col + 3 * VEC_LANES) * size);
            vint_store_front(row.dst, squeeze(variant, codes), BLOCK * variant.bits / 8);
        }
    }
}

/* `size` is the bytes of each of a header's two numbers. */
VEC_INLINE void write_headers(int64_t size, kern_rows dst, const batch *b)
{
    char *header = (char *)dst.data + kerni_layout(dst.format, dst.dim).header;
    for (int64_t r = 0; r < dst.count; r++) {
        memcpy(header + r * dst.stride_bytes, b->headers[0] + r * size, (size_t)size);
        memcpy(header + r * dst.stride_bytes + size, b->headers[1] + r * size, (size_t)size);
    }
}

/* Tails are written first, since they may spill onto the header and onto later rows. */
VEC_INLINE void pack_batch(pack_variant variant, kerni_rows_job part, int64_t first, const batch *b,
                           const tail *t, int64_t ahead)
{
    switch (t->vectors) {
    case 1: pack_tails(variant, part, first, b, t, 1, ahead); break;
    case 2: pack_tails(variant, part, first, b, t, 2, ahead); break;
    case 3: pack_tails(variant, part, first, b, t, 3, ahead); break;
    case 4: pack_tails(variant, part, first, b, t, 4, ahead); break;
    default: break;
    }
    pack_blocks(variant, part, b, t->col, ahead);
    if (variant.coding == KERNI_FP8 && kerni_traits(part.dst.format)->is_bare)
        return;
    if (kerni_traits(part.dst.format)->type == KERN_F32)
        write_headers(4, part.dst, b);
    else
        write_headers(2, part.dst, b);
}

/* For rows that come from memory on a Zen 4. Its prefetcher keeps up only with dense reads in the order of
 * memory, and runs about BURST_BYTES on while the rows are encoded. Reading rows side by side, encoding a
 * batch behind the scan, and prefetch instructions each slow it by a third or more. */
VEC_INLINE bool pack_in_bursts(pack_variant variant, const kerni_rows_job *job)
{
    enum { BURST_BYTES = 4096 };
    const int64_t row_bytes = job->src.dim * kerni_dtype_size(variant.type), count = job->src.count;
    const int64_t burst_rows = kerni_min(kerni_max(BURST_BYTES / row_bytes, 1), BATCH_ROWS);
    const tail t = tail_of(variant, job, job->src.dim & -BLOCK);
    bool both_signs = true;
    for (int64_t first = 0; first < count; first += burst_rows) {
        const kerni_rows_job part = kerni_some_rows(*job, first, kerni_min(burst_rows, count - first));
        batch b;
        if (!fit_batch(&part, true, &both_signs, &b))
            return false;
        pack_batch(variant, part, first, &b, &t, 0);
    }
    return true;
}

/* A batch's headers are found one turn before its codes, which hides the latency of their divisions. */
VEC_INLINE bool pack_rows(pack_variant variant, const kerni_rows_job *job, bool cold)
{
    if (cold && reads_in_bursts())
        return pack_in_bursts(variant, job);
    const int64_t fitting = BATCH_BYTES / (job->src.dim * kerni_dtype_size(variant.type)),
                  count = job->src.count;
    const int64_t batch_rows = kerni_power_of_two_up_to(kerni_min(kerni_max(fitting, 4), BATCH_ROWS));
    const int64_t ahead = 2 * batch_rows * job->src.stride_bytes + (cold ? 4096 : 0);
    const tail t = tail_of(variant, job, job->src.dim & -BLOCK);
    batch batches[2];
    bool both_signs = true;
    for (int64_t first = -batch_rows, turn = 0; first < count; first += batch_rows, turn ^= 1) {
        const int64_t next = first + batch_rows;
        if (next < count) {
            const kerni_rows_job part = kerni_some_rows(*job, next, kerni_min(batch_rows, count - next));
            if (!fit_batch(&part, cold, &both_signs, &batches[turn]))
                return false;
        }
        if (first >= 0)
            pack_batch(variant, kerni_some_rows(*job, first, kerni_min(batch_rows, count - first)), first,
                       &batches[turn ^ 1], &t, ahead);
    }
    return true;
}

VEC_INLINE bool pack_from(kern_dtype type, const kerni_rows_job *job, bool cold)
{
    const kerni_row_traits *to = kerni_traits(job->dst.format);
    if (to->coding == KERNI_FP8)
        return pack_rows(
            (pack_variant){.type = type, .coding = KERNI_FP8, .bits = 8, .mantissa_bits = to->mantissa_bits},
            job, cold);
    switch (to->bits) {
    case 8: return pack_rows((pack_variant){.type = type, .coding = KERNI_AFFINE, .bits = 8}, job, cold);
    case 4: return pack_rows((pack_variant){.type = type, .coding = KERNI_AFFINE, .bits = 4}, job, cold);
    default: return pack_rows((pack_variant){.type = type, .coding = KERNI_AFFINE, .bits = 2}, job, cold);
    }
}

bool VEC_KERNEL(pack)(const kerni_rows_job *job, bool cold)
{
    const int64_t done = cold ? 0 : pack_in_pipeline(job);
    const kerni_rows_job rest = kerni_some_rows(*job, done, job->src.count - done);
    switch (job->src.format) {
    case KERN_ROW_F32: return pack_from(KERN_F32, &rest, cold);
    case KERN_ROW_F16: return pack_from(KERN_F16, &rest, cold);
    default: return pack_from(KERN_BF16, &rest, cold);
    }
}
