/* The whole of a QuantizedConv's call, on PyTorch's tensors of samples x channels x axes. */
#include "modules.h"
#include "windows.h"

/* kern_conv() takes f32 with the channels last. Other images are staged, in batches of about this many
 * floats, which stay in the cache until they are used. */
enum { BATCH_FLOATS = 1 << 18, LINE_FLOATS = 16 };

/* The input or the result. */
typedef struct images {
    const array *array;
    int64_t channels, pixels; /* of one sample */
    bool is_narrow, needs_transposing;
    float *widened, *transposed; /* room for a batch at each of those two stages */
} images;

static images describe_images(const array *a)
{
    images m = {.array = a, .channels = a->shape[1], .pixels = 1, .is_narrow = a->type != KERN_F32};
    for (int i = 2; i < a->ndim; i++)
        m.pixels *= a->shape[i];
    m.needs_transposing = !a->has_channels_last && m.channels > 1 && m.pixels > 1;
    return m;
}

static int64_t sample_floats(const images *m) { return m->channels * m->pixels; }
static int stage_count(const images *m) { return m->is_narrow + m->needs_transposing; }

/* The floats of one stage, rounded up to whole cache lines. */
static int64_t stage_floats(const images *m, int64_t batch)
{
    return (batch * sample_floats(m) + LINE_FLOATS - 1) / LINE_FLOATS * LINE_FLOATS;
}

/* Returns the end of the room that the stages take. */
static float *place_stages(images *m, int64_t batch, float *room)
{
    m->widened = room;
    m->transposed = room + m->is_narrow * stage_floats(m, batch);
    return room + stage_count(m) * stage_floats(m, batch);
}

static void *sample_at(const images *m, int64_t sample)
{
    return (char *)m->array->data + sample * sample_floats(m) * (m->array->element.bits / 8);
}

static kern_status transpose_each(kern_context *ctx, int64_t count, int64_t rows, int64_t cols,
                                  const float *src, float *dst)
{
    kern_status status = KERN_OK;
    for (int64_t at = 0; status == KERN_OK && at < count * rows * cols; at += rows * cols)
        status = kern_transpose(ctx, sizeof(float), rows, cols, src + at, 0, dst + at, 0);
    return status;
}

/* Convolves `windows->samples` samples, from `first` on. */
static kern_status convolve_batch(kern_context *ctx, const kern_weights *weights, const kern_windows *windows,
                                  int64_t first, const images *x, const images *y,
                                  const kern_conv_options *options)
{
    const int64_t count = windows->samples;
    void *input = sample_at(x, first), *output = sample_at(y, first);
    float *wide_input = x->is_narrow ? x->widened : input, *wide_output = y->is_narrow ? y->widened : output;
    float *src = x->needs_transposing ? x->transposed : wide_input;
    float *dst = y->needs_transposing ? y->transposed : wide_output;
    kern_status status = KERN_OK;
    if (x->is_narrow)
        status = kern_convert(ctx, x->array->type, input, KERN_F32, wide_input, count * sample_floats(x));
    if (status == KERN_OK && x->needs_transposing)
        status = transpose_each(ctx, count, x->channels, x->pixels, wide_input, src);
    if (status == KERN_OK)
        status = kern_conv(ctx, weights, windows, KERN_F32, src, 0, KERN_F32, dst, 0, options);
    if (status == KERN_OK && y->needs_transposing)
        status = transpose_each(ctx, count, y->pixels, y->channels, dst, wide_output);
    if (status == KERN_OK && y->is_narrow)
        status = kern_convert(ctx, KERN_F32, wide_output, y->array->type, output, count * sample_floats(y));
    return status;
}

static kern_status convolve(call *c, const kern_weights *weights, kern_windows windows, images x, images y,
                            widened bias, int64_t groups)
{
    const kern_conv_options options = {.size = sizeof options, .groups = groups, .bias = bias.values};
    const int64_t samples = windows.samples;
    const int64_t staged = stage_count(&x) * sample_floats(&x) + stage_count(&y) * sample_floats(&y);
    kern_status status = widen(c->ctx, bias);
    if (status != KERN_OK)
        return status;
    if (samples == 0 || staged == 0)
        return kern_conv(c->ctx, weights, &windows, KERN_F32, x.array->data, 0, KERN_F32, y.array->data, 0,
                         &options);

    const int64_t fitting = staged < BATCH_FLOATS ? BATCH_FLOATS / staged : 1;
    const int64_t batch = fitting < samples ? fitting : samples;
    const int64_t floats =
        stage_count(&x) * stage_floats(&x, batch) + stage_count(&y) * stage_floats(&y, batch);
    void *room = NULL;
    status = borrow_staging(c, floats * (int64_t)sizeof(float), &room);
    if (status == KERN_OK)
        place_stages(&y, batch, place_stages(&x, batch, room));
    for (int64_t first = 0; status == KERN_OK && first < samples; first += batch) {
        windows.samples = batch < samples - first ? batch : samples - first;
        status = convolve_batch(c->ctx, weights, &windows, first, &x, &y, &options);
    }
    return status;
}

/* Reads the arguments (transposed, end_padding), which kern/torch/_conv_ops.py explains. */
static void read_end_padding(call *c, PyObject *const *args, kern_windows *windows)
{
    if (read_flag(c, args[0])) {
        read_transposition(c, args, windows);
        return;
    }
    int64_t paddings[KERN_MOST_AXES];
    read_for_each_axis(c, args[1], "end_padding", windows->axis_count, 0, paddings);
    for (int i = 0; i < windows->axis_count; i++)
        windows->axes[i].padding_after += paddings[i];
}

/* Arguments: (x, stored form, bias, kernel_size, stride, padding, dilation, transposed, end_padding, groups,
 * whether the result has its channels last). The result has the type of x, which is any float type. */
static PyObject *stored_conv(call *c, PyObject *const *args)
{
    const array *input = read_array(c, args[0], "x", CHANNELS_LAST);
    require_any_float(c, input);
    REQUIRE(c, is_torch(c, args[0]) && input->device == CPU, "x must be a tensor of PyTorch's on the CPU");
    REQUIRE(c, input->ndim >= 3 && input->ndim <= KERN_MOST_AXES + 2,
            "x must have 3, 4 or 5 dimensions, not %d", input->ndim);
    if (c->failed)
        return Py_None;
    const kern_weights *weights = read_stored_form(c, args[1]);
    int64_t shape[KERN_MOST_AXES + 2] = {input->shape[0], describe_weights(c, weights).outputs};
    const widened bias = read_float_bias(c, args[2], shape[1]);
    kern_windows windows = windows_over(input->shape[0], input->shape[1], input->ndim - 2, input->shape + 2);
    read_window(c, args + 3, &windows);
    read_end_padding(c, args + 7, &windows);
    const int64_t groups = read_groups(c, args[9]);
    find_output_lengths(c, &windows, shape + 2);
    const array *output = read_flag(c, args[10]) ? new_channels_last_tensor(c, input->ndim, shape)
                                                 : new_array(c, 0, input->ndim, shape);
    RUN(c, convolve(c, weights, windows, describe_images(input), describe_images(output), bias, groups));
    return result(c, output);
}

const binding converted_conv_bindings[] = {BINDING(stored_conv, 11), {0}};
