/* Quantizes rows of f32 for I8 weights, each by itself. A row becomes
 *
 *     unit * (scale * (codes - zero point) + offset + its outliers)
 *
 * A row is first coded by its whole range, and the codes are counted as they are made. Mostly the counts
 * prove that the row has neither outliers nor an offset. refine() takes the rest. */
#include <math.h>
#include <stdlib.h>

#include "cpu/linear/kernels.h"
#include "cpu/vec/blocks.h"
#include "cpu/vec/bytes.h"

/* Codes are near each other if they are at most this far apart. */
enum { NEAR_CODES = 7 };

/* Up to this magnitude, the sum of a row's products with codes stays finite, whatever its offset. A larger
 * row is divided by LARGE_UNIT. */
#define MOST_MAGNITUDE 0x1p102F
#define LARGE_UNIT 0x1p26F
/* A narrower range would have a subnormal scale. */
#define LEAST_WIDTH 0x1p-118F

/* Codes for a row, and what they show. */
typedef struct coding {
    uint32_t largest; /* the bits of the largest magnitude */
    /* These are 0 if the row is too small or too large for codes, or not finite. Its codes are then 0 too. */
    float scale, inverse;
    int32_t zero_point;
    int32_t resolved; /* how many values are certain to be KERNI_TYPICAL_SHARE of the largest */
    float offset;     /* a value that most lie near, or 0 */
} coding;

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

/* Rounds a number of steps. Adding 1.5 * 2^23 leaves the integer in the low bits, with no call to libm. */
KERNI_INLINE int32_t nearest_integer(float steps)
{
    return (int32_t)kerni_f32_bits(steps + 0x1.8p23F) - (int32_t)kerni_f32_bits(0x1.8p23F);
}

/* Spreads the codes over the row's range. */
VEC_INLINE coding choose_coding(const char *row, int64_t n)
{
    float min, max;
    find_range(row, n, &min, &max);
    coding c = {.largest = (uint32_t)kerni_max(kerni_f32_bits(min) & INT32_MAX, kerni_f32_bits(max))};
    const float width = max - min;
    if (c.largest <= kerni_f32_bits(MOST_MAGNITUDE) && width >= LEAST_WIDTH) {
        c.scale = width / UINT8_MAX;
        c.inverse = UINT8_MAX / width;
        c.zero_point = nearest_integer(-min * c.inverse);
    }
    return c;
}

/* The codes that are at most `distance` from `code`. */
VEC_INLINE byte_range codes_around(int64_t code, int64_t distance)
{
    int64_t first = kerni_max(code - distance, 0), last = kerni_min(code + distance, UINT8_MAX);
    /* gcc would compute these in vector registers, where they are slower. */
    VEC_OPAQUE(first);
    VEC_OPAQUE(last);
    return bytes_from_to(first, last);
}

/* Returns the value at `place` if over half the codes are near its own, and within a quarter of that one's
 * distance from the zero point. Otherwise it returns 0. The padding has the zero point, so it never counts.
 */
KERNI_NOINLINE float offset_at(const char *row, int64_t n, const uint8_t *codes, int32_t zero_point,
                               int64_t place)
{
    const int64_t distance = kerni_min(abs(codes[place] - zero_point) / 4, NEAR_CODES);
    const byte_range near = codes_around(codes[place], distance);
    int64_t count = 0;
    for (int64_t i = 0; i < n; i += VEC_BYTES)
        count += vint_count_bytes(vint_load(codes + i), near);
    return 2 * count > n ? kerni_float_at(KERN_F32, row, place) : 0;
}

/* Returns a value that most of the row lies near, or 0. Of three samples, two are then likely to be near each
 * other. Their places avoid the round numbers where structured rows have their odd values. */
KERNI_INLINE float find_offset(const char *row, int64_t n, const uint8_t *codes, int32_t zero_point)
{
    const int64_t a = n * 23 >> 7, b = n * 61 >> 7, c = n * 107 >> 7;
    const bool a_agrees = (abs(codes[a] - codes[b]) <= NEAR_CODES) | (abs(codes[a] - codes[c]) <= NEAR_CODES),
               b_agrees = abs(codes[b] - codes[c]) <= NEAR_CODES;
    const int64_t place = a_agrees ? a : b;
    if (__builtin_expect((a_agrees | b_agrees) & (abs(codes[place] - zero_point) >= 4), 0))
        return offset_at(row, n, codes, zero_point, place);
    return 0;
}

VEC_INLINE vint quantize_block(const char *from, int64_t count, vf32 inverse, vint zero_points)
{
    const floats x = load_floats(KERN_F32, from, count);
    ints q;
    EACH_VECTOR (k)
        q.v[k] = vf32_to_i32(vf32_mul(x.v[k], inverse));
    return vint_pack_bytes(KERN_U8, vint_add_i16(vint_pack_i16(q.v[0], q.v[1]), zero_points),
                           vint_add_i16(vint_pack_i16(q.v[2], q.v[3]), zero_points));
}

/* Writes whole blocks of codes, and fills in the rest of `c`. */
VEC_INLINE void write_codes(const char *row, int64_t n, coding *c, uint8_t *codes)
{
    if (c->scale == 0) {
        memset(codes, 0, (size_t)kerni_round_up(n, BLOCK));
        return;
    }
    const vf32 inverse = vf32_splat(c->inverse);
    const vint zero_points = vint_splat(c->zero_point * 0x10001); /* in every 16-bit lane */
    const byte_range near_zero = codes_around(
        c->zero_point, nearest_integer(kerni_f32_from_bits(c->largest) * c->inverse * KERNI_TYPICAL_SHARE));
    int64_t i = 0, unresolved = 0;
    for (; i < n; i += BLOCK) {
        const vint block = __builtin_expect(i + BLOCK <= n, 1)
                               ? quantize_block(row + 4 * i, BLOCK, inverse, zero_points)
                               : quantize_block(row + 4 * i, n - i, inverse, zero_points);
        vint_store(codes + i, block);
        unresolved += vint_count_bytes(block, near_zero);
    }
    c->resolved = (int32_t)(i - unresolved);
    c->offset = find_offset(row, n, codes, c->zero_point);
}

/* Narrowing saturates, so only a zero gives a byte of 0. */
VEC_INLINE int64_t count_zeros_of_block(const char *from, int64_t count)
{
    const floats x = load_floats(KERN_F32, from, count);
    const vint bytes = vint_pack_bytes(KERN_U8, vint_pack_i16(vf32_magnitude(x.v[0]), vf32_magnitude(x.v[1])),
                                       vint_pack_i16(vf32_magnitude(x.v[2]), vf32_magnitude(x.v[3])));
    return vint_count_bytes(bytes, bytes_from_to(0, 0));
}

VEC_INLINE int64_t typical_rank_of(const char *row, int64_t n)
{
    int64_t i = 0, zeros = 0;
    for (; i < n; i += BLOCK)
        zeros += __builtin_expect(i + BLOCK <= n, 1) ? count_zeros_of_block(row + 4 * i, BLOCK)
                                                     : count_zeros_of_block(row + 4 * i, n - i);
    return kerni_typical_rank(n, i - zeros);
}

/* ---- Rows that may need extras ---- */

/* A row on its way through refine(). */
typedef struct refinement {
    const char *values; /* what the codes stand for: at first the row, and later `scratch->kept` */
    int64_t n, typical_rank;
    uint8_t *codes;
    coding coding;
    bool has_codes; /* whether write_codes() has run for `values` */
    const kerni_packer_scratch *scratch;
    kerni_row_extras *extras;
} refinement;

KERNI_NOINLINE void code_values(refinement *r, const char *values)
{
    coding c = choose_coding(values, r->n);
    write_codes(values, r->n, &c, r->codes);
    r->values = values;
    r->coding = c;
    r->has_codes = true;
}

/* Sets outliers aside, and codes what is left. If that is too small for codes, it all joins them: even a
 * subnormal's product with a code is exact. */
static void set_outliers_aside(refinement *r)
{
    kerni_row_extras *extras = r->extras;
    while (r->coding.scale > 0 && r->coding.resolved < r->typical_rank) {
        const kerni_outlier_search search = {.row = r->values,
                                             .n = r->n,
                                             .largest = r->coding.largest,
                                             .typical_rank = r->typical_rank,
                                             .kept = r->scratch->kept,
                                             .levels = r->scratch->levels};
        const int64_t found = VEC_KERNEL(find_outliers)(&search, extras->outliers + extras->count);
        if (found == 0)
            break;
        extras->count += (int32_t)found;
        code_values(r, (const char *)search.kept);
        if (search.largest - r->coding.largest < KERNI_OUTLIER_SEARCH_DEPTH)
            break;
        r->typical_rank = typical_rank_of(r->values, r->n);
    }
    if (!r->has_codes)
        code_values(r, r->values);
    for (int64_t i = 0; r->coding.scale == 0 && r->coding.largest > 0 && i < r->n; i++) {
        const float value = kerni_float_at(KERN_F32, r->values, i);
        if (value != 0)
            extras->outliers[extras->count++] = (kerni_outlier){.input = (int32_t)i, .value = value};
    }
}

/* Starts again with the values times a power of two, less an offset. The outliers so far stay aside, so an
 * offset does not widen the range. */
KERNI_NOINLINE void start_again(refinement *r, float factor, float offset)
{
    float *kept = r->scratch->kept;
    for (int64_t i = 0; i < r->n; i += VEC_LANES) {
        const vf32 x = vf32_from_bits(vint_load_up_to(r->values + 4 * i, 4 * (r->n - i)));
        vf32_store(kept + i, vf32_sub(vf32_mul(x, vf32_splat(factor)), vf32_splat(offset)));
    }
    for (int64_t i = 0; i < r->extras->count; i++) {
        r->extras->outliers[i].value -= offset;
        kept[r->extras->outliers[i].input] = 0;
    }
    code_values(r, (const char *)kept);
    r->typical_rank = typical_rank_of(r->values, r->n);
}

/* Leaves the row with its final codes. Returns whether it needs its extras. */
KERNI_NOINLINE bool refine(refinement *r)
{
    kerni_row_extras *extras = r->extras;
    *extras = (kerni_row_extras){.unit = 1};
    if (r->coding.largest >= KERNI_F32_INFINITY) {
        code_values(r, r->values);
        r->coding.scale = NAN;
        return false;
    }
    if (r->coding.largest > kerni_f32_bits(MOST_MAGNITUDE)) {
        extras->unit = LARGE_UNIT;
        start_again(r, 1 / LARGE_UNIT, 0);
    }
    set_outliers_aside(r);
    if (r->coding.offset != 0) {
        extras->offset = r->coding.offset;
        start_again(r, 1, extras->offset);
        set_outliers_aside(r);
    }
    extras->has_only_outliers = extras->offset == 0 && extras->unit == 1;
    return extras->count > 0 || !extras->has_only_outliers;
}

/* Fills in a row's terms, given its first coding. Returns false if there is no room for its extras. */
VEC_INLINE bool quantize_row(const char *row, int64_t n, coding c, uint8_t *codes, kerni_row_terms *terms,
                             kerni_packer_scratch *scratch)
{
    /* Rows with outliers come in runs, and their first codes would be wasted. The results are the same. */
    const bool has_codes = !scratch->expects_outliers;
    if (has_codes)
        write_codes(row, n, &c, codes);
    terms->scale = c.scale;
    terms->zero_point = c.zero_point;
    terms->extras = NULL;
    if (c.resolved >= kerni_typical_rank(n, n) && c.offset == 0)
        return true;
    const int64_t typical_rank = typical_rank_of(row, n);
    if (has_codes && c.resolved >= typical_rank && c.offset == 0)
        return true;
    if (scratch->extras_room < kerni_extras_bytes(n))
        return false;
    refinement r = {.values = row,
                    .n = n,
                    .typical_rank = typical_rank,
                    .codes = codes,
                    .coding = c,
                    .has_codes = has_codes,
                    .scratch = scratch,
                    .extras = scratch->extras};
    if (refine(&r)) {
        terms->extras = r.extras;
        scratch->extras = (kerni_row_extras *)(r.extras->outliers + r.extras->count);
        scratch->extras_room -= kerni_extras_bytes(r.extras->count);
    }
    scratch->expects_outliers = r.extras->count > 0;
    terms->scale = r.coding.scale;
    terms->zero_point = r.coding.zero_point;
    return true;
}

int64_t VEC_KERNEL(quantize_rows)(const kerni_activations *from, kerni_span rows, uint8_t *codes,
                                  int64_t codes_stride, kerni_row_terms *terms, kerni_packer_scratch *scratch)
{
    const int64_t n = from->inputs, stride = from->stride;
    const char *row = from->data + rows.begin * stride;
    for (int64_t first = rows.begin; first < rows.end; first += KERNI_ROWS_AT_ONCE) {
        const int64_t count = kerni_min(KERNI_ROWS_AT_ONCE, rows.end - first);
        coding codings[KERNI_ROWS_AT_ONCE];
        for (int64_t i = 0; i < count; i++)
            codings[i] = choose_coding(row + i * stride, n);
        for (int64_t i = 0; i < count; i++, row += stride, codes += codes_stride, terms++)
            if (!quantize_row(row, n, codings[i], codes, terms, scratch))
                return first + i;
    }
    return rows.end;
}
