/* CUDA's arithmetic intrinsics. They round as a GPU does only under -ffp-contract=off. */
#ifndef KERN_EMULATOR_CUDA_ARITHMETIC_H
#define KERN_EMULATOR_CUDA_ARITHMETIC_H

#include <math.h>
#include <stdint.h>

// NOLINTBEGIN(bugprone-reserved-identifier): the names are CUDA's

inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
#ifndef __HIP_PLATFORM_AMD__ /* HIP's is approximate, so a kernel that calls it must not compile */
inline float __fsqrt_rn(float x) { return sqrtf(x); }
#endif
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }

inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }

inline int __float2int_rz(float x)
{
    if (isnan(x))
        return 0;
    return x >= 0x1p31f ? INT32_MAX : x <= -0x1p31f ? INT32_MIN : static_cast<int>(x);
}

inline int __float2int_rn(float x) { return __float2int_rz(rintf(x)); }
inline float __int2float_rn(int x) { return static_cast<float>(x); }

inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b)
{
    return static_cast<unsigned long long>(static_cast<unsigned __int128>(a) * b >> 64);
}

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors)
{
    const uint64_t bytes = uint64_t{high} << 32 | low;
    unsigned result = 0;
    for (int i = 0; i < 4; i++)
        result |= static_cast<unsigned>(bytes >> 8 * (selectors >> 4 * i & 7) & 0xff) << 8 * i;
    return result;
}
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }

template <class T> T min(T a, T b) { return b < a ? b : a; }
template <class T> T max(T a, T b) { return b > a ? b : a; }
inline float min(float a, float b) { return fminf(a, b); }
inline float max(float a, float b) { return fmaxf(a, b); }

// NOLINTEND(bugprone-reserved-identifier)

#endif
