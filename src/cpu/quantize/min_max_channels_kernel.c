/* The ranges of a tile's rows or columns. */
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
