/* The kernels of table-batched embeddings. */
#ifndef KERNI_CPU_EMBEDDING_KERNELS_H
#define KERNI_CPU_EMBEDDING_KERNELS_H

#include "cpu/embedding/batch.h"
#include "cpu/tier.h"

/* ---- Reading a batch ---- */

/* Whether offsets[i] <= offsets[i + 1] for each i in the span. It may say no if one is negative. */
typedef bool kerni_ascend_kernel(kern_dtype type, const void *offsets, kerni_span span);
KERNI_DECLARE_TIERS(kerni_ascend_kernel, ascend);

/* How a row becomes a word, such as its address: base + row * step, or `none` for no row or a bad index. */
typedef struct kerni_row_words {
    uint64_t base, step, none;
} kerni_row_words;

/* Writes the word of each position in the span, and adds the bad indices to `*bad`. Returns false only if
 * every one names a row. */
typedef bool kerni_resolve_kernel(const kern_bags *bags, const kern_table *table, kerni_span positions,
                                  const kerni_row_words *how, uint64_t *words, int64_t *bad);
KERNI_DECLARE_TIERS(kerni_resolve_kernel, resolve);

/* Stands for no row. Unlike NULL it is mapped, so prefetching it walks no page table. */
extern const char kerni_no_row[];

static inline kerni_row_words kerni_addresses(const kern_rows *rows)
{
    return (kerni_row_words){(uintptr_t)rows->data, (uint64_t)rows->stride_bytes, (uintptr_t)kerni_no_row};
}

static inline const char *kerni_address(uint64_t word)
{
    return (const char *)(uintptr_t)word; // NOLINT(performance-no-int-to-ptr)
}

/* ---- Summing rows, in both directions ---- */

/* Kernels ask for a row at most this many lookups early. */
enum { KERNI_MOST_AHEAD = 96 };

typedef struct kerni_sum_job {
    kern_row_format format;
    int64_t dim;
    const uint64_t *rows; /* the address of each lookup's row, and of `ahead` more */
    const float *weights; /* of each lookup, or NULL */
    int64_t ahead;        /* how many lookups early to ask for a row; 0 if the rows are cached */
    int64_t first;        /* the lookup at which the first bag starts */
    const int32_t *ends;  /* and that at which each ends */
    const float *scales;  /* of each bag's sum, or NULL */
    int64_t bags;
    char *sums; /* f32 */
    int64_t sums_stride_bytes;
    bool resumes;    /* whether they start from what `sums` holds */
    bool has_gaps;   /* whether some address may be kerni_no_row */
    bool all_single; /* whether each bag has one lookup; a hint */
} kerni_sum_job;

typedef void kerni_sum_kernel(const kerni_sum_job *job);
KERNI_DECLARE_TIERS(kerni_sum_kernel, sum);

/* ---- Forward ---- */

typedef struct kerni_forward_work {
    const kerni_lookup_job *job;
    bool cold;          /* whether the tables are too large to be near the core */
    float *stage;       /* where sums wait to become f16 or bf16: for each share, */
    int64_t stage_size; /* this many */
} kerni_forward_work;

KERNI_DECLARE_TIERS(kerni_part_task, forward);

/* ---- Backward ---- */

/* A feature's share of its table's kerni_runs. */
typedef struct kerni_feature_lookups {
    uint64_t *words;    /* for its first position */
    int64_t first_unit; /* the number of its first unit among the table's */
    float *staged;      /* dense room for the gradient of its units, or NULL to use it where it is */
} kerni_feature_lookups;

/* A word holds a lookup's unit above its row. With sample weights it holds the position instead. */
typedef struct kerni_collect_work {
    const kerni_backward_job *job;
    kerni_feature_lookups *features;
    int64_t *units; /* of each position, if there are sample weights */
    /* For each share, the largest magnitude in the gradient that it has staged, as kerni_largest_kernel gives
     * it. It starts as 0. */
    uint32_t *largest_staged;
} kerni_collect_work;

/* Fills in those, and the gradient of the sample weights. */
KERNI_DECLARE_TIERS(kerni_part_task, collect);

/* The f32 bits of the largest magnitude in some float rows. As integers they sort like it, with NaNs last. */
typedef uint32_t kerni_largest_kernel(const kern_rows *rows);
KERNI_DECLARE_TIERS(kerni_largest_kernel, largest_magnitude);

/* The optimizer takes up to this many rows at once, or as many as fill so many floats. */
enum { KERNI_GROUP_ROWS = 16, KERNI_GROUP_FLOATS = 4096 };

typedef struct kerni_update_job {
    const kerni_step *step;
    const kern_table *table;
    int64_t table_number;
    const int64_t *rows;       /* `count` to update, within `known` that may be prefetched */
    const uint64_t *gradients; /* the address of each one's; those past `count` may be 0 */
    int64_t count, known;
    bool is_first; /* whether no earlier job has prefetched the first rows */
    bool cold_gradients;
    float *directions; /* scratch for each row, of kerni_padded() floats, which may be its gradient */
} kerni_update_job;

typedef void kerni_update_kernel(const kerni_update_job *job);
KERNI_DECLARE_TIERS(kerni_update_kernel, update);

#endif
