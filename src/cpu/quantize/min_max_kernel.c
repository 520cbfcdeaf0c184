/* The range of one run of values. */
#define VEC_ALWAYS_INLINE
#include "cpu/quantize/extremes.h"
#include "cpu/quantize/kernels.h"
#include "cpu/vec/blocks.h"

VEC_INLINE int32_t key_of_first(kern_dtype type, vint v)
{
    uint32_t bits = vint_first(v);
    return kerni_flip_key((int32_t)kerni_f32_bits(kerni_float_at(type, &bits, 0)));
}

/* Widens [*lowest, *highest] to hold the extremes of all lanes. */
VEC_INLINE void widen_range(int64_t size, kern_dtype type, extremes e, kerni_key *lowest, kerni_key *highest)
{
    e = fold_lanes(size, e);
    int32_t either = key_of_first(type, e.unsigned_min);
    *lowest = (int32_t)kerni_min(*lowest, kerni_min(either, key_of_first(type, e.unsigned_max)));
    *highest = (int32_t)kerni_max(*highest, kerni_max(either, key_of_first(type, e.signed_max)));
}

void VEC_KERNEL(min_max_run)(kern_dtype type, const char *x, int64_t n, kerni_key *lowest, kerni_key *highest)
{
#ifdef VEC_HALF_WIDTH_KERNEL
    /* A Zen 4 reads memory a tenth faster in vectors of 256 bits. */
    if (kerni_on_zen4() && kerni_exceeds_cache(n * kerni_dtype_size(type))) {
        VEC_HALF_WIDTH_KERNEL(min_max_run)(type, x, n, lowest, highest);
        return;
    }
#endif
    if (type == KERN_F32)
        widen_range(4, KERN_F32, extremes_of_row(4, x, 4 * n), lowest, highest);
    else
        widen_range(2, type, extremes_of_row(2, x, 2 * n), lowest, highest);
}

#if VEC_LANES > 1

KERNI_NOINLINE kern_status range_of_any_f32(const void *x, int64_t n, float *min, float *max)
{
    kerni_key lowest = KERNI_PLUS_INFINITY_KEY, highest = KERNI_MINUS_INFINITY_KEY;
    VEC_KERNEL(min_max_run)(KERN_F32, x, n, &lowest, &highest);
    kerni_keys_to_floats(&lowest, &highest);
    memcpy(min, &lowest, sizeof *min);
    memcpy(max, &highest, sizeof *max);
    return KERN_OK;
}

/* Reduces the two maxima of all lanes. With its sign flipped, the unsigned one sorts as the signed one does,
 * so they can share a vector and its shuffles. */
VEC_INLINE void fold_maxima(extremes e, uint32_t *signed_max, uint32_t *unsigned_max)
{
    const vint flipped = vint_xor(e.unsigned_max, vint_splat(INT32_MIN));
    vint pairs =
        vint_max_signed(4, vint_zip_low(4, e.signed_max, flipped), vint_zip_high(4, e.signed_max, flipped));
    UNROLL
    for (int log = 5; log >= 3; log--)
        if (1 << log < VEC_BYTES)
            pairs = vint_max_signed(4, pairs, vint_fold(pairs, 1 << log));
    *signed_max = vint_first(pairs);
    *unsigned_max = vint_first(vint_fold(pairs, 4)) ^ (uint32_t)INT32_MIN;
}

/* The two maxima are the whole answer for values of both signs. Only values of one sign take a second pass,
 * for their `unsigned_min`. */
kern_status VEC_KERNEL(min_max_flat)(const void *x, int64_t n, float *min, float *max)
{
#ifdef VEC_HALF_WIDTH_KERNEL
    if (n < VEC_LANES)
        return VEC_HALF_WIDTH_KERNEL(min_max_flat)(x, n, min, max);
#endif
    if (__builtin_expect(n < VEC_LANES || n >= LONG_ROW_BYTES / 4, 0))
        return range_of_any_f32(x, n, min, max);
    const uint32_t sign = (uint32_t)INT32_MIN;
    uint32_t least, most;
    fold_maxima(extremes_of_short_row(4, x, 4 * n), &most, &least);
    if (__builtin_expect(most > KERNI_F32_INFINITY || (least ^ sign) > KERNI_F32_INFINITY, 0)) {
        if ((most & ~sign) > KERNI_F32_INFINITY || (least & ~sign) > KERNI_F32_INFINITY)
            return range_of_any_f32(x, n, min, max); /* there is a NaN */
        const uint32_t nearest_to_zero =
            vint_first(fold_lanes(4, extremes_of_short_row(4, x, 4 * n)).unsigned_min);
        if (most & sign)
            most = nearest_to_zero;
        else
            least = nearest_to_zero;
    }
    memcpy(min, &least, sizeof *min);
    memcpy(max, &most, sizeof *max);
    return KERN_OK;
}

#endif
