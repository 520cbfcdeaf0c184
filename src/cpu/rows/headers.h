/* The first half of packing a batch of rows: their extremes, and from those their headers. A lane is a row,
 * so rows share each division. */
#ifndef KERNI_CPU_ROWS_HEADERS_H
#define KERNI_CPU_ROWS_HEADERS_H

#include "cpu/quantize/extremes.h"
#include "cpu/rows/kernels.h"

enum { BATCH_ROWS = 64 };

/* A row's code for x is that of (x - offset) * factor. */
typedef struct batch {
    _Alignas(KERNI_LINE) float offsets[BATCH_ROWS];
    float factors[BATCH_ROWS];
    char headers[2][4 * BATCH_ROWS]; /* the first and the second number of each, in their type */
} batch;

typedef struct row_lanes {
    vf32 offset, factor, header[2];
    vf32 last_value; /* what the highest code stands for: finite only if all others are */
} row_lanes;

VEC_INLINE row_lanes fit_fp8(const kerni_row_traits *to, vf32 min, vf32 max)
{
    const vf32 top = vf32_splat(kerni_fp8_top(to->mantissa_bits)), zero = vf32_splat(0);
    vf32 largest = vf32_from_bits(vint_max_signed(4, vf32_magnitude(min), vf32_magnitude(max)));
    vf32 divisor = vf32_div(top, vf32_add(largest, vf32_splat(KERNI_FP8_EPSILON)));
    return (row_lanes){zero, divisor, {divisor, zero}, vf32_div(top, divisor)};
}

/* The codes are the same whichever type the header has. */
VEC_INLINE row_lanes fit_bytes(const kerni_row_traits *to, vf32 min, vf32 max)
{
    const vf32 top = vf32_splat(UINT8_MAX);
    vf32 width = vf32_sub(max, min), scale = vf32_div(width, top), bias = min;
    if (to->type == KERN_F16) {
        scale = vf32_round_to_f16(scale);
        bias = vf32_round_to_f16(bias);
    }
    vf32 factor = vf32_div(top, vf32_add(width, vf32_splat(KERNI_Q8_EPSILON)));
    return (row_lanes){min, factor, {scale, bias}, vf32_fma(top, scale, bias)};
}

VEC_INLINE row_lanes with_header(int bits, vf32 scale, vf32 bias)
{
    vf32 last_value = vf32_fma(vf32_splat((float)kerni_top_code(bits)), scale, bias);
    return (row_lanes){bias, vf32_div(vf32_splat(1), scale), {scale, bias}, last_value};
}

/* For 4 and 2 bits. */
VEC_INLINE row_lanes fit_fields(int bits, vf32 min, vf32 max)
{
    vf32 bias = vf32_round_to_f16(min);
    vf32 scale = vf32_round_to_f16(vf32_div(vf32_sub(max, bias), vf32_splat((float)kerni_top_code(bits))));
    vint one_if_zero =
        vint_where_le(vf32_from_bits(vf32_magnitude(scale)), vf32_splat(0), vf32_bits(vf32_splat(1)));
    return with_header(bits, vf32_add(scale, vf32_from_bits(one_if_zero)), bias);
}

/* Improves on fit_fields() for the rows from `first` on. */
KERNI_NOINLINE void search_rows(const kerni_rows_job *job, int64_t first, const vf32 range[2], row_lanes *fit)
{
    const int bits = kerni_traits(job->dst.format)->bits;
    float min[VEC_LANES], max[VEC_LANES], scales[VEC_LANES], biases[VEC_LANES];
    vf32_store(min, range[0]);
    vf32_store(max, range[1]);
    vf32_store(scales, fit->header[0]);
    vf32_store(biases, fit->header[1]);
    for (int64_t i = 0; i < kerni_min(VEC_LANES, job->src.count - first); i++) {
        kerni_row_fit row = {kerni_traits(job->src.format)->type,
                             kerni_row(&job->src, first + i),
                             job->src.dim,
                             bits,
                             min[i],
                             max[i],
                             scales[i],
                             biases[i]};
        VEC_KERNEL(search)(&row);
        scales[i] = row.scale;
        biases[i] = row.bias;
    }
    *fit = with_header(bits, vf32_load(scales), vf32_load(biases));
}

VEC_INLINE void store_fit(kern_dtype header_type, const row_lanes *fit, batch *b, int64_t first)
{
    vf32_store(b->offsets + first, fit->offset);
    vf32_store(b->factors + first, fit->factor);
    UNROLL
    for (int i = 0; i < 2; i++) {
        if (header_type == KERN_F16)
            vf32_store_f16(b->headers[i] + 2 * first, fit->header[i]);
        else
            vint_store(b->headers[i] + 4 * first, vf32_bits(fit->header[i]));
    }
}

/* For at most BATCH_ROWS rows, whose elements have `size` bytes. Returns false if one has no finite header.
 */
VEC_INLINE bool fit_batch(int64_t size, const kerni_rows_job *job, batch *b)
{
    const kern_dtype type = size == 4 ? KERN_F32 : kerni_traits(job->src.format)->type;
    const kerni_row_traits *to = kerni_traits(job->dst.format);
    const int64_t count = job->src.count;
    _Alignas(KERNI_LINE) char found[3][4 * BATCH_ROWS];
    for (int64_t r = 0; r < count; r += VEC_BYTES / size) {
        extremes e = extremes_of_rows(size, kerni_row(&job->src, r), count - r, job->src.dim * size,
                                      job->src.stride_bytes, 0);
        vint_store(found[0] + r * size, e.signed_max);
        vint_store(found[1] + r * size, e.unsigned_max);
        vint_store(found[2] + r * size, e.unsigned_min);
    }
    for (int64_t r = 0; r < count; r += VEC_LANES) {
        vint lowest, highest;
        load_range(type, found[0] + r * size, found[1] + r * size, found[2] + r * size, &lowest, &highest);
        vf32 min = vf32_from_bits(flip_keys(lowest)), max = vf32_from_bits(flip_keys(highest));
        row_lanes fit = to->coding == KERNI_FP8 ? fit_fp8(to, min, max)
                        : to->bits == 8         ? fit_bytes(to, min, max)
                                                : fit_fields(to->bits, min, max);
        if (!vf32_all_finite(fit.last_value))
            return false;
        store_fit(to->type, &fit, b, r);
        if (job->range == KERN_ROW_LEAST_SQUARES) {
            row_lanes better = fit;
            search_rows(job, r, (const vf32[]){min, max}, &better);
            store_fit(to->type, &better, b, r);
        }
    }
    return true;
}

#endif
