/* Packing and unpacking rows of integer codes, when the plain rows are whole vectors and the packed ones
 * whole words. The codes go four at a time, so their width need not be compiled in. */
#include "gpu/formulas.cuh"
#include "gpu/quantize/chunks.cuh"
#include "gpu/quantize/extremes.cuh"
#include "gpu/quantize/rows.cuh"
#include "gpu/tuning.cuh"

namespace kerni
{
namespace
{

constexpr int IN_FLIGHT = 4, QUAD = 4;

/* Packing reads a row once and keeps it in a group's registers, which hold up to MOST_CHUNKS vectors. */
constexpr int MOST_LANES = 32, MOST_CHUNKS = MOST_LANES * IN_FLIGHT;

struct aligned_rows_task {
    side src, dst;
    short_divisor row_chunks;
    int group_size;
    fault_record *faults;
};

/* Gives the codes of four elements of a chunk, from `first` on, in the low bits. */
template <kern_dtype TYPE>
DEVICE uint32_t encode_quad(int bits, const row_lanes &fit, const packed<VECTOR_BYTES> &chunk, int first)
{
    const float top = small_to_float(kerni_top_code(bits));
    uint32_t codes = 0;
    UNROLL
    for (int i = QUAD - 1; i >= 0; i--) {
        const float x = widen(TYPE, chunk.field(8 * size_of(TYPE), first + i)),
                    scaled = __fmul_rn(__fsub_rn(x, fit.offset), fit.factor);
        codes = codes * (1U << bits) + (__float_as_uint(__fadd_rn(fminf(fmaxf(scaled, 0), top), ROUNDER)) -
                                        __float_as_uint(ROUNDER));
    }
    return codes;
}

template <kern_dtype TYPE>
DEVICE void pack_chunk(int bits, const row_lanes &fit, const packed<VECTOR_BYTES> &chunk, char *to)
{
    constexpr int N = chunk_length(TYPE, KERN_U8);
    const uint32_t low = encode_quad<TYPE>(bits, fit, chunk, 0),
                   high = N > QUAD ? encode_quad<TYPE>(bits, fit, chunk, N - QUAD) : 0;
    if (bits == 8) {
        store_aligned<4>(to, {{low}});
        if (N > QUAD)
            store_aligned<4>(to + 4, {{high}});
    } else if (bits == 4) {
        store_aligned<N / 2>(to, {{low | high << 16}});
    } else {
        store_aligned<N / 4>(to, {{low | high << 8}});
    }
}

/* A group takes a row. */
template <kern_dtype TYPE>
__global__ void LAUNCH_BOUNDS(BLOCK, 4) pack_aligned_kernel(const __grid_constant__ aligned_rows_task task)
{
    constexpr int N = chunk_length(TYPE, KERN_U8);
    const group g(task.group_size);
    const side &src = task.src, &dst = task.dst;
    /* Past the row's end, a lane does the last chunk again, and does not store it. */
    const auto chunk_of = [&](int k) { return (uint32_t)(g.lane + k * g.size); };
    const uint32_t last = task.row_chunks.value - 1;
    NO_UNROLL
    for (int64_t row = g.number(); row < src.count; row += g.count()) {
        packed<VECTOR_BYTES> chunks[IN_FLIGHT];
        UNROLL
        for (int k = 0; k < IN_FLIGHT; k++)
            chunks[k] =
                load_aligned<VECTOR_BYTES>(kerni_row(&src, row) + min(chunk_of(k), last) * VECTOR_BYTES);
        bit_extremes seen;
        UNROLL
        for (int i = 0; i < IN_FLIGHT * N; i++)
            seen.take<size_of(TYPE)>(chunks[i / N], i % N);
        int32_t lowest = key_of(seen.lowest(TYPE)), highest = key_of(seen.highest(TYPE));
        for (int distance = g.size / 2; distance > 0; distance /= 2) {
            lowest = min(lowest, g.across(distance, lowest));
            highest = max(highest, g.across(distance, highest));
        }

        const float low = value_of(lowest), high = value_of(highest);
        const row_lanes fit = fit_affine(&dst.traits, low, high);
        if (!isfinite(fit.last_value)) {
            note_bad(task.faults, ONLY_KIND, row);
            continue;
        }
        if (g.lane == 0 && dst.traits.type == KERN_F16) {
            store_aligned(dst.header(row), pack<KERN_F16>(fit.header));
        } else if (g.lane == 0) {
            store_aligned<4>(dst.header(row), {{__float_as_uint(fit.header[0])}});
            store_aligned<4>(dst.header(row) + 4, {{__float_as_uint(fit.header[1])}});
        }
        UNROLL
        for (int k = 0; k < IN_FLIGHT; k++)
            if (chunk_of(k) <= last)
                pack_chunk<TYPE>(dst.traits.bits, fit, chunks[k],
                                 dst.codes(row, 0) + chunk_of(k) * N * dst.traits.bits / 8);
    }
}

/* A thread takes IN_FLIGHT chunks, of any rows, and reads the words that hold their codes and headers. Past
 * the end, it does its first chunk again. */
template <kern_dtype TYPE>
__global__ void LAUNCH_BOUNDS(BLOCK, 4) unpack_aligned_kernel(const __grid_constant__ aligned_rows_task task)
{
    constexpr int N = chunk_length(KERN_U8, TYPE);
    const side &src = task.src, &dst = task.dst;
    const int bits = src.traits.bits;
    const bool has_wide_header = src.traits.type == KERN_F32;
    const uint32_t total = (uint32_t)src.count * task.row_chunks.value;
    NO_UNROLL
    for (uint32_t first = blockIdx.x * BLOCK * IN_FLIGHT + threadIdx.x; first < total;
         first += gridDim.x * BLOCK * IN_FLIGHT) {
        uint32_t rows[IN_FLIGHT], chunks[IN_FLIGHT] = {}, words[IN_FLIGHT][N / QUAD], headers[IN_FLIGHT][2];
        const auto first_bit = [&](int k, int quad) { return (chunks[k] * N + quad * QUAD) * bits; };
        UNROLL
        for (int k = 0; k < IN_FLIGHT; k++) {
            const uint32_t number = first + k * BLOCK < total ? first + k * BLOCK : first;
            rows[k] = task.row_chunks.quotient(number);
            chunks[k] = task.row_chunks.remainder(number);
            UNROLL
            for (int quad = 0; quad < N / QUAD; quad++)
                words[k][quad] =
                    load_aligned<4, WRITABLE>(src.codes(rows[k], 0) + first_bit(k, quad) / 32 * 4).words[0];
            headers[k][0] = load_aligned<4, WRITABLE>(src.header(rows[k])).words[0];
            headers[k][1] =
                load_aligned<4, WRITABLE>(src.header(rows[k]) + (has_wide_header ? 4 : 0)).words[0];
        }
        uint32_t first_bad = UINT32_MAX;
        UNROLL
        for (int k = 0; k < IN_FLIGHT; k++) {
            const float scale =
                            has_wide_header ? __uint_as_float(headers[k][0]) : widen(KERN_F16, headers[k][0]),
                        bias = has_wide_header ? __uint_as_float(headers[k][1])
                                               : widen(KERN_F16, headers[k][1] >> 16);
            float x[N];
            UNROLL
            for (int i = 0; i < N; i++) {
                const uint32_t code = words[k][i / QUAD] >> first_bit(k, i / QUAD) % 32 >> i % QUAD * bits &
                                      kerni_top_code(bits);
                x[i] = __fmaf_rn(__fsub_rn(__uint_as_float(code | __float_as_uint(ROUNDER)), ROUNDER), scale,
                                 bias);
            }
            store_aligned(kerni_row(&dst, rows[k]) + chunks[k] * VECTOR_BYTES, pack<TYPE>(x));
            first_bad = affine_header_fits(bits, TYPE, scale, bias) ? first_bad : min(first_bad, rows[k]);
        }
        if (first_bad != UINT32_MAX)
            note_bad(task.faults, ONLY_KIND, first_bad);
    }
}

bool has_aligned_rows(const kern_rows &rows, int bytes)
{
    return ((uintptr_t)rows.data | rows.stride_bytes) % bytes == 0;
}

/* The grid is shaped as for other maps. */
template <typename Kernel>
kern_status launch_rows(context *ctx, int64_t threads, Kernel kernel, const aligned_rows_task &task)
{
    return launch_tuned(ctx, kerni_divide_up(threads, BLOCK),
                        tuned_kernel<Kernel>{TUNINGS[static_cast<int>(tuned::MAP)], kernel}, task);
}

template <kern_dtype TYPE> kern_status convert_rows_of(context *ctx, const kerni_rows_job &job)
{
    const int64_t chunks = job.src.dim / chunk_length(TYPE, KERN_U8);
    aligned_rows_task task = {.src = side(job.src),
                              .dst = side(job.dst),
                              .row_chunks = short_divisor(chunks),
                              .group_size = 2,
                              .faults = ctx->faults};
    if (task.dst.traits.coding == KERNI_PLAIN)
        return launch_rows(ctx, kerni_divide_up(job.src.count * chunks, IN_FLIGHT),
                           unpack_aligned_kernel<TYPE>, task);
    while (task.group_size * IN_FLIGHT < chunks)
        task.group_size *= 2;
    return launch_rows(ctx, job.src.count * task.group_size, pack_aligned_kernel<TYPE>, task);
}

} // namespace

/* Unpacking counts the chunks of the table, and the bits of a row, in 32 bits. */
bool can_convert_aligned_rows(const kerni_rows_job &job)
{
    const bool packs = kerni_traits(job.src.format)->coding == KERNI_PLAIN;
    const side plain(packs ? job.src : job.dst), coded(packs ? job.dst : job.src);
    const int64_t chunks = plain.layout.bytes / VECTOR_BYTES;
    if (plain.traits.coding != KERNI_PLAIN || coded.traits.coding != KERNI_AFFINE ||
        plain.layout.bytes % VECTOR_BYTES != 0 || coded.dim * coded.traits.bits % 32 != 0 ||
        !has_aligned_rows(plain, VECTOR_BYTES) || !has_aligned_rows(coded, 4))
        return false;
    return packs ? job.range != KERN_RANGE_LEAST_SQUARES && chunks <= MOST_CHUNKS
                 : plain.count * chunks <= INT32_MAX && plain.dim <= INT32_MAX / 8;
}

kern_status convert_aligned_rows(context *ctx, const kerni_rows_job &job)
{
    const kerni_row_traits *from = kerni_traits(job.src.format);
    const kern_dtype type = (from->coding == KERNI_PLAIN ? from : kerni_traits(job.dst.format))->type;
    return type == KERN_F32   ? convert_rows_of<KERN_F32>(ctx, job)
           : type == KERN_F16 ? convert_rows_of<KERN_F16>(ctx, job)
                              : convert_rows_of<KERN_BF16>(ctx, job);
}

} // namespace kerni
