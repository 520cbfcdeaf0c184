/* Fuzzes kern_weights_open(). No kernel may leave the bytes of weights that open, even unchecked ones. */
#include <stdlib.h>
#include <string.h>

#include "fuzz.h"
#include "tests/reference/stored_weights.h"

static const kern_weights_open_options quick = {.size = sizeof quick, .check = KERN_CHECK_HEADER};

/* Takes the weights as a transposed convolution of one pixel, and then as one whose outputs are each a group.
 */
static void convolve(const kern_weights *weights, const kern_weights_info *info)
{
    uint8_t *src = calloc((size_t)info->outputs, (size_t)info->inputs);
    int32_t *dst = malloc((size_t)(info->outputs * info->inputs) * sizeof *dst);
    kern_conv_options options = {.size = sizeof options, .src_qparams = &(kern_qparams){.scale = 1}};
    kern_windows windows = {.size = sizeof windows,
                            .samples = 1,
                            .channels = 1,
                            .axis_count = 1,
                            .mode = KERN_WINDOWS_TRANSPOSED,
                            .axes = {{.length = 1, .taps = info->inputs, .stride = 2}}};
    if (info->inputs <= 256) /* the work grows with their square */
        kern_conv(NULL, weights, &windows, KERN_U8, src, 0, KERN_I32, dst, 0, &options);
    windows.mode = KERN_WINDOWS_WHOLE;
    windows.axes[0].length = info->inputs;
    windows.channels = options.groups = info->outputs;
    kern_conv(NULL, weights, &windows, KERN_U8, src, 0, KERN_I32, dst, 0, &options);
    free(src);
    free(dst);
}

/* The calls may refuse the weights, as they do those without scales. */
static void use(const kern_weights *weights, const kern_weights_info *info, int64_t rows)
{
    float *src = calloc((size_t)(rows * info->inputs), sizeof *src),
          *dst = malloc((size_t)(info->outputs * (rows + info->inputs)) * sizeof *dst);
    for (int64_t i = 0; i < rows * info->inputs; i++)
        src[i] = i % 61 == 1 ? 900 : (float)(i % 7 - 3);
    kern_linear(NULL, weights, rows, KERN_F32, src, 0, KERN_F32, dst, 0, NULL);
    kern_linear(NULL, weights, rows, KERN_U8, src, 0, KERN_I32, dst, 0, NULL);
    convolve(weights, info);
    kern_weights_unpack(NULL, weights, 0, info->outputs, info->packed_type, dst, 0, NULL, NULL);
    kern_weights_unpack(NULL, weights, 0, info->outputs, KERN_BF16, dst, 0, NULL, NULL);
    if (info->group_size > 0) {
        const int64_t groups = (info->inputs + info->group_size - 1) / info->group_size;
        float *zero_points = malloc((size_t)(info->outputs * groups) * sizeof *zero_points);
        kern_weights_unpack(NULL, weights, 0, info->outputs, KERN_F32, NULL, 0, dst, zero_points);
        free(zero_points);
    }
    free(src);
    free(dst);
}

/* Moves a form to the end of an allocation, where the sanitizer sees any read past it. Its checksum, which
 * chooses its alignment and the number of rows, is then made right. */
static void open_alone(const kern_weights_info *info)
{
    const uint8_t choices = ((const uint8_t *)info->data)[REF_AT_CHECKSUM];
    uint8_t *memory = malloc((size_t)info->bytes + choices % 8),
            *form = memcpy(memory + choices % 8, info->data, (size_t)info->bytes);
    kern_weights *weights = NULL;
    EXPECT(kern_weights_open(NULL, form, info->bytes, &quick, &weights) == KERN_OK);
    use(weights, info, 1 + choices / 32);
    kern_weights_destroy(NULL, weights);
    ref_sign_weights(form, info->bytes);
    if (kern_weights_open(NULL, form, info->bytes, NULL, &weights) == KERN_OK)
        kern_weights_destroy(NULL, weights);
    else
        EXPECT(!strstr(kern_last_error(), "checksum"));
    free(memory);
}

/* The input is forms, one after another. */
void fuzz_weights(const uint8_t *data, size_t bytes)
{
    kern_weights *weights;
    for (int64_t at = 0;
         kern_weights_open(NULL, data + at, (int64_t)bytes - at, &quick, &weights) == KERN_OK;) {
        kern_weights_info info = {.size = sizeof info};
        EXPECT(kern_weights_describe(weights, &info) == KERN_OK && info.bytes <= (int64_t)bytes - at);
        kern_weights_destroy(NULL, weights);
        open_alone(&info);
        at += info.bytes;
    }
}
