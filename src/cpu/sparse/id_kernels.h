/* The kernels that prepare ids for a lookup, which are compiled for each tier. */
#ifndef KERNI_CPU_SPARSE_ID_KERNELS_H
#define KERNI_CPU_SPARSE_ID_KERNELS_H

#include "cpu/tier.h"
#include "jobs/ids.h"
#include "runtime/context.h"

/* One group's indices, of which there is at least one. `unique` and `inverse` have room for `n` of `type`. */
typedef struct kerni_unique_group {
    kern_dtype type;
    const void *indices;
    int64_t n;
    void *unique, *inverse;
    void *scratch; /* of kerni_unique_scratch_bytes(n) */
} kerni_unique_group;

/* The most bits that one pass of the sort tells apart. */
enum { KERNI_MOST_DIGIT_BITS = 16 };

/* Each index has 32 bytes in the sort or in the bitmap, a byte for the list of unsorted parts, and up to two
 * counters. */
static inline int64_t kerni_unique_scratch_bytes(int64_t n)
{
    return kerni_round_up(33 * n + 8 * kerni_min(2 * n, 1 << KERNI_MOST_DIGIT_BITS), KERNI_LINE);
}

/* Lists the distinct indices, and returns their number. `inverse` counts from the start of the list. */
typedef int64_t kerni_unique_kernel(const kerni_unique_group *group);
KERNI_DECLARE_TIERS(kerni_unique_kernel, unique);

/* Adds `base` to `n` indices. */
typedef void kerni_shift_kernel(kern_dtype type, void *indices, int64_t n, int64_t base);
KERNI_DECLARE_TIERS(kerni_shift_kernel, shift_indices);

/* The position of the first bad bucket, or else -1. */
typedef int64_t kerni_buckets_kernel(const kerni_slots_job *job);
KERNI_DECLARE_TIERS(kerni_buckets_kernel, first_bad_bucket);

/* Writes the slots of some ids. Unless the result `is_final`, a missing id gets KERNI_NO_SLOT. */
typedef void kerni_find_kernel(const kerni_slots_job *job, kerni_span positions, bool is_final);
KERNI_DECLARE_TIERS(kerni_find_kernel, find_slots);

/* Does the rest of an insertion, once find_slots() has given every id a result that is not final. */
typedef void kerni_insert_kernel(const kerni_slots_job *job);
KERNI_DECLARE_TIERS(kerni_insert_kernel, insert_ids);

#endif
