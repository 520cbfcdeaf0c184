/* Packing, unpacking and moving rows. A group takes a row, and each of its lanes a chunk of columns.
 * rows_aligned.cu has faster kernels for the usual jobs. */
#include "gpu/formulas.cuh"
#include "gpu/groups.cuh"
#include "gpu/quantize/rows.cuh"

#include "gpu/faults.cuh"
#include "gpu/operations.cuh"

namespace kerni
{
namespace
{

struct rows_task {
    side src, dst;
    int group_size;
    fault_record *faults;
};

DEVICE void find_extremes(const group &g, const side &src, int64_t row, float *min, float *max)
{
    int32_t lowest = INT32_MAX, highest = INT32_MIN;
    for (int64_t col = CHUNK * g.lane; col < src.dim; col += CHUNK * g.size) {
        const int count = up_to(CHUNK, src.dim - col);
        const auto x = load_floats<CHUNK>(src.traits.type, kerni_row(&src, row), col, count);
        UNROLL
        for (int i = 0; i < CHUNK; i++) {
            const int32_t key = key_of(i < count ? x.at[i] : x.at[0]);
            lowest = key < lowest ? key : lowest;
            highest = key > highest ? key : highest;
        }
    }
    for (int distance = g.size / 2; distance > 0; distance /= 2) {
        lowest = (int32_t)kerni_min(lowest, g.across(distance, lowest));
        highest = (int32_t)kerni_max(highest, g.across(distance, highest));
    }
    *min = value_of(lowest);
    *max = value_of(highest);
}

/* The least-squares search for a row's range. Each lane tries one candidate. Of candidates with equal errors
 * the first wins, as on the CPU. */
DEVICE row_lanes search(const group &g, kerni_row_fit row)
{
    const float mean = mean_of_row(row.type, &row);
    float scale, bias, to_beat = 0;
    first_candidate(&row, mean, g.lane, &scale, &bias);
    scale = vf32_round_to_f16(scale);
    bias = vf32_round_to_f16(bias);
    for (int pass = 0; pass < PASSES; pass++) {
        const float tried_scale = scale, tried_bias = bias,
                    error = try_candidates(row.type, &row, mean, &scale, &bias);
        to_beat = pass == 0 ? error_to_beat(&row, g.from(0, error)) : to_beat;
        const float offer = is_usable(&row, tried_scale, tried_bias) ? error : NAN;
        int winner = -1;
        for (int i = 0; i < CANDIDATES; i++)
            if (const float other = g.from(i, offer); other < to_beat)
                to_beat = other, winner = i;
        if (winner >= 0) {
            row.scale = g.from(winner, tried_scale);
            row.bias = g.from(winner, tried_bias);
        }
    }
    return with_header(row.bits, row.scale, row.bias);
}

DEVICE uint32_t encode(const kerni_row_traits &to, const row_lanes &fit, float x)
{
    if (to.coding == KERNI_FP8)
        return fp8_encode(to.mantissa_bits, __fmul_rn(x, fit.factor));
    const int32_t code = __float2int_rn(__fmul_rn(__fsub_rn(x, fit.offset), fit.factor)),
                  top = kerni_top_code(to.bits);
    return (uint32_t)(code < 0 ? 0 : code > top ? top : code);
}

template <bool SEARCHES>
__global__ void LAUNCH_BOUNDS(BLOCK, 2) pack_kernel(const __grid_constant__ rows_task task)
{
    const group g(task.group_size);
    const side &src = task.src, &dst = task.dst;
    for (int64_t row = g.number(); row < src.count; row += g.count()) {
        float min, max;
        find_extremes(g, src, row, &min, &max);
        row_lanes fit = fit_range(&dst.traits, min, max);
        if (!isfinite(fit.last_value)) {
            note_bad(task.faults, ONLY_KIND, row);
            continue;
        }
        if (SEARCHES)
            fit = search(g, {src.traits.type, kerni_row(&src, row), src.dim, dst.traits.bits, min, max,
                             fit.header[0], fit.header[1]});
        if (g.lane == 0 && !dst.traits.is_bare)
            store_floats<2>(dst.traits.type, dst.header(row), 0, {{fit.header[0], fit.header[1]}});
        for (int64_t col = CHUNK * g.lane; col < src.dim; col += CHUNK * g.size) {
            const int count = up_to(CHUNK, src.dim - col);
            const auto x = load_floats<CHUNK>(src.traits.type, kerni_row(&src, row), col, count);
            uint64_t codes = 0;
            UNROLL
            for (int i = 0; i < CHUNK; i++)
                codes |= uint64_t{i < count ? encode(dst.traits, fit, x.at[i]) : 0} << i * dst.traits.bits;
            store<CHUNK>(dst.codes(row, col), {{(uint32_t)codes, (uint32_t)(codes >> 32)}},
                         dst.code_bytes(col));
        }
    }
}

/* Whether every value that the header allows is finite in `dst`. FP8's values are checked one by one
 * instead. */
DEVICE bool header_fits(const rows_task &task, float first, float second)
{
    if (task.src.traits.coding == KERNI_FP8)
        return first > 0 && first <= FLT_MAX;
    return affine_header_fits(task.src.traits.bits, task.dst.traits.type, first, second);
}

DEVICE chunk<float, CHUNK> decode(const side &src, int64_t row, int64_t col, const chunk<float, 2> &header)
{
    if (src.traits.coding == KERNI_PLAIN)
        return load_floats<CHUNK>(src.traits.type, kerni_row(&src, row), col, up_to(CHUNK, src.dim - col));
    const auto bytes = load<CHUNK>(src.codes(row, col), src.code_bytes(col));
    const uint64_t codes = uint64_t{bytes.words[1]} << 32 | bytes.words[0];
    chunk<float, CHUNK> x;
    UNROLL
    for (int i = 0; i < CHUNK; i++) {
        const uint32_t code = (uint32_t)(codes >> i * src.traits.bits) & kerni_top_code(src.traits.bits);
        x.at[i] = src.traits.coding == KERNI_FP8
                      ? __fdiv_rn(fp8_decode(src.traits.mantissa_bits, code), header.at[0])
                      : __fmaf_rn((float)code, header.at[0], header.at[1]);
    }
    return x;
}

__global__ void LAUNCH_BOUNDS(BLOCK, 3) unpack_kernel(const __grid_constant__ rows_task task)
{
    const group g(task.group_size);
    const side &src = task.src, &dst = task.dst;
    const bool is_plain = src.traits.coding == KERNI_PLAIN;
    for (int64_t row = g.number(); row < src.count; row += g.count()) {
        const auto header = src.traits.is_bare ? chunk<float, 2>{{KERNI_BARE_FP8_DIVISOR, 0}}
                                               : load_floats<2>(src.traits.type, src.header(row), 0);
        bool is_fine = is_plain || header_fits(task, header.at[0], header.at[1]);
        for (int64_t col = CHUNK * g.lane; col < src.dim; col += CHUNK * g.size) {
            const int count = up_to(CHUNK, src.dim - col);
            const auto x = decode(src, row, col, header);
            UNROLL
            for (int i = 0; i < CHUNK; i++) /* plain rows may hold infinities and NaNs */
                is_fine &= i >= count || fabsf(x.at[i]) < kerni_overflowing(dst.traits.type) ||
                           (is_plain && !isfinite(x.at[i]));
            store_floats(dst.traits.type, kerni_row(&dst, row), col, x, count);
        }
        if (!is_fine)
            note_bad(task.faults, ONLY_KIND, row);
    }
}

/* Keeps the elements, and at most moves the header and changes its type. */
__global__ void LAUNCH_BOUNDS(BLOCK, 4) move_kernel(const __grid_constant__ rows_task task)
{
    const group g(task.group_size);
    const side &src = task.src, &dst = task.dst;
    const bool copies = src.format == dst.format;
    const int64_t bytes = copies ? src.layout.bytes : src.layout.element_bytes;
    for (int64_t row = g.number(); row < src.count; row += g.count()) {
        const char *from = kerni_row(&src, row) + (copies ? 0 : src.layout.elements);
        char *to = kerni_row(&dst, row) + (copies ? 0 : dst.layout.elements);
        for (int64_t at = VECTOR_BYTES * g.lane; at < bytes; at += VECTOR_BYTES * g.size) {
            const int count = up_to(VECTOR_BYTES, bytes - at);
            store(to + at, load<VECTOR_BYTES>(from + at, count), count);
        }
        if (copies || g.lane > 0)
            continue;
        const auto header = load_floats<2>(src.traits.type, src.header(row), 0);
        store_floats(dst.traits.type, dst.header(row), 0, header);
        if (!isfinite(vf32_round_to_f16(header.at[0])) || !isfinite(vf32_round_to_f16(header.at[1])))
            note_bad(task.faults, ONLY_KIND, row);
    }
}

struct row_diagnosis {
    kerni_rows_job job;

    __device__ kerni_fault operator()(int, int64_t row) const
    {
        return kerni_row_fault(&job.src, job.dst.format, row);
    }
};

kern_status convert_any_rows(context *ctx, const kerni_rows_job *job)
{
    const bool searches = job->range == KERN_RANGE_LEAST_SQUARES;
    const rows_task task = {.src = side(job->src),
                            .dst = side(job->dst),
                            .group_size = searches ? int{CANDIDATES}
                                                   : group_size_for(kerni_divide_up(job->src.dim, CHUNK)),
                            .faults = ctx->faults};
    const auto kernel = kerni_keeps_elements(job)               ? move_kernel
                        : task.dst.traits.coding == KERNI_PLAIN ? unpack_kernel
                        : searches                              ? pack_kernel<true>
                                                                : pack_kernel<false>;
    return launch(ctx, job->src.count * task.group_size, kernel, task);
}

} // namespace

kern_status rows_convert(context *ctx, const kerni_rows_job *job)
{
    KERNI_TRY(can_convert_aligned_rows(*job) ? convert_aligned_rows(ctx, *job) : convert_any_rows(ctx, job));
    return conclude(ctx, row_diagnosis{*job});
}

} // namespace kerni
