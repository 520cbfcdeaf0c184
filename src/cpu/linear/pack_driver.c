/* Packs weights into strips, in the layout that jobs/weights.h describes. */
#include "cpu/linear/kernels.h"
#include "cpu/linear/line_sums.h"
#include "cpu/transpose/kernels.h"
#include "jobs/rows.h"
#include "runtime/status.h"

/* A strip is filled in slices of this many bytes, which stay in L1 until they are converted. */
enum { SLICE_BYTES = 8192 };

typedef struct pack_work {
    const kerni_pack_job *job;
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
static void interleave(const kerni_pack_job *job, kerni_span outputs, kerni_span inputs, char *k_groups)
{
    const kern_weights *w = job->weights;
    const int64_t size = kerni_dtype_size(job->type), count = inputs.end - inputs.begin,
                  stride = job->input_stride;
    const char *from = job->src + outputs.begin * job->output_stride + inputs.begin * stride;
    const copy_axis lanes = {.count = outputs.end - outputs.begin,
                             .from_stride = job->output_stride,
                             .to_stride = w->k_group_size * size};
    /* An output's weights in a k-group move as one item if they are adjacent in the source and no k-group is
     * partial. Otherwise each position within the k-groups is copied separately. */
    const int64_t together = stride == size && count % w->k_group_size == 0 ? w->k_group_size : 1;
    for (int64_t i = 0; i < kerni_min(w->k_group_size, count); i += together)
        copy_matrix(together * size, from + i * stride, k_groups + i * size, lanes,
                    (copy_axis){.count = kerni_divide_up(count - i, w->k_group_size),
                                .from_stride = w->k_group_size * stride,
                                .to_stride = w->strip_outputs * lanes.to_stride});
}

/* Subtracts 128 from the codes of a packed strip of `outputs`. Its padding stays 0. */
static void make_signed(const kern_weights *w, int64_t outputs, char *strip)
{
    const int64_t stride = w->strip_outputs * KERNI_CODE_K_GROUP, k_groups = w->k_groups, inputs = w->inputs;
    for (int64_t k_group = 0; k_group < k_groups; k_group++, strip += stride) {
        const int64_t missing = kerni_max(0, (k_group + 1) * KERNI_CODE_K_GROUP - inputs);
        const uint32_t top_bits = 0x80808080 >> 8 * missing;
        VECTORIZE
        for (int64_t i = 0; i < outputs; i++)
            kerni_set_index(KERN_I32, strip, i, kerni_index_at(KERN_I32, strip, i) ^ top_bits);
    }
}

/* For a packed strip of codes, stores what the output stage needs of each output: its scale, its zero point,
 * and the sum of its codes less that zero point. */
static void fill_output_arrays(const kern_scaling *s, const kern_weights *w, kerni_span outputs,
                               const int8_t *strip)
{
    int32_t sums[KERNI_LINE] = {0}; /* one for each byte of a line */
    kerni_sum_lines(strip, w->strip_bytes / KERNI_LINE, sums);
    /* In the narrow form, all of a line belongs to one output. */
    const int64_t sums_per_output = KERNI_LINE / w->strip_outputs;
    for (int64_t output = outputs.begin; output < outputs.end; output++) {
        const int64_t zero_point =
            (s->zero_points ? s->zero_points[output] : s->zero_point) - (w->is_unsigned ? 128 : 0);
        int64_t sum = -w->inputs * zero_point;
        for (int64_t i = 0; i < sums_per_output; i++)
            sum += sums[(output - outputs.begin) * sums_per_output + i];
        kerni_set_index(KERN_I32, w->scales, output,
                        kerni_f32_bits(s->scales ? s->scales[output] : s->scale));
        kerni_set_index(KERN_I32, w->zero_points, output, zero_point);
        kerni_set_index(KERN_I32, w->sums, output, sum);
    }
}

/* Returns false if a weight overflows the packed type. */
static bool pack_strip(const kerni_pack_job *job, int64_t strip)
{
    const kern_weights *w = job->weights;
    const bool converts = kerni_is_float(job->type) && job->type != w->type;
    const int64_t lanes = w->strip_outputs, slice = SLICE_BYTES / (lanes * kerni_dtype_size(job->type));
    const kerni_span outputs = {strip * lanes, kerni_min((strip + 1) * lanes, w->outputs)};
    char *packed = memset(w->strips + strip * w->strip_bytes, 0, (size_t)w->strip_bytes);
    _Alignas(KERNI_LINE) char unconverted[SLICE_BYTES] = {0};
    for (int64_t first = 0; first < w->inputs; first += slice) {
        const kerni_span inputs = {first, kerni_min(first + slice, w->inputs)};
        char *to = packed + first * lanes * kerni_dtype_size(w->type);
        interleave(job, outputs, inputs, converts ? unconverted : to);
        if (converts &&
            !KERNI_BEST(round_weights)(job->type, unconverted, w->type, to, (inputs.end - first) * lanes))
            return false;
    }
    if (w->is_unsigned)
        make_signed(w, outputs.end - outputs.begin, packed);
    if (w->type == KERN_I8)
        fill_output_arrays(&job->scaling, w, outputs, (const int8_t *)packed);
    return true;
}

static void pack_share(void *state, int32_t share)
{
    pack_work *work = state;
    const kerni_span own = kerni_share(work->strips, 1, share, work->shares);
    for (int64_t strip = own.begin; strip < own.end; strip++)
        if (!pack_strip(work->job, strip))
            atomic_store(&work->overflows, true);
}

/* Reports the first weight that overflows the packed type. There must be one. */
static kern_status report_overflow(const kerni_pack_job *job)
{
    const kern_weights *w = job->weights;
    int64_t output = 0, input = 0;
    float x = 0;
    for (int64_t i = 0; i < w->outputs * w->inputs; i++) {
        output = i / w->inputs;
        input = i % w->inputs;
        x = kerni_float_at(job->type, job->src + output * job->output_stride + input * job->input_stride, 0);
        if (fabsf(x) >= kerni_overflowing(w->type) && isfinite(x))
            break;
    }
    return KERNI_FAIL(KERN_OUT_OF_RANGE,
                      "src has %g for output %" PRId64 " and input %" PRId64 ", which %s cannot hold", x,
                      output, input, kerni_dtype_name(w->type));
}

kern_status kerni_cpu_pack_weights(kern_context *ctx, const kerni_pack_job *job)
{
    const kern_weights *w = job->weights;
    if (w->type == KERN_I8)
        memset((char *)w->scales, 0, (size_t)(w->strips - (char *)w->scales));
    pack_work work = {.job = job,
                      .strips = kerni_divide_up(w->outputs, w->strip_outputs),
                      .shares = kerni_share_count(ctx, 4 * w->outputs * w->inputs)};
    kerni_run_shares(ctx, work.shares, pack_share, &work);
    return atomic_load(&work.overflows) ? report_overflow(job) : KERN_OK;
}
