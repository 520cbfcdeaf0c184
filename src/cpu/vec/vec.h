/* The vectors of the tier that is being compiled: `vint`, which is VEC_BYTES of integers, and `vf32`, as
 * many bytes of floats. Every tier has the same operations; scalar.h says what each one means. */
#ifndef KERNI_CPU_VEC_VEC_H
#define KERNI_CPU_VEC_VEC_H

#include "core/floats.h"

/* Emulated operations are large, and only their results matter: inlining them all would take minutes. */
#ifdef KERNI_EMULATED
#define VEC_INLINE static __attribute__((noinline, unused))
#else
#define VEC_INLINE KERNI_INLINE
#endif

#if defined(KERNI_TIER_avx512)
#include "cpu/vec/avx512.h"
#elif defined(KERNI_TIER_avx2)
#include "cpu/vec/avx2.h"
#elif defined(KERNI_TIER_neon)
#include "cpu/vec/neon.h"
#else
#include "cpu/vec/scalar.h"
#endif

/* A hint that never faults, so `offset` may reach past the array. */
KERNI_INLINE void vec_prefetch(const void *p, int64_t offset)
{
    __builtin_prefetch((const void *)((uintptr_t)p + (uintptr_t)offset)); // NOLINT(performance-no-int-to-ptr)
}

#endif
