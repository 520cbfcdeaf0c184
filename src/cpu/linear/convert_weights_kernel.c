/* Converts weights: between float types as they are packed and unpacked, and to the layouts of the
 * microkernels for many rows. */
#include <float.h>

#include "cpu/linear/kernels.h"
#include "cpu/vec/blocks.h"
#include "jobs/rows.h"

void VEC_KERNEL(widen_floats)(const kern_weights *w, const char *strip, char *to)
{
    const bool is_f16 = w->type == KERN_F16;
    for (int64_t i = 0, count = w->inputs * KERNI_STRIP_OUTPUTS; i < count; i += VEC_LANES)
        vint_store(to + 4 * i, vf32_bits(is_f16 ? vf32_load_widened(KERN_F16, strip + 2 * i)
                                                : vf32_load_widened(KERN_BF16, strip + 2 * i)));
}

#ifdef KERNI_TIER_neon
VEC_INLINE void join_two_k_groups(const char *first, const char *second, char *to)
{
    UNROLL
    for (int64_t at = 0; at < KERNI_LINE; at += VEC_BYTES) {
        vint low, high;
        vint_interleave(KERNI_CODE_K_GROUP, vint_load(first + at), vint_load(second + at), &low, &high);
        vint_store(to + 2 * at, low);
        vint_store(to + 2 * at + VEC_BYTES, high);
    }
}

void kerni_join_k_groups_neon(const kern_weights *w, const char *strip, char *to)
{
    static const char zeros[KERNI_LINE];
    for (int64_t left = w->k_groups; left > 0; left -= 2, strip += 2 * KERNI_LINE, to += 2 * KERNI_LINE)
        join_two_k_groups(strip, left > 1 ? strip + KERNI_LINE : zeros, to);
}
#endif

bool VEC_KERNEL(round_weights)(kern_dtype from_type, const char *from, kern_dtype to_type, char *to,
                               int64_t count)
{
    const int64_t from_size = kerni_dtype_size(from_type);
    vint largest = vint_splat(0); /* the bits of each lane's largest finite magnitude */
    for (int64_t i = 0; i < count; i += VEC_LANES) {
        const vf32 x = tidy_nans(vf32_load_as(from_type, from + i * from_size));
        const vint magnitude = vf32_magnitude(x);
        largest = vint_max_signed(4, largest,
                                  vint_where_le(vf32_from_bits(magnitude), vf32_splat(FLT_MAX), magnitude));
        if (to_type == KERN_F32)
            vint_store(to + 4 * i, vf32_bits(x));
        else if (to_type == KERN_F16)
            vf32_store_f16(to + 2 * i, x);
        else
            vint_store_front(to + 2 * i, vf32_to_bf16(x, x), VEC_BYTES / 2);
    }
    /* A lane that overflows becomes all ones, which is a NaN. */
    const vint overflows =
        vint_where_le(vf32_splat(kerni_overflowing(to_type)), vf32_from_bits(largest), vint_splat(-1));
    return vf32_all_finite(vf32_from_bits(overflows));
}
