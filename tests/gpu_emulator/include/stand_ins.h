/* The work that the stand-ins for CUB and for rocPRIM share. */
#ifndef KERN_EMULATOR_STAND_INS_H
#define KERN_EMULATOR_STAND_INS_H

#include <algorithm>
#include <type_traits>
#include <vector>

#include "emulator.h"
#include "tests/support/device/runtime_names.h"

namespace emulator
{

/* Both libraries' protocol: without scratch, a call only says how much it needs. With it, `work` runs in
 * stream order, and the scratch is overwritten. */
template <class Work>
cudaError_t call_with_scratch(void *scratch, size_t &scratch_bytes, size_t needed, cudaStream_t stream,
                              Work work)
{
    if (!scratch) {
        scratch_bytes = needed;
        return cudaSuccess;
    }
    if (scratch_bytes < needed)
        return cudaErrorInvalidValue;
    auto spoil_scratch_and_work = [=] {
        will_write(scratch, needed);
        __builtin_memset(scratch, 0xff, needed);
        work();
    };
    return launch_stand_in(stream, new TaskOf(spoil_scratch_and_work));
}

/* Stable, and blind to the bits outside [begin_bit, end_bit). */
template <class Key, class Value>
cudaError_t sort_pairs(void *scratch, size_t &scratch_bytes, const Key *keys, Key *sorted_keys,
                       const Value *values, Value *sorted_values, size_t n, int begin_bit, int end_bit,
                       cudaStream_t stream)
{
    static_assert(std::is_unsigned_v<Key>);
    bool in_place = scratch && n > 0 && (keys == sorted_keys || values == sorted_values);
    if (in_place || begin_bit < 0 || begin_bit > end_bit || end_bit > int(8 * sizeof(Key)))
        return cudaErrorInvalidValue;
    size_t needed = n * (sizeof(Key) + sizeof(Value)) + 256 * (1 + (end_bit - begin_bit) / 8);
    return call_with_scratch(scratch, scratch_bytes, needed, stream, [=] {
        will_read(keys, n * sizeof(Key));
        will_read(values, n * sizeof(Value));
        will_write(sorted_keys, n * sizeof(Key));
        will_write(sorted_values, n * sizeof(Value));
        std::vector<size_t> order(n);
        for (size_t i = 0; i < n; i++)
            order[i] = i;
        for (int bit = begin_bit; bit < end_bit; bit++)
            std::stable_partition(order.begin(), order.end(),
                                  [&](size_t i) { return !(keys[i] >> bit & 1); });
        for (size_t i = 0; i < n; i++) {
            sorted_keys[i] = keys[order[i]];
            sorted_values[i] = values[order[i]];
        }
    });
}

/* A prefix sum of integers, which works in place too. Sums wrap around in the type of `start`. */
template <class Term, class Sum, class Total>
cudaError_t exclusive_sum(void *scratch, size_t &scratch_bytes, const Term *terms, Sum *sums, Total start,
                          size_t n, cudaStream_t stream)
{
    return call_with_scratch(scratch, scratch_bytes, 256 + n / 16, stream, [=] {
        will_read(terms, n * sizeof(Term));
        will_write(sums, n * sizeof(Sum));
        std::make_unsigned_t<Total> total = start;
        for (size_t i = 0; i < n; i++) {
            Term term = terms[i];
            sums[i] = static_cast<Total>(total);
            total += term;
        }
    });
}

} // namespace emulator

#endif
