/* Quantizes a float model, with scales for its activations that are calibrated on samples. */
#include "model.h"

static void quantize_table(device *d, const kern_rows *floats, kern_rows *rows)
{
    rows->count = floats->count;
    rows->data = device_alloc(d, rows->count * kern_row_bytes(rows->format, rows->dim));
    must(kern_rows_convert(d->ctx, floats, rows, NULL));
}

/* Chooses the scale of U8 codes for a ReLU's output, with outliers clipped. The zero point is 0. */
static float *calibrate(device *d, const kern_rows *output)
{
    const kern_observer_options options = {.size = sizeof options, .kind = KERN_OBSERVER_HISTOGRAM};
    kern_observer *observer;
    kern_qparams params;
    must(kern_observer_create(d->ctx, &options, &observer));
    must(kern_observe(d->ctx, observer, KERN_F32, output->data, output->count * output->dim));
    must(kern_observer_qparams(d->ctx, observer, NULL, KERN_U8, NULL, &params));
    kern_observer_destroy(d->ctx, observer);
    float *scale = host_alloc(d, sizeof *scale);
    *scale = params.scale;
    return scale;
}

/* Replaces the layer's weights with symmetric int8 codes, with a scale for each output. */
static void quantize_weights(device *d, dlrm_layer *l)
{
    const kern_choose_options options = {
        .size = sizeof options, .method = KERN_CHOOSE_OBSERVER, .scheme = KERN_SYMMETRIC};
    int8_t *codes = device_alloc(d, l->outputs * l->inputs);
    int32_t *zero_points = device_alloc(d, I32_BYTES * l->outputs); /* all come out 0 */
    l->scales = device_alloc(d, F32_BYTES * l->outputs);
    must(kern_quantize_dynamic_channels(d->ctx, KERN_F32, l->weights, KERN_I8, codes, 1, l->outputs,
                                        l->inputs, &options, l->scales, zero_points));
    l->weights = codes;
}

dlrm dlrm_quantize(const dlrm *floats, int bits, const dlrm_batch *calibration)
{
    device *d = floats->device;
    dlrm m = dlrm_outline(d, &floats->shape, bits);
    for (int64_t t = 0; t < m.shape.tables; t++)
        quantize_table(d, &floats->tables[t].rows, &m.tables[t].rows);
    dlrm_check_tables(&m);

    /* The float layers run on the quantized tables, to show the ranges that the int8 layers will meet. */
    for (int i = 0; i < m.layer_count; i++) {
        m.layers[i].weights = floats->layers[i].weights;
        m.layers[i].bias = floats->layers[i].bias;
    }
    dlrm_values seen = dlrm_values_create(&m, calibration->count);
    dlrm_pack(&m);
    dlrm_forward(&m, calibration, &seen);
    dlrm_unpack(&m);

    for (int i = 0; i < m.layer_count; i++) {
        quantize_weights(d, &m.layers[i]);
        if (m.layers[i].hidden)
            m.layers[i].output_scale = calibrate(d, &seen.out[i]);
    }
    dlrm_pack(&m);
    return m;
}
