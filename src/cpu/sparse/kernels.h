/* The sparse family's kernels, which are compiled for each tier. */
#ifndef KERNI_CPU_SPARSE_KERNELS_H
#define KERNI_CPU_SPARSE_KERNELS_H

#include "cpu/tier.h"
#include "formulas/zipf.h"
#include "jobs/sparse.h"
#include "runtime/context.h"

/* The bounds of consecutive segments, as lengths or else as offsets. */
typedef struct kerni_bounds {
    char *data;
    kern_dtype type;
    bool are_lengths;
    bool streams; /* of an output: its stores may bypass the cache */
} kerni_bounds;

#define KERNI_NO_BOUNDS ((kerni_bounds){0})

static inline kerni_bounds kerni_advance(kerni_bounds bounds, int64_t segments)
{
    if (bounds.data)
        bounds.data += segments * kerni_dtype_size(bounds.type);
    return bounds;
}

/* The running sum of segments' lengths. With bad bounds the sum may wrap around. */
typedef struct kerni_total {
    uint64_t sum;
    bool is_suspect; /* a length or offset was negative, or so large that the sum may have wrapped */
} kerni_total;

/* Adds the lengths of `n` segments to `total`. Unless `to.data` is NULL, also writes the segments' lengths or
 * starts to `to`, where the first start is `total->sum` on entry. If `from` has offsets, reads n + 1 of
 * them. */
typedef void kerni_recode_kernel(kerni_bounds from, int64_t n, kerni_bounds to, kerni_total *total);
KERNI_DECLARE_TIERS(kerni_recode_kernel, recode);

/* Converts `n` elements from I32 to I64, or from I64 to I32. Returns whether they all fit. */
typedef bool kerni_resize_kernel(kern_dtype from_type, const void *from, void *to, int64_t n);
KERNI_DECLARE_TIERS(kerni_resize_kernel, resize_indices);

enum { KERNI_MOST_TILE_SEGMENTS = 512 };

/* One share of a bucketize. */
typedef struct kerni_bucketize_share {
    const kerni_bucketize_job *job;
    const int64_t *offsets; /* the source's checked bounds, from kerni_borrow_offsets() */
    const int64_t
        *feature_starts; /* each feature's first segment and the end, or NULL if batches are equal */
    kerni_span segments;
    int64_t *cursors;      /* one for each rank */
    char *tile;            /* room for `tile_segments` bounds of the output for each rank */
    int64_t tile_segments; /* a power of two, up to KERNI_MOST_TILE_SEGMENTS */
} kerni_bucketize_share;

typedef void kerni_bucketize_kernel(const kerni_bucketize_share *share);

/* Sets each cursor to the number of the share's indices that go to its rank. Writes the output's bounds for
 * the share's segments, but counts their starts from 0 for each rank. */
KERNI_DECLARE_TIERS(kerni_bucketize_kernel, bucketize_count);

/* Moves the share's indices, and corrects the starts. Each cursor must hold the place in the output of the
 * share's first index for that rank. */
KERNI_DECLARE_TIERS(kerni_bucketize_kernel, bucketize_move);

typedef struct kerni_run {
    const char *from;
    int64_t bytes;
} kerni_run;

/* In bytes: a longer run than the first streams straight from its source, and `staging` is drained once it
 * holds the second. */
enum { KERNI_LONGEST_STAGED = 1024, KERNI_MOST_HELD = 256 };

/* A list of runs to copy, and their destination. If the sink `streams`, its stores bypass the cache, and
 * short runs first gather into whole lines in `staging`. */
typedef struct kerni_sink {
    _Alignas(KERNI_LINE) char staging[KERNI_MOST_HELD + KERNI_LONGEST_STAGED + KERNI_LINE];
    uint64_t padding[128]; /* the source of runs of padding */
    kerni_run runs[256];
    char *to;
    int64_t held; /* bytes in `staging`, which belong at `to` */
    bool streams;
} kerni_sink;

/* Writes the sink's first `count` runs end to end. Some bytes may stay in `staging`, unless the runs
 * `are_last`. */
typedef void kerni_copy_kernel(kerni_sink *sink, int64_t count, bool are_last);
KERNI_DECLARE_TIERS(kerni_copy_kernel, copy_runs);

/* `offsets` are the checked bounds of the job's jagged array, from kerni_borrow_offsets(). */
typedef void kerni_product_kernel(const kerni_product_job *job, const int64_t *offsets, kerni_span segments);
KERNI_DECLARE_TIERS(kerni_product_kernel, jagged_product);

typedef void kerni_zipf_kernel(const kerni_zipf_job *job, kerni_span values);
KERNI_DECLARE_TIERS(kerni_zipf_kernel, zipf);

#endif
