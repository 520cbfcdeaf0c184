/* The loops of the dense layers that are compiled for each tier. */
#ifndef KERNI_CPU_LAYERS_KERNELS_H
#define KERNI_CPU_LAYERS_KERNELS_H

#include "cpu/tier.h"
#include "jobs/layers.h"
#include "runtime/context.h"

typedef void kerni_activate_kernel(const kerni_activate_job *job, kerni_span rows);
KERNI_DECLARE_TIERS(kerni_activate_kernel, activate);

/* Unless `sums` is NULL, it receives the sum of each column over these rows. */
typedef void kerni_activate_backward_kernel(const kerni_activate_backward_job *job, kerni_span rows,
                                            float *sums);
KERNI_DECLARE_TIERS(kerni_activate_backward_kernel, activate_backward);

typedef void kerni_clamp_kernel(const void *gradient, int64_t n, float limit, float *clamped);
KERNI_DECLARE_TIERS(kerni_clamp_kernel, clamp_gradient);

/* `scratch` is a matrix of zeros with a column for each feature, and a row for each element of a vector in
 * the forward and for each feature in the backward. Both counts are in kerni_padded(), and tiles reach
 * into one more row. */
typedef void kerni_interact_kernel(const kerni_interact_job *job, kerni_span samples, float *scratch);
KERNI_DECLARE_TIERS(kerni_interact_kernel, interact);
KERNI_DECLARE_TIERS(kerni_interact_kernel, interact_backward);

/* Scores the group of logits that starts at `first`. Returns the sum of their losses, if the job wants one.
 */
typedef double kerni_score_kernel(const kerni_loss_job *job, int64_t first);
KERNI_DECLARE_TIERS(kerni_score_kernel, score_logits);

#endif
