/* One step of an optimizer, as kernels take it. formulas/optimizer.h applies it. */
#ifndef KERNI_FORMULAS_OPTIMIZER_STEP_H
#define KERNI_FORMULAS_OPTIMIZER_STEP_H

#include "formulas/random.h"
#include "kern/embedding.h"

typedef struct kerni_step {
    kern_optimizer_kind kind;
    float rate, epsilon, trust;

    float beta1, beta2;             /* the part of the old momentum, and variance, that is kept */
    float rest1, rest2;             /* 1 - beta */
    float correction1, correction2; /* 1 / (1 - beta^t) */
    /* The weight decay acts in at most one of three places. The others are 0, 0 and 1. */
    float gradient_decay, direction_decay; /* times the weight, added to the gradient or the direction */
    float weight_kept;                     /* multiplies the weight */
    bool stochastic;                       /* the rounding of f16 and bf16 weights */
    uint64_t noise_key;                    /* made from the seed and the step's number */
} kerni_step;

/* The key of a row's noise, for kerni_noise(). */
KERNI_INLINE uint64_t kerni_row_noise_key(uint64_t noise_key, int64_t table, int64_t row)
{
    return kerni_random(noise_key + (uint64_t)table * UINT64_C(0xd1342543de82ef95), (uint64_t)row);
}

/* ---- The kinds. Kernels know only these properties, and the formulas. ---- */

/* Each kind gets its own loop on each device. The compiler warns if a kind is missing here. */
/* clang-format off */
#define KERNI_EACH_OPTIMIZER(CASE) \
    CASE(KERN_OPTIMIZER_SGD) \
    CASE(KERN_OPTIMIZER_ADAGRAD) \
    CASE(KERN_OPTIMIZER_ROWWISE_ADAGRAD) \
    CASE(KERN_OPTIMIZER_ADAM) \
    CASE(KERN_OPTIMIZER_PARTIAL_ROWWISE_ADAM) \
    CASE(KERN_OPTIMIZER_LAMB) \
    CASE(KERN_OPTIMIZER_LARS) \
    CASE(KERN_OPTIMIZER_PARTIAL_ROWWISE_LAMB)
/* clang-format on */

static inline bool kerni_is_optimizer(kern_optimizer_kind kind)
{
#define LABEL(KIND) case KIND:
    switch (kind) {
        KERNI_EACH_OPTIMIZER(LABEL)
        return true;
    }
#undef LABEL
    return false;
}

KERNI_INLINE bool kerni_is_lamb(kern_optimizer_kind kind)
{
    return kind == KERN_OPTIMIZER_LAMB || kind == KERN_OPTIMIZER_PARTIAL_ROWWISE_LAMB;
}

KERNI_INLINE bool kerni_has_momentum(kern_optimizer_kind kind)
{
    return kind == KERN_OPTIMIZER_ADAM || kind == KERN_OPTIMIZER_PARTIAL_ROWWISE_ADAM ||
           kerni_is_lamb(kind) || kind == KERN_OPTIMIZER_LARS;
}

/* Whether the momentum is a sum of steps, and so changes only when the weight moves. */
KERNI_INLINE bool kerni_has_velocity(kern_optimizer_kind kind) { return kind == KERN_OPTIMIZER_LARS; }

/* Whether the momentum is an average of gradients, which is corrected by the number of the step. */
KERNI_INLINE bool kerni_is_like_adam(kern_optimizer_kind kind)
{
    return kerni_has_momentum(kind) && !kerni_has_velocity(kind);
}

KERNI_INLINE bool kerni_has_weight_variance(kern_optimizer_kind kind)
{
    return kind == KERN_OPTIMIZER_ADAGRAD || kind == KERN_OPTIMIZER_ADAM || kind == KERN_OPTIMIZER_LAMB;
}

KERNI_INLINE bool kerni_has_row_variance(kern_optimizer_kind kind)
{
    return kind == KERN_OPTIMIZER_ROWWISE_ADAGRAD || kind == KERN_OPTIMIZER_PARTIAL_ROWWISE_ADAM ||
           kind == KERN_OPTIMIZER_PARTIAL_ROWWISE_LAMB;
}

/* Whether the size of a step follows the norm of the row. */
KERNI_INLINE bool kerni_has_trust_ratio(kern_optimizer_kind kind)
{
    return kerni_is_lamb(kind) || kind == KERN_OPTIMIZER_LARS;
}

/* Whether the trust ratio measures directions that the row's variance has to scale first. */
KERNI_INLINE bool kerni_rescales_directions(kern_optimizer_kind kind)
{
    return kerni_has_row_variance(kind) && kerni_has_trust_ratio(kind);
}

/* Whether a step needs sums over the whole row. Other kinds can move each column as soon as they know its
 * direction. */
KERNI_INLINE bool kerni_needs_row_sums(kern_optimizer_kind kind)
{
    return kerni_has_row_variance(kind) || kerni_has_trust_ratio(kind);
}

#endif
