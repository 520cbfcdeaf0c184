/* The geometry of windows, one tap at a time. Pixels and taps are numbered with the last axis innermost. */
#ifndef TESTS_REFERENCE_WINDOWS_H
#define TESTS_REFERENCE_WINDOWS_H

#include "reference.h"

/* An axis without outputs gives 0 or less. */
int64_t ref_output_length(const kern_axis *axis, kern_windows_mode mode);

/* These count within one sample. */
int64_t ref_input_pixels(const kern_windows *windows);
int64_t ref_output_pixels(const kern_windows *windows);
int64_t ref_taps(const kern_windows *windows);

/* What a tap reads in place of a pixel. A transposed window has only padding. */
enum { REF_PADDING = -1, REF_PAST_THE_PADDING = -2 };

/* Writes, for each tap of the window of the pixel `output`, the input pixel that it reads. */
void ref_locate_taps(const kern_windows *windows, int64_t output, int64_t *pixels);

#endif
