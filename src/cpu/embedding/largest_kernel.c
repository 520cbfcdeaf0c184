/* Finds the largest magnitude in a gradient, for an update's check of it. */
#include "cpu/embedding/backward_kernels.h"
#include "cpu/embedding/largest.h"
#include "cpu/vec/columns.h"

VEC_INLINE uint32_t largest_as(kern_dtype type, kern_rows rows)
{
    enum { AT_ONCE = 4 };
    vint largest[AT_ONCE] = {vint_splat(0), vint_splat(0), vint_splat(0), vint_splat(0)};
    for (int64_t i = 0; i < rows.count; i++) {
        const char *row = kerni_row(&rows, i);
        int64_t col = 0;
        for (; col + AT_ONCE * VEC_LANES <= rows.dim; col += AT_ONCE * VEC_LANES) {
            UNROLL
            for (int64_t k = 0; k < AT_ONCE; k++)
                largest[k] =
                    with_magnitudes(largest[k], load_columns(type, row, col + k * VEC_LANES, VEC_LANES));
        }
        for (; col < rows.dim; col += VEC_LANES)
            largest[0] = with_magnitudes(largest[0],
                                         load_columns(type, row, col, kerni_min(VEC_LANES, rows.dim - col)));
    }
    return largest_lane(vint_max_unsigned(4, vint_max_unsigned(4, largest[0], largest[1]),
                                          vint_max_unsigned(4, largest[2], largest[3])));
}

uint32_t VEC_KERNEL(largest_magnitude)(const kern_rows *rows)
{
    return rows->format == KERN_ROW_F32 ? largest_as(KERN_F32, *rows)
                                        : largest_as((kern_dtype)rows->format, *rows);
}
