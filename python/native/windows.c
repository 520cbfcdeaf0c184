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

void read_window(call *c, PyObject *const *args, kern_windows *windows)
{
    PyObject *taps[KERN_MOST_AXES], *strides[KERN_MOST_AXES], *paddings[KERN_MOST_AXES],
        *dilations[KERN_MOST_AXES];
    const int count = windows->axis_count;
    spread(c, args[0], "kernel_size", count, taps);
    spread(c, args[1], "stride", count, strides);
    spread(c, args[2], "padding", count, paddings);
    spread(c, args[3], "dilation", count, dilations);
    for (int i = 0; i < count; i++) {
        kern_axis *axis = &windows->axes[i];
        PyObject *sides[2];
        spread(c, paddings[i], "an axis's padding", 2, sides);
        axis->taps = read_at_least(c, taps[i], "kernel_size", 1);
        axis->stride = read_at_least(c, strides[i], "stride", 1);
        axis->padding_before = read_at_least(c, sides[0], "padding", 0);
        axis->padding_after = read_at_least(c, sides[1], "padding", 0);
        axis->dilation = read_at_least(c, dilations[i], "dilation", 1);
    }
}

void read_transposition(call *c, PyObject *const *args, kern_windows *windows)
{
    const bool is_transposed = read_flag(c, args[0]);
    const int count = windows->axis_count;
    PyObject *paddings[KERN_MOST_AXES];
    spread(c, args[1], "output_padding", count, paddings);
    for (int i = 0; i < count; i++) {
        windows->axes[i].output_padding = read_at_least(c, paddings[i], "output_padding", 0);
        REQUIRE(c, is_transposed || !windows->axes[i].output_padding, "output_padding needs transposed=True");
    }
    windows->mode = is_transposed ? KERN_WINDOWS_TRANSPOSED : KERN_WINDOWS_WHOLE;
}

int64_t read_groups(call *c, PyObject *object) { return read_at_least(c, object, "groups", 1); }

void find_output_lengths(call *c, const kern_windows *windows, int64_t *lengths)
{
    if (!c->failed)
        check(c, kern_windows_output_shape(windows, lengths));
}
