/* The checks that convolutions and pooling share. */
#ifndef KERNI_LINEAR_IMAGES_H
#define KERNI_LINEAR_IMAGES_H

#include "jobs/conv.h"
#include "linear/checks.h"

/* Checks the caller's `windows`, whose mode must be KERN_WINDOWS_WHOLE or `other_mode`. The pixels of the
 * whole batch then are valid lengths, for the input and for the output. */
kern_status kerni_read_windows(const kern_windows *windows, kern_windows_mode other_mode,
                               kerni_windows *ours);

/* Checks `qparams`, which images of U8 or I8 need and others must lack, and copies them to `images->codes`.
 * `name` is that of the argument. */
kern_status kerni_read_codes(const char *name, const kern_qparams *qparams, kerni_images *images);

#endif
