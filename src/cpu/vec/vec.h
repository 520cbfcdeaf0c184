/* The vectors of the tier that is being compiled: `vint`, which is VEC_BYTES of integers, and `vf32`, as
 * many bytes of floats. Every tier has the same operations; scalar.h and lanes.h say what each means. */
#ifndef KERNI_CPU_VEC_VEC_H
#define KERNI_CPU_VEC_VEC_H

#include "formulas/floats.h"

/* For operations that are too long to repeat at each use. */
#define VEC_OUTLINE static __attribute__((noinline, unused))

/* Emulated and sanitized operations are large, and need no speed: inlining them all would take minutes. */
#if defined(KERNI_EMULATED) || defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer) ||          \
    __has_feature(thread_sanitizer)
#define VEC_INLINE VEC_OUTLINE
/* Forced inlining would double the size of this fallback, so a kernel that gains enough defines
 * VEC_ALWAYS_INLINE. */
#elif defined(KERNI_TIER_scalar) && !defined(VEC_ALWAYS_INLINE)
#define VEC_INLINE static inline
#ifndef __clang__ /* where counts stay variables, gcc warns of counts that no caller passes */
#pragma GCC diagnostic ignored "-Warray-bounds"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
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

/* Keeps `v` in one register. gcc would fold a load into each operation that uses it and run short of load
 * ports, or copy a loop's running value on every turn. */
VEC_INLINE vint vint_pin(vint v)
{
#if defined(SIMDE_X86_AVX2_NATIVE) && !defined(__clang__)
    __asm__("" : "+v"(v));
#endif
    return v;
}

/* vint_load() for a vector that several operations use. */
VEC_INLINE vint vint_load_once(const void *p) { return vint_pin(vint_load(p)); }

/* Loads a whole vector if `bytes` fills one, and otherwise only `bytes`. */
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

/* vint_store_part() of a constant number of `bytes`, which needs no mask. */
VEC_INLINE void vint_store_front(void *p, vint v, int64_t bytes) { memcpy(p, &v, (size_t)bytes); }

/* All ones in the first `bytes`, and zeros after them. */
VEC_INLINE vint vint_front_mask(int64_t bytes)
{
    static const int64_t ones_then_zeros[16] = {-1, -1, -1, -1, -1, -1, -1, -1};
    return vint_load((const char *)ones_then_zeros + 64 - bytes);
}

/* The bits of |x|. As integers they sort as |x| does, with NaN last. */
VEC_INLINE vint vf32_magnitude(vf32 x) { return vint_and(vf32_bits(x), vint_splat(INT32_MAX)); }

VEC_INLINE vf32 vf32_load(const float *p) { return vf32_from_bits(vint_load(p)); }
VEC_INLINE void vf32_store(float *p, vf32 x) { vint_store(p, vf32_bits(x)); }

/* VEC_LANES values of a float type. */
VEC_INLINE vf32 vf32_load_as(kern_dtype type, const void *p)
{
    return type == KERN_F32 ? vf32_from_bits(vint_load(p)) : vf32_load_widened(type, p);
}

/* One value of a float type in every lane. */
VEC_INLINE vf32 vf32_splat_as(kern_dtype type, const void *p)
{
    return type == KERN_F16 ? vf32_splat_f16(p) : vf32_splat(kerni_float_at(type, p, 0));
}

/* Lane i holds i. */
VEC_INLINE vint vint_lane_numbers(void)
{
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return vint_load(numbers);
}

/* For vf32_look_up(): the values of a field of 4 or 2 `bits`, repeated. */
VEC_INLINE vf32 vf32_field_values(int bits)
{
    static const float nibbles[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    static const float pairs[] = {0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3};
    return vf32_load(bits == 4 ? nibbles : pairs);
}

/* Permutes lanes from the order of the columns to the order of vint_load_nibbles_mixed(), or back. */
VEC_INLINE vf32 vf32_mix(vf32 x, bool back)
{
    static const int32_t mixing[] = {0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15};
    static const int32_t unmixing[] = {0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15};
    return VEC_LANES == 16 ? vf32_look_up(x, vint_load(back ? unmixing : mixing)) : x;
}

/* The nearest value that f16 has. */
VEC_INLINE vf32 vf32_round_to_f16(vf32 x)
{
    uint16_t halves[VEC_LANES];
    vf32_store_f16(halves, x);
    return vf32_load_widened(KERN_F16, halves);
}

VEC_INLINE bool vf32_all_finite(vf32 x)
{
    vf32 zero_or_nan = vf32_mul(x, vf32_splat(0));
    return !vf32_any_nan(zero_or_nan, zero_or_nan, zero_or_nan, zero_or_nan);
}

/* Hides how `p` was computed. gcc would keep a register or a stack slot for each row of a tile, where
 * advancing one pointer is cheaper. */
#define VEC_OPAQUE(p) __asm__("" : "+r"(p))

/* Asks for a line in L2. It never faults, so `offset` may reach past the array. */
KERNI_INLINE void vec_prefetch(const void *p, int64_t offset)
{
    uintptr_t address = (uintptr_t)p + (uintptr_t)offset;
    __builtin_prefetch((const void *)address, 0, 2); // NOLINT(performance-no-int-to-ptr)
}

/* vec_prefetch() into L1. */
KERNI_INLINE void vec_prefetch_near(const void *p, int64_t offset)
{
    uintptr_t address = (uintptr_t)p + (uintptr_t)offset;
    __builtin_prefetch((const void *)address, 0, 3); // NOLINT(performance-no-int-to-ptr)
}

/* vec_prefetch() of a run of `bytes`. CPUs do not see that short rows form one stream. */
KERNI_INLINE void vec_prefetch_run(const void *p, int64_t offset, int64_t bytes)
{
    for (int64_t line = 0; line < bytes; line += KERNI_LINE)
        vec_prefetch(p, offset + line);
}

/* Where kerni_on_intel(), kernels ask for their output this many bytes early. */
enum { OUTPUT_AHEAD = 512 };

/* vec_prefetch_near() of the whole lines in `bytes`, up to four. */
KERNI_INLINE void vec_prefetch_output(const void *p, int64_t offset, int64_t bytes)
{
    UNROLL
    for (int64_t line = 0; line < kerni_min(bytes / KERNI_LINE, 4); line++)
        vec_prefetch_near(p, offset + line * KERNI_LINE);
}

#endif
