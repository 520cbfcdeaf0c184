/* The output stage: turns the tiles' raw sums into the elements of `dst`.
 *
 * For codes a and w, with the zero points zA of the row and zB of the output, a tile gives the sum of a * w.
 * The sum that is wanted is
 *
 *     t = sum((a - zA) * (w - zB)) + integer_bias
 *       = sum(a * w) - zB * sum(a) - zA * sum(w - zB) + integer_bias
 *
 * where staging found sum(a), and packing found sum(w - zB). With p as the product of the row's and the
 * output's scales, the result is
 *
 *     i32:    t
 *     f32:    t * p + bias
 *     u8, i8: round((t + bias / p) * (p / dst's scale)) + dst's zero point, saturated
 *
 * and ReLU raises the lower limit. docs/linear.md gives the exact roundings. Float weights take the same
 * path, with t as the tile's sum and p = 1. */
#include <float.h>
#include <math.h>

#include "cpu/linear/kernels.h"
#include "cpu/vec/dot.h"

/* The constants of the formulas, for a vector of columns and one row's scale and zero point. An f32 result is
 * fma(t, factor, addend). A code, before its zero point, is round(fma(fma(addend, addend_scale, t), factor,
 * late_addend)). */
typedef struct terms {
    vint offset; /* integer_bias - zA * sum(w - zB) */
    vf32 factor, addend, addend_scale, late_addend;
} terms;

/* What the weights and the options give for `count` columns of `dst`, at most a vector, from `first` on. */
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
    return (columns){.first = first,
                     .count = count,
                     .scales = has_codes ? vf32_load(w->scales + first) : vf32_splat(1),
                     .bias = vf32_from_bits(o->bias ? vint_load_up_to(o->bias + first, 4 * count) : none),
                     .sums = has_codes ? vint_load(w->sums + first) : none,
                     .zero_points = has_codes ? vint_load(w->zero_points + first) : none,
                     .integer_bias =
                         o->integer_bias ? vint_load_up_to(o->integer_bias + first, 4 * count) : none};
}

/* Replaces +inf by the largest f32, so that a sum of 0 times the result is still 0. */
VEC_INLINE vf32 capped(vf32 x)
{
    return vf32_from_bits(vint_sub(vf32_bits(x), vint_where_le(vf32_splat(INFINITY), x, vint_splat(1))));
}

VEC_INLINE terms terms_of(kern_dtype dst_type, const kerni_linear_job *job, const columns *c,
                          kerni_staged_row row)
{
    const vf32 p = capped(vf32_mul(vf32_splat(row.scale), c->scales)), one = vf32_splat(1);
    terms t = {.offset = vint_sub(c->integer_bias, vint_mul(vint_splat(row.zero_point), c->sums)),
               .factor = p,
               .addend = c->bias,
               .addend_scale = one,
               .late_addend = vf32_splat(0)};
    if (dst_type != KERN_U8)
        return t;
    const vf32 dst_scale = vf32_splat(job->dst_codes.scale);
    t.factor = capped(vf32_div(p, dst_scale));
    if (!job->options.bias)
        return t;
    /* FBGEMM rounds bias / p in these two ways, and kern gives the same codes. */
    if (job->weights->is_per_output)
        t.addend = vf32_div(c->bias, p);
    else
        t.addend_scale = vf32_div(one, p);
    if (__builtin_expect(vf32_all_finite(vf32_mul(t.addend, t.addend_scale)), 1))
        return t;
    /* In a lane where p is so small that bias / p overflows, bias / dst's scale is added after the scaling
     * instead. */
    const vint fits = vint_where_le(vf32_from_bits(vf32_magnitude(vf32_mul(t.addend, t.addend_scale))),
                                    vf32_splat(FLT_MAX), vint_splat(-1));
    t.addend = vf32_from_bits(vint_and(vf32_bits(t.addend), fits));
    t.addend_scale = vf32_from_bits(vint_and(vf32_bits(t.addend_scale), fits));
    t.late_addend =
        vf32_from_bits(vint_and(vf32_bits(vf32_div(c->bias, dst_scale)), vint_xor(fits, vint_splat(-1))));
    return t;
}

/* Whether rows can have different scales or zero points, and so need their own terms. */
KERNI_INLINE bool row_qparams_differ(const kerni_linear_job *job)
{
    return job->rows > 1 && (job->src_type == KERN_F32 || job->options.src_scaling.scales ||
                             job->options.src_scaling.zero_points);
}

/* What a copy of the loop is specialised for. */
typedef enum sum_kind {
    OF_FLOATS,       /* f32 sums, from float weights */
    OF_UNIFORM_ROWS, /* i32 sums, with the same terms for all rows, and no zero points in the weights */
    OF_ANY_ROWS      /* any i32 sums */
} sum_kind;

/* Writes one vector of columns, for all the rows of `sums`. A `dst_type` of U8 stands for I8 too: the job's
 * range of codes and zero point make the difference. */
VEC_INLINE void write_columns(kern_dtype dst_type, sum_kind kind, const kerni_linear_job *job,
                              const kerni_linear_sums *sums, const columns *c)
{
    const bool has_relu = job->options.activation == KERN_ACTIVATION_RELU;
    const bool rows_differ = row_qparams_differ(job);
    const int32_t dst_zero_point = job->dst_codes.zero_point;
    const vint least = vint_splat(dst_type == KERN_U8 ? job->dst_codes.qmin - dst_zero_point
                                  : has_relu          ? 0
                                                      : INT32_MIN);
    const vf32 most = vf32_splat((float)(job->dst_codes.qmax - dst_zero_point));
    /* no result compares as <= NaN */
    const vf32 zero_up_to = vf32_splat(has_relu ? 0 : NAN);
    const int64_t size = kerni_dtype_size(dst_type), stride = sums->stride, dst_stride = job->dst_stride,
                  count = c->count;
    const kerni_staged_row *staged = sums->staged;
    const char *from = sums->data + 4 * (c->first - sums->columns.begin);
    char *to = job->dst + sums->rows.begin * dst_stride + c->first * size;
    terms t = terms_of(dst_type, job, c, kind == OF_FLOATS ? (kerni_staged_row){.scale = 1} : *staged);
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
            x = vint_xor(vf32_bits(result), vint_where_le(result, zero_up_to, vf32_bits(result)));
        } else {
            if (dst_type == KERN_U8)
                x = vf32_to_i32(vf32_at_most(
                    vf32_fma(vf32_fma(t.addend, t.addend_scale, y), t.factor, t.late_addend), most));
            x = vint_max_signed(4, x, least);
            x = dst_type == KERN_U8 ? vint_low_bytes(vint_add(x, vint_splat(dst_zero_point))) : x;
        }
        if (__builtin_expect(count == VEC_LANES, 1))
            vint_store_front(to, x, VEC_LANES * size);
        else
            vint_store_part(to, x, count * size);
    }
}

VEC_INLINE void write_all_columns(kern_dtype dst_type, sum_kind kind, const kerni_linear_job *job,
                                  const kerni_linear_sums *sums)
{
    for (int64_t first = sums->columns.begin; first < sums->columns.end; first += VEC_LANES) {
        const columns c = read_columns(job, first, kerni_min(VEC_LANES, sums->columns.end - first));
        write_columns(dst_type, kind, job, sums, &c);
    }
}

VEC_INLINE void write_as(kern_dtype dst_type, const kerni_linear_job *job, const kerni_linear_sums *sums)
{
    if (dst_type != KERN_I32 && !sums->staged)
        write_all_columns(dst_type, OF_FLOATS, job, sums);
    else if (row_qparams_differ(job) || job->weights->has_zero_points)
        write_all_columns(dst_type, OF_ANY_ROWS, job, sums);
    else
        write_all_columns(dst_type, OF_UNIFORM_ROWS, job, sums);
}

void VEC_KERNEL(write_output)(const kerni_linear_job *job, const kerni_linear_sums *sums)
{
    /* Copies that no store to the output can alias, and that can therefore stay in registers. */
    const kern_weights weights = *job->weights;
    const kerni_linear_sums own_sums = *sums;
    kerni_linear_job own = *job;
    own.weights = &weights;
    if (job->dst_type == KERN_F32)
        write_as(KERN_F32, &own, &own_sums);
    else if (job->dst_type == KERN_I32)
        write_as(KERN_I32, &own, &own_sums);
    else
        write_as(KERN_U8, &own, &own_sums);
}
