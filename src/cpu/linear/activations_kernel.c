/* The activation packer for I8 weights: stores codes in the format that a microkernel reads. See kernels.h.
 */
#include "cpu/linear/kernels.h"
#include "cpu/vec/dot.h"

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

/* Packs dynamic rows whose u8 codes are not all that the microkernel needs. */
KERNI_NOINLINE int64_t pack_floats(const kerni_activations *a, kerni_span rows, char *packed,
                                   kerni_row_terms *terms, kerni_packer_scratch *scratch)
{
    const bool is_direct = a->format == KERNI_ACTIVATIONS_U8;
    const int64_t stride = is_direct ? a->packed_stride : kerni_round_up(a->inputs, KERNI_LINE);
    for (int64_t first = rows.begin; first < rows.end; first += KERNI_ROWS_AT_ONCE) {
        const kerni_span run = {first, kerni_min(first + KERNI_ROWS_AT_ONCE, rows.end)};
        uint8_t *codes = is_direct ? (uint8_t *)packed : scratch->codes;
        const int64_t end = VEC_KERNEL(quantize_rows)(a, run, codes, stride, terms, scratch);
        for (int64_t r = first; r < end; r++, codes += stride, packed += a->packed_stride, terms++) {
            pack_codes(a, codes, is_direct ? NULL : packed, terms);
            terms->zero_point += zero_point_shift(a);
        }
        if (end < run.end)
            return end;
    }
    return rows.end;
}

KERNI_NOINLINE void pack_rows_of_codes(const kerni_activations *from, kerni_span rows, char *packed,
                                       kerni_row_terms *terms)
{
    const kerni_activations a = *from; /* which no store can alias */
    for (int64_t r = rows.begin; r < rows.end; r++, packed += a.packed_stride, terms++)
        pack_codes(&a, (const uint8_t *)a.data + r * a.stride, a.packed_stride ? packed : NULL, terms);
}

int64_t VEC_KERNEL(pack_activations)(const kerni_activations *from, kerni_span rows, char *packed,
                                     kerni_row_terms *terms, kerni_packer_scratch *scratch)
{
    if (from->type == KERN_F32 && from->format == KERNI_ACTIVATIONS_U8 && !from->needs_sums)
        return VEC_KERNEL(quantize_rows)(from, rows, (uint8_t *)packed, from->packed_stride, terms, scratch);
    if (from->type == KERN_F32)
        return pack_floats(from, rows, packed, terms, scratch);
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
    return rows.end;
}
