/* Quantizing, dequantizing, fake quantization and converting, at the speed of memory. A thread takes chunks
 * of elements that fill a vector on the wider side, so a warp's accesses are contiguous on both. */
#include "gpu/quantize/chunks.cuh"
#include "gpu/quantize/parts.cuh"
#include "gpu/tuner.cuh"

namespace kerni
{
namespace
{

/* Sums and differences of codes up to LARGEST_CODE stay within ROUNDER's reach. */
constexpr int32_t LARGEST_CODE = 1 << 20;

struct aligned_task {
    kerni_map_job job;
    int64_t chunks; /* that are whole */
    int tail;       /* the elements after them, which only a job of one channel has */
    short_divisor by_row_chunks, by_channels;
};

/* A channel's parameters. The rounding rules differ only in where the zero point joins, so one of the three
 * terms is the zero point, and the other two are 0. */
struct affine {
    float scale, inverse, zero_point;
    float fused_term, term_before, term_after; /* in the product, before rounding, and after */
    float lowest, highest;                     /* before `term_after` */

    __device__ affine(const kern_qparams &params, float channel_scale, int32_t channel_zero_point)
    {
        scale = channel_scale;
        inverse = __fdiv_rn(1, scale);
        zero_point = small_to_float(channel_zero_point);
        fused_term = params.rounding == KERN_FMA_THEN_ROUND ? zero_point : 0;
        term_before = params.rounding == KERN_ADD_THEN_ROUND ? zero_point : 0;
        term_after = params.rounding == KERN_ROUND_THEN_ADD ? zero_point : 0;
        lowest = __fsub_rn(small_to_float(params.qmin), term_after);
        highest = __fsub_rn(small_to_float(params.qmax), term_after);
    }

    /* Gives ROUNDER plus the code. The limits are integers, so clamping may come before rounding. The upper
     * limit goes first, since a NaN becomes the highest code. */
    __device__ float encode(float x) const
    {
        const float scaled = __fadd_rn(__fmaf_rn(x, inverse, fused_term), term_before);
        return __fadd_rn(__fadd_rn(fmaxf(fminf(scaled, highest), lowest), ROUNDER), term_after);
    }

    /* Gives a code's value. `biased` is `bias` plus the code. */
    __device__ float decode(float biased, float bias) const
    {
        return __fmul_rn(__fsub_rn(biased, __fadd_rn(bias, zero_point)), scale);
    }
};

template <operation OP, kern_dtype FROM, kern_dtype TO, int N = chunk_length(FROM, TO)>
DEVICE packed<N * size_of(TO)> map_chunk(const kerni_map_job &job, const affine &q,
                                         const packed<N * size_of(FROM)> &in)
{
    float out[N];
    UNROLL
    for (int i = 0; i < N; i++) {
        if constexpr (OP == DEQUANTIZE) { /* flipping the sign bit of an i8 adds 128 to it */
            const bool is_signed = job.src_type == KERN_I8;
            constexpr uint32_t SIGN_BITS = 0x80808080;
            const uint32_t bytes = in.words[i / 4] ^ (is_signed ? SIGN_BITS : 0);
            out[i] = q.decode(
                __uint_as_float(__byte_perm(bytes, __float_as_uint(ROUNDER), BYTE_UNDER_SECOND + i % 4)),
                is_signed ? ROUNDER + 128 : ROUNDER);
        } else {
            const float x = widen(FROM, in.field(8 * size_of(FROM), i));
            out[i] = OP == QUANTIZE ? q.encode(x) : OP == FAKE ? q.decode(q.encode(x), ROUNDER) : x;
        }
    }
    return pack<TO>(out);
}

/* A block takes IN_FLIGHT chunks for each of its threads at a time. With CHANNELS, a chunk lies in one
 * channel. The tuning's `tile` is not used. */
template <operation OP, kern_dtype FROM, kern_dtype TO, bool CHANNELS, typename V>
__global__ void TUNED_BOUNDS(V) map_aligned_kernel(const __grid_constant__ aligned_task task)
{
    static_assert(V::LANE_BYTES == VECTOR_BYTES);
    constexpr int IN_BYTES = chunk_length(FROM, TO) * size_of(FROM),
                  OUT_BYTES = chunk_length(FROM, TO) * size_of(TO);
    const kerni_map_job &job = task.job;
    const auto *src = static_cast<const char *>(job.src);
    auto *dst = static_cast<char *>(job.dst);
    const auto scale_of = [&](uint32_t c) {
        return CHANNELS || job.scales ? __ldg(job.scales + c) : by_value(job.params.scale);
    };
    const auto zero_point_of = [&](uint32_t c) {
        return job.zero_points ? __ldg(job.zero_points + c) : by_value(job.params.zero_point);
    };
    const affine common(job.params, OP == CONVERT || CHANNELS ? 1 : scale_of(0),
                        OP == CONVERT || CHANNELS ? 0 : zero_point_of(0));

    NO_UNROLL
    for (int64_t first = int64_t{blockIdx.x} * BLOCK * V::IN_FLIGHT + threadIdx.x; first < task.chunks;
         first += thread_count() * V::IN_FLIGHT) {
        const int left = (int)kerni_min(V::IN_FLIGHT * BLOCK, task.chunks - first);
        /* Past the end, a thread does its first chunk again. With a branch, the compiler delays a load. */
        const auto ahead = [&](int k) { return k * BLOCK < left ? (uint32_t)(k * BLOCK) : 0; };
        packed<IN_BYTES> in[V::IN_FLIGHT];
        float scales[V::IN_FLIGHT];
        int32_t zero_points[V::IN_FLIGHT];
        UNROLL
        for (int k = 0; k < V::IN_FLIGHT; k++) {
            in[k] = load_aligned<IN_BYTES>(src + first * IN_BYTES + ahead(k) * IN_BYTES);
            if (CHANNELS) {
                const uint32_t channel =
                    task.by_channels.remainder(task.by_row_chunks.quotient((uint32_t)first + ahead(k)));
                scales[k] = scale_of(channel);
                zero_points[k] = zero_point_of(channel);
            }
        }
        UNROLL
        for (int k = 0; k < V::IN_FLIGHT; k++) {
            const auto out = map_chunk<OP, FROM, TO>(
                job, CHANNELS ? affine(job.params, scales[k], zero_points[k]) : common, in[k]);
            store_aligned(dst + first * OUT_BYTES + ahead(k) * OUT_BYTES, out);
        }
    }

    if (!CHANNELS && thread_number() < task.tail) {
        const int64_t i = task.chunks * chunk_length(FROM, TO) + thread_number();
        const packed<IN_BYTES> in = {{load_aligned<size_of(FROM)>(src + i * size_of(FROM)).words[0]}};
        store_aligned<size_of(TO)>(dst + i * size_of(TO),
                                   {{map_chunk<OP, FROM, TO>(job, common, in).words[0]}});
    }
}

template <operation OP, kern_dtype FROM, kern_dtype TO, bool CHANNELS> auto choose_kernel()
{
    const auto pick = [](auto v) { return map_aligned_kernel<OP, FROM, TO, CHANNELS, decltype(v)>; };
    if constexpr (OP == QUANTIZE && FROM != KERN_BF16 && !CHANNELS)
        return kernel_under_tuning<tuned::MAP>(pick);
    else
        return kernel_from_table<tuned::MAP>(pick);
}

template <operation OP, kern_dtype FROM, kern_dtype TO>
kern_status launch_map(context *ctx, const kerni_map_job &job)
{
    constexpr int N = chunk_length(FROM, TO);
    const bool has_channels = job.shape.channels > 1;
    const int64_t n = kerni_elements(job.shape);
    const aligned_task task = {.job = job,
                               .chunks = n / N,
                               .tail = (int)(n % N),
                               .by_row_chunks = short_divisor(has_channels ? job.shape.inner / N : 1),
                               .by_channels = short_divisor(job.shape.channels)};
    const auto k =
        has_channels ? choose_kernel<OP, FROM, TO, OP != CONVERT>() : choose_kernel<OP, FROM, TO, false>();
    return launch_tuned(ctx, kerni_divide_up(n, N * BLOCK * k.in_flight), k, task);
}

/* TYPE is the job's float type. A conversion has two, and TYPE is then its source's. */
template <kern_dtype TYPE> kern_status map_values(context *ctx, operation op, const kerni_map_job &job)
{
    constexpr kern_dtype OTHER = TYPE == KERN_F32 ? KERN_F16 : KERN_F32,
                         THIRD = TYPE == KERN_BF16 ? KERN_F16 : KERN_BF16;
    return op == QUANTIZE          ? launch_map<QUANTIZE, TYPE, KERN_U8>(ctx, job)
           : op == DEQUANTIZE      ? launch_map<DEQUANTIZE, KERN_U8, TYPE>(ctx, job)
           : op == FAKE            ? launch_map<FAKE, TYPE, TYPE>(ctx, job)
           : job.dst_type == OTHER ? launch_map<CONVERT, TYPE, OTHER>(ctx, job)
                                   : launch_map<CONVERT, TYPE, THIRD>(ctx, job);
}

} // namespace

bool can_map_aligned(operation op, const kerni_map_job &job)
{
    if (op == FAKE_BACKWARD || op == REQUANTIZE || job.src_type == KERN_I32 || job.dst_type == KERN_I32 ||
        (op == CONVERT && job.src_type == job.dst_type))
        return false;
    if ((op == QUANTIZE || op == FAKE) && (job.params.rounding == KERN_DIVIDE_THEN_ROUND ||
                                           job.params.qmin < -LARGEST_CODE || job.params.qmax > LARGEST_CODE))
        return false;
    const int64_t n = kerni_elements(job.shape), chunk = chunk_length(job.src_type, job.dst_type);
    return n > 0 && (uintptr_t)job.src % (chunk * size_of(job.src_type)) == 0 &&
           (uintptr_t)job.dst % (chunk * size_of(job.dst_type)) == 0 &&
           (job.shape.channels == 1 || (job.shape.inner % chunk == 0 && n / chunk <= INT32_MAX));
}

kern_status map_aligned(context *ctx, operation op, const kerni_map_job &job)
{
    const kern_dtype type = op == DEQUANTIZE ? job.dst_type : job.src_type;
    return type == KERN_F32   ? map_values<KERN_F32>(ctx, op, job)
           : type == KERN_F16 ? map_values<KERN_F16>(ctx, op, job)
                              : map_values<KERN_BF16>(ctx, op, job);
}

} // namespace kerni
