/* A stand-in for CUB's radix sort of unsigned keys. */
#ifndef KERN_EMULATOR_CUB_RADIX_SORT_CUH
#define KERN_EMULATOR_CUB_RADIX_SORT_CUH

#include <stand_ins.h>

namespace cub
{

struct DeviceRadixSort {
    template <class Key, class Value>
    static cudaError_t SortPairs(void *scratch, size_t &scratch_bytes, const Key *keys, Key *sorted_keys,
                                 const Value *values, Value *sorted_values, size_t n, int begin_bit = 0,
                                 int end_bit = 8 * sizeof(Key), cudaStream_t stream = nullptr)
    {
        return emulator::sort_pairs(scratch, scratch_bytes, keys, sorted_keys, values, sorted_values, n,
                                    begin_bit, end_bit, stream);
    }
};

} // namespace cub

#endif
