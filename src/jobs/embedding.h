/* The jobs of table-batched embeddings, and how any device reads a batch. */
#ifndef KERNI_JOBS_EMBEDDING_H
#define KERNI_JOBS_EMBEDDING_H

#include "formulas/optimizer_step.h"
#include "formulas/row_format.h"
#include "jobs/fault.h"
#include "jobs/table_set.h"

typedef struct kerni_feature {
    int64_t table;
    int64_t column; /* where it starts in a row of the matrix */
} kerni_feature;

/* Where a feature's bags lie in a batch that has `feature_batches`. */
typedef struct kerni_feature_block {
    int64_t first_bag;
    int64_t column; /* pooled: where the feature's dense rows start in the matrix's one row */
} kerni_feature_block;

/* All defaults and strides are spelled out. `tables`, `features`, `blocks` and `set` are host memory. */
typedef struct kerni_lookup_job {
    const kern_table *tables;
    int64_t table_count;
    const kerni_feature *features;
    /* NULL if every feature has `bags.batch` bags. Otherwise one for each feature, and a last one whose
     * `first_bag` is `bag_count`. The features' columns then do not count. */
    const kerni_feature_block *blocks;
    const kern_table_set *set; /* that `tables` and `features` belong to, or NULL */
    kern_bags bags;
    int64_t bag_count;
    int64_t bag_length; /* if there are no offsets */
    kern_rows matrix;   /* the output, or its gradient */
    kern_cache *cache;  /* NULL if no table has one */
} kerni_lookup_job;

/* A few pooled bags of one table, at least one, which only the CPU takes in this form. Strides are spelled
 * out, the output is f32, and the offsets have the type of the indices. */
typedef struct kerni_short_lookup {
    kern_rows rows, out;
    const void *indices, *offsets;
    int64_t index_count, batch;
    kern_dtype index_type;
    kern_pooling pooling;
    kern_coverage coverage;
} kerni_short_lookup;

typedef struct kerni_backward_job {
    kerni_lookup_job lookup;
    const kerni_step *step;                  /* if not NULL, the rows are updated */
    const kern_row_gradients *row_gradients; /* if not NULL, their gradients go here instead */
    float *sample_weight_gradient;
    float max_gradient; /* infinite if nothing is clamped */
} kerni_backward_job;

/* A row's gradient, and the biases of a bag of quantized rows, are summed in pieces of this many lookups.
 * Results depend on it. */
enum { KERNI_PIECE = 512 };

/* Where bag number `bag` starts. */
KERNI_SHARED int64_t kerni_offset(const kerni_lookup_job *job, int64_t bag)
{
    return job->bags.offsets ? kerni_index_at(job->bags.offset_type, job->bags.offsets, bag)
                             : bag * job->bag_length;
}

/* The number of a feature's first bag, before which the bags of the feature before it end. */
KERNI_SHARED int64_t kerni_first_bag(const kerni_lookup_job *job, int64_t feature)
{
    return job->blocks ? job->blocks[feature].first_bag : feature * job->bags.batch;
}

/* The feature that has bag number `bag`, which must exist. */
KERNI_SHARED int64_t kerni_feature_of_bag(const kerni_lookup_job *job, int64_t bag)
{
    if (!job->blocks)
        return bag / job->bags.batch;
    int64_t feature = 0;
    for (int64_t count = job->bags.features; count > 1; count -= count / 2)
        feature += job->blocks[feature + count / 2].first_bag <= bag ? count / 2 : 0;
    return feature;
}

/* Where a feature's positions start, and those of the one before it end. */
KERNI_SHARED int64_t kerni_feature_start(const kerni_lookup_job *job, int64_t feature)
{
    return kerni_offset(job, kerni_first_bag(job, feature));
}

KERNI_SHARED const kern_table *kerni_table_of(const kerni_lookup_job *job, int64_t feature)
{
    return &job->tables[job->features[feature].table];
}

/* Where a bag's result, or its gradient, lies in the matrix. */
typedef struct kerni_place {
    int64_t row, column, dim;
} kerni_place;

/* Whether each feature has a dense block of the matrix's one row. */
KERNI_SHARED bool kerni_has_dense_blocks(const kerni_lookup_job *job)
{
    return job->blocks && job->bags.pooling != KERN_POOL_NONE;
}

/* The place of a feature's bag number `bag`, which counts through all features; or, unpooled, of the
 * feature's position `bag`. */
KERNI_SHARED kerni_place kerni_place_of(const kerni_lookup_job *job, int64_t feature, int64_t bag)
{
    const int64_t dim = kerni_table_of(job, feature)->rows.dim;
    const int64_t row = job->bags.pooling == KERN_POOL_NONE ? bag : bag - kerni_first_bag(job, feature);
    if (kerni_has_dense_blocks(job))
        return (kerni_place){.row = 0, .column = job->blocks[feature].column + row * dim, .dim = dim};
    return (kerni_place){.row = row, .column = job->features[feature].column, .dim = dim};
}

/* The bytes from the place of one of a feature's bags to the next. */
KERNI_SHARED int64_t kerni_bag_stride_bytes(const kerni_lookup_job *job, int64_t feature)
{
    return kerni_has_dense_blocks(job)
               ? kerni_table_of(job, feature)->rows.dim * kerni_dtype_size((kern_dtype)job->matrix.format)
               : job->matrix.stride_bytes;
}

static inline int64_t kerni_widest_table(const kerni_lookup_job *job)
{
    int64_t widest = job->set ? job->set->summary.widest_table : 0;
    for (int64_t t = 0; !job->set && t < job->table_count; t++)
        widest = kerni_max(widest, job->tables[t].rows.dim);
    return widest;
}

static inline kerni_table_summary kerni_summary_of(const kerni_lookup_job *job)
{
    return job->set ? job->set->summary
                    : kerni_summarize_tables(job->tables, job->table_count, job->bags.feature_tables,
                                             job->bags.features);
}

enum { KERNI_NO_ROW = -1, KERNI_BAD_INDEX = -2 };

/* The row that an index names, or one of the two above. */
KERNI_SHARED int64_t kerni_row_of_index(const kern_table *table, int64_t index)
{
    if (table->remap_count > 0 && index != KERNI_NO_ROW) {
        if ((uint64_t)index >= (uint64_t)table->remap_count)
            return KERNI_BAD_INDEX;
        index = kerni_index_at(table->remap_type, table->remap, index);
    }
    return index >= KERNI_NO_ROW && index < table->rows.count ? index : (int64_t)KERNI_BAD_INDEX;
}

/* A lookup is sorted as one word. These lowest bits hold its row, or the table's `count` for no row. */
static inline int kerni_row_bits(const kern_table *table) { return kerni_bit_width(table->rows.count); }

/* For the first offset that is out of order, or out of range. */
KERNI_SHARED kerni_fault kerni_offset_fault(const kerni_lookup_job *job, int64_t number)
{
    const int64_t previous = number > 0 ? kerni_offset(job, number - 1) : 0;
    const int64_t ended_bag = kerni_max(number - 1, 0);
    const int64_t feature = job->bag_count > 0 ? kerni_feature_of_bag(job, ended_bag) : 0;
    return (kerni_fault){.kind = KERNI_FAULT_OFFSET,
                         .offset = {.position = number,
                                    .value = kerni_offset(job, number),
                                    .previous = previous,
                                    .index_count = job->bags.index_count,
                                    .feature = feature,
                                    .bag = ended_bag - kerni_first_bag(job, feature)}};
}

/* For offsets that are in order and in range. Its kind is KERNI_NO_FAULT if they cover what they must. */
KERNI_SHARED kerni_fault kerni_coverage_fault(const kerni_lookup_job *job)
{
    if (job->bags.coverage == KERN_COVER_ANY)
        return (kerni_fault){.kind = KERNI_NO_FAULT};
    const int64_t first = kerni_offset(job, 0), last = kerni_offset(job, job->bag_count);
    const bool covers = first == 0 && last == job->bags.index_count;
    return (kerni_fault){
        .kind = covers ? KERNI_NO_FAULT : KERNI_FAULT_UNCOVERED,
        .coverage = {.first_offset = first, .last_offset = last, .index_count = job->bags.index_count}};
}

/* For a backward whose caller gave too little room for the rows' gradients. */
KERNI_SHARED kerni_fault kerni_room_fault(int64_t available, int64_t needed)
{
    return (kerni_fault){.kind = KERNI_FAULT_ROOM, .room = {.available = available, .needed = needed}};
}

KERNI_SHARED kerni_fault kerni_index_fault(const kerni_lookup_job *job, int64_t feature, int64_t position)
{
    const int64_t index = kerni_index_at(job->bags.index_type, job->bags.indices, position);
    const kern_table *table = kerni_table_of(job, feature);
    if (kerni_row_of_index(table, index) != KERNI_BAD_INDEX)
        return (kerni_fault){.kind = KERNI_FAULT_UNFETCHED,
                             .lookup = {.feature = feature, .position = position, .index = index}};
    const bool is_remapped = index >= 0 && index < table->remap_count;
    const kerni_fault_kind kind = is_remapped          ? KERNI_FAULT_REMAPPED
                                  : table->remap_count ? KERNI_FAULT_REMAP
                                                       : KERNI_FAULT_INDEX;
    return (kerni_fault){
        .kind = kind,
        .lookup = {.feature = feature,
                   .position = position,
                   .index = index,
                   .table = job->features[feature].table,
                   .limit = kind == KERNI_FAULT_REMAP ? table->remap_count : table->rows.count,
                   .remapped_row = is_remapped ? kerni_index_at(table->remap_type, table->remap, index) : 0}};
}

#endif
