/* The operations that SIMDe lacks or does not emulate faithfully, as plain loops over any vector width. The
 * scalar tier and the emulated ones use these loops; a native tier has its own. */
#ifndef KERNI_CPU_VEC_LANES_H
#define KERNI_CPU_VEC_LANES_H

#include <math.h>

typedef union lanes {
    vint ints;
    vf32 floats;
    float f32[VEC_LANES];
    int32_t i32[VEC_LANES];
    uint16_t u16[2 * VEC_LANES];
    uint8_t u8[VEC_BYTES];
} lanes;

#define EACH_LANE(i) for (int i = 0; (i) < VEC_LANES; (i)++) // NOLINT(bugprone-macro-parentheses)

/* ---- Memory. Any address will do, except for vint_stream. ---- */

/* Loads the first `bytes`, at most VEC_BYTES, and touches no others. The rest of the vector is zero. */
VEC_INLINE vint vint_load_part(const void *p, int64_t bytes)
{
    lanes r = {0};
    memcpy(&r, p, (size_t)bytes);
    return r.ints;
}

VEC_INLINE void vint_store_part(void *p, vint v, int64_t bytes) { memcpy(p, &v, (size_t)bytes); }

/* Stores around the cache, at a multiple of VEC_BYTES. Other threads see the store after vec_finish_streams.
 */
VEC_INLINE void vint_stream(void *p, vint v)
{
#ifdef KERNI_EMULATED
    if (kerni_bytes_to_align(p, VEC_BYTES) != 0) /* fault as the real instruction would */
        __builtin_trap();
#endif
    memcpy(p, &v, sizeof v);
}

VEC_INLINE void vec_finish_streams(void) {}

/* Loads VEC_LANES values of u8 or i8 as i32. */
VEC_INLINE vint vint_load_widened(kern_dtype type, const void *p)
{
    lanes r;
    EACH_LANE (i)
        r.i32[i] = type == KERN_U8 ? ((const uint8_t *)p)[i] : ((const int8_t *)p)[i];
    return r.ints;
}

/* Loads VEC_LANES values of f16 or bf16. */
VEC_OUTLINE vf32 vf32_load_widened(kern_dtype type, const void *p)
{
    lanes r;
    EACH_LANE (i)
        r.f32[i] = kerni_float_at(type, p, i);
    return r.floats;
}

/* The f16 at `p` in every lane. */
VEC_OUTLINE vf32 vf32_splat_f16(const void *p)
{
    lanes r;
    EACH_LANE (i)
        r.f32[i] = kerni_float_at(KERN_F16, p, 0);
    return r.floats;
}

/* Each of the two f16 at `p` in every lane. */
VEC_INLINE void vf32_splat_f16_pair(const char *p, vf32 *first, vf32 *second)
{
    *first = vf32_splat_f16(p);
    *second = vf32_splat_f16(p + 2);
}

/* Loads VEC_LANES unsigned fields of 4 or 2 `bits`, from field `first`, a multiple of VEC_LANES, on. A byte's
 * first field is in its lowest bits. A lane's bits above its field are unspecified. */
VEC_INLINE vint vint_load_fields(int bits, const char *p, int64_t first)
{
    lanes r;
    EACH_LANE (i)
        r.i32[i] = (uint8_t)p[(first + i) * bits / 8] >> (first + i) * bits % 8;
    return r.ints;
}

/* vint_load_fields() of 4 bits, but with 16 lanes the first eight fields take the even lanes, which is
 * cheaper. See vf32_mix(). */
VEC_INLINE vint vint_load_nibbles_mixed(const char *p, int64_t first)
{
    lanes from = {.ints = vint_load_fields(4, p, first)}, r;
    EACH_LANE (i)
        r.i32[i] = from.i32[VEC_LANES == 16 ? i / 2 + i % 2 * 8 : i];
    return r.ints;
}

/* The lanes of `table` at `indices` modulo VEC_LANES. */
VEC_INLINE vf32 vf32_look_up(vf32 table, vint indices)
{
    lanes from = {.floats = table}, at = {.ints = indices}, r;
    EACH_LANE (i)
        r.f32[i] = from.f32[at.i32[i] & (VEC_LANES - 1)];
    return r.floats;
}

/* Saturates each unsigned byte to 4 or 2 `bits`, and gathers those fields at the front. What follows them is
 * unspecified. */
VEC_INLINE vint vint_squeeze(int bits, vint v)
{
    lanes from = {.ints = v}, r = {0};
    for (int i = 0; i < VEC_BYTES; i++)
        r.u8[i * bits / 8] |= (uint8_t)(kerni_min(from.u8[i], (1 << bits) - 1) << i * bits % 8);
    return r.ints;
}

/* ---- Conversions, to nearest with ties to even unless they say otherwise ---- */

/* Converts `a` and then `b` to one vector of f16. */
VEC_OUTLINE vint vf32_to_f16(vf32 a, vf32 b)
{
    lanes low = {.floats = a}, high = {.floats = b}, r;
    EACH_LANE (i) {
        r.u16[i] = kerni_f32_to_f16(low.f32[i]);
        r.u16[VEC_LANES + i] = kerni_f32_to_f16(high.f32[i]);
    }
    return r.ints;
}

/* Stores VEC_LANES values, which saves joining two halves where a whole vector is not needed. */
VEC_INLINE void vf32_store_f16(void *p, vf32 x) { vint_store_part(p, vf32_to_f16(x, x), VEC_BYTES / 2); }

VEC_INLINE vf32 vf32_round(vf32 x)
{
    lanes r = {.floats = x};
    EACH_LANE (i)
        r.f32[i] = rintf(r.f32[i]);
    return r.floats;
}

/* Below -2^31 it saturates. From 2^31 on, and for NaN, the result is unspecified: x86 and Arm disagree. */
VEC_INLINE vint vf32_to_i32(vf32 x)
{
    lanes r = {.floats = x};
    EACH_LANE (i)
        r.i32[i] = fabsf(r.f32[i]) < 0x1p31F ? (int32_t)rintf(r.f32[i]) : INT32_MIN;
    return r.ints;
}

/* Like vf32_to_i32(), but rounds toward zero. */
VEC_INLINE vint vf32_truncate_to_i32(vf32 x)
{
    lanes r = {.floats = x};
    EACH_LANE (i)
        r.i32[i] = fabsf(r.f32[i]) < 0x1p31F ? (int32_t)r.f32[i] : INT32_MIN;
    return r.ints;
}

VEC_INLINE vf32 vf32_from_i32(vint v)
{
    lanes r = {.ints = v};
    EACH_LANE (i)
        r.f32[i] = (float)r.i32[i];
    return r.floats;
}

/* ---- Arithmetic and tests ---- */

#ifdef _WIN32
/* MinGW's fmaf() rounds more than once. Here the product is exact in a double, and a sum that is not exact
 * gets an odd last bit. Rounding that to a float is the same as rounding the exact sum. */
static inline float rounded_once(float a, float b, float c)
{
    const double product = (double)a * b;
    double sum = product + c;
    const double from_c = sum - product, lost = (product - (sum - from_c)) + (c - from_c);
    uint64_t bits;
    memcpy(&bits, &sum, sizeof bits);
    if ((lost > 0 || lost < 0) && bits % 2 == 0) /* `lost` is a NaN if the sum is not finite */
        bits += (lost > 0) == (sum > 0) ? 1 : -1;
    memcpy(&sum, &bits, sizeof sum);
    return (float)sum;
}
#else
#define rounded_once fmaf
#endif

/* a * b + c, rounded once. */
VEC_INLINE vf32 vf32_fma(vf32 a, vf32 b, vf32 c)
{
    lanes r = {.floats = a}, factor = {.floats = b}, addend = {.floats = c};
    EACH_LANE (i)
        r.f32[i] = rounded_once(r.f32[i], factor.f32[i], addend.f32[i]);
    return r.floats;
}

VEC_INLINE vf32 vf32_sqrt(vf32 x)
{
    lanes r = {.floats = x};
    EACH_LANE (i)
        r.f32[i] = sqrtf(r.f32[i]);
    return r.floats;
}

/* The lesser of the two, and `limit` if x is a quiet NaN. */
VEC_INLINE vf32 vf32_at_most(vf32 x, vf32 limit)
{
    lanes r = {.floats = x}, most = {.floats = limit};
    EACH_LANE (i)
        r.f32[i] = r.f32[i] < most.f32[i] ? r.f32[i] : most.f32[i];
    return r.floats;
}

VEC_INLINE vint vint_shift_left(vint v, int bits)
{
    lanes r = {.ints = v};
    EACH_LANE (i)
        r.i32[i] = (int32_t)((uint32_t)r.i32[i] << bits);
    return r.ints;
}

/* An arithmetic shift: copies of the sign come in. */
VEC_INLINE vint vint_shift_right(vint v, int bits)
{
    lanes r = {.ints = v};
    EACH_LANE (i)
        r.i32[i] >>= bits;
    return r.ints;
}

/* v where a <= b, and 0 elsewhere. */
VEC_INLINE vint vint_where_le(vf32 a, vf32 b, vint v)
{
    lanes left = {.floats = a}, right = {.floats = b}, r = {.ints = v};
    EACH_LANE (i)
        r.i32[i] = left.f32[i] <= right.f32[i] ? r.i32[i] : 0;
    return r.ints;
}

VEC_INLINE bool vf32_any_nan(vf32 a, vf32 b, vf32 c, vf32 d)
{
    lanes all[] = {{.floats = a}, {.floats = b}, {.floats = c}, {.floats = d}};
    bool found = false;
    for (int k = 0; k < KERNI_COUNT(all); k++)
        EACH_LANE (i)
            found |= isnan(all[k].f32[i]) != 0;
    return found;
}

/* Whether some 16-bit lane is the same in both. */
VEC_INLINE bool vint_any_equal_i16(vint a, vint b)
{
    lanes left = {.ints = a}, right = {.ints = b};
    bool found = false;
    for (int i = 0; i < 2 * VEC_LANES; i++)
        found |= left.u16[i] == right.u16[i];
    return found;
}

#endif
