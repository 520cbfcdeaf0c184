/* The logistic loss. The compiler vectorizes the loops. Each formula has its own loop, which keeps the
 * dependency chains short enough for the CPU to overlap them. */
#include "cpu/layers/kernels.h"
#include "cpu/vec/vec.h"

double VEC_KERNEL(score_logits)(const kerni_loss_job *shared_job, int64_t first)
{
    const kerni_loss_job job = *shared_job; /* a copy that no store can alias */
    const int64_t count = kerni_min(KERNI_LOSS_GROUP, job.n - first);
    const float *logits = job.logits + first;
    double odds[KERNI_LOSS_GROUP];
    VECTORIZE
    for (int64_t i = 0; i < count; i++)
        odds[i] = kerni_lesser_odds(logits[i]);
    if (job.probabilities) {
        VECTORIZE
        for (int64_t i = 0; i < count; i++)
            job.probabilities[first + i] = kerni_logit_probability(logits[i], odds[i]);
    }
    if (job.gradient) {
        VECTORIZE
        for (int64_t i = 0; i < count; i++)
            job.gradient[first + i] =
                kerni_logit_gradient(logits[i], job.labels[first + i], odds[i], (double)job.n);
    }
    if (!job.loss)
        return 0;
    double losses[KERNI_LOSS_GROUP] = {0};
    VECTORIZE
    for (int64_t i = 0; i < count; i++)
        losses[i] = kerni_logit_loss(logits[i], job.labels[first + i], odds[i]);
    for (int64_t half = KERNI_LOSS_GROUP / 2; half > 0; half /= 2) {
        VECTORIZE
        for (int64_t i = 0; i < half; i++)
            losses[i] += losses[i + half];
    }
    return losses[0];
}
