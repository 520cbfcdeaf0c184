/* Conversion between jagged and padded arrays. Each share takes a part of every feature, since the features'
 * widths differ. */
#include "cpu/sparse/bounds.h"
#include "cpu/sparse/drivers.h"
#include "cpu/sparse/writer.h"

typedef struct dense_work {
    const kerni_dense_job *job;
    const int64_t *offsets;
    int64_t traffic;
    int32_t shares;
} dense_work;

/* Writes `count` segments in either direction. `in_dense` is where they start in the dense array; it and
 * `width` count bytes. */
KERNI_INLINE void write_segments(bool to_dense, const dense_work *work, const int64_t *offsets, int64_t count,
                                 int64_t in_dense, int64_t width, kerni_writer *w)
{
    char *values = work->job->jagged.array.values, *dense = work->job->dense;
    const int64_t size = kerni_value_bytes(&work->job->jagged.array);
    kerni_seek(w, to_dense ? dense + in_dense : values + offsets[0] * size);
    for (int64_t i = 0; i < count; i++) {
        const int64_t length = (offsets[i + 1] - offsets[i]) * size, kept = kerni_min(length, width);
        kerni_write(w, to_dense ? values : dense, to_dense ? offsets[i] * size : in_dense + i * width, kept);
        kerni_pad(w, (to_dense ? width : length) - kept);
    }
}

static void write_share(void *state, int32_t share)
{
    const dense_work *work = state;
    const kerni_dense_job *job = work->job;
    const kern_jagged *j = &job->jagged.array;
    kerni_sink sink;
    kerni_writer w =
        kerni_start_writing(&sink, job->to_dense ? job->dense : j->values, work->traffic, job->padding);
    for (int64_t f = 0, in_dense = 0; f < j->features; f++) {
        /* Rotating the shares from feature to feature evens out the segments that do not divide among
         * them. */
        const kerni_span own = kerni_share(j->batch, 1, (int32_t)((share + f) % work->shares), work->shares);
        const int64_t width = job->widths[f] * kerni_value_bytes(j),
                      *offsets = work->offsets + f * j->batch + own.begin;
        if (job->to_dense)
            write_segments(true, work, offsets, own.end - own.begin, in_dense + own.begin * width, width, &w);
        else
            write_segments(false, work, offsets, own.end - own.begin, in_dense + own.begin * width, width,
                           &w);
        in_dense += j->batch * width;
    }
    kerni_flush(&w);
}

kern_status kerni_cpu_jagged_dense(kern_context *ctx, const kerni_dense_job *job)
{
    const kern_jagged *j = &job->jagged.array;
    int64_t *offsets;
    KERNI_TRY(kerni_borrow_offsets(ctx, &job->jagged, 0, &offsets));
    const int64_t jagged_bytes = j->count * kerni_value_bytes(j),
                  written = job->to_dense ? job->dense_bytes : jagged_bytes;
    const int64_t traffic = written + kerni_min(job->dense_bytes, jagged_bytes);
    dense_work work = {
        .job = job, .offsets = offsets, .traffic = traffic, .shares = kerni_share_count(ctx, traffic)};
    if (!job->to_dense)
        kerni_fill_outside(j, offsets, j->values, 0);
    if (written > 0 && j->batch > 0)
        kerni_run_shares(ctx, work.shares, write_share, &work);
    kerni_scratch_return(ctx, offsets);
    return KERN_OK;
}
