/* The vectors of the tier that is being compiled: `vint`, which is VEC_BYTES of integers, and `vf32`, as
 * many bytes of floats. Every tier has the same operations; scalar.h says what each one means. */
#ifndef KERNI_CPU_VEC_VEC_H
#define KERNI_CPU_VEC_VEC_H

#include "core/floats.h"

/* For operations that are too long to repeat at each use. */
#define VEC_OUTLINE static __attribute__((noinline, unused))

/* Emulated and sanitized operations are large, and only their results matter: inlining them all would take
 * minutes. */
#ifndef __has_feature
#define __has_feature(feature) 0 // NOLINT(bugprone-reserved-identifier)
#endif
#if defined(KERNI_EMULATED) || defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#define VEC_INLINE VEC_OUTLINE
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

/* For a vector that several operations use. gcc would fold a load into each, and run short of load ports. */
VEC_INLINE vint vint_load_once(const void *p)
{
    vint v = vint_load(p);
#if defined(SIMDE_X86_AVX2_NATIVE) && !defined(__clang__)
    __asm__("" : "+v"(v));
#endif
    return v;
}

/* A whole vector if there are that many `bytes`, and otherwise a part. */
VEC_INLINE vint vint_load_up_to(const void *p, int64_t bytes)
{
    return bytes >= VEC_BYTES ? vint_load_once(p) : vint_load_part(p, bytes);
}

VEC_INLINE void vint_store_up_to(void *p, vint v, int64_t bytes)
{
    if (bytes >= VEC_BYTES)
        vint_store(p, v);
    else
        vint_store_part(p, v, bytes);
}

/* Hides how `p` was computed. gcc would keep a register or a stack slot for each row of a tile, where
 * stepping one pointer is cheaper. */
#define VEC_OPAQUE(p) __asm__("" : "+r"(p))

/* Asks for a line in L2. It never faults, so `offset` may reach past the array. */
KERNI_INLINE void vec_prefetch(const void *p, int64_t offset)
{
    uintptr_t address = (uintptr_t)p + (uintptr_t)offset;
    __builtin_prefetch((const void *)address, 0, 2); // NOLINT(performance-no-int-to-ptr)
}

/* The same for so many `bytes`. CPUs do not see that short rows, each read by its own loop, are one stream.
 */
KERNI_INLINE void vec_prefetch_run(const void *p, int64_t offset, int64_t bytes)
{
    for (int64_t line = 0; line < bytes; line += KERNI_LINE)
        vec_prefetch(p, offset + line);
}

/* Where kerni_has_weak_prefetcher(), kernels ask for their output this many bytes early. */
enum { OUTPUT_AHEAD = 512 };

/* Asks for the lines of so many `bytes` in L1. Nor does this fault. */
KERNI_INLINE void vec_prefetch_output(const void *p, int64_t offset, int64_t bytes)
{
    uintptr_t address = (uintptr_t)p + (uintptr_t)offset;
    const char *first = (const char *)address; // NOLINT(performance-no-int-to-ptr)
    UNROLL
    for (int64_t line = 0; line < 4; line++)
        if ((line + 1) * KERNI_LINE <= bytes)
            __builtin_prefetch(first + line * KERNI_LINE, 1, 3);
}

#endif
