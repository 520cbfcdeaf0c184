/* The first half of packing a batch of rows: finding their ranges, and from those their headers. Each lane
 * holds a row, so one vector division serves many rows. */
#ifndef KERNI_CPU_QUANTIZE_ROWS_HEADERS_H
#define KERNI_CPU_QUANTIZE_ROWS_HEADERS_H

#include "cpu/quantize/extremes.h"
#include "cpu/quantize/rows/kernels.h"
#include "cpu/vec/formulas.h"

enum { BATCH_ROWS = 64 };

/* The fields of row_lanes, for each row of a batch. */
typedef struct batch {
    _Alignas(KERNI_LINE) float minus_offsets[BATCH_ROWS];
    float factors[BATCH_ROWS];
    char headers[2][4 * BATCH_ROWS]; /* each header's first and second number, in the header's type */
} batch;

VEC_INLINE vf32 negated(vf32 x) { return vf32_from_bits(vint_xor(vf32_bits(x), vint_splat(INT32_MIN))); }

VEC_INLINE void store_fit(kern_dtype header_type, const row_lanes *fit, batch *b, int64_t first)
{
    vf32_store(b->minus_offsets + first, negated(fit->offset));
    vf32_store(b->factors + first, fit->factor);
    UNROLL
    for (int i = 0; i < 2; i++) {
        if (header_type == KERN_F16)
            vf32_store_f16(b->headers[i] + 2 * first, fit->header[i]);
        else
            vint_store(b->headers[i] + 4 * first, vf32_bits(fit->header[i]));
    }
}

/* Whether rows that come from memory are packed as pack_in_bursts() explains. */
VEC_INLINE bool reads_in_bursts(void) { return VEC_LANES >= 8 && kerni_on_zen4(); }

typedef struct ranges {
    _Alignas(KERNI_LINE) float min[BATCH_ROWS];
    float max[BATCH_ROWS];
} ranges;

/* Finds each row's min and max. Assuming that every row has `both_signs` saves a third of the work. Returns
 * false if that assumption was made and is wrong. */
VEC_INLINE bool find_ranges(int64_t size, bool both_signs, const kern_rows *src, bool cold, ranges *found)
{
    const kern_dtype type = size == 4 ? KERN_F32 : src->format == KERN_ROW_F16 ? KERN_F16 : KERN_BF16;
    const short_rows rows = {.x = src->data,
                             .count = src->count,
                             .bytes = src->dim * size,
                             .stride = src->stride_bytes,
                             .prefetch = cold,
                             .one_by_one = cold && reads_in_bursts(),
                             .ahead = src->count * src->stride_bytes};
    vint one_sign = vint_splat(0); /* negative in the lane of a row that has only one sign */
    for (int64_t first = 0; first < rows.count; first += VEC_BYTES / size) {
        const extremes e = extremes_of_rows(size, &rows, first, !both_signs);
        UNROLL
        for (int64_t i = 0; i < VEC_BYTES / size; i += VEC_LANES) {
            const char *signed_max = (const char *)&e.signed_max + i * size,
                       *unsigned_max = (const char *)&e.unsigned_max + i * size;
            vf32 min = vf32_load_as(type, unsigned_max), max = vf32_load_as(type, signed_max);
            one_sign = vint_or(one_sign, vint_or(vint_xor(vf32_bits(min), vint_splat(-1)), vf32_bits(max)));
            if (!both_signs) {
                vint lowest, highest;
                load_range(type, signed_max, unsigned_max, (const char *)&e.unsigned_min + i * size, &lowest,
                           &highest);
                min = vf32_from_bits(flip_keys(lowest));
                max = vf32_from_bits(flip_keys(highest));
            }
            vf32_store(found->min + first + i, min);
            vf32_store(found->max + first + i, max);
        }
    }
    return !both_signs || vf32_all_finite(vf32_from_bits(vint_shift_right(one_sign, 31)));
}

KERNI_NOINLINE bool find_any_ranges(bool both_signs, const kern_rows *src, bool cold, ranges *found)
{
    if (src->format == KERN_ROW_F32)
        return both_signs ? find_ranges(4, true, src, cold, found) : find_ranges(4, false, src, cold, found);
    return both_signs ? find_ranges(2, true, src, cold, found) : find_ranges(2, false, src, cold, found);
}

/* Replaces the min/max headers of VEC_LANES rows, from `first` on, by the result of the least-squares
 * search. */
KERNI_NOINLINE void search_rows(const kerni_rows_job *job, const ranges *found, batch *b, int64_t first)
{
    const int bits = kerni_traits(job->dst.format)->bits;
    float scales[VEC_LANES], biases[VEC_LANES];
    vf32_store(scales, vf32_load_widened(KERN_F16, b->headers[0] + 2 * first));
    vf32_store(biases, vf32_load_widened(KERN_F16, b->headers[1] + 2 * first));
    for (int64_t i = 0, r = first; i < VEC_LANES && r < job->src.count; i++, r++) {
        kerni_row_fit row = {.type = kerni_traits(job->src.format)->type,
                             .values = kerni_row(&job->src, r),
                             .dim = job->src.dim,
                             .bits = bits,
                             .min = found->min[r],
                             .max = found->max[r],
                             .scale = scales[i],
                             .bias = biases[i]};
        VEC_KERNEL(search)(&row);
        scales[i] = row.scale;
        biases[i] = row.bias;
    }
    const row_lanes fit = with_header(bits, vf32_load(scales), vf32_load(biases));
    store_fit(KERN_F16, &fit, b, first);
}

/* Finds the headers of at most BATCH_ROWS rows. Returns false if some row has no finite header. `*both_signs`
 * stays true as long as every row has had values of both signs. */
KERNI_NOINLINE bool fit_batch(const kerni_rows_job *job, bool cold, bool *both_signs, batch *b)
{
    const kerni_row_traits *to = kerni_traits(job->dst.format);
    ranges found;
    while (!find_any_ranges(*both_signs, &job->src, cold, &found))
        *both_signs = false;
    for (int64_t r = 0; r < job->src.count; r += VEC_LANES) {
        vf32 min = vf32_load(found.min + r), max = vf32_load(found.max + r);
        row_lanes fit = fit_range(to, min, max);
        if (!vf32_all_finite(fit.last_value))
            return false;
        store_fit(to->type, &fit, b, r);
        if (job->range == KERN_RANGE_LEAST_SQUARES)
            search_rows(job, &found, b, r);
    }
    return true;
}

#endif
