/* The first pass of the backward: notes each lookup's row and gradient, and changes no table. */
#include "cpu/embedding/backward_kernels.h"
#include "cpu/embedding/largest.h"
#include "cpu/embedding/prefetch.h"
#include "cpu/embedding/words.h"
#include "cpu/vec/columns.h"
#include "cpu/vec/row_sum.h"

/* A dot product asks for its row so many lookups early, and a copy for its gradient so many bags early. */
enum { ROWS_AHEAD = 32, BAGS_AHEAD = 16 };

/* Copies a vector of indices to `words`, whose bits in `tag_mask` stay. A sign bit of the result is set if an
 * index is not a row. */
KERNI_INLINE vwords copy_indices(kern_dtype type, const void *indices, int64_t position, uint64_t rows,
                                 uint64_t tag_mask, uint64_t *words)
{
    const vwords index = load_indices(type, indices, position);
    const vwords tagged = (load_indices(KERN_I64, words, 0) & tag_mask) | (index & ~tag_mask);
    memcpy(words, &tagged, sizeof tagged);
    return index | (rows - 1 - index);
}

/* For at least WORDS positions, whose last vector overlaps the one before it. Returns whether every index is
 * a row, as it usually is. */
KERNI_INLINE bool copy_rows(kern_dtype type, const void *indices, kerni_span positions, uint64_t rows,
                            uint64_t tag_mask, uint64_t *words)
{
    const int64_t last = positions.end - positions.begin - WORDS;
    vwords outside = {0};
    for (int64_t i = 0; i < last; i += WORDS)
        outside |= copy_indices(type, indices, positions.begin + i, rows, tag_mask, words + i);
    outside |= copy_indices(type, indices, positions.begin + last, rows, tag_mask, words + last);
    return any_lane(outside) >> 63 == 0;
}

/* Writes each position's row to `words`, whose bits in `tag_mask` stay; or the table's `count`, which sorts
 * last, if it names none. Returns the number of bad indices. */
static int64_t find_rows(const kern_bags *bags, const kern_table *shared_table, kerni_span positions,
                         uint64_t tag_mask, uint64_t *words)
{
    const kern_table table = *shared_table; /* a copy that no store can alias */
    const uint64_t rows = (uint64_t)table.rows.count;
    if (table.remap_count == 0 && positions.end - positions.begin >= WORDS &&
        (bags->index_type == KERN_I32 ? copy_rows(KERN_I32, bags->indices, positions, rows, tag_mask, words)
                                      : copy_rows(KERN_I64, bags->indices, positions, rows, tag_mask, words)))
        return 0;
    int64_t bad = 0;
    for (int64_t i = positions.begin; i < positions.end; i++, words++) {
        const int64_t row = kerni_row_of_index(&table, kerni_index_at(bags->index_type, bags->indices, i));
        bad += row == KERNI_BAD_INDEX;
        *words = (*words & tag_mask) | (row < 0 ? rows : (uint64_t)row);
    }
    return bad;
}

VEC_INLINE vint stage_columns(kern_dtype type, const char *from, float *to, int64_t col, int64_t count,
                              float limit, float scale, vint largest)
{
    const vf32 x = load_columns(type, from, col, count);
    store_columns(KERN_F32, to, col, count,
                  kerni_times(scale, limit < INFINITY ? kerni_clamp_gradient(x, limit) : x));
    return with_magnitudes(largest, x);
}

/* Copies a gradient as f32, clamped to `limit` and times `scale`. Returns `largest` with its magnitudes. */
VEC_INLINE vint stage_row(kern_dtype type, const char *from, float *to, int64_t dim, float limit, float scale,
                          vint largest)
{
    int64_t col = 0;
    for (; col + VEC_LANES <= dim; col += VEC_LANES)
        largest = stage_columns(type, from, to, col, VEC_LANES, limit, scale, largest);
    return col < dim ? stage_columns(type, from, to, col, dim - col, limit, scale, largest) : largest;
}

/* Copies the gradient of a bag of `length` positions, unless `copy` is NULL. Returns where to read it. */
static const char *stage_gradient(const kerni_collect_work *work, int64_t feature, int64_t bag, float *copy,
                                  int64_t length, vint *largest)
{
    const kerni_lookup_job *job = &work->job->lookup;
    const char *gradient = kerni_bag_values(job, feature, bag);
    if (!copy)
        return gradient;
    const kern_dtype type = (kern_dtype)job->matrix.format;
    const int64_t dim = kerni_table_of(job, feature)->rows.dim;
    kerni_prefetch_row(
        KERNI_TO_L2,
        kerni_address((uintptr_t)gradient + BAGS_AHEAD * (uint64_t)kerni_bag_stride_bytes(job, feature)),
        dim * kerni_dtype_size(type));
    *largest = stage_row(type, gradient, copy, dim, work->job->max_gradient,
                         job->bags.pooling == KERN_POOL_MEAN ? 1 / (float)length : 1, *largest);
    return (const char *)copy;
}

VEC_INLINE float dot(kern_dtype type, const char *row, const char *gradient, int64_t dim)
{
    vf32 partial[SUM_VECTORS];
    EACH_SUM_VECTOR (k)
        partial[k] = vf32_splat(0);
    for (int64_t col = 0; col < dim; col += VEC_LANES) {
        const int64_t count = kerni_min(dim - col, VEC_LANES);
        partial[0] = vf32_fma(load_columns(type, row, col, count),
                              load_columns(KERN_F32, gradient, col, count), partial[0]);
        rotate(partial);
    }
    return total_of(partial) + 0; /* tiers differ in the padding that they add, which may turn -0 to +0 */
}

/* The gradients of the sample weights of a bag's `n` lookups. The first `known` words still hold only rows.
 */
static void find_weight_gradients(const kern_rows *rows, const uint64_t *words, int64_t n, int64_t known,
                                  const char *gradient, float *found)
{
    const int64_t row_bytes = kerni_layout(rows->format, rows->dim).bytes;
    for (int64_t i = 0; i < n; i++) {
        if (i + ROWS_AHEAD < known && words[i + ROWS_AHEAD] < (uint64_t)rows->count)
            kerni_prefetch_row(KERNI_TO_L2, kerni_row(rows, (int64_t)words[i + ROWS_AHEAD]), row_bytes);
        found[i] =
            words[i] == (uint64_t)rows->count
                ? 0
                : dot((kern_dtype)rows->format, kerni_row(rows, (int64_t)words[i]), gradient, rows->dim);
    }
}

/* Sets the word of each of the bags' positions to `tag`, which grows by `step` from one bag to the next. A
 * bag's last stores run on into later bags, so that most bags take the same branches. */
KERNI_INLINE void tag_positions(kern_dtype type, const void *offsets, kerni_part bags, uint64_t tag,
                                uint64_t step, uint64_t *words)
{
    enum { AT_ONCE = 8 };
    const int64_t first = kerni_index_at(type, offsets, bags.begin),
                  count = kerni_index_at(type, offsets, bags.end) - first;
    for (int64_t bag = bags.begin, i = 0; bag < bags.end; bag++, tag += step) {
        const int64_t end = kerni_index_at(type, offsets, bag + 1) - first;
        const vwords tags = (vwords){0} + tag;
        if (end + AT_ONCE <= count) {
            do {
                UNROLL
                for (int64_t k = 0; k < AT_ONCE; k += WORDS)
                    memcpy(words + i + k, &tags, sizeof tags);
            } while ((i += AT_ONCE) < end);
        }
        for (; i < end; i++)
            words[i] = tag;
        i = end;
    }
}

/* For pooled bags with offsets that need nothing but their words. */
static int64_t collect_words(const kerni_lookup_job *job, kerni_part part, int64_t first_number,
                             uint64_t *words)
{
    const kern_table *table = kerni_table_of(job, part.feature);
    const uint64_t step = UINT64_C(1) << kerni_row_bits(table);
    if (job->bags.offset_type == KERN_I32)
        tag_positions(KERN_I32, job->bags.offsets, part, (uint64_t)first_number * step, step, words);
    else
        tag_positions(KERN_I64, job->bags.offsets, part, (uint64_t)first_number * step, step, words);
    return find_rows(&job->bags, table,
                     (kerni_span){kerni_offset(job, part.begin), kerni_offset(job, part.end)}, ~(step - 1),
                     words);
}

int64_t VEC_KERNEL(collect)(void *state, kerni_part part, int32_t share)
{
    const kerni_collect_work *work = state;
    const kerni_lookup_job *job = &work->job->lookup;
    const kern_table *table = kerni_table_of(job, part.feature);
    const kerni_feature_lookups own = work->features[part.feature];
    const kerni_span positions = {kerni_bag_start(job, part.begin), kerni_bag_start(job, part.end)};
    const int64_t row_bits = kerni_row_bits(table), first_bag = kerni_whole_feature(job, part.feature).begin;
    uint64_t *words = own.words + (positions.begin - kerni_feature_start(job, part.feature));
    if (job->bags.offsets && job->bags.pooling != KERN_POOL_NONE && !own.staged && !work->bag_of_position &&
        !work->job->sample_weight_gradient)
        return collect_words(job, part, own.first_bag + part.begin - first_bag, words);
    const int64_t bad = find_rows(&job->bags, table, positions, 0, words);
    int64_t *bag_of_position = work->bag_of_position;
    vint largest = vint_splat((int32_t)work->largest_staged[share]);
    for (int64_t bag = part.begin, position = positions.begin; position < positions.end; bag++) {
        const int64_t n = kerni_bag_start(job, bag + 1) - position, number = own.first_bag + bag - first_bag;
        if (n == 0)
            continue;
        const char *gradient =
            stage_gradient(work, part.feature, bag,
                           own.staged ? own.staged + (bag - first_bag) * table->rows.dim : NULL, n, &largest);
        if (work->job->sample_weight_gradient)
            find_weight_gradients(&table->rows, words, n, positions.end - position, gradient,
                                  work->job->sample_weight_gradient + position);
        for (int64_t i = 0; i < n; i++)
            words[i] |= (uint64_t)(bag_of_position ? position + i : number) << row_bits;
        for (int64_t i = 0; bag_of_position && i < n; i++)
            bag_of_position[position + i] = number;
        words += n;
        position += n;
    }
    work->largest_staged[share] = largest_lane(largest);
    return bad;
}
