#include "embedding/plan.h"

#include "embedding/blocks.h"
#include "runtime/context.h"

enum { OUTPUTS_PER_TABLE = 3, INPUTS_PER_TABLE = 2, OTHER_REGIONS = 6 };

/* The lists that a plan makes for its job. A call on a set needs only the blocks. */
typedef struct lists {
    kern_table *tables;
    kerni_feature *features;
    kerni_feature_block *blocks; /* NULL without `feature_batches` */
} lists;

static kern_status read_features(const kerni_lookup_job *job, kern_bags *bags)
{
    if (!job->set) {
        KERNI_TRY_AS(kerni_count_features(bags->feature_tables, job->table_count, &bags->features), "bags->");
        return KERN_OK;
    }
    KERNI_REQUIRE(!bags->feature_tables,
                  "bags->feature_tables must be NULL: the set has the features' tables");
    KERNI_REQUIRE(bags->features == 0 || bags->features == job->set->features,
                  "bags->features is %" PRId64 ", but the set has %" PRId64, bags->features,
                  job->set->features);
    bags->features = job->set->features;
    bags->feature_tables = job->set->feature_tables;
    return KERN_OK;
}

static kern_status read_bags(const kern_bags *theirs, kerni_lookup_job *job)
{
    kern_bags *bags = &job->bags;
    KERNI_REQUIRE(theirs, "bags must not be NULL");
    if (theirs->size == sizeof *bags)
        *bags = *theirs;
    else
        KERNI_TRY(kerni_read_sized("bags", theirs, bags, sizeof *bags));
    KERNI_REQUIRE_LENGTH(bags->batch);
    KERNI_REQUIRE_LENGTH(bags->index_count);
    if (bags->pooling == KERN_POOL_NONE && !bags->offsets && !bags->feature_batches && bags->batch == 0)
        bags->batch = 1;
    KERNI_TRY(read_features(job, bags));
    KERNI_REQUIRE(kerni_product_fits(bags->features, bags->batch),
                  "bags->batch is too large: %" PRId64 " features of %" PRId64 " bags exceed 2^56",
                  bags->features, bags->batch);
    bags->offset_type = bags->offset_type ? bags->offset_type : bags->index_type;
    KERNI_REQUIRE_INDEX(bags->index_type);
    KERNI_REQUIRE_INDEX(bags->offset_type);
    KERNI_REQUIRE_ENUM("bags->pooling", bags->pooling, KERN_POOL_NONE);
    KERNI_REQUIRE_ENUM("bags->bad_indices", bags->bad_indices, KERN_BAD_INDICES_SKIP);
    KERNI_REQUIRE_ENUM("bags->coverage", bags->coverage, KERN_COVER_ALL);
    KERNI_REQUIRE_UNSET("bags", bags->reserved);
    KERNI_REQUIRE(!bags->feature_order || (bags->feature_batches && bags->pooling != KERN_POOL_NONE),
                  "bags->feature_order must be NULL, unless the bags are pooled and have feature_batches");
    return KERN_OK;
}

static kern_status count_bags(kerni_lookup_job *job, kerni_feature_block *blocks)
{
    const kern_bags *bags = &job->bags;
    if (blocks)
        KERNI_TRY(kerni_number_bags(bags, blocks));
    job->blocks = blocks;
    const int64_t count = job->bag_count = kerni_first_bag(job, bags->features);
    job->bag_length = bags->offsets || count == 0 ? 0 : bags->index_count / count;
    KERNI_REQUIRE(bags->offsets || count == 0 || job->bag_length * count == bags->index_count,
                  "bags->offsets is NULL, but %" PRId64 " indices do not make %" PRId64 " equal bags",
                  bags->index_count, count);
    return KERN_OK;
}

static kern_status note_bags(const kerni_lookup_job *job, kerni_plan *plan)
{
    const kern_bags *bags = &job->bags;
    const int64_t n = bags->index_count, offsets = job->bag_count + 1;
    const kerni_array inputs[] = {
        {"bags->indices", bags->indices, n * kerni_dtype_size(bags->index_type)},
        kerni_optional("bags->offsets", bags->offsets, offsets * kerni_dtype_size(bags->offset_type)),
        kerni_optional("bags->sample_weights", bags->sample_weights, n * 4)};
    UNROLL
    for (int i = 0; i < KERNI_COUNT(inputs); i++)
        KERNI_TRY(kerni_add_region(&plan->inputs, -1, inputs[i]));
    return kerni_add_region(&plan->outputs, -1, kerni_optional("bags->skipped", bags->skipped, 8));
}

static kern_status make_room(kern_context *ctx, kerni_plan *plan, lists *own)
{
    const kerni_lookup_job *job = plan->job;
    const int64_t tables = job->set ? 0 : job->table_count, features = job->set ? 0 : job->bags.features,
                  blocks = job->bags.feature_batches ? job->bags.features + 1 : 0,
                  outputs = OUTPUTS_PER_TABLE * tables + OTHER_REGIONS,
                  inputs = INPUTS_PER_TABLE * tables + OTHER_REGIONS;
    const size_t bytes = tables * sizeof(kern_table) + features * sizeof(kerni_feature) +
                         (outputs + inputs) * sizeof(kerni_region) + blocks * sizeof(kerni_feature_block);
    if (bytes > sizeof plan->room)
        KERNI_TRY(kerni_plan_memory_borrow(ctx, (int64_t)bytes, &plan->borrowed));
    own->tables = plan->borrowed ? plan->borrowed : plan->room;
    own->features = (kerni_feature *)(own->tables + tables);
    plan->outputs = (kerni_regions){.at = (kerni_region *)(own->features + features)};
    plan->inputs = (kerni_regions){.at = plan->outputs.at + outputs};
    own->blocks = blocks ? (kerni_feature_block *)(plan->inputs.at + inputs) : NULL;
    return KERN_OK;
}

static bool trains(kerni_lookup_call call) { return call == KERNI_BACKWARD || call == KERNI_UPDATE; }

/* Gives the job its tables, features and cache. `dim` gets the width of all the features together. */
static kern_status take_tables(kern_context *ctx, const kern_table *theirs, lists own, kerni_plan *plan,
                               int64_t *dim)
{
    kerni_lookup_job *job = plan->job;
    kerni_table_copies copies = {.tables = own.tables,
                                 .rows = plan->call == KERNI_UPDATE ? &plan->outputs : &plan->inputs,
                                 .remaps = &plan->inputs};
    KERNI_TRY(kerni_read_tables(theirs, job->table_count, trains(plan->call), &copies));
    kerni_feature_layout layout = {.features = own.features};
    KERNI_TRY_AS(kerni_lay_out_features(own.tables, job->table_count, job->bags.feature_tables,
                                        job->bags.features, job->bags.pooling != KERN_POOL_NONE, &layout),
                 "bags->");
    job->tables = own.tables;
    job->features = layout.features;
    job->cache = copies.cache;
    *dim = layout.dim;
    return job->cache ? kerni_check_cached_tables(ctx, job->tables, job->table_count, job->cache) : KERN_OK;
}

/* take_tables() for a call on a set. */
static kern_status take_set(const kern_context *ctx, const kerni_plan *plan, int64_t *dim)
{
    kerni_lookup_job *job = plan->job;
    const kerni_checked_set *checked = kerni_checked(job->set);
    const kerni_feature_layout *layout =
        job->bags.pooling == KERN_POOL_NONE ? &checked->unpooled : &checked->pooled;
    job->tables = job->set->tables;
    job->features = layout->features;
    job->cache = job->set->cache;
    *dim = layout->dim;
    if (trains(plan->call)) {
        const int64_t t = checked->weakest[KERNI_WEAKEST_FORMAT];
        kern_rows rows = job->tables[t].rows;
        KERNI_TRY_AS(kerni_check_matrix(&rows, true, &(kerni_array){0}), "tables[%" PRId64 "].rows.", t);
    }
    return job->cache ? kerni_check_cache(ctx, job->cache) : KERN_OK;
}

static kern_status note_matrix(const kern_rows *theirs, int64_t dim, kerni_feature_block *blocks,
                               kerni_plan *plan)
{
    const kern_bags *bags = &plan->job->bags;
    int64_t count = bags->pooling == KERN_POOL_NONE ? bags->index_count : bags->batch;
    if (blocks && bags->pooling != KERN_POOL_NONE) {
        KERNI_TRY(kerni_place_blocks(plan->job, blocks, &dim));
        count = dim > 0;
        dim = kerni_max(dim, 1);
    }
    kerni_array extent = {.name = plan->call != KERNI_FORWARD ? "gradient" : "out"};
    KERNI_TRY(kerni_read_matrix(theirs, true, &plan->job->matrix, &extent));
    KERNI_TRY(kerni_check_size(extent.name, &plan->job->matrix, count, dim));
    return kerni_add_region(plan->call == KERNI_FORWARD ? &plan->outputs : &plan->inputs, -1, extent);
}

kern_status kerni_plan_begin(kern_context *ctx, const kerni_lookup_arguments *arguments,
                             kerni_lookup_job *job, kerni_plan *plan)
{
    plan->job = job;
    plan->call = arguments->call;
    plan->borrowed = NULL;
    job->set = arguments->set;
    const int64_t table_count = job->table_count = job->set ? job->set->table_count : arguments->table_count;
    KERNI_REQUIRE_PARTS(table_count);
    KERNI_REQUIRE(job->set || arguments->tables, "tables must not be NULL");
    KERNI_TRY(read_bags(arguments->bags, job));

    lists own;
    int64_t dim = 0;
    KERNI_TRY(make_room(ctx, plan, &own));
    KERNI_TRY(count_bags(job, own.blocks));
    KERNI_TRY(note_bags(job, plan));
    KERNI_TRY(job->set ? take_set(ctx, plan, &dim) : take_tables(ctx, arguments->tables, own, plan, &dim));
    if (arguments->call == KERNI_PREFETCH)
        return KERN_OK;
    KERNI_REQUIRE(job->cache || !job->bags.ticket, "bags->ticket is %" PRId64 ", but no table has a cache",
                  job->bags.ticket);
    return note_matrix(arguments->matrix, dim, own.blocks, plan);
}

void kerni_plan_end(kern_context *ctx, kerni_plan *plan)
{
    if (plan->borrowed)
        kerni_scratch_return(ctx, plan->borrowed);
}

static kerni_clash find_clash_with_set(const kerni_checked_set *checked, const kerni_plan *plan)
{
    const bool writes_tables = plan->call == KERNI_UPDATE;
    if (writes_tables && checked->has_clash)
        return (kerni_clash){.output = &checked->clashing_output, .other = &checked->clashing_other};
    for (int64_t i = 0; i < plan->outputs.count; i++) {
        const kerni_region *output = &plan->outputs.at[i];
        const kerni_region *other = kerni_find_overlap(checked->trained, output->array);
        other = other ? other : kerni_find_overlap(checked->remaps, output->array);
        if (other)
            return (kerni_clash){.output = output, .other = other};
    }
    for (int64_t i = 0; writes_tables && i < plan->inputs.count; i++) {
        const kerni_region *output = kerni_find_overlap(checked->trained, plan->inputs.at[i].array);
        if (output)
            return (kerni_clash){.output = output, .other = &plan->inputs.at[i]};
    }
    return (kerni_clash){0};
}

kern_status kerni_check_regions(kerni_plan *plan)
{
    const kerni_clash clash = kerni_find_clash(plan->outputs, plan->inputs);
    return kerni_refuse_clash(
        clash.output || !plan->job->set ? clash : find_clash_with_set(kerni_checked(plan->job->set), plan));
}
