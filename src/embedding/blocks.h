/* Checks a batch whose features have batch sizes of their own, and gives each feature its block. */
#ifndef KERNI_EMBEDDING_BLOCKS_H
#define KERNI_EMBEDDING_BLOCKS_H

#include "jobs/embedding.h"

/* Numbers the bags of each feature in `blocks`, which has room for `features` + 1. */
kern_status kerni_number_bags(const kern_bags *bags, kerni_feature_block *blocks);

/* Gives each numbered block its first column, and finds how many `values` the pooled blocks have in all. */
kern_status kerni_place_blocks(const kerni_lookup_job *job, kerni_feature_block *blocks, int64_t *values);

#endif
