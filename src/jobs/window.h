/* The checked geometry of a convolution or of pooling. */
#ifndef KERNI_JOBS_WINDOW_H
#define KERNI_JOBS_WINDOW_H

#include "kern/window.h"
#include "runtime/base.h"

/* A kern_axis with its defaults spelled out. The padded image and the outputs each stay below 2^58 pixels. */
typedef struct kerni_axis {
    int64_t length, taps, stride, dilation, padding_before, padding_after;
    int64_t outputs; /* the length of an output image */
} kerni_axis;

enum { KERNI_DEPTH, KERNI_HEIGHT, KERNI_WIDTH, KERNI_AXES };

/* There are always three axes. Those that the caller lacks come first, with one pixel and one tap. */
typedef struct kerni_windows {
    int64_t samples, channels;
    kerni_axis axes[KERNI_AXES];
    int64_t taps, input_pixels, output_pixels; /* the products over the axes */
    bool is_transposed;
} kerni_windows;

#endif
