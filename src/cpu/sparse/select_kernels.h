/* The kernels for ranges, for sums of segments, and for the gradients of selections. */
#ifndef KERNI_CPU_SPARSE_SELECT_KERNELS_H
#define KERNI_CPU_SPARSE_SELECT_KERNELS_H

#include "cpu/sparse/kernels.h"

/* Both take the checked bounds of their job's jagged array, from kerni_borrow_offsets(). They return false if
 * the result for some segment does not fit its type. The picks of the ranges must have been checked too. */
typedef bool kerni_ranges_kernel(const kerni_ranges_job *job, const int64_t *offsets, kerni_span segments);
KERNI_DECLARE_TIERS(kerni_ranges_kernel, jagged_ranges);

typedef bool kerni_segment_sum_kernel(const kerni_segment_sum_job *job, const int64_t *offsets,
                                      kerni_span segments);
KERNI_DECLARE_TIERS(kerni_segment_sum_kernel, jagged_sum);

/* The greatest of `n` indices, which are read as unsigned. A negative index thus exceeds every length. */
typedef uint64_t kerni_greatest_kernel(kern_dtype type, const void *indices, int64_t n);
KERNI_DECLARE_TIERS(kerni_greatest_kernel, greatest_index);

/* Targets that are each the sum of some terms, which are as long as their target. */
typedef struct kerni_sums {
    kern_dtype type;
    char *targets;
    /* Target t has `width` elements, at t * `stride_bytes`. With `offsets` it is segment t of such rows. */
    const int64_t *offsets;
    int64_t width, stride_bytes;
    /* Its terms are the k in [firsts[t], firsts[t + 1]). Term k is at `terms` + places[k] *
     * `term_stride_bytes`. */
    const int64_t *firsts, *places;
    const char *terms;
    int64_t term_stride_bytes;
} kerni_sums;

typedef void kerni_sums_kernel(const kerni_sums *sums, kerni_span targets);
KERNI_DECLARE_TIERS(kerni_sums_kernel, sum_terms);

/* Sums the blocks of the job that share their `start`. */
typedef void kerni_column_sums_kernel(const kerni_columns_job *job, kerni_span rows);
KERNI_DECLARE_TIERS(kerni_column_sums_kernel, sum_columns);

#endif
