/* The logistic loss of logits, with its gradient and the probabilities. */
#include "cpu/layers/drivers.h"
#include "entry/arguments.h"
#include "profile/logged_call.h"

kern_status kern_logistic_loss(kern_context *ctx, const float *logits, const float *labels, int64_t n,
                               float *loss, float *gradient, float *probabilities)
{
    KERNI_LOG(kern_logistic_loss, ctx, logits, labels, n, loss, gradient, probabilities);
    KERNI_REQUIRE_LENGTH(n);
    const kerni_array arrays[] = {kerni_optional("loss", loss, 4),
                                  kerni_optional("gradient", gradient, 4 * n),
                                  kerni_optional("probabilities", probabilities, 4 * n),
                                  {"logits", logits, 4 * n},
                                  {"labels", labels, labels || loss || gradient ? 4 * n : 0}};
    KERNI_REQUIRE_ARRAYS(arrays, 3);
    const kerni_loss_job job = {.logits = logits,
                                .labels = labels,
                                .n = n,
                                .loss = loss,
                                .gradient = gradient,
                                .probabilities = probabilities};
    return KERNI_KERNEL(ctx, logistic_loss)(ctx, &job);
}
