/* The 4-bit codes of 16 columns as floats, in two operations for each vector. A mask leaves each code where
 * it lies in its word, so a lane holds its code times a power of 16. x86's shifts and shuffles share two
 * pipes, whereas any pipe takes a mask. */
#ifndef KERNI_CPU_EMBEDDING_NIBBLES_H
#define KERNI_CPU_EMBEDDING_NIBBLES_H

#include "cpu/embedding/words.h"

enum { NIBBLE_COLUMNS = 16 };

#if VEC_LANES >= 8
enum { HAS_SCALED_NIBBLES = true };

/* The power of 16 in each lane. The even lanes have the first eight columns. */
VEC_INLINE vint nibble_units(void)
{
#define TWICE(nibble) 1 << 4 * (nibble), 1 << 4 * (nibble)
    static const int32_t of_16[] = {TWICE(0), TWICE(1), TWICE(2), TWICE(3),
                                    TWICE(4), TWICE(5), TWICE(6), TWICE(7)};
    static const int32_t of_8[] = {TWICE(0), TWICE(1), TWICE(4), TWICE(5)};
#undef TWICE
    return VEC_LANES == 16 ? vint_load(of_16) : vint_load(of_8);
}

/* Vector `k` of the codes in the 8 bytes at `p`. A second vector costs less if it `may_read_on` by a byte. */
VEC_INLINE vf32 load_scaled_nibbles(const char *p, int64_t k, bool may_read_on)
{
    typedef uint32_t vu32 __attribute__((vector_size(VEC_BYTES)));
    uint64_t word;
    memcpy(&word, p + (may_read_on ? k : 0), sizeof word);
    const vu32 words = (vu32)((vwords){0} + word);
    const vu32 codes = (may_read_on ? words : words >> 8 * (int)k) & (vu32)nibble_units() * 15;
    /* Only AVX-512 converts unsigned integers, and only its lanes reach the sign bit. */
    return VEC_LANES == 16 ? __builtin_convertvector(codes, vf32) : vf32_from_i32((vint)codes);
}

/* Vector `k` in the order of the columns, from all the vectors of 16 columns. */
VEC_INLINE vf32 in_column_order(const vf32 *mixed, int64_t k)
{
#if VEC_LANES == 16
    return vf32_mix(mixed[k], true);
#else
    return k == 0 ? simde_mm256_shuffle_ps(mixed[0], mixed[1], 0x88)
                  : simde_mm256_shuffle_ps(mixed[0], mixed[1], 0xdd);
#endif
}
#else
/* Narrower vectors shift their codes, as a unit of 1. */
enum { HAS_SCALED_NIBBLES = false };

VEC_INLINE vint nibble_units(void) { return vint_splat(1); }

VEC_INLINE vf32 load_scaled_nibbles(const char *p, int64_t k, bool may_read_on)
{
    (void)may_read_on;
    return vf32_from_i32(vint_and(vint_load_fields(4, p, k * VEC_LANES), vint_splat(15)));
}

VEC_INLINE vf32 in_column_order(const vf32 *mixed, int64_t k) { return mixed[k]; }
#endif

/* The bits of 2^-n are those of 2^n, subtracted from twice those of 1. */
VEC_INLINE vf32 inverse_nibble_units(void)
{
    return vf32_from_bits(vint_sub(vint_splat(2 * 0x3f800000), vf32_bits(vf32_from_i32(nibble_units()))));
}

#endif
