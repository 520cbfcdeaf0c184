/* Reading the geometry of convolutions and pooling. Each argument is a number, or has one for each axis. */
#ifndef KERN_PYTHON_WINDOWS_H
#define KERN_PYTHON_WINDOWS_H

#include "binding.h"

/* Describes the images alone. `axis_count` is at most KERN_MOST_AXES. */
kern_windows windows_over(int64_t samples, int64_t channels, int axis_count, const int64_t *lengths);

/* Reads `count` numbers, each at least `least`. */
void read_for_each_axis(call *c, PyObject *object, const char *name, int count, int32_t least,
                        int64_t *values);

/* Reads the arguments (kernel_size, stride, padding, dilation). An axis's padding may be (before, after). */
void read_window(call *c, PyObject *const *args, kern_windows *windows);

/* Reads the arguments (transposed, output_padding). */
void read_transposition(call *c, PyObject *const *args, kern_windows *windows);

int64_t read_groups(call *c, PyObject *object);

/* Checks `windows`, and gives an output image's length along each axis. */
void find_output_lengths(call *c, const kern_windows *windows, int64_t *lengths);

#endif
