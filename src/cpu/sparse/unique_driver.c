/* Threads take whole groups. A first pass lists each group's distinct indices in scratch. Their numbers then
 * give each group its place in the output, and a second pass moves the lists there. */
#include "cpu/sparse/bounds.h"
#include "cpu/sparse/drivers.h"
#include "cpu/sparse/id_kernels.h"
#include "runtime/arena.h"

enum { BYTES_AS_SLOW_AS_AN_INDEX = 64 };

typedef struct group {
    kerni_span segments, indices;
    int64_t place, count; /* of its distinct indices in the output */
} group;

typedef struct unique_work {
    const kerni_unique_job *job;
    int64_t index_bytes, share_bytes;
    group *groups;
    char *lists; /* each group's list starts where its indices do */
    char *scratch;
} unique_work;

static void list_group(void *state, int64_t number, int32_t share)
{
    const unique_work *work = state;
    const kern_jagged *src = &work->job->src.array;
    group *g = &work->groups[number];
    const int64_t n = g->indices.end - g->indices.begin, at = g->indices.begin * work->index_bytes;
    if (n > 0)
        g->count =
            KERNI_BEST(unique)(&(kerni_unique_group){.type = src->type,
                                                     .indices = (const char *)src->values + at,
                                                     .n = n,
                                                     .unique = work->lists + at,
                                                     .inverse = (char *)work->job->inverse + at,
                                                     .scratch = work->scratch + share * work->share_bytes});
}

KERNI_INLINE void spread_as(kern_dtype type, const kern_jagged *dst, group g)
{
    const int64_t segments = g.segments.end - g.segments.begin;
    const int64_t each = g.count / segments, longer = g.count % segments;
    const bool writes_lengths = dst->form == KERN_BOUNDS_LENGTHS;
    void *bounds = dst->bounds;
    for (int64_t s = 0, start = g.place; s < segments; s++) {
        const int64_t length = each + (s < longer);
        kerni_set_index(type, bounds, g.segments.begin + s, writes_lengths ? length : start);
        start += length;
    }
}

static void place_group(void *state, int64_t number, int32_t share)
{
    (void)share;
    const unique_work *work = state;
    const kern_jagged *dst = &work->job->dst;
    const group g = work->groups[number];
    if (g.segments.begin < g.segments.end)
        dst->bounds_type == KERN_I32 ? spread_as(KERN_I32, dst, g) : spread_as(KERN_I64, dst, g);
    if (g.count == 0)
        return;
    const int64_t at = g.indices.begin * work->index_bytes;
    memcpy((char *)dst->values + g.place * work->index_bytes, work->lists + at,
           (size_t)(g.count * work->index_bytes));
    if (g.place > 0)
        KERNI_BEST(shift_indices)
    (dst->type, (char *)work->job->inverse + at, g.indices.end - g.indices.begin, g.place);
}

/* Finds where the next group lies, and adds its lengths to `total`. With bad bounds the result means nothing.
 */
static group next_group(const kerni_unique_job *job, int64_t number, const group *previous,
                        kerni_total *total)
{
    const kern_jagged *src = &job->src.array;
    const int64_t first = previous->segments.end;
    const kerni_span segments = {first, first + kerni_group_segments(job, number)};
    kerni_recode(NULL, src, segments, KERNI_NO_BOUNDS, total);
    return (group){
        .segments = segments,
        .indices = {previous->indices.end, (int64_t)((uint64_t)kerni_first_value(src) + total->sum)}};
}

static group before_groups(const kerni_unique_job *job)
{
    return (group){.indices.end = kerni_first_value(&job->src.array)};
}

/* Checks the bounds, and finds the most indices that a group has. */
static kern_status check_groups(const kerni_unique_job *job, int64_t *largest)
{
    kerni_total total = {0};
    group g = before_groups(job);
    *largest = 0;
    for (int64_t number = 0; number < job->group_count; number++) {
        g = next_group(job, number, &g, &total);
        *largest = kerni_max(*largest, (int64_t)((uint64_t)g.indices.end - (uint64_t)g.indices.begin));
    }
    return kerni_check_bounds(&job->src, total);
}

static void mark_unused(const unique_work *work, int64_t begin, int64_t end)
{
    if (begin < end)
        memset((char *)work->job->inverse + begin * work->index_bytes, 0xff,
               (size_t)((end - begin) * work->index_bytes));
}

static kern_status run_passes(kern_context *ctx, int32_t shares, unique_work *work)
{
    const kerni_unique_job *job = work->job;
    kerni_total total = {0};
    group g = before_groups(job);
    mark_unused(work, 0, g.indices.end);
    for (int64_t number = 0; number < job->group_count; number++)
        work->groups[number] = g = next_group(job, number, &g, &total);
    mark_unused(work, g.indices.end, job->src.array.count);

    kerni_run_uneven(ctx, shares, job->group_count, list_group, work);
    int64_t place = 0;
    for (int64_t number = 0; number < job->group_count; number++) {
        work->groups[number].place = place;
        place += work->groups[number].count;
    }
    if (job->needed)
        *job->needed = place;
    KERNI_TRY(kerni_finish_bounds(&job->dst, place));
    kerni_run_uneven(ctx, shares, job->group_count, place_group, work);
    return KERN_OK;
}

static void take_arrays(kerni_arena *a, int32_t shares, unique_work *work)
{
    work->groups = kerni_take(a, work->job->group_count, sizeof *work->groups);
    work->lists = kerni_take(a, work->job->src.array.count, work->index_bytes);
    work->scratch = kerni_take(a, shares, work->share_bytes);
}

kern_status kerni_cpu_jagged_unique(kern_context *ctx, const kerni_unique_job *job)
{
    int64_t largest;
    KERNI_TRY(check_groups(job, &largest));
    const int64_t traffic = job->src.array.count * BYTES_AS_SLOW_AS_AN_INDEX;
    const int32_t shares =
        (int32_t)kerni_min(kerni_share_count(ctx, traffic), kerni_max(job->group_count, 1));
    unique_work work = {.job = job,
                        .index_bytes = kerni_dtype_size(job->dst.type),
                        .share_bytes = kerni_unique_scratch_bytes(largest)};
    kerni_arena needed = {0};
    take_arrays(&needed, shares, &work);
    void *scratch;
    KERNI_TRY(kerni_scratch_borrow(ctx, needed.used, &scratch));
    take_arrays(&(kerni_arena){.memory = scratch}, shares, &work);
    const kern_status status = run_passes(ctx, shares, &work);
    kerni_scratch_return(ctx, scratch);
    return status;
}
