/** @file
 *  The optimizers that train rows. docs/embedding.md gives their formulas.
 */
#ifndef KERN_OPTIMIZER_H
#define KERN_OPTIMIZER_H

#include "core.h"

#ifdef __cplusplus
extern "C" {
#endif

/** Each names the state that it keeps in f32: a `momentum`, a `variance`, both or neither. */
typedef enum kern_optimizer_kind {
    KERN_OPTIMIZER_SGD = 0,                  /**< No state. */
    KERN_OPTIMIZER_ADAGRAD = 1,              /**< A variance for each weight. */
    KERN_OPTIMIZER_ROWWISE_ADAGRAD = 2,      /**< A variance for each row. */
    KERN_OPTIMIZER_ADAM = 3,                 /**< A momentum and a variance for each weight. */
    KERN_OPTIMIZER_PARTIAL_ROWWISE_ADAM = 4, /**< A momentum for each weight, a variance for each row. */
    KERN_OPTIMIZER_LAMB = 5,                 /**< A momentum and a variance for each weight. */
    KERN_OPTIMIZER_LARS = 6,                 /**< A momentum for each weight. */
    KERN_OPTIMIZER_PARTIAL_ROWWISE_LAMB = 7  /**< A momentum for each weight, a variance for each row. */
} kern_optimizer_kind;

/** How `weight_decay` acts. */
typedef enum kern_decay {
    KERN_DECAY_L2 = 0,       /**< It joins the gradient, as in torch.optim.Adam. */
    KERN_DECAY_DECOUPLED = 1 /**< It shrinks the weights directly, as in torch.optim.AdamW. */
} kern_decay;

/** How a new weight becomes an f16 or a bf16. */
typedef enum kern_weight_rounding {
    /** Up or down at random, with the exact value as its mean. The choice depends only on that value, `seed`,
     *  `step`, the table's number in the call, the row and the column. */
    KERN_WEIGHT_STOCHASTIC = 0,
    KERN_WEIGHT_NEAREST = 1 /**< An update below half a step of the type is lost. */
} kern_weight_rounding;

/** For a field of kern_optimizer that must be zero, where 0 would mean its default. It is 0 in f32. */
#define KERN_ZERO 1e-300

/** The numbers must not be negative, and all but `max_gradient` must be finite in f32. Those that the kind
 *  does not use have no effect. */
typedef struct kern_optimizer {
    size_t size;
    kern_optimizer_kind kind;
    kern_decay decay;
    double weight_decay;
    double epsilon; /**< 0 is 1e-8. Anything below 2^-126 counts as that, so 0 / 0 cannot arise. */
    double beta1;   /**< The share of the momentum that a step keeps: below 1. 0 is 0.9. */
    double beta2;   /**< The same of the variance, for the Adams and LAMBs. 0 is 0.999. */
    double trust;   /**< LARS's coefficient. 0 is 0.001. */
    /** Clamps each finite element of the output's gradient to +-this. 0 and infinity do not. */
    double max_gradient;
    /** The number of this step, from 1, which the Adams and LAMBs need. Others may leave it 0. Stochastic
     *  rounding then takes a count of such calls in the process, so its bits depend on the earlier ones. */
    int64_t step;
    uint64_t seed;
    kern_weight_rounding rounding;
    int32_t reserved; /**< 0 */
} kern_optimizer;

#ifdef __cplusplus
}
#endif

#endif
