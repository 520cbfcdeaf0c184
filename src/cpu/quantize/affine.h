/* Affine quantization of blocks: from values to codes, and back. */
#ifndef KERNI_CPU_QUANTIZE_AFFINE_H
#define KERNI_CPU_QUANTIZE_AFFINE_H

#include "cpu/quantize/map_loop.h"

/* Whether vf32_to_i32() gives INT32_MIN for NaN and from 2^31 on. x86 does, and so does its emulation. */
enum { OVERFLOWS_TO_INT32_MIN = VEC_BYTES > 16 };

/* A code before rounding and saturation: it is round(value) + addend. */
typedef struct unrounded {
    floats value;
    ints addend;
    bool has_addend; /* false if `addend` is known to be 0 */
    bool fits_i32;   /* `value` is known to be less than 2^31 */
} unrounded;

VEC_INLINE unrounded scale_values(kern_rounding rounding, floats x, const lane_params *p)
{
    unrounded u = {.value = x, .addend = p->zero_point, .has_addend = true};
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
        u.has_addend = false;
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
 * the clamping, and the addend is added in 16-bit lanes, which halves that work.
 *
 * A value that overflows i32, or is NaN, must be clamped before it is rounded. x86 rounds all of those to
 * INT32_MIN, so its shortcut leaves the clamp out and looks for that result, which takes half the operations.
 */
VEC_INLINE vint byte_codes(kern_dtype type, const unrounded *u, const block_task *task)
{
    const kern_qparams *params = &task->job->params;
    const bool shortcut = OVERFLOWS_TO_INT32_MIN && task->doubts && !u->fits_i32;
    floats value = u->value;
    if (!u->fits_i32 && !shortcut)
        EACH_VECTOR (k)
            value.v[k] = vf32_at_most(value.v[k], vf32_splat(INT16_MAX));
    vint low = vint_pack_i16(vf32_to_i32(value.v[0]), vf32_to_i32(value.v[1]));
    vint high = vint_pack_i16(vf32_to_i32(value.v[2]), vf32_to_i32(value.v[3]));
    if (shortcut) {
        note_doubts(task, low);
        note_doubts(task, high);
    }
    if (u->has_addend) {
        low = vint_add_i16(low, vint_pack_i16(u->addend.v[0], u->addend.v[1]));
        high = vint_add_i16(high, vint_pack_i16(u->addend.v[2], u->addend.v[3]));
    }
    if (!task->doubts && has_narrow_range(params)) { /* map_bulk_of_row() allows these codes no shortcut */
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
        store_packed(task->dst, 1, (ints){{byte_codes(type, u, task)}});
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

/* A difference of i32 can wrap only if one of them lies outside [-2^30, 2^30). */
VEC_INLINE void doubt_large_codes(const block_task *task, ints codes)
{
    const vint quarter = vint_splat(1 << 30);
    vint outside = vint_splat(0); /* in the sign bits */
    EACH_VECTOR (k)
        outside = vint_or(outside, vint_add(task->params.zero_point.v[k], quarter));
    EACH_VECTOR (k)
        outside = vint_or(outside, vint_add(codes.v[k], quarter));
    note_doubts(task, vint_and(outside, vint_splat(INT32_MIN)));
}

VEC_INLINE floats values_of_codes(kern_dtype type, ints codes, const block_task *task)
{
    const lane_params *p = &task->params;
    const bool may_wrap = type == KERN_I32 && (task->job->zero_points || task->job->params.zero_point != 0);
    floats x;
    if (may_wrap && task->doubts)
        doubt_large_codes(task, codes);
    if (may_wrap && !task->doubts) {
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
