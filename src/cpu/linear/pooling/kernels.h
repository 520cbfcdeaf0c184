/* Pooling images of codes, with a channel in each byte of a vector.
 *
 * pooling_driver.c clips the windows to the image, so a kernel never meets padding. It hands a kernel a run
 * of output pixels whose clipped windows have one shape: the middle of a row, or a single pixel at its edge.
 */
#ifndef KERNI_CPU_LINEAR_POOLING_KERNELS_H
#define KERNI_CPU_LINEAR_POOLING_KERNELS_H

#include "cpu/tier.h"
#include "jobs/pooling.h"

/* The taps of a window that lie within the image. */
typedef struct kerni_clipped_window {
    int64_t taps[KERNI_AXES];  /* any may be 0 */
    int64_t steps[KERNI_AXES]; /* bytes from one tap to the next */
} kerni_clipped_window;

typedef struct kerni_pooling_run {
    const kerni_pooling_job *job;
    kerni_clipped_window window;
    int64_t padded_taps; /* those within the padded image */
    int64_t pixels, channels;
    const char *src;  /* the first channel of the first window's first tap */
    int64_t src_step; /* bytes from one window to the next */
    char *dst;        /* the first channel of the first pixel */
} kerni_pooling_run;

typedef void kerni_pooling_kernel(const kerni_pooling_run *run);
KERNI_DECLARE_TIERS(kerni_pooling_kernel, pool_maxima);
KERNI_DECLARE_TIERS(kerni_pooling_kernel, pool_means);

#endif
