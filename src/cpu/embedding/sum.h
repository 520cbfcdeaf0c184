/* Summing bags of rows: a table's rows in the forward, and the gradients of one row in the backward. */
#ifndef KERNI_CPU_EMBEDDING_SUM_H
#define KERNI_CPU_EMBEDDING_SUM_H

#include "cpu/tier.h"
#include "jobs/embedding.h"
#include "runtime/context.h"

/* How sums are written. */
typedef enum kerni_sum_store {
    KERNI_STORE_F32,
    KERNI_STORE_PREFETCHED, /* as f32, into cold rows that lie too far apart for the CPU to foresee */
    KERNI_STORE_STREAMED,   /* as f32 past the cache, for which the rows must be whole lines */
    KERNI_STORE_F16
} kerni_sum_store;

typedef struct kerni_sum_job {
    const kern_rows *rows;      /* with the stride spelled out */
    const kern_table *remapped; /* the table of `rows` if it has a remapping, and otherwise NULL */

    /* These two arrays have an element for each position. The kernel checks the indices. */
    const void *indices;
    const float *weights; /* or NULL */
    kern_dtype index_type;

    /* The first bag starts at `first_position`, and each later bag where the one before it ends. */
    kern_dtype end_type; /* 0 if there are no `ends`, and each bag has `bag_length` positions */
    const void *ends;    /* in ascending order */
    int64_t bag_length, first_position;
    int64_t bags; /* at least one */
    bool takes_means;
    bool has_singles; /* if set, each bag has exactly one position */

    char *sums; /* a row for each bag */
    int64_t sums_stride_bytes;
    kerni_sum_store store;

    int64_t end_position; /* up to which the indices are into `rows`: where the bags end, or later */
    int64_t ahead; /* how many positions early to ask for a row in L2; 0 for singles, or if the caller asks */
} kerni_sum_job;

/* For cold rows of at most so many codes, `ahead` is faster than the caller's bursts. Their lookups are so
 * short that many wait for the TLB at once, and their arithmetic then overlaps those waits. */
enum { KERNI_FEW_CODES = 48 };
static inline bool kerni_has_few_codes(const kern_rows *rows)
{
    return rows->dim <= KERNI_FEW_CODES && kerni_traits(rows->format)->coding == KERNI_AFFINE;
}

/* Returns the number of bad indices, which add nothing. */
typedef int64_t kerni_sum_kernel(const kerni_sum_job *job);
KERNI_DECLARE_TIERS(kerni_sum_kernel, sum);

static inline const char *kerni_address(uint64_t word)
{
    return (const char *)(uintptr_t)word; // NOLINT(performance-no-int-to-ptr)
}

#endif
