/* Packs weights into strips, in the layout that kernels.h describes. */
#include "cpu/linear/kernels.h"
#include "cpu/transpose/kernels.h"
#include "jobs/rows.h"
#include "runtime/arena.h"
#include "runtime/status.h"

/* A strip is filled in slices of this many bytes, which stay in L1 until they are converted. */
enum { SLICE_BYTES = 8192 };

typedef struct pack_work {
    const kerni_pack_job *job;
    const kern_weights *weights;
    int64_t strips;
    int32_t shares;
    atomic_bool overflows;
} pack_work;

/* One axis of a matrix that is being copied. Strides are in bytes. */
typedef struct copy_axis {
    int64_t count, from_stride, to_stride;
} copy_axis;

KERNI_INLINE void copy_items(size_t size, const char *from, char *to, copy_axis outer, copy_axis inner)
{
    for (int64_t i = 0; i < outer.count; i++, from += outer.from_stride, to += outer.to_stride)
        for (int64_t j = 0; j < inner.count; j++)
            memcpy(to + j * inner.to_stride, from + j * inner.from_stride, size);
}

/* Copies a matrix of items of 1, 2 or 4 bytes, which it reads in the order of memory. */
KERNI_NOINLINE void copy_matrix(int64_t size, const char *from, char *to, copy_axis a, copy_axis b)
{
    const copy_axis outer = a.from_stride > b.from_stride ? a : b,
                    inner = a.from_stride > b.from_stride ? b : a;
    if (inner.from_stride == size && outer.to_stride == size) {
        const kerni_transpose_job transpose = {.element_size = size,
                                               .rows = outer.count,
                                               .cols = inner.count,
                                               .src = from,
                                               .dst = to,
                                               .src_stride_bytes = outer.from_stride,
                                               .dst_stride_bytes = inner.to_stride};
        KERNI_BEST(transpose_cached)(&transpose);
    } else if (size == 4) {
        copy_items(4, from, to, outer, inner);
    } else if (size == 2) {
        copy_items(2, from, to, outer, inner);
    } else {
        copy_items(1, from, to, outer, inner);
    }
}

/* Lays out the weights of a strip's `outputs` and of some `inputs` as k-groups. They keep the source's
 * type. */
static void interleave(const kerni_pack_job *job, kerni_linear_tier tier, kerni_span outputs,
                       kerni_span inputs, char *k_groups)
{
    const int64_t size = kerni_dtype_size(job->type), count = inputs.end - inputs.begin,
                  stride = job->input_stride;
    const char *from = job->src + outputs.begin * job->output_stride + inputs.begin * stride;
    const copy_axis lanes = {.count = outputs.end - outputs.begin,
                             .from_stride = job->output_stride,
                             .to_stride = tier.k_group_size * size};
    /* An output's weights in a k-group move as one item if they are adjacent in the source and no k-group is
     * partial. Otherwise each position within the k-groups is copied separately. */
    const int64_t together = stride == size && count % tier.k_group_size == 0 ? tier.k_group_size : 1;
    for (int64_t i = 0; i < kerni_min(tier.k_group_size, count); i += together)
        copy_matrix(together * size, from + i * stride, k_groups + i * size, lanes,
                    (copy_axis){.count = kerni_divide_up(count - i, tier.k_group_size),
                                .from_stride = tier.k_group_size * stride,
                                .to_stride = tier.lanes * lanes.to_stride});
}

/* For a packed strip of codes, stores what the output stage needs of each output: its scale, its zero point,
 * and the sum of its codes less that zero point. */
static void fill_output_arrays(const kern_scaling *s, const kern_weights *w, kerni_span outputs,
                               const int8_t *strip)
{
    const int64_t k_group_size = w->tier.k_group_size, k_group_bytes = k_group_size * w->tier.lanes;
    int32_t sums[KERNI_LINE] = {0}; /* one for each byte of a strip's k-group, which is at most a line */
    for (int64_t k_group = 0; k_group < w->k_groups; k_group++, strip += k_group_bytes) {
        VECTORIZE
        for (int64_t i = 0; i < k_group_bytes; i++)
            sums[i] += strip[i];
    }
    for (int64_t output = outputs.begin; output < outputs.end; output++) {
        w->scales[output] = s->scales ? s->scales[output] : s->scale;
        w->zero_points[output] = s->zero_points ? s->zero_points[output] : s->zero_point;
        w->sums[output] = -(int32_t)w->inputs * w->zero_points[output];
        for (int64_t i = 0; i < k_group_size; i++)
            w->sums[output] += sums[(output - outputs.begin) * k_group_size + i];
    }
}

/* Returns false if a weight overflows the packed type. */
static bool pack_strip(const kerni_pack_job *job, const kern_weights *w, int64_t strip)
{
    const int64_t lanes = w->tier.lanes, slice = SLICE_BYTES / (lanes * kerni_dtype_size(job->type));
    const kerni_span outputs = {strip * lanes, kerni_min((strip + 1) * lanes, w->outputs)};
    char *packed = memset(w->strips + strip * w->strip_bytes, 0, (size_t)w->strip_bytes);
    _Alignas(KERNI_LINE) char unconverted[SLICE_BYTES] = {0};
    for (int64_t first = 0; first < w->inputs; first += slice) {
        const kerni_span inputs = {first, kerni_min(first + slice, w->inputs)};
        char *to = packed + first * lanes * kerni_dtype_size(w->type);
        interleave(job, w->tier, outputs, inputs, job->type == w->type ? to : unconverted);
        if (job->type != w->type &&
            !KERNI_BEST(round_weights)(job->type, unconverted, w->type, to, (inputs.end - first) * lanes))
            return false;
    }
    if (w->type == KERN_I8)
        fill_output_arrays(&job->scaling, w, outputs, (const int8_t *)packed);
    return true;
}

static void pack_share(void *state, int32_t share)
{
    pack_work *work = state;
    const kerni_span own = kerni_share(work->strips, 1, share, work->shares);
    for (int64_t strip = own.begin; strip < own.end; strip++)
        if (!pack_strip(work->job, work->weights, strip))
            atomic_store(&work->overflows, true);
}

/* Reports the first weight that overflows the packed type. There must be one. */
static kern_status report_overflow(const kerni_pack_job *job)
{
    int64_t output = 0, input = 0;
    float x = 0;
    for (int64_t i = 0; i < job->outputs * job->inputs; i++) {
        output = i / job->inputs;
        input = i % job->inputs;
        x = kerni_float_at(job->type, job->src + output * job->output_stride + input * job->input_stride, 0);
        if (fabsf(x) >= kerni_overflowing(job->packed_type) && isfinite(x))
            break;
    }
    return KERNI_FAIL(KERN_OUT_OF_RANGE,
                      "src has %g for output %" PRId64 " and input %" PRId64 ", which %s cannot hold", x,
                      output, input, kerni_dtype_name(job->packed_type));
}

/* Lays out the one allocation: the header, the arrays for each output, and the strips. Returns the header. */
static kern_weights *take_arrays(kerni_arena *a, int64_t strips, kern_weights *w)
{
    const int64_t padded = w->type == KERN_I8 ? strips * w->tier.lanes : 0;
    kern_weights *header = kerni_take(a, 1, sizeof *header);
    w->scales = kerni_take(a, padded, sizeof *w->scales);
    w->zero_points = kerni_take(a, padded, sizeof *w->zero_points);
    w->sums = kerni_take(a, padded, sizeof *w->sums);
    w->strips = kerni_take(a, strips, w->strip_bytes);
    return header;
}

kern_status kerni_cpu_pack_weights(kern_context *ctx, const kerni_pack_job *job, kern_weights **weights)
{
    const kerni_microkernel *microkernel =
        KERNI_BEST_WITH_DOT(microkernel_for)(job->packed_type, job->outputs, job->inputs);
    kern_weights w = {.type = job->packed_type,
                      .outputs = job->outputs,
                      .inputs = job->inputs,
                      .tier = {.lanes = microkernel->lanes,
                               .k_group_size = microkernel->k_group_size,
                               .converts_freely = microkernel->lanes >= 8 && !kerni_on_intel()},
                      .has_scales = job->scaling.scales || job->scaling.scale > 0,
                      .is_per_output = job->scaling.scales != NULL};
    w.k_groups = kerni_divide_up(w.inputs, w.tier.k_group_size);
    w.strip_bytes =
        kerni_spread_stride(w.k_groups * w.tier.k_group_size * w.tier.lanes * kerni_dtype_size(w.type));
    pack_work work = {.job = job,
                      .weights = &w,
                      .strips = kerni_divide_up(w.outputs, w.tier.lanes),
                      .shares = kerni_share_count(ctx, 4 * w.outputs * w.inputs)};
    kerni_arena needed = {0};
    take_arrays(&needed, work.strips, &w);
    void *memory;
    KERNI_TRY(kern_alloc_table(ctx, needed.used, &memory));
    w.bytes = needed.used;
    kern_weights *header = take_arrays(&(kerni_arena){memory, 0}, work.strips, &w);
    memset(w.scales, 0, (size_t)(w.strips - (char *)w.scales));
    kerni_run_shares(ctx, work.shares, pack_share, &work);
    if (atomic_load(&work.overflows)) {
        kern_free(ctx, memory);
        return report_overflow(job);
    }
    for (int64_t output = 0; w.type == KERN_I8 && output < w.outputs; output++)
        w.has_zero_points |= w.zero_points[output] != 0;
    *header = w;
    *weights = header;
    return KERN_OK;
}
