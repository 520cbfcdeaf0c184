/* Converts weights between float types: as they are packed, and back to f32 for a tall block of rows. */
#include <float.h>

#include "cpu/linear/kernels.h"
#include "cpu/vec/blocks.h"
#include "jobs/rows.h"

void VEC_KERNEL(widen_strip)(kern_dtype type, const char *from, float *to, int64_t count)
{
    for (int64_t i = 0; i < count; i += VEC_LANES)
        vf32_store(to + i, type == KERN_F16 ? vf32_load_widened(KERN_F16, from + 2 * i)
                                            : vf32_load_widened(KERN_BF16, from + 2 * i));
}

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
