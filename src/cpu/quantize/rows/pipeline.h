/* Packs f32 rows that are in the cache. One loop encodes a row and scans a later one for its range.
 *
 * Scanning waits for L2, and encoding for the vector units. In turns they take the sum of those times, and in
 * one loop little more than the larger. Rows get their headers in groups of 4, 8 or 16, a lane for each row.
 * The scan leads by a group and some slack, so that no row waits for its header. */
#ifndef KERNI_CPU_QUANTIZE_ROWS_PIPELINE_H
#define KERNI_CPU_QUANTIZE_ROWS_PIPELINE_H

#include "cpu/quantize/rows/codes.h"
#include "cpu/quantize/rows/headers.h"

#if VEC_LANES > 1

enum {
    GROUP_BYTES = 10 << 10, /* the most rows that get their headers together, which must stay in L1 */
    SLACK_BYTES = 2048,     /* encoding this much hides the latency of a group's divisions */
    MOST_SLACK_ROWS = 16,
    RING_ROWS = 64,
    MOST_RESCANS_IN_A_ROW = 2 /* of groups in which some row has only one sign */
};

/* What is known of the rows that have been scanned but not yet encoded. A group's results are stored as whole
 * vectors, so they may spill onto the entries after it. */
typedef struct ring {
    _Alignas(KERNI_LINE) float minus_offsets[RING_ROWS + VEC_LANES];
    float factors[RING_ROWS + VEC_LANES];
    char headers[8 * (RING_ROWS + VEC_LANES)];
    vint signed_max[VEC_LANES], unsigned_max[VEC_LANES]; /* of each row of the group that is being scanned */
} ring;

typedef struct pipeline {
    kern_rows src, dst;
    kerni_row_layout layout; /* of `dst` */
    int64_t lead;            /* of the scan, in rows */
    tail t;                  /* it is never empty */
} pipeline;

/* Stores the headers of a group, from ring entry `at` on. Returns false if some row has no finite header. */
VEC_INLINE bool fit_group(const kerni_row_traits *to, vf32 min, vf32 max, ring *known, int64_t at)
{
    const row_lanes fit = fit_range(to, min, max);
    vf32_store(known->minus_offsets + at, negated(fit.offset));
    vf32_store(known->factors + at, fit.factor);
    vint first, second;
    if (to->type == KERN_F32) {
        vint_interleave(4, vf32_bits(fit.header[0]), vf32_bits(fit.header[1]), &first, &second);
        vint_store(known->headers + 8 * at, first);
        vint_store(known->headers + 8 * at + VEC_BYTES, second);
    } else {
        vint_interleave(2, vf32_to_f16(fit.header[0], fit.header[0]),
                        vf32_to_f16(fit.header[1], fit.header[1]), &first, &second);
        vint_store(known->headers + 4 * at, first);
    }
    return vf32_all_finite(fit.last_value);
}

/* fit_group() for the group from row `first` on, with a scan of its own that assumes nothing about signs. */
KERNI_NOINLINE bool scan_and_fit_group(const kerni_rows_job *job, int64_t first, int64_t group, int64_t lead,
                                       ring *known)
{
    const kerni_rows_job part = kerni_some_rows(*job, first, kerni_min(group, job->src.count - first));
    ranges found;
    (void)find_any_ranges(false, &part.src, false, &found);
    return fit_group(kerni_traits(job->dst.format), vf32_load(found.min), vf32_load(found.max), known,
                     (first - lead) & (RING_ROWS - 1));
}

VEC_INLINE extremes fold_four_rows(const ring *known, int64_t first)
{
    extremes e[4];
    EACH_VECTOR (k)
        e[k] = (extremes){.signed_max = known->signed_max[first + k],
                          .unsigned_max = known->unsigned_max[first + k]};
    return fold_all(4, 1, e, 4);
}

/* Gives lane i the two maxima of row i of the group. Lanes past the group repeat it. */
VEC_INLINE extremes fold_group(const ring *known, int64_t group)
{
    extremes e = fold_four_rows(known, 0);
    if (VEC_LANES >= 8)
        e = fold_pair(4, 4, e, group >= 8 ? fold_four_rows(known, 4) : e);
    if (VEC_LANES == 16)
        e = fold_pair(4, 8, e,
                      group == 16 ? fold_pair(4, 4, fold_four_rows(known, 8), fold_four_rows(known, 12)) : e);
    return e;
}

/* Encodes `rows` rows from row `first` on, and scans those that lie `ahead` bytes further. `vectors` is the
 * tail's. A row is scanned from its start, but its tail is encoded first, since that may spill onto the
 * header. */
VEC_INLINE void encode_and_scan_group(pack_variant variant, int64_t header_bytes, int64_t vectors,
                                      const pipeline *p, int64_t first, int64_t rows, int64_t ahead,
                                      ring *known)
{
    const int64_t block_bytes = 4 * p->t.col, row_bytes = 4 * p->src.dim;
    const int64_t last_at = kerni_min((vectors - 1) * VEC_BYTES, row_bytes - VEC_BYTES);
    const char *src = kerni_row(&p->src, first);
    char *dst = kerni_row(&p->dst, first) + p->layout.elements;
    for (int64_t i = 0; i < rows; i++, src += p->src.stride_bytes, dst += p->dst.stride_bytes) {
        const int64_t at = (first + i - p->lead) & (RING_ROWS - 1);
        extremes e = extremes_of(vint_load_once(src + ahead));
        UNROLL
        for (int64_t k = 1; k < vectors; k++)
            e = merge(4, e,
                      extremes_of(vint_load_once(src + ahead + (k + 1 < vectors ? k * VEC_BYTES : last_at))));

        row_task row = {.minus_offset = vf32_splat(known->minus_offsets[at]),
                        .factor = vf32_splat(known->factors[at]),
                        .src = src,
                        .dst = dst};
        vint codes =
            encode_vectors(variant, &row, p->t.col, vectors, src + block_bytes + (vectors - 1) * VEC_BYTES);
        if (variant.bits < 8)
            codes = squeeze(variant, vint_and(codes, p->t.mask));
        vint_store_front(dst + (uint64_t)p->t.col * variant.bits / 8, codes,
                         whole_tail_bytes(variant, vectors));

        for (; row.src < src + block_bytes; row.src += 4 * BLOCK, row.dst += BLOCK * variant.bits / 8) {
            EACH_VECTOR (k)
                e = merge(
                    4, e,
                    extremes_of(vint_load_once(row.src + (ahead + row_bytes - block_bytes) + k * VEC_BYTES)));
            codes = encode_vectors(variant, &row, 0, 4, row.src + 3 * VEC_BYTES);
            vint_store_front(row.dst, squeeze(variant, codes), BLOCK * variant.bits / 8);
        }
        memcpy(dst + (p->layout.header - p->layout.elements), known->headers + at * header_bytes,
               (size_t)header_bytes);
        known->signed_max[i] = e.signed_max;
        known->unsigned_max[i] = e.unsigned_max;
    }
}

/* `like` is a constant, and a format whose codes and header have the sizes of the job's. */
VEC_INLINE int64_t run_pipeline(kern_row_format like, const kerni_rows_job *job, int64_t group, int64_t lead)
{
    kerni_row_traits traits = *kerni_traits(like);
    if (like == KERN_ROW_TBE_Q8) /* KERN_ROW_Q8_F16 shares its loop */
        traits.fits_stored_header = job->dst.format == KERN_ROW_Q8_F16;
    const kerni_row_traits *to = &traits;
    const int64_t header_bytes = 2 * kerni_dtype_size(to->type);
    const pack_variant variant = {
        .type = KERN_F32, .coding = KERNI_AFFINE, .bits = to->bits, .in_pipeline = true};
    const pipeline p = {.src = job->src,
                        .dst = job->dst,
                        .layout = kerni_layout(job->dst.format, job->dst.dim),
                        .lead = lead,
                        .t = tail_of(variant, job, (job->src.dim - 1) & -BLOCK)};
    const int64_t end = kerni_min(p.t.src_rows_with_room, p.t.dst_rows_with_room);
    ring known;
    for (int64_t r = 0; end > 0 && r < lead; r += group)
        if (!scan_and_fit_group(job, kerni_min(r, lead - group), group, lead, &known))
            return 0;
    for (int64_t first = 0, rescans_in_a_row = 0; first < end; first += group) {
        /* Near the table's end the loop scans the rows that it encodes, and that result goes unused. */
        const int64_t rows = kerni_min(group, end - first), unscanned = p.src.count - (first + lead);
        const bool scans_group = rows == group && unscanned >= group;
        const int64_t ahead = scans_group ? lead * p.src.stride_bytes : 0;
        switch (p.t.vectors) {
        case 1: encode_and_scan_group(variant, header_bytes, 1, &p, first, rows, ahead, &known); break;
        case 2: encode_and_scan_group(variant, header_bytes, 2, &p, first, rows, ahead, &known); break;
        case 3: encode_and_scan_group(variant, header_bytes, 3, &p, first, rows, ahead, &known); break;
        default: encode_and_scan_group(variant, header_bytes, 4, &p, first, rows, ahead, &known); break;
        }
        if (!scans_group) {
            if (unscanned > 0 && !scan_and_fit_group(job, first + lead, group, lead, &known))
                return first + rows;
            continue;
        }
        /* The two maxima are the range of a row only if it has both signs. */
        const extremes e = fold_group(&known, group);
        const vint one_sign = vint_or(vint_xor(e.unsigned_max, vint_splat(-1)), e.signed_max);
        const bool both_signs = !vint_any_equal_i16(vint_shift_right(one_sign, 31), vint_splat(-1));
        rescans_in_a_row = both_signs ? 0 : rescans_in_a_row + 1;
        const bool fits = both_signs
                              ? fit_group(to, vf32_from_bits(e.unsigned_max), vf32_from_bits(e.signed_max),
                                          &known, first & (RING_ROWS - 1))
                              : scan_and_fit_group(job, first + lead, group, lead, &known);
        if (!fits || rescans_in_a_row == MOST_RESCANS_IN_A_ROW)
            return first + rows;
    }
    return kerni_max(end, 0);
}

/* Packs as many leading rows as suit the pipeline, and returns their number. It stops before a row that
 * cannot be packed, where rows of one sign are the rule, and where a row's tail has no room to spill. */
KERNI_NOINLINE int64_t pack_in_pipeline(const kerni_rows_job *job)
{
    const kerni_row_traits *to = kerni_traits(job->dst.format);
    const int64_t row_bytes = 4 * job->src.dim;
    if (job->src.format != KERN_ROW_F32 || to->coding != KERNI_AFFINE || job->range != KERN_RANGE_MIN_MAX ||
        row_bytes < VEC_BYTES)
        return 0;
    const int64_t group =
        kerni_power_of_two_up_to(kerni_min(kerni_max(GROUP_BYTES / row_bytes, 4), VEC_LANES));
    const int64_t lead = group + kerni_min(kerni_divide_up(SLACK_BYTES, row_bytes), MOST_SLACK_ROWS);
    if (job->src.count < 4 * lead) /* filling and draining the pipeline would outweigh its gain */
        return 0;
    switch (to->bits) {
    case 8:
        return to->type == KERN_F32 ? run_pipeline(KERN_ROW_Q8, job, group, lead)
                                    : run_pipeline(KERN_ROW_TBE_Q8, job, group, lead);
    case 4: return run_pipeline(KERN_ROW_Q4, job, group, lead);
    default: return run_pipeline(KERN_ROW_Q2, job, group, lead);
    }
}

#else

/* One lane leaves nothing to overlap. */
VEC_INLINE int64_t pack_in_pipeline(const kerni_rows_job *job)
{
    (void)job;
    return 0;
}

#endif

#endif
