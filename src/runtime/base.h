/* Compiler attributes, limits and integer helpers that all of kern uses. */
#ifndef KERNI_RUNTIME_BASE_H
#define KERNI_RUNTIME_BASE_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#if defined(_WIN32) && !defined(__clang__)
#error "On Windows, build kern with clang or clang-cl: gcc misaligns AVX spills, and MSVC lacks GNU C."
#endif
#if defined(_WIN32) && !defined(__x86_64__)
#error "On Windows, kern supports only x86-64."
#endif

/* KERNI_SHARED is for a function that every device compiles. KERNI_INLINE is for such a function that must
 * also be inlined, so that constant arguments fold away. */
#if defined(__CUDACC__) || defined(__HIP__)
#define KERNI_SHARED static inline __host__ __device__
#else
#define KERNI_SHARED static inline
#endif
#if defined(__OPTIMIZE__) || defined(__CUDACC__) || defined(__HIP__)
#define KERNI_INLINE KERNI_SHARED __attribute__((always_inline))
#else /* nothing would fold away, so the copies would take minutes to compile, and frames would be huge */
#define KERNI_INLINE KERNI_SHARED
#endif
#define KERNI_NOINLINE static __attribute__((noinline))

#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed" /* a loop stays as it is where nothing is inlined */
#endif

#ifndef __has_feature
#define __has_feature(feature) 0 // NOLINT(bugprone-reserved-identifier)
#endif

/* Goes before a loop whose count is a small constant once inlined. In emulated and sanitized builds only the
 * results matter, and an unrolled microkernel would take forty times as long to compile. */
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
#define UNROLL _Pragma("unroll")
#elif defined(__cplusplus) || defined(KERNI_EMULATED) || __has_feature(address_sanitizer) ||                 \
    __has_feature(thread_sanitizer)
#define UNROLL
#elif defined(__clang__)
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 16")
#endif

/* Goes before a loop whose iterations are independent. It needs no OpenMP runtime. */
#define VECTORIZE _Pragma("omp simd")

#define KERNI_COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

/* Bytes in a cache line, and in a huge page. */
enum { KERNI_LINE = 64, KERNI_HUGE_PAGE = 2 << 20 };

/* The most elements that an array may have. Its bytes then fit int64_t, with room for sums of them. */
#define KERNI_MAX_LENGTH (INT64_C(1) << 56)

KERNI_SHARED int64_t kerni_min(int64_t a, int64_t b) { return a < b ? a : b; }
KERNI_SHARED int64_t kerni_max(int64_t a, int64_t b) { return a > b ? a : b; }

/* The largest power of two that is at most `n`, or 1. */
static inline int64_t kerni_power_of_two_up_to(int64_t n)
{
    return INT64_C(1) << (63 - __builtin_clzll((uint64_t)kerni_max(n, 1)));
}

/* The bits that `n`, which is not negative, needs. */
static inline int kerni_bit_width(int64_t n) { return n ? 64 - __builtin_clzll((uint64_t)n) : 0; }

/* `n` / `unit` rounded up, for positive units. */
KERNI_SHARED int64_t kerni_divide_up(int64_t n, int64_t unit) { return (n + unit - 1) / unit; }

/* `n` rounded up to a multiple of a positive `unit`. */
KERNI_SHARED int64_t kerni_round_up(int64_t n, int64_t unit) { return kerni_divide_up(n, unit) * unit; }

/* `n` elements of 4 bytes, rounded up to as many as fill whole cache lines. */
static inline int64_t kerni_padded(int64_t n) { return kerni_round_up(n, KERNI_LINE / 4); }

/* a * b, but at most KERNI_MAX_LENGTH. A size that would overflow thus becomes too large to allocate. */
static inline int64_t kerni_capped_product(int64_t a, int64_t b)
{
    int64_t product;
    return __builtin_mul_overflow(a, b, &product) ? KERNI_MAX_LENGTH : kerni_min(product, KERNI_MAX_LENGTH);
}

/* Bytes from `address` up to the next multiple of `alignment`, a power of two. */
static inline int64_t kerni_bytes_to_align(const void *address, int64_t alignment)
{
    return (int64_t)(-(uintptr_t)address & (uintptr_t)(alignment - 1));
}

#endif
