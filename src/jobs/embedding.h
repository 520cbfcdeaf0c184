/* The jobs of table-batched embeddings, and how any device reads a batch. */
#ifndef KERNI_JOBS_EMBEDDING_H
#define KERNI_JOBS_EMBEDDING_H

#include "formulas/optimizer_step.h"
#include "formulas/row_format.h"
#include "jobs/fault.h"
#include "kern/embedding.h"

typedef struct kerni_feature {
    int64_t table;
    int64_t column; /* where it starts in a row of the matrix */
} kerni_feature;

/* All defaults and strides are spelled out. `tables` and `features` are host memory. */
typedef struct kerni_lookup_job {
    const kern_table *tables;
    int64_t table_count;
    const kerni_feature *features;
    kern_bags bags;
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

/* Where a feature's positions start, and those of the one before it end. */
KERNI_SHARED int64_t kerni_feature_start(const kerni_lookup_job *job, int64_t feature)
{
    return kerni_offset(job, feature * job->bags.batch);
}

KERNI_SHARED const kern_table *kerni_table_of(const kerni_lookup_job *job, int64_t feature)
{
    return &job->tables[job->features[feature].table];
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
    return (kerni_fault){.kind = KERNI_FAULT_OFFSET,
                         .offset = {.position = number,
                                    .value = kerni_offset(job, number),
                                    .previous = previous,
                                    .index_count = job->bags.index_count,
                                    .batch = job->bags.batch}};
}

/* For offsets that are in order and in range. Its kind is KERNI_NO_FAULT if they cover what they must. */
KERNI_SHARED kerni_fault kerni_coverage_fault(const kerni_lookup_job *job)
{
    if (job->bags.coverage == KERN_COVER_ANY)
        return (kerni_fault){.kind = KERNI_NO_FAULT};
    const int64_t first = kerni_offset(job, 0), last = kerni_feature_start(job, job->bags.features);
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
