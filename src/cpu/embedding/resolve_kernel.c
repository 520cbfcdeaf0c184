/* Checks offsets, and turns indices into the rows' addresses or keys. So the loops that read rows know
 * nothing of index types, bounds or remapping. */
#include "cpu/embedding/kernels.h"
#include "cpu/vec/vec.h"

/* Both fast loops work on 64-bit lanes, and gather sign bits that would show a fault. Their last vector
 * overlaps the one before. */
enum { WORDS = VEC_BYTES > 8 ? VEC_BYTES / 8 : 1 };
typedef uint64_t vwords __attribute__((vector_size(8 * WORDS)));

KERNI_INLINE vwords load_indices(kern_dtype type, const void *array, int64_t i)
{
    vwords r;
    UNROLL
    for (int k = 0; k < WORDS; k++)
        r[k] = (uint64_t)kerni_index_at(type, array, i + k);
    return r;
}

KERNI_INLINE uint64_t any_lane(vwords x)
{
    uint64_t all = 0;
    UNROLL
    for (int k = 0; k < WORDS; k++)
        all |= x[k];
    return all;
}

/* A word holds two i32. The lower borrows from the upper only if it is at fault itself. */
KERNI_INLINE vwords drops_at(const char *offsets, int64_t size)
{
    const vwords next = load_indices(KERN_I64, offsets + size, 0);
    return next | (next - load_indices(KERN_I64, offsets, 0));
}

bool VEC_KERNEL(ascend)(kern_dtype type, const void *offsets, kerni_span span)
{
    const int64_t size = kerni_dtype_size(type), last = span.end * size - (int64_t)sizeof(vwords);
    if (last >= span.begin * size) {
        vwords drops = drops_at((const char *)offsets + last, size);
        for (int64_t at = span.begin * size; at < last; at += sizeof drops)
            drops |= drops_at((const char *)offsets + at, size);
        return (any_lane(drops) & (UINT64_C(1) << 63 | (uint64_t)(type == KERN_I32) << 31)) == 0;
    }
    bool ascends = true;
    for (int64_t i = span.begin; i < span.end; i++)
        ascends &= kerni_index_at(type, offsets, i) <= kerni_index_at(type, offsets, i + 1);
    return ascends;
}

/* Both are below 2^32. Few CPUs multiply whole 64-bit lanes quickly. */
KERNI_INLINE vwords times(vwords index, uint64_t step)
{
#if VEC_LANES > 1
    return (vwords)vint_mul_even((vint)index, vint_splat((int32_t)step));
#else
    return index * step;
#endif
}

KERNI_INLINE vwords resolve_at(kern_dtype type, const char *indices, int64_t i, uint64_t rows,
                               kerni_row_words how, uint64_t *words)
{
    const vwords index = load_indices(type, indices, i), found = how.base + times(index, how.step);
    memcpy(words + i, &found, sizeof found);
    return index | (rows - 1 - index);
}

/* The usual case, in which every index is a row. Returns false if it is not this one. */
KERNI_INLINE bool resolve_rows(kern_dtype type, const char *indices, int64_t n, int64_t rows,
                               kerni_row_words how, uint64_t *words)
{
    vwords outside = {0};
    for (int64_t i = 0; i < n - WORDS; i += WORDS)
        outside |= resolve_at(type, indices, i, (uint64_t)rows, how, words);
    return any_lane(outside | resolve_at(type, indices, n - WORDS, (uint64_t)rows, how, words)) >> 63 == 0;
}

bool VEC_KERNEL(resolve)(const kern_bags *bags, const kern_table *table, kerni_span positions,
                         const kerni_row_words *how, uint64_t *words, int64_t *bad)
{
    const int64_t n = positions.end - positions.begin;
    const kern_dtype type = bags->index_type;
    if (n == 0)
        return false;
    const char *indices = (const char *)bags->indices + positions.begin * kerni_dtype_size(type);
    if (table->remap_count == 0 && n >= WORDS && ((uint64_t)table->rows.count | how->step) <= UINT32_MAX &&
        (type == KERN_I32 ? resolve_rows(KERN_I32, indices, n, table->rows.count, *how, words)
                          : resolve_rows(KERN_I64, indices, n, table->rows.count, *how, words)))
        return false;
    const kern_table own = *table; /* copies that no store can alias */
    const kerni_row_words to = *how;
    int64_t bad_here = 0;
    for (int64_t i = 0; i < n; i++) {
        const int64_t row = kerni_row_of_index(&own, kerni_index_at(type, indices, i));
        bad_here += row == KERNI_BAD_INDEX;
        words[i] = row < 0 ? to.none : to.base + (uint64_t)row * to.step;
    }
    *bad += bad_here;
    return true;
}
