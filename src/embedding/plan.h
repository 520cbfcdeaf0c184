/* What the embedding entry points share: checking a batch, and describing it as a job. */
#ifndef KERNI_EMBEDDING_PLAN_H
#define KERNI_EMBEDDING_PLAN_H

#include "embedding/table_set.h"

typedef enum kerni_lookup_call {
    KERNI_FORWARD,
    KERNI_BACKWARD,
    KERNI_UPDATE,
    KERNI_PREFETCH
} kerni_lookup_call;

/* The arguments that all calls have. A call has either a set, or tables and their count. */
typedef struct kerni_lookup_arguments {
    const kern_table_set *set;
    const kern_table *tables;
    int64_t table_count;
    const kern_bags *bags;
    const kern_rows *matrix; /* a prefetch has none */
    kerni_lookup_call call;
} kerni_lookup_arguments;

/* The memory of a job's lists, and the call's arrays, which are checked for overlaps once all are known. */
typedef struct kerni_plan {
    kerni_lookup_job *job;
    kerni_lookup_call call;
    kerni_regions outputs, inputs; /* without the arrays of a set */
    void *borrowed;
    _Alignas(int64_t) char room[4096]; /* so that a call on a few tables need not borrow memory */
} kerni_plan;

/* Fills in `job`. Whatever it returns, kerni_plan_end() must follow. Meanwhile the caller may add to the
 * plan's outputs: four arrays, and without a set two more for each table. */
kern_status kerni_plan_begin(kern_context *ctx, const kerni_lookup_arguments *arguments,
                             kerni_lookup_job *job, kerni_plan *plan);
void kerni_plan_end(kern_context *ctx, kerni_plan *plan);

/* Checks that no output overlaps another array. */
kern_status kerni_check_regions(kerni_plan *plan);

#endif
