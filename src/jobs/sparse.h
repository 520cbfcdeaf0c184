/* The jobs of the sparse operators, and how any device reads a jagged array. Defaults are spelled out. */
#ifndef KERNI_JOBS_SPARSE_H
#define KERNI_JOBS_SPARSE_H

#include "formulas/auc.h"
#include "formulas/divisor.h"
#include "formulas/row_format.h"
#include "formulas/zipf.h"
#include "jobs/fault.h"
#include "kern/sparse.h"

/* A jagged array that a job reads. */
typedef struct kerni_source {
    kern_jagged array;
    int64_t label;                       /* its number in `srcs`, or a kerni_bounds_label */
    int64_t first_segment, padded_batch; /* in a concatenation, whose batches are padded */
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
    const int64_t *block_sizes;     /* host memory */
    kern_bucketize_options options; /* its `feature_count` is always set */
} kerni_bucketize_job;

/* Copies a jagged array to a padded dense one, or back. */
typedef struct kerni_dense_job {
    kerni_source jagged;
    const int64_t *widths; /* host memory */
    char *dense;
    int64_t dense_bytes;
    uint64_t padding; /* the padding value, repeated to fill 8 bytes */
    bool to_dense;
} kerni_dense_job;

/* A jagged product or its backward. Only the outputs that are not NULL are computed. */
typedef struct kerni_product_job {
    kerni_source jagged;
    int64_t heads, head_dim, width;
    const void *vectors, *gradient;
    void *out, *vector_gradient, *value_gradient;
} kerni_product_job;

typedef struct kerni_invert_job {
    kern_dtype type;
    const void *permutation;
    int64_t n;
    void *inverse;
} kerni_invert_job;

typedef struct kerni_ranges_job {
    kerni_source jagged; /* its values are written */
    const void *firsts;
    int64_t first_count;
    const void *picks;
} kerni_ranges_job;

typedef struct kerni_segment_sum_job {
    kerni_source jagged;
    void *sums;
} kerni_segment_sum_job;

/* Columns that go to `start` bytes into each row of the output. They are not empty, and are zeros if `from`
 * is NULL. */
typedef struct kerni_column_block {
    const char *from;
    int64_t stride_bytes, start, bytes;
} kerni_column_block;

/* The blocks of a copy fill `row_bytes` of each row. Those of a sum cover so many bytes of it, and neighbours
 * with the same `start` are added. */
typedef struct kerni_columns_job {
    kerni_column_block *blocks; /* in host memory, from left to right */
    int64_t block_count;
    kern_rows dst;
    int64_t row_bytes;
    bool may_be_elsewhere; /* the blocks may lie outside the device's memory */
} kerni_columns_job;

/* The `padding` of sample weights: two f32 of 1. */
#define KERNI_TWO_ONES UINT64_C(0x3f8000003f800000)

KERNI_SHARED int64_t kerni_segment_count(const kern_jagged *j) { return j->features * j->batch; }
KERNI_SHARED int64_t kerni_value_bytes(const kern_jagged *j) { return j->dim * kerni_dtype_size(j->type); }

/* The `count` of an output whose values are not wanted. */
enum { KERNI_BOUNDS_ONLY = -1 };
KERNI_SHARED bool kerni_takes_values(const kern_jagged *j) { return j->count != KERNI_BOUNDS_ONLY; }

/* Bound `i` of an input that has segments. With KERN_BOUNDS_STARTS, `i` may also be the number of segments,
 * whose bound is the number of values. */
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

/* What is wrong with bound `i`, given that the bounds before it are right. `sum` is the total of the lengths
 * before it. */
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

/* What is wrong with an output that is to have `total` values, if anything. */
KERNI_SHARED kerni_fault kerni_output_fault(const kern_jagged *dst, int64_t total)
{
    const kerni_fault_kind kind = kerni_takes_values(dst) && total > dst->count       ? KERNI_FAULT_VALUE_ROOM
                                  : dst->bounds_type == KERN_I32 && total > INT32_MAX ? KERNI_FAULT_TOTAL
                                                                                      : KERNI_NO_FAULT;
    return (kerni_fault){.kind = kind, .room = {.available = dst->count, .needed = total}};
}

/* The fault of an I64 element that does not fit I32. */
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

/* The fault of an index that is out of range, or else has come before. `label` is a kerni_choice_label, or a
 * selection's number. */
KERNI_SHARED kerni_fault kerni_choice_fault(int64_t label, int64_t position, int64_t index, int64_t limit)
{
    return (kerni_fault){.kind = index >= 0 && index < limit ? KERNI_FAULT_REPEAT : KERNI_FAULT_CHOICE,
                         .choice = {.label = label, .position = position, .index = index, .limit = limit}};
}

KERNI_SHARED kerni_fault kerni_inversion_fault(const kerni_invert_job *job, int64_t position)
{
    return kerni_choice_fault(KERNI_IN_PERMUTATION, position,
                              kerni_index_at(job->type, job->permutation, position), job->n);
}

KERNI_SHARED kerni_fault kerni_overflow_fault(int64_t segment)
{
    return (kerni_fault){.kind = KERNI_FAULT_OVERFLOW, .element = {.position = segment}};
}

/* Whether `type` holds a range of `n` numbers. */
KERNI_SHARED bool kerni_range_fits(kern_dtype type, int64_t first, int64_t n)
{
    return type == KERN_I64 || first + n - 1 <= INT32_MAX;
}

/* ---- AUC ---- */

typedef struct kerni_auc_job {
    kern_dtype type, label_type;
    const void *predictions, *labels;
    const float *weights;
    int64_t tasks, n;
    double *auc;
} kerni_auc_job;

KERNI_INLINE float kerni_label_at(kern_dtype type, const void *labels, int64_t i)
{
    return kerni_is_float(type) ? kerni_float_at(type, labels, i)
           : type == KERN_U8    ? (float)((const uint8_t *)labels)[i]
           : type == KERN_I8    ? (float)((const int8_t *)labels)[i]
                                : (float)kerni_index_at(type, labels, i);
}

/* `i` counts through all tasks. */
KERNI_INLINE kerni_sample kerni_sample_at(const kerni_auc_job *job, int64_t i)
{
    return (kerni_sample){.prediction = kerni_float_at(job->type, job->predictions, i),
                          .label = kerni_label_at(job->label_type, job->labels, i),
                          .weight = job->weights ? job->weights[i] : 1};
}

/* The fault of a sample that kerni_is_good_sample() refused. */
KERNI_SHARED kerni_fault kerni_sample_fault(const kerni_auc_job *job, int64_t i)
{
    const kerni_sample s = kerni_sample_at(job, i);
    const kerni_fault_kind kind = s.prediction != s.prediction   ? KERNI_FAULT_PREDICTION
                                  : s.label >= 0 && s.label <= 1 ? KERNI_FAULT_WEIGHT
                                                                 : KERNI_FAULT_TASK_LABEL;
    const float value = kind == KERNI_FAULT_PREDICTION ? s.prediction
                        : kind == KERNI_FAULT_WEIGHT   ? s.weight
                                                       : s.label;
    return (kerni_fault){.kind = kind,
                         .sample = {.task = i / job->n, .position = i % job->n, .value = value}};
}

/* ---- Zipf ---- */

typedef struct kerni_zipf_job {
    kerni_zipf_law law;
    uint64_t seed;
    int64_t first, n; /* the part of the seed's sequence to draw */
    bool wraps;       /* whether values become indices below `rows` */
    kerni_divisor rows;
    kern_dtype type;
    void *dst;
} kerni_zipf_job;

/* The key of the random numbers for element `i` of the output. */
KERNI_INLINE uint64_t kerni_zipf_key(const kerni_zipf_job *job, int64_t i)
{
    return kerni_random(kerni_random(job->seed, 0), (uint64_t)(job->first + i));
}

/* What is stored for a drawn rank `k`, which is 1 or more. */
KERNI_INLINE int64_t kerni_zipf_output(const kerni_zipf_job *job, int64_t k)
{
    return job->wraps ? kerni_remainder(&job->rows, k - 1) : k;
}

#endif
