/** @file
 *  What a recommender needs beside its embeddings and kern_gemm(), for training and serving on any device.
 *
 *  Matrices are F32 rows, one for each sample; other formats are KERN_UNSUPPORTED. A matrix counts as
 *  overlapping all that lies between its rows. docs/layers.md gives the order of each sum.
 */
#ifndef KERN_LAYERS_H
#define KERN_LAYERS_H

#include "embedding.h"

#ifdef __cplusplus
extern "C" {
#endif

/** Every activation keeps a NaN and +infinity, and turns -infinity into +0.
 *
 *  GELU and SiLU have a relative error below 6e-7, except that a result below 2e-33 in magnitude may
 *  become 0, and that GELU_TANH's error grows to 2e-5 as x falls from -1 to -10. */
typedef enum kern_activation {
    KERN_ACTIVATION_NONE = 0,
    KERN_ACTIVATION_RELU = 1,      /**< What is 0 or less becomes +0. */
    KERN_ACTIVATION_GELU = 2,      /**< x (1 + erf(x / sqrt(2))) / 2 */
    KERN_ACTIVATION_GELU_TANH = 3, /**< x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2, as in GPT-2 */
    KERN_ACTIVATION_SILU = 4       /**< x / (1 + exp(-x)) */
} kern_activation;

/** Adds a bias to each column of `x`, unless that is NULL, and applies the activation, in place. */
KERN_API kern_status kern_activate(kern_context *ctx, const kern_rows *x, const float *bias,
                                   kern_activation activation);

/** Turns the `gradient` of kern_activate()'s `output` into that of its input, in place. Unless it is NULL,
 *  `bias_gradient` receives the sum of each of the new columns. GELU and SiLU are KERN_UNSUPPORTED, since an
 *  output of theirs can come from two inputs. */
KERN_API kern_status kern_activate_backward(kern_context *ctx, const kern_rows *output,
                                            kern_activation activation, const kern_rows *gradient,
                                            float *bias_gradient);

/** DLRM's interaction. A row of `src` is F = `features` vectors of D values, side by side. A row of `dst` is
 *  the first vector, and then the dot products of the pairs (1, 0), (2, 0), (2, 1), (3, 0) and so on: D + F
 *  (F - 1) / 2 values. */
KERN_API kern_status kern_interact(kern_context *ctx, const kern_rows *src, int64_t features,
                                   const kern_rows *dst);

/** The gradient of kern_interact(). The two gradients have the shapes of `dst` and `src`. An infinity in
 *  `src` makes its own gradient NaN. */
KERN_API kern_status kern_interact_backward(kern_context *ctx, const kern_rows *src, int64_t features,
                                            const kern_rows *dst_gradient, const kern_rows *src_gradient);

/** The order of an interaction's products. A pair has the same bits in both. */
typedef enum kern_pair_order {
    KERN_PAIRS_LOWER = 0, /**< (1, 0), (2, 0), (2, 1), (3, 0) and so on, as in the reference DLRM */
    KERN_PAIRS_UPPER = 1  /**< (0, 1), (0, 2) and so on to (0, F - 1), then (1, 2), as in TorchRec's */
} kern_pair_order;

/** kern_interact(), with the products in the given order. */
KERN_API kern_status kern_interact_ordered(kern_context *ctx, const kern_rows *src, int64_t features,
                                           kern_pair_order order, const kern_rows *dst);

/** kern_interact_backward(), with the products in the given order. */
KERN_API kern_status kern_interact_ordered_backward(kern_context *ctx, const kern_rows *src, int64_t features,
                                                    kern_pair_order order, const kern_rows *dst_gradient,
                                                    const kern_rows *src_gradient);

/** The mean cross-entropy of `n` logits, as torch.nn.BCEWithLogitsLoss. A label outside [0, 1] is
 *  KERN_OUT_OF_RANGE. Each output may be NULL, and so may `labels` if only `probabilities` are wanted.
 *
 *  @param loss          Receives one value; 0 for no logits.
 *  @param gradient      Receives that of the loss by each logit: (its probability - its label) / `n`.
 *  @param probabilities Receives the sigmoid of each logit.
 */
KERN_API kern_status kern_logistic_loss(kern_context *ctx, const float *logits, const float *labels,
                                        int64_t n, float *loss, float *gradient, float *probabilities);

/** Applies the optimizer to every row of a matrix, as kern_embedding_update() does to the rows that a batch
 *  names, and with its bits. It refuses the same gradients, and then changes nothing.
 *
 *  @param weights   F32, F16 or BF16 rows and their state, with no remapping and no cache. A bias is one row.
 *                   CUDA takes under 2^31 rows.
 *  @param gradient  F32, with the shape of those rows.
 *  @param optimizer NULL for plain SGD.
 */
KERN_API kern_status kern_dense_update(kern_context *ctx, const kern_table *weights,
                                       const kern_rows *gradient, const kern_optimizer *optimizer,
                                       double learning_rate);

#ifdef __cplusplus
}
#endif

#endif
