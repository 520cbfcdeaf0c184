/* The jobs of the sparse operators, and how any device reads a jagged array. Defaults are spelled out. */
#ifndef KERNI_JOBS_SPARSE_H
#define KERNI_JOBS_SPARSE_H

#include "formulas/divisor.h"
#include "jobs/fault.h"
#include "jobs/rows.h"
#include "kern/sparse.h"

/* An input. */
typedef struct kerni_source {
    kern_jagged array;
    int64_t label;                       /* its number in `srcs`, or a kerni_bounds_label */
    int64_t first_segment, padded_batch; /* among the segments of all sources, with their padding */
} kerni_source;

typedef struct kerni_concat_job {
    const kerni_source *srcs; /* host memory */
    int64_t src_count;
    kern_jagged dst;
} kerni_concat_job;

typedef struct kerni_permute_job {
    kerni_source src;
    kern_jagged dst;
    kern_dtype permutation_type;
    const void *permutation;
    int64_t *needed;
} kerni_permute_job;

typedef struct kerni_bucketize_job {
    kerni_source src;
    kern_jagged dst;
    int64_t ranks;
    const int64_t *block_sizes; /* host memory */
    void *destinations, *positions;
} kerni_bucketize_job;

typedef struct kerni_dense_job {
    kerni_source jagged;
    const int64_t *widths; /* host memory */
    char *dense;
    int64_t dense_bytes;
    uint64_t padding; /* repeated to 8 bytes */
    bool to_dense;
} kerni_dense_job;

/* Only the outputs that are not NULL are made. */
typedef struct kerni_product_job {
    kerni_source jagged;
    int64_t heads, head_dim, width;
    const void *vectors, *gradient;
    void *out, *vector_gradient, *value_gradient;
} kerni_product_job;

/* Columns that go to `start` bytes into each row of the output. They are not empty. */
typedef struct kerni_column_block {
    const char *from;
    int64_t stride_bytes, start, bytes;
} kerni_column_block;

typedef struct kerni_columns_job {
    kerni_column_block *blocks; /* in host memory, from left to right */
    int64_t block_count;
    kern_rows dst;
    int64_t row_bytes;
    bool may_be_elsewhere; /* than on the device */
} kerni_columns_job;

/* The padding for weights. */
#define KERNI_TWO_ONES UINT64_C(0x3f8000003f800000)

KERNI_SHARED int64_t kerni_segment_count(const kern_jagged *j) { return j->features * j->batch; }
KERNI_SHARED int64_t kerni_value_bytes(const kern_jagged *j) { return j->dim * kerni_dtype_size(j->type); }

/* The `count` of an output whose values are not wanted. */
enum { KERNI_BOUNDS_ONLY = -1 };
KERNI_SHARED bool kerni_takes_values(const kern_jagged *j) { return j->count != KERNI_BOUNDS_ONLY; }

/* Bound `i` of an input that has segments. In the form of starts, one more than there are may be read. */
KERNI_SHARED int64_t kerni_bound(const kern_jagged *j, int64_t i)
{
    return j->form == KERN_BOUNDS_STARTS && i == kerni_segment_count(j)
               ? j->count
               : kerni_index_at(j->bounds_type, j->bounds, i);
}

/* Where an input's first segment starts. */
KERNI_SHARED int64_t kerni_first_value(const kern_jagged *j)
{
    return j->form == KERN_BOUNDS_LENGTHS || kerni_segment_count(j) == 0 ? 0 : kerni_bound(j, 0);
}

/* What is wrong with bound `i`, if all before it are right. `sum` is that of the lengths before it. */
KERNI_SHARED kerni_fault kerni_bound_fault(const kerni_source *src, int64_t i, int64_t sum)
{
    const kern_jagged *j = &src->array;
    const bool is_length = j->form == KERN_BOUNDS_LENGTHS;
    const int64_t bound = kerni_bound(j, i), least = is_length || i == 0 ? 0 : kerni_bound(j, i - 1),
                  most = is_length ? j->count - sum : j->count;
    const kerni_fault_kind kind = is_length ? KERNI_FAULT_LENGTH : KERNI_FAULT_BOUND;
    return (kerni_fault){.kind = bound < least || bound > most ? kind : KERNI_NO_FAULT,
                         .bound = {.label = src->label,
                                   .position = i,
                                   .value = bound,
                                   .least = least,
                                   .most = most,
                                   .value_count = j->count}};
}

/* What is wrong with an output that is to have so many values, if anything. */
KERNI_SHARED kerni_fault kerni_output_fault(const kern_jagged *dst, int64_t total)
{
    const kerni_fault_kind kind = kerni_takes_values(dst) && total > dst->count       ? KERNI_FAULT_VALUE_ROOM
                                  : dst->bounds_type == KERN_I32 && total > INT32_MAX ? KERNI_FAULT_TOTAL
                                                                                      : KERNI_NO_FAULT;
    return (kerni_fault){.kind = kind, .room = {.available = dst->count, .needed = total}};
}

/* For an I64 element that does not fit I32. */
KERNI_SHARED kerni_fault kerni_narrowing_fault(const kerni_source *src, int64_t element)
{
    return (kerni_fault){.kind = KERNI_FAULT_NARROWING,
                         .narrowing = {.label = src->label,
                                       .position = element,
                                       .value = kerni_index_at(KERN_I64, src->array.values, element)}};
}

KERNI_SHARED kerni_fault kerni_permutation_fault(int64_t position, int64_t entry, int64_t features)
{
    return (kerni_fault){.kind = KERNI_FAULT_PERMUTATION,
                         .permutation = {.position = position, .entry = entry, .features = features}};
}

typedef struct kerni_route {
    int64_t rank, index;
} kerni_route;

/* Where kern_jagged_bucketize() sends an index. */
KERNI_INLINE kerni_route kerni_route_of(kern_dtype type, const kerni_divisor *block, int64_t ranks,
                                        int64_t index)
{
    const uint64_t number = type == KERN_I32 ? (uint32_t)index : (uint64_t)index;
    if (__builtin_expect(number < (uint64_t)(block->value * ranks) && index != -1, 1)) {
        const int64_t rank = kerni_quotient(block, (int64_t)number);
        return (kerni_route){rank, (int64_t)number - rank * block->value};
    }
    if (index == -1)
        return (kerni_route){0, -1};
    return (kerni_route){(int64_t)(number % (uint64_t)ranks), (int64_t)(number / (uint64_t)ranks)};
}

#endif
