/* Reads weights of any stored form back into rows. */
#include "cpu/linear/kernels.h"
#include "runtime/status.h"

typedef struct unpack_work {
    const kerni_unpack_job *job;
    int32_t shares;
    atomic_bool overflows;
} unpack_work;

/* Returns false if a value overflows the job's type. */
static bool unpack_row(const kerni_unpack_job *job, int64_t output, char *row)
{
    const kern_weights *w = job->weights;
    const int64_t size = kerni_dtype_size(job->type);
    _Alignas(KERNI_LINE) float values[KERNI_UNPACKED_RUN];
    _Alignas(KERNI_LINE) uint8_t narrowed[2 * KERNI_UNPACKED_RUN];
    for (int64_t first = 0; first < w->inputs; first += KERNI_UNPACKED_RUN) {
        const int64_t count = kerni_min(KERNI_UNPACKED_RUN, w->inputs - first);
        if (size == 1)
            w->form->read_codes(w, output, (kerni_span){first, first + count}, narrowed);
        else
            w->form->read_values(w, output, (kerni_span){first, first + count}, values);
        if (size == 2) {
            memset(values + count, 0, (size_t)(kerni_padded(count) - count) * sizeof *values);
            if (!KERNI_BEST(round_weights)(KERN_F32, (const char *)values, job->type, (char *)narrowed,
                                           count))
                return false;
        }
        memcpy(row + first * size, size == 4 ? (const void *)values : narrowed, (size_t)(count * size));
    }
    return true;
}

static void unpack_qparams(const kerni_unpack_job *job, int64_t output)
{
    const kern_weights *w = job->weights;
    const int64_t groups = kerni_groups_per_output(w), first = (output - job->outputs.begin) * groups;
    for (int64_t group = 0; group < groups; group++) {
        float scale, zero_point;
        w->form->read_qparams(w, output, group, &scale, &zero_point);
        if (job->scales)
            job->scales[first + group] = scale;
        if (job->zero_points)
            job->zero_points[first + group] = zero_point;
    }
}

static void unpack_share(void *state, int32_t share)
{
    unpack_work *work = state;
    const kerni_unpack_job *job = work->job;
    const kerni_span own = kerni_share(job->outputs.end - job->outputs.begin, 1, share, work->shares);
    for (int64_t row = own.begin; row < own.end; row++) {
        if (job->dst && !unpack_row(job, job->outputs.begin + row, job->dst + row * job->stride))
            atomic_store(&work->overflows, true);
        if (job->scales || job->zero_points)
            unpack_qparams(job, job->outputs.begin + row);
    }
}

/* Reports the first output with a value that overflows the job's type. There must be one. */
static kern_status report_overflow(const kerni_unpack_job *job)
{
    int64_t output = job->outputs.begin;
    while (output + 1 < job->outputs.end && unpack_row(job, output, job->dst))
        output++;
    return KERNI_FAIL(KERN_OUT_OF_RANGE, "weights have a value for output %" PRId64 " that %s cannot hold",
                      output, kerni_dtype_name(job->type));
}

kern_status kerni_cpu_unpack_weights(kern_context *ctx, const kerni_unpack_job *job)
{
    const int64_t count = job->outputs.end - job->outputs.begin;
    unpack_work work = {.job = job,
                        .shares = kerni_share_count(ctx, 4 * count * (job->dst ? job->weights->inputs : 1))};
    kerni_run_shares(ctx, work.shares, unpack_share, &work);
    return atomic_load(&work.overflows) ? report_overflow(job) : KERN_OK;
}
