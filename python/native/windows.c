/* The readers of windows.h. */
#include "windows.h"

kern_windows windows_over(int64_t samples, int64_t channels, int axis_count, const int64_t *lengths)
{
    kern_windows windows = {
        .size = sizeof windows, .samples = samples, .channels = channels, .axis_count = axis_count};
    for (int i = 0; i < axis_count; i++)
        windows.axes[i].length = lengths[i];
    return windows;
}

/* Arrays and tensors of no dimension pass for sequences, but have no length. */
static bool has_items(call *c, PyObject *object)
{
    if (c->failed || PyLong_CheckExact(object) || PyUnicode_Check(object) || !PySequence_Check(object))
        return false;
    if (PySequence_Size(object) >= 0)
        return true;
    forget_error(c);
    return false;
}

/* Gives the `count` items of a sequence, or any other object `count` times. */
static void spread(call *c, PyObject *object, const char *name, int count, PyObject **each)
{
    const bool is_fitting_tuple = PyTuple_CheckExact(object) && Py_SIZE(object) == count;
    const items given =
        !is_fitting_tuple && has_items(c, object) ? read_items(c, object, name, count) : (items){0};
    for (int i = 0; i < count; i++)
        each[i] = is_fitting_tuple ? PyTuple_GetItem(object, i) : given.count ? given.at[i] : object;
}

/* Python has defaults of its own, so a 0 that would mean 1 in C is a mistake. */
static int64_t read_at_least(call *c, PyObject *object, const char *name, int32_t least)
{
    const int32_t value = read_i32(c, object, name);
    REQUIRE(c, value >= least, "%s must be at least %d, not %d", name, least, value);
    return value;
}

void read_for_each_axis(call *c, PyObject *object, const char *name, int count, int32_t least,
                        int64_t *values)
{
    PyObject *each[KERN_MOST_AXES];
    spread(c, object, name, count, each);
    for (int i = 0; i < count; i++)
        values[i] = read_at_least(c, each[i], name, least);
}

void read_window(call *c, PyObject *const *args, kern_windows *windows)
{
    int64_t taps[KERN_MOST_AXES], strides[KERN_MOST_AXES], dilations[KERN_MOST_AXES];
    PyObject *paddings[KERN_MOST_AXES];
    const int count = windows->axis_count;
    read_for_each_axis(c, args[0], "kernel_size", count, 1, taps);
    read_for_each_axis(c, args[1], "stride", count, 1, strides);
    spread(c, args[2], "padding", count, paddings);
    read_for_each_axis(c, args[3], "dilation", count, 1, dilations);
    for (int i = 0; i < count; i++) {
        int64_t sides[2];
        read_for_each_axis(c, paddings[i], "an axis's padding", 2, 0, sides);
        windows->axes[i] = (kern_axis){.length = windows->axes[i].length,
                                       .taps = taps[i],
                                       .stride = strides[i],
                                       .dilation = dilations[i],
                                       .padding_before = sides[0],
                                       .padding_after = sides[1]};
    }
}

void read_transposition(call *c, PyObject *const *args, kern_windows *windows)
{
    const bool is_transposed = read_flag(c, args[0]);
    const int count = windows->axis_count;
    int64_t paddings[KERN_MOST_AXES];
    read_for_each_axis(c, args[1], "output_padding", count, 0, paddings);
    for (int i = 0; i < count; i++) {
        REQUIRE(c, is_transposed || paddings[i] == 0, "output_padding needs transposed=True");
        windows->axes[i].output_padding = paddings[i];
    }
    windows->mode = is_transposed ? KERN_WINDOWS_TRANSPOSED : KERN_WINDOWS_WHOLE;
}

int64_t read_groups(call *c, PyObject *object) { return read_at_least(c, object, "groups", 1); }

void find_output_lengths(call *c, const kern_windows *windows, int64_t *lengths)
{
    if (!c->failed)
        check(c, kern_windows_output_shape(windows, lengths));
}
