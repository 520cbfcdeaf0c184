/* The formula of ReLU and of its gradient. A lane is a column. */
#ifndef KERNI_FORMULAS_ACTIVATION_H
#define KERNI_FORMULAS_ACTIVATION_H

/* `x`, or +0 where `gate` is 0 or less. A NaN gate lets `x` through. */
VEC_INLINE vf32 kerni_rectify(vf32 gate, vf32 x)
{
    return vf32_from_bits(vint_xor(vf32_bits(x), vint_where_le(gate, vf32_splat(0), vf32_bits(x))));
}

#endif
