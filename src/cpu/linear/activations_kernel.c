/* The activation packer for I8 weights: quantizes rows of f32, and stores codes in the format that a
 * microkernel reads. See kernels.h. */
#include "cpu/linear/kernels.h"
#include "cpu/vec/blocks.h"
#include "cpu/vec/dot.h"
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
static kerni_row_terms choose_qparams(const char *row, int64_t n)
{
    static const kerni_choice choice = {.method = KERN_CHOOSE_FBGEMM, .qmax = UINT8_MAX};
    float min, max;
    find_range(row, n, &min, &max);
    kerni_row_terms terms = {0};
    const bool is_chosen = kerni_choose(&choice, min, max, &terms.scale, &terms.zero_point);
    return is_chosen ? terms : (kerni_row_terms){.scale = NAN};
}

/* Writes whole blocks of codes. */
static void quantize_row(const char *row, int64_t n, const kerni_row_terms *terms, uint8_t *codes)
{
    if (isnan(terms->scale)) {
        memset(codes, 0, (size_t)kerni_round_up(n, BLOCK));
        return;
    }
    const vf32 inverse = vf32_splat(1 / terms->scale);
    const vint zero_points = vint_splat(terms->zero_point * 0x10001); /* in every 16-bit lane */
    int64_t i = 0;
    for (; i + BLOCK <= n; i += BLOCK)
        quantize_block(row + 4 * i, BLOCK, inverse, zero_points, codes + i);
    if (i < n)
        quantize_block(row + 4 * i, n - i, inverse, zero_points, codes + i);
}

/* Copies `n` codes, with `flip` applied to each, and pads them to whole vectors. Any padding will do, since
 * the weights' is zero. */
VEC_INLINE void copy_codes(const uint8_t *codes, int64_t n, uint8_t flip, char *to)
{
    const vint flips = vint_splat((int32_t)(flip * 0x01010101U));
    for (int64_t i = 0; i < n; i += VEC_BYTES)
        vint_store(to + i, vint_xor(vint_load_up_to(codes + i, n - i), flips));
}

/* Like copy_codes(), but gives KERNI_ACTIVATIONS_WIDE_U8. */
VEC_INLINE void widen_codes(const uint8_t *codes, int64_t n, uint8_t flip, int16_t *to)
{
    const vint flips = vint_splat((int32_t)(flip * 0x01010101U));
    for (int64_t i = 0; i < n; i += VEC_BYTES) {
        const vint x = vint_xor(vint_load_up_to(codes + i, n - i), flips);
        vint first, second;
        vint_interleave(4, vint_even_u8(x), vint_odd_u8(x), &first, &second);
        vint_store(to + i, first);
        if (kerni_round_up(n, KERNI_CODE_K_GROUP) - i > VEC_BYTES / 2)
            vint_store(to + i + VEC_BYTES / 2, second);
    }
}

VEC_INLINE int32_t sum_codes(const uint8_t *codes, int64_t n, uint8_t flip)
{
    int32_t sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < n; i++)
        sum += codes[i] ^ flip;
    return sum;
}

/* Flipping a code's top bit adds 128 to an i8 to make a u8, or the reverse. The row's zero point moves by as
 * much, so that the differences stay the same. */
KERNI_INLINE uint8_t flip_to_unsigned(const kerni_activations *a) { return a->type == KERN_I8 ? 0x80 : 0; }
KERNI_INLINE uint8_t flip_to_format(const kerni_activations *a)
{
    return a->format == KERNI_ACTIVATIONS_I8 ? 0x80 : 0;
}

KERNI_INLINE int32_t zero_point_shift(const kerni_activations *a)
{
    return flip_to_unsigned(a) - flip_to_format(a);
}

/* Packs a row of `codes` at `to` unless that is NULL, and finds their sum if it is needed. */
VEC_INLINE void pack_codes(const kerni_activations *a, const uint8_t *codes, char *to, kerni_row_terms *terms)
{
    const uint8_t to_unsigned = flip_to_unsigned(a), to_format = flip_to_format(a);
    if (to && a->format == KERNI_ACTIVATIONS_WIDE_U8)
        widen_codes(codes, a->inputs, to_unsigned, (int16_t *)to);
    else if (to)
        copy_codes(codes, a->inputs, to_unsigned ^ to_format, to);
    if (a->needs_sums)
        terms->sum = sum_codes(codes, a->inputs, to_unsigned) - to_format * (int32_t)a->inputs;
}

KERNI_NOINLINE void pack_floats(const kerni_activations *a, kerni_span rows, char *packed,
                                kerni_row_terms *terms, uint8_t *spare)
{
    enum { ROWS_AT_ONCE = 4 };
    const bool is_direct = a->format == KERNI_ACTIVATIONS_U8;
    /* Choosing a row's parameters is one long chain of dependent operations. Choosing for several rows in a
     * run lets the CPU overlap their chains. */
    for (int64_t first = rows.begin; first < rows.end; first += ROWS_AT_ONCE) {
        const int64_t end = kerni_min(first + ROWS_AT_ONCE, rows.end);
        for (int64_t r = first; r < end; r++)
            terms[r - first] = choose_qparams(a->data + r * a->stride, a->inputs);
        for (int64_t r = first; r < end; r++, packed += a->packed_stride, terms++) {
            uint8_t *codes = is_direct ? (uint8_t *)packed : spare;
            quantize_row(a->data + r * a->stride, a->inputs, terms, codes);
            pack_codes(a, codes, is_direct ? NULL : packed, terms);
            terms->zero_point += zero_point_shift(a);
        }
    }
}

KERNI_NOINLINE void pack_rows_of_codes(const kerni_activations *from, kerni_span rows, char *packed,
                                       kerni_row_terms *terms)
{
    const kerni_activations a = *from; /* which no store can alias */
    for (int64_t r = rows.begin; r < rows.end; r++, packed += a.packed_stride, terms++)
        pack_codes(&a, (const uint8_t *)a.data + r * a.stride, a.packed_stride ? packed : NULL, terms);
}

void VEC_KERNEL(pack_activations)(const kerni_activations *from, kerni_span rows, char *packed,
                                  kerni_row_terms *terms, uint8_t *spare)
{
    if (from->type == KERN_F32) {
        pack_floats(from, rows, packed, terms, spare);
        return;
    }
    const kern_scaling given = *from->scaling;
    const int32_t shift = zero_point_shift(from);
    const int64_t described = given.scales || given.zero_points ? rows.end - rows.begin : 1;
    for (int64_t i = 0; i < described; i++) {
        terms[i].scale = given.scales ? given.scales[rows.begin + i] : given.scale;
        terms[i].zero_point =
            (given.zero_points ? given.zero_points[rows.begin + i] : given.zero_point) + shift;
    }
    if (from->packed_stride || from->needs_sums)
        pack_rows_of_codes(from, rows, packed, terms);
}
