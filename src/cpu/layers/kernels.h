/* The layers family's kernels, which are compiled for each tier. */
#ifndef KERNI_CPU_LAYERS_KERNELS_H
#define KERNI_CPU_LAYERS_KERNELS_H

#include "cpu/tier.h"
#include "jobs/layers.h"
#include "runtime/context.h"

typedef void kerni_activate_kernel(const kerni_activate_job *job, kerni_span rows);
KERNI_DECLARE_TIERS(kerni_activate_kernel, activate);

/* Unless `sums` is NULL, it receives the sum of each column of the resulting gradient over `rows`. */
typedef void kerni_activate_backward_kernel(const kerni_activate_backward_job *job, kerni_span rows,
                                            float *sums);
KERNI_DECLARE_TIERS(kerni_activate_backward_kernel, activate_backward);

typedef void kerni_clamp_kernel(const void *gradient, int64_t n, float limit, float *clamped);
KERNI_DECLARE_TIERS(kerni_clamp_kernel, clamp_gradient);

/* `scratch` is a zeroed matrix with a column for each feature. It has a row for each element of a feature's
 * vector in the forward, and for each feature in the backward. Both counts are rounded up by kerni_padded(),
 * and one more row follows for tiles to overrun. */
typedef void kerni_interact_kernel(const kerni_interact_job *job, kerni_span samples, float *scratch);
KERNI_DECLARE_TIERS(kerni_interact_kernel, interact);
KERNI_DECLARE_TIERS(kerni_interact_kernel, interact_backward);

/* Scores the group of logits that starts at `first`. Returns the sum of their losses, if the job wants one.
 */
typedef double kerni_score_kernel(const kerni_loss_job *job, int64_t first);
KERNI_DECLARE_TIERS(kerni_score_kernel, score_logits);

#endif
