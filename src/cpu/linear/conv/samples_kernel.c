/* The kernels for samples of f32, apart from quantizing them. See kernels.h. */
#include "cpu/linear/conv/kernels.h"
#include "cpu/linear/output_stage.h"

/* A kerni_sample_summary in each lane. */
typedef struct lane_summaries {
    vint max_bits, min_bits, nonzeros, upper_bits;
} lane_summaries;

/* A lane can add up the upper bits of so many magnitudes. */
enum { MOST_VECTORS = 1 << 16 };

VEC_INLINE void add_to_lanes(lane_summaries *s, vint x)
{
    const vint magnitude = vf32_magnitude(vf32_from_bits(x));
    s->max_bits = vint_max_signed(4, s->max_bits, x);
    s->min_bits = vint_max_unsigned(4, s->min_bits, x);
    s->nonzeros = vint_add(s->nonzeros, vint_min_unsigned(4, magnitude, vint_splat(1)));
    s->upper_bits = vint_add(s->upper_bits, vint_shift_right(magnitude, 16));
}

/* Summarizes runs that hold at most MOST_VECTORS whole or partial vectors. */
static void summarize_few(const char *runs, int64_t count, int64_t length, int64_t stride,
                          kerni_sample_summary *summary)
{
    lane_summaries s = {vint_splat(0), vint_splat(0), vint_splat(0), vint_splat(0)};
    for (int64_t i = 0; i < count; i++) {
        const char *run = runs + i * stride;
        int64_t at = 0;
        for (; at + VEC_LANES <= length; at += VEC_LANES)
            add_to_lanes(&s, vint_load_once(run + 4 * at));
        if (at < length)
            add_to_lanes(&s, vint_load_part(run + 4 * at, 4 * (length - at)));
    }
    int32_t max_bits[VEC_LANES], nonzeros[VEC_LANES], upper_bits[VEC_LANES];
    uint32_t min_bits[VEC_LANES];
    vint_store(max_bits, s.max_bits);
    vint_store(min_bits, s.min_bits);
    vint_store(nonzeros, s.nonzeros);
    vint_store(upper_bits, s.upper_bits);
    for (int lane = 0; lane < VEC_LANES; lane++)
        kerni_merge_summary(summary, (kerni_sample_summary){.max_bits = max_bits[lane],
                                                            .min_bits = min_bits[lane],
                                                            .nonzeros = nonzeros[lane],
                                                            .upper_bits = upper_bits[lane]});
}

void VEC_KERNEL(summarize_floats)(const char *runs, int64_t count, int64_t length, int64_t stride,
                                  kerni_sample_summary *summary)
{
    const int64_t piece = kerni_min(length, MOST_VECTORS * VEC_LANES),
                  together = MOST_VECTORS / kerni_divide_up(piece, VEC_LANES);
    for (int64_t i = 0; i < count; i += together)
        for (int64_t at = 0; at < length; at += piece)
            summarize_few(runs + i * stride + 4 * at, kerni_min(together, count - i),
                          kerni_min(piece, length - at), stride, summary);
}

void VEC_KERNEL(scale_sums)(const kerni_tile_output *out, int rows, const char *remainder_sums)
{
    const kerni_output_panel *panel = out->panel;
    for (int r = 0; r < rows; r++) {
        const float unit = out->rows[r].scale > KERNI_MOST_PLAIN_SCALE ? 0x1p26F : 1;
        const vf32 row_scale = vf32_splat(out->rows[r].scale / unit);
        for (int64_t column = 0; column < panel->columns; column += VEC_LANES) {
            const int64_t at = r * out->dst_stride + 4 * column;
            vf32 t = vf32_from_i32(vint_load(out->dst + at));
            if (remainder_sums)
                t = vf32_fma(vf32_from_i32(vint_load(remainder_sums + at)),
                             vf32_splat(1.F / (float)KERNI_REMAINDER_PARTS), t);
            const vf32 scales = product_of_scales(vf32_splat(unit), vf32_load(panel->scales + column));
            vint_store(out->dst + at,
                       vf32_bits(vf32_fma(vf32_mul(t, row_scale), scales, vf32_load(panel->bias + column))));
        }
    }
}
