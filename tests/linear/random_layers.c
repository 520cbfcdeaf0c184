#include "random_layers.h"

#include "cpu/tier.h"

kern_context *use_variant(int number)
{
    kern_context *ctx = use_context_kind(number / 2);
    if (number % 2 == 1)
        kerni_mask_features(KERNI_DOT_PRODUCTS);
    return ctx;
}

bool one_in(int n) { return random_in(1, n) == 1; }

int32_t random_code(kern_dtype type)
{
    return (int32_t)(one_in(4) ? 255 * random_in(0, 1) : random_in(0, 255)) - (type == KERN_I8 ? 128 : 0);
}

int64_t extent_of(kern_dtype type, int64_t rows, int64_t cols, int64_t stride)
{
    return ((rows - 1) * stride + cols) * ref_size(type);
}

void *random_elements(kern_dtype type, int64_t rows, int64_t cols, int64_t stride)
{
    void *x = guarded(extent_of(type, rows, cols, stride));
    for (int64_t r = 0; r < rows; r++) {
        const double least = one_in(3) ? 0 : -random_real(0, 2), most = one_in(9) ? 0 : random_real(0, 2);
        for (int64_t c = 0; c < cols; c++)
            ref_store(type, x, r * stride + c,
                      ref_size(type) == 1 ? random_code(type) : random_real(least, most));
    }
    make_read_only(x);
    return x;
}

float *random_floats(int64_t n, double least, double most)
{
    float *x = GUARDED(float, n);
    for (int64_t i = 0; i < n; i++)
        x[i] = (float)random_real(least, most);
    make_read_only(x);
    return x;
}

kern_scaling random_scaling(kern_dtype type, int64_t n)
{
    kern_scaling s = {(float)random_real(0.001, 0.02), one_in(2) ? 0 : random_code(type),
                      one_in(2) ? NULL : random_floats(n, 0.001, 0.02), NULL};
    if (one_in(3)) {
        int32_t *zero_points = GUARDED(int32_t, n);
        for (int64_t i = 0; i < n; i++)
            zero_points[i] = random_code(type);
        s.zero_points = zero_points;
    }
    return s;
}

int32_t *random_integer_bias(int64_t outputs)
{
    int32_t *bias = GUARDED(int32_t, outputs);
    for (int64_t j = 0; j < outputs; j++)
        bias[j] = one_in(20) ? INT32_MAX : (int32_t)random_in(-9999, 9999);
    make_read_only(bias);
    return bias;
}
