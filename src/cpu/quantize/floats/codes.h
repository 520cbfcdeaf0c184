/* formulas/small_floats.h on the tier's vectors, and packing its codes. */
#ifndef KERNI_CPU_QUANTIZE_FLOATS_CODES_H
#define KERNI_CPU_QUANTIZE_FLOATS_CODES_H

#include "cpu/vec/blocks.h"
/* The formulas need the vectors, so this include comes second. */
#include "formulas/small_floats.h"

/* Saturates a block to a vector of u8 or i8. */
VEC_INLINE vint bytes_of_block(kern_dtype type, ints x)
{
    return vint_pack_bytes(type, vint_pack_i16(x.v[0], x.v[1]), vint_pack_i16(x.v[2], x.v[3]));
}

/* Gives each value a byte whose top bit is its sign. Saturating a float's bits keeps their sign, for a third
 * of the operations that masking and shifting would take. */
VEC_INLINE vint signs_of_block(floats x)
{
    return bytes_of_block(
        KERN_I8, (ints){{vf32_bits(x.v[0]), vf32_bits(x.v[1]), vf32_bits(x.v[2]), vf32_bits(x.v[3])}});
}

VEC_INLINE vint vint_splat_byte(uint8_t byte) { return vint_splat((int32_t)(byte * UINT32_C(0x01010101))); }

#endif
