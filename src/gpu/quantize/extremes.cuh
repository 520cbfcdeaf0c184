/* What the min/max kernels share: the extremes that a thread has seen, and how they reach the outputs. */
#ifndef KERNI_GPU_QUANTIZE_EXTREMES_CUH
#define KERNI_GPU_QUANTIZE_EXTREMES_CUH

#include "gpu/access.cuh"
#include "gpu/faults.cuh"
#include "gpu/groups.cuh"
#include "gpu/quantize/parts.cuh"

namespace kerni
{

constexpr uint32_t SIGN_BIT = 0x80000000U;

struct range_task : kerni_min_max_job {
    specials treatment;
    counter *skipped;
    fault_record *faults;
};

/* The extremes of floats of any one type, as their bits. Signed comparison orders the positive floats and
 * unsigned comparison the negative ones, so a value costs three integer operations and no conversion. A
 * 16-bit value lies in the upper half, and whatever is below it only breaks ties. */
struct bit_extremes {
    int32_t signed_max = INT32_MIN;
    uint32_t unsigned_max = 0, unsigned_min = UINT32_MAX;

    __device__ void take(uint32_t bits)
    {
        signed_max = max(signed_max, (int32_t)bits);
        unsigned_max = max(unsigned_max, bits);
        unsigned_min = min(unsigned_min, bits);
    }

    /* Takes element `i` of a vector whose elements have SIZE bytes. */
    template <int SIZE> __device__ void take(const packed<VECTOR_BYTES> &x, int i)
    {
        take(SIZE == 4 ? x.words[i] : x.words[i / 2] << (i % 2 == 0 ? 16 : 0));
    }

    __device__ bool is_empty() const { return unsigned_min > unsigned_max; }
    __device__ bool are_finite(kern_dtype type) const
    {
        constexpr uint32_t F16_INFINITY = 0x7c00, F32_INFINITY = 0x7f800000; /* bf16's is f32's upper half */
        const uint32_t infinity = type == KERN_F16 ? F16_INFINITY << 16 : F32_INFINITY;
        return signed_max < (int32_t)infinity && unsigned_max < (SIGN_BIT | infinity);
    }
    __device__ float lowest(kern_dtype type) const
    {
        return value(type, unsigned_max >= SIGN_BIT ? unsigned_max : unsigned_min);
    }
    __device__ float highest(kern_dtype type) const
    {
        return value(type, signed_max >= 0 ? (uint32_t)signed_max : unsigned_min);
    }

    /* Widening f16 makes every NaN positive, and a negative NaN has to stay the lowest. */
    DEVICE float value(kern_dtype type, uint32_t bits)
    {
        const float x = widen(type, type == KERN_F32 ? bits : bits >> 16);
        return __uint_as_float(__float_as_uint(x) | (bits & SIGN_BIT));
    }
};

/* The extremes as keys, which put NaNs beyond the infinities. It has no constructor, so that it can lie in
 * shared memory. */
struct extremes {
    int32_t lowest, highest;
    counter skipped;

    DEVICE extremes none() { return {key_of(INFINITY), key_of(-INFINITY), 0}; }

    __device__ void merge(const extremes &other)
    {
        lowest = min(lowest, other.lowest);
        highest = max(highest, other.highest);
        skipped += other.skipped;
    }
    __device__ void merge(kern_dtype type, const bit_extremes &bits)
    {
        if (!bits.is_empty())
            merge({key_of(bits.lowest(type)), key_of(bits.highest(type)), 0});
    }

    /* Reads an element at any alignment. Only a thread's first element that is not finite is noted, so such
     * elements must come in ascending order of position. */
    __device__ void take(const range_task &task, int64_t position)
    {
        const float x = load_float(task.type, task.x, position);
        if (task.treatment == specials::KEEP || isfinite(x))
            merge({key_of(x), key_of(x), 0});
        else if (skipped++ == 0 && task.treatment == specials::NOTE_BAD)
            note_bad(task.faults, BAD_VALUE, position);
    }

    __device__ bool has_nan() const { return lowest < key_of(-INFINITY) || highest > key_of(INFINITY); }

    /* Writes a channel's results. No other thread may have results for the channel. */
    __device__ void write(const range_task &task, int64_t channel) const
    {
        task.min[channel] = has_nan() ? NAN : value_of(lowest);
        task.max[channel] = has_nan() ? NAN : value_of(highest);
        if (task.treatment == specials::COUNT)
            task.skipped[channel] = skipped;
    }

    /* Merges one of several threads' results into a channel's, after clear_ranges(). The atomics order floats
     * as bit_extremes does, so the outputs need no last pass. A NaN gets the sign with which no other value
     * can displace it. */
    __device__ void merge_into_outputs(const range_task &task, int64_t channel) const
    {
        constexpr uint32_t QUIET_NAN = 0x7fc00000;
        const uint32_t low = has_nan() ? SIGN_BIT | QUIET_NAN : __float_as_uint(value_of(lowest)),
                       high = has_nan() ? QUIET_NAN : __float_as_uint(value_of(highest));
        if (low >= SIGN_BIT)
            raise_atomically(reinterpret_cast<uint32_t *>(task.min + channel), low);
        else
            lower_atomically(reinterpret_cast<int32_t *>(task.min + channel), (int32_t)low);
        if (high >= SIGN_BIT)
            lower_atomically(reinterpret_cast<uint32_t *>(task.max + channel), high);
        else
            raise_atomically(reinterpret_cast<int32_t *>(task.max + channel), (int32_t)high);
        if (task.treatment == specials::COUNT && skipped > 0)
            atomicAdd(task.skipped + channel, skipped);
    }
};

/* Gives every channel the results for no values. */
kern_status clear_ranges(context *ctx, const range_task &task);

/* find_ranges() of a tensor that is not empty, for channels that lie in short stretches. */
kern_status reduce_columns(context *ctx, const range_task &task);

} // namespace kerni

#endif
