/* Min/max on the raw bits. As integers, non-negative floats sort upward and negative ones downward, so three
 * integer extremes hold both answers. They also order -0 below +0 and keep NaNs, which float instructions do
 * not, and they need no conversion of f16 or bf16. */
#include "cpu/quantize/kernels.h"
#include "cpu/vec/blocks.h"

typedef struct extremes {
    vint signed_max;   /* the largest value, if any is non-negative */
    vint unsigned_max; /* the smallest value, if any is negative */
    vint unsigned_min; /* otherwise the missing one */
} extremes;

VEC_INLINE extremes extremes_of(vint v) { return (extremes){v, v, v}; }

VEC_INLINE extremes merge(int64_t size, extremes a, extremes b)
{
    return (extremes){vint_max_signed(size, a.signed_max, b.signed_max), vint_max_unsigned(size, a.unsigned_max, b.unsigned_max),
                      vint_min_unsigned(size, a.unsigned_min, b.unsigned_min)};
}

VEC_INLINE extremes include(int64_t size, extremes e, const char *p) { return merge(size, e, extremes_of(vint_load(p))); }

/* Leaves the extremes of all lanes in the first. */
VEC_INLINE extremes fold_lanes(int64_t size, extremes e)
{
    UNROLL
    for (int log = 5; log >= 1; log--) {
        int bytes = 1 << log;
        if (bytes < VEC_BYTES && bytes >= size)
            e = merge(size, e, (extremes){vint_fold(e.signed_max, bytes), vint_fold(e.unsigned_max, bytes), vint_fold(e.unsigned_min, bytes)});
    }
    return e;
}

VEC_INLINE bool first_is_negative(int64_t size, vint v) { return vint_first(v) >> (8 * size - 1) & 1; }

/* Loads less than a vector, and fills the other lanes with the first element. */
VEC_INLINE vint load_short(int64_t size, const char *p, int64_t bytes)
{
    static const int64_t ones_then_zeros[16] = {-1, -1, -1, -1, -1, -1, -1, -1};
    uint32_t first = 0;
    memcpy(&first, p, (size_t)size);
    vint fill = vint_splat((int32_t)(size == 4 ? first : first * 0x10001));
    vint loaded = vint_load((const char *)ones_then_zeros + 64 - bytes);
    return vint_xor(vint_load_part(p, bytes), vint_xor(fill, vint_and(fill, loaded)));
}

/* Takes in the steps of four vectors from `at` up to `end`. */
VEC_INLINE extremes scan(int64_t size, extremes e, const char *at, const char *end, bool need_unsigned_min)
{
    extremes even = e, odd = e;
    for (; at < end; at += 4 * VEC_BYTES) {
        even = include(size, include(size, even, at), at + 2 * VEC_BYTES);
        odd = include(size, include(size, odd, at + VEC_BYTES), at + 3 * VEC_BYTES);
    }
    extremes all = merge(size, even, odd);
    return (extremes){all.signed_max, all.unsigned_max, need_unsigned_min ? all.unsigned_min : e.unsigned_min};
}

/* Looking at an element twice does no harm, so the first and last vectors simply overlap the aligned rest. */
VEC_INLINE extremes extremes_of_row(int64_t size, const char *row, int64_t bytes)
{
    enum { STEP = 4 * VEC_BYTES, SAMPLE = 1024 };
    if (bytes < VEC_BYTES)
        return extremes_of(load_short(size, row, bytes));
    const char *last = row + bytes - VEC_BYTES;
    extremes e = include(size, extremes_of(vint_load(row)), last);
    const char *at = row + VEC_BYTES - ((int64_t)((uintptr_t)row % VEC_BYTES) & -size);
    const char *steps_end = at + (row + bytes - at) / STEP * STEP;
    if (bytes >= 8 * SAMPLE) {
        /* Once both signs have turned up, a third of the work is moot. */
        extremes sample = fold_lanes(size, scan(size, e, at, at + SAMPLE, true));
        if (first_is_negative(size, sample.unsigned_max) && !first_is_negative(size, sample.signed_max)) {
            e = scan(size, e, at, steps_end, false);
            at = steps_end;
        }
    }
    e = scan(size, e, at, steps_end, true);
    for (at = steps_end; at < last; at += VEC_BYTES)
        e = include(size, e, at);
    return e;
}

VEC_INLINE int32_t key_of_first(kern_dtype type, vint v)
{
    uint32_t bits = vint_first(v);
    return kerni_flip_key((int32_t)kerni_f32_bits(kerni_float_at(type, &bits, 0)));
}

/* All three extremes are elements of the row, so a wrong candidate never wins. */
VEC_INLINE void min_max_rows(int64_t size, kern_dtype type, const char *x, const kerni_tile *tile, kerni_key *lowest, kerni_key *highest)
{
    const int64_t rows = tile->rows, bytes = tile->cols * size, stride = tile->stride * size;
    x += tile->offset * size;
    for (int64_t r = 0; r < rows; r++) {
        extremes e = fold_lanes(size, extremes_of_row(size, x + r * stride, bytes));
        int32_t either = key_of_first(type, e.unsigned_min);
        lowest[r] = (int32_t)kerni_min(lowest[r], kerni_min(either, key_of_first(type, e.unsigned_max)));
        highest[r] = (int32_t)kerni_max(highest[r], kerni_max(either, key_of_first(type, e.signed_max)));
    }
}

void VEC_KERNEL(min_max_rows)(kern_dtype type, const char *x, const kerni_tile *tile, kerni_key *lowest, kerni_key *highest)
{
    if (type == KERN_F32)
        min_max_rows(4, KERN_F32, x, tile, lowest, highest);
    else
        min_max_rows(2, type, x, tile, lowest, highest);
}

/* The extremes of each column of a tile, in the tensor's type. */
typedef struct column_extremes {
    _Alignas(KERNI_LINE) char signed_max[4 * KERNI_TILE_COLS];
    char unsigned_max[4 * KERNI_TILE_COLS];
    char unsigned_min[4 * KERNI_TILE_COLS];
} column_extremes;

/* Takes in the vector at byte `at` of four rows, some of which may be the same row. */
VEC_INLINE void include_rows(int64_t size, column_extremes *c, const char *const rows[4], int64_t at, int64_t bytes)
{
    extremes e = {vint_load(c->signed_max + at), vint_load(c->unsigned_max + at), vint_load(c->unsigned_min + at)};
    EACH_VECTOR(k)
        e = merge(size, e, extremes_of(bytes == VEC_BYTES ? vint_load(rows[k] + at) : vint_load_part(rows[k] + at, bytes)));
    vint_store(c->signed_max + at, e.signed_max);
    vint_store(c->unsigned_max + at, e.unsigned_max);
    vint_store(c->unsigned_min + at, e.unsigned_min);
}

VEC_INLINE void scan_columns(int64_t size, const char *x, const kerni_tile *tile, column_extremes *c)
{
    const int64_t bytes = tile->cols * size, last_row = tile->rows - 1;
    x += tile->offset * size;
    for (int64_t at = 0; at < bytes; at += VEC_BYTES) {
        vint first = bytes - at >= VEC_BYTES ? vint_load(x + at) : vint_load_part(x + at, bytes - at);
        vint_store(c->signed_max + at, first);
        vint_store(c->unsigned_max + at, first);
        vint_store(c->unsigned_min + at, first);
    }
    for (int64_t r = 1; r <= last_row; r += 4) {
        const char *rows[4];
        EACH_VECTOR(k)
            rows[k] = x + kerni_min(r + k, last_row) * tile->stride * size;
        int64_t at = 0;
        for (; at + VEC_BYTES <= bytes; at += VEC_BYTES)
            include_rows(size, c, rows, at, VEC_BYTES);
        if (at < bytes)
            include_rows(size, c, rows, at, bytes - at);
    }
}

KERNI_NOINLINE ints load_keys(kern_dtype type, const char *p, int64_t count)
{
    floats x = load_floats(type, p, count);
    ints keys;
    EACH_VECTOR(k) {
        vint bits = vf32_bits(x.v[k]);
        keys.v[k] = vint_xor(bits, vint_and(vint_shift_right(bits, 31), vint_splat(INT32_MAX)));
    }
    return keys;
}

void VEC_KERNEL(min_max_columns)(kern_dtype type, const char *x, const kerni_tile *tile, kerni_key *lowest, kerni_key *highest)
{
    column_extremes c;
    if (type == KERN_F32)
        scan_columns(4, x, tile, &c);
    else
        scan_columns(2, x, tile, &c);

    for (int64_t col = 0; col < tile->cols; col += BLOCK) {
        int64_t count = kerni_min(BLOCK, tile->cols - col), at = col * kerni_dtype_size(type);
        ints either = load_keys(type, c.unsigned_min + at, count);
        ints low = load_keys(type, c.unsigned_max + at, count), old_low = load_ints(KERN_I32, lowest + col, count);
        ints high = load_keys(type, c.signed_max + at, count), old_high = load_ints(KERN_I32, highest + col, count);
        EACH_VECTOR(k) {
            low.v[k] = vint_min_signed(4, old_low.v[k], vint_min_signed(4, either.v[k], low.v[k]));
            high.v[k] = vint_max_signed(4, old_high.v[k], vint_max_signed(4, either.v[k], high.v[k]));
        }
        store_packed((destination){(char *)(lowest + col), count, false}, 4, low);
        store_packed((destination){(char *)(highest + col), count, false}, 4, high);
    }
}
