/* The dense update runs the embedding family's optimizer kernel on every row of the matrix. */
#include "cpu/embedding/gradient_check.h"
#include "cpu/layers/drivers.h"
#include "cpu/layers/kernels.h"
#include "runtime/status.h"

typedef struct update_work {
    const kerni_dense_update_job *job;
    int64_t padded, group; /* floats in a row of scratch; rows in one call of the kernel */
    float *scratch;
    int32_t shares;
} update_work;

static void update_share(void *state, int32_t share)
{
    const update_work *work = state;
    const kerni_dense_update_job *job = work->job;
    const kerni_span span = kerni_share(job->gradient.count, 1, share, work->shares);
    int64_t rows[KERNI_GROUP_ROWS];
    uint64_t gradients[KERNI_GROUP_ROWS];
    /* `known` stays 0, so the kernel prefetches nothing: the hardware foresees rows that come in order. */
    kerni_update_job update = {.step = &job->step,
                               .table = &job->table,
                               .rows = rows,
                               .gradients = gradients,
                               .directions = work->scratch + share * work->group * work->padded};
    for (int64_t first = span.begin; first < span.end; first += work->group) {
        update.count = kerni_min(work->group, span.end - first);
        for (int64_t i = 0; i < update.count; i++) {
            const char *gradient = kerni_row(&job->gradient, first + i);
            float *clamped = job->max_gradient < INFINITY ? update.directions + i * work->padded : NULL;
            if (clamped)
                KERNI_BEST(clamp_gradient)(gradient, job->gradient.dim, job->max_gradient, clamped);
            rows[i] = first + i;
            gradients[i] = clamped ? (uintptr_t)clamped : (uintptr_t)gradient;
        }
        KERNI_BEST(update)(&update);
    }
}

kern_status kerni_cpu_dense_update(kern_context *ctx, const kerni_dense_update_job *job)
{
    const int64_t count = job->gradient.count, padded = kerni_padded(job->gradient.dim);
    KERNI_TRY(kerni_check_dense_gradient(
        ctx, &job->gradient, kerni_bound_gradients(&job->step, job->max_gradient, 1, job->gradient.dim)));
    update_work work = {
        .job = job,
        .padded = padded,
        .group = kerni_max(1, kerni_min(KERNI_GROUP_ROWS, KERNI_GROUP_FLOATS / kerni_max(padded, 1))),
        .shares = (int32_t)kerni_min(kerni_share_count(ctx, 16 * count * job->gradient.dim), count)};
    void *scratch;
    KERNI_TRY(kerni_scratch_borrow(ctx, 4 * work.shares * work.group * padded, &scratch));
    work.scratch = scratch;
    kerni_run_shares(ctx, work.shares, update_share, &work);
    kerni_scratch_return(ctx, scratch);
    return KERN_OK;
}
