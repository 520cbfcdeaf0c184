/* The output stage, whose formulas docs/linear.md gives. Float weights take the same path, with scales of 1.
 */
#include <float.h>
#include <math.h>

#include "cpu/linear/kernels.h"
#include "cpu/vec/dot.h"

/* What a vector of columns has in common. With t as the sum plus `offset`, an f32 result is fma(t, factor,
 * addend), and a code is round(fma(fma(addend, unit, t), factor, rest)). */
typedef struct terms {
    vint offset;
    vf32 factor, addend, unit, rest;
} terms;

/* `count` columns, of at most a vector. */
typedef struct columns {
    int64_t first, count;
    vf32 scales, bias;
    vint sums, zero_points, integer_bias;
} columns;

VEC_INLINE columns read_columns(const kerni_linear_job *job, int64_t first, int64_t count)
{
    const kern_weights *w = job->weights;
    const kern_linear_options *o = &job->options;
    const bool has_codes = w->type == KERN_I8;
    const vint none = vint_splat(0);
    return (columns){first,
                     count,
                     has_codes ? vf32_load(w->scales + first) : vf32_splat(1),
                     vf32_from_bits(o->bias ? vint_load_up_to(o->bias + first, 4 * count) : none),
                     has_codes ? vint_load(w->sums + first) : none,
                     has_codes ? vint_load(w->zero_points + first) : none,
                     o->integer_bias ? vint_load_up_to(o->integer_bias + first, 4 * count) : none};
}

/* Infinity becomes the largest f32, so that a sum of 0 stays 0. */
VEC_INLINE vf32 capped(vf32 x)
{
    return vf32_from_bits(vint_sub(vf32_bits(x), vint_where_le(vf32_splat(INFINITY), x, vint_splat(1))));
}

VEC_INLINE terms terms_of(kern_dtype dst_type, const kerni_linear_job *job, const columns *c,
                          kerni_staged_row row)
{
    const vf32 p = capped(vf32_mul(vf32_splat(row.scale), c->scales)), one = vf32_splat(1);
    terms t = {vint_sub(c->integer_bias, vint_mul(vint_splat(row.zero_point), c->sums)), p, c->bias, one,
               vf32_splat(0)};
    if (dst_type != KERN_U8)
        return t;
    const vf32 dst_scale = vf32_splat(job->dst_codes.scale);
    t.factor = capped(vf32_div(p, dst_scale));
    if (!job->options.bias)
        return t;
    if (job->weights->is_per_output)
        t.addend = vf32_div(c->bias, p);
    else
        t.unit = vf32_div(one, p);
    if (__builtin_expect(vf32_all_finite(vf32_mul(t.addend, t.unit)), 1))
        return t;
    /* Where p is so small that the bias cannot be counted in it, that joins after the scaling. */
    const vint fits = vint_where_le(vf32_from_bits(vf32_magnitude(vf32_mul(t.addend, t.unit))),
                                    vf32_splat(FLT_MAX), vint_splat(-1));
    t.addend = vf32_from_bits(vint_and(vf32_bits(t.addend), fits));
    t.unit = vf32_from_bits(vint_and(vf32_bits(t.unit), fits));
    t.rest =
        vf32_from_bits(vint_and(vf32_bits(vf32_div(c->bias, dst_scale)), vint_xor(fits, vint_splat(-1))));
    return t;
}

KERNI_INLINE bool scales_differ(const kerni_linear_job *job)
{
    return job->rows > 1 && (job->src_type == KERN_F32 || job->options.src_scaling.scales ||
                             job->options.src_scaling.zero_points);
}

/* What the sums are, and what their rows have of their own. */
typedef enum sum_kind { OF_FLOATS, OF_LIKE_ROWS, OF_ANY_ROWS } sum_kind;

/* Goes down the rows. Codes, of either type, are made as those of `dst_type` U8. */
VEC_INLINE void finish_columns(kern_dtype dst_type, sum_kind kind, const kerni_linear_job *job,
                               const kerni_linear_sums *sums, const columns *c)
{
    const bool has_relu = job->options.activation == KERN_ACTIVATION_RELU;
    const bool rows_differ = scales_differ(job);
    const int32_t zero = job->dst_codes.zero_point;
    const vint least = vint_splat(dst_type == KERN_U8 ? job->dst_codes.qmin - zero
                                  : has_relu          ? 0
                                                      : INT32_MIN);
    const vf32 most = vf32_splat((float)(job->dst_codes.qmax - zero));
    const vf32 zeroed = vf32_splat(has_relu ? 0 : NAN); /* floats up to this */
    const int64_t size = kerni_dtype_size(dst_type), stride = sums->stride, dst_stride = job->dst_stride,
                  count = c->count;
    const kerni_staged_row *staged = sums->staged;
    const char *from = sums->data + 4 * (c->first - sums->columns.begin);
    char *to = job->dst + sums->rows.begin * dst_stride + c->first * size;
    terms t = terms_of(dst_type, job, c, kind == OF_FLOATS ? (kerni_staged_row){1, 0, 0} : *staged);
    for (int64_t r = 0, rows = sums->rows.end - sums->rows.begin; r < rows;
         r++, from += stride, to += dst_stride) {
        vint x = vint_load(from);
        if (kind == OF_ANY_ROWS) {
            if (rows_differ)
                t = terms_of(dst_type, job, c, staged[r]);
            if (job->weights->has_zero_points)
                x = vint_sub(x, vint_mul(vint_splat(staged[r].sum), c->zero_points));
        }
        x = kind == OF_FLOATS ? x : vint_add(x, t.offset);
        const vf32 y = kind == OF_FLOATS ? vf32_from_bits(x) : vf32_from_i32(x);
        if (dst_type == KERN_F32) {
            const vf32 result = vf32_fma(y, t.factor, t.addend);
            x = vint_xor(vf32_bits(result), vint_where_le(result, zeroed, vf32_bits(result)));
        } else {
            if (dst_type == KERN_U8)
                x = vf32_to_i32(
                    vf32_at_most(vf32_fma(vf32_fma(t.addend, t.unit, y), t.factor, t.rest), most));
            x = vint_max_signed(4, x, least);
            x = dst_type == KERN_U8 ? vint_low_bytes(vint_add(x, vint_splat(zero))) : x;
        }
        if (__builtin_expect(count == VEC_LANES, 1))
            vint_store_front(to, x, VEC_LANES * size);
        else
            vint_store_part(to, x, count * size);
    }
}

VEC_INLINE void finish(kern_dtype dst_type, sum_kind kind, const kerni_linear_job *job,
                       const kerni_linear_sums *sums)
{
    for (int64_t first = sums->columns.begin; first < sums->columns.end; first += VEC_LANES) {
        const columns c = read_columns(job, first, kerni_min(VEC_LANES, sums->columns.end - first));
        finish_columns(dst_type, kind, job, sums, &c);
    }
}

VEC_INLINE void finish_as(kern_dtype dst_type, const kerni_linear_job *job, const kerni_linear_sums *sums)
{
    if (dst_type != KERN_I32 && !sums->staged)
        finish(dst_type, OF_FLOATS, job, sums);
    else if (scales_differ(job) || job->weights->has_zero_points)
        finish(dst_type, OF_ANY_ROWS, job, sums);
    else
        finish(dst_type, OF_LIKE_ROWS, job, sums);
}

void VEC_KERNEL(finish_sums)(const kerni_linear_job *job, const kerni_linear_sums *sums)
{
    /* Copies, which no store to the output can change. */
    const kern_weights weights = *job->weights;
    const kerni_linear_sums own_sums = *sums;
    kerni_linear_job own = *job;
    own.weights = &weights;
    if (job->dst_type == KERN_F32)
        finish_as(KERN_F32, &own, &own_sums);
    else if (job->dst_type == KERN_I32)
        finish_as(KERN_I32, &own, &own_sums);
    else
        finish_as(KERN_U8, &own, &own_sums);
}
