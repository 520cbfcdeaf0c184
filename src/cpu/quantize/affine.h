/* Affine quantization of blocks: from values to codes, and back. */
#ifndef KERNI_CPU_QUANTIZE_AFFINE_H
#define KERNI_CPU_QUANTIZE_AFFINE_H

#include "cpu/quantize/map_loop.h"

/* A code before rounding and saturation: it is round(value) + addend. */
typedef struct unrounded {
    floats value;
    ints addend;
    bool fits_i32; /* `value` is known to be less than 2^31 */
} unrounded;

VEC_INLINE unrounded scale_values(kern_rounding rounding, floats x, const lane_params *p)
{
    unrounded u = {.value = x, .addend = p->zero_point};
    if (rounding == KERN_ROUND_THEN_ADD) {
        EACH_VECTOR (k)
            u.value.v[k] = vf32_mul(x.v[k], p->inverse.v[k]);
    } else if (rounding == KERN_DIVIDE_THEN_ROUND) {
        EACH_VECTOR (k)
            u.value.v[k] = vf32_div(x.v[k], p->scale.v[k]);
    } else {
        EACH_VECTOR (k) {
            vf32 zero_point = vf32_from_i32(p->zero_point.v[k]);
            u.value.v[k] = rounding == KERN_FMA_THEN_ROUND
                               ? vf32_fma(x.v[k], p->inverse.v[k], zero_point)
                               : vf32_add(vf32_mul(x.v[k], p->inverse.v[k]), zero_point);
            u.addend.v[k] = vint_splat(0);
        }
    }
    return u;
}

/* The codes of vector `k` as f32, before saturation. */
VEC_INLINE vf32 unsaturated_code(const unrounded *u, int64_t k)
{
    return vf32_add(vf32_round(u->value.v[k]), vf32_from_i32(u->addend.v[k]));
}

VEC_INLINE vint clamp_codes(int64_t size, vint codes, vint qmin, vint qmax)
{
    return vint_max_signed(size, vint_min_signed(size, codes, qmax), qmin);
}

/* Rounds the codes and clamps them to [qmin, qmax]. Works for any code type. */
VEC_INLINE ints saturated_codes(const unrounded *u, const kern_qparams *params)
{
    /* The largest f32 that converts to i32 is INT32_MAX - 127. A larger code, or NaN, is clamped to that f32
     * and then topped up by 127. */
    const vf32 largest = vf32_splat(0x1.fffffep30F);
    const vint rest = vint_splat(127);
    ints codes;
    EACH_VECTOR (k) {
        vf32 code = unsaturated_code(u, k);
        vint top_up = vint_sub(rest, vint_where_le(code, largest, rest));
        vint wide = vint_add(vf32_to_i32(vf32_at_most(code, largest)), top_up);
        codes.v[k] = clamp_codes(4, wide, vint_splat(params->qmin), vint_splat(params->qmax));
    }
    return codes;
}

/* Rounds and clamps a block of u8 or i8 codes, and packs them into one vector. Saturating packs do most of
 * the clamping, and the addend is added in 16-bit lanes, which halves that work. */
VEC_INLINE vint byte_codes(kern_dtype type, const unrounded *u, const kern_qparams *params)
{
    floats value = u->value;
    if (!u->fits_i32)
        EACH_VECTOR (k)
            value.v[k] = vf32_at_most(value.v[k], vf32_splat(INT16_MAX));
    ints rounded;
    EACH_VECTOR (k)
        rounded.v[k] = vf32_to_i32(value.v[k]);
    vint low = vint_add_i16(vint_pack_i16(rounded.v[0], rounded.v[1]),
                            vint_pack_i16(u->addend.v[0], u->addend.v[1]));
    vint high = vint_add_i16(vint_pack_i16(rounded.v[2], rounded.v[3]),
                             vint_pack_i16(u->addend.v[2], u->addend.v[3]));
    if (params->qmax - params->qmin < UINT8_MAX) {
        vint qmin = vint_pack_i16(vint_splat(params->qmin), vint_splat(params->qmin));
        vint qmax = vint_pack_i16(vint_splat(params->qmax), vint_splat(params->qmax));
        low = clamp_codes(2, low, qmin, qmax);
        high = clamp_codes(2, high, qmin, qmax);
    }
    return vint_pack_bytes(type, low, high);
}

VEC_INLINE void store_codes(kern_dtype type, const block_task *task, const unrounded *u)
{
    if (type == KERN_I32)
        store_packed(task->dst, 4, saturated_codes(u, &task->job->params));
    else
        store_packed(task->dst, 1, (ints){{byte_codes(type, u, &task->job->params)}});
}

/* f32(a - b), where the difference may need 33 bits. The differences of the 16-bit halves are exact in f32,
 * so only their sum rounds. */
VEC_INLINE vf32 wide_difference(vint a, vint b)
{
    vint low_half = vint_splat(0xffff);
    vf32 high = vf32_from_i32(vint_sub(vint_shift_right(a, 16), vint_shift_right(b, 16)));
    vf32 low = vf32_from_i32(vint_sub(vint_and(a, low_half), vint_and(b, low_half)));
    return vf32_fma(high, vf32_splat(0x1p16F), low);
}

VEC_INLINE floats values_of_codes(kern_dtype type, ints codes, const block_task *task)
{
    const lane_params *p = &task->params;
    floats x;
    if (type == KERN_I32 && (task->job->zero_points || task->job->params.zero_point != 0)) {
        EACH_VECTOR (k)
            x.v[k] = wide_difference(codes.v[k], p->zero_point.v[k]);
    } else {
        EACH_VECTOR (k)
            x.v[k] = vf32_from_i32(vint_sub(codes.v[k], p->zero_point.v[k]));
    }
    EACH_VECTOR (k)
        x.v[k] = vf32_mul(x.v[k], p->scale.v[k]);
    return x;
}

#endif
