/* Quantizes rows of f32 for I8 weights, each by itself. A row becomes
 *
 *     unit * (scale * (codes - zero point) + offset + its outliers)
 *
 * A row is first coded by its whole range, and the codes are counted as they are made. Mostly the counts show
 * that those codes serve, and the row needs neither unit nor offset nor outliers. refine() takes the rest. */
#include <math.h>
#include <stdlib.h>

#include "cpu/linear/kernels.h"
#include "cpu/vec/blocks.h"
#include "cpu/vec/bytes.h"

enum {
    /* A value is resolved if its code is at least this far from the zero point. */
    RESOLVED_CODES = 16,
    /* A row has a common offset if over half its codes lie within a quarter of one code's distance from the
     * zero point, and within this many codes. */
    CLUSTER_CODES = 7
};

/* Up to this magnitude, the sum of a row's products with codes stays finite, whatever its offset. A larger
 * row is divided by LARGE_UNIT. */
#define MOST_MAGNITUDE 0x1p102F
#define LARGE_UNIT 0x1p26F
/* A narrower range would have a subnormal scale. */
#define LEAST_WIDTH 0x1p-118F

/* Codes for a row, and how well they serve. */
typedef struct coding {
    uint32_t largest; /* the bits of the largest magnitude */
    float scale,
        inverse; /* 0 if the row is too small or too large for codes, or not finite; its codes are then 0 */
    int32_t zero_point;
    int64_t resolved; /* how many values are */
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

/* The median of three values, which stands in for the row's. Their places avoid the round numbers where
 * structured rows have their odd values. */
KERNI_INLINE float sample_median(const char *row, int64_t n)
{
    const float a = kerni_float_at(KERN_F32, row, n * 23 >> 7),
                b = kerni_float_at(KERN_F32, row, n * 61 >> 7),
                c = kerni_float_at(KERN_F32, row, n * 107 >> 7);
    const float low = a < b ? a : b, high = a > b ? a : b, capped = high < c ? high : c;
    return low > capped ? low : capped;
}

/* The codes that are at most `distance` from `code`. */
VEC_INLINE byte_range codes_around(int64_t code, int64_t distance)
{
    return bytes_from_to(kerni_max(code - distance, 0), kerni_min(code + distance, UINT8_MAX));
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

/* Writes whole blocks of codes, and fills in the rest of `c`. The padding has the zero point, so it is
 * neither resolved nor near an offset. */
VEC_INLINE void write_codes(const char *row, int64_t n, coding *c, uint8_t *codes)
{
    if (c->scale == 0) {
        memset(codes, 0, (size_t)kerni_round_up(n, BLOCK));
        return;
    }
    const vf32 inverse = vf32_splat(c->inverse);
    const vint zero_points = vint_splat(c->zero_point * 0x10001); /* in every 16-bit lane */
    const float middle = sample_median(row, n);
    const int64_t middle_steps = kerni_min(nearest_integer(middle * c->inverse), UINT8_MAX - c->zero_point),
                  cluster = kerni_min(llabs(middle_steps) / 4, CLUSTER_CODES);
    const byte_range near_zero = codes_around(c->zero_point, RESOLVED_CODES - 1),
                     near_middle = codes_around(c->zero_point + middle_steps, cluster);
    int64_t i = 0, unresolved = 0, clustered = 0;
    for (; i < n; i += BLOCK) {
        const vint block = __builtin_expect(i + BLOCK <= n, 1)
                               ? quantize_block(row + 4 * i, BLOCK, inverse, zero_points)
                               : quantize_block(row + 4 * i, n - i, inverse, zero_points);
        vint_store(codes + i, block);
        unresolved += vint_count_bytes(block, near_zero);
        clustered += vint_count_bytes(block, near_middle);
    }
    c->resolved = i - unresolved;
    if (__builtin_expect((2 * clustered > n) & (cluster > 0), 0))
        c->offset = middle;
}

/* ---- Rows that their first codes do not serve ---- */

/* A row on its way through refine(). */
typedef struct refinement {
    const char *values; /* what the codes stand for: at first the row, and later `scratch->kept` */
    int64_t n;
    uint8_t *codes;
    coding coding;
    const kerni_packer_scratch *scratch;
    kerni_row_extras *extras;
} refinement;

/* Makes new codes, for what is now in `scratch->kept`. */
KERNI_NOINLINE void code_again(refinement *r)
{
    r->values = (const char *)r->scratch->kept;
    coding c = choose_coding(r->values, r->n);
    write_codes(r->values, r->n, &c, r->codes);
    r->coding = c;
}

VEC_INLINE int64_t count_nonzeros(const char *row, int64_t n)
{
    vint counts = vint_splat(0);
    for (int64_t at = 0; at < 4 * n; at += VEC_BYTES) {
        const vint magnitudes = vf32_magnitude(vf32_from_bits(vint_load_up_to(row + at, 4 * n - at)));
        counts = vint_add(counts, vint_min_unsigned(4, magnitudes, vint_splat(1)));
    }
    UNROLL
    for (int log = 5; log >= 2; log--)
        if (1 << log < VEC_BYTES)
            counts = vint_add(counts, vint_fold(counts, 1 << log));
    return vint_first(counts);
}

/* Sets outliers aside unless the typical value is resolved. If what is left is too small for codes, it all
 * joins them: even a subnormal's product with a code is exact. */
static void set_outliers_aside(refinement *r)
{
    kerni_row_extras *extras = r->extras;
    for (bool is_done = false; !is_done && r->coding.scale > 0;) {
        const kerni_outlier_search search = {.row = r->values,
                                             .n = r->n,
                                             .largest = r->coding.largest,
                                             .typical_rank =
                                                 kerni_typical_rank(r->n, count_nonzeros(r->values, r->n)),
                                             .kept = r->scratch->kept,
                                             .levels = r->scratch->levels};
        if (r->coding.resolved >= search.typical_rank)
            return;
        const int64_t found = VEC_KERNEL(find_outliers)(&search, extras->outliers + extras->count);
        if (found == 0)
            return;
        extras->count += found;
        code_again(r);
        is_done = search.largest - r->coding.largest < KERNI_OUTLIER_SEARCH_DEPTH;
    }
    for (int64_t i = 0; r->coding.scale == 0 && r->coding.largest > 0 && i < r->n; i++) {
        const float value = kerni_float_at(KERN_F32, r->values, i);
        if (value != 0)
            extras->outliers[extras->count++] = (kerni_outlier){.input = (int32_t)i, .value = value};
    }
}

/* Sets `scratch->kept` to the values times a power of two, less an offset. */
VEC_INLINE void transform(const refinement *r, float factor, float offset)
{
    for (int64_t i = 0; i < r->n; i += VEC_LANES) {
        const vf32 x = vf32_from_bits(vint_load_up_to(r->values + 4 * i, 4 * (r->n - i)));
        vf32_store(r->scratch->kept + i, vf32_sub(vf32_mul(x, vf32_splat(factor)), vf32_splat(offset)));
    }
}

/* Takes the offset from every value, so that the codes are spent on their differences. The outliers so far
 * stay aside, so the range does not grow. */
static void remove_offset(refinement *r)
{
    kerni_row_extras *extras = r->extras;
    extras->offset = r->coding.offset;
    transform(r, 1, extras->offset);
    for (int64_t i = 0; i < extras->count; i++) {
        extras->outliers[i].value -= extras->offset;
        r->scratch->kept[extras->outliers[i].input] = 0;
    }
    code_again(r);
}

/* Returns whether the row needs its extras. */
KERNI_NOINLINE bool refine(refinement *r)
{
    kerni_row_extras *extras = r->extras;
    *extras = (kerni_row_extras){.unit = 1};
    if (r->coding.largest >= KERNI_F32_INFINITY) {
        r->coding.scale = NAN;
        return false;
    }
    if (r->coding.largest > kerni_f32_bits(MOST_MAGNITUDE)) {
        extras->unit = LARGE_UNIT;
        transform(r, 1 / LARGE_UNIT, 0);
        code_again(r);
    }
    set_outliers_aside(r);
    if (r->coding.offset != 0) {
        remove_offset(r);
        set_outliers_aside(r);
    }
    return extras->count > 0 || extras->offset != 0 || extras->unit != 1;
}

int64_t VEC_KERNEL(quantize_rows)(const kerni_activations *from, kerni_span rows, uint8_t *codes,
                                  int64_t codes_stride, kerni_row_terms *terms, kerni_packer_scratch *scratch)
{
    const int64_t n = from->inputs, stride = from->stride, enough_resolved = kerni_typical_rank(n, n);
    const char *row = from->data + rows.begin * stride;
    for (int64_t first = rows.begin; first < rows.end; first += KERNI_ROWS_AT_ONCE) {
        const int64_t count = kerni_min(KERNI_ROWS_AT_ONCE, rows.end - first);
        coding codings[KERNI_ROWS_AT_ONCE];
        for (int64_t i = 0; i < count; i++)
            codings[i] = choose_coding(row + i * stride, n);
        for (int64_t i = 0; i < count; i++, row += stride, codes += codes_stride, terms++) {
            coding c = codings[i];
            write_codes(row, n, &c, codes);
            terms->extras = NULL;
            if (c.resolved < enough_resolved || c.offset != 0) {
                if (scratch->extras_room < kerni_extras_bytes(n))
                    return first + i;
                refinement r = {.values = row,
                                .n = n,
                                .codes = codes,
                                .coding = c,
                                .scratch = scratch,
                                .extras = scratch->extras};
                if (refine(&r)) {
                    terms->extras = r.extras;
                    scratch->extras = (kerni_row_extras *)(r.extras->outliers + r.extras->count);
                    scratch->extras_room -= kerni_extras_bytes(r.extras->count);
                }
                c = r.coding;
            }
            terms->scale = c.scale;
            terms->zero_point = c.zero_point;
        }
    }
    return rows.end;
}
