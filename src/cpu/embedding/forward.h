/* The kernels of the forward. */
#ifndef KERNI_CPU_EMBEDDING_FORWARD_H
#define KERNI_CPU_EMBEDDING_FORWARD_H

#include "cpu/embedding/batch.h"
#include "cpu/embedding/sum.h"

typedef struct kerni_forward_work {
    const kerni_lookup_job *job;
    bool is_cold;          /* whether the tables are too large to stay near the core */
    kerni_sum_store store; /* for the features that allow it */
    float *stage;          /* NULL, or where sums wait to become bf16 */
    int64_t stage_floats;  /* for each share */
} kerni_forward_work;

/* Looks up one part, for a batch that threads share. It takes a kerni_forward_work. */
KERNI_DECLARE_TIERS(kerni_part_task, forward_part);

/* Looks up whole features as one stream, in which prefetching runs on from each table into the next. */
KERNI_DECLARE_TIERS(kerni_features_task, forward_features);

#endif
