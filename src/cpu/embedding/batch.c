#include "cpu/embedding/batch.h"

#include "runtime/status.h"

/* Parts are small enough that the threads finish together, and large enough to be worth starting. */
enum { PARTS_PER_SHARE = 16, LEAST_PART_BYTES = 64 << 10 };

typedef struct offsets_work {
    const kerni_lookup_job *job;
    int32_t shares;
    atomic_bool failed;
} offsets_work;

static void check_share(void *state, int32_t index)
{
    offsets_work *work = state;
    const kern_bags *bags = &work->job->bags;
    const kerni_span own = kerni_share(work->job->bag_count, 1, index, work->shares);
    if (!KERNI_BEST(ascend)(bags->offset_type, bags->offsets, own, false))
        atomic_store(&work->failed, true);
}

static kern_status check_order(kern_context *ctx, const kerni_lookup_job *job)
{
    const int64_t count = job->bag_count;
    if (!job->bags.offsets)
        return KERN_OK;
    offsets_work work = {.job = job,
                         .shares = kerni_share_count(ctx, count * kerni_dtype_size(job->bags.offset_type))};
    kerni_run_shares(ctx, work.shares, check_share, &work);
    if (!atomic_load(&work.failed) && kerni_offset(job, 0) >= 0 &&
        kerni_offset(job, count) <= job->bags.index_count)
        return KERN_OK;
    int64_t number = 0, previous = 0;
    for (; number < count; previous = kerni_offset(job, number++))
        if (kerni_offset(job, number) < previous || kerni_offset(job, number) > job->bags.index_count)
            break;
    return kerni_report(kerni_offset_fault(job, number));
}

kern_status kerni_check_offsets(kern_context *ctx, const kerni_lookup_job *job)
{
    KERNI_TRY(check_order(ctx, job));
    const kerni_fault uncovered = kerni_coverage_fault(job);
    return uncovered.kind == KERNI_NO_FAULT ? KERN_OK : kerni_report(uncovered);
}

/* The work that comes before a bag, in which a lookup and a bag each count as one. */
static int64_t work_before(const kerni_lookup_job *job, int64_t bag)
{
    return kerni_bag_start(job, bag) + bag;
}

static int64_t feature_bytes(const kerni_lookup_job *job, int64_t feature)
{
    enum { MOST_WORK = 1 << 22, MOST_BYTES = 1 << 16 }; /* so that no total overflows */
    const kerni_part all = kerni_whole_feature(job, feature);
    const kern_rows *rows = &kerni_table_of(job, feature)->rows;
    return kerni_min(work_before(job, all.end) - work_before(job, all.begin), MOST_WORK) *
           kerni_min(kerni_layout(rows->format, rows->dim).bytes + KERNI_LINE, MOST_BYTES);
}

int64_t kerni_batch_bytes(const kerni_lookup_job *job)
{
    int64_t bytes = 0;
    for (int64_t f = 0; f < job->bags.features; f++)
        bytes += feature_bytes(job, f);
    return bytes;
}

/* For part `index` of the `count` into which a feature is cut. The parts have about equal work. */
static int64_t first_bag_of_part(const kerni_lookup_job *job, kerni_part all, int64_t index, int64_t count)
{
    if (index == 0 || index == count)
        return index == 0 ? all.begin : all.end;
    const int64_t first = work_before(job, all.begin);
    const int64_t goal =
        first + kerni_share(work_before(job, all.end) - first, 1, (int32_t)index, (int32_t)count).begin;
    while (all.begin < all.end) {
        const int64_t middle = (all.begin + all.end) / 2;
        if (work_before(job, middle) < goal)
            all.begin = middle + 1;
        else
            all.end = middle;
    }
    return all.begin;
}

typedef struct parts_work {
    const kerni_lookup_job *job;
    kerni_part_task *task;
    kerni_features_task *features_task;
    void *work;
    int32_t shares;
    int64_t bytes, part_bytes;
    _Atomic int64_t next, bad;
} parts_work;

static int64_t run_features(const parts_work *p, kerni_span features, int32_t share)
{
    if (p->features_task)
        return p->features_task(p->work, features, share);
    int64_t bad = 0;
    for (int64_t f = features.begin; f < features.end; f++) {
        const kerni_part all = kerni_whole_feature(p->job, f);
        bad += all.begin < all.end ? p->task(p->work, all, share) : 0;
    }
    return bad;
}

/* Neighbouring features make one part while they fit half of a share of what is left: one thread then
 * prefetches across them, and writes their sums side by side. A feature beyond that is cut into parts. Parts
 * are numbered through all the features. A share takes the next free one, and walks up to it. */
static void take_parts(void *state, int32_t share)
{
    parts_work *p = state;
    int64_t index = atomic_fetch_add(&p->next, 1), first = 0, bad = 0, left = p->bytes;
    for (kerni_span group = {0, 0}; group.end < p->job->bags.features;) {
        const int64_t room = kerni_max(left / (2 * p->shares), p->part_bytes);
        int64_t bytes = feature_bytes(p->job, group.end);
        for (group = (kerni_span){group.end, group.end + 1}; group.end < p->job->bags.features; group.end++) {
            const int64_t with_next = bytes + feature_bytes(p->job, group.end);
            if (with_next > room)
                break;
            bytes = with_next;
        }
        const int64_t count = bytes > room ? kerni_divide_up(bytes, p->part_bytes) : 1;
        const kerni_part all = kerni_whole_feature(p->job, group.begin);
        for (; index < first + count; index = atomic_fetch_add(&p->next, 1)) {
            const kerni_part part = {group.begin, first_bag_of_part(p->job, all, index - first, count),
                                     first_bag_of_part(p->job, all, index - first + 1, count)};
            if (count == 1)
                bad += run_features(p, group, share);
            else if (part.begin < part.end)
                bad += p->task(p->work, part, share);
        }
        first += count;
        left -= bytes;
    }
    atomic_fetch_add(&p->bad, bad);
}

static kern_status refuse_first_bad_index(const kerni_lookup_job *job)
{
    for (int64_t f = 0; f < job->bags.features; f++)
        for (int64_t p = kerni_feature_start(job, f), end = kerni_feature_start(job, f + 1); p < end; p++)
            if (kerni_row_of_index(kerni_table_of(job, f),
                                   kerni_index_at(job->bags.index_type, job->bags.indices, p)) ==
                KERNI_BAD_INDEX)
                return kerni_report(kerni_index_fault(job, f, p));
    return KERNI_FAIL(KERN_OUT_OF_RANGE, "the indices changed during the call");
}

int64_t kerni_run_parts(kern_context *ctx, int32_t shares, const kerni_lookup_job *job, kerni_part_task *task,
                        kerni_features_task *features_task, void *work)
{
    parts_work parts = {
        .job = job, .task = task, .features_task = features_task, .work = work, .shares = shares};
    if (shares == 1)
        return run_features(&parts, (kerni_span){0, job->bags.features}, 0);
    parts.bytes = kerni_batch_bytes(job);
    parts.part_bytes = kerni_max(parts.bytes / shares / PARTS_PER_SHARE, LEAST_PART_BYTES);
    kerni_run_shares(ctx, shares, take_parts, &parts);
    return atomic_load(&parts.bad);
}

kern_status kerni_report_bad_indices(const kerni_lookup_job *job, int64_t bad)
{
    if (bad > 0 && job->bags.bad_indices == KERN_BAD_INDICES_FAIL)
        return refuse_first_bad_index(job);
    if (job->bags.skipped)
        *job->bags.skipped = bad;
    return KERN_OK;
}

void kerni_clear_rows(const kern_rows *rows, int64_t first, int64_t count, int64_t dim)
{
    const int64_t size = kerni_dtype_size((kern_dtype)rows->format);
    for (int64_t row = first; dim < rows->dim && row < first + count; row++)
        memset(kerni_row(rows, row) + dim * size, 0, (size_t)((rows->dim - dim) * size));
}

void kerni_clear_unused(const kerni_lookup_job *job, const kern_rows *by_position)
{
    const int64_t end = kerni_feature_start(job, job->bags.features);
    kerni_clear_rows(by_position, 0, kerni_feature_start(job, 0), 0);
    kerni_clear_rows(by_position, end, by_position->count - end, 0);
}
