/* The usual update, in one kernel: f32 rows under SGD or row-wise Adagrad. A row's gradient is summed in
 * registers, and waits in L1 for its factor. The bits are those of the general path, sum_kernel.c and then
 * update_kernel.c. */
#include "cpu/embedding/backward_kernels.h"
#include "cpu/embedding/prefetch.h"
#include "cpu/vec/row_sum.h"

enum { MOST_VECTORS = KERNI_MOST_FUSED_DIM / VEC_LANES };

/* Rows are updated in groups, whose sums fit L1. They are asked for in L2 in bursts, as in the forward, at
 * least LEAD runs early; and then in L1. */
enum { GROUP = 16, LEAD = 48, BURST = 64, FEW_ROWS = 4 };

enum { GRADIENTS_AHEAD = 32 }; /* lookups */

/* What a loop is compiled for. */
typedef struct loop_variant {
    kern_optimizer_kind kind;
    int64_t dim;
} loop_variant;

#define EACH_OF_ROW(k, loop) _Pragma("GCC unroll 32") for (int64_t k = 0; (k) < (loop).dim / VEC_LANES; (k)++)

VEC_INLINE const char *gradient_of(const kerni_fused_job *job, int64_t lookup)
{
    return job->gradients + (job->words[lookup] >> job->row_bits) * (uint64_t)job->gradient_stride_bytes;
}

VEC_INLINE void sum_run(loop_variant v, const kerni_fused_job *job, kerni_span run, vf32 *sums)
{
    EACH_OF_ROW (k, v)
        sums[k] = vf32_splat(0);
    int64_t i = run.begin;
    do {
        if (job->cold_gradients)
            kerni_prefetch_row(KERNI_TO_L2, gradient_of(job, kerni_min(i + GRADIENTS_AHEAD, job->last_word)),
                               4 * v.dim);
        const char *gradient = gradient_of(job, i);
        VEC_OPAQUE(gradient);
        EACH_OF_ROW (k, v)
            sums[k] = vf32_add(sums[k], vf32_load_as(KERN_F32, gradient + k * VEC_BYTES));
    } while (++i < run.end);
}

/* Stores a row's direction, which is its gradient with any decay. Returns the sum of its squares, if the
 * optimizer needs that. */
VEC_INLINE float find_direction(loop_variant v, const kerni_step *step, vf32 *sums, const char *weights,
                                float *direction)
{
    if (step->gradient_decay != 0)
        EACH_OF_ROW (k, v)
            sums[k] = kerni_with_decay(sums[k], step->gradient_decay,
                                       vf32_load_as(KERN_F32, weights + k * VEC_BYTES));
    vf32 squares[SUM_VECTORS];
    EACH_SUM_VECTOR (k)
        squares[k] = vf32_splat(0);
    EACH_OF_ROW (k, v) {
        squares[k % SUM_VECTORS] = vf32_fma(sums[k], sums[k], squares[k % SUM_VECTORS]);
        vf32_store(direction + k * VEC_LANES, sums[k]);
    }
    return kerni_has_row_variance(v.kind) ? total_of(squares) : 0;
}

VEC_INLINE void move_row(loop_variant v, const kerni_step *step, float factor, const float *direction,
                         char *weights)
{
    VEC_OPAQUE(weights);
    EACH_OF_ROW (k, v) {
        kerni_weight w = {.value = vf32_load_as(KERN_F32, weights + k * VEC_BYTES)};
        kerni_move(v.kind, step, factor, vf32_load(direction + k * VEC_LANES), &w);
        vint_store(weights + k * VEC_BYTES, vf32_bits(w.value));
    }
}

/* The factors are found for a whole group, so that the rows share their divisions and roots. A few rows would
 * only wait for their way through memory into a vector. */
VEC_INLINE void find_factors(loop_variant v, const kerni_step *step, float *variances, const int64_t *rows,
                             int64_t count, float squares[GROUP], float factors[GROUP])
{
    if (!kerni_has_row_variance(v.kind)) {
        for (int64_t r = 0; r < count; r++)
            factors[r] = step->rate;
        return;
    }
    if (count < FEW_ROWS) {
        for (int64_t r = 0; r < count; r++)
            factors[r] = kerni_row_factor(v.kind, step, squares[r], 0, v.dim, variances + rows[r]);
        return;
    }
    float own[GROUP];
    for (int64_t r = 0; r < count; r++)
        own[r] = variances[rows[r]];
    for (int64_t r = count; r < GROUP; r++)
        own[r] = squares[r] = 1;
#pragma omp simd
    for (int64_t r = 0; r < GROUP; r++)
        factors[r] = kerni_row_factor(v.kind, step, squares[r], 0, v.dim, &own[r]);
    for (int64_t r = 0; r < count; r++)
        variances[rows[r]] = own[r];
}

/* Each stage runs over a whole group, so that no row waits for the long latency of its factor. */
VEC_INLINE void update_runs(loop_variant v, const kerni_fused_job *shared)
{
    const kerni_fused_job job = *shared; /* copies that no store can alias */
    const kerni_step step = *job.step;
    const kern_rows rows = job.table->rows;
    float *const variances = job.table->variance;
    const bool has_variance = kerni_has_row_variance(v.kind);
    _Alignas(KERNI_LINE) float directions[GROUP * KERNI_MOST_FUSED_DIM];
    float squares[GROUP], factors[GROUP];
    kerni_span run = {0, 0};
    for (int64_t first = 0, asked = 0; first < job.runs; first += GROUP) {
        if (asked < first + LEAD) {
            for (const int64_t end = kerni_min(first + LEAD + BURST, job.runs); asked < end; asked++) {
                kerni_prefetch_row(KERNI_TO_L2, kerni_row(&rows, job.rows[asked]), 4 * v.dim);
                if (has_variance)
                    vec_prefetch(variances + job.rows[asked], 0);
            }
        }
        const int64_t count = kerni_min(GROUP, job.runs - first), *own = job.rows + first;
        for (int64_t r = 0; r < count; r++) {
            kerni_prefetch_row(KERNI_TO_L1, kerni_row(&rows, own[r]), 4 * v.dim);
            vf32 sums[MOST_VECTORS];
            run = (kerni_span){run.end, job.ends[first + r]};
            sum_run(v, &job, run, sums);
            squares[r] = find_direction(v, &step, sums, kerni_row(&rows, own[r]), directions + r * v.dim);
        }
        find_factors(v, &step, variances, own, count, squares, factors);
        for (int64_t r = 0; r < count; r++)
            move_row(v, &step, factors[r], directions + r * v.dim, kerni_row(&rows, own[r]));
    }
}

VEC_INLINE void update_of_dim(int64_t dim, const kerni_fused_job *job)
{
    if (job->step->kind == KERN_OPTIMIZER_SGD)
        update_runs((loop_variant){.kind = KERN_OPTIMIZER_SGD, .dim = dim}, job);
    else
        update_runs((loop_variant){.kind = KERN_OPTIMIZER_ROWWISE_ADAGRAD, .dim = dim}, job);
}

void VEC_KERNEL(fused_update)(const kerni_fused_job *job)
{
    if (VEC_LANES == 1) { /* the scalar tier is not worth a loop for each */
        update_of_dim(job->table->rows.dim, job);
        return;
    }
    switch (job->table->rows.dim) {
    case 16: update_of_dim(16, job); break;
    case 32: update_of_dim(32, job); break;
    case 48: update_of_dim(48, job); break;
    case 64: update_of_dim(64, job); break;
    case 80: update_of_dim(80, job); break;
    case 96: update_of_dim(96, job); break;
    case 112: update_of_dim(112, job); break;
    case 128: update_of_dim(128, job); break;
    case 144: update_of_dim(144, job); break;
    case 160: update_of_dim(160, job); break;
    case 176: update_of_dim(176, job); break;
    case 192: update_of_dim(192, job); break;
    case 208: update_of_dim(208, job); break;
    case 224: update_of_dim(224, job); break;
    case 240: update_of_dim(240, job); break;
    default: update_of_dim(KERNI_MOST_FUSED_DIM, job);
    }
}
