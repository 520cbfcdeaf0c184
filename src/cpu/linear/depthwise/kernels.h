/* Depthwise convolutions, in which each lane of a vector follows one channel.
 *
 * depthwise_driver.c cuts a job into parts, each of which is a panel of channels at some output pixels. A
 * kernel cuts its part's panel into blocks of VEC_BYTES channels, and first rearranges their few weights in
 * scratch.
 *
 * codes_kernel.c and floats_kernel.c take any window. For each run of pixels they have the address of every
 * tap listed, so their loops know nothing of axes or padding. sliding_kernel.c is faster for the usual window
 * of 3 x 3. */
#ifndef KERNI_CPU_LINEAR_DEPTHWISE_KERNELS_H
#define KERNI_CPU_LINEAR_DEPTHWISE_KERNELS_H

#include "cpu/linear/kernels.h"
#include "jobs/conv.h"

enum {
    KERNI_WIDEST_BLOCK = 64,    /* in channels; every tier's block divides it */
    KERNI_NARROWEST_PIECE = 16, /* the fewest channels of the sliding kernel */
    KERNI_RUN_GRAIN = 4,        /* in pixels; every tier's tile divides it */
    KERNI_LONGEST_RUN = 32
};

typedef struct kerni_depthwise_part {
    const kerni_conv_job *job;
    kerni_output_stage output;
    bool stages_floats; /* whether `output` gives f32 for kerni_finish_depthwise_floats() */
    /* The panel starts at a multiple of KERNI_WIDEST_BLOCK. It is at least as wide, or has all the channels.
     */
    kerni_span channels;
    kerni_span pixels;  /* of the output, counted through the batch */
    int64_t run_pixels; /* a multiple of KERNI_RUN_GRAIN, and at most KERNI_LONGEST_RUN */

    /* Scratch. `prepared` and `padding` have room for the panel in whole blocks, and for two at least. */
    char *prepared;    /* kerni_prepared_bytes() for each channel */
    char *padding;     /* a pixel of `src` that stands for 0 */
    const char **taps; /* `run_pixels` addresses for each of kerni_listed_taps() */
} kerni_depthwise_part;

/* Whether codes give codes with no residual. A kernel for codes stores only those itself. */
static inline bool kerni_gives_plain_codes(const kerni_depthwise_part *part)
{
    return kerni_dtype_size(part->output.type) == 1 && !part->output.residual_codes;
}

/* The list of addresses has whole k-groups of taps. Those past the end have weights of 0. */
static inline int64_t kerni_listed_taps(const kerni_conv_job *job)
{
    return job->weights->k_groups * KERNI_CODE_K_GROUP;
}

/* The most that a kernel keeps for a channel: its weights, its terms and the start of its sums. */
static inline int64_t kerni_prepared_bytes(const kerni_conv_job *job)
{
    return 4 * (kerni_listed_taps(job) + KERNI_TERMS_PER_COLUMN + 1);
}

typedef void kerni_depthwise_kernel(const kerni_depthwise_part *part);
KERNI_DECLARE_WITH_DOT(kerni_depthwise_kernel, depthwise_codes);
KERNI_DECLARE_TIERS(kerni_depthwise_kernel, depthwise_floats);

/* These take only the jobs that sliding_kernel_for() in depthwise_driver.c gives them, in whole rows. */
kerni_depthwise_kernel kerni_depthwise_sliding_vnni, kerni_depthwise_sliding_avx_vnni,
    kerni_depthwise_sliding_dotprod;

/* Sets taps[tap * run_pixels + i] to the address of the panel in that tap of the i-th of `pixels`, or to the
 * padding. All other entries of the list get the padding too. */
typedef void kerni_list_taps_kernel(const kerni_depthwise_part *part, kerni_span pixels);
KERNI_DECLARE_TIERS(kerni_list_taps_kernel, list_taps);

/* Takes f32 results the rest of the way to `dst`, through the residual and the activation. `values` has a row
 * for each of `pixels`, `stride` floats apart, with room for whole vectors. */
void kerni_finish_depthwise_floats(const kerni_conv_job *job, kerni_span pixels, kerni_span channels,
                                   float *values, int64_t stride);

#endif
