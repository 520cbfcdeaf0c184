/* Adding a bias and applying an activation in place, and the backward of both. */
#include "cpu/layers/drivers.h"
#include "entry/arguments.h"
#include "profile/logged_call.h"

kern_status kern_activate(kern_context *ctx, const kern_rows *x, const float *bias,
                          kern_activation activation)
{
    KERNI_LOG(kern_activate, ctx, x, bias, activation);
    KERNI_REQUIRE_ENUM("activation", activation, KERN_ACTIVATION_SILU);
    kerni_activate_job job = {.bias = bias, .activation = activation};
    kerni_array values = {.name = "x"};
    KERNI_TRY(kerni_read_matrix(x, false, &job.x, &values));
    const kerni_array arrays[] = {values, kerni_optional("bias", bias, 4 * x->dim)};
    KERNI_REQUIRE_ARRAYS(arrays, 1);
    return x->count > 0 ? KERNI_KERNEL(ctx, activate)(ctx, &job) : KERN_OK;
}

kern_status kern_activate_backward(kern_context *ctx, const kern_rows *output, kern_activation activation,
                                   const kern_rows *gradient, float *bias_gradient)
{
    KERNI_LOG(kern_activate_backward, ctx, output, activation, gradient, bias_gradient);
    KERNI_REQUIRE_ENUM("activation", activation, KERN_ACTIVATION_SILU);
    if (activation > KERN_ACTIVATION_RELU)
        return KERNI_FAIL(KERN_UNSUPPORTED, "activation must be none or ReLU: the gradient of GELU or SiLU "
                                            "needs their input, and this call has only the output");
    kerni_activate_backward_job job = {.activation = activation, .bias_gradient = bias_gradient};
    kerni_array outputs = {.name = "output"}, gradients = {.name = "gradient"};
    KERNI_TRY(kerni_read_matrix(output, false, &job.output, &outputs));
    KERNI_TRY(kerni_read_matrix(gradient, false, &job.gradient, &gradients));
    KERNI_TRY(kerni_check_size("gradient", gradient, output->count, output->dim));
    const kerni_array arrays[] = {gradients, kerni_optional("bias_gradient", bias_gradient, 4 * output->dim),
                                  outputs};
    KERNI_REQUIRE_ARRAYS(arrays, 2);
    return KERNI_KERNEL(ctx, activate_backward)(ctx, &job);
}
