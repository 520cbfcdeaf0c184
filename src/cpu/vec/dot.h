/* Exact sums of products of 8-bit codes, into 32-bit lanes, and the limits that a GEMM puts on its results.
 *
 * - vint_odd_i8() and vint_odd_u8() widen the odd bytes to i16, and vint_even_u8() the even ones.
 * - vint_dot_pairs() adds to each lane the products of its two i16 of `a` and of `b`. Each product fits i16.
 *   A lane wraps, as it may when it starts from a large bias.
 * - vint_dot_quads() does likewise for its four bytes. `b` is signed, and `a` is too if
 *   VEC_QUADS_SIGNED. It takes an extension of the tier, so only a kernel that VEC_DOT_KERNEL() names may use
 *   it. Tiers without such an extension do not define that macro. See KERNI_BEST_WITH_DOT().
 * - vint_load_splat() loads 4 bytes into every lane.
 * - vint_load_factor() loads 4 bytes that are to multiply every lane. Only vint_dot_quads_by() and
 *   vf32_fma_by() may take the result, as their `a`: NEON multiplies by one lane, where the others broadcast.
 * - vint_dot_matrices() is for NEON with i8mm alone. `a` is two rows of 8 u8, and `b` two of 8 i8. It adds
 *   the product of row i of `a` and row j of `b` to lane 2i + j. vint_load_matrix() loads such rows.
 * - vf32_capped() is the lesser of `x` and `limit`, and vf32_zero_up_to() is +0 where `x` <= `limit`.
 *   Both keep a NaN in `x`.
 *
 * The dot products are written in assembly. So they need no compiler flag, which would let such instructions
 * into other code, and compilers keep the sums in their registers. */
#ifndef KERNI_CPU_VEC_DOT_H
#define KERNI_CPU_VEC_DOT_H

#include "cpu/vec/vec.h"

#if defined(KERNI_TIER_avx512)
#define VEC_DOT_KERNEL(name) kerni_##name##_vnni
enum { VEC_QUADS_SIGNED = false };
#elif defined(KERNI_TIER_avx2)
#define VEC_DOT_KERNEL(name) kerni_##name##_avx_vnni
enum { VEC_QUADS_SIGNED = false };
#elif defined(KERNI_TIER_neon)
#define VEC_DOT_KERNEL(name) kerni_##name##_dotprod
enum { VEC_QUADS_SIGNED = true };
#else
enum { VEC_QUADS_SIGNED = false };
#endif

/* The start of an assembler's symbol that stays out of the object file. */
#ifdef __APPLE__
#define LOCAL "L"
#else
#define LOCAL ".L"
#endif

#if defined(KERNI_TIER_avx512) && defined(SIMDE_X86_AVX512F_NATIVE)

VEC_INLINE vf32 vf32_capped(vf32 x, vf32 limit) { return _mm512_min_ps(limit, x); }
VEC_INLINE vf32 vf32_zero_up_to(vf32 x, vf32 limit)
{
    return _mm512_maskz_mov_ps(_mm512_cmp_ps_mask(x, limit, _CMP_NLE_UQ), x);
}
VEC_INLINE vint vint_odd_i8(vint v) { return _mm512_srai_epi16(v, 8); }
VEC_INLINE vint vint_odd_u8(vint v) { return _mm512_srli_epi16(v, 8); }
VEC_INLINE vint vint_dot_pairs(vint sums, vint a, vint b)
{
    __asm__("vpaddd %1, %0, %0" : "+v"(sums) : "v"(_mm512_madd_epi16(a, b)));
    return sums;
}
VEC_INLINE vint vint_dot_quads(vint sums, vint a, vint b)
{
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
}

#elif defined(KERNI_TIER_avx2) && defined(SIMDE_X86_AVX2_NATIVE)

VEC_INLINE vf32 vf32_capped(vf32 x, vf32 limit) { return _mm256_min_ps(limit, x); }
VEC_INLINE vf32 vf32_zero_up_to(vf32 x, vf32 limit)
{
    return _mm256_and_ps(_mm256_cmp_ps(x, limit, _CMP_NLE_UQ), x);
}
VEC_INLINE vint vint_odd_i8(vint v) { return _mm256_srai_epi16(v, 8); }
VEC_INLINE vint vint_odd_u8(vint v) { return _mm256_srli_epi16(v, 8); }
VEC_INLINE vint vint_dot_pairs(vint sums, vint a, vint b)
{
    vint products;
    __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+x"(sums), "=&x"(products) : "x"(a), "x"(b));
    return sums;
}

/* AVX-VNNI is AVX-512's vpdpbusd with a VEX prefix, which only assemblers from 2021 on can write. The tests
 * also build its twin with an EVEX prefix, which a CPU with AVX-512 VNNI runs even if it lacks AVX-VNNI. */
#define REGISTER_BITS "((" LOCAL "sums & 8) << 4) - ((" LOCAL "b & 8) << 2), 0x7d - (" LOCAL "a << 3)"
#ifdef KERNI_EVEX_TWIN
#define PREFIX "0x62, 0xf2 - " REGISTER_BITS ", 0x28"
#else
#define PREFIX "0xc4, 0xe2 - " REGISTER_BITS
#endif
#define NUMBER(symbol, operand) ".ifc " operand ",%%ymm\\n\n.set " LOCAL symbol ", \\n\n.endif\n"

VEC_INLINE vint vint_dot_quads(vint sums, vint a, vint b)
{
    /* clang-format off */
    __asm__(".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
            NUMBER("sums", "%0") NUMBER("a", "%1") NUMBER("b", "%2")
            ".endr\n"
            ".byte " PREFIX ", 0x50, 0xc0 + ((" LOCAL "sums & 7) << 3) + (" LOCAL "b & 7)"
            : "+x"(sums) : "x"(a), "x"(b));
    /* clang-format on */
    return sums;
}
#undef REGISTER_BITS
#undef PREFIX
#undef NUMBER

#elif defined(KERNI_TIER_neon) && defined(SIMDE_ARM_NEON_A64V8_NATIVE)

#define VEC_MULTIPLIES_BY_LANE

/* An instruction on the vectors %0, %1 and %2 by its encoding, since no directive makes every assembler
 * accept the names of an extension. */
#define ENCODED(opcode)                                                                                      \
    ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"         \
    ".set " LOCAL "number_of_v\\n, \\n\n"                                                                    \
    ".endr\n"                                                                                                \
    ".inst " opcode " + " LOCAL "number_of_%0 + (" LOCAL "number_of_%1 << 5) + (" LOCAL                      \
    "number_of_%2 << 16)"

VEC_INLINE vf32 vf32_capped(vf32 x, vf32 limit) { return vminq_f32(x, limit); }
VEC_INLINE vf32 vf32_zero_up_to(vf32 x, vf32 limit)
{
    return vbslq_f32(vcleq_f32(x, limit), vdupq_n_f32(0), x);
}
VEC_INLINE vint vint_odd_i8(vint v) { return FROM(s16, vshrq_n_s16(AS(s16, v), 8)); }
VEC_INLINE vint vint_odd_u8(vint v) { return FROM(u16, vshrq_n_u16(AS(u16, v), 8)); }

/* What a wide tile uses is volatile, so that it keeps its order. The tile's sums leave few registers, and gcc
 * would spill some in order to start all of a step's loads early. */
VEC_INLINE vint vint_dot_pairs(vint sums, vint a, vint b)
{
    vint products;
    __asm__ volatile("mul %1.8h, %2.8h, %3.8h\n\tsadalp %0.4s, %1.8h"
                     : "+w"(sums), "=&w"(products)
                     : "w"(a), "w"(b));
    return sums;
}
VEC_INLINE vint vint_dot_quads(vint sums, vint a, vint b)
{
    __asm__(ENCODED("0x4e809400") : "+w"(sums) : "w"(a), "w"(b)); /* sdot %0.4s, %1.16b, %2.16b */
    return sums;
}

VEC_INLINE vint vint_load_splat(const void *p)
{
    vint splat;
    __asm__ volatile("ld1r {%0.4s}, %1" : "=w"(splat) : "Q"(*(const char(*)[4])p));
    return splat;
}
VEC_INLINE vint vint_load_factor(const char *p, int64_t offset)
{
    vint factor;
    if (__builtin_constant_p(offset))
        __asm__ volatile("ldr %s0, %1" : "=w"(factor) : "m"(*(const char(*)[4])(p + offset)));
    else /* with a memory operand, compilers would keep a pointer for each row, and advance them all */
        __asm__ volatile("ldr %s0, [%1, %2]" : "=w"(factor) : "r"(p), "r"(offset) : "memory");
    return factor;
}
VEC_INLINE vint vint_dot_quads_by(vint sums, vint a, vint b)
{
    __asm__ volatile(ENCODED("0x4f80e000") : "+w"(sums) : "w"(b), "w"(a)); /* sdot %0.4s, %1.16b, %2.4b[0] */
    return sums;
}
VEC_INLINE vf32 vf32_fma_by(vint a, vf32 b, vf32 sums)
{
    __asm__ volatile("fmla %0.4s, %1.4s, %2.s[0]" : "+w"(sums) : "w"(b), "w"(a));
    return sums;
}
VEC_INLINE vint vint_load_matrix(const char *p, int64_t first, int64_t second)
{
    vint rows;
    __asm__ volatile("ldr %d0, [%1, %2]\n\tld1 {%0.d}[1], [%3]"
                     : "=w"(rows)
                     : "r"(p), "r"(first), "r"(p + second)
                     : "memory");
    return rows;
}
VEC_INLINE vint vint_dot_matrices(vint sums, vint a, vint b)
{
    __asm__ volatile(ENCODED("0x4e80ac00") : "+w"(sums) : "w"(a), "w"(b)); /* usmmla %0.4s, %1.16b, %2.16b */
    return sums;
}

#else

VEC_INLINE vf32 vf32_capped(vf32 x, vf32 limit)
{
    lanes r = {.floats = x}, most = {.floats = limit};
    EACH_LANE (i)
        r.f32[i] = r.f32[i] > most.f32[i] ? most.f32[i] : r.f32[i];
    return r.floats;
}

VEC_INLINE vf32 vf32_zero_up_to(vf32 x, vf32 limit)
{
    lanes r = {.floats = x}, most = {.floats = limit};
    EACH_LANE (i)
        r.f32[i] = r.f32[i] <= most.f32[i] ? 0 : r.f32[i];
    return r.floats;
}

VEC_INLINE vint vint_odd_i8(vint v)
{
    lanes r = {v};
    for (int i = 0; i < 2 * VEC_LANES; i++)
        r.u16[i] = (uint16_t)((int16_t)r.u16[i] >> 8);
    return r.ints;
}

VEC_INLINE vint vint_odd_u8(vint v) { return vint_and(vint_shift_right(v, 8), vint_splat(0x00ff00ff)); }

VEC_INLINE int32_t wrapping_sum(int32_t a, int32_t b) { return (int32_t)((uint32_t)a + (uint32_t)b); }

VEC_INLINE vint vint_dot_pairs(vint sums, vint a, vint b)
{
    lanes r = {sums}, x = {a}, y = {b};
    for (int i = 0; i < 2 * VEC_LANES; i++)
        r.i32[i / 2] = wrapping_sum(r.i32[i / 2], (int16_t)x.u16[i] * (int16_t)y.u16[i]);
    return r.ints;
}

VEC_INLINE vint vint_dot_quads(vint sums, vint a, vint b)
{
    lanes r = {sums}, x = {a}, y = {b};
    for (int i = 0; i < VEC_BYTES; i++)
        r.i32[i / 4] =
            wrapping_sum(r.i32[i / 4], (VEC_QUADS_SIGNED ? (int8_t)x.u8[i] : x.u8[i]) * (int8_t)y.u8[i]);
    return r.ints;
}

#ifdef KERNI_TIER_neon
VEC_INLINE vint vint_load_matrix(const char *p, int64_t first, int64_t second)
{
    lanes r;
    memcpy(r.u8, p + first, 8);
    memcpy(r.u8 + 8, p + second, 8);
    return r.ints;
}

VEC_INLINE vint vint_dot_matrices(vint sums, vint a, vint b)
{
    lanes r = {sums}, x = {a}, y = {b};
    EACH_LANE (i)
        for (int k = 0; k < 8; k++)
            r.i32[i] = wrapping_sum(r.i32[i], x.u8[i / 2 * 8 + k] * (int8_t)y.u8[i % 2 * 8 + k]);
    return r.ints;
}
#endif

#endif

#undef LOCAL

#ifndef VEC_MULTIPLIES_BY_LANE
VEC_INLINE vint vint_load_splat(const void *p)
{
    int32_t lane;
    memcpy(&lane, p, sizeof lane);
    return vint_splat(lane);
}
VEC_INLINE vint vint_load_factor(const char *p, int64_t offset) { return vint_load_splat(p + offset); }
VEC_INLINE vint vint_dot_quads_by(vint sums, vint a, vint b) { return vint_dot_quads(sums, a, b); }
VEC_INLINE vf32 vf32_fma_by(vint a, vf32 b, vf32 sums) { return vf32_fma(vf32_from_bits(a), b, sums); }
#endif

VEC_INLINE vint vint_even_u8(vint v) { return vint_and(v, vint_splat(0x00ff00ff)); }

#endif
