/* SIMDe's AVX-512, with what version 0.7.2 lacks. Distributions still ship that version, some without
 * the header that gathers the ones below. */
#ifndef KERNI_CPU_VEC_SIMDE_AVX512_H
#define KERNI_CPU_VEC_SIMDE_AVX512_H

#include <simde/x86/avx512/setzero.h> /* some of the others use it without including it */

#include <simde/x86/avx512/add.h>
#include <simde/x86/avx512/adds.h>
#include <simde/x86/avx512/and.h>
#include <simde/x86/avx512/broadcast.h>
#include <simde/x86/avx512/cast.h>
#include <simde/x86/avx512/cmpge.h>
#include <simde/x86/avx512/div.h>
#include <simde/x86/avx512/extract.h>
#include <simde/x86/avx512/insert.h>
#include <simde/x86/avx512/loadu.h>
#include <simde/x86/avx512/max.h>
#include <simde/x86/avx512/min.h>
#include <simde/x86/avx512/mul.h>
#include <simde/x86/avx512/mullo.h>
#include <simde/x86/avx512/or.h>
#include <simde/x86/avx512/packs.h>
#include <simde/x86/avx512/packus.h>
#include <simde/x86/avx512/permutex2var.h>
#include <simde/x86/avx512/permutexvar.h>
#include <simde/x86/avx512/set1.h>
#include <simde/x86/avx512/shuffle.h>
#include <simde/x86/avx512/srli.h>
#include <simde/x86/avx512/storeu.h>
#include <simde/x86/avx512/sub.h>
#include <simde/x86/avx512/unpackhi.h>
#include <simde/x86/avx512/unpacklo.h>
#include <simde/x86/avx512/xor.h>

#if SIMDE_VERSION <= HEDLEY_VERSION_ENCODE(0, 7, 2)
#ifdef SIMDE_X86_AVX512BW_NATIVE
#define simde_mm512_unpacklo_epi32 _mm512_unpacklo_epi32
#define simde_mm512_unpacklo_epi64 _mm512_unpacklo_epi64
#define simde_mm512_cmpge_epu16_mask _mm512_cmpge_epu16_mask
#else
/* Moving each segment's low half up turns the low unpacks into the high ones. */
#define LOW_HALVES_UP(v) simde_mm512_shuffle_epi8(v, simde_mm512_set1_epi64(0x0706050403020100))
#define simde_mm512_unpacklo_epi32(a, b) simde_mm512_unpackhi_epi32(LOW_HALVES_UP(a), LOW_HALVES_UP(b))
#define simde_mm512_unpacklo_epi64(a, b) simde_mm512_unpackhi_epi64(LOW_HALVES_UP(a), LOW_HALVES_UP(b))

static inline simde__mmask32 simde_mm512_cmpge_epu16_mask(simde__m512i a, simde__m512i b)
{
    uint16_t left[32], right[32];
    simde_mm512_storeu_si512(left, a);
    simde_mm512_storeu_si512(right, b);
    simde__mmask32 mask = 0;
    for (int i = 0; i < 32; i++)
        mask |= (simde__mmask32)(left[i] >= right[i]) << i;
    return mask;
}
#endif
#endif

#endif
