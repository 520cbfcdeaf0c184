/* The loops of the sparse operators that are compiled for each tier. */
#ifndef KERNI_CPU_SPARSE_KERNELS_H
#define KERNI_CPU_SPARSE_KERNELS_H

#include "cpu/tier.h"
#include "formulas/zipf.h"
#include "jobs/sparse.h"
#include "runtime/context.h"

/* The bounds of some segments, from the first of them on. */
typedef struct kerni_bounds {
    char *data;
    kern_dtype type;
    bool are_lengths;
} kerni_bounds;

#define KERNI_NO_BOUNDS ((kerni_bounds){0})

static inline kerni_bounds kerni_advance(kerni_bounds bounds, int64_t segments)
{
    if (bounds.data)
        bounds.data += segments * kerni_dtype_size(bounds.type);
    return bounds;
}

/* It wraps around if the bounds are bad. */
typedef struct kerni_total {
    uint64_t sum;
    bool is_suspect; /* of a negative length or offset, or of one so large that the sum may have wrapped */
} kerni_total;

/* Adds the lengths of `n` segments to `total`. Unless `to.data` is NULL, it writes their lengths or their
 * starts there, counting from that sum. Of offsets it reads n + 1. */
typedef void kerni_recode_kernel(kerni_bounds from, int64_t n, kerni_bounds to, kerni_total *total);
KERNI_DECLARE_TIERS(kerni_recode_kernel, recode);

/* Converts `n` elements to the other of I32 and I64. Returns whether they all fit. */
typedef bool kerni_resize_kernel(kern_dtype from_type, const void *from, void *to, int64_t n);
KERNI_DECLARE_TIERS(kerni_resize_kernel, resize_indices);

typedef struct kerni_run {
    const char *from;
    int64_t bytes;
} kerni_run;

enum { KERNI_LONGEST_STAGED = 1024, KERNI_MOST_HELD = 256 }; /* in bytes */

/* Runs, and where they go. If it `streams` them around the cache, short ones first gather in `staging`. */
typedef struct kerni_sink {
    _Alignas(KERNI_LINE) char staging[KERNI_MOST_HELD + KERNI_LONGEST_STAGED + KERNI_LINE];
    uint64_t padding[128]; /* for runs to come from */
    kerni_run runs[256];
    char *to;
    int64_t held; /* bytes in `staging`, which belong at `to` */
    bool streams;
} kerni_sink;

/* Writes `count` runs end to end. It may hold some bytes back, unless these runs `are_last`. */
typedef void kerni_copy_kernel(kerni_sink *sink, int64_t count, bool are_last);
KERNI_DECLARE_TIERS(kerni_copy_kernel, copy_runs);

/* `offsets` are those of the job's values. */
typedef void kerni_product_kernel(const kerni_product_job *job, const int64_t *offsets, kerni_span segments);
KERNI_DECLARE_TIERS(kerni_product_kernel, jagged_product);

typedef void kerni_zipf_kernel(const kerni_zipf_job *job, kerni_span values);
KERNI_DECLARE_TIERS(kerni_zipf_kernel, zipf);

#endif
