/* The three stages of a linear layer: staging the activations, multiplying a tile, and finishing its sums. */
#ifndef KERNI_CPU_LINEAR_KERNELS_H
#define KERNI_CPU_LINEAR_KERNELS_H

#include "cpu/tier.h"
#include "jobs/linear.h"

/* A tile has up to so many rows, and a panel of strips. One of a single row takes several panels. */
enum { KERNI_TILE_ROWS = 6, KERNI_PANEL_STRIPS = 4 };

/* An odd number of lines, so that streams at this stride fall in different sets of the cache. */
static inline int64_t kerni_spread_stride(int64_t bytes)
{
    return (kerni_divide_up(bytes, KERNI_LINE) | 1) * KERNI_LINE;
}

typedef kerni_linear_tier kerni_describe_kernel(void);
KERNI_DECLARE_WITH_DOT(kerni_describe_kernel, describe_linear);

/* Of a row of staged codes. */
typedef struct kerni_staged_row {
    float scale; /* NaN if it is not finite */
    int32_t zero_point;
    int32_t sum; /* if the weights have zero points */
} kerni_staged_row;

/* Turns some of the job's rows into steps for I8 weights. `spare` has a byte for each input, and a vector
 * more. */
typedef void kerni_stage_kernel(const kerni_linear_job *job, kerni_span rows, char *k_groups, int64_t stride,
                                kerni_staged_row *staged, uint8_t *spare);
KERNI_DECLARE_TIERS(kerni_stage_kernel, stage_activations);

/* Converts `count` weights of f16 or bf16, a multiple of the lanes, to f32. */
typedef void kerni_widen_kernel(kern_dtype type, const char *from, float *to, int64_t count);
KERNI_DECLARE_TIERS(kerni_widen_kernel, widen_strip);

/* The same between any two float types. Returns false if a finite weight overflows. */
typedef bool kerni_round_kernel(kern_dtype from_type, const char *from, kern_dtype to_type, char *to,
                                int64_t count);
KERNI_DECLARE_TIERS(kerni_round_kernel, round_weights);

typedef struct kerni_linear_tile {
    kern_dtype type; /* of the strips */
    int k_group_size, rows, strips;
    int64_t k_groups;
    const char *activations, *weights;
    int64_t row_stride, strip_bytes;
    const char *ahead; /* a strip to prefetch */
    char *sums;        /* f32 or i32, in rows of whole panels */
    int64_t sums_stride;
} kerni_linear_tile;

typedef void kerni_multiply_kernel(const kerni_linear_tile *tile);
KERNI_DECLARE_WITH_DOT(kerni_multiply_kernel, multiply_tile);

/* Sums of a few tiles, which are so many rows and columns of the job's output. */
typedef struct kerni_linear_sums {
    const char *data;
    int64_t stride;
    kerni_span rows, columns;
    const kerni_staged_row *staged; /* of those rows, if they are codes */
} kerni_linear_sums;

typedef void kerni_finish_kernel(const kerni_linear_job *job, const kerni_linear_sums *sums);
KERNI_DECLARE_TIERS(kerni_finish_kernel, finish_sums);

#endif
