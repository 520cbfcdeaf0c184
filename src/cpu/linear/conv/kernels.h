/* A convolution runs on the packed GEMM of cpu/linear/kernels.h. Each output pixel is a row of that GEMM, and
 * the row's inputs are the pixel's patch: the codes under its window. Before the microkernels come:
 *
 * - patches.c and gather_kernel.c, which copy the patches of a block of pixels to scratch that stays in the
 *   cache. Copying a vector takes about as long as multiplying it by two outputs, so it adds little to a
 *   layer of 64. In return, every microkernel serves unchanged. A pointwise layer gathers nothing.
 * - samples.c, which chooses the codes of each sample of f32. The gather then makes them.
 * - phases.c, which splits a transposed convolution into ordinary ones, so that no product falls in a gap.
 * - parts.c, which splits the outputs by their groups, and derives the weights that phases and groups need.
 *
 * plan.c chooses the sizes, and conv_driver.c has the loops. */
#ifndef KERNI_CPU_LINEAR_CONV_KERNELS_H
#define KERNI_CPU_LINEAR_CONV_KERNELS_H

#include "cpu/linear/conv/phases.h"
#include "cpu/linear/kernels.h"
#include "jobs/conv.h"

/* ---- Samples of f32, with the formulas of docs/linear.md ---- */

/* What a sample's coding is chosen from. The summaries of its pieces merge exactly, in any order. */
typedef struct kerni_sample_summary {
    /* The largest bits as signed and as unsigned integers, which are the max and the min. They start as +0
     * and -0, and a NaN ends up in one of the two. */
    int32_t max_bits;
    uint32_t min_bits;
    int64_t nonzeros, upper_bits; /* the second is the sum of the upper 16 bits of the magnitudes */
} kerni_sample_summary;

static inline void kerni_merge_summary(kerni_sample_summary *summary, kerni_sample_summary other)
{
    summary->max_bits = (int32_t)kerni_max(summary->max_bits, other.max_bits);
    summary->min_bits = (uint32_t)kerni_max(summary->min_bits, other.min_bits);
    summary->nonzeros += other.nonzeros;
    summary->upper_bits += other.upper_bits;
}

/* Merges `count` runs of `length` floats, which lie `stride` bytes apart, into `summary`. */
typedef void kerni_summarize_kernel(const char *runs, int64_t count, int64_t length, int64_t stride,
                                    kerni_sample_summary *summary);
KERNI_DECLARE_TIERS(kerni_summarize_kernel, summarize_floats);

typedef struct kerni_sample_coding {
    float scale, inverse; /* NaN and 0 if the sample is not finite */
    int32_t zero_point;
    bool has_remainders; /* whether the sample gets 8 more bits */
} kerni_sample_coding;

/* A remainder's code counts so many parts of a step, and is stored as a u8 with this zero point. */
enum { KERNI_REMAINDER_PARTS = 256, KERNI_REMAINDER_ZERO_POINT = 128 };

/* Chooses the `codings` of some `samples` of the job's src, on at most `shares` threads. `summaries` is
 * scratch, with an entry for each sample and for each share. */
void kerni_choose_codings(kern_context *ctx, const kerni_conv_job *job, kerni_span samples, int32_t shares,
                          kerni_sample_summary *summaries, kerni_sample_coding *codings);

/* A sum times a larger scale could overflow. */
#define KERNI_MOST_PLAIN_SCALE 0x1p94F

/* Turns the sums that a microkernel left in `out->dst` into f32 results, in place and without ReLU.
 * `remainder_sums` lies as those sums do, or is NULL. Both have room for whole vectors. */
typedef void kerni_scale_sums_kernel(const kerni_tile_output *out, int rows, const char *remainder_sums);
KERNI_DECLARE_TIERS(kerni_scale_sums_kernel, scale_sums);

/* ---- Patches ---- */

/* The image that patches come from. A patch holds `channels` codes for each of the phase's taps. */
typedef struct kerni_patch_source {
    const kerni_phase *phase;
    const char *image; /* the first of those channels in the first pixel */
    int64_t stride, channels;
    uint8_t padding;
    /* The rest is only for an image of f32, whose patches are u8. `coding` is NULL for others. */
    const kerni_sample_coding *coding;
    bool gives_remainders;
    uint8_t *line; /* scratch for a line of codes, as large as the patches */
} kerni_patch_source;

/* Writes the patches of some of the phase's `pixels`, `to_stride` bytes apart. Each has room for whole
 * vectors. */
typedef void kerni_gather_kernel(const kerni_patch_source *from, kerni_span pixels, char *to,
                                 int64_t to_stride);
KERNI_DECLARE_TIERS(kerni_gather_kernel, gather_patches);

#endif
