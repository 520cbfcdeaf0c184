/* Counts values in a histogram's bins. */
#include "cpu/quantize/observer/kernels.h"
#include "cpu/vec/blocks.h"

/* v where x is finite, and 0 elsewhere. */
VEC_INLINE vint where_finite(vf32 x, vint v)
{
    return vint_where_le(vf32_from_bits(vf32_magnitude(x)), vf32_splat(FLT_MAX), v);
}

/* Stores, for each value of a block, the index of its counter in the tallies. */
VEC_INLINE void find_counters(floats x, kerni_binning b, uint32_t *counters)
{
    _Static_assert(KERNI_BIN_COPIES == 4, "`copies` and the shift by 2 assume four copies");
    static const int32_t copies[] = {0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3};
    EACH_VECTOR (k) {
        vf32 offset = vf32_sub(vf32_mul(x.v[k], vf32_splat(b.shrink)), vf32_splat(b.origin));
        vf32 bin = vf32_div(vf32_mul(offset, vf32_splat((float)b.bins)), vf32_splat(b.width));
        vint index = vf32_truncate_to_i32(vf32_at_most(bin, vf32_splat((float)(b.bins - 1))));
        vint first_copy = vint_shift_left(where_finite(x.v[k], vint_add(index, vint_splat(1))), 2);
        vint_store(counters + k * VEC_LANES,
                   vint_or(first_copy, vint_load(copies + k * VEC_LANES % KERNI_BIN_COPIES)));
    }
}

/* Counters are found for a group of values before any is counted, so that counting never waits for a vector
 * store. */
VEC_INLINE void tally_as(kern_dtype type, const char *x, int64_t n, kerni_binning b, uint32_t *tallies)
{
    enum { GROUP = 256 };
    _Alignas(KERNI_LINE) uint32_t counters[GROUP];
    const int64_t size = kerni_dtype_size(type);
    for (; n >= GROUP; n -= GROUP, x += GROUP * size) {
        for (int64_t i = 0; i < GROUP; i += BLOCK)
            find_counters(load_floats(type, x + i * size, BLOCK), b, counters + i);
        for (int64_t i = 0; i < GROUP; i += 8) {
            UNROLL
            for (int64_t k = 0; k < 8; k++)
                tallies[counters[i + k]]++;
        }
    }
    for (int64_t first = 0; first < n; first += BLOCK) {
        int64_t count = kerni_min(BLOCK, n - first);
        find_counters(load_floats(type, x + first * size, count), b, counters);
        for (int64_t i = 0; i < count; i++)
            tallies[counters[i]]++;
    }
}

void VEC_KERNEL(tally)(kern_dtype type, const char *x, int64_t n, const kerni_binning *binning,
                       uint32_t *tallies)
{
    switch (type) {
    case KERN_F32: tally_as(KERN_F32, x, n, *binning, tallies); break;
    case KERN_F16: tally_as(KERN_F16, x, n, *binning, tallies); break;
    default: tally_as(KERN_BF16, x, n, *binning, tallies); break;
    }
}
