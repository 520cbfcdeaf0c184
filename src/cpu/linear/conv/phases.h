/* A phase is an ordinary convolution that gives some of a layer's outputs from some of its taps. In a
 * transposed layer, outputs that lie a stride apart take the same taps, and form a phase. Any other layer is
 * one phase. */
#ifndef KERNI_CPU_LINEAR_CONV_PHASES_H
#define KERNI_CPU_LINEAR_CONV_PHASES_H

#include "jobs/window.h"
#include "runtime/context.h"

/* Some of the layer's outputs or taps along an axis: first + i * step, for i below `count`. */
typedef struct kerni_progression {
    int64_t count, first, step;
} kerni_progression;

/* The phase's tap k of its output j reads pixel origin + j * stride + k * dilation, or padding if that is
 * outside [0, length). */
typedef struct kerni_phase_axis {
    kerni_progression outputs, taps;
    int64_t length, origin, stride, dilation;
} kerni_phase_axis;

typedef struct kerni_phase {
    kerni_phase_axis axes[KERNI_AXES];
    int64_t pixels, taps; /* the products of the counts. A phase may have no tap. */
} kerni_phase;

/* Whether each output pixel reads just the input pixel in its place. */
bool kerni_is_pointwise(const kerni_windows *windows);

/* Returns windows that give the same results, but whose innermost axis is as long as it can be. */
kerni_windows kerni_with_long_lines(const kerni_windows *windows);

int64_t kerni_phase_count(const kerni_windows *windows);

/* No phase has more taps than this. */
int64_t kerni_most_phase_taps(const kerni_windows *windows);

/* Phase 0 has the most pixels. */
kerni_phase kerni_phase_at(const kerni_windows *windows, int64_t index);

/* The place among the layer's taps of the phase's `tap`. */
int64_t kerni_layer_tap(const kerni_windows *windows, const kerni_phase *phase, int64_t tap);

/* Finds the layer's output pixels for the phase's `pixels`, as far as they are evenly spaced. Both count on
 * from one sample to the next. */
kerni_progression kerni_layer_pixels(const kerni_windows *windows, const kerni_phase *phase,
                                     kerni_span pixels);

/* Whole rows of a window lie in the padding for the outputs near an image's top and bottom. This function
 * gives the `taps` from the first to the last row that does not, for the first of the phase's `pixels`. It
 * returns where the pixels that share those taps end. */
int64_t kerni_find_unpadded_taps(const kerni_phase *phase, kerni_span pixels, kerni_span *taps);

#endif
