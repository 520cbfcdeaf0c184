/* Applies an optimizer to rows whose gradients are summed. */
#include "cpu/embedding/kernels.h"
#include "cpu/embedding/prefetch.h"
#include "cpu/vec/columns.h"
#include "cpu/vec/row_sum.h"

/* How many rows early a row is asked for. That is done twice, since a busy core drops prefetches. */
enum { FAR_AHEAD = 16, NEAR_AHEAD = 4 };

/* What a loop is specialised for: the kind, and whether the type is f32. */
typedef struct form {
    kern_optimizer_kind kind;
    kern_dtype type;
} form;

typedef struct row_task {
    const kerni_step *step;
    char *weights;
    float *momentum, *variance, *direction;
    const char *gradient;
    uint64_t noise_key;
} row_task;

VEC_INLINE void move_columns(form f, const row_task *row, int64_t col, int64_t count, float factor,
                             vf32 direction, vf32 value)
{
    kerni_weight w = {value, vf32_splat(0), vf32_splat(0)};
    if (kerni_has_velocity(f.kind))
        w.momentum = load_columns(KERN_F32, row->momentum, col, count);
    kerni_move(f.kind, row->step, factor, direction, &w);
    if (kerni_has_velocity(f.kind))
        store_columns(KERN_F32, row->momentum, col, count, w.momentum);
    if (f.type != KERN_F32 && row->step->stochastic) {
        const vint columns = vint_add(vint_splat((int32_t)col), vint_lane_numbers());
        w.value = kerni_round_stochastically(f.type, w.value, kerni_noise(row->noise_key, columns, w.value));
    }
    store_columns(f.type, row->weights, col, count, w.value);
}

VEC_INLINE void direct_columns(form f, const row_task *row, int64_t col, int64_t count,
                               vf32 *gradient_squares, vf32 *weight_squares)
{
    const bool has_momentum = kerni_is_like_adam(f.kind);
    kerni_weight w = {load_columns(f.type, row->weights, col, count), vf32_splat(0), vf32_splat(0)};
    if (has_momentum)
        w.momentum = load_columns(KERN_F32, row->momentum, col, count);
    if (kerni_has_weight_variance(f.kind))
        w.variance = load_columns(KERN_F32, row->variance, col, count);
    /* A gradient that was not summed gets the bits of a sum of one: -0 becomes +0. */
    const vf32 gradient = vf32_add(load_columns(KERN_F32, row->gradient, col, count), vf32_splat(0));

    vf32 measure;
    const vf32 direction = kerni_direction(f.kind, row->step, gradient, &w, &measure);
    *gradient_squares = vf32_fma(measure, measure, *gradient_squares);
    *weight_squares = vf32_fma(w.value, w.value, *weight_squares);

    if (has_momentum)
        store_columns(KERN_F32, row->momentum, col, count, w.momentum);
    if (kerni_has_weight_variance(f.kind))
        store_columns(KERN_F32, row->variance, col, count, w.variance);
    if (kerni_needs_row_sums(f.kind))
        vf32_store(row->direction + col, direction);
    else
        move_columns(f, row, col, count, row->step->rate, direction, w.value);
}

VEC_INLINE void finish_columns(form f, const row_task *row, int64_t col, int64_t count, float factor)
{
    move_columns(f, row, col, count, factor, vf32_load(row->direction + col),
                 load_columns(f.type, row->weights, col, count));
}

VEC_INLINE void direct_row(form f, const row_task *row, int64_t dim, float *gradient_total,
                           float *weight_total)
{
    vf32 gradient_squares[SUM_VECTORS], weight_squares[SUM_VECTORS];
    EACH_SUM_VECTOR (k)
        gradient_squares[k] = weight_squares[k] = vf32_splat(0);
    const int64_t whole = dim / VEC_LANES * VEC_LANES;
    for (int64_t col = 0; col < whole; col += VEC_LANES) {
        direct_columns(f, row, col, VEC_LANES, gradient_squares, weight_squares);
        rotate(gradient_squares);
        rotate(weight_squares);
    }
    if (whole < dim)
        direct_columns(f, row, whole, dim % VEC_LANES, gradient_squares, weight_squares);
    *gradient_total = kerni_needs_row_sums(f.kind) ? total_of(gradient_squares) : 0;
    *weight_total = kerni_has_trust_ratio(f.kind) ? total_of(weight_squares) : 0;
}

VEC_INLINE void finish_row(form f, const row_task *row, int64_t dim, float factor)
{
    const int64_t whole = dim / VEC_LANES * VEC_LANES;
    for (int64_t col = 0; col < whole; col += VEC_LANES)
        finish_columns(f, row, col, VEC_LANES, factor);
    if (whole < dim)
        finish_columns(f, row, whole, dim % VEC_LANES, factor);
}

VEC_INLINE row_task task_of(form f, const kern_table *table, int64_t row)
{
    const int64_t dim = table->rows.dim;
    return (row_task){.weights = kerni_row(&table->rows, row),
                      .momentum = kerni_has_momentum(f.kind) ? table->momentum + row * dim : NULL,
                      .variance = kerni_has_weight_variance(f.kind) ? table->variance + row * dim
                                  : kerni_has_row_variance(f.kind)  ? table->variance + row
                                                                    : NULL};
}

/* A masked load waits for all the lines of its vector. */
VEC_INLINE int64_t in_vectors(int64_t bytes) { return (bytes + VEC_BYTES - 1) & -VEC_BYTES; }

VEC_INLINE void prefetch_gradient(const kerni_update_job *job, int64_t i)
{
    if (job->cold_gradients && i < job->known)
        kerni_prefetch_row(job->gradients[i] ? kerni_address(job->gradients[i]) : (char *)job->directions,
                           in_vectors(4 * job->table->rows.dim));
}

VEC_INLINE void prefetch_row(form f, const kerni_update_job *job, int64_t i)
{
    if (i >= job->known)
        return;
    const row_task row = task_of(f, job->table, job->rows[i]);
    const int64_t dim = job->table->rows.dim;
    kerni_prefetch_row(row.weights, in_vectors(dim * (f.type == KERN_F32 ? 4 : 2)));
    if (kerni_has_momentum(f.kind))
        kerni_prefetch_row(row.momentum, in_vectors(4 * dim));
    if (kerni_has_weight_variance(f.kind))
        kerni_prefetch_row(row.variance, in_vectors(4 * dim));
    if (kerni_has_row_variance(f.kind))
        vec_prefetch_near(row.variance, 0);
}

VEC_INLINE row_task begin_task(form f, const kerni_update_job *job, int64_t i)
{
    row_task row = task_of(f, job->table, job->rows[i]);
    row.step = job->step;
    row.gradient = kerni_address(job->gradients[i]);
    row.direction = job->directions + i * kerni_padded(job->table->rows.dim);
    row.noise_key =
        f.type != KERN_F32 ? kerni_row_noise_key(job->step->noise_key, job->table_number, job->rows[i]) : 0;
    return row;
}

/* Each stage runs over all the rows, so that none waits for the long latency of its factor. */
VEC_INLINE void update_rows(form f, const kerni_update_job *shared)
{
    const kerni_step step = *shared->step; /* copies that no store can alias */
    const kern_table table = *shared->table;
    kerni_update_job job = *shared;
    job.step = &step;
    job.table = &table;
    const int64_t dim = table.rows.dim;
    float gradient_squares[KERNI_GROUP_ROWS], weight_squares[KERNI_GROUP_ROWS], factors[KERNI_GROUP_ROWS];
    for (int64_t i = job.is_first ? -FAR_AHEAD : 0; i < job.count; i++) {
        prefetch_row(f, &job, i + FAR_AHEAD);
        prefetch_gradient(&job, i + FAR_AHEAD);
        if (i < 0)
            continue;
        if (!kerni_needs_row_sums(f.kind))
            prefetch_row(f, &job, i + NEAR_AHEAD);
        const row_task row = begin_task(f, &job, i);
        direct_row(f, &row, dim, &gradient_squares[i], &weight_squares[i]);
    }
    if (!kerni_needs_row_sums(f.kind))
        return;
    for (int64_t i = 0; i < job.count; i++)
        factors[i] = kerni_row_factor(f.kind, &step, gradient_squares[i], weight_squares[i], dim,
                                      task_of(f, &table, job.rows[i]).variance);
    for (int64_t i = 0; i < job.count; i++) {
        prefetch_row(f, &job, i + job.count);
        const row_task row = begin_task(f, &job, i);
        finish_row(f, &row, dim, factors[i]);
    }
}

VEC_INLINE void update_as(kern_dtype type, const kerni_update_job *job)
{
    if (VEC_LANES == 1) { /* the scalar tier is not worth a loop for each */
        update_rows((form){job->step->kind, type}, job);
        return;
    }
#define UPDATE(KIND)                                                                                         \
    case KIND: update_rows((form){KIND, type}, job); break;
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
