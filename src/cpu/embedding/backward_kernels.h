/* The kernels of the backward. backward_driver.c explains its passes. */
#ifndef KERNI_CPU_EMBEDDING_BACKWARD_KERNELS_H
#define KERNI_CPU_EMBEDDING_BACKWARD_KERNELS_H

#include "cpu/embedding/batch.h"
#include "cpu/embedding/sum.h"

/* ---- Collecting ---- */

/* Where a feature's lookups go among those of its table, which other features may share. */
typedef struct kerni_feature_lookups {
    uint64_t *words;   /* for the feature's first position */
    int64_t first_bag; /* the number of the feature's first bag among the table's bags */
    float *staged;     /* room for a dense copy of its bags' gradients, or NULL to read them in the matrix */
} kerni_feature_lookups;

/* Each lookup becomes one word, to be sorted. The lowest kerni_row_bits() hold its row, and the bits above
 * hold the number of its bag among the table's. With sample weights they hold its position instead. */
typedef struct kerni_collect_work {
    const kerni_backward_job *job;
    kerni_feature_lookups *features;
    int64_t *bag_of_position; /* NULL without sample weights */
    /* For each share, the largest magnitude in the gradient that it has staged, as kerni_largest_kernel gives
     * it. It starts as 0. */
    uint32_t *largest_staged;
} kerni_collect_work;

/* Takes a kerni_collect_work. Writes a part's words, its staged gradients and its sample weights' gradients.
 */
KERNI_DECLARE_TIERS(kerni_part_task, collect);

/* The f32 bits of the largest magnitude in some float rows. As integers, such bits sort as the magnitudes do,
 * with NaNs last. */
typedef uint32_t kerni_largest_kernel(const kern_rows *rows);
KERNI_DECLARE_TIERS(kerni_largest_kernel, largest_magnitude);

/* ---- Updating ---- */

/* The general kernel takes a group of rows at once: at most so many rows, and so many floats in all. */
enum { KERNI_GROUP_ROWS = 16, KERNI_GROUP_FLOATS = 4096 };

typedef struct kerni_update_job {
    const kerni_step *step;
    const kern_table *table;
    int64_t table_number;
    const int64_t *rows;       /* the first `count` are updated, and the first `known` may be prefetched */
    const uint64_t *gradients; /* the address of each row's summed gradient; past `count` it may be 0 */
    int64_t count, known;
    bool is_first; /* whether no earlier job has prefetched the first rows */
    bool cold_gradients;
    float *directions; /* scratch for each row, of kerni_padded() floats, which may be its gradient */
} kerni_update_job;

typedef void kerni_update_kernel(const kerni_update_job *job);
KERNI_DECLARE_TIERS(kerni_update_kernel, update);

/* Whole runs of one table, for the kernel that sums and updates in one loop. */
typedef struct kerni_fused_job {
    const kerni_step *step;
    const kern_table *table;
    const uint64_t *words; /* of the runs' lookups, sorted */
    int64_t last_word;     /* the last of the table's words, which later runs may have */
    int row_bits;
    const char *gradients; /* of the table's bags */
    int64_t gradient_stride_bytes;
    bool cold_gradients;
    const int64_t *rows; /* of each run */
    const int32_t *ends; /* where each run's words end */
    int64_t runs;
} kerni_fused_job;

enum { KERNI_MOST_FUSED_DIM = 256 };

/* Whether the fused kernel can train the table, in a batch without sample weights. */
static inline bool kerni_can_fuse(const kerni_step *step, const kern_rows *rows)
{
    return (step->kind == KERN_OPTIMIZER_SGD || step->kind == KERN_OPTIMIZER_ROWWISE_ADAGRAD) &&
           rows->format == KERN_ROW_F32 && rows->dim % 16 == 0 && rows->dim <= KERNI_MOST_FUSED_DIM;
}

typedef void kerni_fused_kernel(const kerni_fused_job *job);
KERNI_DECLARE_TIERS(kerni_fused_kernel, fused_update);

#endif
