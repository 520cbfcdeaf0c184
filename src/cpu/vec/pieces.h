/* A vector as 1, 2 or 4 equal pieces that each have their own address. A piece has at least 16 bytes, and the
 * scalar tier has none of this.
 *
 * - vint_load_pieces() loads piece i from from[i * step].
 * - vint_store_piece() stores one piece. */
#ifndef KERNI_CPU_VEC_PIECES_H
#define KERNI_CPU_VEC_PIECES_H

#include "cpu/vec/vec.h"

enum { VEC_MOST_PIECES = VEC_BYTES / 16 };

VEC_INLINE vint vint_load_pieces(int pieces, const char *const *from, int64_t step)
{
#if defined(KERNI_TIER_avx512)
    if (pieces == 2)
        return vint_load_halves(from[0], from[step]);
    if (pieces == 4) {
        vint v = vint_load_segments(from[0], 0);
        v = simde_mm512_inserti32x4(v, simde_mm_loadu_si128((const void *)from[step]), 1);
        v = simde_mm512_inserti32x4(v, simde_mm_loadu_si128((const void *)from[2 * step]), 2);
        return simde_mm512_inserti32x4(v, simde_mm_loadu_si128((const void *)from[3 * step]), 3);
    }
#elif defined(KERNI_TIER_avx2)
    if (pieces == 2)
        return simde_mm256_inserti128_si256(vint_load_segments(from[0], 0),
                                            simde_mm_loadu_si128((const void *)from[step]), 1);
#else
    (void)pieces, (void)step;
#endif
    return vint_load_once(from[0]);
}

VEC_INLINE void vint_store_piece(int pieces, char *to, vint v, int piece)
{
#ifdef KERNI_TIER_avx512
    if (pieces == 2) {
        simde_mm256_storeu_si256((void *)to, piece == 0 ? simde_mm512_castsi512_si256(v)
                                                        : simde_mm512_extracti64x4_epi64(v, 1));
        return;
    }
#endif
    if (pieces == 1)
        vint_store(to, v);
    else
        vint_store_segment(to, v, piece);
}

#endif
