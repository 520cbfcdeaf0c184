/* Min/max on the raw bits of floats. Read as integers, non-negative floats sort upward and negative ones
 * downward, so three integer extremes determine the min and the max. Unlike float instructions, integer
 * comparisons order -0 below +0, keep NaNs, and need no conversion of f16 or bf16.
 *
 * Throughout this file, `size` is the bytes of an element and so of a lane: 2 or 4. */
#ifndef KERNI_CPU_QUANTIZE_EXTREMES_H
#define KERNI_CPU_QUANTIZE_EXTREMES_H

#include "cpu/features.h"
#include "cpu/vec/vec.h"

/* The extremes that each lane has seen. */
typedef struct extremes {
    vint signed_max;   /* the largest value, if any is non-negative */
    vint unsigned_max; /* the smallest value, if any is negative */
    vint unsigned_min; /* the smallest value if none is negative, and the largest if all are */
} extremes;

VEC_INLINE extremes extremes_of(vint v) { return (extremes){v, v, v}; }

VEC_INLINE extremes merge(int64_t size, extremes a, extremes b)
{
    return (extremes){vint_max_signed(size, a.signed_max, b.signed_max),
                      vint_max_unsigned(size, a.unsigned_max, b.unsigned_max),
                      vint_min_unsigned(size, a.unsigned_min, b.unsigned_min)};
}

/* Adds the vector at `p` to the extremes. */
VEC_INLINE extremes include(int64_t size, extremes e, const char *p)
{
    e = merge(size, e, extremes_of(vint_load_once(p)));
    return (extremes){vint_pin(e.signed_max), vint_pin(e.unsigned_max), vint_pin(e.unsigned_min)};
}

/* Reduces the extremes of all lanes into lane 0. */
VEC_INLINE extremes fold_lanes(int64_t size, extremes e)
{
    UNROLL
    for (int log = 5; log >= 1; log--) {
        int bytes = 1 << log;
        if (bytes < VEC_BYTES && bytes >= size)
            e = merge(size, e,
                      (extremes){vint_fold(e.signed_max, bytes), vint_fold(e.unsigned_max, bytes),
                                 vint_fold(e.unsigned_min, bytes)});
    }
    return e;
}

VEC_INLINE bool has_both_signs(int64_t size, extremes e)
{
    e = fold_lanes(size, e);
    return (vint_first(e.unsigned_max) & ~vint_first(e.signed_max)) >> (8 * size - 1) & 1;
}

/* Loads less than a vector, and fills the other lanes with the first element. */
VEC_INLINE vint load_short(int64_t size, const char *p, int64_t bytes)
{
    uint32_t first = 0;
    memcpy(&first, p, (size_t)size);
    vint fill = vint_splat((int32_t)(size == 4 ? first : first * 0x10001));
    return vint_xor(vint_load_part(p, bytes), vint_xor(fill, vint_and(fill, vint_front_mask(bytes))));
}

/* Adds four pairs of vectors that lie `spacing` bytes apart to the extremes, and repeats that every `step`
 * bytes within `bytes`. */
VEC_INLINE extremes scan(int64_t size, extremes e, const char *at, int64_t bytes, int64_t spacing,
                         int64_t step, bool need_unsigned_min)
{
    extremes even = e, odd = e;
    for (const char *end = at + bytes; at < end; at += step) {
        UNROLL
        for (int64_t run = 0; run < 4; run++) {
            even = include(size, even, at + run * spacing);
            odd = include(size, odd, at + run * spacing + VEC_BYTES);
        }
    }
    extremes all = merge(size, even, odd);
    return (extremes){all.signed_max, all.unsigned_max,
                      need_unsigned_min ? all.unsigned_min : e.unsigned_min};
}

/* Scans a row that is too short to repay the set-up of scan(). Seeing an element twice does no harm, so the
 * last vector overlaps the one before. */
VEC_INLINE extremes extremes_of_short_row(int64_t size, const char *row, int64_t bytes)
{
    if (bytes < VEC_BYTES)
        return extremes_of(load_short(size, row, bytes));
    const char *last = row + bytes - VEC_BYTES;
    extremes e = extremes_of(vint_load_once(row));
    for (row += VEC_BYTES; row + VEC_BYTES < last; row += 2 * VEC_BYTES)
        e = merge(size, e, include(size, extremes_of(vint_load_once(row)), row + VEC_BYTES));
    if (row < last)
        e = include(size, e, row);
    return include(size, e, last);
}

enum { LONG_ROW_BYTES = 4096 };

VEC_INLINE extremes extremes_of_row(int64_t size, const char *row, int64_t bytes)
{
    enum { TWO_VECTORS = 2 * VEC_BYTES, SAMPLE_BYTES = 128 };
    if (bytes < LONG_ROW_BYTES)
        return extremes_of_short_row(size, row, bytes);
    const char *aligned = row + (kerni_bytes_to_align(row, VEC_BYTES) & -size), *end = row + bytes;
    int64_t quarter = (end - aligned) / 4 & -TWO_VECTORS;
    extremes e =
        scan(size, extremes_of(vint_load_once(row)), aligned, SAMPLE_BYTES, quarter, TWO_VECTORS, true);
    /* On most CPUs, four distant runs keep more loads from memory in flight than a single run does. */
    const bool one_run = kerni_on_zen4();
    const char *rest = one_run ? aligned : aligned + SAMPLE_BYTES;
    const int64_t span = one_run ? 4 * quarter : quarter - SAMPLE_BYTES;
    const int64_t spacing = one_run ? TWO_VECTORS : quarter, step = one_run ? 4 * TWO_VECTORS : TWO_VECTORS;
    /* If a sample of the row has both signs, the rest can skip `unsigned_min`, a third of the work. */
    if (has_both_signs(size, e))
        e = scan(size, e, rest, span, spacing, step, false);
    else
        e = scan(size, e, rest, span, spacing, step, true);
    for (const char *at = aligned + 4 * quarter; at < end - VEC_BYTES; at += VEC_BYTES)
        e = include(size, e, at);
    return include(size, e, end - VEC_BYTES);
}

/* Deals the lanes of `a` and `b` out to two vectors, so that lanes which belong to the same row line up. Each
 * of `a` and `b` holds `width` bytes' worth of rows, a lane each. Wide vectors shuffle within segments for as
 * long as they can, since that is cheaper. */
VEC_INLINE void line_up(int64_t size, int64_t width, vint a, vint b, vint *first, vint *second)
{
#if VEC_BYTES > 16
    (void)size;
    if (width < 16) {
        *first = vint_zip_low(width, a, b);
        *second = vint_zip_high(width, a, b);
    } else {
        vint_deinterleave_segments(a, b, first, second);
    }
#else
    (void)width;
    vint_deinterleave(size, a, b, first, second);
#endif
}

/* Halves the lanes that each row of `a` and of `b` has, so that all those rows fit one vector. Once each row
 * has one lane left, the rows are in their order. */
VEC_INLINE extremes fold_pair(int64_t size, int64_t rows_in_each, extremes a, extremes b)
{
    const int64_t width = rows_in_each * size;
    extremes first, second;
    line_up(size, width, a.signed_max, b.signed_max, &first.signed_max, &second.signed_max);
    line_up(size, width, a.unsigned_max, b.unsigned_max, &first.unsigned_max, &second.unsigned_max);
    line_up(size, width, a.unsigned_min, b.unsigned_min, &first.unsigned_min, &second.unsigned_min);
    return merge(size, first, second);
}

/* Applies fold_pair() to e[0 .. count) until one is left, overwriting `e`. `count` is a power of two up to
 * 8. */
VEC_INLINE extremes fold_all(int64_t size, int64_t rows_in_each, extremes *e, int64_t count)
{
    UNROLL
    for (int level = 1; level <= 3; level++) {
        UNROLL
        for (int64_t i = 0; i < 4; i++)
            if (i < count >> level)
                e[i] = fold_pair(size, rows_in_each << (level - 1), e[2 * i], e[2 * i + 1]);
    }
    return e[0];
}

/* `count` rows of `bytes` each, `stride` bytes apart. */
typedef struct short_rows {
    const char *x;
    int64_t count, bytes, stride;
    bool prefetch;
    bool in_order;   /* prefetch in the order of memory, which suits rows without gaps */
    int64_t ahead;   /* the prefetch distance, in bytes */
    bool one_by_one; /* read each row to its end before the next, and prefetch nothing */
} short_rows;

VEC_INLINE void prefetch_later(int64_t group, const short_rows *rows, const char *const *row, int64_t k,
                               int64_t at)
{
    if (rows->prefetch && rows->in_order)
        vec_prefetch_near(row[0], rows->ahead + at * group + k * VEC_BYTES);
    else if (rows->prefetch)
        vec_prefetch_near(row[k], rows->ahead + at);
}

VEC_INLINE void include_group(int64_t size, int64_t group, const short_rows *rows, const char *const *row,
                              int64_t at, extremes *e)
{
    UNROLL
    for (int64_t k = 0; k < group; k++) {
        prefetch_later(group, rows, row, k, at);
        e[k] = include(size, e[k], row[k] + at);
    }
}

/* Scans `group` rows, at most four, from row `first` on. Reading them side by side spreads the cost of the
 * loop. */
VEC_INLINE extremes extremes_of_group(int64_t size, int64_t group, const short_rows *rows, int64_t first)
{
    const int64_t last = rows->bytes - VEC_BYTES;
    const char *row[4], *next = rows->x + first * rows->stride;
    extremes e[4];
    if (rows->one_by_one) {
        UNROLL
        for (int64_t k = 0; k < group; k++)
            e[k] = k == 0 || first + k < rows->count
                       ? extremes_of_short_row(size, next + k * rows->stride, rows->bytes)
                       : e[0];
        return fold_all(size, 1, e, group);
    }
    UNROLL
    for (int64_t k = 0; k < group; k++) {
        row[k] = next;
        next += first + k + 1 < rows->count ? rows->stride : 0;
        prefetch_later(group, rows, row, k, 0);
        e[k] = extremes_of(last < 0 ? load_short(size, row[k], rows->bytes) : vint_load_once(row[k]));
    }
    for (int64_t at = VEC_BYTES; at < last; at += VEC_BYTES)
        include_group(size, group, rows, row, at, e);
    if (last > 0)
        include_group(size, group, rows, row, last, e);
    return fold_all(size, 1, e, group);
}

/* Gives lane i the extremes of row `first` + i. Lanes past the last row repeat an earlier row. Folding rows
 * together takes a third of the shuffles that folding each row alone does. */
VEC_INLINE extremes extremes_of_rows(int64_t size, const short_rows *rows, int64_t first,
                                     bool need_unsigned_min)
{
    const int64_t width = VEC_BYTES / size, group = kerni_min(4, width);
    extremes groups[8], e = extremes_of(vint_splat(0));
    for (int64_t i = 0, r = first; i < width / group; i++, r += group) {
        if (r < rows->count)
            e = extremes_of_group(size, group, rows, r);
        groups[i].signed_max = e.signed_max;
        groups[i].unsigned_max = e.unsigned_max;
        groups[i].unsigned_min = need_unsigned_min ? e.unsigned_min : e.signed_max;
    }
    return fold_all(size, group, groups, width / group);
}

/* Turns the bits of f32 values into keys, which sort as signed integers, and back. */
VEC_INLINE vint flip_keys(vint bits)
{
    return vint_xor(bits, vint_and(vint_shift_right(bits, 31), vint_splat(INT32_MAX)));
}

VEC_INLINE vint load_keys(kern_dtype type, const void *p)
{
    return flip_keys(vf32_bits(vf32_load_as(type, p)));
}

/* Computes the keys of the least and the greatest value from VEC_LANES of each stored extreme. Every extreme
 * is an element of the data, so a candidate that does not apply never wins. */
VEC_INLINE void load_range(kern_dtype type, const char *signed_max, const char *unsigned_max,
                           const char *unsigned_min, vint *lowest, vint *highest)
{
    vint either = load_keys(type, unsigned_min);
    *lowest = vint_min_signed(4, either, load_keys(type, unsigned_max));
    *highest = vint_max_signed(4, either, load_keys(type, signed_max));
}

#endif
