/* The search for a row's scale and bias with the least squared error. From each of several ranges it
 * alternates between finding the codes and fitting a line to them, and it keeps the best header that it
 * meets.
 *
 * A lane is a candidate and every sum runs along the row, so all tiers give the same bits. */
#include "cpu/rows/kernels.h"
#include "cpu/vec/vec.h"

enum { SHRINKS = 4, CANDIDATES = SHRINKS * SHRINKS, PASSES = 7 };

/* A fit moves only part of the way to where later ones would, so each step goes this many times as far. */
static const float overshoot = 1.75F;

typedef struct candidates {
    float scales[CANDIDATES], biases[CANDIDATES]; /* all are values of f16 */
} candidates;

/* Each end of the range moves toward the mean on its own. The first candidate is the row's header so far. */
static candidates first_candidates(const kerni_row_fit *row, float mean)
{
    static const float shrinks[][SHRINKS] = {{1, 0.6F, 0.45F, 0.3F}, {1, 0.9F, 0.8F, 0.7F}};
    const float *shrink = shrinks[row->bits == 4];
    candidates c;
    for (int i = 0; i < CANDIDATES; i++) {
        c.biases[i] = mean + shrink[i / SHRINKS] * (row->min - mean);
        c.scales[i] =
            (mean + shrink[i % SHRINKS] * (row->max - mean) - c.biases[i]) / (float)kerni_top_code(row->bits);
    }
    c.scales[0] = row->scale;
    c.biases[0] = row->bias;
    for (int i = 0; i < CANDIDATES; i += VEC_LANES) {
        vf32_store(c.scales + i, vf32_round_to_f16(vf32_load(c.scales + i)));
        vf32_store(c.biases + i, vf32_round_to_f16(vf32_load(c.biases + i)));
    }
    return c;
}

VEC_INLINE vf32 step_toward(vf32 from, vf32 to)
{
    return vf32_round_to_f16(vf32_fma(vf32_sub(to, from), vf32_splat(overshoot), from));
}

/* Returns the squared errors of a vector of candidates, and moves them on. One whose codes are all equal
 * becomes NaN, and never wins again. */
VEC_INLINE vf32 try_candidates(kern_dtype type, const kerni_row_fit *row, vf32 mean, float *scales,
                               float *biases)
{
    const vf32 scale = vf32_load(scales), bias = vf32_load(biases), factor = vf32_div(vf32_splat(1), scale);
    const vf32 top = vf32_splat((float)kerni_top_code(row->bits)), zero = vf32_splat(0);
    vf32 error = zero, codes = zero, squares = zero, products = zero;
    for (int64_t col = 0; col < row->dim; col++) {
        vf32 x = vf32_splat_as(type, row->values + col * kerni_dtype_size(type));
        vint below_top = vf32_bits(vf32_at_most(vf32_mul(vf32_sub(x, bias), factor), top));
        vf32 code = vf32_round(vf32_from_bits(vint_max_signed(4, below_top, vint_splat(0))));
        vf32 miss = vf32_sub(vf32_fma(code, scale, bias), x);
        error = vf32_fma(miss, miss, error);
        codes = vf32_add(codes, code);
        squares = vf32_fma(code, code, squares);
        products = vf32_fma(code, vf32_sub(x, mean), products);
    }
    vf32 mean_code = vf32_div(codes, vf32_splat((float)row->dim));
    vf32 slope = vf32_div(products, vf32_sub(squares, vf32_mul(codes, mean_code)));
    vf32_store(scales, step_toward(scale, slope));
    vf32_store(biases, step_toward(bias, vf32_sub(mean, vf32_mul(slope, mean_code))));
    return error;
}

/* With a scale this large no code overflows before it is clamped. And a row that fits f16 must still unpack
 * to it. */
static bool is_usable(const kerni_row_fit *row, float scale, float bias)
{
    const float f16_max = 65504, last_value = scale * (float)kerni_top_code(row->bits) + bias;
    return scale > (row->max - row->min) * 0x1p-10F + 0x1p-25F &&
           (last_value <= f16_max || row->max > f16_max);
}

VEC_INLINE void search_row(kern_dtype type, kerni_row_fit *row)
{
    vf32 sum = vf32_splat(0);
    for (int64_t col = 0; col < row->dim; col++)
        sum = vf32_add(sum, vf32_splat_as(type, row->values + col * kerni_dtype_size(type)));
    const vf32 mean = vf32_div(sum, vf32_splat((float)row->dim));

    candidates next = first_candidates(row, kerni_f32_from_bits(vint_first(vf32_bits(mean))));
    float to_beat = 0;
    for (int pass = 0; pass < PASSES; pass++) {
        const candidates tried = next;
        float errors[CANDIDATES];
        for (int i = 0; i < CANDIDATES; i += VEC_LANES)
            vf32_store(errors + i, try_candidates(type, row, mean, next.scales + i, next.biases + i));
        if (pass == 0) /* by more than rounding and underflow in the two sums can account for */
            to_beat = errors[0] * (1 - (float)(row->dim + 8) * 0x1p-23F) - 0x1p-100F;
        for (int i = 0; i < CANDIDATES; i++) {
            if (errors[i] < to_beat && is_usable(row, tried.scales[i], tried.biases[i])) {
                to_beat = errors[i];
                row->scale = tried.scales[i];
                row->bias = tried.biases[i];
            }
        }
    }
}

void VEC_KERNEL(search)(kerni_row_fit *row)
{
    switch (row->type) {
    case KERN_F32: search_row(KERN_F32, row); break;
    case KERN_F16: search_row(KERN_F16, row); break;
    default: search_row(KERN_BF16, row); break;
    }
}
