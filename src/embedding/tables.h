/* Checking a caller's tables and features: for one call, or once for all the calls on a set. */
#ifndef KERNI_EMBEDDING_TABLES_H
#define KERNI_EMBEDDING_TABLES_H

#include "entry/regions.h"
#include "jobs/embedding.h"

/* Where kerni_read_tables() puts what it finds. */
typedef struct kerni_table_copies {
    kern_table *tables;           /* with their strides spelled out */
    kerni_regions *rows, *remaps; /* the lists that get those arrays, and that may be one list */
    kern_cache *cache;            /* the first that a table names, or NULL */
} kerni_table_copies;

/* Copies and checks a caller's tables, which must be of floats if the call `trains`. */
kern_status kerni_read_tables(const kern_table *theirs, int64_t table_count, bool trains,
                              kerni_table_copies *copies);

/* Checks the number of features, and replaces 0 by the number of tables. Messages, here and in the next,
 * start with the name of an argument. */
kern_status kerni_count_features(const int32_t *feature_tables, int64_t table_count, int64_t *features);

/* The places of a call's features in a row of its matrix. */
typedef struct kerni_feature_layout {
    kerni_feature *features;
    int64_t dim; /* that the matrix must have */
} kerni_feature_layout;

/* Checks each feature's table, and fills in `layout`, whose `features` has room for `count`. */
kern_status kerni_lay_out_features(const kern_table *tables, int64_t table_count,
                                   const int32_t *feature_tables, int64_t count, bool is_pooled,
                                   kerni_feature_layout *layout);

/* Checks that there is a cache, on the context's device. */
kern_status kerni_check_cache(const kern_context *ctx, const kern_cache *cache);

/* For tables of which at least one names `cache`. */
kern_status kerni_check_cached_tables(const kern_context *ctx, const kern_table *tables, int64_t table_count,
                                      const kern_cache *cache);

#endif
