/* Stages rows of activations for I8 weights: quantizes rows of f32, and stores the codes as the k-groups that
 * the tiles read. See kernels.h. */
#include "cpu/linear/kernels.h"
#include "cpu/vec/blocks.h"
#include "formulas/qparams.h"

/* Finds a row's range, widened to include 0, from the raw bits. The largest as a signed integer is the max,
 * and the largest as an unsigned integer is the min. A NaN ends up in one of the two. */
VEC_INLINE void find_range(const char *row, int64_t n, float *min, float *max)
{
    vint high = vint_splat(0), low = vint_splat(INT32_MIN), other_high = high, other_low = low;
    int64_t at = 0;
    for (; at + 2 * VEC_BYTES <= 4 * n; at += 2 * VEC_BYTES) {
        const vint x = vint_load_once(row + at), y = vint_load_once(row + at + VEC_BYTES);
        high = vint_max_signed(4, high, x);
        low = vint_max_unsigned(4, low, x);
        other_high = vint_max_signed(4, other_high, y);
        other_low = vint_max_unsigned(4, other_low, y);
    }
    for (; at < 4 * n; at += VEC_BYTES) {
        const vint x = vint_load_up_to(row + at, 4 * n - at);
        high = vint_max_signed(4, high, x);
        low = vint_max_unsigned(4, low, x);
    }
    UNROLL
    for (int log = 6; log >= 2; log--) {
        if (1 << log > VEC_BYTES)
            continue;
        high = vint_max_signed(4, high, 1 << log == VEC_BYTES ? other_high : vint_fold(high, 1 << log));
        low = vint_max_unsigned(4, low, 1 << log == VEC_BYTES ? other_low : vint_fold(low, 1 << log));
    }
    *min = kerni_f32_from_bits(vint_first(low));
    *max = kerni_f32_from_bits(vint_first(high));
}

VEC_INLINE void quantize_block(const char *from, int64_t count, vf32 inverse, vint zero_points, uint8_t *to)
{
    const floats x = load_floats(KERN_F32, from, count);
    ints q;
    EACH_VECTOR (k)
        q.v[k] = vf32_to_i32(vf32_mul(x.v[k], inverse));
    vint_store(to, vint_pack_bytes(KERN_U8, vint_add_i16(vint_pack_i16(q.v[0], q.v[1]), zero_points),
                                   vint_add_i16(vint_pack_i16(q.v[2], q.v[3]), zero_points)));
}

/* Chooses a row's parameters for u8 codes. The scale is NaN if there are none, as for a row with a NaN. */
static kerni_staged_row choose_qparams(const char *row, int64_t n)
{
    static const kerni_choice choice = {.method = KERN_CHOOSE_FBGEMM, .qmax = UINT8_MAX};
    float min, max;
    find_range(row, n, &min, &max);
    kerni_staged_row staged = {0};
    const bool is_chosen = kerni_choose(&choice, min, max, &staged.scale, &staged.zero_point);
    return is_chosen ? staged : (kerni_staged_row){.scale = NAN};
}

static void quantize_row(const char *row, int64_t n, const kerni_staged_row *staged, uint8_t *codes)
{
    if (isnan(staged->scale)) {
        memset(codes, 0, (size_t)n);
        return;
    }
    const vf32 inverse = vf32_splat(1 / staged->scale);
    const vint zero_points = vint_splat(staged->zero_point * 0x10001); /* in every 16-bit lane */
    int64_t i = 0;
    for (; i + BLOCK <= n; i += BLOCK)
        quantize_block(row + 4 * i, BLOCK, inverse, zero_points, codes + i);
    if (i < n)
        quantize_block(row + 4 * i, n - i, inverse, zero_points, codes + i);
}

/* Stores a row's codes as the multiply-add takes them: for k-groups of 2, as u8 widened to i16; for k-groups
 * of 4, as bytes, which are i8 if the tier `is_signed` and otherwise u8. `type` is I8 if the given codes are
 * signed.
 *
 * Flipping a code's top bit adds 128 to an i8 to make a u8, or the reverse. The row's zero point moves by as
 * much, so that the differences stay the same. */
static void store_k_groups(const kern_weights *w, kern_dtype type, const uint8_t *codes, char *k_groups,
                           kerni_staged_row *staged)
{
    const int64_t n = w->inputs;
    const uint8_t to_unsigned = type == KERN_I8 ? 0x80 : 0, to_signed = w->tier.is_signed ? 0x80 : 0;
    memset(k_groups + 4 * (w->k_groups - 1), 0, 4); /* any padding will do, since the weights' is zero */
    if (w->tier.k_group_size == 4) {
        const vint flip = vint_splat((int32_t)((to_unsigned ^ to_signed) * 0x01010101U));
        for (int64_t i = 0; i < n; i += VEC_BYTES)
            vint_store(k_groups + i, vint_xor(vint_load_up_to(codes + i, n - i), flip));
    } else {
        VECTORIZE
        for (int64_t i = 0; i < n; i++)
            ((int16_t *)k_groups)[i] = (int16_t)(codes[i] ^ to_unsigned);
    }
    staged->zero_point += to_unsigned - to_signed;
    if (w->has_zero_points) {
        int32_t sum = -to_signed * (int32_t)n;
#pragma omp simd reduction(+ : sum)
        for (int64_t i = 0; i < n; i++)
            sum += codes[i] ^ to_unsigned;
        staged->sum = sum;
    }
}

void VEC_KERNEL(stage_activations)(const kerni_linear_job *job, kerni_span rows, char *k_groups,
                                   int64_t stride, kerni_staged_row *staged, uint8_t *spare)
{
    const kern_scaling *given = &job->options.src_scaling;
    const int64_t n = job->weights->inputs;
    const bool is_dynamic = job->src_type == KERN_F32;
    enum { ROWS_AT_ONCE = 4 };
    /* Choosing a row's parameters is one long chain of dependent operations. Choosing for several rows in a
     * run lets the CPU overlap their chains. */
    for (int64_t first = rows.begin; first < rows.end; first += ROWS_AT_ONCE) {
        const int64_t end = kerni_min(first + ROWS_AT_ONCE, rows.end);
        for (int64_t r = first; r < end; r++)
            staged[r - rows.begin] =
                is_dynamic ? choose_qparams(job->src + r * job->src_stride, n)
                           : (kerni_staged_row){.scale = given->scales ? given->scales[r] : given->scale,
                                                .zero_point = given->zero_points ? given->zero_points[r]
                                                                                 : given->zero_point};
        for (int64_t r = first; r < end; r++, k_groups += stride) {
            const char *row = job->src + r * job->src_stride;
            if (is_dynamic)
                quantize_row(row, n, &staged[r - rows.begin], spare);
            store_k_groups(job->weights, job->src_type, is_dynamic ? spare : (const uint8_t *)row, k_groups,
                           &staged[r - rows.begin]);
        }
    }
}
