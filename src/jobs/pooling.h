/* The job of pooling images, which only the CPU does. */
#ifndef KERNI_JOBS_POOLING_H
#define KERNI_JOBS_POOLING_H

#include "jobs/conv.h"
#include "kern/pooling.h"

/* With at most this many taps, a sum of (code - zero point) fits i32. */
enum { KERNI_MOST_AVERAGED_TAPS = 1 << 23 };

typedef struct kerni_pooling_job {
    kerni_windows windows;
    kerni_images src, dst; /* only a mean has their `codes` */
    bool counts_padding;
} kerni_pooling_job;

/* Both need at least one sample. */
void kerni_cpu_max_pool(kern_context *ctx, const kerni_pooling_job *job);
void kerni_cpu_average_pool(kern_context *ctx, const kerni_pooling_job *job);

#endif
