/* Looks up part of a batch, in windows whose addresses stay in L1. */

#include "cpu/embedding/kernels.h"
#include "cpu/embedding/prefetch.h"
#include "cpu/vec/columns.h"

enum { MOST_BAGS = 512, NEAR_AHEAD = 8 };

/* Whole bags with at most KERNI_PIECE lookups, or one piece of a longer bag. */
typedef struct window {
    int64_t unit, bags;
    kerni_span positions;
    bool resumes, finishes; /* its first bag, and its last */
} window;

/* The one that starts at `position`, in `unit`, with at most `most` bags. It often has as many as the
 * `previous`. */
static window window_at(const kerni_lookup_job *job, int64_t unit, int64_t position, int64_t most,
                        int64_t previous)
{
    const int64_t limit = position + KERNI_PIECE;
    const bool resumes = position > kerni_unit_start(job, unit);
    int64_t bags = resumes ? 1 : most;
    if (previous < bags && kerni_unit_start(job, unit + previous + 1) > limit)
        bags = previous;
    if (kerni_unit_start(job, unit + bags) > limit) {
        int64_t open = bags;
        for (bags = 1; open > 1; open -= open / 2)
            bags += kerni_unit_start(job, unit + bags + open / 2) <= limit ? open / 2 : 0;
    }
    const int64_t end = kerni_unit_start(job, unit + bags);
    return (window){unit, bags, {position, kerni_min(end, limit)}, resumes, end <= limit};
}

KERNI_INLINE void copy_ends(kern_dtype type, const void *offsets, window w, int32_t *ends)
{
    VECTORIZE
    for (int64_t bag = 0; bag < w.bags; bag++)
        ends[bag] = (int32_t)((uint32_t)kerni_index_at(type, offsets, w.unit + bag + 1) -
                              (uint32_t)w.positions.begin);
}

static void find_ends(const kerni_lookup_job *job, window w, int32_t *ends)
{
    const bool pools = job->bags.pooling != KERN_POOL_NONE;
    if (pools && job->bags.offsets && job->bags.offset_type == KERN_I32) {
        copy_ends(KERN_I32, job->bags.offsets, w, ends);
    } else if (pools && job->bags.offsets) {
        copy_ends(KERN_I64, job->bags.offsets, w, ends);
    } else {
        const int32_t length = (int32_t)(pools ? kerni_min(job->bag_length, KERNI_PIECE) : 1);
        VECTORIZE
        for (int32_t bag = 0; bag < (int32_t)w.bags; bag++)
            ends[bag] = (bag + 1) * length;
    }
    ends[w.bags - 1] = (int32_t)(w.positions.end - w.positions.begin);
}

static bool all_single(window w, const int32_t *ends)
{
    if (w.positions.end - w.positions.begin != w.bags || w.resumes)
        return false;
    int32_t differences = 0;
#pragma omp simd reduction(| : differences)
    for (int32_t bag = 0; bag < (int32_t)w.bags; bag++)
        differences |= ends[bag] ^ (bag + 1);
    return differences == 0;
}

static void find_scales(const kerni_lookup_job *job, window w, const int32_t *ends, float *scales)
{
    scales[0] = 1 / (float)kerni_max(kerni_offset(job, w.unit + 1) - kerni_offset(job, w.unit), 1);
    VECTORIZE
    for (int64_t bag = 1; bag < w.bags; bag++) {
        const int32_t length = ends[bag] - ends[bag - 1];
        scales[bag] = 1 / (float)(length + (length == 0));
    }
}

VEC_INLINE void narrow_rows(kern_dtype type, const kerni_sum_job *sum, char *out, int64_t stride_bytes)
{
    const int64_t dim = sum->dim;
    for (int64_t bag = 0; bag < sum->bags; bag++, out += stride_bytes) {
        const char *from = sum->sums + bag * sum->sums_stride_bytes;
        int64_t col = 0;
        for (; col + BLOCK <= dim; col += BLOCK)
            store_floats(type, (destination){out + 2 * col, BLOCK, false},
                         load_floats(KERN_F32, from + 4 * col, BLOCK));
        for (; col < dim; col += VEC_LANES)
            store_columns(type, out, col, kerni_min(dim - col, VEC_LANES),
                          vf32_load_as(KERN_F32, from + 4 * col));
    }
}

/* Even from L2, a row is worth asking for if much arithmetic would wait on it, or its loads straddle
 * lines. Plain rows in narrower vectors than a line need every load port for themselves. */
static int64_t lookups_ahead(const kern_rows *rows, bool cold)
{
    const bool straddles =
        rows->format == KERN_ROW_F32 && ((uintptr_t)rows->data | (uintptr_t)rows->stride_bytes) % VEC_BYTES;
    const int bits = kerni_traits(rows->format)->bits;
    const bool gains = bits < 8 || (bits == 8 && rows->dim > 4 * VEC_LANES && VEC_BYTES < KERNI_LINE) ||
                       (VEC_BYTES == KERNI_LINE && (straddles || (bits < 32 && rows->dim > 128)));
    return cold ? KERNI_MOST_AHEAD : gains ? NEAR_AHEAD : 0;
}

/* Whether a sample of the lookups holds a repeat, as skewed indices do. */
static bool look_skewed(const uint64_t *addresses, int64_t n)
{
    int64_t repeats = 0;
#pragma omp simd reduction(+ : repeats)
    for (int64_t i = 0; i < n / 2; i++)
        repeats += (addresses[i] == addresses[i + n / 2]) | (addresses[i] == addresses[n - 1 - i]);
    return repeats > 0;
}

/* Whether the rows that miss the cache are many instructions apart, being wide or few. f32 rows take so few
 * instructions that the wide ones wait for bandwidth instead, until they pass 1 KiB. */
static bool gains_from_bursts(const kern_rows *rows, const uint64_t *addresses, int64_t n)
{
    if (rows->format == KERN_ROW_F32 && rows->dim > 64)
        return rows->dim > 256;
    return rows->dim > 8 * VEC_LANES || look_skewed(addresses, n);
}

/* A part of the batch that is being looked up. */
typedef struct reader {
    const kerni_lookup_job *job;
    const kern_table *table;
    kerni_span positions;
    bool cold, bursts;
    int64_t bad;
    kerni_sum_job sum;
    _Alignas(KERNI_LINE) uint64_t addresses[KERNI_PIECE + KERNI_MOST_AHEAD];
    int32_t ends[MOST_BAGS];
    float scales[MOST_BAGS];
} reader;

/* The sums ask for each row some lookups early. A window may also be asked for in a burst. */
static void find_rows(reader *r, window w)
{
    const kern_rows *rows = &r->table->rows;
    const kerni_row_words how = kerni_addresses(rows);
    const int64_t n = w.positions.end - w.positions.begin, ahead = r->sum.ahead;
    r->sum.has_gaps = VEC_KERNEL(resolve)(&r->job->bags, r->table, w.positions, &how, r->addresses, &r->bad);
    const kerni_span next = {w.positions.end, kerni_min(w.positions.end + ahead, r->positions.end)};
    if (next.begin < next.end)
        VEC_KERNEL(resolve)(&r->job->bags, r->table, next, &how, r->addresses + n, &(int64_t){0});
    for (int64_t i = next.end - w.positions.begin; i < n + ahead; i++)
        r->addresses[i] = how.none;
    if (!r->cold)
        return;
    const int64_t index_size = kerni_dtype_size(r->job->bags.index_type);
    vec_prefetch_run(r->job->bags.indices, (next.end + n) * index_size, n * index_size);
    const bool is_first = w.positions.begin == r->positions.begin;
    if (is_first)
        r->bursts = gains_from_bursts(rows, r->addresses, n);
    if (r->bursts || is_first)
        kerni_prefetch_rows(r->addresses, r->bursts ? n : kerni_min(ahead, next.end - w.positions.begin),
                            kerni_layout(rows->format, rows->dim).bytes);
}

/* `stage` is where the sums go first, if the output is not f32. */
static void sum_window(reader *r, window w, char *out, float *stage)
{
    const kerni_lookup_job *job = r->job;
    kerni_sum_job *sum = &r->sum;
    find_ends(job, w, r->ends);
    sum->all_single = all_single(w, r->ends);
    sum->scales = job->bags.pooling == KERN_POOL_MEAN && w.finishes && !sum->all_single ? r->scales : NULL;
    if (sum->scales)
        find_scales(job, w, r->ends, r->scales);
    sum->weights = job->bags.sample_weights ? job->bags.sample_weights + w.positions.begin : NULL;
    sum->bags = w.bags;
    sum->resumes = w.resumes;
    sum->sums = stage ? (char *)stage : out;
    sum->sums_stride_bytes = stage ? 4 * kerni_padded(sum->dim) : job->matrix.stride_bytes;
    VEC_KERNEL(sum)(sum);
    if (w.finishes && job->matrix.format == KERN_ROW_F16)
        narrow_rows(KERN_F16, sum, out, job->matrix.stride_bytes);
    else if (w.finishes && job->matrix.format == KERN_ROW_BF16)
        narrow_rows(KERN_BF16, sum, out, job->matrix.stride_bytes);
    if (job->bags.pooling == KERN_POOL_NONE)
        kerni_clear_rows(&job->matrix, w.unit, w.bags, sum->dim);
}

int64_t VEC_KERNEL(forward)(void *state, kerni_part part, int32_t share)
{
    const kerni_forward_work *work = state;
    const kerni_lookup_job *job = work->job;
    reader r; /* an initializer would clear its arrays */
    r.job = job;
    r.table = kerni_table_of(job, part.feature);
    r.positions = (kerni_span){kerni_unit_start(job, part.begin), kerni_unit_start(job, part.end)};
    r.cold = work->cold;
    r.bursts = false;
    r.bad = 0;
    r.sum.format = r.table->rows.format;
    r.sum.dim = r.table->rows.dim;
    r.sum.rows = r.addresses;
    r.sum.ahead = lookups_ahead(&r.table->rows, work->cold);
    r.sum.first = 0;
    r.sum.ends = r.ends;
    float *stage = work->stage ? work->stage + share * work->stage_size : NULL;
    const int64_t most = stage ? kerni_min(work->stage_size / kerni_padded(r.sum.dim), MOST_BAGS) : MOST_BAGS;
    window w = {.bags = most, .positions.end = r.positions.begin};
    for (int64_t unit = part.begin; unit < part.end; unit += w.finishes ? w.bags : 0) {
        w = window_at(job, unit, w.positions.end, kerni_min(part.end - unit, most), w.bags);
        find_rows(&r, w);
        sum_window(&r, w, kerni_unit_values(job, part.feature, unit), stage);
    }
    return r.bad;
}
