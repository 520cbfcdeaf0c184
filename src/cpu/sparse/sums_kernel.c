/* The gradients of selections. Each sum starts from its first term, so that a single term keeps its bits. */
#include "cpu/sparse/select_kernels.h"
#include "cpu/vec/columns.h"

enum { TERMS_AHEAD = 8, MOST_PREFETCHED = 512 }; /* the second counts the bytes of each term */

/* The terms of one target: either places in an array, or blocks of columns. */
typedef struct terms {
    const char *array;
    const int64_t *places;
    const kerni_column_block *blocks;
    int64_t scale; /* the stride of the array, or the row of the blocks */
    int64_t count;
} terms;

KERNI_INLINE const char *term_at(bool are_blocks, const terms *t, int64_t k)
{
    return are_blocks ? t->blocks[k].from + t->scale * t->blocks[k].stride_bytes
                      : t->array + t->places[k] * t->scale;
}

/* Computes up to four `vectors` of the target, from `col` on. Each vector has `count` columns. */
VEC_INLINE void sum_panel(kern_dtype type, bool are_blocks, const terms *t, int64_t col, int vectors,
                          int64_t count, char *to)
{
    vf32 sums[4];
    UNROLL
    for (int v = 0; v < vectors; v++)
        sums[v] = load_columns(type, term_at(are_blocks, t, 0), col + v * VEC_LANES, count);
    for (int64_t k = 1; k < t->count; k++) {
        const char *term = term_at(are_blocks, t, k);
        UNROLL
        for (int v = 0; v < vectors; v++)
            sums[v] = vf32_add(sums[v], load_columns(type, term, col + v * VEC_LANES, count));
    }
    UNROLL
    for (int v = 0; v < vectors; v++)
        store_columns(type, to, col + v * VEC_LANES, count, sums[v]);
}

VEC_INLINE void sum_target(kern_dtype type, bool are_blocks, const terms *t, int64_t width, char *to)
{
    int64_t col = 0;
    for (; col + 4 * VEC_LANES <= width; col += 4 * VEC_LANES)
        sum_panel(type, are_blocks, t, col, 4, VEC_LANES, to);
    for (; col + VEC_LANES <= width; col += VEC_LANES)
        sum_panel(type, are_blocks, t, col, 1, VEC_LANES, to);
    if (col < width)
        sum_panel(type, are_blocks, t, col, 1, width - col, to);
}

VEC_INLINE void sum_targets(kern_dtype type, const kerni_sums *s, kerni_span targets)
{
    const int64_t size = kerni_dtype_size(type), last_term = s->firsts[targets.end] - 1;
    for (int64_t i = targets.begin; i < targets.end; i++) {
        const int64_t width = s->offsets ? (s->offsets[i + 1] - s->offsets[i]) * s->width : s->width;
        if (width == 0)
            continue;
        char *to = s->targets + (s->offsets ? s->offsets[i] : i) * s->stride_bytes;
        const int64_t first = s->firsts[i], count = s->firsts[i + 1] - first;
        for (int64_t k = first; k < first + kerni_min(count, TERMS_AHEAD); k++)
            vec_prefetch_run(s->terms,
                             s->places[kerni_min(k + TERMS_AHEAD, last_term)] * s->term_stride_bytes,
                             kerni_min(width * size, MOST_PREFETCHED));
        const terms t = {
            .array = s->terms, .places = s->places + first, .scale = s->term_stride_bytes, .count = count};
        if (count == 0)
            memset(to, 0, (size_t)(width * size));
        else
            sum_target(type, false, &t, width, to);
    }
}

void VEC_KERNEL(sum_terms)(const kerni_sums *sums, kerni_span targets)
{
    const kerni_sums own = *sums; /* a copy that no store can alias */
    if (own.type == KERN_F32)
        sum_targets(KERN_F32, &own, targets);
    else if (own.type == KERN_F16)
        sum_targets(KERN_F16, &own, targets);
    else
        sum_targets(KERN_BF16, &own, targets);
}

VEC_INLINE void sum_row(kern_dtype type, const kerni_columns_job *job, int64_t row)
{
    const kerni_column_block *const end = job->blocks + job->block_count;
    for (terms t = {.blocks = job->blocks, .scale = row}; t.blocks < end; t.blocks += t.count) {
        for (t.count = 1; t.blocks + t.count < end && t.blocks[t.count].start == t.blocks->start;)
            t.count++;
        sum_target(type, true, &t, t.blocks->bytes / kerni_dtype_size(type),
                   kerni_row(&job->dst, row) + t.blocks->start);
    }
}

void VEC_KERNEL(sum_columns)(const kerni_columns_job *job, kerni_span rows)
{
    for (int64_t row = rows.begin; row < rows.end; row++) {
        if (job->dst.format == KERN_ROW_F32)
            sum_row(KERN_F32, job, row);
        else if (job->dst.format == KERN_ROW_F16)
            sum_row(KERN_F16, job, row);
        else
            sum_row(KERN_BF16, job, row);
    }
}
