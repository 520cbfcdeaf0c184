/* Recoding bounds and resizing indices. The compiler vectorizes the plain loops for each pair of types. */
#include "cpu/sparse/kernels.h"
#include "cpu/vec/vec.h"

enum { BLOCK = 1024 }; /* a second loop over this many bounds finds them in L1 */

/* A block of lengths of up to this many bits cannot wrap the sum. */
enum { HARMLESS_BITS = 50 };

KERNI_INLINE uint64_t at(kern_dtype type, const char *array, int64_t i)
{
    return (uint64_t)kerni_index_at(type, array, i);
}

/* `bits` is the bitwise OR of the lengths that make up `sum`. */
KERNI_INLINE void add_to_total(kerni_total *total, uint64_t sum, uint64_t bits)
{
    total->sum += sum;
    total->is_suspect |= bits >> HARMLESS_BITS || total->sum > KERNI_MAX_LENGTH;
}

KERNI_INLINE void add_block(kern_dtype type, bool are_lengths, const char *from, int64_t n,
                            kerni_total *total)
{
    uint64_t sum = 0, bits = 0;
    if (are_lengths) {
#pragma omp simd reduction(+ : sum) reduction(| : bits)
        for (int64_t i = 0; i < n; i++) {
            sum += at(type, from, i);
            bits |= at(type, from, i);
        }
    } else {
#pragma omp simd reduction(| : bits)
        for (int64_t i = 0; i < n; i++)
            bits |= at(type, from, i + 1) - at(type, from, i);
        bits |= at(type, from, 0);
        sum = at(type, from, n) - at(type, from, 0);
    }
    add_to_total(total, sum, bits);
}

KERNI_INLINE void lengths_to_starts(kern_dtype type, const char *lengths, int64_t n, kern_dtype to_type,
                                    char *starts, kerni_total *total)
{
    uint64_t start = total->sum, bits = 0;
#pragma GCC unroll 8
    for (int64_t i = 0; i < n; i++) {
        const uint64_t length = at(type, lengths, i);
        kerni_set_index(to_type, starts, i, (int64_t)start);
        start += length;
        bits |= length;
    }
    add_to_total(total, start - total->sum, bits);
}

/* Writes a block in any conversion that needs no prefix sum: all except lengths to starts. */
KERNI_INLINE void write_block(kern_dtype type, bool are_lengths, const char *from, int64_t n,
                              kern_dtype to_type, bool to_lengths, char *to, uint64_t start)
{
    if (!are_lengths && to_lengths) {
        VECTORIZE
        for (int64_t i = 0; i < n; i++)
            kerni_set_index(to_type, to, i, (int64_t)(at(type, from, i + 1) - at(type, from, i)));
    } else {
        const uint64_t shift = are_lengths ? 0 : start - at(type, from, 0);
        VECTORIZE
        for (int64_t i = 0; i < n; i++)
            kerni_set_index(to_type, to, i, (int64_t)(at(type, from, i) + shift));
    }
}

VEC_INLINE vint lanes_at(vint x, vint indices) { return vf32_bits(vf32_look_up(vf32_from_bits(x), indices)); }

/* The inclusive prefix sum of the lanes. */
VEC_INLINE vint running_sums(vint x)
{
    UNROLL
    for (int log = 0; log < 4; log++) {
        if (1 << log >= VEC_LANES)
            break;
        const vint moved = lanes_at(x, vint_sub(vint_lane_numbers(), vint_splat(1 << log)));
        x = vint_add(x, vint_and(moved, vint_xor(vint_front_mask(4 << log), vint_splat(-1))));
    }
    return x;
}

/* What recode_narrow() writes. */
typedef enum narrow_output { NO_OUTPUT, LENGTHS, STARTS } narrow_output;

/* The loop of recode_narrow(), whose first three arguments are constants. Each lane of `sums` gets the sum of
 * its lengths, and each lane of `bits` their bitwise OR. */
VEC_INLINE void recode_lanes(bool from_lengths, narrow_output output, bool streams, const char *from,
                             int64_t n, char *to, int32_t first_start, vint *sums, vint *bits)
{
    const vint last_lane = vint_splat(VEC_LANES - 1);
    vint start = vint_splat(first_start);
#pragma GCC unroll 2
    for (int64_t i = 0; i < 4 * n; i += VEC_BYTES) {
        vint lengths = vint_load_once(from + i);
        if (!from_lengths)
            lengths = vint_sub(vint_load(from + i + 4), lengths);
        *sums = vint_add(*sums, lengths);
        *bits = vint_or(*bits, lengths);
        vint written = lengths;
        if (output == STARTS) {
            const vint ends = running_sums(lengths);
            written = vint_add(start, vint_sub(ends, lengths));
            start = vint_add(start, lanes_at(ends, last_lane));
        }
        if (streams)
            vint_stream(to + i, written);
        else if (output != NO_OUTPUT)
            vint_store(to + i, written);
    }
}

VEC_INLINE void recode_lanes_to(bool from_lengths, const char *from, int64_t n, kerni_bounds to,
                                int32_t start, vint *sums, vint *bits)
{
    const bool streams = to.streams && kerni_bytes_to_align(to.data, VEC_BYTES) == 0;
    if (!to.data)
        recode_lanes(from_lengths, NO_OUTPUT, false, from, n, NULL, start, sums, bits);
    else if (to.are_lengths && streams)
        recode_lanes(from_lengths, LENGTHS, true, from, n, to.data, start, sums, bits);
    else if (to.are_lengths)
        recode_lanes(from_lengths, LENGTHS, false, from, n, to.data, start, sums, bits);
    else if (streams)
        recode_lanes(from_lengths, STARTS, true, from, n, to.data, start, sums, bits);
    else
        recode_lanes(from_lengths, STARTS, false, from, n, to.data, start, sums, bits);
}

/* The fast path, in one pass of 32-bit lanes: `from` is I32, `to` is I32 or absent, and `n` is whole vectors.
 * If a lane may have wrapped, it returns false with `total` unchanged, and the caller must redo the block. */
VEC_INLINE bool recode_narrow(kerni_bounds from, int64_t n, kerni_bounds to, kerni_total *total)
{
    vint sums = vint_splat(0), bits = sums;
    if (from.are_lengths)
        recode_lanes_to(true, from.data, n, to, (int32_t)total->sum, &sums, &bits);
    else
        recode_lanes_to(false, from.data, n, to, (int32_t)total->sum, &sums, &bits);
    UNROLL
    for (int log = 5; log >= 2; log--) {
        if (1 << log < VEC_BYTES) {
            sums = vint_add(sums, vint_fold(sums, 1 << log));
            bits = vint_or(bits, vint_fold(bits, 1 << log));
        }
    }
    const uint64_t first = from.are_lengths ? 0 : at(KERN_I32, from.data, 0), sum = vint_first(sums);
    if (vint_first(bits) > INT32_MAX / BLOCK || first > INT32_MAX - sum)
        return false;
    add_to_total(total, sum, 0);
    return true;
}

KERNI_INLINE void recode_wide(kern_dtype type, kerni_bounds from, int64_t n, kerni_bounds to,
                              kerni_total *total)
{
    if (to.data && from.are_lengths && !to.are_lengths) {
        if (to.type == KERN_I32)
            lengths_to_starts(type, from.data, n, KERN_I32, to.data, total);
        else
            lengths_to_starts(type, from.data, n, KERN_I64, to.data, total);
        return;
    }
    const uint64_t start = total->sum;
    add_block(type, from.are_lengths, from.data, n, total);
    if (to.data && to.type == KERN_I32)
        write_block(type, from.are_lengths, from.data, n, KERN_I32, to.are_lengths, to.data, start);
    else if (to.data)
        write_block(type, from.are_lengths, from.data, n, KERN_I64, to.are_lengths, to.data, start);
}

void VEC_KERNEL(recode)(kerni_bounds from, int64_t n, kerni_bounds to, kerni_total *total)
{
    const bool is_narrow = from.type == KERN_I32 && (!to.data || to.type == KERN_I32);
    for (int64_t count; n > 0; n -= count, from = kerni_advance(from, count), to = kerni_advance(to, count)) {
        count = n < VEC_LANES ? n : kerni_min(BLOCK, n - n % VEC_LANES);
        const int64_t unaligned = is_narrow && n > BLOCK ? kerni_bytes_to_align(to.data, VEC_BYTES) / 4 : 0;
        count = unaligned > 0 ? unaligned : count;
        if (is_narrow && count >= VEC_LANES && recode_narrow(from, count, to, total))
            continue;
        if (from.type == KERN_I32)
            recode_wide(KERN_I32, from, count, to, total);
        else
            recode_wide(KERN_I64, from, count, to, total);
    }
    if (to.streams)
        vec_finish_streams();
}

bool VEC_KERNEL(resize_indices)(kern_dtype from_type, const void *from, void *to, int64_t n)
{
    uint64_t biased_bits = 0;
    if (from_type == KERN_I32) {
        VECTORIZE
        for (int64_t i = 0; i < n; i++)
            kerni_set_index(KERN_I64, to, i, kerni_index_at(KERN_I32, from, i));
    } else {
#pragma omp simd reduction(| : biased_bits)
        for (int64_t i = 0; i < n; i++) {
            const uint64_t x = at(KERN_I64, from, i);
            /* Adding 2^31 moves the values that fit I32 into [0, 2^32). */
            biased_bits |= x + (UINT64_C(1) << 31);
            kerni_set_index(KERN_I32, to, i, (int64_t)x);
        }
    }
    return biased_bits >> 32 == 0;
}
