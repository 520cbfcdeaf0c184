/* Summing bags of rows: a table's rows in the forward, and the gradients of one row in the backward. */
#ifndef KERNI_CPU_EMBEDDING_SUM_H
#define KERNI_CPU_EMBEDDING_SUM_H

#include "cpu/tier.h"
#include "jobs/embedding.h"
#include "runtime/context.h"

typedef struct kerni_sum_job {
    const kern_rows *rows;      /* with the stride spelled out */
    const kern_table *remapped; /* the table of `rows` if it has a remapping, and otherwise NULL */

    /* These two arrays have an element for each position. The kernel checks the indices. */
    const void *indices;
    const float *weights; /* or NULL */
    kern_dtype index_type;

    /* The first bag starts at `first_position`, and each later bag where the one before it ends. */
    kern_dtype end_type;
    const void *ends; /* in ascending order; or NULL if each bag has `bag_length` positions */
    int64_t bag_length, first_position, bags;
    bool takes_means;
    bool has_singles; /* if set, each bag has exactly one position */

    char *sums; /* a row of f32 for each bag */
    int64_t sums_stride_bytes;
    bool bypasses_cache; /* whether the sums bypass the cache, for which their rows must be whole lines */

    int64_t ahead; /* how many positions early to ask for a row; 0 if the caller has asked for them */
    int64_t last_to_prefetch;   /* the last position that has an index into `rows` */
    int64_t output_ahead_bytes; /* how early to ask for the sums' lines, or 0 */
} kerni_sum_job;

/* Returns the number of bad indices, which add nothing. */
typedef int64_t kerni_sum_kernel(const kerni_sum_job *job);
KERNI_DECLARE_TIERS(kerni_sum_kernel, sum);

static inline const char *kerni_address(uint64_t word)
{
    return (const char *)(uintptr_t)word; // NOLINT(performance-no-int-to-ptr)
}

#endif
