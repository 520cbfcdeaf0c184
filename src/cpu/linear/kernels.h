/* The packed GEMM behind kern_linear(): dst[i][j] comes from the sum over k of src[i][k] * weights[j][k], for
 * row i, output j and input k. linear_driver.c has the loops around the kernels that are declared here.
 *
 * THE WEIGHTS' LAYOUT (pack_driver.c). A strip is the weights of `lanes` consecutive outputs, so that a
 * vector of sums has an output in each lane. A k-group is the `k_group_size` consecutive inputs that one
 * multiply-add consumes: 1 for floats, and for codes 2, or 4 with dot-product instructions. The weights are
 * stored as
 *
 *     weights[strip][k-group][lane][input within the k-group]
 *
 * with zeros for the outputs and inputs past the end. Strips are `strip_bytes` apart. Lanes and k-groups
 * follow the CPU, so packed weights are valid only in the process that packed them.
 *
 * 1. STAGING (stage_kernel.c). The tiles read each row of activations as 4 bytes for each k-group. Rows of
 * f32 for float weights are already so, and are read in place. For I8 weights, a block of rows is first
 * copied to scratch as two i16 or four bytes to a k-group. Rows of f32 are quantized on the way, each by its
 * own range.
 *
 * 2. TILES (multiply_kernel.c). A tile is up to KERNI_TILE_ROWS rows by a panel of strips. The microkernel
 * takes as many of its strips as fit the registers, and runs through all the k-groups: it loads a vector from
 * each strip, and multiplies those by each row's 4 bytes, broadcast to every lane. The depth is never split,
 * so a sum has one order. Codes are multiplied as they are, without subtracting their zero points.
 *
 * 3. THE OUTPUT STAGE (output_kernel.c). The raw sums of a few tiles wait in a buffer in L1. The output stage
 * corrects them for the zero points, applies the scales, the bias and ReLU, and stores them in the type of
 * `dst`. */
#ifndef KERNI_CPU_LINEAR_KERNELS_H
#define KERNI_CPU_LINEAR_KERNELS_H

#include "cpu/tier.h"
#include "jobs/linear.h"

/* The most rows of a tile, and the strips of a panel. A block of a single row takes a wider panel. */
enum { KERNI_TILE_ROWS = 6, KERNI_PANEL_STRIPS = 4 };

/* Rounds `bytes` up to an odd number of cache lines, so that streams at this stride fall in different sets of
 * the cache. */
static inline int64_t kerni_spread_stride(int64_t bytes)
{
    return (kerni_divide_up(bytes, KERNI_LINE) | 1) * KERNI_LINE;
}

/* Returns the layout that the same tier's multiply_tile needs for codes. */
typedef kerni_linear_tier kerni_describe_kernel(void);
KERNI_DECLARE_WITH_DOT(kerni_describe_kernel, describe_linear);

/* What the output stage needs to know of a row of staged codes. */
typedef struct kerni_staged_row {
    float scale;        /* NaN for a row that cannot be quantized, which makes its f32 outputs NaN */
    int32_t zero_point; /* of the codes as they are staged */
    int32_t sum;        /* of the staged codes; set only if the weights have zero points */
} kerni_staged_row;

/* Stages the job's `rows` for I8 weights. The i-th of them goes to `k_groups` + i * `stride`, and is
 * described in staged[i]. `spare` is scratch of a byte for each input and one vector more. */
typedef void kerni_stage_kernel(const kerni_linear_job *job, kerni_span rows, char *k_groups, int64_t stride,
                                kerni_staged_row *staged, uint8_t *spare);
KERNI_DECLARE_TIERS(kerni_stage_kernel, stage_activations);

/* Converts `count` weights of f16 or bf16, a multiple of the lanes, to f32. */
typedef void kerni_widen_kernel(kern_dtype type, const char *from, float *to, int64_t count);
KERNI_DECLARE_TIERS(kerni_widen_kernel, widen_strip);

/* Converts `count` weights between any two float types, in whole vectors, so both arrays need room for that.
 * Returns false if a finite weight overflows. */
typedef bool kerni_round_kernel(kern_dtype from_type, const char *from, kern_dtype to_type, char *to,
                                int64_t count);
KERNI_DECLARE_TIERS(kerni_round_kernel, round_weights);

/* One tile's factors, and where its sums go. Strides are in bytes. */
typedef struct kerni_linear_tile {
    kern_dtype type; /* of the weights as the tile reads them */
    int k_group_size, rows, strips;
    int64_t k_groups;
    const char *activations, *weights; /* the first row, and the first strip */
    int64_t row_stride, strip_bytes;
    const char *prefetch; /* a strip that a later tile will read */
    char *sums;           /* receives f32 or i32: a row of `strips` whole vectors for each row */
    int64_t sums_stride;
} kerni_linear_tile;

typedef void kerni_multiply_kernel(const kerni_linear_tile *tile);
KERNI_DECLARE_WITH_DOT(kerni_multiply_kernel, multiply_tile);

/* The raw sums of a few tiles, and the rows and columns of `dst` that they belong to. */
typedef struct kerni_linear_sums {
    const char *data;
    int64_t stride;
    kerni_span rows, columns;
    const kerni_staged_row *staged; /* an entry for each of `rows`; NULL for float weights */
} kerni_linear_sums;

typedef void kerni_output_kernel(const kerni_linear_job *job, const kerni_linear_sums *sums);
KERNI_DECLARE_TIERS(kerni_output_kernel, write_output);

#endif
