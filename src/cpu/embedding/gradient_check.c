/* Refuses an update whose gradient is not finite, or could overflow. One pass finds the largest magnitude,
 * and only a gradient that fails by it is searched for the lookup to blame. */
#include "cpu/embedding/gradient_check.h"

#include <stdatomic.h>

typedef struct largest_work {
    kern_rows rows;
    int32_t shares;
    _Atomic uint32_t largest;
} largest_work;

/* Threads share a single row by its columns, and several rows by row. */
static void find_largest_of_share(void *state, int32_t share)
{
    largest_work *work = state;
    kern_rows own = work->rows;
    if (own.count == 1) {
        const kerni_span span = kerni_share(own.dim, KERNI_LINE, share, work->shares);
        own.data = (char *)own.data + span.begin * kerni_dtype_size((kern_dtype)own.format);
        own.dim = span.end - span.begin;
    } else {
        const kerni_span span = kerni_share(own.count, 1, share, work->shares);
        own.data = span.begin < span.end ? kerni_row(&own, span.begin) : NULL;
        own.count = span.end - span.begin;
    }
    const uint32_t found = KERNI_BEST(largest_magnitude)(&own);
    uint32_t known = atomic_load(&work->largest);
    while (found > known && !atomic_compare_exchange_weak(&work->largest, &known, found))
        continue;
}

/* Returns a NaN if the rows hold one. */
static float largest_magnitude(kern_context *ctx, kern_rows rows)
{
    const int64_t row_bytes = rows.dim * kerni_dtype_size((kern_dtype)rows.format);
    largest_work work = {rows, kerni_share_count(ctx, rows.count * row_bytes), 0};
    if (rows.count > 0 &&
        rows.stride_bytes == row_bytes) /* as one long row, narrow rows need no partial vectors */
        work.rows = (kern_rows){rows.format, rows.data, 1, rows.count * rows.dim, 0};
    kerni_run_shares(ctx, work.shares, find_largest_of_share, &work);
    return kerni_f32_from_bits(atomic_load(&work.largest));
}

static float largest_at(const kern_rows *matrix, kerni_place at)
{
    char *first = kerni_row(matrix, at.row) + at.column * kerni_dtype_size((kern_dtype)matrix->format);
    return kerni_f32_from_bits(
        KERNI_BEST(largest_magnitude)(&(kern_rows){matrix->format, first, 1, at.dim, 0}));
}

/* The search may find no bad lookup, since a gradient that reaches no row is never bad. */
static kern_status refuse_first_bad_lookup(const kerni_lookup_job *job, kerni_gradient_bounds bounds)
{
    const kern_bags *bags = &job->bags;
    for (int64_t bag = 0; bag < job->bag_count; bag++) {
        const kern_table *table = kerni_table_of(job, kerni_feature_of_bag(job, bag));
        for (int64_t p = kerni_offset(job, bag), end = kerni_offset(job, bag + 1); p < end; p++)
            if (kerni_row_of_index(table, kerni_index_at(bags->index_type, bags->indices, p)) >= 0 &&
                !kerni_is_good_term(bounds, largest_at(&job->matrix, kerni_place_of_gradient(job, bag, p)),
                                    kerni_sample_weight(bags, p)))
                return kerni_report(kerni_lookup_gradient_fault(job, bounds, bag, p));
    }
    return KERN_OK;
}

kern_status kerni_check_batch_gradient(kern_context *ctx, const kerni_collect_work *collected, int32_t shares,
                                       bool is_staged)
{
    const kerni_lookup_job *job = &collected->job->lookup;
    uint32_t staged = 0;
    for (int32_t share = 0; share < shares; share++)
        staged = (uint32_t)kerni_max(staged, collected->largest_staged[share]);
    const int64_t first = kerni_feature_start(job, 0),
                  count = kerni_feature_start(job, job->bags.features) - first;
    if (count == 0)
        return KERN_OK;
    kern_rows gradient = job->matrix; /* without the positions that are in no bag, as are the weights */
    if (job->bags.pooling == KERN_POOL_NONE) {
        gradient.data = kerni_row(&gradient, first);
        gradient.count = count;
    }
    const float element = is_staged ? kerni_f32_from_bits(staged) : largest_magnitude(ctx, gradient);
    const kern_rows weights = {.format = KERN_ROW_F32,
                               .data = job->bags.sample_weights ? (void *)(job->bags.sample_weights + first)
                                                                : NULL,
                               .count = count,
                               .dim = 1,
                               .stride_bytes = 4};
    const float weight = weights.data ? largest_magnitude(ctx, weights) : 1;
    const kerni_gradient_bounds bounds = kerni_bound_batch(collected->job);
    return kerni_is_good_term(bounds, element, weight) ? KERN_OK : refuse_first_bad_lookup(job, bounds);
}

kern_status kerni_check_dense_gradient(kern_context *ctx, const kern_rows *gradient,
                                       kerni_gradient_bounds bounds)
{
    if (kerni_is_good_term(bounds, largest_magnitude(ctx, *gradient), 1))
        return KERN_OK;
    kerni_place at = {0, 0, gradient->dim};
    while (at.row + 1 < gradient->count && kerni_is_good_term(bounds, largest_at(gradient, at), 1))
        at.row++;
    return kerni_report(kerni_gradient_fault(gradient, at, 1, bounds, -1, -1));
}
