#define VEC_ALWAYS_INLINE
#include "cpu/quantize/extremes.h"
#include "cpu/quantize/kernels.h"
#include "cpu/vec/blocks.h"

/* The extremes of each row or column of a tile, in the tensor's type. */
typedef struct extremes_table {
    _Alignas(KERNI_LINE) char signed_max[4 * KERNI_TILE_COLS];
    char unsigned_max[4 * KERNI_TILE_COLS];
    char unsigned_min[4 * KERNI_TILE_COLS];
} extremes_table;

VEC_INLINE extremes load_extremes(const extremes_table *table, int64_t at)
{
    return (extremes){vint_load(table->signed_max + at), vint_load(table->unsigned_max + at),
                      vint_load(table->unsigned_min + at)};
}

VEC_INLINE void store_extremes(extremes_table *table, int64_t at, extremes e)
{
    vint_store(table->signed_max + at, e.signed_max);
    vint_store(table->unsigned_max + at, e.unsigned_max);
    vint_store(table->unsigned_min + at, e.unsigned_min);
}

/* Widens [lowest[i], highest[i]] to hold entry i of the table, for `count` entries. */
KERNI_NOINLINE void widen_ranges(kern_dtype type, const extremes_table *table, int64_t count,
                                 kerni_key *lowest, kerni_key *highest)
{
    for (int64_t i = 0; i < count; i += VEC_LANES) {
        int64_t at = i * kerni_dtype_size(type), bytes = 4 * (count - i);
        vint low, high;
        load_range(type, table->signed_max + at, table->unsigned_max + at, table->unsigned_min + at, &low,
                   &high);
        vint_store_up_to(lowest + i, vint_min_signed(4, low, vint_load_up_to(lowest + i, bytes)), bytes);
        vint_store_up_to(highest + i, vint_max_signed(4, high, vint_load_up_to(highest + i, bytes)), bytes);
    }
}

VEC_INLINE int32_t key_of_first(kern_dtype type, vint v)
{
    uint32_t bits = vint_first(v);
    return kerni_flip_key((int32_t)kerni_f32_bits(kerni_float_at(type, &bits, 0)));
}

/* widen_ranges() for a single row. */
VEC_INLINE void widen_range(int64_t size, kern_dtype type, extremes e, kerni_key *lowest, kerni_key *highest)
{
    e = fold_lanes(size, e);
    int32_t either = key_of_first(type, e.unsigned_min);
    *lowest = (int32_t)kerni_min(*lowest, kerni_min(either, key_of_first(type, e.unsigned_max)));
    *highest = (int32_t)kerni_max(*highest, kerni_max(either, key_of_first(type, e.signed_max)));
}

void VEC_KERNEL(min_max_run)(kern_dtype type, const char *x, int64_t n, kerni_key *lowest, kerni_key *highest)
{
#ifdef VEC_HALF_WIDTH_KERNEL
    /* A Zen 4 reads memory a tenth faster in vectors of 256 bits. */
    if (kerni_on_zen4() && kerni_exceeds_cache(n * kerni_dtype_size(type))) {
        VEC_HALF_WIDTH_KERNEL(min_max_run)(type, x, n, lowest, highest);
        return;
    }
#endif
    if (type == KERN_F32)
        widen_range(4, KERN_F32, extremes_of_row(4, x, 4 * n), lowest, highest);
    else
        widen_range(2, type, extremes_of_row(2, x, 2 * n), lowest, highest);
}

#if VEC_LANES > 1

KERNI_NOINLINE kern_status range_of_any_f32(const void *x, int64_t n, float *min, float *max)
{
    kerni_key lowest = KERNI_PLUS_INFINITY_KEY, highest = KERNI_MINUS_INFINITY_KEY;
    VEC_KERNEL(min_max_run)(KERN_F32, x, n, &lowest, &highest);
    kerni_keys_to_floats(&lowest, &highest);
    memcpy(min, &lowest, sizeof *min);
    memcpy(max, &highest, sizeof *max);
    return KERN_OK;
}

/* Reduces the two maxima of all lanes. With its sign flipped, the unsigned one sorts as the signed one does,
 * so they can share a vector and its shuffles. */
VEC_INLINE void fold_maxima(extremes e, uint32_t *signed_max, uint32_t *unsigned_max)
{
    const vint flipped = vint_xor(e.unsigned_max, vint_splat(INT32_MIN));
    vint pairs =
        vint_max_signed(4, vint_zip_low(4, e.signed_max, flipped), vint_zip_high(4, e.signed_max, flipped));
    UNROLL
    for (int log = 5; log >= 3; log--)
        if (1 << log < VEC_BYTES)
            pairs = vint_max_signed(4, pairs, vint_fold(pairs, 1 << log));
    *signed_max = vint_first(pairs);
    *unsigned_max = vint_first(vint_fold(pairs, 4)) ^ (uint32_t)INT32_MIN;
}

/* The two maxima are the whole answer for values of both signs. Only values of one sign take a second pass,
 * for their `unsigned_min`. */
kern_status VEC_KERNEL(min_max_flat)(const void *x, int64_t n, float *min, float *max)
{
#ifdef VEC_HALF_WIDTH_KERNEL
    if (n < VEC_LANES)
        return VEC_HALF_WIDTH_KERNEL(min_max_flat)(x, n, min, max);
#endif
    if (__builtin_expect(n < VEC_LANES || n >= LONG_ROW_BYTES / 4, 0))
        return range_of_any_f32(x, n, min, max);
    const uint32_t sign = (uint32_t)INT32_MIN;
    uint32_t least, most;
    fold_maxima(extremes_of_short_row(4, x, 4 * n), &most, &least);
    if (__builtin_expect(most > KERNI_F32_INFINITY || (least ^ sign) > KERNI_F32_INFINITY, 0)) {
        if ((most & ~sign) > KERNI_F32_INFINITY || (least & ~sign) > KERNI_F32_INFINITY)
            return range_of_any_f32(x, n, min, max); /* there is a NaN */
        const uint32_t nearest_to_zero =
            vint_first(fold_lanes(4, extremes_of_short_row(4, x, 4 * n)).unsigned_min);
        if (most & sign)
            most = nearest_to_zero;
        else
            least = nearest_to_zero;
    }
    memcpy(min, &least, sizeof *min);
    memcpy(max, &most, sizeof *max);
    return KERN_OK;
}

#endif

VEC_INLINE void scan_rows(int64_t size, const char *x, int64_t rows, const kerni_tile *tile,
                          extremes_table *table)
{
    const int64_t bytes = tile->cols * size, stride = tile->stride * size;
    const int64_t ahead = (1024 / stride + 1) * 4 * stride; /* whole groups of four rows, and over 4 KiB */
    const short_rows all = {.x = x,
                            .count = rows,
                            .bytes = bytes,
                            .stride = stride,
                            .prefetch = !kerni_on_zen4(),
                            .in_order = true,
                            .ahead = ahead};
    for (int64_t r = 0; r < rows; r += VEC_BYTES / size)
        store_extremes(table, r * size, extremes_of_rows(size, &all, r, true));
}

void VEC_KERNEL(min_max_rows)(kern_dtype type, const char *x, const kerni_tile *tile, kerni_key *lowest,
                              kerni_key *highest)
{
    const int64_t size = kerni_dtype_size(type), stride = tile->stride * size;
    x += tile->offset * size;
    int64_t r = 0;
    /* Short rows are scanned together, a lane each, as long as they fill three quarters of the lanes.
     * That reads four rows side by side, which a Zen 4 is slow at unless they are close. */
    const int64_t short_bytes = kerni_on_zen4() ? LONG_ROW_BYTES / 2 : LONG_ROW_BYTES;
    while (tile->cols * size < short_bytes && 4 * (tile->rows - r) * size >= 3 * VEC_BYTES) {
        int64_t rows = kerni_min(tile->rows - r, KERNI_TILE_COLS);
        if (4 * (rows * size % VEC_BYTES) < 3 * VEC_BYTES)
            rows -= rows % (VEC_BYTES / size);
        extremes_table table;
        if (size == 4)
            scan_rows(4, x + r * stride, rows, tile, &table);
        else
            scan_rows(2, x + r * stride, rows, tile, &table);
        widen_ranges(type, &table, rows, lowest + r, highest + r);
        r += rows;
    }
    for (; r < tile->rows; r++)
        VEC_KERNEL(min_max_run)(type, x + r * stride, tile->cols, lowest + r, highest + r);
}

enum { ROWS_AT_ONCE = 8 };

/* Adds the vector at byte `at` of ROWS_AT_ONCE rows to the table. A row may be listed more than once. */
VEC_INLINE void include_rows(int64_t size, extremes_table *table, const char *const *rows, int64_t at,
                             int64_t bytes)
{
    extremes e = load_extremes(table, at);
    UNROLL
    for (int64_t k = 0; k < ROWS_AT_ONCE; k++)
        e = merge(size, e, extremes_of(vint_load_up_to(rows[k] + at, bytes)));
    store_extremes(table, at, e);
}

VEC_INLINE void scan_columns(int64_t size, const char *x, const kerni_tile *tile, extremes_table *table)
{
    const int64_t bytes = tile->cols * size, stride = tile->stride * size, last_row = tile->rows - 1;
    x += tile->offset * size;
    for (int64_t at = 0; at < bytes; at += VEC_BYTES)
        store_extremes(table, at, extremes_of(vint_load_up_to(x + at, bytes - at)));
    /* The rows that are read together each come from their own part of the tile, so that memory sees long
     * runs. */
    const int64_t part = (last_row + ROWS_AT_ONCE - 1) / ROWS_AT_ONCE;
    for (int64_t r = 1; r <= part; r++) {
        const char *rows[ROWS_AT_ONCE];
        UNROLL
        for (int64_t k = 0; k < ROWS_AT_ONCE; k++)
            rows[k] = x + kerni_min(r + k * part, last_row) * stride;
        int64_t at = 0;
        for (; at + VEC_BYTES <= bytes; at += VEC_BYTES)
            include_rows(size, table, rows, at, VEC_BYTES);
        if (at < bytes)
            include_rows(size, table, rows, at, bytes % VEC_BYTES);
    }
}

void VEC_KERNEL(min_max_columns)(kern_dtype type, const char *x, const kerni_tile *tile, kerni_key *lowest,
                                 kerni_key *highest)
{
    extremes_table table;
    if (type == KERN_F32)
        scan_columns(4, x, tile, &table);
    else
        scan_columns(2, x, tile, &table);
    widen_ranges(type, &table, tile->cols, lowest, highest);
}
