/* The first pass of the backward: notes each lookup's row and gradient, and changes no table. */
#include "cpu/embedding/kernels.h"
#include "cpu/embedding/largest.h"
#include "cpu/embedding/prefetch.h"
#include "cpu/vec/columns.h"
#include "cpu/vec/row_sum.h"

/* How many lookups early a dot product asks for its row, and how many units early a copy. */
enum { ROWS_AHEAD = 16, UNITS_AHEAD = 8 };

VEC_INLINE vint stage_columns(kern_dtype type, const char *from, float *to, int64_t col, int64_t count,
                              float limit, float scale, vint largest)
{
    const vf32 x = load_columns(type, from, col, count);
    store_columns(KERN_F32, to, col, count,
                  kerni_times(scale, limit < INFINITY ? kerni_clamp_gradient(x, limit) : x));
    return with_magnitudes(largest, x);
}

/* Returns `largest` with the row's magnitudes. */
VEC_INLINE vint stage_row(kern_dtype type, const char *from, float *to, int64_t dim, float limit, float scale,
                          vint largest)
{
    int64_t col = 0;
    for (; col + VEC_LANES <= dim; col += VEC_LANES)
        largest = stage_columns(type, from, to, col, VEC_LANES, limit, scale, largest);
    return col < dim ? stage_columns(type, from, to, col, dim - col, limit, scale, largest) : largest;
}

/* Returns where the unit's gradient is to be read. */
static const char *stage_unit(const kerni_collect_work *work, int64_t feature, int64_t unit, float *copy,
                              int64_t length, vint *largest)
{
    const kerni_lookup_job *job = &work->job->lookup;
    const char *gradient = kerni_unit_values(job, feature, unit);
    if (!copy)
        return gradient;
    const kern_dtype type = (kern_dtype)job->matrix.format;
    const int64_t dim = kerni_table_of(job, feature)->rows.dim;
    kerni_prefetch_row(kerni_address((uintptr_t)gradient + UNITS_AHEAD * (uint64_t)job->matrix.stride_bytes),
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

/* For the `n` lookups of a unit, of the `known` whose `words` still hold only their rows. */
static void find_weight_gradients(const kern_rows *rows, const uint64_t *words, int64_t n, int64_t known,
                                  const char *gradient, float *found)
{
    const int64_t row_bytes = kerni_layout(rows->format, rows->dim).bytes;
    for (int64_t i = 0; i < n; i++) {
        if (i + ROWS_AHEAD < known && words[i + ROWS_AHEAD] < (uint64_t)rows->count)
            kerni_prefetch_row(kerni_row(rows, (int64_t)words[i + ROWS_AHEAD]), row_bytes);
        found[i] =
            words[i] == (uint64_t)rows->count
                ? 0
                : dot((kern_dtype)rows->format, kerni_row(rows, (int64_t)words[i]), gradient, rows->dim);
    }
}

int64_t VEC_KERNEL(collect)(void *state, kerni_part part, int32_t share)
{
    const kerni_collect_work *work = state;
    const kerni_lookup_job *job = &work->job->lookup;
    const kern_table *table = kerni_table_of(job, part.feature);
    const kerni_feature_lookups own = work->features[part.feature];
    const kerni_span positions = {kerni_unit_start(job, part.begin), kerni_unit_start(job, part.end)};
    const int64_t row_bits = kerni_row_bits(table), first_unit = kerni_whole_feature(job, part.feature).begin;
    uint64_t *words = own.words + (positions.begin - kerni_feature_start(job, part.feature));
    int64_t bad = 0, *units = work->units;
    vint largest = vint_splat((int32_t)work->largest_staged[share]);
    VEC_KERNEL(resolve)
    (&job->bags, table, positions, &(kerni_row_words){0, 1, (uint64_t)table->rows.count}, words, &bad);
    for (int64_t unit = part.begin, position = positions.begin; position < positions.end; unit++) {
        const int64_t n = kerni_unit_start(job, unit + 1) - position,
                      number = own.first_unit + unit - first_unit;
        if (n == 0)
            continue;
        const char *gradient =
            stage_unit(work, part.feature, unit,
                       own.staged ? own.staged + (unit - first_unit) * table->rows.dim : NULL, n, &largest);
        if (work->job->sample_weight_gradient)
            find_weight_gradients(&table->rows, words, n, positions.end - position, gradient,
                                  work->job->sample_weight_gradient + position);
        for (int64_t i = 0; i < n; i++)
            words[i] |= (uint64_t)(units ? position + i : number) << row_bits;
        for (int64_t i = 0; units && i < n; i++)
            units[position + i] = number;
        words += n;
        position += n;
    }
    work->largest_staged[share] = largest_lane(largest);
    return bad;
}
