/* The product of f32 activations and weights in groups, whose layout jobs/weight_groups.h gives.
 *
 * THE ACTIVATION PACKER (activations_kernel.c) sets a row's outliers aside, as ../outliers.h chooses them. It
 * quantizes the rest in the weights' groups, each to [-127, 127] by its own largest magnitude. A tile of 1,
 * 2, 4 or 8 rows lies as
 *
 *     for each group:
 *         a kerni_group_terms for each row
 *         for each step of 8 inputs: their codes for each row
 *
 * so a microkernel reads one run, at constant offsets.
 *
 * A MICROKERNEL (multiply_kernel.c) sums a group's products exactly, as t = sum(a * (code - middle code)).
 * Then, group after group, it adds
 *
 *     (t + (middle code - zero point) * sum(a)) * the weights' scale * the activations' scale
 *
 * to a sum of f32, with one rounding for each fma. So neither the tier nor the tile changes a result.
 *
 * outliers_kernel.c adds the outliers' products to those sums, and the output stage of ../kernels.h takes
 * them. linear_driver.c has the loops around all this. */
#ifndef KERNI_CPU_LINEAR_GROUPS_KERNELS_H
#define KERNI_CPU_LINEAR_GROUPS_KERNELS_H

#include "cpu/linear/kernels.h"
#include "jobs/weight_groups.h"

/* ---- Quantizing weights ---- */

/* Weights must be smaller, so that their scales are below KERNI_GROUP_SCALE_LIMIT. */
#define KERNI_GROUP_WEIGHT_LIMIT 0x1p100F

/* Fills the strip of `outputs`. Returns false if one of their weights is beyond the limit, or no number. */
typedef bool kerni_quantize_groups_kernel(const kerni_pack_job *job, kerni_span outputs);
KERNI_DECLARE_TIERS(kerni_quantize_groups_kernel, quantize_groups);

/* ---- The activation packer ---- */

enum { KERNI_GROUP_STEP = 8 };

/* What a microkernel needs to know of one row's codes in one group. */
typedef struct __attribute__((may_alias)) kerni_group_terms {
    float scale;   /* NaN if the group holds a NaN or an infinity */
    float sum;     /* of the codes */
    int32_t start; /* -code_excess * sum, from which the products add up to t */
} kerni_group_terms;

/* The bytes that a tile has for each of its rows. */
static inline int64_t kerni_packed_row_bytes(const kern_weights *w)
{
    return kerni_groups_per_output(w) * (int64_t)sizeof(kerni_group_terms) +
           kerni_round_up(w->inputs, KERNI_GROUP_CHUNK);
}

/* An outlier, and where a strip holds the codes that it meets. */
typedef struct kerni_group_outlier {
    int64_t header; /* as in kerni_code_site */
    int16_t line;   /* from the header */
    int16_t shift;
    float value;
} kerni_group_outlier;

/* One row's part of a tile. */
typedef struct kerni_packed_row {
    char *tile;
    int row, rows;
    int32_t code_excess;           /* as in kerni_group_microkernel */
    kerni_group_outlier *outliers; /* room for one for each input */
} kerni_packed_row;

/* Each array has an entry for each input, rounded up to a multiple of 64. */
typedef struct kerni_group_packer_scratch {
    float *kept;
    uint8_t *levels;
    kerni_outlier *found;
} kerni_group_packer_scratch;

/* Packs a `row` of f32, and returns the number of its outliers. */
typedef int64_t kerni_pack_group_row_kernel(const kern_weights *w, const char *row,
                                            const kerni_packed_row *to,
                                            const kerni_group_packer_scratch *scratch);
KERNI_DECLARE_TIERS(kerni_pack_group_row_kernel, pack_group_row);

/* ---- Microkernels ---- */

/* A tile has at most this many rows and columns. But a tile of one row may have the columns of all. */
enum { KERNI_GROUP_TILE_ROWS = 8, KERNI_GROUP_PANEL = 64 };

typedef struct kerni_group_tile {
    const kern_weights *weights;
    int64_t columns;
    const char *activations, *strips;
    int64_t prefetch_offset; /* from a strip to one that a later tile will read */
    float *sums;             /* KERNI_GROUP_PANEL apart from row to row; whole panels are written */
} kerni_group_tile;

typedef struct kerni_group_microkernel {
    void (*multiply[4])(const kerni_group_tile *tile); /* for 1, 2, 4 and 8 rows */
    int tile_rows;                                     /* the most rows of a tile */
    int32_t code_excess; /* by how much the codes that it multiplies exceed code - middle code */
} kerni_group_microkernel;

typedef const kerni_group_microkernel *kerni_choose_group_microkernel(int32_t bits);
KERNI_DECLARE_WITH_DOT(kerni_choose_group_microkernel, group_microkernel_for);

/* Adds the products of one row's `count` outliers to its `sums` for the tile's columns, in the list's order.
 */
typedef void kerni_add_group_outliers_kernel(const kerni_group_tile *tile,
                                             const kerni_group_outlier *outliers, int64_t count, float *sums);
KERNI_DECLARE_TIERS(kerni_add_group_outliers_kernel, add_group_outliers);

#endif
