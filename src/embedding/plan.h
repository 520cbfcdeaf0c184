/* What the embedding entry points share: checking a batch, and describing it as a job. */
#ifndef KERNI_EMBEDDING_PLAN_H
#define KERNI_EMBEDDING_PLAN_H

#include "entry/arguments.h"
#include "jobs/embedding.h"

/* An array of the call. */
typedef struct kerni_region {
    kerni_array array;
    int64_t table; /* the table whose field the array is, or -1 */
} kerni_region;

/* The memory of a job's lists, and the call's arrays, which are checked for overlaps once all are known. */
typedef struct kerni_plan {
    kerni_lookup_job *job;
    kerni_region *outputs, *inputs; /* without the empty arrays */
    int64_t output_count, input_count;
    void *borrowed;
    _Alignas(int64_t) char room[4096]; /* so that a call on a few tables need not borrow memory */
} kerni_plan;

typedef enum kerni_lookup_call {
    KERNI_FORWARD,
    KERNI_BACKWARD,
    KERNI_UPDATE,
    KERNI_PREFETCH
} kerni_lookup_call;

/* The arguments that all calls have. */
typedef struct kerni_lookup_arguments {
    const kern_table *tables;
    int64_t table_count;
    const kern_bags *bags;
    const kern_rows *matrix; /* a prefetch has none */
    kerni_lookup_call call;
} kerni_lookup_arguments;

/* Fills in `job`. Whatever it returns, kerni_plan_end() must follow. */
kern_status kerni_plan_begin(kern_context *ctx, const kerni_lookup_arguments *arguments,
                             kerni_lookup_job *job, kerni_plan *plan);
void kerni_plan_end(kern_context *ctx, kerni_plan *plan);

/* Notes another array that the call writes: up to two for each table, and four more. */
kern_status kerni_plan_output(kerni_plan *plan, int64_t table, kerni_array array);

/* Checks that no output overlaps another array. */
kern_status kerni_check_regions(kerni_plan *plan);

/* Checks that there is a cache, on the context's device. */
kern_status kerni_check_cache(const kern_context *ctx, const kern_cache *cache);

/* For a job that has a cache. */
kern_status kerni_check_cached_tables(const kern_context *ctx, const kerni_lookup_job *job);

#endif
