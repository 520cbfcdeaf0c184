/* Maps between float types of any size, and MX4. A thread takes a chunk of values at a time. */
#include "gpu/formulas.cuh"
#include "gpu/groups.cuh"
#include "gpu/operations.cuh"
#include "gpu/quantize/parts.cuh"

DEVICE vint vint_min_signed(int64_t /* size: 4 */, vint a, vint b) { return (int32_t)a < (int32_t)b ? a : b; }

#include "formulas/small_floats.h"

namespace kerni
{
namespace
{

using floats = chunk<float, CHUNK>;

/* ---- Maps ---- */

struct floats_task {
    kerni_map_job job;
    divisor by_inner, by_channels;
};

DEVICE float decode(const kerni_small_float &from, uint32_t code)
{
    if (from.standard == KERN_F8_E5M2)
        return widen(KERN_F16, code << 8);
    return from.standard == KERN_F8_E4M3FN && (code & 0x7f) == FP8_NAN
               ? NAN
               : small_float_decode(from.mantissa_bits, from.exponent_bias, 8, code);
}

DEVICE floats load_values(const kerni_map_job &job, int64_t first, int count)
{
    if (job.src_type != KERN_U8)
        return load_floats<CHUNK>(job.src_type, job.src, first, count);
    const auto codes = load<CHUNK>(static_cast<const char *>(job.src) + first, count);
    floats x;
    UNROLL
    for (int i = 0; i < CHUNK; i++)
        x.at[i] = decode(job.floats.from, codes.field(8, i));
    return x;
}

DEVICE void store_values(const kerni_map_job &job, int64_t first, floats x, int count)
{
    const kerni_float_map &map = job.floats;
    if (job.dst_type != KERN_U8) {
        UNROLL
        for (int i = 0; i < CHUNK; i++)
            x.at[i] = limit_magnitude(map.limit, map.ties_away, x.at[i]);
        store_floats(job.dst_type, job.dst, first, x, count);
        return;
    }
    packed<CHUNK> codes = {};
    UNROLL
    for (int i = 0; i < CHUNK; i++) {
        const uint32_t magnitude =
            small_float_encode(map.to.mantissa_bits, map.to.exponent_bias, map.limit, map.ties_away, x.at[i]);
        const uint32_t nan = map.to.standard ? uint32_t{FP8_NAN} : magnitude;
        codes.set_field(8, i, isnan(x.at[i]) ? nan : magnitude | (__float_as_uint(x.at[i]) >> 24 & 0x80));
    }
    store(static_cast<char *>(job.dst) + first, codes, count);
}

template <bool HAS_CHANNELS>
__global__ void LAUNCH_BOUNDS(BLOCK, 3) map_floats_kernel(const __grid_constant__ floats_task task)
{
    const kerni_map_job &job = task.job;
    const int64_t n = kerni_elements(job.shape);
    float scale = !HAS_CHANNELS && job.scales ? job.scales[0] : by_value(job.params.scale);
    for (int64_t first = CHUNK * thread_number(); first < n; first += CHUNK * thread_count()) {
        const int count = up_to(CHUNK, n - first);
        floats x = load_values(job, first, count);
        int64_t column = HAS_CHANNELS ? task.by_inner.remainder(first) : 0,
                channel = HAS_CHANNELS ? task.by_channels.remainder(task.by_inner.quotient(first)) : 0;
        UNROLL
        for (int i = 0; i < CHUNK; i++) {
            if (HAS_CHANNELS && (i == 0 || column == 0))
                scale = job.scales[channel];
            x.at[i] = job.floats.divides ? __fdiv_rn(x.at[i], scale) : __fmul_rn(x.at[i], scale);
            if (HAS_CHANNELS && ++column == job.shape.inner) {
                column = 0;
                channel = channel + 1 < job.shape.channels ? channel + 1 : 0;
            }
        }
        store_values(job, first, x, count);
    }
}

/* ---- MX4. A `group` of lanes takes one of its groups. ---- */

struct mx4_task {
    kerni_mx4_job job;
    divisor by_row_groups;
    int64_t groups;
    int lanes;
};

/* Where a group's values lie, leaving out its padding, and where its bytes do. */
struct mx4_place {
    int64_t first, codes_at;
    int count;

    __device__ mx4_place(const mx4_task &task, int64_t number)
    {
        const kerni_mx4_job &job = task.job;
        const int64_t col = task.by_row_groups.remainder(number) * job.group_size;
        first = task.by_row_groups.quotient(number) * job.cols + col;
        codes_at = number * kerni_mx4_group_bytes(job.group_size);
        count = up_to((int)job.group_size, job.cols - col);
    }
};

__global__ void LAUNCH_BOUNDS(BLOCK, 3) mx4_quantize_kernel(const __grid_constant__ mx4_task task)
{
    const kerni_mx4_job &job = task.job;
    const group g(task.lanes);
    for (int64_t number = g.number(); number < task.groups; number += g.count()) {
        const mx4_place place(task, number);
        const auto load_chunk = [&](int at) {
            return at < place.count ? load_floats<CHUNK>(job.type, job.src, place.first + at,
                                                         up_to(CHUNK, place.count - at))
                                    : floats{};
        };
        uint32_t largest = 0;
        for (int at = CHUNK * g.lane; at < place.count; at += CHUNK * g.size) {
            const floats x = load_chunk(at);
            UNROLL
            for (int i = 0; i < CHUNK; i++)
                largest = max(largest, vf32_magnitude(x.at[i]));
        }
        for (int distance = g.size / 2; distance > 0; distance /= 2)
            largest = max(largest, g.across(distance, largest));
        const uint32_t byte = mx4_scale_byte(job.exponent_rounding, largest);
        const float factor = mx4_inverse_scale(byte);
        char *dst = static_cast<char *>(job.dst) + place.codes_at;
        for (int at = CHUNK * g.lane; at < job.group_size; at += CHUNK * g.size) {
            const floats x = load_chunk(at);
            packed<CHUNK / 2> codes = {};
            UNROLL
            for (int i = 0; i < CHUNK; i++)
                codes.set_field(MX4_BITS, i,
                                mx4_encode(job.ties_away, __fmul_rn(x.at[i], factor)) |
                                    (__float_as_uint(x.at[i]) >> 28 & 8));
            store(dst + at / 2, byte == MX4_NAN ? packed<CHUNK / 2>{} : codes,
                  up_to(CHUNK, job.group_size - at) / 2);
        }
        if (g.lane == 0)
            store<1>(dst + job.group_size / 2, {{byte}});
    }
}

__global__ void LAUNCH_BOUNDS(BLOCK, 3) mx4_dequantize_kernel(const __grid_constant__ mx4_task task)
{
    const kerni_mx4_job &job = task.job;
    const group g(task.lanes);
    for (int64_t number = g.number(); number < task.groups; number += g.count()) {
        const mx4_place place(task, number);
        const char *src = static_cast<const char *>(job.src) + place.codes_at;
        const uint32_t byte = load<1>(src + job.group_size / 2).words[0];
        const float first = kerni_mx4_first_factor(byte), second = kerni_mx4_second_factor(byte);
        for (int at = CHUNK * g.lane; at < place.count; at += CHUNK * g.size) {
            const int count = up_to(CHUNK, place.count - at);
            const auto codes = load<CHUNK / 2>(src + at / 2, (count + 1) / 2);
            floats x;
            UNROLL
            for (int i = 0; i < CHUNK; i++)
                x.at[i] = __fmul_rn(__fmul_rn(mx4_decode(codes.field(MX4_BITS, i)), first), second);
            store_floats(job.type, job.dst, place.first + at, x, count);
        }
    }
}

kern_status launch_mx4(context *ctx, void (*kernel)(mx4_task), const kerni_mx4_job &job)
{
    enum { MOST_LANES = 32 };
    const int64_t row_groups = kerni_divide_up(job.cols, job.group_size);
    mx4_task task = {
        .job = job, .by_row_groups = divisor(row_groups), .groups = job.rows * row_groups, .lanes = 1};
    while (task.lanes < MOST_LANES && task.lanes * CHUNK < job.group_size)
        task.lanes *= 2;
    return launch(ctx, task.groups * task.lanes, kernel, task);
}

} // namespace

kern_status map_floats(context *ctx, const kerni_map_job *job)
{
    KERNI_TRY(check_channels(ctx, job));
    const floats_task task = {
        .job = *job, .by_inner = divisor(job->shape.inner), .by_channels = divisor(job->shape.channels)};
    return launch(ctx, kerni_divide_up(kerni_elements(job->shape), CHUNK),
                  job->shape.channels > 1 ? map_floats_kernel<true> : map_floats_kernel<false>, task);
}

kern_status mx4_quantize(context *ctx, const kerni_mx4_job *job)
{
    return launch_mx4(ctx, mx4_quantize_kernel, *job);
}
kern_status mx4_dequantize(context *ctx, const kerni_mx4_job *job)
{
    return launch_mx4(ctx, mx4_dequantize_kernel, *job);
}

} // namespace kerni
