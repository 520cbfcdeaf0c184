/* What the kernels for aligned arrays and rows share. A chunk of elements fills a vector on the wider side.
 *
 * An SM converts between integers and floats at an eighth of the rate at which it adds, which is too slow for
 * 16-bit values. So codes are small in these kernels, and additions do the converting. */
#ifndef KERNI_GPU_QUANTIZE_CHUNKS_CUH
#define KERNI_GPU_QUANTIZE_CHUNKS_CUH

#include "gpu/access.cuh"

namespace kerni
{

/* Adding ROUNDER to a float of under 2^22 rounds it to an integer, ties to even, and leaves that integer in
 * the low bits of the sum. */
constexpr float ROUNDER = 0x1.8p23F;

/* Converts an integer of under 2^22. */
DEVICE float small_to_float(int32_t x)
{
    return __fsub_rn(__uint_as_float(__float_as_uint(ROUNDER) + (uint32_t)x), ROUNDER);
}

/* As a template argument, KERN_U8 stands for KERN_I8 too. */
constexpr __host__ __device__ int size_of(kern_dtype type)
{
    return type == KERN_F32 ? 4 : type == KERN_U8 || type == KERN_I8 ? 1 : 2;
}
constexpr __host__ __device__ int chunk_length(kern_dtype from, kern_dtype to)
{
    return VECTOR_BYTES / (from == KERN_F32 || to == KERN_F32 ? 4 : 2);
}

/* Divides numbers below 2^31 in two instructions, where `divisor` needs a dozen. */
struct short_divisor {
    uint32_t value, multiplier, shift;

    explicit short_divisor(int64_t d)
        : value((uint32_t)d), multiplier(0), shift(31 + (uint32_t)kerni_bit_width(d - 1))
    {
        multiplier = (uint32_t)((uint64_t{1} << shift) / value + 1);
    }

    __device__ uint32_t quotient(uint32_t n) const { return (uint32_t)(uint64_t{n} * multiplier >> shift); }
    __device__ uint32_t remainder(uint32_t n) const { return n - quotient(n) * value; }
};

/* Narrows floats to TYPE. For KERN_U8, each float must be ROUNDER plus a code. */
template <kern_dtype TYPE, int N> DEVICE packed<N * size_of(TYPE)> pack(const float (&x)[N])
{
    packed<N * size_of(TYPE)> bits;
    UNROLL
    for (int i = 0; i < bits.WORDS; i++) {
        if constexpr (TYPE == KERN_F32) {
            bits.words[i] = __float_as_uint(x[i]);
        } else if constexpr (TYPE == KERN_F16) {
            bits.words[i] = two_f16(x[2 * i], x[2 * i + 1]);
        } else if constexpr (TYPE == KERN_BF16) {
            bits.words[i] = two_bf16(x[2 * i], x[2 * i + 1]);
        } else {
            const auto pair = [&](int j) {
                return __byte_perm(__float_as_uint(x[j]), __float_as_uint(x[j + 1]), INTERLEAVE_LOW_BYTES);
            };
            bits.words[i] = __byte_perm(pair(4 * i), pair(4 * i + 2), LOW_HALVES);
        }
    }
    return bits;
}

} // namespace kerni

#endif
