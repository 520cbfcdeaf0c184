/* Checking a jagged array's bounds, and writing them in another form. */
#ifndef KERNI_CPU_SPARSE_BOUNDS_H
#define KERNI_CPU_SPARSE_BOUNDS_H

#include "cpu/sparse/kernels.h"
#include "runtime/status.h"

/* `j` has bounds. */
static inline kerni_bounds kerni_bounds_at(const kern_jagged *j, int64_t segment)
{
    return (kerni_bounds){(char *)j->bounds + segment * kerni_dtype_size(j->bounds_type), j->bounds_type,
                          j->form == KERN_BOUNDS_LENGTHS};
}

/* kerni_recode_kernel on some of an input's segments. `ctx` lends its threads. */
void kerni_recode(kern_context *ctx, const kern_jagged *j, kerni_span segments, kerni_bounds to,
                  kerni_total *total);

/* Given the total of all of a source's segments, reports its first bad bound if it has one. */
kern_status kerni_check_bounds(const kerni_source *src, kerni_total total);

/* Checks an output's room, and writes its last offset. */
kern_status kerni_finish_bounds(const kern_jagged *dst, int64_t total);

/* Borrows scratch that holds the source's checked offsets, as I64, and after them `extra` bytes. */
kern_status kerni_borrow_offsets(kern_context *ctx, const kerni_source *src, int64_t extra,
                                 int64_t **offsets);

/* Of an array that is shaped like the values of `j`, or is NULL, sets the bytes of those in no segment. */
void kerni_fill_outside(const kern_jagged *j, const int64_t *offsets, void *array, int byte);

/* A share of `n` segments, with about as many segments and values as any other. */
kerni_span kerni_segment_share(const int64_t *offsets, int64_t n, int32_t share, int32_t shares);

#endif
