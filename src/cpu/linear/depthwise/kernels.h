/* Depthwise convolutions, in which each lane of a vector follows one channel.
 *
 * depthwise_driver.c cuts a job into parts, each of which is a panel of channels at some output pixels. A
 * kernel cuts its part's panel into blocks of VEC_BYTES channels, and first rearranges their few weights.
 *
 * codes_kernel.c and floats_kernel.c take any window. sliding_kernel.c is faster for the usual one of 3 x 3.
 */
#ifndef KERNI_CPU_LINEAR_DEPTHWISE_KERNELS_H
#define KERNI_CPU_LINEAR_DEPTHWISE_KERNELS_H

#include "cpu/linear/kernels.h"
#include "jobs/conv.h"

enum {
    KERNI_WIDEST_BLOCK = 64,    /* in channels; every tier's block divides it */
    KERNI_NARROWEST_PIECE = 16, /* the fewest channels that the sliding kernel takes */
    KERNI_LONGEST_RUN = 32      /* the most pixels whose results a kernel stages */
};

typedef struct kerni_depthwise_part {
    const kerni_conv_job *job;
    kerni_output_stage output;
    bool stages_floats; /* whether `output` gives f32 for kerni_finish_depthwise_floats() */
    /* The panel starts at a multiple of KERNI_WIDEST_BLOCK. It is at least as wide, or has all channels. */
    kerni_span channels;
    kerni_span pixels; /* of the output, counted through the batch */
    char *prepared;    /* the kernel's `channel_bytes` for the panel, rounded up to KERNI_WIDEST_BLOCK */
    char *scratch;     /* its `scratch_bytes` */
} kerni_depthwise_part;

/* Whether sums of products become codes with no more than the output's terms. */
static inline bool kerni_gives_codes_directly(const kerni_depthwise_part *part)
{
    const kerni_conv_job *job = part->job;
    return kerni_dtype_size(part->output.type) == 1 && !job->residual.data && !job->weights->has_zero_points;
}

/* A kernel, and the memory that it needs for a job. */
typedef struct kerni_depthwise_kernel {
    void (*convolve)(const kerni_depthwise_part *part);
    int64_t channel_bytes, scratch_bytes;
    int64_t pixel_grain; /* a part's pixels start at a multiple of it */
} kerni_depthwise_kernel;

typedef kerni_depthwise_kernel kerni_depthwise_kernel_for(const kerni_conv_job *job);
KERNI_DECLARE_WITH_DOT(kerni_depthwise_kernel_for, depthwise_codes);
KERNI_DECLARE_TIERS(kerni_depthwise_kernel_for, depthwise_floats);

/* These take only the jobs that can_slide() in depthwise_driver.c allows. */
KERNI_DECLARE_WITH_DOT(kerni_depthwise_kernel_for, depthwise_sliding);

/* Takes f32 results the rest of the way to `dst`, through the residual and the activation. `values` has a row
 * for each of `pixels`, `stride` floats apart, with room for whole vectors. */
void kerni_finish_depthwise_floats(const kerni_conv_job *job, kerni_span pixels, kerni_span channels,
                                   float *values, int64_t stride);

/* The position along `axis` of a tap of an output's window, which may lie in the padding. */
static inline int64_t kerni_tap_position(const kerni_axis *axis, int64_t output, int64_t tap)
{
    return output * axis->stride + tap * axis->dilation - axis->padding_before;
}

static inline bool kerni_is_within(const kerni_axis *axis, int64_t position)
{
    return (uint64_t)position < (uint64_t)axis->length;
}

#endif
