/* Widening a vector of bytes to four vectors of 32-bit lanes, and narrowing them again, by shuffles that stay
 * within segments of 16 bytes. Those are the cheapest, but they leave the lanes in the *zipped order*:
 * segment s of vector v has the bytes from 16 * s + 4 * v on. With one segment that is the plain order.
 *
 * - vint_zip_quads() gives each lane its byte of `a`, `b`, `c` and `d`.
 * - vint_zip_pairs() gives each lane its bytes of `a` and of `b`, as two u16.
 * - vint_zip_halves() widens the u16 that stand for the `even` and for the `odd` bytes.
 * - vint_pack_zipped() is vint_pack_bytes() to u8 for lanes in the zipped order.
 * - vint_to_zipped() and vint_from_zipped() reorder four vectors of lanes. */
#ifndef KERNI_CPU_VEC_ZIPPED_H
#define KERNI_CPU_VEC_ZIPPED_H

#include "cpu/vec/vec.h"

#ifdef KERNI_TIER_scalar

VEC_INLINE void vint_zip_quads(vint a, vint b, vint c, vint d, vint quads[4])
{
    UNROLL
    for (int v = 0; v < 4; v++, a >>= 8, b >>= 8, c >>= 8, d >>= 8)
        quads[v] = (a & 0xff) | (b & 0xff) << 8 | (c & 0xff) << 16 | d << 24;
}

VEC_INLINE void vint_zip_pairs(vint a, vint b, vint pairs[4]) { vint_zip_quads(a, 0, b, 0, pairs); }

VEC_INLINE void vint_zip_halves(vint even, vint odd, vint wide[4])
{
    wide[0] = even & 0xffff;
    wide[1] = odd & 0xffff;
    wide[2] = even >> 16;
    wide[3] = odd >> 16;
}

#else

VEC_INLINE void vint_zip_quads(vint a, vint b, vint c, vint d, vint quads[4])
{
    const vint ab_low = vint_zip_low(1, a, b), cd_low = vint_zip_low(1, c, d);
    quads[0] = vint_zip_low(2, ab_low, cd_low);
    quads[1] = vint_zip_high(2, ab_low, cd_low);
    const vint ab_high = vint_zip_high(1, a, b), cd_high = vint_zip_high(1, c, d);
    quads[2] = vint_zip_low(2, ab_high, cd_high);
    quads[3] = vint_zip_high(2, ab_high, cd_high);
}

VEC_INLINE void vint_zip_pairs(vint a, vint b, vint pairs[4])
{
    const vint low = vint_zip_low(1, a, b), high = vint_zip_high(1, a, b), zeros = vint_splat(0);
    pairs[0] = vint_zip_low(1, low, zeros);
    pairs[1] = vint_zip_high(1, low, zeros);
    pairs[2] = vint_zip_low(1, high, zeros);
    pairs[3] = vint_zip_high(1, high, zeros);
}

VEC_INLINE void vint_zip_halves(vint even, vint odd, vint wide[4])
{
    const vint low = vint_zip_low(2, even, odd), high = vint_zip_high(2, even, odd), zeros = vint_splat(0);
    wide[0] = vint_zip_low(2, low, zeros);
    wide[1] = vint_zip_high(2, low, zeros);
    wide[2] = vint_zip_low(2, high, zeros);
    wide[3] = vint_zip_high(2, high, zeros);
}

#endif

#if defined(KERNI_TIER_avx512)

VEC_INLINE vint vint_pack_zipped(vint a, vint b) { return simde_mm512_packus_epi16(a, b); }
VEC_INLINE void vint_to_zipped(vint v[4]) { vint_transpose_segments(v); }
VEC_INLINE void vint_from_zipped(vint v[4]) { vint_transpose_segments(v); }

#elif defined(KERNI_TIER_avx2)

VEC_INLINE vint vint_pack_zipped(vint a, vint b) { return simde_mm256_packus_epi16(a, b); }

VEC_INLINE void vint_to_zipped(vint v[4])
{
    const vint second = v[1];
    vint_deinterleave_segments(v[0], v[2], &v[0], &v[1]);
    vint_deinterleave_segments(second, v[3], &v[2], &v[3]);
}

VEC_INLINE void vint_from_zipped(vint v[4])
{
    const vint third = v[2];
    vint_deinterleave_segments(v[0], v[1], &v[0], &v[2]);
    vint_deinterleave_segments(third, v[3], &v[1], &v[3]);
}

#else

VEC_INLINE vint vint_pack_zipped(vint a, vint b) { return vint_pack_bytes(KERN_U8, a, b); }
VEC_INLINE void vint_to_zipped(const vint v[4]) { (void)v; }
VEC_INLINE void vint_from_zipped(const vint v[4]) { (void)v; }

#endif
#endif
