/* Applies any optimizer to a group of rows whose gradients are summed, in the three stages that
 * formulas/optimizer.h describes. A kind that needs no sums along the row moves in the first stage. */
#include "cpu/embedding/backward_kernels.h"
#include "cpu/embedding/prefetch.h"
#include "cpu/vec/columns.h"
#include "cpu/vec/row_sum.h"

/* How many rows early a row is asked for: in L2, and then in L1. */
enum { FAR_AHEAD = 32, NEAR_AHEAD = 4 };

/* What a loop is compiled for: the optimizer, and whether the weights are f32. */
typedef struct loop_variant {
    kern_optimizer_kind kind;
    kern_dtype type;
} loop_variant;

typedef struct row_task {
    const kerni_step *step;
    char *weights;
    float *momentum, *variance, *direction;
    const char *gradient;
    uint64_t noise_key;
} row_task;

VEC_INLINE void move_columns(loop_variant v, const row_task *row, int64_t col, int64_t count, float factor,
                             vf32 direction, vf32 value)
{
    kerni_weight w = {value, vf32_splat(0), vf32_splat(0)};
    if (kerni_has_velocity(v.kind))
        w.momentum = load_columns(KERN_F32, row->momentum, col, count);
    kerni_move(v.kind, row->step, factor, direction, &w);
    if (kerni_has_velocity(v.kind))
        store_columns(KERN_F32, row->momentum, col, count, w.momentum);
    if (v.type != KERN_F32 && row->step->stochastic) {
        const vint columns = vint_add(vint_splat((int32_t)col), vint_lane_numbers());
        w.value = kerni_round_stochastically(v.type, w.value, kerni_noise(row->noise_key, columns, w.value));
    }
    store_columns(v.type, row->weights, col, count, w.value);
}

VEC_INLINE void find_directions(loop_variant v, const row_task *row, int64_t col, int64_t count,
                                vf32 *gradient_squares, vf32 *weight_squares)
{
    const bool has_momentum = kerni_is_like_adam(v.kind);
    kerni_weight w = {load_columns(v.type, row->weights, col, count), vf32_splat(0), vf32_splat(0)};
    if (has_momentum)
        w.momentum = load_columns(KERN_F32, row->momentum, col, count);
    if (kerni_has_weight_variance(v.kind))
        w.variance = load_columns(KERN_F32, row->variance, col, count);
    /* A gradient that was not summed gets the bits of a sum of one: -0 becomes +0. */
    const vf32 gradient = vf32_add(load_columns(KERN_F32, row->gradient, col, count), vf32_splat(0));

    vf32 measure;
    const vf32 direction = kerni_direction(v.kind, row->step, gradient, &w, &measure);
    *gradient_squares = vf32_fma(measure, measure, *gradient_squares);
    *weight_squares = vf32_fma(w.value, w.value, *weight_squares);

    if (has_momentum)
        store_columns(KERN_F32, row->momentum, col, count, w.momentum);
    if (kerni_has_weight_variance(v.kind))
        store_columns(KERN_F32, row->variance, col, count, w.variance);
    if (kerni_needs_row_sums(v.kind))
        vf32_store(row->direction + col, direction);
    else
        move_columns(v, row, col, count, row->step->rate, direction, w.value);
}

VEC_INLINE void finish_columns(loop_variant v, const row_task *row, int64_t col, int64_t count, float factor)
{
    move_columns(v, row, col, count, factor, vf32_load(row->direction + col),
                 load_columns(v.type, row->weights, col, count));
}

VEC_INLINE void find_row_directions(loop_variant v, const row_task *row, int64_t dim, float *gradient_total,
                                    float *weight_total)
{
    vf32 gradient_squares[SUM_VECTORS], weight_squares[SUM_VECTORS];
    EACH_SUM_VECTOR (k)
        gradient_squares[k] = weight_squares[k] = vf32_splat(0);
    const int64_t whole = dim / VEC_LANES * VEC_LANES;
    for (int64_t col = 0; col < whole; col += VEC_LANES) {
        find_directions(v, row, col, VEC_LANES, gradient_squares, weight_squares);
        rotate(gradient_squares);
        rotate(weight_squares);
    }
    if (whole < dim)
        find_directions(v, row, whole, dim % VEC_LANES, gradient_squares, weight_squares);
    *gradient_total = kerni_needs_row_sums(v.kind) ? total_of(gradient_squares) : 0;
    *weight_total = kerni_has_trust_ratio(v.kind) ? total_of(weight_squares) : 0;
}

VEC_INLINE vf32 rescale_columns(loop_variant v, const row_task *row, int64_t col, int64_t count, float scale,
                                vf32 squares)
{
    const vf32 direction = kerni_rescale_direction(row->step, scale, vf32_load(row->direction + col),
                                                   load_columns(v.type, row->weights, col, count));
    vf32_store(row->direction + col, direction);
    return vf32_fma(direction, direction, squares);
}

/* Returns the sum of the squares of the new directions. */
VEC_INLINE float rescale_row(loop_variant v, const row_task *row, int64_t dim, float scale)
{
    vf32 squares[SUM_VECTORS];
    EACH_SUM_VECTOR (k)
        squares[k] = vf32_splat(0);
    const int64_t whole = dim / VEC_LANES * VEC_LANES;
    for (int64_t col = 0; col < whole; col += VEC_LANES) {
        squares[0] = rescale_columns(v, row, col, VEC_LANES, scale, squares[0]);
        rotate(squares);
    }
    if (whole < dim)
        squares[0] = rescale_columns(v, row, whole, dim % VEC_LANES, scale, squares[0]);
    return total_of(squares);
}

VEC_INLINE void finish_row(loop_variant v, const row_task *row, int64_t dim, float factor)
{
    const int64_t whole = dim / VEC_LANES * VEC_LANES;
    for (int64_t col = 0; col < whole; col += VEC_LANES)
        finish_columns(v, row, col, VEC_LANES, factor);
    if (whole < dim)
        finish_columns(v, row, whole, dim % VEC_LANES, factor);
}

VEC_INLINE row_task task_of(loop_variant v, const kern_table *table, int64_t row)
{
    const int64_t dim = table->rows.dim;
    return (row_task){.weights = kerni_row(&table->rows, row),
                      .momentum = kerni_has_momentum(v.kind) ? table->momentum + row * dim : NULL,
                      .variance = kerni_has_weight_variance(v.kind) ? table->variance + row * dim
                                  : kerni_has_row_variance(v.kind)  ? table->variance + row
                                                                    : NULL};
}

/* Rounds up to whole vectors, since a masked load waits for all the lines of its vector. */
VEC_INLINE int64_t in_vectors(int64_t bytes) { return (bytes + VEC_BYTES - 1) & -VEC_BYTES; }

VEC_INLINE void prefetch_gradient(const kerni_update_job *job, int64_t i)
{
    if (job->cold_gradients && i < job->known)
        kerni_prefetch_row(KERNI_TO_L2,
                           job->gradients[i] ? kerni_address(job->gradients[i]) : (char *)job->directions,
                           in_vectors(4 * job->table->rows.dim));
}

VEC_INLINE void prefetch_row(loop_variant v, const kerni_update_job *job, int64_t i, kerni_cache_level level)
{
    if (i >= job->known)
        return;
    const row_task row = task_of(v, job->table, job->rows[i]);
    const int64_t dim = job->table->rows.dim;
    kerni_prefetch_row(level, row.weights, in_vectors(dim * (v.type == KERN_F32 ? 4 : 2)));
    if (kerni_has_momentum(v.kind))
        kerni_prefetch_row(level, row.momentum, in_vectors(4 * dim));
    if (kerni_has_weight_variance(v.kind))
        kerni_prefetch_row(level, row.variance, in_vectors(4 * dim));
    if (kerni_has_row_variance(v.kind))
        kerni_prefetch_line(level, (uintptr_t)row.variance);
}

VEC_INLINE row_task begin_task(loop_variant v, const kerni_update_job *job, int64_t i)
{
    row_task row = task_of(v, job->table, job->rows[i]);
    row.step = job->step;
    row.gradient = kerni_address(job->gradients[i]);
    row.direction = job->directions + i * kerni_padded(job->table->rows.dim);
    row.noise_key =
        v.type != KERN_F32 ? kerni_row_noise_key(job->step->noise_key, job->table_number, job->rows[i]) : 0;
    return row;
}

/* Each stage runs over all the rows, so that no row waits for the long latency of its factor. */
VEC_INLINE void update_rows(loop_variant v, const kerni_update_job *shared)
{
    const kerni_step step = *shared->step; /* copies that no store can alias */
    const kern_table table = *shared->table;
    kerni_update_job job = *shared;
    job.step = &step;
    job.table = &table;
    const int64_t dim = table.rows.dim;
    float gradient_squares[KERNI_GROUP_ROWS], weight_squares[KERNI_GROUP_ROWS], factors[KERNI_GROUP_ROWS];
    for (int64_t i = job.is_first ? -FAR_AHEAD : 0; i < job.count; i++) {
        prefetch_row(v, &job, i + FAR_AHEAD, KERNI_TO_L2);
        prefetch_gradient(&job, i + FAR_AHEAD);
        if (i < 0)
            continue;
        if (!kerni_needs_row_sums(v.kind))
            prefetch_row(v, &job, i + NEAR_AHEAD, KERNI_TO_L1);
        const row_task row = begin_task(v, &job, i);
        find_row_directions(v, &row, dim, &gradient_squares[i], &weight_squares[i]);
    }
    if (!kerni_needs_row_sums(v.kind))
        return;
    for (int64_t i = 0; kerni_rescales_directions(v.kind) && i < job.count; i++) {
        const row_task row = begin_task(v, &job, i);
        const float deviation = kerni_row_deviation(v.kind, &step, gradient_squares[i], dim, row.variance);
        gradient_squares[i] = rescale_row(v, &row, dim, 1 / deviation);
    }
    for (int64_t i = 0; i < job.count; i++)
        factors[i] = kerni_row_factor(v.kind, &step, gradient_squares[i], weight_squares[i], dim,
                                      task_of(v, &table, job.rows[i]).variance);
    for (int64_t i = 0; i < job.count; i++) {
        prefetch_row(v, &job, i + job.count, KERNI_TO_L1);
        const row_task row = begin_task(v, &job, i);
        finish_row(v, &row, dim, factors[i]);
    }
}

VEC_INLINE void update_as(kern_dtype type, const kerni_update_job *job)
{
    if (VEC_LANES == 1) { /* the scalar tier is not worth a loop for each */
        update_rows((loop_variant){.kind = job->step->kind, .type = type}, job);
        return;
    }
#define UPDATE(KIND)                                                                                         \
    case KIND: update_rows((loop_variant){.kind = (KIND), .type = type}, job); break;
    switch (job->step->kind) {
        KERNI_EACH_OPTIMIZER(UPDATE)
    }
#undef UPDATE
}

void VEC_KERNEL(update)(const kerni_update_job *job)
{
    if (job->table->rows.format == KERN_ROW_F32)
        update_as(KERN_F32, job);
    else
        update_as(job->table->rows.format == KERN_ROW_F16 ? KERN_F16 : KERN_BF16, job);
}
