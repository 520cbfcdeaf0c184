/* The kernels of the copying operators. They share out the bytes of the output, so that segments of any
 * length keep all threads busy, and ask a Map where those bytes come from. A Map has:
 * - bytes(), of the output, or 0 if the call has failed;
 * - operator()(at), the stretch that starts at a byte of the output. It ends at a whole element. */
#ifndef KERNI_GPU_SPARSE_GATHER_CUH
#define KERNI_GPU_SPARSE_GATHER_CUH

#include "gpu/access.cuh"
#include "gpu/groups.cuh"
#include "gpu/tuner.cuh"

namespace kerni
{

/* Bytes that are contiguous in both the source and the output. */
struct stretch {
    const char *from; /* NULL for padding */
    char *to;
    int64_t bytes;
};

/* `padding` holds whole elements, and repeats every 8 bytes from the start of a stretch. Gives the BYTES of
 * padding at `offset`, a multiple of BYTES. */
template <int BYTES> DEVICE packed<BYTES> padding_at(uint64_t padding, unsigned offset)
{
    packed<BYTES> x;
    UNROLL
    for (int i = 0; i < x.WORDS; i++)
        x.words[i] = (uint32_t)((BYTES == 4 ? offset / 4 : i) % 2 == 0 ? padding : padding >> 32);
    return x;
}

/* Copies up to a vector of a stretch, at any alignment. `offset` is a multiple of 8. */
DEVICE void copy_vector(const stretch &s, int offset, int bytes, uint64_t padding)
{
    store(s.to + offset,
          s.from ? load<VECTOR_BYTES>(s.from + offset, bytes) : padding_at<VECTOR_BYTES>(padding, 0), bytes);
}

/* The kernel for short stretches. A thread takes a vector of the output, and searches for each stretch in
 * that vector. */
template <typename Map>
__global__ void LAUNCH_BOUNDS(BLOCK, 6)
    gather_vectors_kernel(const __grid_constant__ Map map, uint64_t padding)
{
    const int64_t total = map.bytes();
    for (int64_t first = VECTOR_BYTES * thread_number(); first < total;
         first += VECTOR_BYTES * thread_count()) {
        const int wanted = up_to(VECTOR_BYTES, total - first);
        for (int done = 0; done < wanted;) {
            const stretch s = map(first + done);
            const int bytes = up_to(wanted - done, s.bytes);
            copy_vector(s, 0, bytes, padding);
            done += bytes;
        }
    }
}

/* A lane finds the sources of one line of the output, and so a warp covers a span of WARP lines. */
constexpr int LINE_BYTES = 128, SPAN_BYTES = WARP * LINE_BYTES;

/* The copies below load as if the source were WRITABLE. Otherwise the compiler would put stores among the
 * loads, and fewer would be in flight. */

/* A warp copies a whole span, between addresses that are multiples of UNIT. A lane has up to IN_FLIGHT
 * vectors' worth in
 * flight. */
template <int UNIT, int IN_FLIGHT> DEVICE void copy_span(const char *from, char *to)
{
    constexpr int LOADS = IN_FLIGHT * VECTOR_BYTES / UNIT, APART = WARP * UNIT;
    static_assert(SPAN_BYTES % (LOADS * APART) == 0);
    NO_UNROLL
    for (unsigned at = threadIdx.x % WARP * UNIT; at < SPAN_BYTES; at += LOADS * APART) {
        packed<UNIT> x[LOADS];
        UNROLL
        for (int k = 0; k < LOADS; k++)
            x[k] = load_aligned<UNIT, WRITABLE>(from + at + k * APART);
        UNROLL
        for (int k = 0; k < LOADS; k++)
            store_aligned(to + at + k * APART, x[k]);
    }
}

/* A warp copies `count` parts, each of at most a line, whose addresses and lengths are multiples of UNIT. A
 * lane has LOADS units in flight. */
template <int UNIT, int LOADS> DEVICE void copy_parts(const stretch *parts, int count, uint64_t padding)
{
    constexpr int LANES = LINE_BYTES / UNIT, AT_ONCE = WARP / LANES;
    static_assert(LANES % LOADS == 0);
    const int offset = (int)(threadIdx.x % LANES) * UNIT;
    NO_UNROLL
    for (int first = (int)(threadIdx.x % WARP / LANES); first < count; first += LOADS * AT_ONCE) {
        packed<UNIT> x[LOADS];
        UNROLL
        for (int k = 0; k < LOADS; k++) {
            const stretch &part = parts[first + k * AT_ONCE];
            const char *from = part.from;
            x[k] = padding_at<UNIT>(padding, offset);
            if ((offset < (int)part.bytes) & (from != nullptr))
                x[k] = load_aligned<UNIT, WRITABLE>(from + offset);
        }
        UNROLL
        for (int k = 0; k < LOADS; k++) {
            const stretch &part = parts[first + k * AT_ONCE];
            char *to = part.to;
            if (offset < (int)part.bytes)
                store_aligned(to + offset, x[k]);
        }
    }
}

/* copy_parts() for any alignment. */
DEVICE void copy_odd_parts(const stretch *parts, int count, uint64_t padding)
{
    constexpr int LANES = LINE_BYTES / VECTOR_BYTES;
    const int offset = (int)(threadIdx.x % LANES) * VECTOR_BYTES;
    NO_UNROLL
    for (int i = (int)(threadIdx.x % WARP / LANES); i < count; i += WARP / LANES)
        if (offset < parts[i].bytes)
            copy_vector(parts[i], offset, up_to(VECTOR_BYTES, parts[i].bytes - offset), padding);
}

/* A warp copies each lane's part, which may be empty, in the widest unit that suits them all. It lists the
 * parts in shared memory with the empty parts last, so that a few parts take few iterations. */
template <int IN_FLIGHT> DEVICE void copy_together(const group &warp, const stretch &part, uint64_t padding)
{
    __shared__ stretch lists[BLOCK / WARP][WARP];
    stretch *parts = lists[threadIdx.x / WARP];
    const lane_mask busy = __ballot_sync(warp.mask, part.bytes > 0);
    const int count = count_lanes(busy), busy_before = count_lanes(busy & lanes_below(warp.lane));
    parts[part.bytes > 0 ? busy_before : count + warp.lane - busy_before] = part;
    warp.sync();

    const auto low_bits = (unsigned)((uintptr_t)part.from | (uintptr_t)part.to | (uintptr_t)part.bytes);
    if (__all_sync(warp.mask, low_bits % 16 == 0))
        copy_parts<16, IN_FLIGHT>(parts, count, padding);
    else if (__all_sync(warp.mask, low_bits % 8 == 0))
        copy_parts<8, 2 * IN_FLIGHT>(parts, count, padding);
    else if (__all_sync(warp.mask, low_bits % 4 == 0))
        copy_parts<4, 2 * IN_FLIGHT>(parts, count, padding);
    else
        copy_odd_parts(parts, count, padding);
    warp.sync();
}

/* Given each lane's stretch from the start of its line, copies the span if one source holds all of it, and is
 * aligned well enough. Returns whether it copied. */
template <int IN_FLIGHT> DEVICE bool copy_if_unbroken(const group &warp, const stretch &s)
{
    const auto low_bits = (unsigned)((uintptr_t)s.from | (uintptr_t)s.to);
    const int before = warp.lane * LINE_BYTES;
    if (!__all_sync(warp.mask, s.from && s.bytes >= SPAN_BYTES - before && low_bits % 4 == 0))
        return false;
    if (low_bits % 16 == 0)
        copy_span<16, IN_FLIGHT>(s.from - before, s.to - before);
    else if (low_bits % 8 == 0)
        copy_span<8, IN_FLIGHT>(s.from - before, s.to - before);
    else
        copy_span<4, IN_FLIGHT>(s.from - before, s.to - before);
    return true;
}

/* What is left of a stretch after `bytes`. */
DEVICE stretch after(const stretch &s, int bytes)
{
    return s.bytes > bytes ? stretch{s.from ? s.from + bytes : nullptr, s.to + bytes, s.bytes - bytes}
                           : stretch{};
}

/* The kernel for long stretches. The lanes of a warp search side by side, and then copy together what they
 * found, until each has finished its line.
 *
 * The tuning's `tile` is the number of consecutive spans that a warp takes. A lane searches again only when
 * its stretch ends. */
template <typename Map, typename V>
__global__ void TUNED_BOUNDS(V)
    gather_lines_kernel(const __grid_constant__ Map map, uint64_t padding, int tile_bytes)
{
    static_assert(V::LANE_BYTES == VECTOR_BYTES);
    const group warp(WARP);
    const int64_t total = map.bytes();
    for (int64_t start = warp.number() * tile_bytes; start < total; start += warp.count() * tile_bytes) {
        const int length = up_to(tile_bytes, total - start);
        stretch s = {}; /* starts at the lane's next byte, unless it is empty */
        for (int span = 0; span < length; span += SPAN_BYTES) {
            const int line = span + warp.lane * LINE_BYTES, end = min(line + LINE_BYTES, length);
            bool is_first = true;
            for (int at = line; __any_sync(warp.mask, at < end); is_first = false) {
                if (at < end && s.bytes == 0)
                    s = map(start + at);
                const int bytes = up_to(end - at, s.bytes);
                if (!is_first || !copy_if_unbroken<V::IN_FLIGHT>(warp, s))
                    copy_together<V::IN_FLIGHT>(warp, bytes > 0 ? stretch{s.from, s.to, bytes} : stretch{},
                                                padding);
                s = after(s, bytes);
                at += bytes;
            }
            s = after(s, SPAN_BYTES - LINE_BYTES);
        }
    }
}

/* Writes an output of at most `most_bytes`. `stretches` estimates how many stretches the output has, and
 * affects only the speed. IS_SWEPT says whether a sweep times this instance. */
template <bool IS_SWEPT = false, typename Map>
kern_status gather(context *ctx, const Map &map, int64_t most_bytes, int64_t stretches, uint64_t padding)
{
    if (most_bytes / LINE_BYTES < stretches)
        return launch(ctx, kerni_divide_up(most_bytes, VECTOR_BYTES), gather_vectors_kernel<Map>, map,
                      padding);
    const auto pick = [](auto v) { return gather_lines_kernel<Map, decltype(v)>; };
    const auto run = [&](const auto &k) {
        const int span_bytes = ctx->warp * LINE_BYTES, block_warps = BLOCK / ctx->warp;
        const int64_t spans = kerni_divide_up(most_bytes, span_bytes);
        const int64_t resident_warps = int64_t{ctx->sm_count} * k.resident_blocks * block_warps;
        /* With a short output, long tiles would leave SMs idle. */
        const int64_t tile = kerni_max(1, kerni_min(k.tile, spans / resident_warps));
        return launch_tuned(ctx, kerni_divide_up(spans, tile * block_warps), k, map, padding,
                            (int)(tile * span_bytes));
    };
    if constexpr (IS_SWEPT)
        return run(kernel_under_tuning<tuned::JAGGED_COPY>(pick));
    else
        return run(kernel_from_table<tuned::JAGGED_COPY>(pick));
}

} // namespace kerni

#endif
