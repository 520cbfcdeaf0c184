/* The operations that work element by element. The kernel here takes any job, a chunk of elements to a
 * thread. map_aligned.cu has faster kernels for the usual jobs. */
#include "gpu/faults.cuh"
#include "gpu/formulas.cuh"
#include "gpu/groups.cuh"
#include "gpu/operations.cuh"
#include "gpu/quantize/parts.cuh"

namespace kerni
{
namespace
{

struct map_task {
    kerni_map_job job;
    kern_requantize_params terms; /* of a requantization; otherwise all 0 */
    divisor by_inner, by_channels;
};

using floats = chunk<float, CHUNK>;
using ints = chunk<int32_t, CHUNK>;

DEVICE ints load_codes(kern_dtype type, const void *array, int64_t first, int count)
{
    ints r;
    if (type == KERN_I32) {
        const auto x = load<4 * CHUNK>(static_cast<const char *>(array) + 4 * first, 4 * count);
        UNROLL
        for (int i = 0; i < CHUNK; i++)
            r.at[i] = (int32_t)x.words[i];
    } else {
        const auto x = load<CHUNK>(static_cast<const char *>(array) + first, count);
        UNROLL
        for (int i = 0; i < CHUNK; i++)
            r.at[i] = type == KERN_U8 ? (int32_t)x.field(8, i) : (int8_t)x.field(8, i);
    }
    return r;
}

DEVICE void store_codes(kern_dtype type, void *array, int64_t first, const ints &codes, int count)
{
    packed<4 * CHUNK> wide;
    packed<CHUNK> bytes = {};
    UNROLL
    for (int i = 0; i < CHUNK; i++) {
        wide.words[i] = (uint32_t)codes.at[i];
        bytes.set_field(8, i, (uint32_t)codes.at[i]);
    }
    if (type == KERN_I32)
        store(static_cast<char *>(array) + 4 * first, wide, 4 * count);
    else
        store(static_cast<char *>(array) + first, bytes, count);
}

/* An element's place and parameters. For requantize, a channel is a row. */
struct cursor {
    int64_t channel, column;
    float scale, inverse;
    int32_t zero_point;
};

DEVICE void read_channel(const kerni_map_job &job, cursor *at)
{
    at->scale = job.scales ? job.scales[at->channel] : by_value(job.params.scale);
    at->inverse = __fdiv_rn(1, at->scale);
    at->zero_point = job.zero_points ? job.zero_points[at->channel] : by_value(job.params.zero_point);
}

DEVICE void advance(const kerni_map_job &job, cursor *at)
{
    if (++at->column < job.shape.inner)
        return;
    at->column = 0;
    at->channel = at->channel + 1 < job.shape.channels ? at->channel + 1 : 0;
    read_channel(job, at);
}

/* The code as an f32, before it saturates. The rules differ in where the zero point joins, and only dividing
 * needs a branch. */
template <bool MAY_DIVIDE> DEVICE float unsaturated_code(kern_rounding rounding, const cursor &at, float x)
{
    const float z = __int2float_rn(at.zero_point);
    if (MAY_DIVIDE && rounding == KERN_DIVIDE_THEN_ROUND)
        return __fadd_rn(rintf(__fdiv_rn(x, at.scale)), z);
    const float product = __fmaf_rn(x, at.inverse, rounding == KERN_FMA_THEN_ROUND ? z : 0);
    return __fadd_rn(rintf(__fadd_rn(product, rounding == KERN_ADD_THEN_ROUND ? z : 0)),
                     rounding == KERN_ROUND_THEN_ADD ? z : 0);
}

DEVICE int32_t saturate(const kern_qparams &params, float code)
{
    const int32_t wide = isnan(code) ? INT32_MAX : __float2int_rn(code);
    return wide < params.qmin ? params.qmin : wide > params.qmax ? params.qmax : wide;
}

DEVICE bool saturates(const kern_qparams &params, float code)
{
    return !(code >= -0x1p31F && code < 0x1p31F) || saturate(params, code) != __float2int_rn(code);
}

DEVICE float value_of_code(const cursor &at, int32_t code)
{
    return __fmul_rn((float)(int64_t{code} - at.zero_point), at.scale);
}

/* The formula of kern_requantize_params. */
DEVICE float requantized(const kern_requantize_params &terms, const cursor &at, int32_t sum)
{
    uint32_t corrected = (uint32_t)sum + (terms.bias ? (uint32_t)terms.bias[at.column] : 0);
    if (terms.row_sums)
        corrected -= (uint32_t)terms.row_sums[at.channel] *
                     (uint32_t)(terms.weight_zero_points ? terms.weight_zero_points[at.column]
                                                         : by_value(terms.weight_zero_point));
    float y = __int2float_rn((int32_t)corrected);
    y = terms.float_bias ? __fmaf_rn(terms.float_bias[at.column], terms.float_bias_scale, y) : y;
    y = __fmul_rn(y, terms.multipliers ? terms.multipliers[at.column] : by_value(at.scale));
    return __fadd_rn(rintf(y), __int2float_rn(at.zero_point));
}

/* Unless GENERAL, all elements have the same parameters, so the cursor stays where it is, and the rounding
 * rule does not divide. */
template <operation OP, bool GENERAL>
__global__ void LAUNCH_BOUNDS(BLOCK, GENERAL ? 2 : 4) map_kernel(const __grid_constant__ map_task task)
{
    const kerni_map_job &job = task.job;
    const kern_qparams &params = job.params;
    const int64_t n = kerni_elements(job.shape);
    cursor at = {};
    read_channel(job, &at);
    for (int64_t first = CHUNK * thread_number(); first < n; first += CHUNK * thread_count()) {
        const int count = up_to(CHUNK, n - first);
        floats x = {}, gradient = {};
        ints codes = {};
        if (OP == DEQUANTIZE || OP == REQUANTIZE)
            codes = load_codes(job.src_type, job.src, first, count);
        else
            x = load_floats<CHUNK>(job.src_type, job.src, first, count);
        if (OP == FAKE_BACKWARD)
            gradient = load_floats<CHUNK>(job.src_type, job.gradient, first, count);
        if (GENERAL) {
            at.column = task.by_inner.remainder(first);
            at.channel = task.by_channels.remainder(task.by_inner.quotient(first));
            read_channel(job, &at);
        }
        UNROLL
        for (int i = 0; i < CHUNK; i++) {
            if (OP == QUANTIZE || OP == FAKE)
                codes.at[i] = saturate(params, unsaturated_code<GENERAL>(params.rounding, at, x.at[i]));
            if (OP == DEQUANTIZE || OP == FAKE)
                x.at[i] = value_of_code(at, codes.at[i]);
            if (OP == FAKE_BACKWARD)
                x.at[i] = saturates(params, unsaturated_code<GENERAL>(params.rounding, at, x.at[i]))
                              ? 0
                              : gradient.at[i];
            if (OP == REQUANTIZE)
                codes.at[i] = saturate(params, requantized(task.terms, at, codes.at[i]));
            if (GENERAL)
                advance(job, &at);
        }
        if (OP == QUANTIZE || OP == REQUANTIZE)
            store_codes(job.dst_type, job.dst, first, codes, count);
        else
            store_floats(job.dst_type, job.dst, first, x, count);
    }
}

/* The kinds of note_bad(). */
constexpr int BAD_SCALE = 0, BAD_ZERO_POINT = 1;

/* The arrays of parameters that a job may have, which only the device can check. It is also their
 * diagnosis. */
struct channel_check {
    kerni_fault_kind scale_fault;
    const float *scales;
    const int32_t *zero_points;
    int64_t count;
    int32_t qmin, qmax;

    __device__ kerni_fault operator()(int kind, int64_t i) const
    {
        return kind == BAD_SCALE
                   ? kerni_fault{.kind = scale_fault, .element = {.position = i, .value = scales[i]}}
                   : kerni_fault{
                         .kind = KERNI_FAULT_ZERO_POINT,
                         .codes = {.channel = i, .zero_point = zero_points[i], .qmin = qmin, .qmax = qmax}};
    }
};

__global__ void LAUNCH_BOUNDS(BLOCK, 4) check_channels_kernel(const channel_check c, fault_record *faults)
{
    for (int64_t i = thread_number(); i < c.count; i += thread_count()) {
        if (!kerni_scale_is_valid(c.scales[i]))
            note_bad(faults, BAD_SCALE, i);
        if (c.zero_points && (c.zero_points[i] < c.qmin || c.zero_points[i] > c.qmax))
            note_bad(faults, BAD_ZERO_POINT, i);
    }
}

template <operation OP> kern_status map_unchecked(context *ctx, const kerni_map_job *job)
{
    if (can_map_aligned(OP, *job))
        return map_aligned(ctx, OP, *job);
    const map_task task = {.job = *job,
                           .terms = job->terms ? *job->terms : kern_requantize_params{},
                           .by_inner = divisor(job->shape.inner),
                           .by_channels = divisor(job->shape.channels)};
    const int64_t chunks = kerni_divide_up(kerni_elements(job->shape), CHUNK);
    const bool is_general =
        job->terms || job->shape.channels > 1 || job->params.rounding == KERN_DIVIDE_THEN_ROUND;
    return launch(ctx, chunks, is_general ? map_kernel<OP, OP != CONVERT> : map_kernel<OP, false>, task);
}

template <operation OP> kern_status map(context *ctx, const kerni_map_job *job)
{
    KERNI_TRY(check_channels(ctx, job));
    return map_unchecked<OP>(ctx, job);
}

} // namespace

kern_status check_channels(context *ctx, const kerni_map_job *job)
{
    channel_check c = {.scale_fault = KERNI_FAULT_SCALE,
                       .scales = job->scales,
                       .zero_points = job->zero_points,
                       .count = job->shape.channels,
                       .qmin = job->params.qmin,
                       .qmax = job->params.qmax};
    if (job->terms)
        c = {.scale_fault = KERNI_FAULT_MULTIPLIER,
             .scales = job->terms->multipliers,
             .count = job->shape.inner};
    if (!c.scales)
        return KERN_OK;
    KERNI_TRY(launch(ctx, c.count, check_channels_kernel, c, ctx->faults));
    return conclude(ctx, c);
}

kern_status quantize(context *ctx, const kerni_map_job *job) { return map<QUANTIZE>(ctx, job); }
kern_status quantize_unchecked(context *ctx, const kerni_map_job *job)
{
    return map_unchecked<QUANTIZE>(ctx, job);
}
kern_status dequantize(context *ctx, const kerni_map_job *job) { return map<DEQUANTIZE>(ctx, job); }
kern_status fake_quantize(context *ctx, const kerni_map_job *job) { return map<FAKE>(ctx, job); }
kern_status fake_quantize_backward(context *ctx, const kerni_map_job *job)
{
    return map<FAKE_BACKWARD>(ctx, job);
}
kern_status requantize(context *ctx, const kerni_map_job *job) { return map<REQUANTIZE>(ctx, job); }
kern_status convert(context *ctx, const kerni_map_job *job) { return map<CONVERT>(ctx, job); }

} // namespace kerni
