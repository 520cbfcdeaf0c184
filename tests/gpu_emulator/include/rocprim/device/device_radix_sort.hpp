/* A stand-in for rocPRIM's radix sort of unsigned keys. */
#ifndef KERN_EMULATOR_ROCPRIM_RADIX_SORT_HPP
#define KERN_EMULATOR_ROCPRIM_RADIX_SORT_HPP

#include <stand_ins.h>

namespace rocprim
{

template <class Key, class Value>
hipError_t radix_sort_pairs(void *scratch, size_t &scratch_bytes, const Key *keys, Key *sorted_keys,
                            const Value *values, Value *sorted_values, size_t n, unsigned begin_bit = 0,
                            unsigned end_bit = 8 * sizeof(Key), hipStream_t stream = nullptr)
{
    return emulator::sort_pairs(scratch, scratch_bytes, keys, sorted_keys, values, sorted_values, n,
                                static_cast<int>(begin_bit), static_cast<int>(end_bit), stream);
}

} // namespace rocprim

#endif
