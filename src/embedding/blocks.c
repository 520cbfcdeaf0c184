#include "embedding/blocks.h"

#include "entry/arguments.h"

enum { UNPLACED = -1 };

kern_status kerni_number_bags(const kern_bags *bags, kerni_feature_block *blocks)
{
    KERNI_REQUIRE(bags->batch == 0, "bags->batch must be 0 with bags->feature_batches, not %" PRId64,
                  bags->batch);
    int64_t first_bag = 0;
    for (int64_t f = 0; f < bags->features; f++) {
        const int64_t batch = bags->feature_batches[f];
        KERNI_REQUIRE(batch >= 0, "bags->feature_batches[%" PRId64 "] must not be negative: %" PRId64, f,
                      batch);
        KERNI_REQUIRE(batch <= KERNI_MAX_LENGTH - first_bag,
                      "bags->feature_batches are too large: together they exceed 2^56 bags");
        blocks[f] = (kerni_feature_block){.first_bag = first_bag, .column = UNPLACED};
        first_bag += batch;
    }
    blocks[bags->features] = (kerni_feature_block){.first_bag = first_bag};
    return KERN_OK;
}

kern_status kerni_place_blocks(const kerni_lookup_job *job, kerni_feature_block *blocks, int64_t *values)
{
    const kern_bags *bags = &job->bags;
    *values = 0;
    for (int64_t i = 0; i < bags->features; i++) {
        const int64_t f = bags->feature_order ? bags->feature_order[i] : i;
        KERNI_REQUIRE(f >= 0 && f < bags->features,
                      "bags->feature_order[%" PRId64 "] is %" PRId64 ", but there are %" PRId64 " features",
                      i, f, bags->features);
        KERNI_REQUIRE(blocks[f].column == UNPLACED,
                      "bags->feature_order[%" PRId64 "] names feature %" PRId64 " a second time", i, f);
        const int64_t batch = blocks[f + 1].first_bag - blocks[f].first_bag,
                      dim = kerni_table_of(job, f)->rows.dim;
        KERNI_REQUIRE(kerni_product_fits(batch, dim) && batch * dim <= KERNI_MAX_LENGTH - *values,
                      "bags->feature_batches are too large: together their bags exceed 2^56 values");
        blocks[f].column = *values;
        *values += batch * dim;
    }
    return KERN_OK;
}
