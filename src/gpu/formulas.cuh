/* Compiles formulas/vector_formulas.h for the GPU, where a vector is one thread's scalar. Each operation says
 * how it rounds, so that none can be fused. */
#ifndef KERNI_GPU_FORMULAS_CUH
#define KERNI_GPU_FORMULAS_CUH

#include "gpu/access.cuh"

#define VEC_INLINE DEVICE

using vf32 = float;
using vint = uint32_t;

DEVICE vf32 vf32_splat(float x) { return x; }
DEVICE vf32 vf32_splat_as(kern_dtype type, const void *p) { return kerni::load_float(type, p, 0); }
DEVICE vf32 vf32_load(const float *p) { return *p; }
DEVICE void vf32_store(float *p, vf32 x) { *p = x; }
DEVICE vf32 vf32_from_bits(vint v) { return __uint_as_float(v); }
DEVICE vint vf32_bits(vf32 x) { return __float_as_uint(x); }
DEVICE vint vf32_magnitude(vf32 x) { return vf32_bits(x) & INT32_MAX; }

DEVICE vf32 vf32_add(vf32 a, vf32 b) { return __fadd_rn(a, b); }
DEVICE vf32 vf32_sub(vf32 a, vf32 b) { return __fsub_rn(a, b); }
DEVICE vf32 vf32_mul(vf32 a, vf32 b) { return __fmul_rn(a, b); }
DEVICE vf32 vf32_div(vf32 a, vf32 b) { return __fdiv_rn(a, b); }
DEVICE vf32 vf32_fma(vf32 a, vf32 b, vf32 c) { return __fmaf_rn(a, b, c); }
DEVICE vf32 vf32_sqrt(vf32 x) { return kerni::rounded_sqrt(x); }
DEVICE vf32 vf32_at_most(vf32 x, vf32 limit) { return x < limit ? x : limit; }
DEVICE vf32 vf32_round(vf32 x) { return rintf(x); }
DEVICE vf32 vf32_round_to_f16(vf32 x) { return kerni::widen(KERN_F16, kerni::narrow(KERN_F16, x)); }

DEVICE vint vint_splat(int32_t x) { return (vint)x; }
DEVICE vint vint_and(vint a, vint b) { return a & b; }
DEVICE vint vint_or(vint a, vint b) { return a | b; }
DEVICE vint vint_xor(vint a, vint b) { return a ^ b; }
DEVICE vint vint_add(vint a, vint b) { return a + b; }
DEVICE vint vint_sub(vint a, vint b) { return a - b; }
DEVICE vint vint_mul(vint a, vint b) { return a * b; }
DEVICE vint vint_shift_left(vint v, int bits) { return v << bits; }
DEVICE vint vint_shift_right(vint v, int bits) { return (vint)((int32_t)v >> bits); }
DEVICE vint vint_max_signed(int64_t /* size: 4 */, vint a, vint b) { return (int32_t)a > (int32_t)b ? a : b; }
DEVICE vint vint_where_le(vf32 a, vf32 b, vint v) { return a <= b ? v : 0; }

#include "formulas/vector_formulas.h"

#endif
