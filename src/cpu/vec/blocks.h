/* Blocks: four vectors of 32-bit lanes, which narrow to whole vectors of any type. `count` is the number of
 * elements that memory holds, and is BLOCK, known at compile time, everywhere but in short rows. */
#ifndef KERNI_CPU_VEC_BLOCKS_H
#define KERNI_CPU_VEC_BLOCKS_H

#include "cpu/vec/vec.h"

enum { BLOCK = 4 * VEC_LANES };

#define EACH_VECTOR(k)                                                                                       \
    UNROLL                                                                                                   \
    for (int64_t k = 0; (k) < 4; (k)++)

typedef struct floats {
    vf32 v[4];
} floats;

typedef struct ints {
    vint v[4];
} ints;

/* Returns where a whole block can be read: at `p`, or in `padded`, where a shorter block is copied and
 * followed by zeros. */
VEC_INLINE const char *whole_block(const void *p, int64_t size, int64_t count, ints *padded)
{
    if (count == BLOCK)
        return p;
    EACH_VECTOR (k) {
        int64_t left = count * size - k * VEC_BYTES;
        padded->v[k] = left > 0 ? vint_load_up_to((const char *)p + k * VEC_BYTES, left) : vint_splat(0);
    }
    return (const char *)padded;
}

/* Loads a block of u8, i8 or i32 as i32. */
VEC_INLINE ints load_ints(kern_dtype type, const void *p, int64_t count)
{
    ints padded, r;
    const char *from = whole_block(p, kerni_dtype_size(type), count, &padded);
    if (type == KERN_I32) {
        EACH_VECTOR (k)
            r.v[k] = vint_load(from + k * VEC_BYTES);
    } else {
        EACH_VECTOR (k)
            r.v[k] = vint_load_widened(type, from + k * VEC_LANES);
    }
    return r;
}

/* Loads a block of any float type as f32. */
VEC_INLINE floats load_floats(kern_dtype type, const void *p, int64_t count)
{
    ints padded;
    floats r;
    const char *from = whole_block(p, kerni_dtype_size(type), count, &padded);
    if (type == KERN_F32) {
        EACH_VECTOR (k)
            r.v[k] = vf32_from_bits(vint_load_once(from + k * VEC_BYTES));
    } else {
        EACH_VECTOR (k)
            r.v[k] = vf32_load_widened(type, from + k * 2 * VEC_LANES);
    }
    return r;
}

/* Where a block goes. Only a whole block at a multiple of VEC_BYTES can be streamed. */
typedef struct destination {
    char *at;
    int64_t count;
    bool stream;
} destination;

/* Stores elements of `size` bytes, which fill the first `size` vectors of `packed`. */
VEC_INLINE void store_packed(destination to, int64_t size, ints packed)
{
    EACH_VECTOR (k) {
        int64_t left = to.count * size - k * VEC_BYTES;
        if (to.stream && k < size)
            vint_stream(to.at + k * VEC_BYTES, packed.v[k]);
        else if (left > 0)
            vint_store_up_to(to.at + k * VEC_BYTES, packed.v[k], left);
    }
}

/* Replaces each NaN by a NaN with a zero low half, as vf32_to_bf16() requires. */
VEC_INLINE vf32 tidy_nans(vf32 x)
{
    vint nan = vint_splat(0x7fc00000);
    return vf32_from_bits(vint_xor(nan, vint_where_le(x, x, vint_xor(nan, vf32_bits(x)))));
}

/* Stores a block as any float type. */
VEC_INLINE void store_floats(kern_dtype type, destination to, floats x)
{
    if (type == KERN_F32) {
        store_packed(to, 4,
                     (ints){{vf32_bits(x.v[0]), vf32_bits(x.v[1]), vf32_bits(x.v[2]), vf32_bits(x.v[3])}});
    } else if (type == KERN_F16 && to.count == BLOCK && !to.stream) {
        EACH_VECTOR (k)
            vf32_store_f16(to.at + k * VEC_BYTES / 2, x.v[k]);
    } else if (type == KERN_F16) {
        store_packed(to, 2, (ints){{vf32_to_f16(x.v[0], x.v[1]), vf32_to_f16(x.v[2], x.v[3])}});
    } else {
        if (__builtin_expect(vf32_any_nan(x.v[0], x.v[1], x.v[2], x.v[3]), 0))
            EACH_VECTOR (k)
                x.v[k] = tidy_nans(x.v[k]);
        store_packed(to, 2, (ints){{vf32_to_bf16(x.v[0], x.v[1]), vf32_to_bf16(x.v[2], x.v[3])}});
    }
}

#endif
