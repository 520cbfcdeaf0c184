/* Min/max that skips infinities and NaNs. It is seldom needed, so vectorizing is left to the compiler. */
#include "cpu/quantize/observer/kernels.h"
#include "cpu/vec/vec.h"

/* What one value adds to a count and a range. A value that is not finite adds neutral elements. */
typedef struct term {
    int32_t count, lowest, highest;
} term;

KERNI_INLINE term term_at(int64_t size, int32_t infinity, const char *x, int64_t i)
{
    uint32_t word;
    uint16_t half;
    memcpy(size == 4 ? (void *)&word : &half, x + i * size, (size_t)size);
    const int32_t bits = (int32_t)(size == 4 ? word : (uint32_t)half << 16), key = kerni_flip_key(bits);
    const int32_t finite = -((bits & INT32_MAX) < infinity);
    return (term){-finite, (key & finite) | (INT32_MAX & ~finite), (key & finite) | (INT32_MIN & ~finite)};
}

KERNI_INLINE void scan_row(int64_t size, int32_t infinity, const char *row, int64_t cols, kerni_finite found,
                           int64_t entry)
{
    int32_t lowest = found.lowest[entry], highest = found.highest[entry];
    int64_t count = 0;
#pragma omp simd reduction(min : lowest) reduction(max : highest) reduction(+ : count)
    for (int64_t i = 0; i < cols; i++) {
        const term t = term_at(size, infinity, row, i);
        count += t.count;
        lowest = t.lowest < lowest ? t.lowest : lowest;
        highest = t.highest > highest ? t.highest : highest;
    }
    found.counts[entry] += count;
    found.lowest[entry] = lowest;
    found.highest[entry] = highest;
}

KERNI_INLINE void scan_columns(int64_t size, int32_t infinity, const char *row, int64_t cols,
                               kerni_finite found)
{
    VECTORIZE
    for (int64_t i = 0; i < cols; i++) {
        const term t = term_at(size, infinity, row, i);
        found.counts[i] += t.count;
        found.lowest[i] = t.lowest < found.lowest[i] ? t.lowest : found.lowest[i];
        found.highest[i] = t.highest > found.highest[i] ? t.highest : found.highest[i];
    }
}

/* The bits of +inf, aligned to the top of 32 bits. */
static int32_t infinity_of(kern_dtype type) { return type == KERN_F16 ? 0x7c000000 : 0x7f800000; }

static const char *row_of(kern_dtype type, const char *x, const kerni_tile *tile, int64_t row)
{
    return x + (tile->offset + row * tile->stride) * kerni_dtype_size(type);
}

void VEC_KERNEL(finite_rows)(kern_dtype type, const char *x, const kerni_tile *tile, kerni_finite found)
{
    for (int64_t r = 0; r < tile->rows; r++) {
        if (type == KERN_F32)
            scan_row(4, infinity_of(type), row_of(type, x, tile, r), tile->cols, found, r);
        else
            scan_row(2, infinity_of(type), row_of(type, x, tile, r), tile->cols, found, r);
    }
}

void VEC_KERNEL(finite_columns)(kern_dtype type, const char *x, const kerni_tile *tile, kerni_finite found)
{
    for (int64_t r = 0; r < tile->rows; r++) {
        if (type == KERN_F32)
            scan_columns(4, infinity_of(type), row_of(type, x, tile, r), tile->cols, found);
        else
            scan_columns(2, infinity_of(type), row_of(type, x, tile, r), tile->cols, found);
    }
}
