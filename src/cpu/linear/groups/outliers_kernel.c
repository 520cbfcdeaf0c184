/* Adds the products of a row's outliers with weights in groups. Each is an fma with the weight's value, as
 * kern_weights_unpack() gives it. */
#include "cpu/linear/groups/headers.h"
#include "cpu/linear/groups/kernels.h"

VEC_INLINE void add_outliers(kern_dtype scale_type, int32_t zero_point_bits, const kerni_group_tile *tile,
                             const kerni_group_outlier *outliers, int64_t count, float *sums)
{
    const int32_t bits = tile->weights->bits;
    const int64_t scale_bytes = kerni_group_scale_bytes(tile->weights);
    const vint mask = vint_splat((1 << bits) - 1);
    for (int64_t column = 0; column < tile->columns; column += VEC_LANES) {
        const char *strip = tile->strips + column / KERNI_STRIP_OUTPUTS * tile->weights->strip_bytes;
        const int64_t lane = column % KERNI_STRIP_OUTPUTS;
        vf32 sum = vf32_load(sums + column);
        for (const kerni_group_outlier *o = outliers; o < outliers + count; o++) {
            const char *header = strip + o->header;
            const vint codes =
                vint_and(vint_shift_right(vint_load(header + o->line + 4 * lane), o->shift), mask);
            const vf32 steps =
                less_zero_points(vf32_from_i32(codes), bits, zero_point_bits, header + scale_bytes, lane);
            sum = vf32_fma(vf32_mul(steps, load_group_scales(scale_type, strip, header, lane)),
                           vf32_splat(o->value), sum);
        }
        vf32_store(sums + column, sum);
    }
}

/* What kern_weights_pack() makes by default gets a loop without branches. */
void VEC_KERNEL(add_group_outliers)(const kerni_group_tile *tile, const kerni_group_outlier *outliers,
                                    int64_t count, float *sums)
{
    const kern_weights *w = tile->weights;
    if (w->scale_type == KERN_F16 && w->zero_point_bits == 8)
        add_outliers(KERN_F16, 8, tile, outliers, count, sums);
    else
        add_outliers(w->scale_type, w->zero_point_bits, tile, outliers, count, sums);
}
