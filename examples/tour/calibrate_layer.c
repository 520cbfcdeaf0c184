/* Calibrates a linear layer on sample inputs, quantizes it to 8 bits, and compares it with the original. */
#include <kern/kern.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { INPUTS = 96, OUTPUTS = 40, BATCH = 32, CALIBRATION_BATCHES = 20 };

static float weights[OUTPUTS][INPUTS], bias[OUTPUTS], x[BATCH][INPUTS], y[BATCH][OUTPUTS];

static void check(kern_status status)
{
    if (status != KERN_OK) {
        fprintf(stderr, "%s\n", kern_last_error());
        exit(EXIT_FAILURE);
    }
}

static void randomize(float *values, int n, float low, float high)
{
    for (int i = 0; i < n; i++)
        values[i] = low + (high - low) * (float)rand() / (float)RAND_MAX;
}

/* Watches sample inputs, and chooses the parameters of their codes. */
static kern_qparams calibrate(kern_context *ctx)
{
    kern_observer_options options = {.size = sizeof options, .kind = KERN_OBSERVER_HISTOGRAM};
    kern_observer *observer;
    check(kern_observer_create(ctx, &options, &observer));
    for (int i = 0; i < CALIBRATION_BATCHES; i++) {
        randomize(x[0], BATCH * INPUTS, -1, 3);
        check(kern_observe(ctx, observer, KERN_F32, x, sizeof x / sizeof(float)));
    }
    kern_qparams params;
    check(kern_observer_qparams(ctx, observer, NULL, KERN_U8, NULL, &params));
    kern_observer_destroy(ctx, observer);
    return params;
}

/* Gives each output its own scale. The layer keeps a copy of what it needs. */
static kern_weights *quantize_weights(kern_context *ctx)
{
    int8_t codes[OUTPUTS][INPUTS];
    float scales[OUTPUTS];
    int32_t zero_points[OUTPUTS];
    kern_choose_options symmetric = {.size = sizeof symmetric, .scheme = KERN_SYMMETRIC};
    check(kern_quantize_dynamic_channels(ctx, KERN_F32, weights, KERN_I8, codes, 1, OUTPUTS, INPUTS,
                                         &symmetric, scales, zero_points));
    kern_weights_options options = {.size = sizeof options,
                                    .scaling = {.scales = scales, .zero_points = zero_points}};
    kern_weights *layer;
    check(kern_weights_pack(ctx, KERN_I8, codes, OUTPUTS, INPUTS, 0, &options, &layer));
    return layer;
}

int main(void)
{
    kern_context *ctx;
    check(kern_cpu_context_create(NULL, &ctx));
    randomize(weights[0], OUTPUTS * INPUTS, -0.1f, 0.1f);
    randomize(bias, OUTPUTS, -1, 1);
    kern_qparams input = calibrate(ctx);
    kern_weights *layer = quantize_weights(ctx);

    uint8_t codes[BATCH][INPUTS];
    randomize(x[0], BATCH * INPUTS, -1, 3); /* inputs that the observer has not seen */
    check(kern_quantize(ctx, KERN_F32, x, KERN_U8, codes, sizeof codes, &input));
    kern_linear_options options = {.size = sizeof options,
                                   .bias = bias,
                                   .activation = KERN_ACTIVATION_RELU,
                                   .src_scaling = {.scale = input.scale, .zero_point = input.zero_point}};
    check(kern_linear(ctx, layer, BATCH, KERN_U8, codes, 0, KERN_F32, y, 0, &options));
    kern_weights_destroy(ctx, layer);
    kern_context_destroy(ctx);

    double noise = 0, signal = 0;
    for (int i = 0; i < BATCH; i++)
        for (int j = 0; j < OUTPUTS; j++) {
            double exact = bias[j];
            for (int k = 0; k < INPUTS; k++)
                exact += x[i][k] * weights[j][k];
            noise += pow(y[i][j] - fmax(exact, 0), 2);
            signal += pow(fmax(exact, 0), 2);
        }
    double error = sqrt(noise / signal);
    printf("The 8-bit layer is within %.2f%% of the original.\n", 100 * error);
    return error < 0.01 ? EXIT_SUCCESS : EXIT_FAILURE;
}
