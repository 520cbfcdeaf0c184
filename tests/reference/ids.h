/* The operators of kern/ids.h and the options of a bucketize, for good arguments and data. */
#ifndef TESTS_REFERENCE_IDS_H
#define TESTS_REFERENCE_IDS_H

#include "sparse.h"

/* ref_jagged_bucketize() with every option. */
void ref_bucketize_with(const kern_jagged *src, int64_t ranks, const int64_t *block_sizes,
                        const kern_jagged *dst, const kern_bucketize_options *options);

void ref_jagged_unique(const kern_jagged *src, const kern_jagged *dst, void *inverse,
                       const kern_unique_options *options);

void ref_slots_find(const kern_slot_map *map, const kern_raw_ids *batch, int64_t *slots);
void ref_slots_insert(const kern_slot_map *map, const kern_raw_ids *batch, int64_t *slots, int64_t *evicted);

#endif
