/* Checking a jagged array's bounds, and recoding them: between lengths and offsets, and between I32 and
 * I64. */
#ifndef KERNI_CPU_SPARSE_BOUNDS_H
#define KERNI_CPU_SPARSE_BOUNDS_H

#include "cpu/sparse/kernels.h"
#include "runtime/status.h"

/* The bounds of `j` from `segment` on. `j->bounds` must not be NULL. */
static inline kerni_bounds kerni_bounds_at(const kern_jagged *j, int64_t segment)
{
    return (kerni_bounds){.data = (char *)j->bounds + segment * kerni_dtype_size(j->bounds_type),
                          .type = j->bounds_type,
                          .are_lengths = j->form == KERN_BOUNDS_LENGTHS};
}

/* Runs kerni_recode_kernel on some of an input's segments, on the threads of `ctx`. It also handles
 * KERN_BOUNDS_STARTS, whose last segment ends at `j->count`. */
void kerni_recode(kern_context *ctx, const kern_jagged *j, kerni_span segments, kerni_bounds to,
                  kerni_total *total);

/* Reports the source's first bad bound, if it has one. `total` must cover all of its segments. Searches only
 * if the total is suspect or exceeds the values. */
kern_status kerni_check_bounds(const kerni_source *src, kerni_total total);

/* Checks that `dst` has room for `total` values, and writes its last offset. */
kern_status kerni_finish_bounds(const kern_jagged *dst, int64_t total);

/* Checks the source's bounds, and borrows scratch that holds them as I64 offsets, followed by `extra` bytes.
 * On success the caller must return the scratch. */
kern_status kerni_borrow_offsets(kern_context *ctx, const kerni_source *src, int64_t extra,
                                 int64_t **offsets);

/* Fills with `byte` the entries of `array` that lie in no segment. `array` is shaped like the values of `j`,
 * or is NULL. */
void kerni_fill_outside(const kern_jagged *j, const int64_t *offsets, void *array, int byte);

/* Splits `n` segments so that each share has about the same sum of segments and values. */
kerni_span kerni_segment_share(const int64_t *offsets, int64_t n, int32_t share, int32_t shares);

#endif
