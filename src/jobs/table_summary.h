/* What a device needs to know of all a call's tables at once, in order to choose its kernels. A set keeps its
 * summary, so that its calls need not look at each table. */
#ifndef KERNI_JOBS_TABLE_SUMMARY_H
#define KERNI_JOBS_TABLE_SUMMARY_H

#include "kern/embedding.h"
#include "runtime/base.h"

typedef struct kerni_table_summary {
    int64_t row_count;                                       /* of all tables, capped at KERNI_MAX_LENGTH */
    int64_t widest_table, widest_feature, narrowest_feature; /* in columns */
    uint32_t formats;                                        /* bit f is set if a table has format f */
    bool are_all_cached;

    /* Each is the bitwise OR of some numbers, so a power of two divides it only if it divides them all. */
    uint64_t table_dims, feature_dims;
    uint64_t row_starts; /* the tables' addresses and strides */
    uint64_t momentum_starts, variance_starts;
} kerni_table_summary;

/* `feature_tables` is NULL if feature f reads table f. */
static inline kerni_table_summary kerni_summarize_tables(const kern_table *tables, int64_t table_count,
                                                         const int32_t *feature_tables, int64_t features)
{
    kerni_table_summary s = {.narrowest_feature = INT64_MAX, .are_all_cached = true};
    for (const kern_table *t = tables; t < tables + table_count; t++) {
        s.row_count = kerni_min(s.row_count + t->rows.count, KERNI_MAX_LENGTH);
        s.widest_table = kerni_max(s.widest_table, t->rows.dim);
        s.formats |= 1U << t->rows.format;
        s.are_all_cached &= t->cache != NULL;
        s.table_dims |= (uint64_t)t->rows.dim;
        s.row_starts |= (uintptr_t)t->rows.data | (uint64_t)t->rows.stride_bytes;
        s.momentum_starts |= (uintptr_t)t->momentum;
        s.variance_starts |= (uintptr_t)t->variance;
    }
    for (int64_t f = 0; f < features; f++) {
        const int64_t dim = tables[feature_tables ? feature_tables[f] : f].rows.dim;
        s.widest_feature = kerni_max(s.widest_feature, dim);
        s.narrowest_feature = kerni_min(s.narrowest_feature, dim);
        s.feature_dims |= (uint64_t)dim;
    }
    return s;
}

#endif
